/* Making sharded tensors and taking them apart. */
#include "graph/sharded/shards.h"

#include "graph/ops/compose.h"

#include <stdio.h>
#include <string.h>

const kiln_cut kiln_replicated = {KILN_REPLICATED};

kiln_tensor *kiln_assemble(kiln_device *mesh, const kiln_shape *shape, const kiln_cut *cut,
                           kiln_tensor *const *parts, uint32_t repeats) {
    kiln_dtype dtype = KILN_AUTO;
    KILN_EACH_MEMBER(i, mesh->mesh) {
        if (!parts[i]) return NULL;
        dtype = parts[i]->dtype;
    }
    kiln_shards *shards = kiln_allocate(1, sizeof *shards);
    if (!shards) return NULL;
    shards->cut = *cut;
    shards->repeats = repeats;
    KILN_EACH_MEMBER(i, mesh->mesh) shards->parts[i] = kiln_retain(parts[i]);
    return kiln_tensor_of_shards(shards, mesh, dtype, shape);
}

bool kiln_same_cut(const kiln_mesh *mesh, const kiln_cut *a, const kiln_cut *b) {
    return a->axis == b->axis &&
           (a->axis == KILN_REPLICATED ||
            memcmp(a->bounds, b->bounds, (size_t)mesh->count * sizeof *a->bounds) == 0);
}

kiln_shape kiln_part_shape(const kiln_shape *whole, const kiln_cut *cut, int member) {
    kiln_shape shape = *whole;
    if (cut->axis != KILN_REPLICATED)
        shape.dims[cut->axis] = cut->bounds[member + 1] - cut->bounds[member];
    return shape;
}

kiln_tensor **kiln_list_parts(kiln_tensor *const *tensors, size_t count, size_t *part_count) {
    size_t most = 0;
    for (size_t t = 0; t < count; t++)
        most += tensors[t] && tensors[t]->shards ? (size_t)tensors[t]->device->mesh->count : 1;
    kiln_tensor **parts = kiln_allocate(most, sizeof *parts);
    *part_count = 0;
    for (size_t t = 0; t < count && parts; t++) {
        if (tensors[t] && tensors[t]->shards) {
            KILN_EACH_MEMBER(i, tensors[t]->device->mesh)
            parts[(*part_count)++] = tensors[t]->shards->parts[i];
        } else {
            parts[(*part_count)++] = tensors[t];
        }
    }
    return parts;
}

int64_t kiln_shard_start(int64_t size, int count, int position) {
    return count > 0 ? size / count * position + kiln_least(position, size % count) : 0;
}

static kiln_cut even_cut(const kiln_mesh *mesh, const kiln_shape *shape, int axis) {
    kiln_cut cut = {axis};
    for (int i = 0; i <= mesh->count && axis != KILN_REPLICATED; i++)
        cut.bounds[i] = kiln_shard_start(shape->dims[axis], mesh->count, i);
    return cut;
}

/* No data moves here, so ranks that disagree would else go unnoticed. */
static kiln_status agree(const kiln_mesh *mesh, kiln_dtype dtype, const kiln_shape *shape,
                         int axis) {
    if (!mesh->world) return KILN_OK;
    kiln_short_text text;
    (void)snprintf(text.chars, sizeof text.chars, "%s %s %.150s",
                   axis == KILN_REPLICATED ? "replicating" : "sharding", kiln_dtype_name(dtype),
                   kiln_shape_text(shape).chars);
    if (axis != KILN_REPLICATED)
        (void)snprintf(text.chars + strlen(text.chars), 32, " along axis %d", axis);
    return mesh->world->agree(text.chars);
}

static kiln_tensor *arrange(kiln_tensor *x, kiln_device *mesh, int axis) {
    if (!mesh || !mesh->mesh) return kiln_to(x, mesh);
    if (agree(mesh->mesh, x->dtype, &x->shape, axis) != KILN_OK) return NULL;
    kiln_cut cut = even_cut(mesh->mesh, &x->shape, axis);
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_recut(x, mesh, &cut), x);
}

kiln_tensor *kiln_shard(kiln_tensor *x, kiln_device *mesh, int axis) {
    return kiln_check_axis("shard", x, &axis) == KILN_OK ? arrange(x, mesh, axis) : NULL;
}

kiln_tensor *kiln_replicate(kiln_tensor *x, kiln_device *mesh) {
    return kiln_check_tensor("replicate", x) == KILN_OK ? arrange(x, mesh, KILN_REPLICATED) : NULL;
}

int kiln_shard_axis(const kiln_tensor *x) {
    return x && x->shards ? x->shards->cut.axis : KILN_REPLICATED;
}

kiln_tensor *kiln_shard_at(kiln_tensor *x, int position) {
    if (kiln_check_tensor("shard_at", x) != KILN_OK) return NULL;
    if (!kiln_mesh_member(x->device, position))
        return KILN_REFUSE(KILN_E_INDEX, "shard %d of a tensor on %.200s is not in this process",
                           position, x->device->name);
    return kiln_copy(x->shards ? x->shards->parts[position] : x);
}

static kiln_tensor *from_shards(kiln_device *device, const kiln_shape *shape, int axis,
                                kiln_tensor *const *shards) {
    kiln_mesh alone = {1, {device}};
    const kiln_mesh *mesh = device->mesh ? device->mesh : &alone;
    kiln_cut cut = even_cut(mesh, shape, axis);
    kiln_tensor *parts[KILN_MAX_SHARDS];
    kiln_dtype dtype = KILN_AUTO;
    KILN_EACH_MEMBER(i, mesh) {
        kiln_shape wanted = kiln_part_shape(shape, &cut, i);
        if (kiln_check_tensor("from_shards", shards[i]) != KILN_OK) return NULL;
        if (dtype == KILN_AUTO) dtype = shards[i]->dtype;
        if (shards[i]->dtype != dtype || !kiln_shape_equal(&shards[i]->shape, &wanted))
            return KILN_REFUSE(KILN_E_SHAPE, "from_shards: shard %d must be %s %s, not %s %s", i,
                               kiln_dtype_name(dtype), kiln_shape_text(&wanted).chars,
                               kiln_dtype_name(shards[i]->dtype), KILN_SHAPE_CHARS(shards[i]));
        parts[i] = kiln_to(shards[i], mesh->members[i]);
    }
    if (!device->mesh) return parts[0];
    return agree(mesh, dtype, shape, axis) == KILN_OK ? kiln_assemble(device, shape, &cut, parts, 0)
                                                      : NULL;
}

kiln_tensor *kiln_from_shards(kiln_device *mesh, kiln_shape shape, int axis,
                              kiln_tensor *const *shards) {
    if (!mesh || kiln_shape_check("from_shards", &shape) != KILN_OK) return NULL;
    if (!shards) return KILN_REFUSE(KILN_E_ARGUMENT, "from_shards: the shards are NULL");
    if (axis < -shape.rank || axis >= shape.rank)
        return KILN_REFUSE(KILN_E_AXIS, "from_shards: axis %d is out of range for %s", axis,
                           kiln_shape_text(&shape).chars);
    kiln_scope scope = kiln_scope_open();
    return kiln_scope_return(
        scope, from_shards(mesh, &shape, axis < 0 ? axis + shape.rank : axis, shards));
}

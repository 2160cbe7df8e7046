/* Sharding tensors and reaching their shards. */
#include "ops/checks.h"
#include "ops/named.h"
#include "sharding/shards.h"

kiln_tensor *kiln_to(kiln_tensor *tensor, kiln_device *device) {
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_graph_to(tensor, device));
}

static kiln_tensor *distribute(kiln_tensor *x, kiln_device *mesh, int axis) {
    kiln_scope scope = kiln_scope_open();
    kiln_tape *tape = kiln_tape_pause();
    kiln_tensor *moved = kiln_shard_evenly(x, mesh, axis);
    kiln_tape_resume(tape);
    return kiln_finish(scope, kiln_record_move(moved, x));
}

kiln_tensor *kiln_shard(kiln_tensor *x, kiln_device *mesh, int axis) {
    if (kiln_check_axis("shard", x, &axis)) return NULL;
    return distribute(x, mesh, axis);
}

kiln_tensor *kiln_replicate(kiln_tensor *x, kiln_device *mesh) {
    if (kiln_check_tensor("replicate", x)) return NULL;
    return distribute(x, mesh, KILN_REPLICATED);
}

kiln_tensor *kiln_part_of(kiln_tensor *x, int member) {
    if (!x) return NULL;
    if (!kiln_entry_of(x)) return kiln_copy(x->composite->parts[member]);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *part = kiln_distinct(x->composite->parts[member]);
    return kiln_scope_return(scope, KILN_NAMED_WITH(KILN_NAMED_PART, &(int64_t){member}, part, x));
}

static kiln_tensor *joined(kiln_device *device, const kiln_shape *shape, const kiln_partition *cut,
                           kiln_tensor *const *parts) {
    kiln_tape *tape = kiln_tape_pause();
    kiln_tensor *whole = cut->axis == KILN_REPLICATED ? kiln_all_reduce(KILN_OP_ADD, device, parts)
                                                      : kiln_assemble(device, shape, cut, parts, 0);
    kiln_tape_resume(tape);
    return kiln_record(
        (kiln_entry){KILN_NAMED_PARTS, KILN_OP_NOP, whole, parts, (size_t)device->mesh->count});
}

kiln_tensor *kiln_of_parts(const kiln_tensor *like, kiln_tensor *const *parts) {
    return joined(like->device, &like->shape, &like->composite->partition, parts);
}

kiln_tensor *kiln_shard_at(kiln_tensor *x, int position) {
    if (kiln_check_tensor("shard_at", x) != KILN_OK) return NULL;
    if (!kiln_mesh_member(x->device, position))
        return KILN_REFUSE(KILN_E_INDEX, "shard %d of a tensor on %.200s is not in this process",
                           position, x->device->name);
    return x->composite ? kiln_part_of(x, position) : kiln_copy(x);
}

static kiln_tensor *from_shards(kiln_device *device, const kiln_shape *shape, int axis,
                                kiln_tensor *const *shards) {
    kiln_mesh alone = {1, {device}};
    const kiln_mesh *mesh = device->mesh ? device->mesh : &alone;
    kiln_partition cut = kiln_even_partition(mesh, shape, axis);
    kiln_tensor *parts[KILN_MAX_SHARDS] = {0};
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
    return kiln_agree_on_sharding(mesh, dtype, shape, axis) == KILN_OK
               ? joined(device, shape, &cut, parts)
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
    return kiln_finish(scope,
                       from_shards(mesh, &shape, axis < 0 ? axis + shape.rank : axis, shards));
}

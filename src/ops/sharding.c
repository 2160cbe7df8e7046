/* Sharding tensors and reaching their shards. */
#include "ops/checks.h"
#include "sharding/shards.h"

kiln_tensor *kiln_to(kiln_tensor *tensor, kiln_device *device) {
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_graph_to(tensor, device));
}

kiln_tensor *kiln_shard(kiln_tensor *x, kiln_device *mesh, int axis) {
    if (kiln_check_axis("shard", x, &axis)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_shard_evenly(x, mesh, axis));
}

kiln_tensor *kiln_replicate(kiln_tensor *x, kiln_device *mesh) {
    if (kiln_check_tensor("replicate", x)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_shard_evenly(x, mesh, KILN_REPLICATED));
}

kiln_tensor *kiln_shard_at(kiln_tensor *x, int position) {
    if (kiln_check_tensor("shard_at", x) != KILN_OK) return NULL;
    if (!kiln_mesh_member(x->device, position))
        return KILN_REFUSE(KILN_E_INDEX, "shard %d of a tensor on %.200s is not in this process",
                           position, x->device->name);
    return kiln_copy(x->composite ? x->composite->parts[position] : x);
}

static kiln_tensor *from_shards(kiln_device *device, const kiln_shape *shape, int axis,
                                kiln_tensor *const *shards) {
    kiln_mesh alone = {1, {device}};
    const kiln_mesh *mesh = device->mesh ? device->mesh : &alone;
    kiln_partition cut = kiln_even_partition(mesh, shape, axis);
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
    return kiln_agree_on_sharding(mesh, dtype, shape, axis) == KILN_OK
               ? kiln_assemble(device, shape, &cut, parts, 0)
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

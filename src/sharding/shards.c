/* Making sharded tensors and taking them apart. */
#include "sharding/shards.h"

#include "graph/compose.h"

#include <stdio.h>
#include <string.h>

kiln_tensor *kiln_assemble(kiln_device *mesh, const kiln_shape *shape,
                           const kiln_partition *partition, kiln_tensor *const *parts,
                           uint32_t repeats) {
    kiln_composite composite = {mesh->mesh->count, *partition, repeats};
    KILN_EACH_MEMBER(i, mesh->mesh) {
        if (!(composite.parts[i] = parts[i])) return NULL;
    }
    return kiln_composite_tensor(mesh, shape, &composite);
}

int64_t kiln_shard_start(int64_t size, int count, int position) {
    return count > 0 ? size / count * position + kiln_least(position, size % count) : 0;
}

kiln_partition kiln_even_partition(const kiln_mesh *mesh, const kiln_shape *shape, int axis) {
    kiln_partition cut = {axis};
    for (int i = 0; i <= mesh->count && axis != KILN_REPLICATED; i++)
        cut.bounds[i] = kiln_shard_start(shape->dims[axis], mesh->count, i);
    return cut;
}

/* No data moves here, so ranks that disagree would else go unnoticed. */
kiln_status kiln_agree_on_sharding(const kiln_mesh *mesh, kiln_dtype dtype, const kiln_shape *shape,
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

kiln_tensor *kiln_shard_evenly(kiln_tensor *x, kiln_device *mesh, int axis) {
    if (!mesh || !mesh->mesh) return kiln_graph_to(x, mesh);
    if (kiln_agree_on_sharding(mesh->mesh, x->dtype, &x->shape, axis) != KILN_OK) return NULL;
    kiln_partition cut = kiln_even_partition(mesh->mesh, &x->shape, axis);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *moved = kiln_reshard(x, mesh, &cut);
    return kiln_scope_return(scope, moved == x ? kiln_graph_alias(x) : moved);
}

int kiln_shard_axis(const kiln_tensor *x) {
    return x && x->composite ? x->composite->partition.axis : KILN_REPLICATED;
}

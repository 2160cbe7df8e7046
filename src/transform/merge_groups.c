/* The gradient of a grouped convolution's filters is many products, each too small for a tensor
 * core's tile. Neighbouring groups are multiplied as one, and the blocks off the diagonal dropped.
 */
#include "transform/rewriter.h"

#include "transform/strides.h"

enum { TILE = 64, LONG_SUM = 4096 };

typedef struct grouping {
    int axis;       /* of the groups */
    int64_t merged; /* how many become one */
} grouping;

static bool uses_tensor_cores(const kiln_dag *dag, int item) {
    kiln_dtype dtype = kiln_item_operation(dag, kiln_item_source(dag, item, 0))->dtype;
    return kiln_item_device(dag, item)->target.matrix_units & KILN_MATRIX_MMA &&
           (kiln_dtype_is_half(dtype) || kiln_item_attributes(dag, item)[1] != KILN_PRECISION_FULL);
}

static bool find_groups(const kiln_dag *dag, int item, grouping *found) {
    int sources[] = {kiln_item_source(dag, item, 0), kiln_item_source(dag, item, 1)};
    const kiln_operation *sums = kiln_item_operation(dag, item);
    if (dag->items[sources[0]].kind != KILN_NODE_VIEW ||
        dag->items[sources[1]].kind != KILN_NODE_VIEW ||
        kiln_item_operation(dag, *sources)->size / sums->size < LONG_SUM ||
        sums->rank + 2 > KILN_MAX_RANK)
        return false;
    kiln_view a = kiln_item_view(dag, sources[0]), b = kiln_item_view(dag, sources[1]);
    int64_t own[2] = {1, 1};
    int shared = 0;
    for (int axis = 0; axis < sums->rank; axis++) {
        if (sums->dims[axis] == 1) continue;
        if (a.step[axis] && b.step[axis])
            found->axis = axis, shared++;
        else
            own[!a.step[axis]] *= sums->dims[axis];
    }
    int64_t channels = kiln_least(own[0], own[1]);
    if (shared != 1 || channels < 2 || kiln_most(own[0], own[1]) > TILE * channels) return false;
    for (found->merged = TILE / channels; found->merged > 1; found->merged--)
        if (sums->dims[found->axis] % found->merged == 0) return true;
    return false;
}

/* The axis of the groups becomes three: the merged ones, and those of each side within one. */
static kiln_shape with_blocks(kiln_shape shape, grouping g, int64_t first, int64_t second) {
    for (int axis = shape.rank; axis-- > g.axis + 1;) shape.dims[axis + 2] = shape.dims[axis];
    shape.dims[g.axis] /= g.merged;
    shape.dims[g.axis + 1] = first;
    shape.dims[g.axis + 2] = second;
    shape.rank += 2;
    return shape;
}

static bool merge_groups(kiln_rewriter *r, int item, kiln_tensor **result) {
    const kiln_dag *dag = r->dag;
    const kiln_operation *sums = kiln_item_operation(dag, item);
    grouping g = {0};
    if (dag->items[item].kind != KILN_NODE_CONTRACTION || !sums->size ||
        !uses_tensor_cores(dag, item) || !find_groups(dag, item, &g))
        return false;
    kiln_shape all = kiln_operation_shape(kiln_item_operation(dag, kiln_item_source(dag, item, 0))),
               wider = with_blocks(all, g, g.merged, g.merged), wanted = kiln_operation_shape(sums);
    kiln_tensor *factors[2];
    for (int side = 0; side < 2; side++) {
        kiln_shape own = with_blocks(all, g, side ? 1 : g.merged, side ? g.merged : 1);
        factors[side] =
            kiln_broadcast(kiln_reshaped(kiln_rewriter_source(r, item, side), &own), &wider);
    }
    const int64_t *attributes = kiln_attributes(sums);
    uint32_t before = (uint32_t)attributes[0] & ((1U << g.axis) - 1);
    kiln_tensor *blocks = kiln_graph_contract(factors[0], factors[1],
                                              before | ((uint32_t)attributes[0] ^ before) << 2,
                                              sums->dtype, attributes[1]);
    kiln_shape squares = with_blocks(wanted, g, g.merged * g.merged, 1);
    kiln_view diagonal;
    kiln_view_whole(&diagonal, &squares);
    diagonal.shape.dims[g.axis + 1] = g.merged;
    diagonal.step[g.axis + 1] = g.merged + 1;
    r->stored = kiln_reshaped(blocks, &squares); /* or fusion would compute the diagonal alone */
    *result = kiln_reshaped(kiln_viewed(r->stored, &diagonal), &wanted);
    return true;
}

kiln_status kiln_merge_groups(kiln_transformed *graph) {
    return kiln_rewrite(graph, merge_groups, NULL);
}

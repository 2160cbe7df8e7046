/* Sorting, and selecting the largest or smallest few. */
#include "ops/sorting.h"

#include "graph/sorting.h"

#include <inttypes.h>
#include <math.h>

kiln_status kiln_check_sortable(const char *operation, const kiln_tensor *x, int *axis) {
    KILN_TRY(kiln_check_axis(operation, x, axis));
    if (kiln_shape_of(x)->dims[*axis] <= KILN_LONGEST_SORT) return KILN_OK;
    return kiln_fail(KILN_E_LIMIT, "%s: axis %d of %s has more than 2^30 elements", operation,
                     *axis, KILN_SHAPE_CHARS(x));
}

static int last_axis(const kiln_tensor *x) { return kiln_shape_of(x)->rank - 1; }
static int64_t length_of(const kiln_tensor *x) { return kiln_shape_of(x)->dims[last_axis(x)]; }

static kiln_tensor *sorted(const char *operation, kiln_tensor *x, int axis, bool descending,
                           bool gives_positions) {
    if (kiln_check_sortable(operation, x, &axis)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_sort_options options = {kiln_shape_of(x)->dims[axis], descending, gives_positions};
    kiln_tensor *lines = kiln_graph_sort(kiln_swapped(x, axis, last_axis(x)), options);
    return kiln_finish(scope, kiln_swapped(lines, axis, last_axis(x)));
}

kiln_tensor *kiln_sort(kiln_tensor *x, int axis, bool descending) {
    return sorted("sort", x, axis, descending, false);
}

kiln_tensor *kiln_argsort(kiln_tensor *x, int axis, bool descending) {
    return sorted("argsort", x, axis, descending, true);
}

/* The size of the groups to select from, which balances their number against the candidates; or 0
 * if sorting everything is as fast. On a GPU that includes what one kernel sorts in a few launches'
 * time. */
static int64_t group_size(const kiln_tensor *x, int64_t count) {
    enum {
        SHORTEST_LINE = 512,
        STEP = 8,
        GPU_TILE = 4096,
        FEWEST = 1 << 13,
        FEWEST_IN_GPU_TILES = 1 << 21
    };
    int64_t length = length_of(x),
            size = kiln_round_up((int64_t)sqrt((double)length / (double)count), STEP);
    bool is_gpu = kiln_target_is_gpu(&kiln_tensor_device(x)->target);
    bool is_small =
        kiln_tensor_size(x) < (is_gpu && length <= GPU_TILE ? FEWEST_IN_GPU_TILES : FEWEST);
    return is_small || length < SHORTEST_LINE || 2 * (count * size + length / size) > length ? 0
                                                                                             : size;
}

/* [lines, groups, size], padded with what sorts last. */
static kiln_tensor *in_groups(kiln_tensor *x, int64_t size, bool descending) {
    kiln_dtype dtype = kiln_tensor_dtype(x);
    int64_t length = length_of(x), lines = kiln_tensor_size(x) / length,
            groups = kiln_divide_up(length, size);
    kiln_bits last = descending                   ? kiln_bits_lowest(dtype)
                     : kiln_dtype_is_float(dtype) ? kiln_bits_from_double(dtype, NAN)
                                                  : kiln_bits_highest(dtype);
    x = kiln_padded(kiln_reshaped(x, &KILN_SHAPE(lines, length)), (int64_t[]){0, 0},
                    (int64_t[]){0, groups * size - length}, last);
    return kiln_reshaped(x, &KILN_SHAPE(lines, groups, size));
}

/* The best `count` elements all lie in the `count` groups whose own best are the best. Those groups
 * are taken in their order in the line, so ties still go to the first. */
static kiln_tensor *select_by_groups(kiln_tensor *x, int64_t count, bool descending, int64_t size,
                                     kiln_tensor **values) {
    kiln_tensor *groups = in_groups(x, size, descending);
    kiln_tensor *best =
        kiln_squeezed(kiln_reduce(KILN_OP_MIN, kiln_sort_keys(groups, descending), 1 << 2), 1 << 2);
    kiln_tensor *chosen =
        kiln_graph_sort(kiln_select_first(best, count, false, NULL), (kiln_sort_options){count});
    kiln_tensor *starts = kiln_line_starts(best, chosen);
    if (!starts) return NULL;
    kiln_tensor *candidates = kiln_graph_gather(
        kiln_reshaped(groups, &KILN_SHAPE(kiln_tensor_size(best), size)),
        kiln_map2(KILN_OP_ADD, starts, kiln_cast(chosen, kiln_tensor_dtype(starts))));
    candidates = kiln_reshaped(candidates, &KILN_SHAPE(kiln_shape_of(best)->dims[0], count * size));
    kiln_tensor *winners =
        kiln_cast(kiln_select_first(candidates, count, descending, values), KILN_I32);
    kiln_tensor *positions = kiln_map2(
        KILN_OP_ADD,
        kiln_map_int(KILN_OP_MUL,
                     kiln_take_last(chosen, kiln_map_int(KILN_OP_INDEX_DIV, winners, size)), size),
        kiln_cast(kiln_map_int(KILN_OP_INDEX_MOD, winners, size), KILN_I64));
    kiln_shape shape = *kiln_shape_of(x);
    shape.dims[shape.rank - 1] = count;
    if (values) *values = kiln_reshaped(*values, &shape);
    return kiln_reshaped(positions, &shape);
}

kiln_tensor *kiln_select_first(kiln_tensor *x, int64_t count, bool descending,
                               kiln_tensor **values) {
    if (values) *values = NULL;
    if (!x) return NULL;
    int64_t size = count && kiln_tensor_size(x) && !kiln_is_complex(x) ? group_size(x, count) : 0;
    if (size) return select_by_groups(x, count, descending, size, values);
    if (values) *values = kiln_graph_sort(x, (kiln_sort_options){count, descending});
    return kiln_graph_sort(x, (kiln_sort_options){count, descending, true});
}

static kiln_status check_topk(const kiln_tensor *x, int64_t k, int *axis) {
    KILN_TRY(kiln_check_sortable("topk", x, axis));
    if (k >= 0 && k <= kiln_shape_of(x)->dims[*axis]) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "topk: cannot take %" PRId64 " elements along axis %d of %s",
                     k, *axis, KILN_SHAPE_CHARS(x));
}

kiln_status kiln_topk(kiln_tensor *x, int64_t k, int axis, bool largest, kiln_tensor **values,
                      kiln_tensor **positions) {
    kiln_tensor *results[2] = {0};
    kiln_scope scope = kiln_scope_open();
    kiln_status status = check_topk(x, k, &axis);
    if (status == KILN_OK) {
        results[1] =
            kiln_select_first(kiln_swapped(x, axis, last_axis(x)), k, largest, &results[0]);
        for (int i = 0; i < 2; i++) results[i] = kiln_swapped(results[i], axis, last_axis(x));
    }
    kiln_status finished =
        kiln_finish_all(scope, results, (kiln_tensor * *[]){values, positions}, 2);
    return status == KILN_OK ? finished : status;
}

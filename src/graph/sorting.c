/* A merge sort by ranks, in which every element finds its own place. Each key is joined with its
 * position, so no two are equal. A first kernel ranks each against the others of its block, and
 * each later one merges up to FAN_IN runs by a binary search in every one of them. */
#include "graph/sorting.h"

#include "graph/compose.h"

enum { BLOCK = 256, LARGEST_BLOCK = 1024, FAN_IN = 32 };

bool kiln_can_sort(int64_t count, int64_t limit) {
    return count <= 1 << 30 && limit < INT64_MAX / kiln_power_of_two_above(count);
}

/* [groups, size, others]: each element of `all`, and the start of its group. */
static kiln_tensor *each_element(kiln_tensor *all, const kiln_shape *shape) {
    kiln_view view = kiln_strided_view(shape, (int64_t[]){shape->dims[1], 1, 0}, 0);
    return kiln_viewed(all, &view);
}

/* Moves each element to its rank in its group, given how many of each of the others are less. */
static kiln_tensor *to_ranks(kiln_tensor *all, kiln_tensor *lesser) {
    kiln_tensor *ranks = kiln_reduce(KILN_OP_ADD, lesser, 1 << 2);
    if (!ranks) return NULL;
    kiln_tensor *start =
        kiln_map_int(KILN_OP_MUL, kiln_counted(ranks, 0), kiln_shape_of(ranks)->dims[1]);
    return kiln_scatter_vector(KILN_SCATTER_PERMUTES, kiln_like_int(all, 0), all,
                               kiln_flattened(kiln_map2(KILN_OP_ADD, start, ranks)));
}

static kiln_tensor *sort_blocks(kiln_tensor *all, int64_t block) {
    kiln_shape shape = KILN_SHAPE(kiln_tensor_size(all) / block, block, block);
    kiln_view others = kiln_strided_view(&shape, (int64_t[]){block, 0, 1}, 0);
    return to_ranks(
        all, kiln_cast(kiln_map2(KILN_OP_LT, kiln_viewed(all, &others), each_element(all, &shape)),
                       KILN_I32));
}

/* `run` is a power of two. */
static kiln_tensor *merge_runs(kiln_tensor *all, int64_t run, int64_t fan_in) {
    kiln_shape shape = KILN_SHAPE(kiln_tensor_size(all) / (run * fan_in), run * fan_in, fan_in);
    kiln_tensor *key = each_element(all, &shape);
    kiln_tensor *start = kiln_map2(KILN_OP_ADD,
                                   kiln_map_int(KILN_OP_MUL, kiln_counted(key, 0), run * fan_in),
                                   kiln_map_int(KILN_OP_MUL, kiln_counted(key, 2), run)),
                *at = start;
    for (int64_t left = run; left > 0; left /= 2) {
        int64_t step = kiln_most(left / 2, 1);
        kiln_tensor *last = kiln_graph_gather(all, kiln_map_int(KILN_OP_ADD, at, step - 1));
        at = kiln_select(kiln_map2(KILN_OP_LT, last, key), kiln_map_int(KILN_OP_ADD, at, step), at);
    }
    return to_ranks(all, kiln_map2(KILN_OP_SUB, at, start));
}

kiln_tensor *kiln_sort_keys(kiln_tensor *keys, int64_t limit, kiln_tensor **order) {
    *order = NULL;
    if (!keys) return NULL;
    int64_t count = kiln_tensor_size(keys), size = kiln_power_of_two_above(count),
            run = kiln_least(size, size <= LARGEST_BLOCK * FAN_IN ? kiln_most(size / FAN_IN, BLOCK)
                                                                  : BLOCK);
    int bits = __builtin_ctzll((uint64_t)size);
    kiln_dtype dtype = kiln_index_type((limit + 1) * size);
    kiln_tensor *all = kiln_padded(kiln_cast(keys, dtype), (int64_t[]){0},
                                   (int64_t[]){size - count}, (kiln_bits)limit);
    all = kiln_map2(KILN_OP_OR, kiln_map_int(KILN_OP_SHL, all, bits),
                    kiln_cast(kiln_counted(all, 0), dtype));
    for (all = sort_blocks(all, run); all && run < size; run *= FAN_IN)
        all = merge_runs(all, run, kiln_least(FAN_IN, size / run));
    all = kiln_narrowed(all, 0, 0, count);
    *order = kiln_cast(kiln_map_int(KILN_OP_AND, all, size - 1), KILN_I32);
    return *order ? kiln_map_int(KILN_OP_SHR, all, bits) : NULL;
}

/* Distinct elements and slices: sorted, and then cut where neighbours differ. */
#include "graph/sorting.h"
#include "ops/scan.h"
#include "ops/sorting.h"
#include "ops/subscripts.h"

enum { VALUES, POSITIONS, INVERSE, COUNTS, RESULT_COUNT };
enum { LONGEST_SLICE = 1 << 12 };

/* The lexicographic order of the rows, by one stable sort for each column. */
static kiln_tensor *order_of_rows(kiln_tensor *table) {
    const kiln_shape *shape = kiln_shape_of(table);
    kiln_tensor *order =
        kiln_graph_iota(kiln_tensor_device(table), KILN_I64, &KILN_SHAPE(shape->dims[0]));
    for (int64_t column = shape->dims[1]; column-- > 0;) {
        kiln_tensor *keys = kiln_flattened(kiln_narrowed(table, 1, column, 1));
        order = column == shape->dims[1] - 1
                    ? kiln_graph_sort(keys,
                                      (kiln_sort_options){shape->dims[0], .gives_positions = true})
                    : kiln_refine_order(order, keys, false);
    }
    return order;
}

/* Whether each sorted row differs from the one before it, as the first does. */
static kiln_tensor *find_starts(kiln_tensor *rows, bool equal_nan) {
    if (!rows) return NULL;
    int64_t count = kiln_shape_of(rows)->dims[0], pairs = kiln_most(count - 1, 0);
    kiln_tensor *a = kiln_narrowed(rows, 0, 0, pairs), *b = kiln_narrowed(rows, 0, 1, pairs);
    kiln_tensor *differs = kiln_map2(KILN_OP_NE, a, b);
    if (equal_nan)
        differs = kiln_map2(
            KILN_OP_AND, differs,
            kiln_map2(KILN_OP_OR, kiln_map2(KILN_OP_EQ, a, a), kiln_map2(KILN_OP_EQ, b, b)));
    differs = kiln_cast(kiln_reduce(KILN_OP_MAX, kiln_cast(differs, KILN_U8), 1 << 1), KILN_BOOL);
    return kiln_padded(kiln_flattened(differs), (int64_t[]){count - pairs}, (int64_t[]){0}, true);
}

static void find_unique(kiln_tensor *table, bool equal_nan, bool needs_order,
                        kiln_tensor **results) {
    if (!table) return;
    const kiln_shape *shape = kiln_shape_of(table);
    int64_t count = shape->dims[0];
    kiln_tensor *order = order_of_rows(table);
    kiln_tensor *rows =
        needs_order || shape->dims[1] != 1
            ? kiln_graph_gather(table, order)
            : kiln_reshaped(kiln_graph_sort(kiln_flattened(table), (kiln_sort_options){count}),
                            shape);
    kiln_tensor *is_start = find_starts(rows, equal_nan);
    if (kiln_realize_all((kiln_tensor *[]){rows, is_start, order}, 2 + needs_order)) return;
    kiln_tensor *starts = kiln_true_positions("unique", is_start);
    if (kiln_realize(starts)) return;
    results[VALUES] = kiln_graph_gather(rows, starts);
    results[POSITIONS] = kiln_graph_gather(order, starts);
    kiln_tensor *numbers =
        kiln_map_int(KILN_OP_SUB, kiln_running(KILN_OP_ADD, kiln_cast(is_start, KILN_I32), 0), 1);
    results[INVERSE] = kiln_scatter_vector(KILN_SCATTER_PERMUTES, kiln_like(order, 0),
                                           kiln_cast(numbers, KILN_I64), order);
    kiln_tensor *ends =
        kiln_narrowed(kiln_padded(starts, (int64_t[]){0}, (int64_t[]){1}, (kiln_bits)count), 0, 1,
                      kiln_tensor_size(starts));
    results[COUNTS] = kiln_cast(kiln_map2(KILN_OP_SUB, ends, starts), KILN_I64);
}

static kiln_status unique_slices(kiln_tensor *x, int axis, bool equal_nan, bool needs_order,
                                 kiln_tensor **results) {
    KILN_TRY(kiln_check_sortable("unique", x, &axis));
    int64_t width = kiln_size_along(kiln_shape_of(x), ~(1u << axis));
    if (width > LONGEST_SLICE)
        return kiln_fail(KILN_E_LIMIT,
                         "unique: the slices along axis %d of %s have more than %d elements", axis,
                         KILN_SHAPE_CHARS(x), LONGEST_SLICE);
    if (!(x = kiln_move_axis(x, axis, 0))) return kiln_earlier_failure();
    kiln_shape shape = *kiln_shape_of(x);
    find_unique(kiln_reshaped(x, &KILN_SHAPE(shape.dims[0], width)), equal_nan, needs_order,
                results);
    if (!results[VALUES]) return kiln_earlier_failure();
    shape.dims[0] = kiln_shape_of(results[VALUES])->dims[0];
    results[VALUES] = kiln_move_axis(kiln_reshaped(results[VALUES], &shape), 0, axis);
    return KILN_OK;
}

kiln_status kiln_unique(kiln_tensor *x, int axis, bool equal_nan, kiln_unique_results results) {
    kiln_tensor *all[RESULT_COUNT] = {0};
    kiln_scope scope = kiln_scope_open();
    kiln_status status =
        unique_slices(x, axis, equal_nan, results.positions || results.inverse, all);
    kiln_status finished = kiln_finish_all(
        scope, all,
        (kiln_tensor * *[]){results.values, results.positions, results.inverse, results.counts},
        RESULT_COUNT);
    return status == KILN_OK ? finished : status;
}

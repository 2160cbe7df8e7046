/* Binary search, and what is built on it. */
#include <kiln/views.h>

#include "graph/sorting.h"
#include "ops/scan.h"
#include "ops/sorting.h"

/* Whether `element` goes before `value`; with `or_ties`, whether it does not go after it. */
static kiln_tensor *precedes(kiln_tensor *element, kiln_tensor *value, bool or_ties) {
    if (kiln_is_complex(element)) {
        kiln_parts a = kiln_parts_of(element), b = kiln_parts_of(value);
        return kiln_select(precedes(a.im, b.im, or_ties), precedes(a.re, b.re, true),
                           precedes(a.re, b.re, false));
    }
    return kiln_map2(or_ties ? KILN_OP_LE : KILN_OP_LT, kiln_sort_keys(element, false),
                     kiln_sort_keys(value, false));
}

/* A CPU's gathers are slow, so it first chooses among the parts of a long vector by comparing with
 * the start of each. */
static kiln_tensor *choose_part(kiln_tensor *all, kiln_tensor *values, kiln_tensor *starts,
                                bool right, int64_t *length) {
    enum { PARTS = 16 };
    if (kiln_target_is_gpu(&kiln_tensor_device(values)->target) ||
        kiln_tensor_size(all) != *length || *length < PARTS * PARTS)
        return starts;
    kiln_tensor *at = starts;
    int64_t part = *length / PARTS;
    for (int i = 1; i < PARTS; i++) {
        kiln_tensor *start = kiln_like_int(starts, i * part);
        at = kiln_select(precedes(kiln_graph_gather(all, start), values, right), start, at);
    }
    *length -= (PARTS - 1) * part;
    return at;
}

/* The last place in `all` whose element precedes the value, or else the start of its line. Every
 * value takes the same steps, with no branch. Their number is even, so fewer lengths compile. */
static kiln_tensor *last_before(kiln_tensor *all, int64_t length, kiln_tensor *values,
                                kiln_tensor *starts, bool right) {
    kiln_tensor *at = choose_part(all, values, starts, right, &length);
    for (int steps = 0; length > 1 || steps % 2; steps++) {
        kiln_tensor *middle = kiln_map2(KILN_OP_ADD, at, kiln_like_int(at, length / 2));
        at = kiln_select(precedes(kiln_graph_gather(all, middle), values, right), middle, at);
        length -= length / 2;
    }
    return at;
}

static kiln_tensor *zeros_like(const kiln_tensor *values, int64_t length) {
    return kiln_graph_constant(kiln_tensor_device(values), kiln_index_type(length),
                               kiln_shape_of(values), 0);
}

kiln_tensor *kiln_search(kiln_tensor *sorted, kiln_tensor *values, bool right) {
    if (!sorted || !values) return NULL;
    const kiln_shape *shape = kiln_shape_of(sorted);
    int64_t length = shape->dims[shape->rank - 1];
    kiln_tensor *starts =
        shape->rank > 1 ? kiln_line_starts(sorted, values) : zeros_like(values, length);
    if (!length) return kiln_like(starts, 0);
    kiln_tensor *all = kiln_flattened(sorted),
                *at = last_before(all, length, values, starts, right);
    kiln_tensor *is_past = precedes(kiln_graph_gather(all, at), values, right);
    return kiln_map2(KILN_OP_ADD, kiln_map2(KILN_OP_SUB, at, starts),
                     kiln_cast(is_past, kiln_tensor_dtype(at)));
}

static kiln_status check_search(kiln_tensor *sorted, kiln_tensor *values) {
    if (!kiln_common_device("searchsorted", (kiln_tensor *[]){sorted, values}, 2))
        return kiln_earlier_failure();
    KILN_TRY(kiln_check_tensor("searchsorted", sorted));
    kiln_shape lines = *kiln_shape_of(sorted);
    const kiln_shape *own = kiln_shape_of(values);
    if (lines.rank && lines.rank == own->rank)
        lines.dims[lines.rank - 1] = own->dims[own->rank - 1];
    if (lines.rank == 1 || (lines.rank && kiln_shape_equal(&lines, own))) return KILN_OK;
    return kiln_fail(
        KILN_E_SHAPE,
        "searchsorted: cannot search %s for %s: expected a vector, or the same leading axes",
        KILN_SHAPE_CHARS(sorted), KILN_SHAPE_CHARS(values));
}

/* As in NumPy, a scalar counts with its own type, so 0.1 is not rounded to float32. */
static kiln_dtype common_type(const kiln_tensor *a, const kiln_tensor *b) {
    return kiln_promote_types(kiln_tensor_dtype(a), kiln_tensor_dtype(b));
}

static kiln_tensor *as_type(const char *operation, kiln_tensor *x, kiln_device *device,
                            kiln_dtype dtype) {
    return kiln_operand_as(operation, x, device, dtype, kiln_shape_of(x));
}

kiln_tensor *kiln_searchsorted(kiln_tensor *sorted, kiln_tensor *values, bool right) {
    if (check_search(sorted, values)) return NULL;
    kiln_dtype dtype = common_type(sorted, values);
    kiln_scope scope = kiln_scope_open();
    values = as_type("searchsorted", values, kiln_tensor_device(sorted), dtype);
    return kiln_finish(scope,
                       kiln_cast(kiln_search(kiln_cast(sorted, dtype), values, right), KILN_I64));
}

kiln_tensor *kiln_isin(kiln_tensor *x, kiln_tensor *members) {
    kiln_device *device = kiln_common_device("isin", (kiln_tensor *[]){x, members}, 2);
    if (!device) return NULL;
    int64_t count = kiln_tensor_size(members);
    if (!count) return kiln_graph_constant(device, KILN_BOOL, kiln_shape_of(x), false);
    kiln_dtype dtype = kiln_result_type((kiln_tensor *[]){x, members}, 2);
    kiln_scope scope = kiln_scope_open();
    x = as_type("isin", x, device, dtype);
    members = kiln_sort(kiln_flattened(as_type("isin", members, device, dtype)), 0, false);
    kiln_tensor *at = x ? last_before(members, count, x, zeros_like(x, count), true) : NULL;
    return kiln_finish(scope, kiln_map2(KILN_OP_EQ, kiln_graph_gather(members, at), x));
}

/* Each element marks where its copies start, and a running maximum fills in the rest. */
static kiln_tensor *sources_of_copies(kiln_tensor *times, int64_t total) {
    kiln_tensor *ends = kiln_running(KILN_OP_ADD, times, 0);
    kiln_device *device = kiln_tensor_device(times);
    int64_t length = kiln_tensor_size(times);
    if (length > INT32_MAX || total > INT32_MAX)
        return kiln_search(ends, kiln_graph_iota(device, KILN_I64, &KILN_SHAPE(total)), true);
    kiln_tensor *starts = kiln_cast(kiln_map2(KILN_OP_SUB, ends, times), KILN_I32);
    starts = kiln_select(kiln_map_int(KILN_OP_EQ, times, 0), kiln_like_int(starts, -1), starts);
    kiln_tensor *marks = kiln_scatter_vector(
        KILN_SCATTER_UNIQUE, kiln_graph_constant(device, KILN_I32, &KILN_SHAPE(total), 0),
        kiln_counted(times, 0), starts);
    return kiln_running(KILN_OP_MAX, marks, 0);
}

static kiln_tensor *repeated_each(kiln_tensor *x, kiln_tensor *times, int axis) {
    int64_t length = kiln_shape_of(x)->dims[axis], total = 0;
    if (kiln_shape_of(times)->rank > 1 ||
        (kiln_tensor_size(times) != 1 && kiln_tensor_size(times) != length))
        return KILN_REFUSE(KILN_E_SHAPE, "repeat: counts of shape %s do not match axis %d of %s",
                           KILN_SHAPE_CHARS(times), axis, KILN_SHAPE_CHARS(x));
    times = kiln_broadcast(kiln_cast(times, KILN_I64), &KILN_SHAPE(length));
    kiln_tensor *is_valid = kiln_map_int(KILN_OP_LE, kiln_cast(times, KILN_U64),
                                         KILN_MAX_ELEMENTS / kiln_most(length, 1));
    if (kiln_require(is_valid, "repeat: a count is negative, or far too large") ||
        (length && kiln_read(kiln_reduce(KILN_OP_ADD, times, 1), &total, sizeof total)))
        return NULL;
    kiln_tensor *sources = sources_of_copies(times, total);
    return kiln_swapped(kiln_graph_gather(kiln_swapped(x, 0, axis), sources), 0, axis);
}

kiln_tensor *kiln_repeat_each(kiln_tensor *x, kiln_tensor *times, int axis) {
    if (!kiln_common_device("repeat", (kiln_tensor *[]){x, times}, 2) ||
        kiln_check_axis("repeat", x, &axis) || kiln_check_tensor("repeat", times))
        return NULL;
    if (kiln_tensor_dtype(times) != KILN_BOOL && !kiln_dtype_is_integer(kiln_tensor_dtype(times)))
        return KILN_REFUSE(KILN_E_TYPE, "repeat: the counts must be integers, not %s",
                           kiln_dtype_name(kiln_tensor_dtype(times)));
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, repeated_each(x, times, axis));
}

/* Counts of integers, and histograms. */
#include <kiln/creation.h>
#include <kiln/reductions.h>

#include "ops/sorting.h"

#include <inttypes.h>
#include <math.h>

/* The sums, in `dtype`, of the weights in each of `length` bins. Other bins are left out. */
static kiln_tensor *add_to_bins(const char *operation, kiln_tensor *bins, kiln_tensor *weights,
                                kiln_dtype dtype, int64_t length) {
    if (!bins) return NULL;
    kiln_device *device = kiln_tensor_device(bins);
    int64_t count = kiln_tensor_size(bins);
    if (count > INT32_MAX)
        return KILN_REFUSE(KILN_E_LIMIT, "%s: cannot count the 2^31 elements or more of %s",
                           operation, KILN_SHAPE_CHARS(bins));
    bool are_counts = kiln_is_scalar(weights) && kiln_scalar_value(weights) == 1;
    kiln_dtype working = are_counts ? KILN_I32 : dtype;
    weights =
        kiln_flattened(kiln_operand_as(operation, weights, device, working, kiln_shape_of(bins)));
    kiln_scatter scatter = {KILN_OP_ADD, .index_count = 1, .view.shape = KILN_SHAPE(count)};
    kiln_tensor *zeros = kiln_graph_constant(device, working, &KILN_SHAPE(length), 0);
    return kiln_cast(
        kiln_graph_scatter(&scatter, zeros, weights, (kiln_tensor *[]){kiln_flattened(bins)}),
        dtype);
}

static kiln_status check_weights(const char *operation, kiln_tensor *x, kiln_tensor *weights) {
    if (!kiln_common_device(operation, (kiln_tensor *[]){x, weights}, 2))
        return kiln_earlier_failure();
    KILN_TRY(kiln_check_tensor(operation, x));
    if (kiln_is_scalar(weights) || kiln_shape_equal(kiln_shape_of(x), kiln_shape_of(weights)))
        return KILN_OK;
    return kiln_fail(KILN_E_SHAPE, "%s: weights of shape %s do not match %s", operation,
                     KILN_SHAPE_CHARS(weights), KILN_SHAPE_CHARS(x));
}

/* Raises `*length` to hold every value. */
static kiln_status find_length(kiln_tensor *x, int64_t *length) {
    uint64_t largest;
    if (!kiln_tensor_size(x)) return KILN_OK;
    KILN_TRY(
        kiln_read(kiln_reduce(KILN_OP_MAX, kiln_cast(x, KILN_U64), 1), &largest, sizeof largest));
    if (largest >= KILN_MAX_ELEMENTS)
        return kiln_fail(KILN_E_ARGUMENT,
                         "bincount: %s holds a value that is negative, or far too large",
                         KILN_SHAPE_CHARS(x));
    *length = kiln_most(*length, (int64_t)largest + 1);
    return KILN_OK;
}

kiln_tensor *kiln_bincount(kiln_tensor *x, kiln_tensor *weights, int64_t length, bool is_exact) {
    if (check_weights("bincount", x, weights)) return NULL;
    kiln_dtype dtype = kiln_tensor_dtype(x);
    if (dtype != KILN_BOOL && !kiln_dtype_is_integer(dtype))
        return KILN_REFUSE(KILN_E_TYPE, "bincount: needs integers, not %s", kiln_dtype_name(dtype));
    if (kiln_shape_of(x)->rank != 1)
        return KILN_REFUSE(KILN_E_SHAPE, "bincount: needs a vector, not %s", KILN_SHAPE_CHARS(x));
    if (length < 0)
        return KILN_REFUSE(KILN_E_ARGUMENT, "bincount: the length %" PRId64 " is negative", length);
    kiln_scope scope = kiln_scope_open();
    x = kiln_cast(x, kiln_dtype_size(dtype) < 4 || dtype == KILN_I32 ? KILN_I32 : KILN_I64);
    if (!is_exact && (kiln_realize(x) || find_length(x, &length))) x = NULL;
    bool is_whole = kiln_is_scalar(weights) && kiln_dtype_is_integer(kiln_tensor_dtype(weights));
    return kiln_finish(scope,
                       add_to_bins("bincount", x, weights, is_whole ? KILN_I64 : KILN_F64, length));
}

/* As NumPy's linspace, which works in the type of its ends. An empty range is widened by a half. */
static kiln_tensor *edges_between(kiln_tensor *low, kiln_tensor *high, int64_t bins) {
    kiln_tensor *margin =
        kiln_select(kiln_map2(KILN_OP_EQ, low, high), kiln_like(low, 0.5), kiln_like(low, 0));
    kiln_shape shape = KILN_SHAPE(bins + 1);
    low = kiln_broadcast(kiln_map2(KILN_OP_SUB, low, margin), &shape);
    high = kiln_broadcast(kiln_map2(KILN_OP_ADD, high, margin), &shape);
    kiln_tensor *number = kiln_counted(low, 0),
                *step =
                    kiln_map_number(KILN_OP_DIV, kiln_map2(KILN_OP_SUB, high, low), (double)bins);
    kiln_tensor *edges = kiln_map2(
        KILN_OP_ADD, kiln_map2(KILN_OP_MUL, kiln_cast(number, kiln_tensor_dtype(low)), step), low);
    return kiln_select(kiln_map_int(KILN_OP_EQ, number, bins), high, edges);
}

static kiln_tensor *edges_of(kiln_tensor *x, int64_t bins, double low, double high) {
    kiln_dtype dtype = kiln_dtype_is_float(kiln_tensor_dtype(x)) ? kiln_tensor_dtype(x) : KILN_F64;
    if (isnan(low) && !kiln_tensor_size(x)) low = 0, high = 1;
    if (!isnan(low)) {
        double margin = low == high ? 0.5 : 0;
        return kiln_linspace(kiln_tensor_device(x), dtype, low - margin, high + margin, bins + 1,
                             true);
    }
    x = kiln_cast(kiln_flattened(x), dtype);
    kiln_tensor *edges = kiln_cast(
        edges_between(kiln_reduce(KILN_OP_MIN, x, 1), kiln_reduce(KILN_OP_MAX, x, 1), bins), dtype);
    return kiln_realize(edges) || kiln_require(kiln_isfinite(edges),
                                               "histogram: the range of the data is not finite")
               ? NULL
               : edges;
}

kiln_tensor *kiln_histogram_edges(kiln_tensor *x, int64_t bins, double low, double high) {
    if (kiln_check_tensor("histogram", x)) return NULL;
    if (bins < 1 || bins >= INT32_MAX)
        return KILN_REFUSE(KILN_E_ARGUMENT, "histogram: cannot make %" PRId64 " bins", bins);
    if (!(isnan(low) && isnan(high)) && !(isfinite(low) && isfinite(high) && low <= high))
        return KILN_REFUSE(KILN_E_ARGUMENT, "histogram: [%g, %g] is not a finite range", low, high);
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, edges_of(x, bins, low, high));
}

static kiln_tensor *histogram(kiln_tensor *x, kiln_tensor *edges, kiln_tensor *weights,
                              bool density) {
    int64_t bins = kiln_tensor_size(edges) - 1;
    kiln_tensor *lower = kiln_narrowed(edges, 0, 0, bins),
                *upper = kiln_narrowed(edges, 0, 1, bins);
    if (kiln_require(kiln_map2(KILN_OP_LE, lower, upper),
                     "histogram: the edges of the bins must not decrease"))
        return NULL;
    kiln_dtype common = kiln_promote_types(kiln_tensor_dtype(x), kiln_tensor_dtype(edges)),
               dtype =
                   kiln_tensor_dtype(weights) == KILN_BOOL ? KILN_I64 : kiln_tensor_dtype(weights);
    x = kiln_cast(x, common);
    kiln_tensor *bin = kiln_map_int(KILN_OP_SUB, kiln_search(kiln_cast(lower, common), x, true), 1);
    if (!bin) return NULL;
    kiln_tensor *last =
        kiln_reshaped(kiln_cast(kiln_narrowed(edges, 0, bins, 1), common), &KILN_SCALAR_SHAPE);
    bin = kiln_select(kiln_map2(KILN_OP_LE, x, kiln_broadcast(last, kiln_shape_of(bin))), bin,
                      kiln_like_int(bin, -1));
    /* A long sum in float32 would lose its small terms. */
    bool widens = kiln_dtype_is_float(dtype) && !kiln_target_is_gpu(&kiln_tensor_device(x)->target);
    kiln_tensor *sums =
        kiln_cast(add_to_bins("histogram", bin, weights, widens ? KILN_F64 : dtype, bins), dtype);
    if (!density) return sums;
    return kiln_div(kiln_div(sums, kiln_cast(kiln_sub(upper, lower), KILN_F64)),
                    kiln_sum(sums, KILN_ALL_AXES, false));
}

kiln_tensor *kiln_histogram(kiln_tensor *x, kiln_tensor *edges, kiln_tensor *weights,
                            bool density) {
    if (check_weights("histogram", x, weights) ||
        !kiln_common_device("histogram", (kiln_tensor *[]){x, edges}, 2))
        return NULL;
    if (kiln_shape_of(edges)->rank != 1 || kiln_tensor_size(edges) < 2)
        return KILN_REFUSE(KILN_E_SHAPE,
                           "histogram: the edges must be a vector of two or more, not %s",
                           KILN_SHAPE_CHARS(edges));
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, histogram(x, edges, weights, density));
}

/* Softmax and its relatives, and the norms. The scheduler fuses each into one kernel. */
#include <kiln/creation.h>
#include <kiln/elementwise.h>
#include <kiln/indexing.h>

#include "ops/layers.h"
#include "ops/named.h"

/* `x op` a reduction of it. */
static kiln_tensor *with_reduced(kiln_op op, kiln_tensor *x, kiln_tensor *reduced) {
    return x ? kiln_map2(op, x, kiln_broadcast(reduced, kiln_shape_of(x))) : NULL;
}

static kiln_tensor *inverse(kiln_tensor *x) { return kiln_map2(KILN_OP_DIV, kiln_like(x, 1), x); }

/* No exponential of these overflows. */
static kiln_tensor *less_maximum(kiln_tensor *x, uint32_t mask) {
    return with_reduced(KILN_OP_SUB, x, kiln_reduce(KILN_OP_MAX, x, mask));
}

/* An infinite maximum is the answer, and subtracting it would give NaN. */
kiln_tensor *kiln_shifted_log_sum_exp(kiln_tensor *x, uint32_t mask, kiln_tensor **shift) {
    kiln_tensor *top = kiln_reduce(KILN_OP_MAX, x, mask);
    *shift = kiln_stopped(kiln_select(kiln_isinf(top), kiln_like(top, 0), top));
    kiln_tensor *total = kiln_reduce(
        KILN_OP_ADD, kiln_map1(KILN_OP_EXP, with_reduced(KILN_OP_SUB, x, *shift)), mask);
    return kiln_map1(KILN_OP_LOG, KILN_NAMED(KILN_NAMED_SUM_EXP, total, x, *shift));
}

/* The log of the sum of exponentials, where the maximum is 0. Its own 1 is left out of the sum, in
 * which small terms would be lost. */
static kiln_tensor *log_of_total(kiln_tensor *shifted, uint32_t mask) {
    if (!shifted) return NULL;
    kiln_tensor *ones =
        kiln_cast(kiln_map_number(KILN_OP_EQ, shifted, 0), kiln_tensor_dtype(shifted));
    kiln_tensor *rest = kiln_reduce(
        KILN_OP_ADD, kiln_map2(KILN_OP_SUB, kiln_map1(KILN_OP_EXP, shifted), ones), mask);
    return kiln_map1(
        KILN_OP_LOG1P,
        kiln_map2(KILN_OP_ADD, rest,
                  kiln_map_number(KILN_OP_SUB, kiln_reduce(KILN_OP_ADD, ones, mask), 1)));
}

static kiln_tensor *finish(kiln_scope scope, kiln_tensor *result, kiln_dtype dtype) {
    return kiln_finish(scope, kiln_cast(result, kiln_layer_type(dtype)));
}

kiln_tensor *kiln_softmax(kiln_tensor *x, kiln_axes axes) {
    uint32_t mask;
    if (kiln_check_axes("softmax", x, &axes, &mask)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *values = kiln_layer_input(x),
                *weights = kiln_map1(KILN_OP_EXP, less_maximum(values, mask));
    kiln_tensor *scale = inverse(kiln_reduce(KILN_OP_ADD, weights, mask));
    kiln_tensor *result = with_reduced(KILN_OP_MUL, weights, scale);
    return finish(scope, KILN_NAMED_WITH(KILN_NAMED_SOFTMAX, &(int64_t){mask}, result, values),
                  kiln_tensor_dtype(x));
}

kiln_tensor *kiln_log_softmax(kiln_tensor *x, kiln_axes axes) {
    uint32_t mask;
    if (kiln_check_axes("log_softmax", x, &axes, &mask)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *values = kiln_layer_input(x), *shifted = less_maximum(values, mask);
    kiln_tensor *result = with_reduced(KILN_OP_SUB, shifted, log_of_total(shifted, mask));
    return finish(scope, KILN_NAMED_WITH(KILN_NAMED_LOG_SOFTMAX, &(int64_t){mask}, result, values),
                  kiln_tensor_dtype(x));
}

kiln_tensor *kiln_logsumexp(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    uint32_t mask;
    if (kiln_check_axes("logsumexp", x, &axes, &mask)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *shift, *rest = kiln_shifted_log_sum_exp(kiln_layer_input(x), mask, &shift);
    kiln_tensor *result = kiln_squeezed(kiln_map2(KILN_OP_ADD, rest, shift), keepdims ? 0 : mask);
    return finish(scope, result, kiln_tensor_dtype(x));
}

/* Sets `*own` to the parameter in the rank and type of x, unless it is the scalar for none. */
static kiln_status line_up(const char *operation, kiln_tensor *parameter, double none,
                           const kiln_tensor *x, kiln_tensor **own) {
    if (kiln_is_scalar(parameter) && kiln_scalar_value(parameter) == none) return KILN_OK;
    kiln_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = 1;
    kiln_broadcast_with(&shape, &parameter->shape);
    *own = kiln_operand_as(operation, parameter, x->device, x->dtype, &shape);
    return *own ? KILN_OK : kiln_earlier_failure();
}

/* `sources` has x and its mean so far, and `centred` is their difference. */
static kiln_tensor *standardize(const char *operation, kiln_tensor **sources, kiln_tensor *centred,
                                kiln_tensor *variance, double epsilon, uint32_t mask,
                                kiln_tensor *weight, kiln_tensor *bias) {
    sources[KILN_NORM_SCALE] =
        inverse(kiln_map1(KILN_OP_SQRT, kiln_map_number(KILN_OP_ADD, variance, epsilon)));
    kiln_tensor *result = with_reduced(KILN_OP_MUL, centred, sources[KILN_NORM_SCALE]);
    result = kiln_apply_parameter(operation, KILN_OP_MUL, result, weight);
    result = kiln_apply_parameter(operation, KILN_OP_ADD, result, bias);
    if (!kiln_entry_of(result)) return result;
    if (line_up(operation, weight, 1, result, &sources[KILN_NORM_WEIGHT]) ||
        line_up(operation, bias, 0, result, &sources[KILN_NORM_BIAS]))
        return NULL;
    return kiln_record((kiln_entry){KILN_NAMED_NORM, KILN_OP_NOP, result, sources,
                                    KILN_NORM_SOURCES, &(int64_t){mask}, sizeof(int64_t)});
}

static kiln_tensor *normalize(const char *operation, kiln_tensor *x, kiln_axes axes, bool centres,
                              kiln_tensor *weight, kiln_tensor *bias, double epsilon) {
    kiln_tensor *operands[] = {x, weight, bias};
    uint32_t mask;
    if (!kiln_common_device(operation, operands, 3) ||
        kiln_check_axes(operation, x, &axes, &mask) ||
        kiln_check_broadcasts_to(operation, weight, kiln_shape_of(x)) ||
        kiln_check_broadcasts_to(operation, bias, kiln_shape_of(x)))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    operands[0] = kiln_cast(x, kiln_layer_type(kiln_tensor_dtype(x)));
    kiln_dtype dtype = kiln_result_type(operands, 3);
    kiln_tensor *values = kiln_cast(operands[0], dtype == KILN_F64 ? KILN_F64 : KILN_F32);
    kiln_tensor *sources[KILN_NORM_SOURCES] = {values};
    if (centres)
        values =
            with_reduced(KILN_OP_SUB, values, sources[KILN_NORM_MEAN] = kiln_average(values, mask));
    kiln_tensor *mean_square = kiln_average(kiln_map2(KILN_OP_MUL, values, values), mask);
    return finish(scope,
                  standardize(operation, sources, values, mean_square, epsilon, mask, weight, bias),
                  dtype);
}

kiln_tensor *kiln_layer_norm(kiln_tensor *x, kiln_axes axes, kiln_tensor *weight, kiln_tensor *bias,
                             double epsilon) {
    return normalize("layer_norm", x, axes, true, weight, bias, epsilon);
}

kiln_tensor *kiln_rms_norm(kiln_tensor *x, kiln_tensor *weight, double epsilon) {
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(
        scope, normalize("rms_norm", x, KILN_AXES(-1), false, weight, kiln_scalar_int(0), epsilon));
}

/* Of a batch norm's operands after x. */
enum { MEAN, VARIANCE, WEIGHT, BIAS, PER_CHANNEL };

static kiln_status check_batch_norm(kiln_tensor *const *operands, bool training) {
    const kiln_tensor *x = operands[0];
    if (!kiln_common_device("batch_norm", operands, 1 + PER_CHANNEL)) return kiln_earlier_failure();
    if (x->shape.rank < 2)
        return kiln_fail(KILN_E_SHAPE, "batch_norm: shape %s has no axis of channels",
                         KILN_SHAPE_CHARS(x));
    for (int i = 1; i <= PER_CHANNEL; i++)
        if (!kiln_is_scalar(operands[i]) &&
            !kiln_shape_equal(&operands[i]->shape, &KILN_SHAPE(x->shape.dims[1])))
            return kiln_fail(KILN_E_SHAPE, "batch_norm: shape %s does not match the channels of %s",
                             KILN_SHAPE_CHARS(operands[i]), KILN_SHAPE_CHARS(x));
    if (training && kiln_size_along(&x->shape, ~2u) < 2)
        return kiln_fail(KILN_E_SHAPE,
                         "batch_norm: training needs several values for each channel, not %s",
                         KILN_SHAPE_CHARS(x));
    return KILN_OK;
}

static kiln_status move_towards(kiln_tensor *running, kiln_tensor *batch, double momentum,
                                double factor) {
    if (kiln_is_scalar(running)) return KILN_OK;
    batch = kiln_map_number(KILN_OP_MUL, kiln_flattened(kiln_stopped(batch)), momentum * factor);
    return kiln_assign(running,
                       kiln_add(kiln_mul(kiln_widen(running), kiln_scalar(1 - momentum)), batch));
}

/* A batch is too large for the caches, so both its moments are summed at once. They are taken about
 * an element of the channel, which is near enough to the mean that they do not cancel. Shards have
 * no element in common, and take the mean itself. */
static kiln_tensor *variance_in_one_pass(kiln_tensor *x, uint32_t mask, kiln_tensor **mean) {
    kiln_tensor *origin = x->composite ? kiln_average(x, mask) : kiln_stopped(x);
    for (int axis = 0; axis < x->shape.rank && !x->composite; axis++)
        if (mask >> axis & 1) origin = kiln_narrowed(origin, axis, x->shape.dims[axis] / 2, 1);
    kiln_tensor *centred = with_reduced(KILN_OP_SUB, x, origin);
    kiln_tensor *square = kiln_average(kiln_map2(KILN_OP_MUL, centred, centred), mask);
    *mean = origin;
    if (x->composite) return square;
    kiln_tensor *offset = kiln_average(with_reduced(KILN_OP_SUB, x, origin), mask);
    *mean = kiln_map2(KILN_OP_ADD, origin, offset);
    return kiln_map_number(
        KILN_OP_MAX, kiln_map2(KILN_OP_SUB, square, kiln_map2(KILN_OP_MUL, offset, offset)), 0);
}

static kiln_tensor *by_batch(kiln_tensor *x, kiln_tensor *const *given, kiln_tensor *const *own,
                             double momentum, double epsilon) {
    uint32_t mask = kiln_axis_range(0, x->shape.rank) & ~2u;
    double count = (double)kiln_size_along(&x->shape, mask);
    kiln_tensor *mean, *variance = variance_in_one_pass(x, mask, &mean),
                       *sources[KILN_NORM_SOURCES] = {x, [KILN_NORM_MEAN] = mean};
    kiln_tensor *result = standardize("batch_norm", sources, with_reduced(KILN_OP_SUB, x, mean),
                                      variance, epsilon, mask, own[WEIGHT], own[BIAS]);
    if (!result || move_towards(given[MEAN], mean, momentum, 1) ||
        move_towards(given[VARIANCE], variance, momentum, count / (count - 1)))
        return NULL;
    return result;
}

/* One scale and one shift for each channel, which a capture folds. */
static kiln_tensor *by_running(kiln_tensor *x, kiln_tensor **own, const kiln_shape *channels,
                               double epsilon) {
    for (int i = 0; i < PER_CHANNEL; i++)
        own[i] = kiln_operand_as("batch_norm", own[i], x->device, x->dtype, channels);
    kiln_tensor *scale =
        kiln_map2(KILN_OP_DIV, own[WEIGHT],
                  kiln_map1(KILN_OP_SQRT, kiln_map_number(KILN_OP_ADD, own[VARIANCE], epsilon)));
    kiln_tensor *shift =
        kiln_map2(KILN_OP_SUB, own[BIAS], kiln_map2(KILN_OP_MUL, own[MEAN], scale));
    return with_reduced(KILN_OP_ADD, with_reduced(KILN_OP_MUL, x, scale), shift);
}

kiln_tensor *kiln_batch_norm(kiln_tensor *x, kiln_tensor *mean, kiln_tensor *variance,
                             kiln_tensor *weight, kiln_tensor *bias, bool training, double momentum,
                             double epsilon) {
    kiln_tensor *operands[] = {x, mean, variance, weight, bias}, *own[PER_CHANNEL];
    if (kiln_check_tensor("batch_norm", x) || check_batch_norm(operands, training)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_shape channels = x->shape;
    for (int i = 0; i < channels.rank; i++) channels.dims[i] = i == 1 ? channels.dims[1] : 1;
    kiln_tensor *values = kiln_layer_input(x);
    for (int i = 0; i < PER_CHANNEL; i++) {
        own[i] = kiln_is_scalar(operands[1 + i]) ? operands[1 + i]
                                                 : kiln_reshaped(operands[1 + i], &channels);
        if (!own[i] || !values) return kiln_finish(scope, NULL);
    }
    return finish(scope,
                  training ? by_batch(values, operands + 1, own, momentum, epsilon)
                           : by_running(values, own, &channels, epsilon),
                  x->dtype);
}

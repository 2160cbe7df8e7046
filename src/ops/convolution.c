/* Convolutions, as one contraction of the weights with a view of the input's windows. */
#include "ops/convolution.h"

#include <inttypes.h>

static kiln_status count_channels(kiln_convolution *self, const char *operation, bool transposed) {
    const kiln_shape *weight = kiln_shape_of(self->weight);
    int64_t channels = kiln_shape_of(self->x)->dims[self->channel_axis], groups = self->groups;
    if (groups < 1)
        return kiln_fail(KILN_E_ARGUMENT, "%s: cannot make %" PRId64 " groups", operation, groups);
    self->inputs = transposed ? weight->dims[0] / groups : weight->dims[1];
    self->outputs = transposed ? weight->dims[1] : weight->dims[0] / groups;
    if (weight->dims[0] % groups || channels % groups || channels / groups != self->inputs ||
        groups > kiln_most(weight->dims[0], 1))
        return kiln_fail(KILN_E_SHAPE,
                         "%s: the channels of input %s and weight %s do not match in %" PRId64
                         " group%s",
                         operation, KILN_SHAPE_CHARS(self->x), KILN_SHAPE_CHARS(self->weight),
                         groups, groups == 1 ? "" : "s");
    const kiln_shape *bias = kiln_shape_of(self->bias);
    if (bias->rank == 0 || kiln_shape_equal(bias, &KILN_SHAPE(groups * self->outputs)))
        return KILN_OK;
    return kiln_fail(KILN_E_SHAPE,
                     "%s: a bias of shape %s does not match %" PRId64 " output channels", operation,
                     KILN_SHAPE_CHARS(self->bias), groups * self->outputs);
}

kiln_status kiln_convolution_begin(kiln_convolution *self, const char *operation,
                                   kiln_window_use use, const kiln_window *window,
                                   kiln_precision precision) {
    kiln_tensor *operands[] = {self->x, self->weight, self->bias};
    if (!kiln_common_device(operation, operands, 3)) return kiln_earlier_failure();
    bool no_bias = kiln_is_scalar(self->bias) && kiln_scalar_value(self->bias) == 0;
    KILN_TRY(kiln_contraction_begin(&self->contraction, operation, operands, no_bias ? 2 : 3,
                                    KILN_AUTO, precision));
    const kiln_shape *weight = kiln_shape_of(self->weight);
    int rank = self->sweep_count + 2;
    self->channel_axis = kiln_shape_of(self->x)->rank - rank + 1;
    if (weight->rank != rank || self->channel_axis < 0 || self->channel_axis > 1)
        return kiln_fail(KILN_E_SHAPE,
                         "%s: needs an input of %d or %d axes and a weight of %d, not %s and %s",
                         operation, rank - 1, rank, rank, KILN_SHAPE_CHARS(self->x),
                         KILN_SHAPE_CHARS(self->weight));
    if (self->groups == 0) self->groups = 1;
    KILN_TRY(count_channels(self, operation, use == KILN_WINDOW_SPREADS));
    return kiln_plan_sweeps(operation, use, self->x, weight->dims + 2, window, self->sweep_count,
                            self->sweeps);
}

void kiln_convolution_factors(const kiln_convolution *self, kiln_factors *factors, kiln_tensor *x,
                              kiln_tensor *weight) {
    kiln_factors_begin(factors, x, weight);
    if (self->channel_axis)
        kiln_factors_add_axis(factors, kiln_shape_of(self->x)->dims[0], 0, 1, 0, 0);
}

kiln_tensor *kiln_convolution_end(const kiln_convolution *self, kiln_tensor *sums) {
    kiln_shape shape = *kiln_shape_of(self->x);
    shape.dims[self->channel_axis] = self->groups * self->outputs;
    for (int i = 0; i < self->sweep_count; i++)
        shape.dims[self->sweeps[i].axis] = self->sweeps[i].output;
    kiln_tensor *bias = self->bias;
    if (kiln_shape_of(bias)->rank)
        bias = kiln_reshaped(
            bias, &(kiln_shape){2 + self->sweep_count, {self->groups, self->outputs, 1, 1}});
    sums = kiln_apply_parameter(self->contraction.operation, KILN_OP_ADD, sums, bias);
    return kiln_reshaped(kiln_cast(sums, self->contraction.result), &shape);
}

static kiln_tensor *convolve(const char *operation, kiln_convolution *self,
                             const kiln_window *window, kiln_precision precision) {
    if (kiln_convolution_begin(self, operation, KILN_WINDOW_CONVOLVES, window, precision))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    const kiln_sweep *sweeps = self->sweeps;
    int count = self->sweep_count;
    kiln_factors factors;
    kiln_convolution_factors(self, &factors, kiln_pad_for_sweeps(self->x, sweeps, count, 0),
                             self->weight);
    kiln_factors_add_axis(&factors, self->groups, self->channel_axis, self->inputs, 0,
                          self->outputs);
    kiln_factors_add_axis(&factors, self->outputs, 0, 0, 0, 1);
    for (int i = 0; i < count; i++)
        kiln_factors_add_axis(&factors, sweeps[i].output, sweeps[i].axis, sweeps[i].stride, 0, 0);
    kiln_factors_add_axis(&factors, self->inputs, self->channel_axis, 1, 1, 1);
    for (int i = 0; i < count; i++)
        kiln_factors_add_axis(&factors, sweeps[i].taps, sweeps[i].axis, sweeps[i].dilation, 2 + i,
                              1);
    kiln_tensor *sums = kiln_contract(&self->contraction, &factors, 1 + count);
    return kiln_finish(scope, kiln_convolution_end(self, sums));
}

kiln_tensor *kiln_conv2d(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias, kiln_window window,
                         int64_t groups, kiln_precision precision) {
    kiln_convolution self = {.x = x, weight, bias, .groups = groups, .sweep_count = 2};
    return convolve("conv2d", &self, &window, precision);
}

kiln_tensor *kiln_conv1d(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias, kiln_window window,
                         int64_t groups, kiln_precision precision) {
    kiln_convolution self = {.x = x, weight, bias, .groups = groups, .sweep_count = 1};
    return convolve("conv1d", &self, &window, precision);
}

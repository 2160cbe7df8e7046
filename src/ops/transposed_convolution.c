/* The transposed convolution: each product of an input and a tap goes to the position that a
 * convolution would have read it from. */
#include "ops/convolution.h"

#include "ops/view_transpose.h"

/* Of the product, which moves along these axes of the input, the weights and the result. */
static void add_axis(kiln_factors *factors, kiln_view *result, int64_t size, const int axes[3],
                     const int64_t steps[3]) {
    kiln_factors_add_axis(factors, size, axes[0], steps[0], axes[1], steps[1]);
    kiln_view_add_axis(result, size, axes[2], steps[2]);
}

/* Sums of shape [batch, group, channel, spatial...]. */
static kiln_tensor *spread_products(const kiln_convolution *self) {
    int channels = self->channel_axis;
    kiln_transposition product = {.dtype = self->contraction.sums,
                                  .factor_count = 2,
                                  .sums = self->contraction.sums,
                                  .precision = self->contraction.precision};
    kiln_view *result = &product.view;
    kiln_factors factors;
    kiln_convolution_factors(self, &factors, self->x, self->weight);
    if (channels) kiln_view_add_axis(result, kiln_shape_of(self->x)->dims[0], 0, 1);
    add_axis(&factors, result, self->groups, (int[]){channels, 0, channels},
             (int64_t[]){self->inputs, self->inputs, 1});
    add_axis(&factors, result, self->outputs, (int[]){0, 1, channels + 1}, (int64_t[]){0, 1, 1});
    product.target = result->shape;
    add_axis(&factors, result, self->inputs, (int[]){channels, 0, 0}, (int64_t[]){1, 1, 0});
    for (int i = 0; i < self->sweep_count; i++) {
        const kiln_sweep *sweep = &self->sweeps[i];
        const int axes[] = {sweep->axis, 2 + i, product.target.rank};
        add_axis(&factors, result, sweep->input, axes, (int64_t[]){1, 0, sweep->stride});
        add_axis(&factors, result, sweep->taps, axes, (int64_t[]){0, 1, sweep->dilation});
        result->start[product.target.rank] = -sweep->before;
        product.target.dims[product.target.rank++] = sweep->output;
    }
    if (kiln_shape_check(self->contraction.operation, &result->shape) ||
        kiln_shape_check(self->contraction.operation, &product.target))
        return NULL;
    kiln_factors_match_types(&factors);
    for (int i = 0; i < 2; i++)
        product.factors[i] = factors.tensors[i], product.views[i] = factors.views[i];
    int64_t origin[KILN_MAX_RANK];
    return kiln_embedded(kiln_transpose_view(&product, origin), origin, &product.target);
}

kiln_tensor *kiln_conv_transpose2d(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                   kiln_window window, int64_t groups, kiln_precision precision) {
    kiln_convolution self = {.x = x, weight, bias, .groups = groups, .sweep_count = 2};
    if (kiln_convolution_begin(&self, "conv_transpose2d", KILN_WINDOW_SPREADS, &window, precision))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_convolution_end(&self, spread_products(&self)));
}

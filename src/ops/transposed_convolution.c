/* The transposed convolution, without multiplying by zeros between the inputs.
 *
 * Along one axis, input i and tap k add to position i * stride + k * dilation. Taps that are
 * `period` apart reach the same positions, so write k = round * period + phase. Then the position
 * is cell * stride + phase * dilation, where cell = i + round * lag: each phase is an ordinary
 * convolution from inputs to cells, and the phases are interleaved afterwards. */
#include "ops/convolution.h"

/* Neighbouring phases with equally many taps, which can share a contraction. */
typedef struct phase_run {
    int64_t first, count, rounds;
} phase_run;

typedef struct phases {
    const kiln_sweep *sweep;
    int64_t period, lag, count;
    int64_t first_cell, cells; /* those that reach the result */
    kiln_sweep padding;        /* of the input, so that all of those can be computed */
    phase_run runs[2];
    int run_count;
} phases;

static phases find_phases(const kiln_sweep *sweep) {
    int64_t common = kiln_gcd(sweep->stride, sweep->dilation);
    phases self = {sweep, .period = sweep->stride / common, .lag = sweep->dilation / common};
    self.count = kiln_least(self.period, sweep->taps);
    int64_t rounds = sweep->taps / self.period, longer = sweep->taps % self.period;
    if (longer) self.runs[self.run_count++] = (phase_run){0, longer, rounds + 1};
    if (rounds) self.runs[self.run_count++] = (phase_run){longer, self.period - longer, rounds};

    int64_t spread = (self.count - 1) * sweep->dilation;
    self.first_cell = kiln_least(kiln_divide_up(sweep->before - spread, sweep->stride),
                                 sweep->before / sweep->stride);
    int64_t end_cell = kiln_divide_up(sweep->before + sweep->output, sweep->stride);
    self.cells = end_cell - self.first_cell;
    self.padding =
        (kiln_sweep){.axis = sweep->axis,
                     .before = kiln_most((self.runs[0].rounds - 1) * self.lag - self.first_cell, 0),
                     .after = kiln_most(end_cell - sweep->input, 0)};
    return self;
}

/* Sums of shape [batch, group, channel, cell, phase, cell, phase], for one run along each axis. */
static kiln_tensor *convolve_runs(const kiln_convolution *self, kiln_tensor *padded,
                                  const phases *axes, const phase_run *runs) {
    kiln_factors factors;
    kiln_convolution_factors(self, &factors, padded, self->weight);
    kiln_factors_add_axis(&factors, self->groups, self->channel_axis, self->inputs, 0,
                          self->inputs);
    kiln_factors_add_axis(&factors, self->outputs, 0, 0, 1, 1);
    for (int i = 0; i < 2; i++) {
        int axis = axes[i].sweep->axis;
        kiln_factors_add_axis(&factors, axes[i].cells, axis, 1, 0, 0);
        kiln_factors_add_axis(&factors, runs[i].count, 0, 0, 2 + i, 1);
        /* The rounds go backwards, so that the input is read forwards. */
        int64_t last = runs[i].rounds - 1;
        factors.views[0].start[axis] =
            axes[i].padding.before + axes[i].first_cell - last * axes[i].lag;
        factors.views[1].start[2 + i] = runs[i].first + last * axes[i].period;
    }
    kiln_factors_add_axis(&factors, self->inputs, self->channel_axis, 1, 0, 1);
    for (int i = 0; i < 2; i++)
        kiln_factors_add_axis(&factors, runs[i].rounds, axes[i].sweep->axis, axes[i].lag, 2 + i,
                              -axes[i].period);
    return kiln_contract(&self->contraction, &factors, 3);
}

/* The same for all phases. */
static kiln_tensor *convolve_phases(const kiln_convolution *self, const phases *axes) {
    kiln_tensor *padded =
        kiln_pad_for_sweeps(self->x, (kiln_sweep[]){axes[0].padding, axes[1].padding}, 2, 0);
    kiln_tensor *rows[2], *parts[2];
    for (int i = 0; i < axes[0].run_count; i++) {
        for (int j = 0; j < axes[1].run_count; j++)
            parts[j] =
                convolve_runs(self, padded, axes, (phase_run[]){axes[0].runs[i], axes[1].runs[j]});
        rows[i] = kiln_graph_concat(parts, (size_t)axes[1].run_count, self->channel_axis + 5);
    }
    return kiln_graph_concat(rows, (size_t)axes[0].run_count, self->channel_axis + 3);
}

/* Merges the cells in `axis` and the phases after it into the positions of the result. */
static kiln_tensor *interleave(kiln_tensor *sums, int axis, const phases *along) {
    if (!sums) return NULL;
    const kiln_sweep *sweep = along->sweep;
    kiln_view places;
    kiln_view_whole(&places, kiln_shape_of(sums));
    kiln_shape merged = places.shape;
    merged.rank--;
    merged.dims[axis] = along->cells * sweep->stride;
    for (int i = axis + 1; i < places.shape.rank; i++) places.axis[i] = i - 1;
    for (int i = axis + 1; i < merged.rank; i++) merged.dims[i] = merged.dims[i + 1];
    if (sweep->dilation == 1 || along->count == 1) {
        int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
        after[axis + 1] = sweep->stride - along->count;
        sums = kiln_reshaped(kiln_padded(sums, before, after, 0), &merged);
    } else {
        merged.dims[axis] += (along->count - 1) * sweep->dilation;
        places.step[axis] = sweep->stride;
        places.step[axis + 1] = sweep->dilation;
        kiln_tensor *zeros =
            kiln_graph_constant(kiln_tensor_device(sums), kiln_tensor_dtype(sums), &merged, 0);
        sums = kiln_graph_update(zeros, &places, sums);
    }
    return kiln_narrowed(sums, axis, sweep->before - along->first_cell * sweep->stride,
                         sweep->output);
}

kiln_tensor *kiln_conv_transpose2d(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                   kiln_window window, int64_t groups, kiln_precision precision) {
    kiln_convolution self = {.x = x, weight, bias, .groups = groups, .sweep_count = 2};
    if (kiln_convolution_begin(&self, "conv_transpose2d", KILN_WINDOW_SPREADS, &window, precision))
        return NULL;
    const phases axes[] = {find_phases(&self.sweeps[0]), find_phases(&self.sweeps[1])};
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *sums = convolve_phases(&self, axes);
    for (int i = 0; i < 2; i++) sums = interleave(sums, self.channel_axis + 2 + i, &axes[i]);
    return kiln_finish(scope, kiln_convolution_end(&self, sums));
}

/* The order in which a product reads its weights, on each kind of device. */
#include "transform/layouts.h"

#include "codegen/cpu/register_tile.h"

enum { FEWEST_WEIGHTS = 1 << 11 };

/* The weights along K that a CPU multiplies as one word, if they should lie so in memory. A
 * matrix-vector product could not use those words, and bfloat16 is cheap to interleave. */
static int word_size(const kiln_dag *dag, int sum, int weights, int channel, bool convolves) {
    const kiln_target *target = &kiln_item_device(dag, weights)->target;
    const kiln_operation *own = kiln_item_operation(dag, weights),
                         *sums = kiln_item_operation(dag, sum);
    int factors[2];
    if (target->language != KILN_LANGUAGE_C || channel == NO_AXIS ||
        !kiln_find_factors(dag, sum, factors) || own->rank + 2 > KILN_MOST_LAYOUT_AXES ||
        (!convolves && own->dtype == KILN_BF16))
        return 1;
    const kiln_operation *view = kiln_item_operation(dag, factors[1]);
    kiln_grouping group = kiln_grouping_for(
        target, sums->dtype, kiln_item_operation(dag, factors[0])->dtype, own->dtype, INT64_MAX);
    const int64_t *steps = kiln_unpack_view(kiln_attributes(view), view->rank).step;
    int64_t k = view->size / sums->size, rows = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (steps[axis] < 0 || steps[axis] > 1) return 1; /* a transposed convolution's taps */
        if (!steps[axis]) rows *= view->dims[axis];
    }
    bool is_whole = own->dims[channel] % group.size == 0 && k % kiln_k_grain(&group) == 0;
    return is_whole && rows > 1 && group.right == own->dtype ? group.size : 1;
}

/* A CPU multiplies by panels of a few vectors. Tensor cores take any type along K, so a GPU has
 * each output's weights in one run, and then need not split the sum of a matrix-vector product. */
static int64_t panel_width(const kiln_dag *dag, int sum, int weights, int64_t outputs,
                           bool convolves) {
    const kiln_target *target = &kiln_item_device(dag, weights)->target;
    kiln_dtype dtype = kiln_item_operation(dag, weights)->dtype;
    bool is_tf32 = kiln_item_attributes(dag, sum)[1] == KILN_PRECISION_TF32;
    if (target->matrix_units & KILN_MATRIX_MMA && (kiln_dtype_size(dtype) < 4 || is_tf32)) return 1;
    if (kiln_target_is_gpu(target)) return kiln_dtype_is_half(dtype) && !convolves ? 1 : outputs;
    bool has_panels =
        target->language == KILN_LANGUAGE_C &&
        (dtype == KILN_F32 || kiln_dtype_is_half(dtype) || dtype == KILN_I8 || dtype == KILN_U8);
    for (int64_t width = KILN_WIDEST_PANEL; has_panels && width >= 32; width -= 16)
        if (outputs % width == 0) return width;
    return outputs;
}

static bool can_pack(const kiln_chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    return (kiln_item_is_input(about) || about->stored) && about->kind != KILN_NODE_BUFFER &&
           !self->preferences[item].is_pinned && !self->dag->layouts[item].rank;
}

/* As panels of outputs, any other axes, the input channels, the outputs of one panel, and the
 * channels of one word. */
void kiln_pack_weights(kiln_chooser *self, int sum, int item, int output, int channel,
                       bool convolves) {
    const kiln_dag *dag = self->dag;
    while (!kiln_item_is_input(&dag->items[item]) && !dag->items[item].stored) {
        kiln_node_kind kind = dag->items[item].kind;
        if (kind != KILN_NODE_VIEW && kind != KILN_NODE_RESHAPE) return;
        output = kiln_source_axis(dag, item, 0, output);
        channel = kiln_source_axis(dag, item, 0, channel);
        item = kiln_item_source(dag, item, 0);
    }
    const kiln_operation *weights = kiln_item_operation(dag, item);
    kiln_layout *layout = &dag->layouts[item];
    if (!can_pack(self, item) || output == NO_AXIS || output == channel ||
        weights->rank >= KILN_MOST_LAYOUT_AXES || weights->size < FEWEST_WEIGHTS)
        return;
    int64_t width = panel_width(dag, sum, item, weights->dims[output], convolves);
    bool is_panel = width <= KILN_WIDEST_PANEL && width % FEWEST_CHANNELS == 0;
    int word = is_panel ? word_size(dag, sum, item, channel, convolves) : 1;
    if (!convolves && word == 1 &&
        (width == weights->dims[output] || (width == 1 && output < channel)))
        return;
    int8_t places[KILN_MOST_LAYOUT_AXES] = {0}, count = 0;
    for (int axis = 0; axis < weights->rank; axis++) {
        int64_t part = axis == output ? width : axis == channel ? word : 1;
        layout->dims[places[axis] = count++] = weights->dims[axis] / part;
        if (axis == output || part > 1) layout->dims[count++] = part;
    }
    layout->order[layout->rank++] = places[output];
    for (int axis = 0; axis < weights->rank; axis++)
        if (axis != output && axis != channel) layout->order[layout->rank++] = places[axis];
    if (channel != NO_AXIS) layout->order[layout->rank++] = places[channel];
    layout->order[layout->rank++] = (int8_t)(places[output] + 1);
    if (word > 1) layout->order[layout->rank++] = (int8_t)(places[channel] + 1);
}

/* A CPU's filters in groups are in panels. With few outputs in a group they are all side by side,
 * as a strip reads them. Those of a transposed convolution have their outputs second. */
static kiln_layout grouped_panels(const kiln_dag *dag, int sum, int item, int64_t groups,
                                  bool is_transposed) {
    const kiln_operation *weights = kiln_item_operation(dag, item);
    int64_t first = weights->dims[0] / groups, second = weights->dims[1],
            taps = weights->size / weights->dims[0] / second,
            outputs = is_transposed ? second : first;
    if (outputs <= FEWEST_CHANNELS)
        return is_transposed ? (kiln_layout){4, {1, 3, 0, 2}, {groups, first, second, taps}}
                             : (kiln_layout){2, {1, 0}, {groups * first, second * taps}};
    int64_t width = panel_width(dag, sum, item, outputs, true);
    return is_transposed
               ? (kiln_layout){5, {0, 2, 4, 1, 3}, {groups, first, second / width, width, taps}}
               : (kiln_layout){4, {0, 3, 2, 1}, {groups * first / width, width, second, taps}};
}

/* A depthwise filter has its channels last. Any other in groups has its inputs last, on tensor
 * cores. */
void kiln_pack_grouped_weights(kiln_chooser *self, int sum, int view, int group, int output) {
    const kiln_dag *dag = self->dag;
    int item = kiln_item_source(dag, view, 0);
    const kiln_target *target = &kiln_item_device(dag, item)->target;
    const kiln_operation *own = kiln_item_operation(dag, view),
                         *weights = kiln_item_operation(dag, item);
    kiln_packed_view steps = kiln_unpack_view(kiln_attributes(own), own->rank);
    if (!can_pack(self, item) || steps.axis[group] != 0 || !weights->size) return;
    bool is_depthwise = output == NO_AXIS;
    int64_t first = is_depthwise ? 1 : weights->dims[0], middle = weights->dims[!is_depthwise];
    if (is_depthwise || target->matrix_units & KILN_MATRIX_MMA)
        dag->layouts[item] =
            (kiln_layout){3, {0, 2, 1}, {first, middle, weights->size / first / middle}};
    else if (target->language == KILN_LANGUAGE_C && first % own->dims[group] == 0 &&
             steps.axis[output] <= 1)
        dag->layouts[item] = grouped_panels(dag, sum, item, own->dims[group], steps.axis[output]);
}

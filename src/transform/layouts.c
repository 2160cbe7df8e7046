/* Choosing layouts. A product's weights are packed in the order in which it reads them. A
 * convolution is then a plain matrix product if its channels come last (NHWC), so that preference
 * propagates to the layers before it and after it. */
#include "transform/passes.h"

#include "base/error.h"
#include "codegen/cpu/register_tile.h"
#include "transform/strides.h"
#include "transform/transfers.h"

#include <stdlib.h>

enum { NO_AXIS = -1, FEWEST_CHANNELS = 16, FEWEST_WEIGHTS = 1 << 11 };

typedef struct preference {
    int last_axis;  /* or NO_AXIS */
    bool is_pinned; /* something other than a generated kernel uses its memory */
    bool is_product;
    bool is_half_factor;    /* of a product on tensor cores that TMA feeds */
    bool is_epilogue;       /* it can be made in the kernel of a product with weights, row-major */
    int permutation;        /* the view after such an epilogue that it follows elementwise, or 0 */
    bool follows_attention; /* elementwise */
    bool hides_channels;    /* they lie last, but are no axis of its shape */
} preference;

typedef struct chooser {
    kiln_dag *dag;
    preference *preferences;
} chooser;

static int64_t size_after(const kiln_operation *tensor, int axis) {
    int64_t size = 1;
    while (++axis < tensor->rank) size *= tensor->dims[axis];
    return size;
}

/* The axis of a source that is this axis of the item, whole. */
static int source_axis(const kiln_dag *dag, int item, int which, int axis) {
    const kiln_operation *own = kiln_item_operation(dag, item);
    const kiln_operation *source = kiln_item_operation(dag, kiln_item_source(dag, item, which));
    if (axis == NO_AXIS) return NO_AXIS;
    switch (dag->items[item].kind) {
    case KILN_NODE_MAP:
    case KILN_NODE_PAD:
    case KILN_NODE_CONCAT: return axis;
    case KILN_NODE_GATHER: {
        int from = axis - (own->rank - source->rank);
        return which == 0 && from > 0 ? from : NO_AXIS;
    }
    case KILN_NODE_CONTRACTION:
    case KILN_NODE_REDUCE: return own->dims[axis] == source->dims[axis] ? axis : NO_AXIS;
    case KILN_NODE_VIEW: {
        kiln_packed_view view = kiln_unpack_view(kiln_attributes(own), own->rank);
        return view.step[axis] == 1 && source->dims[view.axis[axis]] == own->dims[axis]
                   ? (int)view.axis[axis]
                   : NO_AXIS;
    }
    case KILN_NODE_RESHAPE:
        for (int i = 0; i < source->rank; i++)
            if (source->dims[i] == own->dims[axis] &&
                size_after(source, i) == size_after(own, axis))
                return i;
        return NO_AXIS;
    default: return NO_AXIS;
    }
}

/* The views that a contraction multiplies. If one alone is constant, it is the second. */
static bool find_factors(const kiln_dag *dag, int sum, int factors[2]) {
    if (dag->items[sum].kind != KILN_NODE_CONTRACTION || dag->items[sum].constant) return false;
    int first = dag->items[kiln_item_source(dag, sum, 0)].constant;
    for (int side = 0; side < 2; side++) {
        factors[side] = kiln_item_source(dag, sum, side ^ first);
        if (dag->items[factors[side]].kind != KILN_NODE_VIEW) return false;
    }
    return true;
}

/* The weights along K that a CPU multiplies as one word, if they should lie so in memory. A
 * matrix-vector product could not use those words, and bfloat16 is cheap to interleave. */
static int word_size(const kiln_dag *dag, int sum, int weights, int channel, bool convolves) {
    const kiln_target *target = &kiln_item_device(dag, weights)->target;
    const kiln_operation *own = kiln_item_operation(dag, weights),
                         *sums = kiln_item_operation(dag, sum);
    int factors[2];
    if (target->language != KILN_LANGUAGE_C || channel == NO_AXIS ||
        !find_factors(dag, sum, factors) || own->rank + 2 > KILN_MOST_LAYOUT_AXES ||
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

static bool can_pack(const chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    return (kiln_item_is_input(about) || about->stored) && about->kind != KILN_NODE_BUFFER &&
           !self->preferences[item].is_pinned && !self->dag->layouts[item].rank;
}

/* As panels of outputs, any other axes, the input channels, the outputs of one panel, and the
 * channels of one word. */
static void pack_weights(chooser *self, int sum, int item, int output, int channel,
                         bool convolves) {
    const kiln_dag *dag = self->dag;
    while (!kiln_item_is_input(&dag->items[item]) && !dag->items[item].stored) {
        kiln_node_kind kind = dag->items[item].kind;
        if (kind != KILN_NODE_VIEW && kind != KILN_NODE_RESHAPE) return;
        output = source_axis(dag, item, 0, output);
        channel = source_axis(dag, item, 0, channel);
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
static void pack_grouped_weights(chooser *self, int sum, int view, int group, int output) {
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

/* Whether a view of images meets a view of filters that need not be constant, as in training. In
 * the gradient of the filters, the sum is over more pixels than are kept. */
static bool slides_filters(const kiln_dag *dag, int sum, const int factors[2]) {
    const kiln_operation *data = kiln_item_operation(dag, factors[0]),
                         *weights = kiln_item_operation(dag, factors[1]);
    kiln_packed_view images = kiln_unpack_view(kiln_attributes(data), data->rank),
                     filters = kiln_unpack_view(kiln_attributes(weights), weights->rank);
    int64_t summed = *kiln_item_attributes(dag, sum), pixels = 1, taps = 1;
    for (int axis = 0; axis < data->rank; axis++) {
        if (!images.step[axis] || images.axis[axis] < 2) continue;
        if (filters.step[axis] && (!(summed >> axis & 1) || filters.axis[axis] < 2)) return false;
        *(summed >> axis & 1 ? &taps : &pixels) *= data->dims[axis];
    }
    return pixels > taps &&
           kiln_item_operation(dag, kiln_item_source(dag, factors[0], 0))->rank ==
               kiln_item_operation(dag, kiln_item_source(dag, factors[1], 0))->rank;
}

/* The outputs of all the groups of a filter lie along one axis, or else it has taps after them. */
static bool is_batch_of_matrices(const kiln_dag *dag, int view, int group, int output) {
    const kiln_operation *own = kiln_item_operation(dag, view);
    const int64_t *axes = kiln_unpack_view(kiln_attributes(own), own->rank).axis;
    return axes[output] != axes[group] &&
           axes[output] >= kiln_item_operation(dag, kiln_item_source(dag, view, 0))->rank - 2;
}

/* A few outputs would leave a CPU's vectors nearly empty, so its windows slide along rows. */
static void keep_width_last(chooser *self, int windows, int64_t outputs) {
    enum { FEW_OUTPUTS = 4 };
    const kiln_dag *dag = self->dag;
    int image = kiln_item_source(dag, windows, 0);
    const kiln_operation *pixels = kiln_item_operation(dag, image);
    if (!kiln_target_is_gpu(&kiln_item_device(dag, image)->target) && outputs <= FEW_OUTPUTS &&
        kiln_item_operation(dag, windows)->size / outputs >= 2 * pixels->size)
        self->preferences[image].last_axis = pixels->rank - 1;
}

static void study_product(chooser *self, int sum) {
    const kiln_dag *dag = self->dag;
    int factors[2], output = NO_AXIS, channel = NO_AXIS, group = NO_AXIS;
    if (!find_factors(dag, sum, factors)) return;
    bool is_constant = dag->items[factors[1]].constant;
    if (!is_constant && !slides_filters(dag, sum, factors)) return;
    const kiln_operation *data = kiln_item_operation(dag, factors[0]),
                         *weights = kiln_item_operation(dag, factors[1]);
    const int64_t *data_steps = kiln_unpack_view(kiln_attributes(data), data->rank).step,
                  *weight_steps = kiln_unpack_view(kiln_attributes(weights), weights->rank).step;
    int64_t summed = *kiln_attributes(kiln_item_operation(dag, sum));
    for (int axis = data->rank; axis-- > 0;) {
        if (summed >> axis & 1) {
            if (source_axis(dag, factors[0], 0, axis) != NO_AXIS) channel = axis;
        } else if (weight_steps[axis] && data->dims[axis] > 1) {
            if (data_steps[axis]) group = axis;
            if (data_steps[axis]) continue;
            /* Beside the outputs, a transposed convolution has its phases. */
            if (output == NO_AXIS || source_axis(dag, factors[1], 0, axis) != NO_AXIS)
                output = axis;
        }
    }
    bool convolves = kiln_item_operation(dag, kiln_item_source(dag, factors[1], 0))->rank > 2;
    if (group != NO_AXIS) {
        convolves &= output == NO_AXIS || !is_batch_of_matrices(dag, factors[1], group, output);
        if (convolves && is_constant) pack_grouped_weights(self, sum, factors[1], group, output);
        if (convolves && output != NO_AXIS && data->dims[output] >= FEWEST_CHANNELS)
            self->preferences[kiln_item_source(dag, factors[0], 0)].last_axis =
                (int)kiln_unpack_view(kiln_attributes(data), data->rank).axis[group];
        return;
    }
    if (convolves) keep_width_last(self, factors[0], output == NO_AXIS ? 1 : data->dims[output]);
    if (output == NO_AXIS) return;
    if (is_constant) pack_weights(self, sum, factors[1], output, channel, convolves);
    self->preferences[sum].is_product = true;
    self->preferences[sum].is_epilogue = !convolves;
    if (!convolves) return;
    self->preferences[sum].last_axis = output;
    self->preferences[factors[0]].last_axis = channel;
}

/* Whether its kernels can store it, and read its sources, in any layout. A table of weights keeps
 * its rows whole, and a copy from another device writes a part of a concatenation as it is. */
static bool is_expression(const kiln_dag *dag, int item) {
    switch (dag->items[item].kind) {
    case KILN_NODE_MAP:
    case KILN_NODE_REDUCE:
    case KILN_NODE_CONTRACTION:
    case KILN_NODE_ATTENTION:
    case KILN_NODE_PAD:
    case KILN_NODE_VIEW:
    case KILN_NODE_RESHAPE: return true;
    case KILN_NODE_GATHER: return !dag->items[kiln_item_source(dag, item, 0)].constant;
    case KILN_NODE_CONCAT:
        for (int part = 0; part < dag->items[item].source_count; part++)
            if (kiln_transfer_into_place(dag, item, part, &(kiln_region){0})) return false;
        return true;
    default: return false;
    }
}

static void pin(chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    kiln_node_kind kind = about->kind;
    bool is_generated = is_expression(self->dag, item);
    self->preferences[item] = (preference){
        NO_AXIS, kiln_item_is_root(about) || !(is_generated || kind == KILN_NODE_PLACEHOLDER)};
    if (kind == KILN_NODE_TRANSFER)
        self->preferences[kiln_transfer_origin(self->dag, item)].is_pinned = true;
    if (kiln_item_is_log_sum_exp(self->dag, item)) return;
    for (int k = 0; k < about->source_count && !is_generated && kind != KILN_NODE_CONCAT; k++)
        self->preferences[kiln_item_source(self->dag, item, k)].is_pinned = true;
}

static void propagate_to_sources(chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    for (int k = 0; k < dag->items[item].source_count && !self->preferences[item].is_product; k++) {
        preference *source = &self->preferences[kiln_item_source(dag, item, k)];
        if (source->last_axis == NO_AXIS)
            source->last_axis = source_axis(dag, item, k, self->preferences[item].last_axis);
    }
}

static void propagate_from_sources(chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    preference *own = &self->preferences[item];
    for (int k = 0; k < dag->items[item].source_count && !own->is_product; k++) {
        int wanted = self->preferences[kiln_item_source(dag, item, k)].last_axis;
        for (int axis = 0; axis < kiln_item_operation(dag, item)->rank; axis++)
            if (own->last_axis == NO_AXIS && wanted != NO_AXIS &&
                source_axis(dag, item, k, axis) == wanted)
                own->last_axis = axis;
    }
}

static bool permutes(const kiln_dag *dag, int item) {
    const kiln_operation *view = kiln_item_operation(dag, item),
                         *source = kiln_item_operation(dag, kiln_item_source(dag, item, 0));
    if (view->rank != source->rank || view->rank > KILN_MOST_LAYOUT_AXES) return false;
    unsigned seen = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        int from = source_axis(dag, item, 0, axis);
        if (view->dims[axis] > 1 && (from == NO_AXIS || seen >> from & 1)) return false;
        if (view->dims[axis] > 1) seen |= 1U << from;
    }
    return view->size == source->size;
}

/* A product stores fastest in its own order, so that is kept when its heads are split off. */
static void follow_epilogue(chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    preference *own = &self->preferences[item];
    for (int k = 0; k < about->source_count; k++) {
        const preference *source = &self->preferences[kiln_item_source(self->dag, item, k)];
        if (about->kind == KILN_NODE_MAP || about->kind == KILN_NODE_RESHAPE)
            own->is_epilogue |= source->is_epilogue;
        if (about->kind == KILN_NODE_MAP && source->permutation)
            own->permutation = source->permutation;
        if (about->kind == KILN_NODE_VIEW && source->is_epilogue && permutes(self->dag, item))
            own->permutation = item;
    }
}

/* Whether it shows images that have their channels last as NCHW. What is made from them keeps that
 * layout: a backward pass that is a capture of its own has no other hint. */
static bool follows_images(chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    int rank = kiln_item_operation(dag, item)->rank;
    if (dag->items[item].kind != KILN_NODE_VIEW || dag->items[item].constant || rank < 4 ||
        self->preferences[item].last_axis != NO_AXIS || !permutes(dag, item) ||
        source_axis(dag, item, 0, 1) != rank - 1)
        return false;
    self->preferences[item].last_axis = 1;
    return true;
}

static void propagate(chooser *self) {
    int count = (int)self->dag->item_count;
    for (int i = count; i-- > 0;) propagate_to_sources(self, i);
    for (int i = 0; i < count; i++) propagate_from_sources(self, i);
}

static void spread_from_images(chooser *self) {
    bool has_images = false;
    for (int i = 0; i < (int)self->dag->item_count; i++) {
        has_images |= follows_images(self, i);
        propagate_from_sources(self, i);
    }
    if (has_images) propagate(self);
}

static kiln_layout undoing(const kiln_dag *dag, int permutation) {
    const kiln_operation *view = kiln_item_operation(dag, permutation);
    kiln_layout layout = {0};
    for (int from = NO_AXIS; from < view->rank; from++)
        for (int axis = 0; axis < view->rank; axis++) {
            layout.dims[axis] = view->dims[axis];
            if (source_axis(dag, permutation, 0, axis) == from)
                layout.order[layout.rank++] = (int8_t)axis;
        }
    return layout;
}

/* TMA needs the channels last. Where they cannot be, products that share the padding of an image,
 * as the phases of a transposed convolution do, share one such copy of it. */
static bool repays_copy(const chooser *self, int item, int axis) {
    const kiln_dag *dag = self->dag;
    kiln_strides strides;
    if (dag->items[item].kind != KILN_NODE_PAD || dag->items[item].consumer_count < 2 ||
        !(kiln_item_device(dag, item)->target.matrix_units & KILN_MATRIX_WGMMA) ||
        !kiln_find_strides(dag, kiln_item_source(dag, item, 0), &strides))
        return false;
    return strides.along[axis] != 1 && (kiln_item_is_input(&dag->items[strides.base]) ||
                                        self->preferences[strides.base].is_pinned);
}

/* A padded copy of an input that is given with its channels last keeps them there. */
static void follow_input(chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    kiln_strides strides;
    if (dag->items[item].kind != KILN_NODE_PAD || self->preferences[item].last_axis != NO_AXIS ||
        !kiln_find_strides(dag, kiln_item_source(dag, item, 0), &strides) ||
        !kiln_item_is_input(&dag->items[strides.base]))
        return;
    for (int axis = 0; axis < kiln_item_operation(dag, item)->rank; axis++)
        if (strides.along[axis] == 1) self->preferences[item].last_axis = axis;
}

static void assign_layout(chooser *self, int item) {
    const kiln_operation *tensor = kiln_item_operation(self->dag, item);
    const kiln_item *about = &self->dag->items[item];
    int axis = self->preferences[item].last_axis;
    if (self->preferences[item].is_pinned || kiln_item_is_input(about) || about->constant) return;
    if (self->preferences[item].permutation)
        self->dag->layouts[item] = undoing(self->dag, self->preferences[item].permutation);
    bool is_gpu = kiln_target_is_gpu(&kiln_item_device(self->dag, item)->target);
    if (axis == NO_AXIS || tensor->dims[axis] < FEWEST_CHANNELS / (is_gpu ? 1 : 2)) return;
    int64_t channels = tensor->dims[axis], after = size_after(tensor, axis);
    if (after == 1) return;
    self->dag->layouts[item] =
        (kiln_layout){3, {0, 2, 1}, {tensor->size / channels / after, channels, after}};
    self->dag->items[item].stored |= repays_copy(self, item, axis);
}

static bool is_free(const chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    return !self->preferences[item].is_pinned && !kiln_item_is_input(about) && !about->constant &&
           !self->dag->layouts[item].rank;
}

static bool is_elementwise(const kiln_item *item) {
    return item->kind == KILN_NODE_MAP || item->kind == KILN_NODE_RESHAPE;
}

/* A reshape may merge the channels with the pixels, as for a group norm. They still lie last. */
static void inherit_through_reshapes(chooser *self, int item) {
    kiln_dag *dag = self->dag;
    if (!is_elementwise(&dag->items[item]) || self->preferences[item].last_axis != NO_AXIS) return;
    for (int k = 0; k < dag->items[item].source_count && is_free(self, item); k++) {
        int source = kiln_item_source(dag, item, k);
        const preference *theirs = &self->preferences[source];
        if (!dag->items[source].constant && !theirs->permutation && dag->layouts[source].rank &&
            (theirs->last_axis != NO_AXIS || theirs->hides_channels)) {
            dag->layouts[item] = dag->layouts[source];
            self->preferences[item].hides_channels = true;
        }
    }
}

/* The layout of a permutation's source in which the permutation itself is row-major. */
static kiln_layout anticipating(const kiln_dag *dag, int permutation) {
    const kiln_operation *view = kiln_item_operation(dag, permutation),
                         *source = kiln_item_operation(dag, kiln_item_source(dag, permutation, 0));
    kiln_layout layout = {0};
    for (int axis = 0; axis < source->rank; axis++) {
        layout.dims[axis] = source->dims[axis];
        if (source->dims[axis] == 1) layout.order[layout.rank++] = (int8_t)axis;
    }
    for (int axis = 0; axis < view->rank; axis++)
        if (view->dims[axis] > 1)
            layout.order[layout.rank++] = (int8_t)source_axis(dag, permutation, 0, axis);
    return layout;
}

/* Attention stores its heads side by side if a product will read them so, even where a backward
 * pass also reads them apart. */
static void join_heads(chooser *self) {
    kiln_dag *dag = self->dag;
    for (int i = 0; i < (int)dag->item_count; i++) {
        bool *follows = &self->preferences[i].follows_attention;
        *follows = dag->items[i].kind == KILN_NODE_ATTENTION;
        for (int k = 0; k < dag->items[i].source_count && is_elementwise(&dag->items[i]); k++)
            *follows |= self->preferences[kiln_item_source(dag, i, k)].follows_attention;
    }
    for (int i = (int)dag->item_count; i-- > 0;)
        for (int k = 0; k < dag->items[i].source_count; k++) {
            int source = kiln_item_source(dag, i, k), last = kiln_item_operation(dag, i)->rank - 1;
            if (!self->preferences[source].follows_attention || !is_free(self, source)) continue;
            if (is_elementwise(&dag->items[i]))
                dag->layouts[source] = dag->layouts[i];
            else if (dag->items[i].kind == KILN_NODE_VIEW && last > 0 && permutes(dag, i) &&
                     source_axis(dag, i, 0, last) == last)
                dag->layouts[source] = anticipating(dag, i);
        }
}

static int64_t row_length(const kiln_operation *tensor) {
    int axis = tensor->rank;
    while (axis > 0 && tensor->dims[axis - 1] == 1) axis--;
    return axis ? tensor->dims[axis - 1] : 1;
}

static bool multiplies_by_tma(const kiln_dag *dag, int item) {
    return dag->items[item].kind == KILN_NODE_CONTRACTION &&
           kiln_item_device(dag, item)->target.matrix_units & KILN_MATRIX_WGMMA &&
           kiln_dtype_is_half(kiln_item_operation(dag, kiln_item_source(dag, item, 0))->dtype);
}

static void mark_half_factors(chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    if (multiplies_by_tma(dag, item) ||
        (kiln_item_is_view(dag, item) && self->preferences[item].is_half_factor))
        for (int k = 0; k < dag->items[item].source_count; k++)
            self->preferences[kiln_item_source(dag, item, k)].is_half_factor = true;
}

/* TMA needs aligned rows. A large product with long rows of an odd length, as the logits over a
 * vocabulary are, gets padding after each, and so does what is made from it elementwise, and
 * such a factor of a product. */
static void pad_rows(chooser *self, int item) {
    enum { LONG_ROW = 1024, MANY_ROWS = 64, GRAIN = 8, LINE = 64 };
    kiln_dag *dag = self->dag;
    const kiln_item *about = &dag->items[item];
    const kiln_operation *own = kiln_item_operation(dag, item);
    int64_t length = row_length(own);
    if (length < LONG_ROW || length % GRAIN == 0 || own->size / length < MANY_ROWS ||
        !is_free(self, item))
        return;
    bool is_padded = multiplies_by_tma(dag, item) ||
                     (is_elementwise(about) && self->preferences[item].is_half_factor);
    for (int k = 0; k < about->source_count && is_elementwise(about); k++) {
        const kiln_layout *layout = &dag->layouts[kiln_item_source(dag, item, k)];
        is_padded |= layout->padding && layout->dims[1] == length;
    }
    if (is_padded)
        dag->layouts[item] =
            (kiln_layout){2, {0, 1}, {own->size / length, length}, LINE - length % LINE};
}

/* A result that permutes a tensor is that tensor in another layout, and needs no copy of it. */
static void store_as_permuted(chooser *self, kiln_transformed *graph, size_t original) {
    kiln_dag *dag = self->dag;
    int item = graph->item_of[original];
    kiln_item *view = item < 0 ? NULL : &dag->items[item];
    if (!view || !view->wanted || view->checked || view->consumer_count ||
        view->kind != KILN_NODE_VIEW || !permutes(dag, item))
        return;
    int source = kiln_item_source(dag, item, 0);
    kiln_item *tensor = &dag->items[source];
    if (self->preferences[source].is_pinned || kiln_item_is_input(tensor) || tensor->constant ||
        tensor->storage)
        return;
    dag->layouts[source] = anticipating(dag, item);
    self->preferences[source].is_pinned = tensor->wanted = true;
    view->wanted = false;
    for (size_t i = 0; i < graph->original_count; i++)
        if (graph->item_of[i] == item) graph->item_of[i] = source;
}

/* The gradient of attention's keys reads a few numbers for each query at every step. TMA can bring
 * those too, if each head's start at a multiple of 16 bytes. */
static void pad_statistics(chooser *self, int item, int64_t queries, int64_t count, int depth) {
    enum { DEEPEST = 8, GRAIN = 4 };
    kiln_dag *dag = self->dag;
    const kiln_operation *own = kiln_item_operation(dag, item);
    kiln_node_kind kind = dag->items[item].kind;
    if (kiln_item_is_view(dag, item) || (kind == KILN_NODE_MAP && own->size > count)) {
        for (int k = 0; k < dag->items[item].source_count && depth < DEEPEST; k++)
            pad_statistics(self, kiln_item_source(dag, item, k), queries, count, depth + 1);
    } else if (own->size == count && queries % GRAIN && !self->preferences[item].is_pinned &&
               !kiln_item_is_input(&dag->items[item])) {
        dag->items[item].stored = true;
        dag->layouts[item] =
            (kiln_layout){2, {0, 1}, {count / queries, queries}, GRAIN - queries % GRAIN};
    }
}

static void pad_for_attention(chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    if (dag->items[item].kind != KILN_NODE_ATTENTION ||
        kiln_unpack_attention(kiln_item_attributes(dag, item)).pass != KILN_ATTENTION_BY_KEYS ||
        !(kiln_item_device(dag, item)->target.matrix_units & KILN_MATRIX_WGMMA))
        return;
    int weights = kiln_item_source(dag, item, 0);
    const kiln_operation *tile = kiln_item_operation(dag, weights);
    pad_statistics(self, weights, tile->dims[tile->rank - 1],
                   tile->size / tile->dims[tile->rank - 2], 0);
}

kiln_status kiln_choose_layouts(kiln_transformed *graph) {
    kiln_dag *dag = &graph->dag;
    if (!dag->has_weights) return KILN_OK;
    int count = (int)dag->item_count;
    chooser self = {dag, kiln_allocate(dag->item_count, sizeof(preference))};
    if (self.preferences) dag->layouts = kiln_allocate(dag->item_count, sizeof(kiln_layout));
    if (dag->layouts) {
        for (int i = 0; i < count; i++) pin(&self, i);
        for (size_t i = 0; i < graph->original_count; i++) store_as_permuted(&self, graph, i);
        for (int i = 0; i < count; i++) study_product(&self, i);
        propagate(&self);
        spread_from_images(&self);
        for (int i = 0; i < count; i++) follow_epilogue(&self, i);
        for (int i = 0; i < count; i++) follow_input(&self, i);
        for (int i = 0; i < count; i++) assign_layout(&self, i);
        for (int i = 0; i < count; i++) inherit_through_reshapes(&self, i);
        join_heads(&self);
        for (int i = count; i-- > 0;) mark_half_factors(&self, i);
        for (int i = 0; i < count && !dag->has_varying_sizes; i++) {
            pad_rows(&self, i);
            pad_for_attention(&self, i);
        }
    }
    free(self.preferences);
    return dag->layouts ? KILN_OK : KILN_E_NOMEM;
}

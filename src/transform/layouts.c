/* Choosing layouts. A product's weights are packed in the order in which it reads them. A
 * convolution is then a plain matrix product if its channels come last (NHWC), so that preference
 * propagates to the layers before it and after it. */
#include "transform/layouts.h"

#include "base/error.h"
#include "transform/passes.h"
#include "transform/strides.h"
#include "transform/transfers.h"

#include <stdlib.h>

int64_t kiln_size_after(const kiln_operation *tensor, int axis) {
    int64_t size = 1;
    while (++axis < tensor->rank) size *= tensor->dims[axis];
    return size;
}

int kiln_source_axis(const kiln_dag *dag, int item, int which, int axis) {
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
                kiln_size_after(source, i) == kiln_size_after(own, axis))
                return i;
        return NO_AXIS;
    default: return NO_AXIS;
    }
}

bool kiln_find_factors(const kiln_dag *dag, int sum, int factors[2]) {
    if (dag->items[sum].kind != KILN_NODE_CONTRACTION || dag->items[sum].constant) return false;
    int first = dag->items[kiln_item_source(dag, sum, 0)].constant;
    for (int side = 0; side < 2; side++) {
        factors[side] = kiln_item_source(dag, sum, side ^ first);
        if (dag->items[factors[side]].kind != KILN_NODE_VIEW) return false;
    }
    return true;
}

bool kiln_layout_is_free(const kiln_chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    return !self->preferences[item].is_pinned && !kiln_item_is_input(about) && !about->constant &&
           !self->dag->layouts[item].rank;
}

bool kiln_item_is_elementwise(const kiln_item *item) {
    return item->kind == KILN_NODE_MAP || item->kind == KILN_NODE_RESHAPE;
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
static void keep_width_last(kiln_chooser *self, int windows, int64_t outputs) {
    enum { FEW_OUTPUTS = 4 };
    const kiln_dag *dag = self->dag;
    int image = kiln_item_source(dag, windows, 0);
    const kiln_operation *pixels = kiln_item_operation(dag, image);
    if (!kiln_target_is_gpu(&kiln_item_device(dag, image)->target) && outputs <= FEW_OUTPUTS &&
        kiln_item_operation(dag, windows)->size / outputs >= 2 * pixels->size)
        self->preferences[image].last_axis = pixels->rank - 1;
}

static void study_product(kiln_chooser *self, int sum) {
    const kiln_dag *dag = self->dag;
    int factors[2], output = NO_AXIS, channel = NO_AXIS, group = NO_AXIS;
    if (!kiln_find_factors(dag, sum, factors)) return;
    bool is_constant = dag->items[factors[1]].constant;
    if (!is_constant && !slides_filters(dag, sum, factors)) return;
    const kiln_operation *data = kiln_item_operation(dag, factors[0]),
                         *weights = kiln_item_operation(dag, factors[1]);
    const int64_t *data_steps = kiln_unpack_view(kiln_attributes(data), data->rank).step,
                  *weight_steps = kiln_unpack_view(kiln_attributes(weights), weights->rank).step;
    int64_t summed = *kiln_attributes(kiln_item_operation(dag, sum));
    for (int axis = data->rank; axis-- > 0;) {
        if (summed >> axis & 1) {
            if (kiln_source_axis(dag, factors[0], 0, axis) != NO_AXIS) channel = axis;
        } else if (weight_steps[axis] && data->dims[axis] > 1) {
            if (data_steps[axis]) group = axis;
            if (data_steps[axis]) continue;
            /* Beside the outputs, a transposed convolution has its phases. */
            if (output == NO_AXIS || kiln_source_axis(dag, factors[1], 0, axis) != NO_AXIS)
                output = axis;
        }
    }
    bool convolves = kiln_item_operation(dag, kiln_item_source(dag, factors[1], 0))->rank > 2;
    if (group != NO_AXIS) {
        convolves &= output == NO_AXIS || !is_batch_of_matrices(dag, factors[1], group, output);
        if (convolves && is_constant)
            kiln_pack_grouped_weights(self, sum, factors[1], group, output);
        if (convolves && output != NO_AXIS && data->dims[output] >= FEWEST_CHANNELS)
            self->preferences[kiln_item_source(dag, factors[0], 0)].last_axis =
                (int)kiln_unpack_view(kiln_attributes(data), data->rank).axis[group];
        return;
    }
    if (convolves) keep_width_last(self, factors[0], output == NO_AXIS ? 1 : data->dims[output]);
    if (output == NO_AXIS) return;
    if (is_constant) kiln_pack_weights(self, sum, factors[1], output, channel, convolves);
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

static void pin(kiln_chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    kiln_node_kind kind = about->kind;
    bool is_generated = is_expression(self->dag, item);
    self->preferences[item] = (kiln_preference){
        NO_AXIS, kiln_item_is_root(about) || !(is_generated || kind == KILN_NODE_PLACEHOLDER)};
    if (kind == KILN_NODE_TRANSFER)
        self->preferences[kiln_transfer_origin(self->dag, item)].is_pinned = true;
    if (kiln_item_is_log_sum_exp(self->dag, item)) return;
    for (int k = 0; k < about->source_count && !is_generated && kind != KILN_NODE_CONCAT; k++)
        self->preferences[kiln_item_source(self->dag, item, k)].is_pinned = true;
}

static void propagate_to_sources(kiln_chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    for (int k = 0; k < dag->items[item].source_count && !self->preferences[item].is_product; k++) {
        kiln_preference *source = &self->preferences[kiln_item_source(dag, item, k)];
        if (source->last_axis == NO_AXIS)
            source->last_axis = kiln_source_axis(dag, item, k, self->preferences[item].last_axis);
    }
}

static void propagate_from_sources(kiln_chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    kiln_preference *own = &self->preferences[item];
    for (int k = 0; k < dag->items[item].source_count && !own->is_product; k++) {
        int wanted = self->preferences[kiln_item_source(dag, item, k)].last_axis;
        for (int axis = 0; axis < kiln_item_operation(dag, item)->rank; axis++)
            if (own->last_axis == NO_AXIS && wanted != NO_AXIS &&
                kiln_source_axis(dag, item, k, axis) == wanted)
                own->last_axis = axis;
    }
}

static bool permutes(const kiln_dag *dag, int item) {
    const kiln_operation *view = kiln_item_operation(dag, item),
                         *source = kiln_item_operation(dag, kiln_item_source(dag, item, 0));
    if (view->rank != source->rank || view->rank > KILN_MOST_LAYOUT_AXES) return false;
    unsigned seen = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        int from = kiln_source_axis(dag, item, 0, axis);
        if (view->dims[axis] > 1 && (from == NO_AXIS || seen >> from & 1)) return false;
        if (view->dims[axis] > 1) seen |= 1U << from;
    }
    return view->size == source->size;
}

/* A product stores fastest in its own order, so that is kept when its heads are split off. */
static void follow_epilogue(kiln_chooser *self, int item) {
    const kiln_item *about = &self->dag->items[item];
    kiln_preference *own = &self->preferences[item];
    for (int k = 0; k < about->source_count; k++) {
        const kiln_preference *source = &self->preferences[kiln_item_source(self->dag, item, k)];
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
static bool follows_images(kiln_chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    int rank = kiln_item_operation(dag, item)->rank;
    if (dag->items[item].kind != KILN_NODE_VIEW || dag->items[item].constant || rank < 4 ||
        self->preferences[item].last_axis != NO_AXIS || !permutes(dag, item) ||
        kiln_source_axis(dag, item, 0, 1) != rank - 1)
        return false;
    self->preferences[item].last_axis = 1;
    return true;
}

static void propagate(kiln_chooser *self) {
    int count = (int)self->dag->item_count;
    for (int i = count; i-- > 0;) propagate_to_sources(self, i);
    for (int i = 0; i < count; i++) propagate_from_sources(self, i);
}

/* A gradient may learn its layout only from the mask that it meets. Its own sources, such as the
 * phases of a strided convolution, must then follow, or a CPU would gather from them. */
static void propagate_again_on_cpus(kiln_chooser *self) {
    for (int i = (int)self->dag->item_count; i-- > 0;) {
        const kiln_device *device = kiln_item_device(self->dag, i);
        if (device && !kiln_target_is_gpu(&device->target)) propagate_to_sources(self, i);
    }
}

static void spread_from_images(kiln_chooser *self) {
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
            if (kiln_source_axis(dag, permutation, 0, axis) == from)
                layout.order[layout.rank++] = (int8_t)axis;
        }
    return layout;
}

/* TMA needs the channels last. Where they cannot be, products that share the padding of an image,
 * as the phases of a transposed convolution do, share one such copy of it. */
static bool repays_copy(const kiln_chooser *self, int item, int axis) {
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
static void follow_input(kiln_chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    kiln_strides strides;
    if (dag->items[item].kind != KILN_NODE_PAD || self->preferences[item].last_axis != NO_AXIS ||
        !kiln_find_strides(dag, kiln_item_source(dag, item, 0), &strides) ||
        !kiln_item_is_input(&dag->items[strides.base]))
        return;
    for (int axis = 0; axis < kiln_item_operation(dag, item)->rank; axis++)
        if (strides.along[axis] == 1) self->preferences[item].last_axis = axis;
}

static void assign_layout(kiln_chooser *self, int item) {
    const kiln_operation *tensor = kiln_item_operation(self->dag, item);
    const kiln_item *about = &self->dag->items[item];
    int axis = self->preferences[item].last_axis;
    if (self->preferences[item].is_pinned || kiln_item_is_input(about) || about->constant) return;
    if (self->preferences[item].permutation)
        self->dag->layouts[item] = undoing(self->dag, self->preferences[item].permutation);
    bool is_gpu = kiln_target_is_gpu(&kiln_item_device(self->dag, item)->target);
    if (axis == NO_AXIS || tensor->dims[axis] < FEWEST_CHANNELS / (is_gpu ? 1 : 2)) return;
    int64_t channels = tensor->dims[axis], after = kiln_size_after(tensor, axis);
    if (after == 1) return;
    self->dag->layouts[item] =
        (kiln_layout){3, {0, 2, 1}, {tensor->size / channels / after, channels, after}};
    self->dag->items[item].stored |= repays_copy(self, item, axis);
}

/* A reshape may merge the channels with the pixels, as for a group norm. They still lie last. */
static void inherit_through_reshapes(kiln_chooser *self, int item) {
    kiln_dag *dag = self->dag;
    if (!kiln_item_is_elementwise(&dag->items[item]) ||
        self->preferences[item].last_axis != NO_AXIS)
        return;
    for (int k = 0; k < dag->items[item].source_count && kiln_layout_is_free(self, item); k++) {
        int source = kiln_item_source(dag, item, k);
        const kiln_preference *theirs = &self->preferences[source];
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
            layout.order[layout.rank++] = (int8_t)kiln_source_axis(dag, permutation, 0, axis);
    return layout;
}

/* Attention stores its heads side by side if a product will read them so, even where a backward
 * pass also reads them apart. */
static void join_heads(kiln_chooser *self) {
    kiln_dag *dag = self->dag;
    for (int i = 0; i < (int)dag->item_count; i++) {
        bool *follows = &self->preferences[i].follows_attention;
        *follows = dag->items[i].kind == KILN_NODE_ATTENTION;
        for (int k = 0; k < dag->items[i].source_count && kiln_item_is_elementwise(&dag->items[i]);
             k++)
            *follows |= self->preferences[kiln_item_source(dag, i, k)].follows_attention;
    }
    for (int i = (int)dag->item_count; i-- > 0;)
        for (int k = 0; k < dag->items[i].source_count; k++) {
            int source = kiln_item_source(dag, i, k), last = kiln_item_operation(dag, i)->rank - 1;
            if (!self->preferences[source].follows_attention || !kiln_layout_is_free(self, source))
                continue;
            if (kiln_item_is_elementwise(&dag->items[i]))
                dag->layouts[source] = dag->layouts[i];
            else if (dag->items[i].kind == KILN_NODE_VIEW && last > 0 && permutes(dag, i) &&
                     kiln_source_axis(dag, i, 0, last) == last)
                dag->layouts[source] = anticipating(dag, i);
        }
}

/* A result that permutes a tensor is that tensor in another layout, and needs no copy of it. */
static void store_as_permuted(kiln_chooser *self, kiln_transformed *graph, size_t original) {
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

kiln_status kiln_choose_layouts(kiln_transformed *graph) {
    kiln_dag *dag = &graph->dag;
    if (!dag->has_weights) return KILN_OK;
    int count = (int)dag->item_count;
    kiln_chooser self = {dag, kiln_allocate(dag->item_count, sizeof(kiln_preference))};
    if (self.preferences) dag->layouts = kiln_allocate(dag->item_count, sizeof(kiln_layout));
    if (dag->layouts) {
        for (int i = 0; i < count; i++) pin(&self, i);
        for (size_t i = 0; i < graph->original_count; i++) store_as_permuted(&self, graph, i);
        for (int i = 0; i < count; i++) study_product(&self, i);
        propagate(&self);
        propagate_again_on_cpus(&self);
        spread_from_images(&self);
        for (int i = 0; i < count; i++) follow_epilogue(&self, i);
        for (int i = 0; i < count; i++) follow_input(&self, i);
        for (int i = 0; i < count; i++) assign_layout(&self, i);
        for (int i = 0; i < count; i++) inherit_through_reshapes(&self, i);
        join_heads(&self);
        if (!dag->has_varying_sizes) kiln_pad_rows_for_tma(&self);
    }
    free(self.preferences);
    return dag->layouts ? KILN_OK : KILN_E_NOMEM;
}

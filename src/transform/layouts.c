/* Choosing layouts. A product's weights are put in the order in which it reads them. A convolution
 * is then a plain matrix product if its channels come last, so that preference spreads to the
 * layers before it and after it. */
#include "transform/layouts.h"

#include "base/error.h"
#include "graph/snapshot.h"
#include "transform/transfers.h"

#include <stdlib.h>

enum { NO_AXIS = -1, FEWEST_CHANNELS = 16, FEWEST_WEIGHTS = 1 << 11 };

typedef struct preference {
    int last_axis;  /* or NO_AXIS */
    bool is_pinned; /* something other than an expression uses its memory */
    bool is_product;
    bool is_epilogue; /* it can be made in the kernel of a product with weights, row-major */
    int permutation;  /* the view after such an epilogue that it follows elementwise, or 0 */
} preference;

typedef struct chooser {
    kiln_snapshot *snapshot;
    preference *preferences;
} chooser;

static int64_t size_after(const kiln_operation *tensor, int axis) {
    int64_t size = 1;
    while (++axis < tensor->rank) size *= tensor->dims[axis];
    return size;
}

/* The axis of a source that is this axis of the item, whole. */
static int source_axis(const kiln_snapshot *snapshot, int item, int which, int axis) {
    const kiln_operation *own = kiln_item_operation(snapshot, item);
    const kiln_operation *source =
        kiln_item_operation(snapshot, kiln_item_source(snapshot, item, which));
    if (axis == NO_AXIS) return NO_AXIS;
    switch (snapshot->items[item].kind) {
    case KILN_NODE_MAP:
    case KILN_NODE_PAD:
    case KILN_NODE_CONCAT: return axis;
    case KILN_NODE_REDUCE: return own->dims[axis] == source->dims[axis] ? axis : NO_AXIS;
    case KILN_NODE_VIEW: {
        kiln_packed_view view = kiln_unpack_view(own, own->rank);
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

static bool is_map(const kiln_snapshot *snapshot, int item, kiln_op op) {
    return snapshot->items[item].kind == KILN_NODE_MAP &&
           kiln_item_operation(snapshot, item)->op == op;
}

/* The views that a sum multiplies, if the second alone is constant. */
static bool find_factors(const kiln_snapshot *snapshot, int sum, int factors[2]) {
    if (snapshot->items[sum].kind != KILN_NODE_REDUCE ||
        kiln_item_operation(snapshot, sum)->op != KILN_OP_ADD)
        return false;
    int product = kiln_item_source(snapshot, sum, 0);
    if (is_map(snapshot, product, KILN_OP_CAST)) product = kiln_item_source(snapshot, product, 0);
    if (!is_map(snapshot, product, KILN_OP_MUL)) return false;
    int first = snapshot->items[kiln_item_source(snapshot, product, 0)].constant;
    for (int side = 0; side < 2; side++) {
        factors[side] = kiln_item_source(snapshot, product, side ^ first);
        const kiln_item *factor = &snapshot->items[factors[side]];
        if (factor->kind != KILN_NODE_VIEW || factor->constant != side) return false;
    }
    return true;
}

/* A CPU multiplies by panels of a few vectors. */
static int64_t panel_width(const kiln_snapshot *snapshot, int weights, int64_t outputs) {
    bool has_panels = kiln_item_device(snapshot, weights)->target.language == KILN_LANGUAGE_C &&
                      kiln_item_operation(snapshot, weights)->dtype == KILN_F32;
    for (int64_t width = KILN_WIDEST_PANEL; has_panels && width >= 32; width -= 16)
        if (outputs % width == 0) return width;
    return outputs;
}

/* As panels of outputs, any other axes, the input channels, and the outputs of one panel. */
static void pack_weights(chooser *self, int item, int output, int channel, bool convolves) {
    const kiln_snapshot *snapshot = self->snapshot;
    while (!kiln_item_is_input(&snapshot->items[item])) {
        kiln_node_kind kind = snapshot->items[item].kind;
        if (kind != KILN_NODE_VIEW && kind != KILN_NODE_RESHAPE) return;
        output = source_axis(snapshot, item, 0, output);
        channel = source_axis(snapshot, item, 0, channel);
        item = kiln_item_source(snapshot, item, 0);
    }
    const kiln_operation *weights = kiln_item_operation(snapshot, item);
    kiln_layout *layout = &snapshot->layouts[item];
    if (snapshot->items[item].kind != KILN_NODE_PLACEHOLDER || self->preferences[item].is_pinned ||
        layout->rank || output == NO_AXIS || output == channel ||
        weights->rank >= KILN_MOST_LAYOUT_AXES || weights->size < FEWEST_WEIGHTS)
        return;
    int64_t width = panel_width(snapshot, item, weights->dims[output]);
    if (width == weights->dims[output] && !convolves) return;
    for (int axis = 0; axis < weights->rank; axis++)
        layout->dims[axis + (axis > output)] = weights->dims[axis];
    layout->dims[output] /= width;
    layout->dims[output + 1] = width;
    layout->order[layout->rank++] = (int8_t)output;
    for (int axis = 0; axis < weights->rank; axis++)
        if (axis != output && axis != channel)
            layout->order[layout->rank++] = (int8_t)(axis + (axis > output));
    if (channel != NO_AXIS) layout->order[layout->rank++] = (int8_t)(channel + (channel > output));
    layout->order[layout->rank++] = (int8_t)(output + 1);
}

static void study_product(chooser *self, int sum) {
    const kiln_snapshot *snapshot = self->snapshot;
    int factors[2], output = NO_AXIS, channel = NO_AXIS;
    if (!find_factors(snapshot, sum, factors)) return;
    const kiln_operation *data = kiln_item_operation(snapshot, factors[0]),
                         *weights = kiln_item_operation(snapshot, factors[1]);
    const int64_t *data_steps = kiln_unpack_view(data, data->rank).step,
                  *weight_steps = kiln_unpack_view(weights, weights->rank).step;
    int64_t summed = *kiln_attributes(kiln_item_operation(snapshot, sum));
    for (int axis = data->rank; axis-- > 0;) {
        if (summed >> axis & 1) {
            if (source_axis(snapshot, factors[0], 0, axis) != NO_AXIS) channel = axis;
        } else if (weight_steps[axis]) {
            if (data_steps[axis] || output != NO_AXIS) return;
            output = axis;
        }
    }
    if (output == NO_AXIS) return;
    bool convolves =
        kiln_item_operation(snapshot, kiln_item_source(snapshot, factors[1], 0))->rank > 2;
    pack_weights(self, factors[1], output, channel, convolves);
    self->preferences[sum].is_product = true;
    self->preferences[sum].is_epilogue = !convolves;
    if (!convolves) return;
    self->preferences[sum].last_axis = output;
    self->preferences[factors[0]].last_axis = channel;
}

static void pin(chooser *self, int item) {
    const kiln_item *about = &self->snapshot->items[item];
    kiln_node_kind kind = about->kind;
    bool is_expression = kind == KILN_NODE_MAP || kind == KILN_NODE_REDUCE ||
                         kind == KILN_NODE_PAD || kind == KILN_NODE_VIEW ||
                         kind == KILN_NODE_RESHAPE;
    self->preferences[item] =
        (preference){NO_AXIS, about->wanted || !(is_expression || kind == KILN_NODE_PLACEHOLDER)};
    if (kind == KILN_NODE_TRANSFER)
        self->preferences[kiln_transfer_origin(self->snapshot, item)].is_pinned = true;
    for (int k = 0; k < about->source_count && !is_expression && kind != KILN_NODE_CONCAT; k++)
        self->preferences[kiln_item_source(self->snapshot, item, k)].is_pinned = true;
}

static void propagate_to_sources(chooser *self, int item) {
    const kiln_snapshot *snapshot = self->snapshot;
    for (int k = 0; k < snapshot->items[item].source_count && !self->preferences[item].is_product;
         k++) {
        preference *source = &self->preferences[kiln_item_source(snapshot, item, k)];
        if (source->last_axis == NO_AXIS)
            source->last_axis = source_axis(snapshot, item, k, self->preferences[item].last_axis);
    }
}

static void propagate_from_sources(chooser *self, int item) {
    const kiln_snapshot *snapshot = self->snapshot;
    preference *own = &self->preferences[item];
    for (int k = 0; k < snapshot->items[item].source_count && !own->is_product; k++) {
        int wanted = self->preferences[kiln_item_source(snapshot, item, k)].last_axis;
        for (int axis = 0; axis < kiln_item_operation(snapshot, item)->rank; axis++)
            if (own->last_axis == NO_AXIS && wanted != NO_AXIS &&
                source_axis(snapshot, item, k, axis) == wanted)
                own->last_axis = axis;
    }
}

static bool permutes(const kiln_snapshot *snapshot, int item) {
    const kiln_operation *view = kiln_item_operation(snapshot, item),
                         *source =
                             kiln_item_operation(snapshot, kiln_item_source(snapshot, item, 0));
    if (view->rank != source->rank || view->rank > KILN_MOST_LAYOUT_AXES) return false;
    unsigned seen = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        int from = source_axis(snapshot, item, 0, axis);
        if (view->dims[axis] > 1 && (from == NO_AXIS || seen >> from & 1)) return false;
        if (view->dims[axis] > 1) seen |= 1U << from;
    }
    return view->size == source->size;
}

/* A product stores fastest in its own order, so that is kept when its heads are split off. */
static void follow_epilogue(chooser *self, int item) {
    const kiln_item *about = &self->snapshot->items[item];
    preference *own = &self->preferences[item];
    for (int k = 0; k < about->source_count; k++) {
        const preference *source = &self->preferences[kiln_item_source(self->snapshot, item, k)];
        if (about->kind == KILN_NODE_MAP || about->kind == KILN_NODE_RESHAPE)
            own->is_epilogue |= source->is_epilogue;
        if (about->kind == KILN_NODE_MAP && source->permutation)
            own->permutation = source->permutation;
        if (about->kind == KILN_NODE_VIEW && source->is_epilogue && permutes(self->snapshot, item))
            own->permutation = item;
    }
}

static kiln_layout undoing(const kiln_snapshot *snapshot, int permutation) {
    const kiln_operation *view = kiln_item_operation(snapshot, permutation);
    kiln_layout layout = {0};
    for (int from = NO_AXIS; from < view->rank; from++)
        for (int axis = 0; axis < view->rank; axis++) {
            layout.dims[axis] = view->dims[axis];
            if (source_axis(snapshot, permutation, 0, axis) == from)
                layout.order[layout.rank++] = (int8_t)axis;
        }
    return layout;
}

static void assign_layout(chooser *self, int item) {
    const kiln_operation *tensor = kiln_item_operation(self->snapshot, item);
    const kiln_item *about = &self->snapshot->items[item];
    int axis = self->preferences[item].last_axis;
    if (self->preferences[item].is_pinned || kiln_item_is_input(about) || about->constant) return;
    if (self->preferences[item].permutation)
        self->snapshot->layouts[item] =
            undoing(self->snapshot, self->preferences[item].permutation);
    if (axis == NO_AXIS || tensor->dims[axis] < FEWEST_CHANNELS) return;
    int64_t channels = tensor->dims[axis], after = size_after(tensor, axis);
    if (after > 1)
        self->snapshot->layouts[item] =
            (kiln_layout){3, {0, 2, 1}, {tensor->size / channels / after, channels, after}};
}

kiln_status kiln_choose_layouts(kiln_snapshot *snapshot) {
    int count = (int)snapshot->item_count;
    chooser self = {snapshot, kiln_allocate(snapshot->item_count, sizeof(preference))};
    if (self.preferences)
        snapshot->layouts = kiln_allocate(snapshot->item_count, sizeof(kiln_layout));
    if (snapshot->layouts) {
        for (int i = 0; i < count; i++) pin(&self, i);
        for (int i = 0; i < count; i++) study_product(&self, i);
        for (int i = count; i-- > 0;) propagate_to_sources(&self, i);
        for (int i = 0; i < count; i++) propagate_from_sources(&self, i);
        for (int i = 0; i < count; i++) follow_epilogue(&self, i);
        for (int i = 0; i < count; i++) assign_layout(&self, i);
    }
    free(self.preferences);
    return snapshot->layouts ? KILN_OK : KILN_E_NOMEM;
}

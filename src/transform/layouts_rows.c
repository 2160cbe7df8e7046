/* Padding after each row of an odd length, so that TMA can load it. */
#include "transform/layouts.h"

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

static void mark_half_factors(kiln_chooser *self, int item) {
    const kiln_dag *dag = self->dag;
    if (multiplies_by_tma(dag, item) ||
        (kiln_item_is_view(dag, item) && self->preferences[item].is_half_factor))
        for (int k = 0; k < dag->items[item].source_count; k++)
            self->preferences[kiln_item_source(dag, item, k)].is_half_factor = true;
}

/* TMA needs aligned rows. A large product with long rows of an odd length, as the logits over a
 * vocabulary are, gets padding after each, and so does what is made from it elementwise, and
 * such a factor of a product. */
static void pad_rows(kiln_chooser *self, int item) {
    enum { LONG_ROW = 1024, MANY_ROWS = 64, GRAIN = 8, LINE = 64 };
    kiln_dag *dag = self->dag;
    const kiln_item *about = &dag->items[item];
    const kiln_operation *own = kiln_item_operation(dag, item);
    int64_t length = row_length(own);
    if (length < LONG_ROW || length % GRAIN == 0 || own->size / length < MANY_ROWS ||
        !kiln_layout_is_free(self, item))
        return;
    bool is_padded = multiplies_by_tma(dag, item) ||
                     (kiln_item_is_elementwise(about) && self->preferences[item].is_half_factor);
    for (int k = 0; k < about->source_count && kiln_item_is_elementwise(about); k++) {
        const kiln_layout *layout = &dag->layouts[kiln_item_source(dag, item, k)];
        is_padded |= layout->padding && layout->dims[1] == length;
    }
    if (is_padded)
        dag->layouts[item] =
            (kiln_layout){2, {0, 1}, {own->size / length, length}, LINE - length % LINE};
}

/* The gradient of attention's keys reads a few numbers for each query at every step. TMA can bring
 * those too, if each head's start at a multiple of 16 bytes. */
static void pad_statistics(kiln_chooser *self, int item, int64_t queries, int64_t count,
                           int depth) {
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

static void pad_for_attention(kiln_chooser *self, int item) {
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

void kiln_pad_rows_for_tma(kiln_chooser *self) {
    int count = (int)self->dag->item_count;
    for (int i = count; i-- > 0;) mark_half_factors(self, i);
    for (int i = 0; i < count; i++) {
        pad_rows(self, i);
        pad_for_attention(self, i);
    }
}

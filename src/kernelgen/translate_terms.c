/* The term for one element of each kind of item, and the test of whether it belongs in this kernel.
 */
#include "kernelgen/translation.h"

#include "kernelgen/slides.h"

#include "base/integers.h"
#include "graph/quantized.h"

enum { MOST_ANSWERS = 2000 };

static const kiln_operation *operation_of(const kiln_translation *self, int item) {
    return kiln_item_operation(self->dag, item);
}

static int source_of(const kiln_translation *self, int item, int which) {
    return kiln_item_source(self->dag, item, which);
}

kiln_term_id kiln_stop_at(kiln_translation *self, int item) {
    if (kiln_has_stopped(self)) return 0;
    if (self->prologue >= 0) item = self->prologue;
    if (self->concat >= 0 && self->unrolled_item < 0 && self->decisions[item].worth_storing) {
        self->unrolled_item = self->concat;
        self->hidden_obstacle = item;
        self->starts_again = true;
    } else {
        self->obstacle = self->unrolled_item < 0 ? item : self->hidden_obstacle;
    }
    return 0;
}

void kiln_in_own_shape(kiln_translation *self, int item, const kiln_coordinates *element,
                       kiln_coordinates *own) {
    const kiln_operation *operation = operation_of(self, item);
    kiln_coordinates_reshape(self->indices, element, operation->rank, operation->dims, own);
}

kiln_index kiln_in_memory(kiln_translation *self, int item, const kiln_coordinates *element) {
    const kiln_layout *layout = kiln_item_layout(self->dag, item);
    return layout ? kiln_position_in_layout(self->indices, element, layout) : element->flat;
}

int kiln_operand_for(kiln_translation *self, int item, bool written) {
    for (size_t i = 0; i < self->expression->operand_count; i++)
        if (self->expression->operands[i].item == item &&
            self->expression->operands[i].written == written)
            return (int)i;
    const kiln_item *about = &self->dag->items[item];
    const kiln_layout *layout = kiln_item_layout(self->dag, item);
    return kiln_expression_add_operand(
        self->expression,
        (kiln_operand){item, -1, kiln_item_storage(self->dag, item),
                       kiln_item_extent(self->dag, item),
                       about->aligned || !kiln_item_is_input(about), about->constant && layout,
                       written, .padded_row = layout && layout->padding ? layout->dims[1] : 0});
}

static kiln_term_id scalar_of(kiln_translation *self, int item, kiln_dtype dtype) {
    const kiln_item *about = &self->dag->items[item];
    if (about->argument < 0)
        return kiln_term_constant(self->expression, dtype, about->node->scalar);
    return kiln_expression_add(self->expression, (kiln_term){KILN_TERM_SCALAR, .dtype = dtype,
                                                             .value = (uint64_t)about->argument});
}

static kiln_term_id map_at(kiln_translation *self, int item, const kiln_coordinates *element,
                           kiln_term_id mask) {
    const kiln_operation *operation = operation_of(self, item);
    kiln_term_id args[3] = {0};
    for (int k = 0; k < kiln_ops[operation->op].arity; k++)
        args[k] = kiln_value_at(self, source_of(self, item, k), element, mask);
    return kiln_term_apply(self->expression, operation->op, operation->dtype, args[0], args[1],
                           args[2]);
}

/* Whether a broadcast stays within its source, as one of each channel's scale does under padding.
 * Without the mask its load does not vary with the pixel, and leaves that loop. */
static bool needs_no_mask(const kiln_translation *self, int view, const kiln_coordinates *inner) {
    if (self->loops || self->dag->has_varying_sizes || !self->decisions[view].inflated)
        return false;
    for (int axis = 0; axis < inner->rank; axis++) {
        const kiln_index_sum *range = &self->indices->sums[inner->at[axis]];
        if (range->low < 0 || range->high >= inner->dims[axis]) return false;
    }
    while (kiln_item_is_view(self->dag, view) && !self->decisions[view].stored)
        view = source_of(self, view, 0);
    return self->decisions[view].stored && !kiln_is_own_result(self, view);
}

static kiln_term_id view_at(kiln_translation *self, int item, const kiln_coordinates *element,
                            kiln_term_id mask) {
    int source = source_of(self, item, 0);
    kiln_coordinates own, inner;
    kiln_in_own_shape(self, item, element, &own);
    kiln_coordinates_through_view(
        self->indices, &own, kiln_unpack_view(kiln_attributes(operation_of(self, item)), own.rank),
        operation_of(self, source), &inner);
    return kiln_value_at(self, source, &inner, needs_no_mask(self, item, &inner) ? 0 : mask);
}

/* `value`, which was asked for under `inside`, or `otherwise` where that is false. */
static kiln_term_id choose(kiln_translation *self, kiln_term_id inside, kiln_term_id value,
                           kiln_term_id otherwise) {
    const kiln_term *terms = self->expression->terms, *read = &terms[value];
    if (read->kind == KILN_TERM_APPLY && read->op == KILN_OP_CAST) read = &terms[read->args[0]];
    if (read->kind == KILN_TERM_LOAD && read->args[0] &&
        terms[otherwise].kind == KILN_TERM_CONSTANT && terms[otherwise].value == 0)
        return value;
    return kiln_term_apply(self->expression, KILN_OP_SELECT, terms[value].dtype, inside, value,
                           otherwise);
}

/* The source, whose origin is at `origin` in the coordinates of `outer`, or else `otherwise`. With
 * no `otherwise`, the element is known to be within the source or masked. 0 if it never is. */
static kiln_term_id embedded_at(kiln_translation *self, int source, const int64_t *origin,
                                const kiln_coordinates *outer, kiln_term_id mask,
                                kiln_term_id otherwise, bool keeps_tests) {
    kiln_coordinates inner;
    kiln_coordinates_begin(&inner, operation_of(self, source));
    kiln_term_id inside = mask;
    for (int axis = 0; axis < inner.rank; axis++) {
        kiln_index at = kiln_index_offset(self->indices, outer->at[axis], -origin[axis]);
        inner.at[axis] = at;
        if (inner.dims[axis] == outer->dims[axis]) continue;
        const kiln_index_sum *range = &self->indices->sums[at];
        if (range->high < 0 || range->low >= inner.dims[axis]) return otherwise;
        inside = kiln_term_within(self->expression, inside, at, inner.dims[axis],
                                  keeps_tests && range->variables &&
                                      origin[axis] + inner.dims[axis] < outer->dims[axis]);
    }
    kiln_coordinates_flatten(self->indices, &inner);
    kiln_term_id value = kiln_value_at(self, source, &inner, inside);
    return inside == mask || !otherwise ? value : choose(self, inside, value, otherwise);
}

/* Whether an image with `outputs` results for each window is sure to be read by strips, whatever
 * its layout: it slides along two axes, and its groups fill vectors. */
static bool suits_strips(const kiln_translation *self, int item, const kiln_coordinates *own,
                         int64_t outputs) {
    enum { LANES = 16 };
    const int64_t *before = kiln_attributes(operation_of(self, item)) + 1,
                  *after = before + own->rank;
    const kiln_expression *expression = self->expression;
    int64_t groups = 1, slides = 0;
    for (int axis = 0; axis < own->rank; axis++) {
        kiln_variable_set variables = self->indices->sums[own->at[axis]].variables;
        if (before[axis] || after[axis])
            slides += variables & expression->kept && variables & expression->reduced;
        else if (axis)
            groups *= kiln_variables_size(self->indices, variables & expression->kept);
    }
    return slides >= 2 &&
           kiln_variables_size(self->indices, expression->reduced) <= KILN_MOST_STRIP_TAPS &&
           (outputs <= 1 || (outputs <= KILN_MOST_STRIP_OUTPUTS && LANES % outputs == 0 &&
                             groups * outputs % LANES == 0));
}

/* A CPU reads overlapping windows where they lie if they need no masks, which costs less than
 * packing each window, so a small input is first copied with its padding. Strips take masks as they
 * come. With packed weights, each panel would pack the windows again. */
static bool repays_padded_copy(const kiln_translation *self, int item,
                               const kiln_coordinates *own) {
    enum { MOST_BYTES = 20 << 20, MOST_BYTES_IN_NETWORK = 256 << 20 };
    enum { FEWEST_POINTS = 1 << 20, WINDOWS = 4, USES = 24, LANES = 16 };
    const kiln_operation *pad = operation_of(self, item);
    const kiln_indices *indices = self->indices;
    if (!self->loops || !own->rank ||
        kiln_item_device(self->dag, item)->target.language != KILN_LANGUAGE_C)
        return false;
    int64_t points =
        kiln_variables_size(indices, self->expression->kept | self->expression->reduced);
    int64_t windows = kiln_variables_size(indices, indices->sums[own->flat].variables);
    kiln_variable_set along = indices->sums[own->at[own->rank - 1]].variables;
    /* In the gradient of a filter, the pixels are summed and the taps are kept. */
    int64_t width = kiln_most(kiln_variables_size(indices, along & self->expression->kept),
                              kiln_variables_size(indices, along & self->expression->reduced));
    /* Rows that are not whole vectors are dearer to pack. */
    double packings =
        (double)kiln_most(points / windows / KILN_WIDEST_PANEL, 1) * (width % LANES ? 2.5 : 1);
    if (!self->dag->layouts) packings = 1;
    /* With the channels last, the copy moves whole vectors, and packing would test each one. */
    if (kiln_item_layout(self->dag, item)) packings *= 2;
    /* A network has other images of that size in memory anyway. */
    int image = kiln_below_views(self->dag, kiln_item_source(self->dag, item, 0));
    bool is_in_network = self->dag->layouts && !kiln_item_is_input(&self->dag->items[image]) &&
                         points / windows > KILN_MOST_STRIP_OUTPUTS;
    return pad->size * (int64_t)kiln_dtype_size(pad->dtype) <=
               (is_in_network ? MOST_BYTES_IN_NETWORK : MOST_BYTES) &&
           (points >= FEWEST_POINTS || self->dag->has_varying_sizes) &&
           points / USES >= pad->size &&
           packings * (double)windows / WINDOWS >= (double)pad->size &&
           !suits_strips(self, item, own, points / windows);
}

static kiln_term_id pad_at(kiln_translation *self, int item, const kiln_coordinates *element,
                           kiln_term_id mask) {
    const kiln_operation *operation = operation_of(self, item);
    const int64_t *attributes = kiln_attributes(operation);
    kiln_coordinates own;
    kiln_in_own_shape(self, item, element, &own);
    if (repays_padded_copy(self, item, &own)) return kiln_stop_at(self, item);
    return embedded_at(
        self, source_of(self, item, 0), attributes + 1, &own, mask,
        kiln_term_constant(self->expression, operation->dtype, (kiln_bits)*attributes),
        self->dag->has_varying_sizes);
}

static bool can_be_unrolled(const kiln_translation *self, int item) {
    enum { MOST_PARTS = 2 };
    const kiln_operation *own = operation_of(self, item);
    return !self->loops && own->source_count <= MOST_PARTS &&
           operation_of(self, source_of(self, item, 0))->size * (int64_t)own->source_count ==
               own->size;
}

/* Has the loops split where the parts meet, and then finds the variable that counts the parts. */
static void find_unrolled_variable(kiln_translation *self, int item, kiln_index along) {
    const kiln_operation *own = operation_of(self, item);
    int64_t parts = (int64_t)own->source_count;
    kiln_index part =
        kiln_index_divide(self->indices, along, own->dims[*kiln_attributes(own)] / parts).quotient;
    if (kiln_has_stopped(self)) return;
    kiln_variable_set variables = self->indices->sums[part].variables &
                                  kiln_variable_parts(self->indices, self->root_variable);
    int variable = variables ? __builtin_ctzll(variables) : KILN_NO_VARIABLE;
    if (!variables || part != kiln_index_variable(self->indices, variable)) {
        kiln_stop_at(self, item);
        return;
    }
    self->unrolled_variable = variable;
    self->starts_again = true;
}

static kiln_term_id concat_at(kiln_translation *self, int item, const kiln_coordinates *element,
                              kiln_term_id mask) {
    const kiln_operation *operation = operation_of(self, item);
    int64_t axis = *kiln_attributes(operation), origin[KILN_MAX_RANK] = {0};
    kiln_coordinates own;
    kiln_in_own_shape(self, item, element, &own);
    if (item == self->unrolled_item && self->unrolled_variable == KILN_NO_VARIABLE)
        find_unrolled_variable(self, item, own.at[axis]);
    int outer = self->concat;
    if (!mask && can_be_unrolled(self, item)) self->concat = item;
    kiln_term_id value = 0;
    for (int part = 0; part < (int)operation->source_count; part++) {
        int source = source_of(self, item, part);
        value = embedded_at(self, source, origin, &own, mask, value, false);
        origin[axis] += operation_of(self, source)->dims[axis];
    }
    self->concat = outer;
    return value ? value : kiln_term_constant(self->expression, operation->dtype, 0);
}

kiln_index kiln_checked_row(kiln_translation *self, kiln_term_id row, int64_t limit,
                            kiln_term_id *mask) {
    kiln_expression *expression = self->expression;
    kiln_dtype dtype = expression->terms[row].dtype;
    kiln_term_id zero = kiln_term_constant(expression, dtype, 0);
    kiln_bits last = kiln_bits_highest(dtype);
    if ((kiln_bits)limit <= last) last = (kiln_bits)limit - 1;
    kiln_term_id bound = kiln_expression_add(
        expression, (kiln_term){KILN_TERM_INDEX, .dtype = dtype,
                                .index = kiln_index_offset(self->indices, 0, (int64_t)last)});
    kiln_term_id from_first = kiln_term_apply(expression, KILN_OP_LE, KILN_BOOL, zero, row, 0);
    kiln_term_id within = kiln_term_both(
        expression, from_first, kiln_term_apply(expression, KILN_OP_LE, KILN_BOOL, row, bound, 0));
    *mask = kiln_term_both(expression, *mask, within);
    kiln_term_id safe = kiln_term_apply(expression, KILN_OP_SELECT, dtype, within, row, zero);
    /* Even the index of an only row keeps its variables. */
    return kiln_index_opaque(self->indices, safe, kiln_most(limit, 2),
                             expression->terms[safe].variables);
}

static kiln_term_id gather_at(kiln_translation *self, int item, const kiln_coordinates *element,
                              kiln_term_id mask) {
    int table = source_of(self, item, 0), rows = source_of(self, item, 1);
    kiln_coordinates own, of_row, of_element;
    kiln_in_own_shape(self, item, element, &own);
    kiln_coordinates_begin(&of_row, operation_of(self, rows));
    kiln_coordinates_begin(&of_element, operation_of(self, table));
    for (int axis = 0; axis < own.rank; axis++)
        *(axis < of_row.rank ? &of_row.at[axis] : &of_element.at[axis - of_row.rank + 1]) =
            own.at[axis];
    kiln_coordinates_flatten(self->indices, &of_row);
    kiln_term_id row = kiln_value_at(self, rows, &of_row, mask);
    if (kiln_has_stopped(self)) return 0;
    kiln_index checked = kiln_checked_row(self, row, of_element.dims[0], &mask);
    of_element.at[0] = of_element.dims[0] > 1 ? checked : 0;
    kiln_coordinates_flatten(self->indices, &of_element);
    kiln_term_id value = kiln_value_at(self, table, &of_element, mask);
    return choose(self, mask, value,
                  kiln_term_constant(self->expression, operation_of(self, item)->dtype, 0));
}

static kiln_term_id dequantized_at(kiln_translation *self, int item,
                                   const kiln_coordinates *element, kiln_term_id mask) {
    kiln_expression *expression = self->expression;
    const kiln_operation *weights = operation_of(self, item);
    int64_t length = weights->dims[weights->rank - 1], offset;
    int operand = kiln_operand_for(self, kiln_words_item(self->dag, item, &offset), false);
    kiln_operand *words = &expression->operands[operand];
    words->encoding = *kiln_encoding_of(weights);
    words->row_words = kiln_row_words(&words->encoding, length);
    kiln_coordinates own;
    kiln_coordinates_reshape(self->indices, element, 2, (int64_t[]){weights->size / length, length},
                             &own);
    kiln_index row = kiln_index_offset(self->indices, own.at[0], offset / words->row_words);
    kiln_term_id column = kiln_expression_add(
        expression, (kiln_term){KILN_TERM_INDEX, .dtype = KILN_I32, .index = own.at[1]});
    return kiln_expression_add(
        expression,
        (kiln_term){
            KILN_TERM_DEQUANTIZE, .dtype = KILN_F32, {mask, column}, row, (uint64_t)operand});
}

kiln_term_id kiln_compute_at(kiln_translation *self, int item, const kiln_coordinates *element,
                             kiln_term_id mask) {
    kiln_term term = {.dtype = operation_of(self, item)->dtype, .index = element->flat};
    switch (self->dag->items[item].kind) {
    case KILN_NODE_CONSTANT: return scalar_of(self, item, term.dtype);
    case KILN_NODE_IOTA:
        term.kind = KILN_TERM_INDEX;
        return kiln_expression_add(self->expression, term);
    case KILN_NODE_RANDOM:
        term.kind = KILN_TERM_RANDOM;
        term.args[0] = scalar_of(self, item, KILN_U64);
        return kiln_expression_add(self->expression, term);
    case KILN_NODE_MAP: return map_at(self, item, element, mask);
    case KILN_NODE_VIEW: return view_at(self, item, element, mask);
    case KILN_NODE_PAD: return pad_at(self, item, element, mask);
    case KILN_NODE_CONCAT: return concat_at(self, item, element, mask);
    case KILN_NODE_GATHER: return gather_at(self, item, element, mask);
    case KILN_NODE_DEQUANTIZE: return dequantized_at(self, item, element, mask);
    case KILN_NODE_REDUCE:
    case KILN_NODE_CONTRACTION: return kiln_reduction_at(self, item, element, mask);
    case KILN_NODE_SCAN: return kiln_scan_at(self, item, element, mask);
    case KILN_NODE_ATTENTION: return kiln_attention_at(self, item, element, mask);
    default: return kiln_value_at(self, source_of(self, item, 0), element, mask); /* a reshape */
    }
}

/* Whether the loops around the question would compute each element of the item many times: within a
 * reduction, or as a table of sines that is broadcast over a large result. */
static bool is_recomputed(const kiln_translation *self, int item, const kiln_coordinates *element) {
    enum { TOO_LARGE_TO_STORE = 1 << 28, TABLE_USES = 8, SMALL_KERNEL = 1 << 15, SMALL_TABLE = 16 };
    const kiln_expression *expression = self->expression;
    const kiln_operation *own = operation_of(self, item);
    if (self->loops)
        return self->indices->sums[element->flat].variables &
                   (expression->reduced | expression->attention.inner) &&
               kiln_variables_size(self->indices, self->loops) >= 2 * own->size &&
               !(self->decisions[item].inflated && own->size >= TOO_LARGE_TO_STORE);
    int64_t points =
        kiln_variables_size(self->indices, kiln_variable_parts(self->indices, self->root_variable));
    return self->dag->items[item].kind == KILN_NODE_MAP && kiln_ops[own->op].flags & KILN_COSTLY &&
           own->size >= SMALL_TABLE && points / TABLE_USES >= own->size &&
           (points > SMALL_KERNEL || self->dag->has_varying_sizes) &&
           self->indices->sums[element->flat].variables & kiln_variable_bit(self->root_variable);
}

/* A vector that every instance of a matrix-vector product computes for itself, such as the norm
 * before it. That saves a launch, if it is a reduction and a few cheap steps. */
static kiln_term_id prologue_at(kiln_translation *self, int item, const kiln_coordinates *element,
                                kiln_term_id mask) {
    enum { MOST_STEPS = 12 };
    size_t first = self->expression->term_count;
    self->prologue = item;
    kiln_term_id value = kiln_compute_at(self, item, element, mask);
    int steps = 0;
    for (size_t i = first; i < self->expression->term_count; i++) {
        const kiln_term *term = &self->expression->terms[i];
        if (term->variables && (term->kind == KILN_TERM_APPLY || term->kind == KILN_TERM_RANDOM))
            steps += term->kind == KILN_TERM_RANDOM || kiln_ops[term->op].flags & KILN_COSTLY
                         ? MOST_STEPS + 1
                         : term->op != KILN_OP_CAST;
    }
    if (steps > MOST_STEPS) kiln_stop_at(self, item);
    self->prologue = -1;
    return value;
}

static bool is_half_of(const kiln_translation *self, int item, kiln_index flat) {
    return kiln_variables_size(self->indices, self->indices->sums[flat].variables) <=
           operation_of(self, item)->size / 2;
}

static kiln_term_id load_at(kiln_translation *self, int item, const kiln_coordinates *element,
                            kiln_term_id mask) {
    kiln_term_id load = kiln_term_load(self->expression, kiln_operand_for(self, item, false),
                                       kiln_in_memory(self, item, element), mask);
    return kiln_term_apply(self->expression, KILN_OP_CAST, operation_of(self, item)->dtype, load, 0,
                           0);
}

kiln_term_id kiln_value_at(kiln_translation *self, int item, const kiln_coordinates *element,
                           kiln_term_id mask) {
    if (kiln_has_stopped(self)) return 0;
    const kiln_decision *decision = &self->decisions[item];
    bool is_result = decision->stored && kiln_is_own_result(self, item);
    if (decision->stored && !is_result) return load_at(self, item, element, mask);
    const kiln_answer *earlier = NULL;
    int times_asked = 0;
    for (const kiln_answer *old = self->answers; old < self->answers + self->answer_count; old++) {
        if (old->item != item) continue;
        if (old->flat == element->flat && old->mask == mask) return old->term;
        earlier = old;
        times_asked++;
    }
    /* Two questions about different halves of an item repeat no work. */
    bool repeats = earlier && !decision->inflated &&
                   (times_asked > 1 || !is_half_of(self, item, earlier->flat) ||
                    !is_half_of(self, item, element->flat));
    bool is_reread =
        decision->worth_storing && self->prologue < 0 && is_recomputed(self, item, element);
    bool is_prologue = is_reread && decision->is_prologue && self->loops;
    if (self->answer_count >= MOST_ANSWERS || (is_result && (mask || repeats)) ||
        (decision->worth_storing && repeats) || (is_reread && !is_prologue))
        return kiln_stop_at(self, item);
    kiln_term_id term = (is_prologue ? prologue_at : kiln_compute_at)(self, item, element, mask);
    if (is_result) kiln_store_element(self, item, element, term);
    if (KILN_RESERVE(self->answers, self->answer_capacity, self->answer_count + 1))
        self->answers[self->answer_count++] = (kiln_answer){item, element->flat, mask, term};
    else
        self->indices->status = KILN_E_NOMEM;
    return term;
}

/* Asks a kernel's root for one element, and follows the question down to the buffers.
 *
 * An attempt stops at the first variable that should be split, and is then made again, or at the
 * first item that does not belong in this kernel. */
#include "kernelgen/translate.h"

#include "base/error.h"
#include "kernelgen/coordinates.h"

#include <stdlib.h>

enum { MAX_ANSWERS = 2000 };

typedef struct answer {
    int item;
    kiln_index flat;
    kiln_term_id mask, term;
} answer;

typedef struct translation {
    const kiln_snapshot *snapshot;
    const kiln_standing *standings;
    kiln_expression *expression;
    kiln_indices *indices;
    int root, root_variable, k_variable;

    /* Of this attempt. */
    answer *answers;
    size_t answer_count, answer_capacity;
    int obstacle;
    int first_reduction; /* the item, or -1 */
    bool has_product;
    int open_reductions;
    kiln_index k_position;
} translation;

static kiln_term_id value_at(translation *self, int item, const kiln_coordinates *place,
                             kiln_term_id mask);

static bool has_stopped(const translation *self) {
    return self->obstacle >= 0 || self->indices->split_size || self->indices->status != KILN_OK;
}

static kiln_term_id stop_at(translation *self, int item) {
    if (!has_stopped(self)) self->obstacle = item;
    return 0;
}

static const kiln_operation *operation_of(const translation *self, int item) {
    return kiln_item_operation(self->snapshot, item);
}

static int source_of(const translation *self, int item, int which) {
    return kiln_item_source(self->snapshot, item, which);
}

static void in_own_shape(translation *self, int item, const kiln_coordinates *place,
                         kiln_coordinates *own) {
    const kiln_operation *operation = operation_of(self, item);
    kiln_coordinates_reshape(self->indices, place, operation->rank, operation->dims, own);
}

static const kiln_layout *layout_of(const translation *self, int item) {
    const kiln_layout *layouts = self->snapshot->layouts;
    return layouts && layouts[item].rank ? &layouts[item] : NULL;
}

static kiln_index in_memory(translation *self, int item, const kiln_coordinates *place) {
    const kiln_layout *layout = layout_of(self, item);
    return layout ? kiln_position_in_layout(self->indices, place, layout) : place->flat;
}

static int operand_for(translation *self, int item) {
    for (size_t i = 1; i < self->expression->operand_count; i++)
        if (self->expression->operands[i].item == item) return (int)i;
    const kiln_item *about = &self->snapshot->items[item];
    const kiln_operation *operation = operation_of(self, item);
    return kiln_expression_add_operand(self->expression,
                                       (kiln_operand){item, -1, operation->dtype, operation->size,
                                                      about->aligned || !kiln_item_is_input(about),
                                                      about->constant && layout_of(self, item)});
}

static kiln_term_id scalar_of(translation *self, int item, kiln_dtype dtype) {
    const kiln_item *about = &self->snapshot->items[item];
    if (about->argument < 0)
        return kiln_term_constant(self->expression, dtype, about->node->scalar);
    return kiln_expression_add(self->expression, (kiln_term){KILN_TERM_SCALAR, .dtype = dtype,
                                                             .value = (uint64_t)about->argument});
}

static kiln_term_id map_at(translation *self, int item, const kiln_coordinates *place,
                           kiln_term_id mask) {
    const kiln_operation *operation = operation_of(self, item);
    kiln_term_id args[3] = {0};
    for (int k = 0; k < kiln_ops[operation->op].arity; k++)
        args[k] = value_at(self, source_of(self, item, k), place, mask);
    return kiln_term_apply(self->expression, operation->op, operation->dtype, args[0], args[1],
                           args[2]);
}

static kiln_term_id view_at(translation *self, int item, const kiln_coordinates *place,
                            kiln_term_id mask) {
    int source = source_of(self, item, 0);
    kiln_coordinates own, inner;
    in_own_shape(self, item, place, &own);
    kiln_coordinates_through_view(self->indices, &own,
                                  kiln_unpack_view(operation_of(self, item), own.rank),
                                  operation_of(self, source), &inner);
    return value_at(self, source, &inner, mask);
}

/* `value`, which was asked for under `inside`, or `otherwise` where that is false. */
static kiln_term_id choose(translation *self, kiln_term_id inside, kiln_term_id value,
                           kiln_term_id otherwise) {
    const kiln_term *terms = self->expression->terms, *read = &terms[value];
    if (read->kind == KILN_TERM_APPLY && read->op == KILN_OP_CAST) read = &terms[read->args[0]];
    if (read->kind == KILN_TERM_LOAD && terms[otherwise].kind == KILN_TERM_CONSTANT &&
        terms[otherwise].value == 0)
        return value;
    return kiln_term_apply(self->expression, KILN_OP_SELECT, terms[value].dtype, inside, value,
                           otherwise);
}

/* The source, whose origin is at `origin` in the coordinates of `outer`, or else `otherwise`. With
 * no `otherwise`, the place is known to be within the source or masked. 0 if it never is. */
static kiln_term_id embedded_at(translation *self, int source, const int64_t *origin,
                                const kiln_coordinates *outer, kiln_term_id mask,
                                kiln_term_id otherwise) {
    kiln_coordinates inner;
    kiln_coordinates_begin(&inner, operation_of(self, source));
    kiln_term_id inside = mask;
    for (int axis = 0; axis < inner.rank; axis++) {
        kiln_index at = kiln_index_offset(self->indices, outer->at[axis], -origin[axis]);
        inner.at[axis] = at;
        if (inner.dims[axis] == outer->dims[axis]) continue;
        const kiln_index_sum *range = &self->indices->sums[at];
        if (range->high < 0 || range->low >= inner.dims[axis]) return otherwise;
        inside = kiln_term_within(self->expression, inside, at, inner.dims[axis]);
    }
    kiln_coordinates_settle(self->indices, &inner);
    kiln_term_id value = value_at(self, source, &inner, inside);
    return inside == mask || !otherwise ? value : choose(self, inside, value, otherwise);
}

/* A CPU reads overlapping windows where they lie if they need no masks, which costs less than
 * packing each window, so a small input is first copied with its padding. */
static bool repays_padded_copy(const translation *self, int item, const kiln_coordinates *place) {
    enum { MOST_BYTES = 20 << 20, FEWEST_POINTS = 1 << 20, WINDOWS = 4, USES = 24 };
    const kiln_operation *pad = operation_of(self, item);
    int64_t points =
        kiln_variables_size(self->indices, self->expression->kept | self->expression->reduced);
    return self->open_reductions &&
           kiln_item_device(self->snapshot, item)->target.language == KILN_LANGUAGE_C &&
           pad->size * (int64_t)kiln_dtype_size(pad->dtype) <= MOST_BYTES &&
           points >= FEWEST_POINTS && points / USES >= pad->size &&
           kiln_variables_size(self->indices, self->indices->sums[place->flat].variables) /
                   WINDOWS >=
               pad->size;
}

static kiln_term_id pad_at(translation *self, int item, const kiln_coordinates *place,
                           kiln_term_id mask) {
    const kiln_operation *operation = operation_of(self, item);
    const int64_t *attributes = kiln_attributes(operation);
    if (repays_padded_copy(self, item, place)) return stop_at(self, item);
    kiln_coordinates own;
    in_own_shape(self, item, place, &own);
    return embedded_at(
        self, source_of(self, item, 0), attributes + 1, &own, mask,
        kiln_term_constant(self->expression, operation->dtype, (kiln_bits)*attributes));
}

static kiln_term_id concat_at(translation *self, int item, const kiln_coordinates *place,
                              kiln_term_id mask) {
    const kiln_operation *operation = operation_of(self, item);
    int64_t axis = *kiln_attributes(operation), origin[KILN_MAX_RANK] = {0};
    kiln_coordinates own;
    in_own_shape(self, item, place, &own);
    kiln_term_id value = 0;
    for (int part = 0; part < (int)operation->source_count; part++) {
        int source = source_of(self, item, part);
        value = embedded_at(self, source, origin, &own, mask, value);
        origin[axis] += operation_of(self, source)->dims[axis];
    }
    return value ? value : kiln_term_constant(self->expression, operation->dtype, 0);
}

/* The index that the term `row` holds, and in `*mask` whether it is within the limit. */
static kiln_index checked_row(translation *self, kiln_term_id row, int64_t limit,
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
    return kiln_index_opaque(self->indices, safe, limit, expression->terms[safe].variables);
}

static kiln_term_id gather_at(translation *self, int item, const kiln_coordinates *place,
                              kiln_term_id mask) {
    int table = source_of(self, item, 0), rows = source_of(self, item, 1);
    kiln_coordinates own, of_row, of_element;
    in_own_shape(self, item, place, &own);
    kiln_coordinates_begin(&of_row, operation_of(self, rows));
    kiln_coordinates_begin(&of_element, operation_of(self, table));
    for (int axis = 0; axis < own.rank; axis++)
        *(axis < of_row.rank ? &of_row.at[axis] : &of_element.at[axis - of_row.rank + 1]) =
            own.at[axis];
    kiln_coordinates_settle(self->indices, &of_row);
    kiln_term_id row = value_at(self, rows, &of_row, mask);
    if (has_stopped(self)) return 0;
    of_element.at[0] = checked_row(self, row, of_element.dims[0], &mask);
    kiln_coordinates_settle(self->indices, &of_element);
    kiln_term_id value = value_at(self, table, &of_element, mask);
    return choose(self, mask, value,
                  kiln_term_constant(self->expression, operation_of(self, item)->dtype, 0));
}

/* Whether a reduction is best shared among instances, which takes a kernel of its own. */
static bool wants_splitting(const translation *self, int64_t rows, int64_t length) {
    enum { ALWAYS = 1 << 19, IF_FEW_ROWS = 1 << 15 };
    int processors = kiln_item_device(self->snapshot, self->root)->target.processors;
    return length > ALWAYS || (length > IF_FEW_ROWS && rows < processors);
}

/* The first reduction divides the root's variables into those it keeps and the rest, which if
 * there are any must double as its depth: that is the form of a softmax. */
static bool open_k(translation *self, kiln_variable_set kept, int64_t length) {
    kiln_indices *indices = self->indices;
    kiln_variable_set depth = self->expression->kept & ~kept;
    int variable = self->root_variable;
    if (!depth) {
        if (self->k_variable == KILN_NO_VARIABLE)
            self->k_variable = kiln_indices_add_variable(indices, length);
        variable = self->k_variable;
        depth = kiln_variable_parts(indices, variable);
    } else if (wants_splitting(self, kiln_variables_size(indices, kept), length)) {
        return false;
    }
    self->expression->kept = kept;
    self->expression->reduced = depth;
    self->k_position = kiln_index_flatten(indices, variable, depth);
    return kiln_variables_size(indices, depth) == length;
}

/* Of two reductions that cannot share a kernel, the earlier may be a source of the later. */
static kiln_term_id stop_at_earlier(translation *self, int item) {
    return stop_at(self, item < self->first_reduction ? item : self->first_reduction);
}

static void admit_reduction(translation *self, int item, const kiln_coordinates *own,
                            int64_t length) {
    const kiln_expression *expression = self->expression;
    kiln_variable_set kept = 0;
    bool non_affine = false;
    for (int axis = 0; axis < own->rank; axis++) {
        kept |= self->indices->sums[own->at[axis]].variables;
        non_affine |= self->indices->sums[own->at[axis]].non_affine != 0;
    }
    int64_t rows = kiln_variables_size(self->indices, kept);
    if (non_affine || rows > operation_of(self, item)->size) {
        stop_at(self, item);
    } else if (self->first_reduction < 0) {
        self->first_reduction = item;
        if (expression->reduced || !open_k(self, kept, length)) stop_at(self, item);
    } else if (self->has_product || kept != expression->kept ||
               wants_splitting(self, rows, length) ||
               length != kiln_variables_size(self->indices, expression->reduced)) {
        stop_at_earlier(self, item);
    }
}

/* A product of half types that is widened to be summed is not rounded first. */
static kiln_term_id unrounded(kiln_expression *expression, kiln_term_id body) {
    kiln_term cast = expression->terms[body], product = expression->terms[cast.args[0]];
    if (cast.kind != KILN_TERM_APPLY || cast.op != KILN_OP_CAST || cast.dtype != KILN_F32 ||
        product.kind != KILN_TERM_APPLY || product.op != KILN_OP_MUL ||
        !kiln_dtype_is_half(product.dtype))
        return body;
    kiln_term_id a = kiln_term_apply(expression, KILN_OP_CAST, KILN_F32, product.args[0], 0, 0);
    kiln_term_id b = kiln_term_apply(expression, KILN_OP_CAST, KILN_F32, product.args[1], 0, 0);
    return kiln_term_apply(expression, KILN_OP_MUL, KILN_F32, a, b, 0);
}

static kiln_term_id term_to_fold(translation *self, const kiln_operation *reduction,
                                 kiln_term_id body) {
    return reduction->op == KILN_OP_ADD ? unrounded(self->expression, body) : body;
}

/* A contraction shares its kernel with no other reduction, and is stored once. */
static void admit_product(translation *self, int item, kiln_term_id reduction) {
    kiln_product product;
    if (!kiln_expression_find_product(self->expression, reduction, &product)) return;
    self->has_product = true;
    if (item != self->first_reduction) stop_at_earlier(self, item);
    if (kiln_stores_along_k(self->expression)) stop_at(self, item);
    for (size_t i = 0; i < self->answer_count; i++) {
        const answer *inner = &self->answers[i];
        if (self->expression->terms[inner->term].kind == KILN_TERM_REDUCE)
            stop_at(self, inner->item);
    }
}

static kiln_term_id reduce_at(translation *self, int item, const kiln_coordinates *place,
                              kiln_term_id mask) {
    int source = source_of(self, item, 0);
    const kiln_operation *operation = operation_of(self, item), *input = operation_of(self, source);
    int64_t length = input->size / operation->size, dims[KILN_MAX_RANK];
    if (length == 1) return term_to_fold(self, operation, value_at(self, source, place, mask));
    if (mask) return stop_at(self, item);
    kiln_coordinates own, along;
    in_own_shape(self, item, place, &own);
    admit_reduction(self, item, &own, length);
    if (has_stopped(self)) return 0;

    for (int axis = 0; axis < own.rank; axis++) dims[axis] = input->dims[axis] / own.dims[axis];
    kiln_coordinates_reshape(self->indices, &(kiln_coordinates){1, &length, {self->k_position}, 0},
                             own.rank, dims, &along);
    for (int axis = 0; axis < own.rank; axis++)
        if (dims[axis] > 1) own.at[axis] = along.at[axis];
    own.dims = input->dims;
    kiln_coordinates_settle(self->indices, &own);
    self->open_reductions++;
    kiln_term_id body = value_at(self, source, &own, 0);
    self->open_reductions--;
    body = term_to_fold(self, operation, body);
    kiln_term_id reduction = kiln_expression_add(
        self->expression,
        (kiln_term){KILN_TERM_REDUCE, operation->op, operation->dtype, .args = {body},
                    .value = (uint64_t)kiln_attributes(operation)[1], self->expression->kept});
    if (!has_stopped(self)) admit_product(self, item, reduction);
    return reduction;
}

static kiln_term_id compute_at(translation *self, int item, const kiln_coordinates *place,
                               kiln_term_id mask) {
    kiln_term term = {.dtype = operation_of(self, item)->dtype, .index = place->flat};
    switch (self->snapshot->items[item].kind) {
    case KILN_NODE_CONSTANT: return scalar_of(self, item, term.dtype);
    case KILN_NODE_IOTA:
        term.kind = KILN_TERM_INDEX;
        return kiln_expression_add(self->expression, term);
    case KILN_NODE_RANDOM:
        term.kind = KILN_TERM_RANDOM;
        term.args[0] = scalar_of(self, item, KILN_U64);
        return kiln_expression_add(self->expression, term);
    case KILN_NODE_MAP: {
        kiln_term_id value = map_at(self, item, place, mask);
        bool widens = self->standings[source_of(self, item, 0)].is_unrounded;
        return widens ? unrounded(self->expression, value) : value;
    }
    case KILN_NODE_VIEW: return view_at(self, item, place, mask);
    case KILN_NODE_PAD: return pad_at(self, item, place, mask);
    case KILN_NODE_CONCAT: return concat_at(self, item, place, mask);
    case KILN_NODE_GATHER: return gather_at(self, item, place, mask);
    case KILN_NODE_REDUCE: return reduce_at(self, item, place, mask);
    default: return value_at(self, source_of(self, item, 0), place, mask); /* a reshape */
    }
}

/* Whether an open reduction would work each element of the item out several times. */
static bool is_reread(const translation *self, int item, const kiln_coordinates *place) {
    enum { TOO_LARGE_TO_STORE = 1 << 28 };
    const kiln_expression *expression = self->expression;
    int64_t size = operation_of(self, item)->size;
    return self->open_reductions &&
           self->indices->sums[place->flat].variables & expression->reduced &&
           kiln_variables_size(self->indices, expression->kept | expression->reduced) >= 2 * size &&
           !(self->standings[item].inflated && size >= TOO_LARGE_TO_STORE);
}

static kiln_term_id value_at(translation *self, int item, const kiln_coordinates *place,
                             kiln_term_id mask) {
    if (has_stopped(self)) return 0;
    const kiln_standing *standing = &self->standings[item];
    if (standing->stored)
        return kiln_term_load(self->expression, operand_for(self, item),
                              in_memory(self, item, place), mask);
    bool asked_before = false;
    for (size_t i = 0; i < self->answer_count; i++) {
        const answer *old = &self->answers[i];
        if (old->item == item && old->flat == place->flat && old->mask == mask) return old->term;
        asked_before |= old->item == item;
    }
    if (self->answer_count >= MAX_ANSWERS ||
        (standing->worth_storing &&
         ((asked_before && !standing->inflated) || is_reread(self, item, place))))
        return stop_at(self, item);

    kiln_term_id term = compute_at(self, item, place, mask);
    if (KILN_RESERVE(self->answers, self->answer_capacity, self->answer_count + 1))
        self->answers[self->answer_count++] = (answer){item, place->flat, mask, term};
    else
        self->indices->status = KILN_E_NOMEM;
    return term;
}

int kiln_job_top(const kiln_snapshot *snapshot, const kiln_job *job) {
    switch (snapshot->items[job->root].kind) {
    case KILN_NODE_CONCAT: return kiln_item_source(snapshot, job->root, job->part);
    case KILN_NODE_UPDATE: return kiln_item_source(snapshot, job->root, 1);
    case KILN_NODE_SCAN: return kiln_item_source(snapshot, job->root, 0);
    case KILN_NODE_LAST_WRITER: return job->part ? kiln_item_source(snapshot, job->root, 0) : -1;
    default: return job->root;
    }
}

/* Where in the root the element `place` of its source `top` goes. */
static kiln_index place_in_root(translation *self, const kiln_job *job, int top,
                                const kiln_coordinates *place) {
    const kiln_operation *root = operation_of(self, job->root);
    kiln_coordinates own, outer;
    in_own_shape(self, top, place, &own);
    if (root->kind == KILN_NODE_UPDATE) {
        kiln_coordinates_through_view(self->indices, &own, kiln_unpack_view(root, own.rank), root,
                                      &outer);
        return outer.flat;
    }
    int64_t axis = *kiln_attributes(root), start = 0;
    if (root->kind == KILN_NODE_SCAN) {
        self->expression->reduced = self->indices->sums[own.at[axis]].variables;
        self->expression->kept &= ~self->expression->reduced;
        return place->flat;
    }
    for (int part = 0; part < job->part; part++)
        start += operation_of(self, source_of(self, job->root, part))->dims[axis];
    own.at[axis] = kiln_index_offset(self->indices, own.at[axis], start);
    own.dims = root->dims;
    kiln_coordinates_settle(self->indices, &own);
    return own.flat;
}

static void attempt(translation *self, const kiln_job *job, int top, const int64_t *size) {
    kiln_expression *expression = self->expression;
    const kiln_operation *root = operation_of(self, job->root);
    kiln_expression_add_operand(expression,
                                (kiln_operand){job->root, -1, root->dtype, root->size, true});
    expression->kept = kiln_variable_parts(self->indices, self->root_variable);
    expression->index = kiln_index_flatten(self->indices, self->root_variable, expression->kept);
    kiln_coordinates place = {1, size, {expression->index}, expression->index};
    if (top == job->root) {
        expression->index = in_memory(self, top, &place);
        expression->value = compute_at(self, top, &place, 0);
    } else if (top < 0) {
        expression->value = kiln_term_constant(expression, KILN_I32, (kiln_bits)-1);
    } else if (root->kind == KILN_NODE_LAST_WRITER) {
        kiln_term_id row = value_at(self, top, &place, 0);
        if (has_stopped(self)) return;
        if (self->first_reduction >= 0) stop_at(self, self->first_reduction);
        expression->value = kiln_expression_add(
            expression, (kiln_term){KILN_TERM_INDEX, .dtype = KILN_I32, .index = place.flat});
        expression->index = checked_row(self, row, root->size, &expression->mask);
        expression->keeps_greatest = true;
    } else {
        expression->index = place_in_root(self, job, top, &place);
        expression->value = value_at(self, top, &place, 0);
        if (root->kind == KILN_NODE_SCAN)
            expression->value =
                kiln_expression_add(expression, (kiln_term){KILN_TERM_SCAN,
                                                            root->op,
                                                            root->dtype,
                                                            {expression->value},
                                                            .variables = expression->reduced});
    }
}

kiln_status kiln_translate(const kiln_snapshot *snapshot, const kiln_standing *standings,
                           kiln_job *job, int *obstacle) {
    kiln_indices *indices = &job->expression.indices;
    int top = kiln_job_top(snapshot, job);
    int64_t size = kiln_item_operation(snapshot, top < 0 ? job->root : top)->size;
    translation self = {snapshot,
                        standings,
                        &job->expression,
                        indices,
                        job->root,
                        kiln_indices_add_variable(indices, size),
                        .k_variable = KILN_NO_VARIABLE};
    kiln_status status;
    do {
        self.answer_count = 0;
        self.obstacle = self.first_reduction = -1;
        self.has_product = false;
        status = kiln_expression_restart(&job->expression);
        if (status == KILN_OK) attempt(&self, job, top, &size);
        if (status == KILN_OK) status = indices->status;
    } while (status == KILN_OK && indices->split_size && self.obstacle < 0);
    free(self.answers);
    *obstacle = self.obstacle;
    return status;
}

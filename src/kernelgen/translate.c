/* The stores of a kernel: one for each of its results, or for each unrolled part of one. */
#include "kernelgen/translation.h"

#include "base/error.h"

#include <stdlib.h>

int kiln_result_top(const kiln_dag *dag, const kiln_result *result) {
    switch (dag->items[result->item].kind) {
    case KILN_NODE_CONCAT: return kiln_item_source(dag, result->item, result->part);
    case KILN_NODE_UPDATE:
    case KILN_NODE_SCATTER: return kiln_item_source(dag, result->item, 1);
    default: return result->item;
    }
}

bool kiln_is_own_result(const kiln_translation *self, int item) {
    for (int i = 0; i < self->job->result_count; i++)
        if (self->job->results[i].item == item)
            return kiln_result_top(self->dag, &self->job->results[i]) == item;
    return false;
}

static void add_store(kiln_translation *self, int item, kiln_store store) {
    kiln_expression *expression = self->expression;
    if (expression->store_count == KILN_MOST_STORES) kiln_stop_at(self, item);
    if (kiln_has_stopped(self)) return;
    store.operand = kiln_operand_for(self, item, true);
    store.value = kiln_term_apply(expression, KILN_OP_CAST, kiln_item_storage(self->dag, item),
                                  store.value, 0, 0);
    expression->stores[expression->store_count++] = store;
}

void kiln_store_element(kiln_translation *self, int item, const kiln_coordinates *element,
                        kiln_term_id value) {
    add_store(self, item,
              (kiln_store){.value = value, .index = kiln_in_memory(self, item, element)});
}

/* `own` is an element of the values. */
static void store_scattered(kiln_translation *self, int item, const kiln_coordinates *own) {
    kiln_expression *expression = self->expression;
    const kiln_operation *operation = kiln_item_operation(self->dag, item);
    kiln_packed_scatter scatter = kiln_unpack_scatter(kiln_attributes(operation));
    kiln_coordinates target, write = {1, own->dims, {own->at[0]}, own->at[0]};
    kiln_coordinates_through_view(self->indices, own, kiln_unpack_view(scatter.view, own->rank),
                                  operation, &target);
    kiln_store store = {.combine = operation->op};
    kiln_term_id key = 0;
    for (int k = 0; k < scatter.index_count && !kiln_has_stopped(self); k++) {
        int64_t size = operation->dims[scatter.axes[k]];
        kiln_term_id index =
            kiln_value_at(self, kiln_item_source(self->dag, item, 2 + k), &write, 0);
        if (kiln_has_stopped(self)) return;
        kiln_index row = kiln_checked_row(self, index, size, &store.mask);
        target.at[scatter.axes[k]] = size > 1 ? row : 0;
        /* It adds 0, but keeps the store in the loops that its mask depends on. */
        if (size == 1) store.index = kiln_index_add(self->indices, store.index, row, 1);
        if (scatter.order >= KILN_SCATTER_ATOMIC) continue;
        kiln_dtype dtype = expression->terms[key ? key : index].dtype;
        index = kiln_term_apply(expression, KILN_OP_CAST, dtype, index, 0, 0);
        if (key)
            key = kiln_term_apply(expression, KILN_OP_MUL, dtype, key,
                                  kiln_term_constant(expression, dtype, (kiln_bits)size), 0);
        key = key ? kiln_term_apply(expression, KILN_OP_ADD, dtype, key, index, 0) : index;
    }
    kiln_coordinates_flatten(self->indices, &target);
    store.index = kiln_index_add(self->indices, store.index, target.flat, 1);
    if (scatter.order <= KILN_SCATTER_ATOMIC) {
        expression->scatter.may_collide = true;
        expression->scatter.order = scatter.order;
        expression->scatter.position = own->at[0];
        expression->scatter.key = key;
    }
    /* Writes that take turns are one store, and leave no loop for a reduction. */
    if (key && self->unrolled_item >= 0) kiln_stop_at(self, item);
    if (key && self->first_reduction >= 0) kiln_stop_at(self, self->first_reduction);
    store.value = kiln_value_at(self, kiln_item_source(self->dag, item, 1), own, 0);
    if (expression->reduced & kiln_variable_parts(self->indices, self->root_variable) &&
        (expression->scatter.may_collide || store.combine || !kiln_find_scan(expression)))
        kiln_stop_at(self, self->first_reduction);
    add_store(self, item, store);
}

/* For the element of its top at `position`. */
static void store_result(kiln_translation *self, const kiln_result *result, kiln_index position) {
    int item = result->item, top = kiln_result_top(self->dag, result);
    const kiln_operation *root = kiln_item_operation(self->dag, item);
    kiln_coordinates flat = {1, &kiln_item_operation(self->dag, top)->size, {position}, position},
                     own, target;
    if (top == item && self->job->result_count > 1) {
        kiln_value_at(self, item, &flat, 0);
        return;
    }
    if (top == item) {
        kiln_index index = kiln_in_memory(self, item, &flat);
        add_store(self, item,
                  (kiln_store){.value = kiln_compute_at(self, item, &flat, 0), .index = index});
        return;
    }
    kiln_in_own_shape(self, top, &flat, &own);
    if (root->kind == KILN_NODE_SCATTER) {
        store_scattered(self, item, &own);
        return;
    }
    if (root->kind == KILN_NODE_UPDATE) {
        kiln_coordinates_through_view(
            self->indices, &own, kiln_unpack_view(kiln_attributes(root), own.rank), root, &target);
    } else {
        int64_t axis = *kiln_attributes(root);
        target = own;
        target.at[axis] = kiln_index_offset(self->indices, own.at[axis], result->start);
        target.dims = root->dims;
        kiln_coordinates_flatten(self->indices, &target);
    }
    kiln_store_element(self, item, &target, kiln_value_at(self, top, &flat, 0));
}

static int64_t size_of(const kiln_translation *self, const kiln_result *result) {
    return kiln_item_operation(self->dag, kiln_result_top(self->dag, result))->size;
}

static int stores_of(const kiln_expression *expression, int item) {
    int count = 0;
    for (int i = 0; i < expression->store_count; i++)
        count += expression->operands[expression->stores[i].operand].item == item;
    return count;
}

/* The last result gives the loops. An earlier one is stored where a later one asks for it, and
 * otherwise over the same loops, or over those that a reduction keeps. */
static void store_results(kiln_translation *self, kiln_index position, int round) {
    const kiln_job *job = self->job;
    kiln_expression *expression = self->expression;
    for (const kiln_result *result = job->results + job->result_count;
         result-- > job->results && !kiln_has_stopped(self);) {
        int64_t size = size_of(self, result);
        if (kiln_is_own_result(self, result->item) && stores_of(expression, result->item) > round)
            continue;
        if (size == size_of(self, &job->results[job->result_count - 1]))
            store_result(self, result, position);
        else if (size == kiln_variables_size(self->indices, expression->kept) &&
                 self->unrolled_item < 0)
            store_result(self, result,
                         kiln_index_flatten(self->indices, self->root_variable, expression->kept));
        else
            kiln_stop_at(self, result->item);
    }
}

/* A result that another has asked for must have been asked for whole, and each element once. */
static void check_whole(kiln_translation *self, int item) {
    const kiln_expression *expression = self->expression;
    int64_t covered = 0, size = kiln_item_operation(self->dag, item)->size;
    for (const kiln_store *s = expression->stores; s < expression->stores + expression->store_count;
         s++) {
        const kiln_index_sum *index = &self->indices->sums[s->index];
        if (expression->operands[s->operand].item != item) continue;
        int64_t count = kiln_variables_size(self->indices, index->variables);
        bool follows_loops = index->variables == expression->kept ||
                             index->variables == (expression->kept | expression->reduced);
        if (index->non_affine || !follows_loops ||
            !kiln_index_is_injective(self->indices, s->index) ||
            (self->unrolled_item < 0 && count != size) ||
            ((self->has_dot || self->block_product) && kiln_store_is_along_k(expression, s)))
            kiln_stop_at(self, item);
        covered += count;
    }
    if (covered != size) kiln_stop_at(self, item);
}

static void put_first(kiln_expression *expression, int item) {
    kiln_store *first = expression->stores, *found = first, other = *first;
    while (expression->operands[found->operand].item != item) found++;
    *first = *found;
    *found = other;
}

/* From a position in the job's half to one in the whole. */
static kiln_index in_whole(kiln_translation *self, kiln_index position) {
    for (const kiln_half *half = self->job->halves + self->job->half_count;
         half-- > self->job->halves;) {
        kiln_index pair = kiln_index_divide(self->indices, position, half->run).quotient;
        position = kiln_index_offset(self->indices,
                                     kiln_index_add(self->indices, position, pair, half->run),
                                     half->side * half->run);
    }
    return position;
}

static void attempt(kiln_translation *self) {
    const kiln_job *job = self->job;
    kiln_indices *indices = self->indices;
    int last = job->results[job->result_count - 1].item, unrolled = self->unrolled_variable;
    kiln_operand_for(self, last, true);
    kiln_variable_set all = kiln_variable_parts(indices, self->root_variable);
    kiln_index position = kiln_index_flatten(indices, self->root_variable, all);
    int64_t rounds = 1, stride = 0;
    if (unrolled != KILN_NO_VARIABLE) {
        rounds = indices->variables[unrolled].size;
        stride = kiln_index_stride(indices, position, unrolled);
        position =
            kiln_index_add(indices, position, kiln_index_variable(indices, unrolled), -stride);
        all &= ~kiln_variable_bit(unrolled);
        self->unrolled_run = stride;
    }
    self->expression->kept = all;
    for (int round = 0; round < rounds; round++)
        store_results(self, in_whole(self, kiln_index_offset(indices, position, round * stride)),
                      round);
    for (int i = 0; i + 1 < job->result_count && !kiln_has_stopped(self); i++)
        if (kiln_is_own_result(self, job->results[i].item)) check_whole(self, job->results[i].item);
    if (!kiln_has_stopped(self)) put_first(self->expression, last);
}

kiln_status kiln_translate(const kiln_dag *dag, const kiln_decision *decisions, kiln_job *job,
                           int *obstacle) {
    kiln_indices *indices = &job->expression.indices;
    kiln_translation self = {dag,
                             decisions,
                             job,
                             &job->expression,
                             indices,
                             .k_variable = KILN_NO_VARIABLE,
                             .inner_variable = KILN_NO_VARIABLE,
                             .unrolled_item = -1,
                             .unrolled_variable = KILN_NO_VARIABLE,
                             .prologue = -1,
                             .concat = -1};
    self.root_variable = kiln_indices_add_variable(
        indices, size_of(&self, &job->results[job->result_count - 1]) >> job->half_count);
    kiln_status status;
    do {
        self.answer_count = 0;
        self.obstacle = self.first_reduction = -1;
        self.has_dot = self.has_scan = self.has_plain_reduction = self.starts_again = false;
        self.block_product = self.block_count = 0;
        status = kiln_expression_restart(&job->expression);
        if (status == KILN_OK) attempt(&self);
        if (status == KILN_OK) status = indices->status;
    } while (status == KILN_OK && (indices->split_size || self.starts_again) && self.obstacle < 0);
    free(self.answers);
    *obstacle = self.obstacle;
    job->reduction = self.first_reduction;
    job->halving_run = self.obstacle < 0 ? 0 : self.unrolled_run;
    return status;
}

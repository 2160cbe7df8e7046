/* Reductions, contractions, scans and attention, and which can share the loops of one kernel. */
#include "kernelgen/translation.h"

#include "kernelgen/blocks.h"

/* Whether a reduction is best shared among instances, so that nothing can wait for its result. */
static bool wants_splitting(const kiln_translation *self, int64_t rows, int64_t length) {
    enum { ALWAYS = 1 << 19, IF_FEW_ROWS = 1 << 15 };
    const kiln_target *target = &kiln_item_device(self->dag, self->job->results->item)->target;
    /* A quarter of a GPU's multiprocessors finish before several more kernels would. */
    int enough = kiln_target_is_gpu(target) ? (target->processors + 3) / 4 : target->processors;
    return length > ALWAYS || (length > IF_FEW_ROWS && rows < enough);
}

/* Whether each sum takes a few channels of an image whose channels lie last, as in a group norm. */
static bool takes_few_channels(const kiln_layout *layout, int64_t length) {
    enum { LINE = 16 };
    if (!layout || layout->rank != 3 || layout->order[2] != 1 || length % layout->dims[2])
        return false;
    int64_t channels = length / layout->dims[2];
    return channels > 1 && channels < layout->dims[1] && channels % LINE;
}

/* Whether it sums down the columns of a tall matrix, as a batch norm does. One instance would need
 * the whole height of a few columns, which makes too few instances, or short runs in memory. */
static bool is_tall(const kiln_translation *self, int item) {
    enum { TALL = 4096, WIDE = 8192, LARGE_IMAGE = 1 << 16 };
    const kiln_dag *dag = self->dag;
    int source = kiln_item_source(dag, item, 0);
    const kiln_operation *own = kiln_item_operation(dag, item),
                         *whole = kiln_item_operation(dag, source);
    if (whole->size > LARGE_IMAGE &&
        takes_few_channels(kiln_item_layout(dag, source), whole->size / own->size))
        return true;
    bool has_reduced = false, keeps_inner = false;
    for (int axis = 0; axis < own->rank; axis++) {
        keeps_inner |= has_reduced && own->dims[axis] > 1;
        has_reduced |= own->dims[axis] != whole->dims[axis];
    }
    return keeps_inner && own->size < WIDE && whole->size / own->size > TALL &&
           (kiln_target_is_gpu(&kiln_item_device(dag, item)->target) ||
            kiln_item_layout(dag, source));
}

/* The first reduction divides the root's variables into those it keeps and the rest, which if
 * there are any must double as its K: that is the form of a softmax. */
static bool open_k(kiln_translation *self, int item, kiln_variable_set kept, int64_t length) {
    kiln_indices *indices = self->indices;
    kiln_variable_set reduced = self->expression->kept & ~kept;
    int variable = self->root_variable;
    if (!reduced) {
        if (self->k_variable == KILN_NO_VARIABLE)
            self->k_variable = kiln_indices_add_variable(indices, length);
        variable = self->k_variable;
        reduced = kiln_variable_parts(indices, variable);
    } else if (wants_splitting(self, kiln_variables_size(indices, kept), length) ||
               is_tall(self, item)) {
        return false;
    }
    self->expression->kept = kept;
    self->expression->reduced = reduced;
    self->k_position = kiln_index_flatten(indices, variable, reduced);
    return kiln_variables_size(indices, reduced) == length;
}

/* Of two reductions that cannot share a kernel, the earlier may be a source of the later. */
static kiln_term_id stop_at_earlier(kiln_translation *self, int item) {
    return kiln_stop_at(self, item < self->first_reduction ? item : self->first_reduction);
}

static kiln_variable_set variables_of(const kiln_translation *self, const kiln_coordinates *own,
                                      int first, int end, bool *non_affine) {
    kiln_variable_set variables = 0;
    for (int axis = first; axis < end; axis++) {
        variables |= self->indices->sums[own->at[axis]].variables;
        *non_affine |= self->indices->sums[own->at[axis]].non_affine != 0;
    }
    return variables;
}

/* Gives the variables that the reduction keeps. Long ones share a kernel only as siblings. */
static kiln_variable_set admit(kiln_translation *self, int item, const kiln_coordinates *own,
                               int64_t length) {
    const kiln_expression *expression = self->expression;
    bool non_affine = false;
    kiln_variable_set kept = variables_of(self, own, 0, own->rank, &non_affine);
    int64_t rows = kiln_variables_size(self->indices, kept);
    if (non_affine || rows > kiln_item_operation(self->dag, item)->size) {
        kiln_stop_at(self, item);
    } else if (self->first_reduction < 0) {
        self->first_reduction = item;
        if (expression->reduced || expression->scatter.key || !open_k(self, item, kept, length))
            kiln_stop_at(self, item);
    } else if (self->has_dot || self->has_scan ||
               kept != (self->prologue < 0 ? expression->kept : 0) ||
               length != kiln_variables_size(self->indices, expression->reduced) ||
               ((wants_splitting(self, rows, length) || is_tall(self, item)) &&
                (self->loops || self->job->result_count == 1))) {
        stop_at_earlier(self, item);
    }
    return kept;
}

/* A `dot` shares its kernel with no other reduction, and is stored once. */
static void admit_dot(kiln_translation *self, int item) {
    self->has_dot = true;
    if (item != self->first_reduction) stop_at_earlier(self, item);
    if (self->expression->reduced & kiln_variable_parts(self->indices, self->root_variable) ||
        self->unrolled_item >= 0)
        kiln_stop_at(self, item);
    for (const kiln_answer *inner = self->answers; inner < self->answers + self->answer_count;
         inner++)
        if (self->expression->terms[inner->term].kind == KILN_TERM_REDUCE)
            kiln_stop_at(self, inner->item);
}

/* A block product shares its kernel only with others like it, and with their prologues. One whose
 * weights do not suit it even in a kernel of its own is an ordinary contraction. */
static kiln_term_id admit_blocks(kiln_translation *self, int item, kiln_term sum) {
    kiln_expression *expression = self->expression;
    const kiln_term *weights = &expression->terms[sum.args[2]];
    bool suits = weights->kind == KILN_TERM_DEQUANTIZE &&
                 expression->terms[weights->args[1]].index == self->k_position &&
                 !(expression->reduced & kiln_variable_parts(self->indices, self->root_variable)) &&
                 kiln_find_row_run(expression, &sum, &(kiln_row_run){0});
    if (!suits && self->job->result_count == 1 && self->job->results->item == item)
        return kiln_expression_add(expression, sum);
    if (!suits || self->prologue >= 0) return kiln_stop_at(self, item);
    if (self->block_product &&
        (++self->block_count == KILN_MOST_BLOCK_PRODUCTS ||
         !kiln_products_agree(expression, &expression->terms[self->block_product], &sum)))
        return stop_at_earlier(self, item);
    sum.value = KILN_PRECISION_BLOCKS;
    return self->block_product = kiln_expression_add(expression, sum);
}

/* Moves `own`, an element of the reduction, to the element of its source at `position` along K. */
static void enter_source(kiln_translation *self, const kiln_operation *source, int64_t length,
                         kiln_index position, kiln_coordinates *own) {
    int64_t dims[KILN_MAX_RANK];
    kiln_coordinates along;
    for (int axis = 0; axis < own->rank; axis++) dims[axis] = source->dims[axis] / own->dims[axis];
    kiln_coordinates_reshape(self->indices, &(kiln_coordinates){1, &length, {position}, 0},
                             own->rank, dims, &along);
    for (int axis = 0; axis < own->rank; axis++)
        if (dims[axis] > 1) own->at[axis] = along.at[axis];
    own->dims = source->dims;
    kiln_coordinates_flatten(self->indices, own);
}

static kiln_term_id unwidened(const kiln_expression *expression, kiln_term_id term) {
    const kiln_term *cast = &expression->terms[term];
    kiln_dtype from = expression->terms[cast->args[0]].dtype;
    if (cast->kind == KILN_TERM_APPLY && cast->op == KILN_OP_CAST && cast->dtype == KILN_I32 &&
        (from == KILN_I8 || from == KILN_U8))
        return cast->args[0];
    kiln_term_id narrow = kiln_widened_narrow(expression, term);
    return narrow ? narrow : term;
}

/* Fills in what the reduction reduces. Factors of one narrow type stay so, for the tensor cores. */
static void find_body(kiln_translation *self, int item, const kiln_coordinates *element,
                      kiln_term_id mask, kiln_term *sum) {
    kiln_expression *expression = self->expression;
    sum->args[0] = kiln_value_at(self, kiln_item_source(self->dag, item, 0), element, mask);
    if (self->dag->items[item].kind != KILN_NODE_CONTRACTION) return;
    kiln_term_id given[] = {
        sum->args[0], kiln_value_at(self, kiln_item_source(self->dag, item, 1), element, mask)};
    for (int side = 0; side < 2; side++)
        sum->args[1 + side] =
            kiln_term_apply(expression, KILN_OP_CAST, sum->dtype, given[side], 0, 0);
    sum->args[0] =
        kiln_term_apply(expression, KILN_OP_MUL, sum->dtype, sum->args[1], sum->args[2], 0);
    kiln_term_id a = unwidened(expression, sum->args[1]), b = unwidened(expression, sum->args[2]);
    if (expression->terms[a].dtype == expression->terms[b].dtype)
        sum->args[1] = a, sum->args[2] = b;
    kiln_precision precision = kiln_item_attributes(self->dag, item)[1];
    sum->value = precision < KILN_PRECISION_F16 ? precision : KILN_PRECISION_FULL;
}

/* Whether the term is made from a sum of squares in at most so many steps. */
static bool rests_on_squares(const kiln_expression *expression, kiln_term_id id, int steps) {
    const kiln_term *term = &expression->terms[id], *body = &expression->terms[term->args[0]];
    if (term->kind == KILN_TERM_REDUCE)
        return body->op == KILN_OP_MUL && body->args[0] == body->args[1];
    return term->kind == KILN_TERM_APPLY && steps &&
           (rests_on_squares(expression, term->args[0], steps - 1) ||
            rests_on_squares(expression, term->args[1], steps - 1));
}

/* Takes the scale of an RMS norm out of a product. While the squares are finite, what is left
 * cannot overflow either. */
static kiln_term_id without_scale(kiln_expression *expression, kiln_term_id id,
                                  kiln_term_id *scale) {
    enum { MOST_STEPS = 6 };
    const kiln_term product = expression->terms[id];
    if (product.kind != KILN_TERM_APPLY || product.op != KILN_OP_MUL) return id;
    for (int side = 0; side < 2; side++) {
        const kiln_term *factor = &expression->terms[product.args[side]];
        if (factor->variables || !rests_on_squares(expression, product.args[side], MOST_STEPS))
            continue;
        *scale = product.args[side];
        return product.args[!side];
    }
    kiln_term_id rest = without_scale(expression, product.args[0], scale);
    return kiln_term_apply(expression, KILN_OP_MUL, product.dtype, rest, product.args[1], 0);
}

/* After an RMS norm, a GPU's matrix-vector product is scaled last. The sum of squares then shares
 * its loop, and the weights are loaded without waiting for that. Gives the scale, or 0. */
static kiln_term_id postpone_scale(kiln_translation *self, int item, kiln_term *sum) {
    kiln_expression *expression = self->expression;
    kiln_term_id scale = 0;
    if (!kiln_target_is_gpu(&kiln_item_device(self->dag, item)->target) || !sum->args[1] ||
        sum->dtype != KILN_F32 || sum->value != KILN_PRECISION_FULL)
        return 0;
    for (int side = 1; side <= 2 && !scale; side++)
        if (expression->terms[sum->args[side]].variables == expression->reduced)
            sum->args[side] = without_scale(expression, sum->args[side], &scale);
    if (scale)
        sum->args[0] =
            kiln_term_apply(expression, KILN_OP_MUL, sum->dtype, sum->args[1], sum->args[2], 0);
    return scale;
}

/* The queries times the keys, which attention computes for a tile of each at a time. */
static kiln_term_id inner_product_at(kiln_translation *self, int item, kiln_coordinates *own,
                                     int64_t length) {
    kiln_expression *expression = self->expression;
    const kiln_operation *operation = kiln_item_operation(self->dag, item),
                         *source =
                             kiln_item_operation(self->dag, kiln_item_source(self->dag, item, 0));
    bool non_affine = false;
    variables_of(self, own, 0, own->rank, &non_affine);
    if (self->inner_variable == KILN_NO_VARIABLE)
        self->inner_variable = kiln_indices_add_variable(self->indices, length);
    kiln_variable_set inner = expression->attention.inner =
        kiln_variable_parts(self->indices, self->inner_variable);
    if (non_affine || self->dag->items[item].kind != KILN_NODE_CONTRACTION ||
        !kiln_dtype_is_float(operation->dtype) ||
        kiln_item_attributes(self->dag, item)[1] == KILN_PRECISION_SPLIT ||
        kiln_variables_size(self->indices, inner) != length ||
        length > kiln_widest_attention(&kiln_item_device(self->dag, item)->target, source->dtype))
        return kiln_stop_at(self, item);
    expression->attention.feature = kiln_index_flatten(self->indices, self->inner_variable, inner);
    enter_source(self, source, length, expression->attention.feature, own);
    kiln_term sum = {KILN_TERM_INNER, KILN_OP_ADD, operation->dtype};
    kiln_variable_set around = self->loops;
    self->loops |= inner;
    self->in_logits = false;
    find_body(self, item, own, 0, &sum);
    self->in_logits = true;
    self->loops = around;
    kiln_variable_set a = expression->terms[sum.args[1]].variables,
                      b = expression->terms[sum.args[2]].variables;
    if (!(a & expression->reduced) == !(b & expression->reduced)) return kiln_stop_at(self, item);
    if (a & expression->reduced)
        sum = (kiln_term){sum.kind,
                          sum.op,
                          sum.dtype,
                          {sum.args[0], sum.args[2], sum.args[1]},
                          .value = sum.value};
    sum.variables = (a | b) & ~inner;
    return kiln_expression_add(expression, sum);
}

kiln_term_id kiln_reduction_at(kiln_translation *self, int item, const kiln_coordinates *element,
                               kiln_term_id mask) {
    const kiln_operation *operation = kiln_item_operation(self->dag, item),
                         *source =
                             kiln_item_operation(self->dag, kiln_item_source(self->dag, item, 0));
    int64_t length = source->size / operation->size;
    kiln_term sum = {KILN_TERM_REDUCE, operation->op, operation->dtype};
    if (length == 1) {
        find_body(self, item, element, mask, &sum);
        return sum.args[0];
    }
    if (mask) return kiln_stop_at(self, item);
    kiln_coordinates own;
    kiln_in_own_shape(self, item, element, &own);
    if (self->in_logits) return inner_product_at(self, item, &own, length);
    sum.variables = admit(self, item, &own, length);
    if (kiln_has_stopped(self)) return 0;

    enter_source(self, source, length, self->k_position, &own);
    kiln_variable_set around = self->loops, sides[2];
    int concat = self->concat;
    self->loops = self->expression->kept | self->expression->reduced;
    self->concat = -1;
    find_body(self, item, &own, 0, &sum);
    self->loops = around;
    bool has_blocks = self->dag->items[item].kind == KILN_NODE_CONTRACTION &&
                      kiln_attributes(operation)[1] == KILN_PRECISION_BLOCKS;
    kiln_term_id scale =
        has_blocks || kiln_has_stopped(self) ? 0 : postpone_scale(self, item, &sum);
    kiln_term_id reduction = has_blocks && !kiln_has_stopped(self)
                                 ? admit_blocks(self, item, sum)
                                 : kiln_expression_add(self->expression, sum);
    self->has_plain_reduction |= self->prologue < 0 && reduction != self->block_product;
    if (self->has_plain_reduction && self->block_product) stop_at_earlier(self, item);
    if (!kiln_has_stopped(self) && kiln_is_matrix_product(self->expression, reduction, sides))
        admit_dot(self, item);
    self->concat = concat;
    return scale ? kiln_term_apply(self->expression, KILN_OP_MUL, sum.dtype, reduction, scale, 0)
                 : reduction;
}

/* The kernel's own loops must visit the whole of each line, forwards or backwards, and once. */
kiln_term_id kiln_scan_at(kiln_translation *self, int item, const kiln_coordinates *element,
                          kiln_term_id mask) {
    kiln_expression *expression = self->expression;
    const kiln_operation *scan = kiln_item_operation(self->dag, item);
    if (mask || self->loops || self->unrolled_item >= 0 || self->job->result_count > 1)
        return kiln_stop_at(self, item);
    if (self->first_reduction >= 0) return stop_at_earlier(self, item);
    kiln_coordinates own;
    kiln_in_own_shape(self, item, element, &own);
    int axis = (int)kiln_attributes(scan)[0];
    bool non_affine = false, gathers_lines = false;
    kiln_variable_set along = variables_of(self, &own, axis, axis + 1, &non_affine);
    kiln_variable_set lines = variables_of(self, &own, 0, axis, &gathers_lines) |
                              variables_of(self, &own, axis + 1, own.rank, &gathers_lines);
    if (non_affine || along & lines || (along | lines) != expression->kept ||
        kiln_variables_size(self->indices, along) != scan->dims[axis] ||
        kiln_variables_size(self->indices, expression->kept) > scan->size ||
        !kiln_index_is_injective(self->indices, own.at[axis]))
        return kiln_stop_at(self, item);
    self->first_reduction = item;
    self->has_scan = true;
    expression->kept = lines;
    expression->reduced = along;
    kiln_term_id value = kiln_value_at(self, kiln_item_source(self->dag, item, 0), &own, 0);
    return kiln_expression_add(expression, (kiln_term){KILN_TERM_SCAN,
                                                       scan->op,
                                                       scan->dtype,
                                                       {value},
                                                       own.at[axis],
                                                       (uint64_t)kiln_attributes(scan)[1],
                                                       lines | along});
}

/* A source of attention, at the same leading coordinates and with these two last. */
static kiln_term_id operand_at(kiln_translation *self, int item, int which, kiln_coordinates own,
                               kiln_index row, kiln_index column) {
    int source = kiln_item_source(self->dag, item, which);
    own.dims = kiln_item_operation(self->dag, source)->dims;
    own.at[own.rank - 2] = row;
    own.at[own.rank - 1] = column;
    kiln_coordinates_flatten(self->indices, &own);
    return kiln_value_at(self, source, &own, 0);
}

static void store_log_sum_exp(kiln_translation *self, int result, kiln_coordinates own,
                              kiln_term_id attention) {
    const kiln_term *term = &self->expression->terms[attention];
    kiln_term second = {KILN_TERM_LOG_SUM_EXP,
                        .dtype = term->dtype,
                        {attention},
                        .variables = term->variables & ~self->expression->attention.width};
    own.dims = kiln_item_operation(self->dag, result)->dims;
    own.at[own.rank - 1] = 0;
    kiln_coordinates_flatten(self->indices, &own);
    kiln_store_element(self, result, &own, kiln_expression_add(self->expression, second));
}

/* Whether the item can share the loop of an earlier one, as the gradients of keys and values do. */
static bool joins_backward(const kiln_translation *self, int item, const kiln_coordinates *own,
                           kiln_variable_set width) {
    enum { WIDEST_PAIR = 128 };
    int first = self->first_reduction;
    if (first < 0 || self->dag->items[first].kind != KILN_NODE_ATTENTION) return false;
    const kiln_dag *dag = self->dag;
    const kiln_expression *expression = self->expression;
    kiln_attention_options options = kiln_unpack_attention(kiln_item_attributes(dag, item));
    const kiln_operation *weights = kiln_item_operation(dag, kiln_item_source(dag, item, 0));
    bool non_affine = false;
    const kiln_target *target = &kiln_item_device(dag, item)->target;
    bool has_registers = !kiln_target_is_gpu(target) || own->dims[own->rank - 1] <= WIDEST_PAIR;
    return has_registers && options.pass && options.pass == expression->attention.options.pass &&
           options.causal == expression->attention.options.causal &&
           width == expression->attention.width &&
           own->at[own->rank - 2] == expression->attention.query &&
           own->dims[own->rank - 2] == expression->attention.queries &&
           weights->dims[own->rank - 1] ==
               kiln_variables_size(self->indices, expression->reduced) &&
           variables_of(self, own, 0, own->rank, &non_affine) == expression->kept && !non_affine;
}

kiln_term_id kiln_attention_at(kiln_translation *self, int item, const kiln_coordinates *element,
                               kiln_term_id mask) {
    kiln_expression *expression = self->expression;
    const kiln_operation *operation = kiln_item_operation(self->dag, item),
                         *logits =
                             kiln_item_operation(self->dag, kiln_item_source(self->dag, item, 0));
    kiln_coordinates own;
    kiln_in_own_shape(self, item, element, &own);
    int last = own.rank - 1;
    bool non_affine = false;
    kiln_variable_set width = variables_of(self, &own, last, own.rank, &non_affine);
    if (mask || self->loops || width & variables_of(self, &own, 0, last, &non_affine))
        return kiln_stop_at(self, item);
    kiln_term term = {KILN_TERM_ATTENTION, KILN_OP_ADD, operation->dtype,
                      .variables = expression->kept};
    if (!joins_backward(self, item, &own, width)) {
        term.variables = admit(self, item, &own, logits->dims[last]);
        admit_dot(self, item);
    }
    if (kiln_has_stopped(self)) return 0;

    kiln_attention_options options = expression->attention.options =
        kiln_unpack_attention(kiln_attributes(operation));
    term.value = options.precision == KILN_PRECISION_TF32 ? options.precision : KILN_PRECISION_FULL;
    expression->attention.width = width;
    expression->attention.query = own.at[last - 1];
    expression->attention.key = self->k_position;
    expression->attention.queries = own.dims[last - 1];
    int concat = self->concat;
    self->concat = -1;
    self->loops = (expression->kept & ~width) | expression->reduced;
    if (self->dag->items[item].source_count > 2)
        term.args[2] = operand_at(self, item, 2, own, 0, 0);
    self->in_logits = true;
    term.args[0] = operand_at(self, item, 0, own, own.at[last - 1], self->k_position);
    self->in_logits = false;
    self->loops |= width;
    term.args[1] = operand_at(self, item, 1, own, self->k_position, own.at[last]);
    /* The weights are rounded to the type of the values, for which float8 is too coarse. */
    if (kiln_dtype_is_float8(expression->terms[term.args[1]].dtype))
        term.args[1] = kiln_term_apply(expression, KILN_OP_CAST, KILN_F16, term.args[1], 0, 0);
    self->loops = 0;
    self->concat = concat;
    for (size_t i = 1; i < expression->term_count; i++)
        if (expression->terms[i].kind == KILN_TERM_ATTENTION &&
            expression->terms[i].args[2] != term.args[2])
            return stop_at_earlier(self, item);
    kiln_term_id attention = kiln_expression_add(expression, term);
    if (self->decisions[item].result && !kiln_has_stopped(self))
        store_log_sum_exp(self, self->decisions[item].result, own, attention);
    return attention;
}

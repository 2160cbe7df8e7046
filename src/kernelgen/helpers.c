/* Packing a factor, rounding activations, and splitting a sum or a scan between two kernels. */
#include "kernelgen/helpers.h"

#include "base/error.h"
#include "base/integers.h"
#include "kernelgen/winograd.h"

#include <string.h>

enum { VECTOR_BYTES = 16, STEP_BYTES = 32, LONG_LINE = 64 };

/* An expression that is being rewritten, with its plan. */
typedef struct rewriting {
    const kiln_emission *emission;
    kiln_expression expression;
    kiln_plan plan;
    bool pads_both; /* both factors are copied, with the same zeros along K */
} rewriting;

static kiln_status begin(rewriting *self, const kiln_plan *plan) {
    self->plan = *plan;
    self->plan.usage = (kiln_usage){0};
    KILN_TRY(kiln_expression_clone(&self->expression, plan->expression));
    return kiln_plan_review(&self->plan, &self->expression);
}

static void end(rewriting *self) {
    kiln_plan_free(&self->plan);
    kiln_expression_free(&self->expression);
}

static kiln_status add_helper(const rewriting *self, kiln_kernel_request request) {
    const kiln_emission *emission = self->emission;
    kiln_form *form = emission->sizing.form;
    KILN_TRY(request.expression->indices.status);
    request.specialized = emission->sizing.is_fixed;
    request.history = form ? form->history : NULL;
    if (form && !(request.earlier = kiln_history_of_helper(form, request.expression)))
        return KILN_E_NOMEM;
    return emission->is_rehearsal ? KILN_OK : kiln_add_kernels(emission->program, &request);
}

static kiln_status add_buffer(rewriting *self, kiln_dtype dtype, int64_t size,
                              kiln_operand *operand) {
    kiln_program *program = self->emission->program;
    int slot =
        kiln_program_add_slot(program, program->slots[self->expression.operands[0].slot].device,
                              dtype, (size_t)size * kiln_dtype_size(dtype));
    *operand = (kiln_operand){-1, slot, dtype, size, true};
    return slot < 0 ? KILN_E_NOMEM : KILN_OK;
}

static void add_store(kiln_expression *expression, kiln_operand buffer, kiln_store store) {
    buffer.written = true;
    store.operand = kiln_expression_add_operand(expression, buffer);
    expression->stores[expression->store_count++] = store;
}

/* Adds those of the group's variables that are in `only` to a dense index of `*size` elements. */
static kiln_index lay_out(kiln_indices *indices, kiln_index index, const kiln_group *group,
                          kiln_variable_set only, int64_t *size) {
    for (int i = 0; i < group->count; i++) {
        int variable = group->variables[i];
        if (!(only & kiln_variable_bit(variable))) continue;
        index = kiln_index_add(indices, index, kiln_index_variable(indices, variable), *size);
        *size *= indices->variables[variable].size;
    }
    return index;
}

static const kiln_slide *slide_of(const kiln_factor *factor, int variable) {
    for (const kiln_slide *slide = factor->slides.items;
         slide < factor->slides.items + factor->slides.count; slide++)
        if (slide->pixel == variable || slide->tap == variable) return slide;
    return NULL;
}

/* As lay_out(), but a pixel and its tap share an axis. */
static kiln_index lay_out_factor(kiln_indices *indices, kiln_index index, const kiln_group *group,
                                 const kiln_factor *factor, kiln_variable_set only, int64_t *size) {
    for (int i = 0; i < group->count; i++) {
        const kiln_slide *slide = slide_of(factor, group->variables[i]);
        if (!slide) {
            index = lay_out(indices, index, &(kiln_group){1, {group->variables[i]}}, only, size);
        } else if (slide->pixel == group->variables[i]) {
            index = kiln_index_add(indices, index, kiln_index_variable(indices, slide->pixel),
                                   *size * slide->step);
            index = kiln_index_add(indices, index, kiln_index_variable(indices, slide->tap),
                                   *size * slide->dilation);
            *size *= kiln_slide_length(indices, slide);
        }
    }
    return index;
}

static const kiln_group *line_of(const kiln_plan *plan, int side) {
    return &plan->groups[kiln_factor_is_packed_along_k(plan, side) ? KILN_ROLE_K
                                                                   : KILN_ROLE_ROWS + side];
}

static int64_t element_bytes(const kiln_plan *plan, int side) {
    return (int64_t)kiln_dtype_size(plan->expression->terms[plan->factors[side].term].dtype);
}

/* The sizes of a line's variables. */
typedef struct line_sizes {
    int64_t of[KILN_MAX_VARIABLES];
} line_sizes;

/* TMA is slow to fill the end of a box with zeros, so an image's channels are padded to whole
 * steps of a product. All but the last variable grow only if the other factor's grow too. */
static line_sizes padded_sizes(const rewriting *self, int side) {
    const kiln_group *line = line_of(&self->plan, side);
    int64_t granule = kiln_most(8, (self->pads_both ? STEP_BYTES : VECTOR_BYTES) /
                                       element_bytes(&self->plan, side)),
            run = 1;
    line_sizes sizes = {0};
    for (int i = 0; i < line->count; i++) {
        int64_t size = self->expression.indices.variables[line->variables[i]].size;
        if (i + 1 == line->count)
            size = kiln_round_up(size, granule / kiln_gcd(run, granule));
        else if (self->pads_both && size < granule)
            size = kiln_power_of_two_above(size);
        run *= sizes.of[i] = size;
    }
    return sizes;
}

/* Gives those that it had. */
static line_sizes resize_line(kiln_indices *indices, const kiln_group *line, line_sizes sizes) {
    line_sizes old = {0};
    for (int i = 0; i < line->count; i++) {
        old.of[i] = indices->variables[line->variables[i]].size;
        indices->variables[line->variables[i]].size = sizes.of[i];
    }
    return old;
}

/* Has the helper write zeros to the padding, so that both kernels move whole vectors. */
static void fill_padding(const rewriting *self, int side, kiln_expression *helper) {
    const kiln_group *line = line_of(&self->plan, side);
    line_sizes given = resize_line(&helper->indices, line, padded_sizes(self, side));
    kiln_term_id count = (kiln_term_id)helper->term_count, value = helper->stores->value, all = 0;
    for (int i = 0; i < line->count; i++) {
        int variable = line->variables[i];
        kiln_term_id is_given = kiln_term_within(
            helper, 0, kiln_index_variable(&helper->indices, variable), given.of[i], false);
        all = kiln_term_both(helper, all, is_given);
        for (kiln_term_id id = 1; id < count && is_given; id++) {
            const kiln_term *load = &helper->terms[id];
            if ((load->kind != KILN_TERM_LOAD && load->kind != KILN_TERM_DEQUANTIZE) ||
                !(load->variables >> variable & 1))
                continue;
            kiln_term_id mask = kiln_term_both(helper, load->args[0], is_given);
            helper->terms[id].args[0] = mask;
        }
    }
    kiln_dtype dtype = helper->terms[value].dtype;
    if (all && (helper->terms[value].kind != KILN_TERM_LOAD ||
                line->set & ~helper->terms[value].variables))
        helper->stores->value = kiln_term_apply(helper, KILN_OP_SELECT, dtype, all, value,
                                                kiln_term_constant(helper, dtype, 0));
}

static bool pads_channels(const rewriting *self, int side) {
    return self->pads_both || self->plan.factors[side].slides.count;
}

/* Each line starts afresh. */
static kiln_index packed_index(rewriting *self, int side, kiln_variable_set variables,
                               int64_t *size) {
    const kiln_factor *factor = &self->plan.factors[side];
    bool along_k = kiln_factor_is_packed_along_k(&self->plan, side);
    const kiln_role roles[] = {along_k ? KILN_ROLE_K : KILN_ROLE_ROWS + side,
                               along_k ? KILN_ROLE_ROWS + side : KILN_ROLE_K, KILN_ROLE_STEPS,
                               KILN_ROLE_OUTER};
    kiln_index index = 0;
    *size = 1;
    kiln_indices *indices = &self->expression.indices;
    const kiln_group *padded =
        pads_channels(self, side) ? line_of(&self->plan, side) : &(kiln_group){0};
    line_sizes given = resize_line(indices, padded, padded_sizes(self, side));
    for (size_t i = 0; i < KILN_LENGTH(roles); i++) {
        index = lay_out_factor(indices, index, &self->plan.groups[roles[i]], factor,
                               variables | padded->set, size);
        if (!i && !padded->count)
            *size = kiln_round_up(
                *size, *size > LONG_LINE
                           ? LONG_LINE
                           : kiln_most(8, VECTOR_BYTES / element_bytes(&self->plan, side)));
    }
    resize_line(indices, padded, given);
    return index;
}

/* Makes one variable of each slide run over all its positions, with the other at 0. Every index
 * keeps its range. */
static void fold_slides(kiln_expression *helper, const kiln_slides *slides) {
    for (const kiln_slide *slide = slides->items; slide < slides->items + slides->count; slide++) {
        int runs = slide->dilation == 1 ? slide->tap : slide->pixel,
            rests = slide->tap + slide->pixel - runs;
        helper->indices.variables[runs].size = kiln_slide_length(&helper->indices, slide);
        helper->indices.variables[rests].size = 1;
        helper->kept &= ~kiln_variable_bit(rests);
    }
}

static kiln_status pack(rewriting *self, int side) {
    kiln_expression *expression = &self->expression, helper;
    kiln_term_id id = self->plan.factors[side].term;
    kiln_variable_set variables = expression->terms[id].variables | expression->reduced;
    int64_t size;
    kiln_index index = packed_index(self, side, variables, &size);
    kiln_operand packed;
    KILN_TRY(add_buffer(self, expression->terms[id].dtype, size, &packed));
    kiln_status status = kiln_expression_clone(&helper, expression);
    if (status == KILN_OK) {
        helper.helper = "pack";
        helper.store_count = 0;
        helper.scatter.may_collide = false;
        add_store(&helper, packed, (kiln_store){.value = id, .index = index});
        helper.kept = variables;
        helper.reduced = 0;
        fold_slides(&helper, &self->plan.factors[side].slides);
        if (pads_channels(self, side)) fill_padding(self, side, &helper);
        status = add_helper(self, (kiln_kernel_request){&helper});
    }
    kiln_expression_free(&helper);
    KILN_TRY(status);
    int operand = kiln_expression_add_operand(expression, packed);
    expression->terms[id] = (kiln_term){KILN_TERM_LOAD, .dtype = packed.dtype, .index = index,
                                        .value = (uint64_t)operand, .variables = variables};
    KILN_TRY(expression->indices.status);
    return kiln_plan_review(&self->plan, expression);
}

/* Each token starts a cache line, and an odd number of lines keeps them out of one set. */
static int64_t padded_words(int64_t words) {
    enum { LINE = 16 };
    return LINE * (kiln_divide_up(words, LINE) | 1);
}

/* A buffer that a helper writes in elements of `dtype`, and the product reads in words. */
static kiln_status add_passed_buffer(rewriting *self, kiln_dtype dtype, int64_t words, int *read,
                                     int *written) {
    kiln_operand buffer;
    KILN_TRY(add_buffer(self, dtype == KILN_F32 ? dtype : KILN_U32, words, &buffer));
    *read = kiln_expression_add_operand(&self->expression, buffer);
    buffer.dtype = dtype;
    buffer.written = true;
    *written = kiln_expression_add_operand(&self->expression, buffer);
    return self->expression.indices.status;
}

/* The helper has an instance for each token, whatever part its variables play in the product. */
static kiln_status round_activations(rewriting *self, kiln_block_product *product) {
    kiln_expression *expression = &self->expression;
    kiln_rounding how = kiln_rounding_for(expression, product->term);
    kiln_plan helper = self->plan;
    kiln_group *tokens = &helper.groups[KILN_ROLE_OUTER];
    *tokens = helper.groups[KILN_ROLE_ROWS];
    const kiln_group *outer = &self->plan.groups[KILN_ROLE_OUTER];
    for (int i = 0; i < outer->count; i++)
        if (expression->terms[how.activations].variables & kiln_variable_bit(outer->variables[i]))
            kiln_group_append(&helper, tokens, outer->variables[i]);
    helper.groups[KILN_ROLE_ROWS] = helper.groups[KILN_ROLE_COLUMNS] =
        (kiln_group){.size = 1, .is_straight = true};
    int64_t count = 1, k = kiln_plan_size(&helper, KILN_ROLE_K);
    product->token = lay_out(&expression->indices, 0, tokens, tokens->set, &count);
    product->code_words = padded_words(k / 4);
    product->scale_words = padded_words(2 * k / how.group);
    *helper.products = *product;
    KILN_TRY(add_passed_buffer(self, kiln_target_is_gpu(helper.target) ? KILN_U32 : KILN_U8,
                               count * product->code_words, &product->codes,
                               &helper.products->codes));
    KILN_TRY(add_passed_buffer(self, KILN_F32, count * product->scale_words, &product->scales,
                               &helper.products->scales));
    KILN_TRY(kiln_plan_review(&self->plan, expression));
    helper.kind = KILN_PLAN_ROUNDING;
    helper.usage = self->plan.usage;
    helper.work = (kiln_work){(uint64_t)(8 * count * k), (uint64_t)(5 * count * k)};
    kiln_tiling tiling = kiln_rounding_tiling(&helper);
    return kiln_emit_kernel(self->emission->program, &helper, &tiling, self->emission->sizing);
}

/* A sum that is cut in two. The first kernel keeps the variables of `own`, and the second, `rest`,
 * reduces over those and the splits. */
typedef struct division {
    kiln_expression rest;
    const kiln_group *own;
    int splits, split_variable;
} division;

/* Has the first kernel store the term in parts, and gives the load of a part in the second. */
static kiln_term_id pass_on(rewriting *self, division *d, kiln_term_id term) {
    kiln_expression *expression = &self->expression;
    kiln_variable_set variables = expression->terms[term].variables;
    kiln_index indices[2];
    int64_t size;
    for (int second = 0; second < 2; second++) {
        kiln_indices *table = second ? &d->rest.indices : &expression->indices;
        size = 1;
        indices[second] = lay_out(table, 0, d->own, d->own->set, &size);
        for (int role = KILN_ROLE_COLUMNS; role >= KILN_ROLE_OUTER; role--)
            indices[second] =
                lay_out(table, indices[second], &self->plan.groups[role], variables, &size);
        for (int i = 0; i < KILN_MOST_SLIDES && self->plan.winograd.tiles; i++)
            indices[second] = lay_out(
                table, indices[second],
                &(kiln_group){1, {(uint8_t)self->plan.winograd.slides[i].tap}}, variables, &size);
    }
    kiln_operand parts;
    if (add_buffer(self, expression->terms[term].dtype, size * d->splits, &parts) != KILN_OK) {
        d->rest.indices.status = KILN_E_NOMEM;
        return 0;
    }
    add_store(expression, parts,
              (kiln_store){.value = term, .index = indices[0], .is_partial = true});
    kiln_index index =
        kiln_index_add(&d->rest.indices, indices[1],
                       kiln_index_variable(&d->rest.indices, d->split_variable), size);
    int operand = kiln_expression_add_operand(&d->rest, parts);
    return kiln_term_load(&d->rest, operand, index, 0);
}

static kiln_term_id over_splits(kiln_expression *rest, kiln_op op, kiln_term_id body) {
    const kiln_term *own = &rest->terms[body];
    return kiln_expression_add(
        rest,
        (kiln_term){
            KILN_TERM_REDUCE, op, own->dtype, {body}, .variables = own->variables & rest->kept});
}

/* Each split has the attention over its own keys, and their log-sum-exp. The whole is the mean of
 * those results, weighted by the softmax of the log-sum-exps. */
static void merge_attention(rewriting *self, division *d, kiln_term_id id) {
    kiln_expression *rest = &d->rest;
    kiln_term whole = self->expression.terms[id];
    kiln_dtype dtype = whole.dtype;
    kiln_term second = {KILN_TERM_LOG_SUM_EXP,
                        .dtype = dtype,
                        {id},
                        .variables = whole.variables & ~rest->attention.width};
    kiln_term_id own = kiln_expression_add(&self->expression, second), part = pass_on(self, d, id),
                 size = own ? pass_on(self, d, own) : 0;
    self->expression.attention.options.masked_rows = KILN_MASKED_ROWS_ZERO;

    kiln_term_id zero = kiln_term_constant(rest, dtype, 0),
                 top = over_splits(rest, KILN_OP_MAX, size);
    kiln_term_id is_masked =
        kiln_term_apply(rest, KILN_OP_EQ, KILN_BOOL, top,
                        kiln_term_constant(rest, dtype, kiln_bits_lowest(dtype)), 0);
    kiln_term_id shift = kiln_term_apply(rest, KILN_OP_SELECT, dtype, is_masked, zero, top);
    kiln_term_id weight = kiln_term_apply(
        rest, KILN_OP_EXP, dtype, kiln_term_apply(rest, KILN_OP_SUB, dtype, size, shift, 0), 0, 0);
    kiln_term_id total = over_splits(rest, KILN_OP_ADD, weight);
    kiln_term_id sum =
        over_splits(rest, KILN_OP_ADD, kiln_term_apply(rest, KILN_OP_MUL, dtype, weight, part, 0));
    kiln_term_id result = kiln_term_apply(rest, KILN_OP_DIV, dtype, sum, total, 0);
    kiln_masked_rows masked_rows = rest->attention.options.masked_rows;
    if (masked_rows != KILN_MASKED_ROWS_NAN) {
        kiln_term_id stays =
            kiln_term_apply(rest, masked_rows == KILN_MASKED_ROWS_ZERO ? KILN_OP_NE : KILN_OP_LT,
                            KILN_BOOL, zero, total, 0);
        result = kiln_term_apply(rest, KILN_OP_SELECT, dtype, stays, result, zero);
    }
    kiln_term_id log_sum_exp = kiln_term_apply(
        rest, KILN_OP_ADD, dtype, shift, kiln_term_apply(rest, KILN_OP_LOG, dtype, total, 0, 0), 0);
    rest->terms[id] = rest->terms[result];
    for (size_t i = 1; i < rest->term_count; i++)
        if (rest->terms[i].kind == KILN_TERM_LOG_SUM_EXP) rest->terms[i] = rest->terms[log_sum_exp];
    memset(&rest->attention, 0, sizeof rest->attention);
}

/* The first kernel takes the reductions and the stores along K, and the second all else. */
static kiln_status divide_sum(rewriting *self, division *d) {
    kiln_expression *expression = &self->expression, *rest = &d->rest;
    KILN_TRY(kiln_expression_clone(rest, expression));
    rest->helper = "finish_splits";
    d->split_variable = kiln_indices_add_variable(&rest->indices, d->splits);
    rest->reduced = d->own->set | kiln_variable_parts(&rest->indices, d->split_variable);
    int count = expression->store_count;
    expression->store_count = rest->store_count = 0;
    for (int i = 0; i < count; i++) {
        kiln_store store = rest->stores[i];
        kiln_expression *owner = kiln_store_is_along_k(expression, &store) ? expression : rest;
        owner->stores[owner->store_count++] = store;
    }
    expression->scatter.may_collide = false;
    for (kiln_term_id id = 1; id <= self->plan.reduction; id++) {
        if (!self->plan.usage.terms[id] || !kiln_term_reduces(&expression->terms[id])) continue;
        if (expression->terms[id].kind == KILN_TERM_ATTENTION) {
            merge_attention(self, d, id);
            continue;
        }
        kiln_term_id part = pass_on(self, d, id);
        kiln_term *sum = &rest->terms[id];
        *sum = (kiln_term){sum->kind, sum->op, sum->dtype, {part}, .variables = sum->variables};
        expression->terms[id].variables |= d->own->set;
    }
    expression->kept |= d->own->set;
    expression->reduced &= ~d->own->set;
    KILN_TRY(expression->indices.status);
    return rest->indices.status;
}

static kiln_status clear_buffer(const rewriting *self, kiln_operand buffer) {
    kiln_expression fill = {0};
    int variable = kiln_indices_add_variable(&fill.indices, buffer.size);
    kiln_status status = kiln_expression_restart(&fill);
    if (status == KILN_OK) {
        fill.kept = kiln_variable_bit(variable);
        add_store(&fill, buffer,
                  (kiln_store){.value = kiln_term_constant(&fill, buffer.dtype, 0),
                               .index = kiln_index_variable(&fill.indices, variable)});
        status = add_helper(self, (kiln_kernel_request){&fill});
    }
    kiln_expression_free(&fill);
    return status;
}

/* The same tiles, with the scan as a reduction whose parts are all that is stored. */
static kiln_status reduce_splits(const rewriting *scan, const kiln_tiling *tiling,
                                 kiln_operand totals) {
    rewriting self = {scan->emission};
    kiln_status status = begin(&self, &scan->plan);
    kiln_expression *expression = &self.expression;
    if (status == KILN_OK) {
        kiln_term *sum = &expression->terms[self.plan.reduction];
        *sum = (kiln_term){
            KILN_TERM_REDUCE, sum->op, sum->dtype, {sum->args[0]}, .variables = expression->kept};
        expression->store_count = 0;
        add_store(expression, totals,
                  (kiln_store){.value = self.plan.reduction,
                               .index = expression->scan.line,
                               .is_partial = true});
        expression->scan.totals = expression->stores->operand;
        self.plan.kind = KILN_PLAN_REDUCE;
        status = expression->indices.status;
    }
    if (status == KILN_OK) status = kiln_plan_review(&self.plan, expression);
    if (status == KILN_OK)
        status =
            kiln_emit_kernel(scan->emission->program, &self.plan, tiling, scan->emission->sizing);
    end(&self);
    return status;
}

static kiln_status prepare_split_scan(rewriting *self, const kiln_tiling *tiling) {
    kiln_expression *expression = &self->expression;
    kiln_dtype dtype = expression->terms[self->plan.reduction].dtype;
    int64_t lines = 1;
    expression->scan.line = 0;
    for (int role = KILN_ROLE_COLUMNS; role >= KILN_ROLE_OUTER; role--)
        expression->scan.line = lay_out(&expression->indices, expression->scan.line,
                                        &self->plan.groups[role], expression->kept, &lines);
    bool looks_back = kiln_plan_looks_back(&self->plan);
    int64_t count = lines * tiling->splits;
    kiln_operand totals;
    KILN_TRY(looks_back
                 ? add_buffer(self, KILN_U64,
                              KILN_SCAN_HEADER_WORDS + count * kiln_scan_words(dtype), &totals)
                 : add_buffer(self, dtype, count, &totals));
    KILN_TRY(looks_back ? clear_buffer(self, totals) : reduce_splits(self, tiling, totals));
    totals.written = looks_back;
    expression->scan.totals = kiln_expression_add_operand(expression, totals);
    KILN_TRY(expression->indices.status);
    return kiln_plan_review(&self->plan, expression);
}

static kiln_status transform_filters(rewriting *self, const kiln_tiling *tiling) {
    int64_t size = kiln_winograd_filter_size(&self->plan, tiling);
    int written;
    KILN_TRY(add_passed_buffer(self, KILN_F32, size, &self->plan.winograd.filters, &written));
    kiln_plan helper = self->plan;
    helper.kind = KILN_PLAN_FILTERS;
    helper.winograd.filters = written;
    helper.work = (kiln_work){(uint64_t)(4 * size), (uint64_t)(size / 16 * 25 * 4)};
    return kiln_emit_kernel(self->emission->program, &helper, tiling, self->emission->sizing);
}

static kiln_status emit_rewritten(rewriting *self, const kiln_tiling *tiling) {
    /* A witness may be too small for the method, and is then rehearsed with the direct sum. */
    bool by_winograd = tiling->winograd && kiln_plan_winograd(&self->plan);
    /* A filter's gradient comes one tap at a time, so a second kernel stores it in order. */
    bool has_parts = tiling->splits > 1 || (by_winograd && kiln_winograd_is_gradient(&self->plan));
    if (by_winograd && !has_parts) KILN_TRY(transform_filters(self, tiling));
    for (int i = 0; i < self->plan.product_count; i++)
        if (self->plan.products[i].rounds_like == i)
            KILN_TRY(round_activations(self, &self->plan.products[i]));
    self->pads_both = kiln_tiling_pads_both(&self->plan, tiling);
    for (int side = 0; side < 2 && !self->plan.product_count; side++)
        if (tiling->packs >> side & 1) KILN_TRY(pack(self, side));
    if (self->pads_both) { /* the sum may take in the zeros too */
        resize_line(&self->expression.indices, line_of(&self->plan, 0), padded_sizes(self, 0));
        KILN_TRY(kiln_plan_review(&self->plan, &self->expression));
    }
    const kiln_emission *emission = self->emission;
    bool is_scan = self->plan.kind == KILN_PLAN_SCAN;
    if (is_scan) KILN_TRY(prepare_split_scan(self, tiling));
    if (!has_parts || is_scan)
        return kiln_emit_kernel(emission->program, &self->plan, tiling, emission->sizing);
    division d = {.own = &(kiln_group){0}, tiling->splits};
    kiln_status status = divide_sum(self, &d);
    if (status == KILN_OK) status = kiln_plan_review(&self->plan, &self->expression);
    if (status == KILN_OK)
        status = kiln_emit_kernel(emission->program, &self->plan, tiling, emission->sizing);
    if (status == KILN_OK && d.rest.store_count)
        status = add_helper(self, (kiln_kernel_request){&d.rest});
    kiln_expression_free(&d.rest);
    return status;
}

kiln_status kiln_emit_with_helpers(const kiln_emission *emission, const kiln_plan *plan,
                                   const kiln_tiling *tiling) {
    if (!tiling->packs && !tiling->winograd &&
        (tiling->splits == 1 || plan->kind == KILN_PLAN_SCATTER))
        return kiln_emit_kernel(emission->program, plan, tiling, emission->sizing);
    rewriting self = {emission};
    kiln_status status = begin(&self, plan);
    if (status == KILN_OK) status = emit_rewritten(&self, tiling);
    end(&self);
    return status;
}

kiln_status kiln_emit_in_two_stages(const kiln_emission *emission, const kiln_plan *plan,
                                    const kiln_kernel_request *request) {
    rewriting self = {emission};
    division d = {.own = &plan->short_run, 1};
    kiln_status status = begin(&self, plan);
    if (status == KILN_OK) status = divide_sum(&self, &d);
    if (status == KILN_OK)
        status =
            add_helper(&self, (kiln_kernel_request){&self.expression, .tunable = request->tunable,
                                                    request->scalars});
    if (status == KILN_OK) status = add_helper(&self, (kiln_kernel_request){&d.rest});
    kiln_expression_free(&d.rest);
    end(&self);
    return status;
}

kiln_status kiln_give_own_slots(kiln_program *program, kiln_device *device,
                                kiln_expression *expression) {
    int inputs = 0, outputs = 0;
    for (size_t i = 0; i < expression->operand_count; i++) {
        kiln_operand *operand = &expression->operands[i];
        operand->slot =
            kiln_program_add_slot(program, device, operand->dtype,
                                  (size_t)operand->size * kiln_dtype_size(operand->dtype));
        if (operand->slot < 0) return KILN_E_NOMEM;
        if (operand->written)
            program->slots[i].output = outputs++;
        else
            program->slots[i].input = inputs++;
    }
    return KILN_OK;
}

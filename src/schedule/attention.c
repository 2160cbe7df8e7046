/* Finding attention among the jobs. */
#include "schedule/attention.h"

#include "base/error.h"
#include "runtime/preferences.h"

#include <stdlib.h>

enum { FEWEST_KEYS = 8, LARGEST_HEAD = 256, LARGEST_GPU_HEAD = 128, MOST_OPERANDS = 16 };

static bool is_applied(const kiln_term *term, kiln_op op) {
    return term->kind == KILN_TERM_APPLY && term->op == op;
}

static bool is_fold_of(const kiln_term *term, kiln_op op, kiln_term_id body) {
    return term->kind == KILN_TERM_REDUCE && term->op == op && term->args[0] == body;
}

static bool is_number(const kiln_term *term, double value) {
    return term->kind == KILN_TERM_CONSTANT &&
           kiln_bits_to_double(term->dtype, term->value) == value;
}

static kiln_term_id before_rounding(const kiln_term *terms, kiln_term_id id) {
    while (is_applied(&terms[id], KILN_OP_CAST) && kiln_dtype_is_float(terms[id].dtype) &&
           kiln_dtype_is_float(terms[terms[id].args[0]].dtype))
        id = terms[id].args[0];
    return id;
}

/* The `x` of `where(isnan(x), 0, x)`, or 0. */
static kiln_term_id without_nan(const kiln_term *terms, kiln_term_id id) {
    const kiln_term *choice = &terms[id], *test = &terms[choice->args[0]];
    return is_applied(choice, KILN_OP_SELECT) && is_number(&terms[choice->args[1]], 0) &&
                   is_applied(test, KILN_OP_NE) && test->args[0] == test->args[1] &&
                   test->args[0] == choice->args[2]
               ? before_rounding(terms, choice->args[2])
               : 0;
}

/* The `x` of a float32 `exp(x - max(x)) / sum(exp(x - max(x)))`, or 0. */
static kiln_term_id find_logits(const kiln_expression *expression, bool *zeroes_nan) {
    const kiln_term *terms = expression->terms;
    kiln_term_id id = before_rounding(terms, expression->value), guarded = without_nan(terms, id);
    *zeroes_nan = guarded;
    const kiln_term *ratio = &terms[guarded ? guarded : id], *total = &terms[ratio->args[1]];
    if (is_applied(ratio, KILN_OP_MUL) && is_applied(total, KILN_OP_DIV) &&
        is_number(&terms[total->args[0]], 1))
        total = &terms[total->args[1]];
    else if (!is_applied(ratio, KILN_OP_DIV))
        return 0;
    const kiln_term *power = &terms[ratio->args[0]], *shifted = &terms[power->args[0]];
    return ratio->dtype == KILN_F32 && is_fold_of(total, KILN_OP_ADD, ratio->args[0]) &&
                   is_applied(power, KILN_OP_EXP) && is_applied(shifted, KILN_OP_SUB) &&
                   is_fold_of(&terms[shifted->args[1]], KILN_OP_MAX, shifted->args[0])
               ? shifted->args[0]
               : 0;
}

/* The one load of the item, if it has no mask; or 0. */
static kiln_term_id sole_load(const kiln_expression *expression, int item) {
    kiln_term_id found = 0;
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *term = &expression->terms[i];
        if (term->kind != KILN_TERM_LOAD || expression->operands[term->value].item != item)
            continue;
        if (found || term->args[0]) return 0;
        found = (kiln_term_id)i;
    }
    return found;
}

/* Whether the index counts through `keys`, then the rows, then the outer variables. */
static bool is_dense(const kiln_plan *plan, kiln_index index, kiln_role keys) {
    const kiln_indices *indices = &plan->expression->indices;
    const kiln_role roles[] = {keys, KILN_ROLE_ROWS, KILN_ROLE_OUTER};
    int64_t stride = 1;
    for (size_t k = 0; k < KILN_LENGTH(roles); k++)
        for (int i = 0; i < plan->groups[roles[k]].count; i++) {
            int variable = plan->groups[roles[k]].variables[i];
            if (kiln_index_stride(indices, index, variable) != stride) return false;
            stride *= indices->variables[variable].size;
        }
    return !indices->sums[index].constant && !indices->sums[index].non_affine;
}

/* Makes a group of all the variables, in the order in which they are stored from `stride` on. */
static bool regroup(kiln_plan *plan, kiln_role role, kiln_variable_set all, int64_t stride) {
    const kiln_indices *indices = &plan->expression->indices;
    kiln_group *group = &plan->groups[role];
    for (kiln_variable_set rest = all; rest;) {
        int variable = __builtin_ctzll(rest);
        rest &= rest - 1;
        if (kiln_index_stride(indices, plan->expression->index, variable) != stride * group->size)
            continue;
        group->variables[group->count++] = (uint8_t)variable;
        group->set |= kiln_variable_bit(variable);
        group->size *= indices->variables[variable].size;
        rest = all & ~group->set;
    }
    return group->set == all;
}

static bool is_small_product(const kiln_plan *plan, kiln_role head) {
    return plan->kind == KILN_PLAN_CONTRACTION && !plan->has_panels &&
           !kiln_plan_sums_by_tiles(plan) && !plan->expression->mask &&
           plan->expression->terms[plan->reduction].dtype == KILN_F32 &&
           kiln_plan_size(plan, head) <=
               (kiln_target_is_gpu(plan->target) ? LARGEST_GPU_HEAD : LARGEST_HEAD);
}

static bool lines_up(kiln_attention *self, kiln_term_id weights) {
    const kiln_plan *scores = &self->plans[KILN_SCORES], *mixture = &self->plans[KILN_MIXTURE];
    kiln_plan *softmax = &self->plans[KILN_SOFTMAX];
    const kiln_expression *expression = softmax->expression;
    int64_t keys = kiln_plan_size(scores, KILN_ROLE_COLUMNS);
    for (int role = 0; role < KILN_ROLE_COUNT; role++)
        softmax->groups[role] = (kiln_group){.size = 1};
    return keys >= FEWEST_KEYS && is_small_product(scores, KILN_ROLE_K) &&
           is_small_product(mixture, KILN_ROLE_COLUMNS) && softmax->reduction_count == 2 &&
           mixture->factors[0].term == weights &&
           expression->terms[self->scores].index == expression->index &&
           regroup(softmax, KILN_ROLE_K, expression->reduced, 1) &&
           regroup(softmax, KILN_ROLE_COLUMNS, expression->kept, keys) &&
           kiln_plan_size(softmax, KILN_ROLE_K) == keys &&
           kiln_plan_size(mixture, KILN_ROLE_K) == keys &&
           kiln_plan_size(mixture, KILN_ROLE_ROWS) == kiln_plan_size(scores, KILN_ROLE_ROWS) &&
           kiln_plan_size(mixture, KILN_ROLE_OUTER) == kiln_plan_size(scores, KILN_ROLE_OUTER) &&
           kiln_plan_outputs(softmax) * keys == kiln_plan_outputs(scores) &&
           is_dense(scores, scores->expression->index, KILN_ROLE_COLUMNS) &&
           is_dense(mixture, mixture->expression->terms[weights].index, KILN_ROLE_K);
}

typedef struct item_use {
    kiln_job *writer, *reader; /* the writer only if it is the one expression of the item itself */
    int reader_count;
} item_use;

typedef struct finder {
    const kiln_snapshot *snapshot;
    kiln_fusion *fusion;
    item_use *uses;
} finder;

static bool passes_between_two(const finder *self, int item) {
    return self->uses[item].writer && self->uses[item].reader_count == 1 &&
           !self->fusion->standings[item].needs_memory && !self->uses[item].writer->attention;
}

static kiln_status plan_stages(const finder *self, kiln_job *const *jobs, kiln_attention *attention,
                               bool *fits) {
    kiln_device *device = kiln_item_device(self->snapshot, jobs[KILN_MIXTURE]->root);
    size_t operands = 0;
    for (int stage = 0; stage < KILN_ATTENTION_STAGES; stage++) {
        operands += jobs[stage]->expression.operand_count;
        KILN_TRY(kiln_expression_clone(&attention->expressions[stage], &jobs[stage]->expression));
        KILN_TRY(kiln_plan_make(&attention->plans[stage], &attention->expressions[stage],
                                &device->target));
    }
    /* A work group that the user has chosen may be too small for its tiles. */
    *fits =
        !kiln_preferred_threads(device) && operands <= MOST_OPERANDS &&
        (int64_t)operands - 2 <= device->limits.max_buffers &&
        lines_up(attention, sole_load(&jobs[KILN_MIXTURE]->expression, jobs[KILN_SOFTMAX]->root));
    return KILN_OK;
}

static kiln_status try_around(finder *self, kiln_job *softmax) {
    kiln_attention found = {0};
    if (!passes_between_two(self, softmax->root) ||
        !(found.logits = find_logits(&softmax->expression, &found.zeroes_nan)))
        return KILN_OK;
    kiln_job *mixture = self->uses[softmax->root].reader;
    for (size_t i = 1; i < softmax->expression.operand_count && !mixture->attention; i++) {
        int item = softmax->expression.operands[i].item;
        if (!passes_between_two(self, item) ||
            !(found.scores = sole_load(&softmax->expression, item)))
            continue;
        kiln_attention *attention = kiln_duplicate(&found, 1, sizeof found);
        bool fits = false;
        kiln_job *jobs[] = {self->uses[item].writer, softmax, mixture};
        kiln_status status = attention ? plan_stages(self, jobs, attention, &fits) : KILN_E_NOMEM;
        if (!fits) {
            kiln_attention_free(attention);
            KILN_TRY(status);
            continue;
        }
        mixture->attention = attention;
        self->fusion->standings[item].stored = self->fusion->standings[softmax->root].stored =
            false;
    }
    return KILN_OK;
}

kiln_status kiln_find_attention(const kiln_snapshot *snapshot, kiln_fusion *fusion) {
    if (fusion->job_count < KILN_ATTENTION_STAGES) return KILN_OK;
    finder self = {snapshot, fusion, kiln_allocate(snapshot->item_count, sizeof(item_use))};
    if (!self.uses) return KILN_E_NOMEM;
    kiln_job *end = fusion->jobs + fusion->job_count;
    for (kiln_job *job = fusion->jobs; job < end; job++) {
        if (kiln_job_top(snapshot, job) == job->root) self.uses[job->root].writer = job;
        for (size_t i = 1; i < job->expression.operand_count; i++) {
            self.uses[job->expression.operands[i].item].reader = job;
            self.uses[job->expression.operands[i].item].reader_count++;
        }
    }
    kiln_status status = KILN_OK;
    /* From the first to run, so that the result of one is never taken for the scores of another. */
    for (kiln_job *job = end; job-- > fusion->jobs && status == KILN_OK;)
        status = try_around(&self, job);
    fusion->job_count = 0;
    for (kiln_job *job = fusion->jobs; job < end; job++) {
        if (fusion->standings[job->root].stored)
            fusion->jobs[fusion->job_count++] = *job;
        else
            kiln_expression_free(&job->expression);
    }
    free(self.uses);
    return status;
}

void kiln_attention_free(kiln_attention *attention) {
    for (int stage = 0; attention && stage < KILN_ATTENTION_STAGES; stage++) {
        kiln_plan_free(&attention->plans[stage]);
        kiln_expression_free(&attention->expressions[stage]);
    }
    free(attention);
}

/* Choosing a tiling, and rewriting an expression for the helpers that the tiling asks for. */
#include "kernelgen/kernels.h"

#include "base/error.h"
#include "base/integers.h"
#include "kernelgen/emit.h"
#include "runtime/preferences.h"
#include "runtime/tuner.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(kiln_tiling) <= sizeof(kiln_choice), "a choice holds a tiling");

/* An expression that is being rewritten, with its plan. */
typedef struct rewriting {
    kiln_program *program;
    kiln_expression expression;
    kiln_plan plan;
    bool specialized;
} rewriting;

static kiln_status add_helper(rewriting *self, const kiln_expression *expression) {
    kiln_kernel_request request = {expression, self->specialized};
    return expression->indices.status ? expression->indices.status
                                      : kiln_add_kernels(self->program, &request);
}

static kiln_status add_buffer(rewriting *self, kiln_dtype dtype, int64_t size,
                              kiln_operand *operand) {
    kiln_device *device = self->program->slots[self->expression.operands[0].slot].device;
    int slot =
        kiln_program_add_slot(self->program, device, dtype, (size_t)size * kiln_dtype_size(dtype));
    *operand = (kiln_operand){-1, slot, dtype, size, true};
    return slot < 0 ? KILN_E_NOMEM : KILN_OK;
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

/* The copy starts each line afresh. A GPU's mostly keeps the direction in which the factor is
 * contiguous, and a CPU's lies along the k. */
static kiln_index packed_place(rewriting *self, int side, kiln_variable_set variables,
                               int64_t *size) {
    enum { LINE = 64 };
    const kiln_group *groups = self->plan.groups, *own = &groups[KILN_ROLE_ROWS + side];
    const kiln_group *k = &groups[KILN_ROLE_K];
    const kiln_factor *factor = &self->plan.factors[side];
    bool along_k = !kiln_target_is_gpu(self->plan.target) ||
                   (factor->k_run > factor->own_run && factor->is_matrix &&
                    !kiln_factor_is_packed_transposed(&self->plan, side));
    kiln_indices *indices = &self->expression.indices;
    *size = 1;
    kiln_index place = lay_out(indices, 0, along_k ? k : own, variables, size);
    *size = kiln_round_up(*size, *size > LINE ? LINE : 8);
    place = lay_out(indices, place, along_k ? own : k, variables, size);
    return lay_out(indices, place, &groups[KILN_ROLE_OUTER], variables, size);
}

static kiln_status pack(rewriting *self, int side) {
    kiln_expression *expression = &self->expression, helper;
    kiln_term_id id = self->plan.factors[side].term;
    kiln_variable_set variables = expression->terms[id].variables | expression->reduced;
    int64_t size;
    kiln_index place = packed_place(self, side, variables, &size);
    kiln_operand packed;
    KILN_TRY(add_buffer(self, expression->terms[id].dtype, size, &packed));
    kiln_status status = kiln_expression_clone(&helper, expression);
    if (status == KILN_OK) {
        helper.operands[0] = packed;
        helper.value = id;
        helper.index = place;
        helper.kept = variables;
        helper.reduced = 0;
        status = add_helper(self, &helper);
    }
    kiln_expression_free(&helper);
    KILN_TRY(status);
    int operand = kiln_expression_add_operand(expression, packed);
    expression->terms[id] = (kiln_term){KILN_TERM_LOAD, .dtype = packed.dtype, .index = place,
                                        .value = (uint64_t)operand, .variables = variables};
    KILN_TRY(expression->indices.status);
    return kiln_plan_review(&self->plan, expression);
}

/* Makes the expression store its sum, in parts that the variables of `own` tell apart, and `rest`
 * fold those parts in place of the sum. Splits lie a whole result apart. */
static kiln_status divide_sum(rewriting *self, kiln_expression *rest, const kiln_group *own,
                              int splits) {
    kiln_expression *expression = &self->expression;
    kiln_term_id reduction = self->plan.reduction;
    int64_t size = 1;
    kiln_index place = lay_out(&expression->indices, 0, own, own->set, &size);
    for (int role = KILN_ROLE_COLUMNS; role >= KILN_ROLE_OUTER; role--)
        place =
            lay_out(&expression->indices, place, &self->plan.groups[role], expression->kept, &size);
    kiln_operand parts;
    KILN_TRY(add_buffer(self, expression->terms[reduction].dtype, size * splits, &parts));
    KILN_TRY(kiln_expression_clone(rest, expression));
    expression->operands[0] = parts;
    expression->value = reduction;
    expression->index = place;
    expression->terms[reduction].variables = expression->kept |= own->set;
    expression->reduced &= ~own->set;

    int split = kiln_indices_add_variable(&rest->indices, splits);
    place = kiln_index_add(&rest->indices, place, kiln_index_variable(&rest->indices, split), size);
    int operand = kiln_expression_add_operand(rest, parts);
    kiln_term_id part = operand ? kiln_term_load(rest, operand, place, 0) : 0;
    rest->terms[reduction].args[0] = part;
    rest->reduced = own->set | kiln_variable_parts(&rest->indices, split);
    return rest->indices.status;
}

static kiln_status emit_split(rewriting *self, const kiln_tiling *tiling) {
    kiln_expression rest = {0};
    kiln_status status = divide_sum(self, &rest, &(kiln_group){0}, tiling->splits);
    if (status == KILN_OK) status = kiln_plan_review(&self->plan, &self->expression);
    if (status == KILN_OK)
        status = kiln_emit_kernel(self->program, &self->plan, tiling, self->specialized);
    if (status == KILN_OK) status = add_helper(self, &rest);
    kiln_expression_free(&rest);
    return status;
}

static kiln_status add_in_two_stages(kiln_program *program, const kiln_kernel_request *request,
                                     const kiln_plan *plan) {
    rewriting self = {program, .plan = *plan, request->specialized};
    kiln_expression rest = {0};
    kiln_kernel_request first = *request;
    first.expression = &self.expression;
    kiln_status status = kiln_expression_clone(&self.expression, plan->expression);
    if (status == KILN_OK) status = divide_sum(&self, &rest, &plan->short_run, 1);
    if (status == KILN_OK) status = kiln_add_kernels(program, &first);
    if (status == KILN_OK) status = add_helper(&self, &rest);
    kiln_expression_free(&self.expression);
    kiln_expression_free(&rest);
    return status;
}

static kiln_status rewrite_and_emit(rewriting *self, const kiln_plan *plan,
                                    const kiln_tiling *tiling, bool is_trial) {
    self->plan = *plan;
    self->plan.usage = (kiln_usage){0};
    KILN_TRY(kiln_expression_clone(&self->expression, plan->expression));
    for (size_t i = 0; is_trial && i < self->expression.operand_count; i++)
        self->expression.operands[i].slot = (int)i;
    KILN_TRY(kiln_plan_review(&self->plan, &self->expression));
    for (int side = 0; side < 2; side++)
        if (tiling->packs >> side & 1) KILN_TRY(pack(self, side));
    return tiling->splits > 1
               ? emit_split(self, tiling)
               : kiln_emit_kernel(self->program, &self->plan, tiling, self->specialized);
}

/* In a trial's program, each operand's slot is its own position. */
static kiln_status emit_with_helpers(kiln_program *program, const kiln_plan *plan,
                                     const kiln_tiling *tiling, bool specialized, bool is_trial) {
    if (!tiling->packs && tiling->splits == 1 && !is_trial)
        return kiln_emit_kernel(program, plan, tiling, specialized);
    rewriting self = {program, .specialized = specialized};
    kiln_status status = rewrite_and_emit(&self, plan, tiling, is_trial);
    kiln_plan_free(&self.plan);
    kiln_expression_free(&self.expression);
    return status;
}

typedef struct trial_source {
    const kiln_plan *plan;
    kiln_device *device;
} trial_source;

static kiln_status fill_trial(kiln_program *program, const trial_source *source,
                              const kiln_choice *choice) {
    const kiln_expression *expression = source->plan->expression;
    for (size_t i = 0; i < expression->operand_count; i++) {
        const kiln_operand *operand = &expression->operands[i];
        size_t bytes = (size_t)operand->size * kiln_dtype_size(operand->dtype);
        if (kiln_program_add_slot(program, source->device, operand->dtype, bytes) < 0)
            return KILN_E_NOMEM;
        program->slots[i].input = (int)i - 1;
    }
    program->slots[0].output = 0;
    kiln_tiling tiling;
    memcpy(&tiling, choice, sizeof tiling);
    return emit_with_helpers(program, source->plan, &tiling, true, true);
}

static kiln_program *build_trial(void *source, const kiln_choice *choice) {
    kiln_program *program = kiln_program_create();
    if (!program || fill_trial(program, source, choice) == KILN_OK) return program;
    kiln_program_release(program);
    return NULL;
}

static kiln_short_text describe(const kiln_plan *plan) {
    static const char *const kinds[] = {"map", "reduction", "contraction", "scan"};
    kiln_short_text text;
    (void)snprintf(text.chars, sizeof text.chars, "%s of %" PRId64 " by %" PRId64,
                   kinds[plan->kind], kiln_plan_outputs(plan),
                   kiln_variables_size(&plan->expression->indices, plan->expression->reduced));
    return text;
}

static int position_of(const kiln_tilings *tilings, const kiln_choice *choice) {
    for (int i = 0; i < tilings->count; i++)
        if (memcmp(&tilings->items[i], choice, sizeof(kiln_tiling)) == 0) return i;
    return -1;
}

/* The position of the winner, or -1. A stored one that the model no longer offers is passed over,
 * so that no file can ask for a tiling that is unsafe. */
static kiln_status find_winner(kiln_device *device, const kiln_kernel_request *request,
                               const kiln_plan *plan, const kiln_tilings *tilings, int *winner) {
    kiln_hash key = kiln_expression_hash(plan->expression);
    kiln_choice choice, candidates[KILN_MOST_TILINGS] = {0};
    *winner = kiln_tuner_recall(device, key, &choice) ? position_of(tilings, &choice) : -1;
    if (*winner >= 0 || !kiln_tuner_enabled()) return KILN_OK;
    for (int i = 0; i < tilings->count; i++)
        memcpy(&candidates[i], &tilings->items[i], sizeof(kiln_tiling));
    kiln_short_text name = describe(plan);
    kiln_tuning_task task = {device,
                             key,
                             name.chars,
                             candidates,
                             (size_t)tilings->count,
                             build_trial,
                             &(trial_source){plan, device},
                             NULL,
                             request->scalars};
    KILN_TRY(kiln_tuner_search(&task, &choice));
    *winner = position_of(tilings, &choice);
    return KILN_OK;
}

static kiln_status add_planned(kiln_program *program, const kiln_kernel_request *request,
                               kiln_plan *plan) {
    kiln_device *device = program->slots[request->expression->operands[0].slot].device;
    KILN_TRY(kiln_plan_make(plan, request->expression, &device->target));
    if (plan->short_run.count && kiln_plan_can_split(plan))
        return add_in_two_stages(program, request, plan);
    kiln_tilings tilings;
    kiln_find_tilings(plan, &tilings);
    if (kiln_preferred_threads(device))
        kiln_fit_tilings(plan, &tilings, kiln_preferred_threads(device));
    int winner = -1;
    if (request->tunable && tilings.count > 1 && !device->is_offline)
        KILN_TRY(find_winner(device, request, plan, &tilings, &winner));
    return emit_with_helpers(program, plan, &tilings.items[winner < 0 ? 0 : winner],
                             request->specialized || winner >= 0, false);
}

kiln_status kiln_add_kernels(kiln_program *program, const kiln_kernel_request *request) {
    kiln_plan plan = {0};
    kiln_status status = add_planned(program, request, &plan);
    kiln_plan_free(&plan);
    return status;
}

/* Choosing the plan and the tiling of an expression: anew, or as for earlier sizes. */
#include "kernelgen/kernels.h"

#include "base/error.h"
#include "base/integers.h"
#include "kernelgen/helpers.h"
#include "kernelgen/tuning.h"
#include "kernelgen/winograd.h"
#include "runtime/preferences.h"
#include "runtime/tuner.h"

static bool has_two_stages(const kiln_plan *plan) {
    return plan->short_run.count && kiln_plan_can_split(plan) &&
           !kiln_stores_along_k(plan->expression);
}

static void find_tilings(kiln_device *device, const kiln_plan *plan, kiln_tilings *tilings) {
    kiln_find_tilings(plan, tilings);
    if (kiln_preferred_threads(device) && plan->kind != KILN_PLAN_SCATTER &&
        plan->kind != KILN_PLAN_BLOCKS)
        kiln_fit_tilings(plan, tilings, kiln_preferred_threads(device));
}

static kiln_status add_for_these_sizes(kiln_program *program, kiln_device *device,
                                       const kiln_kernel_request *request, kiln_plan *plan) {
    kiln_emission emission = {program, {request->specialized}};
    KILN_TRY(kiln_plan_make(plan, request->expression, &device->target));
    if (has_two_stages(plan)) return kiln_emit_in_two_stages(&emission, plan, request);
    kiln_tilings tilings;
    find_tilings(device, plan, &tilings);
    int winner = -1;
    if (request->tunable && tilings.count > 1 && !device->is_offline)
        KILN_TRY(kiln_find_winner(device, request, plan, &tilings, &winner));
    emission.sizing.is_fixed |= winner >= 0;
    return kiln_emit_with_helpers(&emission, plan, &tilings.items[winner < 0 ? 0 : winner]);
}

/* A CPU's tiles can shrink at launch, so it takes the tiling that larger sizes would have. */
static kiln_tiling general_tiling(kiln_device *device, const kiln_kernel_request *request,
                                  const kiln_plan *plan) {
    kiln_expression larger = *plan->expression;
    kiln_plan imagined = *plan;
    imagined.expression = &larger;
    int64_t headroom =
        kiln_target_is_gpu(plan->target) ? 1 : kiln_history_headroom(request->history);
    for (kiln_group *group = imagined.groups; group < imagined.groups + KILN_ROLE_COUNT; group++) {
        if (!(group->set & plan->varies) || group->size > INT32_MAX) continue;
        larger.indices.variables[__builtin_ctzll(group->set & plan->varies)].size *= headroom;
        group->size *= headroom;
    }
    kiln_tilings tilings;
    find_tilings(device, &imagined, &tilings);
    int first = 0;
    while (tilings.items[first].winograd && !kiln_suits_winograd(plan)) first++;
    return tilings.items[first];
}

/* The form's tiling at this plan's sizes. False if it cannot serve them. */
static bool resize(const kiln_plan *plan, const kiln_form *form, kiln_tiling *tiling) {
    enum { MOST_PARTS = 1 << 24 };
    *tiling = form->tiling;
    if (plan->kind == KILN_PLAN_SCATTER || plan->kind == KILN_PLAN_BLOCKS) return true;
    kiln_plan regrouped = *plan;
    if (tiling->winograd && !kiln_plan_winograd(&regrouped)) return false;
    if (plan->kind == KILN_PLAN_SCAN) {
        kiln_tiling fresh = *tiling;
        kiln_split_scan(plan, &fresh, kiln_wanted_scan_splits(plan, tiling));
        if (kiln_plan_looks_back(plan)) *tiling = fresh;
        return tiling->splits > 1 || fresh.splits == 1;
    }
    for (int side = 0; side < 2; side++)
        if (tiling->packs >> side & 1 && !kiln_factor_can_be_packed(plan, side)) return false;
    kiln_tiling needed = *tiling;
    kiln_tiling_split(&regrouped, &needed, 1);
    if (needed.splits > tiling->splits ||
        (tiling->splits > 1 && kiln_plan_outputs(plan) > MOST_PARTS / tiling->splits))
        return false;
    if (plan->kind == KILN_PLAN_CONTRACTION && plan->target->language == KILN_LANGUAGE_C &&
        !tiling->winograd)
        kiln_shrink_cpu_tiles(plan, tiling);
    return true;
}

/* The best form so far, or NULL. A GPU compiles another if that would save enough at each run. */
static kiln_form *find_form(kiln_device *device, kiln_kernel_history *earlier,
                            const kiln_plan *plan, kiln_tiling *tiling) {
    enum { WORTH_COMPILING_CYCLES = 20000 };
    bool is_gpu = kiln_target_is_gpu(plan->target);
    kiln_form *best = NULL;
    double least = 0;
    for (kiln_form *form = earlier->forms; form < earlier->forms + earlier->form_count; form++) {
        kiln_tiling own;
        if (!resize(plan, form, &own)) continue;
        double cycles = is_gpu ? kiln_gpu_cycles(plan, &own) : 0;
        if (!best || cycles < least) best = form, least = cycles, *tiling = own;
    }
    if (least <= WORTH_COMPILING_CYCLES) return best;
    kiln_tilings tilings;
    find_tilings(device, plan, &tilings);
    return least > 1.25 * tilings.costs[0] + WORTH_COMPILING_CYCLES ? NULL : best;
}

static kiln_status emit_form(const kiln_emission *emission, const kiln_kernel_request *request,
                             const kiln_plan *plan, const kiln_tiling *tiling) {
    return has_two_stages(plan) ? kiln_emit_in_two_stages(emission, plan, request)
                                : kiln_emit_with_helpers(emission, plan, tiling);
}

/* Emits the witness in a new form, which learns from it which numbers vary. */
static kiln_status rehearse(kiln_device *device, const kiln_kernel_request *request,
                            kiln_form *form) {
    kiln_emission emission = {kiln_program_create(), {.form = form}, true};
    kiln_expression *witness = &request->earlier->witness;
    kiln_plan plan = request->earlier->plan;
    kiln_status status =
        emission.program ? kiln_give_own_slots(emission.program, device, witness) : KILN_E_NOMEM;
    if (status == KILN_OK) status = kiln_plan_review(&plan, witness);
    if (status == KILN_OK) status = emit_form(&emission, request, &plan, &form->tiling);
    kiln_plan_free(&plan);
    kiln_program_release(emission.program);
    return status;
}

static kiln_status add_for_all_sizes(kiln_program *program, kiln_device *device,
                                     const kiln_kernel_request *request, kiln_plan *plan) {
    kiln_kernel_history *earlier = request->earlier;
    if (earlier->form_count) {
        *plan = earlier->plan;
        KILN_TRY(kiln_plan_review(plan, request->expression));
    } else {
        *plan = (kiln_plan){.is_general = true, .varies = earlier->plan.varies};
        KILN_TRY(kiln_plan_make(plan, request->expression, &device->target));
        earlier->plan = *plan;
        earlier->plan.usage = (kiln_usage){0};
    }
    kiln_tiling tiling;
    kiln_form *form = find_form(device, earlier, plan, &tiling);
    if (!form) {
        form =
            kiln_history_add_form(request->history, earlier, general_tiling(device, request, plan));
        KILN_TRY(rehearse(device, request, form));
        resize(plan, form, &tiling);
    }
    return emit_form(&(kiln_emission){program, {.form = form}}, request, plan, &tiling);
}

/* Attention holds whole rows in its tiles, so another width is another kernel. */
static bool is_general(const kiln_kernel_request *request) {
    const kiln_expression *expression = request->expression;
    if (!request->earlier || kiln_tuner_enabled()) return false;
    kiln_variable_set varies = kiln_history_compare(request->earlier, expression);
    return !(varies & (expression->attention.inner | expression->attention.width));
}

kiln_status kiln_add_kernels(kiln_program *program, const kiln_kernel_request *request) {
    kiln_device *device = program->slots[request->expression->operands[0].slot].device;
    kiln_plan plan = {0};
    kiln_status status = (is_general(request) ? add_for_all_sizes : add_for_these_sizes)(
        program, device, request, &plan);
    kiln_plan_free(&plan);
    return status;
}

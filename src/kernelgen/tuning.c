/* The tuner's task for one expression. */
#include "kernelgen/tuning.h"

#include "base/error.h"
#include "kernelgen/helpers.h"
#include "runtime/tuner.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(kiln_tiling) <= sizeof(kiln_choice), "a choice holds a tiling");

typedef struct trial_source {
    const kiln_plan *plan;
    kiln_device *device;
} trial_source;

static kiln_program *build_trial(void *context, const kiln_choice *choice) {
    const trial_source *source = context;
    kiln_program *program = kiln_program_create();
    if (!program) return NULL;
    kiln_tiling tiling;
    memcpy(&tiling, choice, sizeof tiling);
    kiln_expression expression;
    kiln_plan plan = *source->plan;
    plan.expression = &expression;
    kiln_status status = kiln_expression_clone(&expression, source->plan->expression);
    if (status == KILN_OK) status = kiln_give_own_slots(program, source->device, &expression);
    if (status == KILN_OK)
        status =
            kiln_emit_with_helpers(&(kiln_emission){program, {.is_fixed = true}}, &plan, &tiling);
    kiln_expression_free(&expression);
    if (status == KILN_OK) return program;
    kiln_program_release(program);
    return NULL;
}

static kiln_short_text describe(const kiln_plan *plan) {
    kiln_short_text text;
    (void)snprintf(text.chars, sizeof text.chars, "%s of %" PRId64 " by %" PRId64,
                   kiln_plan_names[plan->kind], kiln_plan_outputs(plan),
                   kiln_variables_size(&plan->expression->indices, plan->expression->reduced));
    return text;
}

static int position_of(const kiln_tilings *tilings, const kiln_choice *choice) {
    for (int i = 0; i < tilings->count; i++)
        if (memcmp(&tilings->items[i], choice, sizeof(kiln_tiling)) == 0) return i;
    return -1;
}

kiln_status kiln_find_winner(kiln_device *device, const kiln_kernel_request *request,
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

/* The stages of scheduling: graph passes, fusion, siblings, order, slots and steps. */
#include "schedule/schedule.h"

#include "base/error.h"
#include "kernelgen/plan.h"
#include "schedule/hoist.h"
#include "schedule/horizontal.h"
#include "schedule/order.h"
#include "schedule/overlap.h"
#include "schedule/siblings.h"
#include "schedule/steps.h"
#include "transform/transform.h"

#include <stdlib.h>

typedef struct scheduler {
    const kiln_snapshot *snapshot;
    kiln_schedule *schedule;
    kiln_transformed graph;
    kiln_tasks tasks;
    kiln_step_builder builder;
} scheduler;

static kiln_status find_tasks(const kiln_dag *dag, kiln_history *history, kiln_transformed *graph,
                              kiln_tasks *tasks) {
    KILN_TRY(kiln_transform(dag, graph));
    KILN_TRY(kiln_tasks_make(&graph->dag, tasks));
    KILN_TRY(kiln_merge_siblings(tasks));
    KILN_TRY(kiln_hoist_tasks(tasks));
    KILN_TRY(kiln_order_tasks(tasks));
    for (kiln_task *task = tasks->list; task < tasks->list + tasks->count; task++) {
        if (!task->job || task->is_transfer) continue;
        KILN_TRY(kiln_plan_face_forward(&task->job->expression));
        if (!history || graph->dag.items[task->item].foldable) continue;
        if (!(task->earlier = kiln_history_of_kernel(history, &task->job->expression)))
            return kiln_earlier_failure();
    }
    return KILN_OK;
}

/* An item that is still referred to afterwards gets its value if that is in memory as it should be,
 * and otherwise keeps its sources, as a quantised one always does. Leaves the item with each such
 * value in `output_of`. */
static void find_survivors(scheduler *self, int *output_of) {
    const kiln_dag *original = &self->snapshot->dag, *dag = &self->graph.dag;
    for (int i = (int)original->item_count; i-- > 0;) {
        const kiln_item *item = &original->items[i];
        int now = self->graph.item_of[i];
        bool survives = output_of[i] || item->visible || item->wanted;
        bool is_in_memory =
            now >= 0 && self->tasks.fusion.decisions[now].stored && !dag->items[now].storage &&
            (!kiln_item_layout(dag, now) || item->wanted) && (!item->node->packing || item->wanted);
        /* A log-sum-exp may be asked of it later, and needs its sources. */
        if (item->kind == KILN_NODE_ATTENTION && item->visible && !item->wanted)
            is_in_memory = false;
        /* A check reads an input before the run, and anything else in the middle of it. */
        if (is_in_memory &&
            (survives ||
             (item->checked && !kiln_item_is_input(&dag->items[self->tasks.values[now].home]))))
            self->builder.placements[self->tasks.values[now].home].survives = true;
        output_of[i] =
            survives && is_in_memory && (item->wanted || !kiln_item_is_input(item)) ? now : -1;
        for (int k = 0; k < item->source_count && survives && !is_in_memory; k++)
            output_of[kiln_item_source(original, i, k)] = true;
    }
}

static void note_successors(scheduler *self, const int *successors) {
    const int *item_of = self->graph.item_of;
    for (size_t i = 0; successors && i < self->snapshot->dag.item_count; i++)
        if (successors[i] && item_of[i] >= 0)
            self->builder.placements[item_of[i]].successor = item_of[successors[i]];
}

static void number_outputs(scheduler *self, int *output_of) {
    for (size_t i = self->snapshot->dag.item_count; i-- > 0;) {
        if (output_of[i] < 0) continue;
        kiln_slot *slot = &self->builder.program->slots[kiln_slot_of(&self->builder, output_of[i])];
        if (slot->output < 0) slot->output = (int)self->schedule->output_count++;
        output_of[i] = slot->output;
    }
}

static kiln_status split_stages(scheduler *self, kiln_arena *scratch) {
    const kiln_dag *dag = &self->graph.dag;
    kiln_schedule *schedule = self->schedule;
    kiln_program *program = schedule->program;
    kiln_constancy *slots = kiln_arena_zeroed(scratch, program->slot_count, sizeof *slots);
    bool *is_checked = kiln_arena_zeroed(scratch, program->slot_count, sizeof(bool)),
         *moves = kiln_arena_zeroed(scratch, program->step_count, sizeof(bool));
    if (!slots || !is_checked || !moves) return KILN_E_NOMEM;
    for (int i = 0; i < (int)dag->item_count; i++) {
        const kiln_item *item = &dag->items[i];
        int slot = self->tasks.fusion.decisions[i].stored ? kiln_slot_of(&self->builder, i) : -1;
        if (slot < 0) continue;
        is_checked[slot] |= item->checked;
        if (self->tasks.values[i].home != i) continue;
        bool is_constant = kiln_item_is_input(item)
                               ? item->constant
                               : item->foldable && program->slots[slot].output < 0;
        slots[slot] =
            is_constant && slots[slot] != KILN_SLOT_VARIES ? KILN_SLOT_CONSTANT : KILN_SLOT_VARIES;
    }
    KILN_TRY(kiln_find_constant_steps(program, slots, moves));
    size_t count = program->step_count, check_steps = 0;
    for (size_t i = 0; i < self->builder.check_steps; i++) check_steps += !moves[i];
    KILN_TRY(kiln_split_stage(program, moves, is_checked, self->snapshot->input_count,
                              &schedule->setup));
    for (size_t i = 0; i < count; i++) moves[i] = i < check_steps;
    return kiln_split_stage(program, moves, is_checked,
                            self->snapshot->input_count + schedule->setup.output_count,
                            &schedule->checks);
}

static kiln_status describe_inputs(scheduler *self) {
    const kiln_dag *original = &self->snapshot->dag, *dag = &self->graph.dag;
    kiln_program *program = self->schedule->program;
    int *input_of = kiln_arena_zeroed(&program->arena, original->item_count, sizeof *input_of);
    kiln_layout *layouts =
        kiln_arena_zeroed(&program->arena, self->snapshot->input_count, sizeof *layouts);
    if (!input_of || !layouts) return KILN_E_NOMEM;
    for (size_t i = 0; i < original->item_count; i++) {
        const kiln_item *item = &original->items[i];
        int now = self->graph.item_of[i];
        if (item->checked) input_of[i] = program->slots[kiln_slot_of(&self->builder, now)].input;
        if (kiln_item_is_input(item) && now >= 0 && dag->layouts)
            layouts[item->argument] = dag->layouts[now];
    }
    self->schedule->input_of = input_of;
    self->schedule->layouts = layouts;
    return KILN_OK;
}

static kiln_status finish(kiln_program *program) {
    if (!program) return KILN_OK;
    KILN_TRY(kiln_overlap_devices(program));
    return kiln_program_find_lifetimes(program);
}

static kiln_status build(scheduler *self, kiln_schedule_options options, kiln_arena *scratch) {
    const kiln_snapshot *snapshot = self->snapshot;
    kiln_schedule *schedule = self->schedule;
    KILN_TRY(find_tasks(&snapshot->dag, options.history, &self->graph, &self->tasks));
    int *output_of =
        kiln_arena_zeroed(&schedule->program->arena, snapshot->dag.item_count, sizeof *output_of);
    self->builder = (kiln_step_builder){
        &self->tasks,
        schedule->program,
        kiln_arena_zeroed(scratch, self->graph.dag.item_count, sizeof(kiln_placement)),
        kiln_arena_zeroed(scratch, self->graph.dag.item_count, sizeof(int)),
        snapshot->scalars,
        options.history,
        options.specialized,
        !snapshot->trace};
    if (!(schedule->output_of = output_of) || !self->builder.placements || !self->builder.marks)
        return KILN_E_NOMEM;
    find_survivors(self, output_of);
    note_successors(self, options.successors);
    KILN_TRY(kiln_build_steps(&self->builder));
    number_outputs(self, output_of);
    if (snapshot->trace && kiln_has_setup(&snapshot->dag)) KILN_TRY(split_stages(self, scratch));
    if (snapshot->trace) KILN_TRY(describe_inputs(self));
    if (snapshot->dag.target) return kiln_program_find_lifetimes(schedule->program);
    KILN_TRY(finish(schedule->setup.program));
    KILN_TRY(finish(schedule->checks.program));
    /* A joined kernel has its grid written into it, so it would serve no other sizes. */
    if (snapshot->trace && options.specialized) KILN_TRY(kiln_fuse_horizontally(schedule->program));
    KILN_TRY(finish(schedule->program));
    return options.is_deferred ? KILN_OK
                               : kiln_schedules_compile((const kiln_schedule *[]){schedule}, 1);
}

kiln_status kiln_schedules_compile(const kiln_schedule *const *schedules, size_t count) {
    enum { STAGES = 3 };
    const kiln_program **programs = kiln_allocate(count, STAGES * sizeof(kiln_program *));
    if (!programs) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) {
        programs[STAGES * i] = schedules[i]->program;
        programs[STAGES * i + 1] = schedules[i]->setup.program;
        programs[STAGES * i + 2] = schedules[i]->checks.program;
    }
    kiln_status status = kiln_programs_prepare(programs, STAGES * count);
    free((void *)programs);
    return status;
}

kiln_status kiln_schedule_make(const kiln_snapshot *snapshot, kiln_schedule_options options,
                               kiln_schedule *schedule) {
    *schedule = (kiln_schedule){kiln_program_create()};
    scheduler self = {snapshot, schedule};
    kiln_arena scratch = {0};
    kiln_status status = schedule->program ? build(&self, options, &scratch) : KILN_E_NOMEM;
    kiln_arena_free(&scratch);
    kiln_tasks_free(&self.tasks);
    kiln_transformed_free(&self.graph);
    if (status != KILN_OK) kiln_schedule_release(schedule);
    return status;
}

void kiln_schedule_release(kiln_schedule *schedule) {
    kiln_program_release(schedule->program);
    kiln_program_release(schedule->setup.program);
    kiln_program_release(schedule->checks.program);
    *schedule = (kiln_schedule){0};
}

kiln_status kiln_schedule_rehearse(const kiln_dag *dag, kiln_history *history) {
    kiln_transformed graph = {0};
    kiln_tasks tasks = {0};
    kiln_status status = find_tasks(dag, history, &graph, &tasks);
    kiln_tasks_free(&tasks);
    kiln_transformed_free(&graph);
    return status;
}

/* Gives each stored item a slot and its steps. A write starts from a copy of its base, and the
 * copies that nothing would miss are removed at the end. */
#include "schedule/schedule.h"

#include "base/error.h"
#include "kernelgen/kernels.h"
#include "kernelgen/plan.h"
#include "schedule/attention.h"
#include "schedule/constants.h"
#include "schedule/fusion.h"
#include "schedule/in_place.h"
#include "schedule/overlap.h"
#include "transform/transfers.h"

#include <stdlib.h>

enum { ADDRESS_BITS = 47 }; /* what cannot be had is refused before its kernel is compiled */

typedef struct placement {
    int slot;      /* of a call, the first of those that it writes */
    bool survives; /* something will still refer to it after the run */
} placement;

typedef struct builder {
    const kiln_snapshot *snapshot;
    kiln_fusion fusion;
    kiln_program *program;
    placement *placements;
    size_t jobs_left;
} builder;

static int source_slot(const builder *self, int item, int which) {
    return self->placements[kiln_item_source(self->snapshot, item, which)].slot;
}

static kiln_status add_slot(builder *self, int item, int *slot) {
    const kiln_operation *operation = kiln_item_operation(self->snapshot, item);
    size_t bytes = (size_t)operation->size * kiln_dtype_size(operation->dtype);
    if (bytes >> ADDRESS_BITS)
        return kiln_fail(KILN_E_NOMEM, "out of memory on %s: %zu bytes wanted",
                         kiln_device_name(operation->device), bytes);
    *slot = kiln_program_add_slot(self->program, kiln_item_device(self->snapshot, item),
                                  operation->dtype, bytes);
    return *slot < 0 ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status add_copy(builder *self, int to, int from) {
    kiln_step step = {
        .copy = {.to = to, .from = from, .region.bytes = self->program->slots[to].bytes}};
    return kiln_program_add_step(self->program, &step);
}

static kiln_status add_transfer(builder *self, int to, int transfer, kiln_region region) {
    int from = self->placements[kiln_transfer_origin(self->snapshot, transfer)].slot;
    return kiln_program_add_step(self->program, &(kiln_step){.copy = {to, from, region}});
}

static kiln_status add_collective(builder *self, int item) {
    const kiln_operation *operation = kiln_item_operation(self->snapshot, item);
    kiln_step step = {.copy = {self->placements[item].slot, source_slot(self, item, 0)}};
    step.copy.collective = kiln_arena_copy(&self->program->arena, kiln_attributes(operation),
                                           operation->attribute_count * sizeof(int64_t));
    return step.copy.collective ? kiln_program_add_step(self->program, &step) : KILN_E_NOMEM;
}

/* A transfer that goes straight into a concatenation needs no memory of its own. */
static void merge_transfers(builder *self) {
    for (size_t i = 0; i < self->fusion.job_count; i++) {
        const kiln_job *job = &self->fusion.jobs[i];
        if (self->snapshot->items[job->root].kind == KILN_NODE_CONCAT &&
            kiln_transfer_into_place(self->snapshot, job->root, job->part, &(kiln_region){0}))
            self->fusion.standings[kiln_job_top(self->snapshot, job)].stored = false;
    }
}

/* The item whose memory holds the job's result already, as after a reshape, or -1. */
static int same_memory(const builder *self, const kiln_job *job) {
    const kiln_expression *expression = &job->expression;
    const kiln_term *value = &expression->terms[expression->value];
    if (kiln_job_top(self->snapshot, job) != job->root || value->kind != KILN_TERM_LOAD ||
        value->args[0] || value->index != expression->index)
        return -1;
    const kiln_operand *source = &expression->operands[value->value];
    bool can_share = source->aligned && !self->snapshot->items[source->item].shared;
    return can_share && source->size == expression->operands[0].size ? source->item : -1;
}

static void give_slots(const builder *self, kiln_expression *expression) {
    for (size_t i = 0; i < expression->operand_count; i++)
        expression->operands[i].slot = self->placements[expression->operands[i].item].slot;
}

static kiln_status add_job(builder *self, kiln_job *job) {
    kiln_region region;
    if (self->snapshot->items[job->root].kind == KILN_NODE_CONCAT &&
        kiln_transfer_into_place(self->snapshot, job->root, job->part, &region))
        return add_transfer(self, self->placements[job->root].slot,
                            kiln_job_top(self->snapshot, job), region);
    if (job->attention) {
        for (int stage = 0; stage < KILN_ATTENTION_STAGES; stage++)
            give_slots(self, &job->attention->expressions[stage]);
        return kiln_emit_attention(self->program, job->attention, self->snapshot->has_fixed_sizes);
    }
    kiln_expression *expression = &job->expression;
    give_slots(self, expression);
    KILN_TRY(kiln_plan_face_forward(expression));
    kiln_node_kind kind = self->snapshot->items[job->root].kind;
    kiln_kernel_request request = {expression, self->snapshot->has_fixed_sizes,
                                   kiln_job_top(self->snapshot, job) == job->root ||
                                       kind == KILN_NODE_SCAN,
                                   self->snapshot->scalars};
    return kiln_add_kernels(self->program, &request);
}

static const kiln_packed_call *call_of(const builder *self, int item) {
    return (const void *)kiln_attributes(kiln_item_operation(self->snapshot, item));
}

static kiln_status add_call(builder *self, int item) {
    const kiln_packed_call *call = call_of(self, item);
    kiln_binding bindings[KILN_MAX_PARAMS];
    int count, source = 0;
    const kiln_param *params = kiln_executable_params(call->executable, &count);
    self->placements[item].slot = (int)self->program->slot_count;
    for (int i = 0; i < count; i++) {
        bindings[i] = (kiln_binding){KILN_BIND_LITERAL, call->scalars[i]};
        if (!params[i].is_buffer) continue;
        int argument = kiln_item_source(self->snapshot, item, source++);
        int slot = self->placements[argument].slot;
        if (call->scalars[i] < (kiln_bits)i) {
            slot = (int)bindings[call->scalars[i]].value;
        } else if (params[i].written) {
            KILN_TRY(add_slot(self, argument, &slot));
            KILN_TRY(add_copy(self, slot, self->placements[argument].slot));
        }
        bindings[i] = (kiln_binding){KILN_BIND_SLOT, (uint64_t)slot};
    }
    kiln_step step = {
        call->executable, bindings, {call->grid[0], call->grid[1], call->grid[2]}, call->work};
    return kiln_program_add_step(self->program, &step);
}

static kiln_job *next_job(builder *self, int root) {
    kiln_job *job = self->jobs_left ? &self->fusion.jobs[self->jobs_left - 1] : NULL;
    if (!job || job->root != root) return NULL;
    self->jobs_left--;
    return job;
}

static kiln_status add_item(builder *self, int position) {
    const kiln_item *item = &self->snapshot->items[position];
    int *slot = &self->placements[position].slot;
    if (item->kind == KILN_NODE_CALL) return add_call(self, position);
    if (item->kind == KILN_NODE_RESULT) {
        *slot = source_slot(self, position, 0) + (int)*kiln_attributes(&item->node->operation);
        return KILN_OK;
    }
    kiln_job *job = next_job(self, position);
    int twin = job ? same_memory(self, job) : -1;
    if (twin >= 0) {
        *slot = self->placements[twin].slot;
        return KILN_OK;
    }
    KILN_TRY(add_slot(self, position, slot));
    if (kiln_item_is_input(item)) self->program->slots[*slot].input = item->argument;
    if (item->kind == KILN_NODE_COLLECTIVE) return add_collective(self, position);
    if (item->kind == KILN_NODE_TRANSFER)
        return add_transfer(self, *slot, position, kiln_transfer_region(self->snapshot, position));
    if (item->kind == KILN_NODE_UPDATE)
        KILN_TRY(add_copy(self, *slot, source_slot(self, position, 0)));
    for (; job; job = next_job(self, position)) KILN_TRY(add_job(self, job));
    return KILN_OK;
}

/* A stored item that survives gets its value, and then no longer needs its sources. */
static kiln_status choose_outputs(builder *self, kiln_schedule *schedule) {
    const kiln_snapshot *snapshot = self->snapshot;
    int *output_of = kiln_arena_zeroed(&self->program->arena, snapshot->item_count, sizeof(int));
    if (!output_of) return KILN_E_NOMEM;
    for (int i = (int)snapshot->item_count; i-- > 0;) {
        const kiln_item *item = &snapshot->items[i];
        placement *place = &self->placements[i];
        place->survives |= item->visible || item->wanted;
        output_of[i] = -1;
        if (!place->survives || (kiln_item_is_input(item) && !item->wanted)) continue;
        if (self->fusion.standings[i].stored) {
            kiln_slot *slot = &self->program->slots[place->slot];
            if (slot->output < 0) slot->output = (int)schedule->output_count++;
            output_of[i] = slot->output;
            continue;
        }
        for (int k = 0; k < item->source_count; k++)
            self->placements[kiln_item_source(snapshot, i, k)].survives = true;
    }
    schedule->output_of = output_of;
    return KILN_OK;
}

static kiln_status remove_copies(builder *self, size_t kept_count) {
    const kiln_snapshot *snapshot = self->snapshot;
    bool *spare = kiln_allocate(snapshot->input_count + kept_count, sizeof(bool));
    if (!spare) return KILN_E_NOMEM;
    for (size_t i = 0; i < snapshot->item_count; i++)
        if (snapshot->items[i].spare && !self->placements[i].survives)
            spare[snapshot->items[i].argument] = true;
    kiln_status status = kiln_write_in_place(self->program, spare, !snapshot->trace);
    free(spare);
    return status;
}

static kiln_status build(builder *self, kiln_schedule *schedule) {
    KILN_TRY(kiln_fuse(self->snapshot, &self->fusion));
    merge_transfers(self);
    self->jobs_left = self->fusion.job_count;
    for (int i = 0; i < (int)self->snapshot->item_count; i++)
        if (self->fusion.standings[i].stored) KILN_TRY(add_item(self, i));
    KILN_TRY(choose_outputs(self, schedule));
    if (self->snapshot->layouts && !self->snapshot->target)
        KILN_TRY(kiln_split_setup(self->snapshot, schedule));
    KILN_TRY(kiln_overlap_devices(self->program));
    KILN_TRY(remove_copies(self, schedule->kept_count));
    if (schedule->setup) KILN_TRY(kiln_program_finish(schedule->setup));
    return self->snapshot->target ? kiln_program_find_lifetimes(self->program)
                                  : kiln_program_finish(self->program);
}

kiln_status kiln_schedule_make(const kiln_snapshot *snapshot, kiln_schedule *schedule) {
    builder self = {snapshot, .program = kiln_program_create(),
                    .placements = kiln_allocate(snapshot->item_count, sizeof(placement))};
    *schedule = (kiln_schedule){self.program};
    kiln_status status = self.program && self.placements ? build(&self, schedule) : KILN_E_NOMEM;
    kiln_fusion_free(&self.fusion);
    free(self.placements);
    if (status == KILN_OK) return KILN_OK;
    kiln_program_release(self.program);
    kiln_program_release(schedule->setup);
    *schedule = (kiln_schedule){0};
    return status;
}

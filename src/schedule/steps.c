/* Gives each stored item a slot, and each task its steps. A write takes over the slot of its base
 * if nothing would miss that, and otherwise starts from a copy. */
#include "schedule/steps.h"

#include "base/error.h"
#include "kernelgen/kernels.h"
#include "schedule/notes.h"
#include "transform/transfers.h"

enum { ADDRESS_BITS = 47 }; /* what cannot be had is refused before its kernel is compiled */

static kiln_status add_slot(kiln_step_builder *self, int item, kiln_dtype dtype, size_t bytes,
                            int *slot) {
    const kiln_dag *dag = self->tasks->dag;
    if (bytes >> ADDRESS_BITS)
        return kiln_fail(KILN_E_NOMEM, "out of memory on %s: %zu bytes wanted",
                         kiln_device_name(kiln_item_operation(dag, item)->device), bytes);
    *slot = kiln_program_add_slot(self->program, kiln_item_device(dag, item), dtype, bytes);
    return *slot < 0 ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status add_slot_like(kiln_step_builder *self, int item, int *slot) {
    kiln_dtype dtype = kiln_item_storage(self->tasks->dag, item);
    size_t size = (size_t)kiln_item_extent(self->tasks->dag, item);
    return add_slot(self, item, dtype, size * kiln_dtype_size(dtype), slot);
}

static kiln_status give_slot(kiln_step_builder *self, int home) {
    int slot = kiln_slot_of(self, home);
    if (slot < 0) KILN_TRY(add_slot_like(self, home, &slot));
    self->placements[home].slot = slot + 1;
    return KILN_OK;
}

/* Whether the task makes the last read of the item, and may then overwrite it. */
static bool may_overwrite(const kiln_step_builder *self, const kiln_task *task, int item) {
    const kiln_tasks *tasks = self->tasks;
    int home = tasks->values[item].home;
    if (tasks->values[home].reads > 1 || self->placements[home].survives) return false;
    int input = self->program->slots[kiln_slot_of(self, home)].input;
    if (input < 0) return true;
    /* A slot that has been overwritten before is the program's already. */
    bool is_spare = !kiln_item_is_input(&tasks->dag->items[home]) || tasks->dag->items[home].spare;
    return is_spare && !tasks->values[task->item].feeds_check &&
           (!self->is_repeatable || task == &tasks->list[tasks->count - 1]);
}

/* A slot that has the base's values, for the task to write to. */
static kiln_status start_from(kiln_step_builder *self, const kiln_task *task, int base, int *slot) {
    int from = *slot = kiln_slot_of(self, base);
    if (may_overwrite(self, task, base)) return KILN_OK;
    KILN_TRY(add_slot_like(self, base, slot));
    return kiln_program_add_step(
        self->program,
        &(kiln_step){.copy = {*slot, from, {.bytes = self->program->slots[from].bytes}}});
}

static bool is_read_only_at(const kiln_expression *expression, size_t operand, kiln_index index) {
    for (const kiln_term *term = expression->terms;
         term < expression->terms + expression->term_count; term++)
        if (term->kind == KILN_TERM_LOAD && term->value == operand && term->index != index)
            return false;
    return true;
}

static bool is_taken(const kiln_step_builder *self, const kiln_job *job, int slot) {
    for (int i = 0; i < job->result_count; i++)
        if (kiln_slot_of(self, job->results[i].item) == slot) return true;
    return false;
}

/* Whether no loop over K follows the one that makes this store. */
static kiln_status ends_the_reading(const kiln_expression *expression, const kiln_store *store,
                                    bool *ends) {
    kiln_usage usage = {0};
    kiln_status status = kiln_usage_add_stores(&usage, expression);
    int stage = status == KILN_OK ? kiln_store_stage(&usage, store) : 0;
    *ends = status == KILN_OK;
    for (size_t i = 1; i < expression->term_count && *ends; i++) *ends = usage.terms[i] <= stage;
    kiln_usage_free(&usage);
    return status;
}

/* A caller that owns the memory would have to copy any other result out of an input again. */
static bool is_successor(const kiln_step_builder *self, int input, int result) {
    int successor = self->placements[input].successor;
    return !successor || self->tasks->values[successor].home == self->tasks->values[result].home;
}

/* A result can replace an operand of which it makes the last read, element by element. A
 * parameter's new value replaces the old: that halves the memory in the caches, and a recording's
 * addresses stay the same. A large temporary replaces another, as a gradient does the logits. */
static kiln_status take_over_operand(kiln_step_builder *self, const kiln_task *task,
                                     const kiln_store *store) {
    enum { FEWEST_BYTES_ON_CPU = 64 << 10, LARGE_BYTES = 64 << 20 };
    const kiln_dag *dag = self->tasks->dag;
    const kiln_expression *expression = &task->job->expression;
    const kiln_operand *result = &expression->operands[store->operand];
    const kiln_item *item = &dag->items[result->item];
    size_t bytes = (size_t)result->size * kiln_dtype_size(result->dtype);
    bool is_along_k = kiln_store_is_along_k(expression, store);
    kiln_variable_set loops = expression->kept | (is_along_k ? expression->reduced : 0);
    bool takes_input =
        item->wanted && (bytes >= FEWEST_BYTES_ON_CPU ||
                         kiln_target_is_gpu(&kiln_item_device(dag, result->item)->target));
    bool takes_temporary = !kiln_item_is_root(item) && !item->constant && bytes >= LARGE_BYTES &&
                           (is_along_k || !expression->reduced) && !dag->has_varying_sizes;
    if ((!takes_input && !takes_temporary) || item->kind == KILN_NODE_SCATTER ||
        expression->attention.queries || kiln_find_scan(expression) ||
        kiln_variables_size(&expression->indices, loops) !=
            kiln_item_operation(dag, result->item)->size)
        return KILN_OK;
    bool is_last = true;
    if (is_along_k) KILN_TRY(ends_the_reading(expression, store, &is_last));
    for (size_t i = 0;
         i < expression->operand_count && is_last && kiln_slot_of(self, result->item) < 0; i++) {
        const kiln_operand *old = &expression->operands[i];
        const kiln_item *home = &dag->items[self->tasks->values[old->item].home];
        bool is_offered =
            takes_input ? dag->items[old->item].spare && is_successor(self, old->item, result->item)
                        : !old->written && !kiln_item_is_input(home) && !home->constant &&
                              self->program->slots[kiln_slot_of(self, old->item)].input < 0;
        if (is_offered && old->dtype == result->dtype && old->size == result->size &&
            may_overwrite(self, task, old->item) && is_read_only_at(expression, i, store->index) &&
            !is_taken(self, task->job, kiln_slot_of(self, old->item)))
            self->placements[result->item].slot = kiln_slot_of(self, old->item) + 1;
    }
    return KILN_OK;
}

/* A DenseNet has hundreds of such copies, which differ only in their offsets and strides. */
static bool copies_one_of_many(const kiln_dag *dag, const kiln_job *job) {
    enum { FEW_PARTS = 4 };
    const kiln_item *result = &dag->items[job->results->item];
    return result->kind == KILN_NODE_CONCAT && result->source_count > FEW_PARTS &&
           !job->expression.reduced;
}

static kiln_status add_job(kiln_step_builder *self, const kiln_task *task) {
    const kiln_dag *dag = self->tasks->dag;
    kiln_job *job = task->job;
    kiln_expression *expression = &job->expression;
    bool writes_all = !job->half_count;
    for (const kiln_result *result = job->results; result < job->results + job->result_count;
         result++) {
        writes_all &= kiln_result_top(dag, result) == result->item;
        if (!kiln_item_is_write(dag, result->item)) continue;
        int slot;
        KILN_TRY(start_from(self, task, kiln_item_source(dag, result->item, 0), &slot));
        self->placements[result->item].slot = slot + 1;
    }
    for (int i = 0; i < expression->store_count; i++)
        KILN_TRY(take_over_operand(self, task, &expression->stores[i]));
    for (kiln_operand *operand = expression->operands;
         operand < expression->operands + expression->operand_count; operand++) {
        if (operand->written) KILN_TRY(give_slot(self, operand->item));
        operand->slot = kiln_slot_of(self, operand->item);
    }
    kiln_label_job(dag, job);
    bool runs_once = dag->items[task->item].constant && kiln_has_setup(dag);
    bool is_specialized = self->specialized && !runs_once && !copies_one_of_many(dag, job);
    kiln_kernel_request request = {expression,    is_specialized, writes_all,
                                   self->scalars, self->history,  task->earlier};
    return kiln_add_kernels(self->program, &request);
}

static kiln_status add_transfer(kiln_step_builder *self, const kiln_task *task) {
    const kiln_dag *dag = self->tasks->dag;
    int transfer = task->job ? kiln_result_top(dag, task->job->results) : task->item;
    kiln_region region = kiln_transfer_region(dag, transfer);
    if (task->job) kiln_transfer_into_place(dag, task->item, task->job->results->part, &region);
    KILN_TRY(give_slot(self, task->item));
    kiln_step step = {.copy = {kiln_slot_of(self, task->item),
                               kiln_slot_of(self, kiln_transfer_origin(dag, transfer)), region}};
    return kiln_program_add_step(self->program, &step);
}

static kiln_status add_collective(kiln_step_builder *self, int item) {
    const kiln_operation *operation = kiln_item_operation(self->tasks->dag, item);
    KILN_TRY(give_slot(self, item));
    kiln_step step = {.copy = {kiln_slot_of(self, item),
                               kiln_slot_of(self, kiln_item_source(self->tasks->dag, item, 0))}};
    step.copy.collective = kiln_arena_copy(&self->program->arena, kiln_attributes(operation),
                                           operation->attribute_count * sizeof(int64_t));
    return step.copy.collective ? kiln_program_add_step(self->program, &step) : KILN_E_NOMEM;
}

static kiln_status add_call(kiln_step_builder *self, const kiln_task *task) {
    const kiln_dag *dag = self->tasks->dag;
    const kiln_decision *decisions = self->tasks->fusion.decisions;
    const kiln_packed_call *call = (const void *)kiln_item_attributes(dag, task->item);
    kiln_binding bindings[KILN_MAX_PARAMS];
    int count, sources = 0, written[KILN_MAX_PARAMS], written_count = 0;
    const kiln_param *params = kiln_executable_params(call->executable, &count);
    for (int i = 0; i < count; i++) {
        bindings[i] = (kiln_binding){KILN_BIND_LITERAL, call->scalars[i]};
        if (!params[i].is_buffer) continue;
        bool is_fresh = call->scalars[i] & KILN_FRESH_BUFFER;
        int argument = is_fresh ? task->item : kiln_item_source(dag, task->item, sources++),
            slot = kiln_slot_of(self, argument);
        if (is_fresh) {
            KILN_TRY(add_slot(self, task->item, params[i].type,
                              call->scalars[i] - KILN_FRESH_BUFFER, &slot));
            written[written_count++] = slot;
        } else if (call->scalars[i] < (kiln_bits)i) {
            slot = (int)bindings[call->scalars[i]].value;
        } else if (params[i].written) {
            KILN_TRY(start_from(self, task, argument, &slot));
            written[written_count++] = slot;
        }
        bindings[i] = (kiln_binding){KILN_BIND_SLOT, (uint64_t)slot};
    }
    for (int result = decisions[task->item].result; result; result = decisions[result].next_result)
        self->placements[result].slot = written[*kiln_item_attributes(dag, result)] + 1;
    kiln_note note = {0};
    KILN_APPEND(note.name, "%s", kiln_executable_ir(call->executable)->name);
    kiln_step step = {call->executable,
                      bindings,
                      {call->grid[0], call->grid[1], call->grid[2]},
                      call->work,
                      .note = &note};
    return kiln_program_add_step(self->program, &step);
}

static kiln_status add_task(kiln_step_builder *self, const kiln_task *task) {
    kiln_node_kind kind = self->tasks->dag->items[task->item].kind;
    if (task->is_transfer || kind == KILN_NODE_TRANSFER) return add_transfer(self, task);
    if (task->job) return add_job(self, task);
    return kind == KILN_NODE_CALL ? add_call(self, task) : add_collective(self, task->item);
}

kiln_status kiln_build_steps(kiln_step_builder *self) {
    kiln_tasks *tasks = self->tasks;
    for (int i = 0; i < (int)tasks->dag->item_count; i++) {
        const kiln_item *item = &tasks->dag->items[i];
        bool is_empty = tasks->fusion.decisions[i].stored && !item->node->operation.size &&
                        item->kind < KILN_NODE_CALL;
        if (kiln_item_is_input(item) || is_empty) KILN_TRY(give_slot(self, i));
        if (kiln_item_is_input(item))
            self->program->slots[kiln_slot_of(self, i)].input = item->argument;
    }
    for (const kiln_task *task = tasks->list; task < tasks->list + tasks->count; task++) {
        size_t first = self->program->step_count;
        KILN_TRY(add_task(self, task));
        kiln_annotate_steps(tasks, task, self->marks, self->program, first);
        kiln_count_reads(tasks, task, -1);
        if (tasks->values[task->item].feeds_check) self->check_steps = self->program->step_count;
    }
    return KILN_OK;
}

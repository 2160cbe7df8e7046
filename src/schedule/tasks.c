/* Listing the tasks of a graph, and what each reads and writes. */
#include "schedule/tasks.h"

#include "base/error.h"
#include "transform/transfers.h"

#include <stdlib.h>

static void add_home(const kiln_tasks *tasks, kiln_homes *homes, int item) {
    homes->items[homes->count++] = tasks->values[item].home;
}

int kiln_count_home(const kiln_homes *homes, int home) {
    int count = 0;
    for (int i = 0; i < homes->count; i++) count += homes->items[i] == home;
    return count;
}

/* A tensor that is passed as several written parameters counts once. */
static void add_arguments(const kiln_tasks *tasks, int item, bool only_written, kiln_homes *homes) {
    const kiln_packed_call *call = (const void *)kiln_item_attributes(tasks->dag, item);
    int count;
    const kiln_param *params = kiln_executable_params(call->executable, &count);
    for (int i = 0, source = 0; i < count; i++) {
        if (!params[i].is_buffer || call->scalars[i] & KILN_FRESH_BUFFER) continue;
        if (call->scalars[i] == (kiln_bits)i && (params[i].written || !only_written))
            add_home(tasks, homes, kiln_item_source(tasks->dag, item, source));
        source++;
    }
}

void kiln_task_bases(const kiln_tasks *tasks, const kiln_task *task, kiln_homes *bases) {
    const kiln_dag *dag = tasks->dag;
    bases->count = 0;
    for (int i = 0; task->job && i < task->job->result_count; i++)
        if (kiln_item_is_write(dag, task->job->results[i].item))
            add_home(tasks, bases, kiln_item_source(dag, task->job->results[i].item, 0));
    if (dag->items[task->item].kind == KILN_NODE_CALL)
        add_arguments(tasks, task->item, true, bases);
}

void kiln_task_reads(const kiln_tasks *tasks, const kiln_task *task, kiln_homes *reads) {
    const kiln_dag *dag = tasks->dag;
    reads->count = 0;
    if (task->is_transfer || dag->items[task->item].kind == KILN_NODE_TRANSFER) {
        add_home(tasks, reads,
                 kiln_transfer_origin(dag, task->job ? kiln_result_top(dag, task->job->results)
                                                     : task->item));
    } else if (task->job) {
        const kiln_expression *expression = &task->job->expression;
        kiln_task_bases(tasks, task, reads);
        for (size_t i = 0; i < expression->operand_count; i++)
            if (!expression->operands[i].written)
                add_home(tasks, reads, expression->operands[i].item);
    } else if (dag->items[task->item].kind == KILN_NODE_CALL) {
        add_arguments(tasks, task->item, false, reads);
    } else {
        for (int k = 0; k < dag->items[task->item].source_count; k++)
            add_home(tasks, reads, kiln_item_source(dag, task->item, k));
    }
}

void kiln_task_writes(const kiln_tasks *tasks, const kiln_task *task, kiln_homes *writes) {
    const kiln_decision *decisions = tasks->fusion.decisions;
    writes->count = 0;
    for (int i = 0; i < (task->job ? task->job->result_count : 1); i++) {
        int item = task->job ? task->job->results[i].item : task->item;
        add_home(tasks, writes, item);
        for (int result = task->job ? 0 : decisions[item].result; result;
             result = decisions[result].next_result)
            add_home(tasks, writes, result);
    }
    for (size_t i = 0; task->job && i < task->job->expression.operand_count; i++) {
        const kiln_operand *operand = &task->job->expression.operands[i]; /* a log-sum-exp */
        if (operand->written && tasks->dag->items[operand->item].kind == KILN_NODE_RESULT)
            add_home(tasks, writes, operand->item);
    }
}

void kiln_count_reads(kiln_tasks *tasks, const kiln_task *task, int change) {
    kiln_homes reads;
    kiln_task_reads(tasks, task, &reads);
    for (int i = 0; i < reads.count; i++) tasks->values[reads.items[i]].reads += change;
}

/* The item whose memory holds the job's result already, as after a reshape, or -1. */
static int same_memory(const kiln_dag *dag, const kiln_job *job) {
    const kiln_expression *expression = &job->expression;
    const kiln_store *store = expression->stores;
    const kiln_term *value = &expression->terms[store->value];
    if (expression->store_count > 1 || job->half_count ||
        kiln_result_top(dag, job->results) != job->results->item || value->kind != KILN_TERM_LOAD ||
        value->args[0] || value->index != store->index)
        return -1;
    const kiln_operand *source = &expression->operands[value->value];
    bool can_share = source->aligned && !dag->items[source->item].shared;
    return can_share && source->size == expression->operands[store->operand].size ? source->item
                                                                                  : -1;
}

static void add_job(kiln_tasks *tasks, kiln_job *job) {
    const kiln_dag *dag = tasks->dag;
    const kiln_result *last = &job->results[job->result_count - 1];
    int twin = same_memory(dag, job);
    if (twin >= 0) {
        tasks->values[last->item].home = tasks->values[twin].home;
        tasks->fusion.decisions[twin].needs_memory = true;
        return;
    }
    bool is_transfer = dag->items[last->item].kind == KILN_NODE_CONCAT &&
                       kiln_transfer_into_place(dag, last->item, last->part, &(kiln_region){0});
    tasks->list[tasks->count++] = (kiln_task){last->item, job, .is_transfer = is_transfer};
}

static void list_tasks(kiln_tasks *tasks) {
    const kiln_dag *dag = tasks->dag;
    kiln_job *next = tasks->fusion.jobs + tasks->fusion.job_count;
    for (int i = 0; i < (int)dag->item_count; i++) {
        kiln_node_kind kind = dag->items[i].kind;
        tasks->values[i].home = i;
        if (kind == KILN_NODE_CALL || kind == KILN_NODE_TRANSFER || kind == KILN_NODE_COLLECTIVE)
            tasks->list[tasks->count++] = (kiln_task){i};
        while (next > tasks->fusion.jobs && next[-1].results[next[-1].result_count - 1].item == i)
            add_job(tasks, --next);
    }
}

/* Goes backwards, and drops the tasks whose results nothing reads, such as a transfer that has
 * become part of a concatenation. */
static void find_needs(kiln_tasks *tasks) {
    const kiln_dag *dag = tasks->dag;
    kiln_value *values = tasks->values;
    for (size_t i = 0; i < dag->item_count; i++) {
        values[values[i].home].reads += kiln_item_is_root(&dag->items[i]);
        values[values[i].home].feeds_check |= dag->items[i].checked;
    }
    for (kiln_task *task = tasks->list + tasks->count; task-- > tasks->list;) {
        kiln_homes homes;
        kiln_task_writes(tasks, task, &homes);
        bool is_needed = false, feeds_check = false;
        for (int i = 0; i < homes.count; i++) {
            is_needed |= values[homes.items[i]].reads > 0;
            feeds_check |= values[homes.items[i]].feeds_check;
        }
        for (int i = 0; i < homes.count; i++) {
            tasks->fusion.decisions[homes.items[i]].stored = is_needed;
            values[homes.items[i]].feeds_check = feeds_check;
        }
        kiln_task_reads(tasks, task, &homes);
        for (int i = 0; i < homes.count && is_needed; i++) {
            values[homes.items[i]].reads++;
            values[homes.items[i]].feeds_check |= feeds_check;
        }
        if (!is_needed) task->item = -1;
    }
    for (size_t i = 0; i < dag->item_count; i++) {
        values[values[i].home].reads -= kiln_item_is_root(&dag->items[i]);
        tasks->fusion.decisions[i].stored &= tasks->fusion.decisions[values[i].home].stored;
    }
}

kiln_status kiln_tasks_make(const kiln_dag *dag, kiln_tasks *tasks) {
    tasks->dag = dag;
    KILN_TRY(kiln_fuse(dag, &tasks->fusion));
    tasks->values = kiln_allocate(dag->item_count, sizeof(kiln_value));
    tasks->list = kiln_allocate(dag->item_count + tasks->fusion.job_count, sizeof(kiln_task));
    if (!tasks->values || !tasks->list) return KILN_E_NOMEM;
    list_tasks(tasks);
    find_needs(tasks);
    return KILN_OK;
}

void kiln_tasks_free(kiln_tasks *tasks) {
    kiln_fusion_free(&tasks->fusion);
    free(tasks->values);
    free(tasks->list);
}

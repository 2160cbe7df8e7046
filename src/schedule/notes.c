/* The operations, shapes and origins of a kernel, and why its result was stored. */
#include "schedule/notes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_MEMBERS = 64 };

void kiln_label_job(const kiln_dag *dag, kiln_job *job) {
    const kiln_operation *result = kiln_item_operation(dag, job->results->item);
    char *shape = job->expression.shape;
    *shape = '\0';
    for (int axis = 0; axis < result->rank; axis++)
        if (result->dims[axis] != 1)
            KILN_APPEND(job->expression.shape, "%s%" PRId64, *shape ? "x" : "_",
                        result->dims[axis]);
}

static const char *reason_for(const kiln_tasks *tasks, int position) {
    const kiln_item *item = &tasks->dag->items[position];
    const kiln_decision *decision = &tasks->fusion.decisions[position];
    if (item->wanted) return "It is a result.";
    if (item->checked) return "Its values are checked before they are used.";
    if (item->kind == KILN_NODE_CALL) return "Its kernel is written by hand, and does not fuse.";
    if (item->kind == KILN_NODE_UPDATE || item->kind == KILN_NODE_SCATTER)
        return "It is a write into a tensor.";
    if (item->foldable) return "It rests on weights alone, so it is computed once and kept.";
    if (item->stored)
        return item->band ? "It ends a few steps of an unrolled loop."
                          : "It is a copy in the layout or the type that its readers need.";
    if (decision->cause == KILN_CAUSE_SHARED)
        return "Several kernels read it, and computing it again would cost more.";
    if (decision->cause == KILN_CAUSE_FULL)
        return "The kernel that reads it is as large as one may be.";
    if (decision->cause == KILN_CAUSE_OBSTACLE)
        return "The kernel that reads it has other loops, in which it would be computed many "
               "times.";
    if (item->kind == KILN_NODE_CONCAT) return "It joins parts that several kernels write.";
    return decision->needs_memory ? "A write, a copy or a hand-written kernel needs it in memory."
                                  : "A later kernel reads it, or the program still holds it.";
}

static int compare_items(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* The items that the kernel computes, in order, as far as they fit. Gives their count. */
static int find_members(const kiln_tasks *tasks, const kiln_task *task, int *marks, int *members) {
    const kiln_dag *dag = tasks->dag;
    int count = 0, mark = (int)(task - tasks->list) + 1;
    for (int i = 0; i < (task->job ? task->job->result_count : 1); i++) {
        members[count] = task->job ? task->job->results[i].item : task->item;
        marks[members[count++]] = mark;
    }
    for (int i = 0; i < count && task->job; i++) {
        /* A stored concatenation has a kernel for each of its parts. */
        bool is_part =
            i < task->job->result_count && dag->items[members[i]].kind == KILN_NODE_CONCAT;
        int first = is_part ? task->job->results[i].part : 0,
            end = is_part ? first + 1 : dag->items[members[i]].source_count;
        for (int k = first; k < end && count < MOST_MEMBERS; k++) {
            int source = kiln_item_source(dag, members[i], k);
            if (marks[source] == mark || tasks->fusion.decisions[source].stored) continue;
            marks[members[count++] = source] = mark;
        }
    }
    qsort(members, (size_t)count, sizeof *members, compare_items);
    return count;
}

static void list_operations(const kiln_dag *dag, const int *members, int count, kiln_note *note) {
    for (const int *member = members; member < members + count; member++) {
        const kiln_item *item = &dag->items[*member];
        if (item->kind == KILN_NODE_CONSTANT || kiln_item_is_view(dag, *member)) continue;
        kiln_note_add_origin(note, item->origin);
        const char *op = kiln_ops[item->node->operation.op].name;
        KILN_APPEND(note->operations, "%s%s", *note->operations ? ", " : "",
                    item->kind == KILN_NODE_MAP ? op : kiln_node_names[item->kind]);
        if (item->kind == KILN_NODE_REDUCE || item->kind == KILN_NODE_SCAN)
            KILN_APPEND(note->operations, " %s", op);
    }
    kiln_note_add_origin(note, dag->items[members[count - 1]].origin);
}

static void list_shapes(const kiln_dag *dag, const kiln_homes *items, const char *heading,
                        kiln_note *note) {
    for (int i = 0; i < items->count; i++) {
        kiln_shape shape = kiln_operation_shape(kiln_item_operation(dag, items->items[i]));
        KILN_APPEND(note->shapes, "%s%s%s", i ? ", " : heading,
                    kiln_dtype_short_name(kiln_item_storage(dag, items->items[i])),
                    kiln_shape_text(&shape).chars);
    }
}

void kiln_annotate_steps(const kiln_tasks *tasks, const kiln_task *task, int *marks,
                         kiln_program *program, size_t first) {
    const kiln_dag *dag = tasks->dag;
    kiln_note all = {.reason = reason_for(tasks, task->item)};
    if (task->job && task->job->reduction >= 0)
        kiln_note_add_origin(&all, dag->items[task->job->reduction].origin);
    int members[MOST_MEMBERS], count = find_members(tasks, task, marks, members);
    list_operations(dag, members, count, &all);
    kiln_homes homes;
    kiln_task_writes(tasks, task, &homes);
    list_shapes(dag, &homes, "", &all);
    kiln_task_reads(tasks, task, &homes);
    list_shapes(dag, &homes, " from ", &all);
    for (kiln_step *step = program->steps + first; step < program->steps + program->step_count;
         step++) {
        kiln_note *note = step->note;
        if (!note) continue;
        bool is_last = step + 1 == program->steps + program->step_count;
        note->reason = is_last ? all.reason : "The next kernel of the same operation needs it.";
        if (!note->is_helper) memcpy(note->operations, all.operations, sizeof all.operations);
        memcpy(note->shapes, all.shapes, sizeof all.shapes);
        memcpy((void *)note->origins, (const void *)all.origins, sizeof all.origins);
    }
}

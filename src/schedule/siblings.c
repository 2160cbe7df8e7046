/* Each kernel in turn tries to join an earlier one whose result it reads, or which reads the same
 * memory. The translation says whether their loops agree. */
#include "schedule/siblings.h"

#include "base/error.h"
#include "base/integers.h"
#include "kernelgen/blocks.h"

#include <stdlib.h>

enum { MOST_TERMS = 256, MOST_WIDTH = 40, MOST_TRIALS = 4, REMEMBERED_READERS = 2 };

/* Positions of tasks, plus one. */
typedef struct traffic {
    int writer; /* the last */
    int readers[REMEMBERED_READERS];
} traffic;

typedef struct merger {
    kiln_tasks *tasks;
    traffic *homes;
    bool *has_readers; /* of each task, among those before the one in hand */
    int *merged_into;  /* of each task that is gone */
    int last_large;    /* the latest task that reads much, or 0 */
} merger;

static int task_now(const merger *self, int position) {
    while (position >= 0 && self->tasks->list[position].item < 0)
        position = self->merged_into[position];
    return position;
}

static int writer_of(const merger *self, int home) {
    return task_now(self, self->homes[home].writer - 1);
}

static size_t bytes_of(const kiln_dag *dag, const kiln_homes *homes, const kiln_homes *only_these) {
    size_t bytes = 0;
    for (int i = 0; i < homes->count; i++)
        if (!only_these || kiln_count_home(only_these, homes->items[i]))
            bytes += kiln_operation_bytes(kiln_item_operation(dag, homes->items[i]));
    return bytes;
}

static bool has_dot(const kiln_expression *expression) {
    for (size_t i = 1; i < expression->term_count; i++) {
        kiln_term_kind kind = expression->terms[i].kind;
        if (kind == KILN_TERM_ATTENTION ||
            (kind == KILN_TERM_REDUCE &&
             kiln_is_matrix_product(expression, (kiln_term_id)i, (kiln_variable_set[2]){0})))
            return true;
    }
    return false;
}

/* Merging two of these is no faster on a CPU. It would also happen only from some length on, so
 * short and long inputs would not share their kernels. */
static bool multiplies_many_tokens(const kiln_dag *dag, const kiln_task *task) {
    const kiln_expression *expression = &task->job->expression;
    const kiln_term *terms = expression->terms;
    if (kiln_target_is_gpu(&kiln_item_device(dag, task->item)->target)) return false;
    for (const kiln_term *sum = terms + 1; sum < terms + expression->term_count; sum++)
        if (kiln_is_block_product(sum) && terms[sum->args[1]].variables & expression->kept)
            return true;
    return false;
}

static bool can_have_siblings(const kiln_tasks *tasks, const kiln_task *task) {
    if (!task->job || task->is_transfer || task->job->half_count) return false;
    const kiln_expression *expression = &task->job->expression;
    for (size_t i = 0; i < expression->operand_count; i++) {
        /* Joined to this, other work would wait for the other device too. */
        kiln_node_kind kind = tasks->dag->items[expression->operands[i].item].kind;
        if (!expression->operands[i].written &&
            (kind == KILN_NODE_TRANSFER || kind == KILN_NODE_COLLECTIVE))
            return false;
    }
    return !expression->scatter.may_collide && !kiln_find_scan(expression);
}

/* An optimiser's update streams several matrices, which a product's tiles would do slowly. But a
 * GPU splits the sum for a small weight, and the kernel that adds the parts streams well. */
static bool would_slow_product(const kiln_dag *dag, const kiln_task *product,
                               const kiln_task *update) {
    enum { SMALL_WEIGHT = 1 << 22 };
    const kiln_expression *expression = &update->job->expression;
    int64_t size = kiln_item_operation(dag, product->item)->size;
    if (!has_dot(&product->job->expression) || !dag->items[update->item].wanted ||
        (kiln_target_is_gpu(&kiln_item_device(dag, product->item)->target) && size <= SMALL_WEIGHT))
        return false;
    for (const kiln_operand *old = expression->operands;
         old < expression->operands + expression->operand_count; old++)
        if (dag->items[old->item].spare && old->size == size &&
            !kiln_item_is_write(dag, update->item))
            return true;
    return false;
}

static bool are_compatible(const kiln_tasks *tasks, const kiln_task *a, const kiln_task *b) {
    const kiln_dag *dag = tasks->dag;
    const kiln_item *x = &dag->items[a->item], *y = &dag->items[b->item];
    return can_have_siblings(tasks, a) && !would_slow_product(dag, a, b) &&
           x->constant == y->constant && x->foldable == y->foldable && x->band == y->band &&
           tasks->values[a->item].feeds_check == tasks->values[b->item].feeds_check &&
           kiln_item_device(dag, a->item) == kiln_item_device(dag, b->item) &&
           a->job->expression.term_count + b->job->expression.term_count <= MOST_TERMS &&
           !(multiplies_many_tokens(dag, a) && multiplies_many_tokens(dag, b)) &&
           (!(has_dot(&a->job->expression) && has_dot(&b->job->expression)) ||
            (a->job->expression.attention.options.pass &&
             b->job->expression.attention.options.pass));
}

/* One kernel with more results is one more to compile, so it has to save a good part of the
 * traffic. */
static bool share_enough(const kiln_tasks *tasks, const kiln_task *a, const kiln_task *b,
                         const kiln_homes *b_reads) {
    enum { PART = 5 };
    const kiln_dag *dag = tasks->dag;
    kiln_homes a_reads, a_writes, b_writes;
    kiln_task_reads(tasks, a, &a_reads);
    kiln_task_writes(tasks, a, &a_writes);
    kiln_task_writes(tasks, b, &b_writes);
    size_t shared = bytes_of(dag, b_reads, &a_reads) + bytes_of(dag, b_reads, &a_writes);
    size_t of_a = bytes_of(dag, &a_reads, NULL) + bytes_of(dag, &a_writes, NULL),
           of_b = bytes_of(dag, b_reads, NULL) + bytes_of(dag, &b_writes, NULL);
    return shared * PART >= (of_a < of_b ? of_a : of_b);
}

/* The variable with the least stride. */
static int fastest_variable(const kiln_indices *indices, kiln_index index) {
    int fastest = KILN_NO_VARIABLE;
    for (int i = 0; i < indices->variable_count; i++) {
        int64_t stride = llabs(kiln_index_stride(indices, index, i));
        if (stride && (fastest == KILN_NO_VARIABLE ||
                       stride < llabs(kiln_index_stride(indices, index, fastest))))
            fastest = i;
    }
    return fastest;
}

/* Two stores of one value would be work that was asked for twice, and is done twice. */
static bool stores_agree(const kiln_expression *expression) {
    const kiln_indices *indices = &expression->indices;
    for (const kiln_store *a = expression->stores; a < expression->stores + expression->store_count;
         a++)
        for (const kiln_store *b = expression->stores; b < a; b++) {
            bool are_alike =
                kiln_store_is_along_k(expression, a) == kiln_store_is_along_k(expression, b);
            if (a->value == b->value && expression->terms[a->value].kind != KILN_TERM_LOAD &&
                a->index == b->index)
                return false;
            if (are_alike &&
                fastest_variable(indices, a->index) != fastest_variable(indices, b->index))
                return false;
        }
    return true;
}

static bool is_sound(const kiln_tasks *tasks, const kiln_task *merged) {
    const kiln_expression *expression = &merged->job->expression;
    int64_t width = (int64_t)expression->operand_count;
    for (size_t i = 1; i < expression->term_count; i++)
        width += expression->terms[i].kind == KILN_TERM_SCALAR;
    if (width > kiln_least(MOST_WIDTH, kiln_widest_kernel(tasks->dag, merged->item)) ||
        expression->term_count > MOST_TERMS)
        return false;
    kiln_homes reads, writes, bases;
    kiln_task_reads(tasks, merged, &reads);
    kiln_task_writes(tasks, merged, &writes);
    kiln_task_bases(tasks, merged, &bases);
    for (int i = 0; i < reads.count; i++)
        if (kiln_count_home(&writes, reads.items[i]) ||
            (kiln_count_home(&bases, reads.items[i]) &&
             kiln_count_home(&reads, reads.items[i]) > 1))
            return false;
    return stores_agree(expression);
}

static bool add_result(kiln_job *job, kiln_result result) {
    if (job->result_count == KILN_MOST_RESULTS) return false;
    int at = job->result_count++;
    for (; at > 0 && job->results[at - 1].item > result.item; at--)
        job->results[at] = job->results[at - 1];
    job->results[at] = result;
    return true;
}

/* A result of `a` that only `b` reads needs no memory any more. */
static bool list_results(kiln_tasks *tasks, const kiln_job *a, const kiln_job *b,
                         const kiln_homes *b_reads, kiln_job *job) {
    bool fits = true;
    for (const kiln_result *result = a->results; result < a->results + a->result_count; result++) {
        int item = result->item;
        kiln_decision *decision = &tasks->fusion.decisions[item];
        decision->stored = decision->needs_memory || tasks->dag->items[item].visible ||
                           kiln_result_top(tasks->dag, result) != item ||
                           tasks->values[item].reads > kiln_count_home(b_reads, item);
        if (decision->stored) fits &= add_result(job, *result);
    }
    for (int i = 0; i < b->result_count; i++) fits &= add_result(job, b->results[i]);
    return fits;
}

/* On success the merged job is that of `b`. */
static kiln_status try_to_merge(kiln_tasks *tasks, kiln_task *a, kiln_task *b,
                                const kiln_homes *b_reads, bool *is_merged) {
    kiln_job job = {0};
    int obstacle = b->item;
    kiln_status status = KILN_OK;
    if (list_results(tasks, a->job, b->job, b_reads, &job))
        status = kiln_translate(tasks->dag, tasks->fusion.decisions, &job, &obstacle);
    kiln_task merged = {job.results[job.result_count - 1].item, &job};
    *is_merged = status == KILN_OK && obstacle < 0 && is_sound(tasks, &merged);
    if (!*is_merged) {
        for (int i = 0; i < a->job->result_count; i++)
            tasks->fusion.decisions[a->job->results[i].item].stored = true;
        kiln_expression_free(&job.expression);
        return status;
    }
    kiln_count_reads(tasks, a, -1);
    kiln_count_reads(tasks, b, -1);
    kiln_count_reads(tasks, &merged, 1);
    kiln_expression_free(&a->job->expression);
    kiln_expression_free(&b->job->expression);
    a->job->expression = (kiln_expression){0};
    *b->job = job;
    b->item = merged.item;
    return KILN_OK;
}

/* Whether all else that the task reads is there before the task at `position` runs. */
static bool can_move_up(const merger *self, const kiln_homes *reads, int position) {
    for (int i = 0; i < reads->count; i++)
        if (writer_of(self, reads->items[i]) > position) return false;
    return true;
}

enum { LARGE_BYTES = 4 << 20, SMALL_BYTES = LARGE_BYTES / 16 };

/* To save a launch, a small task does not move down past a large one if others read its result,
 * since one of those may yet join the large one. */
static bool can_move_down(const merger *self, const kiln_homes *reads, int position) {
    if (self->has_readers[position]) return false;
    if (position >= self->last_large) return true;
    const kiln_tasks *tasks = self->tasks;
    kiln_homes own;
    kiln_task_reads(tasks, &tasks->list[position], &own);
    int home = tasks->values[tasks->list[position].item].home;
    return bytes_of(tasks->dag, &own, NULL) > SMALL_BYTES ||
           tasks->values[home].reads <= kiln_count_home(reads, home);
}

/* The latest task before `limit` that writes or reads one of these, or -1. */
static int next_candidate(const merger *self, const kiln_homes *reads, int limit, int own) {
    int latest = -1;
    for (int i = 0; i < reads->count; i++)
        for (int k = 0; k <= REMEMBERED_READERS; k++) {
            const traffic *home = &self->homes[reads->items[i]];
            int other = task_now(self, (k ? home->readers[k - 1] : home->writer) - 1);
            if (other < limit && other > latest && other != own) latest = other;
        }
    return latest;
}

/* Sets `*position` to where the task is afterwards. */
static kiln_status merge_once(merger *self, int *position, bool *is_merged) {
    kiln_tasks *tasks = self->tasks;
    kiln_task *task = &tasks->list[*position];
    kiln_homes reads;
    kiln_task_reads(tasks, task, &reads);
    int other = *position;
    *is_merged = false;
    for (int trials = 0; trials < MOST_TRIALS && !*is_merged; trials++) {
        if ((other = next_candidate(self, &reads, other, *position)) < 0) return KILN_OK;
        if ((can_move_down(self, &reads, other) || can_move_up(self, &reads, other)) &&
            are_compatible(tasks, &tasks->list[other], task) &&
            share_enough(tasks, &tasks->list[other], task, &reads))
            KILN_TRY(try_to_merge(tasks, &tasks->list[other], task, &reads, is_merged));
    }
    if (!*is_merged) return KILN_OK;
    int gone = self->has_readers[other] ? *position : other;
    *position += other - gone;
    tasks->list[*position] = *task;
    tasks->list[gone].item = -1;
    self->merged_into[gone] = *position;
    return KILN_OK;
}

static void note_traffic(merger *self, int position) {
    kiln_homes homes;
    kiln_task_reads(self->tasks, &self->tasks->list[position], &homes);
    if (position > self->last_large && bytes_of(self->tasks->dag, &homes, NULL) >= LARGE_BYTES)
        self->last_large = position;
    for (int i = 0; i < homes.count; i++) {
        traffic *home = &self->homes[homes.items[i]];
        int writer = writer_of(self, homes.items[i]);
        if (writer >= 0) self->has_readers[writer] = true;
        if (task_now(self, home->readers[0] - 1) != position) home->readers[1] = home->readers[0];
        home->readers[0] = position + 1;
    }
    kiln_task_writes(self->tasks, &self->tasks->list[position], &homes);
    for (int i = 0; i < homes.count; i++) {
        /* Of the parts of a concatenation, only the last is remembered, so the others must stay. */
        int earlier = writer_of(self, homes.items[i]);
        if (earlier >= 0 && earlier != position)
            self->has_readers[earlier < position ? earlier : position] = true;
        if (earlier < position) self->homes[homes.items[i]].writer = position + 1;
    }
}

static kiln_status merge_all(merger *self) {
    for (int i = 0; i < self->tasks->count; i++) {
        int position = i;
        self->merged_into[i] = -1;
        if (self->tasks->list[i].item < 0) continue;
        for (bool goes_on = can_have_siblings(self->tasks, &self->tasks->list[i]);
             goes_on && position == i;)
            KILN_TRY(merge_once(self, &position, &goes_on));
        note_traffic(self, position);
    }
    return KILN_OK;
}

kiln_status kiln_merge_siblings(kiln_tasks *tasks) {
    if (tasks->count < 2) return KILN_OK;
    size_t count = (size_t)tasks->count;
    merger self = {tasks, kiln_allocate(tasks->dag->item_count, sizeof(traffic)),
                   kiln_allocate(count, sizeof(bool)), kiln_allocate(count, sizeof(int))};
    kiln_status status =
        self.homes && self.has_readers && self.merged_into ? merge_all(&self) : KILN_E_NOMEM;
    free(self.homes);
    free(self.has_readers);
    free(self.merged_into);
    return status;
}

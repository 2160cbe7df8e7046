/* Tasks keep their order, but for a few at a time that wait. */
#include "schedule/order.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_WAITING = 64 };

typedef struct orderer {
    kiln_tasks *tasks;
    kiln_task *ordered, waiting[MOST_WAITING];
    int count, waiting_count;
    int *waiting_writers; /* of each home */
} orderer;

static void count_writes(orderer *self, const kiln_task *task, int change) {
    kiln_homes writes;
    kiln_task_writes(self->tasks, task, &writes);
    for (int i = 0; i < writes.count; i++) self->waiting_writers[writes.items[i]] += change;
}

static bool is_collective(const orderer *self, int position) {
    return self->tasks->dag->items[self->waiting[position].item].kind == KILN_NODE_COLLECTIVE;
}

static bool has_to_wait(const orderer *self, int position) {
    const kiln_task *task = &self->waiting[position];
    kiln_homes reads, bases;
    kiln_task_reads(self->tasks, task, &reads);
    for (int i = 0; i < reads.count; i++)
        if (self->waiting_writers[reads.items[i]]) return true;
    for (int i = 0; i < position && is_collective(self, position); i++)
        if (is_collective(self, i)) return true; /* ranks must stay in step */
    kiln_task_bases(self->tasks, task, &bases);
    for (int i = 0; i < bases.count; i++)
        if (self->tasks->values[bases.items[i]].reads > kiln_count_home(&reads, bases.items[i]))
            return true;
    return false;
}

static void let_go(orderer *self, int position) {
    kiln_task *task = &self->waiting[position];
    self->ordered[self->count++] = *task;
    count_writes(self, task, -1);
    kiln_count_reads(self->tasks, task, -1);
    memmove(task, task + 1, (size_t)(--self->waiting_count - position) * sizeof *task);
}

/* Until at most `room` are waiting. The first can always go, at the price of a copy. */
static void let_ready_go(orderer *self, int room) {
    for (;;) {
        int ready = 0;
        while (ready < self->waiting_count && has_to_wait(self, ready)) ready++;
        if (ready == self->waiting_count && ready <= room) return;
        let_go(self, ready < self->waiting_count ? ready : 0);
    }
}

static void order(orderer *self) {
    kiln_tasks *tasks = self->tasks;
    for (int checks = 1; checks >= 0; checks--) {
        for (const kiln_task *task = tasks->list; task < tasks->list + tasks->count; task++) {
            if (task->item < 0 || tasks->values[task->item].feeds_check != checks) continue;
            self->waiting[self->waiting_count++] = *task;
            count_writes(self, task, 1);
            let_ready_go(self, MOST_WAITING - 1);
        }
        let_ready_go(self, 0);
    }
    tasks->count = self->count;
    for (int i = 0; i < self->count; i++) {
        tasks->list[i] = self->ordered[i];
        kiln_count_reads(tasks, &tasks->list[i], 1);
    }
}

kiln_status kiln_order_tasks(kiln_tasks *tasks) {
    orderer self = {tasks, kiln_allocate((size_t)tasks->count, sizeof(kiln_task)),
                    .waiting_writers = kiln_allocate(tasks->dag->item_count, sizeof(int))};
    bool has_memory = self.ordered && self.waiting_writers;
    if (has_memory) order(&self);
    free(self.ordered);
    free(self.waiting_writers);
    return has_memory ? KILN_OK : KILN_E_NOMEM;
}

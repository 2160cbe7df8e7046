/* List scheduling that keeps the given order, except for the kernels that relieve memory. */
#include "schedule/hoist.h"

#include "base/error.h"

#include <math.h>
#include <string.h>

/* A home's readers are a run of `hoister.readers`. */
typedef struct home {
    int first_reader, reader_count;
    int writer_count;
    int reads_left, writes_left;
} home;

typedef struct progress {
    int unready; /* reads whose writers have yet to run */
    bool is_placed;
} progress;

/* Of the bytes that are live at each task. */
typedef struct usage {
    double peak, total;
} usage;

typedef struct hoister {
    const kiln_tasks *tasks;
    home *homes;
    progress *states;
    int *readers;
    int *order, count; /* those that have a place; the first `done` of them have run */
    int done;
    bool hoists;
    double live; /* bytes */
    usage usage;
} hoister;

static double bytes_of(const hoister *self, int item) {
    const kiln_dag *dag = self->tasks->dag;
    return (double)kiln_item_operation(dag, item)->size *
           (double)kiln_dtype_size(kiln_item_storage(dag, item));
}

static bool is_temporary(const hoister *self, int item) {
    const kiln_item *about = &self->tasks->dag->items[item];
    return !kiln_item_is_input(about) && !kiln_item_is_root(about) && !about->foldable;
}

/* Each reader gets an equal share of the credit for what is freed. A task that takes next to no
 * memory may stand in the way of one that frees much, so it counts too. */
static bool relieves_memory(const hoister *self, const kiln_task *task) {
    enum { NEGLIGIBLE_BYTES = 4096 };
    const kiln_dag *dag = self->tasks->dag;
    kiln_homes reads, writes;
    kiln_task_reads(self->tasks, task, &reads);
    kiln_task_writes(self->tasks, task, &writes);
    double freed = 0, taken = 0;
    bool makes_output = false;
    for (int i = 0; i < writes.count; i++) {
        taken += bytes_of(self, writes.items[i]) / self->homes[writes.items[i]].writer_count;
        makes_output |= dag->items[writes.items[i]].wanted;
    }
    for (int i = 0; i < reads.count; i++) {
        int item = reads.items[i], left = self->homes[item].reads_left;
        bool can_be_replaced = makes_output && dag->items[item].spare;
        /* As the last to read a parameter, it could update that in place. */
        if (can_be_replaced && left > 1 && bytes_of(self, item) > sizeof(double)) return false;
        if (can_be_replaced || is_temporary(self, item)) freed += bytes_of(self, item) / left;
    }
    return freed > taken || taken <= NEGLIGIBLE_BYTES;
}

static void place(hoister *self, int position) {
    self->states[position].is_placed = true;
    self->order[self->count++] = position;
}

static void consider(hoister *self, int position) {
    const kiln_task *task = &self->tasks->list[position];
    if (self->hoists && !self->states[position].is_placed && !self->states[position].unready &&
        task->job && !task->is_transfer && relieves_memory(self, task))
        place(self, position);
}

static void run(hoister *self, const kiln_task *task) {
    enum { FEW_READS = 4 };
    kiln_homes reads, writes;
    kiln_task_reads(self->tasks, task, &reads);
    kiln_task_writes(self->tasks, task, &writes);
    for (int i = 0; i < writes.count; i++)
        self->live += bytes_of(self, writes.items[i]) / self->homes[writes.items[i]].writer_count;
    self->usage = (usage){fmax(self->usage.peak, self->live), self->usage.total + self->live};
    for (int i = 0; i < reads.count; i++) {
        int item = reads.items[i];
        if (!--self->homes[item].reads_left &&
            (is_temporary(self, item) || self->tasks->dag->items[item].spare))
            self->live -= bytes_of(self, item);
    }
    for (int i = 0; i < writes.count + reads.count; i++) {
        bool is_written = i < writes.count;
        home *own = &self->homes[is_written ? writes.items[i] : reads.items[i - writes.count]];
        if (is_written ? --own->writes_left : own->reads_left > FEW_READS) continue;
        for (int k = own->first_reader; k < own->first_reader + own->reader_count; k++) {
            self->states[self->readers[k]].unready -= is_written;
            consider(self, self->readers[k]);
        }
    }
}

/* Fills the order. */
static usage simulate(hoister *self, bool hoists) {
    const kiln_tasks *tasks = self->tasks;
    memset(self->states, 0, (size_t)tasks->count * sizeof *self->states);
    for (home *own = self->homes; own < self->homes + tasks->dag->item_count; own++) {
        own->reads_left = own->reader_count;
        own->writes_left = own->writer_count;
        for (int k = 0; k < own->reader_count && own->writer_count; k++)
            self->states[self->readers[own->first_reader + k]].unready++;
    }
    self->hoists = hoists;
    self->usage = (usage){0};
    self->live = self->count = self->done = 0;
    for (int i = 0; i < tasks->count; i++) {
        if (tasks->list[i].item >= 0 && !self->states[i].is_placed) place(self, i);
        /* One that reads only inputs is never told that they are ready. */
        for (int k = 1; k < tasks->count && !i; k++)
            if (tasks->list[k].item >= 0) consider(self, k);
        while (self->done < self->count) run(self, &tasks->list[self->order[self->done++]]);
    }
    return self->usage;
}

static kiln_status list_readers(hoister *self, kiln_arena *arena) {
    const kiln_tasks *tasks = self->tasks;
    int total = 0;
    for (size_t i = 0; i < tasks->dag->item_count; i++) {
        self->homes[i].first_reader = total;
        total += tasks->values[i].reads;
    }
    if (!(self->readers = kiln_arena_zeroed(arena, (size_t)total + 1, sizeof(int))))
        return KILN_E_NOMEM;
    for (int i = 0; i < tasks->count; i++) {
        if (tasks->list[i].item < 0) continue;
        kiln_homes homes;
        kiln_task_reads(tasks, &tasks->list[i], &homes);
        for (int k = 0; k < homes.count; k++) {
            home *own = &self->homes[homes.items[k]];
            self->readers[own->first_reader + own->reader_count++] = i;
        }
        kiln_task_writes(tasks, &tasks->list[i], &homes);
        for (int k = 0; k < homes.count; k++) self->homes[homes.items[k]].writer_count++;
    }
    return KILN_OK;
}

static kiln_status hoist(kiln_tasks *tasks, kiln_arena *arena) {
    enum { FEWEST_BYTES = 1 << 20 };
    size_t count = (size_t)tasks->count;
    hoister self = {tasks, kiln_arena_zeroed(arena, tasks->dag->item_count, sizeof(home)),
                    kiln_arena_zeroed(arena, count, sizeof(progress)),
                    .order = kiln_arena_zeroed(arena, count, sizeof(int))};
    kiln_task *given = kiln_arena_copy(arena, tasks->list, count * sizeof *given);
    if (!self.homes || !self.states || !self.order || !given) return KILN_E_NOMEM;
    KILN_TRY(list_readers(&self, arena));
    usage before = simulate(&self, false);
    if (before.peak < FEWEST_BYTES) return KILN_OK;
    usage after = simulate(&self, true);
    double most = after.total < 0.9 * before.total ? 1.01 : 0.9;
    if (after.peak > most * before.peak) return KILN_OK;
    for (tasks->count = 0; tasks->count < self.count; tasks->count++)
        tasks->list[tasks->count] = given[self.order[tasks->count]];
    return KILN_OK;
}

kiln_status kiln_hoist_tasks(kiln_tasks *tasks) {
    enum { FEWEST_TASKS = 8 };
    if (tasks->count < FEWEST_TASKS) return KILN_OK;
    kiln_arena arena = {0};
    kiln_status status = hoist(tasks, &arena);
    kiln_arena_free(&arena);
    return status;
}

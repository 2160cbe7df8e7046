/* A program is a list of launches and copies over numbered slots of memory. The scheduler and the
 * tuner build them; running one schedules nothing. */
#ifndef KILN_RUNTIME_PROGRAM_H
#define KILN_RUNTIME_PROGRAM_H

#include "runtime/collective.h"
#include "runtime/executable.h"

typedef struct kiln_slot {
    kiln_device *device;
    kiln_dtype dtype;
    size_t bytes;
    int input;  /* its position among the inputs of a run, or -1 if the run allocates it */
    int output; /* its position among the outputs, or -1. An input can be an output too. */
} kiln_slot;

/* Where an argument comes from. */
typedef struct kiln_binding {
    enum { KILN_BIND_SLOT, KILN_BIND_LITERAL, KILN_BIND_SCALAR } kind;
    uint64_t value; /* the slot, the bits themselves, or a position among the run's scalars */
} kiln_binding;

typedef struct kiln_step {
    kiln_executable *executable;  /* NULL for a copy */
    const kiln_binding *bindings; /* one per parameter */
    int64_t grid[3];
    kiln_work work;
    struct {
        int to, from; /* slots, on any devices */
        kiln_region region;
        const kiln_collective
            *collective; /* if not NULL, it runs instead of the copy; in the arena */
    } copy;
    kiln_note *note; /* of a launch, in the arena; or NULL */
} kiln_step;

/* Once finished it never changes, so threads can share it. */
typedef struct kiln_program {
    kiln_slot *slots;
    kiln_step *steps;
    size_t slot_count, step_count, slot_capacity, step_capacity;
    /* It holds a reference to each, even if a pass has since removed the step. */
    kiln_executable **executables;
    size_t executable_count, executable_capacity;
    size_t *last_use;         /* of each slot, as a step's position */
    size_t first_input_write; /* the step after which a run can no longer be retried */
    kiln_arena arena;
    atomic_int references;
} kiln_program;

kiln_program *kiln_program_create(void);
kiln_program *kiln_program_retain(kiln_program *program);
/* The last release is one of its executables too, so hold no kiln_lock. */
void kiln_program_release(kiln_program *program);

/* The new slot's number, or -1 on failure. It starts as neither input nor output. */
int kiln_program_add_slot(kiln_program *program, kiln_device *device, kiln_dtype dtype,
                          size_t bytes);
/* Copies the step, its bindings and its note, and takes a reference of its own to the executable.
 */
kiln_status kiln_program_add_step(kiln_program *program, const kiln_step *step);
kiln_status kiln_program_find_lifetimes(kiln_program *program);
/* Prepares the kernels of all of them, side by side. A program may be NULL. */
kiln_status kiln_programs_prepare(const kiln_program *const *programs, size_t count);
/* Finds the lifetimes, and prepares every kernel. */
kiln_status kiln_program_finish(kiln_program *program);

/* Borrows the inputs, and gives a reference to each output; on failure to none. Other slots are
 * allocated at their first use and released after their last. */
kiln_status kiln_program_run(const kiln_program *program, kiln_buffer *const *inputs,
                             const kiln_bits *scalars, kiln_buffer **outputs);

/* The same, given a reference to a buffer for each input and output slot, and for any others. It
 * releases those of temporaries as it goes. `stream` is as in kiln_launch. */
kiln_status kiln_program_run_steps(const kiln_program *program, kiln_buffer **buffers,
                                   const kiln_bits *scalars, uint64_t stream);

/* The slots that a step reads or writes, some perhaps twice. Gives their count. */
int kiln_step_slots(const kiln_step *step, int slots[KILN_MAX_PARAMS]);
bool kiln_step_writes(const kiln_step *step, int slot);
/* A launch's arguments, given a buffer for each slot. Gives their count. */
int kiln_step_arguments(const kiln_step *step, kiln_buffer *const *buffers,
                        const kiln_bits *scalars, kiln_argument *arguments);

static inline bool kiln_slot_is_temporary(const kiln_slot *slot) {
    return slot->input < 0 && slot->output < 0;
}

/* A program that is run many times. Where the driver can, it runs
 * as one recording, updated wherever an address or a scalar has changed. */
typedef struct kiln_replay kiln_replay;

kiln_replay *kiln_replay_create(kiln_program *program);
/* As kiln_program_run(): outputs are new buffers each time. Safe from several threads. */
kiln_status kiln_replay_run(kiln_replay *replay, kiln_buffer *const *inputs,
                            const kiln_bits *scalars, kiln_buffer **outputs);
void kiln_replay_free(kiln_replay *replay);

/* On a GPU, another library's stream, and its memory for the temporaries. On a CPU, zeros. */
typedef struct kiln_foreign_place {
    uint64_t workspace, stream;
    bool is_capturing; /* the stream is, so it takes launches and no recording */
} kiln_foreign_place;

size_t kiln_replay_workspace(const kiln_replay *replay);
/* As kiln_replay_run(), for a program on one device, into the given outputs. */
kiln_status kiln_replay_run_foreign(kiln_replay *replay, kiln_buffer *const *inputs,
                                    const kiln_bits *scalars, kiln_buffer *outputs,
                                    kiln_foreign_place place);

#endif

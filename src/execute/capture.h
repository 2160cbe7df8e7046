/* What capture.c, which records a function, leaves for replay.c. */
#ifndef KILN_EXECUTE_CAPTURE_H
#define KILN_EXECUTE_CAPTURE_H

#include <kiln/jit.h>

#include "execute/weights.h"
#include "graph/composite.h"
#include "graph/trace.h"
#include "schedule/schedule.h"

#include <pthread.h>

typedef struct kiln_signature {
    kiln_device *device;
    kiln_dtype dtype;
    kiln_shape shape;
    uint64_t packing;
} kiln_signature;

/* A tensor that the function was passed, or reached by itself. */
typedef struct kiln_captured_input {
    kiln_signature signature;
    kiln_tensor *fixed; /* the tensor, if every replay means this very one; else NULL */
    size_t passed_at;   /* its first position among the arguments, unless it is fixed */
    int argument;       /* its position among the program's inputs, or -1 if it is never read */
    int result;         /* the output that it becomes, or -1 if it is never written */
    bool overwritten;   /* the program works in its memory */
    bool by_kernel;    /* a user's kernel wrote it last, so memory that it shares sees the result */
    bool is_stored_to; /* by a user's kernel, at any point */
    kiln_layout layout; /* in which the program reads it */
    kiln_packed packed;
    kiln_node *prepared; /* a weight's value, as of the last foreign call */
} kiln_captured_input;

typedef struct kiln_captured_output {
    kiln_signature signature;
    int result;
} kiln_captured_output;

/* The integers that a guard checks. */
typedef struct kiln_captured_check {
    int input;    /* that of the capture which they are, or -1 */
    int position; /* among the program's inputs */
    kiln_dtype dtype;
    size_t count;
} kiln_captured_check;

/* How a tensor that goes in or comes out is composite. */
typedef struct kiln_arrangement {
    kiln_device *device; /* NULL if it is not */
    kiln_shape shape;
    kiln_composite composite; /* whose parts only tell which of them are here */
    kiln_tensor *placeholder; /* of an input, while it is being captured */
} kiln_arrangement;

struct kiln_capture {
    /* One with other weights borrows all but its `inputs`, `folded` and replays from an original.
     */
    kiln_capture *original;
    atomic_size_t borrowers;

    /* As the caller sees them, or NULL if none is sharded. All else here counts their parts. */
    kiln_arrangement *sharded_inputs, *sharded_outputs;
    size_t whole_input_count, whole_output_count;

    /* Then it ends with its graph and no schedule, and each result or position is an item. */
    bool is_exported;
    kiln_trace trace;        /* only its guards and `random` outlast the capturing */
    atomic_bool is_deferred; /* its kernels may not be compiled yet */
    bool has_ended, is_general;
    /* Of the function's captures for other sizes. The first keeps its graph instead, to show to the
     * history if a second comes. */
    kiln_history *history;
    kiln_snapshot graph;
    size_t *input_of; /* for each argument */
    size_t passed_count, input_count, output_count;
    kiln_captured_input *inputs;
    kiln_captured_output *outputs;
    kiln_captured_check *checks; /* one for each guard */

    kiln_schedule schedule;
    kiln_replay *replay, *check_replay;
    kiln_replay *foreign_replay; /* made when it is first wanted */
    bool is_prepared;            /* a foreign call has found its weights */
    size_t argument_count;
    /* The program's inputs that the function made for itself; NULL for all others. */
    kiln_kept **constants;
    kiln_folded folded;
    pthread_mutex_t weights_lock; /* guards that, the packed inputs and the history */
    /* For each of its scalars, which draw of a replay gives the key. */
    kiln_bits *draws;
    size_t scalar_count;
};

/* That its program takes. */
static inline size_t kiln_capture_buffer_count(const kiln_capture *capture) {
    return capture->argument_count + capture->schedule.setup.output_count +
           capture->schedule.checks.output_count;
}

/* Whether a user's kernel stores to an input whose shared memory overlaps another's. A program
 * takes its inputs to be disjoint, so it would miss those stores. */
bool kiln_capture_inputs_overlap(const kiln_capture *capture, kiln_tensor *const *passed);

/* Once its schedule is made. */
kiln_status kiln_capture_create_replays(kiln_capture *capture);

/* The public functions, for ordinary tensors, and with the capture and its state checked. */
kiln_status kiln_capture_begin_parts(kiln_capture *capture, kiln_tensor *const *inputs,
                                     size_t count, kiln_tensor **placeholders);
kiln_status kiln_capture_add_parts(kiln_capture *capture, kiln_tensor *const *inputs, size_t count);
kiln_status kiln_capture_end_parts(kiln_capture *capture, kiln_tensor *const *outputs,
                                   size_t count);
bool kiln_capture_matches_parts(const kiln_capture *capture, kiln_tensor *const *inputs,
                                size_t count);
kiln_status kiln_capture_replay_parts(kiln_capture *capture, kiln_tensor *const *inputs,
                                      kiln_tensor **outputs);

#endif

/* Random tensor programs, which run on a device and on the reference alike. */
#ifndef KILN_TESTS_PROGRAM_H
#define KILN_TESTS_PROGRAM_H

#include "reference/reference.h"

typedef enum step_kind {
#define STEP(id, text) STEP_##id,
#include "schedule/programs/steps.def"
#undef STEP
} step_kind;

/* The options of a reduction. */
typedef enum reduction {
    REDUCE_SUM = REF_SUM,
    REDUCE_PRODUCT = REF_PRODUCT,
    REDUCE_MAX = REF_MAX,
    REDUCE_MIN = REF_MIN,
    REDUCE_ARGMAX,
    REDUCE_ARGMIN,
    REDUCE_MEAN,
    REDUCE_VAR,
    REDUCE_SOFTMAX,
    REDUCE_LAYER_NORM
} reduction;

enum { MOST_STEPS = 128, MOST_OPERANDS = 4 };

/* The value that a step makes is named by the step's position. steps.def shows which fields each
 * kind uses. */
typedef struct step {
    step_kind kind;
    int operands[MOST_OPERANDS], count;
    kiln_dtype dtype;
    kiln_shape a, b, c;
    int axis, option;
    double number;
    char name[24];
    kiln_window window;
} step;

typedef struct program {
    uint64_t seed;
    int replays; /* 0 to run it directly; otherwise it is captured */
    int count;
    step steps[MOST_STEPS];
} program;

static inline bool step_is_input(const step *s) {
    return s->kind == STEP_DATA || s->kind == STEP_INDICES;
}
static inline bool step_makes_value(const step *s) { return s->kind < STEP_WRITE; }

void program_generate(program *self, uint64_t seed);
/* The text lasts until the next call. */
const char *program_listing(const program *self);

/* An input's data, which differs in each round. */
ref_array *program_input(const program *self, int position, int round);
/* These carry out a step other than an input, on the values so far. A released value is NULL. */
bool step_on_reference(const step *s, int position, ref_array **values);
bool step_on_device(const step *s, int position, kiln_tensor **values, kiln_device *device);

/* What went wrong, until the next call; or NULL, also if the reference does not define it. */
typedef const char *program_checker(const program *self, kiln_device *device);
program_checker program_check, program_check_gradients;
/* How many programs have had gradients that the reference defines. */
extern int program_gradients_checked;
/* Takes away what it can from a program that fails, while it still fails. */
void program_shrink(program *self, program_checker *check, kiln_device *device);

#endif

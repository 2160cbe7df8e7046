/* Running a program on a device, and comparing every value that it keeps with the reference. */
#include "schedule/programs/program.h"

#include <stdio.h>

enum { MOST_ROUNDS = 4 };

typedef struct run {
    const program *program;
    kiln_device *device;
    /* Of a captured program. Both hold the inputs as its writes have left them. */
    kiln_tensor *inputs[MOST_STEPS];
    ref_array *expected_inputs[MOST_STEPS];
    bool kept[MOST_STEPS];
} run;

static const char *blame(int position, const char *mismatch) {
    static char message[2048];
    if (!mismatch) return NULL;
    (void)snprintf(message, sizeof message, "at t%d: %s", position, mismatch);
    return message;
}

static void release_all(kiln_tensor **values) {
    for (int i = 0; i < MOST_STEPS; i++) kiln_release(values[i]);
}

/* Owned by the caller alone, so that releasing it lets Kiln reuse its memory. */
static kiln_tensor *upload(const run *self, const ref_array *data) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tensor = kiln_retain(ref_upload(self->device, data));
    kiln_scope_close(scope);
    return tensor;
}

/* Odd seeds compute the values together; the rest one by one, from the last or from the first. */
static const char *compare_all(const program *p, kiln_tensor **values, ref_array **expected) {
    kiln_tensor *roots[MOST_STEPS];
    size_t count = 0;
    for (int i = 0; i < p->count; i++)
        if (values[i]) roots[count++] = values[i];
    if (p->seed % 2 && kiln_realize_all(roots, count) != KILN_OK) return kiln_last_error()->message;
    for (int n = 0; n < p->count; n++) {
        int i = p->seed % 4 ? p->count - 1 - n : n;
        const char *mismatch = values[i] ? blame(i, ref_mismatch(values[i], expected[i])) : NULL;
        if (mismatch) return mismatch;
    }
    return NULL;
}

static const char *check_directly(run *self) {
    const program *p = self->program;
    ref_array *expected[MOST_STEPS] = {0};
    kiln_tensor *values[MOST_STEPS] = {0};
    for (int i = 0; i < p->count; i++) {
        if (step_is_input(&p->steps[i]))
            expected[i] = self->expected_inputs[i] = program_input(p, i, 0);
        else if (!step_on_reference(&p->steps[i], i, expected))
            return NULL;
    }
    const char *failure = NULL;
    for (int i = 0; !failure && i < p->count; i++) {
        if (step_is_input(&p->steps[i]) ? !(values[i] = upload(self, self->expected_inputs[i]))
                                        : !step_on_device(&p->steps[i], i, values, self->device))
            failure = blame(i, kiln_last_error()->message);
    }
    if (!failure) failure = compare_all(p, values, expected);
    release_all(values);
    return failure;
}

static bool is_argument(const program *p, int position) {
    return step_is_input(&p->steps[position]) && position % 2 == 0;
}

static kiln_status captured(void *context, kiln_tensor *const *arguments, size_t count,
                            kiln_tensor **outputs) {
    (void)count;
    const run *self = context;
    const program *p = self->program;
    kiln_tensor *values[MOST_STEPS] = {0};
    bool done = true;
    for (int i = 0; done && i < p->count; i++) {
        if (step_is_input(&p->steps[i]))
            values[i] = kiln_retain(is_argument(p, i) ? *arguments++ : self->inputs[i]);
        else
            done = step_on_device(&p->steps[i], i, values, self->device);
    }
    for (int i = 0; done && i < p->count; i++)
        if (self->kept[i]) *outputs++ = kiln_copy(values[i]);
    release_all(values);
    return done ? KILN_OK : kiln_last_error()->status;
}

/* Each round but the third has new data. That one sees what the second wrote. */
static void renew_inputs(run *self, int round) {
    const program *p = self->program;
    for (int i = 0; round != 2 && i < p->count; i++) {
        if (!step_is_input(&p->steps[i])) continue;
        kiln_tensor *fresh = upload(self, self->expected_inputs[i] = program_input(p, i, round));
        kiln_tensor *old = self->inputs[i];
        if (old && !is_argument(p, i)) {
            KILN_CHECK_OK(kiln_assign(old, fresh));
            kiln_release(fresh);
        } else {
            self->inputs[i] = fresh;
            kiln_release(old);
        }
    }
}

static bool expect_round(run *self, ref_array **expected) {
    const program *p = self->program;
    ref_array *after[MOST_STEPS] = {0};
    for (int i = 0; i < p->count; i++) {
        if (step_is_input(&p->steps[i]))
            expected[i] = self->expected_inputs[i];
        else if (!step_on_reference(&p->steps[i], i, expected))
            return false;
        for (int j = 0; j <= i; j++)
            if (expected[j] && self->inputs[j]) after[j] = expected[j];
    }
    for (int i = 0; i < p->count; i++) {
        self->expected_inputs[i] = after[i];
        self->kept[i] = expected[i] != NULL;
    }
    return true;
}

static kiln_status replay(run *self, kiln_jit **jit, kiln_tensor **results) {
    kiln_tensor *arguments[MOST_STEPS], *outputs[MOST_STEPS];
    size_t argument_count = 0, output_count = 0;
    for (int i = 0; i < self->program->count; i++) {
        if (is_argument(self->program, i)) arguments[argument_count++] = self->inputs[i];
        output_count += self->kept[i];
    }
    if (!*jit) *jit = kiln_jit_create(captured, self, output_count);
    kiln_status status = kiln_jit_call(*jit, arguments, argument_count, outputs);
    for (int i = self->program->count; status == KILN_OK && i-- > 0;)
        if (self->kept[i]) results[i] = outputs[--output_count];
    return status;
}

/* Results are compared at the end, since later replays must leave earlier ones alone. */
static const char *check_replays(run *self) {
    const program *p = self->program;
    ref_array *expected[MOST_ROUNDS][MOST_STEPS] = {{0}};
    kiln_tensor *results[MOST_ROUNDS][MOST_STEPS] = {{0}};
    kiln_jit *jit = NULL;
    const char *failure = NULL;
    int rounds = 0;
    for (; !failure && rounds < kiln_least(p->replays, MOST_ROUNDS); rounds++) {
        renew_inputs(self, rounds);
        if (!expect_round(self, expected[rounds])) break;
        if (replay(self, &jit, results[rounds]) != KILN_OK) failure = kiln_last_error()->message;
    }
    for (int i = 0; !failure && i < rounds; i++) failure = compare_all(p, results[i], expected[i]);
    if (!failure) failure = compare_all(p, self->inputs, self->expected_inputs);
    kiln_jit_free(jit);
    release_all(self->inputs);
    return failure;
}

const char *program_check(const program *self, kiln_device *device) {
    run state = {.program = self, .device = device};
    ref_may_flush = !(kiln_device_limits(device)->features & KILN_FEATURE_SUBNORMALS);
    kiln_scope scope = kiln_scope_open();
    const char *failure = self->replays ? check_replays(&state) : check_directly(&state);
    kiln_scope_close(scope);
    ref_free_all();
    return failure;
}

/* Threads that share tensors. They only record what they find, since a failed check ends a test by
 * a jump. */
#include "reference/literals.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { THREADS = 8, ROUNDS = 40, SIDE = 48 };

typedef struct team {
    bool (*work)(struct team *, int thread, int round);
    kiln_tensor *shared[ROUNDS], *weights[2];
    kiln_jit *jit;
    pthread_barrier_t start;
    atomic_int threads, failures;
} team;

static void *member(void *context) {
    team *self = context;
    int thread = self->threads++;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&self->start);
        kiln_scope scope = kiln_scope_open();
        self->failures += !self->work(self, thread, round);
        kiln_scope_close(scope);
    }
    return NULL;
}

static void run_team(team *self) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&self->start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        KILN_CHECK_EQ(pthread_create(&threads[i], NULL, member, self), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&self->start);
    kiln_jit_free(self->jit);
    KILN_CHECK_EQ(self->failures, 0);
}

/* The one value that fills the tensor, or NaN. */
static float value_throughout(kiln_tensor *x) {
    float values[SIDE * SIDE];
    if (kiln_read(x, values, sizeof values) != KILN_OK) return NAN;
    for (int i = 1; i < SIDE * SIDE; i++)
        if (values[i] != values[0]) return NAN;
    return values[0];
}

/* Not computed yet, and the only holder of its input, whose memory it may therefore take. */
static kiln_tensor *pending(kiln_device *device, int value) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *x =
        ref_upload(device, ref_expand(ref_scalar(KILN_F32, value - 3), KILN_SHAPE(SIDE, SIDE)));
    return kiln_scope_return(scope, kiln_add(x, kiln_scalar(3)));
}

static team team_on(kiln_device *device, bool (*work)(team *, int, int)) {
    team self = {.work = work};
    for (int round = 0; round < ROUNDS; round++) self.shared[round] = pending(device, round);
    return self;
}

static bool read_shared(team *self, int thread, int round) {
    kiln_tensor *x = self->shared[round];
    if (thread % 2) return value_throughout(x) == (float)round;
    return value_throughout(kiln_matmul(x, x)) == (float)(SIDE * round * round);
}

KILN_DEVICE_TEST(threads_compute_one_tensor_together, device) {
    team self = team_on(device, read_shared);
    run_team(&self);
}

/* A reader sees the tensor before or after each whole write. */
static bool write_or_read(team *self, int thread, int round) {
    kiln_tensor *x = self->shared[round];
    for (int i = 0; i < 4; i++) {
        kiln_scope scope = kiln_scope_open();
        bool written = thread != 0 || kiln_assign(x, kiln_add(x, kiln_scalar(3))) == KILN_OK;
        kiln_scope_close(scope);
        float gained = value_throughout(x) - (float)round;
        if (!written || !(thread == 0 ? gained == (float)(3 * i + 3) : gained >= 0 && gained <= 12))
            return false;
    }
    return true;
}

KILN_DEVICE_TEST(readers_never_see_half_a_write, device) {
    team self = team_on(device, write_or_read);
    run_team(&self);
}

static kiln_status add_three(void *context, kiln_tensor *const *inputs, size_t count,
                             kiln_tensor **outputs) {
    (void)context, (void)count;
    outputs[0] = kiln_add(inputs[0], kiln_scalar(3));
    return outputs[0] ? KILN_OK : kiln_last_error()->status;
}

static bool replay_shared(team *self, int thread, int round) {
    int chosen = (round + thread / 2) % ROUNDS;
    kiln_tensor *result = NULL;
    return kiln_jit_call(self->jit, &self->shared[chosen], 1, &result) == KILN_OK &&
           value_throughout(result) == (float)(chosen + 3);
}

KILN_DEVICE_TEST(threads_share_a_captured_function, device) {
    team self = team_on(device, replay_shared);
    self.jit = kiln_jit_create(add_three, NULL, 1);
    run_team(&self);
}

enum { WIDE = 64 };

static kiln_status weigh(void *weights, kiln_tensor *const *inputs, size_t count,
                         kiln_tensor **outputs) {
    (void)count;
    kiln_tensor *const *both = weights;
    kiln_tensor *wide = kiln_add(kiln_matmul(inputs[0], both[0]), kiln_exp(both[1]));
    outputs[0] = kiln_slice(wide, 1, 0, SIDE, 1);
    return outputs[0] ? KILN_OK : kiln_last_error()->status;
}

static bool replay_with_weights(team *self, int thread, int round) {
    kiln_tensor *result = NULL;
    /* Reading a packed weight gives it row-major memory again. */
    if (thread == 0 && kiln_realize(self->weights[0]) != KILN_OK) return false;
    return kiln_jit_call(self->jit, &self->shared[round], 1, &result) == KILN_OK &&
           value_throughout(result) == (float)(SIDE * round + 1);
}

KILN_DEVICE_TEST(threads_share_packed_and_folded_weights, device) {
    team self = team_on(device, replay_with_weights);
    self.weights[0] =
        ref_upload(device, ref_expand(ref_scalar(KILN_F32, 1), KILN_SHAPE(SIDE, WIDE)));
    self.weights[1] = ref_upload(device, ref_expand(ref_scalar(KILN_F32, 0), KILN_SHAPE(WIDE)));
    self.jit = kiln_jit_create(weigh, (void *)self.weights, 1);
    run_team(&self);
}

static bool fail_alone(team *self, int thread, int round) {
    kiln_tensor *x = self->shared[round];
    bool refused = thread % 2 ? !kiln_unsqueeze(x, 9) : !kiln_reshape(x, KILN_SHAPE(5));
    pthread_barrier_wait(&self->start);
    return refused && strstr(kiln_last_error()->message, thread % 2 ? "unsqueeze" : "reshape");
}

KILN_TEST(each_thread_has_its_own_error) {
    team self = team_on(interpreter(), fail_alone);
    run_team(&self);
}

/* Fails each allocation of a computation in turn. The linker sends the library's calls here. */
#include "reference/literals.h"

#include "graph/tensor.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t bytes);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
void __real_free(void *memory);

/* Allocations until the one that fails, and the blocks in use. */
static atomic_long countdown, blocks;

static bool fails_now(void) { return --countdown == 0; }

static void *counted(void *memory) {
    blocks += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t bytes) { return fails_now() ? NULL : counted(__real_malloc(bytes)); }

void *__wrap_calloc(size_t count, size_t size) {
    return fails_now() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *old, size_t bytes) {
    if (!old) return __wrap_malloc(bytes);
    return fails_now() ? NULL : __real_realloc(old, bytes);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    int error = fails_now() ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
    blocks += error == 0;
    return error;
}

void __wrap_free(void *memory) {
    blocks -= memory != NULL;
    __real_free(memory);
}

static kiln_status layer(void *context, kiln_tensor *const *inputs, size_t count,
                         kiln_tensor **outputs) {
    (void)count;
    outputs[0] = kiln_relu(kiln_einsum("ij,jk", TENSORS(inputs[0], context)));
    return outputs[0] ? KILN_OK : kiln_last_error()->status;
}

/* Views, a write, a gather, a split, a capture and a transfer. */
static kiln_tensor *computation(kiln_device *device, kiln_tensor *weights) {
    static const int32_t rows[] = {1, 1, 0};
    kiln_tensor *x = kiln_reshape(kiln_arange(device, KILN_F32, 0, 4, 1), KILN_SHAPE(2, 2));
    kiln_tensor *halves[2], *hidden = NULL;
    if (SET(x, kiln_scalar(-1), AT(0), AT(0)) != KILN_OK) return NULL;
    kiln_jit *jit = kiln_jit_create(layer, weights, 1);
    kiln_status status = kiln_jit_call(jit, &x, 1, &hidden);
    kiln_jit_free(jit);
    if (status != KILN_OK || kiln_split(hidden, (int64_t[]){1}, 1, 1, halves) != KILN_OK)
        return NULL;
    kiln_tensor *taken =
        kiln_take(kiln_concat(TENSORS(halves[1], halves[0]), 1),
                  kiln_from_data(device, KILN_I32, KILN_SHAPE(3), rows, sizeof rows), 0);
    return kiln_to(kiln_sum(taken, KILN_AXES(0), false), kiln_device_get("cpu:1"));
}

typedef enum outcome { SURVIVED, NEVER_FAILED, WRONG } outcome;

static bool gives_the_answer(kiln_tensor *result) {
    float sums[2];
    return kiln_read(result, sums, sizeof sums) == KILN_OK && sums[0] == 34 && sums[1] == 24;
}

/* A failure may be absorbed, or reported as what it is. Either way a second try must work, on the
 * same tensor if that was made. */
static outcome fail_allocation(kiln_device *device, long which) {
    size_t tensors = kiln_live_tensors();
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *weights =
        kiln_add(kiln_from_data(device, KILN_F32, KILN_SHAPE(2, 2), (float[]){0, 1, 2, 3}, 16),
                 kiln_scalar(1));
    kiln_fail(KILN_OK, "%s", "");
    countdown = which;
    kiln_tensor *result = computation(device, weights);
    bool right = gives_the_answer(result) || kiln_last_error()->status == KILN_E_NOMEM;
    bool failed = atomic_exchange(&countdown, 0) <= 0;
    right = right && gives_the_answer(result ? result : computation(device, weights));
    kiln_scope_close(scope);
    if (right && kiln_live_tensors() == tensors) return failed ? SURVIVED : NEVER_FAILED;
    printf("after failing allocation %ld: %s\n", which, kiln_last_error()->message);
    return WRONG;
}

/* In a child, so that each try meets kernels that this process has not built yet. A sanitizer
 * looks for leaks as the child exits. */
static outcome fail_cold_allocation(kiln_device *device, long which) {
    pid_t child = fork();
    if (child == 0) exit(fail_allocation(device, which) * 10);
    int status = 0;
    KILN_CHECK(child > 0 && waitpid(child, &status, 0) == child);
    if (!WIFEXITED(status) || WEXITSTATUS(status) % 10)
        KILN_FAIL("failing allocation %ld crashed or leaked", which);
    return (outcome)(WEXITSTATUS(status) / 10);
}

static void fail_each(outcome (*fail)(kiln_device *, long), kiln_device *device) {
    long which = 1;
    outcome last;
    while ((last = fail(device, which)) == SURVIVED)
        which += fail == fail_cold_allocation ? kiln_test_stride() : 1;
    KILN_CHECK_EQ(last, NEVER_FAILED);
    KILN_CHECK(which > 50);
}

KILN_TEST(a_first_run_survives_each_failed_allocation) {
    fail_each(fail_cold_allocation, interpreter());
    fail_each(fail_cold_allocation, kiln_test_device("cpu"));
}

/* The first pass fills the caches and pools, so the second must leave no block behind. */
KILN_DEVICE_TEST(no_failed_allocation_leaks, device) {
    fail_each(fail_allocation, device);
    long before = blocks;
    fail_each(fail_allocation, device);
    KILN_CHECK_EQ(blocks, before);
}

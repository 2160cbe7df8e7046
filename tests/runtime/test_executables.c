/* The lifetime of executables, with room for so few that nearly every new one evicts another. */
#include "reference/literals.h"

#include "base/integers.h"
#include "runtime/executable.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LIMIT = 2, ENOUGH_TO_EVICT_ALL = 2 * LIMIT + 1, COUNT = 4 };

__attribute__((constructor)) static void set_limit(void) { setenv("KILN_KEPT_KERNELS", "2", 1); }

static kiln_tensor *upload(kiln_device *device) { return VECTOR(device, KILN_I32, 1, 2, 3, 4); }

/* x times `factor`, by additions, so that each factor has a kernel of its own. */
static kiln_tensor *multiple(kiln_tensor *x, int factor) {
    kiln_tensor *sum = x;
    for (int i = 1; i < factor; i++) sum = kiln_add(sum, x);
    return sum;
}

static bool is_multiple(kiln_tensor *tensor, int factor) {
    int32_t values[COUNT];
    if (kiln_read(tensor, values, sizeof values) != KILN_OK) return false;
    for (int i = 0; i < COUNT; i++)
        if (values[i] != factor * (i + 1)) return false;
    return true;
}

/* All are queued before any is read, so a kernel is unloaded while its launch may be pending. */
static void evict_all(kiln_device *device) {
    kiln_tensor *x = upload(device), *results[ENOUGH_TO_EVICT_ALL];
    for (int i = 0; i < ENOUGH_TO_EVICT_ALL; i++)
        KILN_CHECK_OK(kiln_realize(results[i] = multiple(x, 10 + i)));
    for (int i = 0; i < ENOUGH_TO_EVICT_ALL; i++) KILN_CHECK(is_multiple(results[i], 10 + i));
}

static void check_only_cached_and_idle_remain(void) {
    KILN_CHECK_EQ(kiln_executables.cached, LIMIT);
    KILN_CHECK_EQ(kiln_executables.idle, LIMIT);
    KILN_CHECK_EQ(kiln_executables.existing, 2 * LIMIT);
}

KILN_DEVICE_TEST(old_kernels_are_unloaded_and_load_again, device) {
    evict_all(device);
    size_t loads = kiln_executables.loads;
    evict_all(device);
    KILN_CHECK_EQ(kiln_executables.loads, loads + ENOUGH_TO_EVICT_ALL);
    check_only_cached_and_idle_remain();
}

KILN_TEST(kernel_in_constant_use_is_never_unloaded) {
    kiln_tensor *x = upload(interpreter());
    evict_all(interpreter());
    size_t loads = kiln_executables.loads;
    for (int i = 0; i < 20; i++) {
        KILN_CHECK(is_multiple(multiple(x, 2), 2));
        KILN_CHECK(is_multiple(multiple(x, 20 + i), 20 + i));
    }
    KILN_CHECK_EQ(kiln_executables.loads, loads + 1 + 20);
}

KILN_TEST(schedules_that_share_a_kernel_count_it_once) {
    kiln_tensor *x = upload(interpreter());
    evict_all(interpreter());
    KILN_CHECK_OK(kiln_realize_all(TENSORS(multiple(x, 2), multiple(x, 3))));
    KILN_CHECK_OK(kiln_realize(multiple(x, 2)));
    KILN_CHECK_OK(kiln_realize(multiple(x, 3)));
    check_only_cached_and_idle_remain();
}

static kiln_kernel *scaling_kernel(int factor) {
    char source[128];
    (void)snprintf(source, sizeof source,
                   "void scale(int *x) { int i[4] = 0 ... 4; *(x + i) = *(x + i) * %d; }", factor);
    return kiln_kernel_create(source, NULL);
}

static kiln_status launch(kiln_kernel *kernel, kiln_tensor *x) {
    return kiln_kernel_launch(kernel, (kiln_kernel_argument[]){kiln_tensor_argument(x)}, 1, "1");
}

KILN_DEVICE_TEST(tile_kernel_keeps_its_executable_until_it_is_freed, device) {
    kiln_tensor *x = upload(device);
    kiln_kernel *kernel = scaling_kernel(3);
    KILN_CHECK_OK(launch(kernel, x));
    evict_all(device);
    size_t loads = kiln_executables.loads;
    KILN_CHECK_OK(launch(kernel, x));
    kiln_kernel_free(kernel);
    kernel = scaling_kernel(3); /* finds the idle one */
    KILN_CHECK_OK(launch(kernel, x));
    kiln_kernel_free(kernel);
    KILN_CHECK_EQ(kiln_executables.loads, loads);
    evict_all(device);
    KILN_CHECK(is_multiple(x, 27));
    check_only_cached_and_idle_remain();
}

/* Between the launch and the end of the capture, only a CALL node holds the first kernel. */
static kiln_status scale_with_freed_kernels(void *context, kiln_tensor *const *inputs, size_t count,
                                            kiln_tensor **outputs) {
    (void)context, (void)count;
    outputs[0] = multiple(inputs[0], 2);
    for (int i = 0; i < ENOUGH_TO_EVICT_ALL; i++) {
        kiln_kernel *kernel = scaling_kernel(i + 1);
        KILN_CHECK_OK(launch(kernel, outputs[0]));
        kiln_kernel_free(kernel);
    }
    return KILN_OK;
}

KILN_DEVICE_TEST(capture_outlives_every_eviction, device) {
    kiln_tensor *x = upload(device), *y;
    kiln_jit *jit = kiln_jit_create(scale_with_freed_kernels, NULL, 1);
    for (int round = 0; round < 3; round++) {
        size_t loads = kiln_executables.loads;
        KILN_CHECK_OK(kiln_jit_call(jit, &x, 1, &y));
        KILN_CHECK(round == 0 || kiln_executables.loads == loads);
        evict_all(device);
        KILN_CHECK(is_multiple(y, 240));
    }
    KILN_CHECK_OK(kiln_jit_call(jit, &x, 1, &y));
    kiln_jit_free(jit);
    KILN_CHECK(is_multiple(y, 240));
    check_only_cached_and_idle_remain();
}

static void check_sequence_outlives_shader(const char *name, kiln_shader_language language,
                                           const char *source) {
    kiln_device *device = kiln_test_device(name);
    kiln_tensor *x = upload(device);
    kiln_shader *shader = kiln_shader_create(device, language, source, strlen(source), NULL);
    kiln_sequence *sequence = kiln_sequence_create(device);
    KILN_CHECK_OK(kiln_sequence_dispatch(sequence, shader, &(kiln_dispatch){&x, 1, {COUNT, 1, 1}}));
    kiln_shader_free(shader);
    for (int round = 0; round < 3; round++) {
        evict_all(device);
        KILN_CHECK_OK(kiln_sequence_run(sequence, false));
    }
    kiln_sequence_free(sequence);
    evict_all(device);
    KILN_CHECK(is_multiple(x, 8));
    check_only_cached_and_idle_remain();
}

KILN_TEST(sequence_outlives_its_opencl_shader) {
    check_sequence_outlives_shader("opencl", KILN_SHADER_OPENCL,
                                   "kernel void twice(global int *x) { x[get_group_id(0)] *= 2; }");
}

KILN_TEST(sequence_outlives_its_vulkan_shader) {
    check_sequence_outlives_shader("vulkan", KILN_SHADER_GLSL,
                                   "#version 450\nlayout(binding = 0) buffer B { int x[]; };\n"
                                   "void main() { x[gl_WorkGroupID.x] *= 2; }");
}

KILN_TEST(profile_outlives_its_kernels) {
    kiln_kernel *kernel = scaling_kernel(7);
    kiln_profile *profile = kiln_profile_begin();
    KILN_CHECK_OK(launch(kernel, upload(interpreter())));
    kiln_kernel_free(kernel);
    evict_all(interpreter());
    KILN_CHECK_TEXT(kiln_profile_at(profile, 0)->name, "scale");
    kiln_profile_free(profile);
}

typedef struct worker {
    pthread_t thread;
    kiln_tensor *x;
    int step, failures;
} worker;

static void *run_kernels(void *context) {
    worker *self = context;
    for (int i = 0; i < 40; i++) {
        int factor = 10 + i * self->step % 7;
        kiln_scope scope = kiln_scope_open();
        self->failures += !is_multiple(multiple(self->x, factor), factor);
        kiln_scope_close(scope);
    }
    return NULL;
}

KILN_DEVICE_TEST(threads_evict_the_kernels_that_others_use, device) {
    worker workers[4];
    evict_all(device);
    for (size_t i = 0; i < KILN_LENGTH(workers); i++) {
        workers[i] = (worker){.x = upload(device), .step = (int)i};
        KILN_CHECK_EQ(pthread_create(&workers[i].thread, NULL, run_kernels, &workers[i]), 0);
    }
    for (size_t i = 0; i < KILN_LENGTH(workers); i++) pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < KILN_LENGTH(workers); i++) KILN_CHECK_EQ(workers[i].failures, 0);
    evict_all(device);
    check_only_cached_and_idle_remain();
}

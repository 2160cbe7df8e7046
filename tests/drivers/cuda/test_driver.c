/* The CUDA driver's entries. */
#include "harness.h"

#include "base/integers.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define KERNEL "extern \"C\" __global__ void kiln_main"

static const char add_source[] = KERNEL "(i32 *x, i8 step, f64 scale) {"
                                        "    x[blockIdx.x * 2 + threadIdx.x] += step * scale; }";

static kiln_launch add_launch(uint64_t x, int step) {
    return (kiln_launch){.words = {x, (uint64_t)(int64_t)step, kiln_bits_from_double(KILN_F64, 10)},
                         .word_count = 3,
                         .grid = {2, 1, 1},
                         .threads = {2, 1, 1}};
}

KILN_TEST(launch_passes_parameters_of_each_width_and_is_timed) {
    open_gpu(0);
    int32_t x[] = {1, 2, 3, 4};
    kiln_function *add = build("", add_source);
    kiln_launch launch = add_launch(upload(x, sizeof x), -3);
    kiln_event *start, *end;
    double seconds;
    KILN_CHECK_OK(driver->record_event(queue, &start));
    KILN_CHECK_OK(driver->launch(queue, add, &launch));
    KILN_CHECK_OK(driver->record_event(queue, &end));
    KILN_CHECK_OK(driver->elapsed(queue, start, end, &seconds));
    KILN_CHECK(seconds > 0);
    driver->free_event(queue, start);
    driver->free_event(queue, end);
    KILN_CHECK_OK(driver->make_stream_wait(queue, 1)); /* CUDA's default stream */
    download(x, launch.words[0], sizeof x);
    KILN_CHECK_BYTES(x, ((int32_t[]){-29, -28, -27, -26}), sizeof x);
}

KILN_TEST(amending_a_recording_changes_later_replays_only) {
    open_gpu(0);
    int32_t x[4] = {1, 2, 3, 4}, first[4] = {0}, second[4] = {0};
    kiln_launch launch = add_launch(upload(x, sizeof x), 1);
    uint64_t copies[] = {upload(first, sizeof x), upload(second, sizeof x)};
    kiln_command commands[] = {
        {.function = build("", add_source), .launch = &launch},
        {.transfer = {KILN_DEVICE_TO_DEVICE, copies[0], launch.words[0], sizeof x}}};
    kiln_recording *recording;
    KILN_CHECK_OK(driver->record(queue, commands, 2, &recording));
    KILN_CHECK_OK(driver->replay(queue, recording));
    launch.words[1] = 10;
    commands[1].transfer.to = copies[1];
    for (size_t i = 0; i < 2; i++)
        KILN_CHECK_OK(driver->update_recording(queue, recording, i, &commands[i]));
    KILN_CHECK_OK(driver->replay(queue, recording));
    driver->free_recording(queue, recording);
    download(first, copies[0], sizeof x);
    download(second, copies[1], sizeof x);
    download(x, launch.words[0], sizeof x);
    KILN_CHECK_BYTES(first, ((int32_t[]){11, 12, 13, 14}), sizeof x);
    KILN_CHECK_BYTES(second, ((int32_t[]){111, 112, 113, 114}), sizeof x);
}

KILN_TEST(kernel_can_have_all_shared_memory_and_is_not_contracted) {
    open_gpu(0);
    float x[] = {1 + 0x1p-12f, -1}; /* fused, the result would have 2^-24 more */
    kiln_function *function =
        build("", KERNEL "(f32 *x, i32 last) { f32 *kept = (f32 *)(kiln_shared + last);"
                         "    if (threadIdx.x == 32) *kept = x[0] * x[0] + x[1];"
                         "    kiln_barrier(); if (threadIdx.x == 0) x[0] = *kept; }");
    kiln_launch launch = {.words = {upload(x, sizeof x), target.shared_bytes - sizeof(float)},
                          .word_count = 2,
                          .grid = {1, 1, 1},
                          .threads = {64, 1, 1},
                          .scratch_bytes = target.shared_bytes};
    KILN_CHECK_OK(driver->launch(queue, function, &launch));
    download(x, launch.words[0], sizeof x);
    KILN_CHECK_NEAR(x[0], 0x1p-11, 0);
}

KILN_TEST(failures_name_their_cause) {
    open_gpu(0);
    kiln_text binary = {0};
    KILN_CHECK_EQ(driver->compile(&target, "int x = no_such_name;", &binary), KILN_E_COMPILE);
    KILN_CHECK_ERROR(KILN_E_COMPILE, "no_such_name");
    uint64_t address;
    KILN_CHECK_EQ(driver->allocate(queue, (size_t)1 << 50, &address), KILN_E_NOMEM);
    KILN_CHECK_ERROR(KILN_E_NOMEM, "1125899906842624 bytes");
    kiln_launch launch = add_launch(0, 1);
    launch.grid[1] = 65536;
    KILN_CHECK_EQ(driver->launch(queue, build("", add_source), &launch), KILN_E_LIMIT);
    KILN_CHECK_ERROR(KILN_E_LIMIT, "the limit is 65535");
    KILN_CHECK_OK(driver->wait(queue));
}

static void *allocate_a_word(void *address) {
    return driver->allocate(queue, 4, address) == KILN_OK ? address : NULL;
}

KILN_TEST(new_thread_needs_no_preparation) {
    open_gpu(0);
    pthread_t thread;
    uint64_t address;
    void *result;
    KILN_CHECK_EQ(pthread_create(&thread, NULL, allocate_a_word, &address), 0);
    KILN_CHECK_EQ(pthread_join(thread, &result), 0);
    KILN_CHECK(result);
    driver->free(queue, address, 4);
}

KILN_TEST(forked_child_gets_an_error_and_parent_goes_on) {
    open_gpu(0);
    int32_t x = 7;
    uint64_t address = upload(&x, sizeof x);
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        driver->free(queue, address, sizeof x);
        _exit(driver->wait(queue) != KILN_E_UNAVAILABLE ||
              !strstr(kiln_last_error()->message, "forked"));
    }
    int status;
    KILN_CHECK_EQ(waitpid(child, &status, 0), child);
    KILN_CHECK_EQ(status, 0);
    x = 0;
    download(&x, address, sizeof x);
    KILN_CHECK_EQ(x, 7);
}

/* On a real GPU these would hang, or spoil the context for every later test. */
KILN_TEST(emulator_catches_faulty_kernels) {
    static const char *const faults[][2] = {
        {"x[threadIdx.x + 1] = 0;", "thread 63: a store of 4 bytes"},
        {"*x = kiln_load_16(x + 2, true).x;", "misaligned"},
        {"*(u32x4 *)(x + 2) = u32x4{1, 2, 3, 4};", "misaligned"},
        {"kiln_shared[1024] = 1;", "outside the launch's 1024"},
        {"kiln_copy_4(threadIdx.x * 4, x, true); kiln_copy_commit(); kiln_copy_wait<1>();"
         "*x = kiln_shared[0];",
         "before the wait"},
        {"if (threadIdx.x) kiln_barrier(); else kiln_shuffle_word(0, 1);",
         "deadlock; thread 0 waits at a shuffle; thread 1 waits at a barrier"}};
    open_gpu(0);
    if (!strstr(description.chars, "emulated")) KILN_SKIP("no GPU that is emulated");
    kiln_launch launch = {.words = {upload((int32_t[64]){0}, 256)},
                          .word_count = 1,
                          .grid = {1, 1, 1},
                          .threads = {64, 1, 1},
                          .scratch_bytes = 1024};
    for (size_t i = 0; i < KILN_LENGTH(faults); i++) {
        kiln_text source = {0};
        kiln_text_printf(&source, KERNEL "(u32 *x) { %s }", faults[i][0]);
        KILN_CHECK_OK(driver->launch(queue, build("", source.chars), &launch));
        kiln_text_free(&source);
        KILN_CHECK_EQ(driver->wait(queue), KILN_E_DEVICE);
        KILN_CHECK_ERROR(KILN_E_DEVICE, faults[i][1]);
    }
    driver->free(queue, launch.words[0], 256);
}

/* A process may load any number of kernels. */
#include "support/check.h"

#include "base/files.h"
#include "drivers/cpu/cpu.h"
#include "runtime/compile.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { KERNELS = KILN_CPU_MAX_OPEN_KERNELS + 200 };

static kiln_function *functions[KERNELS];
static atomic_bool is_loading;

static bool counts(kiln_function *function) {
    int count = 0;
    kiln_launch launch = {.words = {(uintptr_t)&count}, .grid = {1, 1, 1}, .is_serial = true};
    return kiln_driver_cpu.launch(NULL, function, &launch) == KILN_OK && count == 1;
}

static void *launch_the_oldest(void *failures) {
    while (is_loading) *(int *)failures += !counts(functions[0]);
    return NULL;
}

static int mapped_kernels(void) {
    kiln_text maps = {0};
    KILN_CHECK(kiln_file_read(AT_FDCWD, "/proc/self/maps", 1 << 26, &maps));
    int count = 0;
    for (char *rest, *line = strtok_r(maps.chars, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest))
        count += strstr(line, " r-xp ") && strstr(line, "kiln-kernel");
    kiln_text_free(&maps);
    return count;
}

KILN_TEST(old_kernels_are_closed_and_still_run) {
    kiln_target target;
    kiln_text binary = {0};
    KILN_CHECK_OK(kiln_target_named("cpu", &target));
    KILN_CHECK_OK(kiln_compile_source(
        &target, "count", "void " KILN_ENTRY_NAME "(int **words) { ++*words[0]; }", &binary));
    KILN_CHECK_OK(kiln_driver_cpu.load(NULL, &binary, NULL, NULL, &functions[0]));
    pthread_t thread;
    int failures = 0;
    for (int i = 1; i < KERNELS; i++) {
        /* Just before the first kernel's turn to be closed. */
        if (i == KILN_CPU_MAX_OPEN_KERNELS - 50) {
            is_loading = true;
            KILN_CHECK_EQ(pthread_create(&thread, NULL, launch_the_oldest, &failures), 0);
        }
        KILN_CHECK_OK(kiln_driver_cpu.load(NULL, &binary, NULL, NULL, &functions[i]));
    }
    is_loading = false;
    pthread_join(thread, NULL);
    kiln_text_free(&binary);
    KILN_CHECK_EQ(failures, 0);
    KILN_CHECK_EQ(mapped_kernels(), KILN_CPU_MAX_OPEN_KERNELS);
    for (int i = 0; i < KERNELS; i += 50) KILN_CHECK(counts(functions[i]));
    for (int i = KERNELS; i-- > 0;) kiln_driver_cpu.unload(NULL, functions[i]);
    KILN_CHECK_EQ(mapped_kernels(), 0);
}

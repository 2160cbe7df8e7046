/* Random programs, on every device against plain loops. A failure prints its seed and the least
 * program that still fails.
 *
 *   KILN_TEST_SEED=N       start at this seed; alone, run that one program
 *   KILN_TEST_PROGRAMS=N   run this many
 *   KILN_TEST_SECONDS=N    run as many as start within this time */
#include "schedule/programs/program.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_FAILURES = 5 };

static const char *running_listing = "";

static void report_crash(int signal_number) {
    (void)!write(STDOUT_FILENO, running_listing, strlen(running_listing));
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
}

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static bool passes(program_checker *check, uint64_t seed, kiln_device *device) {
    static program current;
    program_generate(&current, seed);
    running_listing = program_listing(&current);
    const char *failure = check(&current, device);
    if (!failure) return true;
    printf("seed %" PRIu64 " fails %s\n", seed, failure);
    program_shrink(&current, check, device);
    failure = check(&current, device);
    running_listing = program_listing(&current);
    printf("%s  %s\n", running_listing, failure ? failure : "(this one fails only at times)");
    return false;
}

static void check_programs(program_checker *check, kiln_device *device, uint64_t count) {
    count /= (uint64_t)kiln_test_stride();
    uint64_t first = setting("KILN_TEST_SEED", 0), seconds = setting("KILN_TEST_SECONDS", 0);
    count = setting("KILN_TEST_PROGRAMS", seconds                    ? UINT64_MAX
                                          : getenv("KILN_TEST_SEED") ? 1
                                                                     : count);
    double deadline = seconds ? kiln_seconds() + (double)seconds : INFINITY;
    (void)signal(SIGSEGV, report_crash);
    (void)signal(SIGABRT, report_crash);
    (void)signal(SIGFPE, report_crash);
    uint64_t done = 0;
    int failures = 0;
    for (; done < count && failures < MOST_FAILURES && kiln_seconds() < deadline; done++)
        if (kiln_test_is_sampled(kiln_device_name(device),
                                 kiln_shape_text(&KILN_SHAPE((int64_t)(first + done))).chars))
            failures += !passes(check, first + done, device);
    printf("%" PRIu64 " programs from seed %" PRIu64 "\n", done, first);
    KILN_CHECK_EQ(failures, 0);
}

KILN_DEVICE_TEST(random_programs_agree_with_plain_loops, device) {
    /* Only the interpreter needs no compiler. */
    check_programs(program_check, device,
                   strcmp(kiln_device_name(device), "interp") == 0 ? 1500 : 40);
}

KILN_TEST(random_programs_agree_when_computed_directly) {
    check_programs(program_check, kiln_test_device("direct"), 200);
}

KILN_DEVICE_TEST(gradients_of_random_programs_agree_with_finite_differences, device) {
    bool is_interpreter = strcmp(kiln_device_name(device), "interp") == 0;
    program_gradients_checked = 0;
    check_programs(program_check_gradients, device, is_interpreter ? 400 : 16);
    printf("%d of them have gradients\n", program_gradients_checked);
    KILN_CHECK(program_gradients_checked > 0 || !is_interpreter || getenv("KILN_TEST_SEED"));
}

/* The test harness, over cmocka. A test file holds tests and no main().
 *
 *   build/tests/test_ir_build [PART]   runs the tests whose name holds PART, such as "/cpu"
 *
 * Tests run in tests/, so "ir/sum.kir" and "../examples" are good paths. KILN_SOURCE_DIR and
 * KILN_BUILD_DIR are absolute. A failed check ends its test. */
#ifndef KILN_TESTS_CHECK_H
#define KILN_TESTS_CHECK_H

#include <kiln/kiln.h>

#include "base/text.h"

/* Runs inside a scope of its own, and fails if a tensor leaks. */
#define KILN_TEST(name)                                                                            \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        kiln_test_register(#name, name, NULL);                                                     \
    }                                                                                              \
    static void name(void)

/* The same, once per kind of device, as "name/interp", "name/cpu" and "name/cuda". A GPU that is
 * absent reports a skip. */
#define KILN_DEVICE_TEST(name, device)                                                             \
    static void name(kiln_device *);                                                               \
    __attribute__((constructor)) static void register_##name(void) {                               \
        kiln_test_register(#name, NULL, name);                                                     \
    }                                                                                              \
    static void name(kiln_device *device) /* NOLINT(bugprone-macro-parentheses) */

#define KILN_FAIL(...) kiln_test_fail(__FILE__, __LINE__, __VA_ARGS__)
/* A reason that starts with "no GPU" or "no originals" is excused in CI, and no other. */
#define KILN_SKIP(...) kiln_test_skip(__VA_ARGS__)

#define KILN_CHECK(condition) ((condition) ? (void)0 : KILN_FAIL("not true: %s", #condition))
/* A call that returns a status. */
#define KILN_CHECK_OK(call) KILN_CHECK_EQ(call, KILN_OK)
/* Integers, statuses and pointers. */
#define KILN_CHECK_EQ(actual, expected)                                                            \
    kiln_check_equal((int64_t)(actual), (int64_t)(expected), #actual, __FILE__, __LINE__)
/* Within an absolute tolerance. NaN matches NaN, and an infinity itself. */
#define KILN_CHECK_NEAR(actual, expected, tolerance)                                               \
    kiln_check_near(actual, expected, tolerance, #actual, __FILE__, __LINE__)
#define KILN_CHECK_TEXT(actual, expected) kiln_check_text(actual, expected, __FILE__, __LINE__)
#define KILN_CHECK_CONTAINS(text, part) kiln_check_contains(text, part, __FILE__, __LINE__)
#define KILN_CHECK_BYTES(actual, expected, bytes)                                                  \
    kiln_check_bytes(actual, expected, bytes, __FILE__, __LINE__)
/* This thread's latest failure has this status, and `part` in its message. */
#define KILN_CHECK_ERROR(status, part) kiln_check_error(status, part, __FILE__, __LINE__)

/* The longest loops take one case in so many: $KILN_TEST_STRIDE, or 1. */
int kiln_test_stride(void);
/* A path in a folder that is empty when the test starts and removed when it ends. */
kiln_short_text kiln_test_path(const char *name);
/* The whole file, with a NUL after it, until the test ends. `bytes` may be NULL. */
const char *kiln_test_read_file(const char *path, size_t *bytes);
void kiln_test_write_file(const char *path, const void *data, size_t bytes);
/* Zeroed memory that lasts until the test ends. */
void *kiln_test_allocate(size_t count, size_t size);
/* The device, or a skip if it is a GPU that is absent. */
kiln_device *kiln_test_device(const char *name);
/* Skips the test if CUDA source cannot be compiled. */
void kiln_test_need_nvrtc(void);

/* False for all but one in $KILN_TEST_SAMPLE of the cases on OpenCL and Vulkan, whose CPU drivers
 * take about a second to compile each kernel. `text` tells the cases apart. */
bool kiln_test_is_sampled(const char *device, const char *text);

/* What the macros call. */
void kiln_test_register(const char *name, void (*plain)(void), void (*on_device)(kiln_device *));
_Noreturn void kiln_test_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void kiln_test_skip(const char *format, ...) __attribute__((format(printf, 1, 2)));
void kiln_check_equal(int64_t actual, int64_t expected, const char *what, const char *file,
                      int line);
void kiln_check_near(double actual, double expected, double tolerance, const char *what,
                     const char *file, int line);
void kiln_check_text(const char *actual, const char *expected, const char *file, int line);
void kiln_check_contains(const char *text, const char *part, const char *file, int line);
void kiln_check_bytes(const void *actual, const void *expected, size_t bytes, const char *file,
                      int line);
void kiln_check_error(kiln_status status, const char *part, const char *file, int line);

#endif

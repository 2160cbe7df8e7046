/* Collects a file's tests, gives each a clean start, and runs them under cmocka. */
#include "support/check.h"

#include "base/hash.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/settings.h"
#include "drivers/driver.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

/* Weak, so that a test of the lower layers links without the tensor graph. */
#pragma weak kiln_scope_open
#pragma weak kiln_scope_close
__attribute__((weak)) size_t kiln_live_tensors(void);

/* LeakSanitizer asks for these. The CPU drivers for OpenCL and Vulkan leak as they compile, and
 * Vulkan's validation layer loses cycles of its own records. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) {
    return "leak:libvulkan_lvp.so\nleak:libpocl\nleak:libLLVM\nleak:libclang-cpp\n"
           "leak:libVkLayer_khronos_validation.so\n";
}

typedef struct test {
    char name[160];
    void (*plain)(void);
    void (*on_device)(kiln_device *);
    const char *device;
} test;

enum { MOST_TESTS = 1024 };

static const char *const device_names[] = {"interp", "cpu", "cuda", "opencl", "vulkan"};
static test tests[MOST_TESTS];
static size_t test_count;

static struct {
    const test *test;
    kiln_scope scope;
    kiln_arena memory;
    char folder[128];
} running;

int kiln_test_stride(void) { return (int)kiln_setting_integer("KILN_TEST_STRIDE", 1, 10, 1); }

bool kiln_test_is_sampled(const char *device, const char *text) {
    if (strcmp(device, "opencl") != 0 && strcmp(device, "vulkan") != 0) return true;
    kiln_hash hash = {kiln_setting("KILN_VULKAN_PLAIN") != NULL};
    kiln_hash_string(&hash, device);
    kiln_hash_string(&hash, text);
    uint64_t sample = (uint64_t)kiln_setting_integer("KILN_TEST_SAMPLE", 1, 1000, 1);
    return hash.low % sample == 0 && (sample == 1 || strncmp(text, "large_", 6) != 0);
}

void kiln_test_register(const char *name, void (*plain)(void), void (*on_device)(kiln_device *)) {
    for (size_t i = 0; i < (plain ? 1 : KILN_LENGTH(device_names)); i++) {
        /* Tests of random cases take a sample of their own. */
        if (!strstr(name, "random_programs") && !kiln_test_is_sampled(device_names[i], name))
            continue;
        if (test_count == MOST_TESTS) abort();
        test *added = &tests[test_count++];
        *added = (test){.plain = plain, .on_device = on_device, .device = device_names[i]};
        (void)snprintf(added->name, sizeof added->name, plain ? "%s" : "%s/%s", name,
                       added->device);
    }
}

static void print_line(const char *format, va_list arguments) {
    (void)vfprintf(stdout, format, arguments);
    putchar('\n');
}

void kiln_test_fail(const char *file, int line, const char *format, ...) {
    printf("%s:%d: ", file, line);
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    if (kiln_last_error()->status) printf("latest error: %s\n", kiln_last_error()->message);
    _fail(file, line);
    abort();
}

void kiln_test_skip(const char *format, ...) {
    printf("SKIP %s: ", running.test->name);
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    skip();
    abort();
}

kiln_device *kiln_test_device(const char *name) {
    kiln_device *device = kiln_device_get(name);
    if (device) return device;
    if (strncmp(name, "cuda", strlen("cuda")) == 0 &&
        kiln_last_error()->status == KILN_E_UNAVAILABLE)
        KILN_SKIP("no GPU: %s", kiln_last_error()->message);
    KILN_FAIL("cannot open the device %s", name);
}

void kiln_test_need_nvrtc(void) {
    kiln_target target;
    kiln_text identity = {0};
    KILN_CHECK_OK(kiln_target_named("sm_80", &target));
    kiln_status status = kiln_driver_cuda.identify(&target, &identity);
    kiln_text_free(&identity);
    if (status == KILN_E_UNAVAILABLE) KILN_SKIP("no NVRTC: %s", kiln_last_error()->message);
}

void *kiln_test_allocate(size_t count, size_t size) {
    void *memory = kiln_arena_zeroed(&running.memory, count, size);
    KILN_CHECK(memory);
    return memory;
}

kiln_short_text kiln_test_path(const char *name) {
    if (!running.folder[0]) {
        (void)snprintf(running.folder, sizeof running.folder, "%s/kiln-test-XXXXXX", P_tmpdir);
        KILN_CHECK(mkdtemp(running.folder));
    }
    kiln_short_text path;
    (void)snprintf(path.chars, sizeof path.chars, "%s/%s", running.folder, name);
    return path;
}

const char *kiln_test_read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0) KILN_FAIL("cannot read %s", path);
    size_t length = (size_t)ftell(file);
    rewind(file);
    char *data = kiln_test_allocate(length + 1, 1);
    KILN_CHECK_EQ(fread(data, 1, length, file), length);
    (void)fclose(file);
    if (bytes) *bytes = length;
    return data;
}

void kiln_test_write_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file) != 0)
        KILN_FAIL("cannot write %s", path);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int clean_up(void **state) {
    (void)state;
    if (kiln_live_tensors) kiln_scope_close(running.scope);
    if (running.folder[0]) nftw(running.folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    kiln_arena_free(&running.memory);
    memset(&running, 0, sizeof running);
    return 0;
}

static void run_body(const test *current) {
    kiln_fail(KILN_OK, "%s", "");
    if (current->plain) current->plain();
    if (current->on_device) current->on_device(kiln_test_device(current->device));
}

static void run_in_scope(void **state) {
    running.test = *state;
    if (!kiln_live_tensors) {
        run_body(running.test);
        return;
    }
    size_t before = kiln_live_tensors();
    running.scope = kiln_scope_open(); /* closed by clean_up(), even after a failure */
    kiln_scope inner = kiln_scope_open();
    run_body(running.test);
    kiln_scope_close(inner);
    if (kiln_live_tensors() > before) KILN_FAIL("%zu tensors leaked", kiln_live_tensors() - before);
}

int main(int argc, char **argv) {
    static struct CMUnitTest chosen[MOST_TESTS];
    size_t count = 0;
    for (size_t i = 0; i < test_count; i++)
        if (argc < 2 || strstr(tests[i].name, argv[1]))
            chosen[count++] =
                (struct CMUnitTest){tests[i].name, run_in_scope, NULL, clean_up, &tests[i]};
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    /* A copy of the tree on another machine is tested from its root. */
    if (chdir(KILN_SOURCE_DIR "/tests") != 0 && chdir("tests") != 0) perror("no tests folder");
    if (count == 0) puts("no test has that name");
    return _cmocka_run_group_tests(argv[0], chosen, count, NULL, NULL) != 0;
}

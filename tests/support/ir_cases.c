#include "support/ir_cases.h"

#include "base/integers.h"
#include "base/machine.h"
#include "codegen/cpu/image.h"
#include "ir/interpret.h"
#include "ir/text_form.h"
#include "runtime/compile.h"
#include "runtime/executable.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

_Static_assert((int)IMAGE_PARAMS == KILN_CASE_PARAMS, "an image holds a case's parameters");

const char *kiln_test_format(const char *format, ...) {
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    char *kept = kiln_test_allocate(text.length + 1, 1);
    memcpy(kept, kiln_text_chars(&text), text.length);
    kiln_text_free(&text);
    return kept;
}

static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    return (bits ^ bits >> 27) * 0x94d049bb133111ebu >> 1 ^ bits << 40;
}

static kiln_bits wild_value(kiln_dtype type, uint64_t *state) {
    static const double edges[] = {0,     1,      2,      0.5,    2.5,    3,      INFINITY, NAN,
                                   1e-40, 1e-7,   88.5,   103,    128,    255.5,  65504,    65520,
                                   1e10,  3.4e38, 0x1p31, 0x1p32, 0x1p63, 0x1p64, 16842753};
    uint64_t kind = next_random(state), bits = next_random(state);
    double sign = kind & 4 ? -1 : 1, fraction = (double)(bits >> 11) * 0x1p-53;
    if (type == KILN_BOOL) return bits & 1;
    /* Signalling NaNs are left out: the interpreter quietens them, and libm tells them apart. */
    if (kind % 4 == 0 && !isnan(kiln_bits_to_double(type, kiln_bits_wrap(type, bits))))
        return kiln_bits_wrap(type, bits);
    if (kind % 4 == 1) return kiln_bits_from_double(type, sign * edges[bits % KILN_LENGTH(edges)]);
    return kiln_bits_from_double(type, sign * fraction * (kind % 4 == 2 ? 2 : 100));
}

/* Whether the GPU under test may take this value for zero. */
static bool may_vanish(kiln_dtype type, kiln_bits bits) {
    if (strcmp(kiln_case_device(), "cuda") == 0 || (type != KILN_F32 && type != KILN_BF16))
        return false;
    const kiln_limits *limits = kiln_device_limits(kiln_test_device(kiln_case_device()));
    return !(limits->features & KILN_FEATURE_SUBNORMALS) &&
           fabs(kiln_bits_to_double(type, bits)) < FLT_MIN;
}

static kiln_bits wild_input(kiln_dtype type, uint64_t *state) {
    kiln_bits bits = wild_value(type, state);
    return may_vanish(type, bits) ? kiln_bits_from_double(type, kiln_bits_to_double(type, bits) * 0)
                                  : bits;
}

typedef struct image_file {
    launch_image *start, *expected;
    size_t bytes;
} image_file;

static image_file lay_out(const kiln_ir *ir, const kiln_case_launch *launch) {
    launch_image header = {0};
    size_t bytes = IMAGE_PAGE;
    for (int axis = 0; axis < 3; axis++) header.grid[axis] = kiln_most(1, launch->grid[axis]);
    for (int i = 0; i < ir->param_count; i++) {
        kiln_dtype type = ir->params[i].type;
        header.words[i] = kiln_bits_convert(type, KILN_I64, (kiln_bits)launch->numbers[i]);
        if (!ir->params[i].is_buffer) continue;
        int64_t size = launch->numbers[i] * (int64_t)kiln_dtype_size(type);
        header.guards[i] = bytes + (size_t)kiln_round_up(size, IMAGE_PAGE);
        header.words[i] = header.guards[i] - (size_t)size;
        bytes = header.guards[i] + IMAGE_PAGE;
    }
    image_file image = {kiln_test_allocate(bytes, 1), kiln_test_allocate(bytes, 1), bytes};
    *image.start = header;
    return image;
}

static image_file interpret(const kiln_ir *ir, const kiln_case_launch *launch, bool wild) {
    image_file image = lay_out(ir, launch);
    uint64_t words[IMAGE_PARAMS], state = 0;
    size_t sizes[IMAGE_PARAMS] = {0};
    for (int i = 0; i < ir->param_count; i++) {
        words[i] = image.start->words[i];
        if (!ir->params[i].is_buffer) continue;
        kiln_dtype type = ir->params[i].type;
        sizes[i] = image.start->guards[i] - words[i];
        for (size_t at = 0; at < sizes[i]; at += kiln_dtype_size(type))
            kiln_bits_store(
                type, (char *)image.start + words[i] + at,
                wild ? wild_input(type, &state)
                     : kiln_bits_from_double(type, (double)(next_random(&state) % 7) - 3));
        words[i] += (uintptr_t)image.expected;
    }
    memcpy(image.expected, image.start, image.bytes);
    KILN_CHECK_OK(kiln_ir_interpret(ir, words, sizes, image.start->grid, false));
    return image;
}

static bool agrees(const kiln_ir_case *test, kiln_dtype type, kiln_bits a, kiln_bits b) {
    if (a == b || !kiln_dtype_is_float(type)) return a == b;
    double x = kiln_bits_to_double(type, a), y = kiln_bits_to_double(type, b);
    if (isnan(x) || isnan(y)) return isnan(x) && isnan(y);
    if (x != y && may_vanish(type, kiln_bits_from_double(type, x - y))) return true;
    return (x == y && !test->wild) || (a > b ? a - b : b - a) <= (uint64_t)test->ulps;
}

static void compare(const kiln_ir_case *test, const kiln_ir *ir, const image_file *image,
                    const char *actual, const char *what) {
    for (int i = 0; i < ir->param_count; i++) {
        kiln_dtype type = ir->params[i].type;
        size_t first = image->start->words[i], end = image->start->guards[i];
        size_t size = kiln_dtype_size(type), page = first / IMAGE_PAGE * IMAGE_PAGE;
        if (end) KILN_CHECK_BYTES(actual + page, (char *)image->start + page, first - page);
        for (size_t at = first; at < end; at += size) {
            kiln_bits got = kiln_bits_load(type, actual + at);
            kiln_bits wanted = kiln_bits_load(type, (char *)image->expected + at);
            if (!agrees(test, type, got, wanted))
                KILN_FAIL("%s: %s[%zu] is %.9g (%#" PRIx64 "), not %.9g (%#" PRIx64 "), in\n%s",
                          what, ir->params[i].name, (at - first) / size,
                          kiln_bits_to_double(type, got), got, kiln_bits_to_double(type, wanted),
                          wanted, test->ir);
        }
    }
}

static void run_program(const char *const *words) {
    pid_t child;
    int ending;
    if (posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ) != 0)
        KILN_FAIL("cannot run %s: `make test` installs it", words[0]);
    if (waitpid(child, &ending, 0) != child || ending != 0) KILN_FAIL("%s failed", words[0]);
}

static void run_under_qemu(const char *library, const char *const *images, int count) {
    static const char runner[] = KILN_BUILD_DIR "/tests/run_images.aarch64";
    static bool is_built;
    if (!is_built) {
        const char *fresh = kiln_test_format("%s.%d", runner, (int)getpid());
        run_program((const char *[]){"aarch64-linux-gnu-gcc", "codegen/cpu/run_images.c", "-o",
                                     fresh, "-ldl", NULL});
        KILN_CHECK_EQ(rename(fresh, runner), 0);
        is_built = true;
    }
    const char *words[6 + KILN_CASE_LAUNCHES] = {"qemu-aarch64", "-L", "/usr/aarch64-linux-gnu",
                                                 runner, library};
    memcpy((void *)(words + 5), (const void *)images, (size_t)count * sizeof *images);
    run_program(words);
}

static void run_here(const char *library, const char *const *images, int count) {
    void *loaded = dlopen(library, RTLD_NOW);
    if (!loaded) KILN_FAIL("%s", dlerror());
    for (int i = 0; i < count; i++) {
        int file = open(images[i], O_RDWR);
        size_t bytes = (size_t)lseek(file, 0, SEEK_END);
        launch_image *image = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        KILN_CHECK(image != MAP_FAILED);
        KILN_CHECK_EQ(run_image(image, (image_entry)dlsym(loaded, KILN_ENTRY_NAME)), 0);
        munmap(image, bytes);
        close(file);
    }
    dlclose(loaded);
}

/* The IR skips the passes, so that the lowering meets it just as it is written. */
static size_t compile(const char *text, const kiln_target *target, unsigned variant,
                      const char *path) {
    bool clang = variant == KILN_ON_CLANG;
    const char *model =
        variant == KILN_ON_AMX_MODEL ? kiln_test_read_file("codegen/cpu/amx_model.h", NULL) : "";
    kiln_ir *ir = kiln_ir_parse(text);
    kiln_lowered lowered = {0};
    kiln_text binary = {0};
    kiln_status status = kiln_lower_cpu(ir, target, &lowered);
    if (clang) setenv("KILN_CC", "clang", 1);
    if (status == KILN_OK)
        status = kiln_compile_source(
            target, ir->name, kiln_test_format("%s%s", model, kiln_text_chars(&lowered.source)),
            &binary);
    if (clang) unsetenv("KILN_CC");
    if (status == KILN_OK) kiln_test_write_file(path, binary.chars, binary.length);
    kiln_text_free(&binary);
    kiln_text_free(&lowered.source);
    kiln_ir_free(ir);
    KILN_CHECK_OK(status);
    return lowered.scratch_bytes;
}

static void check_variant(const kiln_ir_case *test, const kiln_ir *ir, const image_file *images,
                          int count, unsigned variant) {
    static const char *const targets[] = {"cpu", "avx2", "generic", "neon", "cpu", "cpu"};
    const char *name = targets[__builtin_ctz(variant)], *paths[KILN_CASE_LAUNCHES];
    kiln_target target;
    KILN_CHECK_OK(kiln_target_named(name, &target));
    kiln_isa host = kiln_machine_isa();
    bool is_foreign = target.isa == KILN_ISA_NEON && host != KILN_ISA_NEON;
    if (is_foreign) target.has_dot_products = target.has_bf16_products = true; /* as qemu has */
    if (variant == KILN_ON_AVX2 && host != KILN_ISA_AVX512)
        return; /* it is the host's, or absent */
    if (variant == KILN_ON_AMX_MODEL && target.isa != KILN_ISA_AVX512) return;
    target.has_amx |= variant == KILN_ON_AMX_MODEL;
    kiln_short_text library = kiln_test_path("kernel.so");
    size_t scratch_bytes = compile(test->ir, &target, variant, library.chars);
    for (int i = 0; i < count; i++) {
        images[i].start->scratch_bytes = scratch_bytes;
        paths[i] = kiln_test_format("%s.%d", library.chars, i);
        kiln_test_write_file(paths[i], images[i].start, images[i].bytes);
    }
    (is_foreign ? run_under_qemu : run_here)(library.chars, paths, count);
    for (int i = 0; i < count; i++)
        compare(test, ir, &images[i], kiln_test_read_file(paths[i], NULL),
                kiln_test_format("%s, launch %d", variant == KILN_ON_CLANG ? "clang" : name, i));
}

static void check_on_device(const kiln_ir_case *test, const kiln_ir *ir, const image_file *image,
                            kiln_device *device) {
    const launch_image *start = image->start;
    char *actual = memcpy(kiln_test_allocate(image->bytes, 1), start, image->bytes);
    kiln_argument arguments[IMAGE_PARAMS];
    for (int i = 0; i < ir->param_count; i++) {
        arguments[i].scalar = start->words[i];
        if (!ir->params[i].is_buffer) continue;
        size_t bytes = start->guards[i] - start->words[i];
        arguments[i].buffer = kiln_buffer_create(device, bytes);
        KILN_CHECK_OK(kiln_buffer_write(arguments[i].buffer, 0, actual + start->words[i], bytes));
    }
    kiln_executable *executable = kiln_executable_get(device, kiln_ir_clone(ir));
    KILN_CHECK_OK(kiln_executable_launch(executable, arguments, start->grid, (kiln_work){0}));
    kiln_executable_release(executable);
    for (int i = 0; i < ir->param_count; i++) {
        if (!ir->params[i].is_buffer) continue;
        kiln_buffer *buffer = arguments[i].buffer;
        KILN_CHECK_OK(kiln_buffer_read(buffer, 0, actual + start->words[i], buffer->bytes));
        kiln_buffer_release(buffer);
    }
    compare(test, ir, image, actual, kiln_device_name(device));
}

const char *kiln_case_device(void) {
    const char *setting = getenv("KILN_TEST_VARIANTS");
    return setting && strcmp(setting, "all") != 0 ? setting : "cuda";
}

void kiln_check_ir_case(const kiln_ir_case *test, unsigned variants) {
    if (!kiln_test_is_sampled(kiln_case_device(), test->ir)) return;
    kiln_ir *ir = kiln_ir_parse(test->ir);
    if (!ir) KILN_FAIL("%s", kiln_last_error()->message);
    KILN_CHECK(ir->param_count <= KILN_CASE_PARAMS && test->launches[0].numbers[0]);
    image_file images[KILN_CASE_LAUNCHES];
    int count = 0;
    for (; count < KILN_CASE_LAUNCHES && test->launches[count].numbers[0]; count++)
        images[count] = interpret(ir, &test->launches[count], test->wild);
    const char *setting = getenv("KILN_TEST_VARIANTS");
    if (setting) variants = strcmp(setting, "all") == 0 ? KILN_ON_ALL | variants : 0;
    kiln_device *gpu = variants ? kiln_device_get("cuda") : kiln_test_device(kiln_case_device());
    for (int i = 0; i < count && gpu && !test->is_sequential; i++)
        check_on_device(test, ir, &images[i], gpu);
    for (unsigned variant = 1; variant <= variants; variant *= 2)
        if (variants & variant) check_variant(test, ir, images, count, variant);
    kiln_ir_free(ir);
}

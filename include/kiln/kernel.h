/* Kernels written in the tile language, which docs/tile-language.md describes.
 *
 *     kiln_kernel *add = kiln_kernel_create(source, NULL);
 *     kiln_kernel_argument arguments[] = {kiln_tensor_argument(x), kiln_integer_argument(n)};
 *     kiln_status status = kiln_kernel_launch(add, arguments, 2, "(n + #TILE - 1) / #TILE");
 *
 * A kernel belongs to no device: it is compiled for that of its tensors when it is launched. */
#ifndef KILN_KERNEL_H
#define KILN_KERNEL_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_kernel kiln_kernel;

/* A macro. A list of integers in braces, such as "{32, 64}", makes it a tunable instead. One with
 * the name of a tunable that the source declares replaces that tunable's values. */
typedef struct kiln_define {
    const char *name, *value;
} kiln_define;

/* {0} gives the defaults. */
typedef struct kiln_kernel_options {
    const char *file_name; /* for messages; "<kernel>" by default */
    const char *entry;     /* by default the __global__ function, or else the last one */
    const kiln_define *defines;
    size_t define_count;
    bool quiet; /* do not print warnings on standard error */
} kiln_kernel_options;

/* Parses and checks the source, and copies all that it needs. `options` may be NULL.
 * Errors: NULL with KILN_E_SOURCE, whose message has the file, line, column and a caret. */
KILN_API kiln_kernel *kiln_kernel_create(const char *source, const kiln_kernel_options *options);
/* Accepts NULL. Work that has been launched or captured goes on without it. */
KILN_API void kiln_kernel_free(kiln_kernel *kernel);

/* What the next four give lasts as long as the kernel. */

KILN_API const char *kiln_kernel_name(const kiln_kernel *kernel);
/* In the form of errors, one after another; "" if there are none. */
KILN_API const char *kiln_kernel_warnings(const kiln_kernel *kernel);

typedef struct kiln_kernel_parameter {
    const char *name;
    kiln_dtype dtype; /* of the scalar, or of the elements pointed to */
    bool is_pointer;
    bool is_written; /* the kernel stores through it */
} kiln_kernel_parameter;

KILN_API const kiln_kernel_parameter *kiln_kernel_parameters(const kiln_kernel *kernel,
                                                             size_t *count);

typedef struct kiln_tunable {
    const char *name;
    const int32_t *values;
    size_t value_count;
} kiln_tunable;

/* The declared tunables, and every define whose value is an integer. */
KILN_API const kiln_tunable *kiln_kernel_tunables(const kiln_kernel *kernel, size_t *count);

typedef enum kiln_argument_kind {
    KILN_ARGUMENT_TENSOR,
    KILN_ARGUMENT_INTEGER,
    KILN_ARGUMENT_REAL,
    KILN_ARGUMENT_MEMORY /* for kiln_kernel_launch_on() */
} kiln_argument_kind;

/* A pointer takes a tensor of exactly its type, and sees the elements in row-major order. An
 * integer must fit its parameter, and a real number suits only a float. */
typedef struct kiln_kernel_argument {
    kiln_argument_kind kind;
    kiln_tensor *tensor;
    int64_t integer; /* a uint64 parameter takes its bits */
    double real;
    void *memory;
    size_t bytes;
} kiln_kernel_argument;

static inline kiln_kernel_argument kiln_tensor_argument(kiln_tensor *tensor) {
    kiln_kernel_argument argument = {KILN_ARGUMENT_TENSOR, tensor, 0, 0, NULL, 0};
    return argument;
}

static inline kiln_kernel_argument kiln_integer_argument(int64_t value) {
    kiln_kernel_argument argument = {KILN_ARGUMENT_INTEGER, NULL, value, 0, NULL, 0};
    return argument;
}

static inline kiln_kernel_argument kiln_real_argument(double value) {
    kiln_kernel_argument argument = {KILN_ARGUMENT_REAL, NULL, 0, value, NULL, 0};
    return argument;
}

static inline kiln_kernel_argument kiln_memory_argument(void *memory, size_t bytes) {
    kiln_kernel_argument argument = {KILN_ARGUMENT_MEMORY, NULL, 0, 0, memory, bytes};
    return argument;
}

/* Queues a grid of instances on the device of the tensors, and changes those that the kernel
 * stores to; tensors made from them earlier keep their values. Inside kiln_jit it is captured.
 * `grid` is up to three integer expressions of the scalar parameters, with #TM for the value of
 * the tunable TM. Tunables take a stored winner, or are searched if tuning is on, or else take
 * the first of their values that fit the device.
 * Errors: KILN_E_TYPE for arguments of the wrong count or type; KILN_E_LIMIT for tiles too large
 *   for the device; on `interp`, KILN_E_INDEX for an access out of bounds. */
KILN_API kiln_status kiln_kernel_launch(kiln_kernel *kernel, const kiln_kernel_argument *arguments,
                                        size_t count, const char *grid);

/* Fills in `grid`, which starts as 1, 1, 1, given a value for each of kiln_kernel_tunables().
 * It is called once for each configuration that is tried. It fails through kiln_fail(). */
typedef kiln_status (*kiln_grid_function)(void *context, const int32_t *tunables, int64_t grid[3]);

/* The same, with the grid from a function; or, if that is NULL, `context` points to three
 * int64_t. Such a fixed grid is used with the first values of the tunables, and never tuned. */
KILN_API kiln_status kiln_kernel_launch_with(kiln_kernel *kernel,
                                             const kiln_kernel_argument *arguments, size_t count,
                                             kiln_grid_function grid, void *context);

/* Launches on another library's memory, on the CPU or on CUDA, and there on its `stream`, a
 * CUstream. Each pointer takes a kiln_memory_argument(). They may overlap, as in C. Stored winners
 * are used, but nothing is searched, captured or timed. */
KILN_API kiln_status kiln_kernel_launch_on(kiln_kernel *kernel, kiln_device *device,
                                           uint64_t stream, const kiln_kernel_argument *arguments,
                                           size_t count, const char *grid);

typedef enum kiln_emit { KILN_EMIT_IR, KILN_EMIT_SOURCE, KILN_EMIT_BINARY } kiln_emit;

/* Compiles without a device, for the first values of the tunables that fit, trusting the source's
 * hints. `target` is "cpu", "avx512", "avx2", "neon", "generic", "opencl", "vulkan", "cuda", or an
 * architecture such as "sm_80". Release the result with free(). It has a NUL after its `bytes`,
 * which may be NULL. */
KILN_API char *kiln_kernel_compile(kiln_kernel *kernel, const char *target, kiln_emit emit,
                                   size_t *bytes);

KILN_END_DECLARATIONS

#endif

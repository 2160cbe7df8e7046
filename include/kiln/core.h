/* What every other header needs: the version, errors, data types and shapes. */
#ifndef KILN_CORE_H
#define KILN_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KILN_VERSION "0.1.0"
#define KILN_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define KILN_BEGIN_DECLARATIONS extern "C" {
#define KILN_END_DECLARATIONS }
#define KILN_LITERAL(type) type
#else
#define KILN_BEGIN_DECLARATIONS
#define KILN_END_DECLARATIONS
#define KILN_LITERAL(type) (type)
#endif

KILN_BEGIN_DECLARATIONS

/* The version of the library that is running, which may be newer than KILN_VERSION. */
KILN_API const char *kiln_version(void);

typedef enum kiln_status {
    KILN_OK = 0,
    KILN_E_ARGUMENT,    /* a value that the function does not accept */
    KILN_E_SHAPE,       /* sizes that disagree */
    KILN_E_TYPE,        /* a data type that the operation does not accept */
    KILN_E_INDEX,       /* an index out of range */
    KILN_E_AXIS,        /* an axis out of range */
    KILN_E_OVERFLOW,    /* a scalar that its data type cannot hold */
    KILN_E_LIMIT,       /* beyond a documented limit of Kiln or of the device */
    KILN_E_NOMEM,       /* an allocation failed, on the host or on a device */
    KILN_E_IO,          /* a file could not be opened, read or written */
    KILN_E_FORMAT,      /* a file is damaged or of another kind */
    KILN_E_SOURCE,      /* a mistake in the user's kernel */
    KILN_E_COMPILE,     /* the device's compiler failed */
    KILN_E_UNAVAILABLE, /* a device, library or feature is absent */
    KILN_E_DEVICE,      /* the device reported a failure */
    KILN_E_INTERRUPTED, /* the interrupt check asked to stop */
    KILN_E_INTERNAL     /* a bug in Kiln */
} kiln_status;

typedef struct kiln_error {
    kiln_status status;
    const char *message;
} kiln_error;

/* This thread's latest failure. Never NULL; valid until the thread's next failure. */
KILN_API const kiln_error *kiln_last_error(void);

/* Records a failure for this thread, as Kiln's own functions do, and returns `status`. For
 * callbacks and for layers built on this API. The arguments may quote the current message. */
KILN_API kiln_status kiln_fail(kiln_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Installs one process-wide function that Kiln calls, on the calling thread, between the steps
 * of long work. If it returns true the work stops with KILN_E_INTERRUPTED and can be retried. */
KILN_API void kiln_set_interrupt_check(bool (*should_stop)(void));

typedef enum kiln_dtype {
    KILN_AUTO = -1, /* where a type is optional: let the operation choose */
    KILN_BOOL = 0,
    KILN_I8,
    KILN_I16,
    KILN_I32,
    KILN_I64,
    KILN_U8,
    KILN_U16,
    KILN_U32,
    KILN_U64,
    KILN_F16,
    KILN_BF16,
    KILN_F32,
    KILN_F64,
    KILN_F8_E4M3FN, /* up to 448, to which larger values and the infinities are rounded */
    KILN_F8_E5M2,   /* up to 57344, with infinities */
    KILN_C64,       /* complex: a real and an imaginary float32, as C's `float complex` */
    KILN_C128
} kiln_dtype;

/* Bytes per element, or 0 if `dtype` is not a type. */
KILN_API size_t kiln_dtype_size(kiln_dtype dtype);
/* NumPy's name, such as "float32". */
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);
/* Accepts NumPy's names and the short ones: "float32", "f32", "bf16", "f8e4m3", "u8". */
KILN_API kiln_status kiln_dtype_parse(const char *name, kiln_dtype *dtype);

#define KILN_MAX_RANK 32

typedef struct kiln_shape {
    int rank;
    int64_t dims[KILN_MAX_RANK];
} kiln_shape;

/* A list of axes. Negative ones count from the end. */
typedef struct kiln_axes {
    int count; /* -1 stands for all axes */
    int axes[KILN_MAX_RANK];
} kiln_axes;

#define KILN_PICK_33RD_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, \
                        z, A, B, C, D, E, F, count, ...)                                           \
    count
#define KILN_COUNT_(...)                                                                           \
    KILN_PICK_33RD_(__VA_ARGS__, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17,   \
                    16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)

/* clang-format off */
#define KILN_SHAPE(...) (KILN_LITERAL(kiln_shape){KILN_COUNT_(__VA_ARGS__), {__VA_ARGS__}})
#define KILN_SCALAR_SHAPE (KILN_LITERAL(kiln_shape){0, {0}})
#define KILN_AXES(...) (KILN_LITERAL(kiln_axes){KILN_COUNT_(__VA_ARGS__), {__VA_ARGS__}})
#define KILN_ALL_AXES (KILN_LITERAL(kiln_axes){-1, {0}})
/* clang-format on */

KILN_END_DECLARATIONS

#endif

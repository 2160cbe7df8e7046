/* An eager tensor library of plain loops, which shares no arithmetic with Kiln.
 *
 * Sums may run in any order and libm functions differ in their last digits, so each element carries
 * how far a right answer may be from it. Most elements are exact. Functions return NULL for
 * operands that they do not define, and pass NULL on. Axes are never negative. */
#ifndef KILN_TESTS_REFERENCE_H
#define KILN_TESTS_REFERENCE_H

#include "support/check.h"

#include "base/dtype.h"
#include "base/integers.h"

#include <math.h>

/* The types that it models. tests/python holds float8 and complex numbers to PyTorch and NumPy. */
enum { REF_DTYPE_COUNT = KILN_F64 + 1 };

/* Holds every value of every type. */
typedef long double ref_number;

typedef struct ref_element {
    ref_number value;
    double slack;    /* infinite if any value will do */
    double rounding; /* what a product lost, which a sum that fuses it gets back */
} ref_element;

#define REF_UNKNOWN ((ref_element){.slack = INFINITY})

typedef struct ref_array {
    kiln_dtype dtype;
    kiln_shape shape;
    int64_t size;
    ref_element elements[];
} ref_array;

/* array.c */

/* Zeros, which last until ref_free_all(). */
ref_array *ref_zeros(kiln_dtype dtype, kiln_shape shape);
void ref_free_all(void);
ref_array *ref_arange(kiln_dtype dtype, kiln_shape shape);
ref_array *ref_scalar(kiln_dtype dtype, ref_number value);
int64_t ref_size(const kiln_shape *shape);
/* Steps a row-major index, which after the last element is all zeros again. */
void ref_advance(int64_t *index, const kiln_shape *shape);
/* The element at an index of `rank` axes, to which the array is broadcast. */
ref_element *ref_at(ref_array *x, const int64_t *index, int rank);
bool ref_broadcast_shapes(const kiln_shape *a, const kiln_shape *b, kiln_shape *joint);

/* A repeatable sequence, whose whole state is `*seed`. */
int64_t ref_draw(uint64_t *seed, int64_t low, int64_t high);

typedef enum ref_texture {
    REF_COARSE, /* a few small values, whose sums are exact and often tie */
    REF_FINE,   /* every digit in use */
    REF_SPIKED  /* coarse, with some NaNs, infinities and ends of the range */
} ref_texture;

ref_array *ref_random(kiln_dtype dtype, kiln_shape shape, ref_texture texture, uint64_t seed);

kiln_tensor *ref_upload(kiln_device *device, const ref_array *x);
ref_array *ref_download(kiln_tensor *tensor);
/* What is wrong with the tensor, until the next call; or NULL. The two zeros count as equal. */
const char *ref_mismatch(kiln_tensor *tensor, const ref_array *expected);

#define REF_CHECK(tensor, expected) ref_check(tensor, expected, __FILE__, __LINE__)
void ref_check(kiln_tensor *tensor, const ref_array *expected, const char *file, int line);

/* numbers.c */

/* Of the significand. */
int ref_digits(kiln_dtype dtype);
/* The finite ends of the range. */
ref_number ref_lowest(kiln_dtype dtype);
ref_number ref_highest(kiln_dtype dtype);
/* Floats round to nearest even; whole numbers wrap. */
ref_number ref_round(kiln_dtype dtype, ref_number value);
ref_number ref_wrap(kiln_dtype dtype, uint64_t bits);
uint64_t ref_bits(ref_number whole);
/* The rounded element for a result that lies from `low` to `high` before rounding. */
ref_element ref_between(kiln_dtype dtype, ref_number value, ref_number low, ref_number high);
kiln_dtype ref_promote(kiln_dtype a, kiln_dtype b);
/* The float type that `dtype` is computed in: float64, or else float32. */
kiln_dtype ref_working_type(kiln_dtype dtype);
ref_array *ref_astype(ref_array *x, kiln_dtype dtype);

/* functions.c */

typedef enum ref_type_rule {
    REF_ANY,
    REF_NO_BOOL,
    REF_NUMBERS, /* bool becomes int8 */
    REF_BITS,    /* no floats */
    REF_SHIFT,   /* both of the last two */
    REF_REAL,    /* each operand becomes the float that holds it */
    REF_QUOTIENT,
    REF_LAYER, /* integers become float32 */
    REF_TEST   /* gives bools */
} ref_type_rule;

typedef struct ref_function {
    const char *name;
    kiln_tensor *(*unary)(kiln_tensor *);
    kiln_tensor *(*binary)(kiln_tensor *, kiln_tensor *);
    ref_type_rule rule;
    double (*on_floats)(double a, double b);
    /* Before wrapping. */
    __int128 (*on_integers)(__int128 a, __int128 b);
    bool extremes_at_ends; /* of any range of operands, as for a monotonic function */
    int ulps;              /* of float32, or of float64 for that type */
} ref_function;

extern const ref_function ref_functions[];
extern const size_t ref_function_count;

/* lanewise.c */

const ref_function *ref_function_named(const char *name);
/* Whether a function's subnormal result may be zero, as on a device without subnormals. */
extern bool ref_may_flush;
/* A unary function ignores `b`. */
ref_array *ref_apply(const char *name, ref_array *a, ref_array *b);
ref_array *ref_where(ref_array *condition, ref_array *a, ref_array *b);

/* movement.c */

ref_array *ref_reshape(ref_array *x, kiln_shape shape);
ref_array *ref_expand(ref_array *x, kiln_shape shape);
ref_array *ref_permute(ref_array *x, const int64_t *order);
/* `count` elements from `start`. */
ref_array *ref_slice(ref_array *x, int axis, int64_t start, int64_t count, int64_t step);
ref_array *ref_pad(ref_array *x, kiln_shape before, kiln_shape after, ref_number fill);
ref_array *ref_concat(ref_array *a, ref_array *b, int axis);
ref_array *ref_windows(ref_array *x, int axis, int64_t size, int64_t stride, int64_t dilation);
ref_array *ref_as_strided(ref_array *x, kiln_shape shape, kiln_shape strides, int64_t offset);
ref_array *ref_take(ref_array *x, ref_array *indices, int axis);
/* A copy of x with `value`, broadcast, at the row-major `positions`. */
ref_array *ref_put(ref_array *x, ref_array *positions, ref_array *value);

/* totals.c */

/* A sum, product, maximum or minimum in progress, of terms of a type that is not a half type. */
typedef enum ref_fold { REF_SUM, REF_PRODUCT, REF_MAX, REF_MIN } ref_fold;

typedef struct ref_total {
    ref_fold fold;
    kiln_dtype dtype;
    bool sequential; /* and so allowed an error that grows with its length */
    int64_t count;
    uint64_t bits; /* of an integer total; for a sum of floats, the digits that its terms use */
    ref_number value, magnitude, least;
    double slack;
} ref_total;

ref_total ref_total_begin(ref_fold fold, kiln_dtype dtype);
void ref_total_add(ref_total *total, ref_element term);
void ref_total_add_product(ref_total *total, const ref_element *a, const ref_element *b);
ref_element ref_total_result(const ref_total *total);

/* reductions.c. All but the scans keep the reduced axes, which are the bits of `axes`. */

ref_array *ref_reduce(ref_fold fold, ref_array *x, uint32_t axes);
/* As ref_put(), but folds the values into those that are there. */
ref_array *ref_combine(ref_fold fold, ref_array *x, ref_array *positions, ref_array *value);
ref_array *ref_arg_extreme(ref_fold fold, ref_array *x, uint32_t axes);
ref_array *ref_mean(ref_array *x, uint32_t axes);
ref_array *ref_var(ref_array *x, uint32_t axes);
ref_array *ref_softmax(ref_array *x, uint32_t axes);
ref_array *ref_layer_norm(ref_array *x, uint32_t axes, double epsilon);
ref_array *ref_scan(ref_fold fold, ref_array *x, int axis);

/* products.c */

ref_array *ref_matmul(ref_array *a, ref_array *b, kiln_dtype result);
/* Of lower-case letters, with an arrow. */
ref_array *ref_einsum(const char *equation, ref_array *const *operands, int count);
/* Four axes each. The window's numbers are all given, and `bias` may be NULL. */
ref_array *ref_conv2d(ref_array *x, ref_array *weight, ref_array *bias, kiln_window window,
                      int64_t groups, bool transposed);

typedef enum ref_pooling { REF_POOL_MAX, REF_POOL_ALL, REF_POOL_INSIDE } ref_pooling;

ref_array *ref_pool2d(ref_pooling kind, ref_array *x, const int64_t *taps, kiln_window window);

#endif

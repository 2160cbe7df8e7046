/* Elementwise operations, with NumPy's broadcasting and type promotion. All are lazy. Those that
 * need an order, such as kiln_less() and kiln_floor(), refuse complex numbers with KILN_E_TYPE. */
#ifndef KILN_ELEMENTWISE_H
#define KILN_ELEMENTWISE_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* The type that an operation on both gives. */
KILN_API kiln_dtype kiln_promote_types(kiln_dtype a, kiln_dtype b);
/* The same for tensors and scalars. KILN_AUTO if there are none, or one is NULL. */
KILN_API kiln_dtype kiln_result_type(kiln_tensor *const *operands, size_t count);

/* Integers wrap. Floats truncate, and then wrap as integers do, if they fit int32 (for 8 and 16
 * bits) or int64 (for uint32 and uint64). Beyond that they saturate first, and NaN gives 0. A
 * complex number can become a bool, but no other real type. */
KILN_API kiln_tensor *kiln_astype(kiln_tensor *x, kiln_dtype dtype);
/* The same bits as another type of the same size. */
KILN_API kiln_tensor *kiln_bitcast(kiln_tensor *x, kiln_dtype dtype);

/* The complex number with these parts, and the parts of one. The last four take real numbers too.
 */
KILN_API kiln_tensor *kiln_complex(kiln_tensor *real, kiln_tensor *imaginary);
KILN_API kiln_tensor *kiln_real(kiln_tensor *z);
KILN_API kiln_tensor *kiln_imag(kiln_tensor *z);
KILN_API kiln_tensor *kiln_conj(kiln_tensor *z);
KILN_API kiln_tensor *kiln_angle(kiln_tensor *z);

KILN_API kiln_tensor *kiln_negative(kiln_tensor *x);
KILN_API kiln_tensor *kiln_abs(kiln_tensor *x);
KILN_API kiln_tensor *kiln_sign(kiln_tensor *x);
KILN_API kiln_tensor *kiln_square(kiln_tensor *x);
KILN_API kiln_tensor *kiln_reciprocal(kiln_tensor *x);

/* Integers become the smallest float type that holds them; 64-bit ones, float64. */
KILN_API kiln_tensor *kiln_sqrt(kiln_tensor *x);
KILN_API kiln_tensor *kiln_rsqrt(kiln_tensor *x);
KILN_API kiln_tensor *kiln_exp(kiln_tensor *x);
KILN_API kiln_tensor *kiln_exp2(kiln_tensor *x);
KILN_API kiln_tensor *kiln_expm1(kiln_tensor *x);
KILN_API kiln_tensor *kiln_log(kiln_tensor *x);
KILN_API kiln_tensor *kiln_log2(kiln_tensor *x);
KILN_API kiln_tensor *kiln_log10(kiln_tensor *x);
KILN_API kiln_tensor *kiln_log1p(kiln_tensor *x);
KILN_API kiln_tensor *kiln_sin(kiln_tensor *x);
KILN_API kiln_tensor *kiln_cos(kiln_tensor *x);
KILN_API kiln_tensor *kiln_tan(kiln_tensor *x);
KILN_API kiln_tensor *kiln_asin(kiln_tensor *x);
KILN_API kiln_tensor *kiln_acos(kiln_tensor *x);
KILN_API kiln_tensor *kiln_atan(kiln_tensor *x);
KILN_API kiln_tensor *kiln_sinh(kiln_tensor *x);
KILN_API kiln_tensor *kiln_cosh(kiln_tensor *x);
KILN_API kiln_tensor *kiln_tanh(kiln_tensor *x);
KILN_API kiln_tensor *kiln_asinh(kiln_tensor *x);
KILN_API kiln_tensor *kiln_acosh(kiln_tensor *x);
KILN_API kiln_tensor *kiln_atanh(kiln_tensor *x);
KILN_API kiln_tensor *kiln_erf(kiln_tensor *x);

/* Integers stay as they are. kiln_round() takes halves to the even neighbour. */
KILN_API kiln_tensor *kiln_floor(kiln_tensor *x);
KILN_API kiln_tensor *kiln_ceil(kiln_tensor *x);
KILN_API kiln_tensor *kiln_trunc(kiln_tensor *x);
KILN_API kiln_tensor *kiln_round(kiln_tensor *x);

KILN_API kiln_tensor *kiln_isnan(kiln_tensor *x);
KILN_API kiln_tensor *kiln_isinf(kiln_tensor *x);
KILN_API kiln_tensor *kiln_isfinite(kiln_tensor *x);
KILN_API kiln_tensor *kiln_signbit(kiln_tensor *x);
KILN_API kiln_tensor *kiln_logical_not(kiln_tensor *x);
KILN_API kiln_tensor *kiln_bitwise_not(kiln_tensor *x);

KILN_API kiln_tensor *kiln_add(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_sub(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_mul(kiln_tensor *a, kiln_tensor *b);
/* Two integers give float64. */
KILN_API kiln_tensor *kiln_div(kiln_tensor *a, kiln_tensor *b);
/* Python's // and %: the remainder has the sign of b. An integer divisor of 0 gives 0. */
KILN_API kiln_tensor *kiln_floor_div(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_remainder(kiln_tensor *a, kiln_tensor *b);
/* The quotient rounded towards zero, and C's remainder, which has the sign of a. */
KILN_API kiln_tensor *kiln_trunc_div(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_fmod(kiln_tensor *a, kiln_tensor *b);
/* For integers a negative exponent is KILN_E_ARGUMENT if it is a scalar. In a tensor, whose values
 * are not known yet, it gives the true result rounded towards zero. */
KILN_API kiln_tensor *kiln_pow(kiln_tensor *a, kiln_tensor *b);
/* NaN wins. */
KILN_API kiln_tensor *kiln_maximum(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_minimum(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_atan2(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_hypot(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_copysign(kiln_tensor *a, kiln_tensor *b);
/* The next float after a, in the direction of b. */
KILN_API kiln_tensor *kiln_nextafter(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_logaddexp(kiln_tensor *a, kiln_tensor *b);

/* Integers compare by value, whatever their signedness, and with scalars of any size. */
KILN_API kiln_tensor *kiln_equal(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_not_equal(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_less(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_less_equal(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_greater(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_greater_equal(kiln_tensor *a, kiln_tensor *b);
/* |a - b| <= absolute + relative * |b|. An infinity is close only to itself. */
KILN_API kiln_tensor *kiln_isclose(kiln_tensor *a, kiln_tensor *b, double relative, double absolute,
                                   bool equal_nan);

KILN_API kiln_tensor *kiln_logical_and(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_logical_or(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_logical_xor(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_bitwise_and(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_bitwise_or(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_bitwise_xor(kiln_tensor *a, kiln_tensor *b);
/* A count that is negative, or at least the width, shifts every bit out. */
KILN_API kiln_tensor *kiln_shift_left(kiln_tensor *a, kiln_tensor *b);
KILN_API kiln_tensor *kiln_shift_right(kiln_tensor *a, kiln_tensor *b);

KILN_API kiln_tensor *kiln_where(kiln_tensor *condition, kiln_tensor *a, kiln_tensor *b);
/* minimum(maximum(x, low), high). An integer scalar beyond that end of the type is no bound. */
KILN_API kiln_tensor *kiln_clip(kiln_tensor *x, kiln_tensor *low, kiln_tensor *high);

KILN_END_DECLARATIONS

#endif

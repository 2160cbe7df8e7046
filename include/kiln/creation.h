/* Making tensors. Of the inputs to an operation, at least one names the device. A type of KILN_AUTO
 * means float32, or int64 where the arguments are integers. A value that an integer type cannot
 * hold is KILN_E_OVERFLOW. */
#ifndef KILN_CREATION_H
#define KILN_CREATION_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* Copies `bytes` of row-major data, which must be the exact size. It may have any alignment. */
KILN_API kiln_tensor *kiln_from_data(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                     const void *data, size_t bytes);

/* Scalars behave as Python's numbers do in NumPy 2: they take the device of the other operand,
 * and its type if that is of the same kind or a wider one. */
KILN_API kiln_tensor *kiln_scalar(double value);
KILN_API kiln_tensor *kiln_scalar_int(int64_t value);
KILN_API kiln_tensor *kiln_scalar_uint(uint64_t value);
KILN_API kiln_tensor *kiln_scalar_bool(bool value);
KILN_API kiln_tensor *kiln_scalar_complex(double real, double imaginary);

KILN_API kiln_tensor *kiln_zeros(kiln_device *device, kiln_dtype dtype, kiln_shape shape);
/* A tensor to be filled bit by bit, such as a key-value cache. An element may hold anything until
 * it is written. On a CPU, only the pages that are written take memory. */
KILN_API kiln_tensor *kiln_unwritten(kiln_device *device, kiln_dtype dtype, kiln_shape shape);
KILN_API kiln_tensor *kiln_ones(kiln_device *device, kiln_dtype dtype, kiln_shape shape);
KILN_API kiln_tensor *kiln_full(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                double value);
/* `value`, a scalar or a tensor that broadcasts to `shape`: exact for 64-bit integers too.
 * Here KILN_AUTO keeps the value's type. */
KILN_API kiln_tensor *kiln_full_of(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                   kiln_tensor *value);
/* start, start + step, ... up to but not including stop. */
KILN_API kiln_tensor *kiln_arange(kiln_device *device, kiln_dtype dtype, double start, double stop,
                                  double step);
KILN_API kiln_tensor *kiln_arange_int(kiln_device *device, kiln_dtype dtype, int64_t start,
                                      int64_t stop, int64_t step);
/* `count` evenly spaced values from start, which reach stop if `endpoint`. */
KILN_API kiln_tensor *kiln_linspace(kiln_device *device, kiln_dtype dtype, double start,
                                    double stop, int64_t count, bool endpoint);
/* Ones where column - row equals `diagonal`, and zeros elsewhere. */
KILN_API kiln_tensor *kiln_eye(kiln_device *device, kiln_dtype dtype, int64_t rows, int64_t columns,
                               int64_t diagonal);

/* Restarts the process-wide random sequence. The same seed and the same order of calls give the
 * same numbers on every device. Without a seed, each process draws its own numbers, a forked child
 * too. In a capture, it takes effect at each replay. */
KILN_API void kiln_seed(uint64_t seed);
/* Where the sequence stands, and going on from there, as after loading a checkpoint. */
KILN_API void kiln_random_position(uint64_t *seed, uint64_t *draws);
KILN_API void kiln_random_resume(uint64_t seed, uint64_t draws);
/* Uniform in [0, 1). */
KILN_API kiln_tensor *kiln_rand(kiln_device *device, kiln_dtype dtype, kiln_shape shape);
/* Standard normal. */
KILN_API kiln_tensor *kiln_randn(kiln_device *device, kiln_dtype dtype, kiln_shape shape);
/* Uniform integers in [low, high). */
KILN_API kiln_tensor *kiln_randint(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                   int64_t low, int64_t high);
/* The same in [first, last], which can be any range of any type. The bounds are scalars, from
 * kiln_scalar_int() or kiln_scalar_uint(). */
KILN_API kiln_tensor *kiln_randint_inclusive(kiln_device *device, kiln_dtype dtype,
                                             kiln_shape shape, kiln_tensor *first,
                                             kiln_tensor *last);
/* Uniform within +-sqrt(6 / ((1 + slope^2) * fan_in)); fan_in is the product of all sizes but the
 * first. `slope` is that of the leaky ReLU that follows: 0 for a plain one. */
KILN_API kiln_tensor *kiln_kaiming_uniform(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                           double slope);
/* 0 to `count - 1` as int64, in a random order. */
KILN_API kiln_tensor *kiln_randperm(kiln_device *device, int64_t count);
/* For each line of `weights` along its last axis, `count` int64 positions, drawn with probabilities
 * in proportion to them. The weights are checked: finite, not negative, and enough of them above 0.
 */
KILN_API kiln_tensor *kiln_multinomial(kiln_tensor *weights, int64_t count, bool replacement);
/* One position along `axis`, which is dropped, with the probabilities of softmax(logits). */
KILN_API kiln_tensor *kiln_categorical(kiln_tensor *logits, int axis);

KILN_END_DECLARATIONS

#endif

/* Discrete Fourier transforms of any length, as in NumPy. They work in float64 for 64-bit floats
 * and for integers, and otherwise in float32. */
#ifndef KILN_FFT_H
#define KILN_FFT_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* The last four are named for the last of their axes. Along that, n reals go with n / 2 + 1 complex
 * numbers. */
typedef enum kiln_fft_kind {
    KILN_FFT,
    KILN_IFFT,
    KILN_RFFT,  /* of reals */
    KILN_IRFFT, /* to reals */
    KILN_HFFT,  /* forward, to reals */
    KILN_IHFFT  /* inverse, of reals */
} kiln_fft_kind;

/* Which direction is divided by the length. With KILN_FFT_ORTHO both are, by its root. */
typedef enum kiln_fft_norm { KILN_FFT_BACKWARD, KILN_FFT_ORTHO, KILN_FFT_FORWARD } kiln_fft_norm;

/* Transforms along each of `axes`, which x is first cut or padded with zeros to fit. `lengths` has
 * one for each, or none; with none, or -1, a length is that of x, or 2 (m - 1) where m complex
 * numbers go to reals. A length is at most 2^28. */
KILN_API kiln_tensor *kiln_fft(kiln_tensor *x, kiln_fft_kind kind, kiln_axes axes,
                               kiln_shape lengths, kiln_fft_norm norm);

/* The frequency of each term of a transform of `length` samples that are `spacing` apart. */
KILN_API kiln_tensor *kiln_fft_frequencies(kiln_device *device, kiln_dtype dtype, int64_t length,
                                           double spacing, bool of_reals);
/* Moves frequency 0 to the middle of each axis; or with `inverse`, back. */
KILN_API kiln_tensor *kiln_fft_shift(kiln_tensor *x, kiln_axes axes, bool inverse);

KILN_END_DECLARATIONS

#endif

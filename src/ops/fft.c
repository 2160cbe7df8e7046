/* The public transforms: their arguments, and their axes in turn. */
#include <kiln/creation.h>
#include <kiln/fft.h>
#include <kiln/views.h>

#include "ops/creation.h"
#include "ops/fft_lines.h"

#include <inttypes.h>
#include <math.h>

enum { LONGEST = 1 << 28 };

static const struct kind {
    const char *name;
    bool is_inverse, takes_reals, gives_reals;
} kinds[] = {
    [KILN_FFT] = {"fft"},
    [KILN_IFFT] = {"ifft", true},
    [KILN_RFFT] = {"rfft", .takes_reals = true},
    [KILN_IRFFT] = {"irfft", true, .gives_reals = true},
    [KILN_HFFT] = {"hfft", .gives_reals = true},
    [KILN_IHFFT] = {"ihfft", true, .takes_reals = true},
};

/* Spells out the axes and the lengths. As in NumPy, an axis may repeat. */
static kiln_status check_fft(const struct kind *kind, const kiln_tensor *x, kiln_axes *axes,
                             kiln_shape *lengths) {
    const char *name = kind->name;
    if (axes->count == -1) KILN_TRY(kiln_check_axes(name, x, axes, &(uint32_t){0}));
    KILN_TRY(kiln_check_tensor(name, x));
    KILN_TRY(kiln_check_rank(name, axes->count));
    if (kind->takes_reals && kiln_is_complex(x))
        return kiln_fail(KILN_E_TYPE, "%s: expected real numbers, not %s", name,
                         kiln_dtype_name(x->dtype));
    if (lengths->rank && lengths->rank != axes->count)
        return kiln_fail(KILN_E_ARGUMENT, "%s: %d lengths for %d axes of %s", name, lengths->rank,
                         axes->count, KILN_SHAPE_CHARS(x));
    if (!axes->count && (kind->takes_reals || kind->gives_reals))
        return kiln_fail(KILN_E_ARGUMENT, "%s: needs an axis of %s", name, KILN_SHAPE_CHARS(x));
    for (int i = 0; i < axes->count; i++) {
        KILN_TRY(kiln_check_axis(name, x, &axes->axes[i]));
        int64_t own = x->shape.dims[axes->axes[i]], *length = &lengths->dims[i];
        if (!lengths->rank || *length == -1)
            *length = kind->gives_reals && i == axes->count - 1 ? 2 * (own - 1) : own;
        if (*length < 1 || *length > LONGEST)
            return kiln_fail(*length < 1 ? KILN_E_ARGUMENT : KILN_E_LIMIT,
                             "%s: cannot transform %" PRId64
                             " points along axis %d of %s; a length is from 1 to 2^28",
                             name, *length, axes->axes[i], KILN_SHAPE_CHARS(x));
    }
    return KILN_OK;
}

static double scale_for(int64_t length, bool is_inverse, kiln_fft_norm norm) {
    if (norm == KILN_FFT_ORTHO) return 1 / sqrt((double)length);
    return is_inverse == (norm == KILN_FFT_BACKWARD) ? 1 / (double)length : 1;
}

/* The real transforms go one way only. The other is the same between conjugates. */
static kiln_tensor *transformed(const struct kind *kind, kiln_tensor *x, const kiln_axes *axes,
                                const int64_t *lengths, kiln_fft_norm norm) {
    kiln_dtype real = kiln_part_type(x->dtype);
    real = kiln_dtype_is_float(real) && real != KILN_F64 ? KILN_F32 : KILN_F64;
    x = kiln_cast(x, kind->takes_reals ? real : kiln_complex_type(real));
    int count = axes->count - (kind->takes_reals || kind->gives_reals);
    if (kind->takes_reals) {
        x = kiln_real_fft(kiln_resized(x, axes->axes[count], lengths[count]), axes->axes[count],
                          scale_for(lengths[count], kind->is_inverse, norm));
        if (kind->is_inverse) x = kiln_conjugate(x);
    }
    for (int i = count; i-- > 0;)
        x = kiln_complex_fft(kiln_resized(x, axes->axes[i], lengths[i]), axes->axes[i],
                             kind->is_inverse, scale_for(lengths[i], kind->is_inverse, norm));
    if (!kind->gives_reals) return x;
    x = kiln_resized(kind->is_inverse ? x : kiln_conjugate(x), axes->axes[count],
                     lengths[count] / 2 + 1);
    return kiln_inverse_real_fft(x, axes->axes[count], lengths[count],
                                 scale_for(lengths[count], kind->is_inverse, norm));
}

kiln_tensor *kiln_fft(kiln_tensor *x, kiln_fft_kind kind, kiln_axes axes, kiln_shape lengths,
                      kiln_fft_norm norm) {
    if ((unsigned)kind >= KILN_LENGTH(kinds) || (unsigned)norm > KILN_FFT_FORWARD)
        return KILN_REFUSE(KILN_E_ARGUMENT, "fft: there is no kind %d with the norm %d", (int)kind,
                           (int)norm);
    if (check_fft(&kinds[kind], x, &axes, &lengths)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, transformed(&kinds[kind], x, &axes, lengths.dims, norm), x);
}

kiln_tensor *kiln_fft_frequencies(kiln_device *device, kiln_dtype dtype, int64_t length,
                                  double spacing, bool of_reals) {
    if (kiln_check_new_tensor("fftfreq", device, &dtype, KILN_F32, &KILN_SHAPE(length)))
        return NULL;
    if (!kiln_dtype_is_float(dtype))
        return KILN_REFUSE(KILN_E_TYPE, "fftfreq: needs a float type, not %s",
                           kiln_dtype_name(dtype));
    if (!length) return KILN_REFUSE(KILN_E_ARGUMENT, "fftfreq: the length is 0");
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *k = kiln_graph_iota(device, kiln_index_type(length),
                                     &KILN_SHAPE(of_reals ? length / 2 + 1 : length));
    if (!of_reals)
        k = kiln_select(kiln_map_int(KILN_OP_LT, k, (length + 1) / 2), k,
                        kiln_map_int(KILN_OP_ADD, k, -length));
    k = kiln_cast(k, dtype == KILN_F64 ? KILN_F64 : KILN_F32);
    return kiln_finish(
        scope, kiln_cast(kiln_map_number(KILN_OP_MUL, k, 1 / ((double)length * spacing)), dtype));
}

kiln_tensor *kiln_fft_shift(kiln_tensor *x, kiln_axes axes, bool inverse) {
    if (kiln_check_axes("fftshift", x, &axes, &(uint32_t){0})) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *shifted = x;
    for (int i = 0; i < axes.count; i++)
        shifted =
            kiln_roll(shifted, x->shape.dims[axes.axes[i]] / (inverse ? -2 : 2), axes.axes[i]);
    return kiln_finish_distinct(scope, shifted, x);
}

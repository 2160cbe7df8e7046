/* Norms, products, complex numbers and FFTs from C. The Python tests compare them with NumPy's. */
#include "reference/literals.h"

#include <math.h>

KILN_TEST(norms_and_products_have_their_known_values) {
    kiln_tensor *m = ARRAY(interpreter(), KILN_F64, KILN_SHAPE(2, 2), 3, 0, 4, 5);
    CHECK_VALUES(kiln_vector_norm(m, KILN_AXES(0), false, 2), 5, 5);
    CHECK_VALUES(kiln_matrix_norm(m, 0, 1, false, INFINITY), 9);
    CHECK_CLOSE(kiln_matrix_norm(m, 0, 1, false, 2), 1e-14, 3 * sqrt(5));
    CHECK_CLOSE(kiln_matrix_norm(m, 0, 1, false, -2), 1e-14, sqrt(5));
    CHECK_CLOSE(kiln_nuclear_norm(m, 0, 1, false), 1e-14, 4 * sqrt(5));
    CHECK_VALUES(kiln_matrix_power(m, 3), 27, 0, 196, 125);
    CHECK_VALUES(kiln_vecdot(m, m, -1), 9, 41);
    CHECK_VALUES(kiln_diff(kiln_flatten(m), 0, 2), 7, -3);
    CHECK_VALUES(kiln_cross(VECTOR(interpreter(), KILN_I32, 1, 2, 3),
                            VECTOR(interpreter(), KILN_I32, 0, 0, 1), 0),
                 2, -1, 0);
}

KILN_TEST(a_transform_gives_complex_numbers) {
    kiln_tensor *x = VECTOR(interpreter(), KILN_F32, 1, 2, 3, 4);
    kiln_tensor *z = kiln_fft(x, KILN_RFFT, KILN_ALL_AXES, KILN_SCALAR_SHAPE, KILN_FFT_BACKWARD);
    CHECK_FORM(z, "c64 [3]");
    CHECK_VALUES(kiln_real(z), 10, -2, -2);
    CHECK_VALUES(kiln_real(kiln_mul(z, kiln_scalar_complex(0, -1))), 0, 2, 0);
    CHECK_VALUES(kiln_fft(z, KILN_IRFFT, KILN_AXES(0), KILN_SHAPE(4), KILN_FFT_BACKWARD), 1, 2, 3,
                 4);
}

KILN_TEST(an_earlier_error_passes_through) {
    kiln_tensor *a = kiln_ones(interpreter(), KILN_F32, KILN_SHAPE(2, 3)),
                *failed = kiln_matmul(a, a);
    kiln_tensor *results[] = {
        kiln_vecdot(a, failed, 0),
        kiln_cross(failed, a, 1),
        kiln_matrix_power(failed, 2),
        kiln_vector_norm(failed, KILN_ALL_AXES, false, 2),
        kiln_matrix_norm(failed, 0, 1, false, 2),
        kiln_nuclear_norm(failed, 0, 1, false),
        kiln_diff(failed, 0, 1),
        kiln_complex(a, failed),
        kiln_angle(failed),
        kiln_imag(failed),
        kiln_fft_shift(failed, KILN_ALL_AXES, false),
        kiln_fft(failed, KILN_FFT, KILN_AXES(0), KILN_SHAPE(2), KILN_FFT_ORTHO)};
    for (size_t i = 0; i < KILN_LENGTH(results); i++)
        CHECK_REFUSED(results[i], KILN_E_SHAPE, "matmul: cannot multiply [2, 3] by [2, 3]");
}

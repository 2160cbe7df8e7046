/* relu(a @ b + bias) as one fused kernel, on the fastest device.
 * Build it with: cc matmul.c $(pkg-config --cflags --libs kiln) */
#include <kiln/kiln.h>

#include <stdio.h>

int main(void) {
    const float a_data[2][3] = {{1, 2, 3}, {4, 5, 6}};
    const float b_data[3][2] = {{1, -1}, {0, -1}, {1, 1}};
    const float row[2] = {0.5F, 1};
    float out[2][2];

    kiln_scope scope = kiln_scope_open(); /* owns every tensor made below */
    kiln_device *device = kiln_device_get(NULL);
    kiln_tensor *a = kiln_from_data(device, KILN_F32, KILN_SHAPE(2, 3), a_data, sizeof a_data);
    kiln_tensor *b = kiln_from_data(device, KILN_F32, KILN_SHAPE(3, 2), b_data, sizeof b_data);
    kiln_tensor *bias = kiln_from_data(device, KILN_F32, KILN_SHAPE(2), row, sizeof row);
    kiln_tensor *y = kiln_relu(kiln_add(kiln_matmul(a, b), bias)); /* nothing has run yet */
    kiln_status status = kiln_read(y, out, sizeof out);            /* one check for all calls */
    kiln_scope_close(scope);

    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_last_error()->message);
        return 1;
    }
    printf("%g %g\n%g %g\n", out[0][0], out[0][1], out[1][0], out[1][1]);
    return 0;
}

/* Sharded tensors through the C API, so that the sanitizers see them. */
#include "support/check.h"

static kiln_tensor *counting(kiln_device *device, int64_t rows, int64_t columns) {
    return kiln_reshape(kiln_arange_int(device, KILN_I32, 0, rows * columns, 1),
                        KILN_SHAPE(rows, columns));
}

static kiln_device *mesh_with(const kiln_device *device) {
    kiln_text name = {0};
    kiln_text_printf(&name, "%s,cpu:1,interp:1", kiln_device_name(device));
    kiln_device *mesh = kiln_device_get(name.chars);
    kiln_text_free(&name);
    return mesh;
}

static void check_product(kiln_tensor *product, int scale) {
    int32_t found[4][2];
    KILN_CHECK_OK(kiln_read(product, found, sizeof found));
    for (int m = 0; m < 4; m++)
        for (int n = 0; n < 2; n++) {
            int sum = 0;
            for (int k = 0; k < 5; k++) sum += (5 * m + k) * (2 * k + n);
            KILN_CHECK_EQ(found[m][n], scale * sum);
        }
}

KILN_DEVICE_TEST(a_product_is_the_same_under_every_cut, device) {
    kiln_device *mesh = mesh_with(device);
    for (int cuts = 0; cuts < 4; cuts++)
        check_product(kiln_matmul(kiln_shard(counting(device, 4, 5), mesh, cuts / 2),
                                  kiln_shard(counting(device, 5, 2), mesh, cuts % 2)),
                      1);
}

static kiln_status multiply(void *unused, kiln_tensor *const *in, size_t count, kiln_tensor **out) {
    (void)unused, (void)count;
    return (out[0] = kiln_matmul(in[0], in[1])) ? KILN_OK : kiln_last_error()->status;
}

KILN_DEVICE_TEST(a_capture_takes_and_gives_sharded_tensors, device) {
    kiln_jit *jit = kiln_jit_create(multiply, NULL, 1);
    for (int scale = 1; scale <= 3; scale++) {
        kiln_tensor *x = kiln_mul(counting(device, 4, 5), kiln_scalar_int(scale)), *product;
        kiln_tensor *inputs[] = {kiln_shard(x, mesh_with(device), 1), counting(device, 5, 2)};
        KILN_CHECK_OK(kiln_jit_call(jit, inputs, 2, &product));
        check_product(product, scale);
    }
    kiln_jit_free(jit);
}

KILN_TEST(shards_are_as_even_as_can_be) {
    kiln_device *mesh = kiln_device_get("interp:1,interp:2,interp:3");
    kiln_tensor *x = kiln_shard(counting(kiln_device_get("interp"), 4, 2), mesh, -2);
    KILN_CHECK_EQ(kiln_shard_axis(x), 0);
    for (int i = 0; i < 3; i++)
        KILN_CHECK_EQ(kiln_tensor_shape(kiln_shard_at(x, i)).dims[0], i ? 1 : 2);
    KILN_CHECK(!kiln_shard_at(x, 3));
    KILN_CHECK_ERROR(KILN_E_INDEX, "shard 3");
    KILN_CHECK(!kiln_shard(x, kiln_device_get("cpu,cpu"), 0));
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "repeated");
}

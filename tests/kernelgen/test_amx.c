/* Quantised products as a CPU with AMX makes them. Without one, they run on a model of it. */
#include "reference/literals.h"

#include "runtime/device.h"

#include <stdlib.h>

static kiln_device *cpu_with_amx(void) {
    kiln_device *device = kiln_test_device("cpu");
    if (device->target.has_amx || device->target.isa != KILN_ISA_AVX512) return device;
    device->target.has_amx = true;
    setenv("KILN_CC", "cc -include " KILN_SOURCE_DIR "/tests/codegen/cpu/amx_model.h", 1);
    return device;
}

/* Another library may have shaped the registers once, and count on that. */
static void check_callers_shapes(kiln_tensor *product) {
#ifdef __x86_64__
    const unsigned char shapes[64] = {1, [16] = 32, [48] = 8};
    unsigned char afterwards[64];
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
    kiln_status status = kiln_realize(product);
    __asm__ volatile("sttilecfg %0; tilerelease" : "=m"(afterwards));
    KILN_CHECK_OK(status);
    KILN_CHECK_BYTES(afterwards, shapes, sizeof shapes);
#else
    (void)product;
#endif
}

/* Activations up to 256 are exact in bfloat16, and would not be in int8. */
KILN_TEST(many_tokens_are_multiplied_in_bfloat16) {
    static const int sizes[][3] = {{32, 16, 32}, {33, 136, 2336}, {150, 75, 576}};
    bool is_real = kiln_test_device("cpu")->target.has_amx;
    kiln_device *device = cpu_with_amx();
    int largest = device->target.has_amx ? 256 : 127;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        ref_array *x = ref_codes(sizes[i][0], sizes[i][2], largest, largest),
                  *w = ref_codes(sizes[i][1], sizes[i][2], i % 2 ? 127 : 7, i % 2 ? 127 : -8);
        kiln_tensor *given = ref_upload(device, x),
                    *q = kiln_quantize(ref_upload(device, w), i % 2 ? "q8_0" : "q4_0");
        ref_array *wanted = ref_matmul(x, ref_permute(w, (int64_t[]){1, 0}), KILN_AUTO);
        kiln_tensor *product = kiln_matmul(given, kiln_swap_axes(q, 0, 1));
        if (is_real) check_callers_shapes(product);
        REF_CHECK(product, wanted);
        REF_CHECK(kiln_matmul(q, kiln_swap_axes(given, 0, 1)),
                  ref_permute(wanted, (int64_t[]){1, 0}));
    }
}

/* Reflection of shaders, and the features that kernels need, without a GPU. */
#include "support/check.h"

#include "ir/text_form.h"
#include "runtime/compile.h"
#include "shader/shader.h"

#include <string.h>

static kiln_status inspect_cuda(const char *source, kiln_interface *interface) {
    kiln_test_need_nvrtc();
    kiln_target target;
    KILN_CHECK_OK(kiln_target_named("sm_80", &target));
    kiln_text binary = {0};
    kiln_status status = kiln_cuda_inspect(&target, source, &binary, interface);
    kiln_text_free(&binary);
    return status;
}

KILN_TEST(the_arguments_of_a_cuda_kernel_are_found) {
    static const char source[] =
        "typedef unsigned short count;\nextern \"C\" __global__ void other(int2 pair) {}\n"
        "__global__ void scale(const float4 *__restrict__ x, count n, float *y, double by) { *y = "
        "x->x * by; }";
    kiln_interface found = {"scale"};
    KILN_CHECK_OK(inspect_cuda(source, &found));
    KILN_CHECK_TEXT(found.entry, "_Z5scalePK6float4tPfd");
    KILN_CHECK_EQ(found.param_count, 4);
    KILN_CHECK(found.params[0].is_buffer && !found.params[0].written && found.params[2].written);
    KILN_CHECK(found.params[1].dtype == KILN_U16 && found.params[3].dtype == KILN_F64);
    inspect_cuda(source, &(kiln_interface){0});
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "there are several");
    inspect_cuda(source, &(kiln_interface){"other"});
    KILN_CHECK_ERROR(KILN_E_TYPE, "other: argument 0");
}

KILN_TEST(a_gpu_newer_than_nvrtc_gets_ptx_and_the_same_arguments) {
    kiln_test_need_nvrtc();
    kiln_target target;
    KILN_CHECK_OK(kiln_target_named("sm_90", &target));
    target.uses_ptx = true;
    kiln_text ptx = {0};
    kiln_interface found = {0};
    KILN_CHECK_OK(kiln_cuda_inspect(&target, "__global__ void fill(int *x, int n) { *x = n; }",
                                    &ptx, &found));
    KILN_CHECK_CONTAINS(ptx.chars, ".target sm_90\n");
    KILN_CHECK_CONTAINS(ptx.chars, found.entry);
    KILN_CHECK(found.param_count == 2 && found.params[0].written);
    kiln_text_free(&ptx);
}

static kiln_status compile_for(const kiln_target *target, const char *text) {
    kiln_ir *ir = kiln_ir_parse(text);
    KILN_CHECK(ir);
    kiln_lowered lowered;
    kiln_text binary = {0};
    kiln_status status = kiln_lower(ir, target, &lowered);
    if (status == KILN_OK)
        status = kiln_compile_source(target, ir->name, lowered.source.chars, &binary);
    kiln_text_free(&binary);
    kiln_text_free(&lowered.source);
    kiln_ir_free(ir);
    return status;
}

KILN_TEST(a_device_without_features_computes_halves_and_refuses_doubles) {
    kiln_target bare;
    KILN_CHECK_OK(kiln_target_named("vulkan", &bare));
    bare.features = 0;
    KILN_CHECK_OK(compile_for(&bare, "kernel twice\ninput f16 x\noutput f16 y\n%i = axis(9)\n"
                                     "store(y, %i, true, cast.f16(exp(cast.f32(load(x, %i)))))"));
    compile_for(&bare, "kernel copy\ninput f64 x\noutput f64 y\nstore(y, 0, true, load(x, 0))");
    KILN_CHECK_ERROR(KILN_E_UNAVAILABLE, "kernel copy needs float64, which the device lacks");
}

/* Products whose operands are aligned, as a GPU's fastest paths need. */
#include "support/ir_cases.h"

#include "base/integers.h"
#include "ir/text_form.h"
#include "runtime/compile.h"

#include <string.h>

typedef struct product {
    const char *type;
    int rows, columns, k_size, warps;
    const char *form; /* n or t for each operand */
    int precision;
} product;

static const char *product_text(product p) {
    return kiln_test_format(
        "kernel product\nhint warps %d\ninput %s a multiple_of 16\ninput %s b multiple_of "
        "16\noutput f32 c multiple_of 16\n"
        "scalar i32 m multiple_of 8\nscalar i32 n multiple_of 8\nscalar i32 k multiple_of 8\n"
        "%%r0 = program_id(0) * %d\n%%c0 = program_id(1) * %d\n"
        "%%ra = axis(%d, m - %%r0)\n%%ca = axis(%d, n - %%c0)\n"
        "%%r = %%r0 + %%ra\n%%c = %%c0 + %%ca\n%%sum = var.f32(0.0, %%ra, %%ca)\n"
        "%%iteration = loop(div(k + %d - 1, %d))\n%%k0 = %%iteration * %d\n"
        "%%ka = axis(%d, k - %%k0)\n%%k = %%k0 + %%ka\ndot%s(%%sum, load(a, %s), load(b, %s), "
        "%%ka)\nend\n"
        "store(c, %%r * n + %%c, true, read(%%sum))",
        p.warps, p.type, p.type, p.rows, p.columns, p.rows, p.columns, p.k_size, p.k_size, p.k_size,
        p.k_size, p.precision ? ".tf32" : "", p.form[0] == 'n' ? "%r * k + %k" : "%k * m + %r",
        p.form[1] == 'n' ? "%k * n + %c" : "%c * k + %k");
}

static void check_product(product p) {
    kiln_ir_case test = {.ir = product_text(p)};
    const int shapes[][3] = {{p.rows + 24, p.columns + 8, 7 * p.k_size + 8}, {8, 16, 8}, {8, 8, 0}};
    for (size_t i = 0; i < KILN_LENGTH(shapes); i++) {
        int m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        test.launches[i] = (kiln_case_launch){{2, 2}, {kiln_most(8, m * k), k * n, m * n, m, n, k}};
    }
    kiln_check_ir_case(&test, KILN_ON_HOST);
}

KILN_TEST(half_products_in_every_form) {
    check_product((product){"f16", 128, 256, 64, 8, "nn"});
    check_product((product){"bf16", 128, 64, 32, 4, "nt"});
    check_product((product){"f16", 64, 128, 16, 8, "tn"});
    check_product((product){"bf16", 64, 16, 128, 4, "tt"});
    check_product((product){"f16", 32, 32, 32, 4, "nt"});
    check_product((product){"f16", 16, 64, 16, 8, "tn"});
    check_product((product){"f16", 96, 48, 48, 4, "nn"});
}

KILN_TEST(float_products_in_every_form) {
    check_product((product){"f32", 128, 128, 8, 8, "nn"});
    check_product((product){"f32", 128, 64, 16, 2, "nt"});
    check_product((product){"f32", 64, 32, 16, 4, "nt"});
    check_product((product){"f32", 16, 64, 32, 4, "tn"});
    check_product((product){"f32", 40, 24, 24, 2, "tt"});
    check_product((product){"f32", 64, 64, 16, 4, "nn", KILN_PRECISION_TF32});
    check_product((product){"f32", 32, 16, 32, 4, "tt", KILN_PRECISION_TF32});
}

/* The scores stay in registers between the two products. */
#define ATTENTION(rows)                                                                            \
    "kernel attend\ninput f16 x multiple_of 16\noutput f32 y multiple_of 16\nscalar i32 "          \
    "iterations\n"                                                                                 \
    "%m = axis(" #rows ")\n%d = axis(32)\n%e = axis(32)\n%n = axis(64)\n"                          \
    "%out = var.f32(0.0, %m, %e)\n"                                                                \
    "%iteration = loop(iterations)\n%scores = var.f32(0.0, %m, %n)\n%key = (%iteration * 64 + "    \
    "%n) * 32\n"                                                                                   \
    "dot(%scores, load(x, (%m + program_id(0)) * 32 + %d), load(x, %key + %d), %d)\n"              \
    "%s = read(%scores)\n%top = var.f32(-inf, %m)\nreduce.max(%top, %s, %n)\n"                     \
    "write(%out, read(%out) * 2.0)\n"                                                              \
    "dot(%out, cast.f16(%s - read(%top)), load(x, %key + %e), %n)\nend\n"                          \
    "store(y, (program_id(0) * " #rows " + %m) * 32 + %e, true, read(%out))"
static const char attention[] = ATTENTION(128);

/* Without CUDA's matrix instructions they pass through shared memory, which has room for fewer. */
KILN_TEST(one_product_feeds_the_next) {
    kiln_ir_case test = {strcmp(kiln_case_device(), "cuda") == 0 ? attention : ATTENTION(64),
                         {{{2}, {5 * 64 * 32, 2 * 128 * 32, 5}}}};
    kiln_check_ir_case(&test, KILN_ON_HOST);
}

/* Compiles for a GPU that need not be there, and looks for what the kernel should call. */
static void check_route(const char *text, const char *target, const char *call) {
    kiln_test_need_nvrtc();
    kiln_ir *ir = kiln_ir_parse(text);
    kiln_text source = {0}, binary = {0};
    kiln_status status = kiln_emit_stage(ir, target, KILN_EMIT_SOURCE, &source);
    if (status == KILN_OK) status = kiln_emit_stage(ir, target, KILN_EMIT_BINARY, &binary);
    bool calls = status == KILN_OK && strstr(strstr(source.chars, KILN_ENTRY_NAME), call);
    bool is_object = binary.length > 4 && memcmp(binary.chars, "\177ELF", 4) == 0;
    kiln_text_free(&source);
    kiln_text_free(&binary);
    kiln_ir_free(ir);
    KILN_CHECK_OK(status);
    KILN_CHECK(calls && is_object);
}

KILN_TEST(each_architecture_gets_its_best_instructions) {
    const char *half = product_text((product){"bf16", 128, 128, 64, 8, "nn"});
    const char *single = product_text((product){"f32", 128, 128, 16, 8, "tn"});
    check_route(half, "sm_90a", "kiln_tma_load");
    check_route(half, "sm_80", "KILN_MMA_BLOCK(bf16");
    check_route(product_text((product){"f16", 64, 64, 16, 4, "nn"}), "sm_75", "KILN_ADD_PRODUCTS");
    check_route(single, "sm_90a", "kiln_copy_16");
    check_route(single, "sm_80", "kiln_copy_16");
    /* K-major operands are copied as they are, but transposed for large blocks. */
    check_route(product_text((product){"f32", 64, 64, 16, 4, "nt"}), "sm_80", "kiln_copy_16");
    check_route(product_text((product){"f32", 128, 64, 16, 4, "nt"}), "sm_80", "shared_store_4");
    check_route(product_text((product){"f32", 64, 64, 32, 4, "nt", KILN_PRECISION_TF32}), "sm_80",
                "KILN_MMA_BLOCK(tf32");
    check_route(attention, "sm_90a", "kiln_fenced_fragment");
    check_route(attention, "sm_80", "KILN_MMA_BLOCK(f16");
}

KILN_TEST(a_product_too_large_for_shared_memory_says_so) {
    kiln_ir *ir = kiln_ir_parse(product_text((product){"f32", 128, 128, 256, 8, "nn"}));
    kiln_text source = {0};
    KILN_CHECK_EQ(kiln_emit_stage(ir, "sm_80", KILN_EMIT_SOURCE, &source), KILN_E_LIMIT);
    KILN_CHECK_ERROR(KILN_E_LIMIT, "bytes of shared memory, but the device has 166912");
    kiln_text_free(&source);
    kiln_ir_free(ir);
}

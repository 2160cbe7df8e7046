/* Accesses, variables, reductions, products and control flow, against the interpreter. */
#include "support/ir_cases.h"

#include "base/integers.h"
#include "codegen/codegen.h"
#include "ir/text_form.h"
#include "runtime/compile.h"

#include <string.h>

static unsigned host_and_another(void) {
    static unsigned iteration;
    return KILN_ON_HOST | 2u << iteration++ % 4;
}

KILN_TEST(lanes_past_a_bound_touch_no_memory) {
    static const char *const types[] = {"f32", "f64", "u8", "f16", "bool"};
    for (size_t i = 0; i < KILN_LENGTH(types); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format("kernel copy\ninput %s x\noutput %s y\nscalar i32 n\n"
                                   "%%first = program_id(0) * 100\n%%i = axis(100, n - %%first)\n"
                                   "store(y, %%first + %%i, true, load(x, %%first + %%i))",
                                   types[i], types[i]),
            .launches = {
                {{3}, {1, 1, 1}}, {{3}, {233, 233, 233}}, {{1}, {64, 64, 64}}, {{2}, {5, 5, -7}}}};
        kiln_check_ir_case(&test, i == 0 ? KILN_ON_ALL : host_and_another());
    }
}

/* The buffers end at a page, so their sizes decide which rows are aligned. */
KILN_TEST(streamed_stores_take_any_alignment_bound_and_mask) {
    static const char *const types[] = {"f32", "f64", "u8", "f16", "bool"};
    for (size_t i = 0; i < KILN_LENGTH(types); i++) {
        kiln_ir_case test = {
            .ir =
                kiln_test_format("kernel copy\nhint streams 1\ninput %s x\noutput %s y\n"
                                 "scalar i32 n\n%%r = axis(4)\n%%i = axis(128, n)\n"
                                 "%%at = %%r * n + %%i\nstore(y, %%at, %%at != 70, load(x, %%at))",
                                 types[i], types[i]),
            .launches = {{{1}, {512, 512, 128}}, {{1}, {404, 404, 101}}, {{1}, {448, 448, 104}}}};
        kiln_check_ir_case(&test, i == 0 ? KILN_ON_ALL : host_and_another());
    }
}

/* Each index is used to load and to store, over 9 rows of `n` lanes, and stays below 4000. */
KILN_TEST(every_kind_of_index_reaches_its_elements) {
    static const char *const indices[] = {
        "%r * 400 + %i * 2 + 721",
        "3999 - %r * 400 - %i",
        "%r + %i * 9",
        "%r * 400 + %i * s",
        "%r * 400 + index_div(%i, 4) * 16 + index_mod(%i, 4)",
        "%r * 400 + index_div(%i, 32) * 50 + index_mod(%i, 32)",
        "%r * 400 + index_div(%i + 3, 7) * 9 + index_mod(%i + 3, 7)",
        "%r * 400 + index_div(%i, 11) * 40 + index_mod(%i, 11) * 2",
        "%r * 400 + index_div(%i, s + 8) * 30 + index_mod(%i, s + 8)",
        "cast.i64(%r) * 400:i64 + cast.i64(%i) * cast.i64(s)",
        "index_mod(%r, 3) * 900 + index_div(%r, 3) * 300 + %i * 7 + cast.i32(load(x, %i))  + 3",
    };
    for (size_t i = 0; i < KILN_LENGTH(indices); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format("kernel move\ninput f32 x\noutput f32 y\noutput f32 z\n"
                                   "scalar i32 n\nscalar i32 s\n%%r = axis(9)\n%%i = axis(40, n)\n"
                                   "%%at = %s\n%%some = rem(%%i + %%r, 5) != 0\n"
                                   "store(y, %%r * 40 + %%i, true, load(x, %%at, %%some, 9.0))\n"
                                   "store(z, %%at, %%some, load(x, %%r * 40 + %%i))",
                                   indices[i]),
            .launches = {{{1}, {4000, 360, 4000, 40, 1}}, {{1}, {4000, 360, 4000, 21, 3}}}};
        kiln_check_ir_case(&test, host_and_another());
    }
}

/* As in a reflected padding. With a large `s`, the lanes that are tested wrap around. */
KILN_TEST(rows_are_partitioned_where_their_tests_change) {
    static const char *const tests[] = {"a <= %at & %at < b", "a < %at & %at <= b"};
    for (size_t i = 0; i < KILN_LENGTH(tests); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel pad\ninput f32 x\noutput f32 y\nscalar i32 n\nscalar i32 s\n"
                "scalar i32 a\nscalar i32 b\n%%r = axis(3)\n%%i = axis(512, n)\n"
                "%%at = %%i + s + %%r\n%%inside = %s\n"
                "store(y, %%r * n + %%i, true, load(x, %%i, %%inside, "
                "load(x, 511 - %%i, b <= %%at, 7.0)))",
                tests[i]),
            .launches = {{{1}, {512, 1536, 512, 0, 31, 480}},
                         {{1}, {512, 903, 301, -5, 3, 4}},
                         {{1}, {512, 1500, 500, INT32_MAX - 200, -9, INT32_MAX}},
                         {{1}, {512, 21, 7, 0, -100, 900}}}};
        kiln_check_ir_case(&test, host_and_another());
    }
}

KILN_TEST(patterns_of_nearby_lanes_are_shuffled) {
    kiln_ir_case test = {
        .ir = "kernel near\ninput f32 x\noutput f32 y\n%r = axis(3)\n%i = axis(32)\n"
              "store(y, %r * 32 + %i, true, load(x, %i * 2 + 1) + load(x, 63 - %i, %r == 1, 9.0) * "
              "load(x, index_div(%i, 4) + 56) - load(x, index_mod(%i, 4) + %r * 60, %r < 2))",
        .launches = {{{1}, {64, 96}}}};
    kiln_check_ir_case(&test, KILN_ON_ALL);
}

KILN_TEST(masked_lanes_may_lie_anywhere) {
    kiln_ir_case test = {
        .ir = "kernel far\ninput f32 x\noutput f32 y\nscalar i64 s\n%i = axis(37)\n"
              "%wide = cast.i64(%i)\n%odd = rem(%i, 2) == 1\n"
              "store(y, select(%odd, %wide, s), %odd, load(x, select(%odd, %wide, s), %odd, 5.0))\n"
              "store(y, 40 + %i, true, load(x, s, %i < 0, 2.0) + load(x, 35, %odd, 7.0))",
        .launches = {{{1}, {36, 77, (int64_t)1 << 40}}}};
    kiln_check_ir_case(&test, KILN_ON_ALL);
}

KILN_TEST(copies_transpose) {
    static const char *const types[] = {"f32", "f64", "u16", "bool"};
    for (size_t i = 0; i < KILN_LENGTH(types); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel transpose\ninput %s x\noutput %s y\nscalar i32 m\nscalar i32 n\n"
                "%%r = axis(50, m)\n%%c = axis(40, n)\n"
                "store(y, %%r * n + %%c, true, load(x, %%c * m + %%r))",
                types[i], types[i]),
            .launches = {{{1}, {2000, 2000, 50, 40}},
                         {{1}, {17 * 33, 17 * 33, 17, 33}},
                         {{1}, {3, 3, 3, 1}}}};
        kiln_check_ir_case(&test, i == 0 ? KILN_ON_ALL : host_and_another());
    }
}

KILN_TEST(reindex_slices_renames_and_reshapes) {
    kiln_ir_case test = {
        .ir = "kernel reindexes\ninput f32 x\noutput f32 y\nscalar i32 n\n"
              "%r = axis(20)\n%c = axis(20)\n%h = axis(7)\n%flat = axis(400)\n%e = axis(64, n)\n"
              "%v = var.f32(load(x, %r * 20 + %c), %r, %c)\n%t = read(%v)\n"
              "write(%v, reindex(reindex(reindex(%t, %r, rem(%c, 7)), %c, 19 - %r) + %t, %c, %c))\n"
              "%u = read(%v)\nstore(y, %r * 20 + %c, true, %u)\n"
              "store(y, 400 + %r * 7 + %h, true, reindex(%u, %c, %h + 13) - reindex(%t, %c, %h))\n"
              "store(y, 600 + %flat, true, reindex(reindex(%u, %r, div(%flat, 20)), %c, rem(%flat, "
              "20)))\n"
              "store(y, 1000, true, reindex(reindex(%u, %r, 3), %c, n))\n"
              "store(y, 1001 + %c, %c < n, reindex(load(x, 400 - n + %e), %e, %c))",
        .launches = {{{1}, {400, 1021, 5}}, {{1}, {400, 1021, 19}}}};
    kiln_check_ir_case(&test, KILN_ON_ALL);
}

KILN_TEST(reductions_run_along_either_axis) {
    static const struct {
        const char *type, *op, *value;
    } kinds[] = {
        {"f32", "add", "load(x, %r * n + %k) * load(x, %k)"},
        {"f32", "add", "load(x, %k * m + %r)"},
        {"f32", "max", "load(x, %r * n + %k) - 9.0"},
        {"f64", "min", "load(x, %k * m + %r) + 9"},
        {"i8", "mul", "load(x, %r * n + %k) | 1"},
        {"u64", "max", "load(x, %r * n + %k)"},
        {"i32", "add", "load(x, %r)"},
        {"f32", "add", "load(x, %r * 4 + index_div(%k, 4) * 16 + index_mod(%k, 4), %k + 9 < m)"},
    };
    for (size_t i = 0; i < KILN_LENGTH(kinds); i++) {
        const char *type = kinds[i].type;
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel reduce\ninput %s x\noutput %s y\nscalar i32 m\nscalar i32 n\n"
                "%%r = axis(40, m)\n%%k = axis(200, n)\n"
                "%%v = var.%s(load(x, %%r), %%r)\nreduce.%s(%%v, %s, %%k)\n"
                "%%rows = read(%%v)\nstore(y, %%r, true, %%rows)\n"
                "%%all = var.%s(1:%s)\nreduce.%s(%%all, %%rows, %%r)\n"
                "store(y, m, true, read(%%all))",
                type, type, type, kinds[i].op, kinds[i].value, type, type, kinds[i].op),
            .launches = {
                {{1}, {8000, 41, 40, 200}}, {{1}, {19 * 83, 20, 19, 83}}, {{1}, {3, 4, 3, 0}}}};
        kiln_check_ir_case(&test, host_and_another());
    }
}

KILN_TEST(scans_run_along_either_axis_from_their_variable) {
    static const struct {
        const char *type, *op, *index;
    } kinds[] = {
        {"f32", "add", "%r * n + %k"},
        {"i64", "add", "%k * m + %r"},
        {"f64", "max", "%r * n + %k"},
        {"i8", "mul", "%k * m + %r"},
    };
    for (size_t i = 0; i < KILN_LENGTH(kinds); i++) {
        const char *type = kinds[i].type, *op = kinds[i].op;
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel scan\ninput %s x\noutput %s y\noutput %s z\nscalar i32 m\nscalar i32 n\n"
                "%%r = axis(%d, m)\n%%k = axis(%d, n)\n%%at = %s\n%%v = var.%s(load(x, %%r), %%r)\n"
                "%%lines = scan.%s(%%v, load(x, %%at), %%k)\nstore(y, %%at, true, %%lines)\n"
                "%%all = var.%s(1:%s)\n%%ends = read(%%v)\n%%down = scan.%s(%%all, %%ends, %%r)\n"
                "store(z, %%r, true, %%down)\nstore(z, m, true, read(%%all))",
                type, type, type, i % 3 ? 12 : 16, i < 2 ? 256 : 200, kinds[i].index, type, op,
                type, type, op),
            .launches = {{{1}, {2400, 2400, 13, 12, 200}},
                         {{1}, {7 * 83, 7 * 83, 8, 7, 83}},
                         {{1}, {3, 1, 4, 3, 0}}}};
        kiln_check_ir_case(&test, i ? host_and_another() : KILN_ON_ALL);
    }
}

/* With a bound and without, since that decides how many vectors go side by side. */
KILN_TEST(wide_bands_reduce_each_column_once) {
    static const char *const axes[] = {"axis(512, n)", "axis(101)", "axis(160)"};
    for (size_t i = 0; i < KILN_LENGTH(axes); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel reduce\ninput f32 x\noutput f32 y\nscalar i32 n\n"
                "%%b = axis(2)\n%%k = axis(19)\n%%i = %s\n"
                "%%v = var.f32(1.0, %%b, %%i)\n"
                "reduce.add(%%v, load(x, (%%b * 19 + %%k) * n + %%i, %%k != 3), %%k)\n"
                "store(y, %%b * n + %%i, true, read(%%v))",
                axes[i]),
            .launches = {{{1}, {38 * 300, 600, 300}}, {{1}, {38 * 160, 320, 160}}}};
        kiln_check_ir_case(&test, host_and_another());
    }
}

KILN_TEST(softmax_computes_each_exponential_once) {
    kiln_ir_case test = {
        .ir = "kernel softmax\ninput f32 x\noutput f32 y\nscalar i32 n\n"
              "%k = axis(300, n)\n%at = program_id(0) * n + %k\n%x = load(x, %at)\n"
              "%top = var.f32(-inf)\nreduce.max(%top, %x, %k)\n"
              "%e = exp(%x - read(%top))\n%sum = var.f32(0.0)\nreduce.add(%sum, %e, %k)\n"
              "store(y, %at, true, div(%e, read(%sum)))",
        .launches = {{{4}, {4 * 277, 4 * 277, 277}}},
        .ulps = 40};
    kiln_check_ir_case(&test, host_and_another());

    kiln_ir *ir = kiln_ir_parse(test.ir);
    kiln_target target;
    kiln_lowered lowered;
    KILN_CHECK_OK(kiln_target_named("avx512", &target));
    KILN_CHECK_OK(kiln_lower_cpu(ir, &target, &lowered));
    const char *store = strstr(strstr(lowered.source.chars, KILN_ENTRY_NAME), "buffer_1 +");
    KILN_CHECK(store && !strstr(store, "exp_f32"));
    kiln_text_free(&lowered.source);
    kiln_ir_free(ir);
}

static void check_product(const char *from, const char *to, const char *sizes[3], const char *a,
                          const char *b, unsigned variants) {
    kiln_ir_case test = {
        .ir = kiln_test_format(
            "kernel product\ninput %s a\ninput %s b\noutput %s c\n"
            "scalar i32 m\nscalar i32 n\nscalar i32 k\n"
            "%%r0 = program_id(0) * %s\n%%c0 = program_id(1) * %s\n"
            "%%ra = axis(%s, m - %%r0)\n%%ca = axis(%s, n - %%c0)\n"
            "%%r = %%r0 + %%ra\n%%c = %%c0 + %%ca\n%%sum = var.%s(0:%s, %%ra, %%ca)\n"
            "%%iteration = loop(div(k + %s - 1, %s))\n%%k0 = %%iteration * %s\n"
            "%%ka = axis(%s, k - %%k0)\n%%k = %%k0 + %%ka\ndot(%%sum, %s, %s, %%ka)\nend\n"
            "store(c, %%r * n + %%c, true, read(%%sum))",
            from, from, to, sizes[0], sizes[1], sizes[0], sizes[1], to, to, sizes[2], sizes[2],
            sizes[2], sizes[2], a, b)};
    test.wild = to[0] == 'i'; /* sums that wrap are the same in any order */
    static const int shapes[][3] = {{61, 131, 75}, {70, 32, 20}, {1, 1, 1}, {5, 47, 33}, {4, 3, 0}};
    for (size_t i = 0; i < KILN_LENGTH(shapes); i++) {
        int m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        test.launches[i] = (kiln_case_launch){{4, 5}, {kiln_most(1, m * k), k * n, m * n, m, n, k}};
    }
    kiln_check_ir_case(&test, variants);
}

KILN_TEST(products_take_operands_in_any_layout) {
    const char *large[] = {"44", "80", "40"}, *small[] = {"20", "32", "32"};
    const char *a = "load(a, %r * k + %k)", *a_transposed = "load(a, %k * m + %r)";
    const char *b = "load(b, %k * n + %c)", *b_transposed = "load(b, %c * k + %k)";
    check_product("f32", "f32", large, a, b, KILN_ON_ALL);
    check_product("f32", "f32", large, b_transposed, a_transposed, KILN_ON_ALL);
    check_product("f32", "f32", small, a, b, host_and_another());
    check_product("f16", "f32", large, a, b_transposed, host_and_another());
    check_product("bf16", "f32", small, a_transposed, b, host_and_another());
    check_product("f64", "f64", large, a, b_transposed, host_and_another());
    check_product("i64", "i64", small, a, b, host_and_another());
    check_product("f32", "f32", small, "2.0", "load(b, %k)", host_and_another());
}

KILN_TEST(narrow_operands_are_multiplied_in_groups) {
    const char *large[] = {"44", "80", "70"}, *odd[] = {"20", "35", "27"};
    const char *a = "load(a, %r * k + %k)", *a_transposed = "load(a, %k * m + %r)";
    const char *b = "load(b, %k * n + %c)", *b_transposed = "load(b, %c * k + %k)";
    const char *a_masked = "load(a, %r * k + %k, %r != %k)",
               *b_masked = "load(b, %c * k + %k, %c != %k)";
    const char *window = "load(b, %c + index_div(%k, 9) * n + index_mod(%k, 3) - 1, "
                         "1 <= index_mod(%c, 10) + index_mod(%k, 3) & %c + index_mod(%k, 3) <= n)";
    unsigned each = KILN_ON_HOST | KILN_ON_NEON | KILN_ON_AMX_MODEL;
    check_product("i8", "i32", large, a, b, KILN_ON_ALL | each);
    check_product("u8", "i32", odd, a_transposed, b_transposed, each);
    check_product("i16", "i32", odd, a, b_transposed, KILN_ON_HOST | KILN_ON_AVX2);
    check_product("u16", "i32", odd, a, b, KILN_ON_HOST);
    check_product("i8", "i32", odd, "cast.i32(cast.u8(load(a, %r * k + %k)))",
                  "cast.i32(load(b, %k * n + %c))", each);
    check_product("i8", "i32", odd, "cast.i32(load(a, %r * k + %k))",
                  "cast.i32(cast.u8(load(b, %c * k + %k)))", each);
    check_product("bf16", "f32", large, a, b_transposed, each | KILN_ON_CLANG);
    check_product("bf16", "f32", odd, a_masked, b_masked, each);
    check_product("bf16", "f32", odd, a_transposed, window, each);
}

KILN_TEST(words_of_packed_weights_are_read_in_place) {
    static const struct {
        const char *type, *sums;
        int word;
    } kinds[] = {{"i8", "i32", 4}, {"bf16", "f32", 2}};
    for (size_t i = 0; i < KILN_LENGTH(kinds); i++) {
        const char *type = kinds[i].type, *sums = kinds[i].sums;
        int word = kinds[i].word;
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel panels\nhint panels %d\nhint vector_columns 1\ninput %s a\ninput %s b\n"
                "output %s c\nscalar i32 m\n%%r = axis(40, m)\n%%c = axis(48)\n"
                "%%sum = var.%s(0:%s, %%r, %%c)\n%%tile = loop(2)\n%%ka = axis(64)\n"
                "%%k = %%tile * 64 + %%ka\ndot(%%sum, load(a, %%r * 128 + %%k), "
                "load(b, (index_div(%%k, %d) * 48 + %%c) * %d + index_mod(%%k, %d)), %%ka)\nend\n"
                "store(c, %%r * 48 + %%c, true, read(%%sum))",
                word, type, type, sums, sums, sums, word, word, word),
            .launches = {{{1}, {37 * 128, 128 * 48, 37 * 48, 37}},
                         {{1}, {3 * 128, 128 * 48, 3 * 48, 3}}},
            .wild = word == 4};
        kiln_check_ir_case(&test, KILN_ON_HOST | KILN_ON_NEON | KILN_ON_AMX_MODEL);
    }
}

KILN_TEST(masked_lanes_within_two_vectors_are_shuffled) {
    static const char *const types[] = {"f32", "u8", "f64"};
    for (size_t i = 0; i < KILN_LENGTH(types); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel spread\ninput %s x\noutput %s y\nscalar i32 n\n%%i = axis(64, n)\n"
                "store(y, %%i * 2 + 1, %%i != 5, load(x, index_div(%%i, 2), %%i != 2))",
                types[i], types[i]),
            .launches = {{{1}, {19, 74, 37}}, {{1}, {32, 128, 64}}, {{1}, {1, 2, 1}}},
            .wild = true};
        kiln_check_ir_case(&test, KILN_ON_HOST);
    }
}

KILN_TEST(each_cpu_gets_its_instruction_for_narrow_products) {
    static const struct {
        const char *target, *type;
        int extensions; /* 1 for dot products, and 2 for AMX too */
        const char *call;
    } routes[] = {{"avx2", "i8", 0, "add_pairs"},
                  {"avx2", "i8", 1, "add_mixed_quads"},
                  {"avx512", "i8", 1, "add_mixed_quads"},
                  {"avx512", "bf16", 1, "add_bf16_pairs"},
                  {"avx512", "i8", 2, "tdpbssd"},
                  {"avx512", "bf16", 2, "tdpbf16ps"},
                  {"neon", "i8", 1, "add_signed_quads"},
                  {"neon", "bf16", 1, "add_bf16_pairs"},
                  {"neon", "i8", 0, "add_i32"}};
    for (size_t i = 0; i < KILN_LENGTH(routes); i++) {
        bool is_integer = routes[i].type[0] == 'i';
        const char *sums = is_integer ? "i32" : "f32";
        kiln_ir *ir = kiln_ir_parse(kiln_test_format(
            "kernel narrow\ninput %s x\noutput %s y\n%%r = axis(32)\n%%c = axis(32)\n"
            "%%k = axis(16)\n%%sum = var.%s(0:%s, %%r, %%c)\n"
            "dot(%%sum, load(x, %%r * 16 + %%k), load(x, %%k * 32 + %%c), %%k)\n"
            "store(y, %%r * 32 + %%c, true, read(%%sum))",
            routes[i].type, sums, sums, sums));
        kiln_target target;
        kiln_lowered lowered = {0};
        kiln_text binary = {0};
        KILN_CHECK_OK(kiln_target_named(routes[i].target, &target));
        target.has_dot_products = routes[i].extensions;
        target.has_bf16_products = !is_integer;
        target.has_amx = routes[i].extensions == 2;
        KILN_CHECK_OK(kiln_lower_cpu(ir, &target, &lowered));
        KILN_CHECK(strstr(lowered.source.chars + lowered.prelude_bytes, routes[i].call));
        KILN_CHECK_OK(kiln_compile_source(&target, ir->name, lowered.source.chars, &binary));
        kiln_text_free(&binary);
        kiln_text_free(&lowered.source);
        kiln_ir_free(ir);
    }
}

KILN_TEST(sliding_windows_are_reduced_in_strips) {
    static const struct {
        const char *rows, *op, *position, *factor;
    } kinds[] = {
        {"axis(19)", "add", "%r + %k - 1", " * load(x, (%step * 3 + %k) * n + %c)"},
        {"axis(19, m)", "add", "%r * 2 + %k - 1", " * load(x, %k * n + %c)"},
        {"axis(19, m)", "max", "%r + %k * 2 - 2", ""},
        {"axis(19)", "add", "20 - %r - %k", " * load(x, %r + %k)"},
    };
    for (size_t i = 0; i < KILN_LENGTH(kinds); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel slide\ninput f32 x\noutput f32 y\nscalar i32 m\nscalar i32 n\n"
                "%%r = %s\n%%c = axis(40, n)\n%%v = var.f32(1.0, %%r, %%c)\n"
                "%%step = loop(3)\n%%k = axis(3)\n%%at = %s\n"
                "reduce.%s(%%v, load(x, ((%%step - 1) * m + %%at) * n + %%c, "
                "1 <= %%step & 0 <= %%at & %%at < m)%s, %%k)\nend\n"
                "store(y, %%r * n + %%c, true, read(%%v))",
                kinds[i].rows, kinds[i].position, kinds[i].op, kinds[i].factor),
            .launches = {{{1}, {2 * 19 * 37, 19 * 37, 19, 37}},
                         {{1}, {2 * 9 * 16, 19 * 16, 9, 16}},
                         {{1}, {2 * 5 * 3, 19 * 3, 5, 3}}}};
        kiln_check_ir_case(&test, i ? host_and_another() : KILN_ON_ALL);
    }
}

KILN_TEST(products_gather_padded_windows) {
    const char *sizes[] = {"24", "48", "36"};
    const char *window = "load(b, %c + index_div(%k, 9) * n + index_mod(%k, 3) - 1, "
                         "1 <= index_mod(%c, 10) + index_mod(%k, 3) & %c + index_mod(%k, 3) <= n)";
    const char *strided = "load(a, index_div(%r, 6) * 20 + index_mod(%r, 6) * 2 + "
                          "index_div(%k, 5) * 7 + index_mod(%k, 5), %r + %k < k & 9 < m)";
    check_product("f32", "f32", sizes, "load(a, %r * k + %k)", window, KILN_ON_ALL);
    check_product("f32", "f32", sizes, strided, "load(b, %k * n + %c)", host_and_another());
}

KILN_TEST(sums_may_be_rescaled_between_products) {
    kiln_ir_case test = {
        .ir = "kernel attend\ninput f32 x\noutput f32 y\n"
              "%m = axis(10)\n%d = axis(24)\n%n = axis(18)\n%out = var.f32(0.0, %m, %d)\n"
              "%iteration = loop(3)\n%scores = var.f32(0.0, %m, %n)\n"
              "dot(%scores, load(x, %m * 24 + %d), load(x, (%iteration * 18 + %n) * 24 + %d), %d)\n"
              "%s = read(%scores)\n%top = var.f32(-inf, %m)\nreduce.max(%top, %s, %n)\n"
              "write(%out, read(%out) * 2.0)\n"
              "dot(%out, %s - read(%top), load(x, %n * 24 + %d + program_id(0)), %n)\nend\n"
              "store(y, program_id(0) * 240 + %d * 10 + %m, true, read(%out))",
        .launches = {{{4}, {54 * 24, 960}}}};
    kiln_check_ir_case(&test, KILN_ON_ALL);
}

KILN_TEST(control_flow_and_variables_keep_their_order) {
    kiln_ir_case test = {
        .ir = "kernel flow\noutput i32 y\n%i = axis(19)\n%at = program_id(1) * 19 + %i\n"
              "%a = var.i32(fetch(y, %at), %i)\n%b = var.i32(1, %i)\n%count = "
              "var.i32(program_id(1))\n"
              "%iteration = loop\n%was = read(%count)\nwrite(%count, %was + 1)\n"
              "if(%was == 2)\ncontinue\nelse\n%old = read(%a)\nwrite(%a, %old + read(%b))\n"
              "write(%b, %old)\nend\nif(8 < read(%count))\nbreak\nend\n"
              "store(y, %at, true, fetch(y, %at) + read(%a) * %iteration)\nend\n"
              "if(program_id(1) == program_count(1) - 2)\nreturn\nend\n"
              "store(y, %at, 0 < read(%b), fetch(y, program_id(1) * 19 + 18 - %i))",
        .launches = {{{1, 5}, {95}}}};
    kiln_check_ir_case(&test, KILN_ON_ALL);
}

KILN_TEST(atomics_give_the_old_element) {
    kiln_ir_case test = {
        .ir =
            "kernel atomics\noutput f32 sums\noutput i32 lock\noutput f16 halves\noutput f32 olds\n"
            "%i = axis(21)\n%held = cas(lock, 0, fetch(lock, 0), program_id(0))\n"
            "%old = atomic.add(sums, rem(%i, 4), %i != 3, cast.f32(%i + %held))\n"
            "store(olds, program_id(0) * 21 + %i, true, %old)\n"
            "atomic.max(halves, %i, true, cast.f16(%i - 9))\n"
            "atomic.min(lock, 2, true, atomic(lock, 1, true, 0 - program_id(0)) + cas(lock, 3, 99, "
            "5))",
        .launches = {{{6}, {4, 4, 21, 126}}},
        .is_sequential = true};
    kiln_check_ir_case(&test, KILN_ON_HOST | KILN_ON_NEON | KILN_ON_CLANG);
}

KILN_TEST(atomics_and_locks_lose_no_update) {
    kiln_ir_case test = {
        .ir = "kernel tally\noutput f32 sums\noutput i32 lock\noutput bf16 tops\noutput i64 olds\n"
              "output u8 bytes\n%i = axis(21)\n%own = program_id(0) * 21 + %i\n"
              "atomic.add(sums, rem(%i, 4), %i != 3, cast.f32(%i))\n"
              "atomic.max(tops, %i, true, cast.bf16(%i - program_id(0)))\n"
              "atomic.add(bytes, rem(%i, 8), true, 7:u8)\n"
              "%old = atomic(olds, %own, true, 5:i64)\n"
              "store(olds, %own, true, %old + fetch(olds, %own))\n"
              "%iteration = loop\nif(atomic(lock, 0, true, 99) != 99)\nbreak\nend\nend\n"
              "store(lock, 1 + %i, true, fetch(lock, 1 + %i) + %own)\natomic(lock, 0, true, 0)",
        .launches = {{{40}, {4, 22, 21, 840, 8}}}};
    kiln_check_ir_case(&test, KILN_ON_HOST);
}

KILN_TEST(tiles_too_large_are_refused) {
    kiln_ir *ir = kiln_ir_parse("kernel huge\n%r = axis(20000)\n%c = axis(20000)\n"
                                "%v = var.f32(1.0, %r, %c)");
    kiln_target target;
    kiln_lowered lowered;
    KILN_CHECK_OK(kiln_target_named("avx2", &target));
    KILN_CHECK_EQ(kiln_lower_cpu(ir, &target, &lowered), KILN_E_LIMIT);
    KILN_CHECK_ERROR(KILN_E_LIMIT, "need at least 1526 MiB, and a CPU thread has 256 MiB");
    kiln_ir_free(ir);
}

/* The mask tells a lowering how large the unsigned bytes can be, and so which instructions cannot
 * overflow. Wide results give the kernel lanes of 64 bits. */
KILN_TEST(chains_of_byte_products_are_exact) {
    static const char *const levels[] = {
        "%w & 252645135:u32", "%w & 2139062143:u32", "%w",
        "lookup4(8532741130419509249:u64, 17427247381893254529:u64, %w & 252645135:u32)"};
    for (size_t i = 0; i < KILN_LENGTH(levels); i++) {
        kiln_ir_case test = {
            .ir = kiln_test_format(
                "kernel chains\ninput u32 w\ninput u32 x\noutput %s y\nscalar i32 n\n"
                "%%t = axis(8, n)\n%%r = axis(32)\n%%k = axis(3)\n%%w = load(w, %%k * 32 + %%r)\n"
                "%%a = %s\n%%b = load(x, %%t * 3 + %%k)\n%%v = var.u32(0:u32, %%t, %%r)\n"
                "reduce.add(%%v, dot4(%%a, %%b, dot4(%%a, %%b * 77:u32, dot4(%%a, %%b, %%w))), "
                "%%k)\n"
                "store(y, %%t * 32 + %%r, true, cast.%s(read(%%v)))",
                i == 1 ? "u64" : "u32", levels[i], i == 1 ? "u64" : "u32"),
            .launches = {{{1}, {96, 21, 224, 7}}, {{1}, {96, 3, 32, 1}}},
            .wild = true};
        kiln_check_ir_case(&test, KILN_ON_ALL);
    }
}

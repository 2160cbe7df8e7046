/* Every elementwise op on every type, as vectors and as scalars, on values of every kind. */
#include "support/ir_cases.h"

#include "ir/ir.h"

#include <string.h>

/* Each kernel has the inputs a, b and c, and the output `out`, with a row for each expression. */
static void check_expressions(kiln_dtype from, kiln_dtype to, const char *const *expressions,
                              int count, kiln_ir_case test, unsigned variants) {
    enum { SCALARS = 200, TILE = 251 };
    int lanes = test.ulps ? 20011 : 2003;
    const char *type = kiln_dtype_short_name(from), *stores = "";
    for (int row = 0; row < count; row++)
        stores = kiln_test_format("%sstore(out, %%at + %d, true, %s)\n", stores,
                                  row * (lanes + SCALARS), expressions[row]);
    const char *body =
        kiln_test_format("%%a = load(a, %%i)\n%%b = load(b, %%i)\n%%c = load(c, %%i)\n%s", stores);
    const char *header =
        kiln_test_format("kernel ops\ninput %s a\ninput %s b\ninput %s c\noutput %s out\n", type,
                         type, type, kiln_dtype_short_name(to));
    test.wild = true;
    test.launches[0] =
        (kiln_case_launch){{lanes / TILE + 1}, {lanes, lanes, lanes, count * (lanes + SCALARS)}};
    test.ir = kiln_test_format("%s%%first = program_id(0) * %d\n%%i = %%first + axis(%d, %d - "
                               "%%first)\n%%at = %%i + 0\n%s",
                               header, TILE, TILE, lanes, body);
    kiln_check_ir_case(&test, variants);
    test.launches[0].grid[0] = 1;
    test.ir = kiln_test_format("%s%%i = loop(%d)\n%%at = %%i + %d\n%send\n", header, SCALARS, lanes,
                               body);
    kiln_check_ir_case(&test, KILN_ON_HOST);
}

static const char *expression_of(kiln_op op, kiln_dtype type) {
    static const char *const operands[] = {"", "%a", "%a, %b", "%a, %b, %c"};
    const char *call = kiln_test_format("%s(%s)", kiln_ops[op].name, operands[kiln_ops[op].arity]);
    if (kiln_ops[op].flags & KILN_COMPARES) return kiln_test_format("select(%s, %%b, %%c)", call);
    /* Of two zeros, either may be the greater. */
    if (kiln_dtype_is_float(type) && (op == KILN_OP_MAX || op == KILN_OP_MIN))
        return kiln_test_format("%s + 0", call);
    return call;
}

static void check_ops(kiln_dtype type, bool costly, int ulps, unsigned variants) {
    const char *expressions[KILN_OP_COUNT];
    int count = 0;
    unsigned family = kiln_dtype_is_float(type) ? KILN_ON_FLOATS : KILN_ON_INTEGERS;
    for (kiln_op op = KILN_OP_NEG; op < KILN_OP_LOAD; op++) {
        bool is_apart = op == KILN_OP_SELECT || op == KILN_OP_FMA || op == KILN_OP_INDEX_DIV ||
                        op == KILN_OP_INDEX_MOD;
        bool is_costly = family == KILN_ON_FLOATS && kiln_ops[op].flags & KILN_COSTLY;
        if (kiln_ops[op].flags & family && !is_apart && is_costly == costly)
            expressions[count++] = expression_of(op, type);
    }
    if (!costly) {
        expressions[count++] = "div(%a, 7) + rem(%a, 5)";
        expressions[count++] = "min(max(%a, 1), 6)";
    }
    if (family == KILN_ON_INTEGERS) { /* by a divisor of any value, but one for the whole tile */
        expressions[count++] = "div(%a, load(b, program_id(0)))";
        expressions[count++] = "rem(%a, load(c, program_id(0)))";
    }
    if (type == KILN_I32 || type == KILN_I64) {
        expressions[count++] = "index_div(max(%a, 0), max(%b, 1))";
        expressions[count++] = "index_mod(max(%a, 0), max(%b, 1)) + index_div(max(%c, 0), 9)";
    }
    check_expressions(type, type, expressions, count, (kiln_ir_case){.ulps = ulps}, variants);
}

/* Gives each kernel one of the variants, so that each is tried without trying all on all. */
static unsigned some_variant(int iteration) { return 1u << iteration % 5; }

KILN_TEST(integer_ops_match_the_interpreter) {
    for (kiln_dtype type = KILN_I8; type <= KILN_U64; type++)
        check_ops(type, false, 0, KILN_ON_HOST | some_variant(type));
}

KILN_TEST(float_ops_give_the_same_bits) {
    /* Vulkan has no exact quotient or root. */
    check_ops(KILN_F32, false, strcmp(kiln_case_device(), "vulkan") == 0, KILN_ON_ALL);
    check_ops(KILN_F64, false, 0, KILN_ON_HOST | KILN_ON_AVX2 | KILN_ON_NEON);
}

KILN_TEST(functions_are_within_a_few_ulps_of_libm) {
    /* CUDA documents 4 for powf() and tanf(), and OpenCL allows 16 for pow() and erf(). */
    const char *gpu = kiln_case_device();
    int ulps = strcmp(gpu, "opencl") == 0   ? 16
               : strcmp(gpu, "vulkan") == 0 ? 8
               : kiln_device_get(gpu)       ? 4
                                            : 3;
    check_ops(KILN_F32, true, ulps, KILN_ON_ALL);
    check_ops(KILN_F64, true, ulps, KILN_ON_HOST | KILN_ON_NEON | KILN_ON_GENERIC);
}

KILN_TEST(logic_matches_the_interpreter) {
    const char *expressions[] = {"not(%a)", "%a & %b", "%a | %b", "xor(%a, %b)",
                                 "select(%a, %b, %c)"};
    check_expressions(KILN_BOOL, KILN_BOOL, expressions, 5, (kiln_ir_case){0}, KILN_ON_ALL);
}

/* A result is stored as the bits of a u64, or as a u32 to keep the narrower vectors. */
static const char *as_integer(kiln_dtype type, const char *value, kiln_dtype stored) {
    const char *name = kiln_dtype_short_name(stored);
    if (!kiln_dtype_is_float(type)) return kiln_test_format("cast.%s(%s)", name, value);
    return kiln_test_format("select(cast.f32(%s) == cast.f32(%s), cast.%s(bitcast.u%zu(%s)), 1:%s)",
                            value, value, name, 8 * kiln_dtype_size(type), value, name);
}

KILN_TEST(conversions_round_wrap_and_saturate) {
    for (kiln_dtype from = KILN_BOOL; from <= KILN_F8_E5M2; from++)
        for (size_t widest = 4; widest <= 8; widest += 4) {
            kiln_dtype stored = widest == 4 ? KILN_U32 : KILN_U64;
            const char *expressions[KILN_DTYPE_COUNT];
            int count = 0;
            for (kiln_dtype to = KILN_BOOL; to <= KILN_F8_E5M2; to++)
                if (to != from && (kiln_dtype_size(to) == 8) == (widest == 8))
                    expressions[count++] = as_integer(
                        to, kiln_test_format("cast.%s(%%a)", kiln_dtype_short_name(to)), stored);
            check_expressions(from, stored, expressions, count, (kiln_ir_case){0},
                              kiln_dtype_is_half(from) && widest == 4
                                  ? KILN_ON_ALL
                                  : some_variant(from + widest));
        }
}

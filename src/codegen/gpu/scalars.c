/* The spelling of literals, arithmetic and conversions, and of elements within vectors. */
#include "codegen/gpu/dialect.h"

#include <inttypes.h>
#include <string.h>

/* $0 to $2 are the operands, $3 the conversion to the unsigned type that they wrap in, $4 the
 * greatest shift, and $5 the type of at least 32 bits whose functions serve them. A float op with
 * no pattern is the function of its name. */
static const char *const common_patterns[KILN_OP_COUNT] = {
    [KILN_OP_EQ] = "$0 == $1", [KILN_OP_NE] = "$0 != $1",         [KILN_OP_LT] = "$0 < $1",
    [KILN_OP_LE] = "$0 <= $1", [KILN_OP_SELECT] = "$0 ? $1 : $2",
};

static const char *const logic_patterns[KILN_OP_COUNT] = {
    [KILN_OP_NOT] = "!$0",
    [KILN_OP_AND] = "$0 && $1",
    [KILN_OP_OR] = "$0 || $1",
    [KILN_OP_XOR] = "$0 != $1",
};

static const char *const integer_patterns[KILN_OP_COUNT] = {
    [KILN_OP_NEG] = "-$3($0)",
    [KILN_OP_ABS] = "$0 < 0 ? -$3($0) : $3($0)",
    [KILN_OP_ADD] = "$3($0) + $3($1)",
    [KILN_OP_SUB] = "$3($0) - $3($1)",
    [KILN_OP_MUL] = "$3($0) * $3($1)",
    [KILN_OP_DIV] = "kiln_quotient_$5($0, $1)",
    [KILN_OP_REM] = "kiln_remainder_$5($0, $1)",
    [KILN_OP_INDEX_DIV] = "$3($0) / $3($1)",
    [KILN_OP_INDEX_MOD] = "$3($0) % $3($1)",
    [KILN_OP_MAX] = "$0 > $1 ? $0 : $1",
    [KILN_OP_MIN] = "$0 < $1 ? $0 : $1",
    [KILN_OP_POW] = "kiln_power_$5($0, $1)",
    [KILN_OP_NOT] = "~$0",
    [KILN_OP_AND] = "$0 & $1",
    [KILN_OP_OR] = "$0 | $1",
    [KILN_OP_XOR] = "$0 ^ $1",
    [KILN_OP_SHL] = "$3($0) << (to_u32($1) & $4)",
    [KILN_OP_SHR] = "$0 >> (to_u32($1) & $4)",
    [KILN_OP_DOT4] = "kiln_dot4($0, $1, $2)",
    [KILN_OP_LOOKUP4] = "kiln_lookup4($0, $1, $2)",
};

static const char *const float_patterns[KILN_OP_COUNT] = {
    [KILN_OP_NEG] = "-$0",
    [KILN_OP_ADD] = "$0 + $1",
    [KILN_OP_SUB] = "$0 - $1",
    [KILN_OP_MUL] = "$0 * $1",
    [KILN_OP_DIV] = "$0 / $1",
    [KILN_OP_MAX] = "kiln_max_$5($0, $1)",
    [KILN_OP_MIN] = "kiln_min_$5($0, $1)",
};

const char *kiln_gpu_literal(gpu_lowering *g, kiln_dtype type, kiln_bits bits) {
    if (type == KILN_BOOL) return bits ? "true" : "false";
    if (type == KILN_I32 && bits <= INT32_MAX) return GPU_TEXT(g, "%d", (int)bits);
    bool is_wide = gpu_bytes(type) == 8;
    return kiln_gpu_from_bits(
        g, type,
        GPU_TEXT(g, "0x%" PRIx64 "u%s", is_wide ? bits : (uint32_t)bits, is_wide ? "l" : ""));
}

static const char *saturated(gpu_lowering *g, kiln_dtype to, kiln_dtype from, const char *value) {
    /* NVIDIA's Vulkan converts 2^63 to u64 wrongly. A float that large is even. */
    const char *within = to == KILN_U64
                             ? "$0 < 4e18f ? to_u64(to_i64($0)) : to_u64(to_i64($0 * 0.5f)) << 1"
                             : "to_$4($0)";
    const char *parts[] = {value,
                           kiln_gpu_literal(g, to, kiln_bits_lowest(to)),
                           kiln_gpu_literal(g, to, kiln_bits_highest(to)),
                           gpu_type(from),
                           gpu_type(to),
                           NULL};
    parts[5] = kiln_format_pattern(&g->w.body, within, parts);
    return kiln_gpu_let(
        g, gpu_type(to), "%s",
        kiln_format_pattern(
            &g->w.body,
            "kiln_is_nan($0) ? to_$4(0) : $0 >= to_$3($2) ? $2 : $0 > to_$3($1) ? ($5) : $1",
            parts));
}

const char *kiln_gpu_cast(gpu_lowering *g, kiln_dtype to, kiln_dtype from, const char *value) {
    const char *type = gpu_type(to);
    if (to == from) return value;
    if (kiln_dtype_is_narrow(from))
        return kiln_gpu_cast(g, to, KILN_F32,
                             kiln_gpu_let(g, "f32", "kiln_%s_to_f32(%s)", gpu_type(from), value));
    if (kiln_dtype_is_narrow(to))
        return kiln_gpu_let(g, type, "kiln_f32_to_%s(%s(%s))", type,
                            from == KILN_F64 ? "kiln_round_to_odd" : "to_f32", value);
    if (to == KILN_BOOL) return kiln_gpu_let(g, type, "%s != 0", value);
    if (kiln_dtype_is_float(from) && !kiln_dtype_is_float(to)) return saturated(g, to, from, value);
    if (to == KILN_I64 && kiln_dtype_is_signed(from))
        return kiln_gpu_let(g, type, "kiln_extend(%s)", value);
    return kiln_gpu_let(g, type, "to_%s(%s)", type, value);
}

const char *kiln_gpu_bits_of(gpu_lowering *g, kiln_dtype type, const char *value) {
    if (type == KILN_F32 || type == KILN_F64)
        return GPU_TEXT(g, "kiln_%s_bits(%s)", gpu_type(type), value);
    return GPU_TEXT(g, "to_u%d(%s)", 8 * gpu_bytes(type), value);
}

const char *kiln_gpu_from_bits(gpu_lowering *g, kiln_dtype type, const char *bits) {
    if (type == KILN_F32 || type == KILN_F64)
        return GPU_TEXT(g, "kiln_%s_from_bits(%s)", gpu_type(type), bits);
    if (type == KILN_BOOL) return GPU_TEXT(g, "(to_u8(%s) != 0)", bits);
    return GPU_TEXT(g, "to_%s(%s)", gpu_type(type), bits);
}

static const char *from_bits(gpu_lowering *g, kiln_dtype type, const char *bits) {
    return kiln_gpu_let(g, gpu_type(type), "%s", kiln_gpu_from_bits(g, type, bits));
}

static const char *pattern_for(gpu_lowering *g, kiln_op op, kiln_dtype from) {
    static const char *const arguments[] = {"", "$0", "$0, $1", "$0, $1, $2"};
    if (common_patterns[op]) return common_patterns[op];
    if (from == KILN_BOOL) return logic_patterns[op];
    if (!kiln_dtype_is_float(from)) return integer_patterns[op];
    if (g->dialect->float_patterns[op]) return g->dialect->float_patterns[op];
    if (float_patterns[op]) return float_patterns[op];
    const char *name = op == KILN_OP_ABS ? "fabs" : op == KILN_OP_REM ? "fmod" : kiln_ops[op].name;
    return GPU_TEXT(g, "%s%s%s(%s)", g->dialect->function_prefix, name,
                    from == KILN_F32 ? g->dialect->f32_suffix : "", arguments[kiln_ops[op].arity]);
}

/* Some drivers simplify x + 0 to x and x * 0 to 0, even under `precise`. */
static const char *hide_zero(gpu_lowering *g, kiln_dtype type, const char *value) {
    if (!g->dialect->opaque_zero || strcmp(value, kiln_gpu_literal(g, type, 0)) != 0) return value;
    return from_bits(g, type, g->dialect->opaque_zero);
}

const char *kiln_gpu_apply(gpu_lowering *g, kiln_op op, kiln_dtype type, kiln_dtype from,
                           const char *const *operands) {
    if (op == KILN_OP_CAST) return kiln_gpu_cast(g, type, from, operands[0]);
    if (op == KILN_OP_BITCAST) return from_bits(g, type, kiln_gpu_bits_of(g, from, operands[0]));
    static const char *const shifts[] = {[1] = "7", [2] = "15", [4] = "31", [8] = "63"};
    kiln_dtype widened = gpu_bytes(from) >= 4         ? from
                         : kiln_dtype_is_signed(from) ? KILN_I32
                                                      : KILN_U32;
    const char *all[] = {"",
                         "",
                         "",
                         gpu_bytes(from) == 8 ? "to_u64" : "to_u32",
                         shifts[gpu_bytes(from)],
                         gpu_type(widened)};
    for (int k = 0; k < kiln_ops[op].arity; k++)
        all[k] = kiln_dtype_is_float(from) ? hide_zero(g, from, operands[k]) : operands[k];
    return kiln_gpu_let(g, gpu_type(type), "%s",
                        kiln_format_pattern(&g->w.body, pattern_for(g, op, from), all));
}

const char *kiln_gpu_select(gpu_lowering *g, kiln_dtype type, const char *condition,
                            const char *value, const char *otherwise) {
    if (!condition) return value;
    return kiln_gpu_let(g, gpu_type(type), "%s ? %s : %s", condition, value, otherwise);
}

const char *kiln_gpu_vector_type(int bytes) {
    return bytes == 16 ? "u32x4" : bytes == 8 ? "u32x2" : "u32";
}

const char *kiln_gpu_vector_of_words(gpu_lowering *g, const char *const *words, int bytes) {
    if (bytes <= 4) return kiln_gpu_let(g, "u32", "%s", words[0]);
    if (bytes == 8) return kiln_gpu_let(g, "u32x2", "kiln_u32x2(%s, %s)", words[0], words[1]);
    return kiln_gpu_let(g, "u32x4", "kiln_u32x4(%s, %s, %s, %s)", words[0], words[1], words[2],
                        words[3]);
}

const char *kiln_gpu_pack(gpu_lowering *g, kiln_dtype type, const char *const *values, int lanes) {
    const char *words[4] = {0};
    int size = gpu_bytes(type);
    for (int lane = 0; lane < lanes; lane++) {
        const char *bits = kiln_gpu_bits_of(g, type, values[lane]),
                   **word = &words[lane * size / 4];
        int shift = lane * size % 4 * 8;
        *word = shift ? GPU_TEXT(g, "%s | to_u32(%s) << %d", *word, bits, shift)
                      : GPU_TEXT(g, "to_u32(%s)", bits);
        if (size == 8) word[1] = GPU_TEXT(g, "to_u32(%s >> 32)", bits);
    }
    return kiln_gpu_vector_of_words(g, words, lanes * size);
}

const char *kiln_gpu_unpack(gpu_lowering *g, kiln_dtype type, const char *vector, int lanes,
                            int lane) {
    static const char *const members[] = {".x", ".y", ".z", ".w"};
    int size = gpu_bytes(type), word = lane * size / 4, shift = lane * size % 4 * 8;
    const char *bits = GPU_TEXT(g, "%s%s", vector, lanes * size > 4 ? members[word] : "");
    if (size == 8)
        bits = GPU_TEXT(g, "to_u64(%s) | to_u64(%s%s) << 32", bits, vector, members[word + 1]);
    return from_bits(g, type, shift ? GPU_TEXT(g, "%s >> %d", bits, shift) : bits);
}

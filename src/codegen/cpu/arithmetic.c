/* How each elementwise op is spelled in C, for scalars and for vectors. */
#include "codegen/cpu/writer.h"

#include <math.h>

/* In a pattern $0 to $2 are the operands, $3 is the result's type, $4 an unsigned type of the
 * operands' size or, for scalars, at least 32 bits, $5 their element type, $6 its suffix in libm,
 * $7 the op's name, $8 the top bit's number and $9 the unsigned element of the operands' size. With
 * no vector pattern, the scalar one is applied to each lane. */
typedef struct spelling {
    const char *scalar, *vector;
} spelling;

#define BOTH(pattern)                                                                              \
    { pattern, pattern }
#define HELPER(scalar, operands)                                                                   \
    { scalar, "$7_$5(" operands ")" }
#define WRAPPING(operator) BOTH("($3)(($4)$0 " operator" ($4)$1)")
#define ORDERING                                                                                   \
    [KILN_OP_EQ] = HELPER("$0 == $1", "$0, $1"), [KILN_OP_NE] = HELPER("$0 != $1", "$0, $1"),      \
    [KILN_OP_LT] = HELPER("$0 < $1", "$0, $1"), [KILN_OP_LE] = HELPER("$0 <= $1", "$0, $1"),       \
    [KILN_OP_SELECT] = HELPER("$0 ? $1 : $2", "$0, $1, $2")

static const spelling on_bools[KILN_OP_COUNT] = {
    [KILN_OP_NOT] = {"!$0", "$0 ^ ALL_LANES"},
    [KILN_OP_AND] = BOTH("$0 & $1"),
    [KILN_OP_OR] = BOTH("$0 | $1"),
    [KILN_OP_XOR] = BOTH("$0 ^ $1"),
    [KILN_OP_SELECT] = BOTH("$2 ^ ($0 & ($1 ^ $2))"),
};

static const spelling on_integers[KILN_OP_COUNT] = {
    ORDERING,
    [KILN_OP_NEG] = BOTH("($3)-($4)$0"),
    [KILN_OP_ABS] = {"$0 < 0 ? ($3)-($4)$0 : $0",
                     "select_$5(lt_$5($0, splat_$5(0)), ($3)-($4)$0, $0)"},
    [KILN_OP_ADD] = WRAPPING("+"),
    [KILN_OP_SUB] = WRAPPING("-"),
    [KILN_OP_MUL] = WRAPPING("*"),
    [KILN_OP_DIV] = {"$1 == 0 ? 0 : $1 < 0 && $1 == -1 ? ($3)-($4)$0 : $0 / $1", NULL},
    [KILN_OP_REM] = {"$1 == 0 || ($1 < 0 && $1 == -1) ? 0 : $0 % $1", NULL},
    [KILN_OP_INDEX_DIV] = {"$1 > 0 ? ($4)$0 / ($4)$1 : 0", NULL},
    [KILN_OP_INDEX_MOD] = {"$1 > 0 ? ($4)$0 % ($4)$1 : 0", NULL},
    [KILN_OP_MAX] = {"$0 > $1 ? $0 : $1", "select_$5(lt_$5($1, $0), $0, $1)"},
    [KILN_OP_MIN] = {"$0 < $1 ? $0 : $1", "select_$5(lt_$5($0, $1), $0, $1)"},
    [KILN_OP_POW] = {NULL, "POWER($5, $9, $0, $1)"},
    [KILN_OP_NOT] = BOTH("~$0"),
    [KILN_OP_AND] = BOTH("$0 & $1"),
    [KILN_OP_OR] = BOTH("$0 | $1"),
    [KILN_OP_XOR] = BOTH("$0 ^ $1"),
    [KILN_OP_SHL] = BOTH("($3)(($4)$0 << ($4)($1 & $8))"),
    [KILN_OP_SHR] = BOTH("($3)$0 >> ($1 & $8)"),
};

/* For a positive constant divisor, which needs no guard and which the compiler turns into a
 * product. */
static const spelling by_constants[KILN_OP_COUNT] = {
    [KILN_OP_DIV] = BOTH("$0 / $1"),
    [KILN_OP_REM] = BOTH("$0 % $1"),
    [KILN_OP_INDEX_DIV] = BOTH("($3)(($4)$0 / ($4)$1)"),
    [KILN_OP_INDEX_MOD] = BOTH("($3)(($4)$0 % ($4)$1)"),
};

#define ROUNDING HELPER("__builtin_$7$6($0)", "$0")
static const spelling on_floats[KILN_OP_COUNT] = {
    ORDERING,
    [KILN_OP_NEG] = BOTH("-$0"),
    [KILN_OP_ABS] = {"__builtin_fabs$6($0)", "($3)(($4)$0 & ~($4)splat_$5(-0.0))"},
    [KILN_OP_ADD] = BOTH("$0 + $1"),
    [KILN_OP_SUB] = BOTH("$0 - $1"),
    [KILN_OP_MUL] = BOTH("$0 * $1"),
    [KILN_OP_DIV] = BOTH("$0 / $1"),
    [KILN_OP_FMA] = HELPER("FMA($6, $0, $1, $2)", "$0, $1, $2"),
    [KILN_OP_MAX] = {"$0 > $1 || $0 != $0 ? $0 : $1",
                     "select_$5(ne_$5($0, $0), $0, greater_$5($0, $1))"},
    [KILN_OP_MIN] = {"$0 < $1 || $0 != $0 ? $0 : $1",
                     "select_$5(ne_$5($0, $0), $0, lesser_$5($0, $1))"},
    [KILN_OP_COPYSIGN] = {"__builtin_copysign$6($0, $1)",
                          "($3)(($4)$0 ^ ((($4)$0 ^ ($4)$1) & ($4)splat_$5(-0.0)))"},
    [KILN_OP_FLOOR] = ROUNDING,
    [KILN_OP_CEIL] = ROUNDING,
    [KILN_OP_TRUNC] = ROUNDING,
    [KILN_OP_RINT] = ROUNDING,
    [KILN_OP_SQRT] = ROUNDING,
};

/* Where the second operand is known not to be NaN. */
static const spelling with_numbers[KILN_OP_COUNT] = {
    [KILN_OP_MAX] = {"$1 > $0 ? $1 : $0", "greater_$5($1, $0)"},
    [KILN_OP_MIN] = {"$1 < $0 ? $1 : $0", "lesser_$5($1, $0)"},
};

static kiln_dtype integer_of_size(size_t bytes, bool is_signed) {
    return (kiln_dtype)((is_signed ? KILN_I8 : KILN_U8) + __builtin_ctzll(bytes));
}

cpu_value kiln_cpu_splat(cpu_writer *w, cpu_value value) {
    if (value.is_vector) return value;
    const char *type = value.type == KILN_BOOL ? "mask" : kiln_cpu_type_name(value.type, false);
    cpu_value vector = kiln_cpu_define(w, value.type, true, value.depth,
                                       CPU_FORMAT(w, "splat_%s(%s)", type, value.text));
    vector.is_constant = value.is_constant;
    vector.number = value.number;
    return vector;
}

/* If an op has only a vector pattern, scalars use it too, so that a result does not depend on the
 * layout. */
static cpu_value spell(cpu_writer *w, spelling how, kiln_op op, kiln_dtype type,
                       const cpu_value *operands) {
    int arity = kiln_ops[op].arity, depth = 0;
    bool is_vector = false;
    for (int k = 0; k < arity; k++) is_vector |= operands[k].is_vector;
    bool whole = is_vector ? how.vector != NULL : how.scalar == NULL;

    const char *parts[10] = {0};
    for (int k = 0; k < arity; k++) {
        cpu_value operand = whole ? kiln_cpu_splat(w, operands[k]) : operands[k];
        depth = kiln_cpu_deeper(depth, operand);
        parts[k] =
            operand.is_vector && !whole ? CPU_FORMAT(w, "%s[lane]", operand.text) : operand.text;
    }
    kiln_dtype from = operands[arity - 1].type;
    size_t size = kiln_dtype_size(from);
    parts[3] = kiln_cpu_type_name(type, whole);
    parts[4] = kiln_cpu_type_name(integer_of_size(whole || size > 4 ? size : 4, false), whole);
    parts[5] = kiln_cpu_type_name(from, false);
    parts[6] = from == KILN_F32 ? "f" : "";
    parts[7] = kiln_ops[op].name;
    parts[8] = CPU_FORMAT(w, "%zu", 8 * size - 1);
    parts[9] = kiln_cpu_type_name(integer_of_size(size, false), false);
    const char *text = kiln_format_pattern(&w->printer, whole ? how.vector : how.scalar, parts);
    if (is_vector && !whole)
        text = CPU_FORMAT(w, "EACH_LANE(%s, %s)", kiln_cpu_type_name(type, true), text);
    if (whole && !is_vector) text = CPU_FORMAT(w, "%s[0]", text);
    return kiln_cpu_define(w, type, is_vector, depth, text);
}

static cpu_value spell_cast(cpu_writer *w, spelling how, kiln_dtype type, cpu_value value) {
    return spell(w, how, KILN_OP_CAST, type, &value);
}

/* C's own conversion. Between an integer and a float, vector units have none under 32 bits. */
static cpu_value convert(cpu_writer *w, kiln_dtype type, cpu_value value) {
    if (value.type == type) return value;
    size_t from = kiln_dtype_size(value.type), to = kiln_dtype_size(type);
    bool from_float = kiln_dtype_is_float(value.type), to_float = kiln_dtype_is_float(type);
    const char *pattern = "CONVERT($0, $3)";
    if (!from_float && !to_float) {
        pattern = CPU_FORMAT(w, "RESIZE(%s, $5, $0)", kiln_cpu_type_name(type, false));
    } else if (value.is_vector && (from < 4 || to < 4)) {
        return convert(w, type, convert(w, KILN_I32, value));
    } else if (value.is_vector && w->has_avx2 && w->lanes == 4 && !to_float && to == 8) {
        value = convert(w, KILN_F64, value);
        pattern = "($3)F64_TO_64_BITS($0)";
    } else if (w->has_avx2 && !from_float && from == 8 && to == 8) {
        pattern = value.type == KILN_I64 ? "F64_FROM_64_BITS($0, 1)" : "F64_FROM_64_BITS($0, 0)";
    }
    return spell_cast(w, (spelling){"($3)$0", pattern}, type, value);
}

static cpu_value saturate(cpu_writer *w, kiln_dtype type, cpu_value value) {
    kiln_bits lowest = kiln_bits_lowest(type), highest = kiln_bits_highest(type);
    cpu_value low = kiln_cpu_constant(w, value.type, kiln_bits_convert(value.type, type, lowest));
    cpu_value high = kiln_cpu_constant(w, value.type, kiln_bits_convert(value.type, type, highest));
    if (w->is_x86 && w->lanes <= (w->has_avx2 ? 8 : 16) && value.is_vector &&
        value.type == KILN_F32 && type == KILN_I32) {
        /* The instruction gives the lowest for all that is out of range. */
        cpu_value result = spell_cast(
            w, (spelling){NULL, "X86_CONVERT(\"vcvttps2dq\", i32v, f32v, $0)"}, type, value);
        result = kiln_cpu_select(w, kiln_cpu_binary(w, KILN_OP_EQ, value, value), result,
                                 kiln_cpu_constant(w, type, 0));
        return kiln_cpu_select(w, kiln_cpu_binary(w, KILN_OP_LE, high, value),
                               kiln_cpu_constant(w, type, highest), result);
    }
    cpu_value above_low = kiln_cpu_binary(w, KILN_OP_LT, low, value);
    cpu_value fits =
        kiln_cpu_binary(w, KILN_OP_AND, above_low, kiln_cpu_binary(w, KILN_OP_LT, value, high));
    cpu_value result =
        convert(w, type, kiln_cpu_select(w, fits, value, kiln_cpu_constant(w, value.type, 0)));
    result = kiln_cpu_select(w, kiln_cpu_binary(w, KILN_OP_LE, value, low),
                             kiln_cpu_constant(w, type, lowest), result);
    return kiln_cpu_select(w, kiln_cpu_binary(w, KILN_OP_LE, high, value),
                           kiln_cpu_constant(w, type, highest), result);
}

static cpu_value cast_narrow(cpu_writer *w, kiln_dtype type, cpu_value value) {
    w->needs |= CPU_NEEDS_NARROW;
    if (kiln_dtype_is_narrow(value.type)) {
        spelling widen = {NULL, CPU_FORMAT(w, "widen_%s($0)", kiln_dtype_short_name(value.type))};
        return kiln_cpu_cast(w, type, spell_cast(w, widen, KILN_F32, value));
    }
    if (value.type == KILN_F64)
        value = spell_cast(w, (spelling){NULL, "narrow_to_odd($0)"}, KILN_F32, value);
    spelling narrow = {NULL, CPU_FORMAT(w, "narrow_%s($0)", kiln_dtype_short_name(type))};
    return spell_cast(w, narrow, type, kiln_cpu_cast(w, KILN_F32, value));
}

cpu_value kiln_cpu_cast(cpu_writer *w, kiln_dtype type, cpu_value value) {
    kiln_dtype from = value.type;
    if (from == type) return value;
    if (value.is_constant && !value.is_vector)
        return kiln_cpu_constant(w, type, kiln_bits_convert(type, from, (kiln_bits)value.number));
    if (from == KILN_BOOL)
        return kiln_cpu_select(w, value, kiln_cpu_constant(w, type, kiln_bits_from_double(type, 1)),
                               kiln_cpu_constant(w, type, 0));
    if (kiln_dtype_is_narrow(from) || kiln_dtype_is_narrow(type))
        return cast_narrow(w, type, value);
    if (type == KILN_BOOL)
        return kiln_cpu_binary(w, KILN_OP_NE, value, kiln_cpu_constant(w, from, 0));
    if (kiln_dtype_is_float(from) && !kiln_dtype_is_float(type)) return saturate(w, type, value);
    return convert(w, type, value);
}

static spelling float_spelling(cpu_writer *w, kiln_op op, const cpu_value *operands) {
    bool binary = kiln_ops[op].arity == 2;
    if (with_numbers[op].scalar && operands[1].is_constant &&
        !isnan(kiln_bits_to_double(operands[1].type, (kiln_bits)operands[1].number)))
        return with_numbers[op];
    if (on_floats[op].scalar) return on_floats[op];
    w->needs |= operands[0].type == KILN_F32 ? CPU_NEEDS_MATH_32 : CPU_NEEDS_MATH_64;
    if ((op >= KILN_OP_SIN && op <= KILN_OP_ATAN) || op == KILN_OP_ATAN2)
        w->needs |= CPU_NEEDS_TRIGONOMETRY;
    return (spelling){NULL, binary ? "$7_$5($0, $1)" : "$7_$5($0)"};
}

/* No vector unit divides integers, but a float64 quotient of two i32 truncates to the right one. */
static cpu_value divide_indices(cpu_writer *w, kiln_op op, cpu_value a, cpu_value b) {
    b = kiln_cpu_binary(w, KILN_OP_MAX, b, kiln_cpu_constant(w, KILN_I32, 1));
    cpu_value dividend = convert(w, KILN_F64, a), divisor = convert(w, KILN_F64, b);
    cpu_value quotient = convert(w, KILN_I32, kiln_cpu_binary(w, KILN_OP_DIV, dividend, divisor));
    if (op == KILN_OP_INDEX_DIV) return quotient;
    return kiln_cpu_binary(w, KILN_OP_SUB, a, kiln_cpu_binary(w, KILN_OP_MUL, quotient, b));
}

static cpu_value divide_by_scalar(cpu_writer *w, kiln_op op, cpu_value a, cpu_value b) {
    w->needs |= CPU_NEEDS_INTEGERS;
    size_t bytes = kiln_dtype_size(a.type);
    const char *size = kiln_dtype_is_signed(b.type)
                           ? CPU_FORMAT(w, "%s < 0 ? -(u64)%s : (u64)%s", b.text, b.text, b.text)
                           : b.text;
    cpu_value reciprocal =
        kiln_cpu_define(w, integer_of_size(bytes, false), false, b.depth,
                        CPU_FORMAT(w, "reciprocal_of(%s, %zu)", size, 8 * bytes));
    cpu_value quotient =
        kiln_cpu_define(w, a.type, true, kiln_cpu_deeper(a.depth, b),
                        CPU_FORMAT(w, "quotient_%s(%s, %s, %s)", kiln_cpu_type_name(a.type, false),
                                   a.text, b.text, reciprocal.text));
    if (op == KILN_OP_DIV) return quotient;
    cpu_value zero = kiln_cpu_constant(w, a.type, 0),
              whole = kiln_cpu_binary(w, KILN_OP_MUL, quotient, b);
    return kiln_cpu_select(w, kiln_cpu_binary(w, KILN_OP_EQ, b, zero), zero,
                           kiln_cpu_binary(w, KILN_OP_SUB, a, whole));
}

/* Vector units shift elements of under 32 bits only by one count for all. */
static cpu_value shift_by_steps(cpu_writer *w, kiln_op op, cpu_value a, cpu_value count) {
    cpu_value zero = kiln_cpu_constant(w, a.type, 0);
    a = kiln_cpu_splat(w, a);
    for (size_t step = 1; step < 8 * kiln_dtype_size(a.type); step *= 2) {
        cpu_value bit = kiln_cpu_constant(w, a.type, step);
        cpu_value stays =
            kiln_cpu_binary(w, KILN_OP_EQ, kiln_cpu_binary(w, KILN_OP_AND, count, bit), zero);
        a = kiln_cpu_select(w, stays, a, kiln_cpu_binary(w, op, a, bit));
    }
    return a;
}

static cpu_value apply_to_integers(cpu_writer *w, kiln_op op, kiln_dtype type,
                                   const cpu_value *operands) {
    cpu_value first = operands[0], last = operands[kiln_ops[op].arity - 1];
    size_t bytes = kiln_dtype_size(last.type);
    spelling how = on_integers[op];
    bool is_by_constant = by_constants[op].scalar && last.is_constant && last.number > 0;
    if ((op == KILN_OP_DIV || op == KILN_OP_REM) && first.is_vector && !last.is_vector &&
        !(is_by_constant && bytes == 4))
        return divide_by_scalar(w, op, first, last);
    if (is_by_constant)
        how = by_constants[op];
    else if ((op == KILN_OP_INDEX_DIV || op == KILN_OP_INDEX_MOD) && type == KILN_I32 &&
             first.is_vector)
        return divide_indices(w, op, first, last);
    if ((op == KILN_OP_SHL || op == KILN_OP_SHR) && bytes < 4 && last.is_vector)
        return shift_by_steps(w, op, first, last);
    if (op == KILN_OP_MUL && bytes == 1) how.vector = "($3)multiply_bytes(($4)$0, ($4)$1)";
    if (op == KILN_OP_POW || (op == KILN_OP_MUL && bytes == 1)) w->needs |= CPU_NEEDS_INTEGERS;
    if ((op == KILN_OP_MAX || op == KILN_OP_MIN) && w->has_avx2 && bytes < 8 &&
        bytes * (size_t)w->lanes <= 32)
        how.vector = CPU_FORMAT(w, "X86_EXTREME(\"vp$7%c\", $5, $0, $1)",
                                kiln_dtype_is_signed(type) ? 's' : 'u');
    return spell(w, how, op, type, operands);
}

cpu_value kiln_cpu_apply(cpu_writer *w, kiln_op op, kiln_dtype type, const cpu_value *operands) {
    cpu_value first = operands[0], last = operands[kiln_ops[op].arity - 1];
    if (op == KILN_OP_CAST) return kiln_cpu_cast(w, type, first);
    if (op == KILN_OP_BITCAST)
        return spell(w, (spelling){"BITCAST($3, $5, $0)", "($3)$0"}, op, type, operands);
    if (op == KILN_OP_SELECT && first.is_constant) return operands[first.number ? 1 : 2];
    if (last.type == KILN_BOOL) {
        if (op == KILN_OP_AND && kiln_cpu_is(first, true)) return last;
        if (op == KILN_OP_AND && kiln_cpu_is(last, true)) return first;
        return spell(w, on_bools[op], op, type, operands);
    }
    if (kiln_dtype_is_float(last.type))
        return spell(w, float_spelling(w, op, operands), op, type, operands);
    return apply_to_integers(w, op, type, operands);
}

cpu_value kiln_cpu_binary(cpu_writer *w, kiln_op op, cpu_value a, cpu_value b) {
    kiln_dtype type = kiln_ops[op].flags & KILN_COMPARES ? KILN_BOOL : a.type;
    return kiln_cpu_apply(w, op, type, (cpu_value[3]){a, b});
}

cpu_value kiln_cpu_select(cpu_writer *w, cpu_value condition, cpu_value a, cpu_value b) {
    return kiln_cpu_apply(w, KILN_OP_SELECT, a.type, (cpu_value[]){condition, a, b});
}

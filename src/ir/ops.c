/* The table of ops, and what each elementwise one computes. */
#include "ir/ir.h"

#include <math.h>

const kiln_op_info kiln_ops[KILN_OP_COUNT] = {
#define KILN_OP(id, ...) [KILN_OP_##id] = {__VA_ARGS__},
#include "ir/ops.def"
#undef KILN_OP
};

static double (*const unary_functions[KILN_OP_COUNT])(double) = {
    [KILN_OP_ABS] = fabs,    [KILN_OP_FLOOR] = floor, [KILN_OP_CEIL] = ceil,
    [KILN_OP_TRUNC] = trunc, [KILN_OP_RINT] = rint,   [KILN_OP_SQRT] = sqrt,
    [KILN_OP_EXP] = exp,     [KILN_OP_EXP2] = exp2,   [KILN_OP_EXPM1] = expm1,
    [KILN_OP_LOG] = log,     [KILN_OP_LOG2] = log2,   [KILN_OP_LOG10] = log10,
    [KILN_OP_LOG1P] = log1p, [KILN_OP_SIN] = sin,     [KILN_OP_COS] = cos,
    [KILN_OP_TAN] = tan,     [KILN_OP_ASIN] = asin,   [KILN_OP_ACOS] = acos,
    [KILN_OP_ATAN] = atan,   [KILN_OP_SINH] = sinh,   [KILN_OP_COSH] = cosh,
    [KILN_OP_TANH] = tanh,   [KILN_OP_ASINH] = asinh, [KILN_OP_ACOSH] = acosh,
    [KILN_OP_ATANH] = atanh, [KILN_OP_ERF] = erf,
};

static double (*const binary_functions[KILN_OP_COUNT])(double, double) = {
    [KILN_OP_REM] = fmod,    [KILN_OP_POW] = pow,     [KILN_OP_COPYSIGN] = copysign,
    [KILN_OP_ATAN2] = atan2, [KILN_OP_HYPOT] = hypot,
};

/* A double is wide enough that rounding + - * / or sqrt again, to float32, changes nothing. */
static double float_arithmetic(kiln_op op, double a, double b) {
    switch (op) {
    case KILN_OP_NEG: return -a;
    case KILN_OP_ADD: return a + b;
    case KILN_OP_SUB: return a - b;
    case KILN_OP_MUL: return a * b;
    case KILN_OP_DIV: return a / b;
    case KILN_OP_MAX: return a > b || isnan(a) ? a : b;
    case KILN_OP_MIN: return a < b || isnan(a) ? a : b;
    case KILN_OP_EQ: return a == b;
    case KILN_OP_NE: return a != b;
    case KILN_OP_LT: return a < b;
    case KILN_OP_LE: return a <= b;
    default: return unary_functions[op] ? unary_functions[op](a) : binary_functions[op](a, b);
    }
}

static kiln_bits apply_to_floats(kiln_op op, kiln_dtype type, kiln_dtype from,
                                 const kiln_bits *operands) {
    double a = kiln_bits_to_double(from, operands[0]);
    double b = kiln_ops[op].arity > 1 ? kiln_bits_to_double(from, operands[1]) : 0;
    if (op != KILN_OP_FMA) return kiln_bits_from_double(type, float_arithmetic(op, a, b));
    double c = kiln_bits_to_double(from, operands[2]);
    return kiln_bits_from_double(type, type == KILN_F64 ? fma(a, b, c)
                                                        : fmaf((float)a, (float)b, (float)c));
}

static uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_signed && (int64_t)exponent < 0 && base != 1 && base != UINT64_MAX) return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

static uint64_t integer_quotient(uint64_t a, uint64_t b, bool is_signed) {
    if (b == 0) return 0;
    if (!is_signed) return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t integer_arithmetic(kiln_op op, kiln_dtype type, uint64_t a, uint64_t b) {
    bool is_signed = kiln_dtype_is_signed(type);
    bool less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    switch (op) {
    case KILN_OP_NEG: return -a;
    case KILN_OP_ABS: return is_signed && (int64_t)a < 0 ? -a : a;
    case KILN_OP_ADD: return a + b;
    case KILN_OP_SUB: return a - b;
    case KILN_OP_MUL: return a * b;
    case KILN_OP_DIV:
    case KILN_OP_INDEX_DIV: return integer_quotient(a, b, is_signed);
    case KILN_OP_REM:
    case KILN_OP_INDEX_MOD: return b ? a - integer_quotient(a, b, is_signed) * b : 0;
    case KILN_OP_MAX: return less ? b : a;
    case KILN_OP_MIN: return less ? a : b;
    case KILN_OP_POW: return integer_power(a, b, is_signed);
    case KILN_OP_NOT: return ~a;
    case KILN_OP_AND: return a & b;
    case KILN_OP_OR: return a | b;
    case KILN_OP_XOR: return a ^ b;
    case KILN_OP_SHL: return a << (b & (8 * kiln_dtype_size(type) - 1));
    case KILN_OP_SHR:
        b &= 8 * kiln_dtype_size(type) - 1;
        return is_signed ? (uint64_t)((int64_t)a >> b) : a >> b;
    case KILN_OP_EQ: return a == b;
    case KILN_OP_NE: return a != b;
    case KILN_OP_LT: return less;
    case KILN_OP_LE: return less || a == b;
    default: return 0;
    }
}

static uint32_t apply_to_bytes(kiln_op op, const kiln_bits *operands) {
    uint32_t result = op == KILN_OP_DOT4 ? (uint32_t)operands[2] : 0;
    for (int shift = 0; shift < 32; shift += 8) {
        unsigned entry = operands[2] >> shift & 15;
        result += op == KILN_OP_DOT4
                      ? (uint32_t)((uint8_t)(operands[0] >> shift) * (int8_t)(operands[1] >> shift))
                      : (uint32_t)(uint8_t)(operands[entry / 8] >> entry % 8 * 8) << shift;
    }
    return result;
}

kiln_bits kiln_op_apply(kiln_op op, kiln_dtype type, kiln_dtype from, const kiln_bits *operands) {
    if (op == KILN_OP_CAST) return kiln_bits_convert(type, from, operands[0]);
    if (op == KILN_OP_BITCAST) return kiln_bits_wrap(type, operands[0]);
    if (op == KILN_OP_SELECT) return operands[0] ? operands[1] : operands[2];
    if (kiln_ops[op].flags & KILN_ON_BYTES) return apply_to_bytes(op, operands);
    if (kiln_dtype_is_float(from)) return apply_to_floats(op, type, from, operands);
    uint64_t second = kiln_ops[op].arity > 1 ? operands[1] : 0;
    return kiln_bits_wrap(type, integer_arithmetic(op, from, operands[0], second));
}

kiln_bits kiln_op_identity(kiln_op op, kiln_dtype type) {
    if (op == KILN_OP_MAX) return kiln_bits_lowest(type);
    if (op == KILN_OP_MIN) return kiln_bits_highest(type);
    return kiln_bits_from_double(type, op == KILN_OP_MUL);
}

kiln_bits kiln_op_exact_identity(kiln_op op, kiln_dtype type) {
    return op == KILN_OP_ADD ? kiln_bits_from_double(type, -0.0) : kiln_op_identity(op, type);
}

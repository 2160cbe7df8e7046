/* The gradients of elementwise operations. Narrow floats are worked on in float32. */
#include "autodiff/rules.h"

#include <kiln/nn.h>

#include "graph/complex.h"

#include <math.h>

static kiln_tensor *scaled(kiln_tensor *x, double factor) {
    return kiln_map_number(KILN_OP_MUL, x, factor);
}
static kiln_tensor *shifted(kiln_tensor *x, double offset) {
    return kiln_map_number(KILN_OP_ADD, x, offset);
}
static kiln_tensor *one_minus(kiln_tensor *x) { return kiln_minus(kiln_like(x, 1), x); }
static kiln_tensor *squared(kiln_tensor *x) { return kiln_times(x, x); }
static kiln_tensor *root(kiln_tensor *x) { return kiln_map1(KILN_OP_SQRT, x); }
static kiln_tensor *negated(kiln_tensor *x) { return kiln_map1(KILN_OP_NEG, x); }
static kiln_tensor *is_zero(kiln_tensor *x) { return kiln_map_number(KILN_OP_EQ, x, 0); }
static kiln_tensor *is_less(kiln_tensor *a, kiln_tensor *b) { return kiln_map2(KILN_OP_LT, a, b); }

static kiln_tensor *times_sign(kiln_tensor *g, kiln_tensor *x) {
    kiln_tensor *zero = kiln_like(x, 0);
    return kiln_select(is_less(x, zero), negated(g), kiln_only_where(is_less(zero, x), g));
}

/* These set `*share` to the cotangent of an operand, or return false for an op that they lack. */

static bool of_unary(kiln_op op, kiln_tensor *x, kiln_tensor *y, kiln_tensor *g,
                     kiln_tensor **share) {
    switch (op) {
    case KILN_OP_NEG: *share = negated(g); break;
    case KILN_OP_ABS: *share = times_sign(g, x); break;
    case KILN_OP_SQRT: *share = kiln_over(g, scaled(y, 2)); break;
    case KILN_OP_EXP: *share = kiln_times(g, y); break;
    case KILN_OP_EXP2: *share = kiln_times(g, scaled(y, M_LN2)); break;
    case KILN_OP_EXPM1: *share = kiln_times(g, shifted(y, 1)); break;
    case KILN_OP_LOG: *share = kiln_over(g, x); break;
    case KILN_OP_LOG2: *share = kiln_over(g, scaled(x, M_LN2)); break;
    case KILN_OP_LOG10: *share = kiln_over(g, scaled(x, M_LN10)); break;
    case KILN_OP_LOG1P: *share = kiln_over(g, shifted(x, 1)); break;
    case KILN_OP_SIN: *share = kiln_times(g, kiln_map1(KILN_OP_COS, x)); break;
    case KILN_OP_COS: *share = negated(kiln_times(g, kiln_map1(KILN_OP_SIN, x))); break;
    case KILN_OP_TAN: *share = kiln_times(g, shifted(squared(y), 1)); break;
    case KILN_OP_ASIN: *share = kiln_over(g, root(one_minus(squared(x)))); break;
    case KILN_OP_ACOS: *share = negated(kiln_over(g, root(one_minus(squared(x))))); break;
    case KILN_OP_ATAN: *share = kiln_over(g, shifted(squared(x), 1)); break;
    case KILN_OP_SINH: *share = kiln_times(g, kiln_map1(KILN_OP_COSH, x)); break;
    case KILN_OP_COSH: *share = kiln_times(g, kiln_map1(KILN_OP_SINH, x)); break;
    case KILN_OP_TANH: *share = kiln_times(g, one_minus(squared(y))); break;
    case KILN_OP_ASINH: *share = kiln_over(g, root(shifted(squared(x), 1))); break;
    case KILN_OP_ACOSH: /* one complex root would have another cut */
        *share =
            kiln_over(g, kiln_is_complex(x) ? kiln_times(root(shifted(x, -1)), root(shifted(x, 1)))
                                            : root(shifted(squared(x), -1)));
        break;
    case KILN_OP_ATANH: *share = kiln_over(g, one_minus(squared(x))); break;
    case KILN_OP_ERF:
        *share = kiln_times(g, scaled(kiln_map1(KILN_OP_EXP, negated(squared(x))), M_2_SQRTPI));
        break;
    default: return false;
    }
    return true;
}

/* Equal operands share it evenly. */
static kiln_tensor *of_extreme(kiln_tensor *lower, kiln_tensor *higher, kiln_tensor *g) {
    return kiln_zero_where(is_less(higher, lower),
                           kiln_select(kiln_map2(KILN_OP_EQ, lower, higher), scaled(g, 0.5), g));
}

/* The exponent is kept from -1 where it is 0, so that 0 ** 0 has a second derivative too. */
static kiln_tensor *of_power(int k, kiln_tensor *a, kiln_tensor *b, kiln_tensor *y,
                             kiln_tensor *g) {
    kiln_tensor *real = kiln_graph_part(b, false);
    kiln_tensor *at_zero = kiln_map2(
        KILN_OP_AND, is_zero(a), k ? kiln_map2(KILN_OP_LE, kiln_like(real, 0), real) : is_zero(b));
    kiln_tensor *base = kiln_select(at_zero, kiln_like(a, 1), a);
    return kiln_times(g, k ? kiln_times(y, kiln_map1(KILN_OP_LOG, base))
                           : kiln_times(b, kiln_map2(KILN_OP_POW, base, shifted(b, -1))));
}

static kiln_tensor *of_angle(int k, kiln_tensor *a, kiln_tensor *b, kiln_tensor *g) {
    kiln_tensor *square = kiln_plus(squared(a), squared(b));
    square = kiln_select(is_zero(square), kiln_like(square, 1), square);
    return kiln_times(g, kiln_over(k ? negated(a) : b, square));
}

static bool of_binary(kiln_op op, int k, kiln_tensor *const *x, kiln_tensor *y, kiln_tensor *g,
                      kiln_tensor **share) {
    kiln_tensor *a = x[0], *b = x[1];
    switch (op) {
    case KILN_OP_DIV: *share = k ? negated(kiln_times(g, kiln_over(y, b))) : kiln_over(g, b); break;
    case KILN_OP_REM:
        *share =
            k ? negated(kiln_times(g, kiln_map1(KILN_OP_RINT, kiln_over(kiln_minus(a, y), b)))) : g;
        break;
    case KILN_OP_MAX: *share = of_extreme(x[!k], x[k], g); break;
    case KILN_OP_MIN: *share = of_extreme(x[k], x[!k], g); break;
    case KILN_OP_POW: *share = of_power(k, a, b, y, g); break;
    case KILN_OP_COPYSIGN: *share = k ? kiln_like(g, 0) : times_sign(times_sign(g, a), y); break;
    case KILN_OP_ATAN2: *share = of_angle(k, a, b, g); break;
    case KILN_OP_HYPOT:
        *share = kiln_times(
            g, kiln_zero_where(is_zero(y),
                               kiln_over(x[k], kiln_select(is_zero(y), kiln_like(y, 1), y))));
        break;
    default: return false;
    }
    return true;
}

/* Where the operand is an expansion, as in a convolution written out by hand, its gradient is a
 * contraction. */
static kiln_status of_product(const kiln_adjoint *y, int k, kiln_tensor *g) {
    if (!kiln_is_expansion(y->inputs[k]))
        return kiln_accumulate(y->inputs[k], kiln_times(g, y->sources[!k]));
    kiln_transposition product = {.sums = g->dtype == KILN_F64 ? KILN_F64 : KILN_F32};
    kiln_view_whole(&product.view, &g->shape);
    kiln_add_factor(&product, g);
    kiln_add_factor(&product, y->sources[!k]);
    return kiln_accumulate_viewed(y->inputs[k], &product);
}

static kiln_status of_operand(const kiln_adjoint *y, int k, kiln_tensor *g) {
    kiln_adjoint *x = y->inputs[k];
    kiln_op op = y->entry->op;
    switch (op) {
    case KILN_OP_FLOOR:
    case KILN_OP_CEIL:
    case KILN_OP_TRUNC:
    case KILN_OP_RINT: return KILN_OK;
    case KILN_OP_CAST:
    case KILN_OP_ADD: return kiln_accumulate(x, g);
    case KILN_OP_SUB: return kiln_accumulate(x, k ? negated(g) : g);
    case KILN_OP_MUL:
    case KILN_OP_FMA: return k == 2 ? kiln_accumulate(x, g) : of_product(y, k, g);
    case KILN_OP_SELECT:
        return kiln_accumulate(x, (k == 1 ? kiln_only_where : kiln_zero_where)(y->sources[0], g));
    default: break;
    }
    bool is_unary = y->entry->source_count == 1;
    kiln_tensor *operands[] = {kiln_widen(y->sources[0]), kiln_widen(y->sources[!is_unary])},
                *share;
    kiln_tensor *value = kiln_widen(y->value);
    g = kiln_conjugate(kiln_widen(g)); /* a complex derivative is applied as its conjugate */
    bool has_rule = is_unary ? of_unary(op, operands[0], value, g, &share)
                             : of_binary(op, k, operands, value, g, &share);
    return has_rule ? kiln_accumulate(x, kiln_conjugate(share)) : kiln_refuse_gradient(y, g);
}

kiln_status kiln_map_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    if (y->entry->op == KILN_OP_BITCAST) return kiln_refuse_gradient(y, g);
    for (int k = 0; k < (int)y->entry->source_count; k++)
        if (y->inputs[k]) KILN_TRY(of_operand(y, k, g));
    return KILN_OK;
}

/* From the result, which the next layer keeps anyway. */
kiln_status kiln_relu_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    return kiln_accumulate(y->inputs[0],
                           kiln_zero_where(kiln_map_number(KILN_OP_LE, y->value, 0), g));
}

/* As for relu, a value that is at a bound gets none. */
kiln_status kiln_clip_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *x = y->sources[0];
    kiln_tensor *is_inside =
        kiln_map2(KILN_OP_AND, is_less(y->sources[1], x), is_less(x, y->sources[2]));
    return kiln_accumulate(y->inputs[0], kiln_only_where(is_inside, g));
}

/* The slope of x * sigmoid(u), given u and x times the slope of u. */
static kiln_tensor *slope_of_gate(kiln_tensor *u, kiln_tensor *x_du) {
    kiln_tensor *gate = kiln_sigmoid(u);
    return kiln_times(gate, shifted(kiln_times(one_minus(gate), x_du), 1));
}

/* All but a sigmoid's are computed from x alone, so a backward pass keeps nothing else. */
static kiln_tensor *slope_of(int kind, kiln_tensor *x, kiln_tensor *y, double parameter) {
    switch (kind) {
    case KILN_NAMED_ELU: {
        kiln_tensor *is_positive = is_less(kiln_like(x, 0), x);
        return kiln_select(
            is_positive, kiln_like(x, 1),
            scaled(kiln_map1(KILN_OP_EXP, kiln_zero_where(is_positive, x)), parameter));
    }
    case KILN_NAMED_SIGMOID: return kiln_times(y, one_minus(y));
    case KILN_NAMED_SILU: return slope_of_gate(x, x);
    case KILN_NAMED_SOFTPLUS:
        return kiln_select(is_less(kiln_like(x, parameter), x), kiln_like(x, 1), kiln_sigmoid(x));
    case KILN_NAMED_GELU: {
        kiln_tensor *z = scaled(x, parameter);
        kiln_tensor *bell = kiln_times(z, kiln_map1(KILN_OP_EXP, negated(squared(z))));
        return scaled(shifted(kiln_plus(kiln_map1(KILN_OP_ERF, z), scaled(bell, M_2_SQRTPI)), 1),
                      0.5);
    }
    default: {
        double scale = -2 * sqrt(M_2_PI); /* as in the function, whose exponential it can share */
        kiln_tensor *square = squared(x);
        return slope_of_gate(
            negated(kiln_times(x, shifted(scaled(square, scale * parameter), scale))),
            kiln_times(x, shifted(scaled(square, -3 * scale * parameter), -scale)));
    }
    }
}

kiln_status kiln_activation_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    const double *parameter = y->entry->attributes;
    return kiln_accumulate(
        y->inputs[0], kiln_times(g, slope_of(y->entry->kind, y->sources[0], y->value, *parameter)));
}

kiln_tensor *kiln_activation_again(const kiln_adjoint *y) {
    switch (y->entry->kind) {
    case KILN_NAMED_SILU: return kiln_silu(y->sources[0]);
    case KILN_NAMED_GELU: return kiln_gelu(y->sources[0]);
    case KILN_NAMED_GELU_TANH: return kiln_gelu_tanh(y->sources[0]);
    default: return y->value;
    }
}

kiln_status kiln_logaddexp_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    for (int k = 0; k < 2; k++)
        KILN_GIVE(y, k, kiln_times(g, kiln_sigmoid(kiln_minus(y->sources[k], y->sources[!k]))));
    return KILN_OK;
}

kiln_status kiln_remainder_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    for (int k = 0; k < 2; k++) {
        kiln_tensor *share = NULL;
        if (y->inputs[k]) of_binary(KILN_OP_REM, k, y->sources, y->value, g, &share);
        KILN_GIVE(y, k, share);
    }
    return KILN_OK;
}

kiln_status kiln_deviation_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    return kiln_accumulate(y->inputs[0],
                           kiln_zero_where(is_zero(y->value), kiln_over(g, scaled(y->value, 2))));
}

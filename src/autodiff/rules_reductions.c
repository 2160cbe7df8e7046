/* The gradients of reductions, contractions and scans, and of the layers that are made of them. */
#include "autodiff/rules.h"

#include "ops/scan.h"

static uint32_t axes_of(const kiln_adjoint *y) { return (uint32_t)*kiln_integers_of(y); }

static kiln_tensor *spread(kiln_tensor *reduced, const kiln_tensor *over) {
    return over ? kiln_broadcast(reduced, &over->shape) : NULL;
}

/* Element i is x's element i + by along the axis, or `fill` beyond its ends. */
static kiln_tensor *slid(kiln_tensor *x, int axis, int64_t by, double fill) {
    if (!x) return NULL;
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0}, length = x->shape.dims[axis];
    before[axis] = kiln_most(-by, 0), after[axis] = kiln_most(by, 0);
    return kiln_padded(kiln_narrowed(x, axis, after[axis], length - before[axis] - after[axis]),
                       before, after, kiln_bits_from_double(x->dtype, fill));
}

static kiln_tensor *flipped(kiln_tensor *x, int axis) {
    if (!x) return NULL;
    kiln_view view;
    kiln_view_whole(&view, &x->shape);
    view.start[axis] = x->shape.dims[axis] - 1;
    view.step[axis] = -1;
    return kiln_viewed(x, &view);
}

static kiln_tensor *running_backwards(kiln_op op, kiln_tensor *x, int axis) {
    return flipped(kiln_running(op, flipped(x, axis), axis), axis);
}

/* Those before it times those after it, along one axis at a time. No division meets a zero. */
static kiln_tensor *product_of_others(kiln_tensor *x, uint32_t axes) {
    if (!x) return NULL;
    int axis = __builtin_ctz(axes);
    kiln_tensor *others = kiln_times(slid(kiln_running(KILN_OP_MUL, x, axis), axis, -1, 1),
                                     slid(running_backwards(KILN_OP_MUL, x, axis), axis, 1, 1));
    if (!(axes &= axes - 1)) return others;
    return kiln_times(others,
                      spread(product_of_others(kiln_reduce(KILN_OP_MUL, x, 1u << axis), axes), x));
}

kiln_status kiln_reduce_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *x = y->sources[0];
    if (y->entry->op == KILN_OP_ADD || !axes_of(y))
        return kiln_accumulate(y->inputs[0], spread(g, x));
    if (y->entry->op == KILN_OP_MUL)
        return kiln_accumulate(y->inputs[0],
                               kiln_times(spread(g, x), product_of_others(x, axes_of(y))));
    /* Those that tie for the extreme share it evenly. NaNs tie with one another. */
    kiln_tensor *ties = kiln_map2(KILN_OP_OR, kiln_map2(KILN_OP_EQ, x, spread(y->value, x)),
                                  kiln_map2(KILN_OP_NE, x, x));
    kiln_tensor *count = kiln_reduce(KILN_OP_ADD, kiln_cast(ties, g->dtype), axes_of(y));
    return kiln_accumulate(y->inputs[0], kiln_only_where(ties, spread(kiln_over(g, count), x)));
}

/* An activation's result is not kept beside its input. The kernel that applies its slope can make
 * it again at little cost. */
static kiln_tensor *with_activation_again(const kiln_adjoint *x, int depth) {
    enum { DEEPEST = 8 };
    const kiln_adjoint *below = depth < DEEPEST ? kiln_adjoint_below(x) : NULL;
    if (!below) return kiln_activation_again(x);
    kiln_tensor *source = with_activation_again(below, depth + 1);
    return source == below->value ? x->value : source ? kiln_applied_again(x, &source) : NULL;
}

static kiln_tensor *factor_of(const kiln_adjoint *y, int k) {
    kiln_tensor *again = y->inputs[k] ? with_activation_again(y->inputs[k], 0) : y->sources[k];
    return y->inputs[k] && again == y->inputs[k]->value ? y->sources[k] : again;
}

/* Half operands get a half cotangent, so that all three products run on the same units. */
kiln_status kiln_contraction_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_dtype sums = g->dtype, operands = y->sources[0]->dtype;
    if (kiln_dtype_is_half(operands) && operands == y->sources[1]->dtype && sums == KILN_F32)
        g = kiln_cast(g, operands);
    for (int k = 0; k < 2; k++) {
        if (!y->inputs[k]) continue;
        kiln_transposition product = {.sums = sums, .precision = kiln_integers_of(y)[1]};
        kiln_view_whole(&product.view, &y->sources[k]->shape);
        kiln_add_factor(&product, spread(g, y->sources[k]));
        kiln_add_factor(&product, factor_of(y, !k));
        KILN_TRY(kiln_accumulate_viewed(y->inputs[k], &product));
    }
    return KILN_OK;
}

/* A running product's needs s[i] = g[i] + x[i + 1] * s[i + 1]. That is solved by doubling the
 * reach, and not by dividing, so zeros need no care. */
kiln_status kiln_scan_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    int axis = (int)*kiln_integers_of(y);
    if (y->entry->op == KILN_OP_ADD)
        return kiln_accumulate(y->inputs[0], running_backwards(KILN_OP_ADD, g, axis));
    if (y->entry->op != KILN_OP_MUL) return kiln_refuse_gradient(y, g);
    kiln_tensor *factors = slid(y->sources[0], axis, 1, 0);
    for (int64_t reach = 1; reach < y->value->shape.dims[axis]; reach *= 2) {
        g = kiln_plus(g, kiln_times(factors, slid(g, axis, reach, 0)));
        factors = kiln_times(factors, slid(factors, axis, reach, 0));
    }
    return kiln_accumulate(y->inputs[0], kiln_times(g, slid(y->value, axis, -1, 1)));
}

static kiln_tensor *at_chosen_tap(kiln_tensor *const *elements) {
    return kiln_only_where(kiln_map2(KILN_OP_EQ, elements[1], elements[2]), elements[0]);
}

kiln_status kiln_max_pool_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *windows = y->sources[0], *first = y->sources[2];
    kiln_tensor *factors[] = {kiln_reshaped(g, &first->shape), y->sources[1], first};
    kiln_transposition choice = {.combine = at_chosen_tap};
    kiln_view_whole(&choice.view, &windows->shape);
    for (int f = 0; f < 3; f++) kiln_add_factor(&choice, spread(factors[f], windows));
    return kiln_accumulate_viewed(y->inputs[0], &choice);
}

kiln_status kiln_softmax_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *total = kiln_reduce(KILN_OP_ADD, kiln_times(g, y->value), axes_of(y));
    return kiln_accumulate(y->inputs[0], kiln_times(y->value, kiln_minus(g, spread(total, g))));
}

kiln_status kiln_log_softmax_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *total = spread(kiln_reduce(KILN_OP_ADD, g, axes_of(y)), g);
    return kiln_accumulate(y->inputs[0],
                           kiln_minus(g, kiln_times(kiln_map1(KILN_OP_EXP, y->value), total)));
}

/* The exponentials are computed again, so that the forward pass need not store them. */
kiln_status kiln_sum_exp_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *x = y->sources[0];
    kiln_tensor *powers = kiln_map1(KILN_OP_EXP, kiln_minus(x, spread(y->sources[1], x)));
    return kiln_accumulate(y->inputs[0], kiln_times(powers, spread(g, x)));
}

/* Each use gets nodes of its own, which no kernel would be tempted to store. */
static kiln_tensor *standardized(const kiln_adjoint *y) {
    kiln_tensor *x = y->sources[KILN_NORM_X], *mean = y->sources[KILN_NORM_MEAN];
    return kiln_times(mean ? kiln_minus(x, spread(mean, x)) : x,
                      spread(y->sources[KILN_NORM_SCALE], x));
}

static kiln_tensor *summed_to(kiln_tensor *x, const kiln_tensor *parameter) {
    uint32_t axes = 0;
    for (int i = 0; x && i < x->shape.rank; i++)
        axes |= (uint32_t)(parameter->shape.dims[i] != x->shape.dims[i]) << i;
    return kiln_reduce(KILN_OP_ADD, x, axes);
}

static bool is_constant_along(const kiln_tensor *parameter, uint32_t axes) {
    return !parameter || kiln_size_along(&parameter->shape, axes) == 1;
}

/* For z = standardized(x) and h = g * weight: scale * (h - mean(h) - z * mean(h * z)). A batch
 * norm's weight comes out of those means, whose sums then serve its weight and bias too. */
kiln_status kiln_norm_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *weight = y->sources[KILN_NORM_WEIGHT], *bias = y->sources[KILN_NORM_BIAS],
                *scale = y->sources[KILN_NORM_SCALE];
    uint32_t axes = axes_of(y);
    bool shares_sums = is_constant_along(weight, axes) && is_constant_along(bias, axes);
    kiln_tensor *h = weight && !shares_sums ? kiln_times(g, spread(weight, g)) : g;
    kiln_tensor *moment = kiln_reduce(KILN_OP_ADD, kiln_times(h, standardized(y)), axes),
                *total = y->sources[KILN_NORM_MEAN] ? kiln_reduce(KILN_OP_ADD, h, axes) : NULL;
    KILN_GIVE(y, KILN_NORM_WEIGHT,
              summed_to(shares_sums ? moment : kiln_times(g, standardized(y)), weight));
    KILN_GIVE(y, KILN_NORM_BIAS, summed_to(shares_sums && total ? total : g, bias));
    if (!y->inputs[KILN_NORM_X]) return KILN_OK;
    double inverse = 1 / (double)kiln_size_along(&g->shape, axes);
    if (y->sources[KILN_NORM_MEAN])
        h = kiln_minus(h, spread(kiln_map_number(KILN_OP_MUL, total, inverse), g));
    h = kiln_minus(
        h, kiln_times(standardized(y), spread(kiln_map_number(KILN_OP_MUL, moment, inverse), g)));
    if (weight && shares_sums) scale = kiln_times(scale, spread(weight, scale));
    return kiln_accumulate(y->inputs[KILN_NORM_X], kiln_times(h, spread(scale, g)));
}

/* Activation functions. */
#include "ops/layers.h"
#include "ops/named.h"

#include <math.h>

/* A formula on float32 or float64, with the function's one parameter if it has any. */
typedef kiln_tensor *activation(kiln_tensor *x, double parameter);

static kiln_tensor *activate(const char *operation, activation *formula, kiln_tensor *x,
                             double parameter) {
    if (kiln_check_tensor(operation, x)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *result = formula(kiln_layer_input(x), parameter);
    return kiln_finish(scope, kiln_cast(result, kiln_layer_type(kiln_tensor_dtype(x))));
}

static kiln_tensor *times(kiln_tensor *x, double factor) {
    return kiln_map_number(KILN_OP_MUL, x, factor);
}

static kiln_tensor *itself_above(kiln_tensor *x, double threshold, kiln_tensor *otherwise) {
    return kiln_select(kiln_map2(KILN_OP_LT, kiln_like(x, threshold), x), x, otherwise);
}

static kiln_tensor *over_one_plus_exp(kiln_tensor *numerator, kiln_tensor *exponent) {
    return kiln_map2(KILN_OP_DIV, numerator,
                     kiln_map_number(KILN_OP_ADD, kiln_map1(KILN_OP_EXP, exponent), 1));
}

static kiln_tensor *leaky_relu(kiln_tensor *x, double slope) {
    return itself_above(x, 0, times(x, slope));
}

static kiln_tensor *elu(kiln_tensor *x, double alpha) {
    return KILN_NAMED_WITH(KILN_NAMED_ELU, &alpha,
                           itself_above(x, 0, times(kiln_map1(KILN_OP_EXPM1, x), alpha)), x);
}

static kiln_tensor *logistic(kiln_tensor *x, double gates_x) {
    kiln_tensor *y =
        over_one_plus_exp(gates_x != 0 ? x : kiln_like(x, 1), kiln_map1(KILN_OP_NEG, x));
    return KILN_NAMED_WITH(gates_x != 0 ? KILN_NAMED_SILU : KILN_NAMED_SIGMOID, &gates_x, y, x);
}

static kiln_tensor *softplus(kiln_tensor *x, double threshold) {
    kiln_tensor *y =
        itself_above(x, threshold, kiln_map1(KILN_OP_LOG1P, kiln_map1(KILN_OP_EXP, x)));
    return KILN_NAMED_WITH(KILN_NAMED_SOFTPLUS, &threshold, y, x);
}

static kiln_tensor *gelu(kiln_tensor *x, double scale) {
    kiln_tensor *error_function = kiln_map1(KILN_OP_ERF, times(x, scale));
    kiln_tensor *y =
        kiln_map2(KILN_OP_MUL, times(x, 0.5), kiln_map_number(KILN_OP_ADD, error_function, 1));
    return KILN_NAMED_WITH(KILN_NAMED_GELU, &scale, y, x);
}

/* x (1 + tanh(u)) / 2 equals x / (1 + exp(-2u)), which is cheaper and does not cancel. */
static kiln_tensor *gelu_tanh(kiln_tensor *x, double cubic) {
    double scale = -2 * sqrt(M_2_PI);
    kiln_tensor *slope =
        kiln_map_number(KILN_OP_ADD, times(kiln_map2(KILN_OP_MUL, x, x), scale * cubic), scale);
    return KILN_NAMED_WITH(KILN_NAMED_GELU_TANH, &cubic,
                           over_one_plus_exp(x, kiln_map2(KILN_OP_MUL, x, slope)), x);
}

kiln_tensor *kiln_relu(kiln_tensor *x) {
    if (kiln_check_tensor("relu", x)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, KILN_NAMED(KILN_NAMED_RELU, kiln_map_number(KILN_OP_MAX, x, 0), x));
}

kiln_tensor *kiln_leaky_relu(kiln_tensor *x, double slope) {
    return activate("leaky_relu", leaky_relu, x, slope);
}

kiln_tensor *kiln_elu(kiln_tensor *x, double alpha) { return activate("elu", elu, x, alpha); }
kiln_tensor *kiln_sigmoid(kiln_tensor *x) { return activate("sigmoid", logistic, x, false); }
kiln_tensor *kiln_silu(kiln_tensor *x) { return activate("silu", logistic, x, true); }
kiln_tensor *kiln_softplus(kiln_tensor *x) { return activate("softplus", softplus, x, 20); }
kiln_tensor *kiln_gelu(kiln_tensor *x) { return activate("gelu", gelu, x, M_SQRT1_2); }
kiln_tensor *kiln_gelu_tanh(kiln_tensor *x) {
    return activate("gelu_tanh", gelu_tanh, x, 0.044715);
}

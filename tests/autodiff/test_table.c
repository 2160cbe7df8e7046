/* The table of rules is complete, and the C API of gradients. */
#include "support/check.h"

#include "autodiff/rules.h"

#include <math.h>

KILN_TEST(every_primitive_with_sources_has_a_rule) {
    for (int kind = 0; kind < KILN_NAMED_END; kind++) {
        switch (kind) {
        case KILN_NODE_BUFFER: /* no sources */
        case KILN_NODE_PLACEHOLDER:
        case KILN_NODE_CONSTANT:
        case KILN_NODE_IOTA:
        case KILN_NODE_RANDOM:
        case KILN_NODE_COLLECTIVE: /* made below the tape */
        case KILN_NODE_PACKED:
        case KILN_NAMED_STOP: /* the walk's own */
        case KILN_NAMED_CUSTOM:
        case KILN_NAMED_OUTPUT:
        case KILN_NAMED_CHECKPOINT: break;
        default:
            if (!kiln_rule_for(kind))
                KILN_FAIL("no gradient rule for %s (%d)",
                          kind < KILN_NODE_KINDS ? kiln_node_names[kind] : "a named operation",
                          kind);
        }
    }
}

static kiln_tensor *number(double value) {
    return kiln_from_data(kiln_device_get("interp"), KILN_F64, KILN_SCALAR_SHAPE, &value,
                          sizeof value);
}

static double value_of(kiln_tensor *x) {
    double value = NAN;
    KILN_CHECK_OK(kiln_read(x, &value, sizeof value));
    return value;
}

static kiln_status apply_op(void *op, kiln_tensor *const *inputs, size_t count,
                            kiln_tensor **output) {
    (void)count;
    return (*output = kiln_graph_map(*(kiln_op *)op, KILN_F64, inputs)) ? KILN_OK : KILN_E_INTERNAL;
}

static double op_at(kiln_op op, const double *at, int moved, double by) {
    kiln_tensor *inputs[3];
    for (int k = 0; k < 3; k++) inputs[k] = number(at[k] + (k == moved) * by);
    return value_of(kiln_graph_map(op, KILN_F64, inputs));
}

KILN_TEST(every_elementwise_op_on_floats_agrees_with_differences) {
    for (kiln_op op = 0; op < KILN_OP_COUNT; op++) {
        const kiln_op_info *info = &kiln_ops[op];
        if (!(info->flags & KILN_ELEMENTWISE) || !(info->flags & KILN_ON_FLOATS) ||
            info->flags & KILN_COMPARES || op == KILN_OP_SELECT)
            continue;
        double at[] = {op == KILN_OP_ACOSH ? 1.7 : 0.7, 0.3, -1.2};
        kiln_tensor *inputs[] = {number(at[0]), number(at[1]), number(at[2])}, *gradients[3];
        KILN_CHECK_OK(kiln_grad(apply_op, &op, inputs, (size_t)info->arity, gradients));
        for (int k = 0; k < info->arity; k++)
            KILN_CHECK_NEAR(value_of(gradients[k]),
                            (op_at(op, at, k, 1e-6) - op_at(op, at, k, -1e-6)) / 2e-6, 1e-7);
    }
}

static kiln_status square(void *context, kiln_tensor *const *x, size_t count, kiln_tensor **y) {
    (void)context, (void)count;
    return (*y = kiln_mul(*x, *x)) ? KILN_OK : kiln_last_error()->status;
}

static kiln_status tenfold(void *context, kiln_tensor *const *inputs, kiln_tensor *const *outputs,
                           kiln_tensor *const *cotangents, kiln_tensor **gradients) {
    (void)context, (void)inputs;
    *gradients = kiln_mul(kiln_mul(*cotangents, *outputs), kiln_scalar(10));
    return KILN_OK;
}

static void count_call(void *calls) { ++*(int *)calls; }

/* x^2, with 10 x^2 for its slope; plus x^2 under a checkpoint; plus a constant x^2. */
static kiln_status three_squares(void *frees, kiln_tensor *const *x, size_t count,
                                 kiln_tensor **y) {
    kiln_tensor *custom, *again;
    KILN_CHECK(kiln_differentiating());
    KILN_CHECK_OK(kiln_custom_vjp(square, NULL, (kiln_backward){tenfold, frees, count_call}, x,
                                  count, &custom, 1));
    KILN_CHECK_OK(kiln_call_checkpointed(square, NULL, x, count, &again));
    *y = kiln_add(kiln_add(custom, again), kiln_stop_gradient(again));
    return KILN_OK;
}

KILN_TEST(transforms_work_from_c_and_leave_nothing_behind) {
    int frees = 0;
    kiln_tensor *x = number(3), *gradient, *y;
    KILN_CHECK_NEAR(value_of(kiln_value_and_grad(three_squares, &frees, &x, 1, &gradient)), 27, 0);
    KILN_CHECK_NEAR(value_of(gradient), 96, 0);
    KILN_CHECK_EQ(frees, 1);

    kiln_pullback *pullback = kiln_vjp(square, NULL, &x, 1, &y, 1);
    KILN_CHECK_OK(kiln_pull_back(pullback, &y, &gradient));
    KILN_CHECK_NEAR(value_of(gradient), 54, 0);
    kiln_tensor *vector = kiln_reshape(x, KILN_SHAPE(1));
    KILN_CHECK_EQ(kiln_pull_back(pullback, &vector, &gradient), KILN_E_SHAPE);
    kiln_pullback_free(pullback);

    kiln_tensor *mixed[] = {x, kiln_astype(x, KILN_I32)};
    KILN_CHECK(!kiln_vjp_begin(mixed, 2));
    KILN_CHECK_ERROR(KILN_E_TYPE, "grad: cannot differentiate by a tensor of int32");
    KILN_CHECK(!kiln_differentiating());
    KILN_CHECK_NEAR(value_of(x), 3, 0);
}

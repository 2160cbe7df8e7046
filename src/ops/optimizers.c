/* SGD, AdamW and clipping. All new values are built before the first is written. */
#include <kiln/optim.h>

#include "ops/layers.h"

#include "graph/tape.h"
#include "graph/trace.h"

#include <math.h>
#include <stdlib.h>

/* Tensors, and the values that they are to take. */
typedef struct writes {
    kiln_tensor **targets, **values;
    size_t count;
} writes;

static kiln_status begin_writes(writes *all, size_t most) {
    all->targets = kiln_allocate(2 * most, sizeof(kiln_tensor *));
    all->values = all->targets + most;
    return all->targets ? KILN_OK : KILN_E_NOMEM;
}

static kiln_tensor *add_write(writes *all, kiln_tensor *target, kiln_tensor *value) {
    all->targets[all->count] = target;
    all->values[all->count++] = kiln_cast(value, target->dtype);
    return value;
}

/* Outside a trace the writes run now, together, so that no step rests on a lazy earlier one. */
static kiln_status end_writes(writes *all, kiln_scope scope, kiln_status status) {
    for (size_t i = 0; i < all->count && status == KILN_OK; i++)
        if (!all->values[i]) status = kiln_earlier_failure();
    for (size_t i = 0; i < all->count && status == KILN_OK; i++)
        status = kiln_graph_rebind(all->targets[i], all->values[i]);
    kiln_scope_close(scope);
    if (status == KILN_OK && !kiln_trace_id() && !kiln_tape_current())
        status = kiln_realize_all(all->targets, all->count);
    free((void *)all->targets);
    return status;
}

static kiln_status check_floats(const char *operation, const char *what,
                                kiln_tensor *const *tensors, size_t count,
                                kiln_tensor *const *like) {
    if (count && !tensors) return kiln_fail(KILN_E_ARGUMENT, "%s: a list is NULL", operation);
    for (size_t i = 0; i < count; i++) {
        KILN_TRY(kiln_check_tensor(operation, tensors[i]));
        if (!kiln_dtype_is_float(tensors[i]->dtype))
            return kiln_fail(KILN_E_TYPE, "%s: %s %zu is of %s, not of floats", operation, what, i,
                             kiln_dtype_name(tensors[i]->dtype));
        if (like && !kiln_shape_equal(&tensors[i]->shape, &like[i]->shape))
            return kiln_fail(KILN_E_SHAPE, "%s: parameter %zu has shape %s, but its %s has %s",
                             operation, i, KILN_SHAPE_CHARS(like[i]), what,
                             KILN_SHAPE_CHARS(tensors[i]));
        if (like && !kiln_common_device(operation, (kiln_tensor *[]){like[i], tensors[i]}, 2))
            return kiln_earlier_failure();
    }
    return KILN_OK;
}

static kiln_status check_number(const char *operation, const char *name, double value,
                                double limit) {
    if (value >= 0 && value < limit) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "%s: %s must be at least 0 and below %g, not %g", operation,
                     name, limit, value);
}

static kiln_status check_step(const char *operation, const kiln_step_options *step) {
    if (!step) return kiln_fail(KILN_E_ARGUMENT, "%s: the options are NULL", operation);
    KILN_TRY(check_floats(operation, "parameter", step->parameters, step->count, NULL));
    KILN_TRY(check_floats(operation, "gradient", step->gradients, step->count, step->parameters));
    KILN_TRY(kiln_check_broadcasts_to(operation, step->learning_rate, &KILN_SCALAR_SHAPE));
    return check_number(operation, "the weight decay", step->weight_decay, INFINITY);
}

/* A number, with the device and type of x. */
static kiln_tensor *number_for(kiln_tensor *number, const kiln_tensor *x) {
    if (!x) return NULL;
    if (!kiln_is_scalar(number)) number = kiln_graph_to(number, x->device);
    return number ? kiln_operand_as("step", number, x->device, x->dtype, &KILN_SCALAR_SHAPE) : NULL;
}

static kiln_tensor *scaled_by(kiln_tensor *x, kiln_tensor *number) {
    return x ? kiln_map2(KILN_OP_MUL, x, kiln_broadcast(number, &x->shape)) : NULL;
}

/* a + b * factor */
static kiln_tensor *plus_times(kiln_tensor *a, kiln_tensor *b, double factor) {
    return factor ? kiln_map2(KILN_OP_ADD, a, kiln_map_number(KILN_OP_MUL, b, factor)) : a;
}

static double decay_of(const kiln_step_options *step, size_t i) {
    return step->is_exempt && step->is_exempt[i] ? 0 : step->weight_decay;
}

kiln_tensor *kiln_optimizer_state(kiln_tensor *parameter) {
    if (check_floats("optimizer", "parameter", &parameter, 1, NULL)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *state = kiln_graph_alias(kiln_widen(parameter));
    return kiln_finish(scope, kiln_graph_rebind(state, kiln_like(state, 0)) ? NULL : state);
}

kiln_status kiln_sgd_step(const kiln_step_options *step, kiln_tensor *const *velocities,
                          double momentum, bool nesterov) {
    KILN_TRY(check_step("sgd", step));
    KILN_TRY(check_number("sgd", "the momentum", momentum, INFINITY));
    if (momentum) KILN_TRY(check_floats("sgd", "state", velocities, step->count, step->parameters));
    writes all = {0};
    KILN_TRY(begin_writes(&all, 2 * step->count));
    kiln_scope scope = kiln_scope_open();
    for (size_t i = 0; i < step->count; i++) {
        kiln_tensor *p = kiln_widen(step->parameters[i]);
        kiln_dtype dtype = kiln_tensor_dtype(p);
        kiln_tensor *g =
            p ? plus_times(kiln_cast(step->gradients[i], dtype), p, decay_of(step, i)) : NULL;
        if (momentum && g) {
            kiln_tensor *velocity = add_write(
                &all, velocities[i], plus_times(g, kiln_cast(velocities[i], dtype), momentum));
            g = nesterov ? plus_times(g, velocity, momentum) : velocity;
        }
        add_write(&all, step->parameters[i],
                  kiln_map2(KILN_OP_SUB, p, scaled_by(g, number_for(step->learning_rate, p))));
    }
    return end_writes(&all, scope, KILN_OK);
}

typedef struct adamw {
    double beta1, beta2, epsilon;
    /* For parameters with the device and type of `like`. */
    const kiln_tensor *like;
    kiln_tensor *shrinkage, *step_size, *inverse_root_bias;
} adamw;

/* 1 - beta ** count, without the cancellation. */
static kiln_tensor *bias_after(kiln_tensor *count, double beta) {
    return kiln_map1(KILN_OP_NEG,
                     kiln_map1(KILN_OP_EXPM1, kiln_map_number(KILN_OP_MUL, count, log(beta))));
}

static void find_coefficients(adamw *self, const kiln_step_options *step, kiln_tensor *count,
                              const kiln_tensor *p) {
    if (self->like && self->like->device == p->device && self->like->dtype == p->dtype) return;
    self->like = p;
    kiln_tensor *rate = number_for(step->learning_rate, p), *one = kiln_like(rate, 1);
    count = number_for(count, p);
    self->shrinkage = plus_times(one, rate, -step->weight_decay);
    self->step_size = kiln_map2(KILN_OP_DIV, rate, bias_after(count, self->beta1));
    self->inverse_root_bias =
        kiln_map2(KILN_OP_DIV, one, kiln_map1(KILN_OP_SQRT, bias_after(count, self->beta2)));
}

static kiln_tensor *moving_average(writes *all, kiln_tensor *state, kiln_tensor *x, double beta) {
    if (!x) return NULL;
    kiln_tensor *old = kiln_map_number(KILN_OP_MUL, kiln_cast(state, x->dtype), beta);
    return add_write(all, state, plus_times(old, x, 1 - beta));
}

kiln_status kiln_adamw_step(const kiln_step_options *step, kiln_tensor *const *means,
                            kiln_tensor *const *squares, kiln_tensor *steps, double beta1,
                            double beta2, double epsilon) {
    KILN_TRY(check_step("adamw", step));
    KILN_TRY(check_floats("adamw", "state", means, step->count, step->parameters));
    KILN_TRY(check_floats("adamw", "state", squares, step->count, step->parameters));
    KILN_TRY(kiln_check_tensor("adamw", steps));
    if (steps->shape.rank || !kiln_dtype_is_integer(steps->dtype))
        return kiln_fail(KILN_E_TYPE, "adamw: the count of steps must be an integer with no axes");
    KILN_TRY(check_number("adamw", "a beta", beta1, 1));
    KILN_TRY(check_number("adamw", "a beta", beta2, 1));
    KILN_TRY(check_number("adamw", "epsilon", epsilon, INFINITY));
    writes all = {0};
    KILN_TRY(begin_writes(&all, 3 * step->count + 1));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *count = add_write(&all, steps, kiln_map_int(KILN_OP_ADD, steps, 1));
    adamw self = {beta1, beta2, epsilon};
    for (size_t i = 0; i < step->count; i++) {
        kiln_tensor *p = kiln_widen(step->parameters[i]);
        if (!p || !count) return end_writes(&all, scope, kiln_earlier_failure());
        find_coefficients(&self, step, count, p);
        kiln_tensor *g = kiln_cast(step->gradients[i], p->dtype);
        kiln_tensor *mean = moving_average(&all, means[i], g, beta1),
                    *square = moving_average(&all, squares[i], kiln_map2(KILN_OP_MUL, g, g), beta2);
        kiln_tensor *deviation = kiln_map_number(
            KILN_OP_ADD, scaled_by(kiln_map1(KILN_OP_SQRT, square), self.inverse_root_bias),
            epsilon);
        kiln_tensor *change = scaled_by(kiln_map2(KILN_OP_DIV, mean, deviation), self.step_size);
        add_write(
            &all, step->parameters[i],
            kiln_map2(KILN_OP_SUB, decay_of(step, i) ? scaled_by(p, self.shrinkage) : p, change));
    }
    return end_writes(&all, scope, KILN_OK);
}

/* In pairs, so that the sum of many is neither deep nor inaccurate. */
static kiln_tensor *sum_of_squares(kiln_tensor *const *tensors, size_t count, kiln_dtype dtype,
                                   kiln_device *device) {
    if (count > 1)
        return kiln_map2(KILN_OP_ADD, sum_of_squares(tensors, count / 2, dtype, device),
                         sum_of_squares(tensors + count / 2, count - count / 2, dtype, device));
    kiln_tensor *x = kiln_cast(tensors[0], dtype);
    kiln_tensor *sum = kiln_reduce(KILN_OP_ADD, kiln_map2(KILN_OP_MUL, x, x),
                                   kiln_axis_range(0, tensors[0]->shape.rank));
    return kiln_graph_to(kiln_reshaped(sum, &KILN_SCALAR_SHAPE), device);
}

kiln_tensor *kiln_clip_grad_norm(kiln_tensor *const *gradients, size_t count, double max_norm) {
    const char *operation = "clip_grad_norm";
    if (check_floats(operation, "gradient", gradients, count, NULL)) return NULL;
    if (!count) return KILN_REFUSE(KILN_E_ARGUMENT, "%s: there are no gradients", operation);
    if (!(max_norm >= 0))
        return KILN_REFUSE(KILN_E_ARGUMENT, "%s: max_norm must be at least 0, not %g", operation,
                           max_norm);
    kiln_scope scope = kiln_scope_open();
    kiln_dtype dtype = KILN_F32;
    for (size_t i = 0; i < count; i++)
        if (gradients[i]->dtype == KILN_F64) dtype = KILN_F64;
    kiln_tensor *norm =
        kiln_map1(KILN_OP_SQRT, sum_of_squares(gradients, count, dtype, gradients[0]->device));
    kiln_tensor *factor = kiln_map_number(
        KILN_OP_MIN,
        kiln_map2(KILN_OP_DIV, kiln_like(norm, max_norm), kiln_map_number(KILN_OP_ADD, norm, 1e-6)),
        1);
    writes all = {0};
    if (!factor || begin_writes(&all, count) != KILN_OK) return kiln_finish(scope, NULL);
    kiln_scope inner = kiln_scope_open();
    for (size_t i = 0; i < count; i++) {
        kiln_tensor *g = kiln_widen(gradients[i]);
        add_write(&all, gradients[i], scaled_by(g, number_for(factor, g)));
    }
    return kiln_finish(scope, end_writes(&all, inner, KILN_OK) == KILN_OK ? norm : NULL);
}

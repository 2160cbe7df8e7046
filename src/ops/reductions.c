/* Reductions. Each formula keeps the reduced axes, and reduce() drops them if asked to. */
#include <kiln/reductions.h>

#include "ops/named.h"
#include "ops/scan.h"

#include <math.h>

typedef struct reduction {
    const char *name;
    kiln_tensor *(*formula)(const struct reduction *self, kiln_tensor *x, uint32_t mask);
    kiln_op op;
    bool needs_elements;
    bool takes_root;
    double correction;
} reduction;

static kiln_tensor *reduce(const reduction *self, kiln_tensor *x, kiln_axes *axes, bool keepdims) {
    uint32_t mask;
    if (kiln_check_axes(self->name, x, axes, &mask)) return NULL;
    if (self->needs_elements && kiln_size_along(kiln_shape_of(x), mask) == 0)
        return KILN_REFUSE(KILN_E_SHAPE, "%s: cannot reduce an empty axis of %s", self->name,
                           KILN_SHAPE_CHARS(x));
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(
        scope, kiln_squeezed(self->formula(self, x, mask), keepdims ? 0 : mask), x);
}

static kiln_tensor *total(const reduction *self, kiln_tensor *x, uint32_t mask) {
    kiln_dtype dtype = kiln_total_type(kiln_tensor_dtype(x));
    /* Bools and bytes are added faster in 32 bits, if that cannot overflow. */
    int64_t largest = kiln_tensor_dtype(x) == KILN_BOOL ? 1 : UINT8_MAX;
    bool is_small = self->op == KILN_OP_ADD && !kiln_dtype_is_float(dtype) &&
                    kiln_dtype_size(kiln_tensor_dtype(x)) == 1 &&
                    kiln_size_along(kiln_shape_of(x), mask) <= INT32_MAX / largest;
    return kiln_cast(kiln_reduce(self->op, kiln_cast(x, is_small ? KILN_I32 : dtype), mask), dtype);
}

/* In a type that the primitive can fold. */
static kiln_tensor *ordered(kiln_tensor *x) {
    return kiln_tensor_dtype(x) == KILN_BOOL ? kiln_cast(x, KILN_U8) : kiln_widen(x);
}

static kiln_tensor *extreme(const reduction *self, kiln_tensor *x, uint32_t mask) {
    return kiln_cast(kiln_reduce(self->op, ordered(x), mask), kiln_tensor_dtype(x));
}

static kiln_tensor *truth(const reduction *self, kiln_tensor *x, uint32_t mask) {
    return extreme(self, kiln_cast(x, KILN_BOOL), mask);
}

/* The least position that holds the extreme. If any element is NaN, so is the extreme. */
static kiln_tensor *position(const reduction *self, kiln_tensor *x, uint32_t mask) {
    const kiln_shape *shape = kiln_shape_of(x);
    kiln_tensor *values = ordered(x);
    kiln_tensor *best = kiln_broadcast(kiln_reduce(self->op, values, mask), shape);
    kiln_tensor *matches = kiln_map2(KILN_OP_EQ, values, best);
    if (kiln_dtype_is_float(kiln_tensor_dtype(x)))
        matches = kiln_map2(KILN_OP_OR, matches, kiln_map2(KILN_OP_NE, values, values));
    kiln_shape reduced = *shape;
    for (int i = 0; i < shape->rank; i++)
        if (!(mask >> i & 1)) reduced.dims[i] = 1;
    kiln_dtype index = kiln_index_type(kiln_shape_size(&reduced));
    kiln_tensor *positions =
        kiln_broadcast(kiln_graph_iota(kiln_tensor_device(x), index, &reduced), shape);
    kiln_tensor *never = kiln_like_int(positions, (int64_t)kiln_bits_highest(index));
    return kiln_cast(kiln_reduce(KILN_OP_MIN, kiln_select(matches, positions, never), mask),
                     KILN_I64);
}

static kiln_dtype mean_type(const kiln_tensor *x) {
    return kiln_dtype_is_inexact(kiln_tensor_dtype(x)) ? kiln_tensor_dtype(x) : KILN_F64;
}

static kiln_tensor *mean(const reduction *self, kiln_tensor *x, uint32_t mask) {
    (void)self;
    return kiln_cast(kiln_average(kiln_widen(kiln_cast(x, mean_type(x))), mask), mean_type(x));
}

/* Two passes, since the difference of two sums would cancel when the mean is large. */
static kiln_tensor *spread(const reduction *self, kiln_tensor *x, uint32_t mask) {
    const kiln_shape *shape = kiln_shape_of(x);
    kiln_tensor *values = kiln_widen(kiln_cast(x, mean_type(x)));
    kiln_tensor *centred =
        kiln_map2(KILN_OP_SUB, values, kiln_broadcast(kiln_average(values, mask), shape));
    kiln_tensor *squares = kiln_reduce(KILN_OP_ADD, kiln_squared_size(centred), mask);
    double freedom = fmax((double)kiln_size_along(shape, mask) - self->correction, 0);
    kiln_tensor *variance = kiln_map_number(KILN_OP_DIV, squares, freedom);
    kiln_dtype dtype = kiln_part_type(mean_type(x));
    if (!self->takes_root) return kiln_cast(variance, dtype);
    return kiln_cast(KILN_NAMED(KILN_NAMED_DEVIATION, kiln_map1(KILN_OP_SQRT, variance), variance),
                     dtype);
}

kiln_tensor *kiln_sum(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"sum", total, .op = KILN_OP_ADD}, x, &axes, keepdims);
}

kiln_tensor *kiln_prod(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"prod", total, .op = KILN_OP_MUL}, x, &axes, keepdims);
}

kiln_tensor *kiln_mean(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"mean", .formula = mean}, x, &axes, keepdims);
}

kiln_tensor *kiln_any(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"any", truth, .op = KILN_OP_MAX}, x, &axes, keepdims);
}

kiln_tensor *kiln_all(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"all", truth, .op = KILN_OP_MIN}, x, &axes, keepdims);
}

kiln_tensor *kiln_max(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"max", extreme, KILN_OP_MAX, .needs_elements = true}, x, &axes,
                  keepdims);
}

kiln_tensor *kiln_min(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"min", extreme, KILN_OP_MIN, .needs_elements = true}, x, &axes,
                  keepdims);
}

kiln_tensor *kiln_argmax(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"argmax", position, KILN_OP_MAX, .needs_elements = true}, x, &axes,
                  keepdims);
}

kiln_tensor *kiln_argmin(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return reduce(&(reduction){"argmin", position, KILN_OP_MIN, .needs_elements = true}, x, &axes,
                  keepdims);
}

kiln_tensor *kiln_var(kiln_tensor *x, kiln_axes axes, bool keepdims, double correction) {
    return reduce(&(reduction){"var", spread, .correction = correction}, x, &axes, keepdims);
}

kiln_tensor *kiln_std(kiln_tensor *x, kiln_axes axes, bool keepdims, double correction) {
    return reduce(&(reduction){"std", spread, .takes_root = true, .correction = correction}, x,
                  &axes, keepdims);
}

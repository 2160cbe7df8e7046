/* Random elementwise operations, reductions and products. */
#include "schedule/programs/builder.h"

#include <stdio.h>

enum { COMMON_FUNCTIONS = 9 };

static int add_named(builder *self, step s, const char *name) {
    (void)snprintf(s.name, sizeof s.name, "%s", name);
    return add_step(self, s);
}

static int partner_of(builder *self, int x, kiln_shape shape) {
    return value_like(self, draw_type_near(self, self->values[x]->dtype), shape);
}

/* A value that broadcasts with x: often an earlier one, which the graph then shares. */
static int neighbour_of(builder *self, int x) {
    for (int i = self->program->count - 1; i >= 0; i--) {
        kiln_shape joint;
        if (self->values[i] && ref_broadcast_shapes(shape_of(self, i), shape_of(self, x), &joint) &&
            ref_size(&joint) <= self->most_elements && chance(self, i == x ? 10 : 40))
            return i;
    }
    return partner_of(self, x, draw_broadcastable(self, *shape_of(self, x)));
}

int add_cast(builder *self, int x) {
    kiln_dtype dtype = (kiln_dtype)ONE_OF(self, self->usual_type, draw(self, KILN_BOOL, KILN_F64));
    return add_step(self, (step){STEP_CAST, {x}, 1, .dtype = dtype});
}

int add_elementwise(builder *self, int x) {
    int64_t choices = chance(self, 65) ? COMMON_FUNCTIONS : (int64_t)ref_function_count;
    const ref_function *function = &ref_functions[draw(self, 0, choices - 1)];
    step s = {STEP_APPLY, {x, x}, .count = function->unary ? 1 : 2};
    if (function->binary && chance(self, 25)) {
        s = (step){STEP_APPLY_SCALAR, {x}, 1, .number = draw_number(self, self->values[x]->dtype)};
    } else if (function->binary) {
        int other = neighbour_of(self, x);
        s.operands[chance(self, 70)] = other;
    }
    return add_named(self, s, function->name);
}

int add_where(builder *self, int x) {
    int condition =
        add_named(self, (step){STEP_APPLY, {neighbour_of(self, x), x}, .count = 2}, "less");
    if (condition == NO_VALUE) return NO_VALUE;
    return add_step(self,
                    (step){STEP_WHERE, {condition, x, neighbour_of(self, condition)}, .count = 3});
}

/* As in x += y, or x[...] = x.T. */
int add_in_place(builder *self, int x) {
    int result = chance(self, 70)   ? add_elementwise(self, x)
                 : chance(self, 50) ? add_flip(self, x)
                                    : add_permute(self, x);
    return add_step(self, (step){STEP_ASSIGN, {x, result}, .count = 2});
}

int add_reduction(builder *self, int x) {
    static const char *const names[] = {"sum",    "prod", "max", "min",     "argmax",
                                        "argmin", "mean", "var", "softmax", "layer_norm"};
    step s = {STEP_REDUCE, {x}, 1, .axis = chance(self, 50), .number = 0.125};
    s.option = chance(self, 35) ? REDUCE_SUM : (int)draw(self, 0, REDUCE_LAYER_NORM);
    int rank = shape_of(self, x)->rank, certain = (int)draw(self, 0, kiln_most(rank - 1, 0));
    for (int axis = 0; axis < rank; axis++)
        if (axis == certain || chance(self, 25)) s.a.dims[s.a.rank++] = axis;
    int result = add_named(self, s, names[s.option]);
    if (!s.axis || chance(self, 50)) return result;
    return add_named(self, (step){STEP_APPLY, {x, result}, .count = 2}, "sub");
}

int add_scan(builder *self, int x) {
    int rank = shape_of(self, x)->rank;
    if (rank == 0) return NO_VALUE;
    step s = {STEP_SCAN, {x}, 1, .axis = (int)draw(self, 0, rank - 1)};
    s.option = chance(self, 80) ? REF_SUM : REF_PRODUCT;
    return add_named(self, s, s.option == REF_SUM ? "cumsum" : "cumprod");
}

/* A size for a new axis of a product with x, in which `summed` elements make each result. */
static int64_t draw_width(builder *self, int x, int64_t summed) {
    int64_t size = kiln_most(self->values[x]->size, 1);
    return draw_size(self, kiln_least(self->most_products / size,
                                      self->most_elements * kiln_most(summed, 1) / size));
}

int add_matmul(builder *self, int x) {
    const kiln_shape *own = shape_of(self, x);
    if (own->rank == 0) return NO_VALUE;
    bool first = chance(self, 60);
    int64_t depth = own->dims[first || own->rank == 1 ? own->rank - 1 : own->rank - 2];
    kiln_shape batch = *own;
    batch.rank = chance(self, 50) ? 0 : (int)kiln_most(own->rank - 2, 0);
    kiln_shape shape = draw_broadcastable(self, batch);
    int64_t width = draw_width(self, x, depth);
    shape.dims[shape.rank++] = first ? depth : width;
    shape.dims[shape.rank++] = first ? width : depth;
    int other = partner_of(self, x, chance(self, 12) ? KILN_SHAPE(depth) : shape);
    step s = {STEP_MATMUL, {first ? x : other, first ? other : x}, 2, .dtype = KILN_AUTO};
    if (chance(self, 15))
        s.dtype = (kiln_dtype)ONE_OF(self, KILN_F32, KILN_F32, KILN_F16, KILN_F64);
    return add_step(self, s);
}

/* A contraction as a user might spell it: broadcast, multiply, sum. */
int add_summed_product(builder *self, int x) {
    const kiln_shape *own = shape_of(self, x);
    kiln_shape spread = {.rank = own->rank + 1}, other = spread;
    step sum = {STEP_REDUCE, .count = 1, .option = REDUCE_SUM};
    int64_t added = draw(self, 0, own->rank);
    for (int i = 0; i < spread.rank; i++) {
        spread.dims[i] = i == added ? 1 : own->dims[i - (i > added)];
        other.dims[i] = i == added ? draw_width(self, x, 1) : chance(self, 60) ? spread.dims[i] : 1;
        if (i != added && chance(self, other.dims[i] == 1 ? 10 : 70)) sum.a.dims[sum.a.rank++] = i;
    }
    step product = {
        STEP_APPLY, {add_step(self, (step){STEP_RESHAPE, {x}, 1, .a = spread})}, .count = 2};
    product.operands[1] = partner_of(self, x, other);
    sum.operands[0] = add_named(self, product, "mul");
    return add_named(self, sum, "sum");
}

int add_einsum(builder *self, int x) {
    kiln_shape sizes = *shape_of(self, x), other = {0};
    char first[MOST_AXES + 1] = {0}, second[MOST_AXES + 2] = {0}, output[MOST_AXES + 2] = {0};
    for (int i = 0; i < sizes.rank; i++) first[i] = (char)('a' + i);
    sizes.dims[sizes.rank++] = draw_width(self, x, 1);
    kiln_shape order = draw_order(self, sizes.rank);
    for (int i = 0; i < sizes.rank; i++) {
        int64_t label = order.dims[i];
        if (label < sizes.rank - 1 && chance(self, 40)) continue;
        second[other.rank] = (char)('a' + label);
        other.dims[other.rank++] = sizes.dims[label];
    }
    order = draw_order(self, sizes.rank);
    for (int i = 0, count = 0; i < sizes.rank; i++)
        if (chance(self, 60)) output[count++] = (char)('a' + order.dims[i]);
    step s = {STEP_EINSUM, {x, partner_of(self, x, other)}, .count = 2};
    (void)snprintf(s.name, sizeof s.name, "%s,%s->%s", first, second, output);
    return add_step(self, s);
}

/* x if it has four axes, and otherwise x reshaped or a new image. */
static int image_of(builder *self, int x) {
    if (shape_of(self, x)->rank == 4) return x;
    kiln_shape shape = draw_factors(self, self->values[x]->size);
    if (shape.rank == 4) return add_step(self, (step){STEP_RESHAPE, {x}, 1, .a = shape});
    shape = (kiln_shape){4, {draw(self, 1, 2)}};
    shape.dims[1] = draw_size(self, 64);
    for (int i = 2; i < 4; i++) shape.dims[i] = 2 + draw_size(self, 33);
    return partner_of(self, x, shape);
}

static kiln_window draw_window(builder *self, int64_t *taps) {
    kiln_window window;
    for (int i = 0; i < 2; i++) {
        taps[i] = ONE_OF(self, 1, 1, 2, 3, 3, 3, 4, 5);
        window.stride[i] = ONE_OF(self, 1, 1, 1, 2, 2, 3);
        window.dilation[i] = ONE_OF(self, 1, 1, 1, 1, 2, 3);
        window.pad_before[i] = ONE_OF(self, 0, taps[i] / 2, taps[i] / 2, 2);
        window.pad_after[i] = ONE_OF(self, 0, taps[i] / 2, taps[i] / 2, 1);
    }
    return window;
}

int add_convolution(builder *self, int x) {
    if ((x = image_of(self, x)) == NO_VALUE || shape_of(self, x)->dims[1] == 0) return NO_VALUE;
    int64_t channels = shape_of(self, x)->dims[1], groups = ONE_OF(self, 1, 1, 1, 2, 3, channels);
    if (channels % groups) groups = 1;
    int64_t taps[2];
    step s = {STEP_CONVOLVE, {x}, 2, .window = draw_window(self, taps), .number = (double)groups};
    s.option = chance(self, 25);
    int64_t outputs = kiln_most(draw_width(self, x, channels) / groups, 1);
    int64_t products = self->values[x]->size * outputs * taps[0] * taps[1];
    if (products > 2 * self->most_products) return NO_VALUE;
    s.operands[1] =
        partner_of(self, x,
                   s.option ? KILN_SHAPE(channels, outputs, taps[0], taps[1])
                            : KILN_SHAPE(groups * outputs, channels / groups, taps[0], taps[1]));
    if (chance(self, 50))
        s.operands[s.count++] =
            value_like(self, self->values[x]->dtype, KILN_SHAPE(groups * outputs));
    return add_named(self, s, s.option ? "conv_transpose2d" : "conv2d");
}

int add_pooling(builder *self, int x) {
    static const char *const names[] = {"max_pool2d", "avg_pool2d", "avg_pool2d_inside"};
    step s = {STEP_POOL, {image_of(self, x)}, 1, .a.rank = 2};
    s.window = draw_window(self, s.a.dims);
    s.option = (int)draw(self, REF_POOL_MAX, REF_POOL_INSIDE);
    return add_named(self, s, names[s.option]);
}

/* As one operation, or spelled out for the graph passes to find. x is the queries. */
int add_attention(builder *self, int x) {
    kiln_dtype dtype = self->values[x]->dtype;
    kiln_shape keys = *shape_of(self, x);
    if (keys.rank < 2 || dtype < KILN_F32 || self->values[x]->size == 0) return NO_VALUE;
    int64_t count = keys.dims[keys.rank - 2] =
        1 + draw_width(self, x, keys.dims[keys.rank - 1]) / 2;
    kiln_shape values = keys;
    if (chance(self, 30)) values.dims[keys.rank - 1] = draw(self, 1, keys.dims[keys.rank - 1]);
    int v = value_like(self, dtype, values);
    if (keys.rank > 2 && chance(self, 60))
        return add_step(
            self, (step){STEP_ATTENTION,
                         {x, value_like(self, dtype, keys), v},
                         3,
                         .option = chance(self, 40),
                         .number = (double)(chance(self, 50) ? count : draw(self, 1, count))});
    keys.dims[keys.rank - 2] = keys.dims[keys.rank - 1];
    keys.dims[keys.rank - 1] = count;
    int scores = add_step(
        self, (step){STEP_MATMUL, {x, value_like(self, dtype, keys)}, 2, .dtype = KILN_AUTO});
    if (scores != NO_VALUE && chance(self, 50)) scores = add_elementwise(self, scores);
    if (scores == NO_VALUE) return NO_VALUE;
    step softmax = {STEP_REDUCE,
                    {scores},
                    1,
                    .a = KILN_SHAPE(shape_of(self, scores)->rank - 1),
                    .option = REDUCE_SOFTMAX};
    return add_step(
        self, (step){STEP_MATMUL, {add_named(self, softmax, "softmax"), v}, 2, .dtype = KILN_AUTO});
}

/* Random shapes, types and operands. */
#include "schedule/programs/builder.h"

#include <string.h>

/* An empty axis counts as 1, since padding it or summing over it brings the others to life. */
static bool is_small_enough(const builder *self, const kiln_shape *shape) {
    int64_t room = self->most_elements;
    for (int i = 0; i < shape->rank; i++) room /= kiln_most(shape->dims[i], 1);
    return room > 0 && shape->rank <= MOST_AXES;
}

static bool is_worth_checking(const builder *self, const ref_array *x) {
    int64_t vague = 0;
    for (const ref_element *e = x->elements; e < x->elements + x->size; e++)
        vague += e->slack > 0.05 * (1 + fabsl(e->value));
    return is_small_enough(self, &x->shape) && vague <= x->size / 3;
}

int add_step(builder *self, step s) {
    program *p = self->program;
    int position = p->count, target = step_makes_value(&s) ? position : s.operands[0];
    for (int i = 0; i < s.count; i++)
        if (s.operands[i] == NO_VALUE) return NO_VALUE;
    if (position == MOST_STEPS) return NO_VALUE;
    p->steps[position] = s;
    ref_array *before = self->values[target];
    if (step_is_input(&s))
        self->values[position] = program_input(p, position, 0);
    else if (!step_on_reference(&s, position, self->values))
        return NO_VALUE;
    if (self->values[target] && !is_worth_checking(self, self->values[target])) {
        self->values[target] = before;
        return NO_VALUE;
    }
    p->count++;
    return target;
}

int64_t draw_size(builder *self, int64_t most) {
    if (draw(self, 0, 149) == 0) return 0;
    for (;;) {
        scale wanted = chance(self, 65) ? self->scale : (scale)draw(self, 0, self->scale);
        int64_t size = wanted == SCALE_SMALL ? ONE_OF(self, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
                       : wanted == SCALE_MEDIUM
                           ? ONE_OF(self, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 48, 64, 67)
                           : ONE_OF(self, 96, 127, 128, 129, 200, 256, 257, 521, 1024, 1031, 4099,
                                    9000, 40009, 131072);
        if (size <= kiln_most(most, 1)) return size;
    }
}

kiln_shape draw_order(builder *self, int rank) {
    kiln_shape order = {.rank = rank};
    for (int i = 0; i < rank; i++) {
        int64_t other = draw(self, 0, i);
        order.dims[i] = order.dims[other];
        order.dims[other] = i;
    }
    return order;
}

kiln_shape draw_shape(builder *self, int rank) {
    kiln_shape shape = {.rank = rank}, order = draw_order(self, rank);
    int64_t room = self->most_elements / 2;
    for (int i = 0; i < rank; i++)
        room /= kiln_most(shape.dims[order.dims[i]] = draw_size(self, room), 1);
    return shape;
}

kiln_shape draw_factors(builder *self, int64_t size) {
    kiln_shape shape = {.rank = (int)draw(self, size != 1, 4)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = size ? 1 : draw(self, 1, 3);
    if (size == 0) shape.dims[draw(self, 0, shape.rank - 1)] = 0;
    for (int64_t prime = 2; size > 1; prime++)
        for (; size % prime == 0; size /= prime) shape.dims[draw(self, 0, shape.rank - 1)] *= prime;
    return shape;
}

kiln_shape draw_broadcastable(builder *self, kiln_shape shape) {
    if (chance(self, 50)) return shape;
    kiln_shape part = {0};
    for (int i = chance(self, 50) ? 0 : (int)draw(self, 0, shape.rank); i < shape.rank; i++)
        part.dims[part.rank++] = chance(self, 35) ? 1 : shape.dims[i];
    return part;
}

kiln_dtype draw_type_near(builder *self, kiln_dtype dtype) {
    return chance(self, 88) ? dtype : (kiln_dtype)draw(self, KILN_BOOL, KILN_F64);
}

double draw_number(builder *self, kiln_dtype dtype) {
    if (dtype == KILN_BOOL || chance(self, 40)) return (double)ONE_OF(self, 0, 0, 1);
    if (kiln_dtype_is_float(dtype)) return (double)ONE_OF(self, -10, -4, 1, 6, 8, 12) / 4;
    return (double)draw(self, kiln_dtype_is_signed(dtype) ? -3 : 2, 7);
}

void draw_slices(builder *self, step *s, const kiln_shape *shape) {
    s->a = s->c = (kiln_shape){.rank = shape->rank};
    s->b = *shape;
    for (int i = 0; i < shape->rank; i++) {
        int64_t size = shape->dims[i];
        s->c.dims[i] = 1;
        if (size == 0 || chance(self, 45)) continue;
        int64_t stride = ONE_OF(self, 1, 1, 1, 1, 2, 2, 3, -1, -1, -2, -3);
        int64_t skipped = draw(self, 0, chance(self, 60) ? kiln_least(size - 1, 2) : size - 1);
        int64_t most = kiln_divide_up(size - skipped, stride < 0 ? -stride : stride);
        s->a.dims[i] = stride > 0 ? skipped : size - 1 - skipped;
        s->b.dims[i] = chance(self, 50) ? most : draw(self, !chance(self, 5), most);
        s->c.dims[i] = stride;
    }
}

static int add_leaf(builder *self, kiln_dtype dtype, kiln_shape shape) {
    step s = {.kind = STEP_DATA, .dtype = dtype, .a = shape};
    s.option = (int)(chance(self, 85) ? self->usual_texture : draw(self, REF_COARSE, REF_SPIKED));
    s.number = draw_number(self, dtype);
    if (chance(self, 5)) s.kind = STEP_FULL;
    if (chance(self, 5) && dtype != KILN_BOOL) s.kind = STEP_ARANGE;
    return add_step(self, s);
}

static int permuted_like(builder *self, kiln_dtype dtype, kiln_shape shape) {
    kiln_shape order = draw_order(self, shape.rank), source = shape;
    for (int i = 0; i < shape.rank; i++) source.dims[order.dims[i]] = shape.dims[i];
    int x = value_like(self, dtype, source);
    return add_step(self, (step){STEP_PERMUTE, {x}, 1, .a = order});
}

static int sliced_like(builder *self, kiln_dtype dtype, kiln_shape shape) {
    step s = {STEP_SLICE, .count = 1, .a.rank = shape.rank, .b = shape, .c = shape};
    for (int i = 0; i < shape.rank; i++) {
        int64_t stride = shape.dims[i] ? ONE_OF(self, 1, 1, 1, 1, 2, -1) : 1;
        int64_t margin = ONE_OF(self, 0, 0, 1, 3);
        s.a.dims[i] = stride > 0 ? draw(self, 0, margin) : shape.dims[i] - 1;
        s.c.dims[i] = stride;
        shape.dims[i] = shape.dims[i] * kiln_most(stride, 1) + margin;
    }
    s.operands[0] = value_like(self, dtype, shape);
    return add_step(self, s);
}

static int padded_like(builder *self, kiln_dtype dtype, kiln_shape shape) {
    step s = {STEP_PAD, .count = 1, .a = shape, .b = shape, .number = draw_number(self, dtype)};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] -= s.a.dims[i] = draw(self, 0, kiln_least(shape.dims[i] / 3, 2));
        shape.dims[i] -= s.b.dims[i] = draw(self, 0, kiln_least(shape.dims[i] / 2, 2));
    }
    s.operands[0] = value_like(self, dtype, shape);
    return add_step(self, s);
}

/* One of the latest values with this type and size, reshaped if need be. */
static int existing_like(builder *self, kiln_dtype dtype, kiln_shape shape) {
    for (int i = self->program->count - 1; i >= 0; i--) {
        const ref_array *x = self->values[i];
        if (!x || x->dtype != dtype || x->size != ref_size(&shape) || chance(self, 50)) continue;
        bool same = x->shape.rank == shape.rank &&
                    memcmp(x->shape.dims, shape.dims, (size_t)shape.rank * sizeof(int64_t)) == 0;
        return same ? i : add_step(self, (step){STEP_RESHAPE, {i}, 1, .a = shape});
    }
    return NO_VALUE;
}

int value_like(builder *self, kiln_dtype dtype, kiln_shape shape) {
    if (ref_size(&shape) > self->most_elements) return NO_VALUE;
    int x = existing_like(self, dtype, shape);
    if (x != NO_VALUE) return x;
    switch (draw(self, 0, 15)) {
    case 0:
    case 1: return permuted_like(self, dtype, shape);
    case 2: return sliced_like(self, dtype, shape);
    case 3: return padded_like(self, dtype, shape);
    case 4:
        x = value_like(self, dtype, draw_broadcastable(self, shape));
        return add_step(self, (step){STEP_EXPAND, {x}, 1, .a = shape});
    case 5:
        x = value_like(self, draw_type_near(self, self->usual_type), shape);
        return add_step(self, (step){STEP_CAST, {x}, 1, .dtype = dtype});
    default: return add_leaf(self, dtype, shape);
    }
}

int indices_below(builder *self, int64_t length) {
    if (length == 0) return NO_VALUE;
    kiln_shape shape = draw_factors(self, draw_size(self, 300));
    if (shape.rank > 2) shape = KILN_SHAPE(ref_size(&shape));
    if (chance(self, 30)) {
        int any = value_like(self, KILN_I64, shape);
        return add_step(
            self,
            (step){STEP_APPLY_SCALAR, {any}, 1, .number = (double)length, .name = "remainder"});
    }
    kiln_dtype dtype = (kiln_dtype)ONE_OF(self, KILN_I32, KILN_I64, draw(self, KILN_I8, KILN_U64));
    return add_step(self,
                    (step){STEP_INDICES, .dtype = dtype, .a = shape, .number = (double)length});
}

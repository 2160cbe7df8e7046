/* Random views, gathers and writes. */
#include "schedule/programs/builder.h"

#include <stdio.h>

static kiln_dtype type_near(builder *self, int x) {
    return draw_type_near(self, self->values[x]->dtype);
}

static int draw_axis(builder *self, int x) {
    int rank = shape_of(self, x)->rank;
    return rank ? (int)draw(self, 0, rank - 1) : NO_VALUE;
}

int add_reshape(builder *self, int x) {
    return add_step(self,
                    (step){STEP_RESHAPE, {x}, 1, .a = draw_factors(self, self->values[x]->size)});
}

int add_permute(builder *self, int x) {
    return add_step(self,
                    (step){STEP_PERMUTE, {x}, 1, .a = draw_order(self, shape_of(self, x)->rank)});
}

int add_expand(builder *self, int x) {
    const kiln_shape *own = shape_of(self, x);
    kiln_shape shape = {.rank = own->rank + chance(self, 50)};
    int64_t room = self->most_elements / kiln_most(self->values[x]->size, 1);
    for (int back = 1; back <= shape.rank; back++) {
        int64_t size = back <= own->rank ? own->dims[own->rank - back] : 1;
        if (size == 1) room /= kiln_most(size = draw_size(self, room), 1);
        shape.dims[shape.rank - back] = size;
    }
    return add_step(self, (step){STEP_EXPAND, {x}, 1, .a = shape});
}

int add_slice(builder *self, int x) {
    step s = {STEP_SLICE, {x}, .count = 1};
    draw_slices(self, &s, shape_of(self, x));
    return add_step(self, s);
}

int add_flip(builder *self, int x) {
    int axis = draw_axis(self, x);
    return axis == NO_VALUE ? NO_VALUE : add_step(self, (step){STEP_FLIP, {x}, 1, .axis = axis});
}

int add_pad(builder *self, int x) {
    kiln_dtype dtype = self->values[x]->dtype;
    step s = {STEP_PAD, {x}, 1, .a = *shape_of(self, x), .b = *shape_of(self, x)};
    s.number =
        kiln_dtype_is_float(dtype) && chance(self, 10) ? -INFINITY : draw_number(self, dtype);
    for (int i = 0; i < s.a.rank; i++) {
        s.a.dims[i] = ONE_OF(self, 0, 0, 0, 1, 1, 2, 5);
        s.b.dims[i] = ONE_OF(self, 0, 0, 0, 1, 1, 3);
    }
    return add_step(self, s);
}

int add_concat(builder *self, int x) {
    step s = {STEP_CONCAT, .axis = draw_axis(self, x)};
    if (s.axis == NO_VALUE) return NO_VALUE;
    s.count = (int)draw(self, 2, MOST_OPERANDS);
    for (int i = 0; i < s.count; i++) {
        kiln_shape shape = *shape_of(self, x);
        if (chance(self, 60)) shape.dims[s.axis] = draw_size(self, 2 * shape.dims[s.axis] + 2);
        s.operands[i] = value_like(self, type_near(self, x), shape);
    }
    s.operands[draw(self, 0, s.count - 1)] = x;
    return add_step(self, s);
}

int add_windows(builder *self, int x) {
    step s = {STEP_WINDOWS, {x}, 1, .a.rank = 3, .axis = draw_axis(self, x)};
    for (int i = 0; i < 3; i++) s.a.dims[i] = draw(self, 1, 4 - i);
    return s.axis == NO_VALUE ? NO_VALUE : add_step(self, s);
}

int add_strided(builder *self, int x) {
    step s = {STEP_STRIDED, {x}, 1, .a = draw_shape(self, (int)draw(self, 1, 3))};
    int64_t room = self->values[x]->size - 1;
    if (room < 0) return NO_VALUE;
    s.b = s.a;
    for (int i = 0; i < s.a.rank; i++) {
        int64_t gaps = kiln_most(s.a.dims[i] - 1, 1), stride = draw(self, 0, room / gaps);
        bool backward = chance(self, 25);
        room -= stride * gaps;
        s.b.dims[i] = backward ? -stride : stride;
        if (backward) s.number += (double)(stride * gaps);
    }
    s.number += (double)draw(self, 0, room);
    return add_step(self, s);
}

int add_copy(builder *self, int x) {
    return add_step(self, (step){chance(self, 70) ? STEP_COPY : STEP_ROUND_TRIP, {x}, .count = 1});
}

int add_take(builder *self, int x) {
    int axis = draw_axis(self, x);
    if (axis == NO_VALUE) return NO_VALUE;
    int64_t length = shape_of(self, x)->dims[axis];
    int indices = indices_below(self, length);
    if (indices == NO_VALUE ||
        self->values[x]->size / length * self->values[indices]->size > self->most_elements)
        return NO_VALUE;
    return add_step(self, (step){STEP_TAKE, {x, indices}, 2, .axis = axis});
}

/* Another part of x itself, of the shape that `write` covers. */
static int overlapping_part(builder *self, int x, const step *write) {
    step read = {STEP_SLICE, {x}, 1, .a = write->a, .b = write->b, .c = write->c};
    for (int i = 0; i < read.a.rank; i++) {
        if (chance(self, 30)) continue;
        read.a.dims[i] = draw(self, 0, shape_of(self, x)->dims[i] - read.b.dims[i]);
        read.c.dims[i] = 1;
    }
    int part = add_step(self, read);
    if (chance(self, 50)) return part;
    return add_step(self, (step){STEP_APPLY_SCALAR, {part}, 1, .number = 1, .name = "add"});
}

int add_write(builder *self, int x) {
    step s = {STEP_WRITE, {x}, .count = 2};
    draw_slices(self, &s, shape_of(self, x));
    kiln_dtype dtype = type_near(self, x);
    s.operands[1] = chance(self, 40) ? overlapping_part(self, x, &s)
                                     : value_like(self, dtype, draw_broadcastable(self, s.b));
    return add_step(self, s);
}

static int add_indexed_write(builder *self, int x, step_kind kind, ref_fold fold) {
    static const char *const names[] = {"add", "multiply", "max", "min"};
    int taken = add_take(self, x);
    if (taken == NO_VALUE) return NO_VALUE;
    step s = self->program->steps[taken];
    s.kind = kind;
    s.option = fold;
    (void)snprintf(s.name, sizeof s.name, "%s", names[fold]);
    kiln_dtype dtype = type_near(self, x);
    s.operands[s.count++] =
        value_like(self, dtype, draw_broadcastable(self, *shape_of(self, taken)));
    return add_step(self, s);
}

int add_scatter(builder *self, int x) { return add_indexed_write(self, x, STEP_SCATTER, REF_SUM); }

int add_at(builder *self, int x) {
    return add_indexed_write(
        self, x, STEP_AT, (ref_fold)ONE_OF(self, REF_SUM, REF_SUM, REF_PRODUCT, REF_MAX, REF_MIN));
}

int add_fill(builder *self, int x) {
    kiln_shape rows = *shape_of(self, x);
    rows.rank = draw_axis(self, x) + 1;
    int mask = value_like(self, KILN_BOOL, rows);
    double fill = draw_number(self, self->values[x]->dtype);
    return add_step(self, (step){STEP_FILL, {x, mask}, 2, .number = fill});
}

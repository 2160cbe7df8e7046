/* A convolution by Winograd's method (winograd.h). The 16 products of an instance are a loop, which
 * transforms the image as it packs it, and adds each product to the outputs that it is part of. So
 * nothing transformed but the filters reaches memory. */
#include "kernelgen/emitter.h"

#include "base/integers.h"
#include "kernelgen/winograd.h"

enum { POINTS = 4, MOST_VALUES = 3, FILTER_ROWS = KILN_WINOGRAD_K_GRAIN };

/* The weight that each of a few neighbouring values has at each point, along one axis. */
typedef struct transform {
    int count;
    float weights[MOST_VALUES][POINTS];
} transform;

static const transform of_pixels = {2, {{1, 1, 1, 0}, {0, 1, -1, -1}}},           /* A' */
    of_taps = {3, {{1, 0.5F, 0.5F, 0}, {0, 0.5F, -0.5F, 0}, {0, 0.5F, 0.5F, 1}}}; /* G' */
/* Each row of B' is one input plus or minus another. */
static const float first_input[] = {0, 1, 2, 1}, second_input[] = {2, 2, 1, 3},
                   second_sign[] = {-1, 1, -1, -1};

/* A position in a small square, along each of the slides. */
typedef struct pair {
    kiln_ref at[KILN_MOST_SLIDES];
} pair;

typedef struct convolution {
    kiln_emitter *e;
    bool is_gradient;
    const transform *kept, *reduced;
    pair corner; /* the first pixel of each tile */
} convolution;

static pair pair_of(kiln_emitter *e, kiln_ref position, int side) {
    return (pair){{kiln_ir_with(e->ir, KILN_OP_INDEX_MOD, position, side),
                   kiln_ir_with(e->ir, KILN_OP_INDEX_DIV, position, side)}};
}

static kiln_ref look_up(kiln_emitter *e, kiln_dtype dtype, const float *table, kiln_ref point) {
    kiln_ref value = 0;
    for (int i = 0; i < POINTS; i++) {
        kiln_ref entry = kiln_ir_const(e->ir, dtype, kiln_bits_from_double(dtype, table[i]));
        value = i ? kiln_ir_select(e->ir, kiln_ir_with(e->ir, KILN_OP_EQ, point, i), entry, value)
                  : entry;
    }
    return value;
}

static kiln_ref multiply_add(kiln_emitter *e, kiln_ref a, kiln_ref b, kiln_ref sum) {
    return sum ? kiln_ir_apply(e->ir, KILN_OP_FMA, KILN_F32, (kiln_ref[]){a, b, sum})
               : kiln_emit_apply(e, KILN_OP_MUL, a, b);
}

static kiln_ref new_sums(kiln_emitter *e) {
    return kiln_emit_variable(e, e->expression->kept, KILN_F32, 0);
}

/* Finds each tile's coordinates once. Along an odd number of pixels, the last tile overlaps the one
 * before it, and so needs no mask on its loads. */
static void place_tiles(convolution *c) {
    kiln_emitter *e = c->e;
    const kiln_slide *slides = e->plan->winograd.slides;
    const kiln_group *group = &e->plan->groups[e->plan->winograd.tiles];
    kiln_counting count = e->counts[e->plan->winograd.tiles];
    kiln_ref rest = kiln_ir_offset(e->ir, count.base, count.axis);
    for (int i = 0; i < group->count; i++) {
        int variable = group->variables[i], slide = variable == slides[1].pixel;
        bool is_pixel = variable == slides[slide].pixel;
        kiln_ref size = kiln_emit_variable_size(e, variable), radix = size, at = rest;
        if (is_pixel)
            radix = kiln_ir_with(e->ir, KILN_OP_INDEX_DIV,
                                 kiln_ir_with(e->ir, KILN_OP_ADD, size, 1), 2);
        if (i + 1 < group->count) at = kiln_emit_apply(e, KILN_OP_INDEX_MOD, rest, radix);
        rest = kiln_emit_apply(e, KILN_OP_INDEX_DIV, rest, radix);
        if (is_pixel)
            at = kiln_emit_apply(e, KILN_OP_MIN, kiln_ir_with(e->ir, KILN_OP_MUL, at, 2),
                                 kiln_ir_with(e->ir, KILN_OP_SUB, size, 2));
        e->coordinates[variable] =
            kiln_ir_read(e->ir, kiln_ir_var(e->ir, kiln_ir_axes(e->ir, count.axis), at));
        if (is_pixel) c->corner.at[slide] = e->coordinates[variable];
    }
}

/* Whether a pixel of each tile is in no earlier tile, or 0 if all are. */
static kiln_ref is_new(const convolution *c, pair pixel) {
    kiln_emitter *e = c->e;
    kiln_ref all = 0;
    for (int i = 0; i < KILN_MOST_SLIDES; i++) {
        kiln_ref size = kiln_emit_variable_size(e, e->plan->winograd.slides[i].pixel);
        if (kiln_ir_is_const(e->ir, size) && e->ir->insts[size].imm % 2 == 0) continue;
        kiln_ref own = kiln_emit_apply(
            e, KILN_OP_LE, kiln_ir_with(e->ir, KILN_OP_AND, c->corner.at[i], 1), pixel.at[i]);
        all = all ? kiln_emit_apply(e, KILN_OP_AND, all, own) : own;
    }
    return all;
}

static void move_to(const convolution *c, pair pixel, pair tap) {
    kiln_emitter *e = c->e;
    for (int i = 0; i < KILN_MOST_SLIDES; i++) {
        const kiln_slide *slide = &e->plan->winograd.slides[i];
        if (c->corner.at[i])
            e->coordinates[slide->pixel] =
                kiln_emit_apply(e, KILN_OP_ADD, c->corner.at[i], pixel.at[i]);
        e->coordinates[slide->tap] = tap.at[i];
    }
    kiln_emit_forget(e, ~(kiln_variable_set)0);
}

/* At one term of the sum over a tile's pixels or a filter's taps. */
static kiln_ref factor_at(const convolution *c, int side, pair kept, pair reduced) {
    kiln_emitter *e = c->e;
    move_to(c, c->is_gradient ? reduced : kept, c->is_gradient ? kept : reduced);
    kiln_ref value = kiln_emit_term(e, e->plan->factors[side].term),
             counts = c->is_gradient ? is_new(c, reduced) : 0;
    return counts ? kiln_ir_select(e->ir, counts, value, kiln_ir_const(e->ir, KILN_F32, 0)) : value;
}

static pair origin(kiln_emitter *e) { return (pair){{kiln_emit_int(e, 0), kiln_emit_int(e, 0)}}; }

/* B' d B. The image depends only on pixel + tap, so its fourth input can be a fourth tap. */
static kiln_ref transformed_image(const convolution *c, pair point) {
    kiln_emitter *e = c->e;
    const float *const inputs[] = {first_input, second_input};
    kiln_ref values[4];
    for (int i = 0; i < 4; i++) {
        move_to(c, origin(e),
                (pair){{look_up(e, e->index_type, inputs[i % 2], point.at[0]),
                        look_up(e, e->index_type, inputs[i / 2], point.at[1])}});
        values[i] = kiln_emit_term(e, e->plan->factors[0].term);
    }
    kiln_ref sign = look_up(e, KILN_F32, second_sign, point.at[0]);
    return multiply_add(e, look_up(e, KILN_F32, second_sign, point.at[1]),
                        multiply_add(e, sign, values[3], values[2]),
                        multiply_add(e, sign, values[1], values[0]));
}

static kiln_ref weighted_sum(const convolution *c, kiln_ref point, const kiln_ref *values) {
    kiln_ref sum = 0;
    for (int i = 0; i < c->reduced->count; i++) {
        kiln_ref weight = look_up(c->e, KILN_F32, c->reduced->weights[i], point);
        if (!kiln_ir_is_const(c->e->ir, weight) || c->e->ir->insts[weight].imm)
            sum = multiply_add(c->e, weight, values[i], sum);
    }
    return sum;
}

/* G g G', or A dy A'. */
static kiln_ref transformed_factor(const convolution *c, pair point) {
    kiln_ref lines[MOST_VALUES] = {0};
    for (int i = 0; i < c->reduced->count; i++) {
        kiln_ref values[MOST_VALUES] = {0};
        for (int k = 0; k < c->reduced->count; k++)
            values[k] = factor_at(c, 1, origin(c->e),
                                  (pair){{kiln_emit_int(c->e, k), kiln_emit_int(c->e, i)}});
        lines[i] = weighted_sum(c, point.at[0], values);
    }
    return weighted_sum(c, point.at[1], lines);
}

/* The transformed filters are matrices of one tile each, in the order in which they are read. */
static kiln_ref filter_index(kiln_emitter *e, kiln_ref point) {
    kiln_ir *ir = e->ir;
    kiln_counting k = e->counts[KILN_ROLE_K], columns = e->counts[KILN_ROLE_COLUMNS];
    const struct {
        kiln_ref digit;
        int64_t radix;
    } digits[] = {
        {kiln_ir_with(ir, KILN_OP_INDEX_DIV, columns.base, e->tiling->columns),
         kiln_emit_tile_count(e, KILN_ROLE_COLUMNS)},
        {kiln_ir_with(ir, KILN_OP_INDEX_DIV, k.base, e->tiling->k),
         kiln_emit_tile_count(e, KILN_ROLE_K)},
        {point, KILN_WINOGRAD_POINTS},
        {kiln_ir_offset(ir, kiln_ir_with(ir, KILN_OP_INDEX_MOD, k.base, e->tiling->k), k.axis),
         e->tiling->k},
        {columns.axis, e->tiling->columns}};
    kiln_ref index = e->counts[KILN_ROLE_OUTER].base;
    for (size_t i = 0; i < KILN_LENGTH(digits); i++)
        index = kiln_ir_offset(ir, kiln_ir_with(ir, KILN_OP_MUL, index, digits[i].radix),
                               digits[i].digit);
    return index;
}

static convolution begin(kiln_emitter *e) {
    bool is_gradient = kiln_winograd_is_gradient(e->plan);
    return (convolution){e, is_gradient, is_gradient ? &of_taps : &of_pixels,
                         is_gradient ? &of_pixels : &of_taps};
}

void kiln_emit_winograd_filters(kiln_emitter *e) {
    convolution c = begin(e);
    kiln_ref out = kiln_emit_buffer(e, e->plan->winograd.filters);
    int64_t k = kiln_plan_size(e->plan, KILN_ROLE_K);
    kiln_ref first = kiln_ir_with(
        e->ir, KILN_OP_MUL, kiln_emit_grid_axis(e, 0, kiln_divide_up(k, FILTER_ROWS)), FILTER_ROWS);
    kiln_ref left =
        kiln_ir_cast(e->ir, KILN_I32, kiln_emit_apply(e, KILN_OP_SUB, kiln_emit_int(e, k), first));
    e->counts[KILN_ROLE_K] = (kiln_counting){
        first, kiln_ir_axis(e->ir, FILTER_ROWS, k % FILTER_ROWS ? left : 0), FILTER_ROWS};
    kiln_emit_open_tile(e, KILN_ROLE_COLUMNS,
                        kiln_emit_grid_axis(e, 1, kiln_emit_tile_count(e, KILN_ROLE_COLUMNS)));
    kiln_emit_open_outer(e);
    for (int i = 0; i < KILN_WINOGRAD_POINTS; i++) {
        kiln_ref point = kiln_emit_int(e, i);
        kiln_ir_store(e->ir, out, filter_index(e, point), 0,
                      transformed_factor(&c, pair_of(e, point, POINTS)));
    }
    e->ir->hints[KILN_HINT_DISJOINT_STORES] = true;
}

static void open_k(convolution *c) {
    kiln_emit_open_k(c->e);
    if (c->is_gradient) place_tiles(c);
}

static void multiply(const convolution *c, kiln_ref sums, kiln_ref left, kiln_ref right) {
    kiln_ir_dot(c->e->ir, sums, left, right, c->e->counts[KILN_ROLE_K].axis, KILN_PRECISION_FULL);
}

static void add_products(convolution *c, const kiln_ref *outputs) {
    kiln_emitter *e = c->e;
    kiln_ir *ir = e->ir;
    int side = c->kept->count;
    open_k(c);
    kiln_ref position = kiln_ir_loop(ir, kiln_emit_int(e, KILN_WINOGRAD_POINTS)),
             sums = new_sums(e);
    pair point = pair_of(e, position, POINTS);
    kiln_ref image = transformed_image(c, point);
    multiply(c, sums, image,
             c->is_gradient ? transformed_factor(c, point)
                            : kiln_ir_load(ir, kiln_emit_buffer(e, e->plan->winograd.filters),
                                           filter_index(e, position), 0, 0));
    kiln_ref product = kiln_ir_read(ir, sums);
    for (int i = 0; i < side * side; i++) {
        kiln_ref weight = look_up(e, KILN_F32, c->kept->weights[i % side], point.at[0]);
        weight = multiply_add(e, weight,
                              look_up(e, KILN_F32, c->kept->weights[i / side], point.at[1]), 0);
        kiln_ir_if(ir, kiln_ir_with(ir, KILN_OP_NE, weight, 0));
        kiln_ir_write(ir, outputs[i],
                      multiply_add(e, weight, product, kiln_ir_read(ir, outputs[i])));
        kiln_ir_end(ir);
    }
    kiln_ir_end(ir);
    kiln_emit_close_k(e);
}

/* Whether their total is not finite. */
static kiln_ref has_overflowed(kiln_emitter *e, kiln_ref sums) {
    kiln_ir *ir = e->ir;
    kiln_ref columns = kiln_emit_variable(e, e->plan->groups[KILN_ROLE_COLUMNS].set, KILN_F32, 0),
             all = kiln_emit_variable(e, 0, KILN_F32, 0);
    kiln_ir_reduce(ir, KILN_OP_ADD, columns, kiln_ir_read(ir, sums),
                   e->counts[KILN_ROLE_ROWS].axis);
    kiln_ir_reduce(ir, KILN_OP_ADD, all, kiln_ir_read(ir, columns),
                   e->counts[KILN_ROLE_COLUMNS].axis);
    kiln_ref total = kiln_ir_read(ir, all);
    return kiln_ir_with(ir, KILN_OP_NE, kiln_emit_apply(e, KILN_OP_SUB, total, total), 0);
}

/* The transforms turn an infinity into NaN, and may overflow where the direct sum does not. */
static void sum_directly(convolution *c, kiln_ref sums, pair output) {
    kiln_emitter *e = c->e;
    int side = c->reduced->count;
    kiln_ir_write(e->ir, sums, kiln_ir_const(e->ir, KILN_F32, 0));
    open_k(c);
    pair term = pair_of(e, kiln_ir_loop(e->ir, kiln_emit_int(e, (int64_t)side * side)), side);
    kiln_ref image = factor_at(c, 0, output, term);
    multiply(c, sums, image, factor_at(c, 1, output, term));
    kiln_ir_end(e->ir);
    kiln_emit_close_k(e);
}

static void store_outputs(convolution *c, const kiln_ref *outputs) {
    kiln_emitter *e = c->e;
    kiln_ir *ir = e->ir;
    int side = c->kept->count;
    kiln_ref position = kiln_ir_loop(ir, kiln_emit_int(e, (int64_t)side * side)), chosen = 0;
    for (int i = 0; i < side * side; i++) {
        kiln_ref own = kiln_ir_read(ir, outputs[i]);
        chosen =
            i ? kiln_ir_select(ir, kiln_ir_with(ir, KILN_OP_EQ, position, i), own, chosen) : own;
    }
    kiln_ref sums = kiln_ir_var(ir, kiln_ir_axes(ir, chosen), chosen);
    pair output = pair_of(e, position, side);
    kiln_ir_if(ir, has_overflowed(e, sums));
    sum_directly(c, sums, output);
    kiln_ir_end(ir);
    move_to(c, c->is_gradient ? origin(e) : output, c->is_gradient ? output : origin(e));
    e->stored = c->is_gradient ? 0 : is_new(c, output);
    e->terms[e->plan->reduction] = kiln_ir_read(ir, sums);
    kiln_emit_stores(e, 0);
    kiln_ir_end(ir);
}

void kiln_emit_winograd(kiln_emitter *e) {
    convolution c = begin(e);
    kiln_emit_open_grid(e);
    if (!c.is_gradient) place_tiles(&c);
    kiln_ref outputs[MOST_VALUES * MOST_VALUES] = {0};
    for (int i = 0; i < c.kept->count * c.kept->count; i++) outputs[i] = new_sums(e);
    add_products(&c, outputs);
    store_outputs(&c, outputs);
}

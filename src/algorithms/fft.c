/* Stockham's FFT, which needs no reordering. A pass reads [outer, length, columns, inner] and
 * writes [outer, columns, length, inner], twiddled for the next. Its kernel takes a tile of lines
 * through all stages in scratch memory. Only the length is written into it: an inverse is the
 * forward transform between two conjugations, whose signs are arguments. */
#include "algorithms/fft.h"

#include "algorithms/fft_tile.h"
#include "base/error.h"

#include <math.h>

enum { GPU_TILE = 2048, GPU_ELEMENTS_PER_THREAD = 16, GPU_FEWEST_COLUMNS = 8 };
/* With floats. Doubles get half, so that the registers hold two instances. */
enum { GPU_MOST_WARPS = 16 };

typedef kiln_ir_complex value;

typedef struct pass {
    kiln_fft_pass plan;
    int64_t outer, inner, chirp_length;
    bool takes_reals, gives_reals;
    double first_sign, last_sign, scale;
} pass;

typedef struct kernel {
    kiln_call call;
    kiln_fft_tile tile;
    const pass *pass;
    kiln_fft_place input, output, twiddles;
    kiln_ref first_sign, scales[2];
    kiln_ref column; /* of line 0; and the lines count on from it if the tensor has no inner axis */
    int64_t grid[3];
} kernel;

static kiln_ref real_scalar(kernel *k, const char *name, double number) {
    return kiln_call_scalar(&k->call, name, k->tile.real,
                            kiln_bits_from_double(k->tile.real, number));
}

static value twiddle(kernel *k, kiln_ref position, int64_t offset) {
    return kiln_fft_load(&k->tile, &k->twiddles, (kiln_fft_lanes){0, position}, offset);
}

static value conjugate(kiln_ir *ir, value x) {
    return (value){x.re, kiln_ir_unary(ir, KILN_OP_NEG, x.im)};
}

/* (a + conj b) - i w (a - conj b), for the twiddle at `position + offset`. With the transform of
 * reals that were packed in pairs, at k and n - k, this gives twice theirs at k. On conjugates it
 * goes back. */
static value untangle(kernel *k, value a, value b, kiln_ref position, int64_t offset) {
    kiln_ir *ir = k->tile.ir;
    b = conjugate(ir, b);
    value odd = kiln_complex_apply(ir, KILN_OP_SUB, a, b);
    odd = kiln_complex_product(ir, odd, twiddle(k, position, k->pass->plan.last + offset));
    value even = kiln_complex_apply(ir, KILN_OP_ADD, a, b);
    return kiln_complex_apply(ir, KILN_OP_ADD, even, conjugate(ir, (value){odd.im, odd.re}));
}

static value read_input(kernel *k, const kiln_fft_place *from, kiln_fft_lanes at, int64_t offset) {
    kiln_ir *ir = k->tile.ir;
    value x = kiln_fft_load(&k->tile, from, at, offset);
    if (!k->pass->gives_reals)
        return (value){x.re, kiln_ir_binary(ir, KILN_OP_MUL, x.im, k->first_sign)};
    kiln_fft_lanes mirrored = {
        at.line,
        kiln_ir_binary(ir, KILN_OP_SUB, kiln_ir_int(ir, KILN_I32, k->pass->plan.length - offset),
                       at.position)};
    value other = kiln_fft_load(&k->tile, from, mirrored, 0);
    if (!offset) { /* the first and last terms of a real signal's transform are real */
        kiln_ref is_end = kiln_ir_with(ir, KILN_OP_EQ, at.position, 0),
                 zero = kiln_ir_int(ir, k->tile.real, 0);
        x.im = kiln_ir_select(ir, is_end, zero, x.im);
        other.im = kiln_ir_select(ir, is_end, zero, other.im);
    }
    x = conjugate(ir, x);
    return untangle(k, x, conjugate(ir, other), at.position, offset);
}

/* The output at `at.position + offset`, twiddled for the next pass or scaled. */
static value finished(kernel *k, value x, kiln_fft_lanes at, int64_t offset) {
    kiln_ir *ir = k->tile.ir;
    const kiln_fft_pass *plan = &k->pass->plan;
    if (plan->columns == 1) {
        kiln_ref re = kiln_ir_binary(ir, KILN_OP_MUL, x.re, k->scales[0]);
        return (value){re, kiln_ir_binary(ir, KILN_OP_MUL, x.im, k->scales[1])};
    }
    kiln_ref column = k->pass->inner > 1 ? k->column : kiln_ir_offset(ir, k->column, at.line);
    kiln_ref within = kiln_ir_with(ir, KILN_OP_INDEX_MOD, column, KILN_TWIDDLE_BLOCK),
             block = kiln_ir_with(ir, KILN_OP_INDEX_DIV,
                                  k->tile.lines > KILN_TWIDDLE_BLOCK ? column : k->column,
                                  KILN_TWIDDLE_BLOCK);
    within =
        kiln_ir_offset(ir, kiln_ir_with(ir, KILN_OP_MUL, at.position, KILN_TWIDDLE_BLOCK), within);
    x = kiln_complex_product(ir, x, twiddle(k, within, plan->last + offset * KILN_TWIDDLE_BLOCK));
    block = kiln_ir_offset(ir, kiln_ir_with(ir, KILN_OP_MUL, block, plan->length), at.position);
    return kiln_complex_product(
        ir, x, twiddle(k, block, plan->last + KILN_TWIDDLE_BLOCK * plan->length + offset));
}

/* In Bluestein's convolution, the second half of the input is padding and that of the output is not
 * wanted. */
static bool is_padding(const kernel *k, int64_t offset) {
    return k->pass->chirp_length && 2 * offset >= k->pass->plan.length;
}

static value times_chirp(kernel *k, value x, kiln_fft_lanes at, int64_t offset) {
    return k->pass->chirp_length
               ? kiln_complex_product(k->tile.ir, x,
                                      twiddle(k, at.position, k->pass->plan.size + offset))
               : x;
}

static value stage_input(kernel *k, int step, const kiln_fft_place *from, kiln_fft_lanes at,
                         int64_t offset) {
    if (step) return kiln_fft_load(&k->tile, from, at, offset);
    kiln_ref zero = kiln_ir_int(k->tile.ir, k->tile.real, 0);
    return is_padding(k, offset) ? (value){zero, zero}
                                 : times_chirp(k, read_input(k, from, at, offset), at, offset);
}

/* A convolution goes through the stages twice: the second time between conjugations, to transform
 * back. */
static void store_output(kernel *k, int step, const kiln_fft_place *to, kiln_fft_lanes at,
                         int64_t offset, value x) {
    kiln_ir *ir = k->tile.ir;
    const kiln_fft_pass *plan = &k->pass->plan;
    if (step == plan->stage_count - 1 && k->pass->chirp_length) {
        x = conjugate(ir, kiln_complex_product(
                              ir, x, twiddle(k, at.position, plan->size + plan->length + offset)));
    } else if (step % plan->stage_count == plan->stage_count - 1 && !k->pass->takes_reals) {
        if (is_padding(k, offset)) return;
        if (k->pass->chirp_length) x = times_chirp(k, conjugate(ir, x), at, offset);
        x = finished(k, x, at, offset);
    }
    kiln_fft_store(&k->tile, to, at, offset, x);
}

static void run_stage(kernel *k, int step, int64_t done, const kiln_fft_place *from,
                      const kiln_fft_place *to) {
    kiln_ir *ir = k->tile.ir;
    const kiln_fft_pass *plan = &k->pass->plan;
    int stage = step % plan->stage_count, radix = plan->radices[stage];
    int64_t count = plan->length / radix;
    kiln_fft_lanes at = kiln_fft_spread(&k->tile, count, from->is_tensor ? from : to);
    kiln_ref phase =
        done == count ? at.position : kiln_ir_with(ir, KILN_OP_INDEX_MOD, at.position, done);
    value x[KILN_LARGEST_RADIX];
    for (int r = 0; r < radix; r++) {
        x[r] = stage_input(k, step, from, at, r * count);
        if (stage && r)
            x[r] = kiln_complex_product(ir, x[r],
                                        twiddle(k, phase, plan->stages[stage] + (r - 1) * done));
    }
    kiln_butterfly(ir, x, radix);
    kiln_ref group = kiln_ir_binary(ir, KILN_OP_SUB, at.position, phase);
    at.position = done == count
                      ? phase
                      : kiln_ir_offset(ir, kiln_ir_with(ir, KILN_OP_MUL, group, radix), phase);
    for (int r = 0; r < radix; r++) store_output(k, step, to, at, r * done, x[r]);
}

static void untangle_output(kernel *k, const kiln_fft_place *from, const kiln_fft_place *to) {
    kiln_ir *ir = k->tile.ir;
    int64_t length = k->pass->plan.length;
    kiln_fft_lanes at = kiln_fft_spread(&k->tile, length + 1, to);
    kiln_ref ends[] = {at.position, kiln_ir_binary(ir, KILN_OP_SUB,
                                                   kiln_ir_int(ir, KILN_I32, length), at.position)};
    value x[2];
    for (int i = 0; i < 2; i++)
        x[i] = kiln_fft_load(
            &k->tile, from,
            (kiln_fft_lanes){at.line, kiln_ir_with(ir, KILN_OP_INDEX_MOD, ends[i], length)}, 0);
    kiln_fft_store(&k->tile, to, at, 0,
                   finished(k, untangle(k, x[0], x[1], at.position, 0), at, 0));
}

/* A CPU goes back and forth between two places. A GPU's threads hold a stage's values, so one is
 * enough. */
static void build_body(kernel *k) {
    const kiln_fft_pass *plan = &k->pass->plan;
    const kiln_fft_tile *tile = &k->tile;
    int64_t pad_every = tile->is_gpu && plan->stage_count > 1 && plan->radices[0] % 2 == 0
                            ? plan->radices[0]
                            : 0,
            done = 1;
    kiln_fft_place places[2] = {kiln_fft_scratch(tile, plan->length + 1, pad_every)},
                   from = k->input;
    places[1] = tile->is_gpu ? places[0] : kiln_fft_scratch(tile, plan->length + 1, 0);
    /* With one stage, a GPU's thread has a whole row, and its neighbour's lies too far away. */
    bool copies_rows = !tile->is_gpu || (plan->stage_count == 1 && !k->pass->chirp_length);
    if (copies_rows && !from.is_columns) {
        from = places[1];
        from.length = k->input.length;
        kiln_fft_transpose(tile, &from, &k->input, plan->length + k->pass->gives_reals);
    }
    int steps = plan->stage_count * (k->pass->chirp_length ? 2 : 1) + k->pass->takes_reals;
    for (int step = 0; step < steps; step++) {
        bool is_direct = !copies_rows || k->output.is_columns || (tile->is_gpu && step);
        kiln_fft_place to = step == steps - 1 && is_direct ? k->output : places[step % 2];
        int stage = k->pass->takes_reals ? step : step % plan->stage_count;
        to.pad_every = stage ? 0 : pad_every;
        if (!stage) done = 1;
        if (stage == plan->stage_count)
            untangle_output(k, &from, &to);
        else
            run_stage(k, step, done, &from, &to);
        done *= plan->radices[stage];
        from = to;
    }
    if (!from.is_tensor)
        kiln_fft_transpose(tile, &k->output, &from, plan->length + k->pass->takes_reals);
}

static void choose_tile(kernel *k, const kiln_target *target, kiln_dtype real, bool has_columns) {
    int64_t length = k->pass->plan.length, bytes = (int64_t)kiln_dtype_size(real);
    k->tile = (kiln_fft_tile){k->call.ir, real, real, kiln_target_is_gpu(target),
                              kiln_most(target->vector_bytes / bytes, 1)};
    if (!k->tile.is_gpu) return;
    if (real == KILN_F32 && target->features & KILN_FEATURE_INT64) k->tile.element = KILN_U64;
    int64_t per_thread = GPU_ELEMENTS_PER_THREAD * 4 / (target->is_cpu ? 4 : bytes),
            room = (int64_t)target->shared_bytes / (3 * bytes * (length + 1));
    int64_t lines = kiln_most((target->is_cpu ? GPU_TILE / 4 : GPU_TILE * 4 / bytes) / length, 1);
    if (has_columns)
        lines = kiln_most(kiln_power_of_two_above(lines + 1) / 2, GPU_FEWEST_COLUMNS * 4 / bytes);
    while (lines > 1 && lines > room) lines /= 2;
    k->tile.lines = lines;
    k->call.ir->hints[KILN_HINT_WARPS] = (int32_t)kiln_least(
        kiln_divide_up(lines * length, 32 * per_thread), GPU_MOST_WARPS * 4 / bytes);
    if (real == KILN_F64) k->call.ir->hints[KILN_HINT_OCCUPANCY] = 32 * GPU_MOST_WARPS;
}

/* Strides, in complex numbers: of the lines of a tile, of positions, and of the grid's other two
 * axes. */
typedef struct strides {
    int64_t line, position, second, third;
} strides;

static kiln_fft_place tensor_place(kernel *k, kiln_ref buffer, strides s, bool is_columns,
                                   kiln_dtype index) {
    kiln_ir *ir = k->tile.ir;
    int64_t unit = k->tile.element == k->tile.real ? 2 : 1;
    kiln_ref one = kiln_ir_int(ir, index, unit),
             other = kiln_call_scalar(&k->call, "stride", index,
                                      (kiln_bits)(unit * (is_columns ? s.position : s.line)));
    kiln_fft_place place = {
        buffer, 0, is_columns ? one : other, is_columns ? other : one, 1, 0, true, is_columns};
    kiln_ref first = kiln_ir_with(
        ir, KILN_OP_MUL, kiln_ir_cast(ir, index, kiln_ir_program_id(ir, 0)), k->tile.lines);
    place.base = kiln_ir_binary(ir, KILN_OP_MUL, first, place.line_stride);
    for (int axis = 1; axis < 3; axis++) {
        kiln_ref stride = kiln_call_scalar(&k->call, "stride", index,
                                           (kiln_bits)(unit * (axis == 1 ? s.second : s.third)));
        place.base = kiln_ir_offset(
            ir, place.base,
            kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_cast(ir, index, kiln_ir_program_id(ir, axis)),
                           stride));
    }
    return place;
}

/* A tile's lines run along the innermost of inner, columns and outer that has several. */
static void lay_out(kernel *k, kiln_ref input, kiln_ref output, kiln_dtype index) {
    kiln_ir *ir = k->tile.ir;
    const pass *p = k->pass;
    int64_t length = p->plan.length, columns = p->plan.columns, inner = p->inner,
            whole = length * columns * inner;
    strides from = {1, columns * inner, inner, whole}, to = {1, inner, length * inner, whole};
    int64_t lines = inner > 1 ? inner : columns > 1 ? columns : p->outer;
    k->grid[0] = kiln_divide_up(lines, k->tile.lines);
    k->grid[1] = inner > 1 ? columns : 1;
    k->grid[2] = inner * columns > 1 ? p->outer : 1;
    from.line = length + p->gives_reals, to.line = length + p->takes_reals;
    if (p->chirp_length) from.line = to.line = p->chirp_length;
    k->input = tensor_place(k, input, from, inner * columns > 1, index);
    k->output = tensor_place(k, output, to, inner > 1, index);
    if (p->chirp_length)
        k->input.length = k->output.length =
            kiln_call_scalar(&k->call, "length", KILN_I32, (kiln_bits)p->chirp_length);
    kiln_ref first = kiln_ir_with(
        ir, KILN_OP_MUL, kiln_ir_cast(ir, index, kiln_ir_program_id(ir, 0)), k->tile.lines);
    kiln_ref left = kiln_ir_binary(
        ir, KILN_OP_SUB, kiln_call_scalar(&k->call, "lines", index, (kiln_bits)lines), first);
    k->tile.live_lines =
        kiln_ir_cast(ir, KILN_I32, kiln_ir_with(ir, KILN_OP_MIN, left, k->tile.lines));
    k->column = inner > 1 ? kiln_ir_program_id(ir, 1) : kiln_ir_cast(ir, KILN_I32, first);
}

static kiln_tensor *call_pass(kiln_device *target, const pass *p, kiln_tensor *x,
                              kiln_tensor *twiddles, const kiln_shape *shape) {
    kernel k = {.pass = p};
    kiln_tensor *result = NULL;
    if (kiln_call_begin(&k.call, "fft", target)) return NULL;
    kiln_dtype real = kiln_tensor_dtype(x);
    choose_tile(&k, &target->target, real, p->inner * p->plan.columns > 1);
    kiln_ref input = kiln_call_input(&k.call, "x", k.tile.element, x);
    int64_t unit = k.tile.element == real ? 2 : 1;
    k.twiddles = (kiln_fft_place){kiln_call_input(&k.call, "twiddles", k.tile.element, twiddles),
                                  .imaginary = 1};
    k.twiddles.base =
        kiln_call_scalar(&k.call, "start", KILN_I32, (kiln_bits)(unit * p->plan.start));
    k.twiddles.stride = kiln_ir_int(k.call.ir, KILN_I32, unit);
    kiln_ref output = kiln_call_output(&k.call, "y", k.tile.element, real, shape, &result);
    lay_out(&k, input, output, kiln_index_type(2 * kiln_tensor_size(x)));
    k.first_sign = real_scalar(&k, "sign", p->first_sign);
    k.scales[0] = real_scalar(&k, "scale", p->scale);
    k.scales[1] = real_scalar(&k, "signed_scale", p->scale * p->last_sign);
    build_body(&k);
    double flops = 2.5 * (double)kiln_tensor_size(x) * log2((double)p->plan.length);
    return kiln_call_finish(&k.call, k.grid, (uint64_t)flops) ? NULL : result;
}

kiln_tensor *kiln_call_fft(kiln_device *target, kiln_tensor *x, kiln_tensor *twiddles,
                           const kiln_fft_node *node, const kiln_shape *shape) {
    if (!x) return NULL;
    const kiln_fft_plan *plan = &node->plan;
    double sign = node->is_inverse ? -1 : 1;
    pass p = {.outer = kiln_size_along(shape, kiln_axis_range(0, (int)node->axis)),
              .inner = plan->is_real ? 1 : kiln_stride_of(shape, (int)node->axis) / 2,
              .chirp_length = plan->chirp_length,
              .takes_reals = plan->is_real && !node->is_inverse,
              .gives_reals = plan->is_real && node->is_inverse,
              .first_sign = sign,
              .last_sign = sign};
    p.scale = node->scale * (p.takes_reals ? 0.5 : 1);
    for (int i = 0; x && i < plan->pass_count; i++) {
        p.plan = kiln_fft_pass_of(plan, i);
        x = call_pass(target, &p, x, twiddles, shape);
        p.inner *= p.plan.length;
        p.first_sign = 1;
    }
    return x;
}

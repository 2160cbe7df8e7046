/* Attention as one kernel. Each instance takes some rows through the keys, a tile at a time. A
 * running maximum keeps the weights in range, and what has been summed shrinks when it grows. */
#include "kernelgen/attention.h"

#include "base/error.h"
#include "kernelgen/emitter.h"

#include <math.h>

typedef struct tiles {
    int32_t rows, keys, warps, stages;
} tiles;

static tiles best_tiles(const kiln_plan *scores) {
    const kiln_target *target = scores->target;
    if (target->language == KILN_LANGUAGE_IR) return (tiles){16, 16};
    if (target->language == KILN_LANGUAGE_C) return (tiles){96, 256};
    bool is_half = kiln_dtype_is_half(scores->expression->terms[scores->factors[0].term].dtype);
    if (is_half && target->matrix_units & KILN_MATRIX_MMA) return (tiles){64, 64, 4, 2};
    int64_t rows = kiln_plan_size(scores, KILN_ROLE_ROWS) * kiln_plan_size(scores, KILN_ROLE_OUTER);
    bool is_ample =
        rows >= 128 * (int64_t)target->processors && target->language == KILN_LANGUAGE_CUDA;
    return (tiles){is_ample ? 64 : 32, target->is_cpu ? 32 : 64, 4, 2};
}

/* Shared memory holds the queries, the weights, and two stages of keys and values. */
static tiles fitting_tiles(const kiln_plan *scores, int64_t head, int64_t values) {
    enum { SMALLEST = 16, PADDING = 8 };
    const kiln_target *target = scores->target;
    tiles sizes = best_tiles(scores);
    size_t element = target->matrix_units & KILN_MATRIX_MMA
                         ? kiln_dtype_size(scores->expression->terms[scores->factors[0].term].dtype)
                         : sizeof(float);
    while (kiln_target_is_gpu(target) && (sizes.rows > SMALLEST || sizes.keys > SMALLEST)) {
        int64_t elements = (sizes.rows + PADDING) * (head + sizes.keys + PADDING) +
                           2 * (sizes.keys + PADDING) * (head + values + PADDING);
        if ((size_t)elements * element <= target->shared_bytes) break;
        *(sizes.keys >= sizes.rows ? &sizes.keys : &sizes.rows) /= 2;
    }
    return sizes;
}

static kiln_ref number(kiln_ir *ir, double value) {
    return kiln_ir_const(ir, KILN_F32, kiln_bits_from_double(KILN_F32, value));
}

static kiln_ref exp_of_difference(kiln_ir *ir, kiln_ref a, kiln_ref b) {
    return kiln_ir_unary(ir, KILN_OP_EXP, kiln_ir_binary(ir, KILN_OP_SUB, a, b));
}

static void multiply(kiln_emitter *e, kiln_ref sums, kiln_ref left) {
    kiln_ref right = kiln_emit_term(e, e->plan->factors[1].term);
    kiln_ir_dot(e->ir, sums, left, right, e->counts[KILN_ROLE_K].axis,
                (int)e->expression->terms[e->plan->reduction].value);
}

static kiln_ref new_sums(kiln_emitter *e) {
    return kiln_ir_var(e->ir,
                       kiln_ir_axes(e->ir, e->counts[KILN_ROLE_ROWS].axis) |
                           kiln_ir_axes(e->ir, e->counts[KILN_ROLE_COLUMNS].axis),
                       number(e->ir, 0));
}

static kiln_ref emit_logits(const kiln_attention *attention, kiln_emitter *stages) {
    kiln_emitter *scores = &stages[KILN_SCORES], *softmax = &stages[KILN_SOFTMAX];
    kiln_ref sums = new_sums(scores);
    multiply(scores, sums, kiln_emit_term(scores, scores->plan->factors[0].term));
    scores->terms[scores->plan->reduction] = kiln_ir_read(scores->ir, sums);
    softmax->terms[attention->scores] = kiln_emit_term(scores, scores->expression->value);
    /* Held, since both the maximum and the weights need them. */
    kiln_ref logits = kiln_emit_term(softmax, attention->logits);
    if (kiln_target_is_gpu(scores->plan->target)) return logits;
    kiln_ir_write(scores->ir, sums, logits);
    return kiln_ir_read(scores->ir, sums);
}

/* The three stages share their outer count and their rows. */
static void open_rows(kiln_emitter *stages) {
    kiln_emitter *scores = &stages[KILN_SCORES], *mixture = &stages[KILN_MIXTURE];
    kiln_ir *ir = scores->ir;
    kiln_ref outer = kiln_ir_cast(ir, scores->index_type, kiln_ir_program_id(ir, 2));
    kiln_emit_open_tile(scores, KILN_ROLE_ROWS,
                        kiln_ir_cast(ir, scores->index_type, kiln_ir_program_id(ir, 0)));
    kiln_emit_open_tile(scores, KILN_ROLE_K, 0);
    kiln_emit_open_tile(mixture, KILN_ROLE_COLUMNS, 0);
    kiln_counting rows = mixture->counts[KILN_ROLE_ROWS] = scores->counts[KILN_ROLE_ROWS];
    scores->counts[KILN_ROLE_OUTER] = mixture->counts[KILN_ROLE_OUTER] = (kiln_counting){outer};
    kiln_ref each = kiln_emit_number(mixture, kiln_owner(KILN_ROLE_ROWS, 0),
                                     kiln_plan_size(scores->plan, KILN_ROLE_ROWS));
    stages[KILN_SOFTMAX].counts[KILN_ROLE_COLUMNS] = (kiln_counting){
        kiln_ir_binary(ir, KILN_OP_ADD, kiln_ir_binary(ir, KILN_OP_MUL, outer, each), rows.base),
        rows.axis};
}

static kiln_ref open_keys(kiln_emitter *stages) {
    kiln_emitter *scores = &stages[KILN_SCORES], *mixture = &stages[KILN_MIXTURE];
    kiln_ref iterations = kiln_emit_number(mixture, kiln_owner(KILN_ROLE_STEPS, 0),
                                           kiln_tiling_iterations(mixture->plan, mixture->tiling));
    kiln_emit_open_tile(scores, KILN_ROLE_COLUMNS, kiln_ir_loop(scores->ir, iterations));
    kiln_counting keys = scores->counts[KILN_ROLE_COLUMNS];
    stages[KILN_SOFTMAX].counts[KILN_ROLE_K] = mixture->counts[KILN_ROLE_K] = keys;
    return keys.axis;
}

static void emit_statements(const kiln_attention *attention, kiln_emitter *stages) {
    kiln_emitter *mixture = &stages[KILN_MIXTURE];
    kiln_ir *ir = mixture->ir;
    kiln_emit_buffer(mixture, 0);
    open_rows(stages);
    kiln_axis_set rows = kiln_ir_axes(ir, mixture->counts[KILN_ROLE_ROWS].axis);
    kiln_ref zero = number(ir, 0), lowest = number(ir, -INFINITY), sums = new_sums(mixture);
    kiln_ref top = kiln_ir_var(ir, rows, lowest), total = kiln_ir_var(ir, rows, zero);

    kiln_ref keys = open_keys(stages), logits = emit_logits(attention, stages);
    kiln_ref old_top = kiln_ir_read(ir, top), highest = kiln_ir_var(ir, rows, lowest);
    kiln_ir_reduce(ir, KILN_OP_MAX, highest, logits, keys);
    kiln_ref new_top = kiln_ir_binary(ir, KILN_OP_MAX, old_top, kiln_ir_read(ir, highest));
    /* While every key so far is masked, subtracting the maximum would give NaN. */
    kiln_ref shift =
        kiln_ir_select(ir, kiln_ir_binary(ir, KILN_OP_EQ, new_top, lowest), zero, new_top);
    kiln_ref weights = exp_of_difference(ir, logits, shift),
             shrink = exp_of_difference(ir, old_top, shift);
    kiln_ref part = kiln_ir_var(ir, rows, zero);
    kiln_ir_reduce(ir, KILN_OP_ADD, part, weights, keys);
    kiln_ref before = kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_read(ir, total), shrink);
    kiln_ir_write(ir, total, kiln_ir_binary(ir, KILN_OP_ADD, before, kiln_ir_read(ir, part)));
    kiln_ir_write(ir, sums, kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_read(ir, sums), shrink));
    multiply(mixture, sums,
             kiln_ir_cast(ir, mixture->expression->terms[mixture->plan->factors[0].term].dtype,
                          weights));
    kiln_ir_write(ir, top, new_top);
    kiln_ir_end(ir);

    kiln_ref all = kiln_ir_read(ir, total),
             scale = kiln_ir_binary(ir, KILN_OP_DIV, number(ir, 1), all);
    kiln_ref result = kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_read(ir, sums), scale);
    if (attention->zeroes_nan)
        result = kiln_ir_select(ir, kiln_ir_binary(ir, KILN_OP_LT, zero, all), result, zero);
    mixture->terms[mixture->plan->reduction] = result;
    kiln_emit_store(mixture, kiln_emit_term(mixture, mixture->expression->value));
}

static kiln_work work_of(const kiln_attention *attention) {
    kiln_work work = {0};
    for (int stage = 0; stage < KILN_ATTENTION_STAGES; stage++) {
        work.flops += attention->plans[stage].work.flops;
        work.bytes += attention->plans[stage].work.bytes;
        const kiln_operand *result = attention->expressions[stage].operands;
        if (stage != KILN_MIXTURE)
            work.bytes -= 2 * (uint64_t)result->size * kiln_dtype_size(result->dtype);
    }
    return work;
}

kiln_status kiln_emit_attention(kiln_program *program, const kiln_attention *attention,
                                bool specialized) {
    const kiln_plan *plans = attention->plans, *scores = &plans[KILN_SCORES];
    int32_t head = kiln_covering_tile(scores, KILN_ROLE_K, 16, INT32_MAX);
    int32_t values = kiln_covering_tile(&plans[KILN_MIXTURE], KILN_ROLE_COLUMNS, 16, INT32_MAX);
    tiles sizes = fitting_tiles(scores, head, values);
    const kiln_tiling tilings[] = {
        {sizes.rows, sizes.keys, head, 1},
        {1, sizes.rows, sizes.keys, 1},
        {sizes.rows, values, sizes.keys, 1, .warps = sizes.warps, sizes.stages}};
    kiln_binding bindings[KILN_MAX_PARAMS];
    kiln_step step = {.bindings = bindings,
                      {kiln_divide_up(kiln_plan_size(scores, KILN_ROLE_ROWS), sizes.rows), 1,
                       kiln_plan_size(scores, KILN_ROLE_OUTER)},
                      work_of(attention)};
    kiln_emitter stages[KILN_ATTENTION_STAGES] = {0};
    kiln_status status =
        kiln_emitters_begin(stages, KILN_ATTENTION_STAGES, plans, tilings, specialized, bindings);
    if (status == KILN_OK) {
        emit_statements(attention, stages);
        status = kiln_emit_step(&stages[KILN_MIXTURE], "attention", program, &step);
    }
    kiln_emitters_free(stages, KILN_ATTENTION_STAGES);
    return status;
}

/* A kernel's grid, axes and statements. The grid is (row tiles, column tiles, outer by splits) for
 * a contraction, and has its first two the other way round for all else. With panels, the outer
 * axis comes first, so that one tile of rows meets every panel while it is in the cache. */
#include "kernelgen/emitter.h"

#include "base/error.h"
#include "base/integers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The numbers that a group owns. */
enum { SIZE, TILE, TILES, ITERATIONS, ITERATIONS_PER_SPLIT };

static kiln_ref apply(kiln_emitter *e, kiln_op op, kiln_ref a, kiln_ref b) {
    return kiln_ir_binary(e->ir, op, a, b);
}

static kiln_ref constant(kiln_emitter *e, int64_t value) {
    return kiln_ir_int(e->ir, e->index_type, value);
}

static int grid_axis(const kiln_emitter *e, int axis) { return (axis + e->plan->has_panels) % 3; }

static kiln_ref program_id(kiln_emitter *e, int axis) {
    return kiln_ir_cast(e->ir, e->index_type, kiln_ir_program_id(e->ir, grid_axis(e, axis)));
}

static int64_t tile_of(const kiln_tiling *tiling, kiln_role role) {
    return role == KILN_ROLE_ROWS      ? tiling->rows
           : role == KILN_ROLE_COLUMNS ? tiling->columns
                                       : tiling->k;
}

static int64_t tile_count(const kiln_emitter *e, kiln_role role) {
    return kiln_divide_up(kiln_plan_size(e->plan, role), tile_of(e->tiling, role));
}

void kiln_emit_open_tile(kiln_emitter *e, kiln_role role, kiln_ref position) {
    if (!e->plan->groups[role].count) return;
    int64_t size = kiln_plan_size(e->plan, role), tile = tile_of(e->tiling, role), lanes = tile;
    if (role == KILN_ROLE_COLUMNS && e->plan->has_panels && tile == size) {
        e->counts[role] = (kiln_counting){constant(e, 0), kiln_ir_axis(e->ir, size, 0), size};
        return;
    }
    /* The CPU cuts a product into equal tiles of any size, which share an axis that is large
     * enough.
     */
    bool is_lifted = e->plan->kind == KILN_PLAN_CONTRACTION && !e->specialized &&
                     !e->plan->is_tiny && e->plan->target->language == KILN_LANGUAGE_C;
    if (is_lifted) lanes = kiln_power_of_two_above(kiln_most(tile, e->plan->has_panels ? 128 : 16));
    if (e->specialized && !e->promises) lanes = tile = kiln_least(tile, size);
    kiln_ref step =
        is_lifted ? kiln_emit_number(e, kiln_owner(role, TILE), tile) : constant(e, tile);
    bool is_first = !position || (e->specialized && size <= tile);
    kiln_ref base = is_first ? constant(e, 0) : apply(e, KILN_OP_MUL, position, step), bound = 0;
    if (size % tile || !(e->specialized || e->promises)) {
        bound = apply(e, KILN_OP_SUB, kiln_emit_number(e, kiln_owner(role, SIZE), size), base);
        if (is_lifted || e->index_type != KILN_I32) bound = apply(e, KILN_OP_MIN, bound, step);
        bound = kiln_ir_cast(e->ir, KILN_I32, bound);
    }
    e->counts[role] =
        (kiln_counting){base, kiln_ir_axis(e->ir, lanes, bound), is_lifted ? 0 : tile};
}

static kiln_axis_set kept_axes(const kiln_emitter *e) {
    return kiln_ir_axes(e->ir, e->counts[KILN_ROLE_ROWS].axis) |
           kiln_ir_axes(e->ir, e->counts[KILN_ROLE_COLUMNS].axis);
}

static void open_grid(kiln_emitter *e, int64_t grid[3]) {
    bool is_product = e->plan->kind == KILN_PLAN_CONTRACTION;
    for (int side = 0; side < 2; side++) {
        kiln_role role = KILN_ROLE_ROWS + (side ^ e->tiling->swapped);
        int axis = is_product ? side : !side;
        grid[grid_axis(e, axis)] = tile_count(e, role);
        kiln_emit_open_tile(e, role, program_id(e, axis));
    }
    int64_t outer = kiln_plan_size(e->plan, KILN_ROLE_OUTER);
    grid[grid_axis(e, 2)] = outer * e->tiling->splits;
    kiln_ref position = program_id(e, 2);
    if (e->tiling->splits > 1 && outer > 1)
        position = apply(e, KILN_OP_INDEX_MOD, position,
                         kiln_emit_number(e, kiln_owner(KILN_ROLE_OUTER, SIZE), outer));
    e->counts[KILN_ROLE_OUTER] = (kiln_counting){position};
}

static kiln_ref split_number(kiln_emitter *e) {
    int64_t outer = kiln_plan_size(e->plan, KILN_ROLE_OUTER);
    if (outer == 1) return program_id(e, 2);
    return apply(e, KILN_OP_INDEX_DIV, program_id(e, 2),
                 kiln_emit_number(e, kiln_owner(KILN_ROLE_OUTER, SIZE), outer));
}

/* With one iteration there is no loop, and every statement shares one axis and so its loads. */
static bool loops(const kiln_emitter *e) {
    bool is_general = e->plan->is_tiny && !e->specialized && e->plan->reduction_count == 1;
    return kiln_tiling_iterations(e->plan, e->tiling) > 1 || is_general;
}

static kiln_ref open_iterations(kiln_emitter *e) {
    int64_t iterations = kiln_tiling_iterations(e->plan, e->tiling);
    kiln_ref all = kiln_emit_number(e, kiln_owner(KILN_ROLE_STEPS, ITERATIONS), iterations);
    if (e->tiling->splits == 1) return kiln_ir_loop(e->ir, all);
    int64_t each = kiln_divide_up(iterations, e->tiling->splits);
    kiln_ref share = kiln_emit_number(e, kiln_owner(KILN_ROLE_STEPS, ITERATIONS_PER_SPLIT), each);
    kiln_ref first = apply(e, KILN_OP_MUL, split_number(e), share);
    if (iterations % each) share = apply(e, KILN_OP_MIN, share, apply(e, KILN_OP_SUB, all, first));
    return apply(e, KILN_OP_ADD, first, kiln_ir_loop(e->ir, share));
}

static void open_k(kiln_emitter *e) {
    if (!loops(e)) {
        if (!e->counts[KILN_ROLE_K].axis) kiln_emit_open_tile(e, KILN_ROLE_K, 0);
        return;
    }
    kiln_ref iteration = open_iterations(e), step = iteration;
    if (e->plan->groups[KILN_ROLE_STEPS].count && tile_count(e, KILN_ROLE_K) == 1) {
        iteration = 0;
    } else if (e->plan->groups[KILN_ROLE_STEPS].count) {
        kiln_ref tiles =
            kiln_emit_number(e, kiln_owner(KILN_ROLE_K, TILES), tile_count(e, KILN_ROLE_K));
        step = apply(e, KILN_OP_INDEX_DIV, iteration, tiles);
        iteration = apply(e, KILN_OP_INDEX_MOD, iteration, tiles);
    }
    e->counts[KILN_ROLE_STEPS] = (kiln_counting){step};
    kiln_emit_open_tile(e, KILN_ROLE_K, iteration);
    kiln_emit_forget_k(e);
}

static void close_k(kiln_emitter *e) {
    if (loops(e)) kiln_ir_end(e->ir);
}

static kiln_ref new_total(kiln_emitter *e, const kiln_term *fold) {
    return kiln_ir_var(e->ir, kept_axes(e),
                       kiln_ir_const(e->ir, fold->dtype, kiln_op_identity(fold->op, fold->dtype)));
}

/* A CPU adds to a variable many times in one `reduce`, so each iteration gets a sum of its own. */
static bool sums_each_iteration_apart(const kiln_emitter *e, const kiln_term *fold) {
    if (e->plan->kind == KILN_PLAN_CONTRACTION) return kiln_plan_sums_by_tiles(e->plan);
    return fold->op == KILN_OP_ADD && kiln_dtype_is_float(fold->dtype) &&
           !kiln_target_is_gpu(e->plan->target);
}

static void reduce_tile(kiln_emitter *e, const kiln_term *fold, kiln_ref total) {
    kiln_ir *ir = e->ir;
    kiln_ref part = loops(e) && sums_each_iteration_apart(e, fold) ? new_total(e, fold) : total;
    kiln_ref depth = e->counts[KILN_ROLE_K].axis;
    if (e->plan->kind == KILN_PLAN_CONTRACTION) {
        kiln_ref a = kiln_emit_term(e, e->plan->factors[e->tiling->swapped].term);
        kiln_ref b = kiln_emit_term(e, e->plan->factors[!e->tiling->swapped].term);
        kiln_ir_dot(ir, part, a, b, depth,
                    fold->value == KILN_PRECISION_TF32 ? KILN_PRECISION_TF32 : KILN_PRECISION_FULL);
    } else {
        kiln_ir_reduce(ir, fold->op, part, kiln_emit_term(e, fold->args[0]), depth);
    }
    if (part == total) return;
    kiln_ref before = kiln_ir_read(ir, total);
    kiln_ir_write(ir, total, apply(e, KILN_OP_ADD, before, kiln_ir_read(ir, part)));
}

static void emit_reduction(kiln_emitter *e, kiln_term_id id) {
    const kiln_term *fold = &e->expression->terms[id];
    if (e->plan->kind == KILN_PLAN_MAP) {
        kiln_emit_term(e, id);
        return;
    }
    kiln_ref total = new_total(e, fold);
    open_k(e);
    reduce_tile(e, fold, total);
    close_k(e);
    e->terms[id] = kiln_ir_read(e->ir, total);
}

void kiln_emit_store(kiln_emitter *e, kiln_ref value) {
    const kiln_expression *expression = e->expression;
    kiln_ir *ir = e->ir;
    kiln_ref buffer = kiln_emit_buffer(e, 0), mask = kiln_emit_term(e, expression->mask);
    kiln_ref index = kiln_emit_index(e, expression->index);
    if (e->tiling->splits > 1) {
        kiln_ref outputs =
            kiln_emit_number(e, kiln_owner(KILN_ROLE_OUTER, TILE), kiln_plan_outputs(e->plan));
        index = apply(e, KILN_OP_ADD, apply(e, KILN_OP_MUL, split_number(e), outputs), index);
    }
    if (!expression->keeps_greatest) {
        kiln_ir_store(ir, buffer, index, mask, value);
        return;
    }
    if (!mask) mask = kiln_ir_const(ir, KILN_BOOL, true);
    kiln_ir_append(
        ir,
        (kiln_inst){KILN_OP_ATOMIC, KILN_I32, {buffer, index, mask, value}, .imm = KILN_OP_MAX});
}

static void emit_scan(kiln_emitter *e) {
    kiln_ir *ir = e->ir;
    const kiln_term *scan = &e->expression->terms[e->expression->value];
    /* Negative zero leaves the first element as it is. */
    kiln_ref total =
        scan->op == KILN_OP_ADD && kiln_dtype_is_float(scan->dtype)
            ? kiln_ir_var(ir, kept_axes(e),
                          kiln_ir_const(ir, scan->dtype, kiln_bits_from_double(scan->dtype, -0.0)))
            : new_total(e, scan);
    open_k(e);
    kiln_ref before = kiln_ir_read(ir, total);
    kiln_ir_write(ir, total, apply(e, scan->op, before, kiln_emit_term(e, scan->args[0])));
    kiln_emit_store(e, kiln_ir_read(ir, total));
    close_k(e);
}

static void emit_statements(kiln_emitter *e) {
    const kiln_expression *expression = e->expression;
    if (e->plan->kind == KILN_PLAN_SCAN) {
        emit_scan(e);
        return;
    }
    for (size_t i = 1; i < expression->term_count; i++)
        if (e->plan->usage.terms[i] && expression->terms[i].kind == KILN_TERM_REDUCE)
            emit_reduction(e, (kiln_term_id)i);
    bool stores_along_k = kiln_stores_along_k(expression);
    if (stores_along_k) open_k(e);
    kiln_emit_store(e, kiln_emit_term(e, expression->value));
    if (stores_along_k) close_k(e);
}

/* With room for the lanes of a last tile that lie past the bound. */
static bool needs_wide_indices(const kiln_plan *plan, const kiln_tiling *tiling) {
    const int64_t limit = 1 << 30;
    const kiln_indices *indices = &plan->expression->indices;
    for (size_t i = 0; i < indices->sum_count; i++)
        if (plan->usage.indices[i] &&
            kiln_most(indices->sums[i].high, -indices->sums[i].low) >= limit)
            return true;
    for (int role = 0; role < KILN_ROLE_COUNT; role++)
        if (kiln_plan_size(plan, role) >= limit) return true;
    return kiln_tiling_iterations(plan, tiling) >= limit;
}

/* A division for each lane is far cheaper by a constant, and a window is written out anyway. */
static bool needs_constants(const kiln_plan *plan) {
    if (plan->kind == KILN_PLAN_MAP && plan->reduction_count) return true;
    const kiln_group *groups = plan->groups;
    bool divides = !groups[KILN_ROLE_ROWS].is_straight || !groups[KILN_ROLE_COLUMNS].is_straight ||
                   !groups[KILN_ROLE_K].is_straight;
    const kiln_indices *indices = &plan->expression->indices;
    for (size_t i = 0; i < indices->sum_count; i++)
        for (size_t k = 0; plan->usage.indices[i] && k < indices->sums[i].count; k++) {
            kiln_summand_kind kind = indices->summands[indices->sums[i].first + k].kind;
            divides |= kind == KILN_SUMMAND_DIV || kind == KILN_SUMMAND_MOD;
        }
    return divides && !plan->is_tiny;
}

kiln_status kiln_emitters_begin(kiln_emitter *emitters, int count, const kiln_plan *plans,
                                const kiln_tiling *tilings, bool specialized,
                                kiln_binding *bindings) {
    enum { MOST_LIFTED = 60 };
    kiln_emitter common = {.ir = kiln_ir_create("kernel"),
                           KILN_I32,
                           specialized,
                           .window = -1,
                           .bindings = bindings,
                           .liftable = count > 1 ? MOST_LIFTED / 2 : MOST_LIFTED};
    for (int i = 0; i < count; i++) {
        if (needs_wide_indices(&plans[i], &tilings[i])) common.index_type = KILN_I64;
        common.specialized |=
            (count == 1 || plans[i].kind == KILN_PLAN_CONTRACTION) && needs_constants(&plans[i]);
    }
    common.promises =
        kiln_target_is_gpu(plans->target) && (common.specialized || !plans->is_tiny || count > 1);
    for (int i = 0; i < KILN_MAX_PARAMS; i++) common.owners[i] = INT64_MIN;
    for (int i = 0; i < count; i++) emitters[i] = common;
    for (int i = 0; i < count; i++) {
        kiln_emitter *e = &emitters[i];
        const kiln_expression *expression = e->expression = plans[i].expression;
        size_t sums = expression->indices.sum_count;
        e->plan = &plans[i];
        e->tiling = &tilings[i];
        e->terms = kiln_allocate(expression->term_count + sums + expression->operand_count,
                                 sizeof(kiln_ref));
        if (!e->terms || !e->ir) return KILN_E_NOMEM;
        e->indices = e->terms + expression->term_count;
        e->buffers = e->indices + sums;
    }
    return KILN_OK;
}

void kiln_emitters_free(kiln_emitter *emitters, int count) {
    kiln_ir_free(emitters[count - 1].ir);
    for (int i = 0; i < count; i++) free(emitters[i].terms);
}

kiln_status kiln_emit_step(kiln_emitter *e, const char *kind, kiln_program *program,
                           kiln_step *step) {
    kiln_ir *ir = e->ir;
    if (kiln_most(kiln_most(step->grid[0], step->grid[1]), step->grid[2]) > INT32_MAX)
        return kiln_fail(KILN_E_LIMIT,
                         "an operation needs more than 2^31 - 1 tiles along one axis");
    KILN_TRY(ir->status);
    ir->hints[KILN_HINT_WARPS] = e->tiling->warps;
    ir->hints[KILN_HINT_STAGES] = e->tiling->stages;
    ir->hints[KILN_HINT_VECTOR_COLUMNS] = e->plan->kind == KILN_PLAN_CONTRACTION;
    ir->hints[KILN_HINT_PANELS] = e->plan->has_panels && !e->tiling->swapped;
    ir->hints[KILN_HINT_STREAMS] = e->plan->streams;
    (void)snprintf(ir->name, sizeof ir->name, "%s_%06" PRIx64, kind,
                   kiln_ir_hash(ir).low & 0xffffff);
    step->executable =
        kiln_executable_get(program->slots[e->expression->operands[0].slot].device, ir);
    e->ir = NULL;
    if (!step->executable) return kiln_earlier_failure();
    kiln_status status = kiln_program_add_step(program, step);
    kiln_executable_release(step->executable);
    return status;
}

kiln_status kiln_emit_kernel(kiln_program *program, const kiln_plan *plan,
                             const kiln_tiling *tiling, bool specialized) {
    static const char *const kinds[] = {"map", "reduce", "contraction", "scan"};
    kiln_binding bindings[KILN_MAX_PARAMS];
    kiln_step step = {.bindings = bindings, .work = plan->work};
    kiln_emitter e;
    kiln_status status = kiln_emitters_begin(&e, 1, plan, tiling, specialized, bindings);
    if (status == KILN_OK) {
        kiln_emit_buffer(&e, 0);
        open_grid(&e, step.grid);
        emit_statements(&e);
        status = kiln_emit_step(&e, kinds[plan->kind], program, &step);
    }
    kiln_emitters_free(&e, 1);
    return status;
}

/* A kernel's grid, axes and statements. The grid is (row tiles, column tiles, outer by splits) for
 * a contraction, and has its first two the other way round for maps and reductions. With panels,
 * the outer axis comes first, so that one tile of rows meets every panel while it is in the cache.
 */
#include "kernelgen/emitter.h"
#include "kernelgen/names.h"

#include "base/error.h"
#include "base/integers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* TMA must be able to tell that a number of pixels is that of whole images. */
static kiln_ref size_of(kiln_emitter *e, kiln_role role) {
    const kiln_group *group = &e->plan->groups[role];
    if (!role || role != e->pixels || !kiln_plan_varies(e->plan, role))
        return kiln_emit_group_number(e, role, KILN_SIZE, group->size);
    int64_t images = e->expression->indices.variables[group->variables[group->count - 1]].size;
    return kiln_emit_apply(e, KILN_OP_MUL, kiln_emit_group_number(e, role, KILN_SIZE, images),
                           kiln_emit_int(e, group->size / images));
}

static kiln_ref program_id(kiln_emitter *e, int axis) {
    return kiln_ir_cast(e->ir, e->index_type,
                        e->tickets[axis]
                            ? e->tickets[axis]
                            : kiln_ir_program_id(e->ir, (axis + e->plan->has_panels) % 3));
}

kiln_ref kiln_emit_grid_axis(kiln_emitter *e, int axis, int64_t count) {
    e->grid[(axis + e->plan->has_panels) % 3] = count;
    return program_id(e, axis);
}

static int64_t tile_of(const kiln_plan *plan, const kiln_tiling *tiling, kiln_role role) {
    return role == KILN_ROLE_ROWS      ? tiling->rows
           : role == KILN_ROLE_COLUMNS ? tiling->columns
           : role == KILN_ROLE_K       ? tiling->k
                                       : kiln_attention_width(plan, role);
}

int64_t kiln_emit_tile_count(const kiln_emitter *e, kiln_role role) {
    return kiln_divide_up(kiln_plan_size(e->plan, role), tile_of(e->plan, e->tiling, role));
}

/* A bound would give each lane loads of its own. So the last strip overlaps the one before it, and
 * stores only what is new. */
static void open_strip(kiln_emitter *e, kiln_ref position) {
    int64_t size = kiln_plan_size(e->plan, KILN_ROLE_ROWS), length = e->tiling->rows;
    kiln_ref axis = kiln_ir_axis(e->ir, length, 0);
    kiln_ref first =
        kiln_emit_apply(e, KILN_OP_MUL, position, kiln_emit_int(e, size > length ? length : 0));
    kiln_ref base = size % length
                        ? kiln_emit_apply(e, KILN_OP_MIN, first, kiln_emit_int(e, size - length))
                        : first;
    if (base != first)
        e->stored = kiln_emit_apply(e, KILN_OP_LE, kiln_emit_apply(e, KILN_OP_SUB, first, base),
                                    kiln_ir_cast(e->ir, e->index_type, axis));
    e->counts[KILN_ROLE_ROWS] = (kiln_counting){base, axis};
}

/* Left open, it would need a register tile for each count of vectors, and a tail for each loop. */
static bool is_cpu_head_width(const kiln_plan *plan, kiln_role role) {
    return plan->kind == KILN_PLAN_ATTENTION && !kiln_target_is_gpu(plan->target) &&
           (role == KILN_ROLE_INNER || role == KILN_ROLE_COLUMNS);
}

void kiln_emit_open_tile(kiln_emitter *e, kiln_role role, kiln_ref position) {
    const kiln_plan *plan = e->plan;
    if (!plan->groups[role].count) return;
    int64_t size = kiln_plan_size(plan, role), tile = tile_of(plan, e->tiling, role), lanes = tile;
    if (role == KILN_ROLE_COLUMNS && plan->has_panels && tile == size) {
        e->counts[role] = (kiln_counting){kiln_emit_int(e, 0), kiln_ir_axis(e->ir, size, 0), size};
        return;
    }
    if (role == KILN_ROLE_ROWS && plan->has_strips && !kiln_plan_varies(plan, role)) {
        open_strip(e, position);
        return;
    }
    bool varies = kiln_plan_varies(plan, role),
         is_fixed = (e->specialized || is_cpu_head_width(plan, role)) && !varies;
    /* The CPU cuts a product into equal tiles of any size, which share an axis that is large
     * enough. */
    bool is_lifted = plan->kind == KILN_PLAN_CONTRACTION && !is_fixed && !plan->is_tiny &&
                     plan->target->language == KILN_LANGUAGE_C;
    if (is_lifted)
        lanes = kiln_power_of_two_above(kiln_most(
            e->form ? tile_of(plan, &e->form->tiling, role) : tile, plan->has_panels ? 128 : 16));
    if (is_fixed && !e->promises) lanes = tile = kiln_least(tile, size);
    kiln_ref step =
        is_lifted ? kiln_emit_group_number(e, role, KILN_TILE, tile) : kiln_emit_int(e, tile);
    /* A load is streamed only if it moves with its loop. */
    bool streams = role == KILN_ROLE_K && e->tiling->stages == KILN_STAGES_THAT_FIT;
    bool is_first = !position || (is_fixed && size <= tile && !streams);
    kiln_ref base =
                 is_first ? kiln_emit_int(e, 0) : kiln_emit_apply(e, KILN_OP_MUL, position, step),
             bound = 0;
    kiln_ref limit = role == KILN_ROLE_K ? e->k_limit : 0;
    if (limit || varies || size % tile || e->bounded >> role & 1 || !(is_fixed || e->promises)) {
        bound = kiln_emit_apply(e, KILN_OP_SUB, limit ? limit : size_of(e, role), base);
        if (is_lifted || e->index_type != KILN_I32)
            bound = kiln_emit_apply(e, KILN_OP_MIN, bound, step);
        bound = kiln_ir_cast(e->ir, KILN_I32, bound);
    }
    bool masks = role == KILN_ROLE_K && plan->kind == KILN_PLAN_ATTENTION &&
                 kiln_target_is_gpu(plan->target);
    kiln_ref axis = kiln_ir_axis(e->ir, lanes, masks ? 0 : bound);
    if (masks && bound) e->live_keys = kiln_emit_apply(e, KILN_OP_LT, axis, bound);
    e->counts[role] = (kiln_counting){base, axis, is_lifted || role == e->pixels ? 0 : tile};
}

void kiln_emit_open_outer(kiln_emitter *e) {
    kiln_ref position =
        kiln_emit_grid_axis(e, 2, kiln_plan_size(e->plan, KILN_ROLE_OUTER) * e->tiling->splits);
    if ((e->tiling->splits > 1 || e->pixels) && e->plan->groups[KILN_ROLE_OUTER].count)
        position = kiln_emit_apply(e, KILN_OP_INDEX_MOD, position, size_of(e, KILN_ROLE_OUTER));
    e->counts[KILN_ROLE_OUTER] = (kiln_counting){position};
}

kiln_ref kiln_emit_split_number(kiln_emitter *e) {
    if (!e->plan->groups[KILN_ROLE_OUTER].count) return program_id(e, 2);
    return kiln_emit_apply(e, KILN_OP_INDEX_DIV, program_id(e, 2), size_of(e, KILN_ROLE_OUTER));
}

void kiln_emit_open_grid(kiln_emitter *e) {
    /* On a GPU, the tiles of tokens that read the same weights run together. */
    bool is_product = e->plan->kind == KILN_PLAN_CONTRACTION || e->plan->has_strips ||
                      (e->plan->product_count && kiln_target_is_gpu(e->plan->target) &&
                       e->plan->groups[KILN_ROLE_ROWS].count);
    for (int side = 0; side < 2; side++) {
        kiln_role role = KILN_ROLE_ROWS + (side ^ e->tiling->swapped);
        kiln_emit_open_tile(
            e, role,
            kiln_emit_grid_axis(e, is_product ? side : !side, kiln_emit_tile_count(e, role)));
    }
    kiln_emit_open_outer(e);
}

bool kiln_emit_loops(const kiln_emitter *e) {
    bool is_shared = e->plan->is_tiny && !e->specialized && e->plan->reduction_count == 1;
    return kiln_tiling_iterations(e->plan, e->tiling) > 1 || is_shared ||
           e->tiling->stages == KILN_STAGES_THAT_FIT || e->tiling->splits > 1 ||
           e->plan->varies & e->expression->reduced;
}

static kiln_ref open_iterations(kiln_emitter *e) {
    int64_t iterations = kiln_tiling_iterations(e->plan, e->tiling);
    kiln_ref all = kiln_emit_group_number(e, KILN_ROLE_STEPS, KILN_ITERATIONS, iterations);
    if (e->tiling->splits == 1) return kiln_ir_loop(e->ir, all);
    int64_t each = kiln_divide_up(iterations, e->tiling->splits);
    kiln_ref share = kiln_emit_group_number(e, KILN_ROLE_STEPS, KILN_SHARE, each);
    kiln_ref first = kiln_emit_apply(e, KILN_OP_MUL, kiln_emit_split_number(e), share);
    if (each * e->tiling->splits != iterations || e->plan->is_general)
        share = kiln_emit_apply(e, KILN_OP_MIN, share, kiln_emit_apply(e, KILN_OP_SUB, all, first));
    return kiln_emit_apply(e, KILN_OP_ADD, first, kiln_ir_loop(e->ir, share));
}

void kiln_emit_open_k(kiln_emitter *e) {
    if (!kiln_emit_loops(e)) {
        if (!e->counts[KILN_ROLE_K].axis) kiln_emit_open_tile(e, KILN_ROLE_K, 0);
        return;
    }
    kiln_ref tile = open_iterations(e), step = tile;
    int64_t tiles = kiln_emit_tile_count(e, KILN_ROLE_K);
    if (e->plan->groups[KILN_ROLE_STEPS].count && tiles == 1 &&
        !kiln_plan_varies(e->plan, KILN_ROLE_K)) {
        tile = 0;
    } else if (e->plan->groups[KILN_ROLE_STEPS].count) {
        kiln_ref count = kiln_emit_group_number(e, KILN_ROLE_K, KILN_TILES, tiles);
        step = kiln_emit_apply(e, KILN_OP_INDEX_DIV, tile, count);
        tile = kiln_emit_apply(e, KILN_OP_INDEX_MOD, tile, count);
    }
    if (e->pixels && e->plan->groups[KILN_ROLE_STEPS].count) /* which tells the taps' range */
        step = kiln_emit_apply(e, KILN_OP_INDEX_MOD, step, size_of(e, KILN_ROLE_STEPS));
    e->counts[KILN_ROLE_STEPS] = (kiln_counting){step};
    kiln_emit_open_tile(e, KILN_ROLE_K, tile);
    kiln_emit_forget(e, e->expression->reduced);
}

void kiln_emit_close_k(kiln_emitter *e) {
    if (kiln_emit_loops(e)) kiln_ir_end(e->ir);
}

kiln_ref kiln_emit_variable(kiln_emitter *e, kiln_variable_set variables, kiln_dtype dtype,
                            kiln_bits initial) {
    kiln_axis_set axes = kiln_ir_axes(e->ir, e->only_row);
    for (kiln_role role = 0; role < KILN_ROLE_COUNT; role++)
        if (e->plan->groups[role].set & variables)
            axes |= kiln_ir_axes(e->ir, e->counts[role].axis);
    return kiln_ir_var(e->ir, axes, kiln_ir_const(e->ir, dtype, initial));
}

/* A sum starts from 0, as NumPy's does, but the total of a part of a scan keeps the sign of a zero.
 */
static kiln_ref new_total(kiln_emitter *e, const kiln_term *reduction) {
    return kiln_emit_variable(e, reduction->variables & e->expression->kept, reduction->dtype,
                              (e->expression->scan.totals
                                   ? kiln_op_exact_identity
                                   : kiln_op_identity)(reduction->op, reduction->dtype));
}

/* A CPU adds to a variable many times in one `reduce`, so each iteration gets a sum of its own. */
static bool sums_each_iteration_apart(const kiln_emitter *e, const kiln_term *reduction) {
    if (e->plan->kind == KILN_PLAN_CONTRACTION) return kiln_plan_sums_by_tiles(e->plan);
    return reduction->op == KILN_OP_ADD && kiln_dtype_is_float(reduction->dtype) &&
           !kiln_target_is_gpu(e->plan->target) && !e->plan->has_strips;
}

static void reduce_tile(kiln_emitter *e, const kiln_term *reduction, kiln_ref total) {
    kiln_ir *ir = e->ir;
    kiln_ref part = kiln_emit_loops(e) && sums_each_iteration_apart(e, reduction)
                        ? new_total(e, reduction)
                        : total;
    kiln_ref k = e->counts[KILN_ROLE_K].axis;
    if (e->plan->kind == KILN_PLAN_CONTRACTION) {
        kiln_ref a = kiln_emit_term(e, e->plan->factors[e->tiling->swapped].term);
        kiln_ref b = kiln_emit_term(e, e->plan->factors[!e->tiling->swapped].term);
        kiln_ir_dot(ir, part, a, b, k,
                    reduction->value == KILN_PRECISION_TF32 ? KILN_PRECISION_TF32
                                                            : KILN_PRECISION_FULL);
    } else {
        kiln_ir_reduce(ir, reduction->op, part, kiln_emit_term(e, reduction->args[0]), k);
    }
    if (part == total) return;
    kiln_ref before = kiln_ir_read(ir, total);
    kiln_ir_write(ir, total, kiln_emit_apply(e, KILN_OP_ADD, before, kiln_ir_read(ir, part)));
}

typedef struct access {
    kiln_ref buffer, index, mask, value;
} access;

static access access_of(kiln_emitter *e, const kiln_store *store) {
    access own = {.value = kiln_emit_term(e, store->value)};
    own.buffer = kiln_emit_buffer(e, store->operand);
    own.mask = kiln_emit_term(e, store->mask);
    if (e->stored)
        own.mask = own.mask ? kiln_emit_apply(e, KILN_OP_AND, own.mask, e->stored) : e->stored;
    own.index = kiln_emit_index(e, store->index);
    if (e->only_row)
        own.index = kiln_emit_apply(e, KILN_OP_ADD, own.index,
                                    kiln_ir_cast(e->ir, e->index_type, e->only_row));
    if (store->is_partial && e->tiling->splits > 1) {
        int64_t each = e->expression->operands[store->operand].size / e->tiling->splits;
        kiln_ref size = kiln_emit_group_number(
            e, each == kiln_plan_outputs(e->plan) ? KILN_ROLE_OUTER : KILN_ROLE_STEPS, KILN_OUTPUTS,
            each);
        own.index = kiln_emit_apply(
            e, KILN_OP_ADD, kiln_emit_apply(e, KILN_OP_MUL, kiln_emit_split_number(e), size),
            own.index);
    }
    if (store->combine && !e->expression->scatter.may_collide)
        own.value = kiln_emit_apply(
            e, store->combine, kiln_ir_load(e->ir, own.buffer, own.index, own.mask, 0), own.value);
    return own;
}

/* All that is read comes first, since a result may take the memory of an operand. */
void kiln_emit_stores(kiln_emitter *e, int stage) {
    const kiln_expression *expression = e->expression;
    access accesses[KILN_MOST_STORES];
    int count = 0;
    for (const kiln_store *s = expression->stores; s < expression->stores + expression->store_count;
         s++)
        if (stage ==
            (kiln_store_is_along_k(expression, s) ? kiln_store_stage(&e->plan->usage, s) : 0))
            accesses[count++] = access_of(e, s);
    for (const access *a = accesses; a < accesses + count; a++) {
        if (!expression->scatter.may_collide) {
            kiln_ir_store(e->ir, a->buffer, a->index, a->mask, a->value);
            continue;
        }
        kiln_ref mask = a->mask ? a->mask : kiln_ir_const(e->ir, KILN_BOOL, true);
        kiln_ir_append(e->ir, (kiln_inst){KILN_OP_ATOMIC,
                                          kiln_ir_type(e->ir, a->value),
                                          {a->buffer, a->index, mask, a->value},
                                          .imm = expression->stores->combine});
    }
}

static bool ends_pass(const kiln_emitter *e, size_t term, int pass) {
    return e->plan->usage.terms[term] == pass + 1 &&
           e->expression->terms[term].kind == KILN_TERM_REDUCE;
}

/* One loop over K, with every reduction and every store that needs only earlier ones. */
static void emit_pass(kiln_emitter *e, int pass) {
    const kiln_expression *expression = e->expression;
    for (size_t i = 1; i < expression->term_count; i++)
        if (ends_pass(e, i, pass)) e->terms[i] = new_total(e, &expression->terms[i]);
    kiln_emit_open_k(e);
    for (size_t i = 1; i < expression->term_count; i++)
        if (ends_pass(e, i, pass)) reduce_tile(e, &expression->terms[i], e->terms[i]);
    kiln_emit_stores(e, pass);
    kiln_emit_close_k(e);
    for (size_t i = 1; i < expression->term_count; i++)
        if (ends_pass(e, i, pass)) e->terms[i] = kiln_ir_read(e->ir, e->terms[i]);
}

static void emit_statements(kiln_emitter *e) {
    const kiln_expression *expression = e->expression;
    kiln_emit_open_grid(e);
    for (int pass = 1; pass <= e->plan->pass_count; pass++) {
        if (e->plan->kind != KILN_PLAN_MAP) emit_pass(e, pass);
        for (size_t i = 1; i < expression->term_count && e->plan->kind == KILN_PLAN_MAP; i++)
            if (ends_pass(e, i, pass)) kiln_emit_term(e, (kiln_term_id)i);
    }
    kiln_emit_stores(e, 0);
}

/* With room for the lanes of a last tile that lie past the bound. */
static bool needs_wide_indices(const kiln_plan *plan, const kiln_tiling *tiling) {
    const int64_t limit = 1 << 30;
    const kiln_indices *indices = &plan->expression->indices;
    for (size_t i = 0; i < indices->sum_count; i++)
        if (plan->usage.indices[i] &&
            kiln_most(indices->sums[i].high, -indices->sums[i].low) >= limit)
            return true;
    for (size_t i = 0; i < plan->expression->operand_count; i++)
        if (plan->expression->operands[i].row_words && plan->expression->operands[i].size >= limit)
            return true;
    for (int role = 0; role < KILN_ROLE_COUNT; role++)
        if (kiln_plan_size(plan, role) >= limit) return true;
    return kiln_tiling_iterations(plan, tiling) >= limit;
}

static kiln_role pixels_of(const kiln_plan *plan) {
    for (int side = 0; side < 2; side++)
        if (plan->factors[side].is_image) return plan->factors[side].pixels;
    return 0;
}

/* A CPU decodes quantised weights by whole vectors and blocks, and must see where those start. */
static bool decodes_on_cpu(const kiln_plan *plan) {
    return plan->target->language == KILN_LANGUAGE_C &&
           (plan->factors[0].is_quantized || plan->factors[1].is_quantized);
}

/* A division for each lane is far cheaper by a constant, and a window is unrolled anyway. */
static bool needs_constants(const kiln_plan *plan) {
    if ((plan->kind == KILN_PLAN_MAP && plan->reduction_count) || plan->has_strips ||
        plan->winograd.tiles || pixels_of(plan) || decodes_on_cpu(plan))
        return true;
    const kiln_group *groups = plan->groups;
    bool divides = !groups[KILN_ROLE_ROWS].is_straight || !groups[KILN_ROLE_COLUMNS].is_straight ||
                   !groups[KILN_ROLE_K].is_straight || !groups[KILN_ROLE_INNER].is_straight;
    const kiln_indices *indices = &plan->expression->indices;
    for (size_t i = 0; i < indices->sum_count; i++)
        for (size_t k = 0; plan->usage.indices[i] && k < indices->sums[i].count; k++) {
            kiln_summand_kind kind = indices->summands[indices->sums[i].first + k].kind;
            divides |= kind == KILN_SUMMAND_DIV || kind == KILN_SUMMAND_MOD;
        }
    return divides && !plan->is_tiny;
}

static kiln_status add_step(kiln_emitter *e, kiln_program *program) {
    kiln_ir *ir = e->ir;
    const kiln_plan *plan = e->plan;
    if (kiln_most(kiln_most(e->grid[0], e->grid[1]), e->grid[2]) > INT32_MAX)
        return kiln_fail(KILN_E_LIMIT,
                         "an operation needs more than 2^31 - 1 tiles along one axis");
    KILN_TRY(ir->status);
    ir->hints[KILN_HINT_WARPS] = e->tiling->warps;
    ir->hints[KILN_HINT_STAGES] = e->tiling->stages;
    ir->hints[KILN_HINT_VECTOR_COLUMNS] = plan->kind == KILN_PLAN_CONTRACTION ||
                                          plan->kind == KILN_PLAN_ATTENTION ||
                                          (plan->has_strips && !kiln_target_is_gpu(plan->target));
    ir->hints[KILN_HINT_PANELS] = e->tiling->swapped ? 0 : plan->panel_word;
    ir->hints[KILN_HINT_STREAMS] = plan->streams && !e->writes_an_input;
    ir->hints[KILN_HINT_NO_TMA] =
        kiln_plan_suits_wgmma(plan) && e->tiling->stages != KILN_STAGES_THAT_FIT;
    ir->hints[KILN_HINT_ONE_WAVE] =
        e->tiling->stages == KILN_STAGES_THAT_FIT && !e->form &&
        e->grid[0] * e->grid[1] * e->grid[2] <= plan->target->processors;
    ir->hints[KILN_HINT_PADDED_ROWS] = kiln_plan_stores_padded_rows(plan) && e->tiling->splits == 1;
    ir->hints[KILN_HINT_STRIPS] = plan->has_strips;
    /* These keep many loads in flight in each thread. */
    if (kiln_target_is_gpu(plan->target))
        ir->hints[KILN_HINT_OCCUPANCY] = plan->has_strips                 ? 384
                                         : plan->kind == KILN_PLAN_BLOCKS ? 512
                                                                          : 0;
    ir->hints[KILN_HINT_DISJOINT_STORES] |= e->expression->store_count > 1;
    kiln_note note = {0};
    kiln_describe_plan(plan, e->tiling, &note);
    *ir->name = '\0'; /* a kernel that serves other shapes too has none in its own name */
    KILN_APPEND(ir->name, "%s%s", note.name,
                e->specialized && !e->form ? e->expression->shape : "");
    KILN_APPEND(note.name, "%s", e->expression->shape);
    kiln_step step = {
        kiln_executable_get(program->slots[e->expression->operands[0].slot].device, ir),
        e->bindings,
        {e->grid[0], e->grid[1], e->grid[2]},
        plan->work,
        .note = &note};
    e->ir = NULL;
    if (!step.executable) return kiln_earlier_failure();
    kiln_status status = kiln_program_add_step(program, &step);
    kiln_executable_release(step.executable);
    return status;
}

kiln_status kiln_emit_kernel(kiln_program *program, const kiln_plan *plan,
                             const kiln_tiling *tiling, kiln_sizing sizing) {
    enum { MOST_LIFTED = 60 };
    const kiln_expression *expression = plan->expression;
    size_t sums = expression->indices.sum_count;
    kiln_emitter e = {plan,
                      expression,
                      tiling,
                      sizing.form,
                      kiln_ir_create("kernel"),
                      needs_wide_indices(plan, tiling) ? KILN_I64 : KILN_I32,
                      sizing.is_fixed || needs_constants(plan),
                      .grid = {1, 1, 1},
                      .window = -1,
                      .liftable = MOST_LIFTED,
                      .terms =
                          kiln_allocate(expression->term_count + sums + expression->operand_count,
                                        sizeof(kiln_ref))};
    e.promises = kiln_target_is_gpu(plan->target) &&
                 (e.specialized || !plan->is_tiny || plan->kind == KILN_PLAN_ATTENTION);
    e.pixels = pixels_of(plan);
    if (e.pixels && plan->groups[e.pixels].count < 3) e.bounded = 1U << e.pixels;
    kiln_status status = KILN_E_NOMEM;
    if (e.terms && e.ir) {
        e.indices = e.terms + expression->term_count;
        e.buffers = e.indices + sums;
        if (plan->kind < KILN_PLAN_ROUNDING) kiln_emit_buffer(&e, expression->stores->operand);
        (expression->attention.options.pass  ? kiln_emit_attention_backward
         : plan->kind == KILN_PLAN_ATTENTION ? kiln_emit_attention
         : plan->kind == KILN_PLAN_BLOCKS    ? kiln_emit_block_products
         : plan->kind == KILN_PLAN_ROUNDING  ? kiln_emit_rounding
         : plan->kind == KILN_PLAN_FILTERS   ? kiln_emit_winograd_filters
         : plan->winograd.tiles              ? kiln_emit_winograd
         : plan->kind == KILN_PLAN_SCATTER   ? kiln_emit_scatter
         : plan->kind == KILN_PLAN_SCAN      ? kiln_emit_scan
         : plan->kind == KILN_PLAN_SOFTMAX   ? kiln_emit_softmax
                                             : emit_statements)(&e);
        status = add_step(&e, program);
    }
    kiln_ir_free(e.ir);
    free(e.terms);
    return status;
}

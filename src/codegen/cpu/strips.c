/* Reductions over a window that slides along the rows of the result, as in a depthwise convolution.
 * A strip of rows stays in registers, and each input is loaded once for all the rows that it
 * reaches. A loop whose only statement is such a reduction runs inside the strip. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"
#include "passes/rewriter.h"

enum { MOST_TAPS = 16, MOST_STEPS = 3072, MOST_CONDITIONS = 8 };

typedef struct strip {
    kiln_op op;
    const cpu_tile *var;
    const char *unset; /* as in the variable's binding */
    int row, tap, taps;
    kiln_ref loop;           /* or 0 */
    kiln_ref input, weights; /* the value is their product, or the input alone */
    int64_t step, dilation;  /* the input depends only on row * step + tap * dilation */
    /* A load whose mask has conditions that hold for the whole strip, as in a row of padding. */
    kiln_ref padded, conditions[MOST_CONDITIONS];
    int condition_count;
    int rows;
    cpu_value totals[KILN_LONGEST_STRIP];
} strip;

static bool constant_stride(cpu_lowering *c, kiln_ref ref, int axis, int64_t *stride) {
    kiln_ref found = kiln_stride_along(c->ir, ref, c->ir->axes[axis]);
    *stride = (int64_t)c->ir->insts[found].imm;
    return kiln_ir_is_const(c->ir, found) && *stride > INT32_MIN && *stride < INT32_MAX;
}

/* The first index that it meets sets the step and the dilation. */
static bool slides(cpu_lowering *c, strip *s, kiln_ref ref, int *budget) {
    kiln_inst inst = c->ir->insts[ref];
    if (!(inst.axes & (kiln_cpu_bit(s->row) | kiln_cpu_bit(s->tap)))) return true;
    if (!(*budget)-- || *budget < 0 || kiln_cpu_binding(c, ref) || inst.op == KILN_OP_REINDEX ||
        kiln_is_statement(&inst))
        return false;
    int64_t along, across;
    if (kiln_dtype_is_integer(inst.type) && constant_stride(c, ref, s->row, &along) &&
        constant_stride(c, ref, s->tap, &across)) {
        if (along * across <= 0) return false;
        if (!s->step) {
            s->step = kiln_most(along, -along) / kiln_gcd(along, across);
            s->dilation = kiln_most(across, -across) / kiln_gcd(along, across);
        }
        return along * s->dilation == across * s->step;
    }
    for (int k = 0; k < kiln_ops[inst.op].arity; k++)
        if (!slides(c, s, inst.args[k], budget)) return false;
    return inst.op != KILN_OP_AXIS;
}

static bool find_slide(cpu_lowering *c, strip *s, kiln_ref input, kiln_ref weights) {
    s->input = input, s->weights = weights, s->step = 0;
    return !(kiln_ir_axes(c->ir, weights) & kiln_cpu_bit(s->row)) &&
           slides(c, s, input, &(int){256}) && s->step && s->step < s->taps && s->dilation <= 64;
}

static void find_padding(cpu_lowering *c, strip *s) {
    kiln_ref_set parts;
    kiln_find_subexpressions(c->ir, s->input, &parts);
    for (kiln_ref ref = 1; ref <= s->input && !s->condition_count; ref++) {
        kiln_inst inst = c->ir->insts[ref];
        if (inst.op != KILN_OP_LOAD || !kiln_ref_set_has(&parts, ref) || !inst.axes ||
            kiln_cpu_binding(c, ref) || kiln_ir_axes(c->ir, inst.args[3]))
            continue;
        kiln_ref all[MOST_CONDITIONS];
        for (int i = kiln_conjuncts(c->ir, inst.args[2], all, MOST_CONDITIONS); i-- > 0;)
            if (!kiln_ir_axes(c->ir, all[i]) && !kiln_cpu_binding(c, all[i]))
                s->conditions[s->condition_count++] = all[i];
        s->padded = ref;
    }
}

static cpu_value copy_of(cpu_lowering *c, cpu_value total) {
    return kiln_cpu_declare(&c->w, total.type, true, total.text);
}

static cpu_value new_total(cpu_lowering *c, const strip *s) {
    kiln_bits identity = kiln_op_exact_identity(s->op, s->var->type);
    return copy_of(c, kiln_cpu_splat(&c->w, kiln_cpu_constant(&c->w, s->var->type, identity)));
}

static bool fits_int16(const kiln_ir *ir, kiln_ref ref) {
    if (ir->insts[ref].op != KILN_OP_CAST) return false;
    kiln_dtype from = kiln_ir_type(ir, ir->insts[ref].args[0]);
    return from == KILN_I8 || from == KILN_U8 || from == KILN_I16;
}

/* A product of pairs is faster than one of words, and the same if a factor's upper half is 0. */
static cpu_value multiply_add(cpu_lowering *c, const strip *s, cpu_value input, cpu_value weight,
                              cpu_value total) {
    cpu_writer *w = &c->w;
    if (kiln_dtype_is_float(total.type))
        return kiln_cpu_apply(w, KILN_OP_FMA, total.type, (cpu_value[]){input, weight, total});
    kiln_grouping pairs = kiln_grouping_for(c->target, total.type, KILN_I16, KILN_I16, 0);
    if (pairs.size == 1 || 4 * w->lanes != c->target->vector_bytes ||
        !fits_int16(c->ir, s->input) || !fits_int16(c->ir, s->weights))
        return kiln_cpu_binary(w, KILN_OP_ADD, total,
                               kiln_cpu_binary(w, KILN_OP_MUL, input, weight));
    w->needs |= CPU_NEEDS_GROUPS;
    weight = kiln_cpu_binary(w, KILN_OP_AND, weight, kiln_cpu_constant(w, KILN_I32, UINT16_MAX));
    return kiln_cpu_define(w, KILN_I32, true, w->depth,
                           CPU_FORMAT(w, "multiply_add_%s(%s, %s, %s)", pairs.name,
                                      kiln_cpu_splat(w, input).text, weight.text, total.text));
}

/* Adds the inputs in the order of their positions, so that each is soon dead. */
static void add_taps(cpu_lowering *c, const strip *s, const cpu_point *vector, cpu_value first) {
    cpu_writer *w = &c->w;
    cpu_point taps[MOST_TAPS];
    cpu_value totals[KILN_LONGEST_STRIP], weights[MOST_TAPS];
    for (int j = 0; j < s->taps; j++) {
        taps[j] = kiln_cpu_at_lane(c, vector, s->tap, kiln_cpu_number(w, j));
        if (s->weights) weights[j] = kiln_cpu_splat(w, kiln_cpu_value_at(c, &taps[j], s->weights));
    }
    for (int i = 0; i < s->rows; i++) totals[i] = copy_of(c, s->totals[i]);
    for (int64_t at = 0; at <= (s->rows - 1) * s->step + (s->taps - 1) * s->dilation; at++) {
        cpu_value input = {0};
        for (int j = 0; j < s->taps && j * s->dilation <= at; j++) {
            int64_t i = (at - j * s->dilation) / s->step;
            if (i >= s->rows || (at - j * s->dilation) % s->step) continue;
            if (!input.text) {
                cpu_point point = kiln_cpu_at_lane(c, &taps[j], s->row,
                                                   kiln_cpu_sum(w, first, kiln_cpu_number(w, i)));
                input = kiln_cpu_value_at(c, &point, s->input);
            }
            totals[i] = s->weights ? multiply_add(c, s, input, weights[j], totals[i])
                                   : kiln_cpu_binary(w, s->op, input, totals[i]);
        }
    }
    for (int i = 0; i < s->rows; i++)
        kiln_cpu_line(w, "%s = %s;", s->totals[i].text, totals[i].text);
}

/* An input that is all padding adds the same to every row. */
static void add_padding(cpu_lowering *c, const strip *s, const cpu_point *vector, cpu_value first) {
    cpu_writer *w = &c->w;
    strip one = *s;
    one.rows = 1;
    one.totals[0] = new_total(c, s);
    add_taps(c, &one, vector, first);
    for (int i = 0; i < s->rows; i++)
        kiln_cpu_line(
            w, "%s = %s;", s->totals[i].text,
            kiln_cpu_binary(w, s->op, copy_of(c, s->totals[i]), copy_of(c, one.totals[0])).text);
}

/* One branch stands for those of all the loads. Padding is still multiplied, since a weight may be
 * infinite. */
static void add_step(cpu_lowering *c, const strip *s, const cpu_point *vector, cpu_value first) {
    cpu_writer *w = &c->w;
    cpu_value truth = kiln_cpu_constant(w, KILN_BOOL, true), inside = truth;
    for (int i = 0; i < s->condition_count; i++)
        inside = kiln_cpu_binary(w, KILN_OP_AND, inside, kiln_cpu_uniform(c, s->conditions[i]));
    for (int is_padding = 0; is_padding <= !!s->condition_count; is_padding++) {
        kiln_cpu_open(w, CPU_FORMAT(w, "if (%s%s)", is_padding ? "!" : "", inside.text));
        kiln_cpu_fence(w);
        for (int i = 0; i < s->condition_count && !is_padding; i++)
            kiln_cpu_bind(c, s->conditions[i], NULL, truth);
        if (is_padding)
            kiln_cpu_bind(c, s->padded, NULL, kiln_cpu_uniform(c, c->ir->insts[s->padded].args[3]));
        (is_padding && s->padded == s->input ? add_padding : add_taps)(c, s, vector, first);
        kiln_cpu_close(w);
    }
}

/* The last strip overlaps the one before it, and keeps only the rows that are new. */
static void reduce_strips(cpu_lowering *c, strip *s, int rows) {
    cpu_writer *w = &c->w;
    const char *type = kiln_cpu_type_name(s->var->type, true);
    s->rows = rows;
    cpu_value extent = kiln_cpu_extent(c, s->row), zero = kiln_cpu_number(w, 0);
    int64_t overlap =
        extent.is_constant ? kiln_round_up(extent.number, rows) - extent.number : rows - 1;
    cpu_value fresh = kiln_cpu_open_axis(c, s->row, rows), first = fresh;
    if (overlap)
        first = kiln_cpu_least(w, fresh, kiln_cpu_sum(w, extent, kiln_cpu_number(w, -rows)));
    cpu_point vector = kiln_cpu_at_vector(c, &(cpu_point){0}, s->var->inner,
                                          kiln_cpu_open_axis(c, s->var->inner, w->lanes), false);
    for (int i = 0; i < rows; i++) s->totals[i] = new_total(c, s);
    if (s->loop) {
        kiln_inst loop = c->ir->insts[s->loop];
        cpu_value step = kiln_cpu_open_loop(w, zero, kiln_cpu_uniform(c, loop.args[0]), 1);
        kiln_cpu_bind(c, s->loop, NULL, kiln_cpu_cast(w, loop.type, step));
    }
    add_step(c, s, &vector, first);
    if (s->loop) kiln_cpu_close(w);
    for (int i = 0; i < rows; i++) {
        cpu_value row = kiln_cpu_sum(w, first, kiln_cpu_number(w, i));
        kiln_cpu_open(w, i < overlap ? CPU_FORMAT(w, "if (%s >= %s)", row.text, fresh.text) : "");
        cpu_point point = kiln_cpu_at_lane(c, &vector, s->row, row);
        const char *target = kiln_cpu_variable_at(c, &point, &(cpu_binding){s->var}, true);
        cpu_value before = kiln_cpu_declare(
            w, s->var->type, true,
            s->unset ? CPU_FORMAT(w, "%s ? (%s){0} : (%s)%s", s->unset, type, type, target)
                     : target);
        kiln_cpu_line(w, "%s = %s;", target, kiln_cpu_binary(w, s->op, before, s->totals[i]).text);
        kiln_cpu_close(w);
    }
    kiln_cpu_close(w);
    kiln_cpu_close(w);
}

static bool describe(cpu_lowering *c, kiln_ref statement, strip *s) {
    kiln_inst inst = c->ir->insts[statement], value = c->ir->insts[inst.args[1]];
    const cpu_binding *var = inst.op == KILN_OP_REDUCE ? kiln_cpu_binding(c, inst.args[0]) : NULL;
    if (!var || !var->tile || __builtin_popcountll(var->tile->axes) != 2) return false;
    s->op = (kiln_op)inst.imm;
    s->var = var->tile;
    s->unset = var->unset;
    s->row = kiln_cpu_first_axis(s->var->axes ^ kiln_cpu_bit(s->var->inner));
    s->tap = kiln_cpu_first_axis(kiln_ir_axes(c->ir, inst.args[2]));
    s->taps = (int)kiln_cpu_size(c, s->tap);
    if (s->taps > MOST_TAPS || c->ir->insts[c->ir->axes[s->tap]].args[0]) return false;
    bool fuses =
        s->op == KILN_OP_ADD && value.op == KILN_OP_MUL && !kiln_cpu_binding(c, inst.args[1]);
    return (fuses && (find_slide(c, s, value.args[0], value.args[1]) ||
                      find_slide(c, s, value.args[1], value.args[0]))) ||
           find_slide(c, s, inst.args[1], 0);
}

/* The only statement in a short loop, if all of its axes are older than the loop. Otherwise 0. */
static kiln_ref only_statement(const cpu_lowering *c, kiln_ref loop) {
    const kiln_ir *ir = c->ir;
    kiln_ref count = ir->insts[loop].args[0], found = 0;
    if (!kiln_ir_is_const(ir, count) || ir->insts[count].imm > MOST_STEPS) return 0;
    for (kiln_ref ref = loop + 1, end = kiln_ir_block_end(ir, loop); ref < end; ref++) {
        const kiln_inst *inst = &ir->insts[ref];
        if (inst->op == KILN_OP_AXIS && inst->args[0]) return 0;
        if (!kiln_is_statement(inst)) continue;
        if (found) return 0;
        found = ref;
    }
    return found;
}

kiln_ref kiln_cpu_reduce_strips(cpu_lowering *c, kiln_ref ref) {
    cpu_writer *w = &c->w;
    strip s = {.loop = c->ir->insts[ref].op == KILN_OP_LOOP ? ref : 0};
    kiln_ref statement = s.loop ? only_statement(c, ref) : ref;
    if (!statement || !describe(c, statement, &s)) return 0;
    find_padding(c, &s);
    int64_t stack_bytes = kiln_cpu_open_guard(c, s.var->axes);
    cpu_value extent = kiln_cpu_extent(c, s.row);
    int rows = kiln_strip_length(c->target, s.taps, extent.is_constant ? extent.number : 0);
    for (int is_short = 0; is_short <= !extent.is_constant; is_short++) {
        kiln_cpu_open(w, CPU_FORMAT(w, "if (%s %s %d)", extent.text, is_short ? "<" : ">=", rows));
        reduce_strips(c, &s, is_short ? 1 : rows);
        kiln_cpu_close(w);
    }
    if (s.unset) kiln_cpu_line(w, "%s = 0;", s.unset);
    kiln_cpu_close_guard(c, stack_bytes);
    return s.loop ? kiln_ir_block_end(c->ir, ref) : ref;
}

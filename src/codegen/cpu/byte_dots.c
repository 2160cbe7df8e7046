/* Chains of `dot4`, and the sums of them. A chain stays in the partial sums that its instruction
 * gives, for as long as those cannot overflow. A sum keeps a block of results in registers, as a
 * `dot` does, so that each operand is unpacked or broadcast once for the block. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

enum { MOST_POINTS = 16, NIBBLE = 15 };

/* How a target multiplies unsigned bytes by signed ones. */
typedef struct multiplier {
    const char *name; /* of the prelude's functions */
    int largest;      /* unsigned byte; a larger one is taken in two nibbles */
    int room;         /* what those bytes may add up to in a chain, or 0 for any amount */
} multiplier;

static multiplier multiplier_of(const cpu_lowering *c) {
    const kiln_target *target = c->target;
    if (target->has_dot_products && target->isa != KILN_ISA_NEON)
        return (multiplier){"mixed_quads", UINT8_MAX};
    if (target->has_dot_products && 4 * c->w.lanes == target->vector_bytes)
        return (multiplier){"signed_quads", INT8_MAX};
    /* Sixteen bits hold the products of two bytes with up to 128. */
    return (multiplier){"byte_pairs", INT8_MAX, INT16_MAX / (2 * 128)};
}

static bool is_assigned(const cpu_lowering *c, kiln_ref var) {
    for (kiln_ref ref = var + 1; ref <= c->lifetimes[var].last_use; ref++)
        if (c->ir->insts[ref].args[0] == var && c->ir->insts[ref].op != KILN_OP_READ) return true;
    return false;
}

/* Those of a u32 that may be set. */
static uint32_t possible_bits(const cpu_lowering *c, kiln_ref ref, int depth) {
    const kiln_inst *insts = c->ir->insts, *inst = &insts[ref];
    const kiln_ref *args = inst->args;
    uint64_t table = insts[args[0]].imm | insts[args[1]].imm;
    switch (depth-- ? inst->op : KILN_OP_NOP) {
    case KILN_OP_CONST: return (uint32_t)inst->imm;
    case KILN_OP_AND: return possible_bits(c, args[0], depth) & possible_bits(c, args[1], depth);
    case KILN_OP_OR: return possible_bits(c, args[0], depth) | possible_bits(c, args[1], depth);
    case KILN_OP_LOOKUP4:
        for (int half = 32; half >= 8; half /= 2) table |= table >> half;
        return (uint8_t)table * 0x01010101u;
    case KILN_OP_READ:
        return is_assigned(c, args[0]) ? UINT32_MAX
                                       : possible_bits(c, insts[args[0]].args[0], depth);
    default: return UINT32_MAX;
    }
}

static int largest_byte(const cpu_lowering *c, kiln_ref ref) {
    enum { DEEPEST = 6 };
    uint32_t bits = possible_bits(c, ref, DEEPEST);
    return (uint8_t)(bits | bits >> 8 | bits >> 16 | bits >> 24);
}

/* The value is whole + parts[0] + 16 * parts[1]. A part with no text is 0. */
typedef struct chain {
    cpu_value whole, parts[2];
    int used; /* of the room */
} chain;

static cpu_value call(cpu_lowering *c, const char *verb, const char *name, cpu_value a, cpu_value b,
                      cpu_value sum) {
    cpu_writer *w = &c->w;
    a = kiln_cpu_splat(w, a);
    b = kiln_cpu_splat(w, b);
    w->needs |= CPU_NEEDS_GROUPS;
    return kiln_cpu_define(w, KILN_U32, true, w->depth,
                           CPU_FORMAT(w, "(u32v)%s_%s((i32v)%s, (i32v)%s%s%s)", verb, name, a.text,
                                      b.text, sum.text ? ", (i32v)" : "",
                                      sum.text ? sum.text : ""));
}

static cpu_value word(cpu_lowering *c, kiln_bits bits) {
    return kiln_cpu_constant(&c->w, KILN_U32, bits);
}

static cpu_value total_of(cpu_lowering *c, const chain *sum) {
    cpu_writer *w = &c->w;
    cpu_value total = sum->whole;
    for (int high = 0; high < 2 && sum->parts[high].text; high++) {
        cpu_value part = sum->parts[high];
        if (multiplier_of(c).room)
            part = call(c, "multiply", "pairs", part, word(c, 0x10001 << 4 * high), (cpu_value){0});
        else if (high)
            part = kiln_cpu_binary(w, KILN_OP_SHL, part, word(c, 4));
        total = kiln_cpu_is(total, 0) ? part : kiln_cpu_binary(w, KILN_OP_ADD, total, part);
    }
    return total;
}

static void add_products(cpu_lowering *c, cpu_value *part, cpu_value a, cpu_value b) {
    multiplier how = multiplier_of(c);
    if (!part->text && !how.room) *part = kiln_cpu_splat(&c->w, word(c, 0));
    *part = call(c, part->text ? "multiply_add" : "multiply", how.name, a, b, *part);
}

static chain chain_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    cpu_writer *w = &c->w;
    const kiln_inst *inst = &c->ir->insts[ref];
    if (inst->op != KILN_OP_DOT4 || kiln_cpu_binding(c, ref) || w->status)
        return (chain){kiln_cpu_value_at(c, point, ref)};
    kiln_hash key = kiln_cpu_key(point, ref, 'c');
    cpu_value note;
    if (kiln_cpu_recall(w, key, &note)) return *(const chain *)(intptr_t)note.number;

    chain sum = chain_at(c, point, inst->args[2]);
    multiplier how = multiplier_of(c);
    int largest = largest_byte(c, inst->args[0]), added = largest > how.largest ? NIBBLE : largest;
    if (how.room && sum.used + added > how.room) sum = (chain){total_of(c, &sum)};
    sum.used += added;
    cpu_value a = kiln_cpu_value_at(c, point, inst->args[0]),
              b = kiln_cpu_value_at(c, point, inst->args[1]);
    for (int high = 0; high < 2 && largest > how.largest; high++) {
        cpu_value nibbles = high ? kiln_cpu_binary(w, KILN_OP_SHR, a, word(c, 4)) : a;
        add_products(c, &sum.parts[high],
                     kiln_cpu_binary(w, KILN_OP_AND, nibbles, word(c, NIBBLE * 0x01010101)), b);
    }
    if (largest <= how.largest) add_products(c, sum.parts, a, b);
    note = (cpu_value){.text = "", .depth = w->depth};
    note.number = (intptr_t)kiln_arena_copy(&c->arena, &sum, sizeof sum);
    if (note.number)
        kiln_cpu_remember(w, key, note);
    else
        w->status = KILN_E_NOMEM;
    return sum;
}

static bool varies_in_vector(const cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    for (kiln_axis_set axes = kiln_ir_axes(c->ir, ref); axes; axes &= axes - 1)
        if (!kiln_cpu_index_steps_by(c, &point->at[kiln_cpu_first_axis(axes)]->index, 0))
            return true;
    return false;
}

cpu_value kiln_cpu_bytes_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    cpu_writer *w = &c->w;
    const kiln_inst *inst = &c->ir->insts[ref];
    cpu_value value;
    if (inst->op == KILN_OP_DOT4) {
        chain sum = chain_at(c, point, ref);
        value = total_of(c, &sum);
    } else {
        value = kiln_cpu_splat(w, kiln_cpu_value_at(c, point, inst->args[2]));
        w->needs |= CPU_NEEDS_GROUPS;
        value = kiln_cpu_define(w, KILN_U32, true, value.depth,
                                CPU_FORMAT(w, "look_up_bytes(%s, %s, %s)",
                                           kiln_cpu_uniform(c, inst->args[0]).text,
                                           kiln_cpu_uniform(c, inst->args[1]).text, value.text));
    }
    return varies_in_vector(c, point, ref) ? value
                                           : kiln_cpu_define(w, KILN_U32, false, value.depth,
                                                             CPU_FORMAT(w, "%s[0]", value.text));
}

typedef struct block {
    kiln_ref value;
    const cpu_tile *var;
    int k_axis, row; /* the row may be CPU_NO_AXIS */
    int rows, vectors;
    cpu_point points[MOST_POINTS];
    cpu_value totals[MOST_POINTS];
} block;

/* Each link of a chain is added at every point before the next, so few values are live at once. */
static void advance_chains(cpu_lowering *c, block *b, kiln_ref root) {
    kiln_ref_set parts;
    kiln_find_subexpressions(c->ir, root, &parts);
    for (kiln_ref ref = 1; ref <= root; ref++) {
        if (c->ir->insts[ref].op != KILN_OP_DOT4 || !kiln_ref_set_has(&parts, ref) ||
            kiln_ir_axes(c->ir, ref) != kiln_ir_axes(c->ir, b->value))
            continue;
        for (int i = 0; i < b->rows * b->vectors; i++) chain_at(c, &b->points[i], ref);
    }
}

/* The terms of a sum of products go straight into the totals. */
static void add_terms(cpu_lowering *c, block *b, kiln_ref ref) {
    kiln_inst inst = c->ir->insts[ref];
    bool fuses = kiln_dtype_is_float(inst.type) && !kiln_cpu_binding(c, ref) &&
                 (inst.op == KILN_OP_FMA || inst.op == KILN_OP_MUL);
    if (fuses && inst.op == KILN_OP_FMA) add_terms(c, b, inst.args[2]);
    for (int k = 0; k <= fuses; k++) advance_chains(c, b, fuses ? inst.args[k] : ref);
    for (int i = 0; i < b->rows * b->vectors; i++) {
        cpu_value operands[] = {kiln_cpu_value_at(c, &b->points[i], fuses ? inst.args[0] : ref),
                                b->totals[i], b->totals[i]};
        if (fuses) operands[1] = kiln_cpu_value_at(c, &b->points[i], inst.args[1]);
        b->totals[i] =
            kiln_cpu_apply(&c->w, fuses ? KILN_OP_FMA : KILN_OP_ADD, inst.type, operands);
    }
}

static void sum_block(cpu_lowering *c, block *b, const cpu_point *outer, cpu_value row) {
    cpu_writer *w = &c->w;
    const char *type = kiln_cpu_type_name(b->var->type, false), *targets[MOST_POINTS];
    cpu_value column = kiln_cpu_open_axis(c, b->var->inner, b->vectors * w->lanes),
              registers[MOST_POINTS];
    int count = b->rows * b->vectors;
    for (int i = 0; i < count; i++) {
        cpu_value lane = kiln_cpu_sum(w, column, kiln_cpu_number(w, i % b->vectors * w->lanes));
        b->points[i] = kiln_cpu_at_vector(c, outer, b->var->inner, lane, false);
        if (b->row != CPU_NO_AXIS)
            b->points[i] = kiln_cpu_at_lane(
                c, &b->points[i], b->row, kiln_cpu_sum(w, row, kiln_cpu_number(w, i / b->vectors)));
        targets[i] =
            CPU_FORMAT(w, "AT(%s, %s)", type, kiln_cpu_tile_address(c, &b->points[i], b->var));
        registers[i] = kiln_cpu_declare(w, b->var->type, true, targets[i]);
    }
    cpu_value k = kiln_cpu_open_axis(c, b->k_axis, 1);
    for (int i = 0; i < count; i++) {
        b->points[i] = kiln_cpu_at_lane(c, &b->points[i], b->k_axis, k);
        b->totals[i] = kiln_cpu_declare(w, b->var->type, true, registers[i].text);
    }
    add_terms(c, b, b->value);
    for (int i = 0; i < count; i++)
        kiln_cpu_line(w, "%s = %s;", registers[i].text, b->totals[i].text);
    kiln_cpu_close(w);
    for (int i = 0; i < count; i++) kiln_cpu_line(w, "%s = %s;", targets[i], registers[i].text);
    kiln_cpu_close(w);
}

/* Rows that do not fill a block are taken one at a time. */
static void sum_rows(cpu_lowering *c, const cpu_point *outer, const void *context) {
    cpu_writer *w = &c->w;
    block b = *(const block *)context;
    cpu_value first = kiln_cpu_number(w, 0),
              end = b.row == CPU_NO_AXIS ? kiln_cpu_number(w, 1) : kiln_cpu_extent(c, b.row);
    while (!end.is_constant || !kiln_cpu_is(first, end.number)) {
        cpu_value whole = kiln_cpu_round_down(w, end, b.rows);
        sum_block(c, &b, outer, kiln_cpu_open_loop(w, first, whole, b.rows));
        kiln_cpu_close(w);
        if (b.rows == 1) return;
        first = whole;
        b.rows = 1;
    }
}

bool kiln_cpu_sum_byte_dots(cpu_lowering *c, kiln_ref statement) {
    const kiln_ir *ir = c->ir;
    const kiln_inst *inst = &ir->insts[statement];
    block b = {inst->args[1], kiln_cpu_binding(c, inst->args[0])->tile,
               kiln_cpu_first_axis(kiln_ir_axes(ir, inst->args[2])), CPU_NO_AXIS, 1};
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, b.value, &parts);
    int largest = 0;
    for (kiln_ref ref = 1; ref <= b.value; ref++)
        if (ir->insts[ref].op == KILN_OP_DOT4 && kiln_ref_set_has(&parts, ref))
            largest = (int)kiln_most(largest, largest_byte(c, ir->insts[ref].args[0]));
    if (!largest || !b.var || inst->imm != KILN_OP_ADD) return false;

    multiplier how = multiplier_of(c);
    int64_t width = kiln_cpu_size(c, b.var->inner);
    bool is_wide = width % (2 * c->w.lanes) == 0 && !ir->insts[ir->axes[b.var->inner]].args[0];
    kiln_axis_set others = b.var->axes ^ kiln_cpu_bit(b.var->inner);
    /* One row waits for memory, which is fastest as a single stream. */
    b.vectors = is_wide && others && largest <= how.largest ? 2 : 1;
    if (others) {
        b.row = kiln_cpu_last_axis(others);
        others ^= kiln_cpu_bit(b.row);
        b.rows = (int)kiln_least(kiln_cpu_size(c, b.row), c->target->vector_registers > 16 ? 6 : 4);
    }
    kiln_cpu_visit(c, NULL, others, CPU_NO_AXIS, sum_rows, &b);
    return true;
}

/* Variables, which live in registers, and the reductions into them. */
#include "codegen/gpu/dot.h"

#include <inttypes.h>
#include <string.h>

enum { SLOTS_PER_EXCHANGE = 8, BITS_PER_EXCHANGE = 4 };

const char **kiln_gpu_new_values(gpu_lowering *g, kiln_ref statement) {
    gpu_note *note = &g->notes[statement];
    return note->values =
               kiln_gpu_allocate(g, (size_t)kiln_layout_slots(note->layout), sizeof(char *));
}

static const char *identity(gpu_lowering *g, const kiln_inst *reduce) {
    return kiln_gpu_literal(g, reduce->type,
                            kiln_op_exact_identity((kiln_op)reduce->imm, reduce->type));
}

static const char *combine(gpu_lowering *g, const kiln_inst *reduce, const char *a, const char *b) {
    if (strcmp(a, identity(g, reduce)) == 0) return b;
    return kiln_gpu_apply(g, (kiln_op)reduce->imm, reduce->type, reduce->type,
                          (const char *[]){a, b});
}

static const char *register_now(gpu_lowering *g, kiln_ref var, int slot) {
    return kiln_gpu_snapshot(g, gpu_type(kiln_ir_type(g->ir, var)),
                             GPU_TEXT(g, "r%u[%d]", var, slot));
}

void kiln_gpu_declare(gpu_lowering *g, kiln_ref var) {
    const kiln_inst *inst = &g->ir->insts[var];
    const gpu_note *note = &g->notes[var];
    const char **values = kiln_gpu_new_values(g, var);
    int slots = kiln_layout_slots(note->layout);
    GPU_LINE(g, "%s r%u[%d];", gpu_type(inst->type), var, slots);
    if (note->has_matrices) kiln_gpu_clear_matrices(g, var, true);
    const gpu_dot *first = g->notes[g->lifetimes[var].first_use].dot;
    if (first && first->overwrites) return;
    g->w.has_early_words |= g->ir->insts[inst->args[0]].op == KILN_OP_LOAD &&
                            inst->type == KILN_U32 && gpu_uses_op(g, KILN_OP_DOT4, KILN_OP_DOT4);
    gpu_point point = {0};
    for (int slot = 0; slot < slots && values; slot++) {
        kiln_gpu_visit(g, var, note->layout, slot, &point);
        values[slot] = kiln_gpu_value(g, inst->args[0], &point);
        GPU_LINE(g, "r%u[%d] = %s;", var, slot,
                 note->reduce ? identity(g, &g->ir->insts[note->reduce]) : values[slot]);
    }
}

void kiln_gpu_write(gpu_lowering *g, kiln_ref write) {
    const kiln_inst *inst = &g->ir->insts[write];
    const kiln_layout *layout = g->notes[inst->args[0]].layout;
    gpu_point point = {0};
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_visit(g, write, layout, slot, &point);
        const char *value = kiln_gpu_value(g, inst->args[1], &point);
        GPU_LINE(g, "r%u[%d] = %s;", inst->args[0], slot, value);
    }
    if (g->notes[inst->args[0]].has_matrices) kiln_gpu_clear_matrices(g, inst->args[0], false);
}

/* Combines the values of the threads that differ in `bits`, through shared memory. All of them
 * combine the same values in the same order, so all get the same total. */
static void exchange(gpu_lowering *g, const kiln_inst *reduce, unsigned bits, const char **values,
                     const char **earlier, int count) {
    int size = (int)kiln_most(gpu_bytes(reduce->type), 4), row = size * g->threads;
    int64_t base = kiln_gpu_reserve(g, (int64_t)row * count, GPU_VECTOR_BYTES, 0);
    const char *own = kiln_gpu_let(g, "i32", "thread * %d", size);
    kiln_gpu_barrier(g);
    for (int i = 0; i < count; i++)
        kiln_gpu_line_if(g, gpu_has_spare_threads(g) ? "is_active" : NULL,
                         kiln_gpu_shared_store(g, (gpu_sum){own, base + i * row}, size,
                                               kiln_gpu_pack(g, reduce->type, &values[i], 1)));
    kiln_gpu_barrier(g);
    const char *first = kiln_gpu_let(g, "i32", "(thread & ~%u) * %d", bits, size);
    for (int i = 0; i < count; i++) {
        const char *before = identity(g, reduce);
        for (unsigned other = 0; other <= bits; other++) {
            if (other & ~bits) continue;
            if (earlier && other)
                before = kiln_gpu_select(
                    g, reduce->type, kiln_gpu_let(g, "bool", "(thread & %u) == %u", bits, other),
                    values[i], before);
            gpu_sum at = {first, base + i * row + other * size};
            const char *part =
                kiln_gpu_unpack(g, reduce->type, kiln_gpu_load_shared(g, at, size), 1, 0);
            values[i] = other ? combine(g, reduce, values[i], part) : part;
        }
        if (earlier) earlier[i] = combine(g, reduce, before, earlier[i]);
    }
}

static const char *shuffled(gpu_lowering *g, kiln_dtype type, const char *value, int mask) {
    const char *vector = kiln_gpu_pack(g, type, &value, 1), *words[2];
    int bytes = gpu_bytes(type);
    for (int i = 0; i <= (bytes == 8); i++)
        words[i] = kiln_gpu_snapshot(g, "u32",
                                     GPU_TEXT(g, "kiln_shuffle_word(%s%s, %d)", vector,
                                              bytes < 8 ? ""
                                              : i       ? ".y"
                                                        : ".x",
                                              mask));
    return kiln_gpu_unpack(g, type, kiln_gpu_vector_of_words(g, words, bytes), 1, 0);
}

void kiln_gpu_combine_threads(gpu_lowering *g, const kiln_inst *reduce, unsigned bits,
                              const char **values, const char **earlier, int count) {
    for (int mask = 1; mask < g->subgroup_size; bits &= ~(unsigned)mask, mask *= 2)
        for (int i = 0; i < count && bits & (unsigned)mask; i++) {
            const char *other = shuffled(g, reduce->type, values[i], mask);
            values[i] = combine(g, reduce, values[i], other);
            if (earlier)
                earlier[i] = kiln_gpu_select(g, reduce->type,
                                             kiln_gpu_let(g, "bool", "(thread & %d) != 0", mask),
                                             combine(g, reduce, other, earlier[i]), earlier[i]);
        }
    int batch =
        (int)kiln_clamp((int64_t)g->target->shared_bytes / 16 / g->threads, 1, SLOTS_PER_EXCHANGE);
    while (bits) {
        unsigned later = bits;
        for (int i = 0; i < BITS_PER_EXCHANGE; i++) later &= later - 1;
        for (int first = 0; first < count; first += batch)
            exchange(g, reduce, bits ^ later, values + first, earlier ? earlier + first : NULL,
                     (int)kiln_least(count - first, batch));
        bits = later;
    }
}

/* Turns each thread's partial results into totals along the reduction axis. */
static void reduce_threads(gpu_lowering *g, kiln_ref statement, const char **values, int count) {
    const kiln_inst *reduce = &g->ir->insts[statement];
    int axis = gpu_first_axis(kiln_ir_axes(g->ir, reduce->args[2]));
    unsigned bits = kiln_dim_thread_bits(kiln_layout_find(g->notes[statement].layout, axis));
    kiln_gpu_combine_threads(g, reduce, bits, values, NULL, count);
}

void kiln_gpu_read(gpu_lowering *g, kiln_ref read) {
    kiln_ref var = g->ir->insts[read].args[0];
    const gpu_note *note = &g->notes[var];
    const char **values = kiln_gpu_new_values(g, read);
    if (!values) return;
    if (note->has_matrices) kiln_gpu_collect_matrices(g, var);
    int slots = kiln_layout_slots(note->layout);
    for (int slot = 0; slot < slots; slot++) values[slot] = register_now(g, var, slot);
    if (!note->reduce) return;
    reduce_threads(g, note->reduce, values, slots);
    for (int slot = 0; slot < slots; slot++)
        values[slot] = combine(g, &g->ir->insts[note->reduce], note->values[slot], values[slot]);
}

static const char *accumulate(gpu_lowering *g, const kiln_inst *reduce, const gpu_point *point,
                              const char *total) {
    const kiln_inst *value = &g->ir->insts[reduce->args[1]];
    const char *more;
    if (reduce->imm == KILN_OP_ADD && value->op == KILN_OP_MUL &&
        kiln_dtype_is_float(value->type)) {
        const char *a = kiln_gpu_value(g, value->args[0], point);
        const char *b = kiln_gpu_value(g, value->args[1], point);
        more =
            kiln_gpu_apply(g, KILN_OP_FMA, value->type, value->type, (const char *[]){a, b, total});
    } else {
        more = combine(g, reduce, total, kiln_gpu_value(g, reduce->args[1], point));
    }
    const char *live = kiln_gpu_live(g, kiln_ir_axes(g->ir, reduce->args[2]), point);
    return kiln_gpu_select(g, reduce->type, live, more, total);
}

void kiln_gpu_reduce(gpu_lowering *g, kiln_ref reduce) {
    const kiln_inst *inst = &g->ir->insts[reduce];
    kiln_ref var = inst->args[0];
    const kiln_layout *layout = g->notes[reduce].layout, *kept = g->notes[var].layout;
    int count = kiln_layout_slots(kept);
    const char **parts = kiln_gpu_allocate(g, (size_t)count, sizeof *parts);
    if (!parts) return;
    /* Or ptxas would put off those loads, to save registers. */
    if (g->w.has_early_words && g->target->language == KILN_LANGUAGE_CUDA) kiln_gpu_barrier(g);
    g->w.has_early_words = false;
    /* A strip's sums are short, so they need no parts for the sake of accuracy. */
    bool is_direct = g->ir->hints[KILN_HINT_STRIPS] && g->notes[var].reduce;
    for (int i = 0; i < count; i++)
        parts[i] = is_direct ? register_now(g, var, i) : identity(g, inst);
    gpu_point point = {0};
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_visit(g, reduce, layout, slot, &point);
        parts[slot % count] = accumulate(g, inst, &point, parts[slot % count]);
    }
    if (!g->notes[var].reduce) reduce_threads(g, reduce, parts, count);
    for (int i = 0; i < count; i++) {
        const char *total =
            is_direct ? parts[i] : combine(g, inst, register_now(g, var, i), parts[i]);
        GPU_LINE(g, "r%u[%d] = %s;", var, i, total);
    }
}

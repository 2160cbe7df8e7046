/* Packs the right operand of a dot where it is decoded from bit fields, as quantised weights are.
 * The loop over K is unrolled, so that shifts are constants and each word and scale is read once.
 */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

enum { UNROLLED = 32, PREFETCH_BYTES = 2048 };

static bool shifts_along(const kiln_ir *ir, kiln_ref value, int axis) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, value, &parts);
    for (kiln_ref ref = 1; ref <= value; ref++)
        if (kiln_ref_set_has(&parts, ref) && ir->insts[ref].op == KILN_OP_SHR &&
            kiln_ir_axes(ir, ir->insts[ref].args[1]) == kiln_cpu_bit(axis))
            return true;
    return false;
}

static bool has_whole_steps(const cpu_lowering *c, int axis) {
    kiln_ref bound = c->ir->insts[c->ir->axes[axis]].args[0];
    return kiln_cpu_size(c, axis) % UNROLLED == 0 &&
           (!bound || kiln_facts_along(c->ir, bound, 0).multiple_of >= UNROLLED);
}

typedef struct decoding {
    const cpu_grouped *g;
    const cpu_tile *panels;
    kiln_ref value; /* before it is rounded to pairs of bfloat16 */
} decoding;

static void decode_vector(cpu_lowering *c, const cpu_point *point, const void *context) {
    const decoding *how = context;
    const cpu_grouped *g = how->g;
    cpu_writer *w = &c->w;
    int size = g->how.size;
    cpu_value first = kiln_cpu_open_axis(c, g->k_axis, UNROLLED);
    cpu_value word = kiln_cpu_binary(w, KILN_OP_INDEX_DIV, first, kiln_cpu_number(w, size));
    for (int k = 0; k < UNROLLED; k += size) {
        const char *values[2];
        for (int i = 0; i < size; i++) {
            cpu_point at = kiln_cpu_at_offset(c, point, g->k_axis, first, UNROLLED, k + i);
            cpu_value value = kiln_cpu_cast(w, KILN_F32, kiln_cpu_value_at(c, &at, how->value));
            values[i] = kiln_cpu_splat(w, value).text;
        }
        cpu_point to = kiln_cpu_at_lane(c, point, g->k_axis,
                                        kiln_cpu_sum(w, word, kiln_cpu_number(w, k / size)));
        const char *address = kiln_cpu_tile_address(c, &to, how->panels);
        if (size == 1)
            kiln_cpu_line(w, "AT(f32, %s) = %s;", address, values[0]);
        else
            kiln_cpu_line(w, "AT(u32, %s) = narrow_bf16_pairs(%s, %s);", address, values[0],
                          values[1]);
    }
    kiln_cpu_close(w);
}

bool kiln_cpu_pack_bit_fields(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *panels) {
    const kiln_inst *right = &c->ir->insts[g->right];
    bool rounds = g->how.size == 2 && g->how.right == KILN_BF16 && right->op == KILN_OP_CAST &&
                  kiln_ir_type(c->ir, right->args[0]) == KILN_F32;
    decoding how = {g, panels, rounds ? right->args[0] : g->right};
    if ((!rounds && g->how.right != KILN_F32) || !shifts_along(c->ir, how.value, g->k_axis) ||
        !has_whole_steps(c, g->k_axis))
        return false;
    if (rounds) c->w.needs |= CPU_NEEDS_NARROW;
    int64_t stack_bytes = kiln_cpu_open_guard(c, panels->axes);
    c->prefetch_bytes = PREFETCH_BYTES;
    kiln_cpu_visit(c, NULL, kiln_cpu_bit(g->column), g->column, decode_vector, &how);
    kiln_cpu_close_guard(c, stack_bytes);
    return true;
}

/* Chooses a microkernel's instruction and its register tile, for a core that issues two FMAs and
 * two loads a cycle. */
#include "codegen/cpu/register_tile.h"

#include "base/dtype.h"
#include "base/integers.h"

enum { FMA_LATENCY = 4, FEWEST_AMX_POINTS = 1 << 14 };

static bool is_byte(kiln_dtype type) { return type == KILN_I8 || type == KILN_U8; }

static kiln_grouping group_bytes(const kiln_target *target, kiln_dtype left, kiln_dtype right,
                                 bool is_amx) {
    static const char *const amx[2][2] = {{"tdpbuud", "tdpbusd"}, {"tdpbsud", "tdpbssd"}};
    bool is_signed = right == KILN_I8;
    if (is_amx)
        return (kiln_grouping){4, left, right, amx[left == KILN_I8][is_signed], .is_amx = true};
    if (target->isa == KILN_ISA_NEON)
        return (kiln_grouping){4, left, right, is_signed ? "signed_quads" : "unsigned_quads",
                               left != right};
    return (kiln_grouping){4, left, right, is_signed ? "mixed_quads" : "swapped_quads",
                           left == right};
}

kiln_grouping kiln_grouping_for(const kiln_target *target, kiln_dtype sums, kiln_dtype left,
                                kiln_dtype right, int64_t points) {
    bool is_amx = target->has_amx && points >= FEWEST_AMX_POINTS;
    bool is_x86 = target->isa == KILN_ISA_AVX2 || target->isa == KILN_ISA_AVX512;
    if (sums == KILN_F32 && left == KILN_BF16 && right == KILN_BF16 &&
        (is_amx || target->has_bf16_products))
        return (kiln_grouping){2, left, right, is_amx ? "tdpbf16ps" : "bf16_pairs",
                               .is_amx = is_amx};
    if (sums == KILN_I32 && is_byte(left) && is_byte(right) && (is_amx || target->has_dot_products))
        return group_bytes(target, left, right, is_amx);
    if (sums == KILN_I32 && is_x86 && (is_byte(left) || left == KILN_I16) &&
        (is_byte(right) || right == KILN_I16))
        return (kiln_grouping){2, KILN_I16, KILN_I16,
                               target->has_dot_products ? "vnni_pairs" : "pairs"};
    return (kiln_grouping){1, sums, sums, kiln_dtype_short_name(sums)};
}

/* Two by two registers of sums leave two for each operand. A product of two registers takes a cycle
 * for each word of K, and loading one from L2 takes longer. */
static kiln_register_tile amx_tile(const kiln_grouping *group, int64_t rows, int64_t vectors) {
    int64_t blocks = kiln_divide_up(rows, KILN_AMX_ROWS);
    int64_t loads = blocks * kiln_divide_up(vectors, 2) + vectors * kiln_divide_up(blocks, 2);
    return (kiln_register_tile){KILN_AMX_ROWS * (int)kiln_least(blocks, 2),
                                (int)kiln_least(vectors, 2), 1.4 * (double)loads / group->size};
}

static double step_cycles(int rows, int64_t vectors) {
    if (!vectors) return 0;
    int64_t slots = kiln_most(kiln_most(rows * vectors, rows + vectors), 2 * FMA_LATENCY);
    /* Loads also use the front end, and those of a panel use L2 bandwidth. */
    return (double)slots / 2 + 0.04 * rows + 0.08 * (double)vectors;
}

kiln_register_tile kiln_register_tile_for(const kiln_target *target, const kiln_grouping *group,
                                          int64_t rows, int64_t vectors) {
    if (group->is_amx) return amx_tile(group, rows, vectors);
    kiln_register_tile best = {0};
    /* Without a fused multiply-add, a product needs a register too. */
    int spare = target->isa == KILN_ISA_GENERIC ? 2 : 1;
    for (int wide = 1; wide <= kiln_least(vectors, KILN_MOST_REGISTER_VECTORS); wide++) {
        int most_rows = (target->vector_registers - wide - spare) / wide;
        for (int tall = 1; tall <= kiln_least(most_rows, KILN_MOST_REGISTER_ROWS); tall++) {
            int64_t panels = vectors / wide;
            double strip =
                (double)panels * step_cycles(tall, wide) + step_cycles(tall, vectors % wide);
            double cycles = (double)kiln_divide_up(rows, tall) * strip / group->size;
            if (!best.rows || cycles < best.cycles) best = (kiln_register_tile){tall, wide, cycles};
        }
    }
    return best;
}

int kiln_strip_length(const kiln_target *target, int64_t taps, int64_t rows) {
    enum { SPARE = 3, SHORTEST = 4, USUAL = 7 };
    int64_t most =
        kiln_clamp(target->vector_registers - taps - SPARE, SHORTEST, KILN_LONGEST_STRIP);
    if (rows < 1) return (int)kiln_least(most, USUAL); /* fewer rows are taken one at a time */
    return (int)kiln_divide_up(rows, kiln_divide_up(rows, most));
}

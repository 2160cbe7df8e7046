/* Chooses a microkernel's register tile, for a core that issues two FMAs and two loads a cycle. */
#include "codegen/cpu/register_tile.h"

#include "base/integers.h"

enum { FMA_LATENCY = 4 };

static double step_cycles(int rows, int64_t vectors) {
    if (!vectors) return 0;
    int64_t slots = kiln_most(kiln_most(rows * vectors, rows + vectors), 2 * FMA_LATENCY);
    /* Loads also use the front end, and those of a panel use L2 bandwidth. */
    return (double)slots / 2 + 0.04 * rows + 0.08 * (double)vectors;
}

kiln_register_tile kiln_register_tile_for(const kiln_target *target, int64_t rows,
                                          int64_t vectors) {
    kiln_register_tile best = {0};
    /* Without a fused multiply-add, a product needs a register too. */
    int spare = target->isa == KILN_ISA_GENERIC ? 2 : 1;
    for (int wide = 1; wide <= kiln_least(vectors, KILN_MOST_REGISTER_VECTORS); wide++) {
        int most_rows = (target->vector_registers - wide - spare) / wide;
        for (int tall = 1; tall <= kiln_least(most_rows, KILN_MOST_REGISTER_ROWS); tall++) {
            int64_t panels = vectors / wide;
            double strip =
                (double)panels * step_cycles(tall, wide) + step_cycles(tall, vectors % wide);
            double cycles = (double)kiln_divide_up(rows, tall) * strip;
            if (!best.rows || cycles < best.cycles) best = (kiln_register_tile){tall, wide, cycles};
        }
    }
    return best;
}

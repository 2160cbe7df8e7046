/* The arithmetic of spreads and layouts. */
#include "codegen/gpu/layout.h"

#include "base/integers.h"

unsigned kiln_spread_thread_bits(const kiln_spread *spread) {
    unsigned bits = 0;
    for (int bit = 0; bit < KILN_GPU_THREAD_BITS; bit++) bits |= (spread->weights[bit] != 0) << bit;
    return bits;
}

int kiln_spread_reach(const kiln_spread *spread) {
    int reach = 0;
    for (int bit = 0; bit < KILN_GPU_THREAD_BITS; bit++) reach |= spread->weights[bit];
    return reach;
}

int kiln_spread_run(const kiln_spread *spread) {
    int limits = kiln_spread_reach(spread) | spread->extent;
    return limits & -limits;
}

int kiln_spread_offset(const kiln_spread *spread, int slot) {
    int reach = kiln_spread_reach(spread), offset = 0;
    for (int weight = 1; slot; weight *= 2) {
        if (reach & weight) continue;
        offset += slot % 2 * weight;
        slot /= 2;
    }
    return offset;
}

/* The bits of `offset` that are not in `reach`, side by side. */
static int squeeze(int offset, int reach) {
    int slot = 0;
    for (int bit = 30; bit-- > 0;)
        if (!(reach >> bit & 1)) slot = 2 * slot + (offset >> bit & 1);
    return slot;
}

int kiln_spread_slots(const kiln_spread *spread) {
    int reach = kiln_spread_reach(spread), last = spread->extent - 1;
    /* Below the highest bit that a thread fixes in the last lane, every offset is in range. */
    if (last & reach) last |= (int)kiln_power_of_two_above((last & reach) + 1) - 1;
    return squeeze(last, reach) + 1;
}

int kiln_spread_slot(const kiln_spread *spread, int64_t offset) {
    int reach = kiln_spread_reach(spread);
    return offset < 0 || offset >= spread->extent || offset & reach ? -1
                                                                    : squeeze((int)offset, reach);
}

unsigned kiln_layout_thread_bits(const kiln_layout *layout) {
    unsigned bits = 0;
    for (int i = 0; i < layout->rank; i++) bits |= kiln_spread_thread_bits(&layout->spreads[i]);
    return bits;
}

int kiln_layout_slots(const kiln_layout *layout) {
    int64_t slots = 1;
    for (int i = 0; i < layout->rank; i++)
        slots = kiln_least(slots * kiln_spread_slots(&layout->spreads[i]), INT32_MAX);
    return (int)slots;
}

const kiln_spread *kiln_layout_find(const kiln_layout *layout, int axis) {
    for (int i = 0; i < layout->rank; i++)
        if (layout->spreads[i].axis == axis) return &layout->spreads[i];
    return NULL;
}

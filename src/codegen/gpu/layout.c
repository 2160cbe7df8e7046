/* The arithmetic of layouts. */
#include "codegen/gpu/layout.h"

#include "base/integers.h"

unsigned kiln_dim_thread_bits(const kiln_dim_layout *dim) {
    unsigned bits = 0;
    for (int bit = 0; bit < KILN_GPU_THREAD_BITS; bit++) bits |= (dim->strides[bit] != 0) << bit;
    return bits;
}

int kiln_dim_thread_span(const kiln_dim_layout *dim) {
    int span = 0;
    for (int bit = 0; bit < KILN_GPU_THREAD_BITS; bit++) span |= dim->strides[bit];
    return span;
}

int kiln_dim_run(const kiln_dim_layout *dim) {
    int limits = kiln_dim_thread_span(dim) | dim->extent;
    return limits & -limits;
}

int kiln_dim_offset(const kiln_dim_layout *dim, int slot) {
    int span = kiln_dim_thread_span(dim), offset = 0;
    for (int stride = 1; slot; stride *= 2) {
        if (span & stride) continue;
        offset += slot % 2 * stride;
        slot /= 2;
    }
    return offset;
}

/* Compacts the bits of `offset` that are not in `span`, as x86's pext does. */
static int squeeze(int offset, int span) {
    int slot = 0;
    for (int bit = 30; bit-- > 0;)
        if (!(span >> bit & 1)) slot = 2 * slot + (offset >> bit & 1);
    return slot;
}

int kiln_dim_slots(const kiln_dim_layout *dim) {
    int span = kiln_dim_thread_span(dim), last = dim->extent - 1;
    /* Below the highest bit that a thread fixes in the last lane, every offset is in range. */
    if (last & span) last |= (int)kiln_power_of_two_above((last & span) + 1) - 1;
    return squeeze(last, span) + 1;
}

int kiln_dim_slot(const kiln_dim_layout *dim, int64_t offset) {
    int span = kiln_dim_thread_span(dim);
    return offset < 0 || offset >= dim->extent || offset & span ? -1 : squeeze((int)offset, span);
}

unsigned kiln_layout_thread_bits(const kiln_layout *layout) {
    unsigned bits = 0;
    for (int i = 0; i < layout->rank; i++) bits |= kiln_dim_thread_bits(&layout->dims[i]);
    return bits;
}

int kiln_layout_slots(const kiln_layout *layout) {
    int64_t slots = 1;
    for (int i = 0; i < layout->rank; i++)
        slots = kiln_least(slots * kiln_dim_slots(&layout->dims[i]), INT32_MAX);
    return (int)slots;
}

const kiln_dim_layout *kiln_layout_find(const kiln_layout *layout, int axis) {
    for (int i = 0; i < layout->rank; i++)
        if (layout->dims[i].axis == axis) return &layout->dims[i];
    return NULL;
}

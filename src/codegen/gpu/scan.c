/* Scans, by Blelloch's up-sweep and down-sweep over the bits of the lane. A run of bits is either
 * among a thread's own slots or among threads, so any layout will do. */
#include "codegen/gpu/lowering.h"

/* Each slot above a thread bit costs an exchange of its own. The bits that keep a warp's accesses
 * within a cache line stay where they are. */
void kiln_gpu_suit_scans(const gpu_lowering *g, kiln_dim_layout *dim) {
    enum { LINE_BITS = 3 };
    bool is_scanned = false;
    for (const kiln_inst *inst = g->ir->insts; inst < g->ir->insts + g->count; inst++)
        is_scanned |= inst->op == KILN_OP_SCAN && inst->args[2] == g->ir->axes[dim->axis];
    if (!is_scanned || dim->extent & (dim->extent - 1)) return;
    int room = dim->extent / (int)kiln_power_of_two_above(kiln_dim_thread_span(dim) + 1);
    int first = kiln_dim_thread_bits(dim) % (1 << LINE_BITS) ? KILN_GPU_LANE_BITS : LINE_BITS;
    for (int bit = first; bit < KILN_GPU_THREAD_BITS; bit++) dim->strides[bit] *= room;
}

typedef struct sweep {
    gpu_lowering *g;
    const kiln_inst *inst;
    const kiln_dim_layout *dim;
    int lines; /* the variable's slots, which are the fastest in every array of values */
} sweep;

static const char *combine(const sweep *s, const char *a, const char *b) {
    return kiln_gpu_apply(s->g, (kiln_op)s->inst->imm, s->inst->type, s->inst->type,
                          (const char *[]){a, b});
}

static const char *identity(const sweep *s) {
    return kiln_gpu_literal(s->g, s->inst->type,
                            kiln_op_exact_identity((kiln_op)s->inst->imm, s->inst->type));
}

/* The thread bits of the strides from `*stride` up, for as long as they ascend too. */
static unsigned take_thread_bits(const kiln_dim_layout *dim, int *stride) {
    unsigned bits = 0;
    for (int bit = 0; bit < KILN_GPU_THREAD_BITS; bit++)
        if (dim->strides[bit] == *stride) bits |= 1u << bit, *stride *= 2;
    return bits;
}

/* `totals` has, for each line, `count` totals of `stride` lanes each. Replaces them with the total
 * of all that precedes them, from the variable on, and adds them to the variable. */
static void exclusive_scan(const sweep *s, const char **totals, int count, int stride);

static void scan_threads(const sweep *s, const char **totals, int count, int stride) {
    int all = count * s->lines;
    const char **earlier = kiln_gpu_allocate(s->g, (size_t)all, sizeof *earlier);
    if (!earlier) return;
    for (int i = 0; i < all; i++) earlier[i] = identity(s);
    kiln_gpu_combine_threads(s->g, s->inst, take_thread_bits(s->dim, &stride), totals, earlier,
                             all);
    exclusive_scan(s, totals, count, stride);
    for (int i = 0; i < all; i++) totals[i] = combine(s, totals[i], earlier[i]);
}

/* Each `run` of slots is scanned in order. It leaves `totals` inclusive within its run, and gives
 * what precedes each run. */
static const char **scan_slots(const sweep *s, const char **totals, int count, int stride,
                               int *run) {
    int span = kiln_dim_thread_span(s->dim), lines = s->lines;
    for (*run = 1; !(span & stride) && stride < s->dim->extent; stride *= 2) *run *= 2;
    int runs = (int)kiln_divide_up(count, *run);
    const char **ends = kiln_gpu_allocate(s->g, (size_t)runs * (size_t)lines, sizeof *ends);
    for (int i = 0; ends && i < count * lines; i++) {
        if (i / lines % *run) totals[i] = combine(s, totals[i - lines], totals[i]);
        ends[i / lines / *run * lines + i % lines] = totals[i];
    }
    if (ends) exclusive_scan(s, ends, runs, stride);
    return ends;
}

static void exclusive_scan(const sweep *s, const char **totals, int count, int stride) {
    gpu_lowering *g = s->g;
    int lines = s->lines, run;
    if (kiln_dim_thread_span(s->dim) & stride) {
        scan_threads(s, totals, count, stride);
    } else if (stride < s->dim->extent) {
        const char **before = scan_slots(s, totals, count, stride, &run);
        for (int i = count * lines; before && i-- > 0;) {
            const char *own = before[i / lines / run * lines + i % lines];
            totals[i] = i / lines % run ? combine(s, own, totals[i - lines]) : own;
        }
    } else {
        for (int i = 0; i < lines; i++) {
            const char *var = GPU_TEXT(g, "r%u[%d]", s->inst->args[0], i), *total = totals[i];
            totals[i] = kiln_gpu_snapshot(g, gpu_type(s->inst->type), var);
            GPU_LINE(g, "%s = %s;", var, combine(s, totals[i], total));
        }
    }
}

void kiln_gpu_scan(gpu_lowering *g, kiln_ref scan) {
    const kiln_inst *inst = &g->ir->insts[scan];
    const kiln_layout *layout = g->notes[scan].layout;
    kiln_axis_set axis = kiln_ir_axes(g->ir, inst->args[2]);
    sweep s = {g, inst, kiln_layout_find(layout, gpu_first_axis(axis)),
               kiln_layout_slots(g->notes[inst->args[0]].layout)};
    int slots = kiln_layout_slots(layout), run;
    const char **values = kiln_gpu_new_values(g, scan);
    if (!values) return;
    gpu_point point = {0};
    for (int slot = 0; slot < slots; slot++) {
        kiln_gpu_visit(g, scan, layout, slot, &point);
        const char *value = kiln_gpu_value(g, inst->args[1], &point);
        values[slot] =
            kiln_gpu_select(g, inst->type, kiln_gpu_live(g, axis, &point), value, identity(&s));
    }
    const char **before = scan_slots(&s, values, slots / s.lines, 1, &run);
    for (int i = 0; before && i < slots; i++)
        values[i] = combine(&s, before[i / s.lines / run * s.lines + i % s.lines], values[i]);
}

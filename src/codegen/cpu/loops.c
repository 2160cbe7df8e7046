/* The IR's loops. One that may be long is strip-mined, and polls for an interrupt between strips.
 * The inner loop then has no call or test of its own, and keeps its values in registers. */
#include "codegen/cpu/lowering.h"

#include "passes/rewriter.h"

#include <inttypes.h>

/* A dot gets through its lanes many times faster than other statements. */
enum { STRIP_LANES = 1 << 19, DOT_SPEEDUP = 16 };

static int64_t lanes_per_iteration(const cpu_lowering *c, kiln_ref loop);

/* The lanes of work in a whole loop, or 0 if it may have more than one strip. */
static int64_t lanes_of_short_loop(const cpu_lowering *c, kiln_ref loop) {
    const kiln_inst *count = &c->ir->insts[c->ir->insts[loop].args[0]];
    if (count->op != KILN_OP_CONST || count->imm > STRIP_LANES) return 0;
    int64_t lanes = (int64_t)count->imm * lanes_per_iteration(c, loop);
    return lanes <= STRIP_LANES ? lanes : 0;
}

/* This leaves out the long loops within, which count their own work. */
static int64_t lanes_per_iteration(const cpu_lowering *c, kiln_ref loop) {
    int64_t lanes = 1;
    for (kiln_ref i = loop + 1, end = kiln_ir_block_end(c->ir, loop); i < end; i++) {
        const kiln_inst *inst = &c->ir->insts[i];
        if (inst->op == KILN_OP_LOOP) {
            lanes += lanes_of_short_loop(c, i);
            i = kiln_ir_block_end(c->ir, i);
        } else if (kiln_is_statement(inst)) {
            lanes += kiln_cpu_lanes_of(c, inst->axes) / (inst->op == KILN_OP_DOT ? DOT_SPEEDUP : 1);
        }
    }
    return kiln_least(lanes, INT32_MAX);
}

/* An instance that stopped while it held a spin lock would leave the others spinning. */
static bool may_hold_a_lock(const kiln_ir *ir) {
    for (kiln_ref i = 1; i < ir->count; i++)
        if ((ir->insts[i].op == KILN_OP_ATOMIC || ir->insts[i].op == KILN_OP_CAS) &&
            !ir->insts[i].axes)
            return true;
    return false;
}

static void open_strips(cpu_lowering *c, kiln_ref loop, const char *counter, const char *count) {
    cpu_writer *w = &c->w;
    const char *type = kiln_cpu_type_name(kiln_ir_type(c->ir, loop), false);
    int64_t lanes = lanes_per_iteration(c, loop);
    if (!c->polls) kiln_cpu_line_at(w, 0, "i64 unpolled = 0;");
    c->polls = true;
    kiln_cpu_open(w, CPU_FORMAT(w, "for (%s %s = 0; %s < %s;)", type, counter, counter, count));
    kiln_cpu_line(w, "i64 strip = least(%s - %s, %" PRId64 ");", count, counter,
                  kiln_divide_up(STRIP_LANES, lanes));
    kiln_cpu_line(w, "if (STOPS_AFTER(strip * %" PRId64 ")) goto stopped;", lanes);
    kiln_cpu_open(w, CPU_FORMAT(w, "for (%s strip_end = %s + strip; %s < strip_end; %s++)", type,
                                counter, counter, counter));
}

bool kiln_cpu_open_ir_loop(cpu_lowering *c, kiln_ref loop) {
    cpu_writer *w = &c->w;
    kiln_inst inst = c->ir->insts[loop];
    const char *name = kiln_cpu_new_name(w, "iteration"),
               *type = kiln_cpu_type_name(inst.type, false);
    const char *count = inst.args[0] ? kiln_cpu_uniform(c, inst.args[0]).text : NULL;
    bool polls = count && !lanes_of_short_loop(c, loop) && !kiln_loop_has_jumps(c->ir, loop) &&
                 !may_hold_a_lock(c->ir);
    if (polls)
        open_strips(c, loop, name, count);
    else if (count)
        kiln_cpu_open(
            w, CPU_FORMAT(w, "for (%s %s = 0; %s < %s; %s++)", type, name, name, count, name));
    else
        kiln_cpu_open(w, CPU_FORMAT(w, "for (%s %s = 0;; %s += 1ull)", type, name, name));
    kiln_cpu_bind(c, loop, NULL, (cpu_value){.text = name, .type = inst.type, .depth = w->depth});
    return polls;
}

/* The cost model for choosing the axis to vectorise. An index is judged by sampling it over one
 * vector, with placeholder values for all that is known only at run time. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

enum { COSTLY_CYCLES = 12, DIVISION_CYCLES = 4 };

static int index_cost(const cpu_lowering *c, kiln_ref index, int axis) {
    int lanes = (int)kiln_least(c->w.lanes, kiln_cpu_size(c, axis));
    int same = 0, next = 0, near = 0;
    int64_t previous = 0;
    for (int lane = 0; lane < lanes; lane++) {
        int64_t value = kiln_sample_index(c->ir, index, axis, lane), step = value - previous;
        same += lane && step == 0;
        next += lane && step == 1;
        near += lane && (step == 2 || step == -1);
        previous = value;
    }
    if (same == lanes - 1) return 1;
    int runs = next >= near ? lanes - next : 2 * (lanes - near);
    return 4 * runs <= kiln_most(c->w.lanes, 8) ? runs : c->w.lanes + 1;
}

static bool is_access(kiln_op op) {
    return op == KILN_OP_LOAD || op == KILN_OP_FETCH || op == KILN_OP_STORE;
}

int kiln_cpu_access_cost(const cpu_lowering *c, kiln_ref ref, int axis) {
    const kiln_inst *inst = &c->ir->insts[ref];
    const cpu_binding *binding = kiln_cpu_binding(c, ref);
    if (!(inst->axes & kiln_cpu_bit(axis))) return 0;
    if (binding) return binding->tile->inner == axis ? 1 : c->w.lanes + 1;
    if (inst->op != KILN_OP_REINDEX)
        return is_access(inst->op) ? index_cost(c, inst->args[1], axis) : 0;
    if (!(kiln_ir_axes(c->ir, inst->args[2]) & kiln_cpu_bit(axis)))
        return kiln_cpu_access_cost(c, inst->args[0], axis);
    int source = kiln_cpu_first_axis(kiln_ir_axes(c->ir, inst->args[1]));
    return (int)kiln_most(index_cost(c, inst->args[2], axis),
                          kiln_cpu_access_cost(c, inst->args[0], source));
}

/* Scaled up by the lanes that a short axis leaves idle. */
static int64_t cost_per_lane(const cpu_lowering *c, int cycles, int axis) {
    int64_t size = kiln_cpu_size(c, axis);
    return 16 * (int64_t)cycles * kiln_round_up(size, c->w.lanes) / size;
}

void kiln_cpu_weigh_axes(cpu_lowering *c) {
    int counts[KILN_MAX_AXES] = {0};
    for (kiln_ref ref = 1; ref < c->ir->count; ref++) {
        const kiln_inst *inst = &c->ir->insts[ref];
        if (!is_access(inst->op) || __builtin_popcountll(inst->axes) < 2) continue;
        int weight = inst->op == KILN_OP_STORE ? 2 : 1;
        for (kiln_axis_set axes = inst->axes; axes; axes &= axes - 1) {
            int axis = kiln_cpu_first_axis(axes);
            c->axis_costs[axis] += weight * kiln_cpu_access_cost(c, ref, axis);
            counts[axis] += weight;
        }
    }
    for (int axis = 0; axis < c->ir->axis_count; axis++)
        c->axis_costs[axis] = counts[axis] ? c->axis_costs[axis] / counts[axis] : 2;
}

int kiln_cpu_inner_axis(const cpu_lowering *c, kiln_axis_set axes) {
    int best = kiln_cpu_first_axis(axes);
    for (; axes; axes &= axes - 1) {
        int axis = kiln_cpu_first_axis(axes);
        if (cost_per_lane(c, c->axis_costs[axis] + 2, axis) <=
            cost_per_lane(c, c->axis_costs[best] + 2, best))
            best = axis;
    }
    return best;
}

static void add_work(cpu_lowering *c, kiln_ref ref, int axis, cpu_work *work) {
    const kiln_inst *inst = &c->ir->insts[ref];
    if (!(inst->axes & kiln_cpu_bit(axis)) || c->bindings[ref].visit == c->w.serial) return;
    c->bindings[ref].visit = c->w.serial;
    int access = kiln_cpu_access_cost(c, ref, axis);
    work->cycles += access;
    work->is_costly |= access > 1;
    if (kiln_cpu_binding(c, ref) || inst->op == KILN_OP_AXIS) return;
    bool divides = inst->op >= KILN_OP_DIV && inst->op <= KILN_OP_INDEX_MOD;
    bool is_costly = kiln_ops[inst->op].flags & KILN_COSTLY;
    work->cycles += is_costly ? COSTLY_CYCLES : divides ? DIVISION_CYCLES : 0;
    work->cycles += !access && kiln_dtype_is_float(inst->type);
    work->divisions += divides && kiln_dtype_is_integer(inst->type);
    work->is_costly |= divides || is_costly;
    for (int k = 0; k < kiln_ops[inst->op].arity; k++) add_work(c, inst->args[k], axis, work);
}

cpu_work kiln_cpu_work_along(cpu_lowering *c, cpu_roots roots, int axis) {
    cpu_work work = {0};
    c->w.serial++;
    for (size_t i = 0; i < KILN_LENGTH(roots.refs); i++) add_work(c, roots.refs[i], axis, &work);
    return work;
}

int kiln_cpu_best_axis(cpu_lowering *c, cpu_roots roots, kiln_axis_set axes) {
    int best = CPU_NO_AXIS;
    int64_t least = INT64_MAX;
    for (; axes; axes &= axes - 1) {
        int axis = kiln_cpu_first_axis(axes);
        cpu_work work = kiln_cpu_work_along(c, roots, axis);
        int cycles = (int)kiln_most(0, work.cycles - DIVISION_CYCLES * work.divisions);
        int64_t cost = cost_per_lane(c, cycles + 2, axis);
        if (cost > least) continue;
        best = axis;
        least = cost;
    }
    return best;
}

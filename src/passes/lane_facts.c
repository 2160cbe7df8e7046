/* Contiguity, constancy and alignment along an axis: what decides the width of a memory access. */
#include "base/integers.h"
#include "passes/address.h"

#include <stdlib.h>

/* kiln_lane_facts as exponents of two. */
typedef struct facts {
    int consecutive, constant, multiple;
    bool never_negative;
} facts;

enum { UNBOUNDED = 30 };

static int least(int a, int b) { return a < b ? a : b; }
static int most(int a, int b) { return a > b ? a : b; }
static int twos_in(uint64_t value) { return __builtin_ctzll(value | (uint64_t)1 << UNBOUNDED); }

/* What divides the first value of each group of this length. */
static int multiple_at(facts of, int group) {
    return group < of.consecutive ? least(of.multiple, group) : of.multiple;
}

/* The length of the groups in which `counting` counts up without crossing a multiple of `bound`. */
static int groups_below(facts counting, facts bound) {
    return least(least(counting.consecutive, counting.multiple),
                 least(bound.constant, multiple_at(bound, 0)));
}

/* a < b changes where a reaches b, or where b reaches a + 1; for a <= b it is the other way. */
static int constancy_of_order(const kiln_ir *ir, const kiln_inst *inst, facts a, facts b) {
    bool strict = inst->op == KILN_OP_LT;
    facts counting = strict ? a : b, bound = strict ? b : a;
    int groups = groups_below(counting, bound);
    const kiln_inst *other_bound = &ir->insts[inst->args[strict ? 0 : 1]];
    if (other_bound->op == KILN_OP_CONST) {
        facts next = {.constant = UNBOUNDED, .multiple = twos_in(other_bound->imm + 1)};
        groups = most(groups, groups_below(bound, next));
    }
    return groups;
}

static facts facts_of_arithmetic(const kiln_ir *ir, const kiln_inst *inst, facts a, facts b,
                                 facts result) {
    bool divides_down =
        inst->op == KILN_OP_INDEX_DIV || inst->op == KILN_OP_INDEX_MOD || a.never_negative;
    const kiln_inst *right = &ir->insts[inst->args[1]];
    int each_a = multiple_at(a, 0), each_b = multiple_at(b, 0);
    result.never_negative = a.never_negative && b.never_negative;
    switch (inst->op) {
    case KILN_OP_ADD:
    case KILN_OP_SUB:
        result.consecutive = least(a.consecutive, b.constant);
        if (inst->op == KILN_OP_ADD)
            result.consecutive = most(result.consecutive, least(a.constant, b.consecutive));
        else
            result.never_negative = false;
        result.multiple =
            least(multiple_at(a, result.consecutive), multiple_at(b, result.consecutive));
        break;
    case KILN_OP_MUL: result.multiple = least(each_a + each_b, UNBOUNDED); break;
    case KILN_OP_SHL:
        if (right->op == KILN_OP_CONST && right->imm < UNBOUNDED)
            result.multiple = least(each_a + (int)right->imm, UNBOUNDED);
        break;
    case KILN_OP_DIV:
    case KILN_OP_INDEX_DIV:
        if (divides_down) result.constant = most(result.constant, groups_below(a, b));
        break;
    case KILN_OP_REM:
    case KILN_OP_INDEX_MOD:
        if (divides_down) result.consecutive = groups_below(a, b);
        result.multiple = least(multiple_at(a, result.consecutive), each_b);
        result.never_negative = a.never_negative;
        break;
    case KILN_OP_MAX:
    case KILN_OP_MIN: result.multiple = least(each_a, each_b); break;
    case KILN_OP_LT:
    case KILN_OP_LE:
        result.constant = most(result.constant, constancy_of_order(ir, inst, a, b));
        break;
    default: result.never_negative = false;
    }
    return result;
}

static bool is_index_type(kiln_dtype type) { return type == KILN_I32 || type == KILN_I64; }

static facts facts_of(const kiln_ir *ir, kiln_ref ref, kiln_ref axis, const facts *known) {
    const kiln_inst *inst = &ir->insts[ref];
    if (ref == axis) return (facts){UNBOUNDED, 0, UNBOUNDED, true};
    facts result = {.constant = inst->axes & kiln_ir_axes(ir, axis) ? 0 : UNBOUNDED};
    switch (inst->op) {
    case KILN_OP_CONST: return (facts){0, UNBOUNDED, twos_in(inst->imm), (int64_t)inst->imm >= 0};
    case KILN_OP_PARAM: result.multiple = twos_in(ir->params[inst->imm].multiple_of); return result;
    case KILN_OP_AXIS:
    case KILN_OP_LOOP:
    case KILN_OP_PROGRAM_ID:
    case KILN_OP_PROGRAM_COUNT: result.never_negative = true; return result;
    default:
        if (inst->op != KILN_OP_LOAD && !(kiln_ops[inst->op].flags & KILN_LANEWISE)) return result;
    }

    result.constant = UNBOUNDED;
    for (int k = 0; k < kiln_ops[inst->op].arity; k++)
        result.constant = least(result.constant, known[inst->args[k]].constant);
    facts a = known[inst->args[0]], b = known[inst->args[1]], c = known[inst->args[2]];
    if (inst->op == KILN_OP_SELECT && is_index_type(inst->type)) {
        result.consecutive = least(a.constant, least(b.consecutive, c.consecutive));
        result.multiple =
            least(multiple_at(b, result.consecutive), multiple_at(c, result.consecutive));
        return result;
    }
    if (inst->op == KILN_OP_LOAD || !is_index_type(kiln_ir_type(ir, inst->args[0]))) return result;
    if (inst->op == KILN_OP_CAST) return is_index_type(inst->type) ? a : result;
    if (inst->op == KILN_OP_NEG) result.multiple = multiple_at(a, 0);
    return kiln_ops[inst->op].arity == 2 ? facts_of_arithmetic(ir, inst, a, b, result) : result;
}

kiln_lane_facts kiln_facts_along(const kiln_ir *ir, kiln_ref value, kiln_ref axis) {
    /* If memory runs out, the weakest facts are still true. */
    facts *known = calloc(value + 1, sizeof *known);
    if (!known) return (kiln_lane_facts){1, 1, 1};
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, value, &parts);
    for (kiln_ref i = 1; i <= value; i++)
        if (kiln_ref_set_has(&parts, i)) known[i] = facts_of(ir, i, axis, known);
    facts found = known[value];
    free(known);
    return (kiln_lane_facts){(int64_t)1 << found.consecutive, (int64_t)1 << found.constant,
                             (int64_t)1 << found.multiple};
}

int kiln_vector_lanes(const kiln_ir *ir, kiln_ref access, kiln_ref axis, int limit) {
    const kiln_inst *inst = &ir->insts[access];
    kiln_param buffer = kiln_ir_param(ir, inst->args[0]);
    kiln_lane_facts index = kiln_facts_along(ir, inst->args[1], axis);
    int64_t lanes = kiln_least(index.consecutive, index.multiple_of);
    lanes = kiln_least(lanes, kiln_facts_along(ir, inst->args[2], axis).constant);
    lanes = kiln_least(lanes, 1 << twos_in(buffer.multiple_of / kiln_dtype_size(buffer.type)));
    lanes = kiln_least(lanes, 1 << twos_in(ir->insts[axis].imm));
    kiln_ref bound = ir->insts[axis].args[0];
    if (bound) lanes = kiln_least(lanes, kiln_facts_along(ir, bound, 0).multiple_of);
    while (lanes > limit && lanes > 1) lanes /= 2;
    return (int)lanes;
}

/* Substitution in expressions, and the strides and terms of an index. */
#include "passes/address.h"

#include <stdlib.h>
#include <string.h>

static bool looks_through(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_LAZY && inst->op != KILN_OP_AXIS;
}

void kiln_find_subexpressions(const kiln_ir *ir, kiln_ref value, kiln_ref_set *parts) {
    memset(parts->words, 0, (value / 64 + 1) * sizeof parts->words[0]);
    parts->words[value / 64] = (uint64_t)1 << value % 64;
    for (kiln_ref i = value; i > 0; i--) {
        const kiln_inst *inst = &ir->insts[i];
        if (!kiln_ref_set_has(parts, i) || !looks_through(inst)) continue;
        for (int k = 0; k < kiln_ops[inst->op].arity; k++)
            parts->words[inst->args[k] / 64] |= (uint64_t)1 << inst->args[k] % 64;
    }
}

bool kiln_depends_on(const kiln_ir *ir, kiln_ref value, kiln_ref part) {
    if (part >= value) return part == value;
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, value, &parts);
    return kiln_ref_set_has(&parts, part);
}

/* A rule that derive() applies to each subexpression, operands first. `derived` holds the results
 * so far. */
typedef kiln_ref (*derivation)(kiln_ir *, kiln_ref part, const kiln_ref *derived, kiln_ref variable,
                               kiln_ref extra);

static kiln_ref derive(kiln_ir *ir, kiln_ref value, derivation rule, kiln_ref variable,
                       kiln_ref extra) {
    kiln_ref *derived = kiln_allocate(value + 1, sizeof *derived);
    if (!derived) {
        ir->status = KILN_E_NOMEM;
        return 0;
    }
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, value, &parts);
    for (kiln_ref i = 1; i <= value; i++)
        if (kiln_ref_set_has(&parts, i)) derived[i] = rule(ir, i, derived, variable, extra);
    kiln_ref result = derived[value];
    free(derived);
    return result;
}

static kiln_ref substituted(kiln_ir *ir, kiln_ref ref, const kiln_ref *done, kiln_ref part,
                            kiln_ref replacement) {
    if (ref == part) return replacement;
    kiln_inst inst = ir->insts[ref];
    bool is_axis = ir->insts[part].op == KILN_OP_AXIS;
    if (is_axis && !(inst.axes & kiln_ir_axes(ir, part))) return ref;
    if (!looks_through(&inst)) return is_axis ? kiln_ir_reindex(ir, ref, part, replacement) : ref;

    int first_open = 0;
    if (inst.op == KILN_OP_REINDEX) {
        /* A reindex binds its axis, as a lambda does. So that axis is not replaced under it, and a
         * replacement must not be captured by it. */
        if (is_axis && kiln_ir_axes(ir, replacement) & kiln_ir_axes(ir, inst.args[1]))
            return kiln_ir_reindex(ir, ref, part, replacement);
        if (inst.args[1] == part) first_open = 2;
    }
    bool changed = false;
    for (int k = first_open; k < kiln_ops[inst.op].arity; k++) {
        changed |= done[inst.args[k]] != inst.args[k];
        inst.args[k] = done[inst.args[k]];
    }
    return changed ? kiln_ir_rebuild(ir, inst) : ref;
}

kiln_ref kiln_substitute(kiln_ir *ir, kiln_ref value, kiln_ref part, kiln_ref replacement) {
    return part == replacement ? value : derive(ir, value, substituted, part, replacement);
}

static bool is_zero(const kiln_ir *ir, kiln_ref ref) {
    return kiln_ir_is_const(ir, ref) && ir->insts[ref].imm == 0;
}

static bool is_index_type(kiln_dtype type) {
    return kiln_dtype_is_integer(type) && kiln_dtype_size(type) >= sizeof(int32_t);
}

/* Whether a leaf or a statement can differ between two values of `variable`. */
static bool may_vary_with(const kiln_ir *ir, kiln_ref ref, kiln_ref variable) {
    const kiln_inst *inst = &ir->insts[ref];
    if (ir->insts[variable].op == KILN_OP_AXIS) return inst->axes & kiln_ir_axes(ir, variable);
    return kiln_ops[inst->op].flags & KILN_STATEMENT && inst->op != KILN_OP_LOOP && ref > variable;
}

static kiln_ref stride_of(kiln_ir *ir, kiln_ref ref, const kiln_ref *strides, kiln_ref variable,
                          kiln_ref unused) {
    (void)unused;
    kiln_inst inst = ir->insts[ref];
    kiln_dtype type = is_index_type(inst.type) ? inst.type : KILN_I32;
    if (ref == variable) return kiln_ir_int(ir, type, 1);
    bool varies = may_vary_with(ir, ref, variable);
    if (ir->insts[variable].op != KILN_OP_AXIS && looks_through(&inst))
        for (int k = 0; k < kiln_ops[inst.op].arity; k++)
            varies |= !is_zero(ir, strides[inst.args[k]]);
    if (!varies) return kiln_ir_int(ir, type, 0);
    if (!is_index_type(inst.type) || !looks_through(&inst)) return 0;

    kiln_ref a = strides[inst.args[0]], b = strides[inst.args[1]];
    if (!a || (kiln_ops[inst.op].arity > 1 && !b)) return 0;
    switch (inst.op) {
    case KILN_OP_ADD:
    case KILN_OP_SUB: return kiln_ir_binary(ir, inst.op, a, b);
    case KILN_OP_NEG: return kiln_ir_unary(ir, inst.op, a);
    case KILN_OP_CAST: /* an unsigned stride of 2^32 - 1 counts down */
        if (kiln_ir_type(ir, a) == KILN_U32) a = kiln_ir_cast(ir, KILN_I32, a);
        return kiln_ir_cast(ir, type, a);
    case KILN_OP_SHL: return is_zero(ir, b) ? kiln_ir_binary(ir, inst.op, a, inst.args[1]) : 0;
    case KILN_OP_MUL:
        if (is_zero(ir, b)) return kiln_ir_binary(ir, inst.op, a, inst.args[1]);
        return is_zero(ir, a) ? kiln_ir_binary(ir, inst.op, inst.args[0], b) : 0;
    default: return 0;
    }
}

kiln_ref kiln_stride_along(kiln_ir *ir, kiln_ref value, kiln_ref variable) {
    return derive(ir, value, stride_of, variable, 0);
}

bool kiln_varies_unsigned(const kiln_ir *ir, kiln_ref value, kiln_ref variable) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, value, &parts);
    for (kiln_ref i = variable; i <= value; i++)
        if (kiln_ref_set_has(&parts, i) && kiln_dtype_is_unsigned(kiln_ir_type(ir, i)) &&
            kiln_depends_on(ir, i, variable))
            return true;
    return false;
}

typedef struct terms {
    kiln_ref along, rest;
} terms;

/* `budget` limits the walk, since a sum with shared subexpressions can have exponentially many
 * terms. */
static terms split_terms(kiln_ir *ir, kiln_ref value, kiln_axis_set axes, int *budget) {
    kiln_inst inst = ir->insts[value];
    kiln_ref zero = kiln_ir_int(ir, inst.type, 0);
    if (!(inst.axes & axes)) return (terms){zero, value};
    if (--*budget < 0) return (terms){value, zero};
    if (inst.op == KILN_OP_ADD || inst.op == KILN_OP_SUB) {
        terms a = split_terms(ir, inst.args[0], axes, budget);
        terms b = split_terms(ir, inst.args[1], axes, budget);
        kiln_ref along = kiln_ir_binary(ir, inst.op, a.along, b.along);
        return (terms){along, kiln_ir_binary(ir, inst.op, a.rest, b.rest)};
    }
    if (inst.op == KILN_OP_CAST && kiln_dtype_is_signed(kiln_ir_type(ir, inst.args[0])) &&
        is_index_type(kiln_ir_type(ir, inst.args[0]))) {
        terms inner = split_terms(ir, inst.args[0], axes, budget);
        kiln_ref along = kiln_ir_cast(ir, inst.type, inner.along);
        return (terms){along, kiln_ir_cast(ir, inst.type, inner.rest)};
    }
    for (int k = 0; k < 2 && inst.op == KILN_OP_MUL; k++) {
        if (kiln_ir_axes(ir, inst.args[k]) & axes) continue;
        terms other = split_terms(ir, inst.args[1 - k], axes, budget);
        kiln_ref along = kiln_ir_binary(ir, inst.op, other.along, inst.args[k]);
        return (terms){along, kiln_ir_binary(ir, inst.op, other.rest, inst.args[k])};
    }
    return (terms){value, zero};
}

void kiln_split_sum(kiln_ir *ir, kiln_ref value, kiln_axis_set axes, kiln_ref *along,
                    kiln_ref *rest) {
    int budget = 256;
    terms split = split_terms(ir, value, axes, &budget);
    *along = split.along;
    *rest = split.rest;
}

/* Evaluates a polynomial with a hash as the value of each unknown. Equal polynomials get equal
 * values, and others almost never do (Schwartz-Zippel). */
static uint64_t fingerprint(const kiln_ir *ir, kiln_ref ref, int *budget) {
    const kiln_inst *inst = &ir->insts[ref];
    bool is_open = is_index_type(inst->type) && --*budget > 0;
    if (is_open && inst->op == KILN_OP_CONST) return inst->imm;
    if (is_open && inst->op == KILN_OP_NEG) return -fingerprint(ir, inst->args[0], budget);
    if (is_open && inst->op == KILN_OP_CAST && kiln_ir_type(ir, inst->args[0]) == KILN_I32 &&
        inst->type == KILN_I64)
        return fingerprint(ir, inst->args[0], budget);
    if (is_open && inst->op >= KILN_OP_ADD && inst->op <= KILN_OP_MUL) {
        uint64_t a = fingerprint(ir, inst->args[0], budget),
                 b = fingerprint(ir, inst->args[1], budget);
        return inst->op == KILN_OP_ADD ? a + b : inst->op == KILN_OP_SUB ? a - b : a * b;
    }
    kiln_hash hash = {0};
    kiln_hash_word(&hash, ref);
    return hash.low | 1;
}

static bool are_equal(kiln_ir *ir, kiln_ref a, kiln_ref b, int *budget) {
    const kiln_inst *x = &ir->insts[a], *y = &ir->insts[b];
    if (a == b || x->type != y->type || --*budget < 0) return a == b;
    if (is_index_type(x->type) && fingerprint(ir, a, budget) == fingerprint(ir, b, budget))
        return true;
    bool same = x->op == y->op && (kiln_ops[x->op].flags & KILN_LANEWISE || x->op == KILN_OP_LOAD);
    for (int k = 0; k < kiln_ops[x->op].arity && same; k++)
        same = are_equal(ir, x->args[k], y->args[k], budget);
    if (same || x->op != y->op || x->op != KILN_OP_AND) return same;
    return are_equal(ir, x->args[0], y->args[1], budget) &&
           are_equal(ir, x->args[1], y->args[0], budget);
}

bool kiln_are_equal_sums(kiln_ir *ir, kiln_ref a, kiln_ref b) {
    int budget = 4096;
    return are_equal(ir, a, b, &budget);
}

int kiln_conjuncts(kiln_ir *ir, kiln_ref mask, kiln_ref *conjuncts, int capacity) {
    if (kiln_ir_is_const(ir, mask) && ir->insts[mask].imm) return 0;
    int count = 1;
    conjuncts[0] = mask;
    for (int i = 0; i < count && count < capacity;) {
        const kiln_inst *inst = &ir->insts[conjuncts[i]];
        if (inst->op == KILN_OP_AND) {
            conjuncts[i] = inst->args[0];
            conjuncts[count++] = inst->args[1];
        } else {
            i++;
        }
    }
    return count;
}

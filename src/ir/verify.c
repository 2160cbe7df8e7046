/* The verifier. Each check_ function returns the rule that an instruction breaks, or NULL. */
#include "ir/verify.h"

#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, rule)                                                                   \
    if (!(condition)) return rule

typedef struct facts {
    kiln_ref block_end; /* for a statement that opens a block: the `else` or `end` that closes it */
    kiln_ref expires;   /* where the first statement that it depends on goes out of scope */
    int depth;
} facts;

typedef struct verifier {
    const kiln_ir *ir;
    facts *facts;
    kiln_ref blocks[KILN_MAX_BLOCK_DEPTH + 1]; /* the open ones, from 1 */
    int block_count;
} verifier;

static const kiln_inst *operand(const kiln_ir *ir, const kiln_inst *inst, int k) {
    return &ir->insts[inst->args[k]];
}

static bool is_buffer(const kiln_ir *ir, const kiln_inst *inst) {
    return inst->op == KILN_OP_SCRATCH ||
           (inst->op == KILN_OP_PARAM && ir->params[inst->imm].is_buffer);
}

static bool is_value(const kiln_ir *ir, const kiln_inst *inst) {
    return inst->op != KILN_OP_NOP && !is_buffer(ir, inst) &&
           (kiln_ops[inst->op].flags & (KILN_LAZY | KILN_YIELDS));
}

static bool is_access(kiln_op op) {
    return op == KILN_OP_LOAD || (op >= KILN_OP_FETCH && op <= KILN_OP_CAS);
}

static bool names_variable(kiln_op op) { return op >= KILN_OP_READ && op <= KILN_OP_DOT; }
static bool is_index(kiln_dtype type) { return type == KILN_I32 || type == KILN_I64; }
static bool is_within(kiln_axis_set some, kiln_axis_set all) { return !(some & ~all); }

static bool accepts(kiln_op op, kiln_dtype type) {
    if (kiln_ops[op].flags & KILN_ON_BYTES) return type == KILN_U32;
    return kiln_ops[op].flags & (type == KILN_BOOL            ? KILN_ON_BOOLS
                                 : kiln_dtype_is_narrow(type) ? KILN_ON_NARROW
                                 : kiln_dtype_is_float(type)  ? KILN_ON_FLOATS
                                                              : KILN_ON_INTEGERS);
}

static const char *check_operands(const kiln_ir *ir, kiln_ref ref) {
    const kiln_inst *inst = &ir->insts[ref];
    kiln_op op = inst->op;
    bool optional = op == KILN_OP_AXIS || op == KILN_OP_LOOP || op == KILN_OP_PRINT;
    for (int k = 0; k < kiln_ops[op].arity; k++) {
        REQUIRE(inst->args[k] < ref, "operands must precede their users");
        REQUIRE(inst->args[k] || optional || (op == KILN_OP_SORT && k == 2),
                "an operand is missing");
        const kiln_inst *arg = operand(ir, inst, k);
        if (k == 0 && is_access(op)) {
            REQUIRE(is_buffer(ir, arg), "the first operand must be a buffer");
        } else if (k == 0 && names_variable(op)) {
            REQUIRE(arg->op == KILN_OP_VAR, "the first operand must be a variable");
        } else {
            REQUIRE(!inst->args[k] || is_value(ir, arg), "an operand has no value");
        }
    }
    return NULL;
}

static const char *check_leaf(const kiln_ir *ir, kiln_ref ref) {
    const kiln_inst *inst = &ir->insts[ref], *bound = operand(ir, inst, 0);
    if (inst->op == KILN_OP_CONST) {
        REQUIRE(inst->imm == kiln_bits_wrap(inst->type, inst->imm), "the bits must fit the type");
    } else if (inst->op == KILN_OP_PARAM) {
        REQUIRE(inst->imm < (uint64_t)ir->param_count && ir->params[inst->imm].ref == ref &&
                    ir->params[inst->imm].type == inst->type,
                "it must match its entry in the table of parameters");
    } else if (inst->op == KILN_OP_SCRATCH) {
        REQUIRE(inst->imm >= 1 && inst->imm <= KILN_MAX_LANES, "the size must be from 1 to 2^30");
    } else if (inst->op == KILN_OP_AXIS) {
        REQUIRE(inst->imm >= 1 && inst->imm <= KILN_MAX_LANES, "the size must be from 1 to 2^30");
        REQUIRE(inst->type == KILN_I32, "the type must be i32");
        REQUIRE(!inst->args[0] || (bound->type == KILN_I32 && !bound->axes),
                "the bound must be a uniform i32");
        REQUIRE(inst->axes && ir->axes[__builtin_ctzll(inst->axes)] == ref,
                "it must be in the table of axes");
    } else if (inst->op != KILN_OP_NOP) {
        REQUIRE(inst->imm < 3 && inst->type == KILN_I32, "it must be an i32 of grid axis 0 to 2");
    }
    return NULL;
}

static const char *check_elementwise(const kiln_ir *ir, const kiln_inst *inst) {
    const kiln_op_info *info = &kiln_ops[inst->op];
    kiln_dtype type = operand(ir, inst, info->arity - 1)->type;
    if (inst->op == KILN_OP_CAST) return NULL;
    if (inst->op == KILN_OP_BITCAST) {
        REQUIRE(kiln_dtype_size(type) == kiln_dtype_size(inst->type) && type != KILN_BOOL &&
                    inst->type != KILN_BOOL,
                "the types must be of equal size, and not bool");
        return NULL;
    }
    REQUIRE(accepts(inst->op, type), "it does not take this type");
    if (inst->op == KILN_OP_SELECT)
        REQUIRE(operand(ir, inst, 0)->type == KILN_BOOL, "the condition must be a bool");
    int tables = inst->op == KILN_OP_LOOKUP4 ? 2 : 0;
    for (int k = 0; k < tables; k++)
        REQUIRE(operand(ir, inst, k)->op == KILN_OP_CONST && operand(ir, inst, k)->type == KILN_U64,
                "the table must be two u64 constants");
    for (int k = tables + (inst->op == KILN_OP_SELECT); k < info->arity; k++)
        REQUIRE(operand(ir, inst, k)->type == type, "the operands must have one type");
    REQUIRE(inst->type == (info->flags & KILN_COMPARES ? KILN_BOOL : type),
            "the result has the wrong type");
    return NULL;
}

static bool is_tally(const kiln_ir *ir, const kiln_inst *inst) {
    const kiln_inst *value = operand(ir, inst, 3);
    return inst->op == KILN_OP_ATOMIC && inst->imm == KILN_OP_ADD && inst->type == KILN_I32 &&
           value->op == KILN_OP_CONST && value->imm == 1 && __builtin_popcountll(inst->axes) == 1;
}

static const char *check_access(const kiln_ir *ir, const kiln_inst *inst) {
    kiln_param buffer = kiln_ir_param(ir, inst->args[0]);
    bool is_atomic = inst->op == KILN_OP_ATOMIC || inst->op == KILN_OP_CAS;
    kiln_dtype type = is_atomic && kiln_dtype_size(inst->type) == kiln_dtype_size(buffer.type)
                          ? inst->type
                          : buffer.type;
    REQUIRE(buffer.written || inst->op == KILN_OP_LOAD, "the buffer must be a written one");
    REQUIRE(!buffer.written || inst->op != KILN_OP_LOAD, "a written buffer needs a fetch");
    REQUIRE(operand(ir, inst, 0)->op == KILN_OP_PARAM || inst->op <= KILN_OP_STORE ||
                is_tally(ir, inst),
            "the only atomic on scratch memory adds the i32 1 along one axis");
    REQUIRE(is_index(operand(ir, inst, 1)->type), "the index must be i32 or i64");
    REQUIRE(operand(ir, inst, 2)->type == (inst->op == KILN_OP_CAS ? type : KILN_BOOL),
            "the mask must be a bool, or the expected value an element");
    REQUIRE(operand(ir, inst, 3)->type == type && inst->type == type,
            "the value must have the buffer's type");
    REQUIRE(inst->op != KILN_OP_FETCH || !inst->imm || type == KILN_U64, "it awaits only a u64");
    bool is_bitwise =
        inst->imm >= KILN_OP_AND && inst->imm <= KILN_OP_XOR && kiln_dtype_is_integer(type);
    if (inst->op == KILN_OP_ATOMIC)
        REQUIRE(inst->imm == KILN_OP_NOP || inst->imm == KILN_OP_ADD || inst->imm == KILN_OP_MAX ||
                    inst->imm == KILN_OP_MIN || is_bitwise,
                "the op must be add, max, min or none, or for integers and, or or xor");
    return NULL;
}

static const char *check_reindex(const kiln_ir *ir, const kiln_inst *inst) {
    REQUIRE(operand(ir, inst, 1)->op == KILN_OP_AXIS, "the second operand must be an axis");
    REQUIRE(operand(ir, inst, 2)->type == KILN_I32, "the lane must be an i32");
    REQUIRE(operand(ir, inst, 0)->type == inst->type, "the result has the wrong type");
    return NULL;
}

static const char *check_sort(const kiln_ir *ir, const kiln_inst *inst) {
    const kiln_inst *split = operand(ir, inst, 2);
    REQUIRE(is_index(inst->type) && operand(ir, inst, 0)->type == inst->type,
            "the keys must be i32 or i64");
    REQUIRE(operand(ir, inst, 1)->op == KILN_OP_AXIS, "the second operand must be an axis");
    REQUIRE(!inst->args[2] || (split->type == KILN_I32 && !split->axes),
            "the split must be a uniform i32");
    return NULL;
}

static const char *check_reduce(const kiln_ir *ir, const kiln_inst *inst) {
    const kiln_inst *var = operand(ir, inst, 0), *value = operand(ir, inst, 1);
    const kiln_inst *axis = operand(ir, inst, 2);
    REQUIRE(inst->imm == KILN_OP_ADD || inst->imm == KILN_OP_MUL || inst->imm == KILN_OP_MAX ||
                inst->imm == KILN_OP_MIN,
            "the op must be add, mul, max or min");
    REQUIRE(value->type == var->type, "the value must have the variable's type");
    REQUIRE(accepts((kiln_op)inst->imm, var->type), "it does not take this type");
    REQUIRE(axis->op == KILN_OP_AXIS && !(axis->axes & var->imm),
            "the third operand must be an axis that the variable lacks");
    REQUIRE(is_within(value->axes, var->imm | axis->axes),
            "the value varies along an axis that the variable lacks");
    return NULL;
}

static const char *check_dot(const kiln_ir *ir, const kiln_inst *inst) {
    const kiln_inst *var = operand(ir, inst, 0), *axis = operand(ir, inst, 3);
    const kiln_inst *a = operand(ir, inst, 1), *b = operand(ir, inst, 2);
    REQUIRE(__builtin_popcountll(var->imm) == 2, "the variable must have two axes");
    REQUIRE(var->type == KILN_F32 || var->type == KILN_F64 || is_index(var->type),
            "the variable must be f32, f64, i32 or i64");
    REQUIRE(a->type == b->type, "the operands must have one type");
    REQUIRE(axis->op == KILN_OP_AXIS && !(axis->axes & var->imm),
            "the fourth operand must be an axis that the variable lacks");
    kiln_axis_set first = var->imm & -var->imm, second = var->imm ^ first;
    kiln_axis_set of_a = a->axes & ~axis->axes, of_b = b->axes & ~axis->axes;
    REQUIRE((is_within(of_a, first) && is_within(of_b, second)) ||
                (is_within(of_a, second) && is_within(of_b, first)),
            "each operand may vary along one of the variable's axes, and not the same one");
    REQUIRE(inst->imm <= 1, "the precision is unknown");
    return NULL;
}

static const char *check_assignment(const kiln_inst *var, const kiln_inst *value) {
    REQUIRE(value->type == var->type, "the value must have the variable's type");
    REQUIRE(is_within(value->axes, var->imm),
            "the value varies along an axis that the variable lacks");
    return NULL;
}

bool kiln_ir_format_fits(const char *format, kiln_dtype type) {
    int conversions = 0;
    for (const char *c = strchr(format, '%'); c; c = strchr(c + 1, '%')) {
        if (*++c == '%') continue;
        c += strspn(c, "-+ #0");
        c += kiln_least((int64_t)strspn(c, "0123456789"), 3);
        if (*c == '.') c += 1 + kiln_least((int64_t)strspn(c + 1, "0123456789"), 3);
        if (type != KILN_F64 && strncmp(c, "ll", 2) != 0) return false;
        if (type != KILN_F64) c += 2;
        if (!*c || !strchr(type == KILN_F64 ? "aAeEfFgG" : "diouxX", *c)) return false;
        conversions++;
    }
    if (type == KILN_AUTO) return conversions == 0;
    return conversions == 1 && (type == KILN_F64 || type == KILN_I64 || type == KILN_U64);
}

static const char *check_control(const verifier *v, const kiln_inst *inst) {
    const kiln_ir *ir = v->ir;
    const kiln_inst *arg = operand(ir, inst, 0);
    REQUIRE(!arg->axes, "the operand must be uniform");
    if (inst->op == KILN_OP_LOOP)
        REQUIRE(is_index(inst->type) && (!inst->args[0] || arg->type == inst->type),
                "the count must be i32 or i64");
    if (inst->op == KILN_OP_IF) REQUIRE(arg->type == KILN_BOOL, "the condition must be a bool");
    if (inst->op == KILN_OP_PRINT)
        REQUIRE(
            inst->imm < (uint64_t)ir->string_count &&
                kiln_ir_format_fits(ir->strings[inst->imm], inst->args[0] ? arg->type : KILN_AUTO),
            "the format must fit the value");
    if (inst->op != KILN_OP_BREAK && inst->op != KILN_OP_CONTINUE) return NULL;
    for (int i = 1; i <= v->block_count; i++)
        if (ir->insts[v->blocks[i]].op == KILN_OP_LOOP) return NULL;
    return "it must be in a loop";
}

static const char *check_op(const verifier *v, kiln_ref ref) {
    const kiln_ir *ir = v->ir;
    const kiln_inst *inst = &ir->insts[ref];
    if (inst->op >= KILN_OP_LOOP) return check_control(v, inst);
    REQUIRE((unsigned)inst->type < KILN_DTYPE_COUNT, "the type is unknown");
    if (kiln_ops[inst->op].flags & KILN_LANEWISE) return check_elementwise(ir, inst);
    if (is_access(inst->op)) return check_access(ir, inst);
    switch (inst->op) {
    case KILN_OP_REINDEX: return check_reindex(ir, inst);
    case KILN_OP_SORT: return check_sort(ir, inst);
    case KILN_OP_VAR: return check_assignment(inst, operand(ir, inst, 0));
    case KILN_OP_WRITE: return check_assignment(operand(ir, inst, 0), operand(ir, inst, 1));
    case KILN_OP_REDUCE:
    case KILN_OP_SCAN: return check_reduce(ir, inst);
    case KILN_OP_DOT: return check_dot(ir, inst);
    case KILN_OP_READ:
        return inst->type == operand(ir, inst, 0)->type ? NULL : "the result has the wrong type";
    default: return check_leaf(ir, ref);
    }
}

static const char *check_scope(verifier *v, kiln_ref ref) {
    const kiln_ir *ir = v->ir;
    const kiln_inst *inst = &ir->insts[ref];
    facts *own = &v->facts[ref];
    own->expires = ir->count;
    for (int k = 0; k < kiln_ops[inst->op].arity; k++) {
        if (!inst->args[k]) continue;
        own->expires = (kiln_ref)kiln_least(own->expires, v->facts[inst->args[k]].expires);
        own->depth = (int)kiln_most(own->depth, v->facts[inst->args[k]].depth + 1);
    }
    REQUIRE(own->depth <= KILN_MAX_EXPRESSION_DEPTH, "the expression is too deep");
    if (kiln_ops[inst->op].flags & KILN_LAZY) return NULL;

    int64_t lanes = 1;
    for (kiln_axis_set rest = inst->axes; rest; rest &= rest - 1) {
        kiln_ref axis = ir->axes[__builtin_ctzll(rest)];
        REQUIRE(axis && axis < ref, "its axes must precede it");
        own->expires = (kiln_ref)kiln_least(own->expires, v->facts[axis].expires);
        lanes *= (int64_t)ir->insts[axis].imm;
        REQUIRE(lanes <= KILN_MAX_LANES, "it has too many lanes");
    }
    REQUIRE(ref < own->expires, "it uses a value whose block has ended");
    if (inst->op == KILN_OP_ELSE || inst->op == KILN_OP_END) v->block_count--;
    if (own->block_end) v->blocks[++v->block_count] = ref;
    own->expires = v->facts[v->blocks[v->block_count]].block_end;
    own->depth = 0;
    return NULL;
}

static const char *match_block(verifier *v, kiln_ref ref) {
    kiln_op op = v->ir->insts[ref].op;
    REQUIRE(op < KILN_OP_COUNT, "the op is unknown");
    if (op == KILN_OP_ELSE || op == KILN_OP_END) {
        kiln_ref opener = v->blocks[v->block_count];
        REQUIRE(v->block_count, "no block is open");
        REQUIRE(op == KILN_OP_END || v->ir->insts[opener].op == KILN_OP_IF, "no `if` is open");
        v->facts[opener].block_end = ref;
        v->block_count--;
    }
    if (op == KILN_OP_LOOP || op == KILN_OP_IF || op == KILN_OP_ELSE) {
        REQUIRE(v->block_count < KILN_MAX_BLOCK_DEPTH, "blocks nest too deeply");
        v->blocks[++v->block_count] = ref;
    }
    return NULL;
}

static const char *check_all(verifier *v, kiln_ref *at) {
    const char *rule = NULL;
    for (*at = 1; *at < v->ir->count; ++*at)
        if ((rule = match_block(v, *at))) return rule;
    *at = v->blocks[v->block_count];
    REQUIRE(!v->block_count, "the block has no end");
    v->facts[0].block_end = v->ir->count;
    for (*at = 1; *at < v->ir->count; ++*at) {
        if ((rule = check_operands(v->ir, *at))) break;
        if ((rule = check_op(v, *at))) break;
        if ((rule = check_scope(v, *at))) break;
    }
    return rule;
}

kiln_status kiln_ir_verify(const kiln_ir *ir) {
    if (ir->status) return ir->status;
    verifier v = {.ir = ir, .facts = kiln_allocate(ir->count, sizeof(facts))};
    if (!v.facts) return KILN_E_NOMEM;
    kiln_ref at;
    const char *rule = check_all(&v, &at);
    free(v.facts);
    if (!rule) return KILN_OK;
    const kiln_inst *inst = &ir->insts[at];
    return kiln_fail(KILN_E_INTERNAL, "invalid IR in %s, line %d, instruction %u (%s): %s",
                     ir->name, inst->line, at,
                     inst->op < KILN_OP_COUNT ? kiln_ops[inst->op].name : "?", rule);
}

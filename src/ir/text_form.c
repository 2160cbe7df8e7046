/* Prints the IR. A short expression with one user is printed inline; the rest get names. */
#include "ir/text_form.h"

#include "base/decimal.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INLINE_OPS = 7 };

static const struct {
    const char *spelling;
    int precedence;
} operators[KILN_OP_COUNT] = {
#define KILN_OPERATOR(id, ...) [KILN_OP_##id] = {__VA_ARGS__},
#include "ir/operators.def"
#undef KILN_OPERATOR
};

static const char *const hint_names[KILN_HINT_COUNT] = {
#define KILN_HINT(id, name) name,
#include "ir/hints.def"
#undef KILN_HINT
};

typedef struct entry {
    int users;
    int weight; /* the ops that it adds to its user's line */
    int number; /* in its name, or 0 if it has none */
} entry;

typedef struct printer {
    const kiln_ir *ir;
    kiln_text *out;
    entry *entries;
} printer;

static void put(printer *p, const char *chars) { kiln_text_append(p->out, chars, strlen(chars)); }

static bool is_word(const char *name) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    return length && !name[length] && (name[0] < '0' || name[0] > '9');
}

/* A parameter goes by its own name unless that could be taken for something else. */
static bool has_usable_name(const kiln_ir *ir, int position) {
    const char *name = ir->params[position].name;
    static const char *const constants[] = {"true", "false", "inf", "nan", "_"};
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (strcmp(name, constants[i]) == 0) return false;
    for (int i = 0; i < position; i++)
        if (strcmp(name, ir->params[i].name) == 0) return false;
    return is_word(name);
}

static void print_name(printer *p, kiln_ref ref) {
    const kiln_inst *inst = &p->ir->insts[ref];
    if (inst->op != KILN_OP_PARAM) {
        const char *kind = inst->op == KILN_OP_AXIS   ? "a"
                           : inst->op == KILN_OP_VAR  ? "v"
                           : inst->op == KILN_OP_LOOP ? "i"
                                                      : "";
        kiln_text_printf(p->out, "%%%s%d", kind, p->entries[ref].number);
    } else if (has_usable_name(p->ir, (int)inst->imm)) {
        put(p, p->ir->params[inst->imm].name);
    } else {
        kiln_text_printf(p->out, "%%p%d", (int)inst->imm);
    }
}

static void print_constant(printer *p, kiln_dtype type, kiln_bits bits) {
    double value = kiln_bits_to_double(type, bits);
    if (type == KILN_BOOL)
        put(p, bits ? "true" : "false");
    else if (kiln_dtype_is_signed(type))
        kiln_text_printf(p->out, "%" PRId64, (int64_t)bits);
    else if (kiln_dtype_is_unsigned(type))
        kiln_text_printf(p->out, "%" PRIu64, bits);
    else if (isfinite(value))
        put(p, kiln_decimal_text(type, bits).chars);
    else if (isinf(value))
        put(p, value < 0 ? "-inf" : "inf");
    else if (bits == kiln_bits_from_double(type, NAN))
        put(p, "nan");
    else
        kiln_text_printf(p->out, "0x%" PRIx64 ":%s", bits, kiln_dtype_short_name(type));
    bool typed = type == KILN_BOOL || type == KILN_I32 || type == KILN_F32 ||
                 (isnan(value) && bits != kiln_bits_from_double(type, NAN));
    if (!typed) kiln_text_printf(p->out, ":%s", kiln_dtype_short_name(type));
}

static void print_string(printer *p, const char *string) {
    put(p, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c == '\n')
            put(p, "\\n");
        else if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
            kiln_text_printf(p->out, "\\x%02x", *c);
        else
            kiln_text_append(p->out, (const char *)c, 1);
    }
    put(p, "\"");
}

static void print_expression(printer *p, kiln_ref ref, int least_precedence);

static void print_operand(printer *p, kiln_ref ref, int least_precedence) {
    const kiln_inst *inst = &p->ir->insts[ref];
    if (!ref)
        put(p, "_");
    else if (inst->op == KILN_OP_CONST)
        print_constant(p, inst->type, inst->imm);
    else if (inst->op == KILN_OP_PARAM || p->entries[ref].number)
        print_name(p, ref);
    else
        print_expression(p, ref, least_precedence);
}

/* The suffix after the dot, as in cast.f32, or NULL. */
static const char *modifier(const kiln_inst *inst) {
    switch (inst->op) {
    case KILN_OP_CAST:
    case KILN_OP_BITCAST:
    case KILN_OP_SCRATCH:
    case KILN_OP_VAR: return kiln_dtype_short_name(inst->type);
    case KILN_OP_REDUCE:
    case KILN_OP_SCAN:
    case KILN_OP_ATOMIC:
        return inst->imm && inst->imm < KILN_OP_COUNT ? kiln_ops[inst->imm].name : NULL;
    case KILN_OP_DOT: return inst->imm ? "tf32" : NULL;
    case KILN_OP_FETCH: return inst->imm ? "await" : NULL;
    default: return NULL;
    }
}

static bool is_constant(const kiln_ir *ir, kiln_ref ref, kiln_bits bits) {
    return kiln_ir_is_const(ir, ref) && ir->insts[ref].imm == bits;
}

/* Absent operands at the end are left out, and so are a load's default fill and mask. */
static int printed_arity(const kiln_ir *ir, const kiln_inst *inst) {
    int arity = kiln_ops[inst->op].arity;
    if ((inst->op == KILN_OP_LOAD || inst->op == KILN_OP_FETCH) &&
        is_constant(ir, inst->args[3], 0))
        return is_constant(ir, inst->args[2], 1) ? 2 : 3;
    while (arity && !inst->args[arity - 1]) arity--;
    return arity;
}

static void print_call(printer *p, const kiln_inst *inst) {
    put(p, kiln_ops[inst->op].name);
    if (modifier(inst)) kiln_text_printf(p->out, ".%s", modifier(inst));
    int arity = printed_arity(p->ir, inst);
    bool has_number = inst->op >= KILN_OP_PROGRAM_ID && inst->op <= KILN_OP_AXIS;
    bool has_string = inst->op == KILN_OP_PRINT && inst->imm < (uint64_t)p->ir->string_count;
    if (!arity && !has_number && !has_string) return;
    put(p, "(");
    if (has_number) kiln_text_printf(p->out, "%" PRIu64, inst->imm);
    if (has_string) print_string(p, p->ir->strings[inst->imm]);
    for (int k = 0; k < arity; k++) {
        if (k || has_number || has_string) put(p, ", ");
        print_operand(p, inst->args[k], 0);
    }
    for (int i = 0; inst->op == KILN_OP_VAR && i < p->ir->axis_count; i++) {
        if (!(inst->imm >> i & 1)) continue;
        put(p, ", ");
        print_name(p, p->ir->axes[i]);
    }
    put(p, ")");
}

static void print_expression(printer *p, kiln_ref ref, int least_precedence) {
    const kiln_inst *inst = &p->ir->insts[ref];
    int precedence = operators[inst->op].precedence;
    if (!precedence) {
        print_call(p, inst);
        return;
    }
    if (precedence < least_precedence) put(p, "(");
    print_operand(p, inst->args[0], precedence);
    kiln_text_printf(p->out, " %s ", operators[inst->op].spelling);
    print_operand(p, inst->args[1], precedence + 1);
    if (precedence < least_precedence) put(p, ")");
}

static void print_header(printer *p) {
    const kiln_ir *ir = p->ir;
    put(p, "kernel ");
    if (is_word(ir->name))
        put(p, ir->name);
    else
        print_string(p, ir->name);
    put(p, "\n");
    for (int i = 0; i < KILN_HINT_COUNT; i++)
        if (ir->hints[i]) kiln_text_printf(p->out, "hint %s %d\n", hint_names[i], ir->hints[i]);
    for (int i = 0; i < ir->param_count; i++) {
        const kiln_param *param = &ir->params[i];
        put(p, !param->is_buffer ? "scalar " : param->written ? "output " : "input ");
        kiln_text_printf(p->out, "%s ", kiln_dtype_short_name(param->type));
        print_name(p, param->ref);
        if (param->multiple_of > (param->is_buffer ? kiln_dtype_size(param->type) : 1))
            kiln_text_printf(p->out, " multiple_of %u", param->multiple_of);
        put(p, "\n");
    }
}

static bool is_statement(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_STATEMENT;
}

static void choose_names(printer *p) {
    const kiln_ir *ir = p->ir;
    for (kiln_ref ref = ir->count; ref-- > 1;) {
        const kiln_inst *inst = &ir->insts[ref];
        if (!p->entries[ref].users && !is_statement(inst) && inst->op != KILN_OP_AXIS) continue;
        for (int k = 0; k < kiln_ops[inst->op].arity; k++) p->entries[inst->args[k]].users++;
    }
    int names = 0;
    for (kiln_ref ref = 1; ref < ir->count; ref++) {
        const kiln_inst *inst = &ir->insts[ref];
        entry *e = &p->entries[ref];
        if (inst->op == KILN_OP_CONST || inst->op == KILN_OP_PARAM) continue;
        e->weight = 1;
        for (int k = 0; k < kiln_ops[inst->op].arity; k++)
            e->weight += p->entries[inst->args[k]].weight;
        bool named = is_statement(inst) ? inst->op == KILN_OP_VAR || e->users
                                        : inst->op == KILN_OP_AXIS || e->users > 1 ||
                                              (e->users && e->weight > MOST_INLINE_OPS);
        if (named) *e = (entry){.number = ++names};
    }
}

void kiln_ir_print(const kiln_ir *ir, kiln_text *out) {
    printer p = {ir, out, kiln_allocate(ir->count, sizeof(entry))};
    if (!p.entries) {
        out->failed = true;
        return;
    }
    choose_names(&p);
    print_header(&p);
    int depth = 0;
    for (kiln_ref ref = 1; ref < ir->count; ref++) {
        kiln_op op = ir->insts[ref].op;
        if (!p.entries[ref].number && !is_statement(&ir->insts[ref])) continue;
        if (depth && (op == KILN_OP_ELSE || op == KILN_OP_END)) depth--;
        kiln_text_printf(out, "%*s", 4 * depth, "");
        if (p.entries[ref].number) {
            print_name(&p, ref);
            put(&p, " = ");
        }
        print_expression(&p, ref, 0);
        put(&p, "\n");
        if (op == KILN_OP_LOOP || op == KILN_OP_IF || op == KILN_OP_ELSE) depth++;
    }
    free(p.entries);
}

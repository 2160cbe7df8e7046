/* Parses IR text. It appends each instruction just as it is written, and simplifies nothing. */
#include "ir/text_form.h"

#include "base/decimal.h"
#include "base/integers.h"
#include "ir/verify.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NESTING = 100, NAME_BUCKETS = 1024 };

static const struct {
    kiln_op op;
    const char *spelling;
    int precedence;
} operators[] = {
#define KILN_OPERATOR(id, ...) {KILN_OP_##id, __VA_ARGS__},
#include "ir/operators.def"
#undef KILN_OPERATOR
};

static const char *const hint_names[KILN_HINT_COUNT] = {
#define KILN_HINT(id, name) name,
#include "ir/hints.def"
#undef KILN_HINT
};

typedef struct word {
    char chars[KILN_NAME_BYTES];
} word;

typedef struct definition {
    word name;
    kiln_ref ref;
    struct definition *next;
} definition;

/* An instruction, or a number whose type its user will decide. */
typedef struct operand {
    kiln_ref ref;
    const char *number;
} operand;

/* A failure is kept in ir->status, after which every rule does nothing. */
typedef struct parser {
    const char *at;
    kiln_ir *ir;
    int nesting;
    kiln_arena arena;
    definition *names[NAME_BUCKETS];
} parser;

static void fail(parser *p, const char *problem, const char *subject) {
    if (p->ir->status) return;
    int length = (int)kiln_least((int64_t)strcspn(subject, "\n"), 40);
    p->ir->status =
        kiln_fail(KILN_E_SOURCE, "IR line %d: %s '%.*s'", p->ir->line, problem, length, subject);
}

static void skip_blanks(parser *p) {
    p->at += strspn(p->at, " \t\r");
    if (*p->at == '#') p->at += strcspn(p->at, "\n");
}

static bool accept(parser *p, const char *symbol) {
    skip_blanks(p);
    if (p->ir->status || strncmp(p->at, symbol, strlen(symbol)) != 0) return false;
    p->at += strlen(symbol);
    return true;
}

static void close_bracket(parser *p) {
    if (!accept(p, ")")) fail(p, "expected ')' before", p->at);
}

static word parse_word(parser *p) {
    word result = {{0}};
    skip_blanks(p);
    size_t length =
        strspn(p->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789%");
    if (!length || length >= sizeof result.chars) {
        fail(p, "expected a name, not", p->at);
        return result;
    }
    memcpy(result.chars, p->at, length);
    p->at += length;
    return result;
}

static bool accept_word(parser *p, const char *keyword) {
    const char *start = p->at;
    if (accept(p, keyword) && (*p->at == ' ' || *p->at == '\t')) return true;
    p->at = start;
    return false;
}

static kiln_dtype parse_type(parser *p) {
    word name = parse_word(p);
    for (kiln_dtype type = KILN_BOOL; (int)type < KILN_DTYPE_COUNT; type++)
        if (strcmp(name.chars, kiln_dtype_short_name(type)) == 0) return type;
    fail(p, "unknown type", name.chars);
    return KILN_I32;
}

static int32_t parse_count(parser *p) {
    skip_blanks(p);
    char *end;
    long long value = strtoll(p->at, &end, 10);
    if (*p->at == '\n' || end == p->at || value < 0 || value > INT32_MAX) {
        fail(p, "expected a count from 0 to 2147483647, not", p->at);
        return 1;
    }
    p->at = end;
    return (int32_t)value;
}

/* The opening quote has been read. */
static void parse_string(parser *p, kiln_text *string) {
    for (; *p->at && *p->at != '"' && *p->at != '\n'; p->at++) {
        char c = *p->at;
        if (c == '\\' && p->at[1] == 'n') {
            c = '\n';
            p->at++;
        } else if (c == '\\' && p->at[1] == 'x' && strspn(p->at + 2, "0123456789abcdef") >= 2) {
            c = (char)strtol((char[]){p->at[2], p->at[3], 0}, NULL, 16);
            p->at += 3;
        }
        kiln_text_append(string, &c, 1);
    }
    if (!accept(p, "\"")) fail(p, "no closing quote after", kiln_text_chars(string));
    if (string->failed) p->ir->status = KILN_E_NOMEM;
}

static definition **bucket(parser *p, const word *name) {
    kiln_hash hash = {0};
    kiln_hash_string(&hash, name->chars);
    return &p->names[hash.low % NAME_BUCKETS];
}

static kiln_ref look_up(parser *p, const word *name) {
    for (const definition *d = *bucket(p, name); d; d = d->next)
        if (strcmp(d->name.chars, name->chars) == 0) return d->ref;
    return 0;
}

/* A later definition hides an earlier one. */
static void define(parser *p, const word *name, kiln_ref ref) {
    definition *d = kiln_arena_zeroed(&p->arena, 1, sizeof *d);
    if (!d) {
        p->ir->status = KILN_E_NOMEM;
        return;
    }
    *d = (definition){*name, ref, *bucket(p, name)};
    *bucket(p, name) = d;
}

static bool is_raw_bits(const char *number) { return number[0] == '0' && number[1] == 'x'; }

static bool is_whole(const char *number) {
    const char *digits = number + (*number == '-');
    size_t length = strspn(digits, "0123456789");
    return is_raw_bits(number) || (length && digits[length] != '.' && digits[length] != 'e');
}

/* Gives a bare number its type. With KILN_AUTO that is i32 or f32, by its spelling. */
static kiln_ref typed_operand(parser *p, operand value, kiln_dtype type) {
    const char *number = value.number, *end;
    if (!number) return value.ref;
    if (!kiln_dtype_is_valid(type)) type = is_whole(number) ? KILN_I32 : KILN_F32;
    if (kiln_dtype_is_float(type) && !is_raw_bits(number))
        return kiln_ir_const(p->ir, type,
                             kiln_bits_from_double(type, kiln_decimal_parse(number, &end)));
    errno = 0;
    uint64_t bits = strtoull(number, NULL, is_raw_bits(number) ? 16 : 10);
    if (errno || !is_whole(number) || (!is_raw_bits(number) && kiln_bits_wrap(type, bits) != bits))
        fail(p, "its type cannot hold", number);
    return kiln_ir_const(p->ir, type, kiln_bits_wrap(type, bits));
}

static kiln_dtype type_of(parser *p, operand value) {
    return value.ref ? kiln_ir_type(p->ir, value.ref) : KILN_AUTO;
}

/* The type that a bare number takes as operand `k`. */
static kiln_dtype operand_type(parser *p, const kiln_inst *inst, const operand *args, int k) {
    switch (inst->op) {
    case KILN_OP_CAST:
    case KILN_OP_BITCAST:
    case KILN_OP_REINDEX:
    case KILN_OP_SORT:
    case KILN_OP_PRINT: return KILN_AUTO;
    case KILN_OP_VAR: return inst->type;
    case KILN_OP_LOOKUP4: return k < 2 ? KILN_U64 : KILN_U32;
    case KILN_OP_SELECT: return k ? type_of(p, args[3 - k]) : KILN_BOOL;
    case KILN_OP_DOT: return k == 1 || k == 2 ? type_of(p, args[3 - k]) : KILN_AUTO;
    case KILN_OP_CAS: return k >= 2 ? type_of(p, args[0]) : KILN_AUTO;
    case KILN_OP_LOAD:
    case KILN_OP_FETCH:
    case KILN_OP_STORE:
    case KILN_OP_ATOMIC: return k == 3 ? type_of(p, args[0]) : k == 2 ? KILN_BOOL : KILN_AUTO;
    default: return type_of(p, args[0].ref ? args[0] : args[1].ref ? args[1] : args[2]);
    }
}

static kiln_ref finish(parser *p, kiln_inst inst, operand *args) {
    if (inst.op == KILN_OP_LOAD || inst.op == KILN_OP_FETCH) {
        if (!args[2].ref && !args[2].number) args[2].number = "1";
        if (!args[3].ref && !args[3].number) args[3].number = "0";
    }
    for (int k = 0; k < kiln_ops[inst.op].arity; k++)
        inst.args[k] = typed_operand(p, args[k], operand_type(p, &inst, args, k));
    if (p->ir->status) return 0;
    if (kiln_ops[inst.op].flags & KILN_COMPARES) inst.type = KILN_BOOL;
    if (kiln_ops[inst.op].flags & KILN_ON_BYTES) inst.type = KILN_U32;
    if (inst.type == KILN_AUTO) {
        kiln_ref like = inst.args[inst.op == KILN_OP_SELECT];
        inst.type = like ? kiln_ir_type(p->ir, like) : KILN_I32;
    }
    if (inst.op == KILN_OP_AXIS) return kiln_ir_axis(p->ir, (int64_t)inst.imm, inst.args[0]);
    return kiln_ir_append(p->ir, inst);
}

static kiln_op find_op(parser *p, const word *name) {
    for (kiln_op op = KILN_OP_PROGRAM_ID; op < KILN_OP_COUNT; op++)
        if (strcmp(name->chars, kiln_ops[op].name) == 0) return op;
    fail(p, "unknown name", name->chars);
    return KILN_OP_NOP;
}

static void parse_modifier(parser *p, kiln_inst *inst) {
    if (inst->op == KILN_OP_CAST || inst->op == KILN_OP_BITCAST || inst->op == KILN_OP_VAR ||
        inst->op == KILN_OP_SCRATCH) {
        inst->type = parse_type(p);
        return;
    }
    word name = parse_word(p);
    if (inst->op == KILN_OP_REDUCE || inst->op == KILN_OP_SCAN || inst->op == KILN_OP_ATOMIC)
        inst->imm = find_op(p, &name);
    else if ((inst->op == KILN_OP_DOT && strcmp(name.chars, "tf32") == 0) ||
             (inst->op == KILN_OP_FETCH && strcmp(name.chars, "await") == 0))
        inst->imm = 1;
    else
        fail(p, "unknown modifier", name.chars);
}

/* The number or string that some ops take first. */
static bool parse_immediate(parser *p, kiln_inst *inst) {
    if (inst->op == KILN_OP_PRINT) {
        kiln_text format = {0};
        if (!accept(p, "\"")) fail(p, "expected a string, not", p->at);
        parse_string(p, &format);
        inst->imm = (uint64_t)kiln_ir_string(p->ir, kiln_text_chars(&format));
        kiln_text_free(&format);
        return true;
    }
    if (inst->op > KILN_OP_AXIS) return false;
    inst->imm = (uint64_t)parse_count(p);
    return true;
}

static operand parse_expression(parser *p, int least_precedence);

static void parse_arguments(parser *p, kiln_inst *inst, operand *args) {
    if (parse_immediate(p, inst) && !accept(p, ",")) return;
    int count = 0;
    do {
        const char *start = p->at;
        operand value = parse_expression(p, 1);
        if (count < kiln_ops[inst->op].arity)
            args[count++] = value;
        else if (inst->op == KILN_OP_VAR && p->ir->insts[value.ref].op == KILN_OP_AXIS)
            inst->imm |= kiln_ir_axes(p->ir, value.ref);
        else
            fail(p, "unexpected operand", start);
    } while (accept(p, ","));
}

static kiln_ref parse_call(parser *p, const word *name) {
    kiln_inst inst = {.op = find_op(p, name), .type = KILN_AUTO};
    operand args[4] = {{0}};
    if (accept(p, ".")) parse_modifier(p, &inst);
    if (accept(p, "(") && !accept(p, ")")) {
        parse_arguments(p, &inst, args);
        close_bracket(p);
    }
    return finish(p, inst, args);
}

static operand parse_number(parser *p, const char *number) {
    operand value = {.number = number};
    return accept(p, ":") ? (operand){.ref = typed_operand(p, value, parse_type(p))} : value;
}

static operand parse_primary(parser *p) {
    if (accept(p, "(")) {
        operand value = parse_expression(p, 1);
        close_bracket(p);
        return value;
    }
    const char *start = p->at;
    if (*start == '-' || (*start >= '0' && *start <= '9')) {
        kiln_decimal_parse(start, &p->at);
        if (p->at == start) fail(p, "expected a number, not", start);
        return parse_number(p, start);
    }
    word name = parse_word(p);
    if (strcmp(name.chars, "inf") == 0 || strcmp(name.chars, "nan") == 0)
        return parse_number(p, start);
    if (strcmp(name.chars, "true") == 0 || strcmp(name.chars, "false") == 0)
        return (operand){.ref = kiln_ir_const(p->ir, KILN_BOOL, name.chars[0] == 't')};
    if (strcmp(name.chars, "_") == 0) return (operand){0};
    kiln_ref ref = *p->at == '(' || *p->at == '.' ? 0 : look_up(p, &name);
    return (operand){.ref = ref ? ref : parse_call(p, &name)};
}

static operand parse_expression(parser *p, int least_precedence) {
    if (++p->nesting > MOST_NESTING) fail(p, "brackets nest too deeply at", p->at);
    operand left = p->ir->status ? (operand){0} : parse_primary(p);
    for (size_t i = 0; i < KILN_LENGTH(operators);) {
        if (operators[i].precedence < least_precedence || !accept(p, operators[i].spelling)) {
            i++;
            continue;
        }
        operand args[4] = {left, parse_expression(p, operators[i].precedence + 1)};
        left = (operand){
            .ref = finish(p, (kiln_inst){.op = operators[i].op, .type = KILN_AUTO}, args)};
        i = 0;
    }
    p->nesting--;
    return left;
}

static void parse_kernel_name(parser *p) {
    kiln_text name = {0};
    if (accept(p, "\""))
        parse_string(p, &name);
    else
        kiln_text_printf(&name, "%s", parse_word(p).chars);
    strncpy(p->ir->name, kiln_text_chars(&name), sizeof p->ir->name - 1);
    kiln_text_free(&name);
}

static void parse_hint(parser *p) {
    word name = parse_word(p);
    for (int i = 0; i < KILN_HINT_COUNT; i++) {
        if (strcmp(name.chars, hint_names[i]) != 0) continue;
        p->ir->hints[i] = parse_count(p);
        return;
    }
    fail(p, "unknown hint", name.chars);
}

static void parse_parameter(parser *p, bool is_buffer, bool written) {
    kiln_dtype type = parse_type(p);
    word name = parse_word(p);
    uint32_t multiple_of = accept_word(p, "multiple_of") ? (uint32_t)parse_count(p)
                           : is_buffer                   ? (uint32_t)kiln_dtype_size(type)
                                                         : 1;
    define(p, &name,
           is_buffer ? kiln_ir_buffer(p->ir, name.chars, type, written, multiple_of)
                     : kiln_ir_scalar(p->ir, name.chars, type, multiple_of));
}

static bool is_statement(parser *p, kiln_ref ref) {
    return kiln_ops[p->ir->insts[ref].op].flags & KILN_STATEMENT;
}

static void parse_line(parser *p) {
    const char *start = p->at;
    word name = parse_word(p);
    if (accept(p, "="))
        define(p, &name, typed_operand(p, parse_expression(p, 1), KILN_AUTO));
    else if (strcmp(name.chars, "kernel") == 0)
        parse_kernel_name(p);
    else if (strcmp(name.chars, "hint") == 0)
        parse_hint(p);
    else if (strcmp(name.chars, "scalar") == 0)
        parse_parameter(p, false, false);
    else if (strcmp(name.chars, "input") == 0 || strcmp(name.chars, "output") == 0)
        parse_parameter(p, true, name.chars[0] == 'o');
    else if (!is_statement(p, parse_call(p, &name)))
        fail(p, "an expression needs a name:", start);
}

kiln_ir *kiln_ir_parse(const char *text) {
    parser p = {.at = text, .ir = kiln_ir_create("kernel")};
    kiln_ir *ir = p.ir;
    if (!ir) return NULL;
    for (ir->line = 1; *p.at && !ir->status; ir->line++) {
        skip_blanks(&p);
        if (*p.at && *p.at != '\n') parse_line(&p);
        if (!accept(&p, "\n") && *p.at) fail(&p, "unexpected", p.at);
    }
    ir->line = 0;
    kiln_arena_free(&p.arena);
    kiln_status status = ir->status ? ir->status : kiln_ir_verify(ir);
    if (status == KILN_OK) return ir;
    if (status == KILN_E_INTERNAL) kiln_fail(KILN_E_SOURCE, "%s", kiln_last_error()->message);
    kiln_ir_free(ir);
    return NULL;
}

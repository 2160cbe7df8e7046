/* Integer constant expressions: those of #if, of tunables and of grids. */
#include "lang/syntax.h"

kiln_op kiln_lang_operator(const lang_token *symbol, bool *swapped) {
    static const char *const spellings[KILN_OP_COUNT] = {
        [KILN_OP_ADD] = " + ",  [KILN_OP_SUB] = " - ",   [KILN_OP_MUL] = " * ",
        [KILN_OP_DIV] = " / ",  [KILN_OP_REM] = " % ",   [KILN_OP_AND] = " & ",
        [KILN_OP_OR] = " | ",   [KILN_OP_XOR] = " ^ ",   [KILN_OP_SHL] = " << ",
        [KILN_OP_SHR] = " >> ", [KILN_OP_EQ] = " == ",   [KILN_OP_NE] = " != ",
        [KILN_OP_LT] = " < > ", [KILN_OP_LE] = " <= >= "};
    *swapped = kiln_lang_is_among(symbol, " > >= ");
    for (kiln_op op = KILN_OP_ADD; op <= KILN_OP_LE; op++)
        if (spellings[op] && kiln_lang_is_among(symbol, spellings[op])) return op;
    return KILN_OP_NOP;
}

typedef struct evaluator {
    lang_source *source;
    lang_lookup lookup;
    void *context;
} evaluator;

static int64_t value_of(const evaluator *e, const lang_node *node);

static _Noreturn void refuse(const evaluator *e, const lang_node *node) {
    kiln_lang_expected(e->source, node->at, "arithmetic on integers");
}

static int64_t unary(const evaluator *e, const lang_node *node) {
    if (kiln_lang_is(node->at, "^")) refuse(e, node);
    int64_t value = value_of(e, node->parts[0]);
    if (kiln_lang_is(node->at, "-")) return (int64_t) - (uint64_t)value;
    return kiln_lang_is(node->at, "!") ? !value : kiln_lang_is(node->at, "~") ? ~value : value;
}

static int64_t binary(const evaluator *e, const lang_node *node) {
    int64_t a = value_of(e, node->parts[0]);
    if (kiln_lang_is(node->at, "&&")) return a && value_of(e, node->parts[1]);
    if (kiln_lang_is(node->at, "||")) return a || value_of(e, node->parts[1]);
    bool swapped;
    kiln_op op = kiln_lang_operator(node->at, &swapped);
    if (!op) refuse(e, node);
    int64_t b = value_of(e, node->parts[1]);
    if (!b && (op == KILN_OP_DIV || op == KILN_OP_REM))
        kiln_lang_fail(e->source, node->at, "expected a divisor that is not zero");
    kiln_bits operands[3] = {(kiln_bits)(swapped ? b : a), (kiln_bits)(swapped ? a : b)};
    return (int64_t)kiln_op_apply(op, KILN_I64, KILN_I64, operands);
}

static int64_t call(const evaluator *e, const lang_node *node) {
    const lang_node *first = node->parts[0];
    if (!kiln_lang_is_among(node->at, " min max ") || !first || !first->next || first->next->next)
        refuse(e, node);
    int64_t a = value_of(e, first), b = value_of(e, first->next);
    return kiln_lang_is(node->at, "min") ? kiln_least(a, b) : kiln_most(a, b);
}

static int64_t value_of(const evaluator *e, const lang_node *node) {
    switch (node->kind) {
    case NODE_NUMBER:
        if (kiln_dtype_is_float(node->type.dtype)) refuse(e, node);
        return (int64_t)node->bits;
    case NODE_NAME: return e->lookup(e->source, node->at, e->context);
    case NODE_UNARY: return unary(e, node);
    case NODE_BINARY: return binary(e, node);
    case NODE_CALL: return call(e, node);
    case NODE_CHOICE: return value_of(e, node->parts[value_of(e, node->parts[0]) ? 1 : 2]);
    default: refuse(e, node);
    }
}

int64_t kiln_lang_constant(lang_source *source, const lang_node *node, lang_lookup lookup,
                           void *context) {
    return value_of(&(evaluator){source, lookup, context}, node);
}

/* The value of each kind of expression. */
#include "lang/builder.h"

#include <string.h>

lang_variable *kiln_lang_find(lang_builder *b, const lang_token *name) {
    lang_variable *variable = b->scope;
    for (int passed = 1; variable && !kiln_lang_same(variable->name, name);
         variable = variable->outer)
        b->work += passed++ % 64 == 0;
    return variable;
}

void kiln_lang_need_unconditional(lang_builder *b, const lang_token *at) {
    if (b->conditional_depth)
        LANG_FAIL(b, at,
                  "expected no effect in an operand that ?:, && or || may skip: use if, or a mask");
}

lang_tile kiln_lang_value(lang_builder *b, const lang_node *node) {
    lang_tile tile = kiln_lang_evaluate(b, node);
    if (!tile.ref) LANG_FAIL(b, node->at, "expected a value, but this gives none");
    return tile;
}

lang_tile kiln_lang_unmasked_value(lang_builder *b, const lang_node *node) {
    lang_tile lane_mask = b->lane_mask;
    b->lane_mask.ref = 0;
    lang_tile tile = kiln_lang_value(b, node);
    b->lane_mask = lane_mask;
    return tile;
}

int64_t kiln_lang_integer(lang_builder *b, const lang_node *node) {
    lang_tile tile = kiln_lang_unmasked_value(b, node);
    const kiln_inst *inst = &b->ir->insts[tile.ref];
    if (tile.rank || tile.is_pointer || kiln_dtype_is_float(tile.dtype) ||
        inst->op != KILN_OP_CONST || kiln_bits_wrap(KILN_I32, inst->imm) != inst->imm)
        LANG_FAIL(b, node->at, "expected an int that is known when the kernel is compiled");
    return (int64_t)inst->imm;
}

lang_tile kiln_lang_declared(lang_builder *b, const lang_node *node) {
    lang_tile tile = {0, node->type.dtype, node->type.is_pointer, .buffer = LANG_NO_BUFFER};
    for (const lang_node *size = node->parts[1]; size; size = size->next)
        kiln_lang_add_size(b, size->at, &tile, kiln_lang_integer(b, size), 0);
    return tile;
}

static lang_tile negation(lang_builder *b, const lang_token *at, lang_tile tile) {
    tile = kiln_lang_cast(b, at, tile, KILN_BOOL);
    tile.ref = kiln_ir_unary(b->ir, KILN_OP_NOT, tile.ref);
    return tile;
}

/* Evaluates it with its loads masked by `condition`. */
static lang_tile value_where(lang_builder *b, const lang_node *node, lang_tile condition) {
    lang_tile lane_mask = b->lane_mask;
    kiln_ref uniform_mask = b->uniform_mask;
    if (condition.rank)
        b->lane_mask = lane_mask.ref
                           ? kiln_lang_binary(b, node->at, KILN_OP_AND, lane_mask, condition)
                           : condition;
    else
        b->uniform_mask = kiln_ir_binary(b->ir, KILN_OP_AND, uniform_mask, condition.ref);
    b->conditional_depth++;
    lang_tile tile = kiln_lang_value(b, node);
    b->conditional_depth--;
    b->lane_mask = lane_mask;
    b->uniform_mask = uniform_mask;
    return tile;
}

static lang_tile truth_of(lang_builder *b, const lang_node *node) {
    return kiln_lang_cast(b, node->at, kiln_lang_value(b, node), KILN_BOOL);
}

static lang_tile choice(lang_builder *b, const lang_node *node) {
    lang_tile condition = truth_of(b, node->parts[0]);
    lang_tile chosen = value_where(b, node->parts[1], condition);
    lang_tile otherwise = value_where(b, node->parts[2], negation(b, node->at, condition));
    return kiln_lang_select(b, node->at, condition, chosen, otherwise);
}

static lang_tile logic(lang_builder *b, const lang_node *node) {
    bool is_and = kiln_lang_is(node->at, "&&");
    lang_tile first = truth_of(b, node->parts[0]);
    lang_tile second =
        value_where(b, node->parts[1], is_and ? first : negation(b, node->at, first));
    return kiln_lang_binary(b, node->at, is_and ? KILN_OP_AND : KILN_OP_OR, first,
                            kiln_lang_cast(b, node->at, second, KILN_BOOL));
}

static lang_tile binary(lang_builder *b, const lang_node *node) {
    if (kiln_lang_is_among(node->at, " && || ")) return logic(b, node);
    if (kiln_lang_is(node->at, "...")) return kiln_lang_range(b, node);
    if (kiln_lang_is(node->at, ",")) {
        kiln_lang_evaluate(b, node->parts[0]);
        return kiln_lang_evaluate(b, node->parts[1]);
    }
    bool swapped;
    kiln_op op = kiln_lang_operator(node->at, &swapped);
    lang_tile x = kiln_lang_value(b, node->parts[0]), y = kiln_lang_value(b, node->parts[1]);
    return kiln_lang_binary(b, node->at, op, swapped ? y : x, swapped ? x : y);
}

static lang_tile unary(lang_builder *b, const lang_node *node) {
    const lang_token *at = node->at;
    if (kiln_lang_is(at, "^"))
        return kiln_lang_transpose(b, at, kiln_lang_unmasked_value(b, node->parts[0]), NULL);
    lang_tile x = kiln_lang_value(b, node->parts[0]);
    if (kiln_lang_is(at, "!")) return negation(b, at, x);
    return kiln_lang_unary(b, at,
                           kiln_lang_is(at, "-")   ? KILN_OP_NEG
                           : kiln_lang_is(at, "~") ? KILN_OP_NOT
                                                   : KILN_OP_NOP,
                           x);
}

/* A cast to another shape with as many elements is a reshape. Not under a mask, whose lanes would
 * be those of the wrong shape. */
static lang_tile cast(lang_builder *b, const lang_node *node) {
    lang_tile target = kiln_lang_declared(b, node), x = kiln_lang_value(b, node->parts[0]);
    if (!target.rank) kiln_lang_broadcast(b, node->at, &target, &x);
    bool reshapes = target.rank != x.rank ||
                    memcmp(target.sizes, x.sizes, (size_t)x.rank * sizeof *x.sizes) != 0;
    if (reshapes && x.rank && !b->lane_mask.rank &&
        kiln_lang_elements(&target) == kiln_lang_elements(&x))
        x = kiln_lang_reshape(b, node->at, x, node->parts[1]);
    if (x.is_pointer && target.is_pointer) x = kiln_lang_cast_pointer(b, x, target.dtype);
    return kiln_lang_convert(b, node->at, x, &target);
}

static lang_tile bitcast(lang_builder *b, const lang_node *node) {
    lang_tile x = kiln_lang_value(b, node->parts[0]);
    kiln_dtype to = node->type.dtype;
    x = kiln_lang_cast(b, node->at, x, x.is_weak && kiln_dtype_size(to) == 4 ? KILN_F32 : x.dtype);
    if (node->type.is_pointer || kiln_dtype_size(to) != kiln_dtype_size(x.dtype) ||
        to == KILN_BOOL || x.dtype == KILN_BOOL)
        LANG_FAIL(b, node->at, "expected a bitcast between numbers of one size, but found %s to %s",
                  kiln_dtype_name(x.dtype), kiln_dtype_name(to));
    x.ref = kiln_ir_apply(b->ir, KILN_OP_BITCAST, x.dtype = to, &x.ref);
    return x;
}

static lang_tile name(lang_builder *b, const lang_token *at) {
    const lang_variable *variable = kiln_lang_find(b, at);
    lang_tile value;
    if (variable) return variable->value;
    if (kiln_lang_named_constant(b, at, &value)) return value;
    LANG_FAIL(b, at, "expected a name that has been declared, but found '%s'",
              kiln_lang_spelling(b->source, at));
}

static lang_tile access(lang_builder *b, const lang_node *node) {
    if (!node->parts[1])
        return kiln_lang_load(b, node->at, kiln_lang_value(b, node->parts[0]), NULL);
    lang_tile mask = truth_of(b, node->parts[1]), lane_mask = b->lane_mask;
    /* The mask covers the loads that make the address too. */
    b->lane_mask =
        lane_mask.ref ? kiln_lang_binary(b, node->at, KILN_OP_AND, lane_mask, mask) : mask;
    lang_tile pointer = kiln_lang_value(b, node->parts[0]);
    b->lane_mask = lane_mask;
    return kiln_lang_load(b, node->at, pointer, &mask);
}

/* On a single pointer, p[i] is *(p + i). */
static lang_tile subscript(lang_builder *b, const lang_node *node) {
    lang_tile tile = kiln_lang_unmasked_value(b, node->parts[0]);
    const lang_node *index = node->parts[1];
    if (!tile.is_pointer || tile.rank || index->next || index->kind >= NODE_SLICE)
        return kiln_lang_subscript(b, node, tile);
    return kiln_lang_load(
        b, node->at, kiln_lang_binary(b, node->at, KILN_OP_ADD, tile, kiln_lang_value(b, index)),
        NULL);
}

static lang_tile evaluate_node(lang_builder *b, const lang_node *node) {
    lang_tile tile = kiln_lang_product(b, node, NULL, false);
    if (tile.ref) return tile;
    switch (node->kind) {
    case NODE_NUMBER:
        return (lang_tile){kiln_ir_const(b->ir, node->type.dtype, node->bits), node->type.dtype,
                           .is_weak = node->is_weak};
    case NODE_NAME: return name(b, node->at);
    case NODE_UNARY: return unary(b, node);
    case NODE_BINARY: return binary(b, node);
    case NODE_CHOICE: return choice(b, node);
    case NODE_ASSIGN: return kiln_lang_assign(b, node, NULL);
    case NODE_MEMORY: return access(b, node);
    case NODE_CAST: return cast(b, node);
    case NODE_BITCAST: return bitcast(b, node);
    case NODE_CALL: return kiln_lang_call(b, node);
    case NODE_SUBSCRIPT: return subscript(b, node);
    default: kiln_lang_expected(b->source, node->at, "a number or a pointer");
    }
}

lang_tile kiln_lang_evaluate(lang_builder *b, const lang_node *node) {
    kiln_lang_step(b, node->at);
    b->depth++;
    lang_tile tile = evaluate_node(b, node);
    b->depth--;
    kiln_lang_step(b, node->at);
    return tile;
}

/* Declarations, control flow, and the inlining of helpers. */
#include "lang/builder.h"

enum { MOST_DEPTH = 2 * LANG_MOST_NESTING, MOST_CONSTRUCTS = 100 };

lang_variable *kiln_lang_declare(lang_builder *b, const lang_token *name, lang_tile value,
                                 bool is_const) {
    lang_variable *variable = kiln_lang_allocate(b->source, 1, sizeof *variable);
    *variable = (lang_variable){name, value, is_const, b->conditional_depth, b->scope};
    return b->scope = variable;
}

/* In a helper, a declaration without sizes takes those of its value. */
static lang_tile fitted(lang_builder *b, const lang_node *declaration, const lang_token *at,
                        lang_tile value) {
    lang_tile target = kiln_lang_declared(b, declaration);
    if (b->frame && !target.rank) kiln_lang_broadcast(b, at, &target, &value);
    return kiln_lang_convert(b, at, value, &target);
}

static lang_tile zeros(lang_builder *b, lang_tile tile) {
    tile.ref = kiln_ir_int(b->ir, lang_stored_type(&tile), 0);
    return tile;
}

static void declare(lang_builder *b, const lang_node *node) {
    lang_tile value = node->parts[0] ? fitted(b, node, node->at, kiln_lang_value(b, node->parts[0]))
                                     : zeros(b, kiln_lang_declared(b, node));
    kiln_lang_declare(b, node->at, value, node->type.is_const);
}

static void carry(lang_builder *b, lang_construct *construct, lang_variable *variable) {
    for (const lang_carried *known = construct->carried; known; known = known->next)
        if (known->variable == variable) return;
    lang_carried *carried = kiln_lang_allocate(b->source, 1, sizeof *carried);
    *carried = (lang_carried){variable, 0, variable->value, construct->carried};
    carried->var = kiln_lang_materialize(b, &carried->stored);
    construct->carried = carried;
}

/* A name that an inner declaration hides is carried too, which does no harm. */
static void carry_assigned(lang_builder *b, lang_construct *construct, const lang_node *node) {
    kiln_lang_step(b, node->at);
    lang_variable *variable = NULL;
    if (node->kind == NODE_ASSIGN && node->parts[0]->kind == NODE_NAME)
        variable = kiln_lang_find(b, node->parts[0]->at);
    if (variable && !variable->is_const) carry(b, construct, variable);
    if (node->kind == NODE_JUMP && kiln_lang_is(node->at, "return") && b->frame &&
        b->frame->has_returned) {
        carry(b, construct, b->frame->has_returned);
        carry(b, construct, b->frame->result);
    }
    for (size_t i = 0; i < KILN_LENGTH(node->parts); i++)
        for (const lang_node *part = node->parts[i]; part; part = part->next)
            carry_assigned(b, construct, part);
}

static void open_construct(lang_builder *b, lang_construct *construct, const lang_node *node) {
    int depth = 0;
    for (const lang_construct *outer = b->construct; outer; outer = outer->outer) depth++;
    if (depth == MOST_CONSTRUCTS)
        LANG_FAIL(b, node->at, "loops and branches nest deeper than the limit of %d",
                  MOST_CONSTRUCTS);
    *construct = (lang_construct){node, NULL, b->scope, b->construct};
    b->construct = construct;
}

static void read_carried(lang_builder *b, const lang_construct *construct) {
    for (lang_carried *carried = construct->carried; carried; carried = carried->next) {
        carried->stored.ref = kiln_ir_read(b->ir, carried->var);
        carried->variable->value = carried->stored;
    }
}

static void write_carried(lang_builder *b, const lang_construct *construct) {
    for (lang_carried *carried = construct->carried; carried; carried = carried->next) {
        lang_tile value = carried->variable->value, *stored = &carried->stored;
        if (value.is_pointer && stored->buffer == LANG_NO_BUFFER) stored->buffer = value.buffer;
        if (value.is_pointer && value.buffer != stored->buffer && value.buffer != LANG_NO_BUFFER)
            LANG_FAIL(b, construct->node->at,
                      "expected the pointer %s to stay within one argument throughout this",
                      kiln_lang_spelling(b->source, carried->variable->name));
        kiln_lang_rename(b, &value, stored->axes);
        if (value.ref != stored->ref) kiln_ir_write(b->ir, carried->var, value.ref);
    }
}

static void append(lang_builder *b, kiln_op op, kiln_ref operand) {
    kiln_ir_append(b->ir, (kiln_inst){.op = op, .args = {operand}});
}

static void close_construct(lang_builder *b, lang_construct *construct) {
    write_carried(b, construct);
    kiln_ir_end(b->ir);
    read_carried(b, construct);
    b->construct = construct->outer;
}

static kiln_ref condition_of(lang_builder *b, const lang_node *node) {
    lang_tile condition = kiln_lang_cast(b, node->at, kiln_lang_value(b, node), KILN_BOOL);
    if (kiln_lang_axes_of(b, &condition) || condition.rank)
        LANG_FAIL(b, node->at, "expected one condition, but found %s: use a mask or select()",
                  kiln_lang_describe(b, &condition));
    return condition.ref;
}

static void scoped(lang_builder *b, const lang_node *statement) {
    lang_variable *scope = b->scope;
    if (statement) kiln_lang_statement(b, statement);
    b->scope = scope;
}

static void branch(lang_builder *b, const lang_node *node) {
    kiln_ref condition = condition_of(b, node->parts[0]);
    lang_construct construct;
    open_construct(b, &construct, node);
    for (int side = 1; side <= 2; side++)
        if (node->parts[side]) carry_assigned(b, &construct, node->parts[side]);
    append(b, KILN_OP_IF, condition);
    read_carried(b, &construct);
    scoped(b, node->parts[1]);
    if (node->parts[2]) {
        write_carried(b, &construct);
        append(b, KILN_OP_ELSE, 0);
        read_carried(b, &construct);
        scoped(b, node->parts[2]);
    }
    close_construct(b, &construct);
}

/* The innermost loop or helper, which an IR `break` leaves. */
static lang_construct *innermost_loop(const lang_builder *b) {
    lang_construct *construct = b->construct;
    while (construct && construct->node->kind == NODE_IF) construct = construct->outer;
    return construct;
}

static void leave_if(lang_builder *b, kiln_ref condition) {
    append(b, KILN_OP_IF, condition);
    write_carried(b, innermost_loop(b));
    append(b, KILN_OP_BREAK, 0);
    kiln_ir_end(b->ir);
}

static void leave_unless(lang_builder *b, const lang_node *condition) {
    if (condition) leave_if(b, kiln_ir_unary(b->ir, KILN_OP_NOT, condition_of(b, condition)));
}

/* A `for`'s step or a `do`'s condition, which runs after the body and at each `continue`. The
 * body's declarations are out of scope. */
static void finish_iteration(lang_builder *b, const lang_construct *loop) {
    lang_variable *scope = b->scope;
    b->scope = loop->scope;
    if (loop->node->parts[2]) kiln_lang_evaluate(b, loop->node->parts[2]);
    leave_unless(b, loop->node->parts[3]);
    b->scope = scope;
}

static void loop(lang_builder *b, const lang_node *node) {
    lang_construct construct;
    open_construct(b, &construct, node);
    carry_assigned(b, &construct, node);
    kiln_dtype counter = KILN_I32;
    bool may_return = false;
    for (const lang_carried *carried = construct.carried; carried; carried = carried->next) {
        const lang_tile *tile = &carried->stored;
        if (!tile->rank && !tile->is_pointer &&
            (tile->dtype == KILN_I64 || tile->dtype == KILN_U64))
            counter = KILN_I64;
        may_return |= b->frame && carried->variable == b->frame->has_returned;
    }
    kiln_ir_append(b->ir, (kiln_inst){KILN_OP_LOOP, counter});
    read_carried(b, &construct);
    leave_unless(b, node->parts[0]);
    /* Reading again puts the reads after the exit test, where the pass carried_loads may turn them
     * into loads. */
    write_carried(b, &construct);
    read_carried(b, &construct);
    scoped(b, node->parts[1]);
    finish_iteration(b, &construct);
    close_construct(b, &construct);
    if (may_return) leave_if(b, b->frame->has_returned->value.ref);
}

static lang_tile returned(lang_builder *b, const lang_node *function, const lang_node *jump) {
    bool is_void = function->type.dtype == KILN_AUTO;
    if (is_void != !jump->parts[0])
        LANG_FAIL(b, jump->at, "expected %s value to return", is_void ? "no" : "a");
    if (is_void) return (lang_tile){0};
    lang_tile value = kiln_lang_value(b, jump->parts[0]);
    lang_tile target = {0, function->type.dtype, function->type.is_pointer};
    kiln_lang_broadcast(b, jump->at, &target, &value);
    return kiln_lang_convert(b, jump->at, value, &target);
}

static void leave_function(lang_builder *b, const lang_node *node) {
    lang_frame *frame = b->frame;
    if (!frame) {
        if (node->parts[0]) LANG_FAIL(b, node->at, "expected no value to return from a kernel");
        append(b, KILN_OP_RETURN, 0);
        return;
    }
    lang_tile value = returned(b, frame->function, node);
    if (value.rank)
        LANG_FAIL(b, node->at,
                  "expected a helper that returns a tile to do so only in its last statement");
    if (value.ref) frame->result->value = value;
    frame->has_returned->value.ref = kiln_ir_const(b->ir, KILN_BOOL, true);
    leave_if(b, frame->has_returned->value.ref);
}

/* Builds a `continue`, then restores the variables for the code that follows it. */
static void next_iteration(lang_builder *b, const lang_construct *loop) {
    size_t count = 0;
    for (const lang_carried *carried = loop->carried; carried; carried = carried->next) count++;
    lang_tile *before = kiln_lang_allocate(b->source, count, sizeof *before), *saved = before;
    for (const lang_carried *carried = loop->carried; carried; carried = carried->next)
        *saved++ = carried->variable->value;
    finish_iteration(b, loop);
    write_carried(b, loop);
    append(b, KILN_OP_CONTINUE, 0);
    for (const lang_carried *carried = loop->carried; carried; carried = carried->next)
        carried->variable->value = *before++;
}

static void jump(lang_builder *b, const lang_node *node) {
    const lang_construct *loop = innermost_loop(b);
    if (kiln_lang_is(node->at, "return"))
        leave_function(b, node);
    else if (!loop || loop->node->kind != NODE_LOOP)
        LANG_FAIL(b, node->at, "expected a loop around this");
    else if (kiln_lang_is(node->at, "break"))
        leave_if(b, kiln_ir_const(b->ir, KILN_BOOL, true));
    else
        next_iteration(b, loop);
}

static void masked(lang_builder *b, const lang_node *node) {
    lang_tile mask = kiln_lang_cast(b, node->at, kiln_lang_value(b, node->parts[0]), KILN_BOOL);
    if (node->parts[1]->kind != NODE_ASSIGN)
        kiln_lang_expected(b->source, node->parts[1]->at, "an assignment after the mask");
    kiln_lang_assign(b, node->parts[1], &mask);
}

void kiln_lang_statement(lang_builder *b, const lang_node *node) {
    lang_variable *scope = b->scope;
    kiln_lang_step(b, node->at);
    b->depth++;
    switch (node->kind) {
    case NODE_DECLARE: declare(b, node); break;
    case NODE_GROUP:
    case NODE_BLOCK:
        for (const lang_node *part = node->parts[0]; part; part = part->next)
            kiln_lang_statement(b, part);
        if (node->kind == NODE_BLOCK) b->scope = scope;
        break;
    case NODE_MASKED: masked(b, node); break;
    case NODE_IF: branch(b, node); break;
    case NODE_LOOP: loop(b, node); break;
    case NODE_JUMP: jump(b, node); break;
    default: kiln_lang_evaluate(b, node);
    }
    b->depth--;
}

static bool is_return(const lang_node *node) {
    return node->kind == NODE_JUMP && kiln_lang_is(node->at, "return");
}

static bool holds_return(lang_builder *b, const lang_node *node) {
    bool found = is_return(node);
    b->work++;
    for (size_t i = 0; i < KILN_LENGTH(node->parts) && node->kind >= NODE_GROUP; i++)
        for (const lang_node *part = node->parts[i]; part && !found; part = part->next)
            found = holds_return(b, part);
    return found;
}

/* A helper that may return early is a loop of one iteration, which `return` breaks out of. */
static lang_tile body_with_returns(lang_builder *b, lang_construct *construct) {
    static const lang_token unnamed = {LANG_NAME, 10, .text = "the result"};
    lang_frame *frame = b->frame;
    const lang_type *type = &frame->function->type;
    lang_tile result = {0, type->dtype == KILN_AUTO ? KILN_BOOL : type->dtype, type->is_pointer,
                        .buffer = LANG_NO_BUFFER};
    frame->result = kiln_lang_declare(b, &unnamed, zeros(b, result), false);
    frame->has_returned =
        kiln_lang_declare(b, &unnamed, zeros(b, (lang_tile){.dtype = KILN_BOOL}), false);
    carry(b, construct, frame->result);
    kiln_ir_loop(b->ir, kiln_ir_int(b->ir, KILN_I32, 1));
    read_carried(b, construct);
    kiln_lang_statement(b, frame->function->parts[1]);
    close_construct(b, construct);
    return type->dtype == KILN_AUTO ? (lang_tile){0} : frame->result->value;
}

static lang_tile body(lang_builder *b, const lang_node *function) {
    lang_construct construct;
    open_construct(b, &construct, function);
    for (const lang_node *part = function->parts[1]->parts[0]; part; part = part->next)
        if ((part->next || !is_return(part)) && holds_return(b, part))
            return body_with_returns(b, &construct);
    const lang_node *part = function->parts[1]->parts[0];
    for (; part && !is_return(part); part = part->next) kiln_lang_statement(b, part);
    if (!part && function->type.dtype != KILN_AUTO)
        LANG_FAIL(b, function->at, "expected this helper to end by returning a value");
    lang_tile result = part ? returned(b, function, part) : (lang_tile){0};
    b->construct = construct.outer;
    return result;
}

lang_tile kiln_lang_inline(lang_builder *b, const lang_node *function, const lang_node *call) {
    for (const lang_frame *frame = b->frame; frame; frame = frame->caller)
        if (frame->function == function)
            LANG_FAIL(b, call->at, "expected no recursion, since a helper is built in location");
    if (b->depth > MOST_DEPTH)
        LANG_FAIL(b, call->at, "with its helpers, this nests deeper than the limit of %d",
                  MOST_DEPTH);
    int count = 0;
    for (const lang_node *parameter = function->parts[0]; parameter; parameter = parameter->next)
        count++;
    kiln_lang_count_arguments(b, call, count, count);
    lang_tile *values = kiln_lang_allocate(b->source, (size_t)count, sizeof *values),
              *value = values;
    for (const lang_node *argument = call->parts[0]; argument; argument = argument->next)
        *value++ = kiln_lang_value(b, argument);

    lang_variable *scope = b->scope;
    lang_tile lane_mask = b->lane_mask;
    lang_frame frame = {function, .caller = b->frame};
    b->frame = &frame;
    b->scope = b->globals;
    b->lane_mask.ref = 0;
    const lang_node *argument = call->parts[0];
    for (const lang_node *parameter = function->parts[0]; parameter;
         parameter = parameter->next, argument = argument->next)
        kiln_lang_declare(b, parameter->at, fitted(b, parameter, argument->at, *values++),
                          parameter->type.is_const);
    lang_tile result = body(b, function);
    b->frame = frame.caller;
    b->scope = scope;
    b->lane_mask = lane_mask;
    return result;
}

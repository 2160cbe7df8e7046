/* Loads, stores, and assignments to variables. */
#include "lang/builder.h"

static kiln_ref buffer_of(lang_builder *b, const lang_token *at, const lang_tile *pointer) {
    if (!pointer->is_pointer)
        LANG_FAIL(b, at, "expected a pointer, but found %s", kiln_lang_describe(b, pointer));
    if (pointer->buffer == LANG_NO_BUFFER)
        LANG_FAIL(b, at, "expected a pointer that has been given a value");
    kiln_lang_step(b, at);
    return b->ir->params[pointer->buffer].ref;
}

kiln_ref kiln_lang_written_buffer(lang_builder *b, const lang_token *at, const lang_tile *pointer) {
    kiln_lang_need_unconditional(b, at);
    kiln_ref buffer = buffer_of(b, at, pointer);
    if (!b->stores[pointer->buffer]) b->stores[pointer->buffer] = at;
    return buffer;
}

static lang_tile and_mask(lang_builder *b, const lang_token *at, lang_tile mask,
                          const lang_tile *other) {
    return other && other->ref ? kiln_lang_binary(b, at, KILN_OP_AND, mask, *other) : mask;
}

lang_tile kiln_lang_load(lang_builder *b, const lang_token *at, lang_tile pointer,
                         const lang_tile *mask) {
    kiln_ref buffer = buffer_of(b, at, &pointer);
    lang_tile parts[] = {
        pointer,
        and_mask(b, at, and_mask(b, at, kiln_lang_scalar(b, b->uniform_mask), &b->lane_mask),
                 mask)};
    kiln_lang_align(b, at, parts, 2);
    lang_tile loaded = parts[0];
    loaded.ref = kiln_lang_load_through(b, &parts[0], parts[1].ref);
    loaded.is_pointer = false;
    if (kiln_ir_param(b->ir, buffer).written) loaded.stored_axes = kiln_ir_axes(b->ir, loaded.ref);
    return loaded;
}

/* The result of a compound assignment, such as += or ++. */
static lang_tile updated(lang_builder *b, const lang_node *node, lang_tile old, lang_tile operand) {
    lang_token symbol = *node->at;
    symbol.length--;
    bool swapped;
    return kiln_lang_binary(b, node->at, kiln_lang_operator(&symbol, &swapped), old, operand);
}

/* Under a mask, the loads on the right are masked too. */
static lang_tile right_side(lang_builder *b, const lang_node *node, const lang_tile *mask) {
    if (!node->parts[1]) return kiln_lang_scalar(b, kiln_ir_int(b->ir, KILN_I32, 1));
    lang_tile lane_mask = b->lane_mask;
    b->lane_mask = mask ? *mask : (lang_tile){0};
    lang_tile value = kiln_lang_value(b, node->parts[1]);
    b->lane_mask = lane_mask;
    return value;
}

static lang_tile target_pointer(lang_builder *b, const lang_node *target) {
    lang_tile pointer = kiln_lang_unmasked_value(b, target->parts[0]);
    if (target->kind == NODE_MEMORY) return pointer;
    const lang_node *index = target->parts[1];
    if (!pointer.is_pointer || pointer.rank || index->next || index->kind >= NODE_SLICE)
        LANG_FAIL(b, target->at,
                  "expected a whole variable, or memory, to assign to: use select() for a part");
    return kiln_lang_binary(b, target->at, KILN_OP_ADD, pointer,
                            kiln_lang_unmasked_value(b, index));
}

static lang_tile store(lang_builder *b, const lang_node *node, const lang_tile *outer_mask) {
    const lang_node *target = node->parts[0];
    lang_tile mask = and_mask(
        b, node->at, kiln_lang_scalar(b, kiln_ir_const(b->ir, KILN_BOOL, true)), outer_mask);
    if (target->kind == NODE_MEMORY && target->parts[1]) {
        lang_tile own =
            kiln_lang_cast(b, target->at, kiln_lang_unmasked_value(b, target->parts[1]), KILN_BOOL);
        mask = and_mask(b, target->at, mask, &own);
    }
    lang_tile pointer = target_pointer(b, target), element = pointer, old = {0};
    kiln_lang_written_buffer(b, target->at, &pointer);
    lang_tile value = right_side(b, node, &mask);
    if (!kiln_lang_is(node->at, "=")) {
        old = kiln_lang_load(b, target->at, pointer, &mask);
        value = updated(b, node, old, value);
    }
    element.is_pointer = false;
    kiln_lang_broadcast(b, target->at, &mask, &pointer);
    lang_tile parts[] = {kiln_lang_convert(b, node->at, value, &element), pointer, mask};
    kiln_lang_align(b, node->at, parts, 3);
    kiln_lang_step(b, target->at);
    kiln_lang_store_through(b, &parts[1], parts[2].ref, parts[0].ref);
    return node->is_postfix ? old : parts[0];
}

static lang_tile new_value(lang_builder *b, const lang_node *node, lang_variable *variable,
                           const lang_tile *mask) {
    if (!mask && kiln_lang_is_among(node->at, " = += ")) {
        lang_tile sum = kiln_lang_product(b, node->parts[1], variable, node->at->length == 2);
        if (sum.ref) return sum;
    }
    lang_tile operand = right_side(b, node, mask);
    return kiln_lang_is(node->at, "=") ? operand : updated(b, node, variable->value, operand);
}

lang_tile kiln_lang_assign(lang_builder *b, const lang_node *node, const lang_tile *mask) {
    const lang_node *target = node->parts[0];
    if (target->kind == NODE_MEMORY || target->kind == NODE_SUBSCRIPT) return store(b, node, mask);
    lang_variable *variable = target->kind == NODE_NAME ? kiln_lang_find(b, target->at) : NULL;
    if (target->kind == NODE_NAME) kiln_lang_value(b, target);
    if (!variable || variable->is_const)
        kiln_lang_expected(b->source, target->at, "a variable that may change, or memory");
    if (variable->conditional_depth < b->conditional_depth)
        kiln_lang_need_unconditional(b, node->at);
    lang_tile old = variable->value;
    lang_tile value = kiln_lang_convert(b, node->at, new_value(b, node, variable, mask), &old);
    if (mask)
        value =
            kiln_lang_convert(b, node->at, kiln_lang_select(b, node->at, *mask, value, old), &old);
    variable->value = value;
    return node->is_postfix ? old : value;
}

/* Expressions: C's, with ranges, products, transposes, masked accesses and subscripts of tiles. */
#include "lang/syntax.h"

#include <stdio.h>

/* From the loosest to the tightest. */
static const char *const binary_levels[] = {" || ",  " && ",      " | ",         " ^ ",
                                            " & ",   " == != ",   " < <= > >= ", " << >> ",
                                            " + - ", " * / % @ ", " ... "};

bool kiln_lang_accept(lang_parser *p, const char *text) {
    bool is_there = kiln_lang_is(p->at, text);
    p->at += is_there;
    return is_there;
}

void kiln_lang_expect(lang_parser *p, const char *symbol) {
    if (kiln_lang_accept(p, symbol)) return;
    char quoted[16];
    (void)snprintf(quoted, sizeof quoted, "'%s'", symbol);
    kiln_lang_expected(p->source, p->at, quoted);
}

static void check_nesting(lang_parser *p, const lang_token *at, int depth) {
    if (depth > LANG_MOST_NESTING)
        kiln_lang_fail(p->source, at, "this nests deeper than the limit of %d", LANG_MOST_NESTING);
}

void kiln_lang_descend(lang_parser *p) { check_nesting(p, p->at, ++p->depth); }

lang_node *kiln_lang_node(lang_parser *p, lang_node node) {
    for (size_t i = 0; i < KILN_LENGTH(node.parts); i++)
        for (const lang_node *part = node.parts[i]; part; part = part->next)
            node.height = (int)kiln_most(node.height, part->height + 1);
    check_nesting(p, node.at, node.height);
    lang_node *kept = kiln_lang_allocate(p->source, 1, sizeof *kept);
    *kept = node;
    return kept;
}

static lang_node *node_of(lang_parser *p, lang_node_kind kind, const lang_token *at, lang_node *a,
                          lang_node *b) {
    return kiln_lang_node(p, (lang_node){kind, .at = at, {a, b}});
}

lang_node *kiln_lang_parse_list(lang_parser *p, const char *closer) {
    lang_node *first = NULL, **link = &first;
    for (bool is_braced = false; !kiln_lang_accept(p, closer); link = &(*link)->next) {
        if (first && !kiln_lang_accept(p, ",")) kiln_lang_expect(p, closer);
        /* A permutation may be written in braces. */
        is_braced = is_braced || (first && kiln_lang_accept(p, "{"));
        *link = kiln_lang_parse_assignment(p);
        if (is_braced && kiln_lang_accept(p, "}")) is_braced = false;
    }
    return first;
}

static lang_type parse_whole_type(lang_parser *p) {
    lang_type type = kiln_lang_parse_type(p);
    kiln_lang_parse_qualifiers(p, &type);
    if (type.dtype == KILN_AUTO) kiln_lang_expected(p->source, p->at - 1, "a type that has values");
    return type;
}

static lang_node *parse_bitcast(lang_parser *p, const lang_token *word) {
    kiln_lang_expect(p, "<");
    lang_type type = parse_whole_type(p);
    kiln_lang_expect(p, ">");
    kiln_lang_expect(p, "(");
    lang_node *operand = kiln_lang_parse_assignment(p);
    kiln_lang_expect(p, ")");
    return kiln_lang_node(p, (lang_node){NODE_BITCAST, .at = word, {operand}, .type = type});
}

static lang_node *parse_sizeof(lang_parser *p, const lang_token *word) {
    kiln_lang_expect(p, "(");
    lang_type type = parse_whole_type(p);
    kiln_lang_expect(p, ")");
    return kiln_lang_node(p,
                          (lang_node){NODE_NUMBER, .at = word, .type = {KILN_I32},
                                      .bits = type.is_pointer ? 8 : kiln_dtype_size(type.dtype)});
}

/* In atomic_add(TYPE, TM, TN)(...), the first list repeats the arguments' type, and is skipped. */
static lang_node *parse_call(lang_parser *p, const lang_token *name) {
    if (kiln_lang_is_among(name, " atomic_add atomic_max atomic_min atomic_xchg ") &&
        kiln_lang_starts_type(p->at)) {
        parse_whole_type(p);
        kiln_lang_accept(p, ",");
        kiln_lang_parse_list(p, ")");
        kiln_lang_expect(p, "(");
    }
    return node_of(p, NODE_CALL, name, kiln_lang_parse_list(p, ")"), NULL);
}

static lang_node *parse_primary(lang_parser *p) {
    const lang_token *at = p->at;
    if (at->kind == LANG_NUMBER) return kiln_lang_parse_number(p);
    if (at->kind == LANG_STRING) return node_of(p, NODE_STRING, p->at++, NULL, NULL);
    if (kiln_lang_accept(p, "(")) {
        lang_node *inner = kiln_lang_parse_expression(p);
        kiln_lang_expect(p, ")");
        return inner;
    }
    if (kiln_lang_accept(p, "bitcast")) return parse_bitcast(p, at);
    if (kiln_lang_accept(p, "sizeof")) return parse_sizeof(p, at);
    if (at->kind != LANG_NAME || kiln_lang_is_reserved(at))
        kiln_lang_expected(p->source, at, "an expression");
    p->at++;
    return kiln_lang_accept(p, "(") ? parse_call(p, at) : node_of(p, NODE_NAME, at, NULL, NULL);
}

static lang_node *parse_one_subscript(lang_parser *p) {
    const lang_token *at = p->at;
    if (kiln_lang_is_among(at, " newaxis + max min ") && kiln_lang_is_among(at + 1, " , ] "))
        return node_of(p, NODE_WORD, p->at++, NULL, NULL);
    lang_node slice = {NODE_SLICE, .at = at};
    if (!kiln_lang_is(at, ":")) slice.parts[0] = kiln_lang_parse_conditional(p);
    if (!kiln_lang_is(p->at, ":")) return slice.parts[0];
    for (int part = 1; part < 3 && kiln_lang_accept(p, ":"); part++)
        if (!kiln_lang_is_among(p->at, " : , ] "))
            slice.parts[part] = kiln_lang_parse_conditional(p);
    return kiln_lang_node(p, slice);
}

static lang_node *parse_postfix(lang_parser *p) {
    for (lang_node *operand = parse_primary(p);;) {
        const lang_token *at = p->at;
        if (kiln_lang_accept(p, "[")) {
            lang_node *first = parse_one_subscript(p);
            for (lang_node *last = first; kiln_lang_accept(p, ","); last = last->next)
                last->next = parse_one_subscript(p);
            kiln_lang_expect(p, "]");
            operand = node_of(p, NODE_SUBSCRIPT, at, operand, first);
        } else if (kiln_lang_is_among(at, " ++ -- ")) {
            operand = kiln_lang_node(
                p, (lang_node){NODE_ASSIGN, .at = p->at++, {operand}, .is_postfix = true});
        } else {
            return operand;
        }
    }
}

static lang_node *parse_access(lang_parser *p, const lang_token *star) {
    lang_node *mask = NULL;
    if (kiln_lang_accept(p, "?")) {
        kiln_lang_expect(p, "(");
        mask = kiln_lang_parse_expression(p);
        kiln_lang_expect(p, ")");
    }
    return node_of(p, NODE_MEMORY, star, kiln_lang_parse_unary(p), mask);
}

static lang_node *parse_cast(lang_parser *p, const lang_token *opener) {
    lang_type type = parse_whole_type(p);
    lang_node *sizes = kiln_lang_accept(p, "[") ? kiln_lang_parse_list(p, "]") : NULL;
    kiln_lang_expect(p, ")");
    return kiln_lang_node(
        p, (lang_node){NODE_CAST, .at = opener, {kiln_lang_parse_unary(p), sizes}, .type = type});
}

lang_node *kiln_lang_parse_unary(lang_parser *p) {
    kiln_lang_descend(p);
    const lang_token *at = p->at;
    lang_node *node;
    if (kiln_lang_accept(p, "*")) {
        node = parse_access(p, at);
    } else if (kiln_lang_is(at, "(") && kiln_lang_starts_type(at + 1)) {
        node = parse_cast(p, p->at++);
    } else if (kiln_lang_is_among(at, " - + ! ~ ^ ++ -- ")) {
        p->at++;
        node = node_of(p, at->length == 2 ? NODE_ASSIGN : NODE_UNARY, at, kiln_lang_parse_unary(p),
                       NULL);
    } else {
        node = parse_postfix(p);
    }
    p->depth--;
    return node;
}

static int level_of(const lang_token *token) {
    int level = (int)KILN_LENGTH(binary_levels);
    while (level-- > 0 && !kiln_lang_is_among(token, binary_levels[level])) continue;
    return level;
}

static lang_node *parse_binary(lang_parser *p, int loosest) {
    lang_node *left = kiln_lang_parse_unary(p);
    for (int level; (level = level_of(p->at)) >= loosest;) {
        const lang_token *at = p->at++;
        left = node_of(p, NODE_BINARY, at, left, parse_binary(p, level + 1));
    }
    return left;
}

lang_node *kiln_lang_parse_conditional(lang_parser *p) {
    lang_node *condition = parse_binary(p, 0);
    const lang_token *at = p->at;
    if (!kiln_lang_accept(p, "?")) return condition;
    kiln_lang_descend(p);
    lang_node *chosen = kiln_lang_parse_expression(p);
    kiln_lang_expect(p, ":");
    lang_node *otherwise = kiln_lang_parse_conditional(p);
    p->depth--;
    return kiln_lang_node(p, (lang_node){NODE_CHOICE, .at = at, {condition, chosen, otherwise}});
}

lang_node *kiln_lang_parse_assignment(lang_parser *p) {
    lang_node *target = kiln_lang_parse_conditional(p);
    if (!kiln_lang_is_among(p->at, " = += -= *= /= %= &= |= ^= <<= >>= ")) return target;
    const lang_token *at = p->at++;
    kiln_lang_descend(p);
    lang_node *value = kiln_lang_parse_assignment(p);
    p->depth--;
    return node_of(p, NODE_ASSIGN, at, target, value);
}

lang_node *kiln_lang_parse_expression(lang_parser *p) {
    lang_node *left = kiln_lang_parse_assignment(p);
    while (kiln_lang_is(p->at, ",")) {
        const lang_token *at = p->at++;
        left = node_of(p, NODE_BINARY, at, left, kiln_lang_parse_assignment(p));
    }
    return left;
}

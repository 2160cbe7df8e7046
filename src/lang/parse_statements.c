/* Declarations, statements and functions. */
#include "lang/syntax.h"

static lang_node *parse_statement(lang_parser *p);

static lang_node parse_declarator(lang_parser *p, lang_type type) {
    kiln_lang_parse_qualifiers(p, &type);
    if (p->at->kind != LANG_NAME || kiln_lang_is_reserved(p->at))
        kiln_lang_expected(p->source, p->at, "a name");
    lang_node declared = {NODE_DECLARE, .at = p->at++};
    if (kiln_lang_accept(p, "[")) declared.parts[1] = kiln_lang_parse_list(p, "]");
    if (!kiln_lang_is(p->at, "*")) kiln_lang_parse_qualifiers(p, &type);
    if (type.dtype == KILN_AUTO && !kiln_lang_is(p->at, "("))
        kiln_lang_fail(p->source, declared.at, "expected a type that has values, but this is void");
    declared.type = type;
    return declared;
}

/* The rest of a declaration whose first declarator has been parsed. */
static lang_node *parse_declarations(lang_parser *p, lang_type type, lang_node declared) {
    lang_node *first = NULL;
    for (lang_node **link = &first;; link = &(*link)->next) {
        if (declared.type.dtype == KILN_AUTO) kiln_lang_expected(p->source, p->at, "';'");
        if (declared.type.is_tunable) kiln_lang_expect(p, "=");
        if (declared.type.is_tunable && kiln_lang_accept(p, "{")) {
            if (kiln_lang_is(p->at, "}")) kiln_lang_expected(p->source, p->at, "a value");
            declared.parts[0] = kiln_lang_parse_list(p, "}");
        } else if (declared.type.is_tunable || kiln_lang_accept(p, "=")) {
            declared.parts[0] = kiln_lang_parse_assignment(p);
        }
        *link = kiln_lang_node(p, declared);
        if (!kiln_lang_accept(p, ",")) break;
        declared = parse_declarator(p, type);
    }
    kiln_lang_expect(p, ";");
    return kiln_lang_node(p, (lang_node){NODE_GROUP, .at = first->at, {first}});
}

/* A declaration, an expression or nothing, with its semicolon. */
static lang_node *parse_simple(lang_parser *p) {
    if (kiln_lang_is(p->at, ";")) return kiln_lang_node(p, (lang_node){NODE_GROUP, .at = p->at++});
    if (kiln_lang_starts_type(p->at)) {
        lang_type type = kiln_lang_parse_type(p);
        if (type.is_tunable)
            kiln_lang_fail(p->source, p->at, "expected a tunable to be declared outside functions");
        return parse_declarations(p, type, parse_declarator(p, type));
    }
    lang_node *expression = kiln_lang_parse_expression(p);
    kiln_lang_expect(p, ";");
    return expression;
}

static lang_node *parse_block(lang_parser *p) {
    lang_node block = {NODE_BLOCK, .at = p->at};
    kiln_lang_expect(p, "{");
    for (lang_node **link = &block.parts[0]; !kiln_lang_accept(p, "}"); link = &(*link)->next) {
        if (p->at->kind == LANG_END) kiln_lang_expect(p, "}");
        *link = parse_statement(p);
    }
    return kiln_lang_node(p, block);
}

static lang_node *parse_condition(lang_parser *p) {
    kiln_lang_expect(p, "(");
    lang_node *condition = kiln_lang_parse_expression(p);
    kiln_lang_expect(p, ")");
    return condition;
}

static lang_node *parse_if(lang_parser *p, const lang_token *word) {
    lang_node node = {NODE_IF, .at = word, {parse_condition(p)}};
    node.parts[1] = parse_statement(p);
    if (kiln_lang_accept(p, "else")) node.parts[2] = parse_statement(p);
    return kiln_lang_node(p, node);
}

/* A block that holds the first clause and the loop. */
static lang_node *parse_for(lang_parser *p, const lang_token *word) {
    kiln_lang_expect(p, "(");
    lang_node *start = parse_simple(p), loop = {NODE_LOOP, .at = word};
    if (!kiln_lang_is(p->at, ";")) loop.parts[0] = kiln_lang_parse_expression(p);
    kiln_lang_expect(p, ";");
    if (!kiln_lang_is(p->at, ")")) loop.parts[2] = kiln_lang_parse_expression(p);
    kiln_lang_expect(p, ")");
    loop.parts[1] = parse_statement(p);
    start->next = kiln_lang_node(p, loop);
    return kiln_lang_node(p, (lang_node){NODE_BLOCK, .at = word, {start}});
}

static lang_node *parse_while(lang_parser *p, const lang_token *word) {
    lang_node loop = {NODE_LOOP, .at = word, {parse_condition(p)}};
    loop.parts[1] = parse_statement(p);
    return kiln_lang_node(p, loop);
}

static lang_node *parse_do(lang_parser *p, const lang_token *word) {
    lang_node loop = {NODE_LOOP, .at = word, {NULL, parse_statement(p)}};
    kiln_lang_expect(p, "while");
    loop.parts[3] = parse_condition(p);
    kiln_lang_expect(p, ";");
    return kiln_lang_node(p, loop);
}

static lang_node *parse_jump(lang_parser *p, const lang_token *word) {
    lang_node jump = {NODE_JUMP, .at = word};
    if (kiln_lang_is(word, "return") && !kiln_lang_is(p->at, ";"))
        jump.parts[0] = kiln_lang_parse_expression(p);
    kiln_lang_expect(p, ";");
    return kiln_lang_node(p, jump);
}

static lang_node *parse_masked(lang_parser *p, const lang_token *sign) {
    lang_node masked = {NODE_MASKED, .at = sign, {kiln_lang_parse_unary(p)}};
    masked.parts[1] = kiln_lang_parse_assignment(p);
    kiln_lang_expect(p, ";");
    return kiln_lang_node(p, masked);
}

static lang_node *parse_statement(lang_parser *p) {
    static const struct {
        const char *word;
        lang_node *(*parse)(lang_parser *, const lang_token *);
    } rules[] = {{"if", parse_if},    {"for", parse_for},      {"while", parse_while},
                 {"do", parse_do},    {"return", parse_jump},  {"break", parse_jump},
                 {"@", parse_masked}, {"continue", parse_jump}};
    kiln_lang_descend(p);
    lang_node *statement = NULL;
    for (size_t i = 0; i < KILN_LENGTH(rules) && !statement; i++)
        if (kiln_lang_is(p->at, rules[i].word)) statement = rules[i].parse(p, p->at++);
    if (!statement) statement = kiln_lang_is(p->at, "{") ? parse_block(p) : parse_simple(p);
    p->depth--;
    return statement;
}

static lang_node *parse_function(lang_parser *p, lang_node function) {
    function.kind = NODE_FUNCTION;
    if (kiln_lang_is(p->at, "void") && kiln_lang_is(p->at + 1, ")")) p->at++;
    for (lang_node **link = &function.parts[0]; !kiln_lang_accept(p, ")"); link = &(*link)->next) {
        if (function.parts[0] && !kiln_lang_accept(p, ","))
            kiln_lang_expected(p->source, p->at, "',' or ')'");
        *link = kiln_lang_node(p, parse_declarator(p, kiln_lang_parse_type(p)));
    }
    function.parts[1] = parse_block(p);
    return kiln_lang_node(p, function);
}

lang_node *kiln_lang_parse_file(lang_parser *p) {
    lang_node *first = NULL, **link = &first;
    while (p->at->kind != LANG_END) {
        if (kiln_lang_accept(p, ";")) continue;
        lang_type type = kiln_lang_parse_type(p);
        lang_node declared = parse_declarator(p, type);
        *link = kiln_lang_accept(p, "(") ? parse_function(p, declared)
                                         : parse_declarations(p, type, declared)->parts[0];
        while (*link) link = &(*link)->next;
    }
    return first;
}

/* Grid strings. */
#include "lang/lang.h"

#include "lang/syntax.h"

#include <inttypes.h>

typedef struct request {
    kiln_grid_names names;
    void *context;
    int64_t *grid;
    kiln_text *text; /* if not NULL, it is printed and not evaluated */
} request;

static int64_t look_up(lang_source *source, const lang_token *name, void *context) {
    const request *r = context;
    bool is_tunable = name->location != name->text;
    int64_t value;
    if (!r->names(r->context, kiln_lang_spelling(source, name), is_tunable, &value))
        kiln_lang_expected(source, name,
                           is_tunable ? "a tunable" : "an integer parameter or a tunable");
    return value;
}

static void print_size(lang_source *source, const lang_node *node, request *r);

static void print_between(lang_source *source, request *r, const char *before,
                          const lang_node *node, const char *after) {
    kiln_text_printf(r->text, "%s", before);
    print_size(source, node, r);
    kiln_text_printf(r->text, "%s", after);
}

static void print_pair(lang_source *source, const lang_node *node, const lang_node *a,
                       const lang_node *b, request *r) {
    kiln_op op = kiln_lang_operator(node->at, &(bool){0});
    const char *spelling = kiln_lang_spelling(source, node->at);
    bool is_call = node->kind == NODE_CALL || op == KILN_OP_DIV || op == KILN_OP_REM ||
                   op == KILN_OP_SHL || op == KILN_OP_SHR;
    if (is_call) kiln_text_printf(r->text, "grid_%s", op ? kiln_ops[op].name : spelling);
    print_between(source, r, "(", a, " ");
    print_between(source, r, is_call ? "," : spelling, b, ")");
}

static void print_size(lang_source *source, const lang_node *node, request *r) {
    const lang_node *first = node->parts[0];
    if (node->kind == NODE_NAME) {
        kiln_text_printf(r->text, " VALUE(%" PRId64 ")", look_up(source, node->at, r));
    } else if (node->kind == NODE_UNARY && kiln_lang_is_among(node->at, " + - ! ~ ")) {
        kiln_text_printf(r->text, " (%s", kiln_lang_spelling(source, node->at));
        print_between(source, r, "", first, ")");
    } else if (node->kind == NODE_CHOICE) {
        print_between(source, r, "(", first, " != 0 ?");
        print_between(source, r, "", node->parts[1], " :");
        print_between(source, r, "", node->parts[2], ")");
    } else if (node->kind == NODE_BINARY && (kiln_lang_operator(node->at, &(bool){0}) ||
                                             kiln_lang_is_among(node->at, " && || "))) {
        print_pair(source, node, first, node->parts[1], r);
    } else if (node->kind == NODE_CALL && kiln_lang_is_among(node->at, " min max ") && first &&
               first->next && !first->next->next) {
        print_pair(source, node, first, first->next, r);
    } else { /* a number, or else this refuses it */
        kiln_text_printf(r->text, " (i64)%" PRIu64 "ull",
                         (uint64_t)kiln_lang_constant(source, node, look_up, r));
    }
}

static void read_size(lang_parser *parser, request *r, int axis) {
    const lang_node *size = kiln_lang_parse_conditional(parser);
    if (r->text)
        print_between(parser->source, r, axis ? "," : "", size, "");
    else
        r->grid[axis] = kiln_lang_constant(parser->source, size, look_up, r);
}

static void read_grid(lang_source *source, void *context) {
    request *r = context;
    lang_tokens tokens = kiln_lang_lex(source);
    /* A # and its name become one token, located at the #. */
    lang_token *kept = tokens.items;
    for (const lang_token *at = tokens.items; at < tokens.items + tokens.count; at++) {
        const char *location = at->location;
        at += kiln_lang_is(at, "#") && at[1].kind == LANG_NAME;
        *kept = *at;
        kept++->location = location;
    }
    lang_parser parser = {source, tokens.items};
    int axis = 0;
    do read_size(&parser, r, axis++);
    while (axis < 3 && kiln_lang_accept(&parser, ","));
    if (parser.at->kind != LANG_END)
        kiln_lang_expected(source, parser.at, "the end of a grid of 1 to 3 sizes");
    for (; r->text && axis < 3; axis++) kiln_text_printf(r->text, ", 1");
}

kiln_status kiln_lang_grid(const char *text, kiln_grid_names names, void *context,
                           int64_t grid[3]) {
    lang_source source = {"<grid>", text};
    grid[0] = grid[1] = grid[2] = 1;
    return kiln_lang_read(&source, read_grid, &(request){names, context, grid});
}

kiln_status kiln_lang_grid_text(const char *text, kiln_grid_names names, void *context,
                                kiln_text *out) {
    lang_source source = {"<grid>", text};
    return kiln_lang_read(&source, read_grid, &(request){names, context, .text = out});
}

/* Grid strings. */
#include "lang/lang.h"

#include "lang/syntax.h"

typedef struct request {
    kiln_grid_names names;
    void *context;
    int64_t *grid;
} request;

static int64_t look_up(lang_source *source, const lang_token *name, void *context) {
    const request *r = context;
    bool is_tunable = name->place != name->text;
    int64_t value;
    if (!r->names(r->context, kiln_lang_spelling(source, name), is_tunable, &value))
        kiln_lang_expected(source, name,
                           is_tunable ? "a tunable" : "an integer parameter or a tunable");
    return value;
}

static void read_grid(lang_source *source, void *context) {
    const request *r = context;
    lang_tokens tokens = kiln_lang_lex(source);
    /* A # and its name become one token, whose place is the #. */
    lang_token *kept = tokens.items;
    for (const lang_token *at = tokens.items; at < tokens.items + tokens.count; at++) {
        const char *place = at->place;
        at += kiln_lang_is(at, "#") && at[1].kind == LANG_NAME;
        *kept = *at;
        kept++->place = place;
    }
    lang_parser parser = {source, tokens.items};
    int axis = 0;
    do
        r->grid[axis++] =
            kiln_lang_constant(source, kiln_lang_parse_conditional(&parser), look_up, context);
    while (axis < 3 && kiln_lang_accept(&parser, ","));
    if (parser.at->kind != LANG_END)
        kiln_lang_expected(source, parser.at, "the end of a grid of 1 to 3 sizes");
}

kiln_status kiln_lang_grid(const char *text, kiln_grid_names names, void *context,
                           int64_t grid[3]) {
    lang_source source = {"<grid>", text};
    grid[0] = grid[1] = grid[2] = 1;
    return kiln_lang_read(&source, read_grid, &(request){names, context, grid});
}

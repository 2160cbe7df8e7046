/* Macros and conditional lines. */
#include "lang/syntax.h"

#include <string.h>

enum { MOST_MACROS = 1024, MOST_MACRO_PARAMETERS = 32 };

typedef struct span {
    const lang_token *first, *end;
} span;

typedef struct macro {
    lang_token name;
    span body;
    bool takes_arguments, is_expanding;
    lang_tokens parameters;
} macro;

typedef struct condition {
    const lang_token *opener;
    bool is_active, was_taken, has_else;
} condition;

typedef struct preprocessor {
    lang_source *source;
    macro macros[MOST_MACROS];
    condition conditions[LANG_MOST_NESTING];
    int macro_count, condition_count, depth;
    size_t work; /* tokens that have been made or passed over */
} preprocessor;

static span whole(const lang_tokens *tokens) {
    return tokens->count ? (span){tokens->items, tokens->items + tokens->count} : (span){0};
}

static macro *find_macro(preprocessor *p, const lang_token *name) {
    for (int i = 0; i < p->macro_count && name->kind == LANG_NAME; i++)
        if (kiln_lang_same(&p->macros[i].name, name)) return &p->macros[i];
    return NULL;
}

static void spend(preprocessor *p, const lang_token *at) {
    if (++p->work > LANG_MOST_TOKENS)
        kiln_lang_fail(p->source, at, "with its macros, the source passes the limit of %d tokens",
                       LANG_MOST_TOKENS);
}

static void put(preprocessor *p, lang_tokens *out, lang_token token) {
    spend(p, &token);
    kiln_lang_append(p->source, out, token);
}

static void expand(preprocessor *p, span input, lang_tokens *out);

/* Gives the token after the closing parenthesis. */
static const lang_token *read_arguments(preprocessor *p, const macro *m, const lang_token *use,
                                        span rest, span *arguments) {
    size_t count = 0;
    const lang_token *start = rest.first + 1, *at = start;
    for (int depth = 1; depth; at++) {
        if (at == rest.end)
            kiln_lang_fail(p->source, use, "expected ')' to close this macro's arguments");
        spend(p, use);
        depth += kiln_lang_is(at, "(") - kiln_lang_is(at, ")");
        if (depth > 1 || (depth == 1 && !kiln_lang_is(at, ","))) continue;
        if (count < MOST_MACRO_PARAMETERS) arguments[count] = (span){start, at};
        count += depth || count || at > start || m->parameters.count;
        start = at + 1;
    }
    if (count != m->parameters.count)
        kiln_lang_fail(p->source, use, "the macro %s takes %zu arguments, but has %zu",
                       kiln_lang_spelling(p->source, use), m->parameters.count, count);
    return at;
}

static bool can_join(const lang_token *left, const lang_token *right) {
    if (right->kind != LANG_NAME && right->kind != LANG_NUMBER) return false;
    for (int i = 0; i < right->length && left->kind == LANG_NAME; i++)
        if (strchr(".+-", right->text[i])) return false;
    return (left->kind == LANG_NAME || left->kind == LANG_NUMBER) &&
           left->length + right->length <= 256;
}

static void paste(preprocessor *p, lang_tokens *out, size_t right) {
    lang_token *left = &out->items[right - 1], *next = left + 1;
    if (!can_join(left, next))
        kiln_lang_fail(p->source, left,
                       "expected '##' to make a name or a number, of at most 256 characters");
    char *text = kiln_lang_allocate(p->source, (size_t)left->length + (size_t)next->length + 1, 1);
    memcpy(text, left->text, (size_t)left->length);
    memcpy(text + left->length, next->text, (size_t)next->length);
    left->text = text;
    left->length += next->length;
    left->is_final = false;
    memmove(next, next + 1, (--out->count - right) * sizeof *next);
}

static lang_tokens substitute(preprocessor *p, const macro *m, const lang_token *use,
                              const span *arguments) {
    lang_tokens out = {0};
    size_t joined_from = 0;
    for (const lang_token *at = m->body.first; at < m->body.end; at++) {
        if (kiln_lang_is(at, "##")) continue;
        bool joins_left = at > m->body.first && kiln_lang_is(at - 1, "##");
        bool is_pasted = joins_left || (at + 1 < m->body.end && kiln_lang_is(at + 1, "##"));
        size_t which = 0, start = out.count;
        while (which < m->parameters.count && !kiln_lang_same(&m->parameters.items[which], at))
            which++;
        if (which == m->parameters.count) {
            put(p, &out,
                (lang_token){at->kind, at->length, use->line, .text = at->text, use->location});
        } else if (is_pasted) {
            for (const lang_token *raw = arguments[which].first; raw < arguments[which].end; raw++)
                put(p, &out, *raw);
        } else {
            expand(p, arguments[which], &out);
        }
        if (!joins_left) joined_from = start;
        /* Either side may be an empty argument. */
        if (joined_from < start && start < out.count) paste(p, &out, start);
    }
    return out;
}

/* A define may set a tunable that the source declares, so the name in that declaration is not
 * expanded. */
static bool ends_with_tunable_name(const lang_tokens *out) {
    return out->count >= 3 && kiln_lang_is(&out->items[out->count - 3], "tunable");
}

/* Expands the last token of `out`, with any arguments from `rest`, if it is a macro's use. */
static bool expand_last(preprocessor *p, lang_tokens *out, span *rest) {
    lang_token *last = &out->items[out->count - 1], use = *last;
    macro *m = find_macro(p, &use);
    if (!m || (last->is_final |= m->is_expanding) || ends_with_tunable_name(out)) return false;
    span arguments[MOST_MACRO_PARAMETERS];
    if (m->takes_arguments) {
        if (rest->first == rest->end || !kiln_lang_is(rest->first, "(")) return false;
        rest->first = read_arguments(p, m, &use, *rest, arguments);
    }
    out->count--;
    lang_tokens body = substitute(p, m, &use, arguments);
    m->is_expanding = true;
    expand(p, whole(&body), out);
    m->is_expanding = false;
    return true;
}

static void expand(preprocessor *p, span input, lang_tokens *out) {
    if (input.first == input.end) return;
    if (++p->depth > LANG_MOST_NESTING)
        kiln_lang_fail(p->source, input.first, "macros nest deeper than the limit of %d",
                       LANG_MOST_NESTING);
    while (input.first < input.end) {
        size_t start = out->count;
        put(p, out, *input.first++);
        /* An expansion may end with the name of a macro whose arguments follow. */
        while (out->count > start && expand_last(p, out, &input)) continue;
    }
    p->depth--;
}

/* Terminates a directive's line with a LANG_END. */
static const lang_token *with_end(preprocessor *p, lang_tokens *line, const lang_token *last) {
    kiln_lang_append(
        p->source, line,
        (lang_token){.line = last->line, .text = "", .location = last->location + last->length});
    return line->items;
}

static const lang_token *expect_name(preprocessor *p, const lang_token *at) {
    if (at->kind != LANG_NAME) kiln_lang_expected(p->source, at, "a name");
    return at;
}

static macro *new_macro(preprocessor *p, const lang_token *name) {
    macro *m = find_macro(p, name);
    if (!m && p->macro_count == MOST_MACROS)
        kiln_lang_fail(p->source, name, "more macros than the limit of %d", MOST_MACROS);
    if (!m) m = &p->macros[p->macro_count++];
    *m = (macro){*name};
    return m;
}

static void define(preprocessor *p, const lang_token *at) {
    macro *m = new_macro(p, expect_name(p, at++));
    m->takes_arguments = kiln_lang_is(at, "(") && !at->follows_space;
    if (m->takes_arguments) {
        for (at++; !kiln_lang_is(at, ")"); at++) {
            if (m->parameters.count && !kiln_lang_is(at++, ","))
                kiln_lang_expected(p->source, at - 1, "',' or ')'");
            if (m->parameters.count == MOST_MACRO_PARAMETERS)
                kiln_lang_fail(p->source, at, "a macro has at most %d parameters",
                               MOST_MACRO_PARAMETERS);
            kiln_lang_append(p->source, &m->parameters, *expect_name(p, at));
        }
        at++;
    }
    for (m->body = (span){at, at}; m->body.end->kind != LANG_END;) m->body.end++;
}

static int64_t undefined_name(lang_source *source, const lang_token *name, void *context) {
    (void)source, (void)context;
    return kiln_lang_is(name, "true");
}

static bool holds(preprocessor *p, const lang_token *word) {
    const lang_token *at = word + 1;
    if (kiln_lang_is_among(word, " ifdef ifndef "))
        return !find_macro(p, expect_name(p, at)) == kiln_lang_is(word, "ifndef");
    lang_tokens line = {0}, expanded = {0};
    for (; at->kind != LANG_END; at++) {
        lang_token token = *at;
        if (kiln_lang_is(at, "defined")) {
            bool is_enclosed = kiln_lang_is(at + 1, "(");
            at = expect_name(p, at + 1 + is_enclosed);
            token = (lang_token){LANG_NUMBER, 1, at->line, .text = find_macro(p, at) ? "1" : "0",
                                 at->location};
            if (is_enclosed && !kiln_lang_is(++at, ")")) kiln_lang_expected(p->source, at, "')'");
        }
        put(p, &line, token);
    }
    expand(p, whole(&line), &expanded);
    lang_parser parser = {p->source, with_end(p, &expanded, at)};
    const lang_node *expression = kiln_lang_parse_conditional(&parser);
    if (parser.at->kind != LANG_END)
        kiln_lang_expected(p->source, parser.at, "the end of the line");
    return kiln_lang_constant(p->source, expression, undefined_name, NULL) != 0;
}

static bool is_active(const preprocessor *p) {
    return !p->condition_count || p->conditions[p->condition_count - 1].is_active;
}

static void branch(preprocessor *p, const lang_token *word) {
    if (kiln_lang_is_among(word, " if ifdef ifndef ")) {
        if (p->condition_count == LANG_MOST_NESTING)
            kiln_lang_fail(p->source, word, "#if nests deeper than the limit of %d",
                           LANG_MOST_NESTING);
        condition opened = {word, .was_taken = !is_active(p)};
        p->conditions[p->condition_count++] = opened;
    }
    if (!p->condition_count) kiln_lang_fail(p->source, word, "expected an #if before this");
    condition *open = &p->conditions[p->condition_count - 1];
    if (kiln_lang_is(word, "endif")) {
        p->condition_count--;
        return;
    }
    if (open->has_else) kiln_lang_expected(p->source, word, "#endif after #else");
    open->has_else = kiln_lang_is(word, "else");
    open->is_active = !open->was_taken && (open->has_else || holds(p, word));
    open->was_taken |= open->is_active;
}

static void directive(preprocessor *p, const lang_token *word) {
    if (kiln_lang_is_among(word, " if ifdef ifndef elif else endif ")) {
        branch(p, word);
    } else if (!is_active(p) || word->kind == LANG_END || kiln_lang_is(word, "pragma")) {
        return;
    } else if (kiln_lang_is(word, "define")) {
        define(p, word + 1);
    } else if (kiln_lang_is(word, "undef")) {
        macro *m = find_macro(p, expect_name(p, word + 1));
        if (m) *m = p->macros[--p->macro_count];
    } else if (kiln_lang_is(word, "error")) {
        kiln_lang_fail(p->source, word, "#%.*s",
                       (int)kiln_least((int64_t)strcspn(word->text, "\r\n"), 200), word->text);
    } else {
        kiln_lang_expected(p->source, word,
                           "define, undef, if, ifdef, ifndef, elif, else, endif, error or pragma");
    }
}

static void add_define(preprocessor *p, const kiln_define *given) {
    lang_source *source = p->source;
    const char *file_name = source->file_name, *text = source->text;
    source->file_name = "<define>";
    source->text = given->name;
    const lang_token *name = expect_name(p, kiln_lang_lex(source).items);
    if (name[1].kind != LANG_END) kiln_lang_expected(source, name + 1, "a name alone");
    macro *m = new_macro(p, name);
    source->text = given->value;
    lang_tokens value = kiln_lang_lex(source);
    m->body = (span){value.items, value.items + value.count - 1};
    source->file_name = file_name;
    source->text = text;
}

lang_tokens kiln_lang_preprocess(lang_source *source, const kiln_define *defines, size_t count) {
    preprocessor *p = kiln_lang_allocate(source, 1, sizeof *p);
    p->source = source;
    for (size_t i = 0; i < count; i++) add_define(p, &defines[i]);
    lang_tokens out = {0};
    const lang_token *at = kiln_lang_lex(source).items;
    while (at->kind != LANG_END) {
        const lang_token *start = at;
        while (at->kind != LANG_END && !(at->starts_line && kiln_lang_is(at, "#"))) at++;
        if (is_active(p)) expand(p, (span){start, at}, &out);
        if (at->kind == LANG_END) break;
        lang_tokens line = {0};
        for (at++; !at->starts_line; at++) kiln_lang_append(source, &line, *at);
        directive(p, with_end(p, &line, at - 1));
    }
    if (p->condition_count)
        kiln_lang_fail(source, p->conditions[p->condition_count - 1].opener,
                       "expected an #endif for this");
    kiln_lang_append(source, &out, *at);
    return out;
}

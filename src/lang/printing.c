/* printf, as one `print` for each conversion, and assert. */
#include "lang/builder.h"

#include "ir/verify.h"

#include <string.h>

static char *unescaped(lang_builder *b, const lang_token *string) {
    static const char escapes[] = "nt\\\"'r", meanings[] = "\n\t\\\"'\r";
    char *text = kiln_lang_allocate(b->source, (size_t)string->length, 1), *to = text;
    for (const char *c = string->text + 1; c < string->text + string->length - 1; c++) {
        bool is_escape = *c == '\\';
        const char *escape = is_escape ? strchr(escapes, *++c) : NULL;
        if (is_escape && !escape)
            LANG_FAIL(b, string, "expected only the escapes \\n, \\t, \\r, \\\\, \\' and \\\"");
        *to++ = escape ? meanings[escape - escapes] : *c;
    }
    return text;
}

static void add_print(lang_builder *b, const lang_token *at, const char *format, kiln_ref value) {
    if (!kiln_ir_format_fits(format, value ? kiln_ir_type(b->ir, value) : KILN_AUTO))
        LANG_FAIL(b, at,
                  "expected one of the conversions d, i, u, o, x, e, f, g and a for each argument");
    kiln_ir_append(b->ir, (kiln_inst){KILN_OP_PRINT, .args = {value},
                                      .imm = (uint64_t)kiln_ir_string(b->ir, format)});
}

/* Prints the elements of a tile as nested lists, with a loop for each axis. */
static void print_elements(lang_builder *b, const lang_token *at, const char *conversion,
                           lang_tile tile, int position) {
    kiln_ir *ir = b->ir;
    if (position == tile.rank) {
        add_print(b, at, conversion, tile.ref);
        return;
    }
    add_print(b, at, "[", 0);
    kiln_ref lane = kiln_ir_loop(ir, kiln_ir_int(ir, KILN_I32, tile.sizes[position]));
    kiln_ir_if(ir, kiln_ir_with(ir, KILN_OP_NE, lane, 0));
    add_print(b, at, position + 1 < tile.rank ? ",\n " : ", ", 0);
    kiln_ir_end(ir);
    kiln_lang_reindex(b, &tile, position, lane);
    print_elements(b, at, conversion, tile, position + 1);
    kiln_ir_end(ir);
    add_print(b, at, "]", 0);
}

/* Prints the format up to the end of its next conversion, widened to 64 bits. Returns the rest. */
static const char *print_argument(lang_builder *b, const char *format, const lang_node *argument) {
    const char *c = strchr(format, '%');
    while (c && c[1] == '%') c = strchr(c + 2, '%');
    if (!c) LANG_FAIL(b, argument->at, "expected a conversion in the format for this argument");
    size_t text = (size_t)(c - format);
    c += 1 + strspn(c + 1, "-+ #0123456789.");
    size_t kept = (size_t)(c - format);
    c += strspn(c, "hlz");
    bool is_real = *c && strchr("aAeEfFgG", *c);
    char *piece = memcpy(kiln_lang_allocate(b->source, kept + 4, 1), format, kept);
    if (!is_real) piece[kept++] = 'l', piece[kept++] = 'l';
    piece[kept] = *c;

    lang_tile value = kiln_lang_value(b, argument);
    if (value.dtype == KILN_I32 && *c && strchr("ouxX", *c))
        value = kiln_lang_cast(b, argument->at, value, KILN_U32);
    value = kiln_lang_cast(b, argument->at, value, is_real ? KILN_F64 : KILN_I64);
    if (!value.rank) text = 0;
    if (text)
        add_print(b, argument->at, memcpy(kiln_lang_allocate(b->source, text + 1, 1), format, text),
                  0);
    print_elements(b, argument->at, piece + text, value, 0);
    return c + 1;
}

lang_tile kiln_lang_printf(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    const lang_node *string = call->parts[0];
    kiln_lang_need_unconditional(b, call->at);
    if (string->kind != NODE_STRING)
        kiln_lang_expected(b->source, string->at, "a format in quotes");
    b->work += string->at->length / 64;
    const char *format = unescaped(b, string->at);
    for (const lang_node *argument = string->next; argument; argument = argument->next)
        format = print_argument(b, format, argument);
    if (*format) add_print(b, string->at, format, 0);
    return (lang_tile){0};
}

/* An instance in which any lane fails leaves the line for its launch to report, and ends. */
lang_tile kiln_lang_assert(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    kiln_ir *ir = b->ir;
    const lang_node *message = call->parts[0]->next;
    kiln_lang_need_unconditional(b, call->at);
    if (message && message->kind != NODE_STRING)
        kiln_lang_expected(b->source, message->at, "a message in quotes");
    lang_tile holds = kiln_lang_cast(b, call->at, kiln_lang_value(b, call->parts[0]), KILN_BOOL);
    if (!b->checks_assertions) return (lang_tile){0};
    while (holds.rank) holds = kiln_lang_reduce(b, call->at, KILN_OP_MIN, holds, -1);
    if (!b->failure) b->failure = kiln_ir_buffer(ir, KILN_FAILURE_PARAM, KILN_I32, true, 1);
    kiln_ir_if(ir, kiln_ir_unary(ir, KILN_OP_NOT, holds.ref));
    kiln_ir_append(ir, (kiln_inst){KILN_OP_ATOMIC,
                                   KILN_I32,
                                   {b->failure, kiln_ir_int(ir, KILN_I32, 0),
                                    kiln_ir_const(ir, KILN_BOOL, true),
                                    kiln_ir_int(ir, KILN_I32, kiln_most(call->at->line, 1))},
                                   KILN_OP_MAX});
    kiln_ir_append(ir, (kiln_inst){KILN_OP_RETURN});
    kiln_ir_end(ir);
    return (lang_tile){0};
}

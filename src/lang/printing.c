/* printf, as one `print` for each conversion. */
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

/* Prints the format up to the end of its next conversion, widened to 64 bits. Returns the rest. */
static const char *print_argument(lang_builder *b, const char *format, const lang_node *argument) {
    const char *c = strchr(format, '%');
    while (c && c[1] == '%') c = strchr(c + 2, '%');
    if (!c) LANG_FAIL(b, argument->at, "expected a conversion in the format for this argument");
    c += 1 + strspn(c + 1, "-+ #0123456789.");
    size_t kept = (size_t)(c - format);
    c += strspn(c, "hlz");
    bool is_real = *c && strchr("aAeEfFgG", *c);
    char *piece = memcpy(kiln_lang_allocate(b->source, kept + 4, 1), format, kept);
    if (!is_real) piece[kept++] = 'l', piece[kept++] = 'l';
    piece[kept] = *c;

    lang_tile value = kiln_lang_value(b, argument);
    if (value.rank)
        LANG_FAIL(b, argument->at, "expected one number, but found %s",
                  kiln_lang_describe(b, &value));
    if (value.dtype == KILN_I32 && *c && strchr("ouxX", *c))
        value = kiln_lang_cast(b, argument->at, value, KILN_U32);
    add_print(b, argument->at, piece,
              kiln_lang_cast(b, argument->at, value, is_real ? KILN_F64 : KILN_I64).ref);
    return c + 1;
}

void kiln_lang_printf(lang_builder *b, const lang_node *call) {
    const lang_node *string = call->parts[0];
    kiln_lang_need_unconditional(b, call->at);
    if (string->kind != NODE_STRING)
        kiln_lang_expected(b->source, string->at, "a format in quotes");
    b->work += string->at->length / 64;
    const char *format = unescaped(b, string->at);
    for (const lang_node *argument = string->next; argument; argument = argument->next)
        format = print_argument(b, format, argument);
    if (*format) add_print(b, string->at, format, 0);
}

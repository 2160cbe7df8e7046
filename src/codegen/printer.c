/* Writing C-like source. */
#include "codegen/printer.h"

#include <string.h>

static void print(kiln_printer *printer, const char *ending, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

static void print(kiln_printer *printer, const char *ending, const char *format,
                  va_list arguments) {
    kiln_text_printf(&printer->text, "%*s", 2 * printer->depth, "");
    kiln_text_vprintf(&printer->text, format, arguments);
    kiln_text_append(&printer->text, ending, strlen(ending));
}

void kiln_print_line(kiln_printer *printer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(printer, "\n", format, arguments);
    va_end(arguments);
}

void kiln_print_open(kiln_printer *printer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(printer, " {\n", format, arguments);
    va_end(arguments);
    printer->depth++;
}

void kiln_print_close(kiln_printer *printer) {
    printer->depth--;
    kiln_print_line(printer, "}");
}

/* Moves `text` into the printer's arena. */
static const char *keep(kiln_printer *printer, kiln_text *text) {
    const char *kept =
        text->failed ? NULL
                     : kiln_arena_copy(&printer->strings, kiln_text_chars(text), text->length + 1);
    kiln_text_free(text);
    if (!kept) printer->text.failed = true;
    return kept ? kept : "";
}

const char *kiln_format(kiln_printer *printer, const char *format, ...) {
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    return keep(printer, &text);
}

const char *kiln_format_pattern(kiln_printer *printer, const char *pattern,
                                const char *const *operands) {
    kiln_text text = {0};
    for (const char *next = pattern; *next; next++) {
        if (*next == '$' && next[1] >= '0' && next[1] <= '9') {
            const char *operand = operands[*++next - '0'];
            kiln_text_append(&text, operand, strlen(operand));
        } else {
            kiln_text_append(&text, next, 1);
        }
    }
    return keep(printer, &text);
}

void kiln_printer_free(kiln_printer *printer) {
    kiln_text_free(&printer->text);
    kiln_arena_free(&printer->strings);
}

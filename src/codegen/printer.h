/* Writing C-like source, one call per line. The printer owns the indentation. */
#ifndef KILN_CODEGEN_PRINTER_H
#define KILN_CODEGEN_PRINTER_H

#include "base/memory.h"
#include "base/text.h"

/* {0} is ready. After a failed allocation `text.failed` is set, and all else carries on safely. */
typedef struct kiln_printer {
    kiln_text text;
    kiln_arena strings;
    int depth;
} kiln_printer;

#define KILN_PRINTS __attribute__((format(printf, 2, 3)))

void kiln_print_line(kiln_printer *printer, const char *format, ...) KILN_PRINTS;
/* The line, then an opening brace. */
void kiln_print_open(kiln_printer *printer, const char *format, ...) KILN_PRINTS;
void kiln_print_close(kiln_printer *printer);
/* A string that lasts as long as the printer. Never NULL. */
const char *kiln_format(kiln_printer *printer, const char *format, ...) KILN_PRINTS;
/* `pattern` with $0 to $9 replaced by those operands. */
const char *kiln_format_pattern(kiln_printer *printer, const char *pattern,
                                const char *const *operands);
void kiln_printer_free(kiln_printer *printer);

#endif

/* The IR as text, which parses back to the same IR. */
#ifndef KILN_IR_TEXT_FORM_H
#define KILN_IR_TEXT_FORM_H

#include "base/text.h"
#include "ir/ir.h"

void kiln_ir_print(const kiln_ir *ir, kiln_text *out);
/* Parses and verifies. NULL with KILN_E_SOURCE and the line on a mistake. */
kiln_ir *kiln_ir_parse(const char *text);

#endif

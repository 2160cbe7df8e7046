/* The rules of the IR, checked. */
#ifndef KILN_IR_VERIFY_H
#define KILN_IR_VERIFY_H

#include "ir/ir.h"

/* These limits let later stages recurse over expressions and blocks, and count lanes in an i32. */
enum { KILN_MAX_EXPRESSION_DEPTH = 2048, KILN_MAX_BLOCK_DEPTH = 256, KILN_MAX_LANES = 1 << 30 };

/* KILN_E_INTERNAL, naming the instruction and the rule that it breaks. */
kiln_status kiln_ir_verify(const kiln_ir *ir);

/* Whether a `print` may have this format for a value of this type, or for none (KILN_AUTO). */
bool kiln_ir_format_fits(const char *format, kiln_dtype type);

#endif

/* The rules of the IR, checked. */
#ifndef KILN_IR_VERIFY_H
#define KILN_IR_VERIFY_H

#include "ir/ir.h"

/* KILN_E_INTERNAL, naming the instruction and the rule that it breaks. */
kiln_status kiln_ir_verify(const kiln_ir *ir);

#endif

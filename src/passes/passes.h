/* The passes that every kernel goes through, whatever its front end and target. */
#ifndef KILN_PASSES_PASSES_H
#define KILN_PASSES_PASSES_H

#include "ir/ir.h"

/* Runs them in order, verifying after each. KILN_DUMP names those to print after: a list with
 * commas, in which "input" is the IR as it came and "all" is every one. */
kiln_status kiln_run_passes(kiln_ir *ir);

#endif

/* Passes from IR to IR, for any target. The IR is verified before the first and after each one
 * that changes it. KILN_DUMP names those to print after: a list with commas, in which "input" is
 * the IR as it came and "all" is every one. */
#ifndef KILN_PASSES_PASSES_H
#define KILN_PASSES_PASSES_H

#include "ir/ir.h"

/* Those that every kernel goes through. References into the IR do not survive them, apart from
 * those in its tables of parameters and axes. */
kiln_status kiln_run_passes(kiln_ir *ir);

/* Each pass leaves a failure in ir->status, and says whether it changed anything. */

/* Folds formulas again, and removes branches and loops whose outcome is known. */
bool kiln_pass_simplify(kiln_ir *ir);
/* Removes all that no effect depends on. */
bool kiln_pass_dce(kiln_ir *ir);

#endif

/* Passes from IR to IR, for any target. The IR is verified before the first and after each one
 * that changes it. KILN_DUMP names those to print after: a list with commas, in which "input" is
 * the IR as it came and "all" is every one. */
#ifndef KILN_PASSES_PASSES_H
#define KILN_PASSES_PASSES_H

#include "ir/ir.h"

/* Those that every kernel goes through. References into the IR do not survive them, apart from
 * those in its tables of parameters and axes. */
kiln_status kiln_run_passes(kiln_ir *ir);

/* Those that turn a user's pointer code into the forms that the lowerings are fast on. They also
 * settle which loads happen, so the interpreter runs what they leave. */
kiln_status kiln_run_tile_passes(kiln_ir *ir);

/* Each pass leaves a failure in ir->status, and says whether it changed anything. */

/* Folds formulas again, and removes branches and loops whose outcome is known. */
bool kiln_pass_simplify(kiln_ir *ir);
/* Removes all that no effect depends on. */
bool kiln_pass_dce(kiln_ir *ir);
/* Moves a load that a loop carries to where it is used. */
bool kiln_pass_carried_loads(kiln_ir *ir);
/* Turns variables that follow from a loop's counter into formulas of it. */
bool kiln_pass_induction(kiln_ir *ir);
/* Gives a count to a loop that starts by testing such a formula. */
bool kiln_pass_count_loops(kiln_ir *ir);
/* Leaves picks only on tiles that statements yield. */
bool kiln_pass_expand_picks(kiln_ir *ir);
/* Merges two axes where a pick renames one to the other. */
bool kiln_pass_merge_axes(kiln_ir *ir);
/* Turns masks that end a tile into the edges of its axes. */
bool kiln_pass_edges(kiln_ir *ir);

#endif

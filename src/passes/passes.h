/* Passes from IR to IR, for any target. The IR is verified before the first and after each one
 * that changes it. KILN_DUMP names those to print after: a list with commas, in which "input" is
 * the IR as it came and "all" is every one. */
#ifndef KILN_PASSES_PASSES_H
#define KILN_PASSES_PASSES_H

#include "ir/ir.h"

/* The passes for every kernel. They invalidate references into the IR, except those in its tables
 * of parameters and axes. */
kiln_status kiln_run_passes(kiln_ir *ir);

/* The passes that canonicalise a user's pointer code into the forms that the lowerings are fast on.
 * They can remove loads that would be out of bounds, so the interpreter runs their output too. */
kiln_status kiln_run_tile_passes(kiln_ir *ir);

/* Each pass leaves a failure in ir->status, and says whether it changed anything. */

/* Folds constants again, and removes branches and loops whose outcome is known. */
bool kiln_pass_simplify(kiln_ir *ir);
/* Removes all that no effect depends on. */
bool kiln_pass_dce(kiln_ir *ir);
/* Sinks a loop-carried load to its use. */
bool kiln_pass_carried_loads(kiln_ir *ir);
/* Turns induction variables into expressions of the loop's counter. */
bool kiln_pass_induction(kiln_ir *ir);
/* Gives a trip count to a loop that starts by testing such an expression. */
bool kiln_pass_count_loops(kiln_ir *ir);
/* Substitutes into lazy expressions, leaving a `reindex` only on tiles that statements yield. */
bool kiln_pass_expand_reindexes(kiln_ir *ir);
/* Merges two axes where a reindex renames one to the other. */
bool kiln_pass_merge_axes(kiln_ir *ir);
/* Turns masks such as `i < n` into the bounds of axes. */
bool kiln_pass_bounds(kiln_ir *ir);
/* Moves the reads of matrices down to their first use. */
bool kiln_pass_sink_reads(kiln_ir *ir);

/* Whether KILN_DUMP names this pass, of the IR or of the graph. */
bool kiln_dump_is_wanted(const char *name);

#endif

/* How a pass changes the IR: it copies what it wants into a new one, which then replaces the old.
 */
#ifndef KILN_PASSES_REWRITER_H
#define KILN_PASSES_REWRITER_H

#include "ir/ir.h"

typedef struct kiln_rewriter {
    kiln_ir *from, *to;
    kiln_ref *map;                /* the copy in `to` of each instruction of `from`, or 0 so far */
    const kiln_ref *replacements; /* in `from`, for its first `replaceable` instructions */
    kiln_ref replaceable;
} kiln_rewriter;

/* Copies the parameters, strings and hints. On failure it sets the status of `from`. */
bool kiln_rewrite_begin(kiln_rewriter *rewriter, kiln_ir *from);
/* The counterpart of `ref` in `to`. An expression that has none yet is copied, with its
 * operands. */
kiln_ref kiln_rewritten(kiln_rewriter *rewriter, kiln_ref ref);
kiln_axis_set kiln_rewritten_axes(kiln_rewriter *rewriter, kiln_axis_set axes);
/* The instruction with its operands rewritten, for the pass to amend and append. */
kiln_inst kiln_rewritten_inst(kiln_rewriter *rewriter, kiln_ref ref);
/* Copies and simplifies an instruction, unless it has a counterpart already. */
kiln_ref kiln_rewrite_copy(kiln_rewriter *rewriter, kiln_ref ref);
/* Replaces the old IR with the new one. Returns true, for a pass to return as "changed". */
bool kiln_rewrite_finish(kiln_rewriter *rewriter);

/* A whole pass in one call. `find` looks at the first `count` instructions, and may append
 * expressions. It fills in `replacements`, or edits the operands of statements and axes, which may
 * then refer to later instructions. If it returns true, the IR is copied with those changes,
 * operands first. */
bool kiln_rewrite_with(kiln_ir *ir,
                       bool (*find)(kiln_ir *, kiln_ref count, kiln_ref *replacements));

/* Appends the statements of `from`, a kernel that prints nothing. `arguments` stand for its
 * parameters, and `program_ids` for its place in its `grid`. */
void kiln_ir_inline(kiln_ir *to, const kiln_ir *from, const kiln_ref *arguments,
                    const kiln_ref program_ids[3], const int64_t grid[3]);

/* A zeroed table with an entry for each instruction, to free(). On failure it sets the status. */
void *kiln_table_for(kiln_ir *ir, size_t entry_bytes);

static inline bool kiln_is_statement(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_STATEMENT;
}

static inline bool kiln_assigns(const kiln_inst *inst) {
    return inst->op >= KILN_OP_WRITE && inst->op <= KILN_OP_DOT;
}

/* Whether a `break` or `continue` belongs to this loop. */
bool kiln_loop_has_jumps(const kiln_ir *ir, kiln_ref loop);

#endif

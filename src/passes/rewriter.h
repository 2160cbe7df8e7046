/* How a pass changes the IR: it copies what it wants into a new one, which then replaces the old.
 */
#ifndef KILN_PASSES_REWRITER_H
#define KILN_PASSES_REWRITER_H

#include "ir/ir.h"

typedef struct kiln_rewriter {
    kiln_ir *from, *to;
    kiln_ref *map; /* what stands in `to` for each instruction of `from`, or 0 so far */
    const kiln_ref *replacements; /* in `from`, for its first `replaceable` instructions */
    kiln_ref replaceable;
} kiln_rewriter;

/* Copies the parameters, strings and hints. On failure it sets the status of `from`. */
bool kiln_rewrite_begin(kiln_rewriter *rewriter, kiln_ir *from);
/* What stands for `ref`. A formula that has nothing yet is copied, with all that it needs. */
kiln_ref kiln_rewritten(kiln_rewriter *rewriter, kiln_ref ref);
kiln_axis_set kiln_rewritten_axes(kiln_rewriter *rewriter, kiln_axis_set axes);
/* The instruction with its operands rewritten, for the pass to amend and append. */
kiln_inst kiln_rewritten_inst(kiln_rewriter *rewriter, kiln_ref ref);
/* Copies an instruction, simplified if it is a formula, unless something stands for it already. */
kiln_ref kiln_rewrite_copy(kiln_rewriter *rewriter, kiln_ref ref);
/* Moves the new IR into the old one's place. Returns true, as a pass does that made a change. */
bool kiln_rewrite_finish(kiln_rewriter *rewriter);

/* A pass in one step. `find` looks at the first `count` instructions, and may append formulas. It
 * names what replaces a value, or gives a statement or an axis other operands, even later ones. If
 * it says that it did, the IR is copied with all that in order. */
bool kiln_rewrite_with(kiln_ir *ir,
                       bool (*find)(kiln_ir *, kiln_ref count, kiln_ref *replacements));

/* A zeroed table with an entry for each instruction, to free(). On failure it sets the status. */
void *kiln_table_for(kiln_ir *ir, size_t entry_bytes);

static inline bool kiln_is_statement(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_STATEMENT;
}

static inline bool kiln_assigns(const kiln_inst *inst) {
    return inst->op == KILN_OP_WRITE || inst->op == KILN_OP_REDUCE || inst->op == KILN_OP_DOT;
}

/* Whether a `break` or `continue` belongs to this loop. */
bool kiln_loop_has_jumps(const kiln_ir *ir, kiln_ref loop);

#endif

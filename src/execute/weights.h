/* What a capture makes from its weights, and makes again only when they change. */
#ifndef KILN_EXECUTE_WEIGHTS_H
#define KILN_EXECUTE_WEIGHTS_H

#include "execute/kept.h"
#include "graph/layout.h"
#include "graph/tensor.h"
#include "schedule/stages.h"

/* A tensor's elements in a layout, and the node whose value they are. It holds both. */
typedef struct kiln_packed {
    kiln_node *node;
    kiln_kept *kept;
} kiln_packed;

/* Brings `packed` up to date. If it `replaces`, the tensor lets go of its row-major memory, so that
 * its elements are not kept twice. */
kiln_status kiln_pack_tensor(kiln_tensor *tensor, const kiln_layout *layout, bool replaces,
                             kiln_packed *packed);
void kiln_packed_free(kiln_packed *packed);

/* The outputs of a setup. It also holds the inputs that they were made from, so that a write to a
 * weight goes to other memory, and is noticed. */
typedef struct kiln_folded {
    kiln_buffer **inputs; /* by slot; NULL until the setup has run */
    kiln_kept **outputs;
} kiln_folded;

/* Brings `folded` up to date with the inputs. */
kiln_status kiln_fold_weights(const kiln_stage *setup, kiln_buffer *const *inputs,
                              kiln_folded *folded);
void kiln_folded_free(const kiln_stage *setup, kiln_folded *folded);

/* The entry for memory with these contents, which may be another capture's. NULL on failure. */
kiln_kept *kiln_keep_contents(kiln_buffer *buffer);

#endif

/* What the parts of the pass choose_layouts share. */
#ifndef KILN_TRANSFORM_LAYOUTS_H
#define KILN_TRANSFORM_LAYOUTS_H

#include "graph/dag.h"

enum { NO_AXIS = -1, FEWEST_CHANNELS = 16 };

typedef struct kiln_preference {
    int last_axis;  /* or NO_AXIS */
    bool is_pinned; /* something other than a generated kernel uses its memory */
    bool is_product;
    bool is_half_factor;    /* of a product on tensor cores that TMA feeds */
    bool is_epilogue;       /* it can be made in the kernel of a product with weights, row-major */
    int permutation;        /* the view after such an epilogue that it follows elementwise, or 0 */
    bool follows_attention; /* elementwise */
    bool hides_channels;    /* they lie last, but are no axis of its shape */
} kiln_preference;

typedef struct kiln_chooser {
    kiln_dag *dag;
    kiln_preference *preferences;
} kiln_chooser;

/* layouts.c */

int64_t kiln_size_after(const kiln_operation *tensor, int axis);
/* The axis of a source that is this axis of the item, whole. */
int kiln_source_axis(const kiln_dag *dag, int item, int which, int axis);
/* The views that a contraction multiplies. If one alone is constant, it is the second. */
bool kiln_find_factors(const kiln_dag *dag, int sum, int factors[2]);
bool kiln_layout_is_free(const kiln_chooser *self, int item);
bool kiln_item_is_elementwise(const kiln_item *item);

/* layouts_weights.c. Both take a factor of the contraction `sum`, and axes of that. */

void kiln_pack_weights(kiln_chooser *self, int sum, int item, int output, int channel,
                       bool convolves);
void kiln_pack_grouped_weights(kiln_chooser *self, int sum, int view, int group, int output);

/* layouts_rows.c */

void kiln_pad_rows_for_tma(kiln_chooser *self);

#endif

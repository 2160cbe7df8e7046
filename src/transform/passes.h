/* The graph passes, in the order in which transform.c runs them. Each has a file of its name. */
#ifndef KILN_TRANSFORM_PASSES_H
#define KILN_TRANSFORM_PASSES_H

#include "transform/transform.h"

/* Complex tensors become pairs of floats, and an FFT becomes calls of its kernels. */
kiln_status kiln_lower_complex(kiln_transformed *graph);
/* A sum of a product, with any views in between, becomes a contraction. */
kiln_status kiln_raise_contractions(kiln_transformed *graph);
/* A contraction of a softmax becomes attention, which never stores the softmax. */
kiln_status kiln_raise_attention(kiln_transformed *graph);
/* On tensor cores, scalars that multiply queries or keys multiply the logits instead. */
kiln_status kiln_hoist_scales(kiln_transformed *graph);
/* Attention that is too wide for one kernel becomes its decomposition. */
kiln_status kiln_lower_attention(kiln_transformed *graph);
/* A product with quantised weights gets the precision that suits its device and its size. */
kiln_status kiln_quantized_products(kiln_transformed *graph);
/* A large contraction with KILN_PRECISION_SPLIT becomes several in bfloat16. */
kiln_status kiln_split_products(kiln_transformed *graph);
/* A contraction leaves out the work on an operand's zero padding. */
kiln_status kiln_skip_padding(kiln_transformed *graph);
/* Small groups with a long sum share a tensor core's tile. */
kiln_status kiln_merge_groups(kiln_transformed *graph);
/* The operands of products in mixed precision are cast to the half type. */
kiln_status kiln_mix_precision(kiln_transformed *graph);
/* A long running product of floats is rescaled, so that a GPU may take it in any order. */
kiln_status kiln_rescale_products(kiln_transformed *graph);
/* On a GPU, reductions and stacks with a last axis of a few elements get long rows. */
kiln_status kiln_widen_short_axes(kiln_transformed *graph);
/* Scatters that a device would be slow to do in order are sorted first, or made atomic. */
kiln_status kiln_lower_scatters(kiln_transformed *graph);
/* A sort becomes calls of its kernels. */
kiln_status kiln_lower_sorts(kiln_transformed *graph);

/* The rest only mark items. */

/* Cuts a loop that was run lazily into equal bands. */
kiln_status kiln_cut_loops(kiln_transformed *graph);

/* Marks what rests on weights alone, and which of that may be kept between replays. */
kiln_status kiln_fold_constants(kiln_transformed *graph);
/* Marks what may be stored in a half type, around products in mixed precision. */
kiln_status kiln_narrow_storage(kiln_transformed *graph);
/* Chooses the order in memory of weights, and of what passes between convolutions. */
kiln_status kiln_choose_layouts(kiln_transformed *graph);

/* The half type that a contraction or attention may round to, or KILN_NOT_NARROWED. */
kiln_dtype kiln_mixed_type(const kiln_dag *dag, int item);

#endif

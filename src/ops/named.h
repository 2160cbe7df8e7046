/* Operations that have a gradient rule of their own, in place of those of their primitives: to
 * break ties as PyTorch does, to avoid an overflow, or to store less. autodiff/rules.c has them. */
#ifndef KILN_OPS_NAMED_H
#define KILN_OPS_NAMED_H

#include "graph/tape.h"

/* With the sources, and then the attributes. */
typedef enum kiln_named_kind {
    KILN_NAMED_STOP = KILN_NODE_KINDS, /* x */
    KILN_NAMED_RELU,                   /* x */
    KILN_NAMED_CLIP,                   /* x, and two constant bounds */
    KILN_NAMED_ELU,                    /* x; alpha. These six take a double. */
    KILN_NAMED_SIGMOID,
    KILN_NAMED_SILU,
    KILN_NAMED_SOFTPLUS,
    KILN_NAMED_GELU,
    KILN_NAMED_GELU_TANH,
    KILN_NAMED_LOGADDEXP,   /* a, b */
    KILN_NAMED_REMAINDER,   /* a, b */
    KILN_NAMED_DEVIATION,   /* the variance, of which it is the root */
    KILN_NAMED_MAX_POOL,    /* the windows, their taps' numbers, and that of the first maximum */
    KILN_NAMED_SOFTMAX,     /* x; the axes, as an int64_t */
    KILN_NAMED_LOG_SOFTMAX, /* the same */
    KILN_NAMED_SUM_EXP,     /* x and a constant shift, for sum(exp(x - shift)) */
    KILN_NAMED_NORM,        /* see kiln_norm_source; the axes */
    KILN_NAMED_ATTENTION,   /* see kiln_attention_source; a kiln_named_attention */
    KILN_NAMED_PART,        /* a sharded tensor; the member */
    KILN_NAMED_PARTS,       /* one for each member */

    KILN_NAMED_SINGULAR_NORM,    /* matrices, and the norm's gradient there */
    KILN_NAMED_SINGULAR_VECTORS, /* the matrices; it is that gradient, and has none itself */

    /* The transforms record these. */
    KILN_NAMED_INPUT,      /* x */
    KILN_NAMED_CUSTOM,     /* a marker with the arguments; its outputs follow it */
    KILN_NAMED_OUTPUT,     /* x; the position of that marker */
    KILN_NAMED_CHECKPOINT, /* a marker; the position of the first entry to recompute */
    KILN_NAMED_END
} kiln_named_kind;

/* All have the rank and the type of x. The mean, the weight and the bias are optional. */
typedef enum kiln_norm_source {
    KILN_NORM_X,
    KILN_NORM_WEIGHT,
    KILN_NORM_BIAS,
    KILN_NORM_MEAN,
    KILN_NORM_SCALE, /* one over the deviation */
    KILN_NORM_SOURCES
} kiln_norm_source;

/* All are [..., heads of the keys, group, rows, columns]. The mask and the lengths are optional. */
typedef enum kiln_attention_source {
    KILN_ATTENTION_RESULT, /* as its primitives made it */
    KILN_ATTENTION_Q,
    KILN_ATTENTION_K,
    KILN_ATTENTION_V,
    KILN_ATTENTION_MASK,
    KILN_ATTENTION_LENGTHS,
    KILN_ATTENTION_LOG_SUM_EXP
} kiln_attention_source;

typedef struct kiln_named_attention {
    kiln_attention_options options;
    double scale;
} kiln_named_attention;

/* Names `value`, which has just been made from the sources, and gives it. */
#define KILN_NAMED(kind, value, ...)                                                               \
    kiln_record((kiln_entry){kind, KILN_OP_NOP, value, (kiln_tensor *[]){__VA_ARGS__},             \
                             KILN_COUNT_(__VA_ARGS__)})
/* The same, with the attributes that `pointer` points at. */
#define KILN_NAMED_WITH(kind, pointer, value, ...)                                                 \
    kiln_record((kiln_entry){kind, KILN_OP_NOP, value, (kiln_tensor *[]){__VA_ARGS__},             \
                             KILN_COUNT_(__VA_ARGS__), pointer, sizeof *(pointer)})

/* `x`, through which no gradient flows. */
static inline kiln_tensor *kiln_stopped(kiln_tensor *x) {
    return kiln_entry_of(x) ? KILN_NAMED(KILN_NAMED_STOP, kiln_distinct(x), x) : x;
}

/* sharding.c. Each is the transpose of the other. */

kiln_tensor *kiln_part_of(kiln_tensor *x, int member);
/* A tensor that is cut as `like` is, from a part for each member; if that is replicated, their sum.
 */
kiln_tensor *kiln_of_parts(const kiln_tensor *like, kiln_tensor *const *parts);

#endif

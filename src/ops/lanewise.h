/* What all elementwise operations share: bringing operands to one device, shape and type. */
#ifndef KILN_OPS_LANEWISE_H
#define KILN_OPS_LANEWISE_H

#include "ops/promotion.h"

/* How an operation gets the type it works in from the promoted type of its operands. */
typedef enum kiln_type_rule {
    KILN_RULE_ANY,
    KILN_RULE_NO_BOOL,  /* bool is refused */
    KILN_RULE_NUMBERS,  /* bool becomes int8 */
    KILN_RULE_BITS,     /* floats are refused */
    KILN_RULE_INTEGERS, /* both of the last two */
    KILN_RULE_FLOATS,   /* integers become the float that holds them */
    KILN_RULE_QUOTIENT, /* integers become float64 */
    KILN_RULE_TRUTH,    /* everything becomes bool */
    KILN_RULE_REAL = 8  /* with any of those: complex numbers are refused */
} kiln_type_rule;

/* The device and shape of a result. */
typedef struct kiln_extent {
    kiln_device *device;
    kiln_shape shape;
} kiln_extent;

kiln_status kiln_common_extent(const char *operation, kiln_tensor *const *operands, int count,
                               kiln_extent *extent);

/* The type to compute in, for a result of `dtype`. A float8 is too coarse to hold a scalar such as
 * a scale, so beside one it is float32. */
kiln_dtype kiln_compute_type(kiln_dtype dtype, kiln_tensor *const *operands, int count);

/* Replaces the operands with ones that kiln_graph_map() accepts, or all with NULL on failure. Gives
 * the type of the result, which may be narrower than theirs. */
kiln_dtype kiln_align_operands(const char *operation, kiln_type_rule rule, kiln_tensor **operands,
                               int count);

#endif

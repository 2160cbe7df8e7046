/* Any real number as a key of the IR's `sort`, and back, such that the sort is stable. */
#ifndef KILN_IR_SORT_KEYS_H
#define KILN_IR_SORT_KEYS_H

#include "ir/ir.h"

static inline kiln_dtype kiln_key_type(kiln_dtype dtype) {
    return kiln_dtype_size(dtype) == 8 ? KILN_I64 : KILN_I32;
}

/* It is even, and less than the 2^22 codes above the NaN of float32. */
enum { KILN_MOST_KEY_LANES = (1 << 22) - (1 << 14) };

typedef struct kiln_key_format {
    kiln_dtype dtype;  /* of the values */
    kiln_ref reversal; /* in kiln_key_type(): 0 to ascend, or -1 to descend */
} kiln_key_format;

/* Equal values have equal keys, with one exception. The two zeros of a float differ, so theirs are
 * in the order of `lane`, an i32 below KILN_MOST_KEY_LANES. With a lane of 0 (none), the sign of a
 * zero is lost.
 */
kiln_ref kiln_encode_key(kiln_ir *ir, kiln_key_format format, kiln_ref value, kiln_ref lane);
kiln_ref kiln_decode_key(kiln_ir *ir, kiln_key_format format, kiln_ref key);

/* The i64 key of a value of up to 32 bits, followed by an i32 position that is not negative. */
kiln_ref kiln_encode_pair(kiln_ir *ir, kiln_key_format format, kiln_ref value, kiln_ref position);
kiln_ref kiln_decode_value(kiln_ir *ir, kiln_key_format format, kiln_ref pair);
kiln_ref kiln_decode_position(kiln_ir *ir, kiln_ref pair);

#endif

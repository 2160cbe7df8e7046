/* Reading the fields of quantised weights, as graph/encoding.h lays them out. */
#ifndef KILN_KERNELGEN_EMIT_WEIGHTS_H
#define KILN_KERNELGEN_EMIT_WEIGHTS_H

#include "kernelgen/emitter.h"

/* The number `value * unit`, where the value is below `count`. Both are powers of two. */
typedef struct kiln_digit {
    kiln_ref value;
    int64_t unit, count;
} kiln_digit;

/* The sum of three parts that have no bit in common, and so divide apart. One with no value is 0.
 */
typedef struct kiln_position {
    kiln_digit lanes, tile;
    int64_t offset;
} kiln_position;

/* Words that are loaded before they are needed, and kept in variables. */
typedef struct kiln_early_words {
    int count;
    kiln_ref loads[32], values[32];
} kiln_early_words;

/* One block of each of some rows, and a column within it. */
typedef struct kiln_block_reader {
    kiln_ir *ir;
    const kiln_encoding *encoding;
    kiln_block_layout layout;
    kiln_ref buffer, mask;
    kiln_ref first; /* the index of the block's first word */
    kiln_position column;
    kiln_early_words *early; /* if not NULL, each word is found there, or else added */
} kiln_block_reader;

/* At the row `16 * panel + row`, and the column `start + column`. The start is a multiple of the
 * block. */
kiln_block_reader kiln_open_block(kiln_emitter *e, const kiln_term *weights, kiln_ref panel,
                                  kiln_ref row, kiln_ref start, kiln_position column);
/* The levels of the four weights from the column, as the bytes of a u32. */
kiln_ref kiln_read_levels(const kiln_block_reader *reader);
/* These are float32, and for the column's group. */
kiln_ref kiln_read_scale(const kiln_block_reader *reader);
/* What is added to a level times the scale. Only where kiln_has_offsets(). */
kiln_ref kiln_read_offset(const kiln_block_reader *reader);

/* The value of a DEQUANTIZE term. */
kiln_ref kiln_emit_weight(kiln_emitter *e, const kiln_term *term);

#endif

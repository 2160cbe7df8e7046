/* The instructions with which a `dot` multiplies, and the block of accumulators that it keeps in
 * registers: BLIS's MR by NR. The lowering and the cost model both ask here. */
#ifndef KILN_CODEGEN_CPU_REGISTER_TILE_H
#define KILN_CODEGEN_CPU_REGISTER_TILE_H

#include "base/target.h"

enum { KILN_MOST_REGISTER_ROWS = 8, KILN_MOST_REGISTER_VECTORS = 4 };
/* With more columns than this, a strided operand on the left repays packing. */
enum { KILN_MOST_COLUMNS_IN_PLACE = 64 };
/* An AMX register has this many rows, each of which is one vector. */
enum { KILN_AMX_ROWS = 16 };

/* Narrow operands are packed in 32-bit words, each a group that is consecutive along K, and one
 * instruction adds the dot product of two groups to an accumulator. */
typedef struct kiln_grouping {
    int size;               /* 1 if the operands are converted to the type of the sums */
    kiln_dtype left, right; /* the types that they are converted to */
    const char *name;       /* of the prelude's multiply_add, or of the AMX instruction */
    /* The instruction needs the left bytes in the other signedness, so their top bits are flipped.
     * Each column's sums then start from minus what a row of flipped zeros adds. */
    bool flips;
    bool is_amx;
} kiln_grouping;

/* For a tile with this many multiplications. */
kiln_grouping kiln_grouping_for(const kiln_target *target, kiln_dtype sums, kiln_dtype left,
                                kiln_dtype right, int64_t points);

/* The elements of K that one instruction takes. */
static inline int kiln_k_grain(const kiln_grouping *group) {
    return group->size * (group->is_amx ? KILN_AMX_ROWS : 1);
}

typedef struct kiln_register_tile {
    int rows, vectors;
    double cycles; /* for the whole tile, per element of K */
} kiln_register_tile;

/* The fastest for a tile of `rows` rows, each `vectors` wide. */
kiln_register_tile kiln_register_tile_for(const kiln_target *target, const kiln_grouping *group,
                                          int64_t rows, int64_t vectors);

enum { KILN_LONGEST_STRIP = 16 };

/* The rows in each of the equal strips that a sliding window keeps in registers. `rows` is 0 if
 * it is known only at run time. */
int kiln_strip_length(const kiln_target *target, int64_t taps, int64_t rows);

#endif

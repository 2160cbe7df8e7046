/* The block of accumulators that a `dot` keeps in vector registers: BLIS's MR by NR. */
#ifndef KILN_CODEGEN_CPU_REGISTER_TILE_H
#define KILN_CODEGEN_CPU_REGISTER_TILE_H

#include "base/target.h"

enum { KILN_MOST_REGISTER_ROWS = 8, KILN_MOST_REGISTER_VECTORS = 4 };
/* With more columns than this, a strided operand on the left repays packing. */
enum { KILN_MOST_COLUMNS_IN_PLACE = 64 };

typedef struct kiln_register_tile {
    int rows, vectors;
    double cycles; /* for the whole tile, per step along K */
} kiln_register_tile;

/* The fastest for a tile of `rows` rows, each `vectors` wide. */
kiln_register_tile kiln_register_tile_for(const kiln_target *target, int64_t rows, int64_t vectors);

#endif

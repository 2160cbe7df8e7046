/* Loads and stores of tiles that the copy engine (TMA) can make.
 *
 * The engine knows an array only by a tensor map, which is fixed at launch, while a kernel may put
 * a tile and its edges anywhere. So a map describes just a window of the tile's size and pitch,
 * with two more axes that slide it over the buffer. The kernel slides the window's far corner to
 * that of the live lanes: dead lanes then lie outside it, are read as zero and are not written.
 *
 * The engine faults if a map's own address is not mapped, even where all that lies there is outside
 * the box. So a map starts at its buffer, and a window that starts before that is reached by
 * sliding it round all 2^64 addresses. */
#ifndef KILN_CODEGEN_GPU_WINDOW_H
#define KILN_CODEGEN_GPU_WINDOW_H

#include "codegen/gpu/lowering.h"

enum { KILN_WINDOW_RANK = 4 };

typedef struct kiln_gpu_window {
    kiln_ref buffer;
    /* Formulas of the parameters, in elements. The window is wider than the tile by `slack`, since
     * it slides by 16 bytes and an edge need not be a multiple of that. */
    kiln_ref pitch, slack;
    kiln_ref coordinates[KILN_WINDOW_RANK]; /* of the tile's first element */
    kiln_tensor_map map;                    /* all that does not depend on the launch */
} kiln_gpu_window;

/* Whether a uniform formula rests on nothing that a statement yields, loop counters apart. */
bool kiln_gpu_is_foreseeable(const kiln_ir *ir, kiln_ref formula);
/* False unless `access` is a load or store that can go to or from the swizzled tile. */
bool kiln_gpu_find_window(kiln_ir *ir, kiln_ref access, const gpu_shared_tile *tile,
                          kiln_gpu_window *window);
kiln_status kiln_gpu_map_window(const kiln_ir *ir, const kiln_gpu_window *window,
                                const uint64_t *words, kiln_tensor_map *map);

#endif

/* Tile loads and stores through TMA.
 *
 * TMA addresses an array through a tensor map, which is fixed at launch, while a kernel computes a
 * tile's position and bounds at run time. So our map describes only a window with the tile's size
 * and pitch, and has two more axes, with strides of 16 and 2^34 bytes, that slide it over the
 * buffer. The kernel aligns the window's far corner with that of the live lanes. Dead lanes then
 * lie outside the map, so TMA reads them as zero and does not write them.
 *
 * TMA faults if a map's base address is unmapped, even if the box never touches it. So a map starts
 * at its buffer, and a window that starts before that is reached by wrapping around 2^64. */
#ifndef KILN_CODEGEN_GPU_WINDOW_H
#define KILN_CODEGEN_GPU_WINDOW_H

#include "codegen/gpu/lowering.h"

enum { KILN_WINDOW_RANK = 4 };

typedef struct kiln_gpu_window {
    kiln_ref buffer;
    /* The map's sizes, and its strides in elements, as i64 expressions of the parameters. */
    kiln_ref sizes[KILN_WINDOW_RANK], strides[KILN_WINDOW_RANK];
    kiln_ref coordinates[KILN_WINDOW_RANK]; /* of the tile's first element */
    kiln_ref taps[2];                       /* of an image: added to each pixel's position */
    kiln_tensor_map map;                    /* all that does not depend on the launch */
} kiln_gpu_window;

/* Whether an expression is uniform and uses no statement but loop counters, so that the producer
 * warp can evaluate it ahead of the consumers. */
bool kiln_gpu_is_known_ahead(const kiln_ir *ir, kiln_ref expression);
/* False unless `access` is a load or store that can go to or from the tile, which is swizzled or
 * has one axis. */
bool kiln_gpu_find_window(kiln_ir *ir, kiln_ref access, const gpu_shared_tile *tile,
                          kiln_gpu_window *window);
/* image.c: the same for a load of one tap of a convolution, whose rows are pixels. `live` has
 * the number of live lanes along each axis, or 0 if all are. The window has its buffer and box. */
bool kiln_gpu_find_image(kiln_ir *ir, kiln_ref load, const gpu_shared_tile *tile,
                         const kiln_ref live[2], kiln_gpu_window *window);
kiln_status kiln_gpu_map_window(const kiln_ir *ir, const kiln_gpu_window *window,
                                const uint64_t *words, kiln_tensor_map *map);

#endif

/* The tile of lines that one instance of an FFT kernel transforms: how its lanes are numbered, and
 * how its elements lie in memory. */
#ifndef KILN_ALGORITHMS_FFT_TILE_H
#define KILN_ALGORITHMS_FFT_TILE_H

#include "algorithms/butterflies.h"
#include "algorithms/call.h"

typedef struct kiln_fft_tile {
    kiln_ir *ir;
    kiln_dtype real;    /* f32 or f64 */
    kiln_dtype element; /* of buffers: `real`, or on a GPU u64 for a whole pair of f32 */
    bool is_gpu;
    int64_t lines;
    kiln_ref live_lines; /* those of them that the tensor has */
} kiln_fft_tile;

/* Lines of complex numbers. Strides count elements of the buffer. */
typedef struct kiln_fft_place {
    kiln_ref buffer, base, line_stride, stride;
    int64_t imaginary; /* its distance from the real part */
    int64_t pad_every; /* if not 0, a gap follows so many positions, against bank conflicts */
    bool is_tensor;    /* it has only the live lines */
    bool is_columns;   /* neighbouring lines are closer than neighbouring positions */
    kiln_ref length;   /* if not 0, the positions from here on read as zeros, and are not written */
} kiln_fft_place;

/* A lane for each of `count` positions of each line. */
typedef struct kiln_fft_lanes {
    kiln_ref line, position;
} kiln_fft_lanes;

/* On a GPU, neighbouring threads are neighbours in `place`. */
kiln_fft_lanes kiln_fft_spread(const kiln_fft_tile *tile, int64_t count,
                               const kiln_fft_place *place);
/* Scratch memory for lines of `length`, with room for gaps after every `pad_every` positions. */
kiln_fft_place kiln_fft_scratch(const kiln_fft_tile *tile, int64_t length, int64_t pad_every);

/* At `position + offset`. In a place with gaps, the offset does not carry into them. */
kiln_ir_complex kiln_fft_load(const kiln_fft_tile *tile, const kiln_fft_place *from,
                              kiln_fft_lanes at, int64_t offset);
void kiln_fft_store(const kiln_fft_tile *tile, const kiln_fft_place *to, kiln_fft_lanes at,
                    int64_t offset, kiln_ir_complex value);
/* Copies rows between the tensor and scratch memory, where vectors or threads run across the lines.
 */
void kiln_fft_transpose(const kiln_fft_tile *tile, const kiln_fft_place *to,
                        const kiln_fft_place *from, int64_t length);

#endif

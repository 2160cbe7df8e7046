/* The values of formulas at single lanes, and their ways through registers and memory. */
#ifndef KILN_CODEGEN_GPU_VALUES_H
#define KILN_CODEGEN_GPU_VALUES_H

#include "codegen/gpu/emitter.h"

/* A lane number: base + offset. */
typedef struct kiln_lane {
    const char *base; /* differs between threads; NULL for 0 */
    int offset;
    int reach;        /* the most that `base` can be, or -1 if that is unknown */
    int run;          /* divides `base`, and the thread wants this many aligned lanes at once */
    const char *live; /* under a `pick`: whether the lane that picks this one is live */
} kiln_lane;

/* Where a formula is worked out. {0} suits a uniform one. */
typedef struct kiln_point {
    kiln_lane lanes[KILN_MAX_AXES];
    /* To look ahead: the counter of `loop` is `step`, and loads happen only if `guard`. */
    kiln_ref loop;
    const char *step, *guard;
} kiln_point;

/* points.c */

kiln_lane kiln_gpu_lane(kiln_gpu *gpu, const kiln_spread *spread, int slot);
/* Sets the lanes of the layout's axes. */
void kiln_gpu_place(kiln_gpu *gpu, const kiln_layout *layout, int slot, kiln_point *point);
/* The slot in which this thread holds the point, or -1. */
int kiln_gpu_slot_at(kiln_gpu *gpu, const kiln_layout *layout, const kiln_point *point);
/* Whether the point is within the sizes and edges of `axes`. */
const char *kiln_gpu_live(kiln_gpu *gpu, kiln_axis_set axes, const kiln_point *point);
/* Whether this thread is the first of those that hold the same lanes. */
const char *kiln_gpu_leads(kiln_gpu *gpu, const kiln_layout *layout);
/* What tells the value of `ref` at this point from all others. */
kiln_hash kiln_gpu_key(const kiln_gpu *gpu, kiln_ref ref, const kiln_point *point);

/* formulas.c */

const char *kiln_gpu_evaluate(kiln_gpu *gpu, kiln_ref ref, const kiln_point *point);
const char *kiln_gpu_uniform(kiln_gpu *gpu, kiln_ref ref);
/* Lists loads that `ref` uses at its own lanes, in order, and gives their number. */
int kiln_gpu_find_loads(const kiln_gpu *gpu, kiln_ref ref, kiln_ref *loads, int capacity);
/* Issues those loads for the slots from `first` up to `end`. */
void kiln_gpu_load_ahead(kiln_gpu *gpu, kiln_ref ref, const kiln_layout *layout, int first, int end,
                         kiln_point *point);
/* Works out every slot, with loads ahead of arithmetic. kiln_gpu_evaluate() then recalls them. */
void kiln_gpu_evaluate_tile(kiln_gpu *gpu, kiln_ref ref, const kiln_layout *layout,
                            kiln_point *point);

/* scalars.c */

static inline const char *kiln_gpu_type(kiln_dtype type) { return kiln_dtype_short_name(type); }
const char *kiln_gpu_literal(kiln_gpu *gpu, kiln_dtype type, kiln_bits bits);
const char *kiln_gpu_cast(kiln_gpu *gpu, kiln_dtype to, kiln_dtype from, const char *value);
/* Any elementwise op. `from` is the type of the last operand. */
const char *kiln_gpu_apply(kiln_gpu *gpu, kiln_op op, kiln_dtype type, kiln_dtype from,
                           const char *const *operands);
const char *kiln_gpu_select(kiln_gpu *gpu, kiln_dtype type, const char *condition,
                            const char *value, const char *otherwise);
/* A vector is 1 to 16 bytes of consecutive elements. In registers it is u32, u32x2 or u32x4. */
const char *kiln_gpu_vector_type(int bytes);
const char *kiln_gpu_stored_type(int bytes);
const char *kiln_gpu_pack(kiln_gpu *gpu, kiln_dtype type, const char *const *values, int lanes);
const char *kiln_gpu_unpack(kiln_gpu *gpu, kiln_dtype type, const char *vector, int lanes,
                            int lane);

/* shared.c */

/* Sets the pitch and size of a tile whose type, axes, extents and swizzle are set. */
void kiln_gpu_measure_tile(kiln_shared_tile *tile, int padding_bytes);
/* The byte offset of the point's element. */
const char *kiln_gpu_shared_offset(kiln_gpu *gpu, const kiln_shared_tile *tile,
                                   const kiln_point *point);
const char *kiln_gpu_read_shared(kiln_gpu *gpu, const kiln_shared_tile *tile,
                                 const kiln_point *point);
/* Whether the point is inside the tile. */
const char *kiln_gpu_within(kiln_gpu *gpu, const kiln_shared_tile *tile, const kiln_point *point);
/* Writes the value at every slot, with zeros for the dead lanes of `zeroed`. No barriers. */
void kiln_gpu_write_shared(kiln_gpu *gpu, const kiln_shared_tile *tile, kiln_ref ref,
                           const kiln_layout *layout, kiln_axis_set zeroed, kiln_point *point);
/* Makes a shared copy of `ref`, contiguous along `axis`, for any thread to read until `until`. */
void kiln_gpu_share(kiln_gpu *gpu, kiln_ref ref, const kiln_layout *layout, int axis,
                    int padding_bytes, kiln_ref until);

/* access.c */

/* The pointer that a load, fetch, store or atomic uses at the point, and whether it does. */
const char *kiln_gpu_address(kiln_gpu *gpu, kiln_ref access, const kiln_point *point);
const char *kiln_gpu_accesses(kiln_gpu *gpu, kiln_ref access, const kiln_point *point);
/* kiln_vector_lanes(), remembered, up to a whole vector. */
int kiln_gpu_vector_lanes(kiln_gpu *gpu, kiln_ref access, int axis);
/* The element that a load or fetch gives. */
const char *kiln_gpu_load(kiln_gpu *gpu, kiln_ref access, const kiln_point *point);

#endif

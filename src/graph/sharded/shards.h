/* Tensors on a mesh. Such a tensor has no node, but an ordinary tensor for each member that is
 * here. The primitives hand it to their counterparts below, so every operation that is built on
 * them works.
 *
 * Every process must take the same path, so all that decides one is the same in each. Like the
 * primitives, these pass NULL on, and their results belong to the current scope. */
#ifndef KILN_GRAPH_SHARDED_SHARDS_H
#define KILN_GRAPH_SHARDED_SHARDS_H

#include "graph/tensor.h"
#include "runtime/mesh.h"

enum { KILN_REPLICATED = -1 };

/* Member i holds the elements from bounds[i] up to bounds[i + 1] along the axis. */
typedef struct kiln_cut {
    int axis;
    int64_t bounds[KILN_MAX_SHARDS + 1];
} kiln_cut;

typedef struct kiln_shards {
    kiln_cut cut;
    _Atomic uint32_t repeats; /* as kiln_repeats(), until it is written to */
    kiln_tensor *parts[KILN_MAX_SHARDS];
} kiln_shards;

extern const kiln_cut kiln_replicated;

#define KILN_EACH_MEMBER(i, mesh)                                                                  \
    for (int(i) = 0; (i) < (mesh)->count; (i)++)                                                   \
        if ((mesh)->members[i])

/* shards.c */

/* Retains the parts, which nothing else may write to. */
kiln_tensor *kiln_assemble(kiln_device *mesh, const kiln_shape *shape, const kiln_cut *cut,
                           kiln_tensor *const *parts, uint32_t repeats);
bool kiln_same_cut(const kiln_mesh *mesh, const kiln_cut *a, const kiln_cut *b);
kiln_shape kiln_part_shape(const kiln_shape *whole, const kiln_cut *cut, int member);
/* The tensors with each sharded one replaced by its parts, in a list for free(). */
kiln_tensor **kiln_list_parts(kiln_tensor *const *tensors, size_t count, size_t *part_count);
static inline bool kiln_any_sharded(kiln_tensor *const *tensors, size_t count) {
    while (count > 0 && !(tensors[count - 1] && tensors[count - 1]->shards)) count--;
    return count > 0;
}

/* collectives.c */

/* `x`, from any device or mesh, in this arrangement. It may be `x` itself. */
kiln_tensor *kiln_recut(kiln_tensor *x, kiln_device *mesh, const kiln_cut *cut);
/* The whole of a sharded tensor, on an ordinary device. */
kiln_tensor *kiln_gathered(kiln_tensor *x, kiln_device *device);
/* The members' partial results, of one shape, folded in a fixed order and replicated. */
kiln_tensor *kiln_all_reduce(kiln_op op, kiln_device *mesh, kiln_tensor *const *partials);

/* primitives.c: at least one operand is sharded. */

kiln_tensor *kiln_sharded_alias(kiln_tensor *x);
kiln_tensor *kiln_sharded_map(kiln_op op, kiln_dtype dtype, kiln_tensor *const *operands);
kiln_tensor *kiln_sharded_view(kiln_tensor *x, const kiln_view *view);
kiln_tensor *kiln_sharded_reshape(kiln_tensor *x, const kiln_shape *shape);
kiln_tensor *kiln_sharded_pad(kiln_tensor *x, const kiln_shape *shape, const int64_t *before,
                              const int64_t *after, kiln_bits fill);
kiln_tensor *kiln_sharded_concat(kiln_tensor *const *parts, size_t count, int axis,
                                 const kiln_shape *shape);
kiln_tensor *kiln_sharded_update(kiln_tensor *base, const kiln_view *view, kiln_tensor *value);
kiln_tensor *kiln_sharded_reduce(kiln_op op, kiln_tensor *x, uint32_t axes,
                                 kiln_precision precision, const kiln_shape *shape);
kiln_tensor *kiln_sharded_scan(kiln_op op, kiln_tensor *x, int axis);
kiln_tensor *kiln_sharded_gather(kiln_tensor *x, kiln_tensor *rows, const kiln_shape *shape);
kiln_tensor *kiln_sharded_last_writer(kiln_tensor *rows, int64_t length);
kiln_status kiln_sharded_rebind(kiln_tensor *target, kiln_tensor *value);

#endif

/* Tensors on a mesh, which are composite: each member that is in this process holds one part.
 *
 * Every process must take the same path, so all that decides one is the same in each. Like the
 * primitives, these pass NULL on, and their results belong to the current scope. */
#ifndef KILN_SHARDING_SHARDS_H
#define KILN_SHARDING_SHARDS_H

#include "graph/composite.h"
#include "runtime/collective.h"

typedef struct kiln_mesh {
    int count;
    kiln_device *members[KILN_MAX_SHARDS]; /* NULL for those of other processes */
    kiln_device *home;                     /* the first that is here */
    const kiln_world *world;               /* if the members are its ranks */
} kiln_mesh;

#define KILN_EACH_MEMBER(i, mesh)                                                                  \
    for (int(i) = 0; (i) < (mesh)->count; (i)++)                                                   \
        if ((mesh)->members[i])

/* rules.c: the delegate of every mesh. */
extern const kiln_delegate kiln_sharding;

/* shards.c */

/* Retains the parts, which nothing else may write to. */
kiln_tensor *kiln_assemble(kiln_device *mesh, const kiln_shape *shape,
                           const kiln_partition *partition, kiln_tensor *const *parts,
                           uint32_t repeats);
/* `x` in equal parts along the axis, or replicated, once every rank has asked for the same. */
kiln_tensor *kiln_shard_evenly(kiln_tensor *x, kiln_device *mesh, int axis);
kiln_partition kiln_even_partition(const kiln_mesh *mesh, const kiln_shape *shape, int axis);
/* Fails on every rank unless all give the same arguments. */
kiln_status kiln_agree_on_sharding(const kiln_mesh *mesh, kiln_dtype dtype, const kiln_shape *shape,
                                   int axis);

/* collectives.c */

/* `x`, from any device or mesh, with this partition. It may be `x` itself. */
kiln_tensor *kiln_reshard(kiln_tensor *x, kiln_device *mesh, const kiln_partition *partition);
/* The whole of a sharded tensor, on an ordinary device. */
kiln_tensor *kiln_gathered(kiln_tensor *x, kiln_device *device);
/* The members' partial results, of one shape, reduced in a fixed order and replicated. */
kiln_tensor *kiln_all_reduce(kiln_op op, kiln_device *mesh, kiln_tensor *const *partials);

/* partial_sums.c */

/* While it is set, a sum along the partition stays a share on each member. Whoever sets it
 * completes all such tensors before anything but a primitive sees them. */
extern _Thread_local bool kiln_defers_sums;

static inline bool kiln_is_partial(const kiln_tensor *x) {
    return x && x->composite && x->composite->is_partial;
}
/* Marks a new replicated tensor as the sum of its parts. */
kiln_tensor *kiln_as_partial(kiln_tensor *x);
/* `x` as a partial sum. If it is none yet, the first member has it all. */
kiln_tensor *kiln_first_share(kiln_tensor *x, kiln_device *mesh);
/* Makes the partial ones among them replicated, in place, with as few all-reduces as may be. */
kiln_status kiln_complete_sums(kiln_tensor *const *tensors, size_t count);
/* Applies the rule to a primitive that has `partial` among its sources. */
kiln_tensor *kiln_apply_to_partials(const kiln_primitive *primitive, const kiln_tensor *partial,
                                    kiln_tensor *(*rule)(const kiln_primitive *));

#endif

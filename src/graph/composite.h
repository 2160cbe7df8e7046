/* Composite tensors, which have no node of their own: each is a list of ordinary tensors, its
 * parts. One lives on a device that has a delegate, and the delegate builds every primitive that
 * involves it. So each operation that is written in primitives works on them too. */
#ifndef KILN_GRAPH_COMPOSITE_H
#define KILN_GRAPH_COMPOSITE_H

#include <kiln/sharding.h>

#include "base/error.h"
#include "graph/tensor.h"

enum { KILN_REPLICATED = -1 };

/* Part i holds the elements from bounds[i] up to bounds[i + 1] along the axis. */
typedef struct kiln_partition {
    int axis; /* or KILN_REPLICATED, where every part is the whole */
    int64_t bounds[KILN_MAX_SHARDS + 1];
} kiln_partition;

extern const kiln_partition kiln_replicated;

typedef struct kiln_composite {
    int count;
    kiln_partition partition;
    _Atomic uint32_t repeats;            /* as kiln_repeats(), until it is written to */
    kiln_tensor *parts[KILN_MAX_SHARDS]; /* NULL for those of other processes */
    bool is_partial; /* it is the sum of its parts. Only a backward pass has such: see shards.h. */
    _Atomic uint64_t serial; /* tells values apart, as a node's address does */
} kiln_composite;

uint64_t kiln_new_serial(void);

#define KILN_EACH_PART(i, composite)                                                               \
    for (int(i) = 0; (i) < (composite)->count; (i)++)                                              \
        if ((composite)->parts[i])

/* Like the primitives, these pass NULL on, and their results belong to the current scope. */
typedef struct kiln_delegate {
    kiln_tensor *(*apply)(const kiln_primitive *);
    kiln_status (*rebind)(kiln_tensor *target, kiln_tensor *value);
    /* The whole tensor on another device, where either of the two has the delegate. */
    kiln_tensor *(*move)(kiln_tensor *, kiln_device *);
} kiln_delegate;

/* Retains the parts, which nothing else may write to. */
kiln_tensor *kiln_composite_tensor(kiln_device *device, const kiln_shape *shape,
                                   const kiln_composite *composite);
/* Its `repeats`, unless a replay of this thread's capture may find other values in it. */
uint32_t kiln_composite_repeats(const kiln_tensor *x);
/* Another name for the same values. */
kiln_tensor *kiln_composite_alias(kiln_tensor *x);
/* The whole tensor, on the device of its first part. */
kiln_tensor *kiln_composite_whole(kiln_tensor *x);

bool kiln_same_partition(int count, const kiln_partition *a, const kiln_partition *b);
kiln_shape kiln_part_shape(const kiln_shape *whole, const kiln_partition *partition, int part);
/* The tensors with each composite one replaced by its parts, in a list for free(). */
kiln_tensor **kiln_list_parts(kiln_tensor *const *tensors, size_t count, size_t *part_count);

static inline bool kiln_any_composite(kiln_tensor *const *tensors, size_t count) {
    while (count > 0 && !(tensors[count - 1] && tensors[count - 1]->composite)) count--;
    return count > 0;
}

#endif

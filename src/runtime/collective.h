/* Collectives between the processes of a distributed job. */
#ifndef KILN_RUNTIME_COLLECTIVE_H
#define KILN_RUNTIME_COLLECTIVE_H

#include <kiln/sharding.h>

#include "runtime/buffer.h"

typedef enum kiln_collective_kind {
    KILN_ALL_SUM,    /* of float32 or float64 */
    KILN_ALL_GATHER, /* every rank gets what each sends, in their order */
    KILN_ALL_TO_ALL  /* it sends a piece to each, and gets a piece from each */
} kiln_collective_kind;

/* Its size is a multiple of 8 bytes, so that it fits a graph node's attributes. */
typedef struct kiln_collective {
    kiln_collective_kind kind;
    kiln_dtype dtype;
    char description[200]; /* which must be the same on every rank */
    int64_t bytes[];       /* to each rank, and then from each */
} kiln_collective;

static inline size_t kiln_collective_size(int ranks) {
    return sizeof(kiln_collective) + 2 * (size_t)ranks * sizeof(int64_t);
}

/* The processes of a distributed job. */
typedef struct kiln_world {
    int rank, size;
    kiln_device *device; /* this rank's */
    /* Fails, on every rank, unless all give the same text. */
    kiln_status (*agree)(const char *description);
    kiln_status (*run)(const kiln_collective *, kiln_buffer *to, kiln_buffer *from);
} kiln_world;

/* NULL until kiln_distributed_init() sets it. It never changes after that. */
extern const kiln_world *_Atomic kiln_the_world;

#endif

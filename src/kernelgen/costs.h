/* The constants of the cost models, for each family of targets. No result depends on them. */
#ifndef KILN_KERNELGEN_COSTS_H
#define KILN_KERNELGEN_COSTS_H

#include "base/target.h"

/* In the cycles of one core. */
typedef struct kiln_cpu_costs {
    double instance, kernel;  /* to start one */
    double call, panel_call;  /* of a product's micro-kernel: on panels that it packs, and on packed
                                 weights */
    double memory_bytes;      /* a cycle, from beyond the second-level cache */
    int64_t last_cache_bytes; /* a larger result is stored around the caches */
} kiln_cpu_costs;

/* In the cycles of one multiprocessor. */
typedef struct kiln_gpu_costs {
    double latency; /* of a load from memory */
    double kernel;  /* from the end of one kernel to the first results of the next */
    double memory_bytes, cache_bytes; /* a cycle */
    /* Multiply-adds a cycle: on tensor cores, and without them. */
    struct {
        double wgmma, mma, tf32, f32, f64;
    } rates;
    double
        mma_reading; /* what it costs to read operands for tensor cores, against using them once */
    double largest_blocks; /* how much slower its compiler is with 128 sums in a thread */
    int groups_in_shared;  /* how many of the largest work groups fit a multiprocessor's shared
                              memory */
    int resident_threads;
} kiln_gpu_costs;

const kiln_cpu_costs *kiln_cpu_costs_of(const kiln_target *target);
const kiln_gpu_costs *kiln_gpu_costs_of(const kiln_target *target);

#endif

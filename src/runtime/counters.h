/* Adding to the process-wide counters. */
#ifndef KILN_RUNTIME_COUNTERS_H
#define KILN_RUNTIME_COUNTERS_H

#include <kiln/device.h>

#include <stdatomic.h>

enum { KILN_COUNTER_COUNT = KILN_COUNTER_COLLECTIVES + 1 };

extern _Atomic uint64_t kiln_counters[KILN_COUNTER_COUNT];
/* Set while this thread runs the tuner's trials, whose work is neither counted nor reported. */
extern _Thread_local bool kiln_in_trial;

static inline void kiln_count(kiln_counter counter, uint64_t amount) {
    if (kiln_in_trial && counter != KILN_COUNTER_COMPILES) return;
    atomic_fetch_add_explicit(&kiln_counters[counter], amount, memory_order_relaxed);
}

#endif

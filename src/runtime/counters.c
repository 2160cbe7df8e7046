/* The process-wide counters. */
#include "runtime/counters.h"

_Atomic uint64_t kiln_counters[KILN_COUNTER_COUNT];
_Thread_local bool kiln_in_trial;

uint64_t kiln_counter_value(kiln_counter counter) {
    return (unsigned)counter < KILN_COUNTER_COUNT ? kiln_counters[counter] : 0;
}

void kiln_reset_counters(void) {
    for (int i = 0; i < KILN_COUNTER_COUNT; i++) kiln_counters[i] = 0;
}

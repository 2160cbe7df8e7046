/* Attention: a product, a softmax of it and a second product become one kernel, which never stores
 * the scores. It is found among expressions, so it does not matter how the three were written. */
#ifndef KILN_SCHEDULE_ATTENTION_H
#define KILN_SCHEDULE_ATTENTION_H

#include "kernelgen/attention.h"
#include "schedule/fusion.h"

/* Gives each such job an attention, and drops the two jobs that it replaces. */
kiln_status kiln_find_attention(const kiln_snapshot *snapshot, kiln_fusion *fusion);
void kiln_attention_free(kiln_attention *attention);

#endif

/* A device's idle memory, kept because page faults and driver calls cost more than many kernels.
 * A device runs its work in order, so memory can be reused while queued work still refers to it. */
#ifndef KILN_RUNTIME_POOL_H
#define KILN_RUNTIME_POOL_H

#include "runtime/buffer.h"

typedef struct kiln_pool kiln_pool;

/* A pool that has never been used can be released with free(). */
kiln_pool *kiln_pool_create(kiln_device *device);
/* A buffer with only its device and address set. */
kiln_buffer *kiln_pool_take(kiln_pool *pool, size_t bytes);
void kiln_pool_return(kiln_pool *pool, kiln_buffer *buffer);

#endif

/* What the emulator's files share. One launch runs at a time, one block after another, and each of
 * a block's threads is a fiber. Asynchronous work finishes as late as it may. */
#ifndef KILN_EMULATOR_EMULATOR_H
#define KILN_EMULATOR_EMULATOR_H

#include "hardware.h"

#include "drivers/cuda/api.h"

#include <stdbool.h>

enum { MAX_THREADS = 1024, WARP = 32, WARP_GROUP = 128, SHARED_BYTES = 232448 };
#define DEVICE_BYTES ((size_t)4 << 30)

/* threads.c */

typedef void (*kernel_call)(void **params);

/* NULL, or what went wrong. */
const char *run_grid(kernel_call call, const cu_kernel_node *node);
bool is_on_thread_stack(const void *address);
/* Blocks this thread while the word holds `value`. */
void wait_while(const unsigned *word, unsigned value, const char *what);
/* A rendezvous of this thread's warp or warp group. The last to arrive runs `operation` on all of
 * their `operands`, which are listed by lane. */
void meet(int size, void (*operation)(void *const *operands), void *operands, const char *what);

/* memory.c */

void *allocate_device_memory(size_t bytes);
bool free_device_memory(void *address);
bool is_device_memory(const void *address, size_t bytes);
void reset_shared_memory(size_t bytes);
void check_shared(int offset, int bytes, int alignment, bool writes);
/* Asynchronous work holds shared memory from its start (+1) to the wait for it (-1). */
void hold_for_writing(int offset, int bytes, int change);
void hold_for_reading(int offset, int bytes, int change);
/* Counts these bytes as stored by the running thread, which must fence before wgmma reads them. */
void note_store(int offset, int bytes);

static inline int swizzled(int offset, int row_bytes) {
    return offset ^ (offset >> 7 & (row_bytes / 16 - 1)) << 4;
}

/* copies.c */

/* What the emulator keeps in a cu_tensor_map. */
typedef struct box_map {
    char *address;
    uint64_t strides[5];
    uint32_t last[5]; /* each size, less one */
    uint16_t box[5];
    uint8_t rank, element_bytes, swizzle_bytes;
    bool rounds;
    int16_t steps[2], lower[2], upper[2]; /* of an image, or else 0 */
} box_map;

void reset_copies(void);
/* Lets the oldest box arrive. False if none is under way. */
bool finish_box_load(void);
void check_copies_done(void);

/* matrices.c */

void reset_products(void);

#endif

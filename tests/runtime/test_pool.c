/* A device's pool of memory. */
#include "support/check.h"

#include "runtime/buffer.h"

enum { COUNT = 24, BYTES = 9 << 18 };

static void mark_ends(kiln_buffer *buffer, int number) {
    KILN_CHECK(buffer);
    KILN_CHECK_OK(kiln_buffer_write(buffer, 0, &number, sizeof number));
    KILN_CHECK_OK(kiln_buffer_write(buffer, BYTES - sizeof number, &number, sizeof number));
}

/* On CUDA, blocks of this size share allocations. One that another library has seen is not kept. */
KILN_DEVICE_TEST(a_block_outlives_its_neighbours, device) {
    kiln_buffer *buffers[COUNT];
    for (int i = 0; i < COUNT; i++) mark_ends(buffers[i] = kiln_buffer_create(device, BYTES), i);
    for (int i = 0; i < COUNT; i++) {
        if (i % 5 == 0) continue;
        buffers[i]->shared = i % 2;
        kiln_buffer_release(buffers[i]);
        mark_ends(buffers[i] = kiln_buffer_create(device, BYTES), i);
    }
    for (int i = 0; i < COUNT; i++) {
        int ends[2];
        KILN_CHECK_OK(kiln_buffer_read(buffers[i], 0, ends, sizeof *ends));
        KILN_CHECK_OK(kiln_buffer_read(buffers[i], BYTES - sizeof *ends, ends + 1, sizeof *ends));
        KILN_CHECK_BYTES(ends, ((int[]){i, i}), sizeof ends);
        buffers[i]->shared = true;
        kiln_buffer_release(buffers[i]);
    }
}

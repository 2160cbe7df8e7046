/* Packing blocks into panels, on the host's threads and a few megabytes at a time. */
#include "ops/block_formats.h"

#include "base/error.h"
#include "base/machine.h"
#include "base/threads.h"
#include "graph/quantized.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 8 << 20 };

typedef struct packing {
    const kiln_encoding *encoding;
    kiln_block_layout layout;
    const kiln_block_source *source;
    int64_t rows, length, row_words;
    int64_t first_panel; /* of the chunk in hand, which goes to `words` */
    uint32_t *words;
    atomic_bool has_failed;
} packing;

/* One plane of each of some blocks. Inlined for each width, so that its inner loop unrolls. */
static inline void pack_plane(uint32_t *to, const uint8_t *from, int blocks, int block_words,
                              kiln_plane plane, int width) {
    uint32_t mask = 0x01010101u * ((1u << width) - 1);
    for (to += plane.first_word * KILN_PANEL_ROWS; blocks-- > 0;
         to += block_words * KILN_PANEL_ROWS)
        for (int i = 0; i < plane.words; i++) {
            uint32_t word = 0, quad;
            for (int shift = 0; shift < 8; shift += width, from += sizeof quad) {
                memcpy(&quad, from, sizeof quad);
                word |= (width == 8 ? quad : quad >> plane.low_bit & mask) << shift;
            }
            to[i * KILN_PANEL_ROWS] = word;
        }
}

static void pack_fields(const kiln_block_layout *layout, const kiln_block_fields *all, int blocks,
                        uint32_t *to) {
    const uint8_t *fields[] = {all->scales, all->factors, all->zeros, all->codes};
    for (int which = 0; which < KILN_FIELD_COUNT; which++)
        for (int i = 0; i < layout->fields[which].plane_count; i++) {
            kiln_plane plane = layout->fields[which].planes[i];
            switch (plane.width) {
            case 1: pack_plane(to, fields[which], blocks, layout->words, plane, 1); break;
            case 2: pack_plane(to, fields[which], blocks, layout->words, plane, 2); break;
            case 4: pack_plane(to, fields[which], blocks, layout->words, plane, 4); break;
            default: pack_plane(to, fields[which], blocks, layout->words, plane, 8); break;
            }
        }
}

/* The rows that pad the last panel are zeros. */
static bool pack_row(const packing *self, int64_t row, uint32_t *to) {
    static const kiln_block_fields zeros;
    int shift = __builtin_ctz(self->encoding->block);
    for (int64_t column = 0; column < self->length; column += KILN_LARGEST_BLOCK) {
        kiln_block_fields fields = zeros;
        int count = (int)kiln_least(KILN_LARGEST_BLOCK, self->length - column);
        if (row < self->rows && !self->source->fill(self->source, row, column, count, &fields))
            return false;
        int blocks = ((count - 1) >> shift) + 1;
        pack_fields(&self->layout, &fields, blocks, to);
        to += blocks * self->layout.words * KILN_PANEL_ROWS;
    }
    return true;
}

static void pack_panels(void *context, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    packing *self = context;
    for (int64_t panel = first; panel < end; panel++)
        for (int lane = 0; lane < KILN_PANEL_ROWS; lane++)
            if (!pack_row(self, (self->first_panel + panel) * KILN_PANEL_ROWS + lane,
                          self->words + panel * self->row_words * KILN_PANEL_ROWS + lane))
                self->has_failed = true;
}

/* Straight into the buffer if that is the host's memory, and otherwise by way of `staging`. */
static kiln_status pack_chunk(packing *self, kiln_block_source *source, int64_t panels,
                              kiln_buffer *buffer, uint32_t *staging) {
    size_t panel_bytes = (size_t)self->row_words * KILN_PANEL_ROWS * sizeof(uint32_t);
    size_t offset = (size_t)self->first_panel * panel_bytes;
    int64_t first = self->first_panel * KILN_PANEL_ROWS;
    KILN_TRY(kiln_check_interrupt());
    if (source->open_rows)
        KILN_TRY(source->open_rows(source, first,
                                   kiln_least(panels * KILN_PANEL_ROWS, self->rows - first)));
    self->words = staging ? staging : (uint32_t *)(buffer->address + offset);
    KILN_TRY(kiln_parallel(pack_panels, self, panels, 0));
    if (self->has_failed)
        return kiln_fail(KILN_E_OVERFLOW,
                         "quantize: a weight is not finite, or is too large for %s",
                         self->encoding->name);
    return staging ? kiln_buffer_write(buffer, offset, staging, (size_t)panels * panel_bytes)
                   : KILN_OK;
}

kiln_tensor *kiln_pack_blocks(kiln_device *device, const kiln_encoding *encoding,
                              const kiln_shape *shape, kiln_block_source *source) {
    int64_t length = shape->dims[shape->rank - 1];
    packing self = {encoding, kiln_block_layout_of(encoding),
                    source,   kiln_shape_size(shape) / length,
                    length,   kiln_row_words(encoding, length)};
    int64_t panels = kiln_divide_up(self.rows, KILN_PANEL_ROWS);
    int64_t chunk =
        kiln_most(CHUNK_BYTES / KILN_PANEL_ROWS / source->row_bytes, kiln_thread_count());
    size_t panel_bytes = (size_t)self.row_words * KILN_PANEL_ROWS * sizeof(uint32_t);
    kiln_buffer *buffer = kiln_buffer_create(device, (size_t)panels * panel_bytes);
    if (!buffer) return NULL;
    uint32_t *staging = NULL;
    kiln_status status = KILN_OK;
    if (!device->driver->host_memory &&
        !(staging = kiln_allocate((size_t)kiln_least(chunk, panels), panel_bytes)))
        status = KILN_E_NOMEM;
    for (; self.first_panel < panels && status == KILN_OK; self.first_panel += chunk)
        status = pack_chunk(&self, source, kiln_least(chunk, panels - self.first_panel), buffer,
                            staging);
    free(staging);
    kiln_tensor *words = kiln_graph_buffer(status == KILN_OK ? buffer : NULL, KILN_U32,
                                           &KILN_SHAPE(panels, self.row_words, KILN_PANEL_ROWS));
    kiln_buffer_release(buffer);
    return kiln_graph_dequantize(words, encoding, shape);
}

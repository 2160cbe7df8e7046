/* Making quantised tensors: from a file's blocks, from groups of codes, and from float weights. */
#include "graph/quantized.h"
#include "ops/block_formats.h"
#include "ops/creation.h"
#include "sharding/shards.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const group_formats[] = {[2] = "uint2", [4] = "uint4", [8] = "uint8"};

const char *kiln_tensor_quantization(const kiln_tensor *tensor) {
    if (tensor && tensor->composite) KILN_EACH_PART(i, tensor->composite) {
            if (kiln_tensor_size(tensor->composite->parts[i]))
                return kiln_tensor_quantization(tensor->composite->parts[i]);
        }
    if (!tensor || !tensor->packing) return NULL;
    kiln_encoding encoding = {0};
    kiln_graph_lock();
    if (tensor->node->packing)
        encoding = *kiln_encoding_of(&kiln_dequantize_node(tensor->node)->operation);
    kiln_graph_unlock();
    const kiln_block_format *format = kiln_find_block_format(encoding.name);
    return format ? format->about.name : group_formats[encoding.bits];
}

static const kiln_block_format *find_format(const char *operation, const char *name,
                                            bool quantizes) {
    const kiln_block_format *format = kiln_find_block_format(name);
    if (format && (format->quantize || !quantizes)) return format;
    kiln_text known = {0};
    for (size_t i = 0; kiln_quantization_at(i); i++)
        if (!quantizes || kiln_find_block_format(kiln_quantization_at(i)->name)->quantize)
            kiln_text_printf(&known, "%s%s", known.length ? ", " : "",
                             kiln_quantization_at(i)->name);
    kiln_fail(KILN_E_ARGUMENT, "%s: the format is one of %s, not '%.200s'", operation,
              kiln_text_chars(&known), name ? name : "");
    kiln_text_free(&known);
    return NULL;
}

static kiln_status check_shape(const char *operation, const kiln_device *device, const char *name,
                               int block_size, const kiln_shape *shape) {
    KILN_TRY(kiln_check_new_tensor(operation, device, &(kiln_dtype){KILN_F32}, KILN_F32, shape));
    if (!shape->rank) return kiln_fail(KILN_E_SHAPE, "%s: needs at least one axis", operation);
    if (shape->dims[shape->rank - 1] % block_size == 0) return KILN_OK;
    return kiln_fail(KILN_E_SHAPE,
                     "%s: %s has blocks of %d along the last axis, which do not fit the shape %s",
                     operation, name, block_size, kiln_shape_text(shape).chars);
}

/* On a mesh, each member gets all of it. */
static kiln_tensor *pack_on(kiln_device *device, kiln_encoding encoding, const char *name,
                            const kiln_shape *shape, kiln_block_source *source) {
    if (!kiln_shape_size(shape)) return kiln_graph_constant(device, KILN_F32, shape, 0);
    (void)snprintf(encoding.name, sizeof encoding.name, "%s", name);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *packed =
        kiln_pack_blocks(device->mesh ? device->mesh->home : device, &encoding, shape, source);
    return kiln_finish(scope, device->mesh ? kiln_graph_to(packed, device) : packed);
}

/* Rows of a file's blocks, or of floats that are to be rounded to such blocks. */
typedef struct row_source {
    kiln_block_source source;
    const kiln_block_format *format;
    kiln_byte_source read;
    void *context;
    kiln_dtype dtype; /* of the floats, or KILN_AUTO */
    const uint8_t *rows;
    int64_t first_row;
} row_source;

static kiln_status open_rows(kiln_block_source *source, int64_t first, int64_t count) {
    row_source *self = (row_source *)source;
    self->first_row = first;
    self->rows = self->read(self->context, (size_t)(first * source->row_bytes),
                            (size_t)(count * source->row_bytes));
    return self->rows ? KILN_OK : kiln_earlier_failure();
}

static void widen_halves(kiln_dtype dtype, const uint16_t *halves, int count, float *floats) {
    for (int i = 0; i < count; i++) {
        uint32_t half = halves[i], is_special = (half & 0x7c00) == 0x7c00;
        uint32_t bits = dtype == KILN_BF16 ? half << 16
                                           : (half & 0x8000) << 16 | (half & 0x7fff) << 13 |
                                                 (is_special ? 0x7f800000 : 0);
        memcpy(&floats[i], &bits, sizeof bits);
        floats[i] *= dtype == KILN_BF16 ? 1 : 0x1p112f;
    }
}

static bool fill_from_rows(const kiln_block_source *source, int64_t row, int64_t column, int count,
                           kiln_block_fields *block) {
    const row_source *self = (const row_source *)source;
    const kiln_block_format *format = self->format;
    const uint8_t *from = self->rows + (row - self->first_row) * source->row_bytes;
    int size = format->about.block_size;
    kiln_block_part to = {block->scales, block->factors, block->codes};
    if (self->dtype == KILN_AUTO)
        from += (column >> __builtin_ctz(size)) * format->about.block_bytes;
    for (; count > 0; count -= size, column += size) {
        float weights[KILN_LARGEST_BLOCK];
        if (self->dtype == KILN_AUTO) {
            format->unpack(from, &to);
            from += format->about.block_bytes;
        } else {
            if (self->dtype == KILN_F32)
                memcpy(weights, from + column * sizeof(float), (size_t)size * sizeof(float));
            else
                widen_halves(self->dtype, (const uint16_t *)from + column, size, weights);
            if (!format->quantize(weights, &to)) return false;
        }
        to.codes += size;
        to.scales += sizeof(uint16_t) << format->encoding.has_biases;
    }
    return true;
}

static int64_t row_bytes_of(const kiln_block_format *format, const kiln_shape *shape) {
    return shape->dims[shape->rank - 1] / format->about.block_size * format->about.block_bytes;
}

static kiln_tensor *from_rows(kiln_device *device, const kiln_shape *shape, row_source rows) {
    const kiln_block_format *format = rows.format;
    rows.source =
        (kiln_block_source){open_rows, fill_from_rows,
                            rows.dtype == KILN_AUTO ? row_bytes_of(format, shape)
                                                    : shape->dims[shape->rank - 1] *
                                                          (int64_t)kiln_dtype_size(rows.dtype)};
    return pack_on(device, format->encoding, format->about.name, shape, &rows.source);
}

static const void *read_memory(void *data, size_t offset, size_t bytes) {
    (void)bytes;
    return (const char *)data + offset;
}

kiln_tensor *kiln_from_blocks(kiln_device *device, const char *name, kiln_shape shape,
                              const void *data, size_t bytes) {
    const char *operation = "from_blocks";
    const kiln_block_format *format = device ? find_format(operation, name, false) : NULL;
    if (!format ||
        check_shape(operation, device, format->about.name, format->about.block_size, &shape))
        return NULL;
    int64_t needed = kiln_shape_size(&shape) / format->about.block_size * format->about.block_bytes;
    if (bytes != (size_t)needed)
        return KILN_REFUSE(KILN_E_SHAPE, "from_blocks: %s of %s takes %" PRId64 " bytes, not %zu",
                           kiln_shape_text(&shape).chars, format->about.name, needed, bytes);
    if (bytes && !data) return KILN_REFUSE(KILN_E_ARGUMENT, "from_blocks: the data is NULL");
    return from_rows(device, &shape,
                     (row_source){{0}, format, read_memory, (void *)data, KILN_AUTO});
}

kiln_tensor *kiln_from_source(kiln_device *device, const char *type, kiln_shape shape,
                              kiln_byte_source source, void *context) {
    if (!device) return NULL;
    if (!source) return KILN_REFUSE(KILN_E_ARGUMENT, "from_source: the source is NULL");
    const kiln_block_format *format = kiln_find_block_format(type);
    kiln_dtype dtype;
    if (!format)
        return kiln_dtype_parse(type, &dtype)
                   ? NULL
                   : kiln_from_chunks(device, dtype, &shape, source, context);
    if (check_shape("from_source", device, format->about.name, format->about.block_size, &shape))
        return NULL;
    return from_rows(device, &shape, (row_source){{0}, format, source, context, KILN_AUTO});
}

/* A device's buffer, as the host reads it. */
typedef struct download {
    kiln_buffer *buffer;
    char *copy;
    size_t capacity;
} download;

static const void *read_buffer(void *context, size_t offset, size_t bytes) {
    download *self = context;
    if (self->buffer->device->driver->host_memory) return (char *)self->buffer->address + offset;
    bool is_read = KILN_RESERVE(self->copy, self->capacity, bytes) &&
                   kiln_buffer_read(self->buffer, offset, self->copy, bytes) == KILN_OK;
    return is_read ? self->copy : NULL;
}

static kiln_tensor *quantize(kiln_tensor *weights, const kiln_block_format *format) {
    if (!kiln_dtype_is_half(weights->dtype)) weights = kiln_cast(weights, KILN_F32);
    download floats = {kiln_tensor_memory(weights, false)};
    if (!floats.buffer) return NULL;
    kiln_tensor *packed =
        from_rows(floats.buffer->device, &weights->shape,
                  (row_source){{0}, format, read_buffer, &floats, weights->dtype});
    kiln_buffer_release(floats.buffer);
    free(floats.copy);
    if (!packed || !weights->composite) return packed;
    return kiln_shard_evenly(packed, weights->device, weights->composite->partition.axis);
}

kiln_tensor *kiln_quantize(kiln_tensor *weights, const char *name) {
    if (kiln_check_tensor("quantize", weights)) return NULL;
    const kiln_block_format *format = find_format("quantize", name, true);
    if (!format || check_shape("quantize", weights->device, format->about.name,
                               format->about.block_size, &weights->shape))
        return NULL;
    if (!kiln_dtype_is_float(weights->dtype))
        return KILN_REFUSE(KILN_E_TYPE, "quantize: the weights must be floats, not %s",
                           kiln_dtype_name(weights->dtype));
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, quantize(weights, format));
}

typedef struct group_source {
    kiln_block_source source;
    const kiln_groups *groups;
    int64_t count; /* of a row's groups */
} group_source;

static bool fill_from_groups(const kiln_block_source *source, int64_t row, int64_t column,
                             int count, kiln_block_fields *block) {
    const group_source *self = (const group_source *)source;
    const kiln_groups *all = self->groups;
    int bits = all->bits, groups = (int)kiln_divide_up(count, all->group_size);
    int64_t first = column / all->group_size;
    size_t scale_bytes = kiln_dtype_size(all->scale_type);
    kiln_unpack_bits(block->codes, groups * all->group_size,
                     (const uint8_t *)all->codes + row * source->row_bytes + column * bits / 8,
                     bits, 1, 0);
    memcpy(block->scales,
           (const char *)all->scales + (size_t)(row * self->count + first) * scale_bytes,
           (size_t)groups * scale_bytes);
    for (int i = 0; all->zero_points && i < groups; i++) {
        int64_t bit = row * kiln_round_up(self->count * bits, 8) + (first + i) * bits;
        block->zeros[i] =
            ((const uint8_t *)all->zero_points)[bit / 8] >> bit % 8 & ((1 << bits) - 1);
    }
    return true;
}

static kiln_status check_part(const char *part, const void *data, size_t bytes, int64_t needed) {
    if (bytes != (size_t)needed)
        return kiln_fail(KILN_E_SHAPE, "from_groups: the %s take %" PRId64 " bytes, not %zu", part,
                         needed, bytes);
    return data || !bytes ? KILN_OK
                          : kiln_fail(KILN_E_ARGUMENT, "from_groups: the %s are NULL", part);
}

static kiln_status check_groups(const kiln_groups *all) {
    int size = all ? all->group_size : 0;
    if (!all || (all->bits != 2 && all->bits != 4 && all->bits != 8))
        return kiln_fail(KILN_E_ARGUMENT, "from_groups: a code has 2, 4 or 8 bits, not %d",
                         all ? all->bits : 0);
    if (size < 16 || size > KILN_LARGEST_BLOCK || size & (size - 1))
        return kiln_fail(KILN_E_ARGUMENT,
                         "from_groups: the group size is a power of two from 16 to 256, not %d",
                         size);
    if (all->scale_type != KILN_F32 && !kiln_dtype_is_half(all->scale_type))
        return kiln_fail(KILN_E_TYPE,
                         "from_groups: the scales are float32, float16 or bfloat16, not %s",
                         kiln_dtype_name(all->scale_type));
    return KILN_OK;
}

kiln_tensor *kiln_from_groups(kiln_device *device, kiln_shape shape, const kiln_groups *all) {
    if (check_shape("from_groups", device, "", 1, &shape) || check_groups(all)) return NULL;
    int64_t rows = kiln_size_along(&shape, kiln_axis_range(0, shape.rank - 1));
    int64_t count = kiln_divide_up(shape.dims[shape.rank - 1], all->group_size);
    group_source source = {
        {NULL, fill_from_groups, count * all->group_size * all->bits / 8}, all, count};
    if (check_part("scales", all->scales, all->scale_bytes,
                   rows * count * (int64_t)kiln_dtype_size(all->scale_type)) ||
        check_part("codes", all->codes, all->code_bytes, rows * source.source.row_bytes) ||
        (all->zero_points && check_part("zero points", all->zero_points, all->zero_point_bytes,
                                        rows * kiln_divide_up(count * all->bits, 8))))
        return NULL;
    /* Four groups fill a word with their zero points. */
    kiln_encoding encoding = {.block = (int32_t)kiln_least(4 * all->group_size, KILN_LARGEST_BLOCK),
                              all->bits,
                              all->group_size,
                              all->zero_points ? 0 : 1 << (all->bits - 1),
                              all->zero_points != NULL,
                              all->scale_type};
    return pack_on(device, encoding, group_formats[all->bits], &shape, &source.source);
}

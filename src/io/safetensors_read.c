/* Reading a safetensors file: its header at once, and each tensor on request. */
#include "io/checkpoint.h"
#include "io/formats.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The format demands that the tensors cover the data exactly, so a file can hide nothing. */
static kiln_status check_offsets(kiln_safetensors_header *header, int64_t data_bytes) {
    qsort(header->tensors, header->count, sizeof *header->tensors, kiln_compare_tensor_offsets);
    int64_t covered = 0;
    for (size_t i = 0; i < header->count; i++) {
        const kiln_stored_tensor *tensor = &header->tensors[i];
        if (tensor->begin != covered)
            return kiln_fail(KILN_E_FORMAT, "tensor '%.200s' %s", tensor->entry.name,
                             tensor->begin < covered ? "overlaps another" : "follows a gap");
        covered = tensor->end;
    }
    if (covered == data_bytes) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT,
                     "%s: its tensors need %" PRId64 " bytes, but %" PRId64 " are there",
                     covered > data_bytes ? "cut off" : "too long", covered, data_bytes);
}

bool kiln_safetensors_recognize(const unsigned char *start, size_t count) {
    if (count <= KILN_SAFETENSORS_LENGTH_BYTES) return false;
    /* Text, such as "void f(){", has neither of these bytes where the length would be. */
    bool is_binary = memchr(start, 0, KILN_SAFETENSORS_LENGTH_BYTES) ||
                     memchr(start, 0xff, KILN_SAFETENSORS_LENGTH_BYTES);
    unsigned char first = start[KILN_SAFETENSORS_LENGTH_BYTES];
    if (first == '{') return is_binary;
    return first && strchr(" \t\r\n", first) && !start[6] && !start[7];
}

static kiln_status read_header(kiln_input_file *file, kiln_safetensors_header *header) {
    unsigned char start[KILN_SAFETENSORS_LENGTH_BYTES];
    KILN_TRY(kiln_input_fill(file, start, sizeof start, "the header"));
    uint64_t length = kiln_io_little_endian(start, KILN_SAFETENSORS_LENGTH_BYTES);
    if (length > KILN_SAFETENSORS_MOST_HEADER_BYTES)
        return kiln_fail(KILN_E_LIMIT, "the header claims %" PRIu64 " bytes; the limit is %d",
                         length, KILN_SAFETENSORS_MOST_HEADER_BYTES);
    char *json = (char *)kiln_input_take(file, length, "the header");
    if (!json) return kiln_earlier_failure();
    kiln_status status = kiln_safetensors_parse(json, length, header);
    free(json);
    return status == KILN_OK ? check_offsets(header, file->size - file->position) : status;
}

kiln_status kiln_safetensors_open(kiln_checkpoint *checkpoint) {
    const kiln_safetensors_header *header = &checkpoint->header;
    KILN_TRY(read_header(checkpoint->files, &checkpoint->header));
    size_t count = header->metadata_count;
    kiln_string *strings = kiln_arena_zeroed(&checkpoint->arena, count, sizeof *strings);
    checkpoint->values = kiln_arena_zeroed(&checkpoint->arena, count, sizeof *checkpoint->values);
    if (!strings || !checkpoint->values) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) {
        const kiln_metadata *pair = &header->metadata[i];
        strings[i] = (kiln_string){pair->value, strlen(pair->value)};
        checkpoint->values[i] =
            (kiln_metadata_value){pair->key, .count = 1, KILN_AUTO, .strings = &strings[i]};
    }
    checkpoint->value_count = count;
    return KILN_OK;
}

kiln_tensor *kiln_safetensors_load(const kiln_checkpoint *checkpoint,
                                   const kiln_stored_tensor *stored, kiln_device *device, int axis,
                                   int64_t start, int64_t length) {
    kiln_shape shape = stored->entry.shape;
    size_t rows = 1, inner = kiln_dtype_size(stored->entry.dtype),
           whole = shape.rank ? (size_t)shape.dims[axis] : 1;
    for (int i = 0; i < shape.rank; i++)
        if (i != axis) *(i < axis ? &rows : &inner) *= (size_t)shape.dims[i];
    if (shape.rank) shape.dims[axis] = length;
    size_t run = inner * (size_t)length;
    char *data = kiln_allocate(rows, run);
    kiln_status status = data ? KILN_OK : KILN_E_NOMEM;
    for (size_t row = 0; row < rows && run && status == KILN_OK; row++) {
        kiln_input_file file =
            *checkpoint->files; /* a position of its own, as threads may share it */
        file.position += stored->begin + (row * whole + (size_t)start) * inner;
        status = kiln_input_fill(&file, data + row * run, run, "the tensor");
    }
    kiln_tensor *tensor = status == KILN_OK
                              ? kiln_from_data(device, stored->entry.dtype, shape, data, rows * run)
                              : NULL;
    free(data);
    return tensor;
}

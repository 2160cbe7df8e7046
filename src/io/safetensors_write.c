/* Saving safetensors, with only one tensor at a time in host memory. */
#include "io/safetensors.h"

#include <stdlib.h>
#include <string.h>

enum { WIDEST_ELEMENT = 8 };

typedef struct layout {
    kiln_stored_tensor *stored;
    kiln_tensor **tensors;
    size_t count;
} layout;

/* Wider types go first, which leaves every tensor aligned without a gap. */
static kiln_status lay_out(layout *out, const char *const *names, kiln_tensor *const *tensors,
                           size_t count) {
    out->stored = kiln_allocate(count, sizeof *out->stored);
    out->tensors = kiln_allocate(count, sizeof(kiln_tensor *));
    if (!out->stored || !out->tensors) return KILN_E_NOMEM;
    int64_t offset = 0;
    for (size_t unit = kiln_dtype_size(KILN_C128); unit > 0; unit /= 2)
        for (size_t i = 0; i < count; i++) {
            kiln_dtype dtype = kiln_tensor_dtype(tensors[i]);
            if (kiln_dtype_size(dtype) != unit) continue;
            kiln_stored_tensor *stored = &out->stored[out->count];
            out->tensors[out->count++] = tensors[i];
            stored->entry = (kiln_checkpoint_entry){names[i], dtype, kiln_tensor_shape(tensors[i])};
            stored->begin = offset;
            int64_t bytes = kiln_io_extent(&stored->entry.shape, unit);
            if (bytes < 0 || __builtin_add_overflow(offset, bytes, &offset))
                return kiln_fail(KILN_E_LIMIT, "the total size overflows 64 bits");
            stored->end = offset;
        }
    return KILN_OK;
}

static kiln_status write_header(kiln_output_file *file, const char *json) {
    size_t length = strlen(json), padding = -length % WIDEST_ELEMENT;
    uint64_t padded = length + padding;
    if (padded > KILN_SAFETENSORS_MOST_HEADER_BYTES)
        return kiln_fail(KILN_E_LIMIT, "names and metadata take %zu bytes; the limit is %d", length,
                         KILN_SAFETENSORS_MOST_HEADER_BYTES);
    kiln_status status = kiln_output_write(file, &padded, sizeof padded);
    if (status == KILN_OK) status = kiln_output_write(file, json, length);
    return status == KILN_OK ? kiln_output_write(file, "       ", padding) : status;
}

static kiln_status write_file(const char *path, const char *json, const layout *contents) {
    kiln_output_file file;
    kiln_status status = kiln_output_open(&file, path, KILN_FORMAT_SAFETENSORS);
    if (status == KILN_OK) status = write_header(&file, json);
    for (size_t i = 0; status == KILN_OK && i < contents->count; i++)
        status = kiln_output_write_tensor(&file, contents->tensors[i]);
    return kiln_output_close(&file, status);
}

kiln_status kiln_safetensors_write(const char *path, const char *const *names,
                                   kiln_tensor *const *tensors, size_t count,
                                   const kiln_metadata *metadata, size_t metadata_count) {
    layout contents = {0};
    char *json = NULL;
    if (lay_out(&contents, names, tensors, count) == KILN_OK)
        json = kiln_safetensors_format(contents.stored, contents.count, metadata, metadata_count);
    bool saved = json && write_file(path, json, &contents) == KILN_OK;
    free(json);
    free(contents.stored);
    free(contents.tensors);
    return saved ? KILN_OK : kiln_earlier_failure();
}

/* Open checkpoints: the header is read and checked at once, and each tensor on request. */
#include "io/formats.h"
#include "io/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct kiln_checkpoint {
    char *path;
    kiln_input_file file;           /* positioned at the start of the data */
    kiln_safetensors_header header; /* with the tensors sorted by name */
    kiln_checkpoint_entry *entries;
};

static int compare_offsets(const void *left, const void *right) {
    const kiln_stored_tensor *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int compare_names(const void *left, const void *right) {
    const kiln_stored_tensor *a = left, *b = right;
    return strcmp(a->entry.name, b->entry.name);
}

/* The format demands that the tensors cover the data exactly, so a file can hide nothing. */
static kiln_status check_offsets(kiln_safetensors_header *header, int64_t data_bytes) {
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_offsets);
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
    unsigned char start[KILN_SAFETENSORS_LENGTH_BYTES + 1];
    int64_t count = kiln_input_read(file, start, sizeof start);
    if (count < 0) return KILN_E_IO;
    if (!kiln_safetensors_recognize(start, (size_t)count))
        return kiln_input_refuse("a safetensors file", start, (size_t)count);
    if (file->size < 0)
        return kiln_fail(KILN_E_FORMAT, "safetensors must be read from a file, not from a pipe");
    uint64_t length = kiln_io_little_endian(start, KILN_SAFETENSORS_LENGTH_BYTES);
    if (length > KILN_SAFETENSORS_MOST_HEADER_BYTES)
        return kiln_fail(KILN_E_LIMIT, "the header claims %" PRIu64 " bytes; the limit is %d",
                         length, KILN_SAFETENSORS_MOST_HEADER_BYTES);
    file->position = KILN_SAFETENSORS_LENGTH_BYTES;
    char *json = (char *)kiln_input_take(file, length, "the header");
    if (!json) return kiln_earlier_failure();
    kiln_status status = kiln_safetensors_parse(json, length, header);
    free(json);
    return status == KILN_OK ? check_offsets(header, file->size - file->position) : status;
}

static bool open_file(kiln_checkpoint *checkpoint, const char *path) {
    kiln_safetensors_header *header = &checkpoint->header;
    if (kiln_input_open(&checkpoint->file, path) != KILN_OK) return false;
    if (read_header(&checkpoint->file, header) != KILN_OK) return false;
    checkpoint->path = kiln_duplicate_text(path);
    checkpoint->entries = kiln_allocate(header->count, sizeof *checkpoint->entries);
    if (!checkpoint->path || !checkpoint->entries) return false;
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_names);
    for (size_t i = 0; i < header->count; i++) checkpoint->entries[i] = header->tensors[i].entry;
    return true;
}

kiln_checkpoint *kiln_checkpoint_open(const char *path) {
    if (!path) {
        kiln_fail(KILN_E_ARGUMENT, "checkpoint_open: the path is NULL");
        return NULL;
    }
    kiln_checkpoint *checkpoint = kiln_allocate(1, sizeof *checkpoint);
    if (checkpoint && open_file(checkpoint, path)) return checkpoint;
    kiln_checkpoint_close(checkpoint);
    kiln_io_blame(path);
    return NULL;
}

void kiln_checkpoint_close(kiln_checkpoint *checkpoint) {
    if (!checkpoint) return;
    kiln_input_close(&checkpoint->file);
    kiln_safetensors_free(&checkpoint->header);
    free(checkpoint->entries);
    free(checkpoint->path);
    free(checkpoint);
}

const kiln_checkpoint_entry *kiln_checkpoint_entries(const kiln_checkpoint *checkpoint,
                                                     size_t *count) {
    *count = checkpoint ? checkpoint->header.count : 0;
    return checkpoint ? checkpoint->entries : NULL;
}

const kiln_metadata *kiln_checkpoint_metadata(const kiln_checkpoint *checkpoint, size_t *count) {
    *count = checkpoint ? checkpoint->header.metadata_count : 0;
    return checkpoint ? checkpoint->header.metadata : NULL;
}

static size_t shared_ends(const char *a, const char *b) {
    size_t a_length = strlen(a), b_length = strlen(b), head = 0, tail = 0;
    size_t shorter = a_length < b_length ? a_length : b_length;
    while (head < shorter && a[head] == b[head]) head++;
    while (head + tail < shorter && a[a_length - 1 - tail] == b[b_length - 1 - tail]) tail++;
    return head + tail;
}

static void report_missing(const kiln_safetensors_header *header, const char *name) {
    const char *nearest = NULL;
    for (size_t i = 0; i < header->count; i++) {
        const char *other = header->tensors[i].entry.name;
        if (!nearest || shared_ends(name, other) > shared_ends(name, nearest)) nearest = other;
    }
    if (nearest)
        kiln_fail(KILN_E_ARGUMENT,
                  "no tensor is named '%.200s'; the nearest of its %zu is '%.200s'", name,
                  header->count, nearest);
    else
        kiln_fail(KILN_E_ARGUMENT, "no tensor is named '%.200s'; the file holds none", name);
}

static const kiln_stored_tensor *find(const kiln_checkpoint *checkpoint, const char *name) {
    if (!name) {
        kiln_fail(KILN_E_ARGUMENT, "the tensor's name is NULL");
        return NULL;
    }
    const kiln_safetensors_header *header = &checkpoint->header;
    const kiln_stored_tensor key = {.entry.name = name};
    const kiln_stored_tensor *stored =
        bsearch(&key, header->tensors, header->count, sizeof key, compare_names);
    if (!stored) {
        report_missing(header, name);
        return NULL;
    }
    if (stored->entry.dtype == KILN_AUTO) {
        kiln_fail(KILN_E_TYPE, "tensor '%.200s' has the type %s, which is not supported", name,
                  stored->type_name);
        return NULL;
    }
    return stored;
}

/* Reads only the slice [start, start + length) along `axis`. A scalar is read whole. */
static kiln_tensor *load_slice(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                               kiln_device *device, int axis, int64_t start, int64_t length) {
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
            checkpoint->file; /* a position of its own, as threads may share it */
        file.position += stored->begin + (row * whole + (size_t)start) * inner;
        status = kiln_input_fill(&file, data + row * run, run, "the tensor");
    }
    kiln_tensor *tensor = status == KILN_OK
                              ? kiln_from_data(device, stored->entry.dtype, shape, data, rows * run)
                              : NULL;
    free(data);
    return tensor;
}

kiln_tensor *kiln_checkpoint_load(const kiln_checkpoint *checkpoint, kiln_device *device,
                                  const char *name) {
    if (!checkpoint || !device) return NULL;
    const kiln_stored_tensor *stored = find(checkpoint, name);
    kiln_tensor *tensor = NULL;
    if (stored)
        tensor = load_slice(checkpoint, stored, device, 0, 0,
                            stored->entry.shape.rank ? stored->entry.shape.dims[0] : 1);
    if (!tensor) kiln_io_blame(checkpoint->path);
    return tensor;
}

static kiln_tensor *load_shards(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                                kiln_device *mesh, int axis) {
    const kiln_shape *shape = &stored->entry.shape;
    if (axis < -shape->rank || axis >= shape->rank) {
        kiln_fail(KILN_E_AXIS, "axis %d is out of range for '%.200s', of shape %s", axis,
                  stored->entry.name, kiln_shape_text(shape).chars);
        return NULL;
    }
    if (axis < 0) axis += shape->rank;
    kiln_tensor *shards[KILN_MAX_SHARDS] = {0};
    for (int i = 0, count = kiln_mesh_size(mesh); i < count; i++) {
        kiln_device *member = kiln_mesh_member(mesh, i);
        int64_t start = kiln_shard_start(shape->dims[axis], count, i),
                end = kiln_shard_start(shape->dims[axis], count, i + 1);
        if (member &&
            !(shards[i] = load_slice(checkpoint, stored, member, axis, start, end - start)))
            return NULL;
    }
    return kiln_from_shards(mesh, *shape, axis, shards);
}

kiln_tensor *kiln_checkpoint_load_sharded(const kiln_checkpoint *checkpoint, kiln_device *mesh,
                                          const char *name, int axis) {
    if (!checkpoint || !mesh) return NULL;
    const kiln_stored_tensor *stored = find(checkpoint, name);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tensor =
        kiln_scope_return(scope, stored ? load_shards(checkpoint, stored, mesh, axis) : NULL);
    if (!tensor) kiln_io_blame(checkpoint->path);
    return tensor;
}

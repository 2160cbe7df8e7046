/* Open checkpoints, in any format: the header is read and checked at once, and each tensor on
 * request. */
#include "io/checkpoint.h"

#include "io/formats.h"
#include "io/npz.h"

#include <stdlib.h>
#include <string.h>

int kiln_compare_tensor_offsets(const void *left, const void *right) {
    const kiln_stored_tensor *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int compare_names(const void *left, const void *right) {
    const kiln_stored_tensor *a = left, *b = right;
    return strcmp(a->entry.name, b->entry.name);
}

static kiln_status read_header(kiln_checkpoint *checkpoint) {
    kiln_input_file *file = checkpoint->files;
    unsigned char start[KILN_SAFETENSORS_LENGTH_BYTES + 1];
    int64_t count = kiln_input_read(file, start, sizeof start);
    if (count < 0) return KILN_E_IO;
    kiln_file_format format = checkpoint->format = kiln_checkpoint_format(start, (size_t)count);
    if (!format) return kiln_input_refuse("a safetensors, GGUF or .npz file", start, (size_t)count);
    if (file->size < 0) return kiln_input_refuse_pipe(format);
    file->position = 0;
    return (format == KILN_FORMAT_GGUF  ? kiln_gguf_open
            : format == KILN_FORMAT_NPZ ? kiln_npz_open
                                        : kiln_safetensors_open)(checkpoint);
}

static kiln_status open_file(kiln_checkpoint *checkpoint, const char *path) {
    kiln_safetensors_header *header = &checkpoint->header;
    checkpoint->path = kiln_duplicate_text(path);
    checkpoint->files = kiln_arena_zeroed(&checkpoint->arena, 1, sizeof(kiln_input_file));
    if (!checkpoint->path || !checkpoint->files) return KILN_E_NOMEM;
    KILN_TRY(kiln_input_open(&checkpoint->files[checkpoint->file_count++], path));
    KILN_TRY(read_header(checkpoint));
    if (!(checkpoint->entries = kiln_allocate(header->count, sizeof *checkpoint->entries)))
        return KILN_E_NOMEM;
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_names);
    for (size_t i = 0; i < header->count; i++) {
        checkpoint->entries[i] = header->tensors[i].entry;
        if (i && compare_names(&header->tensors[i - 1], &header->tensors[i]) == 0)
            return kiln_fail(KILN_E_FORMAT, "two tensors are named '%.200s'",
                             header->tensors[i].entry.name);
    }
    return KILN_OK;
}

kiln_checkpoint *kiln_checkpoint_open(const char *path) {
    if (!path) {
        kiln_fail(KILN_E_ARGUMENT, "checkpoint_open: the path is NULL");
        return NULL;
    }
    kiln_checkpoint *checkpoint = kiln_allocate(1, sizeof *checkpoint);
    if (checkpoint && open_file(checkpoint, path) == KILN_OK) return checkpoint;
    kiln_checkpoint_close(checkpoint);
    kiln_io_blame(path);
    return NULL;
}

void kiln_checkpoint_close(kiln_checkpoint *checkpoint) {
    if (!checkpoint) return;
    for (size_t i = 0; i < checkpoint->file_count; i++) kiln_input_close(&checkpoint->files[i]);
    kiln_npz_close(checkpoint->archive);
    kiln_arena_free(&checkpoint->arena);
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

const char *kiln_checkpoint_type(const kiln_checkpoint *checkpoint, size_t position) {
    if (!checkpoint || position >= checkpoint->header.count) return NULL;
    const kiln_stored_tensor *stored = &checkpoint->header.tensors[position];
    return checkpoint->format == KILN_FORMAT_GGUF || stored->entry.dtype == KILN_AUTO
               ? stored->type_name
               : kiln_dtype_name(stored->entry.dtype);
}

static kiln_tensor *load_whole(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                               kiln_device *device) {
    if (checkpoint->format == KILN_FORMAT_GGUF) return kiln_gguf_load(checkpoint, stored, device);
    if (checkpoint->format == KILN_FORMAT_NPZ) return kiln_npz_load(checkpoint, stored, device);
    return kiln_safetensors_load(checkpoint, stored, device, 0, 0,
                                 stored->entry.shape.rank ? stored->entry.shape.dims[0] : 1);
}

kiln_tensor *kiln_checkpoint_load(const kiln_checkpoint *checkpoint, kiln_device *device,
                                  const char *name) {
    if (!checkpoint || !device) return NULL;
    const kiln_stored_tensor *stored = find(checkpoint, name);
    kiln_tensor *tensor = stored ? load_whole(checkpoint, stored, device) : NULL;
    if (!tensor) kiln_io_blame(checkpoint->path);
    return tensor;
}

/* The shards are realized, so that they let go of the whole. */
static kiln_tensor *cut_whole(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                              kiln_device *mesh, int axis) {
    kiln_device *home = NULL;
    for (int i = 0; !home && i < kiln_mesh_size(mesh); i++) home = kiln_mesh_member(mesh, i);
    kiln_tensor *cut = kiln_shard(load_whole(checkpoint, stored, home), mesh, axis);
    return kiln_realize(cut) == KILN_OK ? cut : NULL;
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
    if (checkpoint->format != KILN_FORMAT_SAFETENSORS)
        return cut_whole(checkpoint, stored, mesh, axis);
    kiln_tensor *shards[KILN_MAX_SHARDS] = {0};
    for (int i = 0, count = kiln_mesh_size(mesh); i < count; i++) {
        kiln_device *member = kiln_mesh_member(mesh, i);
        int64_t start = kiln_shard_start(shape->dims[axis], count, i),
                end = kiln_shard_start(shape->dims[axis], count, i + 1);
        if (member && !(shards[i] = kiln_safetensors_load(checkpoint, stored, member, axis, start,
                                                          end - start)))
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

kiln_status kiln_checkpoint_save(const char *path, const char *const *names,
                                 kiln_tensor *const *tensors, size_t count,
                                 const kiln_metadata *metadata, size_t metadata_count) {
    bool complete = path && (!count || (names && tensors)) && (!metadata_count || metadata);
    for (size_t i = 0; complete && i < count; i++) {
        if (!tensors[i]) return kiln_earlier_failure();
        complete = names[i] != NULL;
    }
    for (size_t i = 0; complete && i < metadata_count; i++)
        complete = metadata[i].key && metadata[i].value;
    if (!complete) return kiln_fail(KILN_E_ARGUMENT, "checkpoint_save: a string or list is NULL");

    kiln_status status;
    if (!kiln_io_has_suffix(path, ".npz"))
        status = kiln_safetensors_write(path, names, tensors, count, metadata, metadata_count);
    else if (metadata_count)
        status = kiln_fail(KILN_E_ARGUMENT, "a .npz file has no metadata: use .safetensors");
    else
        status = kiln_npz_write(path, names, tensors, count);
    return status == KILN_OK ? status : kiln_io_blame(path);
}

/* Opening the parts of a GGUF file, and loading its tensors. The file is mapped a few megabytes at
 * a time, so that its pages never add to the memory of the tensors. */
#include "io/checkpoint.h"
#include "io/formats.h"
#include "io/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The range of a file that is mapped at present. */
typedef struct window {
    int descriptor, flags;
    int64_t origin; /* of the offsets that are asked for */
    void *start;
    size_t bytes;
} window;

static void close_window(window *self) {
    if (self->start) munmap(self->start, self->bytes);
    self->start = NULL;
}

/* Touching a page past the end of a file would end the process, so the size is checked anew. */
static const void *move_window(void *context, size_t offset, size_t bytes) {
    window *self = context;
    close_window(self);
    int64_t first = self->origin + (int64_t)offset, skipped = first % sysconf(_SC_PAGESIZE);
    struct stat facts;
    if (fstat(self->descriptor, &facts) == 0 && facts.st_size < first + (int64_t)bytes) {
        kiln_fail(KILN_E_FORMAT, "cut off: the file has shrunk since it was opened");
        return NULL;
    }
    self->bytes = bytes + (size_t)skipped;
    void *start = mmap(NULL, self->bytes, PROT_READ, MAP_PRIVATE | self->flags, self->descriptor,
                       first - skipped);
    if (start != MAP_FAILED) return (char *)(self->start = start) + skipped;
    kiln_io_system_failure("map");
    return NULL;
}

kiln_tensor *kiln_gguf_load(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                            kiln_device *device) {
    const kiln_input_file *file = &checkpoint->files[stored->part];
    window mapped = {file->descriptor, MAP_POPULATE, file->position + stored->begin};
    kiln_tensor *tensor =
        kiln_from_source(device, stored->type_name, stored->entry.shape, move_window, &mapped);
    close_window(&mapped);
    return tensor;
}

static kiln_status check_offsets(kiln_gguf_header *header, int64_t data_bytes) {
    qsort(header->tensors, header->tensor_count, sizeof *header->tensors,
          kiln_compare_tensor_offsets);
    int64_t covered = 0;
    for (size_t i = 0; i < header->tensor_count; i++) {
        const kiln_stored_tensor *tensor = &header->tensors[i];
        if (tensor->begin < covered)
            return kiln_fail(KILN_E_FORMAT, "tensor '%.200s' overlaps another", tensor->entry.name);
        covered = tensor->end;
    }
    if (covered <= data_bytes) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT,
                     "cut off: its tensors need %" PRId64 " bytes, but %" PRId64 " are there",
                     covered, data_bytes);
}

static kiln_status read_part(kiln_input_file *file, kiln_arena *arena, kiln_gguf_header *header) {
    size_t count = (size_t)kiln_clamp(file->size, 0, KILN_GGUF_MOST_HEADER_BYTES);
    if (!count) return kiln_input_refuse("a GGUF file", NULL, 0);
    window mapped = {file->descriptor};
    const unsigned char *bytes = move_window(&mapped, 0, count);
    if (!bytes) return kiln_earlier_failure();
    kiln_status status =
        kiln_gguf_recognize(bytes, count)
            ? kiln_gguf_parse(bytes, count, arena, header)
            : kiln_input_refuse("a GGUF file", bytes, (size_t)kiln_least((int64_t)count, 64));
    close_window(&mapped);
    KILN_TRY(status);
    file->position = header->data_start;
    return check_offsets(header, kiln_most(file->size - header->data_start, 0));
}

static int64_t integer_or(const kiln_gguf_header *header, const char *key, int64_t absent) {
    const kiln_metadata_value *value = kiln_find_value(header->values, header->value_count, key);
    int64_t integer = absent;
    return !value || kiln_value_as_integer(value, &integer) ? integer : -1;
}

/* The checkpoint owns the names of its tensors. */
static kiln_status add_tensors(kiln_checkpoint *checkpoint, const kiln_gguf_header *part,
                               int number) {
    kiln_safetensors_header *all = &checkpoint->header;
    size_t capacity = all->count;
    if (all->count + part->tensor_count > KILN_GGUF_MOST_ENTRIES)
        return kiln_fail(KILN_E_LIMIT, "the parts have more than %d tensors",
                         KILN_GGUF_MOST_ENTRIES);
    if (!KILN_RESERVE(all->tensors, capacity, all->count + part->tensor_count + 1))
        return KILN_E_NOMEM;
    for (size_t i = 0; i < part->tensor_count; i++) {
        kiln_stored_tensor *tensor = &all->tensors[all->count++];
        *tensor = part->tensors[i];
        tensor->part = number;
        if (!(tensor->entry.name = kiln_duplicate_text(tensor->entry.name))) return KILN_E_NOMEM;
    }
    if (number) return KILN_OK;
    checkpoint->values = part->values;
    checkpoint->value_count = part->value_count;
    return KILN_OK;
}

/* What follows the common stem of the parts' paths. */
static kiln_short_text part_suffix(int64_t number, int64_t count) {
    kiln_short_text suffix;
    (void)snprintf(suffix.chars, sizeof suffix.chars, "-%05" PRId64 "-of-%05" PRId64 ".gguf",
                   number + 1, count);
    return suffix;
}

static kiln_status open_part(kiln_checkpoint *checkpoint, const char *path, int number,
                             int64_t count) {
    kiln_input_file *file = &checkpoint->files[checkpoint->file_count++];
    kiln_gguf_header header;
    KILN_TRY(kiln_input_open(file, path));
    KILN_TRY(read_part(file, &checkpoint->arena, &header));
    if (integer_or(&header, "split.no", -1) != number ||
        integer_or(&header, "split.count", -1) != count)
        return kiln_fail(KILN_E_FORMAT, "its header does not say that it is part %d of %" PRId64,
                         number + 1, count);
    return add_tensors(checkpoint, &header, number);
}

/* Any part stands for all of them. */
static kiln_status open_parts(kiln_checkpoint *checkpoint, const kiln_gguf_header *own,
                              int64_t count) {
    if (count > KILN_GGUF_MOST_PARTS)
        return kiln_fail(KILN_E_LIMIT, "it is one of %" PRId64 " parts; the limit is %d", count,
                         KILN_GGUF_MOST_PARTS);
    int64_t number = integer_or(own, "split.no", -1);
    if (number < 0 || number >= count)
        return kiln_fail(KILN_E_FORMAT, "split.no and split.count do not name a part");
    kiln_short_text suffix = part_suffix(number, count);
    if (!kiln_io_has_suffix(checkpoint->path, suffix.chars))
        return kiln_fail(KILN_E_FORMAT, "it is a part of a split file, so its name must end in %s",
                         suffix.chars);
    size_t length = strlen(checkpoint->path), stem = length - strlen(suffix.chars);
    char *path = kiln_arena_copy(&checkpoint->arena, checkpoint->path, length + 1);
    kiln_input_close(checkpoint->files);
    checkpoint->file_count = 0;
    checkpoint->files =
        kiln_arena_zeroed(&checkpoint->arena, (size_t)count, sizeof(kiln_input_file));
    if (!path || !checkpoint->files) return KILN_E_NOMEM;
    for (int i = 0; i < count; i++) {
        memcpy(path + stem, part_suffix(i, count).chars, length - stem + 1);
        if (open_part(checkpoint, path, i, count) != KILN_OK) return kiln_io_blame(path);
    }
    int64_t tensors = integer_or(own, "split.tensors.count", (int64_t)checkpoint->header.count);
    if (tensors == (int64_t)checkpoint->header.count) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT, "its parts hold %zu tensors, but should hold %" PRId64,
                     checkpoint->header.count, tensors);
}

/* The values that are strings, as safetensors has them. */
static kiln_status list_strings(kiln_checkpoint *checkpoint) {
    kiln_safetensors_header *header = &checkpoint->header;
    if (!(header->metadata = kiln_allocate(checkpoint->value_count, sizeof *header->metadata)))
        return KILN_E_NOMEM;
    for (size_t i = 0; i < checkpoint->value_count; i++) {
        const kiln_metadata_value *value = &checkpoint->values[i];
        if (!value->strings || value->is_array) continue;
        kiln_metadata *pair = &header->metadata[header->metadata_count++];
        *pair = (kiln_metadata){kiln_duplicate_text(value->key),
                                kiln_duplicate_text(value->strings->chars)};
        if (!pair->key || !pair->value) return KILN_E_NOMEM;
    }
    return KILN_OK;
}

kiln_status kiln_gguf_open(kiln_checkpoint *checkpoint) {
    kiln_gguf_header header;
    KILN_TRY(read_part(checkpoint->files, &checkpoint->arena, &header));
    int64_t parts = integer_or(&header, "split.count", 1);
    KILN_TRY(parts == 0 || parts == 1 ? add_tensors(checkpoint, &header, 0)
                                      : open_parts(checkpoint, &header, parts));
    return list_strings(checkpoint);
}

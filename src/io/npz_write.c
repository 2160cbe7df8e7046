/* Writing .npz files without compression, as numpy.savez() does. libzip pulls each member in turn,
 * so only one tensor is in host memory, and pushes the archive to an output file, so a failure
 * loses nothing. */
#include "io/npy.h"
#include "io/npz.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if KILN_HAVE_ZIP

typedef struct writer {
    kiln_output_file file;
    kiln_status status; /* of a callback */
    int reason;

    /* The member that is open. */
    kiln_npy_preamble preamble;
    kiln_host_elements elements;
    size_t position;
} writer;

typedef struct member {
    writer *writer;
    kiln_tensor *tensor;
} member;

static zip_int64_t outcome(writer *self, kiln_status status, zip_int64_t result) {
    if (status == KILN_OK) return result;
    self->status = status, self->reason = errno;
    return -1;
}

/* Kiln's own error has the cause, so libzip gets only that there was one. */
static zip_int64_t report_error(void *data, zip_uint64_t length) {
    zip_error_t error;
    zip_error_init_with_code(&error, ZIP_ER_INTERNAL);
    return zip_error_to_data(&error, data, length);
}

static zip_int64_t give_size(zip_stat_t *facts, zip_uint64_t size) {
    zip_stat_init(facts);
    facts->size = size;
    facts->valid |= ZIP_STAT_SIZE;
    return sizeof *facts;
}

static size_t read_member(writer *self, void *out, size_t room) {
    size_t head = self->preamble.length, at = self->position;
    size_t left = at < head ? head - at : head + self->elements.bytes - at,
           count = left < room ? left : room;
    if (count)
        memcpy(out,
               at < head ? self->preamble.bytes + at
                         : (const char *)self->elements.data + (at - head),
               count);
    self->position += count;
    return count;
}

static zip_int64_t serve_member(void *state, void *data, zip_uint64_t length,
                                zip_source_cmd_t command) {
    writer *self = ((member *)state)->writer;
    kiln_tensor *tensor = ((member *)state)->tensor;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_STAT:
        return give_size(data, kiln_npy_preamble_of(tensor).length +
                                   (size_t)kiln_tensor_size(tensor) *
                                       kiln_dtype_size(kiln_tensor_dtype(tensor)));
    case ZIP_SOURCE_OPEN:
        self->preamble = kiln_npy_preamble_of(tensor);
        self->position = 0;
        return outcome(self, kiln_host_elements_get(&self->elements, tensor), 0);
    case ZIP_SOURCE_READ: return (zip_int64_t)read_member(self, data, length);
    case ZIP_SOURCE_CLOSE: kiln_host_elements_free(&self->elements); return 0;
    case ZIP_SOURCE_ERROR: return report_error(data, length);
    default: return 0;
    }
}

static zip_int64_t seek(writer *self, int64_t offset, int whence) {
    off_t position = lseek(self->file.descriptor, offset, whence);
    return outcome(self, position < 0 ? kiln_io_system_failure("go back in a .npz file") : KILN_OK,
                   position);
}

/* To libzip this is an empty file, which it replaces. The output file does the committing. */
static zip_int64_t serve_archive(void *state, void *data, zip_uint64_t length,
                                 zip_source_cmd_t command) {
    static const char empty_directory[22] = "PK\x05\x06";
    writer *self = state;
    const zip_source_args_seek_t *place = data;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_STAT: return give_size(data, 0);
    case ZIP_SOURCE_WRITE:
        return outcome(self, kiln_output_write(&self->file, data, length), (zip_int64_t)length);
    case ZIP_SOURCE_TELL_WRITE: return seek(self, 0, SEEK_CUR);
    case ZIP_SOURCE_SEEK_WRITE: return seek(self, place->offset, place->whence) < 0 ? -1 : 0;
    case ZIP_SOURCE_REMOVE: /* libzip writes no archive that has no members */
        return outcome(self,
                       kiln_output_write(&self->file, empty_directory, sizeof empty_directory), 0);
    case ZIP_SOURCE_ERROR: return report_error(data, length);
    default: return 0;
    }
}

static kiln_status add_member(zip_t *zip, const char *name, member *own) {
    char file_name[UINT16_MAX + 1];
    if (strlen(name) + sizeof ".npy" > sizeof file_name)
        return kiln_fail(KILN_E_LIMIT, "the name '%.200s...' is too long for a zip archive", name);
    (void)snprintf(file_name, sizeof file_name, "%s.npy", name);
    zip_source_t *source = zip_source_function(zip, serve_member, own);
    zip_int64_t number = source ? zip_file_add(zip, file_name, source, ZIP_FL_ENC_UTF_8) : -1;
    if (number < 0) zip_source_free(source);
    if (number >= 0 && zip_set_file_compression(zip, (zip_uint64_t)number, ZIP_CM_STORE, 0) == 0)
        return KILN_OK;
    kiln_zip_failure(zip_get_error(zip), KILN_E_ARGUMENT);
    return kiln_io_blame(name);
}

static zip_t *create_archive(writer *self) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_function_create(serve_archive, self, &error);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, &error) : NULL;
    if (!zip) {
        kiln_zip_failure(&error, KILN_E_INTERNAL);
        zip_source_free(source);
    }
    zip_error_fini(&error);
    return zip;
}

static kiln_status write_archive(writer *self, member *members, const char *const *names,
                                 size_t count) {
    zip_t *zip = create_archive(self);
    if (!zip) return kiln_earlier_failure();
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < count; i++)
        status = add_member(zip, names[i], &members[i]);
    if (status == KILN_OK && zip_close(zip) == 0) return KILN_OK;
    if (status == KILN_OK)
        status =
            self->status ? self->status : kiln_zip_failure(zip_get_error(zip), KILN_E_INTERNAL);
    zip_discard(zip);
    kiln_host_elements_free(&self->elements);
    errno = self->reason;
    return status;
}

kiln_status kiln_npz_write(const char *path, const char *const *names, kiln_tensor *const *tensors,
                           size_t count) {
    writer self = {0};
    KILN_TRY(kiln_output_open(&self.file, path, KILN_FORMAT_NPZ));
    member *members = kiln_allocate(count, sizeof *members);
    for (size_t i = 0; members && i < count; i++) members[i] = (member){&self, tensors[i]};
    kiln_status status = kiln_output_close(
        &self.file, members ? write_archive(&self, members, names, count) : KILN_E_NOMEM);
    free(members);
    return status;
}

#else

kiln_status kiln_npz_write(const char *path, const char *const *names, kiln_tensor *const *tensors,
                           size_t count) {
    (void)path, (void)names, (void)tensors, (void)count;
    return kiln_io_lacks_zip();
}

#endif

/* Reading .npz files. Opening reads the header of each member, and loading checks its checksum. */
#include "io/npy.h"
#include "io/npz.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* An archive starts with its first member; an empty one, with the end of its directory. */
bool kiln_npz_recognize(const unsigned char *start, size_t count) {
    return count >= 4 &&
           (memcmp(start, "PK\x03\x04", 4) == 0 || memcmp(start, "PK\x05\x06", 4) == 0);
}

#if KILN_HAVE_ZIP

struct kiln_zip_archive {
    zip_t *zip;
    pthread_mutex_t mutex; /* libzip serves one thread at a time */
};

kiln_status kiln_zip_failure(zip_error_t *error, kiln_status otherwise) {
    int code = zip_error_code_zip(error), reason = zip_error_code_system(error);
    bool is_systems =
        zip_error_system_type(error) == ZIP_ET_SYS && reason && reason != EINVAL && reason != EFBIG;
    kiln_status status = code == ZIP_ER_MEMORY ? KILN_E_NOMEM : is_systems ? KILN_E_IO : otherwise;
    kiln_fail(status, "%s: %s", status == KILN_E_FORMAT ? "cannot read the zip archive" : "libzip",
              zip_error_strerror(error));
    errno = reason;
    return status;
}

static int64_t read_member(void *member, void *out, size_t bytes) {
    int64_t count = zip_fread(member, out, bytes);
    if (count < 0) kiln_zip_failure(zip_file_get_error(member), KILN_E_FORMAT);
    return count;
}

/* It has no size, so that a false one in the directory allocates nothing. Close it even on failure.
 */
static kiln_status open_member(zip_t *zip, int64_t number, kiln_input_file *file,
                               unsigned char *start) {
    *file = (kiln_input_file){-1, -1, .read = read_member,
                              .stream = zip_fopen_index(zip, (zip_uint64_t)number, 0)};
    if (!file->stream) return kiln_zip_failure(zip_get_error(zip), KILN_E_FORMAT);
    KILN_TRY(kiln_input_fill(file, start, KILN_IO_START_BYTES, "the header"));
    return kiln_npy_recognize(start, KILN_IO_START_BYTES)
               ? KILN_OK
               : kiln_fail(KILN_E_FORMAT, "not a .npy file");
}

static void close_member(kiln_input_file *file) {
    int reason = errno;
    if (file->stream) zip_fclose(file->stream);
    errno = reason;
}

static kiln_status describe_member(zip_t *zip, int64_t number, kiln_stored_tensor *stored) {
    const char *name = zip_get_name(zip, (zip_uint64_t)number, 0);
    if (!name) return kiln_zip_failure(zip_get_error(zip), KILN_E_FORMAT);
    size_t length = strlen(name), suffix = strlen(".npy");
    if (length < suffix || strcmp(name + length - suffix, ".npy") != 0)
        return kiln_fail(KILN_E_FORMAT,
                         "not a .npz file: it is another zip archive, such as a PyTorch .pt file, "
                         "and holds '%.200s'",
                         name);
    char *own = kiln_duplicate_text(name);
    if (!own) return KILN_E_NOMEM;
    own[length - suffix] = 0;
    *stored = (kiln_stored_tensor){{own}, number, number};
    kiln_input_file file;
    unsigned char start[KILN_IO_START_BYTES];
    kiln_status status = open_member(zip, number, &file, start);
    if (status == KILN_OK) status = kiln_npy_describe(&file, start, stored);
    close_member(&file);
    return status == KILN_OK ? status : kiln_io_blame(name);
}

static kiln_status open_archive(kiln_zip_archive *archive, int shared) {
    int code, descriptor = fcntl(shared, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0) return kiln_io_system_failure("open");
    if ((archive->zip = zip_fdopen(descriptor, 0, &code))) return KILN_OK;
    close(descriptor);
    zip_error_t error;
    errno = 0; /* libzip keeps none of the system's reason here */
    zip_error_init_with_code(&error, code);
    kiln_status status = kiln_zip_failure(&error, KILN_E_FORMAT);
    zip_error_fini(&error);
    return status;
}

kiln_status kiln_npz_open(kiln_checkpoint *checkpoint) {
    kiln_zip_archive *archive = checkpoint->archive = kiln_allocate(1, sizeof *archive);
    if (!archive) return KILN_E_NOMEM;
    pthread_mutex_init(&archive->mutex, NULL);
    KILN_TRY(open_archive(archive, checkpoint->files->descriptor));
    kiln_safetensors_header *header = &checkpoint->header;
    int64_t count = zip_get_num_entries(archive->zip, 0);
    if (!(header->tensors = kiln_allocate((size_t)count, sizeof *header->tensors)))
        return KILN_E_NOMEM;
    header->count = (size_t)count;
    for (int64_t i = 0; i < count; i++)
        KILN_TRY(describe_member(archive->zip, i, &header->tensors[i]));
    return KILN_OK;
}

kiln_tensor *kiln_npz_load(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                           kiln_device *device) {
    kiln_zip_archive *archive = checkpoint->archive;
    kiln_input_file file;
    unsigned char start[KILN_IO_START_BYTES];
    kiln_scope scope = kiln_scope_open();
    pthread_mutex_lock(&archive->mutex);
    kiln_tensor *tensor = open_member(archive->zip, stored->begin, &file, start)
                              ? NULL
                              : kiln_npy_read(&file, start, device);
    /* libzip compares the checksum on reaching the end. */
    int64_t extra = tensor ? kiln_input_read(&file, start, 1) : -1;
    if (extra > 0) kiln_fail(KILN_E_FORMAT, "it holds more data than its header says");
    close_member(&file);
    pthread_mutex_unlock(&archive->mutex);
    if (extra) kiln_io_blame(stored->entry.name);
    return kiln_scope_return(scope, extra ? NULL : tensor);
}

void kiln_npz_close(kiln_zip_archive *archive) {
    if (!archive) return;
    int reason = errno;
    zip_discard(archive->zip);
    pthread_mutex_destroy(&archive->mutex);
    free(archive);
    errno = reason;
}

#else

kiln_status kiln_io_lacks_zip(void) {
    return kiln_fail(KILN_E_UNAVAILABLE, "a zip archive such as .npz needs libzip: install "
                                         "libzip-dev (or libzip-devel) and build Kiln again");
}

kiln_status kiln_npz_open(kiln_checkpoint *checkpoint) {
    (void)checkpoint;
    return kiln_io_lacks_zip();
}

kiln_tensor *kiln_npz_load(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                           kiln_device *device) {
    (void)checkpoint, (void)stored, (void)device;
    kiln_io_lacks_zip();
    return NULL;
}

void kiln_npz_close(kiln_zip_archive *archive) { (void)archive; }

#endif

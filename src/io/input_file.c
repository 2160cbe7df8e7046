/* Reading from files and pipes. */
#include "io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_PIPE_BYTES = 1 << 16 };

kiln_status kiln_io_system_failure(const char *action) {
    int reason = errno;
    kiln_fail(KILN_E_IO, "cannot %s: %s", action, strerror(reason));
    errno = reason;
    return KILN_E_IO;
}

kiln_status kiln_input_open(kiln_input_file *file, const char *path) {
    *file = (kiln_input_file){.descriptor = open(path, O_RDONLY | O_CLOEXEC), .size = -1};
    if (file->descriptor < 0) return kiln_io_system_failure("open");
    struct stat facts;
    if (fstat(file->descriptor, &facts) == 0 && S_ISREG(facts.st_mode)) file->size = facts.st_size;
    return KILN_OK;
}

void kiln_input_close(kiln_input_file *file) {
    int reason = errno;
    if (file->descriptor >= 0) close(file->descriptor);
    file->descriptor = -1;
    errno = reason;
}

static int64_t read_descriptor(const kiln_input_file *file, void *out, size_t bytes) {
    ssize_t count;
    do
        count = file->size < 0 ? read(file->descriptor, out, bytes)
                               : pread(file->descriptor, out, bytes, file->position);
    while (count < 0 && errno == EINTR);
    if (count < 0) kiln_io_system_failure("read");
    return count;
}

int64_t kiln_input_read(kiln_input_file *file, void *out, size_t bytes) {
    size_t done = 0;
    while (done < bytes) {
        char *rest = (char *)out + done;
        int64_t count = file->read ? file->read(file->stream, rest, bytes - done)
                                   : read_descriptor(file, rest, bytes - done);
        if (count == 0) break;
        if (count < 0) return -1;
        done += (size_t)count;
        file->position += count;
    }
    return (int64_t)done;
}

static void report_cut(const char *part, uint64_t needed, uint64_t present) {
    kiln_fail(KILN_E_FORMAT, "cut off: %s needs %" PRIu64 " bytes, but only %" PRIu64 " are there",
              part, needed, present);
}

kiln_status kiln_input_fill(kiln_input_file *file, void *out, size_t bytes, const char *part) {
    int64_t count = kiln_input_read(file, out, bytes);
    if (count < 0) return kiln_earlier_failure();
    if ((size_t)count == bytes) return KILN_OK;
    report_cut(part, bytes, (uint64_t)count);
    return KILN_E_FORMAT;
}

unsigned char *kiln_input_take(kiln_input_file *file, uint64_t bytes, const char *part) {
    uint64_t left = file->size > file->position ? (uint64_t)(file->size - file->position) : 0;
    if (file->size >= 0 && bytes > left) {
        report_cut(part, bytes, left);
        return NULL;
    }
    unsigned char *data = NULL;
    uint64_t done = 0;
    for (uint64_t room = file->size < 0 ? FIRST_PIPE_BYTES : bytes;; room *= 2) {
        if (room > bytes) room = bytes;
        unsigned char *grown = realloc(data, room + 1);
        if (!grown) {
            kiln_fail(KILN_E_NOMEM, "out of memory for the %" PRIu64 " bytes of %s", bytes, part);
            break;
        }
        data = grown;
        int64_t count = kiln_input_read(file, data + done, room - done);
        if (count < 0) break;
        done += (uint64_t)count;
        if (done < room) {
            report_cut(part, bytes, done);
            break;
        }
        data[done] = 0;
        if (done == bytes) return data;
    }
    free(data);
    return NULL;
}

/* Reading and replacing whole files. */
#include "base/files.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_all(int descriptor, size_t limit, kiln_text *contents) {
    for (;;) {
        char block[16384];
        ssize_t bytes = read(descriptor, block, sizeof block);
        if (bytes < 0 && errno == EINTR) continue;
        if (bytes <= 0) return bytes == 0;
        kiln_text_append(contents, block, (size_t)bytes);
        if (contents->failed || contents->length > limit) {
            errno = contents->failed ? ENOMEM : EFBIG;
            return false;
        }
    }
}

bool kiln_file_read(int folder, const char *path, size_t limit, kiln_text *contents) {
    int descriptor = openat(folder, path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    bool complete = read_all(descriptor, limit, contents);
    close(descriptor);
    return complete;
}

bool kiln_file_write(int descriptor, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(descriptor, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    return true;
}

static int create_beside(int folder, const char *path, char name[PATH_MAX]) {
    static atomic_uint serial;
    for (;;) {
        if (snprintf(name, PATH_MAX, "%s.%d-%u.tmp", path, (int)getpid(), serial++) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int descriptor = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0 || errno != EEXIST) return descriptor;
    }
}

static bool write_and_close(int descriptor, const void *data, size_t bytes) {
    if (descriptor < 0) return false;
    bool written = kiln_file_write(descriptor, data, bytes);
    return close(descriptor) == 0 && written;
}

bool kiln_file_replace(int folder, const char *path, const void *data, size_t bytes) {
    /* A pipe or a device, such as /dev/stdout, must be written to and not replaced. */
    struct stat existing;
    if (fstatat(folder, path, &existing, 0) == 0 && !S_ISREG(existing.st_mode))
        return write_and_close(openat(folder, path, O_WRONLY | O_CLOEXEC), data, bytes);

    char name[PATH_MAX];
    int descriptor = create_beside(folder, path, name);
    if (descriptor < 0) return false;
    if (write_and_close(descriptor, data, bytes) && renameat(folder, name, folder, path) == 0)
        return true;
    int cause = errno;
    unlinkat(folder, name, 0);
    errno = cause;
    return false;
}

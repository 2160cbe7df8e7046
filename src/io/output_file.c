/* Writing a file beside its target and renaming it into place, so that a failure loses nothing. */
#include "io/formats.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40, NAME_ATTEMPTS = 1000, TEMPORARY_NAME_BYTES = 64 };

/* N for "/dev/fd/N" or "/proc/self/fd/N", to which /dev/stdout links; else -1. Such a path names an
 * open descriptor, which is written in place even if it is a regular file. */
static int named_descriptor(const char *path) {
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    for (size_t i = 0; i < KILN_LENGTH(folders); i++) {
        size_t length = strlen(folders[i]);
        if (strncmp(path, folders[i], length) != 0) continue;
        char *end;
        long number = strtol(path + length, &end, 10);
        if (end > path + length && !*end && number >= 0 && number <= INT_MAX) return (int)number;
    }
    return -1;
}

static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

/* Follows symbolic links to the name that they finally give, which need not exist yet. */
static bool follow_links(const char *path, char target[PATH_MAX]) {
    char link[PATH_MAX];
    size_t kept = 0;
    for (int followed = 0; followed <= MOST_LINKS; followed++) {
        if ((size_t)snprintf(target + kept, PATH_MAX - kept, "%s", path) >= PATH_MAX - kept) {
            errno = ENAMETOOLONG;
            return false;
        }
        if (named_descriptor(target) >= 0) return true;
        ssize_t length = readlink(target, link, sizeof link - 1);
        if (length < 0) return true;
        link[length] = 0;
        kept = link[0] == '/' ? 0 : folder_length(target);
        path = link;
    }
    errno = ELOOP;
    return false;
}

static kiln_status create_temporary(kiln_output_file *file, const char *target, mode_t mode) {
    static atomic_uint serial;
    size_t folder = folder_length(target);
    file->target = kiln_duplicate_text(target);
    file->temporary = kiln_allocate(folder + TEMPORARY_NAME_BYTES, 1);
    if (!file->target || !file->temporary) return KILN_E_NOMEM;
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        (void)snprintf(file->temporary, folder + TEMPORARY_NAME_BYTES, "%.*s.kiln-%d-%u.part",
                       (int)folder, target, (int)getpid(), serial++);
        file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (file->descriptor >= 0) return KILN_OK;
        if (errno != EEXIST) break;
    }
    return kiln_io_system_failure("create a file in its folder");
}

static kiln_status create_replacement(kiln_output_file *file, const char *target,
                                      const struct stat *old) {
    if (faccessat(AT_FDCWD, target, W_OK, AT_EACCESS) != 0) return kiln_io_system_failure("write");
    kiln_status status = create_temporary(file, target, S_IRUSR | S_IWUSR);
    if (status != KILN_OK) return status;
    mode_t mode = old->st_mode & ACCESSPERMS;
    /* Only root can keep another's ownership. If the group changes too, it gains no rights. */
    if (fchown(file->descriptor, old->st_uid, old->st_gid) != 0 &&
        fchown(file->descriptor, (uid_t)-1, old->st_gid) != 0)
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    (void)fchmod(file->descriptor, mode); /* some file systems have no permissions */
    return KILN_OK;
}

static kiln_status open_target(kiln_output_file *file, const char *path, kiln_file_format format) {
    char target[PATH_MAX];
    if (!follow_links(path, target)) return kiln_io_system_failure("write");
    KILN_TRY(kiln_io_check_suffix(path, format));
    KILN_TRY(kiln_io_check_suffix(target, format));
    int descriptor = named_descriptor(target);
    struct stat old;
    if (descriptor >= 0)
        file->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    else if (stat(path, &old) != 0)
        return errno == ENOENT ? create_temporary(file, target, DEFFILEMODE)
                               : kiln_io_system_failure("write");
    else if (S_ISREG(old.st_mode))
        return create_replacement(file, target, &old);
    else
        file->descriptor = open(path, O_WRONLY | O_CLOEXEC);
    return file->descriptor >= 0 ? KILN_OK : kiln_io_system_failure("write");
}

kiln_status kiln_output_open(kiln_output_file *file, const char *path, kiln_file_format format) {
    *file = (kiln_output_file){.descriptor = -1};
    kiln_status status = open_target(file, path, format);
    return status == KILN_OK ? status : kiln_output_close(file, status);
}

kiln_status kiln_output_write(kiln_output_file *file, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(file->descriptor, (const char *)data + done, bytes - done);
        if (count < 0 && errno != EINTR) return kiln_io_system_failure("write");
        if (count > 0) done += (size_t)count;
    }
    return KILN_OK;
}

static bool is_in_host_memory(const kiln_tensor *tensor) {
    enum { DLPACK_CPU = 1 };
    int32_t type, id;
    const kiln_device *device = kiln_tensor_device(tensor);
    return device && kiln_device_to_dlpack(device, &type, &id) == KILN_OK && type == DLPACK_CPU;
}

kiln_status kiln_host_elements_get(kiln_host_elements *elements, kiln_tensor *tensor) {
    size_t count = (size_t)kiln_tensor_size(tensor);
    size_t unit = kiln_dtype_size(kiln_tensor_dtype(tensor));
    *elements = (kiln_host_elements){.bytes = count * unit};
    if (is_in_host_memory(tensor)) {
        if (!(elements->shared = kiln_to_dlpack(tensor, KILN_SHARE_READ_ONLY)))
            return kiln_earlier_failure();
        elements->data = kiln_dlpack_data(elements->shared);
        return KILN_OK;
    }
    elements->data = kiln_allocate(count, unit);
    return elements->data ? kiln_read(tensor, elements->data, elements->bytes) : KILN_E_NOMEM;
}

void kiln_host_elements_free(kiln_host_elements *elements) {
    if (elements->shared)
        kiln_dlpack_free(elements->shared);
    else
        free(elements->data);
    *elements = (kiln_host_elements){0};
}

kiln_status kiln_output_write_tensor(kiln_output_file *file, kiln_tensor *tensor) {
    kiln_host_elements elements;
    kiln_status status = kiln_host_elements_get(&elements, tensor);
    if (status == KILN_OK) status = kiln_output_write(file, elements.data, elements.bytes);
    kiln_host_elements_free(&elements);
    return status;
}

kiln_status kiln_output_close(kiln_output_file *file, kiln_status status) {
    int reason = errno;
    if (file->descriptor >= 0) {
        bool written = status == KILN_OK && (!file->temporary || fsync(file->descriptor) == 0);
        written &= close(file->descriptor) == 0;
        if (written && file->temporary) written = rename(file->temporary, file->target) == 0;
        if (!written && status == KILN_OK) {
            status = kiln_io_system_failure("write");
            reason = errno;
        }
        if (!written && file->temporary) unlink(file->temporary);
    }
    free(file->target);
    free(file->temporary);
    *file = (kiln_output_file){.descriptor = -1};
    errno = reason;
    return status;
}

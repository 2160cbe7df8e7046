/* Loads a shared object from memory, so that no folder has to allow execution. */
#include "drivers/cpu/cpu.h"

#include "base/files.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FLAGS = RTLD_NOW | RTLD_LOCAL };

/* dlopen() returns the loaded library for a path that it has seen, and descriptor numbers get
 * reused. To make the path unique, the bits of the inode number are encoded in it as "./" and "/".
 * It has the process id instead of "self" because a debugger opens it too. */
static void *open_descriptor(int descriptor) {
    struct stat file;
    char process[24] = "";
    if (fstat(descriptor, &file) != 0 || readlink("/proc/self", process, sizeof process - 1) < 0)
        return NULL;
    kiln_text path = {0};
    kiln_text_printf(&path, "/proc/%s/fd/", process);
    for (ino_t bits = file.st_ino; bits; bits >>= 1)
        kiln_text_printf(&path, "%s", bits & 1 ? "./" : "/");
    kiln_text_printf(&path, "%d", descriptor);
    void *library = path.failed ? NULL : dlopen(path.chars, FLAGS);
    kiln_text_free(&path);
    return library;
}

static void *open_from_memory(const void *binary, size_t bytes) {
    int descriptor = memfd_create("kiln-kernel", MFD_CLOEXEC);
    if (descriptor < 0) return NULL;
    void *library = kiln_file_write(descriptor, binary, bytes) ? open_descriptor(descriptor) : NULL;
    close(descriptor);
    return library;
}

/* For a system that has no /proc, or forbids running anonymous files. */
static void *open_from_file(const void *binary, size_t bytes) {
    kiln_workspace workspace;
    if (kiln_workspace_create(&workspace, true) != KILN_OK) return NULL;
    char path[sizeof workspace.path + sizeof "/kernel.so"];
    (void)snprintf(path, sizeof path, "%s/kernel.so", workspace.path);
    void *library = NULL;
    if (!kiln_file_replace(AT_FDCWD, path, binary, bytes))
        kiln_fail(KILN_E_IO, "cannot write %s (%s): set TMPDIR to another folder", path,
                  strerror(errno));
    else if (!(library = dlopen(path, FLAGS)))
        kiln_fail(KILN_E_COMPILE, "cannot load a compiled kernel: %s", dlerror());
    kiln_workspace_remove(&workspace);
    return library;
}

void *kiln_cpu_open_library(const void *binary, size_t bytes) {
    void *library = open_from_memory(binary, bytes);
    return library ? library : open_from_file(binary, bytes);
}

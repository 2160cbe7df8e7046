/* Reading untrusted files, and writing files atomically.
 * Messages leave out the path: the public entry adds it, once. */
#ifndef KILN_IO_FILES_H
#define KILN_IO_FILES_H

#include "io/common.h"

/* KILN_E_IO, as "cannot <action>: <errno's text>". Keeps errno. */
kiln_status kiln_io_system_failure(const char *action);

typedef struct kiln_input_file {
    int descriptor;
    int64_t size;     /* -1 for a pipe or a device, which can only be read in order */
    int64_t position; /* of the next read; only a file with a size may be repositioned */
    /* If it is set, this reads from `stream`, as read() does from a pipe, and records its own
     * errors. */
    int64_t (*read)(void *stream, void *out, size_t bytes);
    void *stream;
} kiln_input_file;

kiln_status kiln_input_open(kiln_input_file *file, const char *path);
void kiln_input_close(kiln_input_file *file);
/* Reads until `bytes` have come or the file ends. Returns how many came, or -1. */
int64_t kiln_input_read(kiln_input_file *file, void *out, size_t bytes);
/* Reads all of `bytes`, or says that `part` is cut off. */
kiln_status kiln_input_fill(kiln_input_file *file, void *out, size_t bytes, const char *part);
/* Reads `bytes` into a new zero-terminated buffer, which the caller frees. It never allocates much
 * more than the file holds. If bytes are missing, the error says that `part` is cut off. */
unsigned char *kiln_input_take(kiln_input_file *file, uint64_t bytes, const char *part);

/* A tensor's row-major elements in host memory, which is its own where that can be had. */
typedef struct kiln_host_elements {
    void *data;
    size_t bytes;
    struct DLManagedTensorVersioned *shared;
} kiln_host_elements;

/* Computes the tensor. Freeing does no harm after a failure, or a second time. */
kiln_status kiln_host_elements_get(kiln_host_elements *elements, kiln_tensor *tensor);
void kiln_host_elements_free(kiln_host_elements *elements);

typedef struct kiln_output_file {
    int descriptor;
    char *target, *temporary; /* NULL for a pipe or a device, which is written directly */
} kiln_output_file;

/* Refuses a path, or a symbolic link's target, whose suffix belongs to another format. */
kiln_status kiln_output_open(kiln_output_file *file, const char *path, kiln_file_format format);
kiln_status kiln_output_write(kiln_output_file *file, const void *data, size_t bytes);
/* Computes the tensor and writes its row-major elements. */
kiln_status kiln_output_write_tensor(kiln_output_file *file, kiln_tensor *tensor);
/* Puts the file in place if `status` is KILN_OK, and discards it if not. Returns the outcome. */
kiln_status kiln_output_close(kiln_output_file *file, kiln_status status);

#endif

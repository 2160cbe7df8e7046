/* NumPy's .npy format, versions 1.0 to 3.0. */
#ifndef KILN_IO_NPY_H
#define KILN_IO_NPY_H

#include "io/safetensors.h"

/* Enough of a file's start to tell its format, and less than any valid file's header. */
enum { KILN_IO_START_BYTES = 9 };

bool kiln_npy_recognize(const unsigned char *start, size_t count);
/* Continues after `start`, the first KILN_IO_START_BYTES of the file. */
kiln_tensor *kiln_npy_read(kiln_input_file *file, const unsigned char *start, kiln_device *device);
/* The same, but it stops after the header. A type that Kiln lacks is no error. */
kiln_status kiln_npy_describe(kiln_input_file *file, const unsigned char *start,
                              kiln_stored_tensor *stored);

/* All that comes before the elements. */
typedef struct kiln_npy_preamble {
    char bytes[sizeof(kiln_short_text) + 256];
    size_t length;
} kiln_npy_preamble;

kiln_npy_preamble kiln_npy_preamble_of(const kiln_tensor *tensor);
kiln_status kiln_npy_write(const char *path, kiln_tensor *tensor);

#endif

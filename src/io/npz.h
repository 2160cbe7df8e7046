/* NumPy's .npz format: a zip archive with a .npy file for each name. */
#ifndef KILN_IO_NPZ_H
#define KILN_IO_NPZ_H

#include "io/checkpoint.h"

/* `start` is the beginning of a file. It is true of any zip archive. */
bool kiln_npz_recognize(const unsigned char *start, size_t count);

/* As for the other checkpoints. A tensor's `begin` is the number of its member. */
kiln_status kiln_npz_open(kiln_checkpoint *checkpoint);
kiln_tensor *kiln_npz_load(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                           kiln_device *device);
/* Accepts NULL. */
void kiln_npz_close(kiln_zip_archive *archive);

kiln_status kiln_npz_write(const char *path, const char *const *names, kiln_tensor *const *tensors,
                           size_t count);

#if KILN_HAVE_ZIP
#include <zip.h>

/* Records libzip's error as Kiln's. What is neither the system's fault nor a lack of memory is
 * `otherwise`. */
kiln_status kiln_zip_failure(zip_error_t *error, kiln_status otherwise);
#else
kiln_status kiln_io_lacks_zip(void);
#endif

#endif

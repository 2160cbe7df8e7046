/* Telling file formats apart: by content when reading, and by name when writing. */
#ifndef KILN_IO_FORMATS_H
#define KILN_IO_FORMATS_H

#include "io/files.h"

/* In any case of letters. */
bool kiln_io_has_suffix(const char *path, const char *suffix);
/* KILN_E_ARGUMENT if the path ends in the suffix of a format other than `format`. */
kiln_status kiln_io_check_suffix(const char *path, kiln_file_format format);

/* Such as "a GGUF file", if the path is a regular file in a format for several tensors that Kiln
 * does not write. Else NULL. */
const char *kiln_io_foreign_checkpoint(const char *path);
/* KILN_E_FORMAT for a file that is not `expected`, saying what its first bytes suggest it is. */
kiln_status kiln_input_refuse(const char *expected, const unsigned char *start, size_t count);
/* KILN_E_FORMAT for a checkpoint that is not a regular file. */
kiln_status kiln_input_refuse_pipe(kiln_file_format format);
/* The format of the checkpoint that begins so, or KILN_FORMAT_UNKNOWN. */
kiln_file_format kiln_checkpoint_format(const unsigned char *start, size_t count);

/* `start` is the beginning of a file. */
bool kiln_gguf_recognize(const unsigned char *start, size_t count);
/* The same for a path, unless it cannot be read. */
kiln_status kiln_io_refuse_file(const char *path, const char *expected);

#endif

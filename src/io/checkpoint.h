/* An open file of named tensors, and what the readers of its formats give. */
#ifndef KILN_IO_CHECKPOINT_H
#define KILN_IO_CHECKPOINT_H

#include "io/safetensors.h"

typedef struct kiln_zip_archive kiln_zip_archive;

struct kiln_checkpoint {
    char *path;
    kiln_file_format format;
    kiln_input_file *files; /* one for each part, positioned at the start of its data */
    size_t file_count;
    kiln_safetensors_header header; /* of any format, with the tensors sorted by name */
    kiln_checkpoint_entry *entries;
    kiln_metadata_value *values; /* in the file's order */
    size_t value_count;
    kiln_zip_archive *archive; /* of a .npz file */
    kiln_arena arena;
};

/* Each reads the header of the first file, which is open, and checks that the tensors lie within
 * the data. The second also opens the other parts of a split file. */
kiln_status kiln_safetensors_open(kiln_checkpoint *checkpoint);
kiln_status kiln_gguf_open(kiln_checkpoint *checkpoint);

/* Reads only the slice [start, start + length) along `axis`. A scalar is read whole. */
kiln_tensor *kiln_safetensors_load(const kiln_checkpoint *checkpoint,
                                   const kiln_stored_tensor *stored, kiln_device *device, int axis,
                                   int64_t start, int64_t length);
kiln_tensor *kiln_gguf_load(const kiln_checkpoint *checkpoint, const kiln_stored_tensor *stored,
                            kiln_device *device);

/* For qsort(), on kiln_stored_tensor. */
int kiln_compare_tensor_offsets(const void *left, const void *right);

#endif

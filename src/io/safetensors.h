/* A safetensors file is the header's length in 8 bytes, the header as JSON, and the elements. */
#ifndef KILN_IO_SAFETENSORS_H
#define KILN_IO_SAFETENSORS_H

#include "io/files.h"

enum { KILN_SAFETENSORS_LENGTH_BYTES = 8, KILN_SAFETENSORS_MOST_HEADER_BYTES = 100000000 };

/* One tensor, and where it lies in the data that follows the header. */
typedef struct kiln_stored_tensor {
    kiln_checkpoint_entry entry;
    int64_t begin, end;
    char type_name[16];
    int part; /* of a split file */
} kiln_stored_tensor;

typedef struct kiln_safetensors_header {
    kiln_stored_tensor *tensors;
    size_t count;
    kiln_metadata *metadata;
    size_t metadata_count;
} kiln_safetensors_header;

/* Checks each tensor's record by itself. Free the header afterwards, even on failure. */
kiln_status kiln_safetensors_parse(const char *json, size_t length,
                                   kiln_safetensors_header *header);
void kiln_safetensors_free(kiln_safetensors_header *header);
/* JSON for free(). It reads no `type_name`. */
char *kiln_safetensors_format(const kiln_stored_tensor *tensors, size_t count,
                              const kiln_metadata *metadata, size_t metadata_count);

kiln_status kiln_safetensors_write(const char *path, const char *const *names,
                                   kiln_tensor *const *tensors, size_t count,
                                   const kiln_metadata *metadata, size_t metadata_count);

/* `start` is the beginning of a file. */
bool kiln_safetensors_recognize(const unsigned char *start, size_t count);

#endif

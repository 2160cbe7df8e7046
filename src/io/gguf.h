/* A GGUF file is a header of typed metadata and tensor records, and then the tensors' data. */
#ifndef KILN_IO_GGUF_H
#define KILN_IO_GGUF_H

#include "io/safetensors.h"

enum {
    KILN_GGUF_MOST_HEADER_BYTES = 256 << 20,
    KILN_GGUF_MOST_ENTRIES = 1 << 16, /* of keys, and of tensors */
    KILN_GGUF_MOST_PARTS = 512
};

/* All that it points to is in the arena that it was read into. */
typedef struct kiln_gguf_header {
    kiln_metadata_value *values;
    kiln_stored_tensor *tensors; /* one of a type that Kiln lacks ends where it begins */
    size_t value_count, tensor_count;
    int64_t data_start;
} kiln_gguf_header;

/* `bytes` are the file's first, up to the limit of a header. Checks each record by itself. */
kiln_status kiln_gguf_parse(const unsigned char *bytes, size_t count, kiln_arena *arena,
                            kiln_gguf_header *header);

/* NULL if there is none. */
const kiln_metadata_value *kiln_find_value(const kiln_metadata_value *values, size_t count,
                                           const char *key);
/* False unless it is one integer that an int64 holds. */
bool kiln_value_as_integer(const kiln_metadata_value *value, int64_t *integer);

#endif

/* The memory layout of DLPack 1.1, declared from its specification so that Kiln builds without
 * dlpack.h. A test compares it with that header. */
#ifndef KILN_EXECUTE_DLPACK_LAYOUT_H
#define KILN_EXECUTE_DLPACK_LAYOUT_H

#include <stdint.h>

enum { KILN_DL_MAJOR = 1, KILN_DL_MINOR = 1 };
enum { KILN_DL_CPU = 1, KILN_DL_CUDA = 2, KILN_DL_CUDA_HOST = 3, KILN_DL_CUDA_MANAGED = 13 };
enum { KILN_DL_INT = 0, KILN_DL_UINT = 1, KILN_DL_FLOAT = 2, KILN_DL_BFLOAT = 4, KILN_DL_BOOL = 6 };
enum { KILN_DL_COMPLEX = 5, KILN_DL_FLOAT8_E4M3FN = 10, KILN_DL_FLOAT8_E5M2 = 12 };
enum { KILN_DL_READ_ONLY = 1, KILN_DL_IS_COPIED = 2 };

typedef struct kiln_dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL means row-major */
    uint64_t byte_offset;
} kiln_dl_tensor;

typedef struct kiln_dl_legacy {
    kiln_dl_tensor tensor;
    void *context;
    void (*deleter)(struct kiln_dl_legacy *self);
} kiln_dl_legacy;

typedef struct kiln_dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct kiln_dl_versioned *self);
    uint64_t flags;
    kiln_dl_tensor tensor;
} kiln_dl_versioned;

#endif

/* The part of the CUDA driver API and of NVRTC that Kiln uses, declared here so that building needs
 * no toolkit. A test checks every line against NVIDIA's headers. */
#ifndef KILN_DRIVERS_CUDA_API_H
#define KILN_DRIVERS_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphNode_st *cu_node;
typedef struct CUgraphExec_st *cu_graph_instance;
typedef struct _nvrtcProgram *cu_program; /* NOLINT: the tag is NVIDIA's */

enum {
#define KILN_CU_CONSTANT(name, value, theirs) KILN_CU_##name = (value),
#include "drivers/cuda/constants.def"
#undef KILN_CU_CONSTANT
};

typedef struct cu_tensor_map {
    uint64_t opaque[16];
} __attribute__((aligned(128))) cu_tensor_map;

typedef struct cu_kernel_node {
    cu_function function;
    unsigned grid[3], block[3], shared_bytes;
    void **params, **extra;
    void *kernel, *context;
} cu_kernel_node;

typedef struct cu_copy_end {
    size_t x, y, z, level;
    unsigned memory_type;
    void *host;
    cu_address device;
    void *array, *reserved;
    size_t pitch, height;
} cu_copy_end;

typedef struct cu_copy_node {
    cu_copy_end from, to;
    size_t bytes, height, depth;
} cu_copy_node;

typedef struct cu_edge {
    unsigned char from_port, to_port, type, reserved[5];
} cu_edge;

/* Every function returns 0 or an error code. */
#define KILN_CU_FUNCTION(name, ...) int (*name)(__VA_ARGS__);
typedef struct kiln_cuda_api {
#include "drivers/cuda/driver_functions.def"
#include "drivers/cuda/later_functions.def"
} kiln_cuda_api;

typedef struct kiln_nvrtc_api {
#include "drivers/cuda/nvrtc_functions.def"
} kiln_nvrtc_api;
#undef KILN_CU_FUNCTION

#endif

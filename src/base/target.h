/* A device's capabilities: filled in by its driver, read by the lowerings and the cost model. */
#ifndef KILN_BASE_TARGET_H
#define KILN_BASE_TARGET_H

#include <kiln/device.h>

#include "base/integers.h"

typedef enum kiln_language {
    KILN_LANGUAGE_IR, /* the interpreter runs the IR as it is */
    KILN_LANGUAGE_C,
    KILN_LANGUAGE_CUDA,
    KILN_LANGUAGE_OPENCL,
    KILN_LANGUAGE_GLSL
} kiln_language;

typedef enum kiln_isa {
    KILN_ISA_GENERIC, /* 16-byte vectors, with nothing assumed of the instruction set */
    KILN_ISA_AVX2,    /* with FMA and F16C */
    KILN_ISA_AVX512,  /* F, BW, DQ and VL */
    KILN_ISA_NEON
} kiln_isa;

/* Matrix instructions, as bits of a set. */
typedef enum kiln_matrix_unit {
    KILN_MATRIX_MMA = 1,        /* mma.sync, with ldmatrix and cp.async: sm_80 and later */
    KILN_MATRIX_WGMMA = 2,      /* wgmma, with TMA: sm_90a */
    KILN_MATRIX_COOPERATIVE = 4 /* Vulkan's, of 16 by 16 by 16 in float16 */
} kiln_matrix_unit;

typedef struct kiln_target {
    kiln_language language;
    int processors; /* CPU threads, or GPU multiprocessors */
    size_t l1_bytes, l2_bytes;

    /* CPUs */
    kiln_isa isa;
    int vector_bytes, vector_registers;
    bool has_dot_products;  /* of narrow integers: VNNI, Arm's sdot, or a GPU's dp4a */
    bool has_bf16_products; /* AVX512-BF16, or Arm's bfdot */
    bool has_amx;           /* for int8 and bfloat16, and this process may use it */
    int lane_bytes;         /* forces one lane width on kernels that share a prelude; or 0 */

    /* GPUs */
    int architecture; /* the compute capability, as in 90, or the version of Vulkan, as in 12 */
    bool uses_ptx;    /* the GPU is newer than `architecture`, so its driver compiles PTX */
    int warp_size, max_threads;
    size_t shared_bytes; /* the most that one work group can have */
    unsigned matrix_units;
    unsigned features; /* of kiln_feature */
    int max_local_size[3];
    int64_t max_groups[3];
    int max_buffers; /* of one kernel */
    uint64_t max_buffer_bytes, memory_bytes;

    bool is_user_source; /* so the compiler keeps its default options, and is not trusted */

    /* OpenCL and Vulkan */
    int push_constant_bytes;
    int max_subgroups;   /* in a work group that relies on their size; 0 for any number */
    bool is_discrete;    /* a GPU with memory of its own */
    bool is_cpu;         /* a driver that runs kernels on the host */
    bool has_addresses;  /* on Vulkan, kernels use buffer device addresses, so the descriptor limits
                            do not apply */
    bool keeps_specials; /* float controls can preserve NaN, infinities and signed zeros */
    bool rounds_halves;  /* and can round float16 to nearest even, keeping subnormals */
    bool has_known_fragments; /* its cooperative matrices lie in threads as those of mma.sync do */
    bool has_rows_first;      /* but a thread's four elements of one row come before the other's */
    uint64_t driver_version;  /* changes whenever cached binaries may be stale */
} kiln_target;

static inline bool kiln_target_is_gpu(const kiln_target *target) {
    return target->language >= KILN_LANGUAGE_CUDA;
}

/* The largest one-dimensional work group whose size is a power of two. */
static inline int kiln_target_most_threads(const kiln_target *target) {
    int64_t most = kiln_least(kiln_least(target->max_threads, target->max_local_size[0]), 1024);
    return (int)(kiln_power_of_two_above(most + 1) / 2);
}

/* Sets the limits that every CUDA device has. */
void kiln_target_set_cuda_limits(kiln_target *target);

/* A typical target by name, for compiling without the device: "cpu" (this machine), "avx512",
 * "avx2", "neon", "generic", "cuda" (the same as "sm_90a"), "sm_80" and so on, "opencl", "vulkan"
 * or "interp". */
kiln_status kiln_target_named(const char *name, kiln_target *target);
const char *kiln_isa_name(kiln_isa isa);

#endif

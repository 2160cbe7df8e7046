/* One row for each family. Those of x86 were fitted on Zen and Xeon cores, and those of Hopper,
 * OpenCL and Vulkan on an H200. The others follow from their makers' figures. */
#include "kernelgen/costs.h"

/* clang-format off */
static const kiln_cpu_costs cpus[] = {
    /*                    instance kernel call panel memory last cache */
    [KILN_ISA_GENERIC] = {60,      6000,  25,  40,   8,     8 << 20},
    [KILN_ISA_AVX2]    = {60,      6000,  25,  40,   12,    32 << 20},
    [KILN_ISA_AVX512]  = {60,      6000,  25,  40,   12,    32 << 20},
    [KILN_ISA_NEON]    = {60,      6000,  25,  40,   12,    16 << 20},
};

enum { HOPPER, AMPERE, OLDER_CUDA, OPENCL, VULKAN };

static const kiln_gpu_costs gpus[] = {
    /*              latency kernel memory cache  wgmma mma   tf32 f32  f64  reading largest shared threads */
    [HOPPER]     = {600,    2500,  13,    28,   {4096, 1024, 600, 128, 48}, 2.5,    1.02,   1,     2048},
    [AMPERE]     = {600,    2500,  11,    28,   {0,    1024, 512, 64,  32}, 2.5,    1.02,   1,     2048},
    [OLDER_CUDA] = {500,    3000,  8,     20,   {0,    0,    0,   64,  16}, 2.5,    1.02,   1,     2048},
    [OPENCL]     = {600,    2500,  13,    28,   {0,    1024, 600, 128, 48}, 2.5,    1.25,   3,     2048},
    [VULKAN]     = {600,    2500,  13,    28,   {0,    2048, 0,   128, 48}, 12,     0.96,   3,     2048},
};
/* clang-format on */

const kiln_cpu_costs *kiln_cpu_costs_of(const kiln_target *target) { return &cpus[target->isa]; }

const kiln_gpu_costs *kiln_gpu_costs_of(const kiln_target *target) {
    if (target->language != KILN_LANGUAGE_CUDA)
        return &gpus[target->language == KILN_LANGUAGE_OPENCL ? OPENCL : VULKAN];
    return &gpus[target->architecture >= 90   ? HOPPER
                 : target->architecture >= 80 ? AMPERE
                                              : OLDER_CUDA];
}

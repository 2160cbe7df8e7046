/* Targets by name. */
#include "base/target.h"

#include "base/integers.h"
#include "base/launch.h"
#include "base/machine.h"
#include "base/settings.h"

#include <string.h>

static const struct {
    const char *name;
    int vector_bytes, vector_registers;
    size_t l1_kibibytes, l2_kibibytes;
} cpus[] = {
    [KILN_ISA_GENERIC] = {"generic", 16, 16, 32, 256},
    [KILN_ISA_AVX2] = {"avx2", 32, 16, 32, 512},
    [KILN_ISA_AVX512] = {"avx512", 64, 32, 32, 1024},
    [KILN_ISA_NEON] = {"neon", 16, 32, 64, 1024},
};

static const struct {
    const char *name;
    int architecture, processors;
    size_t shared_kibibytes, l1_kibibytes, l2_mebibytes;
    unsigned matrix_units;
} gpus[] = {
    {"sm_52", 52, 16, 48, 96, 2, 0},
    {"sm_60", 60, 56, 48, 64, 4, 0},
    {"sm_61", 61, 20, 48, 96, 2, 0},
    {"sm_70", 70, 80, 96, 128, 6, 0},
    {"sm_75", 75, 40, 64, 96, 4, 0},
    {"sm_80", 80, 108, 163, 192, 40, KILN_MATRIX_MMA},
    {"sm_86", 86, 84, 99, 128, 6, KILN_MATRIX_MMA},
    {"sm_89", 89, 128, 99, 128, 72, KILN_MATRIX_MMA},
    {"sm_90", 90, 132, 227, 256, 50, KILN_MATRIX_MMA},
    {"sm_90a", 90, 132, 227, 256, 50, KILN_MATRIX_MMA | KILN_MATRIX_WGMMA},
    {"sm_100", 100, 148, 227, 256, 126, KILN_MATRIX_MMA},
    {"sm_120", 120, 170, 99, 128, 96, KILN_MATRIX_MMA},
};

const char *kiln_feature_name(kiln_feature feature) {
    static const char *const names[] = {"float64",   "int64",      "int64_atomics", "float16",
                                        "storage_8", "storage_16", "subnormals",    "subgroups",
                                        "matrices",  "images"};
    for (size_t i = 0; i < KILN_LENGTH(names); i++)
        if (feature == 1u << i) return names[i];
    return NULL;
}

const char *kiln_isa_name(kiln_isa isa) { return cpus[isa].name; }

static bool find_cpu(const char *name, kiln_target *target) {
    enum { TYPICAL_THREADS = 8 };
    for (size_t isa = 0; isa < KILN_LENGTH(cpus); isa++) {
        if (strcmp(name, cpus[isa].name) != 0) continue;
        *target = (kiln_target){.language = KILN_LANGUAGE_C,
                                .processors = TYPICAL_THREADS,
                                .l1_bytes = cpus[isa].l1_kibibytes << 10,
                                .l2_bytes = cpus[isa].l2_kibibytes << 10,
                                .isa = (kiln_isa)isa,
                                .vector_bytes = cpus[isa].vector_bytes,
                                .vector_registers = cpus[isa].vector_registers};
        return true;
    }
    return false;
}

void kiln_target_set_cuda_limits(kiln_target *target) {
    target->features = KILN_FEATURE_FLOAT64 | KILN_FEATURE_INT64 | KILN_FEATURE_INT64_ATOMICS |
                       KILN_FEATURE_FLOAT16 | KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 |
                       KILN_FEATURE_SUBNORMALS | KILN_FEATURE_SUBGROUPS |
                       (target->matrix_units ? KILN_FEATURE_MATRICES : 0);
    for (int axis = 0; axis < 3; axis++) {
        target->max_local_size[axis] = axis < 2 ? 1024 : 64;
        target->max_groups[axis] = axis ? 65535 : INT32_MAX;
    }
    target->has_dot_products = target->architecture >= 61;
    target->max_buffers = KILN_MAX_PARAMS;
    target->max_buffer_bytes = PTRDIFF_MAX;
    target->is_discrete = true;
}

/* Generic OpenCL and Vulkan targets, with limits that nearly every desktop GPU meets; and Vulkan as
 * NVIDIA has it. */
static bool find_portable(const char *name, kiln_target *target) {
    bool is_opencl = strcmp(name, "opencl") == 0;
    *target = (kiln_target){.language = is_opencl ? KILN_LANGUAGE_OPENCL : KILN_LANGUAGE_GLSL,
                            .processors = 32,
                            .warp_size = 32,
                            .max_threads = 256,
                            .shared_bytes = 32 << 10,
                            .features = KILN_FEATURE_FLOAT64 | KILN_FEATURE_INT64 |
                                        KILN_FEATURE_INT64_ATOMICS,
                            .max_local_size = {256, 256, 64},
                            .max_groups = {65535, 65535, 65535},
                            .max_buffers = 32,
                            .push_constant_bytes = 128};
    if (strcmp(name, "vulkan_nvidia") != 0) return is_opencl || strcmp(name, "vulkan") == 0;
    target->architecture = 12;
    target->shared_bytes = 48 << 10;
    target->features |= KILN_FEATURE_FLOAT16 | KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 |
                        KILN_FEATURE_SUBGROUPS | KILN_FEATURE_MATRICES;
    target->matrix_units = KILN_MATRIX_COOPERATIVE;
    target->has_addresses = target->keeps_specials = target->rounds_halves = true;
    target->has_known_fragments = target->has_rows_first = true;
    return true;
}

static bool find_gpu(const char *name, kiln_target *target) {
    for (size_t i = 0; i < KILN_LENGTH(gpus); i++) {
        if (strcmp(name, gpus[i].name) != 0) continue;
        *target = (kiln_target){.language = KILN_LANGUAGE_CUDA,
                                .processors = gpus[i].processors,
                                .l1_bytes = gpus[i].l1_kibibytes << 10,
                                .l2_bytes = gpus[i].l2_mebibytes << 20,
                                .architecture = gpus[i].architecture,
                                .warp_size = 32,
                                .max_threads = 1024,
                                .shared_bytes = gpus[i].shared_kibibytes << 10,
                                .matrix_units = gpus[i].matrix_units};
        kiln_target_set_cuda_limits(target);
        return true;
    }
    return false;
}

static bool runs_on(kiln_isa isa, kiln_isa machine) {
    return isa == machine || isa == KILN_ISA_GENERIC ||
           (isa == KILN_ISA_AVX2 && machine == KILN_ISA_AVX512);
}

static kiln_status this_machine(kiln_target *target) {
    kiln_isa best = kiln_machine_isa();
    const char *forced = kiln_setting("KILN_CPU_ISA");
    if (!find_cpu(forced ? forced : cpus[best].name, target))
        return kiln_fail(KILN_E_ARGUMENT,
                         "KILN_CPU_ISA=%s is unknown: expected avx512, avx2, neon or generic",
                         forced);
    if (!runs_on(target->isa, best))
        return kiln_fail(KILN_E_UNAVAILABLE, "KILN_CPU_ISA=%s cannot run on this CPU, which has %s",
                         forced, cpus[best].name);
    target->has_dot_products = kiln_machine_has_dot_products(target->isa);
    target->has_bf16_products = kiln_machine_has_bf16_products(target->isa);
    target->has_amx = target->isa == KILN_ISA_AVX512 &&
                      kiln_setting_integer("KILN_CPU_AMX", 0, 1, 1) && kiln_machine_enable_amx();
    target->processors = kiln_thread_count();
    target->l1_bytes = kiln_machine_cache(1);
    target->l2_bytes = kiln_machine_cache(2);
    return KILN_OK;
}

kiln_status kiln_target_named(const char *name, kiln_target *target) {
    if (strcmp(name, "cpu") == 0) return this_machine(target);
    if (strcmp(name, "interp") == 0) {
        find_cpu("generic", target); /* gives the cost models plausible numbers */
        target->language = KILN_LANGUAGE_IR;
        target->processors = 1;
        return KILN_OK;
    }
    if (find_cpu(name, target) || find_gpu(strcmp(name, "cuda") == 0 ? "sm_90a" : name, target) ||
        find_portable(name, target))
        return KILN_OK;
    kiln_text known = {0};
    for (size_t i = 0; i < KILN_LENGTH(cpus); i++) kiln_text_printf(&known, "%s, ", cpus[i].name);
    for (size_t i = 0; i < KILN_LENGTH(gpus); i++) kiln_text_printf(&known, "%s, ", gpus[i].name);
    kiln_fail(KILN_E_ARGUMENT,
              "unknown target '%s': expected cpu, cuda, opencl, vulkan, vulkan_nvidia, %sor interp",
              name, kiln_text_chars(&known));
    kiln_text_free(&known);
    return KILN_E_ARGUMENT;
}

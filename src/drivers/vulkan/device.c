/* Opening a device, with every feature that a compute shader may want. */
#include "drivers/vulkan/vulkan.h"

#include "base/hash.h"
#include "base/settings.h"
#include "drivers/shaderc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum extension {
    STORAGE_16,
    STORAGE_8,
    NARROW_ARITHMETIC,
    INT64_ATOMICS,
    FLOAT_ATOMICS,
    FLOAT_CONTROLS,
    MEMORY_MODEL,
    SCALAR_LAYOUT,
    SUBGROUP_TYPES,
    SUBGROUP_SIZE,
    DOT_PRODUCTS,
    ADDRESSES,
    MATRICES,
    NVIDIA_CORES,
    AMD_CORES,
    EXTENSIONS
} extension;

/* Each with the sType of its features structure, if it has one. */
static const struct {
    const char *name;
    int structure;
} extensions[EXTENSIONS] = {
    [STORAGE_16] = {"VK_KHR_16bit_storage",
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES},
    [STORAGE_8] = {"VK_KHR_8bit_storage", VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES},
    [NARROW_ARITHMETIC] = {"VK_KHR_shader_float16_int8",
                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES},
    [INT64_ATOMICS] = {"VK_KHR_shader_atomic_int64",
                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_INT64_FEATURES},
    [FLOAT_ATOMICS] = {"VK_EXT_shader_atomic_float",
                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT},
    [FLOAT_CONTROLS] = {"VK_KHR_shader_float_controls"},
    [MEMORY_MODEL] = {"VK_KHR_vulkan_memory_model",
                      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES},
    [SCALAR_LAYOUT] = {"VK_EXT_scalar_block_layout",
                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SCALAR_BLOCK_LAYOUT_FEATURES},
    [SUBGROUP_TYPES] = {"VK_KHR_shader_subgroup_extended_types",
                        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES},
    [SUBGROUP_SIZE] = {"VK_EXT_subgroup_size_control",
                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT},
    [DOT_PRODUCTS] = {"VK_KHR_shader_integer_dot_product", 1000280000},
    [ADDRESSES] = {"VK_KHR_buffer_device_address",
                   VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES},
    [MATRICES] = {"VK_KHR_cooperative_matrix", 1000506000},
    [NVIDIA_CORES] = {"VK_NV_shader_sm_builtins"},
    [AMD_CORES] = {"VK_AMD_shader_core_properties"},
};

/* The layout that all VkPhysicalDevice*Features structures share. */
typedef struct feature_struct {
    VkStructureType type;
    void *next;
    VkBool32 on[16];
} feature_struct;

typedef struct device_info {
    VkPhysicalDevice physical;
    bool has[EXTENSIONS];
    VkPhysicalDeviceFeatures2 core;
    feature_struct features[EXTENSIONS];
    VkPhysicalDeviceProperties2 about;
    VkPhysicalDeviceSubgroupProperties subgroups;
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes;
    VkPhysicalDeviceFloatControlsProperties floats;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCorePropertiesAMD amd;
} device_info;

static kiln_status find_extensions(device_info *s) {
    uint32_t count = 0;
    kiln_vk.vkEnumerateDeviceExtensionProperties(s->physical, NULL, &count, NULL);
    VkExtensionProperties *all = kiln_allocate(count, sizeof *all);
    if (!all) return KILN_E_NOMEM;
    kiln_vk.vkEnumerateDeviceExtensionProperties(s->physical, NULL, &count, all);
    for (uint32_t i = 0; i < count; i++)
        for (int k = 0; k < EXTENSIONS; k++)
            s->has[k] |= strcmp(all[i].extensionName, extensions[k].name) == 0;
    free(all);
    static const extension faster[] = {STORAGE_16, STORAGE_8, SUBGROUP_SIZE, ADDRESSES, MATRICES};
    for (size_t i = 0; i < KILN_LENGTH(faster) && kiln_setting("KILN_VULKAN_PLAIN"); i++)
        s->has[faster[i]] = false;
    return KILN_OK;
}

static void add_to_chain(void **head, void *structure, int type, bool is_wanted) {
    if (!is_wanted) return;
    memcpy(structure, &(VkBaseOutStructure){(VkStructureType)type, *head},
           sizeof(VkBaseOutStructure));
    *head = structure;
}

static void query_device(device_info *s) {
    s->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    for (int k = 0; k < EXTENSIONS; k++)
        add_to_chain(&s->core.pNext, &s->features[k], extensions[k].structure,
                     s->has[k] && extensions[k].structure);
    kiln_vk.vkGetPhysicalDeviceFeatures2(s->physical, &s->core);
    /* Robust buffer access checks every access, which costs time. */
    s->core.features.robustBufferAccess = s->features[MATRICES].on[1] = VK_FALSE;
    s->features[ADDRESSES].on[1] = s->features[ADDRESSES].on[2] =
        VK_FALSE; /* for debuggers and device groups */

    void **head = &s->about.pNext;
    s->about.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
    add_to_chain(head, &s->subgroups, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, true);
    add_to_chain(head, &s->sizes,
                 VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT,
                 s->has[SUBGROUP_SIZE]);
    add_to_chain(head, &s->floats, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES,
                 s->has[FLOAT_CONTROLS]);
    add_to_chain(head, &s->nvidia,
                 VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV,
                 s->has[NVIDIA_CORES]);
    add_to_chain(head, &s->amd, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD,
                 s->has[AMD_CORES]);
    kiln_vk.vkGetPhysicalDeviceProperties2(s->physical, &s->about);
}

/* Kernels rely on full subgroups of a size that they know. */
static bool can_shuffle(const device_info *s) {
    return s->features[SUBGROUP_SIZE].on[0] && s->features[SUBGROUP_SIZE].on[1] &&
           s->sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT &&
           s->subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
}

static bool has_matrices(const device_info *s, const kiln_target *target) {
    return s->features[MATRICES].on[0] && s->features[MEMORY_MODEL].on[1] && can_shuffle(s) &&
           target->warp_size == 32 && target->features & KILN_FEATURE_FLOAT16 &&
           kiln_vk_has_matrices(s->physical);
}

static const char *about_matrices(const device_info *s, const kiln_target *target) {
    if (target->matrix_units) return ", cooperative matrices";
    if (has_matrices(s, target))
        return ", cooperative matrices unused, since the GLSL compiler is too old: install shaderc "
               "2023.7 or later";
    return s->has[MATRICES]
               ? ", cooperative matrices unused: Kiln needs 16x16x16 in subgroups of 32"
               : "";
}

static bool compiler_has_matrices(const kiln_target *target) {
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    kiln_text binary = {0};
    kiln_status status = kiln_shaderc_compile(
        target, "#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n",
        &binary);
    kiln_text_free(&binary);
    kiln_error_restore(&earlier);
    return status == KILN_OK;
}

static unsigned read_features(const device_info *s) {
    const VkPhysicalDeviceFeatures *core = &s->core.features;
    return core->shaderFloat64 * KILN_FEATURE_FLOAT64 | core->shaderInt64 * KILN_FEATURE_INT64 |
           s->features[INT64_ATOMICS].on[0] * KILN_FEATURE_INT64_ATOMICS |
           s->features[NARROW_ARITHMETIC].on[0] * KILN_FEATURE_FLOAT16 |
           s->features[STORAGE_8].on[0] * KILN_FEATURE_STORAGE_8 |
           s->features[STORAGE_16].on[0] * KILN_FEATURE_STORAGE_16 |
           can_shuffle(s) * KILN_FEATURE_SUBGROUPS;
}

static int count_processors(const device_info *s) {
    enum { OF_A_DISCRETE_GPU = 32, OF_OTHERS = 8 };
    uint32_t count = s->nvidia.shaderSMCount + s->amd.shaderEngineCount *
                                                   s->amd.shaderArraysPerEngineCount *
                                                   s->amd.computeUnitsPerShaderArray;
    if (count) return (int)count;
    return s->about.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
               ? OF_A_DISCRETE_GPU
               : OF_OTHERS;
}

static kiln_target read_target(const device_info *s) {
    const VkPhysicalDeviceProperties *about = &s->about.properties;
    const VkPhysicalDeviceLimits *limits = &about->limits;
    kiln_hash version = {about->driverVersion};
    kiln_hash_bytes(&version, about->pipelineCacheUUID, sizeof about->pipelineCacheUUID);
    kiln_target target = {
        .language = KILN_LANGUAGE_GLSL,
        .processors = count_processors(s),
        .architecture = about->apiVersion >= VK_API_VERSION_1_2 ? 12 : 11,
        .warp_size = (int)(can_shuffle(s)
                               ? kiln_clamp(32, s->sizes.minSubgroupSize, s->sizes.maxSubgroupSize)
                               : s->subgroups.subgroupSize),
        .max_threads = (int)limits->maxComputeWorkGroupInvocations,
        .shared_bytes = limits->maxComputeSharedMemorySize,
        .features = read_features(s),
        .max_buffers =
            (int)kiln_least(limits->maxPerStageDescriptorStorageBuffers, KILN_MAX_PARAMS),
        .max_buffer_bytes = limits->maxStorageBufferRange,
        .push_constant_bytes = (int)limits->maxPushConstantsSize,
        .max_subgroups = (int)kiln_least(s->sizes.maxComputeWorkgroupSubgroups, INT16_MAX),
        .is_discrete = about->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
        .is_cpu = about->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
        .has_addresses = s->features[ADDRESSES].on[0] && s->core.features.shaderInt64,
        .has_dot_products = s->features[DOT_PRODUCTS].on[0] && !kiln_setting("KILN_VULKAN_PLAIN"),
        .keeps_specials = s->floats.shaderSignedZeroInfNanPreserveFloat32,
        .rounds_halves =
            s->floats.shaderSignedZeroInfNanPreserveFloat32 &&
            s->features[NARROW_ARITHMETIC].on[0] && s->floats.shaderRoundingModeRTEFloat16 &&
            s->floats.shaderDenormPreserveFloat16 &&
            s->floats.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL &&
            s->floats.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL,
        .driver_version = version.low};
    for (int axis = 0; axis < 3; axis++) {
        target.max_local_size[axis] = (int)limits->maxComputeWorkGroupSize[axis];
        target.max_groups[axis] = limits->maxComputeWorkGroupCount[axis];
    }
    if (has_matrices(s, &target) && compiler_has_matrices(&target)) {
        target.features |= KILN_FEATURE_MATRICES;
        target.matrix_units = KILN_MATRIX_COOPERATIVE;
    }
    return target;
}

static kiln_status create_device(const device_info *s, kiln_vk_queue *queue) {
    const char *names[EXTENSIONS];
    uint32_t family = (uint32_t)kiln_vk_family(s->physical, &queue->timestamp_bits);
    VkDeviceQueueCreateInfo one_queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = family, .queueCount = 1,
                                         .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &s->core,
                               .queueCreateInfoCount = 1, .pQueueCreateInfos = &one_queue,
                               .ppEnabledExtensionNames = names};
    for (int k = 0; k < NVIDIA_CORES; k++)
        if (s->has[k]) names[info.enabledExtensionCount++] = extensions[k].name;
    KILN_TRY(kiln_vk_check(NULL, kiln_vk.vkCreateDevice(s->physical, &info, NULL, &queue->device),
                           "open the device"));
    kiln_vk.vkGetDeviceQueue(queue->device, family, 0, &queue->queue);
    if (s->features[ADDRESSES].on[0])
        queue->address_of = (PFN_vkGetBufferDeviceAddress)kiln_vk.vkGetDeviceProcAddr(
            queue->device, "vkGetBufferDeviceAddressKHR");
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    family};
    VkResult result = kiln_vk.vkCreateCommandPool(queue->device, &pool, NULL, &queue->command_pool);
    if (result != VK_SUCCESS) kiln_vk.vkDestroyDevice(queue->device, NULL);
    return kiln_vk_check(NULL, result, "create a command pool");
}

kiln_status kiln_vk_open(int index, kiln_queue **handle, kiln_target *target,
                         kiln_short_text *description) {
    int generation;
    device_info s = {kiln_vk_physical_device(index, &generation)};
    KILN_TRY(find_extensions(&s));
    query_device(&s);
    *target = read_target(&s);
    /* Without a compiler the device is unusable. */
    kiln_text identity = {0};
    kiln_status status = kiln_shaderc_identify(target, &identity);
    kiln_text_free(&identity);
    KILN_TRY(status);
    (void)snprintf(description->chars, sizeof description->chars, "%.120s, Vulkan%s%s",
                   s.about.properties.deviceName,
                   target->features & KILN_FEATURE_SUBGROUPS ? ", subgroups" : "",
                   about_matrices(&s, target));
    kiln_vk_queue *queue = kiln_allocate(1, sizeof *queue);
    if (!queue) return KILN_E_NOMEM;
    *queue = (kiln_vk_queue){.limits = s.about.properties.limits,
                             .generation = generation,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
    kiln_vk.vkGetPhysicalDeviceMemoryProperties(s.physical, &queue->memory);
    for (const VkMemoryHeap *heap = queue->memory.memoryHeaps;
         heap < queue->memory.memoryHeaps + queue->memory.memoryHeapCount; heap++)
        if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap->size > target->memory_bytes)
            target->memory_bytes = heap->size;
    status = create_device(&s, queue);
    if (status == KILN_OK)
        *handle = (kiln_queue *)queue;
    else
        free(queue);
    return status;
}

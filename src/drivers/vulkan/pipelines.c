/* From SPIR-V to a pipeline, and the commands that dispatch one. */
#include "drivers/vulkan/vulkan.h"

#include <stdlib.h>
#include <string.h>

enum {
    POOL_DESCRIPTORS = 256,
    MAX_BINDINGS = KILN_MAX_PARAMS + 1,
    SCALAR_BYTES = 8 * KILN_MAX_WORDS
};

typedef struct pipeline {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline handle;
    kiln_prototype prototype; /* of which only the words are used */
    uint32_t bindings[MAX_BINDINGS], binding_count;
    uint32_t scalar_bytes;
    bool spills; /* its scalars are in the last buffer, not in push constants */
} pipeline;

static kiln_status create_layout(const kiln_vk_queue *queue, const kiln_prototype *prototype,
                                 pipeline *self) {
    self->prototype = *prototype;
    for (int i = 0; i < prototype->word_count; i++)
        if (kiln_pushed_bytes(prototype, i))
            self->scalar_bytes += (uint32_t)kiln_pushed_bytes(prototype, i);
        else
            self->binding_count++;
    self->spills = self->scalar_bytes > queue->limits.maxPushConstantsSize;
    self->binding_count += self->spills;
    if (self->binding_count > queue->limits.maxPerStageDescriptorStorageBuffers)
        return kiln_fail(KILN_E_LIMIT, "vulkan: a kernel has %u buffers, but the device allows %u",
                         self->binding_count, queue->limits.maxPerStageDescriptorStorageBuffers);
    VkDescriptorSetLayoutBinding bindings[MAX_BINDINGS];
    for (uint32_t i = 0; i < self->binding_count; i++) {
        self->bindings[i] = prototype->bindings ? prototype->bindings[i] : i;
        bindings[i] = (VkDescriptorSetLayoutBinding){
            self->bindings[i], VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    }
    VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = self->binding_count, bindings};
    KILN_TRY(kiln_vk_check(
        NULL, kiln_vk.vkCreateDescriptorSetLayout(queue->device, &set, NULL, &self->set_layout),
        "create a layout"));
    VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0, self->scalar_bytes};
    VkPipelineLayoutCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .setLayoutCount = 1, &self->set_layout,
                                       self->scalar_bytes && !self->spills, &pushed};
    return kiln_vk_check(NULL,
                         kiln_vk.vkCreatePipelineLayout(queue->device, &info, NULL, &self->layout),
                         "create a layout");
}

static VkResult create_pipeline(VkDevice device, VkShaderModule module, VkPipelineCache cache,
                                const kiln_prototype *prototype, pipeline *self) {
    VkSpecializationMapEntry entries[KILN_MAX_CONSTANTS];
    size_t count = (size_t)prototype->constant_count;
    for (size_t i = 0; i < count; i++)
        entries[i] = (VkSpecializationMapEntry){
            prototype->constants[i].id,
            (uint32_t)(i * sizeof(kiln_specialization) + offsetof(kiln_specialization, bits)),
            prototype->constants[i].bytes};
    VkSpecializationInfo constants = {(uint32_t)count, entries, count * sizeof(kiln_specialization),
                                      prototype->constants};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT, NULL,
        (uint32_t)prototype->subgroup_size};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  prototype->subgroup_size ? &size : NULL,
                  prototype->subgroup_size
                      ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT
                      : 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, module, kiln_prototype_entry(prototype),
                  count ? &constants : NULL},
        self->layout};
    return kiln_vk.vkCreateComputePipelines(device, cache, 1, &info, NULL, &self->handle);
}

static void save_cache(VkDevice device, VkPipelineCache cache, kiln_text *native) {
    size_t bytes = 0;
    kiln_vk.vkGetPipelineCacheData(device, cache, &bytes, NULL);
    char *data = bytes ? malloc(bytes) : NULL;
    if (data && kiln_vk.vkGetPipelineCacheData(device, cache, &bytes, data) == VK_SUCCESS)
        kiln_text_append(native, data, bytes);
    free(data);
}

/* Copies the module, with `name` in place of its entry point's. An instruction's first word holds
 * its length in words, over its opcode. */
static void rename_entry(const kiln_text *binary, const char *name, kiln_text *renamed) {
    enum { HEADER_WORDS = 5, OP_ENTRY_POINT = 15, NAME_AT = 3, WORD = sizeof(uint32_t) };
    const uint32_t *words = (const uint32_t *)binary->chars;
    size_t at = HEADER_WORDS;
    while ((words[at] & 0xffff) != OP_ENTRY_POINT) at += words[at] >> 16;
    size_t old_words = strlen((const char *)&words[at + NAME_AT]) / WORD + 1;
    size_t new_words = strlen(name) / WORD + 1, rest = (at + NAME_AT + old_words) * WORD;
    kiln_text_append(renamed, binary->chars, (at + NAME_AT) * WORD);
    kiln_text_append(renamed, name, strlen(name));
    kiln_text_append(renamed, "\0\0\0", WORD - strlen(name) % WORD);
    kiln_text_append(renamed, binary->chars + rest, binary->length - rest);
    if (!renamed->failed)
        ((uint32_t *)renamed->chars)[at] += (uint32_t)(new_words - old_words) << 16;
}

/* Each pipeline has a cache of its own, which the runtime keeps on disk like any binary. */
static kiln_status build(VkDevice device, const kiln_text *binary, const kiln_prototype *prototype,
                         kiln_text *native, pipeline *self) {
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = binary->length, (const uint32_t *)binary->chars};
    VkShaderModule module;
    KILN_TRY(kiln_vk_check(NULL, kiln_vk.vkCreateShaderModule(device, &code, NULL, &module),
                           "load a shader"));
    VkPipelineCacheCreateInfo earlier = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                         .initialDataSize = native->length, native->chars};
    VkPipelineCache cache;
    if (kiln_vk.vkCreatePipelineCache(device, &earlier, NULL, &cache) != VK_SUCCESS)
        cache = VK_NULL_HANDLE;
    VkResult result = create_pipeline(device, module, cache, prototype, self);
    if (result == VK_SUCCESS && cache && !native->length) save_cache(device, cache, native);
    kiln_vk.vkDestroyPipelineCache(device, cache, NULL);
    kiln_vk.vkDestroyShaderModule(device, module, NULL);
    return kiln_vk_check(NULL, result, "create a pipeline");
}

kiln_status kiln_vk_load(kiln_queue *handle, const kiln_text *binary,
                         const kiln_prototype *prototype, kiln_text *native,
                         kiln_function **function) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    KILN_TRY(kiln_check_not_forked("vulkan", queue->generation));
    pipeline *self = kiln_allocate(1, sizeof *self);
    if (!self) return KILN_E_NOMEM;
    kiln_text renamed = {0};
    if (!prototype->entry) rename_entry(binary, kiln_prototype_entry(prototype), &renamed);
    kiln_status status = renamed.failed ? KILN_E_NOMEM : create_layout(queue, prototype, self);
    if (status == KILN_OK)
        status =
            build(queue->device, prototype->entry ? binary : &renamed, prototype, native, self);
    kiln_text_free(&renamed);
    if (status == KILN_OK)
        *function = (kiln_function *)self;
    else
        kiln_vk_unload(handle, (kiln_function *)self);
    return status;
}

void kiln_vk_unload(kiln_queue *handle, kiln_function *function) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    const pipeline *self = (const pipeline *)function;
    if (kiln_vk_enter_idle(queue)) {
        kiln_vk.vkDestroyPipeline(queue->device, self->handle, NULL);
        kiln_vk.vkDestroyPipelineLayout(queue->device, self->layout, NULL);
        kiln_vk.vkDestroyDescriptorSetLayout(queue->device, self->set_layout, NULL);
        kiln_vk_leave(queue, KILN_OK);
    }
    free(function);
}

static kiln_status begin_pool(kiln_vk_queue *queue, kiln_vk_batch *batch) {
    if (batch->pools_begun == batch->pool_count) {
        if (!KILN_RESERVE(batch->pools, batch->pool_capacity, batch->pool_count + 1))
            return KILN_E_NOMEM;
        VkDescriptorPoolCreateInfo info = {
            VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = POOL_DESCRIPTORS, 1,
            &(VkDescriptorPoolSize){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, POOL_DESCRIPTORS}};
        KILN_TRY(kiln_vk_check(queue,
                               kiln_vk.vkCreateDescriptorPool(queue->device, &info, NULL,
                                                              &batch->pools[batch->pool_count]),
                               "create a descriptor pool"));
        batch->pool_count++;
    }
    batch->pools_begun++;
    batch->descriptors_left = POOL_DESCRIPTORS;
    return KILN_OK;
}

static kiln_status bind_buffers(kiln_vk_queue *queue, kiln_vk_batch *batch, const pipeline *self,
                                const VkDescriptorBufferInfo *buffers) {
    if (batch->descriptors_left < (int)self->binding_count) KILN_TRY(begin_pool(queue, batch));
    batch->descriptors_left -= (int)self->binding_count;
    VkDescriptorSetAllocateInfo one = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                       batch->pools[batch->pools_begun - 1], 1, &self->set_layout};
    VkDescriptorSet set;
    KILN_TRY(kiln_vk_check(queue, kiln_vk.vkAllocateDescriptorSets(queue->device, &one, &set),
                           "bind buffers"));
    VkWriteDescriptorSet writes[MAX_BINDINGS];
    for (uint32_t i = 0; i < self->binding_count; i++)
        writes[i] = (VkWriteDescriptorSet){VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           NULL,
                                           set,
                                           self->bindings[i],
                                           0,
                                           1,
                                           VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                           .pBufferInfo = &buffers[i]};
    kiln_vk.vkUpdateDescriptorSets(queue->device, self->binding_count, writes, 0, NULL);
    kiln_vk.vkCmdBindDescriptorSets(batch->commands, VK_PIPELINE_BIND_POINT_COMPUTE, self->layout,
                                    0, 1, &set, 0, NULL);
    return KILN_OK;
}

kiln_status kiln_vk_write_launch(kiln_vk_queue *queue, kiln_vk_batch *batch,
                                 const kiln_function *function, const kiln_launch *launch) {
    const pipeline *self = (const pipeline *)function;
    VkDescriptorBufferInfo buffers[MAX_BINDINGS];
    char scalars[SCALAR_BYTES], *end = scalars;
    int count = 0;
    for (int i = 0; i < launch->word_count; i++) {
        size_t pushed = (size_t)kiln_pushed_bytes(&self->prototype, i);
        if (pushed) {
            bool is_buffer = self->prototype.kinds[i] > KILN_WORD_LARGEST_SCALAR;
            end = mempcpy(end,
                          is_buffer ? &kiln_vk_block_at(queue, launch->words[i])->address
                                    : &launch->words[i],
                          pushed);
            continue;
        }
        VkDeviceSize range =
            (VkDeviceSize)kiln_round_up(kiln_most((int64_t)launch->sizes[i], 1), 4);
        if (range > queue->limits.maxStorageBufferRange)
            return kiln_fail(
                KILN_E_LIMIT,
                "vulkan: a buffer has %zu bytes, but the device's limit for a kernel is %u",
                launch->sizes[i], queue->limits.maxStorageBufferRange);
        buffers[count++] =
            (VkDescriptorBufferInfo){kiln_vk_block_at(queue, launch->words[i])->buffer, 0, range};
    }
    if (self->spills) {
        if (!queue->scalars.buffer)
            KILN_TRY(kiln_vk_create_block(queue, SCALAR_BYTES, false, &queue->scalars));
        buffers[count] = (VkDescriptorBufferInfo){queue->scalars.buffer, 0, self->scalar_bytes};
        kiln_vk_barrier(batch, false);
        kiln_vk.vkCmdUpdateBuffer(batch->commands, queue->scalars.buffer, 0, self->scalar_bytes,
                                  scalars);
    }
    kiln_vk_barrier(batch, true);
    kiln_vk.vkCmdBindPipeline(batch->commands, VK_PIPELINE_BIND_POINT_COMPUTE, self->handle);
    if (self->binding_count) KILN_TRY(bind_buffers(queue, batch, self, buffers));
    if (self->scalar_bytes && !self->spills)
        kiln_vk.vkCmdPushConstants(batch->commands, self->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                   self->scalar_bytes, scalars);
    kiln_vk.vkCmdDispatch(batch->commands, (uint32_t)launch->grid[0], (uint32_t)launch->grid[1],
                          (uint32_t)launch->grid[2]);
    return KILN_OK;
}

/* Buffers in the device's own memory, and copies through a staging buffer. A driver may allow only
 * 4096 allocations, so small buffers are suballocated from chunks. */
#include "drivers/vulkan/vulkan.h"

#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_BYTES = 4 << 20,
    SMALL_BYTES = 256 << 10,
    STAGING_BYTES = 16 << 20,
    INLINE_BYTES = 4096
};

typedef struct kiln_vk_chunk {
    VkDeviceMemory memory;
    VkDeviceSize used;
    int references; /* from its buffers, and from the queue while it is `open_chunk` */
} kiln_vk_chunk;

static void release_chunk(kiln_vk_queue *queue, kiln_vk_chunk *chunk) {
    if (!chunk || --chunk->references) return;
    kiln_vk.vkFreeMemory(queue->device, chunk->memory, NULL);
    free(chunk);
}

static int find_type(const kiln_vk_queue *queue, uint32_t allowed, VkMemoryPropertyFlags wanted) {
    for (uint32_t i = 0; i < queue->memory.memoryTypeCount; i++)
        if (allowed >> i & 1 && (queue->memory.memoryTypes[i].propertyFlags & wanted) == wanted)
            return (int)i;
    return -1;
}

/* Vulkan guarantees every buffer a device-local memory type and a host-coherent one. */
static kiln_status create_chunk(kiln_vk_queue *queue, VkMemoryRequirements needs, bool on_host,
                                kiln_vk_chunk **chunk) {
    VkMemoryPropertyFlags wanted =
        on_host ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    int type = on_host ? find_type(queue, needs.memoryTypeBits,
                                   wanted | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
                       : -1;
    if (type < 0) type = find_type(queue, needs.memoryTypeBits, wanted);
    if (type < 0) return kiln_fail(KILN_E_DEVICE, "vulkan: the device has no suitable memory");
    kiln_vk_chunk made = {.references = 1};
    VkMemoryAllocateFlagsInfo addressed = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, NULL,
                                           VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 queue->address_of ? &addressed : NULL, needs.size, (uint32_t)type};
    KILN_TRY(kiln_vk_check(queue,
                           kiln_vk.vkAllocateMemory(queue->device, &info, NULL, &made.memory),
                           "allocate a buffer"));
    if ((*chunk = kiln_duplicate(&made, 1, sizeof made))) return KILN_OK;
    kiln_vk.vkFreeMemory(queue->device, made.memory, NULL);
    return KILN_E_NOMEM;
}

static kiln_status bind_memory(kiln_vk_queue *queue, bool on_host, kiln_vk_block *block) {
    VkMemoryRequirements needs;
    kiln_vk.vkGetBufferMemoryRequirements(queue->device, block->buffer, &needs);
    VkDeviceSize offset = 0;
    if (on_host || needs.size > SMALL_BYTES) {
        KILN_TRY(create_chunk(queue, needs, on_host, &block->chunk));
    } else {
        if (queue->open_chunk)
            offset = (VkDeviceSize)kiln_round_up((int64_t)queue->open_chunk->used,
                                                 (int64_t)needs.alignment);
        if (!queue->open_chunk || offset + needs.size > CHUNK_BYTES) {
            release_chunk(queue, queue->open_chunk);
            queue->open_chunk = NULL;
            offset = 0;
            KILN_TRY(create_chunk(queue,
                                  (VkMemoryRequirements){CHUNK_BYTES, 0, needs.memoryTypeBits},
                                  false, &queue->open_chunk));
        }
        block->chunk = queue->open_chunk;
        block->chunk->references++;
        block->chunk->used = offset + needs.size;
    }
    VkResult result =
        kiln_vk.vkBindBufferMemory(queue->device, block->buffer, block->chunk->memory, offset);
    if (result == VK_SUCCESS && on_host)
        result = kiln_vk.vkMapMemory(queue->device, block->chunk->memory, 0, VK_WHOLE_SIZE, 0,
                                     &block->mapped);
    return kiln_vk_check(queue, result, "allocate a buffer");
}

static void destroy_block(kiln_vk_queue *queue, kiln_vk_block *block) {
    kiln_vk.vkDestroyBuffer(queue->device, block->buffer, NULL);
    release_chunk(queue, block->chunk);
    *block = (kiln_vk_block){0};
}

kiln_status kiln_vk_create_block(kiln_vk_queue *queue, size_t bytes, bool on_host,
                                 kiln_vk_block *block) {
    VkBufferCreateInfo info = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = (VkDeviceSize)kiln_round_up(kiln_most((int64_t)bytes, 1), 16),
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
            VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (queue->address_of) info.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    VkBuffer buffer;
    KILN_TRY(kiln_vk_check(queue, kiln_vk.vkCreateBuffer(queue->device, &info, NULL, &buffer),
                           "create a buffer"));
    *block = (kiln_vk_block){buffer};
    kiln_status status = bind_memory(queue, on_host, block);
    if (status != KILN_OK) destroy_block(queue, block);
    if (status == KILN_OK && queue->address_of)
        block->address = queue->address_of(
            queue->device, &(VkBufferDeviceAddressInfo){
                               VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL, buffer});
    return status;
}

kiln_status kiln_vk_allocate(kiln_queue *handle, size_t bytes, uint64_t *address) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    int type = find_type(queue, UINT32_MAX, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    if (type < 0 ||
        bytes > queue->memory.memoryHeaps[queue->memory.memoryTypes[type].heapIndex].size)
        return kiln_fail(KILN_E_NOMEM, "vulkan: out of device memory for %zu bytes", bytes);
    KILN_TRY(kiln_vk_enter(queue));
    kiln_vk_block *block = kiln_allocate(1, sizeof *block);
    kiln_status status = block ? kiln_vk_create_block(queue, bytes, false, block) : KILN_E_NOMEM;
    if (status == KILN_OK && (status = kiln_handles_add(&queue->blocks, block, address)) != KILN_OK)
        destroy_block(queue, block);
    if (status != KILN_OK) free(block);
    return kiln_vk_leave(queue, status);
}

void kiln_vk_free(kiln_queue *handle, uint64_t address, size_t bytes) {
    (void)bytes;
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    if (!kiln_vk_enter_idle(queue)) return;
    kiln_vk_block *block = kiln_handles_find(&queue->blocks, address);
    kiln_handles_remove(&queue->blocks, address);
    destroy_block(queue, block);
    free(block);
    queue->destroyed++;
    kiln_vk_leave(queue, KILN_OK);
}

void kiln_vk_write_copy(const kiln_vk_queue *queue, kiln_vk_batch *batch,
                        const kiln_transfer *copy) {
    bool uploads = copy->direction == KILN_HOST_TO_DEVICE,
         downloads = copy->direction == KILN_DEVICE_TO_HOST;
    VkBufferCopy region = {uploads ? 0 : kiln_handle_offset(copy->from),
                           downloads ? 0 : kiln_handle_offset(copy->to), copy->bytes};
    kiln_vk_barrier(batch, false);
    kiln_vk.vkCmdCopyBuffer(
        batch->commands,
        uploads ? queue->staging.buffer : kiln_vk_block_at(queue, copy->from)->buffer,
        downloads ? queue->staging.buffer : kiln_vk_block_at(queue, copy->to)->buffer, 1, &region);
    VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT,
                               VK_ACCESS_HOST_READ_BIT};
    if (downloads)
        kiln_vk.vkCmdPipelineBarrier(batch->commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                                     VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, NULL, 0, NULL);
}

static kiln_status copy_by_staging(kiln_vk_queue *queue, kiln_transfer rest) {
    if (!queue->staging.buffer)
        KILN_TRY(kiln_vk_create_block(queue, STAGING_BYTES, true, &queue->staging));
    while (rest.bytes) {
        kiln_transfer part = rest;
        part.bytes = (size_t)kiln_least((int64_t)rest.bytes, STAGING_BYTES);
        kiln_vk_batch *batch;
        KILN_TRY(kiln_vk_open_batch(queue, &batch));
        if (part.direction == KILN_HOST_TO_DEVICE)
            memcpy(queue->staging.mapped, (const void *)part.from, part.bytes);
        kiln_vk_write_copy(queue, batch, &part);
        KILN_TRY(kiln_vk_finish(queue));
        if (part.direction == KILN_DEVICE_TO_HOST)
            memcpy((void *)part.to, queue->staging.mapped, part.bytes);
        rest = (kiln_transfer){rest.direction, rest.to + part.bytes, rest.from + part.bytes,
                               rest.bytes - part.bytes};
    }
    return KILN_OK;
}

/* A small upload is inlined in the command buffer, so it needs no staging and no wait. */
static kiln_status queue_copy(kiln_vk_queue *queue, const kiln_transfer *copy) {
    bool is_inline = copy->direction == KILN_HOST_TO_DEVICE && copy->bytes <= INLINE_BYTES &&
                     (copy->bytes | copy->to) % 4 == 0;
    if (!is_inline && copy->direction != KILN_DEVICE_TO_DEVICE)
        return copy_by_staging(queue, *copy);
    kiln_vk_batch *batch;
    KILN_TRY(kiln_vk_open_batch(queue, &batch));
    if (is_inline) {
        kiln_vk_barrier(batch, false);
        kiln_vk.vkCmdUpdateBuffer(batch->commands, kiln_vk_block_at(queue, copy->to)->buffer,
                                  kiln_handle_offset(copy->to), copy->bytes,
                                  (const void *)copy->from);
    } else {
        kiln_vk_write_copy(queue, batch, copy);
    }
    return kiln_vk_submit_if_idle(queue);
}

kiln_status kiln_vk_copy(kiln_queue *handle, const kiln_transfer *transfer) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    KILN_TRY(kiln_vk_enter(queue));
    return kiln_vk_leave(queue, transfer->bytes ? queue_copy(queue, transfer) : KILN_OK);
}

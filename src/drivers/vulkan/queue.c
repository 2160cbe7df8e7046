/* Submitting work in order. While the device is busy, commands accumulate in a batch, with a
 * barrier before each. A ring of batches is in flight. */
#include "drivers/vulkan/vulkan.h"

#include "drivers/shaderc.h"

#include <stdlib.h>

enum { MAX_BATCH = 32 };

static kiln_status report_loss(void) {
    return kiln_fail(KILN_E_DEVICE,
                     "vulkan: the device was lost, perhaps to a shader that ran too long or "
                     "went out of bounds; start the program again");
}

kiln_status kiln_vk_check(kiln_vk_queue *queue, VkResult result, const char *doing) {
    if (result == VK_SUCCESS) return KILN_OK;
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
        result == VK_ERROR_TOO_MANY_OBJECTS)
        return kiln_fail(KILN_E_NOMEM, "vulkan: cannot %s: out of memory", doing);
    if (result != VK_ERROR_DEVICE_LOST)
        return kiln_fail(KILN_E_DEVICE, "vulkan: cannot %s: error %d", doing, result);
    if (queue) queue->is_lost = true;
    return report_loss();
}

kiln_status kiln_vk_enter(kiln_vk_queue *queue) {
    KILN_TRY(kiln_check_not_forked("vulkan", queue->generation));
    pthread_mutex_lock(&queue->lock);
    return queue->is_lost ? kiln_vk_leave(queue, report_loss()) : KILN_OK;
}

kiln_status kiln_vk_leave(kiln_vk_queue *queue, kiln_status status) {
    pthread_mutex_unlock(&queue->lock);
    return status;
}

bool kiln_vk_enter_idle(kiln_vk_queue *queue) {
    if (queue->generation != kiln_fork_generation()) return false;
    pthread_mutex_lock(&queue->lock);
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    if (!queue->is_lost && kiln_vk_finish(queue) != KILN_OK) kiln_error_restore(&earlier);
    return true;
}

kiln_status kiln_vk_begin(kiln_vk_queue *queue, kiln_vk_batch *batch,
                          VkCommandBufferUsageFlags usage) {
    VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                       queue->command_pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    if (!batch->commands)
        KILN_TRY(kiln_vk_check(
            queue, kiln_vk.vkAllocateCommandBuffers(queue->device, &one, &batch->commands),
            "create a command buffer"));
    for (; batch->pools_begun; batch->pools_begun--)
        kiln_vk.vkResetDescriptorPool(queue->device, batch->pools[batch->pools_begun - 1], 0);
    batch->descriptors_left = 0;
    batch->ends_in_dispatch = false;
    VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
    return kiln_vk_check(queue, kiln_vk.vkBeginCommandBuffer(batch->commands, &info),
                         "begin a command buffer");
}

void kiln_vk_free_batch(kiln_vk_queue *queue, kiln_vk_batch *batch) {
    if (batch->commands)
        kiln_vk.vkFreeCommandBuffers(queue->device, queue->command_pool, 1, &batch->commands);
    for (size_t i = 0; i < batch->pool_count; i++)
        kiln_vk.vkDestroyDescriptorPool(queue->device, batch->pools[i], NULL);
    free(batch->pools);
}

/* Between two dispatches it leaves out transfers, which have a full barrier on either side. */
void kiln_vk_barrier(kiln_vk_batch *batch, bool is_for_dispatch) {
    VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT, reads = VK_ACCESS_SHADER_READ_BIT;
    if (!is_for_dispatch || !batch->ends_in_dispatch) {
        stages |= VK_PIPELINE_STAGE_TRANSFER_BIT;
        writes |= VK_ACCESS_TRANSFER_WRITE_BIT;
        reads |= VK_ACCESS_TRANSFER_READ_BIT;
    }
    batch->ends_in_dispatch = is_for_dispatch;
    VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, writes | reads};
    kiln_vk.vkCmdPipelineBarrier(batch->commands, stages, stages, 0, 1, &all, 0, NULL, 0, NULL);
}

static kiln_status await(kiln_vk_queue *queue, int current) {
    if (!queue->ring[current].is_pending) return KILN_OK;
    VkFence *fence = &queue->ring[current].fence;
    KILN_TRY(kiln_vk_check(queue,
                           kiln_vk.vkWaitForFences(queue->device, 1, fence, VK_TRUE, UINT64_MAX),
                           "finish the queued work"));
    queue->ring[current].is_pending = false;
    return kiln_vk_check(queue, kiln_vk.vkResetFences(queue->device, 1, fence), "reset a fence");
}

kiln_status kiln_vk_open_batch(kiln_vk_queue *queue, kiln_vk_batch **batch) {
    *batch = &queue->ring[queue->current].batch;
    if (!queue->batched) {
        KILN_TRY(await(queue, queue->current));
        KILN_TRY(kiln_vk_begin(queue, *batch, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
    }
    queue->batched++;
    return KILN_OK;
}

kiln_status kiln_vk_submit(kiln_vk_queue *queue, VkCommandBuffer recorded) {
    if (!queue->batched && !recorded) return KILN_OK;
    KILN_TRY(await(queue, queue->current));
    VkCommandBuffer buffers[2];
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .pCommandBuffers = buffers};
    if (queue->batched)
        buffers[info.commandBufferCount++] = queue->ring[queue->current].batch.commands;
    if (recorded) buffers[info.commandBufferCount++] = recorded;
    VkFence *fence = &queue->ring[queue->current].fence;
    VkResult result = queue->batched ? kiln_vk.vkEndCommandBuffer(buffers[0]) : VK_SUCCESS;
    if (result == VK_SUCCESS && !*fence)
        result = kiln_vk.vkCreateFence(
            queue->device, &(VkFenceCreateInfo){VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, NULL, fence);
    if (result == VK_SUCCESS) result = kiln_vk.vkQueueSubmit(queue->queue, 1, &info, *fence);
    /* Tensors depend on the commands that were dropped, so the device counts as lost. */
    queue->is_lost |= result != VK_SUCCESS && queue->batched;
    queue->batched = 0;
    KILN_TRY(kiln_vk_check(queue, result, "submit work"));
    queue->ring[queue->current].is_pending = true;
    queue->current = (queue->current + 1) % KILN_VK_SUBMISSIONS;
    return KILN_OK;
}

kiln_status kiln_vk_submit_if_idle(kiln_vk_queue *queue) {
    int last = (queue->current + KILN_VK_SUBMISSIONS - 1) % KILN_VK_SUBMISSIONS;
    bool is_busy = queue->ring[last].is_pending &&
                   kiln_vk.vkGetFenceStatus(queue->device, queue->ring[last].fence) == VK_NOT_READY;
    return is_busy && queue->batched < MAX_BATCH ? KILN_OK : kiln_vk_submit(queue, NULL);
}

kiln_status kiln_vk_finish(kiln_vk_queue *queue) {
    KILN_TRY(kiln_vk_submit(queue, NULL));
    for (int age = 0; age < KILN_VK_SUBMISSIONS; age++)
        KILN_TRY(await(queue, (queue->current + age) % KILN_VK_SUBMISSIONS));
    return KILN_OK;
}

static kiln_status wait_for_queue(kiln_queue *handle) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    KILN_TRY(kiln_vk_enter(queue));
    return kiln_vk_leave(queue, kiln_vk_finish(queue));
}

/* An event is a query pool with one timestamp. */
static kiln_status write_timestamp(kiln_vk_queue *queue, kiln_event **event) {
    if (!queue->timestamp_bits)
        return kiln_fail(KILN_E_UNAVAILABLE, "vulkan: the device has no clock");
    kiln_vk_batch *batch;
    KILN_TRY(kiln_vk_open_batch(queue, &batch));
    VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP, 1};
    VkQueryPool pool;
    KILN_TRY(kiln_vk_check(queue, kiln_vk.vkCreateQueryPool(queue->device, &info, NULL, &pool),
                           "create a timestamp"));
    kiln_vk.vkCmdResetQueryPool(batch->commands, pool, 0, 1);
    kiln_vk.vkCmdWriteTimestamp(batch->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, 0);
    *event = (kiln_event *)pool;
    return KILN_OK;
}

static kiln_status record_timestamp(kiln_queue *handle, kiln_event **event) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    KILN_TRY(kiln_vk_enter(queue));
    return kiln_vk_leave(queue, write_timestamp(queue, event));
}

static kiln_status elapsed(kiln_queue *handle, kiln_event *start, kiln_event *end,
                           double *seconds) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    KILN_TRY(wait_for_queue(handle));
    uint64_t ticks[2];
    for (int i = 0; i < 2; i++)
        KILN_TRY(kiln_vk_check(NULL,
                               kiln_vk.vkGetQueryPoolResults(
                                   queue->device, (VkQueryPool)(i ? end : start), 0, 1,
                                   sizeof *ticks, &ticks[i], sizeof *ticks, VK_QUERY_RESULT_64_BIT),
                               "read a timestamp"));
    uint64_t passed = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - queue->timestamp_bits);
    *seconds = (double)passed * queue->limits.timestampPeriod * 1e-9;
    return KILN_OK;
}

static void free_event(kiln_queue *handle, kiln_event *event) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    if (!kiln_vk_enter_idle(queue)) return;
    kiln_vk.vkDestroyQueryPool(queue->device, (VkQueryPool)event, NULL);
    kiln_vk_leave(queue, KILN_OK);
}

const kiln_driver kiln_driver_vulkan = {
    .name = "vulkan",
    .compiles_on_load = true,
    .count = kiln_vk_count,
    .open = kiln_vk_open,
    .allocate = kiln_vk_allocate,
    .free = kiln_vk_free,
    .identify = kiln_shaderc_identify,
    .compile = kiln_shaderc_compile,
    .load = kiln_vk_load,
    .unload = kiln_vk_unload,
    .copy = kiln_vk_copy,
    .launch = kiln_vk_launch,
    .wait = wait_for_queue,
    .record_event = record_timestamp,
    .elapsed = elapsed,
    .free_event = free_event,
    .record = kiln_vk_record,
    .update_recording = kiln_vk_update_recording,
    .replay = kiln_vk_replay,
    .free_recording = kiln_vk_free_recording,
};

/* What the files of the Vulkan driver share. driver.h has the contracts of its entries. */
#ifndef KILN_DRIVERS_VULKAN_VULKAN_H
#define KILN_DRIVERS_VULKAN_VULKAN_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/error.h"
#include "drivers/driver.h"
#include "drivers/vendor.h"

#include <pthread.h>

typedef struct kiln_vk_api {
#define KILN_VK_FUNCTION(name) PFN_##name name;
#include "drivers/vulkan/functions.def"
#undef KILN_VK_FUNCTION
} kiln_vk_api;

extern kiln_vk_api kiln_vk;

typedef struct kiln_vk_block {
    VkBuffer buffer;
    struct kiln_vk_chunk *chunk; /* the allocation that it lies in */
    void *mapped;
    VkDeviceAddress address;
} kiln_vk_block;

/* A command buffer, and the descriptor sets that it uses. */
typedef struct kiln_vk_batch {
    VkCommandBuffer commands;
    VkDescriptorPool *pools;
    size_t pool_count, pool_capacity;
    size_t pools_begun;
    int descriptors_left; /* descriptors left in the last pool that was begun */
    bool ends_in_dispatch;
} kiln_vk_batch;

enum { KILN_VK_SUBMISSIONS = 8 };

typedef struct kiln_vk_queue {
    VkDevice device;
    VkQueue queue;
    VkCommandPool command_pool;
    VkPhysicalDeviceLimits limits;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t timestamp_bits;
    PFN_vkGetBufferDeviceAddress address_of; /* NULL if the device has no addresses */
    int generation;

    pthread_mutex_t lock; /* guards all that follows, the VkQueue and the command pool */
    bool is_lost;
    kiln_handles blocks;
    struct kiln_vk_chunk *open_chunk;
    kiln_vk_block staging; /* between the host and the device */
    kiln_vk_block scalars; /* for a kernel with more than fit in push constants */
    uint64_t destroyed;    /* buffers so far, any of which a recording may name */
    struct {
        kiln_vk_batch batch;
        VkFence fence;
        bool is_pending;
    } ring[KILN_VK_SUBMISSIONS];
    int current; /* in the ring: the batch that is open, or will be next */
    int batched; /* commands in it; 0 if it is not open */
} kiln_vk_queue;

static inline kiln_vk_queue *kiln_as_vulkan(kiln_queue *queue) { return (kiln_vk_queue *)queue; }

/* loader.c */

kiln_status kiln_vk_count(int *devices);
VkPhysicalDevice kiln_vk_physical_device(int index, int *generation);
/* The first queue family that supports compute, or -1. */
int kiln_vk_family(VkPhysicalDevice physical, uint32_t *timestamp_bits);
/* Whether it has 16x16x16 cooperative matrices, float16 into float32, at subgroup scope. */
bool kiln_vk_has_matrices(VkPhysicalDevice physical);

/* device.c */

kiln_status kiln_vk_open(int index, kiln_queue **queue, kiln_target *target,
                         kiln_short_text *description);

/* queue.c. Entering takes the lock and leaving releases it. The other helpers need it held. */

kiln_status kiln_vk_enter(kiln_vk_queue *queue);
/* Returns `status`. */
kiln_status kiln_vk_leave(kiln_vk_queue *queue, kiln_status status);
/* Enters and waits for the device, for entries that free something. Records no error. False after a
 * fork. */
bool kiln_vk_enter_idle(kiln_vk_queue *queue);
/* `queue` may be NULL; else it remembers a lost device. */
kiln_status kiln_vk_check(kiln_vk_queue *queue, VkResult result, const char *doing);

kiln_status kiln_vk_begin(kiln_vk_queue *queue, kiln_vk_batch *batch,
                          VkCommandBufferUsageFlags usage);
void kiln_vk_free_batch(kiln_vk_queue *queue, kiln_vk_batch *batch);
/* Makes what follows wait for all earlier commands, and see what they wrote. */
void kiln_vk_barrier(kiln_vk_batch *batch, bool is_for_dispatch);
/* The open batch, for one more command. */
kiln_status kiln_vk_open_batch(kiln_vk_queue *queue, kiln_vk_batch **batch);
/* Submits the open batch if the device has nothing to do, or the batch is long. */
kiln_status kiln_vk_submit_if_idle(kiln_vk_queue *queue);
/* Submits the open batch, and then `recorded` unless it is NULL. */
kiln_status kiln_vk_submit(kiln_vk_queue *queue, VkCommandBuffer recorded);
kiln_status kiln_vk_finish(kiln_vk_queue *queue);

/* memory.c */

kiln_status kiln_vk_create_block(kiln_vk_queue *queue, size_t bytes, bool on_host,
                                 kiln_vk_block *block);
kiln_status kiln_vk_allocate(kiln_queue *queue, size_t bytes, uint64_t *address);
void kiln_vk_free(kiln_queue *queue, uint64_t address, size_t bytes);
kiln_status kiln_vk_copy(kiln_queue *queue, const kiln_transfer *transfer);
static inline const kiln_vk_block *kiln_vk_block_at(const kiln_vk_queue *queue, uint64_t address) {
    return kiln_handles_find(&queue->blocks, address);
}
/* Records a copy. A host side of the transfer is the staging buffer. */
void kiln_vk_write_copy(const kiln_vk_queue *queue, kiln_vk_batch *batch,
                        const kiln_transfer *transfer);

/* pipelines.c */

kiln_status kiln_vk_load(kiln_queue *queue, const kiln_text *binary,
                         const kiln_prototype *prototype, kiln_text *native,
                         kiln_function **function);
void kiln_vk_unload(kiln_queue *queue, kiln_function *function);
kiln_status kiln_vk_write_launch(kiln_vk_queue *queue, kiln_vk_batch *batch,
                                 const kiln_function *function, const kiln_launch *launch);

/* recordings.c */

kiln_status kiln_vk_launch(kiln_queue *queue, kiln_function *function, const kiln_launch *launch);
kiln_status kiln_vk_record(kiln_queue *queue, const kiln_command *commands, size_t count,
                           kiln_recording **recording);
kiln_status kiln_vk_update_recording(kiln_queue *queue, kiln_recording *recording, size_t position,
                                     const kiln_command *command);
kiln_status kiln_vk_replay(kiln_queue *queue, kiln_recording *recording);
void kiln_vk_free_recording(kiln_queue *queue, kiln_recording *recording);

#endif

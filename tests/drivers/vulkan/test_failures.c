/* What the Vulkan driver tells the device and does when that fails, and that its validation is
 * really on. Each test tampers with the driver, so it runs in a process of its own. */
#include "support/check.h"

#include "drivers/vulkan/vulkan.h"
#include "runtime/device.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int ending_of(bool (*body)(kiln_device *)) {
    pid_t child = fork();
    if (child == 0) {
        kiln_device *device = kiln_device_get("vulkan");
        _exit(!(device && body(device)));
    }
    int ending;
    KILN_CHECK_EQ(waitpid(child, &ending, 0), child);
    return ending;
}

static VkResult lose_device(VkQueue queue, uint32_t count, const VkSubmitInfo *work,
                            VkFence fence) {
    (void)queue, (void)count, (void)work, (void)fence;
    return VK_ERROR_DEVICE_LOST;
}

static bool says_lost(kiln_status status) {
    return status == KILN_E_DEVICE && strstr(kiln_last_error()->message, "the device was lost");
}

static bool outlives_a_loss(kiln_device *device) {
    float values[2] = {1, 2};
    kiln_tensor *x = kiln_from_data(device, KILN_F32, KILN_SHAPE(2), values, sizeof values);
    PFN_vkQueueSubmit real = kiln_vk.vkQueueSubmit;
    kiln_vk.vkQueueSubmit = lose_device;
    bool is_reported = says_lost(kiln_read(kiln_add(x, x), values, sizeof values));
    kiln_vk.vkQueueSubmit = real;
    bool stays_lost =
        says_lost(kiln_synchronize(device)) && says_lost(kiln_read(x, values, sizeof values));
    kiln_tensor *y =
        kiln_from_data(kiln_device_get("interp"), KILN_F32, KILN_SHAPE(2), values, sizeof values);
    return is_reported && stays_lost &&
           kiln_read(kiln_add(y, y), values, sizeof values) == KILN_OK && values[1] == 4;
}

KILN_TEST(a_lost_device_is_an_error_from_then_on) { KILN_CHECK_EQ(ending_of(outlives_a_loss), 0); }

static PFN_vkCreateComputePipelines create_pipelines;
static bool has_named_entry;

static VkResult note_entry(VkDevice device, VkPipelineCache cache, uint32_t count,
                           const VkComputePipelineCreateInfo *infos,
                           const VkAllocationCallbacks *allocator, VkPipeline *pipelines) {
    has_named_entry = strncmp(infos->stage.pName, "exp_", strlen("exp_")) == 0;
    return create_pipelines(device, cache, count, infos, allocator, pipelines);
}

static bool names_its_entry(kiln_device *device) {
    float values[2] = {0, 0};
    kiln_tensor *x = kiln_from_data(device, KILN_F32, KILN_SHAPE(2), values, sizeof values);
    create_pipelines = kiln_vk.vkCreateComputePipelines;
    kiln_vk.vkCreateComputePipelines = note_entry;
    return kiln_read(kiln_exp(x), values, sizeof values) == KILN_OK && values[1] == 1 &&
           has_named_entry;
}

KILN_TEST(tools_see_the_name_of_a_kernel) { KILN_CHECK_EQ(ending_of(names_its_entry), 0); }

static bool misuses_vulkan(kiln_device *device) {
    VkBuffer buffer;
    VkBufferCreateInfo no_size_or_use = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO};
    kiln_vk.vkCreateBuffer(kiln_as_vulkan(device->queue)->device, &no_size_or_use, NULL, &buffer);
    return true;
}

KILN_TEST(the_validation_layer_stops_a_test_that_it_objects_to) {
    if (!getenv("VK_LAYER_SETTINGS_PATH")) KILN_SKIP("the validation layer is set up by make test");
    int ending = ending_of(misuses_vulkan);
    KILN_CHECK(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGTRAP);
}

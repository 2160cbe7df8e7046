/* Launches, one at a time and replayed. A command buffer cannot be updated, so a recording gets one
 * of its own only when it is replayed unchanged. */
#include "drivers/vulkan/vulkan.h"

#include <stdlib.h>

typedef struct step {
    kiln_command command;
    kiln_launch launch;
} step;

typedef struct recording {
    step *steps;
    size_t count;
    bool has_changed, is_built;
    uint64_t destroyed; /* the queue's `destroyed` when it was built */
    kiln_vk_batch batch;
} recording;

static kiln_status write_command(kiln_vk_queue *queue, kiln_vk_batch *batch,
                                 const kiln_command *command) {
    if (command->function)
        return kiln_vk_write_launch(queue, batch, command->function, command->launch);
    kiln_vk_write_copy(queue, batch, &command->transfer);
    return KILN_OK;
}

static kiln_status batch_command(kiln_vk_queue *queue, const kiln_command *command) {
    kiln_vk_batch *batch;
    KILN_TRY(kiln_vk_open_batch(queue, &batch));
    return write_command(queue, batch, command);
}

kiln_status kiln_vk_launch(kiln_queue *handle, kiln_function *function, const kiln_launch *launch) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    KILN_TRY(kiln_vk_enter(queue));
    kiln_status status = batch_command(queue, &(kiln_command){function, launch});
    return kiln_vk_leave(queue, status == KILN_OK ? kiln_vk_submit_if_idle(queue) : status);
}

kiln_status kiln_vk_update_recording(kiln_queue *handle, kiln_recording *updated, size_t position,
                                     const kiln_command *command) {
    (void)handle;
    recording *self = (recording *)updated;
    step *changed = &self->steps[position];
    if (command->function) changed->launch = *command->launch;
    changed->command = (kiln_command){command->function, &changed->launch, command->transfer};
    self->has_changed = true;
    return KILN_OK;
}

kiln_status kiln_vk_record(kiln_queue *handle, const kiln_command *commands, size_t count,
                           kiln_recording **out) {
    recording made = {kiln_allocate(count, sizeof(step)), count};
    if (!made.steps || !(*out = kiln_duplicate(&made, 1, sizeof made))) {
        free(made.steps);
        return KILN_E_NOMEM;
    }
    for (size_t i = 0; i < count; i++) kiln_vk_update_recording(handle, *out, i, &commands[i]);
    return KILN_OK;
}

static kiln_status build(kiln_vk_queue *queue, recording *self) {
    self->is_built = false;
    if (self->batch.commands) KILN_TRY(kiln_vk_finish(queue)); /* it may be in flight */
    KILN_TRY(kiln_vk_begin(queue, &self->batch, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < self->count && status == KILN_OK; i++)
        status = write_command(queue, &self->batch, &self->steps[i].command);
    KILN_TRY(
        kiln_vk_check(queue, kiln_vk.vkEndCommandBuffer(self->batch.commands), "record commands"));
    self->is_built = status == KILN_OK;
    self->destroyed = queue->destroyed;
    return status;
}

static kiln_status replay(kiln_vk_queue *queue, recording *self) {
    if (self->has_changed) {
        self->has_changed = self->is_built = false;
        for (size_t i = 0; i < self->count; i++)
            KILN_TRY(batch_command(queue, &self->steps[i].command));
        return kiln_vk_submit(queue, NULL);
    }
    /* A new buffer may have the address of one that was destroyed. */
    if (!self->is_built || self->destroyed != queue->destroyed) KILN_TRY(build(queue, self));
    return kiln_vk_submit(queue, self->batch.commands);
}

kiln_status kiln_vk_replay(kiln_queue *handle, kiln_recording *replayed) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    KILN_TRY(kiln_vk_enter(queue));
    return kiln_vk_leave(queue, replay(queue, (recording *)replayed));
}

void kiln_vk_free_recording(kiln_queue *handle, kiln_recording *unwanted) {
    kiln_vk_queue *queue = kiln_as_vulkan(handle);
    recording *self = (recording *)unwanted;
    if (self->batch.commands && kiln_vk_enter_idle(queue)) {
        kiln_vk_free_batch(queue, &self->batch);
        kiln_vk_leave(queue, KILN_OK);
    }
    free(self->steps);
    free(self);
}

/* An export's weights: packed and folded as for a replay, and then laid out in one file. */
#include "export/function.h"

#include "base/error.h"
#include "execute/memory.h"

#include <stdlib.h>
#include <string.h>

/* The file starts with this, whose last character is the format's version, and then the stamp. */
static const char magic[KILN_WEIGHTS_STAMP_OFFSET] = "KILNWTS1";

typedef struct kiln_stored_weight {
    kiln_hash hash;
    size_t offset;
} kiln_stored_weight;

static kiln_buffer *packed_weight(kiln_weights_file *file, kiln_tensor *tensor,
                                  const kiln_layout *layout) {
    if (!KILN_RESERVE(file->packed, file->packed_capacity, file->packed_count + 1)) return NULL;
    kiln_packed *packed = &file->packed[file->packed_count++];
    *packed = (kiln_packed){0};
    if (kiln_pack_tensor(tensor, layout, false, packed) != KILN_OK) return NULL;
    kiln_buffer *buffer = kiln_buffer_retain(packed->kept->buffer);
    if (!packed->node) kiln_packed_free(packed); /* shared memory is packed anew each time */
    return buffer;
}

static kiln_status find_arguments(kiln_weights_file *file, const kiln_capture *capture,
                                  const kiln_layout *layouts, kiln_buffer **arguments) {
    for (size_t i = 0; i < capture->argument_count; i++)
        if (capture->constants[i]) arguments[i] = kiln_buffer_retain(capture->constants[i]->buffer);
    for (size_t i = 0; i < capture->input_count; i++) {
        const kiln_captured_input *input = &capture->inputs[i];
        if (input->argument < 0 || !input->fixed) continue;
        const kiln_layout *layout = &layouts[input->argument];
        arguments[input->argument] = layout->rank ? packed_weight(file, input->fixed, layout)
                                                  : kiln_stored_memory(input->fixed, false);
        if (!arguments[input->argument]) return kiln_earlier_failure();
    }
    return KILN_OK;
}

/* The IR for any CPU runs on this one. */
static kiln_status copy_for_host(const kiln_program *setup, kiln_device *host, kiln_program *copy) {
    for (size_t i = 0; i < setup->slot_count; i++) {
        if (kiln_program_add_slot(copy, host, setup->slots[i].dtype, setup->slots[i].bytes) < 0)
            return KILN_E_NOMEM;
        copy->slots[i].input = setup->slots[i].input;
        copy->slots[i].output = setup->slots[i].output;
    }
    for (size_t i = 0; i < setup->step_count; i++) {
        kiln_step step = setup->steps[i];
        if (step.executable && !(step.executable = kiln_executable_get(
                                     host, kiln_ir_clone(kiln_executable_ir(step.executable)))))
            return kiln_earlier_failure();
        kiln_status status = kiln_program_add_step(copy, &step);
        if (step.executable) kiln_executable_release(step.executable);
        KILN_TRY(status);
    }
    return kiln_program_finish(copy);
}

static kiln_status move_to_host(kiln_buffer **buffer, kiln_device *host) {
    kiln_buffer *old = *buffer;
    if (old->device == host && old->address % KILN_VECTOR_ALIGNMENT == 0) return KILN_OK;
    *buffer = kiln_buffer_create(host, old->bytes);
    kiln_status status =
        *buffer ? kiln_buffer_copy(*buffer, 0, old, 0, old->bytes) : kiln_earlier_failure();
    kiln_buffer_release(old);
    return status;
}

static kiln_status run_setup(const kiln_program *setup, kiln_buffer **inputs,
                             kiln_buffer **outputs) {
    kiln_device *host = kiln_device_open("cpu");
    if (!host) return kiln_earlier_failure();
    for (size_t i = 0; i < setup->slot_count; i++)
        if (setup->slots[i].input >= 0)
            KILN_TRY(move_to_host(&inputs[setup->slots[i].input], host));
    kiln_program *copy = kiln_program_create();
    kiln_status status = copy ? copy_for_host(setup, host, copy) : KILN_E_NOMEM;
    if (status == KILN_OK) status = kiln_program_run(copy, inputs, NULL, outputs);
    kiln_program_release(copy);
    return status;
}

kiln_status kiln_find_weights(kiln_weights_file *file, const kiln_capture *capture,
                              const kiln_schedule *schedule, kiln_buffer **buffers) {
    size_t count = capture->argument_count + schedule->setup.output_count;
    kiln_buffer **arguments = kiln_allocate(count, sizeof(kiln_buffer *));
    if (!arguments) return KILN_E_NOMEM;
    kiln_status status = find_arguments(file, capture, schedule->layouts, arguments);
    if (status == KILN_OK && schedule->setup.output_count)
        status = run_setup(schedule->setup.program, arguments, arguments + capture->argument_count);
    const kiln_program *program = schedule->program;
    for (size_t i = 0; i < program->slot_count; i++)
        if (program->slots[i].input >= 0 && arguments[program->slots[i].input])
            buffers[i] = kiln_buffer_retain(arguments[program->slots[i].input]);
    for (size_t i = 0; i < count; i++) kiln_buffer_release(arguments[i]);
    free((void *)arguments);
    return status;
}

static void pad(kiln_text *contents) {
    static const char zeros[KILN_EXPORT_ALIGNMENT];
    kiln_text_append(contents, zeros, (0 - contents->length) % KILN_EXPORT_ALIGNMENT);
}

static kiln_status store_once(kiln_weights_file *file, const char *values, size_t bytes,
                              size_t *offset) {
    kiln_hash hash = {0};
    kiln_hash_word(&hash, bytes);
    kiln_hash_bytes(&hash, values, bytes);
    for (size_t i = 0; i < file->count; i++) {
        *offset = file->entries[i].offset;
        if (kiln_hash_equal(file->entries[i].hash, hash)) return KILN_OK;
    }
    if (!KILN_RESERVE(file->entries, file->capacity, file->count + 1)) return KILN_E_NOMEM;
    if (!file->count) kiln_text_append(&file->contents, magic, sizeof magic);
    pad(&file->contents);
    *offset = file->contents.length;
    file->entries[file->count++] = (kiln_stored_weight){hash, *offset};
    kiln_hash_bytes(&file->hash, &hash, sizeof hash);
    kiln_text_append(&file->contents, values, bytes);
    pad(&file->contents);
    return file->contents.failed ? KILN_E_NOMEM : KILN_OK;
}

kiln_status kiln_store_weight(kiln_weights_file *file, kiln_buffer *buffer, size_t bytes,
                              size_t *offset) {
    if (buffer->device->driver->host_memory)
        return store_once(file, (const char *)(uintptr_t)buffer->address, bytes, offset);
    char *values = kiln_allocate(bytes, 1);
    kiln_status status = values ? kiln_buffer_read(buffer, 0, values, bytes) : KILN_E_NOMEM;
    if (status == KILN_OK) status = store_once(file, values, bytes, offset);
    free(values);
    return status;
}

kiln_status kiln_write_weights(kiln_weights_file *file, uint64_t stamp, const char *folder,
                               const char *name) {
    if (!file->count) return KILN_OK;
    memcpy(file->contents.chars + KILN_WEIGHTS_STAMP_OFFSET, &stamp, sizeof stamp);
    return kiln_export_write_file(folder, name, ".weights", &file->contents);
}

void kiln_weights_file_free(kiln_weights_file *file) {
    for (size_t i = 0; i < file->packed_count; i++) kiln_packed_free(&file->packed[i]);
    free(file->packed);
    free(file->entries);
    kiln_text_free(&file->contents);
}

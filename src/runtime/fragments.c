/* Finding out how a Vulkan driver lays out its cooperative matrices, which no API tells. */
#include "runtime/buffer.h"
#include "runtime/compile.h"

#include "base/error.h"

extern const char kiln_prelude_vulkan_fragments_glsl[];

static kiln_status count_misplaced(kiln_device *device, kiln_function *probe, uint32_t *count) {
    kiln_buffer *result = kiln_buffer_create(device, sizeof *count);
    if (!result) return kiln_earlier_failure();
    kiln_launch launch = {.word_count = 1, .grid = {1, 1, 1}, .threads = {32, 1, 1}};
    launch.words[0] = result->address;
    kiln_status status = device->driver->launch(device->queue, probe, &launch);
    if (status == KILN_OK) status = kiln_buffer_read(result, 0, count, sizeof *count);
    kiln_buffer_release(result);
    return status;
}

kiln_status kiln_probe_fragments(kiln_device *device) {
    if (device->target.matrix_units != KILN_MATRIX_COOPERATIVE) return KILN_OK;
    kiln_text binary = {0};
    kiln_function *probe = NULL;
    kiln_prototype prototype = {.word_count = 1, {KILN_WORD_WRITTEN}, .subgroup_size = 32};
    kiln_status status = kiln_compile_source(&device->target, "fragments",
                                             kiln_prelude_vulkan_fragments_glsl, &binary);
    if (status == KILN_OK) status = kiln_load_binary(device, &binary, &prototype, &probe);
    kiln_text_free(&binary);
    KILN_TRY(status);
    uint32_t misplaced = UINT32_MAX;
    status = count_misplaced(device, probe, &misplaced);
    device->driver->unload(device->queue, probe);
    device->target.has_rows_first = !(misplaced >> 16);
    device->target.has_known_fragments = device->target.has_rows_first || !(misplaced & UINT16_MAX);
    return status;
}

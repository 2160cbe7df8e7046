/* From a user's source to an executable. */
#include "shader/shader.h"

#include "base/error.h"
#include "drivers/shaderc.h"
#include "runtime/compile.h"
#include "runtime/preferences.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SOURCE_BYTES = 16 << 20, SPIRV_MAGIC = 0x07230203, SPIRV_HEADER_BYTES = 20 };

static const struct {
    const char *name, *device;
} languages[] = {
    {"GLSL", "vulkan"}, {"SPIR-V", "vulkan"}, {"OpenCL C", "opencl"}, {"CUDA", "cuda"}};

typedef struct shader_builder {
    kiln_shader *shader;
    kiln_constants constants;
    kiln_text source, macros, binary;
} shader_builder;

/* NVIDIA's OpenCL ignores #line, so on OpenCL the constants are -D options. A float is written in
 * hexadecimal, which does not depend on the locale. */
static kiln_status define_constants(shader_builder *b, bool as_options) {
    kiln_text *text = as_options ? &b->macros : &b->source;
    for (size_t i = 0; i < b->constants.given_count; i++) {
        const kiln_kernel_argument *given = &b->constants.given[i];
        float real = (float)given->real;
        kiln_text_printf(text,
                         as_options ? " -DKILN_CONSTANT_%zu=" : "\n#define KILN_CONSTANT_%zu ", i);
        if (given->kind == KILN_ARGUMENT_INTEGER) {
            kiln_text_printf(text, "(%" PRId64 ")", given->integer);
        } else if (given->kind == KILN_ARGUMENT_REAL && isfinite(real)) {
            int exponent;
            long mantissa = lrintf(ldexpf(frexpf(fabsf(real), &exponent), 24));
            kiln_text_printf(text, "(%s0x%lxp%df)", signbit(real) ? "-" : "", mantissa,
                             exponent - 24);
        } else {
            return kiln_fail(KILN_E_ARGUMENT, "specialisation constant %zu must be a finite number",
                             i);
        }
    }
    if (!as_options) kiln_text_printf(text, "\n#line 1\n");
    return text->failed ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status take_spirv(shader_builder *b, const void *source, size_t bytes) {
    kiln_text_append(&b->binary, source, bytes);
    if (b->binary.failed) return KILN_E_NOMEM;
    if (bytes < SPIRV_HEADER_BYTES || bytes % 4 ||
        *(const uint32_t *)b->binary.chars != SPIRV_MAGIC)
        return kiln_fail(KILN_E_FORMAT, "these %zu bytes are not SPIR-V, or are cut off", bytes);
    return kiln_spirv_validate(&b->shader->device->target, source, bytes);
}

static kiln_status compile(shader_builder *b, kiln_shader_language language, const char *source,
                           size_t bytes) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    kiln_device *device = b->shader->device;
    if (language == KILN_SHADER_SPIRV) return take_spirv(b, source, bytes);
    if (bytes && !source[bytes - 1]) bytes--; /* a caller may have passed sizeof a string */
    if (memchr(source, 0, bytes))
        return kiln_fail(KILN_E_SOURCE, "the source is not text: it holds a zero byte");
    size_t mark = bytes >= 3 && memcmp(source, byte_order_mark, 3) == 0 ? 3 : 0;
    if (language != KILN_SHADER_GLSL) KILN_TRY(define_constants(b, language == KILN_SHADER_OPENCL));
    kiln_text_append(&b->source, source + mark, bytes - mark);
    kiln_text_printf(&b->source, "\n");
    if (b->source.failed) return KILN_E_NOMEM;
    if (language == KILN_SHADER_CUDA)
        return kiln_cuda_inspect(&device->target, b->source.chars, &b->binary,
                                 &b->shader->interface);
    kiln_target target = device->target;
    target.is_user_source = true;
    KILN_TRY(kiln_compile_source(&target, "shader", b->source.chars, &b->binary));
    return device->driver->inspect ? device->driver->inspect(device->queue, b->source.chars,
                                                             b->macros.chars, &b->shader->interface)
                                   : KILN_OK;
}

static kiln_status check_requirements(kiln_shader *shader, const int *wanted) {
    const kiln_interface *interface = &shader->interface;
    const kiln_device *device = shader->device;
    unsigned lacking = interface->features & ~device->limits.features;
    if (lacking)
        return kiln_fail(KILN_E_UNAVAILABLE, "the shader needs %s, which %s lacks",
                         kiln_feature_name((kiln_feature)(lacking & -lacking)), device->name);
    if (interface->shared_bytes > device->limits.shared_bytes)
        return kiln_fail(KILN_E_LIMIT,
                         "the shader needs %" PRIu64 " bytes of shared memory, but %s has %zu",
                         interface->shared_bytes, device->name, device->limits.shared_bytes);
    bool declares = interface->threads[0] || device->target.language == KILN_LANGUAGE_GLSL;
    int64_t size[3];
    for (int axis = 0; axis < 3; axis++) {
        size[axis] = declares ? interface->threads[axis] : wanted[axis] ? wanted[axis] : 1;
        if (wanted[axis] && wanted[axis] != size[axis])
            return kiln_fail(KILN_E_ARGUMENT,
                             "the shader declares a local size of %" PRId64
                             " along axis %d, not %d",
                             size[axis], axis, wanted[axis]);
    }
    KILN_TRY(kiln_check_local_size(device, size));
    for (int axis = 0; axis < 3; axis++) shader->local_size[axis] = (int)size[axis];
    return KILN_OK;
}

static kiln_status count_pushed_words(kiln_shader *shader) {
    const kiln_interface *interface = &shader->interface;
    int64_t bytes = 0, buffers = 0;
    for (const kiln_interface_param *param = interface->params;
         param < interface->params + interface->param_count; param++) {
        buffers += param->is_buffer;
        if (!param->is_buffer)
            bytes = kiln_most(bytes, param->location + (int64_t)kiln_dtype_size(param->dtype));
    }
    int64_t most =
        kiln_least(shader->device->target.push_constant_bytes, 4 * (KILN_MAX_PARAMS - buffers));
    if (bytes > most)
        return kiln_fail(KILN_E_LIMIT,
                         "the shader has %" PRId64
                         " bytes of push constants, but %s allows %" PRId64,
                         bytes, shader->device->name, most);
    shader->pushed_words = (int)kiln_divide_up(bytes, 4);
    return KILN_OK;
}

static void add_word(kiln_ir *ir, kiln_prototype *prototype, kiln_interface_param param) {
    char name[KILN_NAME_BYTES];
    (void)snprintf(name, sizeof name, "argument %d", prototype->word_count);
    if (param.is_buffer)
        kiln_ir_buffer(ir, name, KILN_U8, param.written, 1);
    else
        kiln_ir_scalar(ir, name, param.dtype, 1);
    prototype->kinds[prototype->word_count++] = !param.is_buffer
                                                    ? (uint8_t)kiln_dtype_size(param.dtype)
                                                : param.written ? KILN_WORD_WRITTEN
                                                                : KILN_WORD_BUFFER;
}

static kiln_status load(shader_builder *b) {
    kiln_shader *shader = b->shader;
    const kiln_interface *interface = &shader->interface;
    bool is_vulkan = shader->device->target.language == KILN_LANGUAGE_GLSL;
    if (is_vulkan) KILN_TRY(count_pushed_words(shader));
    uint32_t bindings[KILN_MAX_PARAMS];
    kiln_prototype prototype = {interface->entry, .bindings = bindings, b->macros.chars,
                                b->constants.items, b->constants.count};
    memcpy(prototype.threads, shader->local_size, sizeof prototype.threads);
    kiln_ir *ir = kiln_ir_create("shader");
    if (!ir) return KILN_E_NOMEM;
    for (int i = 0; i < interface->param_count; i++) {
        if (is_vulkan && !interface->params[i].is_buffer) continue;
        bindings[prototype.word_count] = interface->params[i].location;
        add_word(ir, &prototype, interface->params[i]);
    }
    for (int i = 0; i < shader->pushed_words; i++)
        add_word(ir, &prototype, (kiln_interface_param){.dtype = KILN_U32});
    shader->executable = kiln_executable_of_binary(shader->device, ir, &b->binary, &prototype);
    return shader->executable ? KILN_OK : kiln_earlier_failure();
}

static kiln_status build(shader_builder *b, kiln_shader_language language, const void *source,
                         size_t bytes, const kiln_shader_options *options) {
    kiln_interface *interface = &b->shader->interface;
    if ((size_t)language >= KILN_LENGTH(languages) || !source ||
        (options->constant_count && !options->constants))
        return kiln_fail(
            KILN_E_ARGUMENT,
            "a shader needs a known language, its source, and the constants that are counted");
    if (strcmp(b->shader->device->driver->name, languages[language].device) != 0)
        return kiln_fail(KILN_E_ARGUMENT, "%s runs on %s, not on %s", languages[language].name,
                         languages[language].device, b->shader->device->name);
    if (bytes > MAX_SOURCE_BYTES || options->constant_count > KILN_MAX_CONSTANTS ||
        snprintf(interface->entry, sizeof interface->entry, "%s",
                 options->entry ? options->entry : "") >= (int)sizeof interface->entry)
        return kiln_fail(
            KILN_E_LIMIT,
            "a shader may have %d MiB, %d constants, and %zu bytes in the name of its entry",
            MAX_SOURCE_BYTES >> 20, KILN_MAX_CONSTANTS, sizeof interface->entry - 1);
    kiln_status status = compile(b, language, source, bytes);
    if (status == KILN_E_COMPILE) return kiln_fail(KILN_E_SOURCE, "%s", kiln_last_error()->message);
    KILN_TRY(status);
    if (language <= KILN_SHADER_SPIRV)
        KILN_TRY(kiln_spirv_inspect(&b->binary, &b->constants, interface));
    KILN_TRY(check_requirements(b->shader, options->local_size));
    return load(b);
}

kiln_shader *kiln_shader_create(kiln_device *device, kiln_shader_language language,
                                const void *source, size_t bytes,
                                const kiln_shader_options *options) {
    static const kiln_shader_options defaults;
    if (!options) options = &defaults;
    shader_builder b = {device ? kiln_allocate(1, sizeof(kiln_shader)) : NULL,
                        {options->constants, options->constant_count}};
    if (!b.shader) return NULL;
    b.shader->device = device;
    kiln_status status = build(&b, language, source, bytes, options);
    kiln_text_free(&b.source);
    kiln_text_free(&b.macros);
    kiln_text_free(&b.binary);
    if (status == KILN_OK) return b.shader;
    free(b.shader);
    return NULL;
}

void kiln_shader_free(kiln_shader *shader) {
    if (shader) kiln_executable_release(shader->executable);
    free(shader);
}

const int *kiln_shader_local_size(const kiln_shader *shader) {
    return shader ? shader->local_size : NULL;
}

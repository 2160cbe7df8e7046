/* Choosing the GLSL compiler, and running glslc and spirv-val. */
#include "drivers/shaderc.h"

#include "base/error.h"
#include "base/settings.h"
#include "drivers/tools.h"
#include "drivers/vendor.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* Where the Make targets install shaderc, which is newer than most systems' own. */
static char own_shaderc[PATH_MAX + 32];
static bool has_library;

typedef struct program_path {
    char chars[sizeof own_shaderc + 32];
} program_path;

static program_path find_program(const char *name) {
    program_path path;
    (void)snprintf(path.chars, sizeof path.chars, "%s/bin/%s", own_shaderc, name);
    if (!kiln_program_exists(path.chars)) (void)snprintf(path.chars, sizeof path.chars, "%s", name);
    return path;
}

/* Its library does not load beside an older C++ library, and then its glslc comes next. */
static void find_shaderc(void) {
    char own[PATH_MAX];
    kiln_own_folder(own);
    (void)snprintf(own_shaderc, sizeof own_shaderc, "%s/../kiln-shaderc", own);
    has_library = kiln_libshaderc_open(own_shaderc) ||
                  (!strchr(find_program("glslc").chars, '/') && kiln_libshaderc_open(NULL));
}

static void look_for_shaderc(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_shaderc);
}

static bool uses_library(const kiln_target *target) {
    look_for_shaderc();
    return has_library && !kiln_setting("KILN_GLSLC") &&
           !(target->is_user_source && kiln_program_exists(find_program("glslc").chars));
}

static kiln_status start(kiln_tool *tool, const char *program, const char *setting,
                         const char *package) {
    look_for_shaderc();
    program_path found = find_program(program);
    const char *chosen = kiln_setting(setting) ? kiln_setting(setting) : found.chars;
    if (kiln_tool_start(tool, chosen) || tool->status != KILN_OK) return tool->status;
    return kiln_fail(KILN_E_UNAVAILABLE, "vulkan: '%s' was not found: install %s, or set %s",
                     chosen, package, setting);
}

static const char *environment(const kiln_target *target) {
    return target->architecture >= 12 ? "vulkan1.2" : "vulkan1.1";
}

/* Every driver optimises SPIR-V again, so doing it here would only cost time. */
static kiln_status start_compiler(const kiln_target *target, kiln_tool *tool) {
    *tool = (kiln_tool){.title = "the GLSL compiler"};
    KILN_TRY(start(tool, "glslc", "KILN_GLSLC", "glslc"));
    kiln_tool_add(tool, target->architecture >= 12 ? "-w --target-env=vulkan1.2"
                                                   : "-w --target-env=vulkan1.1");
    return tool->status;
}

kiln_status kiln_shaderc_identify(const kiln_target *target, kiln_text *identity) {
    kiln_tool tool;
    if (uses_library(target)) {
        kiln_libshaderc_identify(identity);
        kiln_text_printf(identity, "%s\n", environment(target));
        return identity->failed ? KILN_E_NOMEM : KILN_OK;
    }
    kiln_status status = start_compiler(target, &tool);
    if (status == KILN_OK) kiln_tool_identify(&tool, identity);
    kiln_arena_free(&tool.arena);
    return status == KILN_OK && identity->failed ? KILN_E_NOMEM : status;
}

kiln_status kiln_shaderc_compile(const kiln_target *target, const char *source, kiln_text *binary) {
    if (uses_library(target)) return kiln_libshaderc_compile(target, source, binary);
    kiln_tool tool;
    kiln_status status = start_compiler(target, &tool);
    if (status == KILN_OK)
        status =
            kiln_tool_run(&tool, &(kiln_tool_input){"shader.comp", source, strlen(source)}, binary);
    kiln_arena_free(&tool.arena);
    return status;
}

kiln_status kiln_spirv_validate(const kiln_target *target, const void *binary, size_t bytes) {
    kiln_tool tool = {.title = "the SPIR-V validator"};
    kiln_status status = start(&tool, "spirv-val", "KILN_SPIRV_VAL", "spirv-tools");
    kiln_tool_add(&tool, target->architecture >= 12 ? "--scalar-block-layout --target-env"
                                                    : "--target-env");
    kiln_tool_add(&tool, environment(target));
    if (status == KILN_OK)
        status = kiln_tool_run(&tool, &(kiln_tool_input){"shader.spv", binary, bytes}, NULL);
    kiln_arena_free(&tool.arena);
    return status == KILN_E_COMPILE ? kiln_fail(KILN_E_FORMAT, "%s", kiln_last_error()->message)
                                    : status;
}

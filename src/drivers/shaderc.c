/* Running glslc and spirv-val. */
#include "drivers/shaderc.h"

#include "base/error.h"
#include "base/settings.h"
#include "drivers/tools.h"

#include <string.h>

static kiln_status start(kiln_tool *tool, const char *program, const char *setting,
                         const char *package) {
    const char *chosen = kiln_setting(setting);
    if (kiln_tool_start(tool, chosen ? chosen : program) || tool->status != KILN_OK)
        return tool->status;
    return kiln_fail(KILN_E_UNAVAILABLE, "vulkan: '%s' was not found: install %s, or set %s",
                     chosen ? chosen : program, package, setting);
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
    kiln_status status = start_compiler(target, &tool);
    if (status == KILN_OK) kiln_tool_identify(&tool, identity);
    kiln_arena_free(&tool.arena);
    return status == KILN_OK && identity->failed ? KILN_E_NOMEM : status;
}

kiln_status kiln_shaderc_compile(const kiln_target *target, const char *source, kiln_text *binary) {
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

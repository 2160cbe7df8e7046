/* Runs the system's C compiler. */
#include "drivers/cpu/cpu.h"

#include "base/error.h"
#include "base/settings.h"

#include <string.h>

static const char common_flags[] = "-O2 -std=gnu11 -w -pipe -nostdlib -shared -fPIC "
                                   "-ffp-contract=off -fno-math-errno -fno-strict-aliasing "
                                   "-fno-stack-protector";
/* Linking libm makes a kernel load it, in case the host program has not. */
static const char libraries[] = "-lm -lgcc";

static const char *const isa_flags[] = {
    [KILN_ISA_GENERIC] = "",
    [KILN_ISA_AVX2] = "-mavx2 -mfma -mf16c",
    [KILN_ISA_AVX512] = ("-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c "
                         "-mprefer-vector-width=512"),
    [KILN_ISA_NEON] = "",
};

static const char *default_compiler(kiln_isa isa) {
#ifndef __aarch64__
    if (isa == KILN_ISA_NEON) return "aarch64-linux-gnu-gcc";
#endif
#ifndef __x86_64__
    if (isa == KILN_ISA_AVX2 || isa == KILN_ISA_AVX512) return "x86_64-linux-gnu-gcc";
#endif
    static const char *const names[] = {"cc", "gcc", "clang"};
    for (size_t i = 0; i < KILN_LENGTH(names); i++)
        if (kiln_program_exists(names[i])) return names[i];
    return names[0];
}

static kiln_status start_command(const kiln_target *target, kiln_tool *tool) {
    const char *chosen = kiln_setting("KILN_CC");
    const char *compiler = chosen ? chosen : default_compiler(target->isa);
    *tool = (kiln_tool){.title = "the C compiler"};
    if (!kiln_tool_start(tool, compiler) && tool->status == KILN_OK)
        return kiln_fail(KILN_E_UNAVAILABLE, "no C compiler: '%s' was not found (%s)", compiler,
                         chosen ? "check KILN_CC" : "install gcc or clang, or set KILN_CC");
    kiln_tool_add(tool, common_flags);
    kiln_tool_add(tool, isa_flags[target->isa]);
    if (target->isa == KILN_ISA_NEON && target->has_dot_products)
        kiln_tool_add(tool, target->has_bf16_products ? "-march=armv8.2-a+dotprod+bf16"
                                                      : "-march=armv8.2-a+dotprod");
    return tool->status;
}

kiln_status kiln_cpu_identify(const kiln_target *target, kiln_text *identity) {
    kiln_tool tool;
    kiln_status status = start_command(target, &tool);
    if (status == KILN_OK) kiln_tool_identify(&tool, identity);
    kiln_text_printf(identity, "%s\n%s\n", libraries, kiln_isa_name(target->isa));
    kiln_arena_free(&tool.arena);
    return status == KILN_OK && identity->failed ? KILN_E_NOMEM : status;
}

kiln_status kiln_cpu_compile(const kiln_target *target, const char *source, kiln_text *binary) {
    kiln_tool tool;
    kiln_tool_input input = {"kernel.c", source, strlen(source), libraries};
    kiln_status status = start_command(target, &tool);
    if (status == KILN_OK) status = kiln_tool_run(&tool, &input, binary);
    kiln_arena_free(&tool.arena);
    return status;
}

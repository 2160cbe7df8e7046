/* Runs the system's C compiler, or Zig's where there is none. */
#include "drivers/cpu/cpu.h"

#include "base/error.h"
#include "base/settings.h"
#include "drivers/vendor.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <stdio.h>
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

/* Zig has no libgcc, which outline atomics would call. */
static const char *const zig_targets[] = {
    [KILN_ISA_GENERIC] = "",
    [KILN_ISA_AVX2] = "--target=x86_64-linux-gnu",
    [KILN_ISA_AVX512] = "--target=x86_64-linux-gnu",
    [KILN_ISA_NEON] = "--target=aarch64-linux-gnu -mno-outline-atomics",
};

/* NULL if the instruction set is of this machine's kind. */
static const char *cross_compiler(kiln_isa isa) {
#ifndef __aarch64__
    if (isa == KILN_ISA_NEON) return "aarch64-linux-gnu-gcc";
#endif
#ifndef __x86_64__
    if (isa == KILN_ISA_AVX2 || isa == KILN_ISA_AVX512) return "x86_64-linux-gnu-gcc";
#endif
    return NULL;
}

static const char *system_compiler(kiln_isa isa) {
    if (cross_compiler(isa)) return cross_compiler(isa);
    static const char *const names[] = {"cc", "gcc", "clang"};
    for (size_t i = 0; i < KILN_LENGTH(names); i++)
        if (kiln_program_exists(names[i])) return names[i];
    return names[0];
}

/* That of the wheel `ziglang`, or else the one on PATH. Kiln's code is in a folder of
 * site-packages, or in the environment's bin. */
static bool find_zig(char path[PATH_MAX]) {
    static const char program[] = "ziglang/zig";
    char own[PATH_MAX];
    kiln_own_folder(own);
    glob_t found = {0};
    kiln_glob_under(own, "..", program, &found);
    kiln_glob_under(own, "../lib*/python3*/*-packages", program, &found);
    kiln_glob_under(kiln_setting("VIRTUAL_ENV"), "lib*/python3*/*-packages", program, &found);
    (void)snprintf(path, PATH_MAX, "%s", found.gl_pathc ? found.gl_pathv[0] : "zig");
    globfree(&found);
    return kiln_program_exists(path);
}

static bool is_zig(const char *program) {
    const char *slash = strrchr(program, '/');
    return strcmp(slash ? slash + 1 : program, "zig") == 0;
}

/* `*uses_zig` means that the command gives an object file, which has yet to be linked. */
static kiln_status start_command(const kiln_target *target, kiln_tool *tool, bool *uses_zig) {
    const char *chosen = kiln_setting("KILN_CC");
    const char *compiler = chosen ? chosen : system_compiler(target->isa);
    char zig[PATH_MAX];
    if ((chosen ? strcmp(chosen, "zig") == 0 : !kiln_program_exists(compiler)) && find_zig(zig))
        compiler = zig;
    *tool = (kiln_tool){.title = "the C compiler"};
    *uses_zig = false;
    if (!kiln_tool_start(tool, compiler) && tool->status == KILN_OK)
        return kiln_fail(KILN_E_UNAVAILABLE, "no C compiler: '%s' was not found (%s)", compiler,
                         chosen ? "check KILN_CC"
                                : "pip install 'kiln-tensor[cc]', install gcc or clang, or set "
                                  "KILN_CC");
    /* `zig cc` would build libraries of its own first, and keep every kernel in a second cache. */
    if ((*uses_zig = tool->count == 1 && is_zig(compiler))) {
        kiln_tool_add(tool, "clang -c");
        kiln_tool_add(tool, zig_targets[target->isa]);
    }
    kiln_tool_add(tool, common_flags);
    kiln_tool_add(tool, isa_flags[target->isa]);
    if (target->isa == KILN_ISA_NEON && target->has_dot_products)
        kiln_tool_add(tool, target->has_bf16_products ? "-march=armv8.2-a+dotprod+bf16"
                                                      : "-march=armv8.2-a+dotprod");
    return tool->status;
}

kiln_status kiln_cpu_identify(const kiln_target *target, kiln_text *identity) {
    kiln_tool tool;
    kiln_status status = start_command(target, &tool, &(bool){false});
    if (status == KILN_OK) kiln_tool_identify(&tool, identity);
    kiln_text_printf(identity, "%s\n%s\n", libraries, kiln_isa_name(target->isa));
    kiln_arena_free(&tool.arena);
    return status == KILN_OK && identity->failed ? KILN_E_NOMEM : status;
}

/* A system with no compiler has no libm.so to link with, so this names the libm that is loaded. */
static void add_libm(kiln_tool *tool) {
    void *libm = dlopen("libm.so.6", RTLD_LAZY);
    if (!libm) return;
    struct link_map *file;
    if (dlinfo(libm, RTLD_DI_LINKMAP, (void *)&file) == 0 && !strchr(file->l_name, ' '))
        kiln_tool_add(tool, file->l_name);
    dlclose(libm);
}

static kiln_status link_with_zig(const char *zig, bool is_native, kiln_text *binary) {
    kiln_text object = *binary;
    *binary = (kiln_text){0};
    kiln_tool tool = {.title = "the linker"};
    kiln_tool_start(&tool, zig);
    kiln_tool_add(&tool, "ld.lld -shared");
    if (is_native) add_libm(&tool);
    kiln_status status =
        kiln_tool_run(&tool, &(kiln_tool_input){"kernel.o", object.chars, object.length}, binary);
    kiln_arena_free(&tool.arena);
    kiln_text_free(&object);
    return status;
}

static kiln_status run_compiler(const kiln_target *target, kiln_tool *tool, const char *source,
                                kiln_text *binary) {
    bool uses_zig;
    KILN_TRY(start_command(target, tool, &uses_zig));
    kiln_tool_input input = {"kernel.c", source, strlen(source), uses_zig ? NULL : libraries};
    KILN_TRY(kiln_tool_run(tool, &input, binary));
    if (uses_zig) KILN_TRY(link_with_zig(tool->words[0], !cross_compiler(target->isa), binary));
    if (binary->length < sizeof(Elf64_Ehdr) || memcmp(binary->chars, ELFMAG, SELFMAG) != 0)
        return kiln_fail(KILN_E_COMPILE, "the C compiler '%s' wrote no shared library",
                         tool->words[0]);
    return KILN_OK;
}

kiln_status kiln_cpu_compile(const kiln_target *target, const char *source, kiln_text *binary) {
    kiln_tool tool;
    kiln_status status = run_compiler(target, &tool, source, binary);
    kiln_arena_free(&tool.arena);
    if (status != KILN_E_COMPILE) return status;
    return kiln_fail(status, "%s\nKILN_CC names another compiler, such as zig from kiln-tensor[cc]",
                     kiln_last_error()->message);
}

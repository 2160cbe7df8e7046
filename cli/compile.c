/* kiln compile. */
#include "command.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const cli_option options[] = {
    CLI_OPTION_DEFINE,
    {"target", 0, "NAME",
     "cpu (default), avx512, avx2, neon, generic, opencl, vulkan, cuda, sm_NN"},
    {"emit", 0, "STAGE", "ir, source (default) or binary"},
    CLI_OPTION_ENTRY,
    {"output", 'o', "FILE", "write to this file, not to standard output"},
    {0},
};

/* An existing file is replaced only by a complete one. A pipe or a device is written directly. */
static bool save(const char *path, const char *code, size_t bytes) {
    char resolved[PATH_MAX], temporary[PATH_MAX + 32];
    const char *target = realpath(path, resolved) ? resolved : path;
    struct stat about;
    bool is_direct = stat(target, &about) == 0 && !S_ISREG(about.st_mode);
    snprintf(temporary, sizeof temporary, "%s.%d.part", target, (int)getpid());
    FILE *file = fopen(is_direct ? target : temporary, is_direct ? "wb" : "wbx");
    bool is_saved = file && fwrite(code, 1, bytes, file) == bytes;
    is_saved =
        file && fclose(file) == 0 && is_saved && (is_direct || rename(temporary, target) == 0);
    if (!is_saved) kiln_fail(KILN_E_IO, "cannot write %s: %s", path, strerror(errno));
    if (!is_saved && file && !is_direct) remove(temporary);
    return is_saved;
}

static cli_outcome deliver(cli_call *call, const kiln_kernel *kernel, kiln_emit emit,
                           const char *code, size_t bytes) {
    const char *path = cli_value(call, "output");
    if (path && !save(path, code, bytes)) return CLI_FAILED;
    cli_json_text(call->json, "kernel", kiln_kernel_name(kernel));
    cli_json_text(call->json, "warnings", kiln_kernel_warnings(kernel));
    cli_json_integer(call->json, "bytes", (int64_t)bytes);
    if (path) cli_json_text(call->json, "output", path);
    if (!path && emit != KILN_EMIT_BINARY) cli_json_text(call->json, "code", code);
    if (!path) fwrite(code, 1, bytes, call->text);
    return CLI_DONE;
}

static cli_outcome run(cli_call *call) {
    static const char *const stages[] = {
        [KILN_EMIT_IR] = "ir", [KILN_EMIT_SOURCE] = "source", [KILN_EMIT_BINARY] = "binary"};
    const char *stage = cli_value(call, "emit"), *target = cli_value(call, "target");
    kiln_emit emit = stage ? KILN_EMIT_IR : KILN_EMIT_SOURCE;
    while (stage && emit <= KILN_EMIT_BINARY && strcmp(stage, stages[emit]) != 0) emit++;
    if (emit > KILN_EMIT_BINARY)
        return cli_misuse("--emit must be ir, source or binary, not '%s'", stage);
    if (emit == KILN_EMIT_BINARY && !cli_value(call, "output") &&
        (cli_value(call, "json") || isatty(STDOUT_FILENO)))
        return cli_misuse("a binary needs --output");
    const char *output = cli_value(call, "output");
    kiln_file_format format = output ? cli_format_of(output) : KILN_FORMAT_UNKNOWN;
    if (format != KILN_FORMAT_UNKNOWN && format != KILN_FORMAT_JSON)
        return cli_misuse("%s is a file for tensors or a model, and not for code", output);
    kiln_kernel *kernel = cli_load_kernel(call);
    size_t bytes;
    char *code = kiln_kernel_compile(kernel, target ? target : "cpu", emit, &bytes);
    cli_outcome outcome = code ? deliver(call, kernel, emit, code, bytes)
                          : kiln_last_error()->status == KILN_E_ARGUMENT ? CLI_MISUSED
                                                                         : CLI_FAILED;
    free(code);
    kiln_kernel_free(kernel);
    return outcome;
}

const cli_command cli_compile = {
    .name = "compile",
    .operands = "KERNEL.tc",
    .summary = "Compile a tile kernel to IR, source or a binary, with no need of its device",
    .details = "Tunables take the first values that fit, and the source's hints are trusted.\n\n"
               "  kiln compile matmul.tc -D TYPE=half -D TM=128 --target sm_80 --emit source",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};

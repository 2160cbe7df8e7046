/* Reading a tile kernel, with the options --define and --entry. */
#include "command.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_READ = (1 << 20) + 1 }; /* one more than a source may have, so that it is refused */

static char *read_source(const char *path) {
    static const char *const formats[] = {[KILN_FORMAT_NPY] = "a .npy file",
                                          [KILN_FORMAT_SAFETENSORS] = "a safetensors file",
                                          [KILN_FORMAT_JSON] = "JSON, such as a graph file",
                                          [KILN_FORMAT_ONNX] = "an ONNX model",
                                          [KILN_FORMAT_GGUF] = "a GGUF file",
                                          [KILN_FORMAT_NPZ] = "a zip archive"};
    const char *format = formats[kiln_file_format_of(path)];
    if (format) {
        kiln_fail(KILN_E_FORMAT, "%s: not a tile kernel: it looks like %s", path, format);
        return NULL;
    }
    FILE *file = strcmp(path, "-") ? fopen(path, "rb") : stdin;
    char *text = file ? cli_allocate(MOST_READ + 1, 1) : NULL;
    size_t length = text ? fread(text, 1, MOST_READ, file) : 0;
    bool is_read = file && !ferror(file);
    if (!is_read)
        kiln_fail(KILN_E_IO, "cannot read %s: %s", path, strerror(errno));
    else if (text && strlen(text) != length)
        is_read = !kiln_fail(KILN_E_FORMAT, "%s is not text: it has a zero byte", path);
    if (file && file != stdin) fclose(file);
    if (is_read) return text;
    free(text);
    return NULL;
}

/* The defines, followed by the copies of their names. */
static kiln_define *list_defines(const cli_call *call, size_t *count) {
    size_t bytes = 0;
    const char *given;
    for (*count = 0; (given = cli_value_at(call, "define", (int)*count)); ++*count)
        bytes += sizeof(kiln_define) + strlen(given) + 1;
    kiln_define *defines = cli_allocate(bytes, 1);
    char *name = defines ? (char *)(defines + *count) : NULL;
    for (size_t i = 0; i < *count && defines; i++) {
        given = cli_value_at(call, "define", (int)i);
        size_t length = strcspn(given, "=");
        defines[i] =
            (kiln_define){memcpy(name, given, length), given[length] ? given + length + 1 : "1"};
        name += length + 1;
    }
    return defines;
}

kiln_kernel *cli_load_kernel(const cli_call *call) {
    kiln_kernel_options settings = {call->operands[0], cli_value(call, "entry")};
    char *source = read_source(call->operands[0]);
    kiln_define *defines = source ? list_defines(call, &settings.define_count) : NULL;
    settings.defines = defines;
    kiln_kernel *kernel = defines ? kiln_kernel_create(source, &settings) : NULL;
    free(source);
    free(defines);
    return kernel;
}

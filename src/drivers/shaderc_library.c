/* Compiling through libshaderc. The types and constants are those of its shaderc.h. */
#include "drivers/shaderc.h"

#include "base/error.h"
#include "drivers/vendor.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/stat.h>

#define SHADERC_FUNCTIONS(X)                                                                       \
    X(void *, compiler_initialize, void)                                                           \
    X(void *, compile_options_initialize, void)                                                    \
    X(void, compile_options_release, void *)                                                       \
    X(void, compile_options_set_suppress_warnings, void *)                                         \
    X(void, compile_options_set_target_env, void *, int, uint32_t)                                 \
    X(void *, compile_into_spv, void *, const char *, size_t, int, const char *, const char *,     \
      void *)                                                                                      \
    X(int, result_get_compilation_status, void *)                                                  \
    X(const char *, result_get_error_message, void *)                                              \
    X(const char *, result_get_bytes, void *)                                                      \
    X(size_t, result_get_length, void *)                                                           \
    X(void, result_release, void *)
#define AS_FIELD(result, name, ...)                                                                \
    result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
#define AS_NAME(result, name, ...) "shaderc_" #name,

static struct { SHADERC_FUNCTIONS(AS_FIELD) } api;

static void *compiler;

bool kiln_libshaderc_open(const char *folder) {
    static const char *const files[] = {"libshaderc.so.1", "libshaderc_shared.so.1"};
    static const char *const names[] = {SHADERC_FUNCTIONS(AS_NAME)};
    for (size_t i = 0; i < KILN_LENGTH(files) && !compiler; i++) {
        void *library = folder ? kiln_open_under(folder, "lib", files[i], RTLD_NOW)
                               : dlopen(files[i], RTLD_NOW);
        if (library && !kiln_bind_symbols(dlsym, library, names, KILN_LENGTH(names), &api))
            compiler = api.compiler_initialize();
    }
    return compiler;
}

/* It has no call for its version, so its file's size and date stand for that. */
void kiln_libshaderc_identify(kiln_text *identity) {
    Dl_info library = {0};
    struct stat file = {0};
    if (dladdr((void *)api.compile_into_spv, &library)) (void)stat(library.dli_fname, &file);
    kiln_text_printf(identity, "libshaderc %lld %lld\n", (long long)file.st_size,
                     (long long)file.st_mtime);
}

kiln_status kiln_libshaderc_compile(const kiln_target *target, const char *source,
                                    kiln_text *binary) {
    enum { VULKAN = 0, VULKAN_1 = 1 << 22, MINOR_VERSION = 1 << 12, COMPUTE_SHADER = 2 };
    void *options = api.compile_options_initialize(), *result = NULL;
    if (options) {
        api.compile_options_set_suppress_warnings(options);
        api.compile_options_set_target_env(
            options, VULKAN, VULKAN_1 + MINOR_VERSION * (target->architecture >= 12 ? 2 : 1));
        result = api.compile_into_spv(compiler, source, strlen(source), COMPUTE_SHADER,
                                      "shader.comp", "main", options);
        api.compile_options_release(options);
    }
    if (!result) return kiln_fail(KILN_E_NOMEM, "the GLSL compiler ran out of memory");
    kiln_status status = KILN_OK;
    if (api.result_get_compilation_status(result))
        status = kiln_fail(KILN_E_COMPILE, "the GLSL compiler failed:\n%.2000s",
                           api.result_get_error_message(result));
    else
        kiln_text_append(binary, api.result_get_bytes(result), api.result_get_length(result));
    api.result_release(result);
    return status == KILN_OK && binary->failed ? KILN_E_NOMEM : status;
}

/* NVRTC's functions. The "cubin" is a shared library, made by the host's C++ compiler. */
#include "emulator.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KILN_CU_FUNCTION(name, ...) int name(__VA_ARGS__);
#include "drivers/cuda/nvrtc_functions.def"

enum { FAILED = 6, SOURCE = 0, LOG, BINARY, FILES };

struct _nvrtcProgram { /* NOLINT: the tag is NVIDIA's */
    int files[FILES];
    bool is_ptx;
};

/* A copy of this library that is named libnvrtc.so.12 plays that version. */
static bool is_version_12(void) {
    Dl_info own;
    return dladdr((void *)is_version_12, &own) && strstr(own.dli_fname, "libnvrtc.so.12");
}

int nvrtcVersion(int *major, int *minor) {
    *major = is_version_12() ? 12 : 13, *minor = HEADERS_VERSION;
    return 0;
}

enum { ARCHITECTURES = 6 };

int nvrtcGetNumSupportedArchs(int *count) { return *count = ARCHITECTURES, 0; }

int nvrtcGetSupportedArchs(int *architectures) {
    static const int lists[][ARCHITECTURES] = {{75, 80, 86, 90, 100, 120},
                                               {52, 61, 70, 75, 80, 90}};
    memcpy(architectures, lists[is_version_12()], sizeof *lists);
    return 0;
}

static bool read_architecture(cu_program program, const char *option) {
    int listed[ARCHITECTURES];
    nvrtcGetSupportedArchs(listed);
    program->is_ptx = strstr(option, "=compute_");
    for (int i = 0; i < ARCHITECTURES; i++)
        if (listed[i] == strtol(strchr(option, '_') + 1, NULL, 10)) return true;
    dprintf(program->files[LOG], "invalid value for %s", option);
    return false;
}

int nvrtcCreateProgram(cu_program *program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
    (void)header_count, (void)headers, (void)header_names;
    *program = malloc(sizeof **program);
    if (!*program) return FAILED;
    for (int i = 0; i < FILES; i++) (*program)->files[i] = memfd_create(name, MFD_CLOEXEC);
    dprintf((*program)->files[SOURCE], "%s\nEMULATED_ENTRY\n", source);
    lseek((*program)->files[SOURCE], 0, SEEK_SET);
    return 0;
}

int nvrtcCompileProgram(cu_program program, int option_count, const char *const *options) {
    for (int i = 0; i < option_count; i++)
        if (strstr(options[i], "--gpu-architecture") && !read_architecture(program, options[i]))
            return FAILED;
    char output[64];
    (void)snprintf(output, sizeof output, "/proc/%d/fd/%d", getpid(), program->files[BINARY]);
    /* clang-format off */
    char *command[] = {
        HOST_COMPILER, "-std=c++17", "-O0", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib",
        "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-strict-aliasing", "-fwrapv",
        "-ffp-contract=off", "-fsanitize=thread,alignment",
        "--param=tsan-instrument-func-entry-exit=0", "-include", DEVICE_HEADER, "-o", output,
        "-x", "c++", "-", "-x", "none", OWN_PATH, NULL};
    /* clang-format on */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, program->files[SOURCE], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, program->files[LOG], STDERR_FILENO);
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, command[0], &actions, NULL, command, environ) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0 ? 0 : FAILED;
}

static int measure(int file, size_t *size) {
    *size = (size_t)lseek(file, 0, SEEK_END);
    return 0;
}

static int read_whole(int file, char *to) {
    off_t size = lseek(file, 0, SEEK_END);
    return pread(file, to, (size_t)size, 0) == size ? 0 : FAILED;
}

int nvrtcGetProgramLogSize(cu_program p, size_t *size) { return measure(p->files[LOG], size); }
int nvrtcGetProgramLog(cu_program p, char *log) { return read_whole(p->files[LOG], log); }
int nvrtcGetCUBINSize(cu_program p, size_t *size) { return measure(p->files[BINARY], size); }
int nvrtcGetCUBIN(cu_program p, char *cubin) {
    return p->is_ptx ? FAILED : read_whole(p->files[BINARY], cubin);
}
int nvrtcGetPTXSize(cu_program p, size_t *size) { return measure(p->files[BINARY], size); }
int nvrtcGetPTX(cu_program p, char *ptx) {
    return p->is_ptx ? read_whole(p->files[BINARY], ptx) : FAILED;
}

int nvrtcDestroyProgram(cu_program *program) {
    for (int i = 0; i < FILES; i++) close((*program)->files[i]);
    free(*program);
    return 0;
}

/* NVRTC's functions. The "cubin" is a shared library, made by the host's C++ compiler. */
#include "emulator.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KILN_CU_FUNCTION(name, ...) int name(__VA_ARGS__);
#include "drivers/cuda/nvrtc_functions.def"

enum { FAILED = 6, SOURCE = 0, LOG, BINARY, FILES };

struct _nvrtcProgram { /* NOLINT: the tag is NVIDIA's */
    int files[FILES];
};

int nvrtcVersion(int *major, int *minor) {
    *major = 13, *minor = HEADERS_VERSION;
    return 0;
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
    (void)option_count, (void)options;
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
int nvrtcGetCUBIN(cu_program p, char *cubin) { return read_whole(p->files[BINARY], cubin); }

int nvrtcDestroyProgram(cu_program *program) {
    for (int i = 0; i < FILES; i++) close((*program)->files[i]);
    free(*program);
    return 0;
}

/* Runs the system's C compiler, with no shell in between. */
#include "drivers/cpu/cpu.h"

#include "base/error.h"
#include "base/files.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/settings.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_WORDS = 96, LARGEST_OUTPUT = 1 << 28, LONGEST_QUOTE = 2000 };

static const char common_flags[] = "-O2 -std=gnu11 -w -pipe -nostdlib -shared -fPIC "
                                   "-ffp-contract=off -fno-math-errno -fno-strict-aliasing "
                                   "-fno-stack-protector";
/* Naming libm makes a kernel load it, in a host that has not. */
static const char libraries[] = "-lm -lgcc";

static const char *const isa_flags[] = {
    [KILN_ISA_GENERIC] = "",
    [KILN_ISA_AVX2] = "-mavx2 -mfma -mf16c",
    [KILN_ISA_AVX512] = ("-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c "
                         "-mprefer-vector-width=512"),
    [KILN_ISA_NEON] = "",
};

typedef struct command {
    char *words[MOST_WORDS + 1];
    int count;
    kiln_status status; /* of building it */
    kiln_arena arena;
} command;

static void add_word(command *line, const char *word, size_t length) {
    if (line->status != KILN_OK) return;
    if (line->count == MOST_WORDS) {
        line->status = kiln_fail(KILN_E_LIMIT, "KILN_CC has too many words");
        return;
    }
    char *copy = kiln_arena_zeroed(&line->arena, length + 1, 1);
    if (copy) line->words[line->count++] = memcpy(copy, word, length);
    if (!copy) line->status = KILN_E_NOMEM;
}

static void add_words(command *line, const char *words) {
    while (*(words += strspn(words, " "))) {
        size_t length = strcspn(words, " ");
        add_word(line, words, length);
        words += length;
    }
}

static bool is_program(const char *path, struct stat *file) {
    return stat(path, file) == 0 && S_ISREG(file->st_mode) && access(path, X_OK) == 0;
}

/* Looks where posix_spawnp() will. */
static bool find_program(const char *name, struct stat *file) {
    if (strchr(name, '/')) return is_program(name, file);
    const char *folders = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    while (*(folders += strspn(folders, ":"))) {
        int length = (int)strcspn(folders, ":");
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%.*s/%s", length, folders, name) < PATH_MAX &&
            is_program(path, file))
            return true;
        folders += length;
    }
    return false;
}

static const char *default_compiler(kiln_isa isa) {
#ifndef __aarch64__
    if (isa == KILN_ISA_NEON) return "aarch64-linux-gnu-gcc";
#endif
#ifndef __x86_64__
    if (isa == KILN_ISA_AVX2 || isa == KILN_ISA_AVX512) return "x86_64-linux-gnu-gcc";
#endif
    static const char *const names[] = {"cc", "gcc", "clang"};
    struct stat file;
    for (size_t i = 0; i < KILN_LENGTH(names); i++)
        if (find_program(names[i], &file)) return names[i];
    return names[0];
}

/* The compiler and its flags. KILN_CC is one path, or else words, as in "ccache gcc". */
static kiln_status start_command(const kiln_target *target, command *line) {
    const char *chosen = kiln_setting("KILN_CC");
    const char *compiler = chosen ? chosen : default_compiler(target->isa);
    struct stat file;
    if (find_program(compiler, &file))
        add_word(line, compiler, strlen(compiler));
    else
        add_words(line, compiler);
    KILN_TRY(line->status);
    if (line->count == 0 || !find_program(line->words[0], &file))
        return kiln_fail(KILN_E_UNAVAILABLE, "no C compiler: '%s' was not found (%s)", compiler,
                         chosen ? "check KILN_CC" : "install gcc or clang, or set KILN_CC");
    add_words(line, common_flags);
    add_words(line, isa_flags[target->isa]);
    return line->status;
}

/* A program's size and date stand for its version, which would take a process to ask for. */
kiln_status kiln_cpu_identify(const kiln_target *target, kiln_text *identity) {
    command line = {0};
    kiln_status status = start_command(target, &line);
    for (int i = 0; status == KILN_OK && i < line.count; i++) {
        kiln_text_printf(identity, "%s\n", line.words[i]);
        struct stat file;
        if (line.words[i][0] != '-' && find_program(line.words[i], &file))
            kiln_text_printf(identity, "%lld %lld.%ld\n", (long long)file.st_size,
                             (long long)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
    }
    kiln_text_printf(identity, "%s\n%s\n", libraries, kiln_isa_name(target->isa));
    kiln_arena_free(&line.arena);
    return status == KILN_OK && identity->failed ? KILN_E_NOMEM : status;
}

static char *join(command *line, const char *first, const char *second) {
    size_t bytes = strlen(first) + strlen(second) + 1;
    char *joined = kiln_arena_zeroed(&line->arena, bytes, 1);
    if (joined) (void)snprintf(joined, bytes, "%s%s", first, second);
    return joined;
}

/* The host's, but with the compiler's own temporary files sent to the workspace. */
static char **child_environment(command *line, const kiln_workspace *workspace) {
    size_t count = 0, kept = 0;
    while (environ && environ[count]) count++;
    char **variables = kiln_arena_zeroed(&line->arena, count + 2, sizeof *variables);
    if (!variables || !(variables[kept++] = join(line, "TMPDIR=", workspace->path))) return NULL;
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "TMPDIR=", strlen("TMPDIR=")) != 0) variables[kept++] = environ[i];
    return variables;
}

/* Gives an errno value. The child starts with no signal blocked, as a worker thread's are. */
static int spawn(const command *line, char **environment, const char *log, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error =
        posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!error) error = posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    if (!error)
        error = posix_spawnp(child, line->words[0], &files, &attributes, line->words, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

static kiln_status report_failure(const char *compiler, int ending, const char *log_path) {
    /* Ctrl-C reaches the compiler too. */
    if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGINT)
        return kiln_fail(KILN_E_INTERRUPTED, "interrupted");
    kiln_text log = {0};
    (void)kiln_file_read(AT_FDCWD, log_path, LONGEST_QUOTE, &log);
    while (log.length && log.chars[log.length - 1] == '\n') log.chars[--log.length] = '\0';
    kiln_fail(KILN_E_COMPILE, "the C compiler '%s' made no kernel (%s %d)%s%.*s", compiler,
              WIFSIGNALED(ending) ? "signal" : "exit status",
              WIFSIGNALED(ending) ? WTERMSIG(ending) : WEXITSTATUS(ending), log.length ? ":\n" : "",
              LONGEST_QUOTE, kiln_text_chars(&log));
    kiln_text_free(&log);
    return KILN_E_COMPILE;
}

static kiln_status compile_in(const kiln_workspace *workspace, command *line, const char *source,
                              kiln_text *binary) {
    const char *input = join(line, workspace->path, "/kernel.c");
    const char *output = join(line, workspace->path, "/kernel.so");
    const char *log = join(line, workspace->path, "/log");
    char **environment = child_environment(line, workspace);
    if (!input || !output || !log || !environment) return KILN_E_NOMEM;
    add_word(line, input, strlen(input));
    add_words(line, "-o");
    add_word(line, output, strlen(output));
    add_words(line, libraries);
    KILN_TRY(line->status);
    if (!kiln_file_replace(AT_FDCWD, input, source, strlen(source)))
        return kiln_fail(KILN_E_IO, "cannot write %s (%s): set TMPDIR to another folder", input,
                         strerror(errno));

    pid_t child;
    int error = spawn(line, environment, log, &child);
    if (error)
        return kiln_fail(error == ENOMEM ? KILN_E_NOMEM : KILN_E_COMPILE,
                         "cannot run the C compiler '%s': %s", line->words[0], strerror(error));
    /* A host that reaps children itself hides the status, and then the output alone tells. */
    int ending = 0;
    while (waitpid(child, &ending, 0) < 0 && errno == EINTR) continue;
    if (ending == 0 && kiln_file_read(AT_FDCWD, output, LARGEST_OUTPUT, binary)) return KILN_OK;
    return binary->failed ? KILN_E_NOMEM : report_failure(line->words[0], ending, log);
}

kiln_status kiln_cpu_compile(const kiln_target *target, const char *source, kiln_text *binary) {
    command line = {0};
    kiln_workspace workspace;
    kiln_status status = start_command(target, &line);
    if (status == KILN_OK) status = kiln_workspace_create(&workspace, false);
    if (status == KILN_OK) {
        status = compile_in(&workspace, &line, source, binary);
        kiln_workspace_remove(&workspace);
    }
    kiln_arena_free(&line.arena);
    return status;
}

/* Finding a tool, running it, and collecting its output. */
#include "drivers/tools.h"

#include "base/error.h"
#include "base/files.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGEST_OUTPUT = 1 << 28, MAX_QUOTED_BYTES = 2000 };

static void add_word(kiln_tool *tool, const char *word, size_t length) {
    if (tool->status != KILN_OK) return;
    if (tool->count == KILN_MAX_TOOL_WORDS) {
        tool->status = kiln_fail(KILN_E_LIMIT, "the command of %s has too many words", tool->title);
        return;
    }
    char *copy = kiln_arena_zeroed(&tool->arena, length + 1, 1);
    if (copy) tool->words[tool->count++] = memcpy(copy, word, length);
    if (!copy) tool->status = KILN_E_NOMEM;
}

void kiln_tool_add(kiln_tool *tool, const char *words) {
    while (*(words += strspn(words, " "))) {
        size_t length = strcspn(words, " ");
        add_word(tool, words, length);
        words += length;
    }
}

static bool is_program(const char *path, struct stat *file) {
    return stat(path, file) == 0 && S_ISREG(file->st_mode) && access(path, X_OK) == 0;
}

/* Searches PATH as posix_spawnp() does. */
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

bool kiln_program_exists(const char *name) { return find_program(name, &(struct stat){0}); }

bool kiln_tool_start(kiln_tool *tool, const char *program) {
    if (kiln_program_exists(program))
        add_word(tool, program, strlen(program));
    else
        kiln_tool_add(tool, program);
    return tool->count > 0 && kiln_program_exists(tool->words[0]);
}

void kiln_tool_identify(const kiln_tool *tool, kiln_text *identity) {
    for (int i = 0; i < tool->count; i++) {
        kiln_text_printf(identity, "%s\n", tool->words[i]);
        struct stat file;
        if (tool->words[i][0] != '-' && find_program(tool->words[i], &file))
            kiln_text_printf(identity, "%lld %lld.%ld\n", (long long)file.st_size,
                             (long long)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
    }
}

static char *join(kiln_tool *tool, const char *first, const char *second) {
    size_t bytes = strlen(first) + strlen(second) + 1;
    char *joined = kiln_arena_zeroed(&tool->arena, bytes, 1);
    if (joined) (void)snprintf(joined, bytes, "%s%s", first, second);
    return joined;
}

/* This process's environment, with TMPDIR set to the workspace. */
static char **child_environment(kiln_tool *tool, const kiln_workspace *workspace) {
    size_t count = 0, kept = 0;
    while (environ && environ[count]) count++;
    char **variables = kiln_arena_zeroed(&tool->arena, count + 2, sizeof *variables);
    if (!variables || !(variables[kept++] = join(tool, "TMPDIR=", workspace->path))) return NULL;
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "TMPDIR=", strlen("TMPDIR=")) != 0) variables[kept++] = environ[i];
    return variables;
}

/* Returns an errno value. The child's signal mask is cleared, since worker threads
 * block signals. */
static int spawn(const kiln_tool *tool, char **environment, const char *log, pid_t *child) {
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
        error = posix_spawnp(child, tool->words[0], &files, &attributes, tool->words, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

/* The temporary folder means nothing to a reader, so it is removed from the tool's messages. */
static kiln_status report_failure(const kiln_tool *tool, int wait_status, const char *folder,
                                  kiln_text *log) {
    /* Ctrl-C reaches the tool too. */
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT)
        return kiln_fail(KILN_E_INTERRUPTED, "interrupted");
    while (log->length && log->chars[log->length - 1] == '\n') log->chars[--log->length] = '\0';
    for (char *at; log->length && (at = strstr(log->chars, folder));)
        memmove(at, at + strlen(folder), strlen(at + strlen(folder)) + 1);
    return kiln_fail(KILN_E_COMPILE, "%s '%s' failed (%s %d)%s%.*s", tool->title, tool->words[0],
                     WIFSIGNALED(wait_status) ? "signal" : "exit status",
                     WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status),
                     log->length ? ":\n" : "", MAX_QUOTED_BYTES, kiln_text_chars(log));
}

static kiln_status run_in(const kiln_workspace *workspace, kiln_tool *tool,
                          const kiln_tool_input *given, kiln_text *result) {
    const char *folder = join(tool, workspace->path, "/");
    if (!folder) return KILN_E_NOMEM;
    const char *input = join(tool, folder, given->name), *output = join(tool, folder, "output");
    const char *log = join(tool, folder, "log");
    char **environment = child_environment(tool, workspace);
    if (!input || !output || !log || !environment) return KILN_E_NOMEM;
    add_word(tool, input, strlen(input));
    if (result) kiln_tool_add(tool, "-o");
    if (result) add_word(tool, output, strlen(output));
    if (given->trailing_options) kiln_tool_add(tool, given->trailing_options);
    KILN_TRY(tool->status);
    if (!kiln_file_replace(AT_FDCWD, input, given->data, given->bytes))
        return kiln_fail(KILN_E_IO, "cannot write %s (%s): set TMPDIR to another folder", input,
                         strerror(errno));

    pid_t child;
    int error = spawn(tool, environment, log, &child);
    if (error)
        return kiln_fail(error == ENOMEM ? KILN_E_NOMEM : KILN_E_COMPILE, "cannot run %s '%s': %s",
                         tool->title, tool->words[0], strerror(error));
    /* A host that reaps children itself hides the exit status, so success also needs the output
     * file. */
    int wait_status = 0;
    while (waitpid(child, &wait_status, 0) < 0 && errno == EINTR) continue;
    if (wait_status == 0 && result && kiln_file_read(AT_FDCWD, output, LARGEST_OUTPUT, result))
        return KILN_OK;
    if (result && result->failed) return KILN_E_NOMEM;
    kiln_text messages = {0};
    bool is_silent = kiln_file_read(AT_FDCWD, log, LARGEST_OUTPUT, &messages) && !messages.length;
    if (messages.length > 2 * MAX_QUOTED_BYTES)
        messages.chars[messages.length = 2 * MAX_QUOTED_BYTES] = '\0';
    kiln_status status = wait_status == 0 && !result && is_silent
                             ? KILN_OK
                             : report_failure(tool, wait_status, folder, &messages);
    kiln_text_free(&messages);
    return status;
}

kiln_status kiln_tool_run(kiln_tool *tool, const kiln_tool_input *input, kiln_text *output) {
    kiln_workspace workspace;
    KILN_TRY(kiln_workspace_create(&workspace, false));
    kiln_status status = run_in(&workspace, tool, input, output);
    kiln_workspace_remove(&workspace);
    return status;
}

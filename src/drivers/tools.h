/* Running a compiler or a checker as a program of its own, with no shell in between. */
#ifndef KILN_DRIVERS_TOOLS_H
#define KILN_DRIVERS_TOOLS_H

#include "base/memory.h"
#include "base/text.h"

#include <limits.h>

/* workspace.c: a private temporary folder. */
typedef struct kiln_workspace {
    char path[PATH_MAX];
    int folder;
} kiln_workspace;

kiln_status kiln_workspace_create(kiln_workspace *workspace, bool executable);
/* Also removes the files in it. */
void kiln_workspace_remove(kiln_workspace *workspace);

enum { KILN_MAX_TOOL_WORDS = 96 };

/* A command line. Start it with its `title`, and free its arena. */
typedef struct kiln_tool {
    const char *title; /* as in "the C compiler" */
    char *words[KILN_MAX_TOOL_WORDS + 1];
    int count;
    kiln_status status; /* the first failure while the command line was built */
    kiln_arena arena;
} kiln_tool;

bool kiln_program_exists(const char *name);
/* `program` is one path, or else words, as in "ccache gcc". False if it is not found. */
bool kiln_tool_start(kiln_tool *tool, const char *program);
void kiln_tool_add(kiln_tool *tool, const char *words);
/* Appends the words, and the size and date of each that is a program. Those stand for its version,
 * which would take a process to ask for. */
void kiln_tool_identify(const kiln_tool *tool, kiln_text *identity);

typedef struct kiln_tool_input {
    const char *name; /* of the file that holds it */
    const void *data;
    size_t bytes;
    const char *trailing_options; /* to follow the files, or NULL */
} kiln_tool_input;

/* Runs the tool on a file that holds the input, and reads its "-o" file into `output`. If `output`
 * is NULL, there is no "-o", and any message counts as a failure. KILN_E_COMPILE quotes the
 * messages. */
kiln_status kiln_tool_run(kiln_tool *tool, const kiln_tool_input *input, kiln_text *output);

#endif

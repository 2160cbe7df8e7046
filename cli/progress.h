/* A progress line on standard error, drawn only on a terminal and only once work runs long. */
#ifndef KILN_CLI_PROGRESS_H
#define KILN_CLI_PROGRESS_H

#include <kiln/core.h>

typedef struct cli_progress {
    const char *label;
    double total, started, next_drawing;
    bool on_terminal, drawn;
} cli_progress;

cli_progress cli_progress_start(const char *label, double total);
void cli_progress_update(cli_progress *progress, double done);
/* Wipes the line: call it before printing anything else, and at the end. */
void cli_progress_clear(cli_progress *progress);

#endif

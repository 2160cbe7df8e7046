/* The progress line. */
#include "progress.h"

#include <kiln/device.h>

#include <stdio.h>
#include <unistd.h>

static const double seconds_between_drawings = 0.1;

cli_progress cli_progress_start(const char *label, double total) {
    double now = kiln_seconds();
    return (cli_progress){label, total, now, now + seconds_between_drawings,
                          .on_terminal = isatty(STDERR_FILENO)};
}

void cli_progress_update(cli_progress *progress, double done) {
    static const char bar[] = "########################";
    if (!progress->on_terminal) return;
    double now = kiln_seconds();
    if (now < progress->next_drawing) return;
    progress->next_drawing = now + seconds_between_drawings;
    progress->drawn = true;
    int width = sizeof bar - 1;
    fprintf(stderr, "\r%.24s [%-*.*s] %.0f of %.0f, %.0f s\033[K", progress->label, width,
            (int)(width * done / progress->total), bar, done, progress->total,
            now - progress->started);
}

void cli_progress_clear(cli_progress *progress) {
    if (progress->drawn) fputs("\r\033[K", stderr);
    progress->drawn = false;
}

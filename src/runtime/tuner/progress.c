/* The tuner's callback, and the progress bar that is shown when there is none. */
#include "runtime/tuner/progress.h"

#include "base/lock.h"

#include <stdio.h>
#include <unistd.h>

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static kiln_tuning_callback callback;
static void *callback_context;

void kiln_set_tuning_callback(kiln_tuning_callback function, void *context) {
    kiln_lock_acquire(&lock);
    callback = function;
    callback_context = context;
    kiln_lock_release(&lock);
}

/* It fits 80 columns, since a line that wraps cannot be drawn over. */
static void draw_bar(const kiln_tuning_progress *progress) {
    static const char full[] = "################";
    int width = (int)sizeof full - 1;
    int done = (int)(progress->tried * (size_t)width / progress->total);
    char best[48] = "";
    if (progress->best_seconds > 0)
        (void)snprintf(best, sizeof best, " %.1f us, %.2fx", progress->best_seconds * 1e6,
                       progress->first_seconds / progress->best_seconds);
    (void)fprintf(stderr, "\rtuning %.22s [%-*.*s] %zu/%zu%s\033[K%s", progress->name, width, done,
                  full, progress->tried, progress->total, best, progress->finished ? "\n" : "");
}

void kiln_tuner_report(const kiln_tuning_progress *progress) {
    kiln_lock_acquire(&lock);
    kiln_tuning_callback function = callback;
    void *context = callback_context;
    kiln_lock_release(&lock);
    if (function)
        function(context, progress);
    else if (isatty(STDERR_FILENO))
        draw_bar(progress);
}

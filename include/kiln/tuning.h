/* The autotuner, which times a kernel's configurations and keeps the winner for that model of
 * device. Stored winners are always used. All of these settings are process-wide. */
#ifndef KILN_TUNING_H
#define KILN_TUNING_H

#include <kiln/core.h>

KILN_BEGIN_DECLARATIONS

/* Whether a kernel with no stored winner is searched on first use. It starts as $KILN_TUNE says. */
KILN_API void kiln_set_tuning(bool enabled);
KILN_API bool kiln_tuning_enabled(void);

/* Seconds after which one search starts no more candidates: $KILN_TUNE_BUDGET, or else 10.
 * KILN_E_ARGUMENT unless it is positive. Infinity tries them all. */
KILN_API kiln_status kiln_set_tuning_budget(double seconds);
KILN_API double kiln_tuning_budget(void);

/* Later versions may add fields at the end. */
typedef struct kiln_tuning_progress {
    const char *name;
    size_t tried, rejected, total; /* candidates; the rejected were wrong or could not run */
    double first_seconds;          /* of the first that ran, or 0 so far */
    double best_seconds;
    bool finished; /* set in the last report of a search */
} kiln_tuning_progress;

typedef void (*kiln_tuning_callback)(void *context, const kiln_tuning_progress *progress);

/* Reports go to `callback`, on the thread that searches. NULL restores the default, which is a
 * progress bar if standard error is a terminal. */
KILN_API void kiln_set_tuning_callback(kiln_tuning_callback callback, void *context);

/* Winners are kept in the cache folder. These move them between machines, as a text file. */

/* Writes every known winner. An existing file is replaced only by a complete one. */
KILN_API kiln_status kiln_tuning_save(const char *path);
/* Adds a file's winners, for this process, over any for the same kernel and model; so loading
 * several and saving merges them. A damaged file gives KILN_E_FORMAT and adds none. */
KILN_API kiln_status kiln_tuning_load(const char *path);
/* How many winners are known, for all models. */
KILN_API size_t kiln_tuning_count(void);
/* Forgets every winner, and removes those in the cache folder. */
KILN_API kiln_status kiln_tuning_clear(void);

KILN_END_DECLARATIONS

#endif

/* The tuner's process-wide state: whether it is on, its budget, and the winners. */
#include <kiln/tuning.h>

#include "base/decimal.h"
#include "base/error.h"
#include "base/files.h"
#include "base/lock.h"
#include "base/settings.h"
#include "runtime/cache.h"
#include "runtime/tuner/winners.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static const char cache_folder[] = "tuning-v1", cache_file[] = "winners.txt";
static const double default_budget = 10;

static atomic_int enabled = -1;
static _Atomic double budget;
static _Atomic uint64_t epoch;

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static kiln_winners known;
static atomic_bool cache_was_read;

bool kiln_tuner_enabled(void) {
    int unset = -1;
    if (enabled == unset)
        atomic_compare_exchange_strong(&enabled, &unset,
                                       kiln_setting_integer("KILN_TUNE", 0, 1, 0));
    return enabled;
}

bool kiln_tuning_enabled(void) { return kiln_tuner_enabled(); }

void kiln_set_tuning(bool wanted) {
    if (atomic_exchange(&enabled, wanted) != wanted) epoch++;
}

uint64_t kiln_tuner_epoch(void) { return epoch; }

kiln_status kiln_set_tuning_budget(double seconds) {
    if (!(seconds > 0))
        return kiln_fail(KILN_E_ARGUMENT, "the tuning budget must be positive, not %g", seconds);
    budget = seconds;
    return KILN_OK;
}

static double budget_from_setting(void) {
    const char *text = kiln_setting("KILN_TUNE_BUDGET"), *end;
    if (!text) return default_budget;
    double seconds = kiln_decimal_parse(text, &end);
    if (!*end && seconds > 0) return seconds;
    kiln_warn("ignoring KILN_TUNE_BUDGET=%s: expected a positive number of seconds", text);
    return default_budget;
}

double kiln_tuning_budget(void) {
    double unset = 0;
    if (budget == unset) atomic_compare_exchange_strong(&budget, &unset, budget_from_setting());
    return budget;
}

/* A file that is absent or damaged holds none, and the next winner starts a new one. */
static kiln_status read_cached(int folder, kiln_winners *list) {
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    kiln_status status = kiln_winners_read(folder, cache_file, list);
    kiln_error_restore(&earlier);
    return status;
}

/* Every use of the winners starts here, so the cache's are loaded first and later ones override
 * them. */
static void lock_known(void) {
    kiln_winners cached = {0};
    int folder = cache_was_read ? -1 : kiln_cache_open(cache_folder);
    if (folder >= 0) {
        (void)read_cached(folder, &cached);
        close(folder);
    }
    kiln_lock_acquire(&lock);
    if (atomic_exchange(&cache_was_read, true))
        free(cached.items);
    else
        known = cached;
}

bool kiln_tuner_recall(kiln_device *device, kiln_hash key, kiln_choice *winner) {
    lock_known();
    const kiln_winner *found =
        kiln_winners_find(&known, &(kiln_winner){.model = device->description, .key = key});
    if (found) *winner = found->choice;
    kiln_lock_release(&lock);
    return found != NULL;
}

/* Other processes add theirs too, so the file is read afresh under a lock on its folder. */
static void add_to_cache(const kiln_winner *winner) {
    int folder = kiln_cache_open(cache_folder);
    if (folder < 0) return;
    while (flock(folder, LOCK_EX) != 0 && errno == EINTR) continue;
    kiln_winners cached = {0};
    if (read_cached(folder, &cached) == KILN_E_NOMEM ||
        kiln_winners_add(&cached, winner, 1) != KILN_OK ||
        kiln_winners_write(folder, cache_file, &cached) != KILN_OK)
        kiln_warn("the tuned configuration of %s could not be kept in the cache", winner->name);
    free(cached.items);
    flock(folder, LOCK_UN); /* closing would not unlock it if a fork has copied the descriptor */
    close(folder);
}

static kiln_status add_known(const kiln_winner *winners, size_t count) {
    lock_known();
    kiln_status status = kiln_winners_add(&known, winners, count);
    kiln_lock_release(&lock);
    return status;
}

kiln_status kiln_tuner_remember(const kiln_tuning_task *task, const kiln_choice *choice) {
    kiln_winner winner = {.model = task->device->description, .key = task->key, .choice = *choice};
    (void)snprintf(winner.name, sizeof winner.name, "%s", task->name);
    KILN_TRY(add_known(&winner, 1));
    add_to_cache(&winner);
    return KILN_OK;
}

kiln_status kiln_tuning_save(const char *path) {
    if (!path) return kiln_fail(KILN_E_ARGUMENT, "the path of a tuning file is NULL");
    kiln_winners copy = {0};
    lock_known();
    kiln_status status = kiln_winners_add(&copy, known.items, known.count);
    kiln_lock_release(&lock);
    if (status == KILN_OK) status = kiln_winners_write(AT_FDCWD, path, &copy);
    free(copy.items);
    return status;
}

kiln_status kiln_tuning_load(const char *path) {
    if (!path) return kiln_fail(KILN_E_ARGUMENT, "the path of a tuning file is NULL");
    kiln_winners loaded = {0};
    KILN_TRY(kiln_winners_read(AT_FDCWD, path, &loaded));
    kiln_status status = add_known(loaded.items, loaded.count);
    free(loaded.items);
    epoch++;
    return status;
}

size_t kiln_tuning_count(void) {
    lock_known();
    size_t count = known.count;
    kiln_lock_release(&lock);
    return count;
}

kiln_status kiln_tuning_clear(void) {
    lock_known();
    known.count = 0;
    kiln_lock_release(&lock);
    epoch++;
    int folder = kiln_cache_open(cache_folder);
    if (folder < 0) return KILN_OK;
    kiln_status status = KILN_OK;
    if (unlinkat(folder, cache_file, 0) != 0 && errno != ENOENT)
        status = kiln_fail(KILN_E_IO, "cannot remove %s/%s from the cache: %s", cache_folder,
                           cache_file, strerror(errno));
    close(folder);
    return status;
}

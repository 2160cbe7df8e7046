/* Reports of launches, and the profiles that collect them. */
#include "runtime/observe.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/memory.h"
#include "base/settings.h"
#include "runtime/counters.h"
#include "runtime/device.h"
#include "runtime/timeline.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DETAILS = 100000 };

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static kiln_profile *running; /* of all threads, since any thread may end one */
static atomic_int running_count;

int kiln_debug_level(void) {
    static atomic_int level = -1;
    if (level < 0) level = kiln_setting_integer("KILN_DEBUG", 0, 9, 0);
    return level;
}

static bool thread_has_profile(void) {
    kiln_lock_acquire(&lock);
    const kiln_profile *profile = running;
    while (profile && !pthread_equal(profile->thread, pthread_self())) profile = profile->next;
    kiln_lock_release(&lock);
    return profile != NULL;
}

bool kiln_launches_observed(void) {
    return (kiln_debug_level() > 0 || kiln_timeline_enabled() ||
            (running_count > 0 && thread_has_profile())) &&
           !kiln_in_trial;
}

static void print_launch(const kiln_kernel_record *record) {
    char grid[64];
    (void)snprintf(grid, sizeof grid, "%" PRId64 "x%" PRId64 "x%" PRId64, record->grid[0],
                   record->grid[1], record->grid[2]);
    double nanoseconds = record->seconds > 0 ? record->seconds * 1e9 : 1;
    (void)fprintf(stderr, "kiln: %-6s %-36s grid %-12s %10.1f us %9.1f GFLOPS %8.1f GB/s%s%s\n",
                  record->device->name, record->name, grid, record->seconds * 1e6,
                  (double)record->flops / nanoseconds, (double)record->bytes / nanoseconds,
                  record->origin ? "  " : "", record->origin ? record->origin : "");
}

static kiln_status add_detail(kiln_profile *profile, kiln_launch_detail detail) {
    if (profile->count == MOST_DETAILS)
        return kiln_fail(KILN_E_LIMIT, "explain: more than %d launches", MOST_DETAILS);
    size_t bytes = (size_t)kiln_executable_ir(detail.executable)->param_count * sizeof(uint64_t);
    if (!(detail.addresses = kiln_arena_copy(&profile->copies, detail.addresses, bytes)) ||
        !KILN_RESERVE(profile->details, profile->detail_capacity, profile->count + 1))
        return KILN_E_NOMEM;
    kiln_executable_retain(detail.executable);
    profile->details[profile->count] = detail;
    return KILN_OK;
}

static kiln_status add_record(kiln_profile *profile, kiln_kernel_record record,
                              const kiln_launch_detail *detail) {
    record.name = kiln_arena_copy(&profile->copies, record.name, strlen(record.name) + 1);
    if (!record.name || !KILN_RESERVE(profile->records, profile->capacity, profile->count + 1))
        return KILN_E_NOMEM;
    if (profile->keeps_details) KILN_TRY(add_detail(profile, *detail));
    profile->records[profile->count++] = record;
    return KILN_OK;
}

kiln_status kiln_report_launch(const kiln_kernel_record *record, const kiln_launch_detail *detail,
                               double start) {
    if (kiln_debug_level() > 0) print_launch(record);
    kiln_timeline_add(&(kiln_span){"kernel", record->name, record->device->name, start,
                                   record->seconds, record->flops, record->bytes, record->origin});
    kiln_status status = KILN_OK;
    kiln_lock_acquire(&lock);
    for (kiln_profile *profile = running; profile && status == KILN_OK; profile = profile->next)
        if (pthread_equal(profile->thread, pthread_self()))
            status = add_record(profile, *record, detail);
    kiln_lock_release(&lock);
    return status;
}

kiln_profile *kiln_profile_begin(void) {
    kiln_profile *profile = kiln_allocate(1, sizeof *profile);
    if (!profile) return NULL;
    profile->thread = pthread_self();
    kiln_lock_acquire(&lock);
    profile->next = running;
    running = profile;
    running_count++;
    kiln_lock_release(&lock);
    return profile;
}

void kiln_profile_end(kiln_profile *profile) {
    kiln_lock_acquire(&lock);
    kiln_profile **link = &running;
    while (*link && *link != profile) link = &(*link)->next;
    if (*link) {
        *link = profile->next;
        running_count--;
    }
    kiln_lock_release(&lock);
}

size_t kiln_profile_count(const kiln_profile *profile) { return profile ? profile->count : 0; }

const kiln_kernel_record *kiln_profile_at(const kiln_profile *profile, size_t position) {
    return position < kiln_profile_count(profile) ? &profile->records[position] : NULL;
}

void kiln_profile_free(kiln_profile *profile) {
    if (!profile) return;
    kiln_profile_end(profile);
    for (size_t i = 0; i < profile->count && profile->keeps_details; i++)
        kiln_executable_release(profile->details[i].executable);
    kiln_arena_free(&profile->copies);
    free(profile->details);
    free(profile->records);
    free(profile);
}

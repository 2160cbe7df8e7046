/* Realizing tensors. The schedules of recent graphs are kept, so a repeat only walks and launches.
 */
#include "base/error.h"
#include "base/lock.h"
#include "graph/composite.h"
#include "runtime/preferences.h"
#include "runtime/tuner.h"
#include "schedule/schedule.h"

#include <stdlib.h>

enum { BUCKETS = 256, WAYS = 4, FEW_OUTPUTS = 16 };

typedef struct entry {
    kiln_hash key;
    kiln_schedule schedule;
} entry;

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static entry recent[BUCKETS][WAYS]; /* the newest of each bucket first */

static bool recall(kiln_hash key, kiln_schedule *schedule) {
    const entry *bucket = recent[key.low % BUCKETS];
    *schedule = (kiln_schedule){0};
    kiln_lock_acquire(&lock);
    for (int way = 0; way < WAYS && !schedule->program; way++)
        if (kiln_hash_equal(bucket[way].key, key)) *schedule = bucket[way].schedule;
    kiln_program_retain(schedule->program);
    kiln_lock_release(&lock);
    return schedule->program;
}

static void remember(kiln_hash key, const kiln_schedule *schedule) {
    entry *bucket = recent[key.low % BUCKETS];
    kiln_lock_acquire(&lock);
    kiln_program *oldest = bucket[WAYS - 1].schedule.program;
    for (int way = WAYS - 1; way > 0; way--) bucket[way] = bucket[way - 1];
    bucket[0] = (entry){key, *schedule};
    kiln_program_retain(schedule->program);
    kiln_lock_release(&lock);
    kiln_program_release(oldest);
}

static kiln_status find_schedule(const kiln_snapshot *snapshot, kiln_schedule *schedule) {
    kiln_hash key = snapshot->hash;
    kiln_hash_word(&key, kiln_tuner_epoch() + kiln_preferences_epoch());
    if (recall(key, schedule)) return KILN_OK;
    KILN_TRY(kiln_schedule_make(snapshot, schedule));
    remember(key, schedule);
    return KILN_OK;
}

/* On success the nodes have their values, and the snapshot has been freed. */
static kiln_status run(kiln_snapshot *snapshot, const kiln_schedule *schedule) {
    kiln_buffer *few[FEW_OUTPUTS], **outputs = few;
    size_t count = schedule->output_count;
    if (count > FEW_OUTPUTS && !(outputs = kiln_allocate(count, sizeof(kiln_buffer *))))
        return KILN_E_NOMEM;
    kiln_status status =
        kiln_program_run(schedule->program, snapshot->inputs, snapshot->scalars, outputs);
    if (status == KILN_OK) {
        kiln_snapshot_free(snapshot, schedule->output_of, outputs);
        for (size_t i = 0; i < count; i++) kiln_buffer_release(outputs[i]);
    }
    if (outputs != few) free((void *)outputs);
    return status;
}

static kiln_status realize_parts(kiln_tensor *const *tensors, size_t count) {
    kiln_tensor **parts = kiln_list_parts(tensors, count, &count);
    kiln_status status = parts ? kiln_realize_all(parts, count) : KILN_E_NOMEM;
    free((void *)parts);
    return status;
}

kiln_status kiln_realize_all(kiln_tensor *const *tensors, size_t count) {
    if (count && !tensors) return kiln_fail(KILN_E_ARGUMENT, "realize: the tensors are NULL");
    for (size_t i = 0; i < count; i++)
        if (!tensors[i]) return kiln_earlier_failure();
    if (kiln_any_composite(tensors, count)) return realize_parts(tensors, count);
    kiln_snapshot snapshot = {0};
    kiln_schedule schedule = {0};
    kiln_status status = kiln_snapshot_take(&snapshot, 0, tensors, count, NULL);
    if (status == KILN_OK && snapshot.item_count) status = find_schedule(&snapshot, &schedule);
    if (schedule.program) status = run(&snapshot, &schedule);
    kiln_snapshot_free(&snapshot, NULL, NULL);
    kiln_program_release(schedule.program);
    return status;
}

kiln_status kiln_realize(kiln_tensor *tensor) { return kiln_realize_all(&tensor, 1); }

/* Realizing tensors. The schedules of recent graphs are kept, so a repeat only walks and launches.
 */
#include "base/error.h"
#include "execute/schedule_cache.h"
#include "graph/composite.h"
#include "runtime/preferences.h"
#include "runtime/tuner.h"

#include <stdlib.h>

enum { FEW_OUTPUTS = 16 };

static kiln_status find_schedule(const kiln_snapshot *snapshot, kiln_schedule *schedule) {
    kiln_hash key = snapshot->hash;
    kiln_hash_word(&key, kiln_tuner_epoch() + kiln_preferences_epoch());
    if (kiln_schedule_cache_find(key, schedule)) return KILN_OK;
    KILN_TRY(kiln_schedule_make(snapshot, schedule));
    kiln_schedule_cache_add(key, schedule);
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

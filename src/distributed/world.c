/* The processes of a job: start-up, consistency checks between ranks, and shutdown. */
#include "distributed/mpi.h"
#include "distributed/nccl.h"

#include "base/error.h"
#include "base/settings.h"
#include "drivers/vendor.h"
#include "graph/random.h"
#include "runtime/counters.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char exiting[] = "exiting";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static kiln_world world;
static kiln_short_text descriptions[KILN_MAX_SHARDS];
static bool uses_nccl, is_finalized_here, has_lost_rank;
static int generation;

/* Each collective starts with this, so ranks that diverge get an error instead of a hang. */
static kiln_status agree_locked(const char *description) {
    if (has_lost_rank) return kiln_fail(KILN_E_DEVICE, "another rank has exited");
    kiln_short_text own = {0};
    (void)snprintf(own.chars, sizeof own.chars, "%s", description);
    KILN_TRY(kiln_mpi_all_gather(&own, descriptions, sizeof own));
    int differing = 0;
    for (int i = world.size; i-- > 0;) {
        has_lost_rank |= strcmp(descriptions[i].chars, exiting) == 0;
        if (strcmp(descriptions[i].chars, descriptions[0].chars) != 0) differing = i;
    }
    if (!differing) return KILN_OK;
    return kiln_fail(has_lost_rank ? KILN_E_DEVICE : KILN_E_SHAPE,
                     "the ranks disagree: rank 0 is at '%s', but rank %d is at '%s'",
                     descriptions[0].chars, differing, descriptions[differing].chars);
}

static kiln_status agree(const char *description) {
    KILN_TRY(kiln_check_not_forked("mpi", generation));
    pthread_mutex_lock(&lock);
    kiln_status status = agree_locked(description);
    pthread_mutex_unlock(&lock);
    return status;
}

static kiln_status run_through_host(const kiln_collective *collective, kiln_buffer *to,
                                    kiln_buffer *from) {
    char *staged = kiln_allocate(to->bytes + from->bytes, 1);
    kiln_status status =
        staged ? kiln_buffer_read(from, 0, staged + to->bytes, from->bytes) : KILN_E_NOMEM;
    if (status == KILN_OK)
        status = kiln_mpi_run(collective, world.size, staged, staged + to->bytes);
    if (status == KILN_OK) status = kiln_buffer_write(to, 0, staged, to->bytes);
    free(staged);
    return status;
}

static kiln_status run(const kiln_collective *collective, kiln_buffer *to, kiln_buffer *from) {
    KILN_TRY(agree(collective->description));
    kiln_count(KILN_COUNTER_BYTES_COPIED, to->bytes);
    pthread_mutex_lock(&lock);
    kiln_status status =
        uses_nccl ? kiln_nccl_run(collective, world.size, to, from)
        : to->device->driver->host_memory
            ? kiln_mpi_run(collective, world.size, (void *)to->address, (const void *)from->address)
            : run_through_host(collective, to, from);
    pthread_mutex_unlock(&lock);
    return status;
}

/* A rank that fails exits without finalizing, so that the launcher aborts the job. One that
 * succeeds tells the others first, since they may be waiting for it in a collective. */
static void leave(int exit_status, void *unused) {
    (void)unused;
    if (exit_status || generation != kiln_fork_generation() || !is_finalized_here) return;
    if (!has_lost_rank) (void)agree(exiting);
    kiln_mpi_finalize();
}

/* Without an index, the ranks of one machine get its GPUs round-robin. */
static kiln_device *choose_device(const char *name) {
    static const char *const local_ranks[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                              "SLURM_LOCALID"};
    kiln_device *device = kiln_device_get(name);
    if (device && device->mesh) {
        kiln_fail(KILN_E_ARGUMENT, "a rank computes on one device, not on %.200s", device->name);
        return NULL;
    }
    int count, local_rank = 0;
    if (!device || !device->target.is_discrete || device->index || (name && strchr(name, ':')) ||
        device->driver->count(&count) != KILN_OK)
        return device;
    for (size_t i = KILN_LENGTH(local_ranks); i-- > 0;)
        local_rank = kiln_setting_integer(local_ranks[i], 0, INT32_MAX, local_rank);
    kiln_short_text own;
    (void)snprintf(own.chars, sizeof own.chars, "%s:%d", device->driver->name, local_rank % count);
    return kiln_device_get(own.chars);
}

/* A replicated tensor must be the same on every rank, so ranks without a seed continue rank 0's
 * random sequence. */
static kiln_status share_random_state(void) {
    kiln_random_state own = kiln_random_get_state(), all[KILN_MAX_SHARDS];
    KILN_TRY(kiln_mpi_all_gather(&own, all, sizeof own));
    kiln_random_adopt(all[0]);
    return KILN_OK;
}

static kiln_status join(const char *device) {
    world = (kiln_world){.device = choose_device(device), agree, run};
    if (!world.device) return kiln_earlier_failure();
    generation = kiln_fork_generation();
    KILN_TRY(kiln_mpi_start(&world.rank, &world.size, &is_finalized_here));
    if (world.size > KILN_MAX_SHARDS)
        return kiln_fail(KILN_E_LIMIT, "a job may have %d ranks, not %d", KILN_MAX_SHARDS,
                         world.size);
    KILN_TRY(share_random_state());
    KILN_TRY(kiln_nccl_start(&world, &uses_nccl));
#ifdef __GLIBC__
    on_exit(leave, NULL);
#else
    (void)leave; /* without the exit status, finalizing could hang: the host has to do it */
#endif
    kiln_the_world = &world;
    return KILN_OK;
}

kiln_status kiln_distributed_init(const char *device) {
    pthread_mutex_lock(&lock);
    kiln_status status = kiln_the_world ? KILN_OK : join(device);
    pthread_mutex_unlock(&lock);
    return status;
}

int kiln_distributed_rank(void) { return kiln_the_world ? world.rank : 0; }
int kiln_distributed_size(void) { return kiln_the_world ? world.size : 1; }
const char *kiln_distributed_backend(void) {
    return !kiln_the_world ? "" : uses_nccl ? "nccl" : "mpi";
}

kiln_device *kiln_distributed_mesh(void) {
    kiln_text names = {0};
    for (int i = 0; i < kiln_distributed_size(); i++)
        kiln_text_printf(&names, i ? ",rank:%d" : "rank:%d", i);
    kiln_device *mesh = names.failed ? NULL : kiln_device_get(names.chars);
    kiln_text_free(&names);
    return mesh;
}

kiln_status kiln_distributed_barrier(void) {
    if (!kiln_the_world) return KILN_OK;
    KILN_TRY(kiln_synchronize(world.device));
    return agree("a barrier");
}

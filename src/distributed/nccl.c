/* Collectives through NCCL. The declarations match nccl.h, version 2.7 and later. */
#include "distributed/nccl.h"

#include "base/settings.h"
#include "distributed/mpi.h"
#include "drivers/cuda/queue.h"
#include "drivers/vendor.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { BYTES = 0, FLOAT32 = 7, FLOAT64 = 8, SUM = 0 };

typedef struct group_id {
    char bytes[128];
} group_id;

static const char *const names[] = {"ncclGetUniqueId", "ncclCommInitRank", "ncclGetErrorString",
                                    "ncclAllReduce",   "ncclSend",         "ncclRecv",
                                    "ncclGroupStart",  "ncclGroupEnd"};
static struct {
    int (*get_id)(group_id *);
    int (*init_rank)(void **, int, group_id, int);
    const char *(*error_string)(int);
    int (*all_reduce)(cu_address, cu_address, size_t, int, int, void *, cu_stream);
    int (*send)(cu_address, size_t, int, int, void *, cu_stream);
    int (*receive)(cu_address, size_t, int, int, void *, cu_stream);
    int (*group_start)(void);
    int (*group_end)(void);
} nccl;

static void *communicator;

typedef struct rank_status {
    bool is_ready;
    group_id id;
} rank_status;

static kiln_status all_are_ready(const kiln_world *world, rank_status own, rank_status *all,
                                 bool *are_ready) {
    KILN_TRY(kiln_mpi_all_gather(&own, all, sizeof own));
    *are_ready = true;
    for (int i = 0; i < world->size; i++) *are_ready &= all[i].is_ready;
    return KILN_OK;
}

/* NCCL refuses two ranks on one GPU, and then MPI carries the tensors. */
static kiln_status join(const kiln_world *world, rank_status *all, bool *is_joined) {
    rank_status own = {0};
    if (world->device->driver == &kiln_driver_cuda) {
        void *library = dlopen(
            kiln_setting("KILN_NCCL") ? kiln_setting("KILN_NCCL") : "libnccl.so.2", RTLD_NOW);
        own.is_ready = library &&
                       !kiln_bind_symbols(dlsym, library, names, KILN_LENGTH(names), &nccl) &&
                       (world->rank > 0 || nccl.get_id(&own.id) == 0);
    }
    KILN_TRY(all_are_ready(world, own, all, is_joined));
    if (!*is_joined) return KILN_OK;
    kiln_cuda_queue *queue = kiln_as_cuda(world->device->queue);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    own.is_ready = nccl.init_rank(&communicator, world->size, all[0].id, world->rank) == 0;
    kiln_cuda_leave(queue, previous, KILN_OK);
    return all_are_ready(world, own, all, is_joined);
}

kiln_status kiln_nccl_start(const kiln_world *world, bool *is_joined) {
    rank_status *all = kiln_allocate((size_t)world->size, sizeof *all);
    kiln_status status = all ? join(world, all, is_joined) : KILN_E_NOMEM;
    free(all);
    return status;
}

/* Shards may be uneven, which NCCL's own all-gather does not allow. */
static int exchange(const kiln_collective *collective, int ranks, cu_address to, cu_address from,
                    cu_stream stream) {
    int result = nccl.group_start();
    for (int other = 0; other < ranks && result == 0; other++) {
        size_t sent = (size_t)collective->bytes[other],
               received = (size_t)collective->bytes[ranks + other];
        if (sent) result = nccl.send(from, sent, BYTES, other, communicator, stream);
        if (received && result == 0)
            result = nccl.receive(to, received, BYTES, other, communicator, stream);
        from += collective->kind == KILN_ALL_GATHER ? 0 : sent;
        to += received;
    }
    int end_result = nccl.group_end();
    return result ? result : end_result;
}

kiln_status kiln_nccl_run(const kiln_collective *collective, int ranks, kiln_buffer *to,
                          kiln_buffer *from) {
    kiln_cuda_queue *queue = kiln_as_cuda(to->device->queue);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    size_t count = (size_t)collective->bytes[0] / kiln_dtype_size(collective->dtype);
    int result = collective->kind == KILN_ALL_SUM
                     ? nccl.all_reduce(from->address, to->address, count,
                                       collective->dtype == KILN_F64 ? FLOAT64 : FLOAT32, SUM,
                                       communicator, queue->stream)
                     : exchange(collective, ranks, to->address, from->address, queue->stream);
    return kiln_cuda_leave(queue, previous,
                           result ? kiln_fail(KILN_E_DEVICE, "nccl: %s failed: %s",
                                              collective->description, nccl.error_string(result))
                                  : KILN_OK);
}

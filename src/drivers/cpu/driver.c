/* The CPU as a device. Its work is done by the time a call returns, so a queue has no state. */
#include "drivers/cpu/cpu.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"
#include "base/threads.h"

#include <kiln/device.h>

#include <stdio.h>

/* Logical CPU devices are unlimited, so every index is valid. */
static kiln_status count(int *devices) {
    *devices = INT_MAX;
    return KILN_OK;
}

static kiln_status open_device(int index, kiln_queue **queue, kiln_target *target,
                               kiln_short_text *description) {
    (void)index;
    *queue = NULL;
    KILN_TRY(kiln_target_named("cpu", target));
    (void)snprintf(description->chars, sizeof description->chars,
                   "%.128s, %d thread%s, %s, %zu KiB L1, %zu KiB L2", kiln_machine_model().chars,
                   target->processors, target->processors == 1 ? "" : "s",
                   kiln_isa_name(target->isa), target->l1_bytes >> 10, target->l2_bytes >> 10);
    return KILN_OK;
}

static _Atomic uint64_t launches;

typedef struct kernel_call {
    kiln_cpu_entry entry;
    const kiln_launch *launch;
    uint64_t serial;
    int64_t done; /* instances of earlier slices */
} kernel_call;

static void run_instances(void *context, int64_t first, int64_t end, void *scratch) {
    const kernel_call *call = context;
    static _Thread_local uint64_t last_serial;
    bool resumes = last_serial == call->serial;
    last_serial = call->serial;
    call->entry(call->launch->words, call->launch->grid, call->done + first, call->done + end,
                scratch, resumes);
}

/* Polls for an interrupt between slices of the grid. Slices double until the barrier after each is
 * negligible. */
static kiln_status run_in_slices(kernel_call *call, int64_t instances) {
    const double long_enough = 0.1;
    for (int64_t slice = kiln_thread_count(); call->done < instances;) {
        KILN_TRY(kiln_check_interrupt());
        int64_t count = kiln_least(slice, instances - call->done);
        double start = kiln_seconds();
        /* The check may have run other kernels, which have used the scratch memory. */
        call->serial = ++launches;
        KILN_TRY(kiln_parallel(run_instances, call, count, call->launch->scratch_bytes));
        call->done += count;
        if (kiln_seconds() - start < long_enough) slice *= 2;
    }
    return KILN_OK;
}

static kiln_status run(kiln_cpu_entry entry, const kiln_launch *launch) {
    kernel_call call = {entry, launch, ++launches};
    int64_t instances = launch->grid[0] * launch->grid[1] * launch->grid[2];
    if (launch->is_interruptible) return run_in_slices(&call, instances);
    if (!launch->is_serial)
        return kiln_parallel(run_instances, &call, instances, launch->scratch_bytes);
    void *scratch = kiln_thread_scratch(launch->scratch_bytes);
    if (!scratch) return KILN_E_NOMEM;
    run_instances(&call, 0, instances, scratch);
    return KILN_OK;
}

static kiln_status launch_kernel(kiln_queue *queue, kiln_function *function,
                                 const kiln_launch *launch) {
    (void)queue;
    kiln_cpu_entry entry = kiln_cpu_pin(function);
    kiln_status status = entry ? run(entry, launch) : kiln_earlier_failure();
    kiln_cpu_unpin(function);
    return status;
}

kiln_status kiln_cpu_wait(kiln_queue *queue) {
    (void)queue;
    return KILN_OK;
}

const kiln_driver kiln_driver_cpu = {
    .name = "cpu",
    .host_memory = true,
    .copies_rows = true,
    .count = count,
    .open = open_device,
    .allocate = kiln_cpu_allocate,
    .free = kiln_cpu_free,
    .identify = kiln_cpu_identify,
    .compile = kiln_cpu_compile,
    .load = kiln_cpu_load_kernel,
    .unload = kiln_cpu_unload_kernel,
    .copy = kiln_cpu_copy,
    .launch = launch_kernel,
    .wait = kiln_cpu_wait,
};

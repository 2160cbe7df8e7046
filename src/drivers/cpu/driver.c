/* The CPU as a device. Its work is done by the time a call returns, so a queue has no state. */
#include "drivers/cpu/cpu.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"
#include "base/threads.h"

#include <kiln/device.h>

#include <pthread.h>
#include <stdatomic.h>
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
                   "%.128s, %d thread%s, %s%s, %zu KiB L1, %zu KiB L2", kiln_machine_model().chars,
                   target->processors, target->processors == 1 ? "" : "s",
                   kiln_isa_name(target->isa), target->has_amx ? " with AMX" : "",
                   target->l1_bytes >> 10, target->l2_bytes >> 10);
    return KILN_OK;
}

static _Atomic uint64_t launches;

/* An interrupt check can be slow, as Python's takes its lock, so a short launch makes none. */
static const double UNCHECKED_SECONDS = 0.05;

typedef struct kernel_call {
    kiln_cpu_entry entry;
    const kiln_launch *launch;
    uint64_t serial;
    /* Of a launch that may stop. */
    pthread_t caller;
    double first_check;
    atomic_bool is_stopped;
} kernel_call;

static _Thread_local kernel_call *running;

/* Only the calling thread may run the interrupt check, so it tells the workers by a flag. */
static void watch(void *context) {
    kernel_call *call = context;
    if (call->is_stopped || !pthread_equal(pthread_self(), call->caller) ||
        kiln_seconds() < call->first_check)
        return;
    call->is_stopped = kiln_check_interrupt_in_task() != KILN_OK;
    running = call; /* the check may have launched other kernels */
}

static bool should_stop(void) {
    watch(running);
    return running->is_stopped;
}

static void run_instances(void *context, int64_t first, int64_t end, void *scratch) {
    const kernel_call *call = context;
    static _Thread_local uint64_t last_serial;
    bool resumes = last_serial == call->serial;
    last_serial = call->serial;
    call->entry(call->launch->words, call->launch->grid, first, end, scratch, resumes,
                call->launch->instances_per_poll ? should_stop : NULL);
}

static void run_until_stopped(void *context, int64_t first, int64_t end, void *scratch) {
    running = context;
    for (int64_t count; first < end && !should_stop(); first += count) {
        count = kiln_least(running->launch->instances_per_poll, end - first);
        run_instances(context, first, first + count, scratch);
    }
}

static kiln_status run(kiln_cpu_entry entry, const kiln_launch *launch) {
    kernel_call call = {entry, launch, ++launches};
    int64_t instances = launch->grid[0] * launch->grid[1] * launch->grid[2];
    if (launch->instances_per_poll) {
        call.caller = pthread_self();
        call.first_check = kiln_seconds() + UNCHECKED_SECONDS;
        KILN_TRY(kiln_parallel_watched(run_until_stopped, watch, &call, instances,
                                       launch->scratch_bytes));
        return call.is_stopped ? kiln_earlier_failure() : KILN_OK;
    }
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

/* The process's one pool of worker threads. It starts on first use, and again after a fork. */
#ifndef KILN_BASE_THREADS_H
#define KILN_BASE_THREADS_H

#include <kiln/core.h>

/* Processes items `first` up to `end`. `scratch` is the thread's own, aligned to 64 bytes. */
typedef void (*kiln_task)(void *context, int64_t first, int64_t end, void *scratch);

/* A parallel for: processes items 0 up to `count` on this thread and the workers, and returns when
 * all are done. Items run in no fixed order. Safe from several threads at once; a task must not
 * call it. */
kiln_status kiln_parallel(kiln_task task, void *context, int64_t count, size_t scratch_bytes);

/* The same, calling `watch` on this thread now and then while it waits for the workers. */
kiln_status kiln_parallel_watched(kiln_task task, void (*watch)(void *context), void *context,
                                  int64_t count, size_t scratch_bytes);

/* kiln_check_interrupt(), leaving this thread's scratch memory intact even if the check runs
 * kernels. */
kiln_status kiln_check_interrupt_in_task(void);

/* This thread's scratch memory, which lasts until a larger size is asked for. NULL on failure. */
void *kiln_thread_scratch(size_t bytes);

/* For a few long jobs that can fail. They start in order, and none starts after a failure or an
 * interrupt, which then becomes this thread's error. */
kiln_status kiln_parallel_jobs(kiln_status (*job)(void *context, size_t position), void *context,
                               size_t count);

#endif

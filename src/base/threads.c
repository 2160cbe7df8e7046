/* The thread pool.
 *
 * A job's items are partitioned into one contiguous range per thread, so that a repeated kernel
 * finds its data in the same core's cache. A thread finishes its own range and then steals from the
 * others. The caller works too, and waits only for workers that have joined, so one that is slow to
 * wake costs nothing. Workers are never pinned, so they keep the CPU set that they inherit. */
#include "base/threads.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"

#include <kiln/device.h>

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum {
    CACHE_LINE = 64,
    WORKER_STACK_BYTES = 8 << 20,
    SPINS_PER_YIELD = 256,
    OPEN = 1 << 30 /* in pool.joined, while workers may join */
};

/* How long an idle worker spins before it sleeps. Waking one takes longer than many kernels. */
static const double SPIN_SECONDS = 500e-6;

typedef struct work_range {
    alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} work_range;

typedef struct thread_pool {
    alignas(CACHE_LINE) atomic_bool taken; /* by one caller, which then owns the job's fields */
    bool started;
    int threads; /* including the caller */

    alignas(CACHE_LINE) atomic_uint generation; /* counts jobs */
    atomic_int joined;
    atomic_int sleepers, callers_cpu;
    kiln_task task;
    void *context;
    size_t scratch_bytes;
    int range_count;

    pthread_mutex_t mutex;
    pthread_cond_t wake;
} thread_pool;

static thread_pool pool;
static work_range ranges[KILN_MAX_THREADS];

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t scratch_key; /* frees the scratch memory of a thread that ends */
static _Thread_local struct scratch {
    void *memory;
    size_t bytes;
} scratch;

static void forget_workers(void) { pool = (thread_pool){0}; }

static void set_up(void) {
    pthread_key_create(&scratch_key, free);
    pthread_atfork(NULL, NULL, forget_workers);
}

void *kiln_thread_scratch(size_t bytes) {
    if (scratch.memory && bytes <= scratch.bytes) return scratch.memory;
    pthread_once(&once, set_up);
    void *grown;
    if (posix_memalign(&grown, CACHE_LINE, bytes ? bytes : 1) != 0) {
        kiln_fail(KILN_E_NOMEM, "out of host memory: %zu bytes of scratch wanted", bytes);
        return NULL;
    }
    free(scratch.memory);
    scratch.memory = grown;
    scratch.bytes = bytes;
    pthread_setspecific(scratch_key, grown);
    return grown;
}

kiln_status kiln_check_interrupt_in_task(void) {
    struct scratch in_use = scratch;
    scratch = (struct scratch){0};
    kiln_status status = kiln_check_interrupt();
    free(scratch.memory);
    scratch = in_use;
    pthread_setspecific(scratch_key, scratch.memory);
    return status;
}

/* Spins briefly. The yield matters when there are more threads than cores. */
static void spin_pause(int spins) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (spins % SPINS_PER_YIELD == 0) sched_yield();
}

/* Guided self-scheduling: each claim takes half of what is left, so threads finish together. */
static void drain(work_range *from, void *memory) {
    int64_t first = atomic_load_explicit(&from->next, memory_order_relaxed);
    while (first < from->end) {
        int64_t end = first + kiln_divide_up(from->end - first, 2);
        if (!atomic_compare_exchange_weak(&from->next, &first, end)) continue;
        pool.task(pool.context, first, end, memory);
        first = atomic_load_explicit(&from->next, memory_order_relaxed);
    }
}

static void work_and_steal(int thread, void *memory) {
    for (int i = 0; i < pool.range_count; i++)
        drain(&ranges[(thread + i) % pool.range_count], memory);
}

static void await_job(unsigned seen) {
    double deadline = kiln_seconds() + SPIN_SECONDS;
    for (int spins = 1; pool.generation == seen; spins++) {
        spin_pause(spins);
        if (spins % SPINS_PER_YIELD != 0 || kiln_seconds() < deadline) continue;
        pthread_mutex_lock(&pool.mutex);
        pool.sleepers++;
        while (pool.generation == seen) pthread_cond_wait(&pool.wake, &pool.mutex);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.mutex);
    }
}

/* Linux may start or wake a worker on its caller's CPU, and leave two busy threads there for most
 * of a second. Giving up that CPU for a moment moves the worker to another. */
static void leave_callers_cpu(void) {
    cpu_set_t allowed, others;
    int cpu = sched_getcpu();
    if (cpu < 0 || cpu != pool.callers_cpu || sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        CPU_COUNT(&allowed) < kiln_thread_count())
        return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

_Noreturn static void *worker(void *own_range) {
    int thread = (int)((work_range *)own_range - ranges);
    for (;;) {
        unsigned seen = pool.generation;
        leave_callers_cpu();
        if (atomic_fetch_add(&pool.joined, 1) & OPEN) {
            void *memory = kiln_thread_scratch(pool.scratch_bytes);
            if (memory) work_and_steal(thread, memory); /* else the others steal its range */
        }
        pool.joined--;
        await_job(seen);
    }
}

/* Runs with fewer workers if thread creation fails. Workers block signals, so the host
 * gets them. */
static void start_workers(void) {
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigset_t blocked, before;
    sigfillset(&blocked);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < KILN_LENGTH(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    for (pool.threads = 1; pool.threads < kiln_thread_count(); pool.threads++) {
        pthread_t thread;
        if (pthread_create(&thread, &attributes, worker, &ranges[pool.threads]) != 0) break;
        pthread_setname_np(thread, "kiln-worker");
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    pool.started = true;
}

static void partition(int64_t first, int64_t end) {
    pool.range_count = (int)kiln_least(pool.threads, end - first);
    for (int i = 0; i < pool.range_count; i++) {
        atomic_store_explicit(&ranges[i].next, first, memory_order_relaxed);
        first += kiln_divide_up(end - first, pool.range_count - i);
        ranges[i].end = first;
    }
}

/* Spins first, then polls with short sleeps, since a job such as a compile can take seconds. */
static void await_workers(void (*watch)(void *)) {
    enum { SPINS_BEFORE_SLEEP = 512 * SPINS_PER_YIELD, SLEEP_NANOSECONDS = 100000 };
    for (int spins = 1; pool.joined; spins += spins < SPINS_BEFORE_SLEEP) {
        if (spins < SPINS_BEFORE_SLEEP)
            spin_pause(spins);
        else
            nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
        if (watch && spins % SPINS_PER_YIELD == 0) watch(pool.context);
    }
}

static void run_job(void (*watch)(void *), void *memory) {
    atomic_store_explicit(&pool.callers_cpu, sched_getcpu(), memory_order_relaxed);
    pool.joined += OPEN;
    pool.generation++;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.mutex);
        pthread_mutex_unlock(&pool.mutex);
        pthread_cond_broadcast(&pool.wake);
    }
    work_and_steal(0, memory);
    pool.joined -= OPEN;
    await_workers(watch);
}

kiln_status kiln_parallel(kiln_task task, void *context, int64_t count, size_t scratch_bytes) {
    return kiln_parallel_watched(task, NULL, context, count, scratch_bytes);
}

kiln_status kiln_parallel_watched(kiln_task task, void (*watch)(void *context), void *context,
                                  int64_t count, size_t scratch_bytes) {
    void *memory = kiln_thread_scratch(scratch_bytes);
    if (!memory) return KILN_E_NOMEM;
    if (count <= 1 || kiln_thread_count() == 1) {
        if (count > 0) task(context, 0, count, memory);
        return KILN_OK;
    }
    /* While another caller has the pool, work alone in chunks, and retry after each. */
    int64_t first = 0, chunk = kiln_divide_up(count, 4 * kiln_thread_count());
    while (atomic_exchange(&pool.taken, true)) {
        int64_t end = kiln_least(count, first + chunk);
        task(context, first, end, memory);
        if (end == count) return KILN_OK;
        first = end;
    }
    if (!pool.started) start_workers();
    pool.task = task;
    pool.context = context;
    pool.scratch_bytes = scratch_bytes;
    partition(first, count);
    run_job(watch, memory);
    atomic_store_explicit(&pool.taken, false, memory_order_release);
    return KILN_OK;
}

typedef struct job_list {
    kiln_status (*job)(void *context, size_t position);
    void *context;
    size_t count;
    pthread_t caller;
    atomic_size_t next;
    atomic_bool failed;
    kiln_saved_error error;
} job_list;

static void do_jobs(void *context, int64_t first, int64_t end, void *memory) {
    (void)first, (void)end, (void)memory;
    job_list *list = context;
    bool on_caller = pthread_equal(pthread_self(), list->caller);
    for (size_t position; !list->failed && (position = list->next++) < list->count;) {
        kiln_status status = on_caller ? kiln_check_interrupt() : KILN_OK;
        if (status == KILN_OK) status = list->job(list->context, position);
        if (status != KILN_OK && !atomic_exchange(&list->failed, true))
            kiln_error_save(&list->error);
    }
}

kiln_status kiln_parallel_jobs(kiln_status (*job)(void *context, size_t position), void *context,
                               size_t count) {
    job_list list = {.job = job, .context = context, .count = count, .caller = pthread_self()};
    KILN_TRY(kiln_parallel(do_jobs, &list, kiln_least((int64_t)count, kiln_thread_count()), 0));
    return list.failed ? kiln_error_restore(&list.error) : KILN_OK;
}

/* Blocks of threads as fibers, with their barriers. A warp runs as far ahead as it can, and odd
 * blocks start from the last thread, so that a missing barrier gives a wrong result. */
#include "emulator.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 512 << 10, BARRIERS = 16, MOST_PAUSES = 1 << 20 };

typedef struct thread {
    void *resume[5]; /* for __builtin_longjmp, which is far quicker than swapcontext() */
    bool created, running;
    const unsigned *word; /* it is blocked while this holds `value` */
    unsigned value;
    const char *what;
} thread;

typedef struct rendezvous {
    int arrived;
    unsigned round;
    const char *what;
    void *operands[WARP_GROUP];
} rendezvous;

emulated_vector threadIdx, blockIdx, blockDim, gridDim;

static thread threads[MAX_THREADS];
static char *stacks;
static void *scheduler[5];
static char fault[512];

static struct {
    kernel_call call;
    void **params;
    int alive, pauses;
    rendezvous barriers[BARRIERS], warps[MAX_THREADS / WARP], groups[MAX_THREADS / WARP_GROUP];
} block;

__attribute__((noinline, noreturn)) static void jump(void **to) { __builtin_longjmp(to, 1); }

/* Weak, or the compiler would keep values across a call in registers that it sees no use of. */
__attribute__((weak, visibility("hidden"))) void switch_fiber(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void yield(void) { switch_fiber(threads[threadIdx.x].resume, scheduler); }

void emulated_fault(const char *format, ...) {
    int length =
        snprintf(fault, sizeof fault, "emulator: block (%u, %u, %u), thread %u: ", blockIdx.x,
                 blockIdx.y, blockIdx.z, threadIdx.x);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fault + length, sizeof fault - (size_t)length, format, arguments);
    va_end(arguments);
    jump(scheduler);
}

void wait_while(const unsigned *word, unsigned value, const char *what) {
    thread *self = &threads[threadIdx.x];
    self->word = word, self->value = value, self->what = what;
    while (*word == value) yield();
    self->word = NULL;
}

void emulated_pause(void) {
    if (++block.pauses > MOST_PAUSES) emulated_fault("it spins on a lock that nobody frees");
    yield();
}

static void release(rendezvous *met) { met->arrived = 0, met->round++; }

void meet(int size, void (*operation)(void *const *), void *operands, const char *what) {
    rendezvous *met = &(size == WARP ? block.warps : block.groups)[threadIdx.x / size];
    if (met->arrived && met->what != what)
        emulated_fault("it is at %s while its neighbours are at %s", what, met->what);
    met->what = what;
    met->operands[threadIdx.x % size] = operands;
    if (++met->arrived < size) {
        wait_while(&met->round, met->round, what);
        return;
    }
    operation(met->operands);
    release(met);
}

void emulated_barrier(int number, int count, int waits) {
    if (number < 0 || number >= BARRIERS || count % WARP) emulated_fault("a malformed barrier");
    rendezvous *met = &block.barriers[number];
    met->what = count ? NULL : "everyone";
    if (++met->arrived == (count ? count : block.alive))
        release(met);
    else if (waits)
        wait_while(&met->round, met->round, "a barrier");
}

typedef struct shuffle {
    unsigned given, taken;
    int source;
} shuffle;

static void shuffle_warp(void *const *operands) {
    shuffle *const *lanes = (shuffle *const *)operands;
    for (int i = 0; i < WARP; i++) lanes[i]->taken = lanes[lanes[i]->source % WARP]->given;
}

unsigned emulated_shuffle(unsigned value, int source_lane) {
    shuffle mine = {.given = value, .source = source_lane};
    meet(WARP, shuffle_warp, &mine, "a shuffle");
    return mine.taken;
}

typedef struct match {
    int index, live;
    unsigned peers;
} match;

static void match_warp(void *const *operands) {
    match *const *lanes = (match *const *)operands;
    for (int i = 0; i < WARP; i++)
        for (int j = 0; j < WARP; j++)
            lanes[i]->peers |= (unsigned)(lanes[j]->live && lanes[j]->index == lanes[i]->index)
                               << j;
}

unsigned emulated_match(int index, int live) {
    match mine = {index, live};
    meet(WARP, match_warp, &mine, "a match");
    return mine.peers;
}

static void fiber_main(void) {
    for (;;) {
        block.call(block.params);
        threads[threadIdx.x].running = false;
        rendezvous *barrier = &block.barriers[0];
        if (--block.alive == 0) check_copies_done();
        if (barrier->what && barrier->arrived && barrier->arrived == block.alive) release(barrier);
        yield();
    }
}

bool is_on_thread_stack(const void *address) {
    return (uintptr_t)address - (uintptr_t)stacks < (size_t)MAX_THREADS * STACK_BYTES;
}

__attribute__((weak, visibility("hidden"))) void create_fiber(char *stack) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

/* False if the thread cannot go on now. */
static bool resume(unsigned index) {
    thread *next = &threads[index];
    if (fault[0] || !next->running || (next->word && *next->word == next->value)) return false;
    threadIdx.x = index;
    if (next->created) {
        switch_fiber(scheduler, next->resume);
    } else {
        next->created = true;
        create_fiber(stacks + (size_t)index * STACK_BYTES);
    }
    return true;
}

static bool run_warp(unsigned warp, bool backwards) {
    bool moved = false;
    int pauses = block.pauses;
    for (bool moving = true; moving && block.pauses == pauses; moved |= moving) {
        moving = false;
        for (unsigned i = 0; i < WARP; i++)
            moving |= resume(warp * WARP + (backwards ? WARP - 1 - i : i));
    }
    return moved;
}

static void report_deadlock(void) {
    int length = snprintf(fault, sizeof fault, "emulator: block (%u, %u, %u): deadlock", blockIdx.x,
                          blockIdx.y, blockIdx.z);
    const char *last = NULL;
    for (unsigned i = 0; i < blockDim.x && length < (int)sizeof fault; i++) {
        if (!threads[i].running || threads[i].what == last) continue;
        last = threads[i].what;
        length += snprintf(fault + length, sizeof fault - (size_t)length, "; thread %u waits at %s",
                           i, last);
    }
}

static void run_block(kernel_call call, const cu_kernel_node *node, bool backwards) {
    block = (__typeof__(block)){.call = call, .params = node->params, .alive = (int)blockDim.x};
    reset_shared_memory(node->shared_bytes);
    reset_copies();
    reset_products();
    for (unsigned i = 0; i < blockDim.x; i++) threads[i].running = true;
    unsigned warps = (blockDim.x + WARP - 1) / WARP;
    while (block.alive && !fault[0]) {
        bool moved = false;
        for (unsigned i = 0; i < warps; i++)
            moved |= run_warp(backwards ? warps - 1 - i : i, backwards);
        if (!moved && !fault[0] && !finish_box_load()) report_deadlock();
    }
}

const char *run_grid(kernel_call call, const cu_kernel_node *node) {
    if (!stacks)
        stacks = mmap(NULL, (size_t)MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED) abort();
    gridDim = (emulated_vector){node->grid[0], node->grid[1], node->grid[2]};
    blockDim = (emulated_vector){node->block[0], 1, 1};
    fault[0] = '\0';
    uint64_t plane = (uint64_t)gridDim.x * gridDim.y;
    for (uint64_t i = 0; i < plane * gridDim.z && !fault[0]; i++) {
        blockIdx = (emulated_vector){i % gridDim.x, i / gridDim.x % gridDim.y, i / plane};
        run_block(call, node, i % 2);
    }
    if (!fault[0]) return NULL;
    /* Fibers that stopped half way start afresh. */
    for (int i = 0; i < MAX_THREADS; i++) threads[i] = (thread){0};
    return fault;
}

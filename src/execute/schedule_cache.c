/* A set-associative cache of schedules, bounded by what their programs keep alive. */
#include "execute/schedule_cache.h"

#include "base/lock.h"

/* A step takes about 300 bytes, with its bindings and slots. */
enum { SETS = 256, WAYS = 4, MAX_STEPS = 1 << 17 };

typedef struct entry {
    kiln_hash key;
    uint64_t last_use; /* 0 if it is empty */
    kiln_schedule schedule;
} entry;

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static entry entries[SETS * WAYS];
static uint64_t uses;
static size_t steps; /* of all the programs */

static entry *set_for(kiln_hash key) { return &entries[key.low % SETS * WAYS]; }

bool kiln_schedule_cache_find(kiln_hash key, kiln_schedule *schedule) {
    entry *set = set_for(key);
    *schedule = (kiln_schedule){0};
    kiln_lock_acquire(&lock);
    for (entry *way = set; way < set + WAYS && !schedule->program; way++) {
        if (!kiln_hash_equal(way->key, key) || !way->last_use) continue;
        way->last_use = ++uses;
        *schedule = way->schedule;
    }
    kiln_program_retain(schedule->program);
    kiln_lock_release(&lock);
    return schedule->program;
}

static void account_for(const kiln_program *program, int change) {
    steps += (size_t)change * program->step_count;
    for (size_t i = 0; i < program->executable_count; i++)
        kiln_executable_count_cached(program->executables[i], change);
}

/* Empties the entry. Gives its program, if any, to be released outside the lock. */
static kiln_program *evict(entry *victim) {
    kiln_program *program = victim->schedule.program;
    if (program) account_for(program, -1);
    *victim = (entry){0};
    return program;
}

/* The least recently used entry, or NULL. Those used at or after `since` are exempt. */
static entry *oldest_entry(uint64_t since) {
    entry *oldest = NULL;
    for (entry *each = entries; each < entries + SETS * WAYS; each++)
        if (each->last_use && each->last_use < (oldest ? oldest->last_use : since)) oldest = each;
    return oldest;
}

/* The newest entry stays however large it is, so that a loop over one graph always hits. */
static void shrink(void) {
    size_t limit = kiln_kernel_limit();
    for (;;) {
        kiln_lock_acquire(&lock);
        bool is_over = kiln_executables.cached > limit || steps > MAX_STEPS;
        entry *victim = is_over ? oldest_entry(uses) : NULL;
        kiln_program *program = victim ? evict(victim) : NULL;
        kiln_lock_release(&lock);
        if (!program) return;
        kiln_program_release(program);
    }
}

void kiln_schedule_cache_add(kiln_hash key, const kiln_schedule *schedule) {
    entry *set = set_for(key), *victim = set;
    kiln_lock_acquire(&lock);
    for (entry *way = set; way < set + WAYS; way++)
        if (way->last_use < victim->last_use) victim = way;
    kiln_program *replaced = evict(victim);
    *victim = (entry){key, ++uses, *schedule};
    account_for(kiln_program_retain(schedule->program), 1);
    kiln_lock_release(&lock);
    kiln_program_release(replaced);
    shrink();
}

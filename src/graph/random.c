/* The random sequence: its seed, and the key of each draw. */
#include "graph/random.h"

#include <kiln/creation.h>

#include "graph/trace.h"

#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

static kiln_random_state sequence; /* guarded by the graph lock */

/* The clock and the process id still tell processes apart where getrandom() is forbidden. */
static void seed_from_entropy(void) {
    if (sequence.is_seeded) return;
    uint64_t entropy = 0;
    (void)!getrandom(&entropy, sizeof entropy, GRND_NONBLOCK);
    sequence.seed = entropy ^ (uint64_t)(kiln_seconds() * 1e9) ^ (uint64_t)getpid() << 40;
}

__attribute__((constructor)) static void start_sequence(void) {
    seed_from_entropy();
    pthread_atfork(NULL, NULL, seed_from_entropy);
}

void kiln_seed(uint64_t seed) { kiln_random_resume(seed, 0); }

void kiln_random_resume(uint64_t seed, uint64_t draws) {
    kiln_trace *trace = kiln_trace_current();
    kiln_graph_lock();
    *(trace ? &trace->random.after : &sequence) = (kiln_random_state){seed, draws, true};
    kiln_graph_unlock();
}

void kiln_random_position(uint64_t *seed, uint64_t *draws) {
    kiln_random_state state = kiln_random_get_state();
    if (seed) *seed = state.seed;
    if (draws) *draws = state.draws;
}

kiln_random_state kiln_random_get_state(void) {
    kiln_graph_lock();
    kiln_random_state state = sequence;
    kiln_graph_unlock();
    return state;
}

void kiln_random_adopt(kiln_random_state other) {
    kiln_graph_lock();
    if (!sequence.is_seeded) sequence = (kiln_random_state){other.seed, other.draws, false};
    kiln_graph_unlock();
}

/* Seeded results depend on this, so it must not follow changes to the hash of cache keys. The
 * constants are SplitMix64's. */
static uint64_t scramble(uint64_t x) {
    x += 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static kiln_bits key_of(uint64_t seed, uint64_t draw) { return scramble(scramble(seed) + draw); }

kiln_bits kiln_random_draw(void) {
    kiln_trace *trace = kiln_trace_current();
    if (trace && !trace->random.after.is_seeded) return trace->random.draws++;
    kiln_graph_lock();
    kiln_random_state *state = trace ? &trace->random.after : &sequence;
    kiln_bits key = key_of(state->seed, state->draws++);
    kiln_graph_unlock();
    return key;
}

/* A key is 64 random bits, so in practice it is never as small as the number of a draw. */
void kiln_random_replay(const kiln_random_use *use, const kiln_bits *drawn, size_t count,
                        kiln_bits *keys) {
    if (!use->draws && !use->after.is_seeded) return;
    kiln_graph_lock();
    kiln_random_state before = sequence;
    sequence.draws += use->draws;
    if (use->after.is_seeded) sequence = use->after;
    kiln_graph_unlock();
    kiln_random_keys(use, before, drawn, count, keys);
}

void kiln_random_keys(const kiln_random_use *use, kiln_random_state before, const kiln_bits *drawn,
                      size_t count, kiln_bits *keys) {
    for (size_t i = 0; i < count; i++)
        keys[i] = drawn[i] < use->draws ? key_of(before.seed, before.draws + drawn[i]) : drawn[i];
}

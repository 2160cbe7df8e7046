/* Random bits from Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, SC 2011). It needs
 * only 32-bit adds, shifts and xors, which every vector unit and GPU has. */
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

static void split_words(kiln_ir *ir, kiln_ref value, kiln_ref words[2]) {
    bool wide = kiln_dtype_size(kiln_ir_type(ir, value)) == sizeof(uint64_t);
    words[0] = kiln_ir_cast(ir, KILN_U32, value);
    words[1] = wide ? kiln_ir_cast(ir, KILN_U32, kiln_ir_with(ir, KILN_OP_SHR, value, 32))
                    : kiln_ir_int(ir, KILN_U32, 0);
}

kiln_ref kiln_threefry(kiln_ir *ir, kiln_dtype dtype, kiln_ref key, kiln_ref position) {
    enum { ROUNDS = 20, KEY_PARITY = 0x1bd11bda };
    static const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    kiln_ref keys[3], x[2];
    split_words(ir, key, keys);
    split_words(ir, position, x);
    keys[2] = kiln_ir_with(ir, KILN_OP_XOR, kiln_ir_binary(ir, KILN_OP_XOR, keys[0], keys[1]),
                           KEY_PARITY);

    for (int round = 0;; round++) {
        if (round % 4 == 0) {
            int n = round / 4;
            x[0] = kiln_ir_binary(ir, KILN_OP_ADD, x[0], keys[n % 3]);
            x[1] = kiln_ir_binary(ir, KILN_OP_ADD, x[1],
                                  kiln_ir_with(ir, KILN_OP_ADD, keys[(n + 1) % 3], n));
        }
        if (round == ROUNDS) break;
        x[0] = kiln_ir_binary(ir, KILN_OP_ADD, x[0], x[1]);
        kiln_ref up = kiln_ir_with(ir, KILN_OP_SHL, x[1], rotations[round % 8]);
        kiln_ref down = kiln_ir_with(ir, KILN_OP_SHR, x[1], 32 - rotations[round % 8]);
        x[1] = kiln_ir_binary(ir, KILN_OP_XOR, kiln_ir_binary(ir, KILN_OP_OR, up, down), x[0]);
    }
    if (dtype == KILN_U32) return x[0];
    kiln_ref high = kiln_ir_with(ir, KILN_OP_SHL, kiln_ir_cast(ir, KILN_U64, x[1]), 32);
    return kiln_ir_binary(ir, KILN_OP_OR, high, kiln_ir_cast(ir, KILN_U64, x[0]));
}

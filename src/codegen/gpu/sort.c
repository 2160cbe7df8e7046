/* A `sort`, as a bitonic network. The tile is flattened, with the sorted axis in the low bits of a
 * position. Each thread holds the keys whose positions differ in one window of bits, so the steps
 * on those bits stay in registers. To move the window, the keys pass through shared memory. */
#include "codegen/gpu/lowering.h"

typedef struct network {
    gpu_lowering *g;
    kiln_dtype type;
    int axis, axis_bits, slot_bits;
    int shifts[KILN_MAX_AXES]; /* of each axis within a position */
    int64_t base;              /* in shared memory */
    const char *thread;        /* among those that have keys */
    const char *has_keys;
    int window;        /* the lowest bit that the slots cover */
    const char *first; /* the position of slot 0 */
    const char **keys; /* by slot */
} network;

static int bits_for(int64_t size) {
    return __builtin_ctzll((uint64_t)kiln_power_of_two_above(size));
}

/* A key of padding after each thread's worth avoids bank conflicts in every window. The two parts
 * of the position have no bits in common, so each is padded alone. */
static gpu_sum offset_of(const network *n, gpu_sum position) {
    int bytes = gpu_bytes(n->type);
    return (gpu_sum){kiln_gpu_let(n->g, "i32", "(%s + (%s >> %d)) * %d", position.text,
                                  position.text, n->slot_bits, bytes),
                     n->base + (position.offset + (position.offset >> n->slot_bits)) * bytes};
}

static const char *load_key(const network *n, gpu_sum position) {
    const char *bits = kiln_gpu_load_shared(n->g, offset_of(n, position), gpu_bytes(n->type));
    return kiln_gpu_unpack(n->g, n->type, bits, 1, 0);
}

static void store_key(const network *n, const char *condition, gpu_sum position, const char *key) {
    kiln_gpu_line_if(n->g, condition,
                     kiln_gpu_shared_store(n->g, offset_of(n, position), gpu_bytes(n->type),
                                           kiln_gpu_pack(n->g, n->type, &key, 1)));
}

/* Of a point in the statement's own layout. Sets `*is_inside` to whether the tile has it. */
static gpu_sum position_of(const network *n, kiln_axis_set axes, const gpu_point *point,
                           const char **is_inside) {
    gpu_sum position = {"0"};
    for (*is_inside = NULL; axes; axes &= axes - 1) {
        int axis = gpu_first_axis(axes);
        const gpu_lane *lane = &point->lanes[axis];
        if (lane->at.text)
            position.text = kiln_gpu_let(n->g, "i32", "%s + (%s << %d)", position.text,
                                         lane->at.text, n->shifts[axis]);
        position.offset += lane->at.offset << n->shifts[axis];
        *is_inside = kiln_gpu_and(n->g, *is_inside,
                                  kiln_gpu_below(n->g, lane, 1 << bits_for(gpu_size(n->g, axis))));
    }
    return position;
}

static gpu_sum position_of_slot(const network *n, int slot) {
    return (gpu_sum){n->first, (int64_t)slot << n->window};
}

static void place_window(network *n, int top_bit) {
    n->window = (int)kiln_most(top_bit + 1 - n->slot_bits, 0);
    n->first = kiln_gpu_let(n->g, "i32", "(%s & %d) + (%s >> %d << %d)", n->thread,
                            (1 << n->window) - 1, n->thread, n->window, n->window + n->slot_bits);
}

/* Each thread overwrites only what it has read, so one barrier is enough. */
static void store_slots(const network *n) {
    for (int slot = 0; slot < 1 << n->slot_bits; slot++)
        store_key(n, n->has_keys, position_of_slot(n, slot), n->keys[slot]);
    kiln_gpu_barrier(n->g);
}

static void move_window(network *n, int top_bit) {
    store_slots(n);
    place_window(n, top_bit);
    for (int slot = 0; slot < 1 << n->slot_bits; slot++)
        n->keys[slot] = load_key(n, position_of_slot(n, slot));
}

/* Dead lanes become the highest key. The run from `split` on is read backwards, which makes the
 * whole bitonic. */
static void load_slots(network *n, const char *split) {
    gpu_lowering *g = n->g;
    kiln_ref bound = g->ir->insts[g->ir->axes[n->axis]].args[0];
    int last = (1 << n->axis_bits) - 1;
    const char *extent = GPU_TEXT(g, "%d", gpu_size(g, n->axis));
    if (bound) extent = kiln_gpu_let(g, "i32", "min(%s, %s)", kiln_gpu_uniform(g, bound), extent);
    if (split) split = kiln_gpu_let(g, "i32", "max(%s, 0)", split);
    for (int slot = 0; slot < 1 << n->slot_bits; slot++) {
        gpu_sum position = position_of_slot(n, slot);
        const char *own = kiln_gpu_total(g, position),
                   *lane = kiln_gpu_let(g, "i32", "%s & %d", own, last);
        if (split) {
            lane = kiln_gpu_let(g, "i32", "%s < %s ? %s : %s + %d - %s", lane, split, lane, split,
                                last, lane);
            position = (gpu_sum){kiln_gpu_let(g, "i32", "(%s & ~%d) + %s", own, last, lane)};
        }
        n->keys[slot] = kiln_gpu_select(
            g, n->type, kiln_gpu_let(g, "bool", "%s < %s", lane, extent), load_key(n, position),
            kiln_gpu_literal(g, n->type, kiln_bits_highest(n->type)));
    }
    if (split) kiln_gpu_barrier(g);
}

/* One step of the merges that make runs of 2^level. Those alternate in direction, but for the last.
 */
static void compare_exchange(network *n, int level, int bit) {
    gpu_lowering *g = n->g;
    if (bit < n->window || bit >= n->window + n->slot_bits) move_window(n, bit);
    int distance = 1 << (bit - n->window), direction = level < n->axis_bits ? 1 << level : 0;
    const char *descends = direction && level >= n->window + n->slot_bits
                               ? kiln_gpu_let(g, "bool", "(%s & %d) != 0", n->first, direction)
                               : "false";
    for (int slot = 0; slot < 1 << n->slot_bits; slot++) {
        if (slot & distance) continue;
        int low = slot << n->window & direction ? slot + distance : slot, high = low ^ distance;
        const char *a = n->keys[low], *b = n->keys[high];
        const char *swaps = kiln_gpu_let(g, "bool", "(%s > %s) != %s", a, b, descends);
        n->keys[low] = kiln_gpu_select(g, n->type, swaps, b, a);
        n->keys[high] = kiln_gpu_select(g, n->type, swaps, a, b);
    }
}

static void begin(network *n, kiln_axis_set axes) {
    enum { FEWEST_SLOT_BITS = 2 };
    gpu_lowering *g = n->g;
    int bits = n->axis_bits = bits_for(gpu_size(g, n->axis));
    for (axes &= ~gpu_bit(n->axis); axes; axes &= axes - 1) {
        n->shifts[gpu_first_axis(axes)] = bits;
        bits += bits_for(gpu_size(g, gpu_first_axis(axes)));
    }
    n->slot_bits = (int)kiln_most(bits - gpu_thread_bits(g), kiln_least(bits, FEWEST_SLOT_BITS));
    int threads = 1 << (bits - n->slot_bits);
    n->thread = kiln_gpu_let(g, "i32", "thread & %d", threads - 1);
    n->has_keys = kiln_gpu_and(
        g, threads < g->threads ? kiln_gpu_let(g, "bool", "thread < %d", threads) : NULL,
        gpu_has_spare_threads(g) ? "is_active" : NULL);
    n->base = kiln_gpu_reserve(g, (((int64_t)1 << bits) + threads) * gpu_bytes(n->type),
                               GPU_VECTOR_BYTES, g->w.statement);
    n->keys = kiln_gpu_allocate(g, (size_t)1 << n->slot_bits, sizeof *n->keys);
}

void kiln_gpu_sort(gpu_lowering *g, kiln_ref sort) {
    const kiln_inst *inst = &g->ir->insts[sort];
    const kiln_layout *layout = g->notes[sort].layout;
    const char **values = kiln_gpu_new_values(g, sort), *is_inside;
    network n = {g, inst->type, gpu_first_axis(kiln_ir_axes(g->ir, inst->args[1]))};
    begin(&n, inst->axes);
    if (!values || !n.keys) return;
    gpu_point point = {0};
    kiln_gpu_barrier(g);
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_visit(g, sort, layout, slot, &point);
        gpu_sum position = position_of(&n, inst->axes, &point, &is_inside);
        store_key(&n, kiln_gpu_and(g, kiln_gpu_is_leader(g, layout), is_inside), position,
                  kiln_gpu_value(g, inst->args[0], &point));
    }
    kiln_gpu_barrier(g);

    int first_level = inst->args[2] ? n.axis_bits : 1;
    place_window(&n, first_level - 1);
    load_slots(&n, inst->args[2] ? kiln_gpu_uniform(g, inst->args[2]) : NULL);
    for (int level = first_level; level <= n.axis_bits; level++)
        for (int bit = level; bit-- > 0;) compare_exchange(&n, level, bit);
    store_slots(&n);

    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_move_to_slot(g, layout, slot, &point);
        gpu_sum position = position_of(&n, inst->axes, &point, &is_inside);
        if (is_inside)
            position = (gpu_sum){
                kiln_gpu_select(g, KILN_I32, is_inside, kiln_gpu_total(g, position), "0")};
        values[slot] = load_key(&n, position);
    }
}

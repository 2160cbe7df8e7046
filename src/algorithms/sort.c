/* A merge sort, for all but the long lines of CUDA. The first kernel sorts runs that fit a tile, or
 * several short lines at once. Each later one merges pairs of runs: an instance finds its share of
 * both by a search along the merge path, so all have equal work. Lengths are arguments, and tiles
 * come in a few sizes. */
#include "algorithms/sort.h"

#include "algorithms/call.h"
#include "algorithms/radix_sort.h"
#include "base/error.h"
#include "graph/sorting.h"
#include "ir/sort_keys.h"

enum {
    CPU_LONGEST_RUN = KILN_MOST_KEY_LANES, /* a multiple of the merge tile */
    CPU_SHORTEST_SHARED_RUN = 1 << 14,     /* worth a thread of its own */
    CPU_MERGE_TILE = 1 << 14,
    TILE = 4096,             /* the keys of an instance, but for a CPU's long runs */
    GPU_LONG_LINE = 1 << 20, /* has enough runs to fill the device, even of twice the length */
    GPU_KEYS_PER_THREAD = 16,
    GPU_PROBES = 15
};

typedef struct sorter {
    kiln_device *target;
    kiln_sort_options options;
    kiln_shape shape;
    int64_t lines, length;
    int64_t run, merge_tile; /* the first is sorted so far, and is a multiple of the second */
    bool is_gpu, needs_values;
    kiln_dtype dtype;
    kiln_sorted data; /* between kernels, keys that have positions are its `values`, as they are */
} sorter;

/* The parameters that both kernels have. */
typedef struct kernel {
    kiln_call call;
    kiln_key_format format;
    kiln_ref length, run;
    kiln_dtype index_type;
} kernel;

static kiln_status begin(kernel *k, const char *name, const sorter *self) {
    KILN_TRY(kiln_call_begin(&k->call, name, self->target));
    kiln_dtype dtype = self->dtype;
    k->format =
        (kiln_key_format){dtype, kiln_call_scalar(&k->call, "reversal", kiln_key_type(dtype),
                                                  -(kiln_bits)self->options.descending)};
    k->length = kiln_call_scalar(&k->call, "length", KILN_I32, (kiln_bits)self->length);
    k->run = kiln_call_scalar(&k->call, "run", KILN_I32, (kiln_bits)self->run);
    k->index_type = kiln_index_type(self->lines * self->length);
    return KILN_OK;
}

static kiln_ref line_start(kernel *k, kiln_ref line, kiln_ref length) {
    kiln_ir *ir = k->call.ir;
    return kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_cast(ir, k->index_type, line),
                          kiln_ir_cast(ir, k->index_type, length));
}

static void store(kernel *k, const sorter *self, const char *name, kiln_tensor **tensor,
                  kiln_ref index, kiln_ref value) {
    kiln_dtype type = kiln_ir_type(k->call.ir, value);
    kiln_ir_store(k->call.ir, kiln_call_output(&k->call, name, type, type, &self->shape, tensor),
                  index, 0, value);
}

/* Only the last kernel takes positions apart from their keys. It leaves out values that nobody
 * wants. */
static void store_keys(kernel *k, sorter *self, kiln_ref keys, kiln_ref index, bool is_last) {
    kiln_ir *ir = k->call.ir;
    if (!self->options.gives_positions) {
        store(k, self, "values", &self->data.values, index, kiln_decode_key(ir, k->format, keys));
    } else if (!is_last) {
        store(k, self, "pairs", &self->data.values, index, keys);
    } else {
        if (self->needs_values)
            store(k, self, "values", &self->data.values, index,
                  kiln_decode_value(ir, k->format, keys));
        store(k, self, "positions", &self->data.positions, index,
              kiln_ir_cast(ir, KILN_I64, kiln_decode_position(ir, keys)));
    }
}

static kiln_status finish(kernel *k, const sorter *self, int64_t tile, const int64_t grid[3]) {
    /* PoCL and lavapipe take seconds to compile a thread that holds many keys. */
    int64_t keys_per_thread = self->target->target.is_cpu ? 4 : GPU_KEYS_PER_THREAD;
    k->call.ir->hints[KILN_HINT_WARPS] =
        self->is_gpu ? (int32_t)kiln_divide_up(tile, 32 * keys_per_thread) : 0;
    uint64_t comparisons =
        (uint64_t)(self->lines * self->length) * (uint64_t)(64 - __builtin_clzll((uint64_t)tile));
    return kiln_call_finish(&k->call, grid, comparisons);
}

static kiln_status sort_runs(sorter *self) {
    kernel k;
    KILN_TRY(begin(&k, "sort", self));
    kiln_ir *ir = k.call.ir;
    int64_t width = self->is_gpu ? 4 : 16;
    while (width < self->run) width = kiln_least(width * (self->is_gpu ? 2 : 16), CPU_LONGEST_RUN);
    int64_t height = kiln_most((self->is_gpu ? self->merge_tile / 2 : TILE) / width, 1);
    bool is_last = self->run >= self->length;

    kiln_ref first_line =
                 kiln_ir_with(ir, KILN_OP_MUL,
                              kiln_ir_cast(ir, k.index_type, kiln_ir_program_id(ir, 1)), height),
             line = first_line;
    if (height > 1) {
        kiln_ref left = kiln_ir_binary(
            ir, KILN_OP_SUB,
            kiln_call_scalar(&k.call, "lines", k.index_type, (kiln_bits)self->lines), first_line);
        line = kiln_ir_offset(
            ir, first_line,
            kiln_ir_axis(ir, height,
                         kiln_ir_cast(ir, KILN_I32, kiln_ir_with(ir, KILN_OP_MIN, left, height))));
    }
    kiln_ref start = kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_program_id(ir, 0), k.run);
    kiln_ref size =
        kiln_ir_binary(ir, KILN_OP_MIN, k.run, kiln_ir_binary(ir, KILN_OP_SUB, k.length, start));
    kiln_ref lane = kiln_ir_axis(ir, width, size), position = kiln_ir_offset(ir, start, lane);
    kiln_ref index = kiln_ir_offset(ir, line_start(&k, line, k.length), position);
    kiln_ref value = kiln_ir_load(
        ir, kiln_call_input(&k.call, "x", k.format.dtype, self->data.values), index, 0, 0);
    kiln_ref keys =
        kiln_ir_sort(ir,
                     self->options.gives_positions ? kiln_encode_pair(ir, k.format, value, position)
                                                   : kiln_encode_key(ir, k.format, value, lane),
                     lane, 0);
    if (is_last && self->options.count < self->length) {
        self->shape.dims[self->shape.rank - 1] = self->options.count;
        kiln_ref count =
                     kiln_call_scalar(&k.call, "count", KILN_I32, (kiln_bits)self->options.count),
                 kept = kiln_ir_axis(ir, width, count);
        keys = kiln_ir_reindex(ir, keys, lane, kept);
        index = kiln_ir_offset(ir, line_start(&k, line, count), kept);
    }
    store_keys(&k, self, keys, index, is_last);
    return finish(&k, self, width * height,
                  (int64_t[]){kiln_divide_up(self->length, self->run),
                              kiln_divide_up(self->lines, height), 1});
}

/* Two neighbouring runs. */
typedef struct pair {
    kiln_ref values;
    kiln_ref start;         /* the index of the first */
    kiln_ref first, second; /* their lengths */
    bool has_keys;          /* and not values */
} pair;

static kiln_ref key_at(kernel *k, const pair *runs, kiln_ref position, kiln_ref mask,
                       kiln_ref lane) {
    kiln_ir *ir = k->call.ir;
    kiln_ref value =
        kiln_ir_load(ir, runs->values, kiln_ir_offset(ir, runs->start, position), mask, 0);
    return runs->has_keys ? value : kiln_encode_key(ir, k->format, value, lane);
}

/* How many of the first `taken` elements of the merge come from the first run, which wins ties. It
 * is known to be from `low` to `low + span`. */
typedef struct search {
    kiln_ref taken, low, span; /* the last two are variables */
} search;

static search begin_search(kiln_ir *ir, const pair *runs, kiln_ref taken) {
    kiln_ref low = kiln_ir_with(ir, KILN_OP_MAX,
                                kiln_ir_binary(ir, KILN_OP_SUB, taken, runs->second), 0),
             high = kiln_ir_binary(ir, KILN_OP_MIN, taken, runs->first);
    kiln_ref span = kiln_ir_var(ir, 0, kiln_ir_binary(ir, KILN_OP_SUB, high, low));
    return (search){taken, kiln_ir_var(ir, 0, low), span};
}

/* Divides the span by one more than the probes. `axis` counts them, if there are several. */
static void narrow(kernel *k, const pair *runs, search s, kiln_ref axis, int64_t probes) {
    kiln_ir *ir = k->call.ir;
    kiln_ref low = kiln_ir_read(ir, s.low), span = kiln_ir_read(ir, s.span);
    kiln_ref gap = kiln_ir_with(ir, KILN_OP_INDEX_DIV, span, probes + 1),
             step = kiln_ir_with(ir, KILN_OP_ADD, gap, 1);
    kiln_ref offset =
        axis ? kiln_ir_offset(ir, gap, kiln_ir_binary(ir, KILN_OP_MUL, axis, step)) : gap;
    kiln_ref probe = kiln_ir_offset(ir, low, offset),
             is_valid = kiln_ir_binary(ir, KILN_OP_LT, offset, span);
    kiln_ref rival = kiln_ir_binary(
        ir, KILN_OP_SUB, kiln_ir_with(ir, KILN_OP_SUB, kiln_ir_offset(ir, runs->first, s.taken), 1),
        probe);
    kiln_ref wins = kiln_ir_binary(ir, KILN_OP_LE, key_at(k, runs, probe, is_valid, 0),
                                   key_at(k, runs, rival, is_valid, 0));
    wins = kiln_ir_cast(ir, KILN_I32, kiln_ir_binary(ir, KILN_OP_AND, wins, is_valid));
    if (axis) {
        kiln_ref count = kiln_ir_var(ir, 0, kiln_ir_int(ir, KILN_I32, 0));
        kiln_ir_reduce(ir, KILN_OP_ADD, count, wins, axis);
        wins = kiln_ir_read(ir, count);
    }
    kiln_ref passed = kiln_ir_binary(ir, KILN_OP_MUL, wins, step);
    kiln_ir_write(ir, s.low, kiln_ir_offset(ir, low, passed));
    kiln_ir_write(
        ir, s.span,
        kiln_ir_binary(ir, KILN_OP_MIN, gap, kiln_ir_binary(ir, KILN_OP_SUB, span, passed)));
}

/* Replaces both ends of the instance's share of the merge by their places in the first run. */
static void find_splits(kernel *k, const sorter *self, const pair *runs, kiln_ref ends[2]) {
    kiln_ir *ir = k->call.ir;
    int64_t probes = self->is_gpu ? GPU_PROBES : 1, rounds = 0;
    for (int64_t span = self->run; span; span /= probes + 1) rounds++;
    search both[] = {begin_search(ir, runs, ends[0]), begin_search(ir, runs, ends[1])};
    kiln_ref axis = probes > 1 ? kiln_ir_axis(ir, probes, 0) : 0;
    kiln_ir_loop(ir, kiln_call_scalar(&k->call, "rounds", KILN_I32, (kiln_bits)rounds));
    for (int i = 0; i < 2; i++) narrow(k, runs, both[i], axis, probes);
    kiln_ir_end(ir);
    for (int i = 0; i < 2; i++) ends[i] = kiln_ir_read(ir, both[i].low);
}

static kiln_status merge_runs(sorter *self) {
    kernel k;
    KILN_TRY(begin(&k, "merge", self));
    kiln_ir *ir = k.call.ir;
    kiln_ref position = kiln_ir_with(ir, KILN_OP_MUL, kiln_ir_program_id(ir, 0), self->merge_tile);
    kiln_ref run_number = kiln_ir_binary(ir, KILN_OP_INDEX_DIV, position, k.run);
    kiln_ref start = kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_with(ir, KILN_OP_AND, run_number, -2),
                                    k.run),
             left = kiln_ir_binary(ir, KILN_OP_SUB, k.length, start);
    pair runs = {
        kiln_call_input(&k.call, "x", kiln_tensor_dtype(self->data.values), self->data.values),
        kiln_ir_offset(ir, line_start(&k, kiln_ir_program_id(ir, 1), k.length), start),
        kiln_ir_binary(ir, KILN_OP_MIN, left, k.run), .has_keys = self->options.gives_positions};
    runs.second =
        kiln_ir_binary(ir, KILN_OP_MIN, kiln_ir_binary(ir, KILN_OP_SUB, left, runs.first), k.run);
    kiln_ref taken = kiln_ir_binary(ir, KILN_OP_SUB, position, start);
    kiln_ref size = kiln_ir_with(ir, KILN_OP_MIN, kiln_ir_binary(ir, KILN_OP_SUB, left, taken),
                                 self->merge_tile);
    kiln_ref ends[] = {taken, kiln_ir_offset(ir, taken, size)};
    find_splits(&k, self, &runs, ends);

    kiln_ref lane = kiln_ir_axis(ir, self->merge_tile, size),
             split = kiln_ir_binary(ir, KILN_OP_SUB, ends[1], ends[0]);
    kiln_ref in_second =
        kiln_ir_binary(ir, KILN_OP_SUB, kiln_ir_offset(ir, runs.first, taken), ends[1]);
    kiln_ref from =
        kiln_ir_select(ir, kiln_ir_binary(ir, KILN_OP_LT, lane, split), ends[0], in_second);
    kiln_ref keys = key_at(&k, &runs, kiln_ir_offset(ir, from, lane), 0, lane);
    store_keys(&k, self, kiln_ir_sort(ir, keys, lane, split),
               kiln_ir_offset(ir, runs.start, kiln_ir_offset(ir, taken, lane)),
               2 * self->run >= self->length);
    return finish(&k, self, self->merge_tile,
                  (int64_t[]){kiln_divide_up(self->length, self->merge_tile), self->lines, 1});
}

static bool holds(const kiln_target *gpu, int64_t keys) {
    return (size_t)keys * (sizeof(int64_t) + 1) <= gpu->shared_bytes;
}

/* A GPU's run is what its shared memory holds. It merges in smaller tiles, whose searches overlap
 * better. A CPU's quicksort is faster than merging, so it takes the longest runs that give each
 * thread one. */
static void choose_runs(sorter *self) {
    const kiln_target *target = &self->target->target;
    self->run = self->merge_tile =
        target->is_cpu || target->language == KILN_LANGUAGE_IR ? TILE / 8 : TILE;
    if (target->language == KILN_LANGUAGE_C) {
        int64_t runs = 1;
        while (self->length > runs * CPU_LONGEST_RUN ||
               (runs * self->lines < target->processors &&
                self->length >= 2 * runs * CPU_SHORTEST_SHARED_RUN))
            runs *= 2;
        self->merge_tile = CPU_MERGE_TILE;
        self->run = kiln_round_up(kiln_divide_up(self->length, runs), CPU_MERGE_TILE);
    }
    while (self->is_gpu && !holds(target, self->merge_tile)) self->run = self->merge_tile /= 2;
    if (self->is_gpu && !target->is_cpu) {
        self->merge_tile /= 2;
        if (self->length > GPU_LONG_LINE && holds(target, 2 * self->run)) self->run *= 2;
    }
    self->run = kiln_least(self->run, self->length);
}

/* A position leaves no room beside a 64-bit key, so this sorts by each half in turn. */
static kiln_status sort_by_halves(kiln_device *target, kiln_tensor *x, kiln_sort_options options,
                                  kiln_sorted *result) {
    const kiln_shape *shape = kiln_shape_of(x);
    kiln_tensor *keys = kiln_sort_keys(x, options.descending);
    kiln_sorted low, high;
    KILN_TRY(kiln_call_sort(
        target, kiln_cast(keys, KILN_U32),
        (kiln_sort_options){shape->dims[shape->rank - 1], .gives_positions = true}, false, &low));
    keys = kiln_cast(kiln_map_int(KILN_OP_SHR, keys, 32), KILN_I32);
    options.descending = false;
    KILN_TRY(kiln_call_sort(target, kiln_take_last(keys, low.positions), options, false, &high));
    result->positions = kiln_take_last(low.positions, high.positions);
    result->values = kiln_take_last(x, result->positions);
    return result->values ? KILN_OK : kiln_earlier_failure();
}

static kiln_status merge_sort(kiln_device *target, kiln_tensor *x, kiln_sort_options options,
                              bool needs_values, kiln_sorted *result) {
    sorter self = {target, options, *kiln_shape_of(x), .dtype = kiln_tensor_dtype(x), .data = {x}};
    self.length = self.shape.dims[self.shape.rank - 1];
    self.lines = kiln_tensor_size(x) / self.length;
    self.is_gpu = kiln_target_is_gpu(&target->target);
    self.needs_values = needs_values;
    choose_runs(&self);
    KILN_TRY(sort_runs(&self));
    for (; self.run < self.length; self.run *= 2) KILN_TRY(merge_runs(&self));
    *result = self.data;
    return KILN_OK;
}

kiln_status kiln_call_sort(kiln_device *target, kiln_tensor *x, kiln_sort_options options,
                           bool needs_values, kiln_sorted *result) {
    if (!x) return kiln_earlier_failure();
    int last = kiln_shape_of(x)->rank - 1;
    bool by_radix =
        kiln_suits_radix_sort(&target->target, kiln_tensor_dtype(x), kiln_shape_of(x)->dims[last]);
    if (!by_radix && options.gives_positions && kiln_key_type(kiln_tensor_dtype(x)) == KILN_I64)
        return sort_by_halves(target, x, options, result);
    needs_values |= !options.gives_positions;
    kiln_sorted all;
    KILN_TRY(
        (by_radix ? kiln_call_radix_sort : merge_sort)(target, x, options, needs_values, &all));
    *result = (kiln_sorted){needs_values ? kiln_narrowed(all.values, last, 0, options.count) : NULL,
                            kiln_narrowed(all.positions, last, 0, options.count)};
    return (needs_values && !result->values) || (options.gives_positions && !result->positions)
               ? kiln_earlier_failure()
               : KILN_OK;
}

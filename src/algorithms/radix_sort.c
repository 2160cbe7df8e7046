/* A radix sort, by one byte of the keys in each pass, from the lowest. A pass counts the digits of
 * each tile, and scans those counts. Each tile then sorts itself by that digit in scratch memory,
 * so that its runs of equal digits go to their places as whole cache lines. */
#include "algorithms/radix_sort.h"

#include "algorithms/count.h"
#include "base/error.h"
#include "ir/sort_keys.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, TILE = KILN_COUNT_TILE, WARPS = 8 };
enum { FEW_TILES = 16 };

typedef struct pass {
    kiln_device *target;
    kiln_sort_options options;
    kiln_shape shape; /* [lines, length] */
    int shift;
    bool is_last, keeps_values;
    kiln_sorted data; /* the first pass has no positions, and until the last they are i32 */
} pass;

/* As an integer whose low bits, as many as the value has, compare as the values sort. */
static kiln_ref ordered_bits(kiln_ir *ir, kiln_ref value) {
    kiln_dtype dtype = kiln_ir_type(ir, value), type = kiln_key_type(dtype);
    if (!kiln_dtype_is_float(dtype)) return kiln_ir_cast(ir, type, value);
    kiln_dtype integer = KILN_I8 + __builtin_ctzll(kiln_dtype_size(dtype));
    kiln_ref bits =
        kiln_ir_cast(ir, type, kiln_ir_apply(ir, KILN_OP_BITCAST, integer, (kiln_ref[3]){value}));
    kiln_ref highest = kiln_ir_const(ir, type, kiln_bits_highest(integer)),
             size = kiln_ir_binary(ir, KILN_OP_AND, bits, highest);
    return kiln_ir_select(ir, kiln_ir_binary(ir, KILN_OP_NE, value, value), highest,
                          kiln_ir_select(ir, kiln_ir_with(ir, KILN_OP_LT, bits, 0),
                                         kiln_ir_unary(ir, KILN_OP_NEG, size), size));
}

/* The arguments that choose a pass's digit, so that passes share their kernels. */
typedef struct digit_format {
    kiln_ref shift, flips;
} digit_format;

static digit_format take_format(kiln_call *call, const pass *self) {
    kiln_dtype dtype = kiln_tensor_dtype(self->data.values);
    bool has_sign = self->is_last && (kiln_dtype_is_signed(dtype) || kiln_dtype_is_float(dtype));
    kiln_bits flips = (self->options.descending ? DIGITS - 1 : 0) ^ (has_sign ? DIGITS / 2 : 0);
    kiln_ref shift = kiln_call_scalar(call, "shift", kiln_key_type(dtype), (kiln_bits)self->shift);
    return (digit_format){shift, kiln_call_scalar(call, "flips", KILN_I32, flips)};
}

static kiln_ref digit_of(kiln_ir *ir, digit_format format, kiln_ref value) {
    kiln_ref bits = kiln_ir_cast(
        ir, KILN_I32, kiln_ir_binary(ir, KILN_OP_SHR, ordered_bits(ir, value), format.shift));
    return kiln_ir_with(ir, KILN_OP_AND, kiln_ir_binary(ir, KILN_OP_XOR, bits, format.flips),
                        DIGITS - 1);
}

static kiln_ref bin_of(kiln_call *call, kiln_ref value, const void *self) {
    return digit_of(call->ir, take_format(call, self), value);
}

static kiln_ref sum_of_earlier(kiln_ir *ir, kiln_ref value, kiln_ref axis) {
    kiln_ref total = kiln_ir_var(ir, 0, kiln_ir_int(ir, KILN_I32, 0));
    return kiln_ir_binary(ir, KILN_OP_SUB, kiln_ir_scan(ir, KILN_OP_ADD, total, value, axis),
                          value);
}

/* Scratch memory with an element for each digit. */
typedef struct tables {
    kiln_ref starts; /* where its run starts in the sorted tile */
    kiln_ref moves;  /* and how much later in the line */
} tables;

/* For each digit, its count in the tiles before the instance's, in those and its own, and in all.
 */
enum { BEFORE, WITH_OWN, ALL, SUMS };

/* With few tiles, an instance adds their counts up sooner than a scan could start. */
static void find_sums(kiln_call *call, kiln_tensor *counts, kiln_ref line, kiln_ref digit,
                      kiln_ref sums[SUMS]) {
    kiln_ir *ir = call->ir;
    bool are_few = kiln_shape_of(counts)->dims[1] <= FEW_TILES;
    kiln_ref buffer = kiln_call_input(call, "counts", KILN_I32,
                                      are_few ? counts : kiln_graph_scan(KILN_OP_ADD, counts, 1)),
             tiles = kiln_call_scalar(call, "tiles", KILN_I32,
                                      (kiln_bits)kiln_shape_of(counts)->dims[1]),
             own = kiln_ir_program_id(ir, 0), zero = kiln_ir_int(ir, KILN_I32, 0),
             first = kiln_ir_binary(ir, KILN_OP_MUL, line,
                                    kiln_ir_cast(ir, kiln_ir_type(ir, line), tiles)),
             each = are_few ? kiln_ir_axis(ir, FEW_TILES, tiles) : 0;
    const kiln_ref ends[SUMS] = {own, kiln_ir_with(ir, KILN_OP_ADD, own, 1), tiles};
    for (int i = 0; i < SUMS; i++) {
        kiln_ref tile = are_few ? each : kiln_ir_with(ir, KILN_OP_SUB, ends[i], 1),
                 row = kiln_ir_with(ir, KILN_OP_MUL, kiln_ir_offset(ir, first, tile), DIGITS);
        sums[i] = kiln_ir_load(ir, buffer, kiln_ir_offset(ir, row, digit),
                               are_few ? 0 : kiln_ir_with(ir, KILN_OP_NE, ends[i], 0), 0);
        if (!are_few) continue;
        kiln_ref total = kiln_ir_var(ir, kiln_ir_axes(ir, digit), zero);
        kiln_ir_reduce(
            ir, KILN_OP_ADD, total,
            kiln_ir_select(ir, kiln_ir_binary(ir, KILN_OP_LT, each, ends[i]), sums[i], zero), each);
        sums[i] = kiln_ir_read(ir, total);
    }
}

static tables fill_tables(kiln_call *call, kiln_tensor *counts, kiln_ref line) {
    kiln_ir *ir = call->ir;
    kiln_ref digit = kiln_ir_axis(ir, DIGITS, 0), sums[SUMS];
    find_sums(call, counts, line, digit, sums);
    kiln_ref in_tile =
        sum_of_earlier(ir, kiln_ir_binary(ir, KILN_OP_SUB, sums[WITH_OWN], sums[BEFORE]), digit);
    kiln_ref in_line = kiln_ir_offset(ir, sum_of_earlier(ir, sums[ALL], digit), sums[BEFORE]);
    tables made;
    made.starts = kiln_ir_scratch(ir, KILN_I32, DIGITS);
    made.moves = kiln_ir_scratch(ir, KILN_I32, DIGITS);
    kiln_ir_store(ir, made.starts, digit, 0, in_tile);
    kiln_ir_store(ir, made.moves, digit, 0, kiln_ir_binary(ir, KILN_OP_SUB, in_line, in_tile));
    return made;
}

/* Scratch memory that has each lane's value at its place. */
static kiln_ref placed(kiln_ir *ir, kiln_ref value, kiln_ref place) {
    kiln_ref scratch = kiln_ir_scratch(ir, kiln_ir_type(ir, value), TILE);
    kiln_ir_store(ir, scratch, place, 0, value);
    return scratch;
}

static void store(kiln_call *call, const pass *self, const char *name, kiln_tensor **tensor,
                  kiln_ref index, kiln_ref mask, kiln_ref value) {
    kiln_dtype type = kiln_ir_type(call->ir, value);
    kiln_ir_store(call->ir, kiln_call_output(call, name, type, type, &self->shape, tensor), index,
                  mask, value);
}

static kiln_status distribute(pass *self, kiln_tensor *counts) {
    kiln_call call;
    KILN_TRY(kiln_call_begin(&call, "distribute", self->target));
    kiln_ir *ir = call.ir;
    int64_t lines = self->shape.dims[0], length = self->shape.dims[1];
    kiln_dtype index_type = kiln_index_type(lines * length);
    kiln_ref size = kiln_call_scalar(&call, "length", KILN_I32, (kiln_bits)length),
             line = kiln_ir_cast(ir, index_type, kiln_ir_program_id(ir, 1)),
             line_start = kiln_ir_binary(ir, KILN_OP_MUL, line, kiln_ir_cast(ir, index_type, size)),
             start = kiln_ir_with(ir, KILN_OP_MUL, kiln_ir_program_id(ir, 0), TILE),
             lane = kiln_ir_axis(ir, TILE, 0),
             is_given =
                 kiln_ir_binary(ir, KILN_OP_LT, lane, kiln_ir_binary(ir, KILN_OP_SUB, size, start)),
             position = kiln_ir_offset(ir, start, lane),
             from = kiln_ir_offset(ir, line_start, position);
    kiln_ref value = kiln_ir_load(
        ir, kiln_call_input(&call, "x", kiln_tensor_dtype(self->data.values), self->data.values),
        from, is_given, 0);
    if (self->data.positions)
        position =
            kiln_ir_load(ir, kiln_call_input(&call, "earlier", KILN_I32, self->data.positions),
                         from, is_given, 0);

    digit_format format = take_format(&call, self);
    tables by_digit = fill_tables(&call, counts, line);
    /* Lanes past the line's end go last, which costs less than leaving them out. */
    kiln_ref digit = kiln_ir_select(ir, is_given, digit_of(ir, format, value),
                                    kiln_ir_int(ir, KILN_I32, DIGITS - 1));
    kiln_ref place = kiln_ir_tally(ir, by_digit.starts, digit, 0),
             values = placed(ir, value, place),
             positions = self->options.gives_positions ? placed(ir, position, place) : 0;
    value = kiln_ir_load(ir, values, lane, 0, 0);
    if (positions) position = kiln_ir_load(ir, positions, lane, 0, 0);
    kiln_ref move = kiln_ir_load(ir, by_digit.moves, digit_of(ir, format, value), 0, 0),
             to = kiln_ir_offset(ir, line_start, kiln_ir_offset(ir, move, lane));
    if (self->keeps_values) store(&call, self, "values", &self->data.values, to, is_given, value);
    if (positions)
        store(&call, self, "positions", &self->data.positions, to, is_given,
              kiln_ir_cast(ir, self->is_last ? KILN_I64 : KILN_I32, position));
    ir->hints[KILN_HINT_WARPS] = WARPS;
    return kiln_call_finish(&call, (int64_t[]){kiln_divide_up(length, TILE), lines, 1},
                            (uint64_t)(lines * length));
}

/* It makes a pass for each byte of the keys, and one that merges runs takes about as long. */
bool kiln_suits_radix_sort(const kiln_target *target, kiln_dtype dtype, int64_t length) {
    return target->language == KILN_LANGUAGE_CUDA && length > TILE << (kiln_dtype_size(dtype) - 1);
}

kiln_status kiln_call_radix_sort(kiln_device *target, kiln_tensor *x, kiln_sort_options options,
                                 bool needs_values, kiln_sorted *result) {
    const kiln_shape *shape = kiln_shape_of(x);
    int64_t length = shape->dims[shape->rank - 1];
    pass self = {target, options, KILN_SHAPE(kiln_tensor_size(x) / length, length)};
    self.data.values = kiln_reshaped(x, &self.shape);
    for (; !self.is_last; self.shift += DIGIT_BITS) {
        self.is_last = self.shift / DIGIT_BITS + 1 == (int)kiln_dtype_size(kiln_tensor_dtype(x));
        self.keeps_values = needs_values || !self.is_last;
        kiln_tensor *counts =
            kiln_call_count(target, self.data.values, (kiln_bins){DIGITS, bin_of, &self}, 1);
        KILN_TRY(counts ? distribute(&self, counts) : kiln_earlier_failure());
    }
    *result = (kiln_sorted){kiln_reshaped(self.data.values, shape),
                            kiln_reshaped(self.data.positions, shape)};
    return KILN_OK;
}

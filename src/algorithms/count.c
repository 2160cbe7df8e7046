/* An instance counts one span in scratch memory, whose atomics are far faster than a buffer's. */
#include "algorithms/count.h"

kiln_tensor *kiln_call_count(kiln_device *target, kiln_tensor *x, kiln_bins bins, int64_t tiles) {
    enum { WARPS = 8 };
    kiln_call call;
    if (!x || kiln_call_begin(&call, "count", target)) return NULL;
    kiln_ir *ir = call.ir;
    int64_t lines = kiln_shape_of(x)->dims[0], length = kiln_shape_of(x)->dims[1],
            spans = kiln_divide_up(length, tiles * KILN_COUNT_TILE);
    kiln_dtype index_type = kiln_index_type(lines * kiln_most(length, spans * bins.count));
    kiln_ref line = kiln_ir_cast(ir, index_type, kiln_ir_program_id(ir, 1)),
             span = kiln_ir_program_id(ir, 0),
             size = kiln_call_scalar(&call, "length", KILN_I32, (kiln_bits)length),
             steps = kiln_call_scalar(&call, "tiles", KILN_I32, (kiln_bits)tiles);
    kiln_ref counts = kiln_ir_scratch(ir, KILN_I32, bins.count),
             each_bin = kiln_ir_axis(ir, bins.count, 0);
    kiln_ir_store(ir, counts, each_bin, 0, kiln_ir_int(ir, KILN_I32, 0));

    kiln_ref tile =
        kiln_ir_offset(ir, kiln_ir_binary(ir, KILN_OP_MUL, span, steps), kiln_ir_loop(ir, steps));
    kiln_ref start = kiln_ir_with(ir, KILN_OP_MUL, tile, KILN_COUNT_TILE),
             lane = kiln_ir_axis(ir, KILN_COUNT_TILE, kiln_ir_binary(ir, KILN_OP_SUB, size, start));
    kiln_ref index = kiln_ir_offset(
        ir, kiln_ir_binary(ir, KILN_OP_MUL, line, kiln_ir_cast(ir, index_type, size)),
        kiln_ir_offset(ir, start, lane));
    kiln_ref bin = bins.of(
        &call, kiln_ir_load(ir, kiln_call_input(&call, "x", kiln_tensor_dtype(x), x), index, 0, 0),
        bins.context);
    kiln_ir_tally(ir, counts, bin,
                  kiln_ir_with(ir, KILN_OP_LT, kiln_ir_cast(ir, KILN_U32, bin), bins.count));
    kiln_ir_end(ir);

    kiln_tensor *result = NULL;
    kiln_ref row = kiln_ir_offset(
        ir,
        kiln_ir_binary(ir, KILN_OP_MUL, line,
                       kiln_call_scalar(&call, "spans", index_type, (kiln_bits)spans)),
        span);
    kiln_ref buffer = kiln_call_output(&call, "counts", KILN_I32, KILN_I32,
                                       &KILN_SHAPE(lines, spans, bins.count), &result);
    kiln_ir_store(ir, buffer,
                  kiln_ir_offset(ir, kiln_ir_with(ir, KILN_OP_MUL, row, bins.count), each_bin), 0,
                  kiln_ir_load(ir, counts, each_bin, 0, 0));
    ir->hints[KILN_HINT_WARPS] = WARPS;
    return kiln_call_finish(&call, (int64_t[]){spans, lines, 1}, (uint64_t)(lines * length))
               ? NULL
               : result;
}

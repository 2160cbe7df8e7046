/* The functions and constants that the language provides. */
#include "lang/builder.h"

#include "ir/threefry.h"

#include <fnmatch.h>
#include <math.h>

bool kiln_lang_named_constant(lang_builder *b, const lang_token *name, lang_tile *value) {
    static const struct {
        const char *names;
        kiln_dtype dtype;
        double value;
    } constants[] = {{" true ", KILN_BOOL, 1},
                     {" false ", KILN_BOOL, 0},
                     {" F32_INFINITY INFINITY ", KILN_F32, INFINITY},
                     {" F16_INFINITY ", KILN_F16, INFINITY},
                     {" NAN ", KILN_F32, NAN}};
    for (size_t i = 0; i < KILN_LENGTH(constants); i++) {
        if (!kiln_lang_is_among(name, constants[i].names)) continue;
        kiln_dtype dtype = constants[i].dtype;
        *value = kiln_lang_scalar(
            b, kiln_ir_const(b->ir, dtype, kiln_bits_from_double(dtype, constants[i].value)));
        return true;
    }
    return false;
}

int kiln_lang_count_arguments(lang_builder *b, const lang_node *call, int least, int most) {
    int count = 0;
    for (const lang_node *argument = call->parts[0]; argument; argument = argument->next) count++;
    if (count >= least && count <= most) return count;
    const char *name = kiln_lang_spelling(b->source, call->at);
    if (least == most)
        LANG_FAIL(b, call->at, "expected %d arguments to %s, but found %d", least, name, count);
    LANG_FAIL(b, call->at, "expected %d to %d arguments to %s, but found %d", least, most, name,
              count);
}

static void evaluate_arguments(lang_builder *b, const lang_node *call, lang_tile *values) {
    for (const lang_node *argument = call->parts[0]; argument; argument = argument->next)
        *values++ = kiln_lang_value(b, argument);
    kiln_lang_step(b, call->at);
}

static lang_tile grid_query(lang_builder *b, const lang_node *call, kiln_op op) {
    int64_t axis = kiln_lang_integer(b, call->parts[0]);
    if (axis < 0 || axis > 2)
        kiln_lang_expected(b->source, call->parts[0]->at, "a grid axis from 0 to 2");
    return kiln_lang_scalar(
        b, kiln_ir_append(b->ir, (kiln_inst){op, KILN_I32, .imm = (uint64_t)axis}));
}

static lang_tile lanewise(lang_builder *b, const lang_node *call, kiln_op op) {
    lang_tile x[3];
    evaluate_arguments(b, call, x);
    if (op == KILN_OP_SELECT) return kiln_lang_select(b, call->at, x[0], x[1], x[2]);
    if (kiln_ops[op].arity == 1) return kiln_lang_unary(b, call->at, op, x[0]);
    return kiln_lang_binary(b, call->at, op, x[0], x[1]);
}

static lang_tile reciprocal_root(lang_builder *b, const lang_node *call, kiln_op op) {
    lang_tile one = kiln_lang_scalar(b, kiln_ir_int(b->ir, KILN_I32, 1));
    return kiln_lang_binary(b, call->at, KILN_OP_DIV, one, lanewise(b, call, op));
}

static lang_tile multiply_add(lang_builder *b, const lang_node *call, kiln_op op) {
    lang_tile x[3];
    evaluate_arguments(b, call, x);
    kiln_dtype dtype = KILN_F32;
    for (int k = 0; k < 3; k++)
        if (x[k].dtype == KILN_F64 && !x[k].is_weak) dtype = KILN_F64;
    for (int k = 0; k < 3; k++) x[k] = kiln_lang_cast(b, call->at, x[k], dtype);
    kiln_lang_align(b, call->at, x, 3);
    x[0].ref = kiln_ir_apply(b->ir, op, dtype, (kiln_ref[]){x[0].ref, x[1].ref, x[2].ref});
    return x[0];
}

/* Compares the magnitude with itself, or with infinity. */
static lang_tile classify(lang_builder *b, const lang_node *call, kiln_op op) {
    lang_tile x = lanewise(b, call, KILN_OP_ABS);
    lang_tile infinity =
        kiln_lang_scalar(b, kiln_ir_const(b->ir, KILN_F32, kiln_bits_highest(KILN_F32)));
    return kiln_lang_binary(b, call->at, op, x, op == KILN_OP_NE ? x : infinity);
}

static lang_tile clamp(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    lang_tile x[3];
    evaluate_arguments(b, call, x);
    return kiln_lang_binary(b, call->at, KILN_OP_MIN,
                            kiln_lang_binary(b, call->at, KILN_OP_MAX, x[0], x[1]), x[2]);
}

/* The bits that a seed has at each offset. */
static lang_tile draw(lang_builder *b, const lang_node *call, kiln_dtype dtype) {
    lang_tile x[2];
    evaluate_arguments(b, call, x);
    for (int k = 0; k < 2; k++) {
        if (kiln_dtype_is_float(x[k].dtype))
            LANG_FAIL(b, call->at, "expected an integer seed and offsets, but found %s",
                      kiln_lang_describe(b, &x[k]));
        x[k] = kiln_lang_cast(b, call->at, x[k], KILN_U64);
    }
    kiln_lang_align(b, call->at, x, 2);
    x[0].ref = kiln_threefry(b->ir, x[0].dtype = dtype, x[0].ref, x[1].ref);
    return x[0];
}

static lang_tile random_bits(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    return draw(b, call, KILN_U32);
}

static kiln_ref scaled(kiln_ir *ir, kiln_ref x, double factor) {
    return kiln_ir_binary(ir, KILN_OP_MUL, x,
                          kiln_ir_const(ir, KILN_F32, kiln_bits_from_double(KILN_F32, factor)));
}

/* In [0, 1), from the 24 bits that start at `first`. */
static kiln_ref fraction(kiln_ir *ir, kiln_ref bits, int first) {
    kiln_ref whole = kiln_ir_with(
        ir, KILN_OP_AND, kiln_ir_cast(ir, KILN_I32, kiln_ir_with(ir, KILN_OP_SHR, bits, first)),
        0xffffff);
    return scaled(ir, kiln_ir_cast(ir, KILN_F32, whole), 0x1p-24);
}

static lang_tile random_uniform(lang_builder *b, const lang_node *call, kiln_op op) {
    lang_tile x = random_bits(b, call, op);
    x.ref = fraction(b->ir, x.ref, 8);
    x.dtype = KILN_F32;
    return x;
}

/* The Box-Muller transform. */
static lang_tile random_normal(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    kiln_ir *ir = b->ir;
    lang_tile x = draw(b, call, KILN_U64);
    kiln_ref tail =
        kiln_ir_binary(ir, KILN_OP_SUB, kiln_ir_int(ir, KILN_F32, 1), fraction(ir, x.ref, 8));
    kiln_ref radius =
        kiln_ir_unary(ir, KILN_OP_SQRT, scaled(ir, kiln_ir_unary(ir, KILN_OP_LOG, tail), -2));
    x.ref = kiln_ir_binary(
        ir, KILN_OP_MUL, radius,
        kiln_ir_unary(ir, KILN_OP_COS, scaled(ir, fraction(ir, x.ref, 40), 2 * M_PI)));
    x.dtype = KILN_F32;
    return x;
}

static lang_tile reduction(lang_builder *b, const lang_node *call, kiln_op op) {
    lang_tile x = kiln_lang_unmasked_value(b, call->parts[0]);
    return kiln_lang_reduce(b, call->at, op, x, kiln_lang_integer(b, call->parts[0]->next));
}

static lang_tile rearrangement(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    lang_tile x = kiln_lang_unmasked_value(b, call->parts[0]);
    return (kiln_lang_is(call->at, "trans") ? kiln_lang_transpose : kiln_lang_reshape)(
        b, call->at, x, call->parts[0]->next);
}

/* Each lane is an update of its own, even where all lanes are alike. Adding min(axis, 0), which is
 * 0, to the index makes the statement run along such an axis. */
static lang_tile atomic(lang_builder *b, const lang_node *call, kiln_op op) {
    kiln_ir *ir = b->ir;
    lang_tile x[3] = {[2] = kiln_lang_scalar(b, kiln_ir_const(ir, KILN_BOOL, true))};
    evaluate_arguments(b, call, x);
    kiln_ref buffer = kiln_lang_written_buffer(b, call->at, &x[0]);
    kiln_dtype dtype = x[0].dtype;
    if (dtype == KILN_BOOL) LANG_FAIL(b, call->at, "expected a pointer to numbers, not to bools");
    if (!(kiln_ops[op].flags & KILN_ON_FLOATS) && kiln_ops[op].flags & KILN_ON_BOOLS &&
        kiln_dtype_is_float(dtype))
        LANG_FAIL(b, call->at, "expected a pointer to integers, but found %s: cast it",
                  kiln_lang_describe(b, &x[0]));
    if (kiln_dtype_size(dtype) != kiln_dtype_size(kiln_ir_type(ir, buffer)) ||
        kiln_ir_type(ir, buffer) == KILN_BOOL)
        LANG_FAIL(b, call->at,
                  "expected a pointer to numbers of the size of its argument's, but found %s",
                  kiln_lang_describe(b, &x[0]));
    x[1] = kiln_lang_cast(b, call->at, x[1], dtype);
    x[2] = kiln_lang_cast(b, call->at, x[2], op == KILN_OP_CAS ? dtype : KILN_BOOL);
    kiln_lang_align(b, call->at, x, 3);
    kiln_ref index = x[0].ref;
    for (int i = 0; i < x[0].rank; i++) {
        if (!x[0].axes[i] && x[0].sizes[i] > 1)
            x[0].axes[i] = kiln_lang_shared_axis(b, x[0].sizes[i], kiln_lang_axes_of(b, &x[0]));
        kiln_axis_set varying =
            kiln_ir_axes(ir, index) | kiln_ir_axes(ir, x[1].ref) | kiln_ir_axes(ir, x[2].ref);
        if (!(kiln_ir_axes(ir, x[0].axes[i]) & ~varying)) continue;
        kiln_ref zero = kiln_ir_binary(ir, KILN_OP_MIN, x[0].axes[i], kiln_ir_int(ir, KILN_I32, 0));
        index = kiln_ir_binary(ir, KILN_OP_ADD, index, kiln_ir_cast(ir, KILN_I64, zero));
    }
    kiln_inst inst = {KILN_OP_ATOMIC, dtype, {buffer, index, x[2].ref, x[1].ref}, .imm = op};
    if (op == KILN_OP_CAS) inst = (kiln_inst){op, dtype, {buffer, index, x[1].ref, x[2].ref}};
    x[0].ref = kiln_ir_append(ir, inst);
    x[0].is_pointer = false;
    x[0].stored_axes = kiln_lang_axes_of(b, &x[0]);
    return x[0];
}

/* An instance's accesses already happen in order, so a barrier has nothing to do. */
static lang_tile barrier(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)b, (void)call, (void)op;
    return (lang_tile){0};
}

static const struct {
    const char *names;
    int least, most; /* arguments */
    lang_tile (*build)(lang_builder *, const lang_node *, kiln_op);
    kiln_op op;
} builtins[] = {
    {" get_range_id get_program_id ", 1, 1, grid_query, KILN_OP_PROGRAM_ID},
    {" get_num_program get_num_programs ", 1, 1, grid_query, KILN_OP_PROGRAM_COUNT},
    {" select ", 3, 3, lanewise, KILN_OP_SELECT},
    {" min fmin fminf ", 2, 2, lanewise, KILN_OP_MIN},
    {" max fmax fmaxf ", 2, 2, lanewise, KILN_OP_MAX},
    {" abs fabs fabsf ", 1, 1, lanewise, KILN_OP_ABS},
    {" pow powf ", 2, 2, lanewise, KILN_OP_POW},
    {" rsqrt rsqrtf ", 1, 1, reciprocal_root, KILN_OP_SQRT},
    {" fma fmaf ", 3, 3, multiply_add, KILN_OP_FMA},
    {" __sum ", 2, 2, reduction, KILN_OP_ADD},
    {" __max ", 2, 2, reduction, KILN_OP_MAX},
    {" __min ", 2, 2, reduction, KILN_OP_MIN},
    {" cumsum ", 1, 3, kiln_lang_scan, KILN_OP_ADD},
    {" cumprod ", 1, 3, kiln_lang_scan, KILN_OP_MUL},
    {" cummax ", 1, 3, kiln_lang_scan, KILN_OP_MAX},
    {" cummin ", 1, 3, kiln_lang_scan, KILN_OP_MIN},
    {" argmax ", 1, 2, kiln_lang_extreme_position, KILN_OP_MAX},
    {" argmin ", 1, 2, kiln_lang_extreme_position, KILN_OP_MIN},
    {" sort ", 1, 3, kiln_lang_sort},
    {" argsort ", 1, 3, kiln_lang_argsort},
    {" gather ", 2, 3, kiln_lang_gather},
    {" isnan ", 1, 1, classify, KILN_OP_NE},
    {" isinf ", 1, 1, classify, KILN_OP_EQ},
    {" isfinite ", 1, 1, classify, KILN_OP_LT},
    {" clamp ", 3, 3, clamp},
    {" randint ", 2, 2, random_bits},
    {" rand ", 2, 2, random_uniform},
    {" randn ", 2, 2, random_normal},
    {" trans __reshape ", 1, 1 + LANG_MOST_RANK, rearrangement},
    {" atomic_cas __atomic_cas ", 3, 3, atomic, KILN_OP_CAS},
    {" atomic_xchg __atomic_exch ", 2, 3, atomic, KILN_OP_NOP},
    {" atomic_add __atomic_add f32_atomic_add ", 2, 3, atomic, KILN_OP_ADD},
    {" atomic_max ", 2, 3, atomic, KILN_OP_MAX},
    {" atomic_min ", 2, 3, atomic, KILN_OP_MIN},
    {" atomic_and ", 2, 3, atomic, KILN_OP_AND},
    {" atomic_or ", 2, 3, atomic, KILN_OP_OR},
    {" atomic_xor ", 2, 3, atomic, KILN_OP_XOR},
    {" __debug_barrier ", 0, 0, barrier},
    {" printf ", 1, 32, kiln_lang_printf},
    {" assert ", 1, 2, kiln_lang_assert},
};

/* A function of <math.h>, with or without its f. */
static kiln_op math_function(lang_token name) {
    for (int tries = 0; tries < 2; tries++, name.length--) {
        for (kiln_op op = KILN_OP_FLOOR; op <= KILN_OP_HYPOT; op++)
            if (kiln_lang_is(&name, kiln_ops[op].name)) return op;
        if (name.text[name.length - 1] != 'f' || name.length == 1) break;
    }
    return KILN_OP_NOP;
}

lang_tile kiln_lang_call(lang_builder *b, const lang_node *node) {
    for (const lang_node *function = b->file; function; function = function->next)
        if (function->kind == NODE_FUNCTION && kiln_lang_same(function->at, node->at))
            return kiln_lang_inline(b, function, node);
    /* In atomic_add_float_64x64, the suffix repeats the arguments' type and shape. */
    lang_token name = *node->at;
    if (fnmatch("atomic_add_*_[1-9]*x[1-9]*", kiln_lang_spelling(b->source, &name), 0) == 0)
        name.length = sizeof "atomic_add" - 1;
    for (size_t i = 0; i < KILN_LENGTH(builtins); i++) {
        if (!kiln_lang_is_among(&name, builtins[i].names)) continue;
        kiln_lang_count_arguments(b, node, builtins[i].least, builtins[i].most);
        return builtins[i].build(b, node, builtins[i].op);
    }
    kiln_op op = math_function(*node->at);
    if (!op) kiln_lang_expected(b->source, node->at, "a built-in function or a helper");
    kiln_lang_count_arguments(b, node, kiln_ops[op].arity, kiln_ops[op].arity);
    return lanewise(b, node, op);
}

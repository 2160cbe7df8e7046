/* The tile IR, which both front ends produce. ops.def defines each op.
 *
 * A kernel is one sequential program; a grid of its instances runs in any order.
 *
 * Tiles have named axes, as Halide's functions have variables, instead of shapes. An `axis`
 * instruction is the lane number along one axis, and every value is a scalar expression that varies
 * along the axes it is built from: load(x, %row * n + %column) is a tile of two axes. So there is
 * no broadcast and no transpose. A value with no axes is uniform.
 *
 * An axis may have a bound, a uniform i32 such as n - first. Lanes at or past it are dead: they
 * touch no memory, add nothing to a reduction, and hold any value. A bound may be negative or
 * larger than the axis.
 *
 * Expressions are lazy: each is evaluated by the statements that use it, wherever it stands in the
 * array, and equal ones are one instruction. So a `load` need be in range only where a statement
 * uses it. Statements run in the order of the array, and what one yields or declares is in scope to
 * the end of its block. Operands always precede their users. Arithmetic that makes an index is
 * assumed not to wrap. */
#ifndef KILN_IR_IR_H
#define KILN_IR_IR_H

#include "base/hash.h"
#include "base/launch.h"
#include "base/memory.h"

typedef enum kiln_op {
#define KILN_OP(id, ...) KILN_OP_##id,
#include "ir/ops.def"
#undef KILN_OP
    KILN_OP_COUNT
} kiln_op;

enum {
    KILN_LAZY = 1 << 0, /* an expression, evaluated where it is used */
    KILN_STATEMENT = 1 << 1,
    KILN_YIELDS = 1 << 2,   /* a statement that has a value */
    KILN_LANEWISE = 1 << 3, /* kiln_op_apply() computes it */
    KILN_ELEMENTWISE = KILN_LAZY | KILN_LANEWISE,
    KILN_COMMUTES = 1 << 4,
    KILN_COMPARES = 1 << 5,
    KILN_COSTLY = 1 << 6, /* worth storing rather than recomputing */
    KILN_ON_BOOLS = 1 << 7,
    KILN_ON_INTEGERS = 1 << 8,
    KILN_ON_FLOATS = 1 << 9,
    KILN_ON_NARROW = 1 << 10,
    KILN_ON_BYTES = 1 << 11, /* four in a u32 */
    KILN_ON_NUMBERS = KILN_ON_INTEGERS | KILN_ON_FLOATS,
    KILN_ON_BITS = KILN_ON_INTEGERS | KILN_ON_BOOLS,
    KILN_ON_ANY = KILN_ON_NUMBERS | KILN_ON_BOOLS | KILN_ON_NARROW
};

typedef struct kiln_op_info {
    const char *name;
    int arity;
    unsigned flags;
} kiln_op_info;

extern const kiln_op_info kiln_ops[KILN_OP_COUNT];

/* The meaning of every elementwise op. `from` is the type of the last operand. */
kiln_bits kiln_op_apply(kiln_op op, kiln_dtype type, kiln_dtype from, const kiln_bits *operands);
/* The value that leaves add, mul, max or min unchanged. */
kiln_bits kiln_op_identity(kiln_op op, kiln_dtype type);
/* The same, but -0 for a sum of floats, which leaves the sign of a zero unchanged too. */
kiln_bits kiln_op_exact_identity(kiln_op op, kiln_dtype type);

/* A position in ir->insts. 0 is a nop, and stands for an absent operand. */
typedef uint32_t kiln_ref;
/* Bit i stands for the axis ir->axes[i]. */
typedef uint64_t kiln_axis_set;

enum { KILN_MAX_AXES = 64, KILN_MAX_INSTS = 1 << 16, KILN_NAME_BYTES = 48 };

typedef struct kiln_inst {
    kiln_op op;
    kiln_dtype type; /* of its value; for a buffer or a store, of the elements */
    kiln_ref args[4];
    uint64_t imm;
    kiln_axis_set axes; /* those it varies along; for a statement, those it runs over */
    int line;           /* in the user's source, or 0 */
} kiln_inst;

typedef struct kiln_param {
    char name[KILN_NAME_BYTES]; /* for messages and IR text; generated source never holds it */
    kiln_dtype type;
    bool is_buffer;
    bool written; /* only written buffers may overlap one another */
    /* A divisor of a buffer's address in bytes, or of an integer, which the launcher guarantees.
     * Above 1, it also says that the integer is not negative. */
    uint32_t multiple_of;
    kiln_ref ref;
} kiln_param;

/* Advice to a lowering, which never changes a result beyond the order of a sum. 0 is no advice. */
typedef enum kiln_hint {
#define KILN_HINT(id, name) KILN_HINT_##id,
#include "ir/hints.def"
#undef KILN_HINT
    KILN_HINT_COUNT
} kiln_hint;

/* As a hint of stages: all that fit. Such a pipeline runs ahead into the next instance, so it is
 * worth having for a loop of one step. */
enum { KILN_STAGES_THAT_FIT = 8 };

typedef struct kiln_ir {
    char name[KILN_NAME_BYTES];
    kiln_inst *insts;
    kiln_ref count;
    kiln_param *params;
    int param_count;
    kiln_ref axes[KILN_MAX_AXES];
    int axis_count;
    const char **strings;
    int string_count;
    int32_t hints[KILN_HINT_COUNT];

    /* The builder's state. After a failure every builder returns 0, so check once, at the end. */
    kiln_status status;
    int line; /* given to new instructions */
    size_t inst_capacity, param_capacity, string_capacity, table_size;
    kiln_ref *table; /* for hash-consing */
    kiln_arena arena;
} kiln_ir;

kiln_ir *kiln_ir_create(const char *name);
kiln_ir *kiln_ir_clone(const kiln_ir *ir);
void kiln_ir_free(kiln_ir *ir);
/* Covers all that can change the generated code, which names and lines cannot. */
kiln_hash kiln_ir_hash(const kiln_ir *ir);

/* Building may move ir->insts, so hold a kiln_ref or a copy across it, never a pointer. */
static inline kiln_dtype kiln_ir_type(const kiln_ir *ir, kiln_ref ref) {
    return ir->insts[ref].type;
}
static inline kiln_axis_set kiln_ir_axes(const kiln_ir *ir, kiln_ref ref) {
    return ir->insts[ref].axes;
}
static inline bool kiln_ir_is_const(const kiln_ir *ir, kiln_ref ref) {
    return ir->insts[ref].op == KILN_OP_CONST;
}

/* Appends an instruction without simplifying it. It computes the axes, and reuses an equal
 * expression. */
kiln_ref kiln_ir_append(kiln_ir *ir, kiln_inst inst);

kiln_ref kiln_ir_buffer(kiln_ir *ir, const char *name, kiln_dtype type, bool written,
                        uint32_t alignment);
kiln_ref kiln_ir_scalar(kiln_ir *ir, const char *name, kiln_dtype type, uint32_t multiple_of);
kiln_ref kiln_ir_scratch(kiln_ir *ir, kiln_dtype type, int64_t size); /* a new one each time */
/* What is known of a parameter or a `scratch`. */
kiln_param kiln_ir_param(const kiln_ir *ir, kiln_ref ref);
/* Copies the string, and gives its position for a `print`. */
int kiln_ir_string(kiln_ir *ir, const char *string);

/* Expressions. These builders fold constants and simplify. Arithmetic on narrow floats is done in
 * float32 and rounded back, and that on bools becomes logic, as in NumPy: add and max are `or`. */
kiln_ref kiln_ir_const(kiln_ir *ir, kiln_dtype type, kiln_bits bits);
kiln_ref kiln_ir_int(kiln_ir *ir, kiln_dtype type, int64_t value); /* converted to `type` */
kiln_ref kiln_ir_program_id(kiln_ir *ir, int grid_axis);
kiln_ref kiln_ir_axis(kiln_ir *ir, int64_t size, kiln_ref bound); /* a new one each time */
kiln_ref kiln_ir_cast(kiln_ir *ir, kiln_dtype type, kiln_ref value);
kiln_ref kiln_ir_unary(kiln_ir *ir, kiln_op op, kiln_ref value);
kiln_ref kiln_ir_binary(kiln_ir *ir, kiln_op op, kiln_ref a, kiln_ref b);
kiln_ref kiln_ir_select(kiln_ir *ir, kiln_ref condition, kiln_ref a, kiln_ref b);
/* Any elementwise op; only conversions read `type`. */
kiln_ref kiln_ir_apply(kiln_ir *ir, kiln_op op, kiln_dtype type, const kiln_ref *operands);
/* A `load`, or a `fetch` if the buffer is written. A mask of 0 is true, and a fill of 0 zero. */
kiln_ref kiln_ir_load(kiln_ir *ir, kiln_ref buffer, kiln_ref index, kiln_ref mask, kiln_ref fill);
kiln_ref kiln_ir_reindex(kiln_ir *ir, kiln_ref value, kiln_ref axis, kiln_ref lane);
/* Builds and simplifies an instruction from a copy whose operands have been replaced. */
kiln_ref kiln_ir_rebuild(kiln_ir *ir, kiln_inst inst);

/* `a op b`, for a constant `b` in the type of `a`. */
static inline kiln_ref kiln_ir_with(kiln_ir *ir, kiln_op op, kiln_ref a, int64_t b) {
    return kiln_ir_binary(ir, op, a, kiln_ir_int(ir, kiln_ir_type(ir, a), b));
}

/* `base + a`, in the type of `base`. */
static inline kiln_ref kiln_ir_offset(kiln_ir *ir, kiln_ref base, kiln_ref a) {
    return kiln_ir_binary(ir, KILN_OP_ADD, base, kiln_ir_cast(ir, kiln_ir_type(ir, base), a));
}

/* Statements. Those without a builder of their own go through kiln_ir_append(). */
kiln_ref kiln_ir_var(kiln_ir *ir, kiln_axis_set axes, kiln_ref initial);
kiln_ref kiln_ir_read(kiln_ir *ir, kiln_ref var);
void kiln_ir_write(kiln_ir *ir, kiln_ref var, kiln_ref value);
void kiln_ir_reduce(kiln_ir *ir, kiln_op op, kiln_ref var, kiln_ref value, kiln_ref axis);
kiln_ref kiln_ir_scan(kiln_ir *ir, kiln_op op, kiln_ref var, kiln_ref value, kiln_ref axis);
void kiln_ir_dot(kiln_ir *ir, kiln_ref var, kiln_ref a, kiln_ref b, kiln_ref axis, int precision);
kiln_ref kiln_ir_sort(kiln_ir *ir, kiln_ref keys, kiln_ref axis, kiln_ref split);
void kiln_ir_store(kiln_ir *ir, kiln_ref buffer, kiln_ref index, kiln_ref mask, kiln_ref value);
kiln_ref kiln_ir_tally(kiln_ir *ir, kiln_ref scratch, kiln_ref index, kiln_ref mask);
kiln_ref kiln_ir_loop(kiln_ir *ir, kiln_ref count);
static inline void kiln_ir_if(kiln_ir *ir, kiln_ref condition) {
    kiln_ir_append(ir, (kiln_inst){KILN_OP_IF, .args = {condition}});
}
void kiln_ir_end(kiln_ir *ir);

/* The position of the `end` that closes a `loop`, `if` or `else`. */
kiln_ref kiln_ir_block_end(const kiln_ir *ir, kiln_ref block);
/* The value of an expression of constants and scalar parameters, given a launch's argument
 * words. */
kiln_bits kiln_ir_evaluate(const kiln_ir *ir, kiln_ref expression, const uint64_t *words);

#endif

/* The type checker and IR builder, which are one walk over the syntax tree.
 *
 * As in SSA construction, a variable is a name for the expression last assigned to it. It gets an
 * IR variable only for the duration of a loop or branch that assigns it. The language's tiles have
 * shapes and the IR's have named axes, so each tile records the axis at each position of its
 * shape. */
#ifndef KILN_LANG_BUILDER_H
#define KILN_LANG_BUILDER_H

#include "lang/lang.h"
#include "lang/syntax.h"

enum { LANG_MOST_RANK = 6, LANG_MOST_ELEMENTS = 1 << 20, LANG_NO_BUFFER = -1 };

/* A scalar is a tile of rank 0. */
typedef struct lang_tile {
    kiln_ref ref;     /* 0 for no value; of a pointer, its i64 offset: see pointer_casts.c */
    kiln_dtype dtype; /* of a pointer, that of the elements */
    bool is_pointer;
    bool is_weak; /* a real literal: a float, unless it meets a double */
    int buffer;   /* the parameter that a pointer points into */
    int rank;
    int sizes[LANG_MOST_RANK];
    kiln_ref axes[LANG_MOST_RANK]; /* 0 where it does not vary */
    kiln_axis_set stored_axes; /* axes of materialised tiles, which cost a `reindex` to change */
} lang_tile;

typedef struct lang_variable {
    const lang_token *name;
    lang_tile value;
    bool is_const;
    int conditional_depth; /* at its declaration */
    struct lang_variable *outer;
} lang_variable;

/* A loop-carried variable, or one that a branch assigns. */
typedef struct lang_carried {
    lang_variable *variable;
    kiln_ref var;
    lang_tile stored; /* what `var` is known to hold */
    struct lang_carried *next;
} lang_carried;

typedef struct lang_construct {
    const lang_node *node; /* a loop, an `if`, or a function that may return early */
    lang_carried *carried;
    lang_variable *scope;
    struct lang_construct *outer;
} lang_construct;

/* A call of a helper, which is inlined. */
typedef struct lang_frame {
    const lang_node *function;
    lang_variable *result, *has_returned; /* if it may return early */
    struct lang_frame *caller;
} lang_frame;

typedef struct lang_builder {
    lang_source *source;
    const lang_node *file;
    kiln_ir *ir;
    const lang_token *stores[KILN_MAX_PARAMS]; /* the first store through each parameter */
    kiln_axis_set shared_axes;                 /* the axes that any expression may reuse */
    bool checks_assertions;
    kiln_ref failure; /* the buffer that takes the line of one that fails, or 0 */

    lang_variable *scope, *globals;
    lang_construct *construct;
    lang_frame *frame; /* NULL in the kernel itself */
    /* The masks on loads in an operand of ?:, && or ||: by lane, and uniform. */
    lang_tile lane_mask;
    kiln_ref uniform_mask;
    int conditional_depth;
    const lang_token *at; /* the location of an error that has no token of its own */
    int64_t work;
    int depth;
} lang_builder;

#define LANG_FAIL(b, at, ...) kiln_lang_fail((b)->source, at, __VA_ARGS__)

static inline kiln_dtype lang_stored_type(const lang_tile *tile) {
    return tile->is_pointer ? KILN_I64 : tile->dtype;
}

/* tiles.c */

/* Counts work against the limits, and records the source location for the IR and for errors. */
void kiln_lang_step(lang_builder *b, const lang_token *at);
lang_tile kiln_lang_scalar(const lang_builder *b, kiln_ref ref);
/* As in "float[64, 32]". */
const char *kiln_lang_describe(lang_builder *b, const lang_tile *tile);
void kiln_lang_add_size(lang_builder *b, const lang_token *at, lang_tile *tile, int64_t size,
                        kiln_ref axis);
kiln_axis_set kiln_lang_axes_of(const lang_builder *b, const lang_tile *tile);
/* An axis of this size that is not among those `taken`. */
kiln_ref kiln_lang_shared_axis(lang_builder *b, int size, kiln_axis_set taken);
/* Substitutes `lane` for the axis at a position, which then has no axis. */
void kiln_lang_reindex(lang_builder *b, lang_tile *tile, int position, kiln_ref lane);
/* Renames its axes to these, one for each position. */
void kiln_lang_rename(lang_builder *b, lang_tile *tile, const kiln_ref *axes);
/* Broadcasts it to the shape of `model`. */
void kiln_lang_broadcast(lang_builder *b, const lang_token *at, lang_tile *tile,
                         const lang_tile *model);
/* Broadcasts them to one shape, on the same axes. */
void kiln_lang_align(lang_builder *b, const lang_token *at, lang_tile *tiles, int count);
/* Declares an IR variable with the tile as its initial value, and renames the tile's axes to the
 * variable's. */
kiln_ref kiln_lang_materialize(lang_builder *b, lang_tile *tile);

/* arithmetic.c */

kiln_dtype kiln_lang_common_type(const lang_tile *x, const lang_tile *y);
lang_tile kiln_lang_cast(lang_builder *b, const lang_token *at, lang_tile tile, kiln_dtype dtype);
/* As an assignment converts it to the type and shape of `target`. */
lang_tile kiln_lang_convert(lang_builder *b, const lang_token *at, lang_tile tile,
                            const lang_tile *target);
lang_tile kiln_lang_unary(lang_builder *b, const lang_token *at, kiln_op op, lang_tile x);
lang_tile kiln_lang_binary(lang_builder *b, const lang_token *at, kiln_op op, lang_tile x,
                           lang_tile y);
lang_tile kiln_lang_select(lang_builder *b, const lang_token *at, lang_tile condition, lang_tile x,
                           lang_tile y);

/* shapes.c */

lang_tile kiln_lang_range(lang_builder *b, const lang_node *node);
lang_tile kiln_lang_subscript(lang_builder *b, const lang_node *node, lang_tile tile);
/* Of an axis that may count from the end. */
int kiln_lang_position(lang_builder *b, const lang_token *at, const lang_tile *tile, int64_t axis);
lang_tile kiln_lang_with_new_axis(lang_builder *b, const lang_token *at, const lang_tile *tile,
                                  int position);
lang_tile kiln_lang_reduce(lang_builder *b, const lang_token *at, kiln_op op, lang_tile tile,
                           int64_t position);
/* With no `order`, it swaps the first two axes. */
lang_tile kiln_lang_transpose(lang_builder *b, const lang_token *at, lang_tile tile,
                              const lang_node *order);
int kiln_lang_elements(const lang_tile *tile);
lang_tile kiln_lang_reshape(lang_builder *b, const lang_token *at, lang_tile tile,
                            const lang_node *sizes);

/* lines.c: built-in functions. */

lang_tile kiln_lang_scan(lang_builder *b, const lang_node *call, kiln_op op);
lang_tile kiln_lang_extreme_position(lang_builder *b, const lang_node *call, kiln_op op);
lang_tile kiln_lang_sort(lang_builder *b, const lang_node *call, kiln_op op);
lang_tile kiln_lang_argsort(lang_builder *b, const lang_node *call, kiln_op op);
lang_tile kiln_lang_gather(lang_builder *b, const lang_node *call, kiln_op op);

/* pointer_casts.c */

/* What adding 1 to the pointer adds to its offset. */
int64_t kiln_lang_pointer_step(const lang_builder *b, const lang_tile *pointer);
lang_tile kiln_lang_cast_pointer(lang_builder *b, lang_tile pointer, kiln_dtype dtype);
kiln_ref kiln_lang_load_through(lang_builder *b, const lang_tile *pointer, kiln_ref mask);
void kiln_lang_store_through(lang_builder *b, const lang_tile *pointer, kiln_ref mask,
                             kiln_ref value);

/* products.c */

/* The value of a matrix product, or of `x + a @ b`; no value for any other node. If it is about to
 * be assigned to `target`, that variable is the accumulator where possible. */
lang_tile kiln_lang_product(lang_builder *b, const lang_node *node, lang_variable *target,
                            bool adds_to_target);

/* expressions.c */

/* Accepts a void expression, which kiln_lang_value() refuses. */
lang_tile kiln_lang_evaluate(lang_builder *b, const lang_node *node);
lang_tile kiln_lang_value(lang_builder *b, const lang_node *node);
/* Evaluates it without `lane_mask`. That is for an operand whose lanes are not the result's, such
 * as that of a reduction. */
lang_tile kiln_lang_unmasked_value(lang_builder *b, const lang_node *node);
int64_t kiln_lang_integer(lang_builder *b, const lang_node *node);
/* A tile with no value, of the type and sizes that a declaration or a cast names. */
lang_tile kiln_lang_declared(lang_builder *b, const lang_node *node);
lang_variable *kiln_lang_find(lang_builder *b, const lang_token *name);
/* Refuses a side effect in an operand of ?:, && or ||. */
void kiln_lang_need_unconditional(lang_builder *b, const lang_token *at);

/* assignments.c */

/* The masks may be NULL. */
lang_tile kiln_lang_load(lang_builder *b, const lang_token *at, lang_tile pointer,
                         const lang_tile *mask);
lang_tile kiln_lang_assign(lang_builder *b, const lang_node *node, const lang_tile *mask);
/* The buffer that a store or an atomic goes to. */
kiln_ref kiln_lang_written_buffer(lang_builder *b, const lang_token *at, const lang_tile *pointer);

/* builtins.c */

bool kiln_lang_named_constant(lang_builder *b, const lang_token *name, lang_tile *value);
lang_tile kiln_lang_call(lang_builder *b, const lang_node *node);
/* Returns their count. Fails unless that is from `least` to `most`. */
int kiln_lang_count_arguments(lang_builder *b, const lang_node *call, int least, int most);

/* printing.c */

lang_tile kiln_lang_printf(lang_builder *b, const lang_node *call, kiln_op op);
lang_tile kiln_lang_assert(lang_builder *b, const lang_node *call, kiln_op op);

/* statements.c */

lang_variable *kiln_lang_declare(lang_builder *b, const lang_token *name, lang_tile value,
                                 bool is_const);
void kiln_lang_statement(lang_builder *b, const lang_node *node);
lang_tile kiln_lang_inline(lang_builder *b, const lang_node *function, const lang_node *call);

#endif

/* The few kinds of graph node, from which every public operation is composed.
 *
 * These pass a NULL operand on, and refuse a shape beyond the limits with KILN_E_LIMIT. All else
 * (shapes, types, devices, axes) the caller has checked, in the user's terms. Results belong to
 * the current scope. Empty tensors need no special care. */
#ifndef KILN_GRAPH_PRIMITIVES_H
#define KILN_GRAPH_PRIMITIVES_H

#include <kiln/linalg.h>

#include "base/shape.h"
#include "ir/ir.h"
#include "runtime/executable.h"

/* The tensor's own shape, which lasts as long as the tensor. */
const kiln_shape *kiln_shape_of(const kiln_tensor *tensor);

/* Another name for the same value. */
kiln_tensor *kiln_graph_alias(kiln_tensor *x);

/* Row-major data. Takes a reference of its own. */
kiln_tensor *kiln_graph_buffer(kiln_buffer *buffer, kiln_dtype dtype, const kiln_shape *shape);
/* One value throughout. With a NULL device and rank 0 it is one of the scalars of creation.h,
 * which no other primitive accepts. Values other than the commonest few reach a kernel as
 * arguments, so a new value compiles nothing. */
kiln_tensor *kiln_graph_constant(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape,
                                 kiln_bits value);
/* Whether the tensor is such a constant, or a view of one, and its value if so. */
bool kiln_graph_is_constant(kiln_tensor *tensor, kiln_bits *value);
/* Each element's row-major position, as i32 or i64. */
kiln_tensor *kiln_graph_iota(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape);
/* Random u32 or u64 bits, which depend only on their position and on `key`, from
 * kiln_random_draw(). */
kiln_tensor *kiln_graph_random(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape,
                               kiln_bits key);

/* An elementwise op of ir/ops.def, as kiln_ir_apply() builds it, on operands of one shape and
 * device. Only conversions read `dtype`. */
kiln_tensor *kiln_graph_map(kiln_op op, kiln_dtype dtype, kiln_tensor *const *operands);

/* Permutes, expands, slices, flips and windows: the source's index along each of its axes is its
 * `start`, plus `step[i]` times the result's index along every axis i that has it as its `axis[i]`.
 * A step of 0 repeats, whatever the axis. It stays in bounds. */
typedef struct kiln_view {
    kiln_shape shape;
    int axis[KILN_MAX_RANK];
    int64_t step[KILN_MAX_RANK];
    int64_t start[KILN_MAX_RANK];
} kiln_view;

bool kiln_view_is_whole(const kiln_view *view, const kiln_shape *source);
/* From the attributes of a node. */
kiln_view kiln_view_unpack(const kiln_shape *shape, const int64_t *packed, int source_rank);

kiln_tensor *kiln_graph_view(kiln_tensor *x, const kiln_view *view);
kiln_tensor *kiln_graph_reshape(kiln_tensor *x, const kiln_shape *shape);
kiln_tensor *kiln_graph_pad(kiln_tensor *x, const int64_t *before, const int64_t *after,
                            kiln_bits fill);
kiln_tensor *kiln_graph_concat(kiln_tensor *const *parts, size_t count, int axis);
/* `base`, with `value` in the elements that `view` names, each of them once. */
kiln_tensor *kiln_graph_update(kiln_tensor *base, const kiln_view *view, kiln_tensor *value);
/* Whether the tensor may be a pending update or scatter. */
bool kiln_graph_is_write(kiln_tensor *tensor);

/* Reduces the axes whose bits are set with add, mul, max or min, and keeps them with size 1. The
 * type stays, and is not a half type or bool. */
kiln_tensor *kiln_graph_reduce(kiln_op op, kiln_tensor *x, uint32_t axes);
/* The sum of a * b over such axes. The operands are views of one shape, as in [M, N, K] for a
 * matmul. They are converted to `dtype`, which is f32, f64, i32 or i64, and then multiplied. */
kiln_tensor *kiln_graph_contract(kiln_tensor *a, kiln_tensor *b, uint32_t axes, kiln_dtype dtype,
                                 kiln_precision precision);

/* What attention gives for a query whose logits are all -inf. */
typedef enum kiln_masked_rows {
    KILN_MASKED_ROWS_NAN, /* as a softmax does */
    KILN_MASKED_ROWS_ZERO,
    KILN_NAN_ROWS_ZERO /* and for one that has a NaN among them too */
} kiln_masked_rows;

/* The backward passes have no softmax: their first source is the weights themselves, which count as
 * zero where a query does not see a key. */
typedef enum kiln_attention_pass {
    KILN_ATTENTION_FORWARD,
    KILN_ATTENTION_BY_QUERIES, /* [..., queries, keys] by [..., keys, width] */
    KILN_ATTENTION_BY_KEYS     /* [..., keys, queries] by [..., queries, width] */
} kiln_attention_pass;

typedef struct kiln_attention_options {
    bool causal; /* the last query is at the last key that counts, and none sees a later one */
    kiln_masked_rows masked_rows;
    kiln_precision precision; /* of the PV product */
    kiln_attention_pass pass;
} kiln_attention_options;

/* softmax(logits) @ values, for [..., queries, keys] and [..., keys, width]. It has the type of the
 * logits, f32 or f64. Those are usually a contraction with elementwise work after it, which the
 * kernel computes a tile at a time. Unless `lengths` is NULL, it is an i32 [..., 1, 1] that says
 * how many keys count. Unless `log_sum_exp` is NULL, it receives that of each query: [..., queries,
 * 1]. */
kiln_tensor *kiln_graph_attention(kiln_tensor *logits, kiln_tensor *values, kiln_tensor *lengths,
                                  kiln_attention_options options, kiln_tensor **log_sum_exp);

/* The inclusive scan along an axis, with the ops and types of a reduction. It associates in any
 * fixed way, except that a product of floats keeps its order: the product of a part of a line could
 * overflow where the running one does not. The second is for where the caller knows better. */
kiln_tensor *kiln_graph_scan(kiln_op op, kiln_tensor *x, int axis);
kiln_tensor *kiln_graph_scan_in_any_order(kiln_op op, kiln_tensor *x, int axis);

/* result[i..., j...] = x[rows[i...], j...], for i32 or i64 rows. One out of range gives 0. */
kiln_tensor *kiln_graph_gather(kiln_tensor *x, kiln_tensor *rows);

/* What is known of the indices of a scatter. */
typedef enum kiln_scatter_order {
    KILN_SCATTER_SEQUENTIAL, /* nothing: they may repeat, and the writes take effect in order */
    KILN_SCATTER_SORTED,     /* equal ones are neighbours */
    KILN_SCATTER_ATOMIC,     /* they may repeat, but any order gives the same result */
    KILN_SCATTER_UNIQUE,
    KILN_SCATTER_PERMUTES /* they set each element once, so the base is not read */
} kiln_scatter_order;

/* Write i combines values[i, ...] into the elements of the base that `view` names, moved along
 * axes[k] by indices[k][i]. A write with an index out of range is dropped. For x[:, p] += v, `axes`
 * is {1}, and the view has the axes [writes, x's first]. */
typedef struct kiln_scatter {
    kiln_op op; /* add, mul, max or min; or nop, to set. Half types are combined in float32. */
    kiln_scatter_order order;
    int index_count, axes[KILN_MAX_RANK];
    kiln_view view; /* with the shape of the values, and a step of 0 along their first axis */
} kiln_scatter;

/* The indices are i32 or i64 vectors. */
kiln_tensor *kiln_graph_scatter(const kiln_scatter *scatter, kiln_tensor *base, kiln_tensor *values,
                                kiln_tensor *const *indices);
/* From the attributes of a node. */
kiln_scatter kiln_scatter_unpack(kiln_op op, const int64_t *packed, const kiln_shape *values,
                                 int base_rank);

typedef struct kiln_sort_options {
    int64_t count; /* only so many are kept of each line, from the first */
    bool descending;
    bool gives_positions; /* the i64 position that each element came from, in place of its value */
} kiln_sort_options;

enum { KILN_LONGEST_SORT = 1 << 30 };

/* The stable sort of real numbers along the last axis. NaN is above all others, and loses its sign
 * and payload. */
kiln_tensor *kiln_graph_sort(kiln_tensor *x, kiln_sort_options options);

/* Makes `target` stand for the value of `value`, of the same shape, type and device. */
kiln_status kiln_graph_rebind(kiln_tensor *target, kiln_tensor *value);

/* kiln_to(), which stays lazy whatever it reads. */
kiln_tensor *kiln_graph_to(kiln_tensor *tensor, kiln_device *device);

/* Set while a graph pass builds nodes, which belong to no tensor and are never computed alone. */
extern _Thread_local bool kiln_is_rewriting;

#endif

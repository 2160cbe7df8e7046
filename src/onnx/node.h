/* What an operator's function is given. After any failure here, every input is NULL and every list
 * is empty, so a function needs no checks of its own: its NULL result carries the first error out.
 */
#ifndef KILN_ONNX_NODE_H
#define KILN_ONNX_NODE_H

#include "onnx/model.h"

typedef struct onnx_value {
    kiln_tensor *tensor;
    bool from_inputs; /* it depends on their values */
    bool from_shapes; /* or on their shapes, so no kernel should hold it as a constant */
} onnx_value;

typedef struct onnx_run {
    kiln_model *model;
    onnx_value *values;
    bool *reads_inputs;
} onnx_run;

struct onnx_node {
    onnx_run *run;
    const onnx_step *step;
    int64_t opset;
    kiln_device *device; /* the model's, or the host */
    size_t input_count, output_count;
    kiln_tensor **outputs; /* the function sets any after the first */
    bool has_failed;
};

/* Records the error, unless there is one already. Gives NULL. */
#define ONNX_FAIL(node, ...)                                                                       \
    ((node)->has_failed                                                                            \
         ? NULL                                                                                    \
         : ((node)->has_failed = true, kiln_fail(__VA_ARGS__), (kiln_tensor *)NULL))

bool kiln_onnx_has_input(const onnx_node *node, size_t position);
bool kiln_onnx_wants_output(const onnx_node *node, size_t position);
/* On the node's device. */
kiln_tensor *kiln_onnx_input(onnx_node *node, size_t position);
/* The same, or this number as a scalar if it is absent. */
kiln_tensor *kiln_onnx_input_or(onnx_node *node, size_t position, int64_t number);
kiln_shape kiln_onnx_input_shape(onnx_node *node, size_t position);
/* The constant with this number, on the host if it is small. */
kiln_tensor *kiln_onnx_constant(const kiln_model *model, int value);
/* On `device`, with its type narrowed if that is the model's. */
kiln_tensor *kiln_onnx_moved(const kiln_model *model, onnx_value value, kiln_device *device);

typedef struct onnx_list {
    int count;
    int64_t at[2 * KILN_MAX_RANK];
} onnx_list;

/* These read an input's values. Up to `most` of them go to `out`, and their count is the result. */
int kiln_onnx_read(onnx_node *node, size_t position, kiln_dtype dtype, void *out, size_t most);
onnx_list kiln_onnx_input_list(onnx_node *node, size_t position);
/* From the attribute if there is one, and else from the input. */
onnx_list kiln_onnx_list_or_input(onnx_node *node, const char *name, size_t position);

int64_t kiln_onnx_integer(const onnx_node *node, const char *name, int64_t otherwise);
double kiln_onnx_real(const onnx_node *node, const char *name, double otherwise);
onnx_list kiln_onnx_list(onnx_node *node, const char *name);
/* The position of a text attribute among words, of which the first is the default. */
int kiln_onnx_choice(onnx_node *node, const char *name, const char *words);

/* From 0. */
int kiln_onnx_axis(onnx_node *node, int64_t axis, int rank);
kiln_axes kiln_onnx_axes(onnx_node *node, onnx_list list, int rank);
kiln_axes kiln_onnx_axis_range(int first, int end);
kiln_shape kiln_onnx_shape(onnx_node *node, onnx_list list);
int64_t kiln_onnx_product(const kiln_shape *shape, int first, int end);

/* In float32 if it is of a half type. */
kiln_tensor *kiln_onnx_widened(kiln_tensor *x);
/* `x` with `before` axes of size 1 ahead of it, and `after` behind. */
kiln_tensor *kiln_onnx_placed(kiln_tensor *x, int before, int after);
/* 0, 1, ... as int64 along one axis of `rank`. */
kiln_tensor *kiln_onnx_counting(const onnx_node *node, int64_t count, int axis, int rank);
kiln_tensor *kiln_onnx_padded(kiln_tensor *x, int axis, int64_t before, int64_t after,
                              kiln_tensor *fill);
/* What no element is below, or above. */
kiln_tensor *kiln_onnx_extreme(kiln_dtype dtype, bool is_highest);

/* evaluate.c: the function of If. */
kiln_tensor *kiln_onnx_branch(onnx_node *node);

#endif

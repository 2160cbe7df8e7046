/* The interface that operators are written against. Errors are sticky: after the first, every input
 * is NULL and every list is empty, so an operator needs no checks of its own and returns NULL. */
#ifndef KILN_ONNX_NODE_H
#define KILN_ONNX_NODE_H

#include "onnx/model.h"

typedef struct onnx_value {
    kiln_tensor *tensor;
    bool from_inputs; /* it depends on the values of the model's inputs */
    bool from_shapes; /* it varies with their shapes, so must not be a literal in a kernel */
    bool is_cast;     /* by the model itself */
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
    kiln_tensor **outputs; /* the operator returns the first, and sets the others here */
    bool has_failed;
};

/* Records the error, unless the node has failed already. Evaluates to NULL. */
#define ONNX_FAIL(node, ...)                                                                       \
    ((node)->has_failed                                                                            \
         ? NULL                                                                                    \
         : ((node)->has_failed = true, kiln_fail(__VA_ARGS__), (kiln_tensor *)NULL))

bool kiln_onnx_has_input(const onnx_node *node, size_t position);
bool kiln_onnx_wants_output(const onnx_node *node, size_t position);
/* An input, moved to the node's device. */
kiln_tensor *kiln_onnx_input(onnx_node *node, size_t position);
/* The same, or this number as a scalar if it is absent. */
kiln_tensor *kiln_onnx_input_or(onnx_node *node, size_t position, int64_t number);
kiln_shape kiln_onnx_input_shape(onnx_node *node, size_t position);
/* The constant with this number, on the host if it is small. */
kiln_tensor *kiln_onnx_constant(const kiln_model *model, int value);
/* The value on `device`. Floats that leave the host take the model's float type. */
kiln_tensor *kiln_onnx_moved(const kiln_model *model, onnx_value value, kiln_device *device);

typedef struct onnx_list {
    int count;
    int64_t at[2 * KILN_MAX_RANK];
} onnx_list;

/* Copies an input's elements to `out`, and returns their count: 0 if the input is absent. The
 * operator's row must list the input in `reads`. */
int kiln_onnx_read(onnx_node *node, size_t position, kiln_dtype dtype, void *out, size_t most);
onnx_list kiln_onnx_input_list(onnx_node *node, size_t position);
/* From the attribute if there is one, and else from the input. */
onnx_list kiln_onnx_list_or_input(onnx_node *node, const char *name, size_t position);

int64_t kiln_onnx_integer(const onnx_node *node, const char *name, int64_t otherwise);
double kiln_onnx_real(const onnx_node *node, const char *name, double otherwise);
onnx_list kiln_onnx_list(onnx_node *node, const char *name);
/* The index of a string attribute's value in the space-separated `words`; 0 if it is absent. */
int kiln_onnx_choice(onnx_node *node, const char *name, const char *words);

/* These check axes against the rank, and normalize negative ones. */
int kiln_onnx_axis(onnx_node *node, int64_t axis, int rank);
kiln_axes kiln_onnx_axes(onnx_node *node, onnx_list list, int rank);
kiln_axes kiln_onnx_axis_range(int first, int end);
kiln_shape kiln_onnx_shape(onnx_node *node, onnx_list list);
int64_t kiln_onnx_product(const kiln_shape *shape, int first, int end);

/* `x` as float32 if it has a half type, and else unchanged. */
kiln_tensor *kiln_onnx_widened(kiln_tensor *x);
/* `x` with `before` leading and `after` trailing axes of size 1, for broadcasting. */
kiln_tensor *kiln_onnx_unsqueezed(kiln_tensor *x, int before, int after);
/* Splits `axis` into [groups, size / groups], or merges it with the next. Unlike a reshape with -1,
 * these work on empty tensors. */
kiln_tensor *kiln_onnx_split_axis(kiln_tensor *x, int axis, int64_t groups);
kiln_tensor *kiln_onnx_merge_axes(kiln_tensor *x, int axis);
/* arange(count) as int64, along `axis` of a tensor whose other `rank - 1` axes have size 1. */
kiln_tensor *kiln_onnx_iota(const onnx_node *node, int64_t count, int axis, int rank);
/* Pads one axis. A negative width crops. */
kiln_tensor *kiln_onnx_padded(kiln_tensor *x, int axis, int64_t before, int64_t after,
                              kiln_tensor *fill);
/* The lowest or highest value of the type, as a scalar: an infinity for floats. */
kiln_tensor *kiln_onnx_type_limit(kiln_dtype dtype, bool is_highest);

#endif

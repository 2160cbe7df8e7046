/* The interface that operators are written against. Errors are sticky: after the first, every input
 * is NULL and every list is empty, so an operator needs no checks of its own and returns NULL. */
#ifndef KILN_ONNX_NODE_H
#define KILN_ONNX_NODE_H

#include "onnx/run.h"

struct onnx_node {
    onnx_run *run;
    const onnx_step *step;
    int64_t opset;
    kiln_device *device; /* the model's, or the host */
    size_t input_count, output_count;
    onnx_value *inputs;            /* borrowed */
    kiln_tensor **outputs;         /* the operator returns the first, and sets the others here */
    const onnx_type *narrow;       /* of its outputs: at first that of its first input */
    const onnx_operator *delegate; /* if its operator and inputs are not those of its step */
    bool has_failed;
};

/* evaluate.c. Close it on failure too. */
kiln_status kiln_onnx_open_node(onnx_run *run, const onnx_step *step, onnx_node *node);
void kiln_onnx_close_node(onnx_node *node);

/* Applies the standard operator `name` to other inputs, with this node's attributes. */
kiln_tensor *kiln_onnx_delegate(onnx_node *node, const char *name, kiln_tensor *const *inputs,
                                size_t count);

/* Records the error, unless the node has failed already. Evaluates to NULL. */
#define ONNX_FAIL(node, ...)                                                                       \
    ((node)->has_failed                                                                            \
         ? NULL                                                                                    \
         : ((node)->has_failed = true, kiln_fail(__VA_ARGS__), (kiln_tensor *)NULL))

/* Gives `x`, and fails the node if that is NULL, since the error has been recorded. */
kiln_tensor *kiln_onnx_required(onnx_node *node, kiln_tensor *x);
/* The step's own constant; NULL if it has none, or on failure. */
kiln_tensor *kiln_onnx_own(onnx_node *node);
bool kiln_onnx_has_input(const onnx_node *node, size_t position);
bool kiln_onnx_wants_output(const onnx_node *node, size_t position);
/* An input, moved to the node's device. */
kiln_tensor *kiln_onnx_input(onnx_node *node, size_t position);
/* The same, or this number as a scalar if it is absent. */
kiln_tensor *kiln_onnx_input_or(onnx_node *node, size_t position, int64_t number);
kiln_shape kiln_onnx_input_shape(onnx_node *node, size_t position);
/* An input as float32 if it has a narrower float type. */
kiln_tensor *kiln_onnx_wide_input(onnx_node *node, size_t position);
/* An input's type, and `y` in that. */
kiln_dtype kiln_onnx_input_dtype(const onnx_node *node, size_t position);
kiln_tensor *kiln_onnx_like_input(const onnx_node *node, size_t position, kiln_tensor *y);
/* Whether the host has an input's values, so that kiln_onnx_read() costs nothing. */
bool kiln_onnx_is_known(const onnx_node *node, size_t position);
/* Fails the node unless an input has this rank. Gives its shape, or zeros after any failure. */
kiln_shape kiln_onnx_ranked(onnx_node *node, size_t position, int rank);
/* For an operator that sets its outputs itself. Borrows `value`. */
void kiln_onnx_set_output(const onnx_node *node, size_t position, onnx_value value);
/* KILN_E_INTERRUPTED if the user has asked to stop. Cheap enough for every turn of a loop. */
kiln_status kiln_onnx_check_interrupt(onnx_run *run);

typedef struct onnx_list {
    int count;
    int64_t at[2 * KILN_MAX_RANK];
} onnx_list;

/* Copies an input's elements to `out`, and returns their count: 0 if the input is absent. The
 * operator's row must list the input in `reads`, unless it is known. */
int kiln_onnx_read(onnx_node *node, size_t position, kiln_dtype dtype, void *out, size_t most);
/* The same for any number of them, to be freed. NULL on failure. */
void *kiln_onnx_read_all(onnx_node *node, size_t position, kiln_dtype dtype);
/* The one element of an input, or `otherwise` if that is absent. */
int64_t kiln_onnx_read_integer(onnx_node *node, size_t position, int64_t otherwise);
double kiln_onnx_read_real(onnx_node *node, size_t position, double otherwise);
onnx_list kiln_onnx_input_list(onnx_node *node, size_t position);
/* From the attribute if there is one, and else from the input. */
onnx_list kiln_onnx_list_or_input(onnx_node *node, const char *name, size_t position);

int64_t kiln_onnx_integer(const onnx_node *node, const char *name, int64_t otherwise);
double kiln_onnx_real(const onnx_node *node, const char *name, double otherwise);
/* An integer attribute that must lie in a range. `low` after a failure. */
int64_t kiln_onnx_bounded(onnx_node *node, const char *name, int64_t otherwise, int64_t low,
                          int64_t high);
bool kiln_onnx_has_attribute(const onnx_node *node, const char *name);
onnx_list kiln_onnx_list(onnx_node *node, const char *name);
/* The index of a string attribute's value in the space-separated `words`; 0 if it is absent. */
int kiln_onnx_choice(onnx_node *node, const char *name, const char *words);

/* These fail the node if it has one of these inputs, or an integer attribute other than 0. */
void kiln_onnx_refuse_inputs(onnx_node *node, size_t first, size_t end);
void kiln_onnx_refuse_attribute(onnx_node *node, const char *name);

/* The position of `text` among such words, whatever its case, or -1. */
int kiln_onnx_find_word(ProtobufCBinaryData text, const char *words);

/* These check axes against the rank, and normalize negative ones. */
int kiln_onnx_axis(onnx_node *node, int64_t axis, int rank);
kiln_axes kiln_onnx_axes(onnx_node *node, onnx_list list, int rank);
kiln_axes kiln_onnx_axis_range(int first, int end);
kiln_shape kiln_onnx_shape(onnx_node *node, onnx_list list);
int64_t kiln_onnx_product(const kiln_shape *shape, int first, int end);

/* `x` as float32 if it has a narrower float type, and else unchanged. */
kiln_tensor *kiln_onnx_widened(kiln_tensor *x);
/* `x` with `before` leading and `after` trailing axes of size 1, for broadcasting. */
kiln_tensor *kiln_onnx_unsqueezed(kiln_tensor *x, int before, int after);
/* Splits `axis` into [groups, size / groups], or merges it with the next. Unlike a reshape with -1,
 * these work on empty tensors. */
kiln_tensor *kiln_onnx_split_axis(kiln_tensor *x, int axis, int64_t groups);
kiln_tensor *kiln_onnx_merge_axes(kiln_tensor *x, int axis);
/* arange(count) as int64, along `axis` of a tensor whose other `rank - 1` axes have size 1. */
kiln_tensor *kiln_onnx_iota(const onnx_node *node, int64_t count, int axis, int rank);
/* Position `at` along `axis`, which goes. */
kiln_tensor *kiln_onnx_select(kiln_tensor *x, int axis, int64_t at);
/* Part `at` of `count` equal ones along the last axis. */
kiln_tensor *kiln_onnx_chunk(kiln_tensor *x, int64_t at, int64_t count);
/* Pads one axis. A negative width crops. */
kiln_tensor *kiln_onnx_padded(kiln_tensor *x, int axis, int64_t before, int64_t after,
                              kiln_tensor *fill);
/* The lowest or highest value of the type, as a scalar: an infinity for floats. */
kiln_tensor *kiln_onnx_type_limit(kiln_dtype dtype, bool is_highest);

#endif

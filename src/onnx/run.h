/* One call of a model: its values, and the ways to compute them. */
#ifndef KILN_ONNX_RUN_H
#define KILN_ONNX_RUN_H

#include "onnx/plan.h"

#include <kiln/grad.h>

/* A tensor, a sequence, or with neither an empty optional. */
typedef struct onnx_value {
    kiln_tensor *tensor;
    bool from_inputs; /* it depends on the values of the capture's inputs */
    bool from_shapes; /* it differs between calls, so must not be a literal in a kernel */
    bool is_cast;     /* by the model itself */
    bool is_zero;     /* a constant that is so throughout */
    const onnx_type *narrow;
    struct onnx_sequence *sequence;
} onnx_value;

/* It never changes once it is filled, and holds its items. */
typedef struct onnx_sequence {
    size_t references, count;
    onnx_value items[];
} onnx_sequence;

typedef struct onnx_run {
    const kiln_model *model;
    const onnx_plan *plan;
    onnx_value *values;    /* which it holds. A constant is there only if something overrides it. */
    kiln_tensor **on_host; /* NULL, or for each value the copy that the host has fetched */
    const onnx_stretch *stretch;
    double next_check; /* when to look for an interrupt */
} onnx_run;

/* A model that is called within a capture or a gradient's trace becomes part of that. */
static inline bool kiln_onnx_is_traced(void) { return kiln_capturing() || kiln_differentiating(); }

/* values.c */

onnx_value kiln_onnx_retain(onnx_value value);
void kiln_onnx_release(onnx_value value);
/* Releases them and frees the array, which may be NULL. */
void kiln_onnx_release_all(onnx_value *values, size_t count);
/* With one reference, and zeros for items. */
onnx_sequence *kiln_onnx_new_sequence(size_t count);
/* Takes over `value`. ONNX_ABSENT drops it. */
void kiln_onnx_set(onnx_run *run, int number, onnx_value value);
/* Borrowed; a constant's tensor is made in the current scope. */
kiln_status kiln_onnx_get(const onnx_run *run, int number, onnx_value *value);
/* The value's tensor on `device`. Floats that leave the host take the model's float type. */
kiln_tensor *kiln_onnx_moved(const kiln_model *model, onnx_value value, kiln_device *device);
/* A copy of the elements, to be freed. */
void *kiln_onnx_elements(kiln_tensor *x);
/* The same tensor on another device, by way of the host's memory. */
kiln_tensor *kiln_onnx_copied(kiln_tensor *x, kiln_device *device);

/* evaluate.c: builds the steps' lazy results. */
kiln_status kiln_onnx_evaluate(onnx_run *run, const onnx_step *const *steps, size_t count);

/* run.c: borrows a value for each of the graph's inputs, unless `inputs` is NULL, and gives one for
 * each output. */
kiln_status kiln_onnx_run_graph(onnx_run *run, const onnx_graph *graph, const onnx_value *inputs,
                                onnx_value *outputs);

/* replay.c */

/* A function of values, which is traced only if its inputs are new to its form. */
typedef struct onnx_call {
    onnx_form *form;
    const onnx_stretch *stretch; /* whose weights it uses */
    const onnx_value *inputs;
    const bool *is_read; /* of each input: its elements are known to the trace. May be NULL. */
    size_t input_count, output_count;
    /* Gives references to the outputs. It may exchange the inputs, if it puts them back. */
    kiln_status (*trace)(void *context, onnx_value *inputs, onnx_value *outputs);
    void *context;
} onnx_call;

/* Gives references in `outputs`, which start as zeros; on failure too. */
kiln_status kiln_onnx_replay(const kiln_model *model, const onnx_call *call, onnx_value *outputs);
onnx_form *kiln_onnx_new_form(void);
void kiln_onnx_free_form(onnx_form *form);

/* ports.c */

/* Fills in what the file declares of a value, into a zeroed `about`. */
kiln_status kiln_onnx_describe(const KilnOnnx__ValueInfoProto *proto, bool needs_type,
                               kiln_model_port *port, onnx_port *about);
/* The position of a named input. The search starts at `hint`. */
kiln_status kiln_onnx_find_port(const kiln_model *model, const char *name, size_t hint,
                                size_t *port);
/* Checks types and fixed sizes. Axes of one name may differ, as in onnxruntime: exporters give
 * unrelated axes one name, such as "?", "None" or "sequence". */
kiln_status kiln_onnx_check_input(const kiln_model *model, size_t port,
                                  const kiln_model_value *input);
/* After a shape error, adds its likely cause: required inputs that disagree on a named axis. */
void kiln_onnx_blame_axes(const kiln_model *model, const kiln_model_value *inputs);

#endif

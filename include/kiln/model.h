/* Trained models in ONNX files. docs/onnx.md lists the operators. */
#ifndef KILN_MODEL_H
#define KILN_MODEL_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_model kiln_model;

/* An input or an output, as the file declares it. */
typedef struct kiln_model_port {
    const char *name;
    kiln_dtype dtype; /* KILN_AUTO if an output has none declared */
    bool has_shape;
    kiln_shape shape;                      /* -1 for a size that may vary */
    const char *axis_names[KILN_MAX_RANK]; /* of such a size, or NULL */
} kiln_model_port;

/* Reads and checks the model, and puts its weights on the device. If `floats` is a half type, the
 * model runs in mixed precision: float32 products and their weights are of that type, and all else
 * stays float32. With KILN_F64, all that is float32 is float64. Inputs and outputs keep their
 * types. Errors name the file: KILN_E_FORMAT if it is damaged, and KILN_E_UNAVAILABLE with a list
 * of all the operators that Kiln lacks. */
KILN_API kiln_model *kiln_model_load(kiln_device *device, const char *path, kiln_dtype floats);
/* Accepts NULL. Its outputs stay valid. */
KILN_API void kiln_model_free(kiln_model *model);

/* Arrays of `*count` items, which last as long as the model. The inputs are those that every call
 * must give. The optional ones have a default in the file; old files list all their weights so. */
KILN_API const kiln_model_port *kiln_model_inputs(const kiln_model *model, size_t *count);
KILN_API const kiln_model_port *kiln_model_optional_inputs(const kiln_model *model, size_t *count);
KILN_API const kiln_model_port *kiln_model_outputs(const kiln_model *model, size_t *count);

/* What else the file declares of a port. */
typedef struct kiln_model_type {
    /* The name of an element type that Kiln lacks, such as "int4", or NULL. Tensors hold its values
     * in the port's `dtype`, which is wider. */
    const char *narrow;
    bool is_sequence, is_optional;
} kiln_model_type;

/* `port` is an item of one of this model's arrays. */
KILN_API kiln_model_type kiln_model_port_type(const kiln_model *model, const kiln_model_port *port);

/* Takes a tensor for each input, on any device, and fills in one for each output. The kernels for a
 * set of shapes are captured once and then replayed. Inside a capture of the caller's, they become
 * part of that, unless a shape or a branch depends on the inputs' values. */
KILN_API kiln_status kiln_model_run(kiln_model *model, kiln_tensor *const *inputs, size_t count,
                                    kiln_tensor **outputs);
/* The same, with the inputs by name and in any order, which lets a call give optional ones too.
 * KILN_E_ARGUMENT for a name that is unknown or repeated, or a required input that is missing. */
KILN_API kiln_status kiln_model_run_named(kiln_model *model, const char *const *names,
                                          kiln_tensor *const *inputs, size_t count,
                                          kiln_tensor **outputs);

typedef enum kiln_model_kind {
    KILN_MODEL_TENSOR,
    KILN_MODEL_SEQUENCE,
    KILN_MODEL_NONE /* an empty optional */
} kiln_model_kind;

typedef struct kiln_model_value {
    kiln_model_kind kind;
    kiln_tensor **tensors;
    size_t count; /* 1 for a tensor */
} kiln_model_value;

/* kiln_model_run_named(), for a model with sequences or optionals among its inputs or outputs.
 * Release the array `tensors` of each output with free(). */
KILN_API kiln_status kiln_model_run_values(kiln_model *model, const char *const *names,
                                           const kiln_model_value *inputs, size_t count,
                                           kiln_model_value *outputs);

/* The names of the operators that Kiln has, and NULL past the last. */
KILN_API const char *kiln_model_operator(size_t position);

KILN_END_DECLARATIONS

#endif

/* Gradients, in reverse mode. docs/training.md has examples.
 *
 * A transform runs the function once, on this thread, and traces what it makes of its inputs. It
 * follows those tensors themselves, whether the function takes them from `inputs` or from
 * `context`. Meanwhile the function cannot read a value that depends on them. Transforms nest, and
 * may be inside or around a kiln_jit_call(). */
#ifndef KILN_GRAD_H
#define KILN_GRAD_H

#include <kiln/jit.h>

KILN_BEGIN_DECLARATIONS

/* Gives the function's one output, which is a float with no axes, and fills `gradients` with its
 * derivative by each input, in that input's shape, type and sharding. The inputs must be floats.
 * Outside a capture, all of these are computed together before it returns.
 * Errors: KILN_E_ARGUMENT names any step on the way that has no gradient. */
KILN_API kiln_tensor *kiln_value_and_grad(kiln_jit_function function, void *context,
                                          kiln_tensor *const *inputs, size_t count,
                                          kiln_tensor **gradients);
KILN_API kiln_status kiln_grad(kiln_jit_function function, void *context,
                               kiln_tensor *const *inputs, size_t count, kiln_tensor **gradients);

/* What turns gradients by a function's outputs (cotangents) into gradients by its inputs. */
typedef struct kiln_pullback kiln_pullback;

/* Fills `outputs`, and gives their pullback for the caller to free. */
KILN_API kiln_pullback *kiln_vjp(kiln_jit_function function, void *context,
                                 kiln_tensor *const *inputs, size_t input_count,
                                 kiln_tensor **outputs, size_t output_count);
/* The vector-Jacobian product. There is a cotangent for each output, of its shape or else a scalar
 * such as kiln_scalar(0). It may be called many times, and from any thread. */
KILN_API kiln_status kiln_pull_back(const kiln_pullback *pullback, kiln_tensor *const *cotangents,
                                    kiln_tensor **gradients);
/* Also abandons a trace that has not ended. */
KILN_API void kiln_pullback_free(kiln_pullback *pullback);

/* The two halves of kiln_vjp(), for callers whose outputs are not known in advance. */
KILN_API kiln_pullback *kiln_vjp_begin(kiln_tensor *const *inputs, size_t count);
KILN_API kiln_status kiln_vjp_end(kiln_pullback *pullback, kiln_tensor *const *outputs,
                                  size_t count);
/* Whether this thread is tracing for a gradient. */
KILN_API bool kiln_differentiating(void);

/* The same values, through which no gradient flows. */
KILN_API kiln_tensor *kiln_stop_gradient(kiln_tensor *x);

/* Calls the function. A backward pass then computes its steps again, instead of keeping their
 * results, with the same random numbers. */
KILN_API kiln_status kiln_call_checkpointed(kiln_jit_function function, void *context,
                                            kiln_tensor *const *inputs, size_t count,
                                            kiln_tensor **outputs);

/* A function's own gradient. */
typedef struct kiln_backward {
    /* Given a cotangent for each output, fills in a gradient for each input: a tensor of its shape,
     * or kiln_scalar(0). It runs inside a scope that Kiln opens for it. */
    kiln_status (*function)(void *context, kiln_tensor *const *inputs, kiln_tensor *const *outputs,
                            kiln_tensor *const *cotangents, kiln_tensor **gradients);
    void *context;
    void (*free_context)(void *context); /* or NULL. Called once, after a failure too. */
} kiln_backward;

/* Calls `forward`, which may launch kernels, with `backward` for its gradient by `inputs`. */
KILN_API kiln_status kiln_custom_vjp(kiln_jit_function forward, void *context,
                                     kiln_backward backward, kiln_tensor *const *inputs,
                                     size_t input_count, kiln_tensor **outputs,
                                     size_t output_count);
/* Its second half: replaces `outputs`, which were made from kiln_stop_gradient() of the inputs. */
KILN_API kiln_status kiln_attach_backward(kiln_backward backward, kiln_tensor *const *inputs,
                                          size_t input_count, kiln_tensor **outputs,
                                          size_t output_count);

KILN_END_DECLARATIONS

#endif

/* Optimisers, defined as in PyTorch. A step writes to the parameters and to the state, which the
 * caller holds as ordinary tensors: so they can be saved, and a step can be part of a capture. A
 * step that is refused changes nothing. */
#ifndef KILN_OPTIM_H
#define KILN_OPTIM_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* What every optimiser is given. The lists have `count` entries. */
typedef struct kiln_step_options {
    kiln_tensor *const *parameters, *const *gradients;
    size_t count;
    /* A scalar; or a tensor with no axes, which may change between the replays of a capture. */
    kiln_tensor *learning_rate;
    double weight_decay;
    const bool *is_exempt; /* from the decay; or NULL */
} kiln_step_options;

/* Zeros to start a parameter's state from: sharded as it is, and float32 if it is narrower. */
KILN_API kiln_tensor *kiln_optimizer_state(kiln_tensor *parameter);

/* `velocities` is a state for each parameter. It may be NULL if `momentum` is 0. */
KILN_API kiln_status kiln_sgd_step(const kiln_step_options *step, kiln_tensor *const *velocities,
                                   double momentum, bool nesterov);

/* `means` and `squares` are states. `steps` is an integer with no axes, which counts from 0. */
KILN_API kiln_status kiln_adamw_step(const kiln_step_options *step, kiln_tensor *const *means,
                                     kiln_tensor *const *squares, kiln_tensor *steps, double beta1,
                                     double beta2, double epsilon);

/* Scales the gradients, in place, so that the norm of all together is at most `max_norm`. Gives
 * that norm as it was. */
KILN_API kiln_tensor *kiln_clip_grad_norm(kiln_tensor *const *gradients, size_t count,
                                          double max_norm);

KILN_END_DECLARATIONS

#endif

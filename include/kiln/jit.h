/* Capturing a function of tensors once, to replay its launches without scheduling. */
#ifndef KILN_JIT_H
#define KILN_JIT_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_jit kiln_jit;

/* Computes `outputs` from `inputs`, inside a scope that Kiln opens for it. While it is captured
 * the inputs have no values, so it cannot read a result that depends on them. */
typedef kiln_status (*kiln_jit_function)(void *context, kiln_tensor *const *inputs,
                                         size_t input_count, kiln_tensor **outputs);

KILN_API kiln_jit *kiln_jit_create(kiln_jit_function function, void *context, size_t output_count);
KILN_API void kiln_jit_free(kiln_jit *jit);

/* Captures the function if these shapes, types and devices are new to it, then replays it.
 * A replay reads the present values of the inputs and of every other tensor that the function
 * used, repeats its writes to them, draws new random numbers, and gives new output tensors. */
KILN_API kiln_status kiln_jit_call(kiln_jit *jit, kiln_tensor *const *inputs, size_t input_count,
                                   kiln_tensor **outputs);

/* The two halves of kiln_jit_call(), for callers whose outputs are not known in advance. */
typedef struct kiln_capture kiln_capture;

/* Starts capturing on this thread. `placeholders` receives the tensors to compute with, which the
 * capture owns until it ends. */
KILN_API kiln_capture *kiln_capture_begin(kiln_tensor *const *inputs, size_t count,
                                          kiln_tensor **placeholders);
/* Before it ends: makes its kernels take their sizes as arguments where they can, as those outside
 * a capture do, so that captures for other shapes seldom compile anything. */
KILN_API void kiln_capture_generalize(kiln_capture *capture);
/* Stops capturing, and compiles what makes `outputs`. Nothing has run yet. */
KILN_API kiln_status kiln_capture_end(kiln_capture *capture, kiln_tensor *const *outputs,
                                      size_t count);
/* Whether `inputs` have the captured shapes, types and devices, and repeat as those did. */
KILN_API bool kiln_capture_matches(const kiln_capture *capture, kiln_tensor *const *inputs,
                                   size_t count);
KILN_API kiln_status kiln_capture_replay(kiln_capture *capture, kiln_tensor *const *inputs,
                                         size_t count, kiln_tensor **outputs);
/* Also abandons a capture that has not ended. */
KILN_API void kiln_capture_free(kiln_capture *capture);
/* Whether this thread is capturing. */
KILN_API bool kiln_capturing(void);

KILN_END_DECLARATIONS

#endif

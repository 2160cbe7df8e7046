/* Replaying a capture inside another framework, which owns the memory and the stream. The device is
 * a CPU or a CUDA GPU. All memory is row-major, and aligned to KILN_FOREIGN_ALIGNMENT bytes. */
#ifndef KILN_FOREIGN_H
#define KILN_FOREIGN_H

#include <kiln/jit.h>

KILN_BEGIN_DECLARATIONS

enum { KILN_FOREIGN_ALIGNMENT = 16 };

/* A tensor over the caller's memory, which Kiln never writes. Unlike one from DLPack it can be a
 * weight, since Kiln takes its values to be fixed. After they have changed, kiln_assign() it a new
 * such tensor. The memory must be there whenever work that reads the tensor runs. */
KILN_API kiln_tensor *kiln_borrow_constant(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                           uint64_t address);

typedef struct kiln_foreign_call {
    /* The addresses of the capture's inputs and outputs, in order. An input that the function
     * writes is changed in place, and like an output it overlaps nothing else. */
    const uint64_t *inputs, *outputs;
    size_t input_count, output_count;
    uint64_t workspace; /* kiln_capture_workspace() bytes, for as long as the work is queued */
    uint64_t stream;    /* a CUstream, on CUDA */
    uint64_t seed;      /* for the function's random numbers, in place of Kiln's own sequence */
} kiln_foreign_call;

/* The bytes of temporary memory that a foreign call needs. A CPU takes its own, and needs none. */
KILN_API kiln_status kiln_capture_workspace(kiln_capture *capture, size_t *bytes);

/* Queues the capture's work on the stream. The host waits only to check indices, and to pack and
 * fold weights: at the first call, and after one has changed. Otherwise the stream may be capturing
 * a CUDA graph. The function must not write to a weight, and must keep to one device. */
KILN_API kiln_status kiln_capture_replay_foreign(kiln_capture *capture,
                                                 const kiln_foreign_call *call);

/* kiln_attention() over all keys, for a framework that runs the backward pass as a capture of its
 * own. The first also gives each query's log-sum-exp, as [..., heads, queries, 1]. The second takes
 * the two back, and gives `result` with attention's gradient, which then recomputes neither. */
KILN_API kiln_status kiln_attention_forward(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                                            kiln_tensor *mask, bool causal, double scale,
                                            kiln_tensor **result, kiln_tensor **log_sum_exp);
KILN_API kiln_tensor *kiln_attention_resume(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                                            kiln_tensor *mask, bool causal, double scale,
                                            kiln_tensor *result, kiln_tensor *log_sum_exp);

KILN_END_DECLARATIONS

#endif

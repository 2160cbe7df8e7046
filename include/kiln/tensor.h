/* Tensor handles: ownership, properties and evaluation. */
#ifndef KILN_TENSOR_H
#define KILN_TENSOR_H

#include <kiln/device.h>

KILN_BEGIN_DECLARATIONS

/* A tensor is a lazy value. Operations only record work; it runs when a result is needed.
 * A write to one tensor never changes another. */
typedef struct kiln_tensor kiln_tensor;

/* Functions borrow their operands. A new tensor belongs to this thread's innermost scope, which
 * releases it on closing; with no scope open it belongs to the caller, who must release it. */
typedef struct kiln_scope {
    size_t mark_;
    int depth_;
} kiln_scope;

KILN_API kiln_scope kiln_scope_open(void);
/* Also closes any scope that was opened inside it. */
KILN_API void kiln_scope_close(kiln_scope scope);
/* Closes the scope and returns `result` as if it had been made just outside it. */
KILN_API kiln_tensor *kiln_scope_return(kiln_scope scope, kiln_tensor *result);

/* To hold a tensor beyond its scope, pair these. Both accept NULL. */
KILN_API kiln_tensor *kiln_retain(kiln_tensor *tensor);
KILN_API void kiln_release(kiln_tensor *tensor);

/* These never change. For NULL: rank 0, KILN_AUTO, NULL and 0. A scalar has no device. */
KILN_API kiln_shape kiln_tensor_shape(const kiln_tensor *tensor);
KILN_API kiln_dtype kiln_tensor_dtype(const kiln_tensor *tensor);
KILN_API kiln_device *kiln_tensor_device(const kiln_tensor *tensor);
KILN_API int64_t kiln_tensor_size(const kiln_tensor *tensor);

/* Computes the tensor, if that has not happened yet. The device may still be busy on return. */
KILN_API kiln_status kiln_realize(kiln_tensor *tensor);
/* Computes several together, so that work they share is done once. */
KILN_API kiln_status kiln_realize_all(kiln_tensor *const *tensors, size_t count);

/* Computes the tensor and copies it out in row-major order. `bytes` must be its exact size. */
KILN_API kiln_status kiln_read(kiln_tensor *tensor, void *out, size_t bytes);

/* The same values on another device. Lazy. */
KILN_API kiln_tensor *kiln_to(kiln_tensor *tensor, kiln_device *device);

/* A second tensor with the same values, which later writes to either leave apart. Moves no data. */
KILN_API kiln_tensor *kiln_copy(kiln_tensor *tensor);

KILN_END_DECLARATIONS

#endif

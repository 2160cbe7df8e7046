/* Sharing memory with other libraries through DLPack, without a copy.
 *
 * Shared memory is the exception to "tensors are values": the tensor shows what the other library
 * writes. An operation on it runs at once, so that its result keeps its values. kiln_set_item() and
 * kiln_assign() still change only their tensor, which then stops sharing. */
#ifndef KILN_DLPACK_H
#define KILN_DLPACK_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* As defined by DLPack's own dlpack.h, which may be included before or after this header. */
struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* A tensor over the same memory, with any strides. On success Kiln owns `managed` and calls its
 * deleter when done; on failure the caller still does. Work that writes the memory must be
 * ordered before kiln_device_stream(). */
KILN_API kiln_tensor *kiln_from_dlpack(struct DLManagedTensorVersioned *managed);

typedef enum kiln_sharing {
    KILN_SHARE_WRITABLE, /* the tensor sees writes; read-only if it was borrowed as such */
    KILN_SHARE_READ_ONLY,
    KILN_SHARE_COPY /* writable memory that no tensor sees */
} kiln_sharing;

/* Computes the tensor and lends its row-major memory until the deleter is called. On a GPU the
 * work may still be queued: see kiln_stream_wait(). */
KILN_API struct DLManagedTensorVersioned *kiln_to_dlpack(kiln_tensor *tensor, kiln_sharing sharing);

/* The same for DLPack before version 1, which cannot mark memory as read-only. */
KILN_API kiln_tensor *kiln_from_dlpack_legacy(struct DLManagedTensor *managed);
KILN_API struct DLManagedTensor *kiln_to_dlpack_legacy(kiln_tensor *tensor, kiln_sharing sharing);

/* Whether a kernel's stores to the tensor go to memory that another library sees. That needs
 * row-major memory. */
KILN_API bool kiln_shares_memory(const kiln_tensor *tensor);

/* For callers without dlpack.h: the address of the first element, and the deleters. */
KILN_API void *kiln_dlpack_data(const struct DLManagedTensorVersioned *managed);
KILN_API void kiln_dlpack_free(struct DLManagedTensorVersioned *managed);
KILN_API void kiln_dlpack_free_legacy(struct DLManagedTensor *managed);

/* Between devices and DLPack's pairs of type and id. Every host device is DLPack's one CPU. */
KILN_API kiln_status kiln_device_to_dlpack(const kiln_device *device, int32_t *type, int32_t *id);
KILN_API kiln_device *kiln_device_from_dlpack(int32_t type, int32_t id);

/* The native stream that the device's work runs on (a CUstream), or 0 if it has none. */
KILN_API uint64_t kiln_device_stream(const kiln_device *device);
/* Makes later work on another library's `stream` wait for all that is queued on the device. */
KILN_API kiln_status kiln_stream_wait(kiln_device *device, uint64_t stream);

KILN_END_DECLARATIONS

#endif

// Compiles only if Kiln's declarations of DLPack agree with the real header.
#include <dlpack.h>
#include <kiln/dlpack.h>

#include "execute/dlpack_layout.h"

#include <cstddef>

#define SAME_FIELD(ours, our_field, theirs, their_field)                                           \
    static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&                    \
                  sizeof(ours{}.our_field) == sizeof(theirs{}.their_field))
#define SAME_VALUE(ours, theirs) static_assert(int(ours) == int(theirs))

static_assert(sizeof(kiln_dl_tensor) == sizeof(DLTensor));
SAME_FIELD(kiln_dl_tensor, data, DLTensor, data);
SAME_FIELD(kiln_dl_tensor, device_type, DLTensor, device.device_type);
SAME_FIELD(kiln_dl_tensor, device_id, DLTensor, device.device_id);
SAME_FIELD(kiln_dl_tensor, rank, DLTensor, ndim);
SAME_FIELD(kiln_dl_tensor, code, DLTensor, dtype.code);
SAME_FIELD(kiln_dl_tensor, bits, DLTensor, dtype.bits);
SAME_FIELD(kiln_dl_tensor, lanes, DLTensor, dtype.lanes);
SAME_FIELD(kiln_dl_tensor, shape, DLTensor, shape);
SAME_FIELD(kiln_dl_tensor, strides, DLTensor, strides);
SAME_FIELD(kiln_dl_tensor, byte_offset, DLTensor, byte_offset);

static_assert(sizeof(kiln_dl_legacy) == sizeof(DLManagedTensor));
SAME_FIELD(kiln_dl_legacy, tensor, DLManagedTensor, dl_tensor);
SAME_FIELD(kiln_dl_legacy, context, DLManagedTensor, manager_ctx);
SAME_FIELD(kiln_dl_legacy, deleter, DLManagedTensor, deleter);

static_assert(sizeof(kiln_dl_versioned) == sizeof(DLManagedTensorVersioned));
SAME_FIELD(kiln_dl_versioned, major, DLManagedTensorVersioned, version.major);
SAME_FIELD(kiln_dl_versioned, minor, DLManagedTensorVersioned, version.minor);
SAME_FIELD(kiln_dl_versioned, context, DLManagedTensorVersioned, manager_ctx);
SAME_FIELD(kiln_dl_versioned, deleter, DLManagedTensorVersioned, deleter);
SAME_FIELD(kiln_dl_versioned, flags, DLManagedTensorVersioned, flags);
SAME_FIELD(kiln_dl_versioned, tensor, DLManagedTensorVersioned, dl_tensor);

SAME_VALUE(KILN_DL_MAJOR, DLPACK_MAJOR_VERSION);
SAME_VALUE(KILN_DL_CPU, kDLCPU);
SAME_VALUE(KILN_DL_CUDA, kDLCUDA);
SAME_VALUE(KILN_DL_CUDA_HOST, kDLCUDAHost);
SAME_VALUE(KILN_DL_CUDA_MANAGED, kDLCUDAManaged);
SAME_VALUE(KILN_DL_INT, kDLInt);
SAME_VALUE(KILN_DL_UINT, kDLUInt);
SAME_VALUE(KILN_DL_FLOAT, kDLFloat);
SAME_VALUE(KILN_DL_BFLOAT, kDLBfloat);
SAME_VALUE(KILN_DL_FLOAT8_E4M3FN, kDLFloat8_e4m3fn);
SAME_VALUE(KILN_DL_FLOAT8_E5M2, kDLFloat8_e5m2);
SAME_VALUE(KILN_DL_BOOL, kDLBool);
SAME_VALUE(KILN_DL_READ_ONLY, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME_VALUE(KILN_DL_IS_COPIED, DLPACK_FLAG_BITMASK_IS_COPIED);

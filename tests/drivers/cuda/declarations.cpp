// Compiles only if Kiln's declarations of the driver API and NVRTC agree with NVIDIA's headers.
#include <cuda.h>
#include <nvrtc.h>

#include <type_traits>

#include "drivers/cuda/api.h"

#define KILN_CU_CONSTANT(name, value, theirs) static_assert(KILN_CU_##name == int(theirs), #name);
#include "drivers/cuda/constants.def"

#define SAME_FIELD(ours, our_field, theirs, their_field)                                           \
    static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&                    \
                  sizeof(ours{}.our_field) == sizeof(theirs{}.their_field))

SAME_FIELD(cu_kernel_node, function, CUDA_KERNEL_NODE_PARAMS_v2, func);
SAME_FIELD(cu_kernel_node, grid[0], CUDA_KERNEL_NODE_PARAMS_v2, gridDimX);
SAME_FIELD(cu_kernel_node, block[0], CUDA_KERNEL_NODE_PARAMS_v2, blockDimX);
SAME_FIELD(cu_kernel_node, shared_bytes, CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes);
SAME_FIELD(cu_kernel_node, params, CUDA_KERNEL_NODE_PARAMS_v2, kernelParams);
SAME_FIELD(cu_copy_node, from.memory_type, CUDA_MEMCPY3D, srcMemoryType);
SAME_FIELD(cu_copy_node, from.device, CUDA_MEMCPY3D, srcDevice);
SAME_FIELD(cu_copy_node, to.memory_type, CUDA_MEMCPY3D, dstMemoryType);
SAME_FIELD(cu_copy_node, to.device, CUDA_MEMCPY3D, dstDevice);
SAME_FIELD(cu_copy_node, from.host, CUDA_MEMCPY3D, srcHost);
SAME_FIELD(cu_copy_node, to.pitch, CUDA_MEMCPY3D, dstPitch);
SAME_FIELD(cu_copy_node, to.height, CUDA_MEMCPY3D, dstHeight);
SAME_FIELD(cu_copy_node, bytes, CUDA_MEMCPY3D, WidthInBytes);
SAME_FIELD(cu_copy_node, height, CUDA_MEMCPY3D, Height);
SAME_FIELD(cu_copy_node, depth, CUDA_MEMCPY3D, Depth);
SAME_FIELD(cu_edge, from_port, CUgraphEdgeData, from_port);
SAME_FIELD(cu_edge, type, CUgraphEdgeData, type);
static_assert(alignof(cu_tensor_map) >= alignof(CUtensorMap));

// Whether two types are passed alike, and point to things that are.
template <class Ours, class Theirs> constexpr bool alike() {
    if constexpr (std::is_same_v<Ours, Theirs>)
        return true;
    else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
        return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
    else
        return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Ours> == std::is_class_v<Theirs> &&
               std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}

template <class Result, class... Ours, class... Theirs>
constexpr bool called_alike(int (*)(Ours...), Result (*)(Theirs...)) {
    return alike<int, Result>() && (alike<Ours, Theirs>() && ...);
}

#define KILN_CU_FUNCTION(name, ...)                                                                \
    static_assert(called_alike(static_cast<int (*)(__VA_ARGS__)>(nullptr), &name), #name);
#include "drivers/cuda/driver_functions.def"
#include "drivers/cuda/later_functions.def"
#include "drivers/cuda/nvrtc_functions.def"

/* What a GPU kernel needs of whoever launches it. */
#ifndef KILN_CODEGEN_GPU_LAUNCH_H
#define KILN_CODEGEN_GPU_LAUNCH_H

#include "codegen/gpu/window.h"

typedef struct kiln_gpu_launcher {
    int residents; /* if not 0, so many work groups take turns at all the instances */
    bool is_linear;
    int64_t longest_line; /* of groups, beyond which a linear grid is folded into a second axis */
    int window_count;
    kiln_gpu_window windows[KILN_MAX_TENSOR_MAPS];
} kiln_gpu_launcher;

#endif

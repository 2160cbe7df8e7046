/* What a GPU kernel needs of whoever launches it. */
#ifndef KILN_CODEGEN_GPU_LAUNCH_H
#define KILN_CODEGEN_GPU_LAUNCH_H

#include "codegen/gpu/window.h"

typedef struct kiln_gpu_launcher {
    int persistent_groups; /* if not 0, the kernel is persistent, with this many work groups */
    bool is_linear;
    int64_t max_grid_x; /* beyond this many groups, a linear grid wraps into a second axis */
    int window_count;
    kiln_gpu_window windows[KILN_MAX_TENSOR_MAPS];
} kiln_gpu_launcher;

#endif

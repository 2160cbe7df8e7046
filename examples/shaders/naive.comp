// c = a @ b for row-major n by n matrices. Each thread sums one element, straight from the buffers.
#version 450
layout(local_size_x = 16, local_size_y = 16) in;
layout(constant_id = 0) const uint n = 1;
layout(set = 0, binding = 0) readonly buffer Left { float a[]; };
layout(set = 0, binding = 1) readonly buffer Right { float b[]; };
layout(set = 0, binding = 2) writeonly buffer Product { float c[]; };

void main() {
    const uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    if (row >= n || column >= n) return;
    float sum = 0;
    for (uint k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

// c = a @ b for row-major n by n matrices. A work group shares a tile of each operand, so that it reads
// each element from the buffers once.
#version 450
#define TILE 16
layout(local_size_x = TILE, local_size_y = TILE) in;
layout(constant_id = 0) const uint n = 1;
layout(set = 0, binding = 0) readonly buffer Left { float a[]; };
layout(set = 0, binding = 1) readonly buffer Right { float b[]; };
layout(set = 0, binding = 2) writeonly buffer Product { float c[]; };

shared float left[TILE][TILE], right[TILE][TILE];

void main() {
    const uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
    const uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    float sum = 0;
    for (uint first = 0; first < n; first += TILE) {
        left[y][x] = row < n && first + x < n ? a[row * n + first + x] : 0;
        right[y][x] = first + y < n && column < n ? b[(first + y) * n + column] : 0;
        barrier();
        for (uint k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        barrier();
    }
    if (row < n && column < n) c[row * n + column] = sum;
}

// c = a @ b for row-major n by n matrices. As in tiled.comp, but each thread sums several elements of a
// column, so one read of the right tile serves them all.
#version 450
#define TILE 32
#define OUTPUTS 8
layout(local_size_x = TILE, local_size_y = TILE / OUTPUTS) in;
layout(constant_id = 0) const uint n = 1;
layout(set = 0, binding = 0) readonly buffer Left { float a[]; };
layout(set = 0, binding = 1) readonly buffer Right { float b[]; };
layout(set = 0, binding = 2) writeonly buffer Product { float c[]; };

shared float left[TILE][TILE], right[TILE][TILE];

void main() {
    const uint x = gl_LocalInvocationID.x, top = gl_LocalInvocationID.y * OUTPUTS;
    const uint column = gl_GlobalInvocationID.x, first_row = gl_WorkGroupID.y * TILE + top;
    float sums[OUTPUTS];
    for (uint i = 0; i < OUTPUTS; i++) sums[i] = 0;
    for (uint first = 0; first < n; first += TILE) {
        for (uint i = 0; i < OUTPUTS; i++) {
            const uint row = first_row + i, k = first + top + i;
            left[top + i][x] = row < n && first + x < n ? a[row * n + first + x] : 0;
            right[top + i][x] = k < n && column < n ? b[k * n + column] : 0;
        }
        barrier();
        for (uint k = 0; k < TILE; k++) {
            const float factor = right[k][x];
            for (uint i = 0; i < OUTPUTS; i++) sums[i] += left[top + i][k] * factor;
        }
        barrier();
    }
    for (uint i = 0; i < OUTPUTS; i++)
        if (first_row + i < n && column < n) c[(first_row + i) * n + column] = sums[i];
}

#version 450
/* Counts the elements of two cooperative matrices that are not where mma.sync has them: in its
 * order within a thread, and from bit 16 on, with the rows first. */
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
layout(local_size_x = 32) in;
layout(binding = 0) buffer result { uint misplaced; };
shared uint floats[256], halves[128], count;

void main() {
    const uint lane = gl_SubgroupInvocationID;
    count = 0;
    for (uint i = lane; i < 256; i += 32) floats[i] = floatBitsToUint(float(i));
    for (uint i = lane; i < 128; i += 32) halves[i] = packHalf2x16(vec2(2 * i, 2 * i + 1));
    barrier();
    coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> sums;
    coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> rows;
    coopMatLoad(sums, floats, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(rows, halves, 0, 8, gl_CooperativeMatrixLayoutRowMajor);
    for (int order = 0; order < 2; order++)
        for (int i = 0; i < 8; i++) {
            const uint row = lane / 4 + (i >> 1 + order & 1) * 8, column = lane % 4 * 2 + i % 2 + (i >> 2 - order & 1) * 8;
            const float wanted = row * 16 + column;
            if (sums.length() != 8 || rows.length() != 8 || sums[i] != wanted || float(rows[i]) != wanted)
                atomicAdd(count, 1 << 16 * order);
        }
    barrier();
    misplaced = count;
}

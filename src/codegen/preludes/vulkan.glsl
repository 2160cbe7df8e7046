/* The GLSL dialect, for Vulkan 1.1. Integers of under 32 bits are held in 32, and narrow floats as
 * their bits, so a kernel needs no feature but those of the 64-bit types that it uses. */
#extension GL_EXT_control_flow_attributes : require
#if defined(KILN_INT64) || defined(KILN_FLOAT64)
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#ifdef KILN_INT64_ATOMICS
#extension GL_EXT_shader_atomic_int64 : require
#endif
#ifdef KILN_STORES_8
#extension GL_EXT_shader_8bit_storage : require
#endif
#ifdef KILN_STORES_16
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef KILN_SUBGROUPS
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#ifdef KILN_MATRICES
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#endif
#if defined(KILN_MATRICES) || defined(KILN_ROUNDS_HALVES)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#ifdef KILN_KEEPS_SPECIALS
/* SignedZeroInfNanPreserve: without it a driver may assume that there are none. */
#extension GL_EXT_spirv_intrinsics : require
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
#endif
#ifdef KILN_DOT_PRODUCTS
/* OpSUDot, of bytes that are packed in words. */
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4452)
int kiln_mixed_dot(uint signed_bytes, uint unsigned_bytes, spirv_literal int format);
#define KILN_HAS_DOT4
#define kiln_dot4(a, b, c) (uint(kiln_mixed_dot(b, a, 0)) + (c))
#endif

#define i8 int
#define i16 int
#define i32 int
#define i64 int64_t
#define u8 uint
#define u16 uint
#define u32 uint
#define u64 uint64_t
#define f16 uint
#define bf16 uint
#define f8e4m3 uint
#define f8e5m2 uint
#define f32 float
#define f64 double
#define u32x2 uvec2
#define u32x4 uvec4
#define kiln_u32x2 uvec2
#define kiln_u32x4 uvec4

#define to_bool bool
#define to_i8(x) bitfieldExtract(int(x), 0, 8)
#define to_i16(x) bitfieldExtract(int(x), 0, 16)
#define to_i32 int
#define to_i64 int64_t
#define to_u8(x) (uint(x) & 0xffu)
#define to_u16(x) (uint(x) & 0xffffu)
#define to_u32 uint
#define to_u64 uint64_t
#define to_f16 to_u16
#define to_bf16 to_u16
#define to_f8e4m3 to_u8
#define to_f8e5m2 to_u8
#define to_f32 float
#define to_f64 double
#define to_u32x2 uvec2
#define to_u32x4 uvec4
/* lavapipe 22 compares int64_t(x) wrongly with -1, 0 and 1. */
#define kiln_extend(x) int64_t(to_u64(to_u32(x)) | to_u64(to_u32((x) >> 31)) << 32)

#define KILN_INLINE
#define KILN_FMA_F32 fma
#define KILN_UNROLLED [[unroll]]
#define KILN_TWICE
#define KILN_ROLLED [[dont_unroll]]

#ifdef KILN_SUBGROUPS
#define kiln_thread() (gl_SubgroupID * KILN_SUBGROUPS + gl_SubgroupInvocationID)
#define kiln_shuffle_word(value, mask) subgroupShuffleXor(value, mask)
#else
#define kiln_thread() gl_LocalInvocationIndex
#endif
#define kiln_group() (gl_WorkGroupID.x + gl_NumWorkGroups.x * gl_WorkGroupID.y)
#define kiln_barrier() barrier()
#define kiln_order_buffers() groupMemoryBarrier()
#define kiln_fence() memoryBarrierBuffer()

#define kiln_is_nan isnan
#define kiln_fabs abs
float kiln_floor(float x) { return floor(x); }
float kiln_ceil(float x) { return ceil(x); }
float kiln_trunc(float x) { return trunc(x); }
float kiln_rint(float x) { return roundEven(x); }
#define kiln_fma fma
#define kiln_exp2_normal exp2
#define kiln_f32_from_bits(bits) uintBitsToFloat(uint(bits))
#define kiln_f32_bits floatBitsToUint
#define kiln_f64_from_bits(bits) uint64BitsToDouble(uint64_t(bits))
#define kiln_f64_bits doubleBitsToUint64

/* Vulkan lets a quotient or a root be a few ulps off. One Newton step corrects that, but needs an
 * fma that is fused. */
#ifdef KILN_ROUNDS_QUOTIENTS
float kiln_divide(float a, float b) { precise float q = a / b; return q; }
float kiln_sqrt(float x) { return sqrt(x); }
#else
float kiln_divide(float dividend, float divisor) {
    /* The reciprocal of a huge divisor would count as zero. */
    precise float scale = abs(divisor) > 1e37 ? 0.0625 : 1, a = dividend * scale, b = divisor * scale;
    precise float q = a / b, error = fma(-b, q, a) / b, corrected = q + error;
    return isnan(error) || isinf(error) || error == 0 ? q : corrected;
}
float kiln_sqrt(float x) {
    precise float root = sqrt(x), corrected = fma(fma(-root, root, x), 0.5 / root, root);
    return root > 0 && !isinf(root) ? corrected : root;
}
#endif
#ifdef KILN_FLOAT64
double kiln_divide(double a, double b) { precise double q = a / b; return q; }
double kiln_sqrt(double x) { return sqrt(x); }

/* Without AVX-512, lavapipe's own rounding of doubles loses the sign of zero and skips large ones. */
double kiln_whole(double x, bool truncates) {
    const double shift = 4503599627370496.0LF;
    precise double size = abs(x), raised = size + shift, nearest = raised - shift;
    uvec2 bits = unpackDouble2x32(truncates && nearest > size ? nearest - 1 : nearest);
    bits.y |= unpackDouble2x32(x).y & 0x80000000u;
    return size < shift ? packDouble2x32(bits) : x;
}
double kiln_rint(double x) { return kiln_whole(x, false); }
double kiln_trunc(double x) { return kiln_whole(x, true); }
double kiln_floor(double x) { return kiln_trunc(x) > x ? kiln_trunc(x) - 1 : kiln_trunc(x); }
double kiln_ceil(double x) { return kiln_trunc(x) < x ? kiln_trunc(x) + 1 : kiln_trunc(x); }
#endif

#ifdef KILN_ROUNDS_HALVES
/* RoundingModeRTE and DenormPreserve. */
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16);
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4464], 4459, 16);
float kiln_f16_to_f32(uint bits) { return float(unpackFloat2x16(bits).x); }
#define kiln_pack_f16(low, high) packFloat2x16(f16vec2(low, high))
/* A driver may cancel two conversions against each other, and with them the rounding. A zero that it
 * cannot see keeps them apart. */
uint kiln_f32_to_f16(float value) { return kiln_pack_f16(value, 0) | gl_NumWorkGroups.x >> 31; }
#else
/* The built-in conversions may flush subnormal halves, and round in any direction. */
float kiln_f16_to_f32(uint bits) {
    const float subnormal = float(bits & 0x3ffu) * (1.0 / 16777216.0);
    if ((bits & 0x7c00u) != 0) return unpackHalf2x16(bits).x;
    return uintBitsToFloat(floatBitsToUint(subnormal) | (bits & 0x8000u) << 16);
}
uint kiln_f32_to_f16(float value) {
    const uint bits = floatBitsToUint(value) & 0x7fffffffu, sign = floatBitsToUint(value) >> 16 & 0x8000u;
    const uint clamped = min(bits, 0x47800000u), normal = (clamped - 0x38000000u + 0xfffu + (clamped >> 13 & 1u)) >> 13;
    const uint subnormal = uint(roundEven(min(abs(value), 1.0) * 16777216.0));
    const uint number = bits < 0x38800000u ? subnormal : normal;
    return sign | (bits > 0x7f800000u ? 0x7e00u : number);
}
#endif

/* Where there are no narrow stores, the bits of a word are changed without touching the others. */
#define KILN_STORE_BITS(word, at, mask, v) \
    atomicAnd(word, ~(mask << (uint(at) & 3u) * 8u)), atomicOr(word, (v & mask) << (uint(at) & 3u) * 8u)

/* Shared memory at the byte offset a + b, where b is a constant. */
#ifdef KILN_READS_VECTORS
/* A product without matrices is all reads of 16 bytes, whose addresses cost least this way. */
shared uvec4 kiln_shared[KILN_SHARED_VECTORS];
#define KILN_SHARED_WORD(a, b) kiln_shared[(a + b) >> 4][(a + b) >> 2 & 3]
#define kiln_shared_load_16(a, b) kiln_shared[((a + b % 16) >> 4) + b / 16]
#define kiln_shared_store_16(a, b, v) kiln_shared_load_16(a, b) = v
#else
/* NVIDIA's driver joins neighbouring words into one access, but not the components of a vector. */
shared uint kiln_shared[4 * KILN_SHARED_VECTORS];
#define KILN_SHARED_AT(a, b, bytes) (int(uint(a + (b & bytes - 1) & -bytes) >> 2) + (b & -bytes) / 4)
#define KILN_SHARED_WORD(a, b) kiln_shared[KILN_SHARED_AT(a, b, 4)]
uvec4 kiln_read_vector(int at) {
    return uvec4(kiln_shared[at], kiln_shared[at + 1], kiln_shared[at + 2], kiln_shared[at + 3]);
}
void kiln_write_vector(int at, uvec4 v) { [[unroll]] for (int i = 0; i < 4; i++) kiln_shared[at + i] = v[i]; }
#define kiln_shared_load_16(a, b) kiln_read_vector(KILN_SHARED_AT(a, b, 16))
#define kiln_shared_store_16(a, b, v) kiln_write_vector(KILN_SHARED_AT(a, b, 16), v)
#endif
#define kiln_shared_load_1(a, b) (KILN_SHARED_WORD(a, b) >> ((a + b) & 3) * 8 & 0xffu)
#define kiln_shared_load_2(a, b) (KILN_SHARED_WORD(a, b) >> ((a + b) & 3) * 8 & 0xffffu)
#define kiln_shared_load_4 KILN_SHARED_WORD
#define kiln_shared_load_8(a, b) uvec2(KILN_SHARED_WORD(a, b), KILN_SHARED_WORD(a, b + 4))
#define kiln_shared_store_1(a, b, v) KILN_STORE_BITS(KILN_SHARED_WORD(a, b), a + b, 0xffu, v)
#define kiln_shared_store_2(a, b, v) KILN_STORE_BITS(KILN_SHARED_WORD(a, b), a + b, 0xffffu, v)
#define kiln_shared_store_4(a, b, v) KILN_SHARED_WORD(a, b) = v
#define kiln_shared_store_8(a, b, v) KILN_SHARED_WORD(a, b) = v.x, KILN_SHARED_WORD(a, b + 4) = v.y
#define kiln_shared_count(a, b) atomicAdd(KILN_SHARED_WORD(a, b), 1u)

#ifdef KILN_MATRICES
/* Blocks of 16 by 16, each held by a subgroup. Offsets and pitches count bytes. */
#define kiln_sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define kiln_rows coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define kiln_columns coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define kiln_by_rows gl_CooperativeMatrixLayoutRowMajor
#define kiln_by_columns gl_CooperativeMatrixLayoutColumnMajor
#define kiln_load_block(m, a, b, pitch, order) coopMatLoad(m, kiln_shared, KILN_SHARED_AT(a, b, 16), pitch / 4, order)
#define kiln_store_sums(m, at) \
    subgroupBarrier(), coopMatStore(m, kiln_shared, KILN_SHARED_AT(at, 0, 16), 16, kiln_by_rows), subgroupBarrier()
/* For a driver whose layout is that of mma.sync. The two rows in this thread start at r[upper] and r[lower]. */
#define KILN_AT(i) (KILN_ROWS_FIRST != 0 ? i & 1 | i >> 1 & 2 | i << 1 & 4 : i)
#define kiln_gather_sums(m, r, upper, lower) \
    m[KILN_AT(0)] = r[upper], m[KILN_AT(1)] = r[upper + 1], m[KILN_AT(2)] = r[lower], m[KILN_AT(3)] = r[lower + 1], \
    m[KILN_AT(4)] = r[upper + 2], m[KILN_AT(5)] = r[upper + 3], m[KILN_AT(6)] = r[lower + 2], m[KILN_AT(7)] = r[lower + 3]
#define kiln_scatter_sums(m, r, upper, lower) \
    r[upper] = m[KILN_AT(0)], r[upper + 1] = m[KILN_AT(1)], r[lower] = m[KILN_AT(2)], r[lower + 1] = m[KILN_AT(3)], \
    r[upper + 2] = m[KILN_AT(4)], r[upper + 3] = m[KILN_AT(5)], r[lower + 2] = m[KILN_AT(6)], r[lower + 3] = m[KILN_AT(7)]
kiln_rows kiln_rows_of(uvec4 words) {
    kiln_rows m = kiln_rows(0.0hf);
    [[unroll]] for (int i = 0; i < 8; i++) m[KILN_AT(i)] = unpackFloat2x16(words[i / 2])[i % 2];
    return m;
}
#endif

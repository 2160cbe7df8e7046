/* The OpenCL C dialect, for version 1.2. Narrow floats are held as their bits, so no kernel needs
 * cl_khr_fp16. */
#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef short i16;
typedef int i32;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef float f32;
typedef u16 f16;
typedef u16 bf16;
typedef u8 f8e4m3;
typedef u8 f8e5m2;
typedef uint2 u32x2;
typedef uint4 u32x4;

#define KILN_INLINE static inline __attribute__((always_inline))
#define KILN_FMA_F32 fma
#define KILN_SHARED(type, offset) (*(__local type *)((__local u8 *)kiln_shared + (offset)))
#define kiln_shared_count(a, b) atomic_inc(&KILN_SHARED(u32, (a) + (b)))
#define kiln_u32x2(x, y) ((u32x2)(x, y))
#define kiln_u32x4(x, y, z, w) ((u32x4)(x, y, z, w))
#define kiln_thread() \
    (get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2)))
#define kiln_group() (get_group_id(0) + get_num_groups(0) * get_group_id(1))
/* An instruction that no optimizer removes. PoCL 3 takes a branch that directly follows a barrier to
 * be uniform, even a masked store's, so there a spacer keeps the two apart. */
#define kiln_spacer() { volatile int spacer = 0; }
#ifdef POCL_DEVICE_ADDRESS_BITS
#define kiln_barrier() { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); kiln_spacer(); }
#else
#define kiln_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif
#define kiln_order_buffers()
/* NVIDIA's mem_fence() reaches only the work group, and a lock needs the whole device. */
#ifdef __NV_CL_C_VERSION
#define kiln_fence() asm volatile("membar.gl;" ::: "memory")
#else
#define kiln_fence() mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif

#define KILN_HAS_DOT4
KILN_INLINE u32 kiln_dot4(u32 a, u32 b, u32 c) {
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
    return (u32)dot_4x8packed_us_int(a, b) + c;
#elif defined KILN_DOT_PRODUCTS && defined __NV_CL_C_VERSION
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
#else
    /* As vectors: from four scalar products, PoCL 3's loop vectoriser can make wrong code. */
    const int4 products = convert_int4(as_uchar4(a)) * convert_int4(as_char4(b));
    return (u32)(products.x + products.y + products.z + products.w) + c;
#endif
}

#define kiln_f32_from_bits(bits) as_float((u32)(bits))
#define kiln_f32_bits(value) as_uint(value)
KILN_INLINE f32 kiln_f16_to_f32(f16 value) { return vload_half(0, (const half *)&value); }
KILN_INLINE f16 kiln_f32_to_f16(f32 value) {
    f16 bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}

/* Activations rely on tanh reaching exactly 1, and OpenCL's may stay one ulp short. */
#define kiln_tanh_f32(x) (fabs(x) > 9.1f ? copysign(1.0f, x) : tanh(x))
#define kiln_tanh_f64(x) (fabs(x) > 19.1 ? copysign(1.0, x) : tanh(x))

#ifdef KILN_INT64
typedef long i64;
typedef ulong u64;
#endif
#ifdef KILN_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#define kiln_f64_from_bits(bits) as_double((u64)(bits))
#define kiln_f64_bits(value) as_ulong(value)
#endif

/* Unless `live`, these touch nothing, and a load gives zeros. */
#define KILN_ACCESSES(bytes, value, stored)                                            \
    KILN_INLINE value kiln_load_##bytes(const __global void *from, bool live) {        \
        return live ? (value)(*(const __global stored *)from) : (value)0;              \
    }                                                                                  \
    KILN_INLINE value kiln_fetch_##bytes(__global void *from, bool live) {             \
        return live ? (value)(*(volatile __global stored *)from) : (value)0;           \
    }                                                                                  \
    KILN_INLINE void kiln_store_##bytes(__global void *to, bool live, value v) {       \
        if (live) *(__global stored *)to = (stored)v;                                  \
    }
KILN_ACCESSES(1, u32, u8)
KILN_ACCESSES(2, u32, u16)
KILN_ACCESSES(4, u32, u32)
KILN_ACCESSES(8, u32x2, u32x2)
KILN_ACCESSES(16, u32x4, u32x4)

/* Atomics give what was there. One of four bytes works on the word that holds its address. */
#undef kiln_shift_in_word
#define kiln_shift_in_word(at) ((u32)(size_t)(at) % 4 * 8)
KILN_INLINE u32 kiln_cas_4(__global void *at, u32 expected, u32 value) {
    __global u8 *word = (__global u8 *)at - (size_t)at % 4;
    return atomic_cmpxchg((volatile __global u32 *)word, expected, value);
}
#ifdef KILN_INT64_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define kiln_cas_8(at, expected, value) atom_cmpxchg((volatile __global u64 *)(at), expected, value)
#endif

#ifdef KILN_IMAGE_WIDTH
/* An image holds a buffer's bytes in rows of RGBA texels. What is not live is read from the border,
 * which is zero. */
__constant sampler_t kiln_sampler = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
KILN_INLINE u32x4 kiln_sample_16(__read_only image2d_t image, u32 at, bool live) {
    const int2 texel_at = (int2)(live ? (int)(at / 16 % KILN_IMAGE_WIDTH) : -1, at / 16 / KILN_IMAGE_WIDTH);
    return read_imageui(image, kiln_sampler, texel_at);
}
KILN_INLINE u32x2 kiln_sample_8(__read_only image2d_t image, u32 at, bool live) {
    const u32x4 texel = kiln_sample_16(image, at, live);
    return at & 8 ? texel.hi : texel.lo;
}
KILN_INLINE u32 kiln_sample_4(__read_only image2d_t image, u32 at, bool live) {
    const u32x2 pair = kiln_sample_8(image, at, live);
    return at & 4 ? pair.y : pair.x;
}
#define kiln_sample_2(image, at, live) (kiln_sample_4(image, at, live) >> (at) % 4 * 8 & 0xffff)
#endif

/* Conversions and vectors in the dialects that have C's casts. */
#define to_bool(x) ((bool)(x))
#define to_i8(x) ((i8)(x))
#define to_i16(x) ((i16)(x))
#define to_i32(x) ((i32)(x))
#define to_i64(x) ((i64)(x))
#define to_u8(x) ((u8)(x))
#define to_u16(x) ((u16)(x))
#define to_u32(x) ((u32)(x))
#define to_u64(x) ((u64)(x))
#define to_f16(x) ((f16)(x))
#define to_bf16(x) ((bf16)(x))
#define to_f8e4m3 to_u8
#define to_f8e5m2 to_u8
#define to_f32(x) ((f32)(x))
#define to_f64(x) ((f64)(x))
#define kiln_extend to_i64
#define kiln_is_nan(x) ((x) != (x))

#define KILN_UNROLLED _Pragma("unroll")
#define KILN_TWICE _Pragma("unroll 2")
#define KILN_ROLLED _Pragma("unroll 1")

/* Shared memory at the byte offset a + b. */
#define kiln_shared_load_1(a, b) KILN_SHARED(u8, (a) + (b))
#define kiln_shared_load_2(a, b) KILN_SHARED(u16, (a) + (b))
#define kiln_shared_load_4(a, b) KILN_SHARED(u32, (a) + (b))
#define kiln_shared_load_8(a, b) KILN_SHARED(u32x2, (a) + (b))
#define kiln_shared_load_16(a, b) KILN_SHARED(u32x4, (a) + (b))
#define kiln_shared_store_1(a, b, v) KILN_SHARED(u8, (a) + (b)) = v
#define kiln_shared_store_2(a, b, v) KILN_SHARED(u16, (a) + (b)) = v
#define kiln_shared_store_4(a, b, v) KILN_SHARED(u32, (a) + (b)) = v
#define kiln_shared_store_8(a, b, v) KILN_SHARED(u32x2, (a) + (b)) = v
#define kiln_shared_store_16(a, b, v) KILN_SHARED(u32x4, (a) + (b)) = v

#define kiln_shift_in_word(at) ((u32)(u64)(at) % 4 * 8)

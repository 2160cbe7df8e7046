// Put before a kernel's source, for the host's C++ compiler: CUDA's own names, and the primitives
// of cuda_ptx.cu and cuda_hopper.cu. It includes no system header, so that compiles stay quick.
#define KILN_EMULATED
extern "C" {
#include "hardware.h"
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) alignas(bytes)
#define KILN_INLINE static inline
#define UNCHECKED __attribute__((no_sanitize("thread", "alignment")))

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef u16 f16;
typedef u16 bf16;
typedef u8 f8e4m3;
typedef u8 f8e5m2;
struct alignas(8) u32x2 {
    u32 x, y;
};
struct alignas(16) u32x4 {
    u32 x, y, z, w;
};
struct kiln_map {
    u64 opaque[16];
};

// The compiler calls these hooks of its sanitizers at each access; their libraries are not linked.
#pragma GCC visibility push(hidden)
extern "C" {
#define HOOKS(bytes)                                                                               \
    UNCHECKED void __tsan_read##bytes(void *at) { emulated_access(at, bytes, 0); }                 \
    UNCHECKED void __tsan_write##bytes(void *at) { emulated_access(at, bytes, 1); }
HOOKS(1)
HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16) UNCHECKED void __tsan_read_range(void *at, long bytes) {
    emulated_access(at, bytes, 0);
}
UNCHECKED void __tsan_write_range(void *at, long bytes) { emulated_access(at, bytes, 1); }
UNCHECKED void __tsan_init() {}
UNCHECKED void __ubsan_handle_type_mismatch_v1(void *, void *at) {
    emulated_fault("a misaligned access at %p", at);
}
}
#pragma GCC visibility pop

// Launching: the source is followed by EMULATED_ENTRY.
template <int... i> struct param_positions {};
template <class... Params, int... i>
UNCHECKED void call_kernel(void (*kernel)(Params...), void **values, param_positions<i...>) {
    kernel(*(Params *)values[i]...);
}
template <class... Params> UNCHECKED void call_kernel(void (*kernel)(Params...), void **values) {
    call_kernel(kernel, values, param_positions<__integer_pack(int(sizeof...(Params)))...>());
}
template <class... Params> UNCHECKED const int *param_sizes(void (*)(Params...)) {
    static const int list[] = {sizeof(Params)..., 0};
    return list;
}
#define EMULATED_ENTRY                                                                             \
    extern "C" void emulated_call(void **values) { call_kernel(kiln_main, values); }               \
    extern "C" UNCHECKED const int *emulated_sizes() { return param_sizes(kiln_main); }

// CUDA's library.
#define UNARY(name)                                                                                \
    extern "C" f32 name##f(f32) noexcept;                                                          \
    extern "C" f64 name(f64) noexcept;
#define BINARY(name)                                                                               \
    extern "C" f32 name##f(f32, f32) noexcept;                                                     \
    extern "C" f64 name(f64, f64) noexcept;
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(exp2)
UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh)
UNARY(atanh) UNARY(erf) BINARY(atan2) BINARY(hypot) BINARY(pow) BINARY(fmod) BINARY(copysign)
BINARY(fmax) BINARY(fmin)
extern "C" f32 fmaf(f32, f32, f32) noexcept;
// clang-format on
extern "C" f64 fma(f64, f64, f64) noexcept;
extern "C" int printf(const char *, ...);
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
KILN_INLINE i32 __popc(u32 bits) { return bits ? 1 + __popc(bits & (bits - 1)) : 0; }
KILN_INLINE u32 __umulhi(u32 a, u32 b) { return (u64)a * b >> 32; }
KILN_INLINE u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

// Only one thread runs at a time, so plain code is atomic.
template <class T, class V> T atomicExch(T *at, V value) {
    T old = *at;
    *at = value;
    return old;
}
template <class T, class V> T atomicAdd(T *at, V value) { return atomicExch(at, *at + value); }
template <class T, class U, class V> T atomicCAS(T *at, U expected, V value) {
    if (*at != (T)expected) emulated_pause();
    return *at == (T)expected ? atomicExch(at, value) : *at;
}

// cuda_ptx.cu
KILN_INLINE u32 kiln_shared_address(i32 offset) { return offset; }
KILN_INLINE void kiln_barrier() { emulated_barrier(0, 0, 1); }
KILN_INLINE void kiln_fence() {}
template <class... T> void kiln_await_prior_grid(T *&...) {}
KILN_INLINE u32 kiln_shuffle_word(u32 value, i32 mask) {
    return emulated_shuffle(value, threadIdx.x ^ mask);
}
KILN_INLINE void kiln_sync_warp() { emulated_shuffle(0, 0); }
template <int size> u32 kiln_match(i32 index, bool live) { return emulated_match(index, live); }
KILN_INLINE f32 kiln_f32_from_bits(u32 bits) { return __builtin_bit_cast(f32, bits); }
KILN_INLINE u32 kiln_f32_bits(f32 value) { return __builtin_bit_cast(u32, value); }
KILN_INLINE f64 kiln_f64_from_bits(u64 bits) { return __builtin_bit_cast(f64, bits); }
KILN_INLINE u64 kiln_f64_bits(f64 value) { return __builtin_bit_cast(u64, value); }
KILN_INLINE f32 kiln_f16_to_f32(f16 value) { return emulated_widen(EMULATED_f16, value); }
KILN_INLINE f16 kiln_f32_to_f16(f32 value) { return emulated_narrow(EMULATED_f16, value); }
KILN_INLINE u32 kiln_pack_f16(f32 low, f32 high) {
    return emulated_narrow(EMULATED_f16, low) | emulated_narrow(EMULATED_f16, high) << 16;
}
KILN_INLINE u32 kiln_pack_bf16(f32 low, f32 high) {
    return emulated_narrow(EMULATED_bf16, low) | emulated_narrow(EMULATED_bf16, high) << 16;
}
#define KILN_HAS_FLOAT8_INSTRUCTIONS
KILN_INLINE u32 kiln_saturate_e4m3(f32 low, f32 high) {
    return emulated_narrow(EMULATED_f8e4m3, low) | emulated_narrow(EMULATED_f8e4m3, high) << 8;
}
KILN_INLINE u32 kiln_saturate_e5m2(f32 low, f32 high) {
    return emulated_narrow(EMULATED_f8e5m2, low) | emulated_narrow(EMULATED_f8e5m2, high) << 8;
}
KILN_INLINE f16 kiln_e4m3_to_f16(f8e4m3 value) {
    return emulated_narrow(EMULATED_f16, emulated_widen(EMULATED_f8e4m3, value));
}
KILN_INLINE f32 kiln_max_f32(f32 a, f32 b) { return a > b || a != a ? a : b; }
KILN_INLINE f32 kiln_min_f32(f32 a, f32 b) { return a < b || a != a ? a : b; }
KILN_INLINE u32 kiln_round_to_tf32(u32 bits) {
    return emulated_narrow(EMULATED_tf32, kiln_f32_from_bits(bits));
}

#define ACCESS(bytes, result, element)                                                             \
    KILN_INLINE void kiln_store_##bytes(void *to, bool live, result value) {                       \
        if (live) *(element *)to = value;                                                          \
    }                                                                                              \
    KILN_INLINE result kiln_load_##bytes(const void *from, bool live) {                            \
        return live ? *(const element *)from : element{};                                          \
    }
#define COPY(bytes)                                                                                \
    KILN_INLINE void kiln_copy_##bytes(i32 to, const void *from, bool live) {                      \
        emulated_copy(to, from, bytes, live);                                                      \
    }
#define MOVE_MATRICES(suffix, transposed)                                                          \
    KILN_INLINE u32x4 kiln_load_matrices##suffix(i32 row) {                                        \
        u32x4 v;                                                                                   \
        emulated_move_matrices(row, &v.x, transposed, 0);                                          \
        return v;                                                                                  \
    }                                                                                              \
    KILN_INLINE void kiln_store_matrices##suffix(i32 row, u32x4 v) {                               \
        emulated_move_matrices(row, &v.x, transposed, 1);                                          \
    }
#define MMA(type, sum)                                                                             \
    UNCHECKED KILN_INLINE void kiln_mma_##type(sum &c0, sum &c1, sum &c2, sum &c3, u32 a0, u32 a1, \
                                               u32 a2, u32 a3, u32 b0, u32 b1) {                   \
        sum c[] = {c0, c1, c2, c3};                                                                \
        u32 a[] = {a0, a1, a2, a3}, b[] = {b0, b1};                                                \
        emulated_mma(EMULATED_##type, c, a, b);                                                    \
        c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3];                                                \
    }
// clang-format off
ACCESS(1, u32, u8) ACCESS(2, u32, u16) ACCESS(4, u32, u32)
ACCESS(8, u32x2, u32x2) ACCESS(16, u32x4, u32x4)
ACCESS(streaming_16, u32x4, u32x4)
COPY(4) COPY(8) COPY(16)
MOVE_MATRICES(, 0) MOVE_MATRICES(_transposed, 1)
MMA(f16, f32) MMA(bf16, f32) MMA(tf32, f32) MMA(i8, i32) MMA(u8, i32)
#define kiln_copy_16_cached kiln_copy_16
KILN_INLINE void kiln_copy_commit() { emulated_copy_commit(); }
// clang-format on
template <int pending> void kiln_copy_wait() { emulated_copy_wait(pending); }
KILN_INLINE void kiln_mma_f64(f64 *upper, f64 *lower, f64 a0, f64 a2, f64 a1, f64 a3, f64 b0,
                              f64 b1) {
    const f64 a[] = {a0, a1, a2, a3}, b[] = {b0, b1};
    emulated_mma_f64(upper, lower, a, b);
}
KILN_INLINE f32 kiln_divide_nearly(f32 a, f32 b) { return a / b; }
KILN_INLINE f32 kiln_exp2_normal(f32 x) { return x < -126 ? 0 : exp2f(x); }

// cuda_hopper.cu
KILN_INLINE void kiln_fence_async() { emulated_fence_async(); }
KILN_INLINE void kiln_barrier_among(i32 number, i32 threads) {
    emulated_barrier(number, threads, 1);
}
KILN_INLINE void kiln_barrier_arrive(i32 number, i32 threads) {
    emulated_barrier(number, threads, 0);
}
#define kiln_prefetch_map(map)
KILN_INLINE i32 kiln_warp_group() { return threadIdx.x / 128; }
template <int count> void kiln_release_registers() {}
template <int count> void kiln_claim_registers() {}
KILN_INLINE void kiln_mbarrier_init(i32 at, i32 arrivals) { emulated_mbarrier_init(at, arrivals); }
KILN_INLINE void kiln_mbarrier_arrive(i32 at) { emulated_mbarrier_arrive(at, 0); }
KILN_INLINE void kiln_mbarrier_expect_tx(i32 at, i32 bytes) { emulated_mbarrier_arrive(at, bytes); }
KILN_INLINE void kiln_mbarrier_wait(i32 at, i32 parity) { emulated_mbarrier_wait(at, parity); }
template <int rank> void kiln_tma_load(i32 to, const kiln_map &map, const i32 (&c)[rank], i32 at) {
    emulated_box_load(to, &map, c, rank, nullptr, at);
}
KILN_INLINE void kiln_tma_load_pixels(i32 to, const kiln_map &map, const i32 (&c)[4], u16 across,
                                      u16 down, i32 at) {
    const int taps[] = {across, down};
    emulated_box_load(to, &map, c, 4, taps, at);
}
template <int rank> void kiln_tma_store(i32 from, const kiln_map &map, const i32 (&c)[rank]) {
    emulated_box_store(from, &map, c, rank);
}
KILN_INLINE void kiln_tma_stores_commit() {}
template <int pending> void kiln_tma_stores_wait() { emulated_box_stores_wait(pending); }
KILN_INLINE void kiln_wgmma_begin() {}
KILN_INLINE void kiln_wgmma_commit() { emulated_wgmma_commit(); }
template <int pending> void kiln_wgmma_wait() { emulated_wgmma_wait(pending); }
template <class T> void kiln_fence_operand(T &) {}
#define KILN_DEFINE_WGMMA_SHARED(name, n, type, a_mn_major, b_mn_major, ...)                       \
    KILN_INLINE void name(void *upper, void *lower, u64 a, u64 b, bool add) {                      \
        emulated_product product = {n,   EMULATED_##type, a_mn_major, b_mn_major,                  \
                                    add, {upper, lower},  a,          b};                          \
        emulated_wgmma(&product);                                                                  \
    }
#define KILN_DEFINE_WGMMA_FRAGMENT(name, n, type, a_mn_major, b_mn_major, ...)                     \
    KILN_INLINE void name(void *upper, void *lower, u32x4 a, u64 b, bool add) {                    \
        emulated_product product = {n, EMULATED_##type,     0, b_mn_major, add, {upper, lower}, 0, \
                                    b, {a.x, a.y, a.z, a.w}};                                      \
        emulated_wgmma(&product);                                                                  \
    }

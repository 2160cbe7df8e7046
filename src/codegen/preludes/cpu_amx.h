/* Intel's AMX. Each of its eight registers is set to 16 rows of one vector. Registers 0 to 3 hold
 * sums, 4 and 5 the left operand, and 6 and 7 the right. Tests define these macros themselves. */
#ifndef AMX_START
typedef struct amx_shapes {
    u8 palette, reserved[15];
    u16 row_bytes[16];
    u8 rows[16];
} amx_shapes;
static const amx_shapes own_shapes = {
    1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
/* The caller's shapes come back afterwards, since ggml sets its own only once in each thread.
 * Without any they are zeros, which release the registers. */
#define AMX_START()                                                                                \
    amx_shapes callers_shapes;                                                                     \
    __asm__ volatile("sttilecfg %0; ldtilecfg %1" : "=m"(callers_shapes) : "m"(own_shapes))
#define AMX_FINISH() __asm__ volatile("ldtilecfg %0" ::"m"(callers_shapes))
#define AMX_ZERO(tile) __asm__ volatile("tilezero %tmm" #tile)
#define AMX_MOVE(text, address, stride)                                                            \
    __asm__ volatile(text::"r"(address), "r"((i64)stride) : "memory")
#define AMX_LOAD(tile, from, stride) AMX_MOVE("tileloadd (%0,%1,1), %%tmm" #tile, from, stride)
/* A panel passes through once for each block of rows, and should not evict those from L1. */
#define AMX_STREAM(tile, from, stride) AMX_MOVE("tileloaddt1 (%0,%1,1), %%tmm" #tile, from, stride)
#define AMX_STORE(tile, to, stride) AMX_MOVE("tilestored %%tmm" #tile ", (%0,%1,1)", to, stride)
#define AMX_MULTIPLY(instruction, sums, a, b)                                                      \
    __asm__ volatile(#instruction " %tmm" #b ", %tmm" #a ", %tmm" #sums)
#endif

#define AMX_EACH_SUM(action, stride)                                                               \
    action(0, sums, stride);                                                                       \
    if (is_wide) action(1, sums + 64, stride);                                                     \
    if (is_tall) action(2, sums + 16 * stride, stride);                                            \
    if (is_tall && is_wide) action(3, sums + 16 * stride + 64, stride)
#define AMX_CLEAR(tile, address, stride) AMX_ZERO(tile)

/* Defines the microkernel for up to 32 rows and columns. Strides are in bytes. */
#define AMX_KERNEL(name, instruction, sums_stride, a_stride)                                       \
    INLINE void name##_block(char *sums, int adds, const char *a, const char *b, i64 b_stride,     \
                             i64 words, int is_tall, int is_wide) {                                \
        if (adds) {                                                                                \
            AMX_EACH_SUM(AMX_LOAD, sums_stride);                                                   \
        } else {                                                                                   \
            AMX_EACH_SUM(AMX_CLEAR, 0);                                                            \
        }                                                                                          \
        for (; words; words -= 16, a += 64, b += 16 * b_stride) {                                  \
            AMX_LOAD(4, a, a_stride);                                                              \
            AMX_STREAM(6, b, b_stride);                                                            \
            AMX_MULTIPLY(instruction, 0, 4, 6);                                                    \
            if (is_wide) AMX_STREAM(7, b + 64, b_stride);                                          \
            if (is_wide) AMX_MULTIPLY(instruction, 1, 4, 7);                                       \
            if (is_tall) AMX_LOAD(5, a + 16 * a_stride, a_stride);                                 \
            if (is_tall) AMX_MULTIPLY(instruction, 2, 5, 6);                                       \
            if (is_tall && is_wide) AMX_MULTIPLY(instruction, 3, 5, 7);                            \
        }                                                                                          \
        AMX_EACH_SUM(AMX_STORE, sums_stride);                                                      \
    }                                                                                              \
    OUTLINE void name(void *sums, int adds, const void *a, const void *b, i64 b_stride, i64 words, \
                      i64 rows, i64 columns) {                                                     \
        if (rows > 16 && columns > 16)                                                             \
            name##_block(sums, adds, a, b, b_stride, words, 1, 1);                                 \
        else                                                                                       \
            name##_block(sums, adds, a, b, b_stride, words, rows > 16, columns > 16);              \
    }

/* AMX in plain C, after Intel's description of each instruction. It goes before a kernel's source,
 * and stands in for the macros of preludes/cpu_amx.h. A register is 16 rows of 64 bytes. */
static _Thread_local union {
    unsigned char unsigned_bytes[16][64];
    signed char signed_bytes[16][64];
    unsigned short halves[16][32];
    unsigned words[16][16];
    float floats[16][16];
} model[8];
static _Thread_local int is_configured;

static void check_configured(void) {
    if (!is_configured) __builtin_trap();
}

static float model_bf16(unsigned bits) {
    union {
        unsigned bits;
        float value;
    } wide = {(bits & 0x7f80 ? bits : bits & 0x8000) << 16};
    return wide.value;
}

#define EACH_PRODUCT(group)                                                                        \
    check_configured();                                                                            \
    for (int m = 0; m < 16; m++)                                                                   \
        for (int k = 0; k < 16; k++)                                                               \
            for (int n = 0; n < 16; n++)                                                           \
                for (int i = 0; i < (group); i++)

static void tdpbf16ps(int sums, int a, int b) {
    EACH_PRODUCT(2) {
        model[sums].floats[m][n] +=
            model_bf16(model[a].halves[m][2 * k + i]) * model_bf16(model[b].halves[k][2 * n + i]);
    }
}

#define BYTE_PRODUCT(name, left, right)                                                            \
    static void name(int sums, int a, int b) {                                                     \
        EACH_PRODUCT(4) {                                                                          \
            model[sums].words[m][n] +=                                                             \
                (unsigned)(model[a].left[m][4 * k + i] * model[b].right[k][4 * n + i]);            \
        }                                                                                          \
    }
BYTE_PRODUCT(tdpbssd, signed_bytes, signed_bytes)
BYTE_PRODUCT(tdpbsud, signed_bytes, unsigned_bytes)
BYTE_PRODUCT(tdpbusd, unsigned_bytes, signed_bytes)
BYTE_PRODUCT(tdpbuud, unsigned_bytes, unsigned_bytes)

static void model_load(int tile, const char *from, long stride) {
    check_configured();
    for (int row = 0; row < 16; row++)
        __builtin_memcpy(model[tile].words[row], from + row * stride, 64);
}

static void model_store(int tile, char *to, long stride) {
    check_configured();
    for (int row = 0; row < 16; row++)
        __builtin_memcpy(to + row * stride, model[tile].words[row], 64);
}

#define AMX_START() (is_configured = 1)
#define AMX_FINISH() (is_configured = 0)
#define AMX_ZERO(tile) (check_configured(), __builtin_memset(&model[tile], 0, sizeof *model))
#define AMX_LOAD model_load
#define AMX_STREAM model_load
#define AMX_STORE model_store
#define AMX_MULTIPLY(instruction, sums, a, b) instruction(sums, a, b)

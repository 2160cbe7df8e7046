/* The matrix instructions: ldmatrix, stmatrix, mma.sync and wgmma. */
#include "emulator.h"

#include "base/dtype.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

enum { MOST_K = 32, MOST_N = 256, TF32_DROPS = 0x1fff };

static const kiln_dtype dtypes[] = {[EMULATED_f16] = KILN_F16,
                                    [EMULATED_bf16] = KILN_BF16,
                                    [EMULATED_f8e4m3] = KILN_F8_E4M3FN,
                                    [EMULATED_f8e5m2] = KILN_F8_E5M2,
                                    [EMULATED_tf32] = KILN_F32,
                                    [EMULATED_i8] = KILN_I8,
                                    [EMULATED_u8] = KILN_U8};

double emulated_widen(emulated_type type, unsigned bits) {
    if (type == EMULATED_tf32) return kiln_bits_to_double(KILN_F32, bits & ~TF32_DROPS);
    return kiln_bits_to_double(dtypes[type], kiln_bits_wrap(dtypes[type], bits));
}

unsigned emulated_narrow(emulated_type type, double value) {
    if (kiln_dtype_is_float8(dtypes[type])) /* as cvt.satfinite */
        value = isnan(value) ? NAN : fmin(fmax(value, -57344), 57344);
    if (type != EMULATED_tf32) return kiln_bits_from_double(dtypes[type], value);
    unsigned bits = kiln_bits_from_double(KILN_F32, value);
    return (isfinite(value) ? bits + TF32_DROPS / 2 + 1 : bits) & ~TF32_DROPS;
}

static int elements_per_word(emulated_type type) { return 4 / (int)kiln_dtype_size(dtypes[type]); }

static void unpack(emulated_type type, unsigned word, float *to) {
    for (int i = 0, count = elements_per_word(type); i < count; i++)
        to[i] = (float)emulated_widen(type, word >> i * 32 / count);
}

typedef struct matrix_move {
    int row, transposed, stores;
    unsigned *words;
} matrix_move;

static void move_matrices(void *const *operands) {
    matrix_move *const *lanes = (matrix_move *const *)operands;
    for (int lane = 0; lane < WARP; lane++)
        for (int half = 0; half < 8; half++) {
            int row = lane / 4, column = lane % 4 * 2 + half % 2;
            if (lanes[0]->transposed) row = column, column = lane / 4;
            uint16_t *shared = (uint16_t *)(kiln_shared + lanes[half / 2 * 8 + row]->row) + column;
            char *held = (char *)lanes[lane]->words + half * sizeof *shared;
            if (lanes[0]->stores)
                memcpy(shared, held, sizeof *shared);
            else
                memcpy(held, shared, sizeof *shared);
        }
}

void emulated_move_matrices(int row, unsigned *words, int transposed, int stores) {
    check_shared(row, 16, 16, stores);
    if (stores) note_store(row, 16);
    matrix_move mine = {row, transposed, stores, words};
    meet(WARP, move_matrices, &mine, stores ? "stmatrix" : "ldmatrix");
}

/* A lane's four words of 16 rows of A. */
static void unpack_fragment(emulated_type type, int lane, const unsigned *words,
                            float (*a)[MOST_K]) {
    for (int i = 0; i < 4; i++)
        unpack(type, words[i],
               &a[lane / 4 + i % 2 * 8][(lane % 4 + i / 2 * 4) * elements_per_word(type)]);
}

/* Adds to a lane's share of 16 rows of the result. */
static void accumulate(emulated_type type, int lane, float (*a)[MOST_K], float (*b)[MOST_K], int n,
                       void *const rows[2], bool add) {
    int length = 8 * elements_per_word(type);
    for (int half = 0; half < 2; half++)
        for (int i = 0; i < n / 4; i++) {
            const float *row = a[lane / 4 + half * 8];
            const float *column = b[i / 2 * 8 + lane % 4 * 2 + i % 2];
            double sum = 0;
            for (int k = 0; k < length; k++) sum += (double)row[k] * column[k];
            unsigned *integer = (unsigned *)rows[half] + i;
            float *real = (float *)rows[half] + i;
            if (type >= EMULATED_i8)
                *integer = (add ? *integer : 0) + (unsigned)(int)sum;
            else
                *real = (float)(add ? *real + sum : sum);
        }
}

typedef struct warp_product {
    emulated_type type;
    unsigned *c;
    const unsigned *a, *b;
} warp_product;

static void multiply_in_warp(void *const *operands) {
    warp_product *const *lanes = (warp_product *const *)operands;
    emulated_type type = lanes[0]->type;
    float a[16][MOST_K] = {{0}}, b[8][MOST_K] = {{0}};
    for (int lane = 0; lane < WARP; lane++) {
        unpack_fragment(type, lane, lanes[lane]->a, a);
        for (int i = 0; i < 2; i++)
            unpack(type, lanes[lane]->b[i],
                   &b[lane / 4][(lane % 4 + i * 4) * elements_per_word(type)]);
    }
    for (int lane = 0; lane < WARP; lane++)
        accumulate(type, lane, a, b, 8, (void *[]){lanes[lane]->c, lanes[lane]->c + 2}, true);
}

void emulated_mma(emulated_type type, void *c, const unsigned *a, const unsigned *b) {
    warp_product mine = {type, c, a, b};
    meet(WARP, multiply_in_warp, &mine, "mma.sync");
}

typedef struct wide_product {
    double *rows[2];
    const double *a, *b;
} wide_product;

static void multiply_f64(void *const *operands) {
    wide_product *const *lanes = (wide_product *const *)operands;
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++)
            for (int k = 0; k < 8; k++) {
                const wide_product *row = lanes[lane / 4 * 4 + k % 4],
                                   *column = lanes[(lane % 4 * 2 + i % 2) * 4 + k % 4];
                double *sum = &lanes[lane]->rows[i / 2][i % 2];
                *sum = fma(row->a[k / 4 * 2 + i / 2], column->b[k / 4], *sum);
            }
}

void emulated_mma_f64(double *upper, double *lower, const double *a, const double *b) {
    meet(WARP, multiply_f64, &(wide_product){{upper, lower}, a, b}, "mma.sync");
}

/* A wgmma is carried out only at the wait for it, and holds its operands until then. */
typedef struct group_product {
    emulated_product threads[WARP_GROUP];
    int batch;
} group_product;

static struct warp_group {
    group_product *products;
    size_t count, capacity;
    int batches;
} warp_groups[MAX_THREADS / WARP_GROUP];

void reset_products(void) {
    for (int i = 0; i < MAX_THREADS / WARP_GROUP; i++) warp_groups[i].count = 0;
}

/* The shared byte of the element at `outer` (along M or N) and `k`. */
static int locate(uint64_t descriptor, bool mn_major, int size, int outer, int k) {
    int start = (int)(descriptor & 0x3fff) * 16;
    int leading = (int)(descriptor >> 16 & 0x3fff) * 16;
    int stride = (int)(descriptor >> 32 & 0x3fff) * 16;
    if (descriptor >> 62 == 0) emulated_fault("wgmma without a swizzle is not emulated");
    int row_bytes = 256 >> (descriptor >> 62), along = outer * size;
    int offset = mn_major ? along / row_bytes * leading + along % row_bytes + k / 8 * stride +
                                k % 8 * row_bytes
                          : outer / 8 * stride + outer % 8 * row_bytes + k * size;
    return swizzled(start + offset, row_bytes);
}

/* Takes or gives up the hold on an operand. In giving it up, it reads the values. */
static void visit_operand(const emulated_product *product, bool is_b, float (*values)[MOST_K]) {
    uint64_t descriptor = is_b ? product->b : product->a;
    bool mn_major = is_b ? product->b_mn_major : product->a_mn_major;
    int size = 4 / elements_per_word(product->type);
    if (mn_major && size != 2) emulated_fault("wgmma transposes only half types");
    for (int outer = 0; descriptor && outer < (is_b ? product->n : 64); outer++)
        for (int k = 0; k < 32 / size; k++) {
            int offset = locate(descriptor, mn_major, size, outer, k);
            if (offset % 16 == 0) hold_for_reading(offset, 16, values ? -1 : +1);
            if (!values) continue;
            unsigned bits = 0;
            memcpy(&bits, kiln_shared + offset, size);
            values[outer][k] = (float)emulated_widen(product->type, bits);
        }
}

static void start_product(void *const *operands) {
    struct warp_group *group = &warp_groups[threadIdx.x / WARP_GROUP];
    if (!KILN_RESERVE(group->products, group->capacity, group->count + 1))
        emulated_fault("no memory");
    group_product *added = &group->products[group->count++];
    added->batch = group->batches;
    for (int i = 0; i < WARP_GROUP; i++) {
        added->threads[i] = *(const emulated_product *)operands[i];
        if (added->threads[i].a != added->threads[0].a ||
            added->threads[i].b != added->threads[0].b)
            emulated_fault("the threads of a wgmma give different descriptors");
    }
    visit_operand(added->threads, false, NULL);
    visit_operand(added->threads, true, NULL);
}

static void finish_product(const emulated_product *threads) {
    float a[64][MOST_K] = {{0}}, b[MOST_N][MOST_K] = {{0}};
    visit_operand(threads, false, a);
    visit_operand(threads, true, b);
    for (int i = 0; i < WARP_GROUP && !threads->a; i++)
        unpack_fragment(threads->type, i % WARP, threads[i].fragment, &a[i / WARP * 16]);
    for (int i = 0; i < WARP_GROUP; i++)
        accumulate(threads->type, i % WARP, &a[i / WARP * 16], b, threads->n, threads[i].rows,
                   threads->add);
}

static void commit_products(void *const *operands) {
    (void)operands;
    warp_groups[threadIdx.x / WARP_GROUP].batches++;
}

static void finish_products(void *const *operands) {
    struct warp_group *group = &warp_groups[threadIdx.x / WARP_GROUP];
    int pending = *(const int *)operands[0];
    size_t done = 0;
    while (done < group->count && group->products[done].batch < group->batches - pending)
        finish_product(group->products[done++].threads);
    group->count -= done;
    memmove(group->products, group->products + done, group->count * sizeof *group->products);
}

void emulated_wgmma(const emulated_product *product) {
    meet(WARP_GROUP, start_product, (void *)product, "wgmma");
}

void emulated_wgmma_commit(void) { meet(WARP_GROUP, commit_products, NULL, "wgmma's commit"); }

void emulated_wgmma_wait(int pending) {
    meet(WARP_GROUP, finish_products, &pending, "wgmma's wait");
}

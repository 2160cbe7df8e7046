/* The preludes' fragments, swizzles, descriptors and boxes, against a plain loop. They run on a GPU
 * and on the emulator, which checks the emulator against the hardware. */
#include "harness.h"

#include <stdio.h>

enum { M = 64, N = 32, K = 64 };

typedef struct route {
    kiln_dtype type;
    int row_bytes;
    bool a_mn_major, b_mn_major, wgmma;
} route;

/* Small integers, so that every sum is exact. */
static int element(int seed, int outer, int k) {
    return (int)((unsigned)(seed + outer * 64 + k) * 2654435761u >> 20) % 7 - 3;
}

/* Only the first `depth` of K is in the array, and TMA must supply zeros after it. */
static kiln_tensor_map operand(route way, int seed, int outer, bool mn_major, int depth) {
    size_t size = kiln_dtype_size(way.type);
    char *data = kiln_test_allocate((size_t)outer * K, size);
    for (int i = 0; i < outer; i++)
        for (int k = 0; k < K; k++)
            kiln_bits_store(way.type, data + (mn_major ? k * outer + i : i * K + k) * size,
                            kiln_bits_from_double(way.type, element(seed, i, k)));
    return (kiln_tensor_map){.address = upload(data, (size_t)outer * K * size),
                             .dtype = way.type,
                             .rank = 2,
                             .sizes = {mn_major ? outer : depth, mn_major ? depth : outer},
                             .stride_bytes = {size, (mn_major ? outer : K) * size},
                             .box = {way.row_bytes / size, mn_major ? K : outer},
                             .swizzle_bytes = (int16_t)way.row_bytes,
                             .rounds_to_tf32 = way.type == KILN_F32};
}

static kiln_function *build_route(route way) {
    char defines[256];
    (void)snprintf(
        defines, sizeof defines,
        "#define TYPE %s\n#define SIZE %zu\n#define ROW_BYTES %d\n#define A_MN_MAJOR %d\n"
        "#define B_MN_MAJOR %d\n#define WGMMA %d\n",
        way.type == KILN_F32 ? "tf32" : kiln_dtype_short_name(way.type), kiln_dtype_size(way.type),
        way.row_bytes, way.a_mn_major, way.b_mn_major, way.wgmma);
    return build(defines, kiln_test_read_file("drivers/cuda/products.cu", NULL));
}

static void check_route(route way) {
    uint16_t c[M * N] = {0};
    int depth = way.wgmma ? K - 5 : K, width = way.a_mn_major ? M : N;
    kiln_launch launch = {.grid = {1, 1, 1},
                          .threads = {128, 1, 1},
                          .scratch_bytes = 48 << 10,
                          .maps = {operand(way, 0, M, way.a_mn_major, depth),
                                   operand(way, 9999, N, way.b_mn_major, depth),
                                   {.address = upload(c, sizeof c),
                                    .dtype = KILN_F16,
                                    .rank = 2,
                                    .sizes = {width, M * N / width},
                                    .stride_bytes = {sizeof *c, width * sizeof *c},
                                    .box = {width, M * N / width}}}};
    for (int i = 0; i < 3; i++) launch.words[i] = launch.maps[i].address;
    *(way.wgmma ? &launch.map_count : &launch.word_count) = 3;
    KILN_CHECK_OK(driver->launch(queue, build_route(way), &launch));
    download(c, launch.words[2], sizeof c);
    for (int i = 0; i < 2; i++) driver->free(queue, launch.words[i], 0);
    for (int m = 0; m < M; m++)
        for (int n = 0; n < N; n++) {
            int sum = 0;
            for (int k = 0; k < depth; k++) sum += element(0, m, k) * element(9999, n, k);
            double got = kiln_bits_to_double(KILN_F16, c[way.a_mn_major ? n * M + m : m * N + n]);
            if (got != sum)
                KILN_FAIL("rows of %d bytes, mn_major %d and %d: c[%d, %d] is %g, not %d",
                          way.row_bytes, way.a_mn_major, way.b_mn_major, m, n, got, sum);
        }
}

KILN_TEST(mma_multiplies_fragments_of_each_type) {
    open_gpu(KILN_MATRIX_MMA);
    check_route((route){KILN_F16, 128, false, false, false});
    check_route((route){KILN_BF16, 64, true, true, false});
    check_route((route){KILN_F32, 128, false, false, false});
}

KILN_TEST(wgmma_reads_k_major_boxes_in_each_swizzle) {
    open_gpu(KILN_MATRIX_WGMMA);
    check_route((route){KILN_F16, 128, false, false, true});
    check_route((route){KILN_BF16, 64, false, false, true});
    check_route((route){KILN_F16, 32, false, false, true});
    check_route((route){KILN_F32, 128, false, false, true});
}

KILN_TEST(wgmma_reads_transposed_boxes_in_each_swizzle) {
    open_gpu(KILN_MATRIX_WGMMA);
    check_route((route){KILN_F16, 128, true, true, true});
    check_route((route){KILN_BF16, 64, true, false, true});
    check_route((route){KILN_F16, 32, true, true, true});
    check_route((route){KILN_F16, 64, false, true, true});
}

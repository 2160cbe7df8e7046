/* What the emulated GPU does for a running kernel. device.h builds CUDA's names on it. Shared
 * memory is named by byte offsets. A misuse stops the launch with a message. */
#ifndef KILN_EMULATOR_HARDWARE_H
#define KILN_EMULATOR_HARDWARE_H

typedef struct emulated_vector {
    unsigned x, y, z;
} emulated_vector;

typedef enum emulated_type {
    EMULATED_f16,
    EMULATED_bf16,
    EMULATED_tf32,
    EMULATED_f8e4m3,
    EMULATED_f8e5m2,
    EMULATED_i8,
    EMULATED_u8
} emulated_type;

extern emulated_vector threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char kiln_shared[];

void emulated_fault(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
/* Every load and store that a kernel makes is announced here first. */
void emulated_access(const void *address, unsigned long bytes, int writes);

/* A count of 0 means every thread that has not exited. */
void emulated_barrier(int number, int threads, int waits);
/* Lets other threads run, so that one can spin on what another will write. */
void emulated_pause(void);
unsigned emulated_shuffle(unsigned value, int source_lane);
unsigned emulated_match(int index, int live);

double emulated_widen(emulated_type type, unsigned bits);
unsigned emulated_narrow(emulated_type type, double value);

void emulated_copy(int to, const void *from, int bytes, int live);
void emulated_copy_commit(void);
void emulated_copy_wait(int pending);

void emulated_move_matrices(int row, unsigned *words, int transposed, int stores);
/* Sums are floats, or for integer operands ints. */
void emulated_mma(emulated_type type, void *c, const unsigned *a, const unsigned *b);
void emulated_mma_f64(double *upper, double *lower, const double *a, const double *b);

void emulated_fence_async(void);
void emulated_mbarrier_init(int barrier, int arrivals);
void emulated_mbarrier_arrive(int barrier, int bytes);
void emulated_mbarrier_wait(int barrier, int parity);
/* With taps, the map is of an image. */
void emulated_box_load(int to, const void *map, const int *coordinates, int rank, const int *taps,
                       int barrier);
void emulated_box_store(int from, const void *map, const int *coordinates, int rank);
void emulated_box_stores_wait(int kept); /* each store counts as a group */

typedef struct emulated_product {
    int n;
    emulated_type type;
    int a_mn_major, b_mn_major, add;
    void *rows[2];
    unsigned long long a, b; /* descriptors; `a` is 0 where there is a fragment */
    unsigned fragment[4];
} emulated_product;

void emulated_wgmma(const emulated_product *product);
void emulated_wgmma_commit(void);
void emulated_wgmma_wait(int pending);

#endif

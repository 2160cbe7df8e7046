/* One launch as a driver sees it: the calling convention between lowerings and drivers.
 *
 * A CPU kernel is a kiln_cpu_entry. A GPU kernel takes each word as a parameter of its own type,
 * then each tensor map by value. The entry point of both is named KILN_ENTRY_NAME. */
#ifndef KILN_BASE_LAUNCH_H
#define KILN_BASE_LAUNCH_H

#include "base/dtype.h"

#define KILN_ENTRY_NAME "kiln_main"

enum {
    KILN_MAX_PARAMS = 128,
    KILN_MAX_WORDS = KILN_MAX_PARAMS + 32, /* a lowering may add parameters of its own */
    KILN_MAX_CONSTANTS = 128,
    KILN_MAX_TENSOR_MAPS = 12,
    KILN_TENSOR_MAP_RANK = 5
};

/* Runs instances `first` up to `end` of the grid, numbered with grid axis 0 fastest. `scratch` is
 * private to the thread and aligned to 64 bytes. Its contents are undefined unless `resumes` is
 * set. Then an earlier call of the same launch left packed operands in it, which can be reused.
 * A long loop calls `should_stop` now and then, unless that is NULL, and returns if it says so. */
typedef void (*kiln_cpu_entry)(const uint64_t *words, const int64_t grid[3], int64_t first,
                               int64_t end, void *scratch, bool resumes, bool (*should_stop)(void));

/* A TMA descriptor: a strided array, and the box that one copy moves. Axis 0 is contiguous. */
typedef struct kiln_tensor_map {
    uint64_t address;
    kiln_dtype dtype;
    int rank;
    uint64_t sizes[KILN_TENSOR_MAP_RANK], stride_bytes[KILN_TENSOR_MAP_RANK];
    uint32_t box[KILN_TENSOR_MAP_RANK];
    int16_t swizzle_bytes;
    int16_t rounds_to_tf32; /* not a bool, so that there is no padding and maps compare as bytes */
    /* If `steps` is not 0, the axes are channel, width, height and image, and a box is box[1]
     * pixels (im2col). They are `steps` apart, from `lower` to the last one plus `upper`. */
    int32_t steps[2], lower[2], upper[2];
} kiln_tensor_map;

/* The kind of a launch's argument word. A scalar's kind is its size in bytes. */
typedef enum kiln_word_kind {
    KILN_WORD_LARGEST_SCALAR = 8,
    KILN_WORD_BUFFER,
    KILN_WORD_WRITTEN, /* a buffer that the kernel may store to */
    KILN_WORD_IMAGE    /* a buffer that it reads as rows of KILN_IMAGE_WIDTH texels of 16 bytes */
} kiln_word_kind;

enum { KILN_IMAGE_WIDTH = 2048 };

typedef struct kiln_specialization {
    uint32_t id, bytes;
    kiln_bits bits;
} kiln_specialization;

/* What a driver needs to know of a kernel, beyond its binary. {0} suits a CPU's. */
typedef struct kiln_prototype {
    const char *entry; /* NULL for Kiln's own kernels */
    int word_count;
    uint8_t kinds[KILN_MAX_WORDS];
    int threads[3];
    int subgroup_size;    /* that the kernel relies on, or 0 */
    bool takes_addresses; /* on Vulkan, its buffers are not bound, but passed as 8-byte scalars */
    const uint32_t *bindings; /* of each buffer, or NULL if they count from 0 */
    const char *macros;       /* on OpenCL: -D options, or NULL */
    const kiln_specialization *constants;
    int constant_count;
    char symbol[64]; /* if not empty, the name under which tools show Kiln's own kernel */
} kiln_prototype;

static inline const char *kiln_prototype_entry(const kiln_prototype *prototype) {
    return prototype->entry     ? prototype->entry
           : *prototype->symbol ? prototype->symbol
                                : KILN_ENTRY_NAME;
}

static inline int kiln_prototype_threads(const kiln_prototype *prototype) {
    return prototype->threads[0] * prototype->threads[1] * prototype->threads[2];
}

/* The push-constant bytes that a word takes on Vulkan; 0 for a buffer bound by a descriptor. */
static inline int kiln_pushed_bytes(const kiln_prototype *prototype, int word) {
    return prototype->kinds[word] <= KILN_WORD_LARGEST_SCALAR ? prototype->kinds[word]
                                                              : 8 * prototype->takes_addresses;
}

typedef struct kiln_launch {
    uint64_t words[KILN_MAX_WORDS]; /* device addresses, and the bits of scalars */
    size_t sizes[KILN_MAX_PARAMS];  /* in bytes, of the words that are buffers */
    int word_count;
    int64_t grid[3];      /* instances on a CPU, work groups on a GPU */
    int threads[3];       /* per work group */
    size_t scratch_bytes; /* per thread on a CPU, shared memory on a GPU */
    kiln_tensor_map maps[KILN_MAX_TENSOR_MAPS];
    int map_count;
    uint64_t stream; /* another library's, or 0 for the device's own queue */
    bool is_serial;  /* too little work to be worth waking other CPU threads */
    /* A CPU thread polls for an interrupt after this many instances. 0 if the launch may not stop.
     */
    int64_t instances_per_poll;
} kiln_launch;

#endif

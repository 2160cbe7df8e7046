/* One launch in one file, which two processes map: this header, then the buffers. */
#ifndef KILN_TESTS_CODEGEN_CPU_IMAGE_H
#define KILN_TESTS_CODEGEN_CPU_IMAGE_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { IMAGE_PARAMS = 10, IMAGE_PAGE = 1 << 16 };

typedef struct launch_image {
    int64_t grid[3];
    uint64_t words[IMAGE_PARAMS];  /* a scalar, or where a buffer starts in the file */
    uint64_t guards[IMAGE_PARAMS]; /* where it ends, at a page that is left unused; or 0 */
    uint64_t scratch_bytes;
} launch_image;

typedef void (*image_entry)(const uint64_t *, const int64_t *, int64_t, int64_t, void *, _Bool,
                            _Bool (*)(void));

/* Runs the grid in three calls. Scratch memory is zeros for one, NaNs for the next, and resumed for
 * the last. */
static inline int run_image(launch_image *image, image_entry entry) {
    uint64_t words[IMAGE_PARAMS];
    for (int i = 0; i < IMAGE_PARAMS; i++) {
        words[i] = image->words[i] + (image->guards[i] ? (uintptr_t)image : 0);
        if (image->guards[i] && mprotect((char *)image + image->guards[i], IMAGE_PAGE, PROT_NONE))
            return 1;
    }
    size_t bytes = (image->scratch_bytes / IMAGE_PAGE + 1) * IMAGE_PAGE;
    char *pages =
        mmap(NULL, bytes + IMAGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + bytes, IMAGE_PAGE, PROT_NONE)) return 1;
    int64_t count = image->grid[0] * image->grid[1] * image->grid[2];
    int64_t bounds[] = {0, count / 4, count / 2, count};
    for (int call = 0; call < 3; call++) {
        if (call == 1) memset(pages, 0xff, bytes);
        entry(words, image->grid, bounds[call], bounds[call + 1],
              pages + bytes - image->scratch_bytes, call == 2, NULL);
    }
    return munmap(pages, bytes + IMAGE_PAGE);
}

#endif

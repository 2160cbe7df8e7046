/* A kernel in the tile language, and the variants of it that have been built. */
#ifndef KILN_KERNEL_KERNEL_H
#define KILN_KERNEL_KERNEL_H

#include "lang/lang.h"
#include "runtime/executable.h"

enum { KILN_MOST_CONFIGURATIONS = 4096 };
/* GPU kernels are specialised on whether an integer argument is a multiple of this. */
enum { KILN_USUAL_MULTIPLE = 8 };

struct kiln_kernel {
    kiln_lang_summary summary; /* its arena owns the fields below too */
    kiln_lang_text text;
    int *tunable_of_define; /* or -1 */
    kiln_hash hash;         /* of the source and the defines */
    size_t configuration_count;
    struct kiln_built_variant *_Atomic built;
};

typedef struct kiln_built_variant {
    kiln_hash key;
    kiln_executable *executable; /* a reference; NULL if it is too large for the device */
    struct kiln_built_variant *next;
} kiln_built_variant;

/* Sets the tunables to one of their combinations. In number 0, each has its first value. */
void kiln_kernel_configure(const kiln_kernel *kernel, size_t configuration,
                           kiln_lang_variant *variant);
kiln_ir *kiln_kernel_build(const kiln_kernel *kernel, const kiln_lang_variant *variant);

#endif

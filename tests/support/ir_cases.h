/* Holds the lowerings to the interpreter: on a CPU for each instruction set and compiler, with
 * every buffer ending at an unmapped page, and on the GPU if there is one. */
#ifndef KILN_TESTS_IR_CASES_H
#define KILN_TESTS_IR_CASES_H

#include "support/check.h"

enum { KILN_CASE_PARAMS = 10, KILN_CASE_LAUNCHES = 6 };

typedef struct kiln_case_launch {
    int64_t grid[3];                   /* 0 stands for 1 */
    int64_t numbers[KILN_CASE_PARAMS]; /* each buffer's elements, and each scalar's value */
} kiln_case_launch;

typedef struct kiln_ir_case {
    const char *ir;
    kiln_case_launch launches[KILN_CASE_LAUNCHES]; /* up to the first whose first number is 0 */
    /* Buffers hold small whole numbers, whose sums are exact in any order, unless this is set. Then
     * they hold every kind of value, and the sign of a zero is checked too. */
    bool wild;
    int ulps;           /* by which a float may differ */
    bool is_sequential; /* its results depend on the order of lanes, which a GPU does not keep */
} kiln_ir_case;

/* The variants, as bits of a set. */
enum {
    KILN_ON_HOST = 1,
    KILN_ON_AVX2 = 2,
    KILN_ON_GENERIC = 4,
    KILN_ON_NEON = 8,
    KILN_ON_CLANG = 16,
    KILN_ON_ALL = 31,
    KILN_ON_AMX_MODEL = 32 /* the host's AVX-512, with AMX in plain C */
};

/* Whatever `variants` says, KILN_TEST_VARIANTS=all runs them all, and a device's name runs
 * none, and uses that device as the GPU. */
void kiln_check_ir_case(const kiln_ir_case *test, unsigned variants);
const char *kiln_case_device(void);
/* As sprintf(), in memory that lasts until the test ends. */
const char *kiln_test_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif

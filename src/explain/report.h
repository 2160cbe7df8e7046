/* What the text and the page of a report are made from. */
#ifndef KILN_EXPLAIN_REPORT_H
#define KILN_EXPLAIN_REPORT_H

#include <kiln/explain.h>

#include "runtime/observe.h"

/* The launches that are the same code, doing the same work. */
typedef struct kiln_ranked_kernel {
    const kiln_kernel_record *record; /* of the first */
    const kiln_launch_detail *detail;
    size_t launch_count;
    double seconds; /* of them all */
    size_t roof;
} kiln_ranked_kernel;

/* A device's peaks, for one type of arithmetic. */
typedef struct kiln_roof {
    kiln_device *device;
    kiln_dtype dtype;
    kiln_precision precision;
    double flops, bandwidth;
} kiln_roof;

struct kiln_report {
    char *title;
    kiln_profile *profile;
    kiln_ranked_kernel *kernels; /* the slowest first */
    kiln_roof *roofs;
    size_t kernel_count, roof_count;
    double seconds;
};

bool kiln_is_launch_of(const kiln_report *report, const kiln_ranked_kernel *kernel, size_t launch);
/* How near it comes to its roof: 1 if it is on it. */
double kiln_roof_share(const kiln_report *report, const kiln_ranked_kernel *kernel);
const char *kiln_roof_arithmetic(const kiln_roof *roof);
/* Takes over the text, and gives its characters, or NULL if it has failed. */
char *kiln_report_take(kiln_text *text);

#endif

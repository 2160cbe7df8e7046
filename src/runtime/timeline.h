/* The timeline that $KILN_TRACE names, in the Trace Event format that Perfetto opens. */
#ifndef KILN_RUNTIME_TIMELINE_H
#define KILN_RUNTIME_TIMELINE_H

#include <kiln/core.h>

typedef struct kiln_span {
    const char *category, *name;
    const char *device;    /* NULL for the host's own work */
    double start, seconds; /* the start is by kiln_seconds() */
    uint64_t flops, bytes;
    const char *origin; /* of a kernel, or NULL */
} kiln_span;

bool kiln_timeline_enabled(void);
/* Does nothing unless it is enabled. */
void kiln_timeline_add(const kiln_span *span);

#endif

/* The host's clock. */
#include <kiln/device.h>

#include <time.h>

double kiln_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

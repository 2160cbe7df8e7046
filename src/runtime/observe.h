/* The observers of launches: KILN_DEBUG, the timeline, and profiles. */
#ifndef KILN_RUNTIME_OBSERVE_H
#define KILN_RUNTIME_OBSERVE_H

#include <kiln/profile.h>

#include "runtime/executable.h"

#include <pthread.h>

/* What kiln_explain() needs of a launch, beyond its record. */
typedef struct kiln_launch_detail {
    kiln_executable *executable;
    const uint64_t *addresses; /* one for each parameter, of which only buffers matter */
    kiln_note note;
} kiln_launch_detail;

struct kiln_profile {
    pthread_t thread;
    bool keeps_details; /* and a reference to each executable */
    kiln_kernel_record *records;
    kiln_launch_detail *details;
    size_t count, capacity, detail_capacity;
    kiln_arena copies; /* of names and addresses, since a profile may outlive its kernels */
    kiln_profile *next;
};

/* $KILN_DEBUG, or 0. */
int kiln_debug_level(void);

/* Whether launches must be timed one by one, and reported. */
bool kiln_launches_observed(void);
/* `start` is by kiln_seconds(). */
kiln_status kiln_report_launch(const kiln_kernel_record *record, const kiln_launch_detail *detail,
                               double start);

#endif

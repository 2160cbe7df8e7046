/* Ordering a program's steps so that its devices work at the same time. */
#ifndef KILN_SCHEDULE_OVERLAP_H
#define KILN_SCHEDULE_OVERLAP_H

#include "runtime/program.h"

/* Steps that share a slot which one of them writes keep their order. */
kiln_status kiln_overlap_devices(kiln_program *program);

#endif

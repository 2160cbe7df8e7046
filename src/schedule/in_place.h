/* Writing a slot in place, instead of a copy of it, when nothing needs its old contents. */
#ifndef KILN_SCHEDULE_IN_PLACE_H
#define KILN_SCHEDULE_IN_PLACE_H

#include "runtime/program.h"

/* For a program that is not finished. `spare` says of each input whether it may be overwritten. If
 * a failed run must be `repeatable`, that is left to the last step, after which nothing can fail.
 */
kiln_status kiln_write_in_place(kiln_program *program, const bool *spare, bool repeatable);

#endif

/* A capture's program, for memory that the caller has chosen. */
#ifndef KILN_EXECUTE_IN_PLACE_H
#define KILN_EXECUTE_IN_PLACE_H

#include "execute/capture.h"

/* A new program with the same inputs. It leaves each written input's value in that input, and has
 * an output of its own for each of the capture's. Input i is output `output_count + i`, if it is
 * written without being read. */
kiln_program *kiln_program_in_place(const kiln_capture *capture);

#endif

/* The work that cannot stay lazy. */
#ifndef KILN_EXECUTE_SETTLE_H
#define KILN_EXECUTE_SETTLE_H

#include "graph/tensor.h"

/* For each result of a public operation. If it was made from memory that another library can write,
 * it stops depending on that. Lazy work that hoards memory is computed too, whoever made it. */
kiln_status kiln_settle(kiln_tensor *result);

#endif

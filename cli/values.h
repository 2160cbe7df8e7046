/* Tensor elements on the host, decoded here so that checking them needs no kernel. */
#ifndef KILN_CLI_VALUES_H
#define KILN_CLI_VALUES_H

#include <kiln/kiln.h>

/* The bits of a float type's significand, with the implicit one. */
int cli_significand_bits(kiln_dtype dtype);

/* Element `position` of an array of `dtype`. */
double cli_element(kiln_dtype dtype, const void *data, size_t position);
/* For float types. `value` must be zero, or a normal number that the type holds exactly. */
void cli_set_element(kiln_dtype dtype, void *data, size_t position, double value);

/* Computes the tensor and returns its row-major elements, for free(). NULL on failure. */
void *cli_read(kiln_tensor *tensor);
double *cli_read_doubles(kiln_tensor *tensor);

#endif

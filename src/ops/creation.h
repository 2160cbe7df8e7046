/* What the functions that make tensors share. */
#ifndef KILN_OPS_CREATION_H
#define KILN_OPS_CREATION_H

#include <kiln/creation.h>
#include <kiln/quantization.h>

#include "ops/promotion.h"

/* Checks all three, after replacing a type of KILN_AUTO with `usual`. */
kiln_status kiln_check_new_tensor(const char *operation, const kiln_device *device,
                                  kiln_dtype *dtype, kiln_dtype usual, const kiln_shape *shape);

/* kiln_from_source(), for a data type. */
kiln_tensor *kiln_from_chunks(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape,
                              kiln_byte_source source, void *context);

/* A matrix of bools: `(column - row) op diagonal`. */
kiln_tensor *kiln_diagonal_mask(kiln_device *device, int64_t rows, int64_t columns, kiln_op op,
                                int64_t diagonal);

#endif

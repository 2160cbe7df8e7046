/* The constants of FFTs. Recent ones are kept on their devices, since making one costs more than a
 * transform. Each is a complex vector of type `dtype`. */
#ifndef KILN_OPS_FFT_TABLES_H
#define KILN_OPS_FFT_TABLES_H

#include "graph/fft.h"

/* Makes a tensor that rests on nothing but its arguments. */
typedef kiln_tensor *kiln_table_maker(kiln_device *device, kiln_dtype dtype, const void *key);

/* What `make` gives for this key, computed. For a mesh it is on the first device. */
kiln_tensor *kiln_fft_table(kiln_table_maker *make, kiln_device *device, kiln_dtype dtype,
                            const void *key, size_t key_bytes);

/* The key of the first is a kiln_fft_plan. That of the second is an int64 n, and it gives exp(-pi i
 * k^2 / n) for each k below that. */
kiln_table_maker kiln_make_twiddles, kiln_make_chirp;
/* (1 - i exp(-pi i k / n)) / 2 for k from 0 to n, where the key is n as an int64_t. */
kiln_table_maker kiln_make_untangler;

#endif

/* Quantised tensors: weights that are stored in a few bits each, in blocks along the last axis.
 *
 * Such a tensor has the type float32, and works in every operation. Kernels decode it as they read
 * it, and realizing it leaves it packed. So do views, kiln_to(), kiln_concat() of rows in one
 * format, and kiln_take() with as many indices as there are rows. kiln_astype() gives an ordinary
 * tensor, and a write turns it into one.
 *
 * A product that sums over the last axis of a quantised tensor may round its other operand to int8
 * in each block, or both operands to 16-bit floats. Use kiln_astype() first for an exact one. */
#ifndef KILN_QUANTIZATION_H
#define KILN_QUANTIZATION_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* A block format of GGUF. */
typedef struct kiln_quantization {
    const char *name; /* such as "q4_k" */
    int gguf_type;
    int block_size, block_bytes; /* the weights of one block, and what they take in a file */
} kiln_quantization;

/* The formats in turn, from position 0. NULL after the last. */
KILN_API const kiln_quantization *kiln_quantization_at(size_t position);

/* The name of the tensor's format, or NULL, with no error, if it is not quantised. A tensor from
 * kiln_from_groups() has "uint2", "uint4" or "uint8". */
KILN_API const char *kiln_tensor_quantization(const kiln_tensor *tensor);

/* Rounds float weights to "q8_0", "q4_0" or "q4_k", in any case of letters, on the same device. It
 * runs at once, on the host's threads. KILN_E_SHAPE unless the last axis is a multiple of the
 * block size; KILN_E_OVERFLOW if a weight is not finite, or is too large for the format. */
KILN_API kiln_tensor *kiln_quantize(kiln_tensor *weights, const char *format);

/* Copies blocks that are laid out as in a GGUF file, row by row. `shape` counts weights. */
KILN_API kiln_tensor *kiln_from_blocks(kiln_device *device, const char *format, kiln_shape shape,
                                       const void *data, size_t bytes);

/* Gives the address of a range of a tensor's bytes, valid until its next call. On failure it calls
 * kiln_fail() and returns NULL. */
typedef const void *(*kiln_byte_source)(void *context, size_t offset, size_t bytes);
/* kiln_from_blocks(), or kiln_from_data() if `type` names a data type, for data that should never
 * be in memory all at once. It is asked for in order, a few megabytes at a time. */
KILN_API kiln_tensor *kiln_from_source(kiln_device *device, const char *type, kiln_shape shape,
                                       kiln_byte_source source, void *context);

/* Weights as ONNX's MatMulNBits holds them: (code - zero point) * scale. Each row is cut into
 * groups, and its last group is padded. Codes and zero points fill a byte from its low bits up,
 * and each row of either starts a new byte. */
typedef struct kiln_groups {
    int bits;                                         /* of a code and of a zero point: 2, 4 or 8 */
    int group_size;                                   /* a power of two from 16 to 256 */
    const void *codes;                                /* [rows][groups][group_size] */
    const void *scales;                               /* [rows][groups] */
    kiln_dtype scale_type;                            /* KILN_F32, KILN_F16 or KILN_BF16 */
    const void *zero_points;                          /* [rows][groups], or NULL for 2^(bits - 1) */
    size_t code_bytes, scale_bytes, zero_point_bytes; /* which must be exact */
} kiln_groups;

/* Copies them. `shape` counts weights, and its last axis may have any size. */
KILN_API kiln_tensor *kiln_from_groups(kiln_device *device, kiln_shape shape,
                                       const kiln_groups *groups);

KILN_END_DECLARATIONS

#endif

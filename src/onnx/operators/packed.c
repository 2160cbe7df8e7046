/* MatMulNBits and its kin. Weights that are constants in a form that Kiln's quantised tensors have
 * are converted once. Any others are decoded by ordinary operations as they are read. */
#include "onnx/operators/packed.h"

#include "onnx/operators/integers.h"

#include <stdlib.h>

enum { CODES, SCALES, ZEROS, PARTS };

/* A step's constant inputs, as bytes. */
typedef struct blocks {
    const onnx_constant *constants[PARTS];
    void *bytes[PARTS];
    size_t positions[PARTS];
} blocks;

static int64_t setting(const onnx_step *step, const char *name, int64_t otherwise) {
    const onnx_attribute *found = kiln_onnx_find_attribute(step->proto, name);
    return found ? found->i : otherwise;
}

static bool is_given(const onnx_step *step, size_t position) {
    return position < step->proto->n_input && step->inputs[position] != ONNX_ABSENT;
}

/* False unless they are all constants that no call can replace, in a form that can be packed. */
static bool find_blocks(const kiln_model *model, const onnx_step *step, size_t first, int64_t bits,
                        blocks *self) {
    *self = (blocks){0};
    for (size_t i = 0; i < PARTS; i++) {
        if (!is_given(step, self->positions[i] = first + i)) continue;
        const onnx_definition *value = &model->values[step->inputs[first + i]];
        if (!value->constant.shape || value->is_input) return false;
        self->constants[i] = &value->constant;
    }
    int64_t size = setting(step, "block_size", 0);
    kiln_dtype scales = self->constants[SCALES]->dtype;
    return (bits == 2 || bits == 4 || bits == 8) && size >= 16 && size <= 256 &&
           !(size & (size - 1)) && scales >= KILN_F16 && scales <= KILN_F32 &&
           !self->constants[SCALES]->narrow && model->floats != KILN_F64 &&
           self->constants[CODES]->tensor &&
           (!self->constants[ZEROS] ||
            self->constants[ZEROS]->dtype == self->constants[CODES]->dtype);
}

static kiln_status read_blocks(blocks *self) {
    for (int i = 0; i < PARTS; i++) {
        const onnx_constant *part = self->constants[i];
        if (part && !(self->bytes[i] = part->tensor
                                           ? kiln_onnx_elements(part->tensor)
                                           : kiln_duplicate(part->bytes, kiln_onnx_bytes(part), 1)))
            return kiln_earlier_failure();
    }
    return KILN_OK;
}

/* Takes `weights`, or the error of their absence, and frees the bytes. The step's inputs go. */
static kiln_status replace_blocks(kiln_model *model, onnx_step *step, blocks *self,
                                  kiln_tensor *weights) {
    for (int i = 0; i < PARTS; i++) free(self->bytes[i]);
    if (!weights) return kiln_earlier_failure();
    kiln_shape shape = kiln_tensor_shape(weights);
    onnx_constant *own = &model->values[step->own].constant;
    *own = (onnx_constant){.tensor = kiln_retain(weights),
                           .dtype = KILN_F32,
                           .shape = kiln_duplicate(&shape, 1, sizeof shape),
                           .scale_type = self->constants[SCALES]->dtype,
                           .has_zero_points = self->constants[ZEROS]};
    for (int i = 0; i < PARTS; i++)
        if (self->constants[i]) kiln_onnx_drop_input(model, step, self->positions[i]);
    return own->shape ? kiln_realize(weights) : KILN_E_NOMEM;
}

static kiln_status pack_matmul(kiln_model *model, onnx_step *step) {
    enum { GROUP_INDICES = 4 };
    blocks self;
    int64_t bits = setting(step, "bits", 4);
    if (!find_blocks(model, step, 1, bits, &self) || self.constants[CODES]->dtype != KILN_U8 ||
        is_given(step, GROUP_INDICES) || setting(step, "weight_prepacked", 0))
        return KILN_OK;
    kiln_tensor *weights = NULL;
    if (read_blocks(&self) == KILN_OK)
        weights = kiln_from_groups(
            model->device, KILN_SHAPE(setting(step, "N", 0), setting(step, "K", 0)),
            &(kiln_groups){(int)bits, (int)setting(step, "block_size", 0), self.bytes[CODES],
                           self.bytes[SCALES], self.constants[SCALES]->dtype, self.bytes[ZEROS],
                           kiln_onnx_bytes(self.constants[CODES]),
                           kiln_onnx_bytes(self.constants[SCALES]),
                           self.constants[ZEROS] ? kiln_onnx_bytes(self.constants[ZEROS]) : 0});
    return replace_blocks(model, step, &self, weights);
}

/* A matrix with an element in each byte, or with none for all zeros, as rows of `width` unsigned
 * codes of `bits` bits. Its columns become the rows if it `transposes`. */
static unsigned char *packed_rows(const onnx_constant *like, const unsigned char *elements,
                                  bool is_signed, bool transposes, int bits, int64_t width,
                                  size_t *bytes) {
    int64_t rows = like->shape->dims[transposes], columns = like->shape->dims[!transposes],
            row_bytes = kiln_divide_up(width * bits, 8);
    unsigned char *packed = kiln_allocate(*bytes = (size_t)(rows * row_bytes), 1);
    unsigned offset = is_signed ? 1u << (bits - 1) : 0;
    for (int64_t row = 0; row < rows && packed; row++)
        for (int64_t k = 0; k < columns; k++) {
            unsigned code =
                elements ? elements[transposes ? k * rows + row : row * columns + k] : 0;
            packed[row * row_bytes + k * bits / 8] |= ((code + offset) & ((1u << bits) - 1))
                                                      << k * bits % 8;
        }
    return packed;
}

static kiln_tensor *groups_of_matrix(const kiln_model *model, const blocks *self, int bits,
                                     int64_t size, bool transposes) {
    const onnx_constant *codes = self->constants[CODES], *scales = self->constants[SCALES];
    int64_t groups = scales->shape->dims[!transposes];
    bool is_signed = codes->dtype == KILN_I8;
    kiln_groups all = {bits, (int)size, .scale_type = scales->dtype,
                       .scale_bytes = kiln_onnx_bytes(scales)};
    void *parts[] = {
        packed_rows(codes, self->bytes[CODES], is_signed, transposes, bits, groups * size,
                    &all.code_bytes),
        kiln_onnx_elements(kiln_swap_axes(kiln_from_data(model->host, scales->dtype, *scales->shape,
                                                         self->bytes[SCALES], all.scale_bytes),
                                          0, transposes)),
        packed_rows(scales, self->bytes[ZEROS], is_signed, transposes, bits, groups,
                    &all.zero_point_bytes)};
    all.codes = parts[CODES], all.scales = parts[SCALES], all.zero_points = parts[ZEROS];
    kiln_shape shape = KILN_SHAPE(codes->shape->dims[transposes], codes->shape->dims[!transposes]);
    kiln_tensor *weights = all.codes && all.scales && all.zero_points
                               ? kiln_from_groups(model->device, shape, &all)
                               : NULL;
    for (int i = 0; i < PARTS; i++) free(parts[i]);
    return weights;
}

static bool has_blocks_down_columns(const onnx_step *step) {
    return setting(step, "axis", 1) == 0 || setting(step, "axis", 1) == -2;
}

kiln_status kiln_onnx_pack_dequantized(kiln_model *model, onnx_step *step) {
    const onnx_constant *codes = &model->values[step->inputs[0]].constant;
    int bits = codes->narrow ? codes->narrow->bits : 8;
    int64_t axis = setting(step, "axis", 1), size = setting(step, "block_size", 0);
    bool transposes = has_blocks_down_columns(step);
    blocks self;
    if (!find_blocks(model, step, 0, bits, &self) ||
        (codes->dtype != KILN_I8 && codes->dtype != KILN_U8) || codes->shape->rank != 2 ||
        axis < -2 || axis > 1 || setting(step, "output_dtype", 0))
        return KILN_OK;
    kiln_shape wanted = *codes->shape;
    wanted.dims[!transposes] = kiln_divide_up(wanted.dims[!transposes], size);
    for (int i = SCALES; i < PARTS; i++)
        if (self.constants[i] && !kiln_shape_equal(self.constants[i]->shape, &wanted))
            return KILN_OK;
    return replace_blocks(model, step, &self,
                          read_blocks(&self) == KILN_OK
                              ? groups_of_matrix(model, &self, bits, size, transposes)
                              : NULL);
}

/* The cast keeps a product with it exact, as the standard has it. */
kiln_tensor *kiln_onnx_blocks_as_matrix(onnx_node *node, kiln_tensor *packed) {
    kiln_dtype dtype = node->run->model->values[node->step->own].constant.scale_type;
    return kiln_swap_axes(kiln_astype(packed, dtype), 0, has_blocks_down_columns(node->step));
}

/* The codes of `bits` bits in each byte of the last axis, from the lowest. */
static kiln_tensor *unpacked(const onnx_node *node, kiln_tensor *bytes, int64_t bits) {
    int rank = kiln_tensor_shape(bytes).rank;
    if (bits == 8 || !rank) return bytes;
    kiln_tensor *codes =
        kiln_bitwise_and(kiln_shift_right(kiln_unsqueeze(bytes, -1),
                                          kiln_arange_int(node->device, KILN_U8, 0, 8, bits)),
                         kiln_scalar_int((1 << bits) - 1));
    return codes ? kiln_onnx_merge_axes(codes, rank - 1) : NULL;
}

static int64_t bits_of(onnx_node *node) {
    int64_t bits = kiln_onnx_integer(node, "bits", 4);
    if (bits == 2 || bits == 4 || bits == 8) return bits;
    (void)ONNX_FAIL(node, KILN_E_UNAVAILABLE, "its codes must have 2, 4 or 8 bits");
    return 8;
}

static kiln_tensor *middle_code(onnx_node *node, int64_t bits) {
    return kiln_onnx_required(node,
                              kiln_full(node->device, KILN_U8, KILN_SCALAR_SHAPE, 1 << (bits - 1)));
}

/* [N, K] */
static kiln_tensor *decoded_weights(onnx_node *node) {
    enum { GROUP_INDICES = 4 };
    int64_t bits = bits_of(node), rows = kiln_onnx_bounded(node, "N", 0, 1, INT32_MAX),
            columns = kiln_onnx_bounded(node, "K", 0, 1, INT32_MAX),
            size = kiln_onnx_bounded(node, "block_size", 0, 1, INT32_MAX);
    if (kiln_onnx_integer(node, "weight_prepacked", 0))
        return ONNX_FAIL(node, KILN_E_UNAVAILABLE,
                         "its weights were packed for another runtime's kernels");
    kiln_tensor *parts[PARTS];
    for (size_t i = 0; i < PARTS; i++) {
        parts[i] = middle_code(node, bits);
        if (i == ZEROS && !kiln_onnx_has_input(node, 1 + i)) continue;
        kiln_tensor *x = kiln_reshape(kiln_onnx_input(node, 1 + i), KILN_SHAPE(rows, -1));
        if (kiln_tensor_dtype(x) == KILN_U8) x = unpacked(node, x, bits);
        if (i != CODES)
            x = kiln_onnx_has_input(node, GROUP_INDICES)
                    ? kiln_take(x, kiln_onnx_input(node, GROUP_INDICES), 1)
                    : kiln_repeat(x, size, 1);
        parts[i] = kiln_onnx_required(node, kiln_slice(x, 1, 0, columns, 1));
    }
    return kiln_onnx_dequantize((onnx_quantized){parts[CODES], parts[SCALES], parts[ZEROS]});
}

/* Only an accuracy level of 4 allows the input to be rounded to int8. */
static kiln_tensor *matmul_n_bits(onnx_node *node) {
    enum { BIAS = 5, INT8_LEVEL = 4 };
    kiln_tensor *weights = kiln_onnx_own(node), *x = kiln_onnx_input(node, 0);
    if (!weights)
        weights = kiln_onnx_like_input(node, 0, decoded_weights(node));
    else if (kiln_onnx_integer(node, "accuracy_level", 0) != INT8_LEVEL)
        weights = kiln_onnx_like_input(node, 0, weights);
    return kiln_onnx_like_input(
        node, 0,
        kiln_add(kiln_matmul(x, kiln_swap_axes(weights, 0, 1)), kiln_onnx_input_or(node, BIAS, 0)));
}

/* The four-bit floats of bitsandbytes, with the first of a byte in its high half. */
static kiln_tensor *matmul_bnb4(onnx_node *node) {
    enum { FP4, NF4, CODE_COUNT = 16 };
    static const float tables[][CODE_COUNT] = {
        [FP4] = {0, 1 / 192.f, 2 / 3.f, 1, 1 / 3.f, 1 / 2.f, 1 / 6.f, 1 / 4.f, 0, -1 / 192.f,
                 -2 / 3.f, -1, -1 / 3.f, -1 / 2.f, -1 / 6.f, -1 / 4.f},
        [NF4] = {-1, -0.6961928f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f,
                 -0.09105004f, 0, 0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f,
                 0.562617f, 0.72295684f, 1}};
    kiln_shape shape = KILN_SHAPE(kiln_onnx_bounded(node, "N", 0, 1, INT32_MAX),
                                  kiln_onnx_bounded(node, "K", 0, 1, INT32_MAX));
    int64_t count = shape.dims[0] * shape.dims[1],
            size = kiln_onnx_bounded(node, "block_size", 0, 1, INT32_MAX);
    const float *table = tables[kiln_onnx_bounded(node, "quant_type", -1, FP4, NF4)];
    kiln_tensor *codes =
        kiln_bitwise_and(kiln_shift_right(kiln_unsqueeze(kiln_onnx_input(node, 1), -1),
                                          kiln_arange_int(node->device, KILN_I32, 4, -4, -4)),
                         kiln_scalar_int(CODE_COUNT - 1));
    kiln_tensor *values = kiln_take(kiln_from_data(node->device, KILN_F32, KILN_SHAPE(CODE_COUNT),
                                                   table, sizeof *tables),
                                    kiln_slice(kiln_flatten(codes), 0, 0, count, 1), 0),
                *scales = kiln_slice(kiln_repeat(kiln_flatten(kiln_onnx_input(node, 2)), size, 0),
                                     0, 0, count, 1);
    kiln_tensor *weights = kiln_onnx_like_input(
        node, 0, kiln_mul(kiln_reshape(values, shape), kiln_reshape(scales, shape)));
    return kiln_matmul(kiln_onnx_input(node, 0),
                       kiln_swap_axes(weights, 0, kiln_onnx_integer(node, "transB", 1) != 0));
}

/* The rows are picked first, so that only they are decoded. An index out of range gives zeros. */
static kiln_tensor *gather_blocks(onnx_node *node) {
    enum { INDICES = 1, SCALE, ZERO };
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    int gathered = kiln_onnx_axis(node, kiln_onnx_integer(node, "gather_axis", 0), shape.rank),
        blocked = kiln_onnx_axis(node, kiln_onnx_integer(node, "quantize_axis", 1), shape.rank);
    bool is_packed = kiln_onnx_input_dtype(node, 0) == KILN_U8 && !node->inputs[0].narrow;
    int64_t bits = is_packed ? bits_of(node) : 8, rows = shape.dims[gathered],
            length = shape.dims[blocked] * (blocked == shape.rank - 1 ? 8 / bits : 1),
            size = kiln_onnx_bounded(node, "block_size", 128, 0, INT32_MAX);
    kiln_tensor *indices = kiln_onnx_input(node, INDICES);
    kiln_tensor *inside = kiln_clip(indices, kiln_scalar_int(-rows), kiln_scalar_int(rows - 1));
    kiln_tensor *parts[] = {[CODES] = NULL, [ZEROS] = is_packed ? middle_code(node, bits) : NULL};
    for (size_t i = 0; i < PARTS && !node->has_failed; i++) {
        if (i == ZEROS && !kiln_onnx_has_input(node, ZERO)) continue;
        kiln_tensor *x = kiln_onnx_input(node, i == CODES ? 0 : i + 1);
        if (i != SCALES) x = unpacked(node, x, bits);
        if (i != CODES)
            x = kiln_slice(kiln_repeat(x, size ? size : length, blocked), blocked, 0, length, 1);
        kiln_shape whole = kiln_tensor_shape(x);
        whole.dims[gathered] = rows;
        parts[i] = kiln_onnx_required(node, kiln_take(kiln_expand(x, whole), inside, gathered));
    }
    if (node->has_failed) return NULL;
    kiln_tensor *y =
        kiln_onnx_dequantize((onnx_quantized){parts[CODES], parts[SCALES], parts[ZEROS]});
    node->narrow = NULL;
    kiln_tensor *counts =
        kiln_onnx_unsqueezed(kiln_equal(indices, inside), 0, shape.rank - 1 - gathered);
    return kiln_onnx_like_input(node, SCALE, kiln_where(counts, y, kiln_scalar(0)));
}

/* GGUF's blocks, whose bytes the host has to see. */
static kiln_tensor *dequantize_packed(onnx_node *node) {
    static const char family[] = "gguf:";
    const onnx_attribute *format = kiln_onnx_find_attribute(node->step->proto, "format");
    size_t prefix = strlen(family);
    char name[32] = "";
    if (!format || format->s.len <= prefix || format->s.len >= sizeof name ||
        memcmp(format->s.data, family, prefix) != 0)
        return ONNX_FAIL(node, KILN_E_UNAVAILABLE, "its format must be one of GGUF's");
    memcpy(name, format->s.data + prefix, format->s.len - prefix);
    kiln_shape shape = kiln_onnx_shape(node, kiln_onnx_list(node, "shape"));
    kiln_dtype dtype = kiln_onnx_dtype(kiln_onnx_integer(node, "output_dtype", 1));
    void *bytes = dtype == KILN_AUTO ? NULL : kiln_onnx_read_all(node, 0, KILN_U8);
    kiln_tensor *y = bytes ? kiln_from_blocks(node->run->model->device, name, shape, bytes,
                                              (size_t)kiln_tensor_size(node->inputs[0].tensor))
                           : NULL;
    free(bytes);
    return y ? kiln_astype(y, dtype) : NULL;
}

/* How Pack and Unpack cut a row: into groups of digits, each a number of `width` bits. */
typedef struct packing {
    int axis;
    int64_t radix, digits, width;
    kiln_tensor *powers; /* of the radix, one for each digit */
} packing;

static packing packing_of(onnx_node *node) {
    bool has_bits = kiln_onnx_has_attribute(node, "bits");
    packing self = {kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", -1),
                                   kiln_onnx_input_shape(node, 0).rank),
                    has_bits ? 1 << kiln_onnx_bounded(node, "bits", 0, 1, 8)
                             : kiln_onnx_bounded(node, "radix", 0, 2, 256),
                    has_bits ? 1 : kiln_onnx_bounded(node, "group_size", 0, 1, 62)};
    int64_t powers[63] = {1};
    for (int i = 0; i < self.digits; i++)
        if (__builtin_mul_overflow(powers[i], self.radix, &powers[i + 1]))
            (void)ONNX_FAIL(node, KILN_E_LIMIT, "a group must fit 63 bits");
    self.width = node->has_failed ? 1 : 64 - __builtin_clzll((uint64_t)powers[self.digits] - 1);
    self.powers = kiln_from_data(node->device, KILN_I64, KILN_SHAPE(self.digits), powers,
                                 (size_t)self.digits * sizeof *powers);
    return self;
}

/* The last axis in `count` runs of `length`, padded with zeros or cropped to fit. */
static kiln_tensor *in_runs(kiln_tensor *x, int64_t count, int64_t length) {
    kiln_shape shape = kiln_tensor_shape(x);
    if (!x || shape.rank == KILN_MAX_RANK) return kiln_unsqueeze(x, -1);
    int last = shape.rank++ - 1;
    x = kiln_onnx_padded(x, last, 0, count * length - shape.dims[last], kiln_scalar_int(0));
    shape.dims[last] = count, shape.dims[last + 1] = length;
    return kiln_reshape(x, shape);
}

static int64_t last_size(const kiln_tensor *x) {
    return x ? kiln_tensor_shape(x).dims[kiln_tensor_shape(x).rank - 1] : 0;
}

static kiln_tensor *merged(kiln_tensor *x) {
    return x ? kiln_onnx_merge_axes(x, kiln_tensor_shape(x).rank - 2) : NULL;
}

/* The bits of numbers of `from` bits, as `count` numbers of `to` bits. */
static kiln_tensor *regrouped(const onnx_node *node, kiln_tensor *x, int64_t from, int64_t to,
                              int64_t count) {
    kiln_tensor *bits =
        kiln_bitwise_and(kiln_shift_right(kiln_unsqueeze(kiln_astype(x, KILN_I64), -1),
                                          kiln_onnx_iota(node, from, 0, 1)),
                         kiln_scalar_int(1));
    return kiln_sum(
        kiln_shift_left(in_runs(merged(bits), count, to), kiln_onnx_iota(node, to, 0, 1)),
        KILN_AXES(-1), false);
}

static kiln_tensor *pack(onnx_node *node) {
    packing self = packing_of(node);
    kiln_dtype dtype = kiln_onnx_dtype(kiln_onnx_integer(node, "output_type", 2));
    if (dtype != KILN_U8 && dtype != KILN_U32)
        return ONNX_FAIL(node, KILN_E_TYPE, "its words must be uint8 or uint32");
    kiln_tensor *x = kiln_move_axis(kiln_onnx_input(node, 0), self.axis, -1);
    int64_t groups = kiln_divide_up(last_size(x), self.digits),
            word = 8 * (int64_t)kiln_dtype_size(dtype);
    x = kiln_sum(kiln_mul(in_runs(x, groups, self.digits), self.powers), KILN_AXES(-1), false);
    x = regrouped(node, x, self.width, word, kiln_divide_up(groups * self.width, word));
    return kiln_move_axis(kiln_astype(x, dtype), -1, self.axis);
}

static kiln_tensor *unpack(onnx_node *node) {
    packing self = packing_of(node);
    int64_t count = kiln_onnx_read_integer(node, 1, 0);
    kiln_tensor *x = kiln_move_axis(kiln_onnx_input(node, 0), self.axis, -1);
    int64_t groups = kiln_divide_up(count, self.digits),
            word = 8 * (int64_t)kiln_dtype_size(kiln_tensor_dtype(x));
    if (!x || count < 0 || count > KILN_MAX_ELEMENTS ||
        last_size(x) != kiln_divide_up(groups * self.width, word))
        return ONNX_FAIL(node, KILN_E_SHAPE, "its words are not as many as its count needs");
    x = kiln_floor_div(kiln_unsqueeze(regrouped(node, x, word, self.width, groups), -1),
                       self.powers);
    x = kiln_slice(merged(kiln_remainder(x, kiln_scalar_int(self.radix))), -1, 0, count, 1);
    return kiln_move_axis(kiln_astype(x, KILN_U8), -1, self.axis);
}

/* clang-format off */
const onnx_operator kiln_onnx_packed[] = {
    {"DequantizePacked", 29, 1, dequantize_packed, .reads = ONNX_INPUT(0)},
    {"Pack", 29, 1, pack},
    {"Unpack", 29, 2, unpack, .reads = ONNX_INPUT(1)},
    {"com.microsoft.GatherBlockQuantized", 1, 3, gather_blocks},
    {"com.microsoft.MatMulBnb4", 1, 3, matmul_bnb4, .traits = ONNX_HEAVY},
    {"com.microsoft.MatMulNBits", 1, 3, matmul_n_bits, .traits = ONNX_HEAVY, .prepare = pack_matmul},
    {0},
};
/* clang-format on */

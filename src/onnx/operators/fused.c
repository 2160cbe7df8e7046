/* What onnxruntime's optimiser fuses, other than attention, taken apart again for the scheduler. */
#include "onnx/operators/activations.h"
#include "onnx/operators/integers.h"

static kiln_tensor *biased(onnx_node *node, kiln_tensor *x, size_t position) {
    return kiln_onnx_has_input(node, position) ? kiln_add(x, kiln_onnx_input(node, position)) : x;
}

static kiln_tensor *biased_input(onnx_node *node) {
    return biased(node, kiln_onnx_wide_input(node, 0), 1);
}

static kiln_tensor *gelu(onnx_node *node) {
    return kiln_onnx_like_input(node, 0, kiln_gelu(biased_input(node)));
}

static kiln_tensor *fast_gelu(onnx_node *node) {
    return kiln_onnx_like_input(node, 0, kiln_gelu_tanh(biased_input(node)));
}

static kiln_tensor *quick_gelu(onnx_node *node) {
    kiln_tensor *x = kiln_onnx_wide_input(node, 0),
                *alpha = kiln_scalar(kiln_onnx_real(node, "alpha", 1.702));
    return kiln_onnx_like_input(node, 0, kiln_mul(x, kiln_sigmoid(kiln_mul(x, alpha))));
}

static kiln_tensor *split_gelu(onnx_node *node) {
    kiln_tensor *x = biased_input(node);
    return kiln_onnx_like_input(
        node, 0, kiln_mul(kiln_onnx_chunk(x, 0, 2), kiln_gelu(kiln_onnx_chunk(x, 1, 2))));
}

static kiln_tensor *bias_add(onnx_node *node) {
    return kiln_onnx_like_input(node, 0, biased(node, biased_input(node), 2));
}

static kiln_tensor *gemm_fast_gelu(onnx_node *node) {
    return kiln_gelu_tanh(
        biased(node, kiln_matmul(kiln_onnx_input(node, 0), kiln_onnx_input(node, 1)), 2));
}

static kiln_tensor *factor(onnx_node *node, size_t position, const char *batch,
                           const char *matrix) {
    kiln_tensor *x = kiln_onnx_input(node, position);
    if (kiln_tensor_shape(x).rank < 2) return x;
    if (kiln_onnx_integer(node, batch, 0)) x = kiln_move_axis(x, 0, -2);
    return kiln_onnx_integer(node, matrix, 0) ? kiln_swap_axes(x, -2, -1) : x;
}

static kiln_tensor *fused_matmul(onnx_node *node) {
    double alpha = kiln_onnx_real(node, "alpha", 1);
    kiln_tensor *y = kiln_matmul(factor(node, 0, "transBatchA", "transA"),
                                 factor(node, 1, "transBatchB", "transB"));
    return alpha == 1 ? y : kiln_mul(y, kiln_scalar(alpha));
}

static kiln_tensor *activated(onnx_node *node, kiln_tensor *x) {
    const onnx_attribute *name = kiln_onnx_find_attribute(node->step->proto, "activation"),
                         *listed = kiln_onnx_find_attribute(node->step->proto, "activation_params");
    if (!name || !name->s.len) return x;
    onnx_activation how = kiln_onnx_activation(node, name->s);
    how.parameters[0] = kiln_onnx_real(node, "activation_alpha", how.parameters[0]);
    how.parameters[1] = kiln_onnx_real(
        node, how.kind == ONNX_SELU ? "activation_gamma" : "activation_beta", how.parameters[1]);
    for (size_t i = 0; listed && i < listed->n_floats && i < 2; i++)
        how.parameters[i] = listed->floats[i];
    return kiln_onnx_activate(&how, x);
}

/* A standard operator, with `first` in place of the first input, and then up to two of the rest. */
static kiln_tensor *delegated(onnx_node *node, const char *name, kiln_tensor *first, size_t most) {
    kiln_tensor *inputs[3] = {first};
    size_t count = 1;
    for (; count < most && kiln_onnx_has_input(node, count); count++)
        inputs[count] = kiln_onnx_input(node, count);
    return kiln_onnx_delegate(node, name, inputs, count);
}

static kiln_tensor *fused_gemm(onnx_node *node) {
    return activated(node, delegated(node, "Gemm", kiln_onnx_input(node, 0), 3));
}

static kiln_tensor *fused_convolution(onnx_node *node) {
    return activated(node, biased(node, delegated(node, "Conv", kiln_onnx_input(node, 0), 3), 3));
}

static kiln_tensor *channels_first(onnx_node *node, size_t position) {
    return kiln_move_axis(kiln_onnx_input(node, position), -1, 1);
}

static kiln_tensor *convolve_channels_last(onnx_node *node) {
    kiln_tensor *inputs[] = {channels_first(node, 0), channels_first(node, 1)};
    return biased(node, kiln_move_axis(kiln_onnx_delegate(node, "Conv", inputs, 2), 1, -1), 2);
}

static kiln_tensor *pool_channels_last(onnx_node *node) {
    return kiln_move_axis(delegated(node, "MaxPool", channels_first(node, 0), 1), 1, -1);
}

/* `x` has the layout of the first input. */
static kiln_tensor *normalized_groups(onnx_node *node, kiln_tensor *x) {
    int channels = kiln_onnx_integer(node, "channels_last", 1) ? -1 : 1;
    node->opset = 21; /* in which each channel has its scale */
    x = kiln_move_axis(delegated(node, "GroupNormalization", kiln_move_axis(x, channels, 1), 3), 1,
                       channels);
    return kiln_onnx_like_input(node, 0,
                                kiln_onnx_integer(node, "activation", 0) ? kiln_silu(x) : x);
}

static kiln_tensor *group_norm(onnx_node *node) {
    return normalized_groups(node, kiln_onnx_input(node, 0));
}

static kiln_tensor *skip_group_norm(onnx_node *node) {
    kiln_tensor *skip = kiln_onnx_input(node, 3);
    if (kiln_tensor_shape(skip).rank == 2) skip = kiln_unsqueeze(kiln_unsqueeze(skip, 1), 1);
    kiln_tensor *sum = biased(node, kiln_add(kiln_onnx_input(node, 0), skip), 4);
    if (node->output_count > 1) node->outputs[1] = sum;
    return normalized_groups(node, sum);
}

static double epsilon(const onnx_node *node) { return kiln_onnx_real(node, "epsilon", 1e-12); }

static kiln_tensor *skip_norm(onnx_node *node, bool is_centred) {
    kiln_tensor *sum = biased(
        node, kiln_add(kiln_onnx_wide_input(node, 0), kiln_onnx_input(node, 1)), 3 + is_centred);
    kiln_axes last = KILN_AXES(-1);
    if (kiln_onnx_wants_output(node, 1))
        node->outputs[1] = kiln_mul(kiln_mean(sum, last, true), kiln_scalar(is_centred));
    if (kiln_onnx_wants_output(node, 2))
        node->outputs[2] = kiln_rsqrt(kiln_add(is_centred ? kiln_var(sum, last, true, 0)
                                                          : kiln_mean(kiln_square(sum), last, true),
                                               kiln_scalar(epsilon(node))));
    if (kiln_onnx_wants_output(node, 3)) node->outputs[3] = kiln_onnx_like_input(node, 0, sum);
    kiln_tensor *scale = kiln_onnx_input(node, 2);
    return kiln_onnx_like_input(
        node, 0,
        is_centred
            ? kiln_layer_norm(sum, last, scale, kiln_onnx_input_or(node, 3, 0), epsilon(node))
            : kiln_rms_norm(sum, scale, epsilon(node)));
}

static kiln_tensor *skip_layer_norm(onnx_node *node) { return skip_norm(node, true); }
static kiln_tensor *skip_rms_norm(onnx_node *node) { return skip_norm(node, false); }

enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

/* Some rows of a table, or with no indices all of it. The quantised form has its scales from
 * POSITION_IDS on, and then its zero points. */
static kiln_tensor *rows_of(onnx_node *node, size_t table, kiln_tensor *indices,
                            bool is_quantized) {
    enum { TABLES = MASK - WORDS };
    size_t scale = is_quantized ? POSITION_IDS + table - WORDS : ONNX_NO_INPUT;
    onnx_quantized x = kiln_onnx_quantized(node, table, scale, scale + TABLES);
    if (table < GAMMA) x.codes = kiln_take(x.codes, indices, 0);
    if (is_quantized) kiln_onnx_input_shape(node, scale);
    return is_quantized ? kiln_onnx_dequantize(x) : kiln_onnx_widened(x.codes);
}

static kiln_tensor *embed(onnx_node *node, bool is_quantized) {
    kiln_shape shape = kiln_onnx_ranked(node, IDS, 2);
    kiln_tensor *positions = !is_quantized && kiln_onnx_has_input(node, POSITION_IDS)
                                 ? kiln_onnx_input(node, POSITION_IDS)
                                 : kiln_onnx_iota(node, shape.dims[1], 0, 1);
    kiln_tensor *sum = kiln_add(rows_of(node, WORDS, kiln_onnx_input(node, IDS), is_quantized),
                                rows_of(node, POSITIONS, positions, is_quantized));
    if (kiln_onnx_has_input(node, SEGMENT_IDS))
        sum = kiln_add(sum,
                       rows_of(node, SEGMENTS, kiln_onnx_input(node, SEGMENT_IDS), is_quantized));
    if (kiln_onnx_wants_output(node, 1))
        node->outputs[1] =
            kiln_onnx_has_input(node, MASK)
                ? kiln_astype(kiln_sum(kiln_equal(kiln_onnx_input(node, MASK), kiln_scalar_int(1)),
                                       KILN_AXES(1), false),
                              KILN_I32)
                : kiln_zeros(node->device, KILN_I32, KILN_SHAPE(shape.dims[0]));
    size_t like = is_quantized ? POSITION_IDS : WORDS;
    if (kiln_onnx_wants_output(node, 2)) node->outputs[2] = kiln_onnx_like_input(node, like, sum);
    return kiln_onnx_like_input(
        node, like,
        kiln_layer_norm(sum, KILN_AXES(-1), rows_of(node, GAMMA, NULL, is_quantized),
                        rows_of(node, BETA, NULL, is_quantized), epsilon(node)));
}

static kiln_tensor *embed_floats(onnx_node *node) { return embed(node, false); }
static kiln_tensor *embed_bytes(onnx_node *node) { return embed(node, true); }

/* clang-format off */
const onnx_operator kiln_onnx_fused[] = {
    {"com.microsoft.BiasAdd", 1, 3, bias_add},
    {"com.microsoft.BiasGelu", 1, 2, gelu},
    {"com.microsoft.BiasSplitGelu", 1, 2, split_gelu},
    {"com.microsoft.EmbedLayerNormalization", 1, 1, embed_floats},
    {"com.microsoft.FastGelu", 1, 1, fast_gelu},
    {"com.microsoft.FusedConv", 1, 2, fused_convolution, .traits = ONNX_HEAVY},
    {"com.microsoft.FusedGemm", 1, 2, fused_gemm, .traits = ONNX_HEAVY},
    {"com.microsoft.FusedMatMul", 1, 2, fused_matmul, .traits = ONNX_HEAVY},
    {"com.microsoft.Gelu", 1, 1, gelu},
    {"com.microsoft.GemmFastGelu", 1, 2, gemm_fast_gelu, .traits = ONNX_HEAVY},
    {"com.microsoft.GroupNorm", 1, 3, group_norm},
    {"com.microsoft.NhwcConv", 1, 2, convolve_channels_last, .traits = ONNX_HEAVY},
    {"com.microsoft.NhwcMaxPool", 1, 1, pool_channels_last},
    {"com.microsoft.QEmbedLayerNormalization", 1, 1, embed_bytes},
    {"com.microsoft.QuickGelu", 1, 1, quick_gelu},
    {"com.microsoft.SkipGroupNorm", 1, 4, skip_group_norm},
    {"com.microsoft.SkipLayerNormalization", 1, 3, skip_layer_norm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 3, skip_rms_norm},
    {"com.microsoft.TransposeMatMul", 1, 2, fused_matmul, .traits = ONNX_HEAVY},
    {0},
};
/* clang-format on */

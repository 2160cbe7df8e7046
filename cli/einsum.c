/* kiln einsum. */
#include "result.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const cli_option options[] = {
    CLI_OPTION_OUTPUT,
    {"dtype", 0, "TYPE", "convert the operands to this type first"},
    CLI_OPTION_ACC,
    CLI_OPTION_PRECISION,
    {0},
};

static cli_outcome run(cli_call *call) {
    kiln_dtype dtype = KILN_AUTO, accumulator = KILN_AUTO;
    kiln_precision precision = KILN_PRECISION_FULL;
    if (!cli_get_dtype(call, "dtype", &dtype) || !cli_get_dtype(call, "acc", &accumulator) ||
        !cli_get_precision(call, &precision) || cli_claim_output(call) != CLI_DONE)
        return CLI_MISUSED;

    size_t count = (size_t)call->operand_count - 1, loaded = 0;
    kiln_tensor **operands = cli_allocate(count, sizeof(kiln_tensor *));
    for (; operands && loaded < count; loaded++) {
        const char *path = call->operands[loaded + 1];
        kiln_tensor *operand = kiln_load(call->device, strcmp(path, "-") ? path : "/dev/stdin");
        if (kiln_tensor_dtype(operand) >= KILN_C64) {
            kiln_fail(KILN_E_TYPE, "%s: the command takes no complex tensors", path);
            break;
        }
        operands[loaded] = dtype == KILN_AUTO ? operand : kiln_astype(operand, dtype);
        if (!operands[loaded]) break;
    }
    kiln_tensor *result = NULL;
    if (loaded == count)
        result = kiln_einsum_with(call->operands[0], operands, count, accumulator, precision);
    free(operands);
    if (!result || cli_compute(call, result) != KILN_OK) return CLI_FAILED;
    return cli_deliver(call, result) == KILN_OK ? CLI_DONE : CLI_FAILED;
}

const cli_command cli_einsum = {
    .name = "einsum",
    .operands = "EQUATION FILE...",
    .summary = "Contract tensors from files, as NumPy's einsum does",
    .details = "A FILE is a .npy file, MODEL.safetensors:TENSOR, or - for standard input.\n\n"
               "  kiln einsum 'mk,kn->mn' x.npy model.safetensors:h.0.mlp.c_fc.weight -o y.npy",
    .options = options,
    .least_operands = 2,
    .most_operands = INT_MAX,
    .computes = true,
    .run = run,
};

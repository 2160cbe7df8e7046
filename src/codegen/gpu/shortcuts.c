/* Expressions that a GPU has a shorter way to. Most are around an exponential, stay within their
 * usual error, and bound a product's epilogue, or attention. */
#include "codegen/gpu/lowering.h"

#include "passes/address.h"

#include <math.h>

static bool is_number(const kiln_ir *ir, kiln_ref ref, double number) {
    return kiln_ir_is_const(ir, ref) &&
           ir->insts[ref].imm == kiln_bits_from_double(KILN_F32, number);
}

/* The argument, if `ref` is 1 + function(argument). */
static kiln_ref one_plus(const kiln_ir *ir, kiln_ref ref, kiln_op function) {
    const kiln_inst *sum = &ir->insts[ref], *call = &ir->insts[sum->args[0]];
    return sum->op == KILN_OP_ADD && call->op == function && is_number(ir, sum->args[1], 1)
               ? call->args[0]
               : 0;
}

/* The argument, if `ref` is `argument < -126 ? 0 : exp2(argument)`. */
static kiln_ref flushed_exp2(const kiln_ir *ir, kiln_ref ref) {
    const kiln_inst *choice = &ir->insts[ref], *test = &ir->insts[choice->args[0]],
                    *call = &ir->insts[choice->args[2]];
    return choice->op == KILN_OP_SELECT && test->op == KILN_OP_LT && call->op == KILN_OP_EXP2 &&
                   call->args[0] == test->args[0] && is_number(ir, test->args[1], -126) &&
                   is_number(ir, choice->args[1], 0)
               ? call->args[0]
               : 0;
}

/* Within 2 units in the last place. ONNX models write GELU with a division by a constant. */
static const char *nearly(gpu_lowering *g, kiln_ref ref, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[ref], *by = &g->ir->insts[inst->args[1]];
    double divisor = inst->op == KILN_OP_DIV && by->op == KILN_OP_CONST
                         ? kiln_bits_to_double(KILN_F32, by->imm)
                         : 0;
    if (!(divisor > 0x1p-100 && divisor < 0x1p100)) return kiln_gpu_value(g, ref, point);
    return GPU_TEXT(g, "%s * %s", kiln_gpu_value(g, inst->args[0], point),
                    kiln_gpu_literal(g, KILN_F32, kiln_bits_from_double(KILN_F32, 1 / divisor)));
}

static bool stores_only_halves(const kiln_ir *ir) {
    for (int i = 0; i < ir->param_count; i++)
        if (ir->params[i].written && !kiln_dtype_is_half(ir->params[i].type)) return false;
    return true;
}

/* 1 / (1 + exp(x)), for a product's epilogue. Rounding x * log2(e) costs about |x| units in the
 * last place, which a half type's rounding hides. */
static const char *quick_gate(gpu_lowering *g, kiln_ref exponent, const gpu_point *point) {
    const char *x = kiln_gpu_value(g, exponent, point);
    return kiln_gpu_let(g, "f32", "kiln_divide_nearly(1.0f, 1.0f + kiln_exp2_normal(%s * %s))", x,
                        kiln_gpu_literal(g, KILN_F32, kiln_bits_from_double(KILN_F32, M_LOG2E)));
}

/* Whether the last arm of a `select` has much arithmetic of its own, and nothing else. */
static bool has_long_arm(const kiln_ir *ir, const kiln_inst *choice) {
    enum { LONG_ARM = 96 };
    if (choice->args[2] < LONG_ARM) return false;
    kiln_ref_set parts[3];
    for (int k = 0; k < 3; k++) kiln_find_subexpressions(ir, choice->args[k], &parts[k]);
    int length = 0;
    for (kiln_ref i = 1; i <= choice->args[2]; i++) {
        if (!kiln_ref_set_has(&parts[2], i) || kiln_ref_set_has(&parts[0], i) ||
            kiln_ref_set_has(&parts[1], i) || !kiln_ir_axes(ir, i))
            continue;
        if (!(kiln_ops[ir->insts[i].op].flags & KILN_LANEWISE)) return false;
        length++;
    }
    return length >= LONG_ARM;
}

/* A thread branches around such an arm, as around the second draw of a rejection sampler. */
static const char *branch(gpu_lowering *g, const kiln_inst *choice, const gpu_point *point) {
    const char *condition = kiln_gpu_value(g, choice->args[0], point),
               *usual = kiln_gpu_value(g, choice->args[1], point),
               *name = GPU_TEXT(g, "v%d", g->w.name_count++);
    GPU_LINE(g, "%s %s = %s;", gpu_type(choice->type), name, usual);
    kiln_gpu_open(g, GPU_TEXT(g, "if (!%s)", condition));
    const char *other = kiln_gpu_value(g, choice->args[2], point);
    GPU_LINE(g, "%s = %s;", name, other);
    kiln_gpu_close(g);
    return name;
}

const char *kiln_gpu_shortcut(gpu_lowering *g, kiln_ref ref, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[ref];
    if (inst->op == KILN_OP_SELECT && inst->type == KILN_U64 && has_long_arm(g->ir, inst))
        return branch(g, inst, point);
    if (inst->op == KILN_OP_REM && inst->type == KILN_U64 && !kiln_ir_axes(g->ir, inst->args[1]) &&
        g->target->language == KILN_LANGUAGE_CUDA) {
        const char *dividend = kiln_gpu_value(g, inst->args[0], point);
        return kiln_gpu_let(g, "u64", "kiln_remainder_by_uniform(%s, %s)", dividend,
                            kiln_gpu_value(g, inst->args[1], point));
    }
    if (inst->type != KILN_F32) return NULL;
    /* Keeping subnormal weights would take three more instructions for each. */
    if (inst->op == KILN_OP_EXP2 && g->notes[ref].makes_weights)
        return kiln_gpu_let(g, "f32", "kiln_exp2_normal(%s)",
                            kiln_gpu_value(g, inst->args[0], point));
    if (g->target->language != KILN_LANGUAGE_CUDA) return NULL;
    kiln_ref exponent = flushed_exp2(g->ir, ref);
    if (exponent)
        return kiln_gpu_let(g, "f32", "kiln_exp2_normal(%s)", kiln_gpu_value(g, exponent, point));
    /* GELU. The sum has no use for the relative accuracy of erf near 0. */
    kiln_ref argument = one_plus(g->ir, ref, KILN_OP_ERF);
    if (argument)
        return kiln_gpu_let(g, "f32", "kiln_one_plus_erf(%s)", nearly(g, argument, point));
    /* The logistic function. An exact division has a branch, which keeps lanes from overlapping. */
    exponent = inst->op == KILN_OP_DIV ? one_plus(g->ir, inst->args[1], KILN_OP_EXP) : 0;
    if (!exponent) return NULL;
    const char *dividend = kiln_gpu_value(g, inst->args[0], point);
    if (g->uses_hopper && stores_only_halves(g->ir))
        return kiln_gpu_let(g, "f32", "%s * %s", dividend, quick_gate(g, exponent, point));
    return kiln_gpu_let(g, "f32", "kiln_divide_nearly(%s, %s)", dividend,
                        kiln_gpu_value(g, inst->args[1], point));
}

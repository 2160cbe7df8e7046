/* Small transforms as straight-line code: Cooley and Tukey's splitting, down to primes. */
#include "algorithms/butterflies.h"

#include "graph/fft.h"

typedef kiln_ir_complex value;

value kiln_complex_apply(kiln_ir *ir, kiln_op op, value a, value b) {
    kiln_ref re = kiln_ir_binary(ir, op, a.re, b.re);
    return (value){re, kiln_ir_binary(ir, op, a.im, b.im)};
}

/* a * b + c, or just a * b if `c` is 0. */
static kiln_ref multiply_add(kiln_ir *ir, kiln_ref a, kiln_ref b, kiln_ref c) {
    return kiln_ir_apply(ir, c ? KILN_OP_FMA : KILN_OP_MUL, KILN_AUTO, (kiln_ref[]){a, b, c});
}

value kiln_complex_product(kiln_ir *ir, value a, value b) {
    kiln_ref re = multiply_add(ir, a.re, b.re,
                               kiln_ir_unary(ir, KILN_OP_NEG, multiply_add(ir, a.im, b.im, 0)));
    return (value){re, multiply_add(ir, a.re, b.im, multiply_add(ir, a.im, b.re, 0))};
}

static value root_like(kiln_ir *ir, value like, int k, int n) {
    double root[2];
    kiln_root_of_unity(k, n, root);
    kiln_dtype type = kiln_ir_type(ir, like.re);
    kiln_ref re = kiln_ir_const(ir, type, kiln_bits_from_double(type, root[0]));
    return (value){re, kiln_ir_const(ir, type, kiln_bits_from_double(type, root[1]))};
}

/* x * exp(-2 pi i k / n). Quarter turns cost nothing. */
static value rotated(kiln_ir *ir, value x, int k, int n) {
    if (4 * k % n) return kiln_complex_product(ir, x, root_like(ir, x, k, n));
    for (int quarters = 4 * k / n; quarters > 0; quarters--)
        x = (value){x.im, kiln_ir_unary(ir, KILN_OP_NEG, x.re)};
    return x;
}

static value scale_and_add(kiln_ir *ir, value x, kiln_ref factor, value total) {
    kiln_ref re = multiply_add(ir, x.re, factor, total.re);
    return (value){re, multiply_add(ir, x.im, factor, total.im)};
}

/* Outputs k and n - k share their sums over the cosines and over the sines. */
static void transform_odd_prime(kiln_ir *ir, value *x, int n) {
    value first = x[0], sums[KILN_LARGEST_RADIX / 2], differences[KILN_LARGEST_RADIX / 2];
    for (int j = 1; j <= n / 2; j++) {
        sums[j] = kiln_complex_apply(ir, KILN_OP_ADD, x[j], x[n - j]);
        differences[j] = kiln_complex_apply(ir, KILN_OP_SUB, x[j], x[n - j]);
        x[0] = kiln_complex_apply(ir, KILN_OP_ADD, x[0], sums[j]);
    }
    for (int k = 1; k <= n / 2; k++) {
        value even = first, odd = {0};
        for (int j = 1; j <= n / 2; j++) {
            value root = root_like(ir, first, j * k, n);
            even = scale_and_add(ir, sums[j], root.re, even);
            odd = scale_and_add(ir, differences[j], root.im, odd);
        }
        odd = rotated(ir, odd, 1, 4);
        x[k] = kiln_complex_apply(ir, KILN_OP_SUB, even, odd);
        x[n - k] = kiln_complex_apply(ir, KILN_OP_ADD, even, odd);
    }
}

void kiln_butterfly(kiln_ir *ir, value *values, int radix) {
    int outer = radix > 4 && radix % 4 == 0 ? 4 : 2;
    while (radix % outer) outer++;
    if (radix == 2) {
        value sum = kiln_complex_apply(ir, KILN_OP_ADD, values[0], values[1]);
        values[1] = kiln_complex_apply(ir, KILN_OP_SUB, values[0], values[1]);
        values[0] = sum;
        return;
    }
    if (outer == radix) {
        transform_odd_prime(ir, values, radix);
        return;
    }
    int inner = radix / outer;
    value parts[KILN_LARGEST_RADIX], line[KILN_LARGEST_RADIX];
    for (int a = 0; a < outer; a++) {
        for (int b = 0; b < inner; b++) parts[a * inner + b] = values[b * outer + a];
        kiln_butterfly(ir, &parts[(ptrdiff_t)a * inner], inner);
    }
    for (int k = 0; k < inner; k++) {
        for (int a = 0; a < outer; a++) line[a] = rotated(ir, parts[a * inner + k], a * k, radix);
        kiln_butterfly(ir, line, outer);
        for (int a = 0; a < outer; a++) values[a * inner + k] = line[a];
    }
}

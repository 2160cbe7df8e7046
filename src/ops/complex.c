/* Joining complex numbers, and taking them apart. */
#include "ops/lanewise.h"

kiln_tensor *kiln_complex(kiln_tensor *real, kiln_tensor *imaginary) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *parts[] = {real, imaginary};
    kiln_align_operands("complex", KILN_RULE_FLOATS | KILN_RULE_REAL, parts, 2);
    return kiln_finish(scope,
                       kiln_graph_pair((kiln_parts){kiln_widen(parts[0]), kiln_widen(parts[1])}));
}

static kiln_tensor *part(const char *operation, kiln_tensor *z, bool imaginary) {
    if (kiln_check_tensor(operation, z)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, kiln_graph_part(z, imaginary), z);
}

kiln_tensor *kiln_real(kiln_tensor *z) { return part("real", z, false); }
kiln_tensor *kiln_imag(kiln_tensor *z) { return part("imag", z, true); }

kiln_tensor *kiln_conj(kiln_tensor *z) {
    if (kiln_check_tensor("conj", z)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, kiln_conjugate(z), z);
}

kiln_tensor *kiln_angle(kiln_tensor *z) {
    kiln_scope scope = kiln_scope_open();
    kiln_align_operands("angle", KILN_RULE_FLOATS, &z, 1);
    kiln_parts parts = kiln_parts_of(z);
    return kiln_finish(scope, kiln_map2(KILN_OP_ATAN2, parts.im, parts.re));
}

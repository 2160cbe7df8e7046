/* Seeded results must never change, so the generator is held to Random123's known answers. */
#include "support/check.h"

#include "base/integers.h"
#include "ir/threefry.h"

KILN_TEST(threefry_gives_the_known_answers) {
    static const uint64_t key_position_answer[][3] = {
        {0, 0, 0x99ba4efe6b200159},
        {UINT64_MAX, UINT64_MAX, 0xbb002be71cb996fc},
        {0x0370734413198a2e, 0x85a308d3243f6a88, 0x483df7a0c4923a9c}};
    for (size_t i = 0; i < KILN_LENGTH(key_position_answer); i++) {
        const uint64_t *known = key_position_answer[i];
        kiln_ir *ir = kiln_ir_create("bits");
        kiln_ref bits = kiln_threefry(ir, KILN_U64, kiln_ir_const(ir, KILN_U64, known[0]),
                                      kiln_ir_const(ir, KILN_U64, known[1]));
        KILN_CHECK(kiln_ir_is_const(ir, bits));
        KILN_CHECK_EQ(ir->insts[bits].imm, known[2]);
        kiln_ir_free(ir);
    }
}

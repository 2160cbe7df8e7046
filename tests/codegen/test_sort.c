/* The `sort` of a tile, scratch memory and tallies, against the interpreter. */
#include "support/ir_cases.h"

KILN_TEST(a_tile_sorts_its_live_lanes) {
    for (int bits = 32; bits <= 64; bits *= 2) {
        kiln_ir_case test = {
            .ir = kiln_test_format("kernel rows\ninput i%d x\noutput i%d y\nscalar i32 n\n"
                                   "%%r = axis(2)\n%%i = axis(700, n)\n%%at = %%r * n + %%i\n"
                                   "store(y, %%at, true, sort(load(x, %%at), %%i))",
                                   bits, bits),
            .launches = {{{1}, {1400, 1400, 700}},
                         {{1}, {2, 2, 1}},
                         {{1}, {22, 22, 11}},
                         {{1}, {50, 50, 25}},
                         {{1}, {100, 100, 50}},
                         {{1}, {258, 258, 129}}},
            .wild = true};
        kiln_check_ir_case(&test, KILN_ON_HOST | (bits == 32 ? KILN_ON_NEON : KILN_ON_CLANG));
    }
}

KILN_TEST(columns_merge_and_can_be_gathered) {
    kiln_ir_case test = {
        .ir = "kernel columns\ninput i32 x\noutput i32 y\nscalar i32 n\nscalar i32 s\n"
              "%i = axis(90, n)\n%c = axis(3)\n"
              "%keys = select(%i < s, %i * 3, (%i - s) * (%c + 1)) + load(x, %c)\n"
              "%merged = sort(%keys, %i, s)\n"
              "store(y, %i * 3 + %c, true, %merged - reindex(%merged, %i, rem(%i * 7, n)))",
        .launches = {{{1}, {3, 270, 90, 37}},
                     {{1}, {3, 30, 10, 0}},
                     {{1}, {3, 150, 50, 50}},
                     {{1}, {3, 210, 70, 1}}}};
    kiln_check_ir_case(&test, KILN_ON_HOST | KILN_ON_GENERIC);
}

KILN_TEST(scratch_memory_passes_values_between_lanes) {
    kiln_ir_case test = {
        .ir = "kernel rotate\ninput f32 x\noutput f32 y\nscalar i32 n\n%s = scratch.f32(100)\n"
              "%i = axis(100, n)\n%at = program_id(0) * n + %i\nstore(%s, %i, true, load(x, %at))\n"
              "%next = fetch(%s, rem(%i + 1, n))\nstore(%s, n - 1 - %i, true, %next * 2.0)\n"
              "store(y, %at, true, fetch(%s, %i) + %next)",
        .launches = {{{3}, {300, 300, 100}}, {{2}, {42, 42, 21}}}};
    kiln_check_ir_case(&test, KILN_ON_HOST);
}

KILN_TEST(a_tally_ranks_equal_indices_in_order) {
    kiln_ir_case test = {
        .ir = "kernel rank\ninput i32 x\noutput i32 y\nscalar i32 n\n%s = scratch.i32(24)\n"
              "%b = axis(24)\nstore(%s, %b, true, %b * 1000)\n%i = axis(700, n)\n"
              "%bin = and(load(x, %i), 31)\n%rank = atomic.add(%s, %bin, %bin < 24, 1)\n"
              "store(y, %i, %bin < 24, %rank)\nstore(y, 700 + %b, true, fetch(%s, %b))",
        .launches = {{{1}, {700, 724, 700}}, {{1}, {77, 724, 77}}},
        .wild = true};
    kiln_check_ir_case(&test, KILN_ON_HOST);
}

"""Mistakes in a kernel, and its limits."""

import re

import pytest

import kiln

# The caret belongs at the $, which is removed.
IN_A_BODY = {
    "int a = 1 $}": "expected ';', but found '}'",
    "int a = $;": "expected an expression",
    "int $for = 1;": "expected a name",
    "n = $m;": "declared, but found 'm'",
    "n = $12abc;": "a number that fits",
    "n = $99999999999999999999;": "a number that fits",
    "n = 1 $\u00e9;": "found '\u00e9'",
    "$/* never closed": "'*/'",
    'printf($"open);': "close this string",
    'printf("%s", $n);': "conversions",
    'printf($"%d");': "conversions",
    "n = $cumsum(n);": "an axis of int32",
    "int t[4]; t = gather(t, $0.5);": "integers with the axes",
    "n = $rand(0.5, n);": "an integer seed",
    "assert(n, $n);": "a message in quotes",
    "int t[$n];": "known when the kernel is compiled",
    "int t[$0];": "at least 1",
    "int t[2048, $2048];": "limit of 6 axes and 1048576 elements",
    "int $t[4] = 0 ... 8;": "that of int32[4], but found int32[8]",
    "n = (0 ... 3 $+ 0 ... 4)[0];": "found int32[3] and int32[4]",
    "float a[4, 8]; a = a $@ a;": "found float32[4, 8] by float32[4, 8]",
    "int t[4]; n = t[0, $0];": "at most 1 subscripts",
    "int t[4]; n = t[$4];": "an index below 4",
    "int t[4]; t = t[$2:2];": "at least one element",
    "int t[4]; t$[1] = 0;": "a whole variable",
    "int t[2, 3]; t = trans(t, 0, $0);": "each of the 2 axes once",
    "int t[2, 3]; t = t[^1, $0];": "'^' and an axis",
    "int t[2, 3]; t = t[^1, $^1];": "each of the 2 axes once",
    "n = $__reshape(0 ... 4, 5)[0];": "the 4 elements",
    "if (0 ... 4 $< n) return;": "one condition",
    "n = $*n;": "expected a pointer",
    "n = x $* 2;": "expected a number",
    "x = x $+ 0.5;": "expected an integer",
    "x $= y;": "expected float32 *, but found int32 *",
    "int *p; n = $*p;": "has been given a value",
    "int *p = y; $while (n--) p = z;": "p to stay within one argument",
    "const int c = 1; $c = 2;": "a variable that may change",
    "n = n ? n$++ : 0;": "no effect",
    "$break;": "a loop around this",
    "$return 1;": "no value",
    "n = $min(1);": "expected 2 arguments to min, but found 1",
    "n = $nothing(1);": "a built-in function or a helper",
    "n = get_program_id($3);": "0 to 2",
    "n = $bitcast<long>(n);": "one size",
}
IN_A_FILE = {
    "$": "expected a function",
    "int $f() { return 1; }": "to return void",
    "void f(int $t[4]) {}": "one number or one pointer",
    "void f(int *$*p) {}": "point at numbers",
    "void f() {} void $f() {}": "not yet taken",
    "int $g = 1; void f() {}": "a constant",
    "int g(int v) { return $g(v); } void f() { g(1); }": "no recursion",
    "int $g() {} void f() { g(); }": "returning a value",
    "void g() {} void f(int n) { n = $g(); }": "gives none",
    "#$include <math.h>": "expected define, undef",
    "#$if 1\nvoid f() {}": "an #endif",
    "#$else": "an #if before",
    "#if 1 $/ 0\n#endif": "not zero",
    "#$error no such type": "#error no such type",
    "#define M(a) a\nvoid f(int n) { n = $M(1, 2); }": "takes 1 arguments, but has 2",
    "#define BAD (n + missing)\nvoid f(int n) {\n\tn = $BAD;\n}": "found 'missing'",
}
MISTAKES = {
    f"void f(float *x, int *y, int *z, int n) {{\n    {body}\n}}": words
    for body, words in IN_A_BODY.items()
} | IN_A_FILE


@pytest.mark.parametrize(("marked", "words"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_shown_in_place(marked, words):
    before = marked[: marked.index("$")].split("\n")
    source = marked.replace("$", "")
    with pytest.raises(kiln.SourceError) as caught:
        kiln.Kernel(source, file_name="mine.tc")
    heading, line, caret = str(caught.value).split("\n")
    assert heading.startswith(f"mine.tc:{len(before)}:{len(before[-1]) + 1}: error: ")
    assert words in heading
    assert line == "  " + source.split("\n")[len(before) - 1].replace("\t", " ")
    assert caret == " " * (2 + len(before[-1])) + "^"


def in_kernel(body):
    return f"void f(int *x, int n) {{ {body} }}"


DOUBLING = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40))
CALLING = "".join(f"int g{i + 1}(int v) {{ return g{i}(g{i}(v)); }}\n" for i in range(40))
BEYOND_LIMITS = {
    "size": " " * 2**20 + in_kernel(""),
    "parentheses": in_kernel("n = " + "(" * 9999 + "1" + ")" * 9999 + ";"),
    "operators": in_kernel("n = n" + " + n" * 9999 + ";"),
    "signs": in_kernel("n = " + "!" * 9999 + "n;"),
    "choices": in_kernel("n = " + "n ? 1 : " * 9999 + "n;"),
    "blocks": in_kernel("{" * 9999 + "}" * 9999),
    "branches": in_kernel("if (n) " * 150 + ";"),
    "conditions": "#if 1\n" * 9999,
    "macros": "#define M0 ;\n" + DOUBLING + in_kernel("M40"),
    "empty macros": "#define M0\n" + DOUBLING + in_kernel("M40"),
    "macro arguments": "#define M(v) v\n" + in_kernel("M(" * 9999 + ")" * 9999),
    "helpers": "int g0(int v) { return v; }\n" + CALLING + in_kernel("*x = g40(n);"),
    "chain": in_kernel("n = n * n + 1;" * 2000 + "*x = n;"),
    "axes": in_kernel("".join(f"*(x + 0 ... {size}) = 0;" for size in range(2, 99))),
    "parameters": "void f(" + ", ".join(f"int p{i}" for i in range(200)) + ") {}",
}


@pytest.mark.parametrize("source", BEYOND_LIMITS.values(), ids=BEYOND_LIMITS)
def test_a_limit_is_named(source):
    with pytest.raises(
        kiln.SourceError, match=r"^<kernel>:\d+:\d+: error: .*(limit of|more than) \d+"
    ):
        kiln.Kernel(source)


def test_bad_defines():
    for defines, words in [
        ({"A B": 1}, "a name alone"),
        ({"T": "{1, two}"}, "list of ints"),
        ({"T": "/*"}, "close this comment"),
        ({name: range(1, 20) for name in "ABC"}, "4096 combinations"),
    ]:
        with pytest.raises(kiln.Error, match=words):
            kiln.Kernel(in_kernel(""), defines)


def test_a_define_replaces_the_values_of_a_tunable():
    source = "const tunable int A = {1, 2}; const tunable int B = {A + 1};" + in_kernel(
        "*x = A * B;"
    )
    kernel, x = kiln.Kernel(source, {"A": [5, 6]}), kiln.zeros(1, "int32", device="interp")
    kernel(x, 0, grid=1)
    assert (kernel.tunables, x.item()) == ({"A": (5, 6), "B": (6,)}, 30)


def test_a_tile_too_large_for_a_gpu_says_what_it_needs():
    source = """
        void f(float *x, float *y) {
            int i[256, 256] = (0 ... 256)[:, newaxis] * 256 + 0 ... 256;
            *(y + i) = *(x + i) @ *(x + i);
        }"""
    with pytest.raises(
        kiln.Error, match=r"need \d+ bytes of shared memory, but the device has 166912"
    ):
        kiln.Kernel(source).compile("sm_80")


def test_the_command_compiles_to_each_stage(program, tmp_path):
    (tmp_path / "k.tc").write_bytes(b"\xef\xbb\xbfvoid f(T *x) {\r\n *(x + 0 ... N) = 1;\r\n}\r\n")
    line = "compile", "k.tc", "-D", "T=half", "-DN=64"
    assert "axis(64)" in program(*line, "--emit", "ir").stdout
    assert "__global__" in program.report(*line, "--target", "cuda")["code"]
    program(*line, "--target", "sm_80", "--emit", "binary", "-o", "k.cubin")
    binary = (tmp_path / "k.cubin").read_bytes()
    assert binary.startswith(b"\x7fELF")
    failed = program("compile", "k.tc", "-o", "k.cubin", status=1)
    assert re.match(r"k\.tc:1:8: error: expected a type", failed.stderr)
    assert (tmp_path / "k.cubin").read_bytes() == binary
    assert "sm_7" in program.error(*line, "--target", "sm_7", status=2)
    assert "absent.tc" in program.error("compile", "absent.tc")

"""Kernels for the tests of both frameworks."""

from bench.environment import ROOT

MATMUL = (ROOT / "examples" / "kernels" / "matmul.tc").read_text()
SPLIT_K = (ROOT / "examples" / "kernels" / "split_k.tc").read_text()
TILES = "(M + #TM - 1) / #TM, (N + #TN - 1) / #TN"

LINE = "(n + 63) / 64"
LANES = "int i[64] = get_program_id(0) * 64 + 0 ... 64; bool m[64] = i < n;"
ACCUMULATE = (
    f"void accumulate(float *x, float *y, int n) {{ {LANES} *?(m)(y + i) += *?(m)(x + i); }}"
)
SCAN = (
    "void scan(float *x, float *y, int n) { for (int i = 1; i < n; i++) y[i] = x[i - 1] + x[i]; }"
)
SCALED_EXP = f"""
void scaled_exp(float *x, float *w, float *y, float scale, int n) {{
    {LANES}
    *?(m)(y + i) = exp(*?(m)(x + i) * scale) * *?(m)(w + i);
}}"""
SCALED_EXP_GRADIENT = f"""
void back(float *x, float *y, float *grad_y, float *grad_x, float *grad_w, float scale, int n) {{
    {LANES}
    *?(m)(grad_x + i) = *?(m)(grad_y + i) * *?(m)(y + i) * scale;
    *?(m)(grad_w + i) = *?(m)(grad_y + i) * exp(*?(m)(x + i) * scale);
}}"""

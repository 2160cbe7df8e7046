"""The cases. bench/README.md says how to add one."""

import ast
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import kiln


class Op(NamedTuple):
    expression: str
    """Of the library's functions, and the names of operands.py."""
    types: str = "f32"
    torch: str = ""
    """PyTorch's expression, where it is another."""
    numpy: str | None = ""
    """NumPy's likewise, or None if it has none. It is left out anyway if it lacks a name."""
    is_random: bool = False
    """Then only shapes are checked."""
    reference: str = ""
    """What PyTorch checks with, where what it is timed on is too rough."""


def each(names: str, form: str, types: str = "f32") -> list[Op]:
    return [Op(form.replace("?", name), types) for name in names.split()]


REAL, INTS = "f32 f64", "i32 i64 u8"
COMMON = "f32 f64 f16 i32 i64 u8"
SIZES = "f32 f64 f16 u8"  # one type of each size, for what only moves elements

# fmt: off
ELEMENTWISE = [
    *each("exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh erf", "?(x)", REAL),
    *each("log log2 log10 acosh sqrt rsqrt reciprocal", "?(large)", REAL),
    *each("log1p asin acos atanh", "?(unit)", REAL),
    *each("exp tanh", "?(x)", "f16 bf16"),
    *each("sin", "?(large * 1000)", REAL),
    *each("floor ceil trunc round signbit isnan isinf isfinite", "?(x)", REAL),
    *each("abs negative sign square", "?(x)", "f32 f64 i32 i64 i8"),
    *each("relu leaky_relu elu sigmoid silu softplus gelu", "?(x)", REAL),
    Op("gelu(x, approximate='tanh')", "f32 bf16"),
    Op("positive(x)"),
    *each("add multiply maximum less", "?(x, y)", COMMON),
    *each("subtract minimum equal not_equal less_equal greater greater_equal", "?(x, y)"),
    *each("divide atan2 hypot nextafter copysign logaddexp isclose", "?(x, y)", REAL),
    *each("floor_divide remainder fmod", "?(x, y)", "f32 f64 i32 i64"),
    Op("trunc_divide(x, y)", "f32 i32", torch="div(x, y, rounding_mode='trunc')"),
    *each("// %", "x ? 7", "f32 i32 i64 i16 u8"),
    Op("pow(large, x)", REAL),
    Op("pow(x, unit)", "i32 i64"),
    *each("2 3 1.5 -2", "large ** ?"),
    *each("bitwise_and bitwise_or bitwise_xor", "?(x, y)", "i32 u8"),
    *each("bitwise_left_shift bitwise_right_shift", "?(x, unit)", INTS),
    Op("bitwise_invert(x)", "i32 u8"),
    *each("logical_and logical_or logical_xor", "?(mask, sparse)", "bool"),
    Op("logical_not(mask)", "bool"),
    Op("where(mask, x, y)", SIZES),
    Op("clip(x, 0, 1)", "f32 f64 i32 u8"),
    *each("float64 float16 bfloat16 float8_e4m3fn int32 int64 int8 bool", "astype(x, ?)"),
    Op("astype(x, float32)", "f64 f16 bf16 f8e4m3 i32 i64 u8 bool"),
    Op("astype(x, int64)", "f64 i32 u8"),
    Op("astype(x, float64)", "i64"),
    Op("astype(x, float16)", "f64"),
    Op("bitcast(x, int32) + 1", torch="x.view(int32) + 1", numpy="x.view(int32) + 1"),
    *each("row column x.T", "y + ?", "f32 f64 u8"),
    *each("tall odd pixels", "? * ?[0]"),
    Op("tall * tall[:, :1]"),
    Op("x[::2, ::2] + 1", "f32 u8"),
]

REDUCTIONS = [
    *each("sum max argmax", "?(x)", COMMON),
    *each("sum max argmax", "?(x, axis=0)", "f32 f64 f16 i32 u8"),
    *each("sum max argmax", "?(x, axis=1)", "f32 f64 f16 i32 u8"),
    *(op for x in ("tall", "wide", "odd") for axis in (0, 1)
      for op in each("sum max argmax var", f"?({x}, axis={axis})")),
    *each("sum argmax", "?(cube, axis=1)"),
    *each("(0,2) (0,1)", "sum(cube, axis=?)"),
    Op("mean(pixels, axis=(0,1))"),
    Op("sum(x.T, axis=0)"),
    *each("min argmin mean std", "?(x)"),
    *each("min argmin mean var std logsumexp", "?(x, axis=0)"),
    *each("min argmin mean var std logsumexp", "?(x, axis=1)"),
    *each("sum max var", "?(images[:, :, 3:-3, 3:-3], axis=(2, 3))"),
    *each("0 1", "prod(ones_or_so, axis=?)"),
    *each("any count_nonzero sum", "?(sparse, axis=1)", "bool"),
    *each("all count_nonzero sum", "?(mask, axis=0)", "bool"),
    Op("count_nonzero(x)", "f32 bool"),
    Op("all(y)", "f32 i32"),
    Op("trace(x)"),
    Op("allclose(x, same)"),
    Op("array_equal(x, same)", "f32 i32", torch="x.equal(same)"),
    Op("cumsum(flat, 0)", "f32 f64 i32 i64 u8 bool"),
    *each("0 1", "cumsum(x, ?)", "f32 f64 i64"),
    *(Op(f"cumsum(x, {axis})", "f16", reference=f"cumsum(x.float(), {axis}).half()")
      for axis in (0, 1)),
    *each("tall wide odd", "cumsum(?, 0)"),
    *each("tall wide odd cube", "cumsum(?, 1)"),
    Op("cumulative_sum(x, axis=1, include_initial=True)", torch="pad(cumsum(x, 1), (1, 0))"),
    Op("cumulative_prod(ones_or_so, axis=1)", torch="cumprod(ones_or_so, 1)"),
    *each("1,0 1,1 3,1", "diff(x, ?)", "f32 i64"),
    *each("0 1", "cumprod(ones_or_so, ?)"),
    Op("cumprod(ravel(ones_or_so), 0)", "f64 i64"),
]

MOVEMENT = [
    Op("transpose(x)", SIZES, torch="x.T"),
    *each("tall wide odd", "matrix_transpose(?)", "f32 u8"),
    *each("(1,0,2) (0,2,1) (2,1,0)", "permute_dims(cube, ?)"),
    Op("moveaxis(pixels, 2, 0)", "f32 u8"),
    Op("swapaxes(images, 1, 3)", "f32 f16"),
    *each("0 1", "flip(x, (?,))", SIZES),
    Op("flip(pixels, (2,))", "u8"),
    *each("0 1", "roll(x, 5, ?)", SIZES),
    Op("roll(flat, 5)", "f32 f16"),
    Op("reshape(x, (-1, 8)) + 1"),
    Op("squeeze(expand_dims(x, 1), 1) + 1"),
    Op("broadcast_to(row, (n, n))", "f32 u8"),
    Op("broadcast_to(column, (n, n))", "f32 u8"),
    Op("broadcast_arrays(row, column)", torch="broadcast_tensors(row, column)"),
    Op("meshgrid(row, row, indexing='xy')"),
    *each("0 1", "concat([x, y], ?)", "f32 u8"),
    Op("concat([tall, tall], 1)"),
    *each("0 2", "stack([x, y], ?)", "f32 u8"),
    Op("split(x, 4, 1)", torch="tensor_split(x, 4, 1)"),
    Op("array_split(x, 3, 1)", torch="tensor_split(x, 3, 1)"),
    Op("unstack(tall, axis=1)", torch="unbind(tall, 1)"),
    Op("tile(small, (4, 4))", "f32 u8"),
    *each("0 1", "repeat(x, 3, ?)", "f32 u8"),
    Op("pad(x, 3)", "f32 f16 u8", torch="pad(x, (3, 3, 3, 3))"),
    *(Op(f"pad(x, 3, '{mode}')", torch=f"pad(x[None], (3, 3, 3, 3), '{theirs}')[0]")
      for mode, theirs in (("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular"))),
    Op("repeat(flat, ravel(unit))", "i64"),
    *each("tril triu", "?(x)", "f32 u8"),
    Op("diagonal(x)"),
    Op("windows(flat, 4, 0, stride=2)", torch="flat.unfold(0, 4, 2)"),
    Op("as_strided(flat, (n, n // 2), (n // 2, 3))"),
    *each("x[:,::2] x[:,::3] x[1:-1,1:-1] tall[:,1]", "?", "f32 u8"),
    Op("take(x, rows, 0)", "f32 u8", torch="index_select(x, 0, rows)"),
    Op("take(x, rows, 1)", SIZES, torch="index_select(x, 1, rows)"),
    Op("flat[places]", "f32 i64 u8"),
    *each("0 1", "take_along_axis(x, columns, ?)"),
    *each("mask sparse", "nonzero(?)", "bool"),
    *each("mask sparse", "x[?]", "f32 u8"),
    Op("x[mask[0]]"),
    Op("x.at[rows].add(y)", torch="x.index_add(0, rows, y)", numpy=None),
    Op("flat.at[places].add(tall[:, 0])",
       torch="flat.index_add(0, places, tall[:, 0])", numpy=None),
]

CREATION = [
    *each("zeros ones", "?((n, n), dtype=dtype, device=device)", "f32 u8"),
    *each("zeros_like ones_like", "?(x)"),
    Op("full((n, n), 3, dtype=dtype, device=device)", "f32 i64"),
    Op("full_like(x, 3)"),
    Op("arange(n * n, dtype=dtype, device=device)", "f32 i32 i64"),
    Op("linspace(0, 1, n * n, dtype=dtype, device=device)", REAL),
    Op("eye(n, dtype=dtype, device=device)"),
    Op("rand((n, n), dtype=dtype, device=device)", REAL,
       numpy="generator.random((n, n), dtype)", is_random=True),
    Op("randn((n, n), dtype=dtype, device=device)", REAL,
       numpy="generator.standard_normal((n, n), dtype)", is_random=True),
    Op("randint(0, 1000, (n, n), dtype=dtype, device=device)", "i32 i64",
       numpy="generator.integers(0, 1000, (n, n), dtype)", is_random=True),
    Op("kaiming_uniform((n, n), device=device)",
       torch="nn.init.kaiming_uniform_(empty_like(x))", is_random=True),
]

LAYERS = [
    *each("softmax log_softmax", "?(x, 1)", "f32 f64 f16"),
    *each("softmax log_softmax", "?(x, 0)"),
    *each("tall wide odd", "softmax(?, 1)"),
    Op("layer_norm(x, (n,), row, row)", "f32 f64 bf16"),
    Op("rms_norm(x, row)", "f32 bf16", torch="rms_norm(x, (n,), row, 1e-6)"),
    *each("True False", "batch_norm(images, row[:16] + 0, large[0, :16] + 0, training=?)"),
    Op("cross_entropy(x, rows)", "f32 bf16"),
    Op("dropout(x, 0.25)", "f32 bf16", is_random=True),
    Op("linear(small, small, small[0])"),
    Op("stop_gradient(x) + 1", torch="x.detach() + 1"),
    Op("optim.clip_grad_norm(x, 1.0)[0]", torch="x * (1 / (x.norm() + 1e-6)).clamp(max=1)"),
    Op("rotary(heads, rows[: n // 4])"),
    *each("max_pool1d avg_pool1d", "?(signals, 3, 2)"),
    *each("max_pool2d avg_pool2d", "?(images, 2)"),
    *each("max_pool2d avg_pool2d", "?(images, 3, 2, 1)"),
    Op("conv1d(signals, taps)"),
    *each("conv2d conv_transpose2d", "?(images, filters)"),
    Op("attention(heads, heads, heads)", torch="scaled_dot_product_attention(heads, heads, heads)"),
    Op("matmul(small, small)", REAL),
    Op("matmul(x, row)", REAL),
    Op("matmul(row, x)", REAL),
    Op("dot(flat, flat)", REAL),
    Op("outer(row, row)"),
    Op("tensordot(cube, cube, ([0, 1], [0, 1]))"),
    Op("einsum('ij,ij->i', x, y)"),
]

SORTING = [
    Op("sort(flat)", COMMON),
    Op("argsort(flat, stable=True)", "f32 f64 i32"),
    *each("x tall odd", "sort(?)"),
    *each("x tall odd", "argsort(?, stable=True)"),
    Op("sort(x, 0)"),
    *each("x odd wide", "topk(?, 4)[0]", "f32 bf16"),
    Op("topk(flat, n)[0]"),
    Op("searchsorted(sort(row), x)", "f32 i64"),
    Op("searchsorted(arange(n * n, device=device), places)", "i64"),
    Op("isin(x, row)", "i32"),
    *each("unique unique_values", "sort(?(flat))", "f32 i64"),
    *(Op(f"unique_{name}(places)", "i64", torch=f"unique(places, return_{name}=True)")
      for name in ("counts", "inverse")),
    Op("unique_all(places)[3]", "i64", torch="unique(places, return_counts=True)[1]"),
    *each("places ravel(columns)", "bincount(?)", "i64"),
    Op("histogram(flat, 64, (-4, 4))[0]", torch="histc(flat, 64, -4, 4)", is_random=True),
    Op("randperm(n * n, device=device)", numpy="generator.permutation(n * n)", is_random=True),
    *(Op(f"multinomial(unit, {draws})", is_random=True) for draws in ("1", "8", "n, True")),
    Op("categorical(x)", torch="multinomial(softmax(x, 1), 1)[:, 0]", is_random=True),
]

COMPLEX = [
    *each("conj angle abs sqrt exp log", "?(x)", "c64 c128"),
    *each("real imag", "?(x) + 1", "c64"),
    *each("add multiply divide", "?(x, y)", "c64 c128"),
    Op("complex(x, y)", REAL, numpy=None),
    Op("sum(x, axis=1)", "c64"),
    Op("matmul(small, small)", "c64"),
    *each("fft ifft irfft hfft fft2 ifft2 irfft2", "fft.?(x)", "c64 c128"),
    *each("rfft ihfft rfft2", "fft.?(x)", REAL),
    *each("fftn ifftn irfftn", "fft.?(cube)", "c64"),
    Op("fft.rfftn(cube)"),
    *each("fft.fft(x,n,0) fft.fft(flat) fft.fft(odd) fft.fft(tall)", "?", "c64"),
    *each("fftshift ifftshift", "fft.?(x)", "c64 f32"),
    *(Op(f"fft.{name}(n * n, dtype=dtype, device=device)", "f64", numpy=f"fft.{name}(n * n)")
      for name in ("fftfreq", "rfftfreq")),
]

LINALG = [
    *each("x tall", "linalg.vecdot(?, ?)", REAL),
    Op("linalg.cross(pixels, pixels[:1])"),
    Op("linalg.outer(row, row)", torch="outer(row, row)"),
    Op("linalg.matrix_power(small, 5)"),
    Op("linalg.diagonal(cube)"),
    Op("linalg.trace(cube)", torch="linalg.diagonal(cube).sum(-1)"),
    *each("2 1 3 inf", "linalg.vector_norm(x, ord=?)"),
    *each("0 1", "linalg.norm(x, axis=?)", "f32 f64 c64"),
    *each("'fro' 1", "linalg.matrix_norm(x, ord=?)"),
    *each("2 'nuc'", "linalg.matrix_norm(small, ord=?)"),
]

NOT_MEASURED = """
    can_cast finfo iinfo isdtype result_type
    asarray array empty empty_like from_dlpack promote_types realize seed jit
    counters reset_counters elapsed profile peak_bandwidth peak_flops device devices synchronize
    explain
    load load_graph load_metadata load_onnx load_sharded onnx_operators save export export_kernel
    load_llm load_tokenizer from_blocks from_groups quantize
    autocast checkpoint custom_vjp grad tree_map value_and_grad vjp
    shard from_shards distributed tuning
""".split()
"""Functions and modules that compute nothing, convert formats, or that other suites measure."""
# fmt: on

TABLES = {
    "elementwise": ELEMENTWISE,
    "reductions and scans": REDUCTIONS,
    "movement": MOVEMENT,
    "creation": CREATION,
    "layers and products": LAYERS,
    "sorting and counting": SORTING,
    "complex numbers and FFTs": COMPLEX,
    "products and norms": LINALG,
}


def _public(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        if prefix + name in NOT_MEASURED:
            continue
        if inspect.ismodule(value):
            yield from _public(value, f"{prefix}{name}.")
        elif callable(value) and not inspect.isclass(value):
            yield prefix + name, value


def functions_without_a_case() -> list[str]:
    """A case of one name of a function counts for its aliases."""
    public = dict(_public(kiln))
    trees = (ast.parse(op.expression) for ops in TABLES.values() for op in ops)
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    called = {public.get(ast.unparse(call.func)) for call in calls}
    return [name for name, function in public.items() if function not in called]

"""Kiln: lazy tensors with NumPy's behaviour, compiled to fused kernels for CPUs and GPUs."""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from kiln import _core, _einops, distributed, fft, linalg, nn, optim, tuning
from kiln._core import (
    abs,
    acos,
    acosh,
    add,
    angle,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    complex,
    conj,
    copysign,
    cos,
    cosh,
    divide,
    equal,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    floor_divide,
    fmod,
    greater,
    greater_equal,
    hypot,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    pow,
    reciprocal,
    relu,
    remainder,
    round,
    rsqrt,
    sigmoid,
    sign,
    signbit,
    silu,
    sin,
    sinh,
    softplus,
    sqrt,
    square,
    stop_gradient,
    subtract,
    tan,
    tanh,
    trunc,
    trunc_divide,
)
from kiln._creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    kaiming_uniform,
    linspace,
    ones,
    ones_like,
    rand,
    randint,
    randn,
    randperm,
    seed,
    zeros,
    zeros_like,
)
from kiln._devices import Device, Limits, device, devices, synchronize
from kiln._dlpack import from_dlpack
from kiln._dtypes import (
    DType,
    bfloat16,
    bool,
    complex64,
    complex128,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
    uint16,
    uint32,
    uint64,
)
from kiln._errors import (
    ArgumentError,
    AxisError,
    CompileError,
    DeviceError,
    DTypeError,
    Error,
    ExchangeError,
    FileError,
    FormatError,
    IndexingError,
    InternalError,
    KernelWarning,
    LimitError,
    OutOfMemoryError,
    RangeError,
    ShapeError,
    SourceError,
    UnavailableError,
)
from kiln._explain import Report, explain
from kiln._export import export, export_kernel
from kiln._files import Graph, GraphInput, load, load_graph, load_metadata, load_sharded, save
from kiln._grad import autocast, checkpoint, custom_vjp, grad, value_and_grad, vjp
from kiln._jit import jit
from kiln._kernel import Kernel, KernelParameter, Tunables
from kiln._llm import Generation, LanguageModel, Tokenizer, load_llm, load_tokenizer
from kiln._math import (
    allclose,
    array_equal,
    astype,
    bitcast,
    clip,
    cross,
    dot,
    einsum,
    imag,
    isclose,
    matmul,
    outer,
    positive,
    real,
    tensordot,
    vecdot,
    where,
)
from kiln._measuring import (
    Counters,
    KernelRecord,
    counters,
    elapsed,
    peak_bandwidth,
    peak_flops,
    profile,
    reset_counters,
    timing,
)
from kiln._model import Model, ModelPort, load_onnx, onnx_operators
from kiln._nn import (
    attention,
    avg_pool1d,
    avg_pool2d,
    batch_norm,
    conv1d,
    conv2d,
    conv_transpose2d,
    cross_entropy,
    dropout,
    elu,
    gelu,
    layer_norm,
    leaky_relu,
    linear,
    log_softmax,
    max_pool1d,
    max_pool2d,
    rms_norm,
    rotary,
    softmax,
)
from kiln._parameters import tree_map
from kiln._quantization import from_blocks, from_groups, quantize
from kiln._reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    diff,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    trace,
    var,
)
from kiln._shader import Sequence, Shader
from kiln._sharding import from_shards, shard
from kiln._sorting import (
    argsort,
    bincount,
    categorical,
    histogram,
    isin,
    multinomial,
    searchsorted,
    sort,
    topk,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from kiln._tensor import Tensor, realize
from kiln._type_functions import can_cast, finfo, iinfo, isdtype, result_type
from kiln._views import (
    array_split,
    as_strided,
    broadcast_arrays,
    broadcast_to,
    concat,
    diagonal,
    expand_dims,
    flip,
    matrix_transpose,
    meshgrid,
    moveaxis,
    nonzero,
    pad,
    ravel,
    repeat,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    swapaxes,
    take,
    take_along_axis,
    tile,
    transpose,
    tril,
    triu,
    unstack,
    windows,
)

if _typing.TYPE_CHECKING:
    from kiln import array_api as array_api
    from kiln import tensorflow as tensorflow
    from kiln import torch as torch
else:

    def __getattr__(name: str) -> object:
        """These load on first use. The last two would double the time of the import."""
        if name in ("array_api", "tensorflow", "torch"):
            return _importlib.import_module(f"kiln.{name}")
        raise AttributeError(f"module 'kiln' has no attribute '{name}'")


__version__ = _core.version
_einops.register()

newaxis = None

# Where NumPy and the array API standard name one function differently, both names work.
absolute = abs
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
array = Tensor
concatenate = concat
conjugate = conj
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
permute_dims = transpose
power = pow
right_shift = bitwise_right_shift
rint = round
true_divide = divide

__all__ = [
    "ArgumentError", "AxisError", "CompileError", "Counters", "DType", "DTypeError", "Device",
    "DeviceError", "Error", "ExchangeError", "FileError", "FormatError", "Generation", "Graph",
    "GraphInput", "IndexingError", "InternalError", "Kernel", "KernelParameter", "KernelRecord",
    "KernelWarning", "LanguageModel", "LimitError", "Limits", "Model", "ModelPort",
    "OutOfMemoryError", "RangeError", "Report", "Sequence", "Shader", "ShapeError", "SourceError",
    "Tensor", "Tokenizer", "Tunables", "UnavailableError", "abs", "absolute", "acos", "acosh",
    "add", "all", "allclose", "angle", "any", "arange", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "array", "array_equal",
    "array_split", "as_strided", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "attention", "autocast", "avg_pool1d", "avg_pool2d", "batch_norm", "bfloat16", "bincount",
    "bitcast", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_to", "can_cast",
    "categorical", "ceil", "checkpoint", "clip", "complex", "complex128", "complex64", "concat",
    "concatenate", "conj", "conjugate", "conv1d", "conv2d", "conv_transpose2d", "copysign", "cos",
    "cosh", "count_nonzero", "counters", "cross", "cross_entropy", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "custom_vjp", "device", "devices", "diagonal", "diff",
    "distributed", "divide", "dot", "dropout", "e", "einsum", "elapsed", "elu", "empty",
    "empty_like", "equal", "erf", "exp", "exp2", "expand_dims", "explain", "expm1", "export",
    "export_kernel", "eye", "fft", "finfo", "flip", "float16", "float32", "float64",
    "float8_e4m3fn", "float8_e5m2", "floor", "floor_divide", "fmod", "from_blocks", "from_dlpack",
    "from_groups", "from_shards", "full", "full_like", "gelu", "grad", "greater", "greater_equal",
    "histogram", "hypot", "iinfo", "imag", "inf", "int16", "int32", "int64", "int8", "invert",
    "isclose", "isdtype", "isfinite", "isin", "isinf", "isnan", "jit", "kaiming_uniform",
    "layer_norm", "leaky_relu", "left_shift", "less", "less_equal", "linalg", "linear", "linspace",
    "load", "load_graph", "load_llm", "load_metadata", "load_onnx", "load_sharded",
    "load_tokenizer", "log", "log10", "log1p", "log2", "log_softmax", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logsumexp", "matmul", "matrix_transpose", "max",
    "max_pool1d", "max_pool2d", "maximum", "mean", "meshgrid", "min", "minimum", "mod", "moveaxis",
    "multinomial", "multiply", "nan", "negative", "newaxis", "nextafter", "nn", "nonzero",
    "not_equal", "ones", "ones_like", "onnx_operators", "optim", "outer", "pad", "peak_bandwidth",
    "peak_flops", "permute_dims", "pi", "positive", "pow", "power", "prod", "profile",
    "promote_types", "quantize", "rand", "randint", "randn", "randperm", "ravel", "real", "realize",
    "reciprocal", "relu", "remainder", "repeat", "reset_counters", "reshape", "result_type",
    "right_shift", "rint", "rms_norm", "roll", "rotary", "round", "rsqrt", "save", "searchsorted",
    "seed", "shard", "sigmoid", "sign", "signbit", "silu", "sin", "sinh", "softmax", "softplus",
    "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "stop_gradient", "subtract",
    "sum", "swapaxes", "synchronize", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile",
    "timing", "topk", "trace", "transpose", "tree_map", "tril", "triu", "true_divide", "trunc",
    "trunc_divide", "tuning", "uint16", "uint32", "uint64", "uint8", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unstack", "value_and_grad", "var",
    "vecdot", "vjp", "where", "windows", "zeros", "zeros_like",
]  # fmt: skip

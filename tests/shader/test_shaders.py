"""kiln.Shader and kiln.Sequence, in each language."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kiln

EXAMPLES = Path(__file__).parents[2] / "examples"

# y = KILN_CONSTANT_0 * x + y + shift, for n elements, in groups of 4.
AXPY = {
    "glsl": """#version 450
        layout(local_size_x = 4) in;
        layout(constant_id = 0) const float factor = 0;
        layout(push_constant) uniform numbers { int n; float shift; };
        layout(set = 0, binding = 1) buffer Y { float y[]; };
        layout(set = 0, binding = 0) readonly buffer X { float x[]; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (i < n) y[i] += factor * x[i] + shift;
        }""",
    "opencl": """__kernel __attribute__((reqd_work_group_size(4, 1, 1)))
        void axpy(int n, const __global float *x, float shift, __global float *y) {
            int i = get_global_id(0);
            if (i < n) y[i] += KILN_CONSTANT_0 * x[i] + shift;
        }""",
    "cuda": """__global__ void axpy(int n, const float *x, float shift, float *y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] += KILN_CONSTANT_0 * x[i] + shift;
        }""",
}


def spirv_of(glsl):
    line = ["glslc", "-fshader-stage=compute", "-", "-o", "-"]
    return subprocess.run(line, input=glsl.encode(), capture_output=True, check=True).stdout


@pytest.fixture(params=["glsl", "spirv", "opencl", "cuda"])
def language(request, present):
    present({"glsl": "vulkan", "spirv": "vulkan"}.get(request.param, request.param))
    return request.param


@pytest.fixture
def axpy(language):
    source = spirv_of(AXPY["glsl"]) if language == "spirv" else AXPY[language]
    return kiln.Shader(source, language, spec_constants=[-2.5], local_size=4)


def floats(values, device="vulkan"):
    return kiln.Tensor(values, kiln.float32, device=device)


def glsl(declarations, body="", **options):
    return kiln.Shader(f"#version 450\n{declarations}\nvoid main() {{ {body} }}", **options)


def test_a_shader_is_ordered_with_lazy_tensors(axpy):
    x, y = floats(np.arange(6), axpy.device), floats(np.ones(6), axpy.device)
    earlier = y * 2
    axpy([x * 2, y], 2, [5, 10])
    assert (y + 1).tolist() == [12, 7, 2, -3, -8, 2]
    assert earlier.tolist() == [2] * 6
    assert axpy.local_size == (4, 1, 1)


def test_a_sequence_runs_in_order_on_the_present_values(axpy):
    x, y, z = (floats([value], axpy.device) for value in (2, 0, 0))
    sequence = kiln.Sequence(axpy.device)
    sequence.dispatch(axpy, [x, y], (1, 1, 1), [1, 6.0]).dispatch(axpy, [y, z], 1, [1, 0])
    for _ in range(40):
        sequence.run(wait=False)
    sequence.wait()
    kept = z + 0
    assert (y.tolist(), z.tolist()) == ([40], [-2.5 * 820])
    x[0] = 0
    sequence.run()
    assert (y.tolist(), z.tolist(), kept.tolist()) == ([46], [-2.5 * 866], [-2.5 * 820])


def test_a_new_recording_replaces_the_old(axpy):
    x, y = floats([0], axpy.device), floats([1], axpy.device)
    sequence = kiln.Sequence(axpy.device)
    for shift, total in (10, 11), (100, 111):
        sequence.dispatch(axpy, [x, y], 1, push_constants=[1, shift]).run()
        assert y.tolist() == [total]
    sequence.clear()
    sequence.run()
    assert y.tolist() == [111]


def test_shaders_take_part_in_jit(axpy):
    @kiln.jit
    def step(x):
        y = x + 1
        kiln.Sequence(axpy.device).dispatch(axpy, [x, y], 1, [2, 0]).run()
        return y * 2

    results = [step(floats([i, 0], axpy.device)) for i in range(4)]
    assert [y.tolist() for y in results] == [[2 - 3 * i, 2] for i in range(4)]


def test_a_wrong_dispatch_is_refused_and_records_nothing(axpy):
    y = floats([1], axpy.device)
    sequence = kiln.Sequence(axpy.device)
    for words, arguments in {
        "binding 1 is missing|takes 2 buffers": ([y], 1, [1, 0]),
        "takes 2 push constants, but was given 1": ([y, y], 1, [1]),
        "int32, which cannot hold 1.5": ([y, y], 1, [1.5, 0]),
        "int32, which cannot hold 4294967296": ([y, y], 1, [2**32, 0]),
        "is on 'cpu'": ([floats([1], "cpu"), y], 1, [1, 0]),
        "is a kiln.Tensor": ([np.ones(1), y], 1, [1, 0]),
        "along axis 1": ([y, y], (1, 2**31), [1, 0]),
        "along axis 0": ([y, y], -1, [1, 0]),
        "at most 3 sizes": ([y, y], (1, 1, 1, 1), [1, 0]),
    }.items():
        with pytest.raises(kiln.Error, match=words):
            sequence.dispatch(axpy, *arguments)
    sequence.dispatch(axpy, [y, y], (1, 0), [1, 5]).run()
    assert y.tolist() == [1]


def test_a_mistake_has_the_users_line_number(language):
    if language == "spirv":
        with pytest.raises(kiln.FormatError, match="not SPIR-V"):
            kiln.Shader(AXPY["glsl"], "spirv")
        return
    source = AXPY[language].replace("+ shift;", "+ unknown;")
    line = source[: source.index("unknown")].count("\n") + 1
    with pytest.raises(kiln.SourceError, match=rf"[:(]{line}[:)].*unknown"):
        kiln.Shader(source, language, spec_constants=[1])


def test_a_shader_in_the_manner_of_kompute():
    """Sizes come as float constants, the bindings have a gap, and nothing is marked read-only."""
    shader = glsl(
        """layout(local_size_x_id = 1) in;
        layout(constant_id = 0) const float size = 0;
        layout(constant_id = 2) const bool negates = false;
        layout(push_constant) uniform P { float first; vec2 pair; uint table[2]; } p;
        layout(set = 0, binding = 0) buffer A { float a[]; };
        layout(set = 0, binding = 2) buffer C { float c[]; };
        layout(set = 0, binding = 7) buffer Unused { float unused[]; };""",
        """uint i = gl_GlobalInvocationID.x;
        c[i] = (negates ? -a[i] : a[i]) + size + p.first + p.pair.y + p.table[i] + a.length();""",
        spec_constants=[100.0, 2, True],
    )
    a, c = floats([1, 2, 3]), floats([0, 0])
    shader([a, floats([0]), c], 1, [0.5, -1, 20, 1000, 2000])
    assert (shader.local_size, c.tolist()) == ((2, 1, 1), [1122.5, 2121.5])


def test_what_the_device_cannot_do_is_named():
    limits = kiln.device("vulkan").limits
    used = "layout(binding = 0) buffer B { float b[]; };"
    for words, parts in {
        "local size of 1024 by 2 by 1": ("layout(local_size_x = 1024, local_size_y = 2) in;",),
        "400000 bytes of shared memory": (used + "shared float s[100000];", "b[0] = s[1];"),
        "bytes of push constants": ("layout(push_constant) uniform P { dvec4 p[17]; };",),
        "set 1, binding 0": (used.replace("(", "(set = 1, "), "b[0] = 1;"),
        "one storage buffer": (used + "layout(binding=1) uniform U { float u; };", "b[0] = u;"),
    }.items():
        with pytest.raises(kiln.Error, match=words):
            glsl(*parts)
    huge = kiln.zeros(limits.max_buffer_bytes + 1, kiln.uint8, device="vulkan")
    with pytest.raises(kiln.LimitError, match=f"limit of vulkan is {limits.max_buffer_bytes}"):
        glsl(used, "b[0] = 1;")([huge], 1)
    with pytest.raises(kiln.ArgumentError, match="GLSL runs on vulkan, not on cpu"):
        kiln.Shader(AXPY["glsl"], "glsl", "cpu")
    with pytest.raises(kiln.DTypeError, match="argument 0 is __local"):
        kiln.Shader("kernel void f(local float *s, global float *y) { *y = *s; }", "opencl")
    two = (
        "kernel void first(global int *p) { *p = 1; } kernel void second(global int *p) { *p = 2; }"
    )
    with pytest.raises(kiln.ArgumentError, match=r"which are: .*second"):
        kiln.Shader(two, "opencl")


def test_damaged_spirv_is_refused():
    whole = spirv_of(AXPY["glsl"])
    for length in range(0, len(whole), 101):
        with pytest.raises(kiln.FormatError):
            kiln.Shader(whole[:length])
    chance, refused = random.Random(0), 0
    for _ in range(100):
        words = np.frombuffer(whole, np.uint32).copy()
        words[chance.randrange(len(words))] = chance.choice([0, 1, 17, 2**16, 2**32 - 1])
        try:
            kiln.Shader(words)
        except kiln.Error:
            refused += 1
    assert refused > 60


def test_the_benchmark_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["vulkan_benchmark", "70:2"])
    assert runpy.run_path(EXAMPLES / "vulkan_benchmark.py")["main"]() == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:]]
    assert [row[0] for row in rows] == ["naive", "tiled", "several_outputs", "kiln"]
    assert all(float(row[1]) > 0 for row in rows)

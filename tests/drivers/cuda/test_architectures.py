"""GPUs that are older or newer than an NVRTC. The emulator plays the GPU and both versions."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.environment import BUILD, kiln_command

EMULATOR = BUILD / "emulator" / "libcuda.so.1"
REAL_NVRTC_12 = Path(sys.prefix, "nvrtc-12", "nvidia", "cuda_nvrtc", "lib")
ADD_ONE = "import kiln; x = kiln.Tensor([1.0, 2.0]) + 1; print(x.device, x.tolist())"


def run(*command, status=0, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "KILN_DEVICE"}
    done = subprocess.run(
        command, env=environment | variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stderr[-2000:]
    return done


@pytest.fixture
def machine(tmp_path):
    """The settings of a machine with these GPUs, and with NVRTC 12, 13 or both."""

    def settings(gpus, versions):
        (tmp_path / "libcuda.so.1").symlink_to(EMULATOR)
        copies = [shutil.copy(EMULATOR, tmp_path / f"libnvrtc.so.{major}") for major in versions]
        names = "KILN_EMULATED_ARCH", "KILN_EMULATED_SECOND_ARCH"
        return {
            "LD_LIBRARY_PATH": str(tmp_path),
            "KILN_NVRTC": str(copies[0]) if len(copies) == 1 else "",
            **dict(zip(names, map(str, gpus), strict=False)),
        }

    return settings


@pytest.mark.parametrize(
    ("gpu", "versions", "described"),
    [
        (70, [12, 13], "sm_70, 3 multiprocessors, no tensor cores"),
        (120, [12, 13], "sm_120, 3 multiprocessors, mma.sync"),
        (120, [12], "sm_120 from PTX for compute_90, 3 multiprocessors, mma.sync"),
    ],
)
def test_the_gpu_gets_code_that_it_can_load(gpu, versions, described, machine):
    settings = machine([gpu], versions)
    assert run(sys.executable, "-c", ADD_ONE, **settings).stdout == "cuda [2.0, 3.0]\n"
    assert f"{described} (default)" in run(kiln_command(), "devices", **settings).stdout


@pytest.mark.parametrize(
    ("gpu", "driver", "reason"),
    [
        (61, 13000, "has sm_75 to sm_120; install NVRTC 12"),
        (130, 13000, "the driver is too old for that PTX"),
        (90, 12080, "the driver is for CUDA 12, and cannot load what NVRTC 13 makes"),
    ],
)
def test_a_gpu_that_nothing_compiles_for_is_passed_over(gpu, driver, reason, machine):
    settings = machine([gpu], [13]) | {"KILN_EMULATED_DRIVER": str(driver)}
    device, values = run(sys.executable, "-c", ADD_ONE, **settings).stdout.split(" ", 1)
    assert (device != "cuda", values) == (True, "[2.0, 3.0]\n")
    assert reason in run(kiln_command(), "devices", **settings).stderr
    assert (
        reason
        in run(sys.executable, "-c", ADD_ONE, status=1, KILN_DEVICE="cuda", **settings).stderr
    )


def test_the_second_gpu_is_the_default_if_the_first_is_too_old(machine):
    done = run(sys.executable, "-c", ADD_ONE, **machine([61, 86], [13]))
    assert done.stdout == "cuda:1 [2.0, 3.0]\n"


def test_each_gpu_has_its_own_nvrtc(machine):
    code = "import kiln; print([(kiln.Tensor(1, device=d) + 1).item() for d in ('cuda', 'cuda:1')])"
    assert run(sys.executable, "-c", code, **machine([61, 120], [12, 13])).stdout == "[2, 2]\n"


def compile_with_real_nvrtc(source, architecture):
    ctypes.CDLL(next(REAL_NVRTC_12.glob("libnvrtc-builtins.so.12.*")))
    nvrtc, program = ctypes.CDLL(REAL_NVRTC_12 / "libnvrtc.so.12"), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    options = f"-arch={architecture}".encode(), b"--std=c++17", b"--minimal", b"--no-cache"
    failed = nvrtc.nvrtcCompileProgram(program, 4, (ctypes.c_char_p * 4)(*options))
    log = ctypes.create_string_buffer(1 << 20)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, log.value.decode()


@pytest.mark.parametrize(
    ("gpu", "architectures"), [(61, ["sm_61", "sm_70"]), (120, ["compute_100", "compute_120"])]
)
def test_generated_kernels_are_right_and_really_compile(gpu, architectures, machine):
    workload = Path(__file__).with_name("workload.py")
    done = run(sys.executable, workload, KILN_DEBUG="2", **machine([gpu], [12, 13]))
    sources = re.findall(
        r"^kiln: source of \S+ for cuda:\n(.*?)(?=^kiln: )", done.stderr + "kiln: ", re.M | re.S
    )
    assert len(sources) >= 4
    for i, source in enumerate(sources):
        compile_with_real_nvrtc(source, architectures[i % 2])


@pytest.mark.parametrize("target", ["sm_52", "sm_70"])
def test_the_real_nvrtc_12_is_found_for_an_old_target(target, tmp_path):
    source = tmp_path / "k.tc"
    source.write_text("void f(double *sum, half *x) { atomic_add(sum, (double)*x); }")
    line = "compile", source, "--target", target, "--emit", "binary", "-o", tmp_path / "k.cubin"
    run(kiln_command(), *line, CUDA_PATH=str(REAL_NVRTC_12.parent), KILN_NVRTC="")
    low_byte_of_elf_flags = (tmp_path / "k.cubin").read_bytes()[48]
    assert f"sm_{low_byte_of_elf_flags}" == target

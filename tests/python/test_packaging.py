"""Each way to install Kiln, outside the checkout, up to a first matmul."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from against_numpy import ROOT, public_c_functions, run

MATMUL = """
import sys, kiln
assert kiln.__file__.startswith(sys.prefix)
x = kiln.Tensor([[1, 2], [3, 4]], kiln.float32)
print((x @ x).tolist())
"""
C_OUTPUT = "4.5 1\n10.5 0\n"
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
UNOPTIMISED = ["--config-settings", "cmake.build-type=None"]  # builds in a third of the time


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(
        sys.executable,
        "-m",
        "build",
        "--outdir",
        folder,
        "-Ccmake.build-type=None",
        ROOT,
        env=ENVIRONMENT,
    )
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def check_installation(folder, *what):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python, options = folder / "bin" / "python", {"cwd": folder, "env": ENVIRONMENT}
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *what, **options
    )
    assert run(python, "-c", MATMUL, **options) == "[[7.0, 10.0], [15.0, 22.0]]\n"
    assert "cpu" in str(json.loads(run(folder / "bin" / "kiln", "devices", "--json", **options)))


def test_the_wheel(distributions, tmp_path):
    wheel = distributions[1]
    assert "-cp311-abi3-" in wheel.name
    assert wheel.stat().st_size < 3e6
    check_installation(tmp_path, wheel)
    assert list(tmp_path.glob("lib/*/site-packages/kiln/py.typed"))


def test_the_manylinux_wheel_needs_only_glibc(distributions, tmp_path):
    if not shutil.which("dpkg-query"):
        pytest.skip("the licences come from Debian's packages")
    run("bash", ROOT / "scripts" / "repair-wheel", sys.executable, distributions[1], tmp_path)
    (wheel,) = tmp_path.glob("*manylinux*.whl")
    check_installation(tmp_path / "venv", wheel)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    for program in site / "kiln" / "_core.abi3.so", site / "kiln_tensor.scripts" / "kiln":
        linked = dict(re.findall(r"(\w+)\S* => (\S+)", run("ldd", program)))
        outside = {name for name, path in linked.items() if not path.startswith(str(site))}
        assert outside <= {"libc", "libm", "libdl", "libpthread"}
    licences = [path.name for path in site.glob("kiln_tensor-*/licenses/*.txt")]
    assert len(licences) == len(list(site.glob("kiln_tensor.libs/*"))) + 1  # and Apache's text


def test_the_sdist(distributions, tmp_path):
    check_installation(tmp_path, *UNOPTIMISED, distributions[0])


def test_a_git_url(tmp_path):
    check_installation(tmp_path, *UNOPTIMISED, f"git+file://{ROOT}")


def test_a_c_program_through_pkg_config(build_c_program):
    assert run(build_c_program((ROOT / "examples" / "matmul.c").read_text())) == C_OUTPUT


CMAKE_PROJECT = f"""
cmake_minimum_required(VERSION 3.18)
project(user C)
find_package(kiln REQUIRED)
add_executable(matmul "{ROOT}/examples/matmul.c")
target_link_libraries(matmul PRIVATE kiln::kiln)
"""


def test_a_c_program_through_cmake(installed, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "matmul") == C_OUTPUT


def test_the_library_exports_what_its_headers_declare(installed):
    library = next(installed.rglob("libkiln.so"))
    assert set(run("nm", "-D", "--defined-only", "-j", library).split()) == public_c_functions(
        installed
    )


def test_the_headers_are_valid_c_plus_plus(installed):
    command = [
        "c++",
        "-fsyntax-only",
        "-pedantic",
        "-Werror",
        f"-I{installed}/include",
        "-xc++",
        "-",
    ]
    subprocess.run(command, input=b"#include <kiln/kiln.h>\n", check=True)

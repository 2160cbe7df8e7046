"""What all the Python tests share: the devices, and the `kiln` program."""

import json
import os
import re
import subprocess
import sys
import zlib

import pytest

import kiln
from bench.environment import kiln_command

SAMPLE = int(os.environ.get("KILN_TEST_SAMPLE", "1"))


def pytest_collection_modifyitems(config, items):
    """Keeps one in SAMPLE of the cases on OpenCL and Vulkan: see CONTRIBUTING.md."""

    def is_kept(item):
        values = getattr(item, "callspec", None) and item.callspec.params
        names = "device", "fast_device", "portable", "gpu"
        is_slow = any((values or {}).get(name) in ("opencl", "vulkan") for name in names)
        is_huge = SAMPLE > 1 and re.search("cifar|resnet|whole_sweep", item.name)
        return not is_slow or (zlib.crc32(item.nodeid.encode()) % SAMPLE == 0 and not is_huge)

    config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
    items[:] = filter(is_kept, items)


@pytest.fixture(autouse=True)
def _seed():
    """Without a seed, each run would draw other numbers."""
    kiln.seed(0)


@pytest.fixture(autouse=True)
def _gradients():
    """A benchmark's case turns PyTorch's gradients off for its whole process."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_grad_enabled(True)


def _present(name):
    try:
        return kiln.device(name)
    except kiln.UnavailableError as problem:
        if name != "cuda":
            raise
        pytest.skip(f"no GPU: {problem}")


@pytest.fixture
def present():
    """Gives a device by its name, or skips the test if that is a GPU that is absent."""
    return _present


@pytest.fixture(params=["interp", "cpu", "cuda", "opencl", "vulkan"])
def device(request):
    """Each kind of device in turn."""
    return _present(request.param)


@pytest.fixture(params=["cpu", "cuda", "opencl", "vulkan"])
def fast_device(request):
    """Each kind of device that compiles its kernels."""
    return _present(request.param)


class Program:
    """Runs `kiln` in a folder, on the CPU unless told otherwise."""

    def __init__(self, folder):
        self.path, self.folder = kiln_command(), folder

    def __call__(self, *words, status=0, env=None, **options):
        """The finished process, whose exit status must be `status`."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        environment = {**os.environ, "KILN_DEVICE": "cpu", **(env or {})}
        line = [self.path, *map(str, words)]
        done = subprocess.run(line, cwd=self.folder, env=environment, timeout=300, **options)
        assert done.returncode == status, (done.stdout, done.stderr)
        return done

    def report(self, *words, **options):
        """What it prints with --json."""
        return json.loads(self(*words, "--json", **options).stdout)

    def error(self, *words, status=1, **options):
        """The one line with which it fails."""
        done = self(*words, status=status, **options)
        assert done.stderr.startswith("kiln: ")
        assert done.stderr.count("\n") == 1
        return done.stderr


@pytest.fixture
def program(tmp_path, monkeypatch):
    """The `kiln` program. It and the test both work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Program(tmp_path)

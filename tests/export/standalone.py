"""Builds exported source, as strictly as a user might, and calls it through ctypes."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

STRICT = ["-std=c11", "-O2", "-Wall", "-Wextra", "-Werror"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[:5000]
    return done.stdout


def nvcc():
    return shutil.which("nvcc") or pytest.skip("no GPU toolkit: nvcc was not found")


def pointer(value):
    """Of a NumPy array or a PyTorch tensor."""
    return ctypes.c_void_p(value.ctypes.data if hasattr(value, "ctypes") else value.data_ptr())


class Exported:
    def __init__(self, folder, name, compiler="gcc", options=()):
        self.header = (folder / f"{name}.h").read_text()
        library, weights = folder / f"{compiler}.so", folder / f"{name}.weights"
        self.on_gpu = compiler == "nvcc"
        if self.on_gpu:
            command = re.search(r"nvcc (.*) -c ", self.header)[1].split()
            flags = "-Werror all-warnings -Xcompiler -fPIC,-Wno-psabi -shared".split()
            run(nvcc(), *command, *flags, f"{name}.cu", "-o", library, cwd=folder)
        else:
            link = ["-shared", "-fPIC", "-Wl,--no-undefined", "-o", library, "-lm"]
            run(compiler, *STRICT, *options, *folder.glob(f"{name}*.c"), *link, cwd=folder)
        self.library = ctypes.CDLL(library)
        self.function = getattr(self.library, f"{name}_run")
        self.weights = np.fromfile(weights, np.uint8) if weights.exists() else np.zeros(0, np.uint8)
        self.workspace_bytes = int(re.search(r"WORKSPACE_BYTES (\d+)|$", self.header)[1] or 0)

    def call(self, *arguments):
        """Arrays are changed in place, and the others are ctypes values. Gives the result code."""
        if not self.on_gpu:
            return self.function(
                *(pointer(x) if isinstance(x, np.ndarray) else x for x in arguments)
            )
        import torch

        bytes_of = {
            i: x.reshape(-1).view(np.uint8)
            for i, x in enumerate(arguments)
            if isinstance(x, np.ndarray)
        }
        moved = {i: torch.tensor(x, device="cuda") for i, x in bytes_of.items()}
        code = self.function(
            *(pointer(moved[i]) if i in moved else x for i, x in enumerate(arguments)), None
        )
        for i, x in bytes_of.items():
            x[:] = moved[i].cpu().numpy()
        return code

    def __call__(self, *tensors):
        """A function, whose workspace starts misaligned, full of NaN, and before a guard."""
        memory = np.full(self.workspace_bytes + 1 + 64, 255, np.uint8)
        code = self.call(*tensors, self.weights, memory[1:])
        assert (memory[-64:] == 255).all()
        return code

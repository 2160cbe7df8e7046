import os
import subprocess
import sys

import onnx
import pytest

import kiln


@pytest.fixture
def load(tmp_path):
    """Saves a model as tmp_path / "model.onnx", and loads that."""

    def load(model, device="interp", **options):
        onnx.save(model, tmp_path / "model.onnx", **options)
        return kiln.load_onnx(tmp_path / "model.onnx", device)

    return load


@pytest.fixture
def in_new_process(tmp_path):
    """Runs a program on the `model` that was loaded last, and gives what it wrote to stderr."""

    def run(program, **variables):
        start = "import kiln, numpy as np; model = kiln.load_onnx('model.onnx', 'interp')"
        command = [sys.executable, "-c", f"{start}\n{program}"]
        options = {"cwd": tmp_path, "env": os.environ | variables, "timeout": 100}
        return subprocess.run(command, capture_output=True, text=True, check=True, **options).stderr

    return run

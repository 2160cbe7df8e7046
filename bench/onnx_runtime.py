"""ONNX Runtime as a peer, on the CPU."""

from pathlib import Path
from typing import Any

import onnxruntime


def load(model: Path | str | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

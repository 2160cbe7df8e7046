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

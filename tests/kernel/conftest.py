"""Running a kernel on NumPy arrays."""

import numpy as np
import pytest

import kiln


@pytest.fixture
def launch(device):
    """Launches a kernel, or its source, on each device, and gives the arrays that it stores to."""

    def run(kernel, *arguments, grid=1, **defines):
        if isinstance(kernel, str):
            kernel = kiln.Kernel(kernel, defines)
        given = [
            kiln.Tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments
        ]
        kernel(*given, grid=grid)
        pairs = zip(given, kernel.parameters, strict=True)
        written = [x.numpy() for x, parameter in pairs if parameter.is_written]
        return written[0] if len(written) == 1 else written

    return run

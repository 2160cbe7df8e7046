"""Tracing is slow, so CI takes a seeded sample of the architectures and of PyTorch's OpInfos."""

import logging
import os
import random

import pytest
import torch

RUNS_ALL = os.environ.get("KILN_TEST_TORCH") == "all"
# With pytest's handler on it, PyTorch would describe each tensor that it traces.
logging.getLogger("torch.__trace").disabled = True


def pytest_generate_tests(metafunc):
    """A test that takes `case` has a list of `CASES` in its module, of which CI runs `IN_CI`."""
    if "case" in metafunc.fixturenames:
        cases, count = metafunc.module.CASES, metafunc.module.IN_CI
        metafunc.parametrize("case", cases if RUNS_ALL else random.Random(0).sample(cases, count))


@pytest.fixture
def runs_all():
    return RUNS_ALL


@pytest.fixture(autouse=True)
def _fresh_torch():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """PyTorch's device. Its convolutions would use TF32."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU: PyTorch has no CUDA device")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param

import argparse

import pytest

import kiln
from bench.session import Session


@pytest.fixture
def session():
    options = {"seconds": 1e-4, "threads": 2, "jobs": 1, "seed": 0, "count": None, "size": None}
    return Session(kiln.device("cpu"), argparse.Namespace(**options, dtype=[], tune=0, alone=False))

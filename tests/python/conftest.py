"""An installed library to build C programs against, and how long Hypothesis searches."""

import os

import pytest
from hypothesis import HealthCheck, settings

from bench.environment import BUILD

pytest.register_assert_rewrite("against_numpy")
from against_numpy import ROOT, run  # noqa: E402

_UNTIMED = settings(deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _UNTIMED, derandomize=True, database=None, max_examples=20)
settings.register_profile("long", _UNTIMED, derandomize=False, max_examples=2000, print_blob=True)


def pytest_configure(config):
    settings.load_profile(config.getoption("hypothesis_profile", None) or "quick")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The prefix of a `make install`."""
    prefix = tmp_path_factory.mktemp("prefix")
    run("make", "-C", ROOT, "install", f"BUILD={BUILD}", f"PREFIX={prefix}")
    return prefix


@pytest.fixture
def build_c_program(installed, tmp_path):
    """Builds source text through pkg-config, and gives the program's path."""
    found = next(installed.rglob("kiln.pc")).parent
    environment = {**os.environ, "PKG_CONFIG_PATH": str(found)}
    flags = run("pkg-config", "--cflags", "--libs", "kiln", env=environment).split()
    flags += ["-std=c11", "-Wall", "-Werror", "-lm", f"-Wl,-rpath,{found.parent}"]

    def build(source):
        run("cc", "-xc", "-", "-o", tmp_path / "program", *flags, input=source)
        return tmp_path / "program"

    return build

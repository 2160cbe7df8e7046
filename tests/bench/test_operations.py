"""The suite `operations` covers every public function, and its cases compute what they say."""

import pytest

import kiln
from bench.operations.cases import TABLES, Op, functions_without_a_case
from bench.session import Session, WrongResult
from bench.suites.operations import measure


@pytest.fixture
def interpreted(session):
    session.options.seconds = 1e-9
    return Session(kiln.device("interp"), session.options)


def test_every_public_function_has_a_case():
    assert functions_without_a_case() == [], "bench/README.md says how to add one"


def test_a_new_function_is_noticed(monkeypatch):
    monkeypatch.setattr(kiln, "novel", lambda x: x, raising=False)
    monkeypatch.setattr(kiln, "__all__", [*kiln.__all__, "novel"])
    assert "novel" in functions_without_a_case()


@pytest.mark.parametrize("title", TABLES)
def test_cases_agree_with_their_peers(interpreted, title, subtests, monkeypatch):
    monkeypatch.setattr(
        "bench.method.race", lambda _, __, peers: [enter() for enter in peers.values()]
    )
    for op in TABLES[title]:
        with subtests.test(op.expression):
            assert measure(interpreted, op, op.types.split()[0], 32)


def test_a_wrong_result_is_noticed(interpreted):
    assert measure(interpreted, Op("x + 1"), "i32", 32)["all peers (us)"].keys() == {
        "NumPy",
        "PyTorch",
    }
    for dtype in "f32", "i32":
        with pytest.raises(WrongResult):
            measure(interpreted, Op("x + 1", torch="x + 2"), dtype, 32)

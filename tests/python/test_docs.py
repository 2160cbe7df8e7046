"""The examples in the docs run, and the references name all that is public.

A page's `python` blocks run in order in one process. A `c` block that has a main() is built against
the installed library. A `text` block straight after either is what it must print.
"""

import inspect
import re
import sys

import pytest

import kiln
from against_numpy import ROOT, public_c_functions, run, run_python

PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if path.exists()]
MEMBERS = [name for name in dir(kiln.Tensor) if not name.startswith("_")]
END = "<end of block>"


def examples(page, language):
    """Pairs of source and expected output, which may be None."""
    body = r"((?:(?!```).*\n)*)```\n"
    found = re.finditer(rf"^```{language}\n{body}(?:\n?```text\n{body})?", page.read_text(), re.M)
    return [match.groups() for match in found if language == "python" or "main(" in match[1]]


def each_page_with(language):
    pages = [page for page in PAGES if examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture(autouse=True)
def scratch_checkout(tmp_path, monkeypatch):
    """Examples read the checkout's files, and write beside them without littering it."""
    for name in ("examples", "workloads"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_DEVICE", "cpu")


@each_page_with("python")
def test_python_examples(page):
    blocks = examples(page, "python")
    program = "".join(f"{source}print({END!r})\n" for source, _ in blocks)
    *outputs, _ = run_python(program).split(END + "\n")
    for (source, expected), output in zip(blocks, outputs, strict=True):
        assert expected in (None, output), source


@each_page_with("c")
def test_c_examples(page, build_c_program):
    for source, expected in examples(page, "c"):
        assert expected in (None, run(build_c_program(source))), source


def words_of(name):
    return set(re.findall(r"\w+", (ROOT / "docs" / name).read_text()))


def test_the_python_reference_is_complete():
    assert {*kiln.__all__, *kiln.tuning.__all__, *MEMBERS} - words_of("python.md") == set()


def test_the_c_reference_is_complete():
    names = {name.removeprefix("kiln_") for name in public_c_functions(ROOT)}
    assert names - words_of("c-api.md") == set()


def test_everything_public_has_a_docstring():
    owners = [(kiln, kiln.__all__), (kiln.tuning, kiln.tuning.__all__), (kiln.Tensor, MEMBERS)]
    for owner, names in owners:
        named = {name: getattr(owner, name) for name in names if name != "newaxis"}  # it is None
        assert [name for name, value in named.items() if not inspect.getdoc(value)] == []


def test_the_stub_declares_what_the_extension_has():
    stub = (ROOT / "python" / "kiln" / "_core.pyi").read_text()
    declared = set(re.findall(r"^(?:def |class )?([a-zA-Z]\w*)[(:]", stub, re.M))
    assert declared == {name for name in dir(sys.modules["kiln._core"]) if name[0] != "_"}

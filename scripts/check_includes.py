"""Checks that every #include points down the layers of docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder of src/ may include, and so whatever that may include.
LAYERS = {
    "base": [],
    "ir": ["base"],
    "passes": ["ir"],
    "codegen": ["passes"],
    "drivers": ["base"],
    "runtime": ["codegen", "drivers"],
    "lang": ["runtime"],
    "graph": ["runtime"],
    "schedule": ["graph"],
    "kernel": ["lang", "schedule"],
    "shader": ["schedule"],
    "distributed": ["runtime"],
    "export": ["kernel"],
    "io": [],
}
# These see the public headers and their own files alone.
USERS = ["include", "cli", "python", "examples", "bench"]

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def visible(layer: str) -> set[str]:
    return {layer}.union(*(visible(below) for below in LAYERS.get(layer, [])))


def layer_of(root: Path, path: Path) -> str:
    parts = path.relative_to(root).parts
    return parts[1] if parts[0] == "src" else parts[0]


def faults_in(root: Path, path: Path) -> Iterator[str]:
    own, shown = layer_of(root, path), path.relative_to(root)
    if own not in LAYERS and own not in USERS:
        yield f"{shown}: {own} is not among the layers of {Path(__file__).name}"
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        places = (folder / match[1] for folder in (path.parent, root / "src", root))
        found = next((place.resolve() for place in places if place.is_file()), None)
        if found is None or not found.is_relative_to(root):
            continue
        if (other := layer_of(root, found)) not in visible(own) | {"include"}:
            yield f"{shown}:{number}: {own} may not include {match[1]}, which is part of {other}"


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve()
    files = (path for folder in ["src", *USERS] for path in sorted((root / folder).rglob("*")))
    sources = (path for path in files if path.suffix in {".c", ".h", ".def"})
    faults = [fault for path in sources for fault in faults_in(root, path)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

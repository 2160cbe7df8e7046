"""Checks that every #include and every linked symbol points down the layers of
docs/architecture.md.

Usage: check_layers.py BUILD_FOLDER, from the repository's root, once kiln_objects is built there.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder of src/ may use, and so whatever that may use.
LAYERS = {
    "base": [],
    "ir": ["base"],
    "passes": ["ir"],
    "codegen": ["passes"],
    "drivers": ["base"],
    "runtime": ["codegen", "drivers"],
    "lang": ["runtime"],
    "graph": ["runtime"],
    "algorithms": ["graph"],
    "transform": ["algorithms"],
    "kernelgen": ["graph"],
    "schedule": ["transform", "kernelgen"],
    "execute": ["schedule"],
    "sharding": ["execute"],
    "ops": ["sharding"],
    "autodiff": ["ops"],
    "kernel": ["lang", "ops"],
    "shader": ["ops"],
    "distributed": ["sharding"],
    "export": ["kernel"],
    "io": ["base"],
    "explain": ["runtime", "io"],
    "onnx": ["io"],
    "llm": ["io"],
}
# These also call the public API, whichever layer defines it.
CLIENTS = {"io", "explain", "onnx", "llm"}
# These see the public headers and their own files alone.
USERS = ["include", "cli", "python", "examples", "bench"]

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def visible(layer: str) -> set[str]:
    return {layer}.union(*(visible(below) for below in LAYERS.get(layer, [])))


def layer_of(root: Path, path: Path) -> str:
    parts = path.relative_to(root).parts
    return parts[1] if parts[0] == "src" else parts[0]


def include_faults(root: Path, path: Path) -> Iterator[str]:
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


def symbols(path: Path) -> Iterator[tuple[str, bool, bool]]:
    """Each global name, whether the object file defines it, and whether it is exported."""
    for line in subprocess.check_output(["readelf", "-sW", path], text=True).splitlines():
        fields = line.split()
        if len(fields) == 8 and fields[4] == "GLOBAL":
            yield fields[7], fields[6] != "UND", fields[5] == "DEFAULT"


def link_faults(root: Path, build: Path) -> Iterator[str]:
    objects = build / "CMakeFiles" / "kiln_objects.dir"
    sources = [
        path.relative_to(root)
        for path in sorted(root.glob("src/**/*.c"))
        if path.parent.name != "preludes"
    ]
    tables = {source: list(symbols(objects / f"{source}.o")) for source in sources}
    homes = {
        name: (source.parts[1], is_public)
        for source, table in tables.items()
        for name, is_defined, is_public in table
        if is_defined
    }
    for source, table in tables.items():
        own = source.parts[1]
        for name in (name for name, _, _ in table if name in homes):
            other, is_public = homes[name]
            if other not in visible(own) and not (is_public and own in CLIENTS):
                yield f"{source}: {own} may not use {name}, which is part of {other}"


def main() -> int:
    root = Path.cwd()
    files = (path for folder in ["src", *USERS] for path in sorted((root / folder).rglob("*")))
    sources = (path for path in files if path.suffix in {".c", ".h", ".def"})
    faults = [fault for path in sources for fault in include_faults(root, path)]
    faults += link_faults(root, Path(sys.argv[1]))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

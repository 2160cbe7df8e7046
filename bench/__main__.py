"""Measures Kiln beside its peers, prints tables and writes JSON."""

import argparse
import importlib
import importlib.metadata
import pkgutil
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench import environment, suites
from bench.modes import MODES

if TYPE_CHECKING:
    from bench.report import Table
    from bench.session import Session

PORTABLE = ("opencl", "vulkan")  # these have a suite of their own
PEERS = "torch|nvidia-cu(dnn|blas).*|triton|onnxruntime|numpy|scipy|tinygrad|kp|llama.cpp.python"
EXAMPLES = """examples:
  python -m bench layers --device cuda --json before.json
  python -m bench layers --device cuda --alone --against before.json -k 'convolutions.*NHWC'
  python -m bench matmul -k '^1024 nn'
  python -m bench workloads --dtype f32 --tune 5"""


def _arguments() -> argparse.Namespace:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(names)} (default: all)")
    add("-k", dest="pattern", default="", help="only where this matches NAME or 'TITLE: NAME'")
    add("--device", help="a comma-separated list (default: the first of each kind that is present)")
    add("--dtype", help=f"a comma-separated list of {', '.join(MODES)} (default: the suite's)")
    add("--size", help="of matmul: a comma-separated list of N or MxNxK")
    add("--seconds", type=float, help="spent timing each case (default 0.6, or 0.1 on CUDA)")
    add("--tune", type=float, metavar="SECONDS", help="also time tuned kernels, with this budget")
    add("--threads", type=int, default=environment.usable_threads(), help="for every side")
    add("--jobs", type=int, help="cases prepared at once (default 1, or --threads on CUDA)")
    add("--seed", type=int, default=0, help="of the data and the generated cases (default 0)")
    add("--count", type=int, help="of generated cases in a table (default: the suite's)")
    add("--alone", action="store_true", help="check and time Kiln, and no peer")
    add("--against", type=Path, metavar="FILE", help="also give ratios to this earlier --json")
    add("--json", type=Path, metavar="FILE", help="write each row here as it is finished")
    arguments = parser.parse_args()
    arguments.suites = arguments.suites or names
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite is called {unknown.pop()}; there are {', '.join(names)}")
    arguments.dtype = arguments.dtype.split(",") if arguments.dtype else []
    if unknown := set(arguments.dtype) - set(MODES):
        parser.error(f"--dtype takes {', '.join(MODES)}, not '{unknown.pop()}'")
    size = r"[1-9]\d*((x[1-9]\d*){2})?"
    if arguments.size and not re.fullmatch(f"{size}(,{size})*", arguments.size):
        parser.error(f"--size takes N or MxNxK, not '{arguments.size}'")
    try:
        arguments.pattern = re.compile(arguments.pattern)
    except re.error as problem:
        parser.error(f"-k: {problem}")
    return arguments


def _tables(session: "Session") -> list["Table"]:
    """Those of the chosen suites, with only the chosen cases."""
    tables, matches = [], session.options.pattern.search
    for name in session.options.suites:
        if (name == "portable") == session.device.startswith(PORTABLE) or (
            name,
            session.device,
        ) == ("llm", "vulkan"):
            tables += importlib.import_module(f"bench.suites.{name}").tables(session)
    for table in tables:
        table.title += f", on {session.device}"
        table.cases = [
            case
            for case in table.cases
            if matches(case.name) or matches(f"{table.title}: {case.name}")
        ]
    return [table for table in tables if table.cases]


def _introduce(about: dict[str, Any]) -> str:
    devices = "; ".join(f"{name}: {text}" for name, text in about["devices"].items())
    return f"Kiln {about['kiln']} from {about['build']}, {about['threads']} threads, {devices}"


def main() -> int:
    arguments = _arguments()
    environment.prepare(arguments.threads)

    # These load the libraries that read the environment.
    import kiln
    from bench import report, runner
    from bench.session import Session

    try:
        names = arguments.device.split(",") if arguments.device else kiln.devices()
        devices = [
            kiln.device(n) for n in names if arguments.device or n in ("cpu", "cuda", *PORTABLE)
        ]
    except kiln.Error as problem:
        sys.exit(f"bench: {problem}")
    installed = {package.name: package for package in importlib.metadata.distributions()}
    about: dict[str, Any] = {
        "kiln": kiln.__version__,
        "build": str(Path(kiln.__file__).parents[1]),
        "devices": {device: device.description for device in devices},
        "threads": arguments.threads,
        "seed": arguments.seed,
        "peers": {
            name: importlib.metadata.version(name)
            for name in sorted(installed)
            if re.fullmatch(PEERS, name)
        },
    }
    print(_introduce(about))
    print(", ".join(f"{name} {version}" for name, version in about["peers"].items()), flush=True)
    earlier: dict[str, Any] = {}
    if arguments.against:
        try:
            about["earlier"], earlier = report.load(arguments.against)
        except (OSError, ValueError) as problem:
            sys.exit(f"bench: {arguments.against}: {problem}")
        print(f"'earlier' is another run, {arguments.against}: {_introduce(about['earlier'])}")

    everything: list[Table] = []

    def save() -> None:
        if arguments.json:
            report.save(arguments.json, about, everything)

    for device in devices:
        session = Session(device, argparse.Namespace(**vars(arguments)))
        everything += (tables := _tables(session))
        for table in tables:
            table.earlier = earlier.get(table.title, {})
        wanted = arguments.jobs or (arguments.threads if session.on_gpu else 1)
        session.options.jobs = max(
            1, min(wanted, sum(len(t.cases) for t in tables if t.parallel or t.compile))
        )
        runner.run(session, tables, save)
    if not everything:
        sys.exit("bench: no case matches")
    return 1 if any(table.failures for table in everything) else 0


if __name__ == "__main__":
    sys.exit(main())

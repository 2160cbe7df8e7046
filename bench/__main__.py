"""Measures Kiln beside its peers, prints tables and writes JSON."""

import argparse
import importlib
import pkgutil
import re
import sys
from pathlib import Path

from bench import environment, suites

PORTABLE = ("opencl", "vulkan")  # these have a suite of their own
EXAMPLES = """examples:
  python -m bench matmul -k '^1024 nn'
  python -m bench workloads generated --device cuda --dtype f16 -k conv
  python -m bench workloads --tune 5 --json results.json"""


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
    add("-k", dest="pattern", default="", help="only cases whose name matches this expression")
    add("--device", help="a comma-separated list (default: the first of each kind that is present)")
    add(
        "--dtype",
        help="a comma-separated list of f32, tf32, split, f16, bf16 (default: the suite's)",
    )
    add("--size", help="of matmul: a comma-separated list of N or MxNxK")
    add("--seconds", type=float, default=0.6, help="spent timing each case (default 0.6)")
    add("--tune", type=float, metavar="SECONDS", help="also time tuned kernels, with this budget")
    add("--threads", type=int, default=environment.usable_threads(), help="for every side")
    add("--seed", type=int, default=0, help="of the data and the generated graphs (default 0)")
    add("--count", type=int, default=18, help="of generated graphs (default 18)")
    add("--json", type=Path, metavar="FILE", help="write every row here")
    arguments = parser.parse_args()
    arguments.suites = arguments.suites or names
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite is called {unknown.pop()}; there are {', '.join(names)}")
    if unknown := set((arguments.dtype or "f32").split(",")) - {
        "f32",
        "tf32",
        "split",
        "f16",
        "bf16",
    }:
        parser.error(f"--dtype takes f32, tf32, split, f16 and bf16, not '{unknown.pop()}'")
    size = r"[1-9]\d*((x[1-9]\d*){2})?"
    if arguments.size and not re.fullmatch(f"{size}(,{size})*", arguments.size):
        parser.error(f"--size takes N or MxNxK, not '{arguments.size}'")
    try:
        re.compile(arguments.pattern)
    except re.error as problem:
        parser.error(f"-k: {problem}")
    return arguments


def main() -> int:
    arguments = _arguments()
    environment.prepare(arguments.threads)

    # These load the libraries that read the environment.
    import kiln
    from bench.session import Session

    try:
        names = arguments.device.split(",") if arguments.device else kiln.devices()
        devices = [
            kiln.device(n) for n in names if arguments.device or n in ("cpu", "cuda", *PORTABLE)
        ]
    except kiln.Error as problem:
        sys.exit(f"bench: {problem}")
    kiln.seed(0)
    sessions = []
    try:
        for device in devices:
            print(f"Kiln {kiln.__version__} on {device}: {device.description}", flush=True)
            sessions.append(Session(device, arguments))
            for name in arguments.suites:
                if (name == "portable") == device.startswith(PORTABLE):
                    importlib.import_module(f"bench.suites.{name}").run(sessions[-1])
    finally:
        if arguments.json:
            Session.save(sessions, arguments.json)
    if not any(session.cases for session in sessions):
        sys.exit("bench: no case matches")
    return 1 if any(session.failures for session in sessions) else 0


if __name__ == "__main__":
    sys.exit(main())

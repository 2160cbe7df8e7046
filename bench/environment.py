"""The process's settings, which must be in place before NumPy, PyTorch or Kiln is loaded."""

import contextlib
import ctypes
import math
import os
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("KILN_BUILD", ROOT / "build"))

_THREAD_SETTINGS = (
    "KILN_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUM_CPU_THREADS",
)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def usable_threads() -> int:
    """$KILN_THREADS, or else what the CPU set and the quota allow."""
    threads = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        threads = min(threads, math.ceil(int(quota) / int(period)))
    return int(os.environ.get("KILN_THREADS") or threads)


def prepare(threads: int) -> None:
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MKL_NUM_THREADS", "KILN_TUNE":
        os.environ.pop(name, None)
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(threads)))
    # OpenBLAS's workers then spin for 2^23 cycles: enough between calls, and little to wait out.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "23"
    # Untuned figures need a cache without winners, and the user's own are left alone.
    os.environ["KILN_CACHE"] = str(BUILD / "bench-cache")
    os.environ["CACHEDB"] = str(BUILD / "tinygrad.db")
    # What torch.compile caches has a number of threads built in, and is not keyed by it.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(BUILD / f"inductor-{threads}")
    sys.path.append(str(BUILD / "python"))
    # Kiln reuses its buffers. With these, a peer's results cost no page faults either.
    library = ctypes.CDLL(None)
    if hasattr(library, "mallopt"):
        library.mallopt(_M_MMAP_MAX, 0)
        library.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def kiln_command() -> str:
    """The `kiln` program: the one built here, or else the one that came with the package."""
    folders = [str(BUILD / "bin"), str(Path(sys.executable).parent), *os.get_exec_path()]
    return shutil.which("kiln", path=os.pathsep.join(folders)) or "kiln"

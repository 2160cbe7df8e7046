"""Real MPI jobs on this machine, compared with one process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kiln
from bench.environment import BUILD

JOB = [sys.executable, Path(__file__).with_name("job.py")]
# MPICH comes from PyPI, so its library is off the loader's path, where Open MPI's is.
MPICH = Path(sys.prefix, "bin", "mpiexec.hydra")
OPEN_MPI = shutil.which("mpiexec.openmpi") or "mpiexec"
# For Open MPI: more ranks than cores, as any user, and through shared memory alone.
SETTINGS = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}
SUM_OF_SHARDS = """
import os, kiln
from kiln import distributed
distributed.init()
total = kiln.arange(10).shard(distributed.devices(), 0).sum().item()
os.write(1, f"{distributed.rank()}/{distributed.size()}:{total} ".encode())
"""


def launch(ranks, *command, mpiexec=OPEN_MPI, **variables):
    launcher = [mpiexec, "-n", str(ranks)] if ranks else []
    environment = {**os.environ, "KILN_DEVICE": "cpu", **SETTINGS, **variables}
    return subprocess.run(
        [*launcher, *command], env=environment, capture_output=True, text=True, timeout=200
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a checkpoint, and what one process computes."""
    folder = tmp_path_factory.mktemp("job")
    kiln.save(folder / "w.safetensors", {"w": kiln.rand((6, 11), device="cpu")})
    done = launch(0, *JOB, "alone", folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize(
    ("ranks", "kind", "backend"),
    [(2, "cpu", "mpi"), (4, "cpu", "mpi"), (2, "vulkan", "mpi"), (1, "cuda", "nccl")],
)
def test_every_rank_gets_what_one_process_does(ranks, kind, backend, folder, present):
    done = launch(ranks, *JOB, "together", folder, KILN_DEVICE=present(kind))
    assert (done.returncode, done.stdout.count(backend)) == (0, ranks), done.stdout + done.stderr
    expected = np.load(folder / "alone.npz")
    for rank in range(ranks):
        found = np.load(folder / f"rank{rank}.npz")
        assert found.files == expected.files
        for name in expected:
            atol = 1e-2 if name == "half" else 5e-5
            np.testing.assert_allclose(
                found[name], expected[name], atol=atol, err_msg=name, strict=True
            )


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_train_as_one_process_does(ranks, tmp_path):
    done = launch(ranks, *JOB, "train", tmp_path, KILN_DEVICE="interp")
    assert done.returncode == 0, done.stdout + done.stderr


def test_ranks_draw_the_same_numbers_unless_they_are_seeded():
    program = """if True:
        import os, kiln
        {}
        kiln.distributed.init()
        os.write(1, b"%d " % kiln.randint(0, 2**62, device="interp").item())
    """
    unseeded, again, seeded = (
        launch(2, sys.executable, "-c", program.format(first)).stdout.split()
        for first in ("", "kiln.rand(1)", "kiln.seed(os.getpid())")
    )
    assert unseeded[0] == unseeded[1] != again[0] == again[1]
    assert seeded[0] != seeded[1]


def test_ranks_that_disagree_on_a_shape_are_named(folder):
    done = launch(2, *JOB, "disagree", folder)
    assert done.returncode != 0
    assert "rank 0 is at 'sharding float64 [4, 3] along axis 0', but rank 1" in done.stderr


@pytest.mark.parametrize(
    ("how", "message"),
    [("killed", "rank 1"), ("raises", "ZeroDivisionError"), ("exits", "rank 1 is at 'exiting'")],
)
def test_the_job_ends_with_an_error_when_a_rank_does(how, message, folder):
    done = launch(2, *JOB, how, folder)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


@pytest.mark.parametrize("mpiexec", [MPICH, OPEN_MPI], ids=["mpich", "open_mpi"])
def test_each_launcher_gets_its_own_library(mpiexec):
    """Also from behind a script, and with the other library within reach."""
    script = ["sh", "-c", '"$@" || exit', "sh", sys.executable, "-c", SUM_OF_SHARDS]
    environment = sys.prefix if mpiexec == OPEN_MPI else ""
    done = launch(2, *script, mpiexec=mpiexec, VIRTUAL_ENV=environment, CONDA_PREFIX="")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == ["0/2:45", "1/2:45"]


def test_a_library_that_sees_another_size_than_its_launcher_is_refused():
    done = launch(2, sys.executable, "-c", SUM_OF_SHARDS, mpiexec=MPICH, KILN_MPI="libmpi.so.40")
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert "started 2 processes (PMI_SIZE), but the library" in done.stderr
    assert "libmpi.so.40 sees 1" in done.stderr


def test_a_missing_library_is_named(folder):
    done = launch(0, *JOB, "together", folder, KILN_MPI=str(folder / "absent.so"))
    assert "UnavailableError: no MPI library was found" in done.stderr


@pytest.mark.parametrize("ranks", [0, 2])
def test_the_c_example(ranks):
    done = launch(ranks, BUILD / "examples" / "sharding", *["--mpi"] * bool(ranks))
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("agrees") == (4 if ranks else 3)


def test_the_python_example():
    done = launch(
        2, sys.executable, Path(__file__).parents[2] / "examples" / "sharding.py", "--mpi"
    )
    assert (done.returncode, done.stdout.count("agrees")) == (0, 4), done.stderr

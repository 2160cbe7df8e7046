"""One rank of a job of test_jobs.py, or all of it in one process. Usage: job.py NAME FOLDER"""

import os
import signal
import sys
from pathlib import Path

import numpy as np

import kiln
from kiln import distributed

FOLDER = Path(sys.argv[2])


def trained(shard):
    """Three captured steps of data-parallel training, with a shard that is empty on 4 ranks."""
    kiln.seed(0)
    nn = kiln.nn
    net = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm2d(2), nn.Dropout(0.1), nn.Linear(4, 5))
    optimizer, ids = kiln.optim.AdamW(net, 0.1), shard(np.arange(6).reshape(3, 2) % 5)

    @kiln.jit
    def step(ids):
        loss, gradients = kiln.value_and_grad(lambda net: kiln.cross_entropy(net(ids), ids))(net)
        optimizer.step(gradients)
        return loss

    return {f"loss {number}": step(ids) for number in range(3)} | net.state_dict()


def results(shard, load):
    generator = np.random.default_rng(0)
    x, up, down = (generator.standard_normal(s, np.float32) for s in [(9, 7), (7, 13), (13, 5)])
    odd = x.copy()
    odd[8, 2] = np.nan
    rows, columns = shard(x, 0), shard(x, 1)
    mlp = kiln.jit(lambda x: kiln.relu(x @ weights[0]) @ weights[1])
    weights = [shard(up, 1).realize(), shard(down, 0).realize()]
    written = shard(x, 0)
    written[2:7, 1] = -1
    return {
        **{f"mlp {scale}": mlp(shard(scale * x, None)) for scale in (1, 2, 3)},
        "columns": shard(x, None) @ weights[0],
        "half": shard(x, 1).astype(kiln.float16) @ shard(up, 0).astype(kiln.float16),
        "mixed": rows * columns,
        "softmax": kiln.softmax(rows, axis=0),
        "flipped": rows[::-2].T.reshape(-1),
        "nan": shard(odd, 0).max(axis=0),
        "integers": shard(np.arange(5), 0).sum(),
        "empty shards": shard(np.array([-3.0]), 0).max(),
        "cumsum": columns.cumsum(axis=1),
        "argmax": rows.argmax(axis=0),
        "taken": rows[[8, 0, 3]],
        "written": written,
        "loaded": load(FOLDER / "w.safetensors") * 2,
    }


def save(name, tensors):
    np.savez(FOLDER / name, **{name: tensor.numpy() for name, tensor in tensors.items()})


def alone():
    save("alone", results(lambda a, _: kiln.Tensor(a), lambda path: kiln.load(f"{path}:w")))


def together():
    mesh = distributed.devices()

    def load(path):
        kiln.reset_counters()
        loaded = kiln.load_sharded(path, "w", mesh, 1)
        assert kiln.counters().bytes_allocated == loaded.shards[0].nbytes
        return loaded

    found = results(lambda a, axis: kiln.Tensor(a).shard(mesh, axis), load)
    save(f"rank{distributed.rank()}", found)
    distributed.barrier()
    print(distributed.backend())


def train():
    expected = trained(kiln.Tensor)
    for name, found in trained(lambda ids: kiln.shard(ids, distributed.devices(), 0)).items():
        np.testing.assert_allclose(found.numpy(), expected[name].numpy(), 1e-4, err_msg=name)


def disagree():
    kiln.ones((4, 3 + distributed.rank())).shard(distributed.devices(), 0)


def part_ways(leave):
    x = kiln.arange(8.0).shard(distributed.devices(), 0)
    if distributed.rank() == 1:
        leave()
    x.sum().item()


JOBS = {
    "together": together,
    "train": train,
    "disagree": disagree,
    "killed": lambda: part_ways(lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "raises": lambda: part_ways(lambda: 1 / 0),
    "exits": lambda: part_ways(sys.exit),
}

if sys.argv[1] == "alone":
    alone()
else:
    distributed.init()
    JOBS[sys.argv[1]]()

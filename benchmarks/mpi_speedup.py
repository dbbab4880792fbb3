"""The speed-up of two MPI ranks over one process, on the same whole batch.

    python benchmarks/mpi_speedup.py [--ranks 2]

Each model's compiled Adam step is timed on one process with one thread, on one process with a
thread for each rank, and on the ranks with one thread each. Times are medians.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.distributed import World

MODELS = [  # the widths of an MLP, and the whole batch
    ((64, 32, 32, 10), 64),
    ((784, 512, 128, 10), 256),
    ((784, 512, 128, 10), 4096),
    ((1024, 2048, 1024, 10), 1024),
]


def median_seconds(world: World, work: Callable[[], object]) -> float:
    for _ in range(3):
        work()
    times = []
    # The ranks agree on when to stop, since each call needs them all.
    while len(times) < 9 or world.average(tt.tensor(sum(times))).item() < 0.4:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(world: World, widths: tuple[int, ...], batch: int) -> dict[str, float]:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    model = nn.Sequential(*layers[:-1])
    world.broadcast(model)
    opt = optim.Adam(model, lr=1e-4)
    share = batch // world.size
    x, y = tt.randn(share, widths[0]), tt.randint(share, high=widths[-1])

    @tt.compile
    def step(x: tt.Tensor, y: tt.Tensor) -> None:
        opt.step(world.average(nn.cross_entropy(model(x.trace()), y).backward()))

    grads = nn.cross_entropy(model(x.trace()), y).backward()
    return {
        "parameters": sum(p.numpy().size for p in model.parameters()),
        "step": median_seconds(world, lambda: step(x, y)),
        "average": median_seconds(world, lambda: world.average(grads)) if world.size > 1 else 0,
    }


def job(ranks: int, threads: int) -> list[dict[str, float]]:
    command = [sys.executable, __file__, "--worker"]
    if ranks > 1:
        found = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
        if found is None:
            sys.exit("this needs mpiexec: pip install mpi4py mpich")
        command = [found, "-n", str(ranks), *command]
    env = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        world = tt.distributed.init()
        results = [measure(world, *model) for model in MODELS]
        if world.rank == 0:
            print(json.dumps(results))
        return
    n = options.ranks
    runs = job(1, 1), job(1, n), job(n, 1)
    print(f"| Parameters | Batch | 1 thread | {n} ranks | Speed-up ", end="")
    print(f"| Speed-up of {n} threads | Eager `average` |\n{'|---:' * 7}|")
    for (_, batch), one, threads, ranks in zip(MODELS, *runs, strict=True):
        print(
            f"| {one['parameters']:,} | {batch:,} | {one['step'] * 1e3:.2f} ms "
            f"| {ranks['step'] * 1e3:.2f} ms | {one['step'] / ranks['step']:.2f} "
            f"| {one['step'] / threads['step']:.2f} | {ranks['average'] * 1e3:.2f} ms |"
        )


if __name__ == "__main__":
    main()

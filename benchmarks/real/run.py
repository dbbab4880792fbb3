"""Time workloads of real size beside PyTorch and JAX, on Linux, and print the manual's table.

Each contender runs alone in a new process, with empty compiler caches and the same weights and
inputs. A workload whose contenders give different results stops the run.
"""

import argparse
import ctypes
import gc
import importlib
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import problems
from problems import GPT2, SMALL_GPT, Step, texts

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
CONTENDERS = {
    "compiled": ("with_typedtensor", True),
    "eager": ("with_typedtensor", False),
    "torch": ("with_torch", False),
    "torch.compile": ("with_torch", True),
    "jax.jit": ("with_jax", True),
}
LEAST_STEPS, MOST_STEPS, SECONDS = 3, 15, 3.0


class Workload(NamedTuple):
    make: Callable[[Any], Step]
    rivals: tuple[str, ...] = ()
    """Besides eager PyTorch: those that can beat it here."""
    tolerance: float = 2e-3


WORKLOADS = {
    "resnet": Workload(lambda w: w.images("resnet")),
    "mobile": Workload(lambda w: w.images("mobile"), ("torch.compile",), 2e-2),
    "gpt2": Workload(
        lambda w: w.text(GPT2, texts(GPT2.vocabulary, 1, 256), False), ("torch.compile",)
    ),
    "bf16": Workload(lambda w: w.text(GPT2, texts(GPT2.vocabulary, 1, 256), True), tolerance=2e-2),
    "ragged": Workload(lambda w: w.text(SMALL_GPT, problems.ragged_texts(), False)),
    "graphs": Workload(lambda w: w.graphs()),
    "long": Workload(lambda w: w.attention(), ("jax.jit",)),
    "lstm": Workload(lambda w: w.lstm(texts(256, 16, 256)), ("jax.jit",)),
    "ode": Workload(lambda w: w.ode(), ("jax.jit",)),
    "decode": Workload(lambda w: w.decode(half=False, growing=False)),
    "decode-bf16": Workload(lambda w: w.decode(half=True, growing=False), tolerance=0.15),
    "decode-concat": Workload(lambda w: w.decode(half=False, growing=True)),
}


class Measurement(NamedTuple):
    first_call: float
    step: float
    mebibytes: float
    results: np.ndarray
    """Of the first two steps, so that they depend on the gradients too."""


def resident(kind: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{kind}:")[1].split()[0]) / 1024


def clock() -> float:
    """On one core it is CPU time, with the C compiler's, which other programs disturb less."""
    if len(os.sched_getaffinity(0)) > 1:
        return time.perf_counter()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(step: Step) -> tuple[float, Any]:
    start = clock()
    result = step()
    return clock() - start, result


def measure(workload: str, contender: str) -> Measurement:
    module, compiled = CONTENDERS[contender]
    library, glibc = importlib.import_module(module).Workloads(compiled), ctypes.CDLL("libc.so.6")
    baseline = resident("VmRSS")
    step = WORKLOADS[workload].make(library)
    # The peak counts the weights, but not what it took to make them.
    gc.collect()
    glibc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    (first_call, first), (_, second) = timed(step), timed(step)
    peak = resident("VmHWM") - baseline
    # From here malloc keeps what is freed, as a tuned allocator would. It helps eager code most.
    glibc.mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
    glibc.mallopt(-4, 0)  # M_MMAP_MAX
    times: list[float] = []
    while len(times) < LEAST_STEPS or (len(times) < MOST_STEPS and sum(times) < SECONDS):
        times.append(timed(step)[0])
    return Measurement(first_call, median(times), peak, np.ravel([first, second]))


def in_a_new_process(workload: str, contender: str) -> Measurement:
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TYPEDTENSOR_CACHE=cache, TORCHINDUCTOR_CACHE_DIR=cache)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found = pool.submit(measure, workload, contender).result()
    print(f"{workload}, {contender}: {found.step * 1e3:.0f} ms", file=sys.stderr)
    return found


def row(workload: str) -> list[str]:
    rivals = ("torch", *WORKLOADS[workload].rivals)
    found = {name: in_a_new_process(workload, name) for name in ("compiled", "eager", *rivals)}
    ours, eager, torch = found["compiled"], found["eager"], found["torch"]
    for name, measurement in found.items():
        error = np.linalg.norm(measurement.results - torch.results) / np.linalg.norm(torch.results)
        if not error <= WORKLOADS[workload].tolerance:
            sys.exit(f"{workload}: the results of {name} differ from PyTorch's by {error:.1e}")
    best = min(rivals, key=lambda name: found[name].step)
    return [
        workload,
        f"{ours.step * 1e3:.0f}",
        f"{found[best].step * 1e3:.0f} ({best})",
        f"{found[best].step / ours.step:.2f}×",
        f"{torch.step / eager.step:.2f}×",
        f"{ours.first_call - ours.step:.1f}",
        f"{ours.mebibytes:.0f} ({torch.mebibytes:.0f})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--docs", action="store_true", help="also put the table in the manual")
    args, available = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    if not 1 <= args.cores <= len(available):
        parser.error(f"--cores takes 1 to {len(available)} on this machine")
    os.sched_setaffinity(0, available[: args.cores])
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(args.cores)
    os.environ.update(JAX_PLATFORMS="cpu", TORCHINDUCTOR_COMPILE_THREADS=str(args.cores))

    columns = ["Workload", "Compiled, ms", "Best rival, ms", "Compiled vs best rival"]
    columns += ["Eager vs PyTorch", "Compiling, s", "Peak MiB (PyTorch's)"]
    rows = chain([columns, ["---"] * len(columns)], map(row, args.workloads or WORKLOADS))
    lines = []
    for cells in rows:
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    if args.docs:
        table = "\n".join(lines)
        old = re.compile(r"^\| Workload \| Compiled.*(\n\|.*)*", re.MULTILINE)
        PAGE.write_text(old.sub(table, PAGE.read_text("utf-8"), count=1), "utf-8")


if __name__ == "__main__":
    main()

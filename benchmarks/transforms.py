"""`vmap`, `scan` and `recompute`, on one core.

    python benchmarks/transforms.py [per-sample] [scan] [recompute]

per-sample: compiled gradients for each of 128 samples, beside `torch.func.vmap`, taking turns.
scan: the first call of a recurrent network's gradient over 20 and 2,000 steps, with empty caches.
recompute: the peak memory and the time of a 12-layer transformer's step, with and without it.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

import typedtensor as tt
from typedtensor import nn

SAMPLES = 128


def seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def mlp(n: Any) -> Any:
    return n.Sequential(
        n.Linear(784, 256), n.ReLU(), n.Linear(256, 128), n.ReLU(), n.Linear(128, 10)
    )


def cnn(n: Any) -> Any:
    return n.Sequential(
        *(n.Conv2d(1, 16, 3, padding=1), n.ReLU(), n.MaxPool2d(2)),
        *(n.Conv2d(16, 32, 3, padding=1), n.ReLU(), n.MaxPool2d(2)),
        *(n.Flatten(), n.Linear(32 * 7 * 7, 10)),
    )


def per_sample() -> None:
    for build, shape in (mlp, (784,)), (cnn, (1, 28, 28)):
        compare(build, tt.randn(SAMPLES, *shape), tt.randint(SAMPLES, high=10))


def compare(build: Callable[[Any], Any], xs: Any, labels: Any) -> None:
    import torch

    model, twin = build(nn), build(torch.nn)
    weights = {name: torch.tensor(x.numpy()) for name, x in model.state_dict().items()}
    given = weights, torch.tensor(xs.numpy()), torch.tensor(labels.numpy())

    def gradients(x: Any, label: Any) -> Any:
        return nn.cross_entropy(model(x[None].trace()), label[None]).backward().of(model)

    def loss(weights: Any, x: Any, label: Any) -> Any:
        logits = torch.func.functional_call(twin, weights, x[None])
        return torch.nn.functional.cross_entropy(logits, label[None])

    compiled, theirs = (
        tt.compile(tt.vmap(gradients)),
        torch.func.vmap(torch.func.grad(loss), (None, 0, 0)),
    )
    sides = [
        lambda: compiled(xs, labels),
        lambda: tt.vmap(gradients)(xs, labels),
        lambda: theirs(*given),
    ]
    expected = theirs(*given)
    for name, found in compiled(xs, labels).items():
        # Rounding can move a few inputs of a ReLU or a maximum to the other side.
        assert np.isclose(found.numpy(), expected[name], 1e-3, 1e-5).mean() > 0.999, name
    rounds = [list(map(seconds, sides)) for _ in range(9)]
    ours, eager, rival = (1e3 * median(times) for times in zip(*rounds, strict=True))
    print(
        f"per-sample {build.__name__}: compiled {ours:.1f} ms, eager {eager:.1f} ms, "
        f"torch.func.vmap {rival:.1f} ms; speed-up {median(c / a for a, _, c in rounds):.2f}"
    )


def first_call(length: int) -> None:
    cell, xs = nn.Linear(32, 32), tt.randn(length, 8, 32)

    @tt.compile
    def gradients(xs: Any) -> Any:
        last, _ = tt.scan(lambda h, x: ((cell(h) + x).tanh(), None), tt.zeros(8, 32), xs.trace())
        return last.square().mean().backward()

    start = os.times()
    gradients(xs)
    print(sum(os.times()[:4]) - sum(start[:4]))  # with the C compiler's time


def scan() -> None:
    def measured(length: int) -> float:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, "--first-call", str(length)]
            return float(
                subprocess.check_output(command, env=os.environ | {"TYPEDTENSOR_CACHE": cache})
            )

    rounds = [(measured(20), measured(2000)) for _ in range(3)]
    short, long = map(median, zip(*rounds, strict=True))
    print(
        f"scan: first call {short:.2f} s for 20 steps, {long:.2f} s for 2,000; {long / short:.2f}"
    )


def recompute() -> None:
    for mode, wrap in ("eager", lambda step: step), ("compiled", tt.compile):
        plain, saving = (transformer(wrap, keep) for keep in (lambda block: block, tt.recompute))
        print(
            f"recompute, {mode}: {plain[0]:.0f} MiB becomes {saving[0]:.0f} MiB "
            f"({saving[0] / plain[0]:.2f}), in {saving[1] / plain[1]:.2f} times the time"
        )


def transformer(wrap: Callable[[Any], Any], keep: Callable[[Any], Any]) -> tuple[float, float]:
    """The peak in MiB of the first step, gradients included, and the time of a later one."""
    blocks = nn.Sequential(*(nn.TransformerEncoderLayer(128, 4, 512) for _ in range(12)))
    x = tt.randn(8, 128, 128)

    def step(x: Any) -> Any:
        x = x.trace()
        for block in blocks:
            x = keep(block)(x, causal=True)
        return x.sin().mean().backward()

    run = wrap(step)
    tracemalloc.start()
    run(x)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return peak, min(seconds(lambda: run(x)) for _ in range(3))


def main() -> None:
    parts = {"per-sample": per_sample, "scan": scan, "recompute": recompute}
    parser = argparse.ArgumentParser(description="Measure vmap, scan and recompute.")
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--first-call", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not set(args.parts) <= set(parts):
        parser.error(f"choose among {', '.join(parts)}")
    if args.first_call:
        return first_call(args.first_call)
    for name in args.parts or parts:
        parts[name]()
    return None


if __name__ == "__main__":
    main()

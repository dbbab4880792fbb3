"""A tour of mistakes, each with what mypy says of it and what the run time says.

    python examples/shape_errors.py

This file is correct. The script makes a copy in which each `# Wrong:` comment takes the place of
the line under it, and then checks the copy and runs it. It needs mypy.
"""

import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal as L

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor1D, Tensor2D, Tensor3D, Tensor4D, f32, i64, nn, u8
from typedtensor.sizes import B, D, T


def layers_that_do_not_chain() -> nn.Module:
    # Wrong: return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(64, 10))
    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def a_miscounted_convolution(x: Tensor4D[B, L[1], L[28], L[28]]) -> Tensor2D[B, L[10]]:
    features = nn.Conv2d(1, 8, kernel_size=3)(x).flatten(1)
    # Wrong: return nn.Linear(8 * 28 * 28, 10)(features)
    return nn.Linear(8 * 26 * 26, 10)(features)


def a_missing_transpose(q: Tensor3D[B, T, D], k: Tensor3D[B, T, D]) -> Tensor3D[B, T, T]:
    # Wrong: return q @ k
    return q @ k.mT


def a_column_minus_a_row(predicted: Tensor2D[B, L[1]], target: Tensor1D[B]) -> Tensor0D:
    """NumPy and PyTorch average a [B, B] matrix here, and the model learns the mean."""
    # Wrong: return (predicted - target).square().mean()
    return (predicted.squeeze(1) - target).square().mean()


def a_reshape_that_scrambles(x: Tensor3D[B, T, L[64]]) -> Tensor4D[B, L[8], T, L[8]]:
    """The count of elements is right, so only the types can see this one."""
    b, t, _ = x.shape
    # Wrong: return x.reshape(b, 8, t, 8)
    return x.reshape(b, t, 8, 8).swapaxes(1, 2)


def a_mean_over_the_wrong_axis(x: Tensor3D[B, T, D]) -> Tensor2D[B, D]:
    """Legal, but not what the signature promises. `@tt.checked` would see it at run time too."""
    # Wrong: return x.mean(axis=0)
    return x.mean(axis=1)


def mixed_dtypes(pixels: Tensor2D[B, D, NoTape, u8], mean: Tensor1D[D]) -> Tensor2D[B, D]:
    # Wrong: return pixels - mean
    return pixels.astype(f32) - mean


def a_forgotten_trace(x: Tensor2D[B, L[4]], y: Tensor1D[B, NoTape, i64]) -> tt.Gradients:
    # Wrong: return nn.cross_entropy(nn.Linear(4, 3)(x), y).backward()
    return nn.cross_entropy(nn.Linear(4, 3)(x.trace()), y).backward()


CALLS: list[Callable[[], object]] = [
    lambda: layers_that_do_not_chain(),
    lambda: a_miscounted_convolution(tt.randn(2, 1, 28, 28)),
    lambda: a_missing_transpose(tt.randn(2, 5, 16), tt.randn(2, 5, 16)),
    lambda: a_column_minus_a_row(tt.randn(32, 1), tt.randn(32)),
    lambda: a_reshape_that_scrambles(tt.randn(2, 5, 64)),
    lambda: a_mean_over_the_wrong_axis(tt.randn(2, 5, 16)),
    lambda: mixed_dtypes(tt.zeros(2, 784, dtype=u8), tt.zeros(784)),
    lambda: a_forgotten_trace(tt.randn(2, 4), tt.tensor([0, 2])),
]


def outcome(call: Callable[[], object]) -> str:
    try:
        call()
    except tt.TypedTensorError as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def main() -> None:
    source = Path(__file__).read_text("utf-8")
    broken = re.sub(r"^( +)# Wrong: (.*)\n.*", r"\1\2", source, flags=re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "broken.py")
        path.write_text(broken, "utf-8")
        command = [sys.executable, "-m", "typedtensor", "check", str(path)]
        report = subprocess.run(command, capture_output=True, text=True)
        calls = runpy.run_path(str(path))["CALLS"]
        if report.returncode != 1:
            sys.exit(report.stdout + report.stderr)
        errors = re.findall(r"broken\.py:(\d+): error: (.*)", report.stdout)
        for (line, message), call in zip(errors, calls, strict=True):
            print(broken.splitlines()[int(line) - 1].strip())
            print(f"    mypy:     {message}\n    run time: {outcome(call)}\n")


if __name__ == "__main__":
    main()

"""How much the plugin adds to mypy's time on a 2,000-line file of models.

python benchmarks/plugin_overhead.py [ROUNDS]

"Edited" is the everyday case: libraries are in the cache and the file has changed.
It fails if the plugin adds more than 30% in either case.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

LINES, TARGET = 2000, 1.3
HEADER = """\
from typing import Generic, TypeVar
from typing import Literal as L

import typedtensor as tt
from typedtensor import Mul, NoTape, Tape, Tensor1D, Tensor2D, Tensor3D, Tensor4D, i64, nn, optim

B = TypeVar("B", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
T = TypeVar("T", bound=int)
Tp = TypeVar("Tp", bound=Tape)
"""
MODELS = """

class Block{n}(nn.Module, Generic[H, D]):
    def __init__(self, heads: H, size: D) -> None:
        self.heads, self.size = heads, size
        width = heads * size
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor3D[B, T, Mul[H, D], Tp]) -> Tensor3D[B, T, Mul[H, D], Tp]:
        b, t, width = x.shape
        qkv = self.qkv(self.norm1(x)).reshape(b, t, 3, self.heads, self.size)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT / self.size**0.5).softmax()
        x = x + self.out((weights @ v).swapaxes(1, 2).reshape(b, t, width))
        return x + self.down(self.up(self.norm2(x)).gelu())


class Classifier{n}(nn.Module):
    def __init__(self) -> None:
        self.stem = nn.Sequential(nn.Conv2d(3, {c}, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.patches = nn.Conv2d({c}, 4 * {c}, 4, stride=4)
        self.positions = nn.parameter(tt.zeros(16, 4 * {c}))
        self.block = Block{n}[L[4], L[{c}]](4, {c})
        self.head = nn.Linear(4 * {c}, 10)

    def forward(self, images: Tensor4D[B, L[3], L[32], L[32], Tp]) -> Tensor2D[B, L[10], Tp]:
        tokens = self.patches(self.stem(images)).flatten(2).mT + self.positions
        return self.head(self.block(tokens).mean(axis=1))


def train{n}(images: Tensor4D[B, L[3], L[32], L[32]], labels: Tensor1D[B, NoTape, i64]) -> None:
    model = Classifier{n}()
    opt = optim.Adam(model, lr=1e-3)
    for x, y in tt.data.batches(images, labels, size=32):
        loss = nn.cross_entropy(model(x.trace()), y)
        opt.step(loss.backward())
        print(loss.item())
"""
SETTINGS = {
    "plain": "[mypy]\nallow_redefinition = True\n",
    "plugin": "[mypy]\nallow_redefinition = True\nplugins = typedtensor.mypy\n",
}


def source() -> str:
    text, number = HEADER, 0
    while text.count("\n") < LINES:
        number += 1
        text += MODELS.format(n=number, c=8 + number)
    return text


def seconds(folder: Path, name: str, cache: str, text: str) -> float:
    (folder / "models.py").write_text(text)
    (folder / "mypy.ini").write_text(SETTINGS[name])
    command = [sys.executable, "-m", "mypy", "--cache-dir", cache, "models.py"]
    # An installed package has its bytecode, which a checkout may be kept from writing.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    elapsed = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"mypy ({name}) does not accept the file:\n{done.stdout}{done.stderr}")
    return elapsed


def main() -> int:
    rounds, text = int(sys.argv[1]) if sys.argv[1:] else 5, source()
    times: dict[tuple[str, str], list[float]] = {}
    with TemporaryDirectory() as temporary:
        seconds(Path(temporary), "plugin", "warm-up", HEADER)
        for number in range(rounds):
            for turn, case in enumerate(["No cache", *["Edited"] * 3]):
                for name in SETTINGS:  # In turns, so that a noisy spell falls on both alike.
                    elapsed = seconds(Path(temporary), name, f"{name}{number}", f"{text}# {turn}\n")
                    times.setdefault((case, name), []).append(elapsed)
    print(f"{len(text.splitlines())} lines, medians over {rounds} rounds")
    ratios = []
    for case in ("No cache", "Edited"):
        plain, plugin = (statistics.median(times[case, name]) for name in SETTINGS)
        ratios.append(plugin / plain)
        print(f"{case:9} mypy {plain:.2f} s, with the plugin {plugin:.2f} s: {ratios[-1]:.2f}x")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())

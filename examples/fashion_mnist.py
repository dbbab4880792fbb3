"""Train a small CNN on Fashion-MNIST, and plot its learning curve.

    python examples/fashion_mnist.py /usr/share/datasets/fashion-mnist

The folder holds the data set's four IDX files, as Debian's `dataset-fashion-mnist` installs them.
The plot needs `matplotlib`.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Literal as L

from matplotlib.figure import Figure

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor1D, Tensor2D, Tensor3D, f32, i64, nn, optim, u8
from typedtensor.sizes import B, Tp


class Cnn(nn.Module):
    def __init__(self) -> None:
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.head = nn.Sequential(
            nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)
        )

    def forward(self, pixels: Tensor3D[B, L[28], L[28], Tp, u8]) -> Tensor2D[B, L[10], Tp]:
        images = (pixels.astype(f32).unsqueeze(1) - 73) / 90  # The training set's mean and spread.
        return self.head(self.features(images).flatten(1))


@dataclass
class Split:
    images: Tensor3D[int, L[28], L[28], NoTape, u8]
    labels: Tensor1D[int, NoTape, i64]


def read(folder: Path, prefix: str) -> Split:
    """`check` is where sizes that only the files know become types."""

    def path(name: str) -> Path:
        plain = folder / f"{prefix}-{name}-ubyte"
        return plain if plain.exists() else plain.with_suffix(".gz")

    images, labels = tt.data.read_idx(path("images-idx3")), tt.data.read_idx(path("labels-idx1"))
    return Split(
        Tensor3D[int, L[28], L[28], NoTape, u8].check(images),
        Tensor1D[int, NoTape, u8].check(labels).astype(i64),
    )


@dataclass
class Score:
    loss: float
    accuracy: float


def train(model: Cnn, training: Split, test: Split, epochs: int) -> list[tuple[float, Score]]:
    """Each epoch's mean training loss, and its score on the test set."""
    loader = tt.data.batches(training.images, training.labels, size=64, shuffle=True, progress=True)
    opt = optim.AdamW(model, lr=optim.warmup(optim.cosine(3e-3, epochs * len(loader)), 100))

    @tt.compile
    def step(x: Tensor3D[B, L[28], L[28], NoTape, u8], y: Tensor1D[B, NoTape, i64]) -> Tensor0D:
        loss = nn.cross_entropy(model(x.trace()), y)
        opt.step(loss.backward())
        return loss.detach()

    history = []
    for epoch in range(1, epochs + 1):
        loss = sum(step(x, y).item() * len(y) for x, y in loader) / len(training.labels)
        score = evaluate(model, test)
        print(f"epoch {epoch}: training loss {loss:.3f}, test accuracy {score.accuracy:.4f}")
        history.append((loss, score))
    return history


def evaluate(model: Cnn, split: Split) -> Score:
    """Without a tape, dropout is off and nothing is kept for a backward pass."""
    loss, right = 0.0, 0
    for x, y in tt.data.batches(split.images, split.labels, size=100):
        logits = model(x)
        loss += nn.cross_entropy(logits, y, reduction="sum").item()
        right += (logits.argmax(axis=1) == y).astype(i64).sum().item()
    return Score(loss / len(split.labels), right / len(split.labels))


def plot(history: list[tuple[float, Score]], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    epochs = range(1, len(history) + 1)
    left.plot(epochs, [loss for loss, _ in history], "o-", label="training (with dropout)")
    left.plot(epochs, [score.loss for _, score in history], "o-", label="test")
    left.set(xlabel="epoch", ylabel="cross-entropy", xticks=epochs)
    left.legend()
    right.plot(epochs, [score.accuracy for _, score in history], "o-", color="C1")
    right.set(xlabel="epoch", ylabel="test accuracy", xticks=epochs)
    figure.suptitle("A CNN on Fashion-MNIST")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a CNN on Fashion-MNIST.")
    parser.add_argument("folder", type=Path, help="where the four IDX files are")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("fashion_mnist.png"))
    args = parser.parse_args()
    if args.epochs < 1 or not args.plot.parent.is_dir():
        parser.error("--epochs must be 1 or more, and --plot in a folder that exists")
    try:
        training, test = read(args.folder, "train"), read(args.folder, "t10k")
    except tt.TypedTensorError as error:
        parser.error(str(error))
    tt.seed(args.seed)
    history = train(Cnn(), training, test, args.epochs)
    plot(history, args.plot)
    print(f"learning curve in {args.plot}\ntest accuracy {history[-1][1].accuracy:.4f}")


if __name__ == "__main__":
    main()

"""A whole training script: a schedule, clipping, an average of the weights, resuming and a bar.

    python examples/training_script.py --checkpoint spirals.safetensors

Stop it at any time and run it again. It goes on from the last finished epoch, and ends with the
very weights of an unbroken run. The plot needs `matplotlib`.
"""

import argparse
import copy
import math
from pathlib import Path
from typing import Literal as L

from matplotlib.figure import Figure
from tqdm import tqdm

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor1D, Tensor2D, f32, i64, nn, optim
from typedtensor.sizes import B, Tp

WIDTH, DEPTH = 64, 2


def spirals(count: B) -> tuple[Tensor2D[B, L[2]], Tensor1D[B, NoTape, i64]]:
    """Points on three arms, and the arm of each."""
    arm, radius = tt.randint(count, high=3), tt.rand(count).sqrt()
    angle = 2 * math.pi * (radius + arm.astype(f32) / 3) + 0.3 * tt.randn(count)
    return 2 * radius[:, None] * tt.stack([angle.cos(), angle.sin()], axis=1), arm


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.first = nn.Linear(2, WIDTH)
        self.hidden = [nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH)]
        self.drop = nn.Dropout(0.1)
        self.last = nn.Linear(WIDTH, 3)

    def forward(self, x: Tensor2D[B, L[2], Tp]) -> Tensor2D[B, L[3], Tp]:
        x = self.first(x).relu()
        for layer in self.hidden:
            x = x + self.drop(layer(x).relu())
        return self.last(x)


def train(checkpoint: Path, epochs: int) -> Classifier:
    """The average of the weights, after all the epochs."""
    tt.seed(0)
    training, (points, arms) = spirals(4096), spirals(1000)
    loader = tt.data.batches(*training, size=64, shuffle=True, drop_last=True)
    model = Classifier()
    average = copy.deepcopy(model)
    schedule = optim.warmup(optim.cosine(1e-2, epochs * len(loader)), len(loader))
    opt = optim.AdamW(model, lr=schedule, weight_decay=0.05)
    opt.group(lambda name, parameter: parameter.ndim < 2, weight_decay=0)

    @tt.compile
    def step(x: Tensor2D[B, L[2]], y: Tensor1D[B, NoTape, i64]) -> Tensor0D:
        loss = nn.cross_entropy(model(x.trace()), y)
        opt.step(loss.backward().clip_norm(1.0))
        optim.ema_update(average, model, decay=0.98)
        return loss.detach()

    # Load last: the file also holds the random stream, which making a layer would move on.
    both = {"model": model, "average": average}
    done = tt.load(checkpoint, both, opt).extra["epochs"] if checkpoint.exists() else 0
    with tqdm(range(done, epochs), initial=done, total=epochs, unit="epoch") as bar:
        for epoch in bar:
            loss = sum(step(x, y).item() for x, y in loader) / len(loader)
            accuracy = (average(points).argmax(axis=1) == arms).astype(f32).mean()
            bar.set_postfix(loss=f"{loss:.3f}", accuracy=f"{accuracy:.3f}", lr=f"{opt.lr:.1e}")
            tt.save(checkpoint, both, opt, extra={"epochs": epoch + 1})
    return average


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier of three spirals.")
    parser.add_argument("--checkpoint", type=Path, default=Path("spirals.safetensors"))
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--plot", type=Path, default=Path("spirals.png"))
    args = parser.parse_args()
    if args.epochs < 1 or not (args.plot.parent.is_dir() and args.checkpoint.parent.is_dir()):
        parser.error("--epochs must be 1 or more, and both files in folders that exist")
    model = train(args.checkpoint, args.epochs)

    points, arms = spirals(1000)
    axis = tt.linspace(-2.1, 2.1, 200)
    grid = tt.stack([axis.broadcast_to(200, 200), axis.broadcast_to(200, 200).T], axis=-1)
    regions = model(grid.reshape(-1, 2)).argmax(axis=1).reshape(200, 200)
    figure = Figure(figsize=(4, 4), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(axis, axis, regions, alpha=0.3)
    axes.scatter(points[:, 0], points[:, 1], c=arms, s=6)
    axes.set(title="Unseen points, and the model's regions", aspect="equal")
    figure.savefig(args.plot)
    accuracy = (model(points).argmax(axis=1) == arms).astype(f32).mean()
    print(f"plot in {args.plot}\ntest accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()

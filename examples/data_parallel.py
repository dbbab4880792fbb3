"""Fit a classifier on several processes, and resume from a checkpoint if there is one.

    mpiexec -n 2 python examples/data_parallel.py --checkpoint run.safetensors

Without `mpiexec` the same script is a world of one, and learns the same parameters.
"""

import argparse
from pathlib import Path
from typing import Literal as L

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor1D, Tensor2D, i64, nn, optim
from typedtensor.sizes import B

parser = argparse.ArgumentParser(description="Fit a classifier on several processes.")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--checkpoint", type=Path, help="where to save after each epoch")
options = parser.parse_args()

world = tt.distributed.init()

tt.seed(0)  # Every rank makes the whole data set: points, labelled by a hidden linear map.
points = tt.randn(4001, 32)
labels = (points @ tt.randn(32, 10)).argmax(axis=1)
loader = world.shard(tt.data.batches(points, labels, size=120 // world.size, shuffle=True))

model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 10))
opt = optim.Adam(model, lr=3e-3)
world.broadcast(model)


@tt.compile
def step(x: Tensor2D[B, L[32]], y: Tensor1D[B, NoTape, i64]) -> Tensor0D:
    loss = nn.cross_entropy(model(x.trace()), y)
    opt.step(world.average(loss.backward()))  # weighted by the sizes of the ranks' batches
    return world.average(loss.detach())


done = 0
if options.checkpoint and options.checkpoint.exists():
    done = world.load(options.checkpoint, model, opt).extra["epochs"]

for epoch in range(done + 1, options.epochs + 1):
    losses = [step(x, y).item() for x, y in loader]
    if options.checkpoint:
        world.save(options.checkpoint, model, opt, extra={"epochs": epoch})
    if world.rank == 0:
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")

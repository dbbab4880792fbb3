"""Your own layer and your own op, both checked like the library's.

    python examples/custom_layer.py

The layer is a radial basis: each output is a bump around a centre that is learnt. The op is
rounding with a straight-through gradient, which lets a network learn to give whole numbers.
"""

import argparse
from typing import Literal as L

import numpy as np

import typedtensor as tt
from typedtensor import Tensor, Tensor2D, f32, nn, optim
from typedtensor.sizes import B, D, Lead, Tp


class RadialBasis(nn.Module):
    """Written in tensor ops, so it needs no backward pass. `*Lead` is any leading axes."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.centres = nn.parameter(tt.randn(outputs, inputs))
        self.log_sharpness = nn.parameter(tt.zeros(outputs))

    def forward(self, x: Tensor[tuple[*Lead, D], Tp]) -> Tensor[tuple[*Lead, int], Tp]:
        lengths, products = x.square().sum(axis=-1, keepdims=True), x @ self.centres.T
        squared_distance = lengths - 2 * products + self.centres.square().sum(axis=1)
        return (-squared_distance * self.log_sharpness.exp()).exp()


@tt.custom_op(
    forward=lambda x: np.rint(x),  # On arrays.
    backward=lambda grad, out, x: grad,  # On tensors. The true slope, zero, would teach nothing.
)
def round_through(x: Tensor[tuple[*Lead], Tp]) -> Tensor[tuple[*Lead], Tp]:
    """The signature is the op's shape rule, before and at run time. The body never runs."""
    raise NotImplementedError


def rings(points: Tensor2D[B, L[2]]) -> Tensor[tuple[B]]:
    """The task: each point's distance from the origin, to the nearest whole number."""
    return round_through(points.norm(axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train through a custom layer and a custom op.")
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    tt.seed(0)
    model = nn.Sequential(RadialBasis(2, 32), nn.Linear(32, 1), round_through)
    opt = optim.Adam(model, lr=2e-2)

    @tt.compile
    def step() -> None:
        points = tt.randn(128, 2)
        opt.step(nn.mse_loss(model(points.trace())[:, 0], rings(points)).backward())

    for _ in range(args.steps):
        step()
    points = tt.randn(2000, 2)
    print(model.summary(points))
    print(f"exactly right {(model(points)[:, 0] == rings(points)).astype(f32).mean().item():.3f}")


if __name__ == "__main__":
    main()

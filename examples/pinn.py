"""A physics-informed network: a loss made of the network's own second derivative.

    python examples/pinn.py

It solves a damped spring, u'' + 2 d u' + w² u = 0 with u(0) = 1 and u'(0) = 0, from the equation
alone. `tt.grad` gives a gradient that owns a tape, so it can be differentiated again and trained
through. The plot needs `matplotlib`.
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure

import typedtensor as tt
from typedtensor import OwnsTape, Tensor0D, Tensor1D, nn, optim
from typedtensor.sizes import N, Tp

DAMPING, FREQUENCY, END = 0.3, 3.0, 5.0


class Spring(nn.Module):
    def __init__(self) -> None:
        self.net = nn.Sequential(
            nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
        )

    def forward(self, t: Tensor1D[N, Tp]) -> Tensor1D[N, Tp]:
        return self.net((t - END / 2).unsqueeze(1)).squeeze(1)


def exact(t: Tensor1D[N]) -> Tensor1D[N]:
    rate = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return (-DAMPING * t).exp() * ((rate * t).cos() + DAMPING / rate * (rate * t).sin())


def violation(model: Spring, times: Tensor1D[N]) -> Tensor0D[OwnsTape]:
    """How far the model is from the equation at these times, and from its start at time 0."""
    t = tt.concat([tt.zeros(1), times]).trace()
    u = model(t)
    speed = tt.grad(u, t)  # Each u depends on its own t alone, so this is du/dt.
    acceleration = tt.grad(speed, t)
    residual = (acceleration + 2 * DAMPING * speed) / FREQUENCY**2 + u
    return 10 * residual.square().mean() + (u[0] - 1) ** 2 + speed[0] ** 2


def train(model: Spring, steps: int) -> None:
    opt = optim.Adam(model, lr=optim.cosine(1e-2, steps))

    @tt.compile
    def step() -> Tensor0D:
        loss = violation(model, END * tt.rand(127))
        opt.step(loss.backward())
        return loss.detach()

    for done in range(steps):
        loss = step()
        if done % 2000 == 0 or done == steps - 1:
            print(f"step {done + 1}: loss {loss.item():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve a damped spring with a network.")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--plot", type=Path, default=Path("pinn.png"))
    args = parser.parse_args()
    if args.steps < 1 or not args.plot.parent.is_dir():
        parser.error("--steps must be 1 or more, and --plot in a folder that exists")
    tt.seed(0)
    model = Spring()
    train(model, args.steps)

    t = tt.linspace(0, END, 200)
    u = model(t).detach()
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(t, exact(t), linewidth=5, color="0.8", label="exact")
    axes.plot(t, u, label="network")
    axes.set(title="A damped spring, learnt from its equation", xlabel="t", ylabel="u")
    axes.legend()
    figure.savefig(args.plot)
    print(f"plot in {args.plot}\nlargest error {(u - exact(t)).abs().max().item():.4f}")


if __name__ == "__main__":
    main()

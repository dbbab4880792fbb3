"""A neural ODE, trained through a solver that chooses its own step sizes.

    python examples/neural_ode.py

A network learns the motion of a damped pendulum from a few observations of each swing. The solver
is a `tt.while_loop` inside a `tt.scan`. So the training step is compiled once, although the number
of solver steps changes as the network learns.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor1D, Tensor2D, Tensor3D, i64, nn, optim
from typedtensor.sizes import B, T, Tp

States: TypeAlias = Tensor2D[B, Literal[2], Tp]
"""An angle and its rate of change, for each pendulum."""


@dataclass
class Solver(Generic[B, Tp]):
    y: States[B, Tp]
    time: Tensor0D
    size: Tensor0D  # of the next step
    steps: Tensor0D[NoTape, i64]


def solve(
    field: Callable[[States[B, Tp]], States[B, Tp]],
    start: States[B, Tp],
    times: Tensor1D[T],
    tolerance: float,
) -> tuple[Tensor3D[T, B, Literal[2], Tp], Tensor0D[NoTape, i64]]:
    """The states at these times, by the Bogacki-Shampine method, and how many steps that took."""

    def advance(solver: Solver[B, Tp], end: Tensor0D) -> tuple[Solver[B, Tp], States[B, Tp]]:
        def attempt(s: Solver[B, Tp]) -> Solver[B, Tp]:
            last = s.size >= end - s.time
            h = tt.where(last, end - s.time, s.size)
            k1 = field(s.y)
            k2 = field(s.y + h / 2 * k1)
            k3 = field(s.y + 3 * h / 4 * k2)
            y = s.y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            # No gradient is meant to go through the choice of the step's size.
            gap = (h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * field(y)) / 72).detach()
            error = gap.abs().max() / tolerance
            good = error <= 1
            time = tt.where(good, tt.where(last, end, s.time + h), s.time)
            size = h * (0.9 * error ** (-1 / 3)).clamp(0.2, 5.0)
            return Solver(tt.where(good, y, s.y), time, size, s.steps + 1)

        solver = tt.while_loop(lambda s: s.time < end, attempt, solver, max_steps=100)
        return solver, solver.y

    first = Solver(start, tt.tensor(0.0), tt.tensor(0.1), tt.tensor(0))
    solver, states = tt.scan(advance, first, times)
    return states, solver.steps


def pendulum(y: States[B, Tp]) -> States[B, Tp]:
    return tt.stack([y[:, 1], -4 * y[:, 0].sin() - 0.3 * y[:, 1]], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn a pendulum's motion with a neural ODE.")
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be 1 or more")
    tt.seed(0)
    field = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 2))
    opt = optim.Adam(field, lr=optim.cosine(3e-2, args.steps))
    times = tt.linspace(0.25, 1.0, 4)

    @tt.compile
    def step() -> tuple[Tensor0D, Tensor0D[NoTape, i64]]:
        start = 3 * tt.rand(32, 2) - 1.5
        observed, _ = solve(pendulum, start, times, 1e-5)
        predicted, steps = solve(field, start.trace(), times, 1e-3)
        loss = nn.mse_loss(predicted, observed)
        opt.step(loss.backward())
        return loss.detach(), steps

    for done in range(args.steps):
        loss, steps = step()
        if done % 200 == 0 or done == args.steps - 1:
            print(f"step {done + 1}: {steps.item()} solver steps, loss {loss.item():.1e}")


if __name__ == "__main__":
    main()

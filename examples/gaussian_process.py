"""Gaussian process regression: linear algebra with gradients, in a compiled step.

    python examples/gaussian_process.py

It learns a length scale for each input by the marginal likelihood. Only the first of the three
inputs matters to the data, and the length scales show it.
"""

import argparse

import typedtensor as tt
from typedtensor import Tensor0D, Tensor1D, Tensor2D, linalg, nn, optim
from typedtensor.distributions import MultivariateNormal, Normal
from typedtensor.sizes import D, M, N, Tp


def observations(count: N, inputs: D) -> tuple[Tensor2D[N, D], Tensor1D[N]]:
    x = 6 * tt.rand(count, inputs) - 3
    return x, (2 * x[:, 0]).sin() + 0.1 * tt.randn(count)


class GaussianProcess(nn.Module):
    def __init__(self, inputs: int) -> None:
        self.length = nn.parameter(tt.zeros(inputs))
        self.signal = nn.parameter(tt.zeros())
        self.noise = nn.parameter(tt.zeros())

    def kernel(self, a: Tensor2D[N, D, Tp], b: Tensor2D[M, D, Tp]) -> Tensor2D[N, M, Tp]:
        """The squared-exponential kernel. Each parameter is the logarithm of what it names."""
        gaps = (a[:, None] - b[None]) / self.length.tape_like(a).exp()
        return (self.signal - 0.5 * gaps.square().sum(axis=2)).exp()

    def covariance(self, x: Tensor2D[N, D, Tp]) -> Tensor2D[N, N, Tp]:
        return self.kernel(x, x) + (self.noise.tape_like(x).exp() + 1e-4) * tt.eye(x.shape[0])

    def forward(self, x: Tensor2D[N, D, Tp], y: Tensor1D[N]) -> Tensor0D[Tp]:
        """The negative log marginal likelihood, in nats a point."""
        return -MultivariateNormal(tt.zeros_like(y), self.covariance(x)).log_prob(y) / len(y)

    def predict(self, x: Tensor2D[N, D], y: Tensor1D[N], new: Tensor2D[M, D]) -> Normal[tuple[M]]:
        factor = linalg.cholesky(self.covariance(x))
        between = self.kernel(x, new)
        mean = linalg.cholesky_solve(y, factor) @ between
        explained = linalg.solve_triangular(factor, between, upper=False).square().sum(axis=0)
        return Normal(mean, (self.signal.exp() + self.noise.exp() - explained).sqrt())


def train(model: GaussianProcess, x: Tensor2D[N, D], y: Tensor1D[N], steps: int) -> None:
    opt = optim.Adam(model, lr=0.1)

    @tt.compile
    def step() -> Tensor0D:
        loss = model(x.trace(), y)
        opt.step(loss.backward())
        return loss.detach()

    for done in range(steps):
        loss = step()
        if done % 50 == 0 or done == steps - 1:
            print(f"step {done + 1}: {loss.item():.3f} nats a point")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a Gaussian process to a noisy sine.")
    parser.add_argument("--steps", type=int, default=150)
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be 1 or more")
    tt.seed(0)
    x, y = observations(120, 3)
    model = GaussianProcess(3)
    train(model, x, y, args.steps)
    new, truth = observations(500, 3)
    guess = model.predict(x, y, new)
    inside = (truth - guess.mean).abs() < 1.96 * guess.stddev
    print("length scales", *(f"{length:.1f}" for length in model.length.exp().tolist()))
    print(f"unseen points inside the 95% interval {inside.astype(tt.f32).mean().item():.3f}")
    print(f"error on unseen points {nn.rmse_loss(guess.mean, truth).item():.3f}")


if __name__ == "__main__":
    main()

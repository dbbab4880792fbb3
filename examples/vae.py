"""A convolutional variational autoencoder: random draws inside a compiled step.

    python examples/vae.py

The images are discs at random places, so two latent numbers are enough. mypy follows the sizes
down through the convolutions and up through the transposed ones. The picture needs `matplotlib`.
"""

import argparse
from pathlib import Path
from typing import Literal as L

from matplotlib.figure import Figure

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor2D, Tensor4D, nn, optim
from typedtensor.distributions import Normal, kl_divergence
from typedtensor.sizes import B, Tp, Z

Images = Tensor4D[B, L[1], L[16], L[16], Tp]


def discs(count: B) -> Images[B, NoTape]:
    x, y = 3 + 9 * tt.rand(2, count, 1, 1, 1)
    grid = tt.linspace(0, 15, 16)
    distance = ((grid.reshape(1, 1, 1, 16) - x) ** 2 + (grid.reshape(1, 1, 16, 1) - y) ** 2).sqrt()
    return (3.5 - distance).clamp(0, 1)


class Vae(nn.Module):
    def __init__(self, latent: int) -> None:
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(8, 16, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(16 * 4 * 4, 2 * latent),
        )
        self.expand = nn.Sequential(nn.Linear(latent, 64), nn.SiLU(), nn.Linear(64, 256), nn.SiLU())
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
        )

    def encode(self, images: Images[B, Tp]) -> Normal[tuple[B, int], Tp]:
        """The distribution of each image's code."""
        mean, log_std = self.encoder(images).chunk(2, axis=1)
        return Normal(mean, log_std.exp())

    def decode(self, z: Tensor2D[B, Z, Tp]) -> Images[B, Tp]:
        """The logit of each pixel."""
        return self.decoder(self.expand(z).reshape(-1, 16, 4, 4))

    def forward(self, images: Images[B, Tp]) -> Tensor0D[Tp]:
        """The negative evidence lower bound, in nats an image."""
        code = self.encode(images)
        logits = self.decode(code.rsample())
        misfit = nn.binary_cross_entropy_with_logits(logits, images, reduction="sum")
        return (misfit + kl_divergence(code, Normal(0.0, 1.0)).sum()) / len(images)


def train(model: Vae, steps: int) -> None:
    opt = optim.Adam(model, lr=optim.cosine(5e-3, steps))

    @tt.compile
    def step(images: Images[B, NoTape]) -> Tensor0D:
        loss = model(images.trace())
        opt.step(loss.backward())
        return loss.detach()

    for done in range(steps):
        loss = step(discs(32))
        if done % 500 == 0 or done == steps - 1:
            print(f"step {done + 1}: {loss.item():.1f} nats an image")


def draw(model: Vae, path: Path) -> None:
    images = discs(36)
    axis = tt.linspace(-1.5, 1.5, 6)
    grid = tt.stack([axis.broadcast_to(6, 6), axis.broadcast_to(6, 6).T], axis=-1)
    panels = {
        "unseen images": images,
        "their reconstructions": model.decode(model.encode(images).mean).sigmoid(),
        "a grid of codes, decoded": model.decode(grid.reshape(36, 2)).sigmoid(),
    }
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, (title, tiles) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        framed = tiles.pad((1, 1, 1, 1), value=0.3)
        axes.imshow(tt.rearrange(framed, "(r c) 1 h w -> (r h) (c w)", r=6), cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a VAE on pictures of discs.")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--plot", type=Path, default=Path("vae.png"))
    args = parser.parse_args()
    if args.steps < 1 or not args.plot.parent.is_dir():
        parser.error("--steps must be 1 or more, and --plot in a folder that exists")
    tt.seed(0)
    model = Vae(2)
    train(model, args.steps)
    draw(model, args.plot)
    print(f"picture in {args.plot}\nnats an unseen image {model(discs(500)).item():.1f}")


if __name__ == "__main__":
    main()

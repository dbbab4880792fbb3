"""A small diffusion U-Net, fed from a folder of pictures by worker processes.

    python examples/diffusion.py [FOLDER]

Without a folder it paints one of coloured squares. The sizes come from a config class, the levels
are lists of layers, and the checker follows both. It needs `pillow`.
"""

import argparse
import math
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

import typedtensor as tt
from typedtensor import NoTape, Tensor0D, Tensor1D, Tensor2D, Tensor4D, nn, optim
from typedtensor.sizes import B, C, D, H, Tp, W


@dataclass
class Config:
    size: int = 16
    colours: int = 3
    widths: tuple[int, int, int] = (16, 32, 64)
    time_width: int = 32
    levels_of_noise: int = 100


class Pictures:
    """A dataset as PyTorch has them. Each picture is cropped, scaled and flipped at random."""

    def __init__(self, folder: Path, size: int) -> None:
        kinds = (".jpg", ".jpeg", ".png", ".webp")
        self.paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in kinds)
        self.size = size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> NDArray[np.float32]:
        with Image.open(self.paths[index]) as file:
            picture = ImageOps.fit(file.convert("RGB"), (self.size, self.size))
        if random.random() < 0.5:
            picture = ImageOps.mirror(picture)
        return np.asarray(picture, np.float32).transpose(2, 0, 1) / 127.5 - 1


def paint_squares(folder: Path, count: int) -> Path:
    rng = random.Random(0)
    for index in range(count):
        picture, (x, y) = Image.new("RGB", (32, 32)), rng.choices(range(2, 16), k=2)
        colour = rng.choice(["red", "lime", "dodgerblue", "gold"])
        ImageDraw.Draw(picture).rectangle((x, y, x + 14, y + 14), colour)
        picture.save(folder / f"{index}.png")
    return folder


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.time = nn.Linear(time_width, outputs)
        self.norm = nn.GroupNorm(4, outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(
        self, x: Tensor4D[B, C, H, W, Tp], time: Tensor2D[B, D, Tp]
    ) -> Tensor4D[B, int, H, W, Tp]:
        y = self.first(x.silu()) + self.time(time)[:, :, None, None]
        return self.skip(x) + self.second(self.norm(y).silu())


class UNet(nn.Module):
    """From a noisy picture and its level of noise, to the velocity that made it."""

    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.time = nn.Sequential(nn.Linear(16, cfg.time_width), nn.SiLU())
        self.stem = nn.Conv2d(cfg.colours, cfg.widths[0], 3, padding=1)
        self.down, self.up = [], []
        for narrow, wide in zip(cfg.widths, cfg.widths[1:], strict=False):
            self.down.append(Block(narrow, wide, cfg.time_width))
            self.up.append(Block(wide + narrow, narrow, cfg.time_width))
        self.head = nn.Conv2d(cfg.widths[0], cfg.colours, 3, padding=1)

    def forward(self, x: Tensor4D[B, C, H, W, Tp], level: Tensor1D[B]) -> Tensor4D[B, C, H, W, Tp]:
        angles = level.tape_like(x)[:, None] * 2 ** tt.linspace(0, 6, 8)[None]
        time = self.time(tt.concat([angles.sin(), angles.cos()], axis=1))
        h, skips = self.stem(x), []
        for block in self.down:
            skips.append(h)
            h = block(nn.avg_pool2d(h, 2), time)
        for block in reversed(self.up):
            h = block(tt.concat([nn.interpolate(h, scale_factor=2), skips.pop()], axis=1), time)
        return self.head(h.silu())


def turned(
    a: Tensor4D[B, C, H, W], b: Tensor4D[B, C, H, W], level: Tensor1D[B]
) -> Tensor4D[B, C, H, W]:
    """`a` at level 0, and `b` at level 1. This is the cosine schedule."""
    angle = (level * (math.pi / 2))[:, None, None, None]
    return angle.cos() * a + angle.sin() * b


def train(model: UNet, pictures: Pictures, epochs: int, workers: int) -> None:
    loader = tt.data.batches(pictures, size=32, shuffle=True, workers=workers)
    opt = optim.AdamW(model, lr=optim.cosine(3e-3, epochs * len(loader)))

    @tt.compile
    def step(clean: Tensor4D[B, C, H, W]) -> Tensor0D:
        noise, level = tt.randn_like(clean), tt.rand(clean.shape[0])
        guess = model(turned(clean, noise, level).trace(), level)
        loss = nn.mse_loss(guess, turned(noise, -clean, level))
        opt.step(loss.backward().clip_norm(1.0))
        return loss.detach()

    for epoch in range(epochs):
        losses = [step(batch).item() for batch in loader]
        if epoch % 10 == 0 or epoch == epochs - 1:
            print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f}")


def sample(model: UNet, count: B) -> Tensor4D[B, int, int, int, NoTape]:
    """DDIM: from noise, follow the velocity back to a picture."""
    cfg = model.cfg
    x = tt.randn(count, cfg.colours, cfg.size, cfg.size)
    stride = tt.full(count, value=1 / cfg.levels_of_noise)
    for level in range(cfg.levels_of_noise, 0, -1):
        x = turned(x, -model(x, stride * level).detach(), stride)
    return x.clamp(-1, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a diffusion model on a folder of pictures.")
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--plot", type=Path, default=Path("diffusion.png"))
    args = parser.parse_args()
    if args.epochs < 1 or args.workers < 0 or not args.plot.parent.is_dir():
        parser.error("--epochs must be 1 or more, --workers 0 or more, and --plot in a folder")
    tt.seed(0)
    cfg = Config()
    model = UNet(cfg)
    with tempfile.TemporaryDirectory() as scratch:
        pictures = Pictures(args.folder or paint_squares(Path(scratch), 512), cfg.size)
        if not pictures:
            parser.error(f"there are no pictures in {args.folder}")
        train(model, pictures, args.epochs, args.workers)
    sheet = tt.rearrange(sample(model, 24), "(r c) rgb h w -> (r h) (c w) rgb", r=3)
    picture = Image.fromarray(((sheet + 1) * 127.5).astype(tt.u8).numpy())
    picture.resize((4 * picture.width, 4 * picture.height), Image.Resampling.NEAREST).save(
        args.plot
    )
    print(f"samples in {args.plot}")


if __name__ == "__main__":
    main()

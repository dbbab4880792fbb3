"""ResNet-18 on published ImageNet weights.

    python examples/resnet18.py photo.jpg

It needs `huggingface_hub` and `pillow`. The layers have the names that timm's file uses.
"""

import argparse
from pathlib import Path
from typing import Literal as L

import numpy as np

import typedtensor as tt
from typedtensor import NoTape, Tensor2D, Tensor3D, Tensor4D, f32, nn, u8
from typedtensor.sizes import B, C, H, Tp, W


class Block(nn.Module):
    """Two convolutions and a shortcut. With a stride, both must halve the height and width."""

    def __init__(self, channels: int, wide: int, stride: int = 1) -> None:
        self.conv1 = nn.Conv2d(channels, wide, 3, stride=stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(wide)
        self.conv2 = nn.Conv2d(wide, wide, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(wide)
        self.downsample = None
        if stride != 1 or channels != wide:
            self.downsample = nn.Sequential(
                nn.Conv2d(channels, wide, 1, stride=stride, bias=False), nn.BatchNorm2d(wide)
            )

    def forward(self, x: Tensor4D[B, C, H, W, Tp]) -> Tensor4D[B, int, int, int, Tp]:
        shortcut = x if self.downsample is None else self.downsample(x)
        inner = self.bn1(self.conv1(x)).relu()
        return (shortcut + self.bn2(self.conv2(inner))).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, images: Tensor4D[B, L[3], H, W, Tp]) -> Tensor2D[B, L[1000], Tp]:
        stem = self.pool(self.bn1(self.conv1(images)).relu())
        features = self.layer4(self.layer3(self.layer2(self.layer1(stem))))
        return self.fc(features.mean(axis=(2, 3)))


def fetch() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def read_photo(path: Path) -> Tensor3D[L[3], L[224], L[224]]:
    """The middle of a picture, scaled and normalised as the weights expect."""
    from PIL import Image, ImageOps

    with Image.open(path) as photo:
        upright = ImageOps.exif_transpose(photo).convert("RGB")
    square = ImageOps.fit(upright, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = Tensor3D[L[224], L[224], L[3], NoTape, u8](np.asarray(square)).astype(f32) / 255
    mean, std = tt.tensor([0.485, 0.456, 0.406]), tt.tensor([0.229, 0.224, 0.225])
    return ((pixels - mean) / std).permute(2, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Give each photo's likeliest ImageNet classes.")
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path, help="a safetensors file, instead of timm's")
    args = parser.parse_args()
    model = ResNet18()
    tt.load(args.weights or fetch(), model)
    for path in args.photos:
        chances, classes = model(read_photo(path).unsqueeze(0))[0].softmax().topk(5)
        pairs = zip(classes.tolist(), chances.tolist(), strict=True)
        print(f"{path}:", ", ".join(f"class {index} ({chance:.1%})" for index, chance in pairs))


if __name__ == "__main__":
    main()

"""Decoding JPEG files in workers, beside PyTorch's `DataLoader`, from the same dataset object.

    python benchmarks/data_loading.py [--workers 2] [--images 1024] [--passes 5]

The files are generated, of ImageNet's usual size. Each sample is decoded, cropped at random and
resized to 224 by 224. The two loaders take turns, and each pass includes starting its workers.
"""

import argparse
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import typedtensor as tt

BATCH = 32


class Photos:
    def __init__(self, paths: list[Path], as_floats: bool) -> None:
        self.paths, self.as_floats = paths, as_floats

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        left, top = random.randrange(180), random.randrange(55)
        with Image.open(self.paths[index]) as photo:
            box = left, top, left + 320, top + 320
            crop = photo.resize((224, 224), Image.Resampling.BILINEAR, box)
        pixels = torch.from_numpy(np.array(crop)).permute(2, 0, 1).contiguous()
        return pixels / 255 if self.as_floats else pixels, index % 10


def write_photos(folder: Path, count: int) -> list[Path]:
    rng, paths = np.random.default_rng(0), [folder / f"{n}.jpg" for n in range(count)]
    for path in paths:
        coarse = Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype=np.uint8))
        coarse.resize((500, 375), Image.Resampling.BILINEAR).save(path, quality=90)
    return paths


def processor_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def one_pass(loader: Iterable[Any]) -> tuple[float, float]:
    """The seconds on the clock, and those of all processes. The loop reads each batch."""
    start, used = time.perf_counter(), processor_seconds()
    for images, _ in loader:
        np.from_dlpack(images).max()
    return time.perf_counter() - start, processor_seconds() - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"workers": 2, "images": 1024, "passes": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    print("| Samples | typedtensor | `DataLoader` | Speed | Processor time |")
    print("|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        paths = write_photos(Path(folder), given.images)
        for kind in ("u8", "f32"):
            photos: Any = Photos(paths, as_floats=kind == "f32")
            ours = tt.data.batches(photos, size=BATCH, shuffle=True, workers=given.workers)
            theirs = torch.utils.data.DataLoader(photos, BATCH, True, num_workers=given.workers)
            passes = [(*one_pass(ours), *one_pass(theirs)) for _ in range(given.passes)]
            medians = map(statistics.median, zip(*passes, strict=True))
            our_time, our_work, their_time, their_work = medians
            print(
                f"| {kind} | {len(paths) / our_time:.0f} images/s | "
                f"{len(paths) / their_time:.0f} images/s | {their_time / our_time:.2f} | "
                f"{our_work / their_work:.2f} |"
            )


if __name__ == "__main__":
    main()

"""Time training steps on a GPU beside PyTorch: the four of compare.py, and GPT-2 small.

The contenders take turns, so a speed-up is the median of ratios from the same round. Each step
ends by reading its loss. Products in f32 use no TF32 on either side. In `gpt2-bf16` our weights are
bf16 with f32 masters, and PyTorch uses autocast.
"""

import argparse
import gc
import math
import os
import sys
import time
from functools import partial
from itertools import cycle
from statistics import median
from typing import Any, NamedTuple

import rivals
import torch
import torch.nn.functional as F
import workloads
from compare import BURST_SECONDS, ROUNDS, Times, speed_up

import typedtensor as tt
from typedtensor import nn, optim

WORKLOADS = ("tiny", "mlp", "cnn", "gpt", "gpt2", "gpt2-bf16")
CONTENDERS = ("compiled", "eager", "torch", "torch.compile")


class Sizes(NamedTuple):
    vocabulary: int
    batch: int
    length: int
    layers: int
    heads: int
    width: int


GPT2_SMALL = Sizes(50304, 4, 1024, 12, 12, 768)
TRANSFORMERS = {"gpt": Sizes(256, 16, 64, 2, 4, 128), "gpt2": GPT2_SMALL, "gpt2-bf16": GPT2_SMALL}


class Transformer(nn.Module):
    def __init__(self, n: Sizes) -> None:
        self.tokens = nn.Embedding(n.vocabulary, n.width)
        self.positions = nn.parameter(tt.zeros(n.length, n.width))
        blocks = [workloads.Block(n.heads, n.width // n.heads) for _ in range(n.layers)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(n.width), nn.Linear(n.width, n.vocabulary))

    def forward(self, ids: Any) -> Any:
        return self.body(self.tokens(ids) + self.positions)


class TorchBlock(torch.nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.heads, width, linear = n.heads, n.width, torch.nn.Linear
        self.norm1, self.norm2 = torch.nn.LayerNorm(width), torch.nn.LayerNorm(width)
        self.qkv, self.out = linear(width, 3 * width), linear(width, width)
        self.up, self.down = linear(width, 4 * width), linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class TorchTransformer(torch.nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.tokens = torch.nn.Embedding(n.vocabulary, n.width)
        self.positions = torch.nn.Parameter(torch.zeros(n.length, n.width))
        head = torch.nn.LayerNorm(n.width), torch.nn.Linear(n.width, n.vocabulary)
        self.body = torch.nn.Sequential(*(TorchBlock(n) for _ in range(n.layers)), *head)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.body(self.tokens(ids) + self.positions).flatten(0, 1)


def batch(name: str) -> tuple[Any, Any]:
    if (n := TRANSFORMERS.get(name)) is None:
        return rivals.batch(name)
    ids, labels = rivals.rng.integers(0, n.vocabulary, (2, n.batch, n.length))
    return ids, labels


def our_step(name: str, data: rivals.Data, device: str, compiled: bool) -> rivals.Step:
    model = Transformer(TRANSFORMERS[name]) if name in TRANSFORMERS else workloads.MODELS[name]()
    model.to(device).to(tt.bf16 if name.endswith("bf16") else tt.f32)
    opt = optim.Adam(model, lr=1e-3)
    batches = cycle([[tt.tensor(array, device=device) for array in pair] for pair in data])

    def train(x: Any, y: Any) -> Any:
        loss = nn.cross_entropy(model(x.trace()), y)
        opt.step(loss.backward())
        return loss.detach()

    run = tt.compile(train) if compiled else train
    return lambda: float(run(*next(batches)).item())


def torch_step(name: str, data: rivals.Data, device: str, compiled: bool) -> rivals.Step:
    sizes = TRANSFORMERS.get(name)
    model = TorchTransformer(sizes) if sizes else rivals.torch_model(name)
    return rivals.torch_training(model, data, compiled, device, bf16=name.endswith("bf16"))


def race(name: str, contenders: list[str], device: str) -> Times:
    data = [batch(name) for _ in range(16)]
    makers = {
        "compiled": partial(our_step, compiled=True),
        "eager": partial(our_step, compiled=False),
        "torch": partial(torch_step, compiled=False),
        "torch.compile": partial(torch_step, compiled=True),
    }
    steps = {contender: makers[contender](name, data, device) for contender in contenders}
    times: Times = {contender: [] for contender in contenders}
    for _ in range(ROUNDS):
        for contender, step in steps.items():
            for _ in range(3):  # A plan is built at the first call and captured at the second.
                step()
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < BURST_SECONDS:
                if not math.isfinite(step()):
                    sys.exit(f"{name}: the loss of {contender} is not finite")
                count += 1
            times[contender].append(elapsed / count)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--skip", nargs="+", default=[], choices=["eager", "torch.compile"])
    args = parser.parse_args()
    if not set(args.workloads) <= set(WORKLOADS):
        parser.error(f"the steps are {', '.join(WORKLOADS)}")
    os.environ["CUPY_TF32"] = "0"
    torch.backends.cudnn.allow_tf32 = False
    try:
        device = tt.zeros(device=args.device).device
    except tt.DeviceError as error:
        sys.exit(str(error))
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("this PyTorch was built without CUDA; install one that has it")
    contenders = [name for name in CONTENDERS if name not in args.skip]
    others = [name for name in contenders if name.startswith("torch")]
    print("cpu" if device == "cpu" else torch.cuda.get_device_name(device), "(milliseconds a step)")
    columns = ["Step", *contenders, *(f"compiled vs {name}" for name in others)]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for name in args.workloads:
        times = race(name, contenders, device)
        row = [name, *(f"{median(times[contender]) * 1e3:.3g}" for contender in contenders)]
        row += [f"{speed_up(times, 'compiled', other):.2f}×" for other in others]
        print(f"| {' | '.join(row)} |", flush=True)
        release_memory(device)


def release_memory(device: str) -> None:
    """Each library keeps freed memory in a pool that the other cannot use."""
    gc.collect()
    if device != "cpu":
        torch.cuda.empty_cache()
        with (cupy := sys.modules["cupy"]).cuda.Device(torch.device(device).index):
            cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    main()

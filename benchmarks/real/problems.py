"""The sizes, weights and inputs that every contender gets."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Step = Callable[[], Any]
"""One unit of work. It returns numbers on which the contenders must agree."""


@dataclass(frozen=True)
class Transformer:
    vocabulary: int
    width: int
    heads: int
    layers: int
    context: int = 256


@dataclass(frozen=True)
class Decoder:
    """SmolLM2-135M."""

    vocabulary: int = 49152
    width: int = 576
    hidden: int = 1536
    heads: int = 9
    key_heads: int = 3
    head_size: int = 64
    layers: int = 30
    room: int = 512


GPT2 = Transformer(vocabulary=50257, width=768, heads=12, layers=2)
SMALL_GPT = Transformer(vocabulary=1000, width=128, heads=4, layers=2)
SMOL = Decoder()
CACHED, DECODED = 240, 16
EULER_STEPS = 200
RATES = {"images": 1e-3, "text": 6e-4, "lstm": 1.0, "ode": 1e-2, "graphs": 1e-3}
FEATURES, NODE_WIDTH, NODE_CLASSES, GRAPH_LAYERS = 32, 64, 8, 3

RESNET = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]
"""ResNet-18's blocks: the channels that each gives, and its stride."""

# fmt: off
MOBILE = [
    (16, 1), (24, 2), (24, 1), (32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1), (64, 1),
    (96, 1), (96, 1), (96, 1), (160, 2), (160, 1), (160, 1), (320, 1),
]
"""The same for MobileNetV2."""
# fmt: on


def chained(first: int, blocks: list[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """Each block's channels in, channels out and stride."""
    for channels, stride in blocks:
        yield first, channels, stride
        first = channels


def normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def weights(shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, np.ndarray]]:
    """First values that keep the activations near unit size."""
    for seed, name in enumerate(sorted(shapes)):
        shape = tuple(shapes[name])
        values = normal(seed, *shape)
        if len(shape) == 1:
            yield name, 0.02 * values + name.endswith("weight")
        else:
            values *= 1 if name.startswith("characters") else math.prod(shape[1:]) ** -0.5
            yield name, values


def photos() -> list[tuple[np.ndarray, np.ndarray]]:
    return [(normal(0, 8, 3, 112, 112), np.random.default_rng(1).integers(1000, size=8))]


def texts(vocabulary: int, batch: int, *lengths: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each length, ids and the ids that follow them."""
    rng = np.random.default_rng(2)
    rows = [rng.integers(vocabulary, size=(batch, length + 1)) for length in lengths]
    return [(ids[:, :-1].copy(), ids[:, 1:].copy()) for ids in rows]


def ragged_texts() -> list[tuple[np.ndarray, np.ndarray]]:
    lengths = np.random.default_rng(3).permutation(16 + 3 * np.arange(40))
    return texts(SMALL_GPT.vocabulary, 8, *lengths.tolist())


def graphs() -> list[tuple[np.ndarray, ...]]:
    """Forty of 100 to 1,000 nodes, with 2 to 8 edges a node: features, edges and nodes' classes."""
    rng, found = np.random.default_rng(11), []
    for seed, nodes in enumerate(rng.integers(100, 1000, 40).tolist()):
        edges = rng.integers(nodes, size=(2, rng.integers(2 * nodes, 8 * nodes)))
        found.append((normal(seed, nodes, FEATURES), edges, rng.integers(NODE_CLASSES, size=nodes)))
    return found


def trajectories() -> list[tuple[np.ndarray, np.ndarray]]:
    """Where 64 points start, and where they should end."""
    return [(normal(4, 64, 16), normal(5, 64, 16))]


def long_sequence() -> list[np.ndarray]:
    """Queries, keys, values and the result's gradient."""
    return [normal(seed, 1, 4, 4096, 64) for seed in range(6, 10)]


def angles() -> np.ndarray:
    """Of the rotary embedding, for each position and each feature of a head."""
    rates = 1e5 ** -np.linspace(0, 1, SMOL.head_size // 2, endpoint=False)
    return np.arange(SMOL.room)[:, None] * np.concatenate([rates, rates])


def past(layer: int, length: int) -> np.ndarray:
    """One layer's keys and values, of which the first `CACHED` count."""
    return normal(layer, 2, SMOL.key_heads, SMOL.room, SMOL.head_size)[:, :, :length]


def next_tokens() -> list[int]:
    """Fixed, so that a rounding error cannot make one contender decode another text."""
    return np.random.default_rng(10).integers(SMOL.vocabulary, size=DECODED).tolist()

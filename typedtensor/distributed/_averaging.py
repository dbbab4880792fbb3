"""The weighted mean over the ranks, as an op, so that a compiled step can hold it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from .._devices.device import CPU, Array, Backend, Device
from .._errors import ConfigError
from .._ops.base import Value
from .._ops.layout import Slice
from .._ops.lazy import Opaque
from .._shapes.spec import Spec
from ._group import Group, Purpose
from ._replicas import Replicas
from ._shares import UNKNOWN_WEIGHT

BUFFER_ELEMENTS: Final = 1 << 23
"""32 MiB of f32: enough that the wait for a message is nothing beside the time to send it."""


class Entry(NamedTuple):
    """One of the values to average."""

    name: str
    spec: Spec
    device: Device


class Buffer(NamedTuple):
    """Values that travel in one message, by their positions among all the values."""

    dtype: str
    device: Device
    members: list[int]


class WeightedMean(Opaque):
    """The parts, end to end, averaged over the ranks. Each rank gets the same result."""

    group: Group
    purpose: Purpose
    device: Device
    replicas: Replicas

    def infer(self, weight: Spec, checksum: Spec, *parts: Spec) -> Spec:
        return Spec((sum(_count(part, self.device) for part in parts),), parts[0].dtype)

    def forward(self, xp: Backend, weight: Array, checksum: Array, *parts: Array) -> Array:
        own = float(self.device.to_host(weight)), float(self.device.to_host(checksum))
        weights = self.replicas.meet(self.group, self.purpose, *own)
        share = _share(weights, self.group.rank)
        flat, start = xp.empty(sum(part.size for part in parts), parts[0].dtype), 0
        if share == 0:
            flat[...] = 0  # The mean loss of no samples is NaN, and 0 times that is NaN too.
        else:
            for part in parts:
                xp.multiply(part, share, out=flat[start : start + part.size].reshape(part.shape))
                start += part.size
        return self.group.add_up(flat, self.device)

    def __repr__(self) -> str:
        return f"WeightedMean(ranks={self.group.size})"


def _share(weights: Sequence[float], rank: int) -> float:
    if UNKNOWN_WEIGHT in weights:
        raise ConfigError(
            "average cannot tell which batches this is of, since they were read ahead or added up, "
            "and the ranks' last batches differ in size; pass `weight=x.shape[0]`, the total of "
            "several batches, or `weight=1` for a plain mean"
        )
    for sender, weight in enumerate(weights):
        if not 0 <= weight < math.inf:
            raise ConfigError(
                f"average needs a finite `weight` of 0 or more but gets {weight} on rank {sender}"
            )
    if not any(weights):
        raise ConfigError("average gets a weight of 0 on every rank, so there is no mean")
    return weights[rank] / math.fsum(weights)


def describe(spec: Spec, device: Device) -> str:
    """What must be alike on every rank. The number of the card need not be."""
    return f"{spec.dtype}{spec}" + ("" if device is CPU else f" ({device.name.partition(':')[0]})")


@lru_cache(maxsize=64)
def _layout(entries: tuple[Entry, ...], limit: int) -> tuple[Purpose, list[Buffer]]:
    buffers: list[Buffer] = []
    filling: dict[tuple[str, Device], tuple[Buffer, int]] = {}
    for index, (_, spec, device) in enumerate(entries):
        # Half precision is summed in f32.
        key, count = ("f64" if spec.dtype == "f64" else "f32", device), _count(spec, device)
        buffer, used = filling.get(key, (None, 0))
        if buffer is None or used + count > limit:
            buffer, used = Buffer(*key, []), 0
            buffers.append(buffer)
        buffer.members.append(index)
        filling[key] = buffer, used + count
    purpose = Purpose(
        "`world.average`",
        [(name, describe(spec, device)) for name, spec, device in entries],
        "the ranks bring different things",
        "where one rank's loss leaves a parameter `p` out, add `0 * p.sum()` to it",
    )
    return purpose, buffers


def _count(spec: Spec, device: Device) -> int:
    return math.prod(Value(spec, device).shape)


def average(
    group: Group,
    replicas: Replicas,
    named: Sequence[tuple[str, Value]],
    numbers: Callable[[Device], tuple[Value, Value]],
) -> list[Value]:
    """Each value's mean. `numbers` gives this rank's weight and checksum, as f64 on a device."""
    entries = tuple(Entry(name, value.spec, value.device) for name, value in named)
    purpose, buffers = _layout(entries, BUFFER_ELEMENTS)
    values = [value for _, value in named]
    for dtype, device, members in buffers:
        parts = [values[index].astype(dtype) for index in members]
        flat, start = WeightedMean(group, purpose, device, replicas)(*numbers(device), *parts), 0
        for index in members:
            old = values[index]
            span = range(start, start + math.prod(old.shape))
            values[index] = Slice((span,))(flat).reshape(*old.shape).astype(old.dtype)
            start = span.stop
    return values

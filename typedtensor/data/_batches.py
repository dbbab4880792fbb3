"""Mini-batches of tensors and arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from .._devices.device import get_device
from .._devices.dtypes import FROM_NUMPY
from .._devices.random import stream
from .._errors import GraphError, ShapeError
from .._ops.base import from_host
from .._ops.gathering import Take
from .._shapes import data as rules
from .._shapes.spec import Spec
from .._tensor.cell import DATA
from .._tensor.conversion import HostArray, to_array
from .._tensor.core import Core, apply, integers, new
from .._tensor.creation import Rng, tensor
from .._tensor.staging.recording import RECORDER

Item = TypeVar("Item", covariant=True)


class Batches(Generic[Item]):
    """What `batches` returns: it has a `len`, and each `for` loop over it is one pass."""

    def __init__(
        self,
        sources: Iterable[object],
        size: int,
        shuffle: bool,
        drop_last: bool,
        device: str | None,
        rng: Rng,
        progress: bool | str,
    ) -> None:
        self._sources = [x if isinstance(x, Core) or _is_array(x) else tensor(x) for x in sources]
        [self._size] = integers("batches", (size,))
        specs = [_spec_of(source) for source in self._sources]
        rules.batches(*specs, size=self._size)
        count = rules.sample_count(*specs)
        if not isinstance(count, int):
            raise GraphError("batches needs the number of samples; `eval` the lazy tensor first")
        if drop_last and 0 < count < self._size:
            raise ShapeError(
                f"batches of {self._size} with drop_last=True would drop all {count} samples; "
                "use a smaller size, or keep the short batch"
            )
        self._count, self._drop_last = count, drop_last
        self._used = count - count % self._size if drop_last else count
        self._stream, self._shuffle = stream(rng), shuffle
        self._device = None if device is None else get_device(device)
        self._progress = progress

    def __len__(self) -> int:
        return -(-self._used // self._size)

    def __iter__(self) -> Iterator[Item]:
        if self._shuffle and RECORDER.get() is not None:
            raise GraphError(
                "a compiled function would repeat one shuffled order at every call; "
                "loop over the batches outside it, and compile the step"
            )
        order = self._stream.permutation(self._count) if self._shuffle else np.arange(self._count)
        items = (
            self._item(order[start : start + self._size])
            for start in range(0, self._used, self._size)
        )
        return self._shown(items)

    def _shown(self, items: Iterator[Item]) -> Iterator[Item]:
        if not self._progress:
            return items
        from tqdm.auto import tqdm

        label = self._progress if isinstance(self._progress, str) else None
        return iter(tqdm(items, desc=label, total=len(self), unit="batch"))

    def __repr__(self) -> str:
        return f"<{len(self)} batches of {self._size} from {self._count} samples>"

    def _item(self, rows: HostArray) -> Any:
        parts = tuple(self._take(source, rows) for source in self._sources)
        return parts[0] if len(parts) == 1 else parts

    def _take(self, source: Any, rows: HostArray) -> Any:
        if isinstance(source, Core):
            part = apply(Take(), source, new(from_host(rows, source._cell.value.device), DATA))
        else:
            picked = source[rows]
            if not (picked.dtype in FROM_NUMPY and picked.flags.c_contiguous):
                picked = to_array(picked, None)
            part = new(from_host(np.asarray(picked)), DATA)
        return part if self._device is None else part.to(self._device.name)


def _is_array(source: object) -> bool:
    """Whether to read `source` a batch at a time, so that it may be mapped from a large file."""
    return type(source) in (np.ndarray, np.memmap)


def _spec_of(source: Any) -> Spec:
    if isinstance(source, Core):
        return source._spec
    return Spec(source.shape, FROM_NUMPY[to_array(np.empty(0, source.dtype), None).dtype])


def batches(
    *sources: Any,
    size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    device: str | None = None,
    rng: Rng = None,
    progress: bool | str = False,
) -> Batches[Any]:
    """The samples along the sources' first axis, `size` at a time, as tensors.

    Several sources give a tuple of tensors, and one gives a tensor. The last batch may be short
    unless `drop_last` is set. With `shuffle`, each pass draws a new order from `rng`. `progress`
    shows a bar, labelled if it is a string.

    >>> import typedtensor as tt
    >>> [x.shape for x, y in batches(tt.randn(10, 8), tt.arange(10), size=4)]
    [(4, 8), (4, 8), (2, 8)]
    """
    return Batches(sources, size, shuffle, drop_last, device, rng, progress)

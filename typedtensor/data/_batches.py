"""Mini-batches of tensors, arrays and datasets."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from .._devices.dtypes import FROM_NUMPY
from .._devices.naming import get_device
from .._devices.random import DEFAULT_STREAM, stream
from .._errors import CheckpointError, ConfigError, GraphError, ShapeError
from .._ops.base import from_host
from .._ops.gathering import Take
from .._shapes import data as rules
from .._shapes.spec import Spec
from .._state.streams import move_to, position
from .._tensor.cell import DATA
from .._tensor.conversion import HostArray, to_array
from .._tensor.core import Core, apply, integers, new
from .._tensor.creation import Rng
from .._tensor.staging.recording import RECORDER
from ._collation import mapped
from ._datasets import Collate, Reader, Task, as_tensor, need_dataset

Item = TypeVar("Item", covariant=True)


@dataclass
class _Pass:
    """Where the stream stood when a pass began, and how many batches it has given."""

    start: Any
    done: int = 0


class Batches(Generic[Item]):
    """What `batches` returns: it has a `len`, and each `for` loop over it is one pass."""

    _rank, _ranks = 0, 1

    def __init__(
        self,
        sources: Iterable[object],
        size: int,
        shuffle: bool,
        drop_last: bool,
        workers: int,
        collate: Collate | None,
        device: str | None,
        rng: Rng,
        progress: bool | str,
    ) -> None:
        if collate is not None and not callable(collate):
            raise ConfigError(f"`collate` is a function of a list of samples, not {collate!r}")
        [self._size], self._workers = integers("batches", (size,)), workers
        if isinstance(workers, bool) or not isinstance(workers, int | np.integer) or workers < 0:
            raise ConfigError(f"batches needs 0 or more `workers` but gets {workers!r}")
        self._sources: list[Any] = [x if collate else _source(x) for x in sources]
        datasets = [x for x in self._sources if collate or not _is_sliced(x)]
        for dataset in datasets:
            need_dataset(dataset)
        for array in (x for x in self._sources if not datasets and isinstance(x, np.ndarray)):
            to_array(np.empty(0, array.dtype), None)  # It refuses a dtype that tensors lack.
        self._by_sample, self._collate = bool(datasets), collate
        self._shuffle, self._drop_last = bool(shuffle), bool(drop_last)
        self._stream, self._progress = stream(rng), progress
        self._device = None if device is None else get_device(device)
        self._latest: _Pass | None = None
        self._resumes = False
        len(self)

    if not TYPE_CHECKING:  # A checker that saw it would let any name pass.

        def __setattr__(self, name: str, value: object) -> None:
            if not name.startswith("_"):
                raise AttributeError(f"batches have no `{name}` to set; call `batches` again")
            object.__setattr__(self, name, value)

    def _count(self) -> int:
        """The number of samples now. A dataset may grow between passes."""
        specs = [_spec_of(source) for source in self._sources]
        rules.batches(*specs, size=self._size)
        count = rules.sample_count(*specs)
        if not isinstance(count, int):
            raise GraphError("batches needs the number of samples; `eval` the lazy tensor first")
        return count

    def __len__(self) -> int:
        count, stride = self._count(), self._size * self._ranks
        if self._drop_last and 0 < count < stride:
            each = f" on each of {self._ranks} ranks" * (self._ranks > 1)
            raise ShapeError(
                f"batches of {self._size}{each} with drop_last=True would drop all {count} "
                "samples; use a smaller size, or keep the short batch"
            )
        return count // stride if self._drop_last else -(-count // stride)

    def __iter__(self) -> Iterator[Item]:
        if (self._shuffle or self._by_sample) and RECORDER.get() is not None:
            what = "one shuffled order" if self._shuffle else "the dataset's first samples"
            raise GraphError(
                f"a compiled function would repeat {what} at every call; "
                "loop over the batches outside it, and compile the step"
            )
        current, source = self._latest, self._stream
        if self._resumes and current is not None:
            move_to(source := copy.deepcopy(source), current.start)
        else:
            current = _Pass(position(source))
        order, seed = self._draw(source)
        if RECORDER.get() is None:
            self._latest, self._resumes = current, False
        return self._shown(self._pass(current, order, seed), current.done)

    def _draw(self, source: np.random.Generator) -> tuple[HostArray, int]:
        """A pass's order, and the seed of its samples' own draws."""
        count, seed = self._count(), 0
        order = source.permutation(count) if self._shuffle else np.arange(count)
        if self._by_sample:
            # A shuffle has moved the stream on already, by as much as it does for tensors.
            has_moved = self._shuffle and count > 1
            seed = int((copy.deepcopy(source) if has_moved else source).integers(2**63))
        return order, seed

    def _rows(self, order: HostArray, step: int) -> HostArray:
        return order[step * self._size : (step + 1) * self._size]

    def _pass(self, current: _Pass, order: HostArray, seed: int) -> Generator[Item]:
        steps = range(current.done, len(self))
        tasks = (Task(self._rows(order, step), (seed, step, self._rank)) for step in steps)
        with closing(self._read(tasks)) as items:
            for item in items:
                current.done += 1
                yield item
        if self._latest is current and not self._resumes:
            self._latest = None

    def _read(self, tasks: Iterable[Task]) -> Generator[Any]:
        if not self._by_sample:
            return (self._sliced(task.rows) for task in tasks)
        return self._from_datasets(Reader(self._sources, self._collate), tasks)

    def _from_datasets(self, reader: Reader, tasks: Iterable[Task]) -> Generator[Any]:
        if not self._workers:
            yield from (mapped(self._placed, reader.read(task)) for task in tasks)
            return
        from ._workers import read_ahead

        with closing(read_ahead(reader, list(tasks), self._workers)) as read:
            yield from (mapped(self._placed, batch) for batch in read)

    def _settings(self) -> dict[str, int]:
        """What decides which samples each step has."""
        return {
            "samples": self._count(),
            "size": self._size,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
            "ranks": self._ranks,
        }

    def state_dict(self) -> dict[str, Any]:
        """Where the latest pass stands, in JSON's types: save it in a checkpoint's `extra`."""
        own = None if self._stream is DEFAULT_STREAM else position(self._stream)
        latest = None if self._latest is None else dict(vars(self._latest))
        return {"settings": self._settings(), "pass": latest, "rng": own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next loop go on after the last batch that the saved pass gave.

        >>> import typedtensor as tt
        >>> loader, resumed = (batches(tt.arange(6), size=2) for _ in range(2))
        >>> first = next(iter(loader))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> [x.tolist() for x in resumed]
        [[2, 3], [4, 5]]
        """
        try:
            latest = None if state["pass"] is None else _Pass(**state["pass"])
            saved, own = dict(state["settings"]), state["rng"]
            for place in filter(None, [own, latest and latest.start]):
                move_to(copy.deepcopy(self._stream), place)
            if latest and not (latest.start and type(latest.done) is int and latest.done >= 0):
                raise ValueError("it has no position")
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            raise CheckpointError(
                f"this is not the `state_dict()` of batches like these ({error!r})"
            ) from None
        changes = [
            f"`{name}` is {value} here but {saved.get(name)} in the saved run"
            for name, value in self._settings().items()
            if latest is not None and saved.get(name) != value
        ]
        if (own is None) != (self._stream is DEFAULT_STREAM):
            changes.append("only one of the two runs has an `rng=`")
        if changes:
            raise CheckpointError(
                f"cannot resume these batches: {'; '.join(changes)}; make them as before, or "
                "leave their state out to start a new pass"
            )
        if own is not None:
            move_to(self._stream, own)
        self._latest, self._resumes = latest, latest is not None

    def _shown(self, items: Iterator[Item], done: int) -> Iterator[Item]:
        if not self._progress:
            return items
        from tqdm.auto import tqdm

        label = self._progress if isinstance(self._progress, str) else None
        return iter(tqdm(items, desc=label, total=len(self), initial=done, unit="batch"))

    def __repr__(self) -> str:
        return f"<{len(self)} batches of {self._size} from {self._count()} samples>"

    def _sliced(self, rows: HostArray) -> Any:
        parts = tuple(self._take(source, rows) for source in self._sources)
        return parts[0] if len(parts) == 1 else parts

    def _take(self, source: Any, rows: HostArray) -> Any:
        if isinstance(source, Core):
            index = new(from_host(rows, source._cell.value.device), DATA)
            return self._placed(apply(Take(), source, index))
        picked = source[rows]
        if not (picked.dtype in FROM_NUMPY and picked.flags.c_contiguous):
            picked = to_array(picked, None)
        return self._placed(np.asarray(picked))

    def _placed(self, part: Any) -> Any:
        if isinstance(part, np.ndarray):
            if part.dtype not in FROM_NUMPY:  # such as text
                return part
            part = new(from_host(part), DATA)
        return part if self._device is None else part.to(self._device.name)


def _is_sliced(source: object) -> bool:
    """An array is read a batch at a time too, so that it may be mapped from a large file."""
    return isinstance(source, Core) or type(source) in (np.ndarray, np.memmap)


def _source(given: object) -> object:
    whole = None if _is_sliced(given) else as_tensor(given)
    return given if whole is None else whole


def _spec_of(source: Any) -> Spec:
    if isinstance(source, Core):
        return source._spec
    return Spec(source.shape if _is_sliced(source) else (len(source),), None)


def batches(
    *sources: Any,
    size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    workers: int = 0,
    collate: Callable[[list[Any]], Any] | None = None,
    device: str | None = None,
    rng: Rng = None,
    progress: bool | str = False,
) -> Batches[Any]:
    """The samples along the sources' first axis, `size` at a time, as tensors.

    Several sources give a tuple of tensors, and one gives a tensor. The last batch may be short
    unless `drop_last` is set. With `shuffle`, each pass draws a new order from `rng`. `progress`
    shows a bar, labelled if it is a string.

    A dataset is anything with `__len__` and `__getitem__`. It is read anew in each pass, by
    `workers` processes if there are any. Its batches are tuples or dicts as its samples are, or
    what `collate` makes of a list of samples.

    >>> import typedtensor as tt
    >>> [x.shape for x, y in batches(tt.randn(10, 8), tt.arange(10), size=4)]
    [(4, 8), (4, 8), (2, 8)]
    """
    return Batches(sources, size, shuffle, drop_last, workers, collate, device, rng, progress)

"""Reading batches from anything that has a length and gives a sample for an index."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from .._errors import ConfigError, DTypeError, ShapeError
from .._tensor.conversion import HostArray
from .._tensor.creation import tensor
from ._collation import collated, emptied, is_array_like, is_numbers, mapped, owned
from ._seeding import generators_of, seeded

Collate: TypeAlias = Callable[[list[Any]], Any]


class Task(NamedTuple):
    """One batch to read."""

    rows: HostArray
    entropy: tuple[int, ...]


def as_tensor(source: Any) -> Any:
    """`source` as one tensor, or `None` if it is a dataset."""
    if isinstance(source, list | tuple | range):
        try:
            return tensor(source)
        except (DTypeError, ShapeError):
            if not source or is_numbers(source[0]) or is_array_like(source[0]):
                raise
            return None
    is_whole = is_array_like(source) or _is_buffer(source) or isinstance(source, int | float)
    return tensor(source) if is_whole else None


def _is_buffer(source: Any) -> bool:
    with suppress(TypeError), memoryview(source):
        return True
    return False


def need_dataset(source: object) -> None:
    kind = type(source)
    if isinstance(source, Mapping):
        cure = "pick one of its entries, such as a split, or pass its `*values()`"
    elif isinstance(source, str):
        cure = "open the data first"
    elif not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        cure = "a stream of samples has no order to shuffle or resume, so put them in a list"
    else:
        return
    raise ConfigError(
        f"batches needs tensors, arrays, or a dataset with `__len__` and `__getitem__` of an "
        f"index, but gets a {kind.__name__}; {cure}"
    )


def mention(error: BaseException, text: str) -> None:
    """Add to an error's message or, if its class makes its own message, to its notes."""
    has_text = len(error.args) == 1 and isinstance(error.args[0], str)
    if has_text and type(error).__str__ is BaseException.__str__:
        error.args = (f"{error.args[0]}\n{text}",)
    else:
        error.add_note(text)


class Reader:
    """It reads the batches of one pass. Each worker has a copy."""

    def __init__(self, sources: Sequence[Any], collate: Collate | None) -> None:
        self._sources, self._collate = sources, collate
        self._generators = generators_of(*sources, collate)

    def read(self, task: Task) -> Any:
        """A batch, whose arrays nothing else refers to."""
        indices = task.rows.tolist() or [0]  # A rank's empty batch has the form of any other.
        with seeded(task.entropy, self._generators):
            columns = [_samples(source, indices) for source in self._sources]
            samples = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
            if self._collate is None:
                batch = collated(samples, indices)
            else:
                try:
                    batch = mapped(owned, self._collate(samples))
                except Exception as error:
                    mention(error, f"while collating samples {listed(indices)}")
                    raise
        return batch if len(task.rows) else emptied(batch)


def _samples(dataset: Any, indices: list[int]) -> list[Any]:
    """A table reads many rows at once much faster. If that fails, the fault is looked for."""
    if callable(read_many := getattr(type(dataset), "__getitems__", None)):
        try:
            return list(read_many(dataset, indices))
        except Exception as error:
            for index in indices:
                _sample(dataset, index)
            mention(error, f"while reading samples {listed(indices)} of {type(dataset).__name__}")
            raise
    return [_sample(dataset, index) for index in indices]


def _sample(dataset: Any, index: int) -> Any:
    try:
        return dataset[index]
    except Exception as error:
        mention(error, f"while reading sample {index} of {type(dataset).__name__}")
        raise


def listed(indices: Sequence[int]) -> str:
    more = f" and {len(indices) - 64} more" if len(indices) > 64 else ""
    return ", ".join(map(str, indices[:64])) + more

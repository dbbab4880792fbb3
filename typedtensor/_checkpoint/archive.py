"""What every kind of file has in common: named arrays that are listed before they are read."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from .._devices.dtypes import FROM_NUMPY, TO_NUMPY, WIDENED
from .._errors import CheckpointError, ConfigError, printable
from .._shapes.dtypes import FLOATS
from .._state.loading import overflows
from .._tensor.conversion import HostArray

FilePath: TypeAlias = str | os.PathLike[str]

VERSION: Final = 2
"""The format that is written. Every version up to it must stay readable: see the fixtures."""

MAX_BYTES: Final = 16 * 2**30
"""How much a file may make a reader allocate, unless the caller allows more."""

MAX_TEXT_BYTES: Final = 100_000_000
"""The limit of a header, an index or the JSON state. It is safetensors' own."""

MAX_INFLATION: Final = 1032
"""The most bytes that deflate can make of one."""

_CHUNK: Final = 2**20


class Unreadable(Exception):
    """What is wrong with one array, in words that follow its name."""


class MissingFileError(CheckpointError, FileNotFoundError):
    """Both `except` clauses are natural for "start afresh if there is no checkpoint"."""


class Entry(NamedTuple):
    """An array as its header declares it. Nothing is allocated for it until `fetch` is called."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fetch: Callable[[np.dtype[Any]], HostArray]
    """Reads it as a dtype."""

    @property
    def held_as(self) -> np.dtype[Any]:
        """The dtype in memory: integers that typedtensor lacks are widened."""
        native = self.dtype if self.dtype.isnative else self.dtype.newbyteorder("=")
        return WIDENED.get(native, native)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.held_as.itemsize

    def read(self, floats_as: str | None = None) -> HostArray:
        converts = floats_as in FLOATS and FROM_NUMPY[self.held_as] in FLOATS
        array = self.fetch(TO_NUMPY[floats_as] if converts else self.held_as)
        if array.dtype == np.bool_:  # A file may hold any byte; kernels count on 0 or 1.
            array = array.view(np.uint8) != 0
        return np.asarray(array, order="C")


@dataclass
class Archive:
    """An open file, or an index with its shards."""

    path: Path
    kind: str
    version: int | None = None
    """`None` for a file that another program wrote."""
    state: str | None = None
    """The JSON text that a training checkpoint has beside its arrays."""
    entries: dict[str, Entry] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """The arrays that cannot be read, and why."""

    def add(self, name: str, entry: Entry) -> None:
        if entry.held_as not in FROM_NUMPY:
            self.faults[name] = lacking(entry.dtype)
        else:
            self.entries[name] = entry

    def read(self, names: Iterable[str], max_bytes: int) -> dict[str, HostArray]:
        """The named arrays, but for those that are in `faults` afterwards."""
        return self.read_as(dict.fromkeys(names), max_bytes)

    def read_as(self, dtypes: Mapping[str, str | None], max_bytes: int) -> dict[str, HostArray]:
        """`read`, with floats converted on the way, so that the file's own dtype is never held."""
        wanted = {name: entry for name, entry in self.entries.items() if name in dtypes}
        need_within(self.path, sum(entry.nbytes for entry in wanted.values()), max_bytes)
        arrays = {}
        for name, entry in wanted.items():
            try:
                arrays[name] = entry.read(dtypes[name])
            except Unreadable as fault:
                self.faults[name] = str(fault)
        return arrays

    def problems(self, wanted: Callable[[str], bool] = lambda name: True) -> list[str]:
        return [f"`{name}` {why}" for name, why in self.faults.items() if wanted(name)]


def lacking(dtype: object) -> str:
    return f"is {dtype}, which typedtensor does not have; convert it where the file was made"


def refusal(path: FilePath, problems: Sequence[str], action: str = "load") -> CheckpointError:
    head, problems = f"cannot {action} {os.fspath(path)}", list(map(printable, problems))
    if len(problems) == 1:
        return CheckpointError(f"{head}: {problems[0]}")
    return CheckpointError("\n  ".join([f"{head}: {len(problems)} problems", *problems]))


def parse_version(path: Path, mark: str) -> int:
    """The version that a file is marked with. A later one may mean anything, so it is refused."""
    if not (mark.isascii() and mark.isdigit() and len(mark) < 10 and int(mark) > 0):
        raise refusal(path, [f"its format version is corrupt: {mark[:40]!r}"])
    if int(mark) > VERSION:
        why = f"it has format version {mark}, and this typedtensor reads up to {VERSION}"
        raise refusal(path, [f"{why}; upgrade typedtensor"])
    return int(mark)


def need_within(path: FilePath, declared: int, max_bytes: int) -> None:
    if isinstance(max_bytes, bool) or not isinstance(max_bytes, int | float) or not max_bytes >= 0:
        raise ConfigError(f"max_bytes is a number of zero or more, not {max_bytes!r}")
    if declared > max_bytes:
        why = f"it declares {declared:,} bytes of arrays, over the limit of {max_bytes:,}"
        raise refusal(path, [f"{why}; pass a larger `max_bytes=` if you trust it"])


def as_path(action: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise CheckpointError(f"{action} needs a path first but gets {type(given).__name__}")
    return Path(given).expanduser()


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turn what the operating system says of `path` into our error."""
    try:
        yield
    except CheckpointError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"cannot load {path}: there is no such file") from error
    except OSError as error:
        raise refusal(path, [error.strerror or str(error)]) from error


def fill(
    read: Callable[[int], bytes],
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    held_as: np.dtype[Any] | None = None,
) -> HostArray:
    """An array made of the rest of a buffered stream, which must be just long enough."""
    try:
        array = np.empty(shape, dtype if held_as is None else held_as)
    except ValueError as error:  # Too many axes, or huge ones beside an empty one.
        raise Unreadable(f"has an impossible shape ({error})") from None
    flat, declared, step = array.reshape(-1), array.size * dtype.itemsize, _CHUNK // dtype.itemsize
    for start in range(0, flat.size, step):
        part = flat[start : start + step]
        if len(chunk := read(part.size * dtype.itemsize)) < part.size * dtype.itemsize:
            held = start * dtype.itemsize + len(chunk)
            raise Unreadable(f"is truncated: it declares {declared:,} bytes and holds {held:,}")
        with np.errstate(all="ignore"):
            part[...] = stored = np.frombuffer(chunk, dtype)
        if dtype != array.dtype and FROM_NUMPY[array.dtype] in FLOATS and overflows(stored, part):
            raise Unreadable(f"has values beyond the range of {FROM_NUMPY[array.dtype]}")
    if read(1):
        raise Unreadable(f"holds more than the {declared:,} bytes that it declares")
    return array


def raw_bytes(array: HostArray) -> Any:
    """The memory of a C-contiguous array, of any dtype and rank, as a flat buffer."""
    return array.reshape(-1).view(np.uint8)

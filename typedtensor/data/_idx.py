"""The IDX format, in which MNIST and its relatives are published."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

from .._checkpoint.archive import (
    MAX_BYTES,
    MAX_INFLATION,
    Entry,
    FilePath,
    Unreadable,
    as_path,
    fill,
    need_within,
    refusal,
    reporting,
)
from .._devices.naming import get_device
from .._ops.base import from_host
from .._tensor.cell import DATA
from .._tensor.core import new

_DTYPES: Final = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: FilePath, *, device: str | None = None, max_bytes: int = MAX_BYTES) -> Any:
    """The tensor in an IDX file, gzipped or not. Signed bytes and shorts become i32.

    The sizes that the file declares are checked against its length and against `max_bytes` before
    anything is allocated. A file that is truncated or corrupt raises `CheckpointError`.
    """
    import gzip

    source, target = as_path("read_idx", path), get_device(device)
    with reporting(source), source.open("rb") as file:
        zipped = file.peek(2).startswith(b"\x1f\x8b")
        room = source.stat().st_size * (MAX_INFLATION if zipped else 1)
        try:
            entry = _entry(gzip.GzipFile(fileobj=file).read if zipped else file.read, room)
            need_within(source, entry.nbytes, max_bytes)
            array = entry.read()
        except Unreadable as fault:
            raise refusal(source, [f"it {fault}"]) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise refusal(source, [f"it is a truncated or corrupt gzip file ({error})"]) from error
    return new(from_host(array, target), DATA)


def _entry(read: Callable[[int], bytes], room: int) -> Entry:
    magic = read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise Unreadable(f"is not an IDX file: it starts with {magic!r}")
    dtype, rank = np.dtype(_DTYPES[magic[2]]), magic[3]
    sizes = read(4 * rank)
    if len(sizes) < 4 * rank:
        raise Unreadable("is truncated within its header")
    shape = struct.unpack(f">{rank}I", sizes)
    if math.prod(shape) * dtype.itemsize > room:
        raise Unreadable(f"is truncated or corrupt: it is too short for its shape, {list(shape)}")
    return Entry(dtype, shape, partial(fill, read, dtype, shape))

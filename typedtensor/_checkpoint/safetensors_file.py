"""The safetensors container. Its library writes files and checks their headers.

Tensors are read here, a piece at a time: the library maps the whole file, makes each tensor in the
file's dtype, and panics when memory runs out.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Final

import ml_dtypes
import numpy as np
import safetensors
from safetensors.numpy import save_file

from .._tensor.conversion import HostArray
from .archive import (
    MAX_TEXT_BYTES,
    VERSION,
    Archive,
    Entry,
    Unreadable,
    fill,
    lacking,
    parse_version,
    raw_bytes,
    refusal,
)

_HEADER_NAME: Final = "__metadata__"
_VERSION_KEY: Final = "typedtensor.version"
_STATE_KEY: Final = "typedtensor.state"
_CHECKSUMS_KEY: Final = "typedtensor.crc32"

_DTYPES: Final[dict[str, np.dtype[Any]]] = {
    "BOOL": np.dtype(np.bool_),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
}
_CHANGED: Final = (
    "does not match its checksum: the file is corrupt, "
    f"or a program edited it and kept the {_CHECKSUMS_KEY} metadata"
)


def write(path: Path, arrays: Mapping[str, HostArray], state: str | None) -> None:
    """The arrays must be C-contiguous: the library writes their memory as it lies."""
    checksums = {name: _checksum(array) for name, array in arrays.items()}
    metadata = {"format": "pt", _VERSION_KEY: str(VERSION)}  # Hugging Face asks for the first.
    if state is not None:
        metadata[_STATE_KEY] = state
        checksums[_HEADER_NAME] = zlib.crc32(state.encode())
    metadata[_CHECKSUMS_KEY] = json.dumps(checksums, separators=(",", ":"))
    try:
        save_file(dict(arrays), path, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error


def open_archive(path: Path, stack: ExitStack) -> Archive:
    try:
        with safetensors.safe_open(path, "numpy"):
            file = stack.enter_context(path.open("rb"))
    except safetensors.SafetensorError as error:
        raise refusal(path, _diagnose(path) or [f"its header is corrupt ({error})"]) from error
    length = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(length))
    metadata = header.pop(_HEADER_NAME, None) or {}
    archive = Archive(path, "safetensors", state=metadata.get(_STATE_KEY))
    if _VERSION_KEY in metadata:
        archive.version = parse_version(path, metadata[_VERSION_KEY])
    checksums = _object_in(metadata.get(_CHECKSUMS_KEY, "{}"))
    if checksums is None:
        raise refusal(path, [f"its {_CHECKSUMS_KEY} metadata is corrupt"])
    state_sum = zlib.crc32((archive.state or "").encode())
    if checksums.get(_HEADER_NAME, state_sum) != state_sum:
        raise refusal(path, [f"its {_STATE_KEY} metadata {_CHANGED}"])
    # The library reorders tensors. The checksums are in the order in which they were given.
    position = {name: index for index, name in enumerate(checksums)}
    for name in sorted(header, key=lambda name: (position.get(name, len(position)), name)):
        code, shape = header[name]["dtype"], tuple(header[name]["shape"])
        if checksums and name not in checksums:
            archive.faults[name] = _CHANGED
        elif code in _DTYPES:
            span = range(*(8 + length + offset for offset in header[name]["data_offsets"]))
            fetch = partial(_fetch, file, span, _DTYPES[code], shape, checksums.get(name))
            archive.add(name, Entry(_DTYPES[code], shape, fetch))
        else:
            archive.faults[name] = lacking(code)
    return archive


def _fetch(
    file: BinaryIO,
    span: range,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    checksum: int | None,
    held_as: np.dtype[Any],
) -> HostArray:
    found = 0

    def read(count: int) -> bytes:
        nonlocal found
        chunk = file.read(min(count, span.stop - file.tell()))
        found = found if checksum is None else zlib.crc32(chunk, found)
        return chunk

    file.seek(span.start)
    array = fill(read, dtype, shape, held_as)
    if checksum is not None and checksum != found:
        raise Unreadable(_CHANGED)
    return array


def _checksum(array: HostArray) -> int:
    return zlib.crc32(raw_bytes(array))


def _object_in(text: str | bytes) -> dict[str, Any] | None:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _diagnose(path: Path) -> list[str]:
    """What is wrong with a file that the library refused: it names no tensor and stops at one."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > size - 8:
            return [f"it is truncated: its header declares {length:,} bytes in a file of {size:,}"]
        if length > MAX_TEXT_BYTES:
            return [f"its header declares {length:,} bytes, over the limit of {MAX_TEXT_BYTES:,}"]
        header = _object_in(file.read(length)) or {}
    header.pop(_HEADER_NAME, None)
    faults = {name: _fault(declared, size - 8 - length) for name, declared in header.items()}
    return [f"`{name}` {fault}" for name, fault in faults.items() if fault]


def _fault(declared: object, available: int) -> str | None:
    match declared:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(end)]} if (
            len(shape) <= 64 and all(isinstance(n, int) and 0 <= n < 2**64 for n in shape)
        ):
            if end > available:
                return f"is truncated: it ends at byte {end:,} of data that has {available:,}"
            if code in _DTYPES and math.prod(shape) * _DTYPES[code].itemsize != end - start:
                return f"declares {code} {shape}, which is not the {end - start:,} bytes it has"
            return None
    return "has a corrupt dtype, shape or position"

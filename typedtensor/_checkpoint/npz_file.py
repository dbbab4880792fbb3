"""The npz container: a zip file of .npy members.

`numpy.load` allocates what a member declares before it looks at the file, and `numpy.savez` takes
names as keywords, so only NumPy's header functions are used.
"""

from __future__ import annotations

import io
import math
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Final

import ml_dtypes
import numpy as np
from numpy.lib import format as npy

from .._tensor.conversion import HostArray
from .archive import (
    MAX_INFLATION,
    MAX_TEXT_BYTES,
    VERSION,
    Archive,
    Entry,
    Unreadable,
    fill,
    parse_version,
    refusal,
)
from .pickles import OBJECT_ARRAY, PYTORCH_FILE

STATE_NAME: Final = "__typedtensor__"
_MARK: Final = "typedtensor.version="
_BF16: Final = np.dtype(ml_dtypes.bfloat16)
_BF16_STORED: Final = np.dtype([("bfloat16", "<u2")])
"""The .npy format has no name for bf16. A record keeps it from being read as integers."""

_MAX_HEADER_BYTES: Final = 16384
_DAMAGE: Final = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)
_BAD_HEADER: Final = (SyntaxError, TypeError, LookupError, RecursionError, tokenize.TokenError)


def write(path: Path, arrays: Mapping[str, HostArray], state: str | None) -> None:
    if state is not None:
        arrays = {**arrays, STATE_NAME: np.frombuffer(state.encode(), np.uint8)}
    with zipfile.ZipFile(path, "w") as file:
        file.comment = f"{_MARK}{VERSION}".encode()
        for name, array in arrays.items():
            stored = array.view(_BF16_STORED) if array.dtype == _BF16 else array
            with file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, stored, allow_pickle=False)


def open_archive(path: Path, stack: ExitStack) -> Archive:
    try:
        file = stack.enter_context(zipfile.ZipFile(path))
    except _DAMAGE as error:
        raise refusal(path, [f"it is a truncated or corrupt zip file ({error})"]) from error
    if any(name.endswith("data.pkl") for name in file.namelist()):
        raise refusal(path, [PYTORCH_FILE])
    # One wrong length in the directory makes zipfile take the later members for a comment.
    if any(b"PK\1\2" in member.comment for member in file.infolist()):
        raise refusal(path, ["its zip directory is corrupt"])
    archive, size = Archive(path, "npz"), path.stat().st_size
    if (comment := file.comment.decode(errors="replace")).startswith(_MARK):
        archive.version = parse_version(path, comment.removeprefix(_MARK))
    for member in file.infolist():
        name = member.filename.removesuffix(".npy")
        try:
            if name in archive.entries:
                del archive.entries[name]
                raise Unreadable("is in the file twice")
            archive.add(name, _entry(file, member, size))
        except Unreadable as fault:
            archive.faults[name] = str(fault)
        except (*_DAMAGE, *_BAD_HEADER) as error:
            archive.faults[name] = f"is corrupt, or not an array ({error})"
    _take_state(archive)
    return archive


def _take_state(archive: Archive) -> None:
    if STATE_NAME in archive.entries and archive.entries[STATE_NAME].nbytes > MAX_TEXT_BYTES:
        archive.faults[STATE_NAME] = f"is over the limit of {MAX_TEXT_BYTES:,} bytes"
    else:
        for array in archive.read([STATE_NAME], MAX_TEXT_BYTES).values():
            archive.state = array.tobytes().decode(errors="replace")
    if STATE_NAME in archive.faults:
        raise refusal(archive.path, archive.problems())
    archive.entries.pop(STATE_NAME, None)


def _entry(file: zipfile.ZipFile, member: zipfile.ZipInfo, file_size: int) -> Entry:
    inflation = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: MAX_INFLATION}
    if member.compress_type not in inflation:
        raise Unreadable("is compressed in a way that NumPy does not write")
    if member.file_size > min(member.compress_size, file_size) * inflation[member.compress_type]:
        raise Unreadable(f"declares {member.file_size:,} bytes, more than the file can hold")
    with file.open(member) as stream:
        head = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    old = npy.read_magic(head) == (1, 0)
    with warnings.catch_warnings(action="ignore"):  # Of headers that Python 2 wrote.
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
            head
        )
    if dtype.hasobject:
        raise Unreadable(OBJECT_ARRAY)
    if dtype == np.dtype("V2"):
        raise Unreadable(
            "has two-byte elements of no stated type, which is how `numpy.savez` writes bf16; "
            "view it as `ml_dtypes.bfloat16` and save it with `tt.save_tensors`"
        )
    held = member.file_size - head.tell()
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held:
        raise Unreadable(f"declares {dtype} {list(shape)}, which is not the {held:,} bytes it has")
    dtype = _BF16 if dtype == _BF16_STORED else dtype
    return Entry(dtype, shape, partial(_fetch, file, member, head.tell(), dtype, shape, fortran))


def _fetch(
    file: zipfile.ZipFile,
    member: zipfile.ZipInfo,
    start: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    fortran: bool,
    held_as: np.dtype[Any],
) -> HostArray:
    try:
        with file.open(member) as stream:  # Reading to the end checks the member's CRC.
            stream.read(start)
            array = fill(stream.read, dtype, shape[::-1] if fortran else shape, held_as)
    except _DAMAGE as error:
        raise Unreadable(f"is corrupt ({error})") from error
    return array.T if fortran else array

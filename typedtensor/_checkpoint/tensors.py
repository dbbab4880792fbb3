"""Files of named tensors."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Final

import numpy as np

from .._devices.naming import get_device
from .._errors import CheckpointError, DTypeError, ShapeError
from .._ops.base import from_host
from .._state.saved import StateDict, with_reserved
from .._state.variables import need_eager
from .._tensor.cell import DATA
from .._tensor.conversion import HostArray, to_array
from .._tensor.core import new
from .._tensor.methods.access import Access
from .archive import MAX_BYTES, MAX_TEXT_BYTES, FilePath, as_path, refusal
from .opening import opened

_WRITERS: Final = {".safetensors": ".safetensors_file", ".npz": ".npz_file"}
_RESERVED: Final = ("__metadata__", "__typedtensor__")


def save_tensors(path: FilePath, tensors: Mapping[str, Any]) -> None:
    """Write named tensors or arrays to a .safetensors or .npz file, atomically.

    >>> import tempfile, typedtensor as tt
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_tensors(f"{folder}/a.npz", {"steps": tt.arange(3)})
    ...     load_tensors(f"{folder}/a.npz")
    {'steps': Tensor1D[3, NoTape, i64]([0, 1, 2])}
    """
    if isinstance(tensors, StateDict):
        tensors = with_reserved(tensors)
    write(as_path("save_tensors", path), tensors, None)


def load_tensors(
    path: FilePath, *, device: str | None = None, max_bytes: int = MAX_BYTES
) -> dict[str, Any]:
    """Every tensor of a safetensors file, an npz file or a sharded checkpoint, by name.

    A file whose tensors would take more than `max_bytes` is refused before any is read.
    """
    need_eager("read a file")
    target = get_device(device)
    with opened(as_path("load_tensors", path)) as archive:
        arrays = archive.read(archive.entries, max_bytes)
    if archive.faults:
        raise refusal(archive.path, archive.problems())
    return {name: new(from_host(array, target), DATA) for name, array in arrays.items()}


def write(path: Path, tensors: Mapping[str, Any], state: str | None) -> None:
    from .atomic import replacing

    if path.suffix.lower() not in _WRITERS:
        why = "the name must end in .safetensors or .npz; typedtensor never writes a pickle"
        raise refusal(path, [why], "save")
    if state is not None and len(state) > MAX_TEXT_BYTES:
        raise refusal(path, [f"extra is over the limit of {MAX_TEXT_BYTES:,} bytes"], "save")
    arrays = _host_arrays(path, tensors)
    container = import_module(_WRITERS[path.suffix.lower()], __package__)
    try:
        with replacing(path) as draft:
            container.write(draft, arrays, state)
    except OSError as error:
        if not path.parent.is_dir():
            raise refusal(path, [f"there is no folder {path.parent}"], "save") from error
        kept = "; the previous file is untouched" if path.is_file() else ""
        raise refusal(path, [f"{error.strerror or error}{kept}"], "save") from error


def _host_arrays(path: Path, tensors: Mapping[str, Any]) -> dict[str, HostArray]:
    if not isinstance(tensors, Mapping):
        raise CheckpointError(
            f"save_tensors needs a mapping from names to tensors but gets "
            f"{type(tensors).__name__}; `tt.save` takes a model"
        )
    arrays, problems = {}, []
    for name, value in tensors.items():
        if not isinstance(name, str) or not name.isprintable():
            problems.append(f"{name!r} cannot be a name, which is printable text")
        elif name in _RESERVED:
            problems.append(f"`{name}` is a name that the file format reserves")
        elif isinstance(value, Access):
            arrays[name] = np.asarray(value._host("saving"), order="C")
        else:
            try:
                arrays[name] = to_array(value, None)
            except (DTypeError, ShapeError) as error:
                problems.append(f"`{name}` is not a tensor: {error}")
    if problems:
        raise refusal(path, problems, "save")
    return arrays

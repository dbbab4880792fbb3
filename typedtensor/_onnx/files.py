"""Writing a model, so that a crash leaves either the earlier export or the new one, whole."""

from __future__ import annotations

import glob
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnx

from .._checkpoint.atomic import replacing
from .._ops.base import Concrete
from .protobuf import element_type

LARGEST_MESSAGE = 2**31 - 2**24
"""Protobuf's limit in bytes, less room for the tensors' names and shapes."""

_INLINE: Final = 1024
"""A tensor of fewer bytes stays in the model, where shape inference can read it."""

_ALIGNMENT: Final = 1 << 16
"""At such offsets, every system can map a tensor into memory."""

_DIGITS: Final = 16


def write(path: Path, model: onnx.ModelProto, tensors: Mapping[str, Concrete]) -> None:
    """The file of external data is named after its contents, so it never replaces one that the
    earlier model needs. That is removed only once the new model is in place."""
    path = Path(os.path.realpath(path))
    sizes = {name: value.array.nbytes for name, value in tensors.items()}
    is_large = model.ByteSize() + sum(sizes.values()) > LARGEST_MESSAGE
    outside = {name: x for name, x in tensors.items() if is_large and sizes[name] >= _INLINE}
    data = path.with_name(f"{path.name}.{_digest(outside)}.data") if outside else None
    earlier, is_new = _data_of(path), data is not None and not data.exists()
    places = {} if data is None else _write_data(data, outside)
    try:
        for name, value in tensors.items():
            kind = element_type(value.dtype)
            tensor = model.graph.initializer.add(name=name, data_type=kind, dims=value.shape)
            if name in places:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, entry in places[name].items():
                    tensor.external_data.add(key=key, value=str(entry))
            else:
                tensor.raw_data = _bytes(value).tobytes()
        with replacing(path) as draft:
            draft.write_bytes(model.SerializeToString())
    except BaseException:
        if data is not None and is_new and data not in _data_of(path):
            data.unlink()
        raise
    for file in earlier - {data}:
        with suppress(OSError):  # On Windows, a runtime may still have it open.
            file.unlink()


def _bytes(value: Concrete) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(value.device.to_host(value.array)).reshape(-1).view(np.uint8)


def _digest(tensors: Mapping[str, Concrete]) -> str:
    digest = hashlib.sha256()
    for value in tensors.values():
        digest.update(b"%d:" % value.array.nbytes)
        digest.update(_bytes(value).data)
    return digest.hexdigest()[:_DIGITS]


def _write_data(path: Path, tensors: Mapping[str, Concrete]) -> dict[str, dict[str, object]]:
    places: dict[str, dict[str, object]] = {}
    with replacing(path) as draft, draft.open("wb") as file:
        for name, value in tensors.items():
            if value.array.nbytes >= _ALIGNMENT:
                file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            length = file.write(_bytes(value).data)
            places[name] = {"location": path.name, "offset": offset, "length": length}
    return places


def _data_of(path: Path) -> set[Path]:
    """The file of external data that an export has written for the model at `path`, if any."""
    ours = set(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * _DIGITS}.data"))
    if not ours:
        return set()
    try:
        model = onnx.load_model(path, "protobuf", load_external_data=False)
    except Exception:  # Whatever is there, or is not, needs none.
        return set()
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return ours & {path.parent / entry.value for entry in entries if entry.key == "location"}

"""From a path to an open archive: a file, told by its first bytes, or a sharded checkpoint."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PureWindowsPath

from .._errors import CheckpointError
from .archive import MAX_TEXT_BYTES, Archive, refusal, reporting
from .pickles import PYTORCH_FILE


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    with reporting(path), ExitStack() as stack:
        found = _checkpoint_in(path) if path.is_dir() else path
        yield (_open_index if found.suffix.lower() == ".json" else _open_file)(found, stack)


def _checkpoint_in(folder: Path) -> Path:
    """The checkpoint of a folder, as a model hub lays it out. Hidden files do not count."""
    for name in ("model.safetensors", "model.safetensors.index.json"):
        if os.path.lexists(folder / name):
            return folder / name
    found = sorted(folder.glob("[!.]*.safetensors.index.json"))
    found = found or sorted(folder.glob("[!.]*.safetensors"))
    if len(found) != 1:
        holds = ", ".join(item.name for item in found) or "no safetensors file or index"
        raise refusal(folder, [f"it is a folder with {holds}; name the file to load"])
    if (shard := re.search(r"-\d+-of-(\d+)\.safetensors$", found[0].name)) and int(shard[1]) > 1:
        why = f"it holds one shard of {int(shard[1])}, {found[0].name}, and no index"
        raise refusal(folder, [f"{why}; fetch the rest, or name the file to load it alone"])
    return found[0]


def _open_file(path: Path, stack: ExitStack) -> Archive:
    with path.open("rb") as file:
        head = file.read(32)
    # A safetensors file starts with its header's length, whose low bytes may look like any magic.
    is_safetensors = head[4:9] == b"\0\0\0\0{"
    if not is_safetensors and head.startswith(b"PK"):
        from . import npz_file

        return npz_file.open_archive(path, stack)
    if is_safetensors or head[8:10] == b'{"':
        from . import safetensors_file

        return safetensors_file.open_archive(path, stack)
    raise refusal(path, [_what_else(head, path)])


def _what_else(head: bytes, path: Path) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the file itself; run `git lfs pull`"
    if head.startswith(b"\x93NUMPY"):
        return "it is a single .npy array; read it with `tt.tensor(numpy.load(path))`"
    if len(head) <= 8:
        return f"it is truncated: it has {len(head)} bytes" if head else "it is empty"
    if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5") or path.suffix == ".pkl":
        return PYTORCH_FILE
    return f"it is corrupt, or neither safetensors nor npz: it starts with {head[:12]!r}"


def _open_index(path: Path, stack: ExitStack) -> Archive:
    archive, problems = Archive(path, "sharded safetensors"), []
    places = _read_index(path)
    shards: dict[str, Archive] = {}
    for shard in dict.fromkeys(places.values()):
        # By name only: in a hub's cache each shard is a link to a file elsewhere.
        written = PureWindowsPath(shard)
        if written.anchor or ".." in written.parts or "\0" in shard:
            problems.append(f"shard `{shard}` is outside the index's folder")
        elif not (path.parent / shard).is_file():
            problems.append(f"shard `{shard}` is missing")
        else:
            try:
                shards[shard] = _open_file(path.parent / shard, stack)
            except CheckpointError as error:
                problems.append(f"shard `{shard}`: {error}")
    for name, shard in places.items():
        if shard not in shards:
            continue
        if name in shards[shard].entries:
            archive.entries[name] = shards[shard].entries[name]
        else:
            absent = f"is not in shard `{shard}`, where the index puts it"
            archive.faults[name] = shards[shard].faults.get(name, absent)
    if problems:
        raise refusal(path, problems + archive.problems())
    return archive


def _read_index(path: Path) -> dict[str, str]:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise refusal(path, [f"it is over the limit of {MAX_TEXT_BYTES:,} bytes for an index"])
    try:
        index = json.loads(path.read_bytes())  # Given bytes, json sees UTF-16 and byte-order marks.
    except (ValueError, RecursionError) as error:
        raise refusal(path, [f"it is not valid JSON ({error})"]) from error
    match index:
        case {"weight_map": dict(places)} if all(isinstance(x, str) for x in places.values()):
            return places
    raise refusal(path, ['an index of shards needs a "weight_map" from tensor names to file names'])

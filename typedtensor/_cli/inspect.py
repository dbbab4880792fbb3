"""`typedtensor inspect`: what a checkpoint holds."""

import json
import math
from pathlib import Path

from .._checkpoint.archive import MAX_BYTES, Archive, refusal
from .._checkpoint.models import OPTIMIZER
from .._checkpoint.opening import opened
from .._checkpoint.state import State
from .._devices.dtypes import FROM_NUMPY
from .._shapes.dims import show
from .terminal import printable


def inspect(path: Path, verify: bool) -> int:
    """List the tensors from the headers alone. With `verify`, also read each, one at a time."""
    with opened(path) as archive:
        for line in _describe(archive):
            print(printable(line))
        for name in archive.entries if verify else ():
            archive.read([name], MAX_BYTES)
    if archive.faults:
        raise refusal(archive.path, archive.problems())
    if verify:
        print("every tensor can be read")
    return 0


def _describe(archive: Archive) -> list[str]:
    state = State.of(archive)
    version = f", typedtensor format {archive.version}" if archive.version else ""
    width = min(max(map(len, archive.entries), default=0), 60)
    lines = [f"{archive.path}: {archive.kind}{version}"]
    lines += [
        f"  {name:{width}}  {FROM_NUMPY[entry.held_as]:5}  {show(entry.shape)}"
        for name, entry in archive.entries.items()
    ]
    lines.append(_total(archive, optimizer=False))
    if state.optimizers:
        kinds = (x["class"] + f" ({key})" * bool(key) for key, x in state.optimizers.items())
        lines.append(f"optimizer: {', '.join(kinds)}, {_total(archive, optimizer=True)}")
    if state.random:
        lines.append(f"random streams: {', '.join(state.random)}")
    if state.extra is not None:
        lines.append(f"extra: {json.dumps(state.extra, ensure_ascii=False)}")
    return lines


def _total(archive: Archive, optimizer: bool) -> str:
    entries = [x for name, x in archive.entries.items() if name.startswith(OPTIMIZER) == optimizer]
    counts = {
        "tensor": len(entries),
        "element": sum(math.prod(entry.shape) for entry in entries),
        "byte": sum(entry.nbytes for entry in entries),
    }
    return ", ".join(f"{n:,} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items())

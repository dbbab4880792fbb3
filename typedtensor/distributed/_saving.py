"""One checkpoint for all ranks. It is an ordinary one, with the other ranks' random streams too."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._checkpoint import models
from .._checkpoint.archive import FilePath
from .._checkpoint.state import Streams, streams_of
from .._errors import CheckpointError
from ..nn._holder import Holder
from ..nn._state import LoadReport
from ..optim._optimizer import Model, Optimizer
from ._group import Group, Purpose

Result = TypeVar("Result")


class _RankStreams(Holder):
    """Holds no variables, so it adds only its streams to a checkpoint."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams

    def _children(self) -> Iterable[tuple[str, object]]:
        return self._streams.items()


def _with_streams(model: Model, streams: dict[int, Streams]) -> Model:
    """The model's own names stay as they are, under the empty name."""
    others = {f"__rank{rank}__": _RankStreams(own) for rank, own in streams.items() if rank > 0}
    return {"": model, **others} if others else model


def save(
    group: Group, path: FilePath, model: Model, optimizer: Optimizer | None, extra: Any
) -> None:
    group.meet(Purpose("`world.save`"))
    whole = _with_streams(model, dict(enumerate(group.gather(streams_of(model)))))

    def write() -> None:
        if group.rank == 0:
            models.save(path, whole, optimizer, extra)

    _together(group, "`world.save`", write)


def load(
    group: Group,
    path: FilePath,
    model: Model,
    optimizer: Optimizer | None,
    strict: bool,
    max_bytes: int,
) -> LoadReport:
    group.meet(Purpose("`world.load`"))
    streams = streams_of(model)
    # Loading gives `streams` the state of rank 0's, and these copies this rank's, if it was saved.
    own = copy.deepcopy(streams)
    whole = _with_streams(model, {group.rank: own})

    def read() -> LoadReport:
        return models.load(path, whole, optimizer, strict, max_bytes=max_bytes)

    report = _together(group, "`world.load`", read)
    if group.rank > 0:
        for name, stream in streams.items():
            stream.bit_generator.state = own[name].bit_generator.state
    return report


def _together(group: Group, action: str, work: Callable[[], Result]) -> Result:
    """Do `work`. If it fails on any rank it fails on all, so that they can recover in step."""
    done = Purpose(f"the end of {action}")
    try:
        result = work()
    except Exception as error:
        group.meet(done)
        group.gather(str(error))
        raise
    group.meet(done)
    for rank, problem in enumerate(group.gather(None)):
        if problem is not None:
            raise CheckpointError(f"{action} failed on rank {rank}: {problem}")
    return result

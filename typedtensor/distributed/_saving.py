"""One checkpoint for all ranks. It is an ordinary one, with the other ranks' random streams too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from .._checkpoint import models
from .._checkpoint.archive import FilePath
from .._checkpoint.models import Optimizers
from .._errors import CheckpointError
from .._state.loading import LoadReport
from .._state.streams import position, streams_in
from .._state.variables import Model, unwrapped
from .._state.walk import contents
from ._group import Group, Purpose

Result = TypeVar("Result")


def _of_rank(rank: int, streams: Mapping[str, Any]) -> dict[str, Any]:
    """Rank 0's streams have the names that `tt.save` gives them."""
    prefix = f"model.__rank{rank}__." if rank else ""
    return {prefix + name: stream for name, stream in streams.items()}


def save(group: Group, path: FilePath, model: Model, optimizer: Optimizers, extra: Any) -> None:
    group.meet(Purpose("`world.save`"))
    own = {name: position(x) for name, x in streams_in(contents(unwrapped(model))).items()}
    streams: dict[str, Any] = {}
    for rank, theirs in enumerate(group.gather(own)):
        streams |= _of_rank(rank, theirs)

    def write() -> None:
        if group.rank == 0:
            models.save_with(path, model, optimizer, extra, streams)

    _together(group, "`world.save`", write)


def load(
    group: Group, path: FilePath, model: Model, optimizer: Optimizers, strict: bool, max_bytes: int
) -> LoadReport:
    group.meet(Purpose("`world.load`"))
    rename = partial(_of_rank, group.rank)
    read = partial(models.load_with, path, model, optimizer, strict, max_bytes, rename)
    return _together(group, "`world.load`", read)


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

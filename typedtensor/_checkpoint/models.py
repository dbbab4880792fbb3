"""Saving and loading a model, with its optimizer, the random streams and extras."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, TypeAlias

from .._errors import CheckpointError
from .._errors.explaining import Calls
from .._errors.training_advice import FILE_USAGE
from .._ops.base import from_host
from .._state.loading import LoadReport, Resumable, Staged, refuse
from .._state.reach import is_ours
from .._state.saved import RESERVED, Saved, StateDict
from .._state.streams import Stream, position, streams_in
from .._state.tags import is_variable
from .._state.variables import Model, need_eager, unwrapped
from .._state.walk import Branch, children, join
from .._tensor.core import Core
from .archive import MAX_BYTES, Archive, FilePath, as_path, refusal
from .opening import opened
from .state import State
from .tensors import write

Optimizers: TypeAlias = Resumable | Sequence[Resumable] | Mapping[str, Resumable] | None
Streams: TypeAlias = Mapping[str, Stream]

OPTIMIZER: Final = "__optimizer__."
"""What the names of an optimizer's tensors start with in a file."""


def save(path: FilePath, model: Model, optimizer: Optimizers = None, extra: Any = None) -> None:
    """Write a module, a store or a mapping of them to a .safetensors or .npz file, atomically.

    With an optimizer, or a list or a dict of them, their state and the random streams are saved
    too, so that training resumes exactly. `extra` is anything that JSON can hold.

    >>> import tempfile; from typedtensor import nn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/a.safetensors", nn.Linear(3, 2), extra={"epoch": 5})
    ...     load(f"{folder}/a.safetensors", nn.Linear(3, 2))
    LoadReport(missing=[], unexpected=[], extra={'epoch': 5})
    """
    save_with(path, model, optimizer, extra, {})


def save_with(
    path: FilePath, model: Model, optimizer: Optimizers, extra: Any, streams: Mapping[str, Any]
) -> None:
    """`save`, with the positions of further `streams`."""
    target = as_path("save", path)
    need_eager("save a checkpoint")
    saved, state = _saved("save", model), State(extra=extra)
    optimizers = _optimizers("save", optimizer)
    if taken := [name for name in saved.variables if name.startswith(OPTIMIZER)]:
        raise refusal(target, [f"`{name}` is a name kept for optimizers" for name in taken], "save")
    tensors = saved.variables | saved.reserved() | _reserved_in_snapshots(model)
    for key, each in optimizers.items():
        state.optimizers[key] = {"class": _kind(each), "description": each._description()}
        tensors |= {_prefix(key) + name: x for name, x in each.state_dict().items()}
    own = {name: position(stream) for name, stream in streams_in(saved.everything).items()}
    state.random = {**own, **streams}
    write(target, tensors, state.text(target))


@Calls({}, FILE_USAGE).explained
def load(
    path: FilePath,
    model: Model,
    optimizer: Optimizers = None,
    strict: bool = True,
    *,
    max_bytes: int = MAX_BYTES,
) -> LoadReport:
    """Fill `model` in place from a file or a sharded checkpoint: all of it, or nothing.

    With optimizers, their state and settings and the random streams are restored too. Without
    `strict`, missing and unexpected names are only reported. Any problem raises a
    `CheckpointError` that lists them all.

    Tensors that would take more than `max_bytes` are refused before any is read.
    """
    return load_with(path, model, optimizer, strict, max_bytes, lambda streams: streams)


def load_with(
    path: FilePath,
    model: Model,
    optimizer: Optimizers,
    strict: bool,
    max_bytes: int,
    rename: Callable[[Streams], Streams],
) -> LoadReport:
    """`load`, with the random streams under the names that `rename` gives them."""
    source = as_path("load", path)
    need_eager("load a checkpoint")
    saved, optimizers = _saved("load", model), _optimizers("load", optimizer)
    _need_variables(source, saved.variables)
    with opened(source) as archive:
        state = State.of(archive)
        prefixes = tuple(_prefix(key) for key in optimizers if key in state.optimizers)
        theirs = [x for x in (*archive.entries, *archive.faults) if x.startswith(prefixes)]
        dtypes = saved.dtypes() | dict.fromkeys(theirs)
        values = _read(archive, dtypes, max_bytes)
    staged = _stage_model(saved, archive, values)
    staged.problems[:0] = archive.problems(lambda name: strict or name in dtypes)
    if strict:
        staged.need_all()
    fresh = {saved.variables[name]._cell for name in staged.excused}
    for key, each in optimizers.items():
        prefix, found = _prefix(key), state.optimizers.get(key, {})
        if not found and not strict:
            staged.missing += [prefix + name for name in each.state_dict()]
        elif found.get("class") != _kind(each):
            staged.problems.append(_other_optimizer(state, key, _kind(each)))
        elif not any(name.startswith(prefix) for name in archive.faults):  # Those are listed.
            own = {x.removeprefix(prefix): values[x] for x in values if x.startswith(prefix)}
            part = each._stage(own, found.get("description"), fresh)
            if strict:
                part.need_all()
            staged.include(part, prefix, f"optimizer {key}".strip())
    if prefixes:
        staged.changes += state.stage_streams(rename(streams_in(saved.everything)), staged.problems)
    refuse(str(archive.path), staged.problems)
    staged.commit()
    return LoadReport(staged.missing, staged.unexpected, state.extra)


def load_into(path: FilePath, store: Branch) -> Staged:
    """The load of a store, which passes over whatever else the file holds."""
    need_eager("load a checkpoint")
    saved = Saved(store)
    with opened(as_path("load", path)) as archive:
        values = _read(archive, dtypes := saved.dtypes(), MAX_BYTES)
    staged = _stage_model(saved, archive, values)
    staged.problems[:0] = archive.problems(dtypes.__contains__)
    return staged


def _read(archive: Archive, dtypes: Mapping[str, str | None], max_bytes: int) -> dict[str, Any]:
    return {name: from_host(array) for name, array in archive.read_as(dtypes, max_bytes).items()}


def _stage_model(saved: Saved, archive: Archive, values: Mapping[str, Any]) -> Staged:
    given = {name: value for name, value in values.items() if name.startswith(RESERVED)}
    for name in (*archive.entries, *archive.faults):
        if not name.startswith((OPTIMIZER, *RESERVED)):
            # A variable stands in for its unreadable value, so that the one fault is listed once.
            given[name] = values.get(name, saved.variables.get(name))
    staged = saved.stage(given)
    if archive.version == 1:
        staged.excused = saved.indirect.intersection(staged.missing)
    return staged


def _prefix(key: str) -> str:
    return f"{OPTIMIZER}{key}." if key else OPTIMIZER


def _optimizers(action: str, given: object) -> dict[str, Resumable]:
    if given is None:
        return {}
    named = dict(children(given)) if isinstance(given, Mapping | list | tuple) else {"": given}
    optimizers = {key: each for key, each in named.items() if isinstance(each, Resumable)}
    if len(optimizers) < len(named):
        cure = "; pass data as `extra=`" if action == "save" else ""
        raise CheckpointError(
            f"{action} needs an optimizer, or a list or a dict of them, third but gets "
            f"{type(given).__name__}{cure}"
        )
    if len(named) > 1 and (bad := [key for key in named if not key or "." in key]):
        raise CheckpointError(f"an optimizer's name has no `.` and is not empty, unlike {bad[0]!r}")
    return optimizers


def _other_optimizer(state: State, key: str, kind: str) -> str:
    def shown(key: str) -> str:
        return f" under `{key}`" if key else ""

    held = [f"{found['class']}'s state{shown(name)}" for name, found in state.optimizers.items()]
    return (
        f"the file holds {' and '.join(held) or 'no optimizer'}, and the optimizer to fill is "
        f"{kind}{shown(key)}; leave `optimizer` out to load the model alone"
    )


def _kind(optimizer: Resumable) -> str:
    """The library's class that `optimizer` is or derives from, so that renaming yours is free."""
    return next(cls.__name__ for cls in type(optimizer).__mro__ if is_ours(cls))


def _saved(action: str, model: object) -> Saved:
    model = unwrapped(model)
    if not isinstance(model, Branch | Mapping):
        raise CheckpointError(
            f"{action} needs a module, a store or a mapping of them but gets {type(model).__name__}"
        )
    _need_saveable(action, model, "")
    return Saved(model)


def _need_saveable(action: str, node: object, path: str) -> None:
    """Unlike a module, a mapping holds only what is meant to be saved: nothing is passed over."""
    if isinstance(node, Mapping | list | tuple):
        for name, child in children(node):
            _need_saveable(action, child, join(path, name))
    elif not isinstance(unwrapped(node), Branch | Core):
        raise CheckpointError(
            f"{action} needs modules and tensors but `{path}` is {type(node).__name__}; an "
            "optimizer goes in `optimizer=`, other data in `extra=`, and arrays in `save_tensors`"
        )


def _reserved_in_snapshots(node: object, path: str = "") -> dict[str, Any]:
    """What each `state_dict()` carries along, under the names that its model would have here."""
    found = {}
    if isinstance(node, StateDict):
        for name, tensor in node.reserved.items():
            prefix, _, rest = name.partition(".")
            found[f"{prefix}.{join(path, rest)}"] = tensor
    elif isinstance(node, Mapping | list | tuple):
        for name, child in children(node):
            found |= _reserved_in_snapshots(child, join(path, name))
    return found


def _need_variables(path: Path, tensors: Mapping[str, Any]) -> None:
    """Loading into a `state_dict()` would seem to work, and leave the model as it was."""
    for name, tensor in tensors.items():
        if not is_variable(tensor):
            why = f"`{name}` is not a parameter or a buffer; pass the model itself"
            raise refusal(path, [f"{why}, or read plain tensors with `tt.load_tensors`"])

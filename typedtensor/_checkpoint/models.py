"""Saving and loading a model, with its optimizer, the random streams and extras."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from .._errors import CheckpointError
from .._errors.explaining import Calls
from .._errors.training_advice import FILE_USAGE
from .._tensor.core import Core
from ..nn._holder import Holder, need_eager
from ..nn._state import LoadReport, Staged, refuse, stage
from ..nn._variables import by_name, children, is_variable, join, saved_variables
from ..optim._optimizer import Model, Optimizer
from .archive import MAX_BYTES, Archive, FilePath, as_path, refusal
from .opening import opened
from .state import State, streams_of
from .tensors import write

OPTIMIZER: Final = "__optimizer__."
"""What the names of an optimizer's tensors start with in a file."""


def save(
    path: FilePath, model: Model, optimizer: Optimizer | None = None, extra: Any = None
) -> None:
    """Write a module, a store or a mapping of them to a .safetensors or .npz file, atomically.

    With an optimizer, its state and the random streams are saved too, so that training resumes
    exactly. `extra` is anything that JSON can hold.

    >>> import tempfile; from typedtensor import nn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/a.safetensors", nn.Linear(3, 2), extra={"epoch": 5})
    ...     load(f"{folder}/a.safetensors", nn.Linear(3, 2))
    LoadReport(missing=[], unexpected=[], extra={'epoch': 5})
    """
    target = as_path("save", path)
    need_eager("save a checkpoint")
    tensors, state = _tensors_of("save", model), State(extra=extra)
    if taken := [name for name in tensors if name.startswith(OPTIMIZER)]:
        raise refusal(target, [f"`{name}` is a name kept for optimizers" for name in taken], "save")
    if optimizer is not None:
        state.optimizer = _kind("save", optimizer)
        state.random = {name: rng.bit_generator.state for name, rng in streams_of(model).items()}
        tensors |= {OPTIMIZER + name: x for name, x in optimizer.state_dict().items()}
    write(target, tensors, state.text(target))


@Calls({}, FILE_USAGE).explained
def load(
    path: FilePath,
    model: Model,
    optimizer: Optimizer | None = None,
    strict: bool = True,
    *,
    max_bytes: int = MAX_BYTES,
) -> LoadReport:
    """Fill `model` in place from a file or a sharded checkpoint: all of it, or nothing.

    With an optimizer, its state and the random streams are restored too. Without `strict`, missing
    and unexpected names are only reported. Any problem raises a `CheckpointError` that lists them
    all. Tensors that would take more than `max_bytes` are refused before any is read.
    """
    source = as_path("load", path)
    need_eager("load a checkpoint")
    variables = _tensors_of("load", model)
    _need_variables(source, variables)
    kind = None if optimizer is None else _kind("load", optimizer)

    def wanted(name: str) -> bool:
        return name in variables or (optimizer is not None and name.startswith(OPTIMIZER))

    with opened(source) as archive:
        state = State.of(archive)
        arrays = archive.read(filter(wanted, archive.entries), max_bytes)
    # A variable stands in for its unreadable value, so that the one fault is listed once.
    names = [name for name in (*archive.entries, *archive.faults) if not name.startswith(OPTIMIZER)]
    staged = stage(variables, {x: arrays.get(x, variables.get(x)) for x in names}, strict)
    staged.problems[:0] = archive.problems(lambda name: strict or wanted(name))
    if optimizer is not None:
        if state.optimizer == kind:
            _stage_optimizer(staged, optimizer, archive, arrays, strict)
            staged.changes += state.stage_streams(streams_of(model), staged.problems)
        elif state.optimizer is None and not strict:
            staged.missing += [OPTIMIZER + name for name in optimizer.state_dict()]
        else:
            holds = "no optimizer" if state.optimizer is None else f"{state.optimizer}'s state"
            staged.problems.append(
                f"the file holds {holds}, and the optimizer to fill is {kind}; "
                "leave `optimizer` out to load the model alone"
            )
    refuse(str(archive.path), staged.problems)
    staged.commit()
    return LoadReport(staged.missing, staged.unexpected, state.extra)


def _stage_optimizer(
    staged: Staged, optimizer: Optimizer, archive: Archive, arrays: Mapping[str, Any], strict: bool
) -> None:
    if any(name.startswith(OPTIMIZER) for name in archive.faults):
        return  # Those are listed already, and would be again as missing.
    own = {x.removeprefix(OPTIMIZER): arrays[x] for x in arrays if x.startswith(OPTIMIZER)}
    part = optimizer._stage(own, strict)
    staged.problems += [f"optimizer: {problem}" for problem in part.problems]
    staged.missing += [OPTIMIZER + name for name in part.missing]
    staged.unexpected += [OPTIMIZER + name for name in part.unexpected]
    staged.changes += part.changes


def _kind(action: str, optimizer: object) -> str:
    """The library's class that `optimizer` is or derives from, so that renaming yours is free."""
    if not isinstance(optimizer, Optimizer):
        cure = "; pass data as `extra=`" if action == "save" else ""
        raise CheckpointError(
            f"{action} needs an optimizer third but gets {type(optimizer).__name__}{cure}"
        )
    lineage = type(optimizer).__mro__
    return next(cls.__name__ for cls in lineage if cls.__module__.startswith("typedtensor."))


def _tensors_of(action: str, model: object) -> dict[str, Any]:
    if not isinstance(model, Holder | Mapping):
        raise CheckpointError(
            f"{action} needs a module, a store or a mapping of them but gets {type(model).__name__}"
        )
    return by_name(_flatten(action, model, ""))


def _flatten(action: str, node: object, path: str) -> Iterator[tuple[str, Any]]:
    """Unlike a module, a mapping holds only what is meant to be saved: nothing is passed over."""
    if isinstance(node, Holder):
        yield from ((join(path, name), x) for name, x in saved_variables(node).items())
    elif isinstance(node, Core):
        yield path, node
    elif isinstance(node, Mapping | list | tuple):
        for name, child in children(node):
            yield from _flatten(action, child, join(path, name))
    else:
        raise CheckpointError(
            f"{action} needs modules and tensors but `{path}` is {type(node).__name__}; an "
            "optimizer goes in `optimizer=`, other data in `extra=`, and arrays in `save_tensors`"
        )


def _need_variables(path: Path, tensors: Mapping[str, Any]) -> None:
    """Loading into a `state_dict()` would seem to work, and leave the model as it was."""
    for name, tensor in tensors.items():
        if not is_variable(tensor):
            why = f"`{name}` is not a parameter or a buffer; pass the model itself"
            raise refusal(path, [f"{why}, or read plain tensors with `tt.load_tensors`"])

"""The examples: which inputs the graph has, and which of their axes are dynamic."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._checking.instances import is_named_tuple
from ..._errors import DTypeError, ShapeError
from ..._ops.base import Value
from ..._shapes.spec import Spec
from ..._state.walk import Branch, contents, join
from ..._tensor.cell import DATA, Cell
from ..._tensor.core import Core, wrap
from . import hints
from .hints import Mark


def parts(tree: Any) -> list[tuple[Any, Any]] | None:
    """What a container holds, each after its key, position or field. `None` for anything else."""
    if isinstance(tree, Core | Branch | type):
        return None
    if is_named_tuple(type(tree)):
        return list(zip(tree._fields, tree, strict=True))
    if isinstance(tree, tuple | list):
        return list(enumerate(tree))
    if isinstance(tree, Mapping):
        return list(tree.items())
    if dataclasses.is_dataclass(tree):
        return [(field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree)]
    return None


def leaves(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    if (found := parts(tree)) is None:
        yield path, tree
    for key, part in found or ():
        yield from leaves(part, join(path, str(key)))


def _replaced(tree: Any, path: str, new: Mapping[str, Any]) -> Any:
    """A copy of the containers that lead to the leaves which are `new`."""
    if (found := parts(tree)) is None:
        return new.get(path, tree)
    items = {key: _replaced(part, join(path, str(key)), new) for key, part in found}
    if all(items[key] is part for key, part in found):
        return tree
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(items.values())
    result = copy.copy(tree) if hasattr(tree, "__setitem__") else None
    if isinstance(tree, Mapping):
        result = {} if result is None else result
        for key, item in items.items():
            result[key] = item
        return result
    result = copy.copy(tree)
    for key, item in items.items():
        object.__setattr__(result, key, item)
    return result


class Input(NamedTuple):
    """A tensor, or an integer that is annotated with a size variable."""

    example: Value | None
    marks: list[Mark]


class Arguments:
    """`inputs` are by their paths, such as `past.0.keys`. `sizes` has the dynamic axes."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> None:
        target = hints.written(function)
        self.inputs: dict[str, Input] = {}
        self.sizes: dict[str, int] = {}
        self.anonymous: set[str] = set()
        """The dynamic axes whose names no annotation gives."""
        self._any_size = ("", None) if hints.is_our_layer(target) else ("",)
        self._sources: dict[str, str] = {}
        self._args: list[tuple[str, Any]] = []
        self._kwargs = dict(kwargs)
        signature = inspect.signature(target)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise DTypeError(f"export_onnx needs an example of each argument: {error}") from None
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                given = [(f"{name}.{at}", item) for at, item in enumerate(value)]
            else:
                is_rest = kind is inspect.Parameter.VAR_KEYWORD
                given = list(value.items()) if is_rest else [(name, value)]
            self._args += given[: len(args) - len(self._args)]
            for path, item in given:
                self._add(path, item, lambda name=name: hints.annotation(target, name))  # type: ignore[misc]

    def _add(self, path: str, value: Any, hint: Callable[[], Any]) -> None:
        """An annotation is read only if it is needed, since not all exist at run time."""
        if (found := parts(value)) is not None:
            for key, part in found:
                if any(isinstance(x, Core | np.ndarray) or _holds(x) for _, x in leaves(part, "")):
                    inner = hints.of_part(hint(), value, key)
                    self._add(join(path, str(key)), part, lambda inner=inner: inner)  # type: ignore[misc]
        elif isinstance(value, Core):
            if path in self.inputs:
                raise ShapeError(f"two inputs would both be named `{path}`; rename a key")
            example = value._cell.concrete(f"the example of `{path}`")
            marks = hints.marks(hint(), value, path)
            for at in [at for at, mark in enumerate(marks) if mark in self._any_size]:
                marks[at] = name = f"{path}_{at}"
                self.anonymous.add(name)
            self.inputs[path] = Input(example, marks)
            for at, (mark, size) in enumerate(zip(marks, example.shape, strict=True)):
                if isinstance(mark, str):
                    self._bind(mark, size, f"axis {at} of `{path}`")
        elif type(value) is int and (size_name := hints.name_of_size(hint(), value)):
            self.inputs[path] = Input(None, [size_name])
            self._bind(size_name, value, f"`{path}`")
        elif isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
            kind = f"{type(value).__module__}.{type(value).__name__}"
            raise DTypeError(f"the example of `{path}` is a {kind}; convert it with `tt.tensor`")
        elif _holds(value):
            raise DTypeError(
                f"the example of `{path}` is a {type(value).__name__}, whose tensors would be "
                "constants of the graph; pass them in a dataclass, a tuple, a list or a dict"
            )

    def _bind(self, name: str, size: int, place: str) -> None:
        if self.sizes.setdefault(name, size) != size:
            raise ShapeError(
                f"the examples do not fit their annotations: {name} is {self.sizes[name]} at "
                f"{self._sources[name]}, but {size} at {place}"
            )
        self._sources.setdefault(name, place)

    def names(self, path: str) -> list[str]:
        """A name for each of an input's axes, dynamic or not."""
        marks = self.inputs[path].marks
        return [x if isinstance(x, str) else f"{path}_{at}" for at, x in enumerate(marks)]

    def unmarked(self) -> dict[str, int]:
        """The axes that no annotation speaks of, each under a name of its own."""
        return {
            f"{path}_{at}": example.shape[at]
            for path, (example, marks) in self.inputs.items()
            for at, mark in enumerate(marks)
            if example is not None and mark is None
        }

    def mark(self, new: Mapping[str, Mark]) -> None:
        """Give some of the tensors' axes, which `names` names, another name or a fixed size."""
        sizes = self.sizes | self.unmarked()
        for path, (_, marks) in self.inputs.items():
            marks[:] = map(new.get, self.names(path), marks)
        named = (x for _, marks in self.inputs.values() for x in marks if isinstance(x, str))
        self.sizes = {name: sizes[name] for name in named}

    def made(self, sizes: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any], dict[str, Cell]]:
        """Arguments whose tensors have these sizes and no elements, and those tensors' cells."""
        new: dict[str, Any] = {}
        cells: dict[str, Cell] = {}
        for path, (example, _) in self.inputs.items():
            names = self.names(path)
            if example is None:
                new[path] = sizes[names[0]]
            else:
                spec = Spec(tuple(map(sizes.get, names, example.shape)), example.dtype)
                cells[path] = Cell(Value(spec, example.device), DATA)
                new[path] = wrap(cells[path])
        args = [_replaced(value, path, new) for path, value in self._args]
        return args, {key: _replaced(x, key, new) for key, x in self._kwargs.items()}, cells


def _holds(value: object) -> bool:
    """Whether it is an object with tensors that belong to no module."""
    if isinstance(value, Branch | Core) or callable(value):
        return False
    return any(isinstance(x.item, Core) and x.owner is None for x in contents(value))

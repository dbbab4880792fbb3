"""Tensors in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._errors import DTypeError, ShapeError
from ..autodiff.gradients import Gradients
from ..core import Core


def _parts(tree: Any) -> list[tuple[str, Any]] | None:
    """What a container holds, each after how it is reached. `None` for anything else."""
    if isinstance(tree, Core):
        return None
    if isinstance(tree, tuple | list):
        return [(f"[{at}]", part) for at, part in enumerate(tree)]
    if isinstance(tree, dict):
        return [(f"[{key!r}]", part) for key, part in tree.items()]
    if dataclasses.is_dataclass(tree) and not callable(tree):
        return [(f".{x.name}", getattr(tree, x.name)) for x in dataclasses.fields(tree)]
    return None


def _leaves(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    parts = _parts(tree)
    if parts is None:
        yield path, tree
    for step, part in parts or ():
        yield from _leaves(part, path + step)


def _mapped(function: Callable[[str, Any], Any], tree: Any, path: str) -> Any:
    parts = _parts(tree)
    if parts is None:
        return function(path, tree)
    new = [_mapped(function, part, path + step) for step, part in parts]
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(new)
    result = copy.copy(tree)
    if isinstance(tree, dict):
        for key, part in zip(tree, new, strict=True):
            result[key] = part
    else:
        for field, part in zip(dataclasses.fields(tree), new, strict=True):
            object.__setattr__(result, field.name, part)
    return result


class Tree:
    """A structure and its tensors, by paths such as `carry[0].h`."""

    def __init__(self, structure: Any, name: str) -> None:
        self._structure, self._name = structure, name
        self._leaves = dict(_leaves(structure, name))
        self.paths = [path for path, leaf in self._leaves.items() if isinstance(leaf, Core)]
        self.tensors: list[Any] = [self._leaves[path] for path in self.paths]

    def named(self) -> Iterator[tuple[str, Any]]:
        return zip(self.paths, self.tensors, strict=True)

    def rebuilt(self, tensors: Iterable[Any]) -> Any:
        """The same structure with other tensors."""
        new = self._leaves | dict(zip(self.paths, tensors, strict=True))
        return _mapped(lambda path, _: new[path], self._structure, self._name)

    def need_tensors(self, op: str) -> Tree:
        """Refuse any leaf that is neither a tensor nor `None`."""
        for path, leaf in self._leaves.items():
            if leaf is not None and not isinstance(leaf, Core):
                raise DTypeError(f"{op} needs tensors, but {path} is {_kind(leaf)}{_cure(leaf)}")
        return self

    def matched(self, other: Any, claim: str) -> list[Any]:
        """The tensors of `other` in the order of these. All its other leaves must be as here."""
        theirs = dict(_leaves(other, self._name))
        if theirs.keys() != self._leaves.keys():
            raise ShapeError(f"{claim}, but gets {_listed(self._leaves)} and {_listed(theirs)}")
        for path, ours in self._leaves.items():
            leaf = theirs[path]
            if not (leaf is ours or (isinstance(ours, Core) and isinstance(leaf, Core))) and not (
                isinstance(ours, int | float | str) and type(leaf) is type(ours) and leaf == ours
            ):
                odd = leaf if isinstance(ours, Core) else ours
                raise DTypeError(
                    f"{claim}, in which only tensors may differ, but {path} is {_kind(ours)} and "
                    f"then {_kind(leaf)}{_cure(odd)}"
                )
        return [theirs[path] for path in self.paths]


def _kind(leaf: object) -> str:
    if isinstance(leaf, Core):
        return "a tensor"
    return repr(leaf) if isinstance(leaf, int | float | None) else f"a {type(leaf).__name__}"


def _cure(leaf: object) -> str:
    if isinstance(leaf, Gradients):
        return "; take tensors out of it, with `grads.of(model)` or `grads[x]`"
    return "; start with a tensor, such as zeros" if leaf is None else "; use `tt.tensor`"


def _listed(paths: Iterable[str]) -> str:
    return f"({', '.join(paths)})"

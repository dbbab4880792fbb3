"""Variables, which are parameters and buffers, and how they are found and named in a tree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from .._errors import VarStoreError
from .._tensor.cell import Cell
from .._tensor.core import Core
from .._tensor.tensor import AnyTensor, Tensor
from .._tensor.variables import make_constant, make_parameter
from ._spellings import ARGUMENTS

Variable: TypeAlias = Any
"""A tensor that was found by name, so that nothing is known statically of its type."""


class Tag(NamedTuple):
    """What is known of a variable beyond what its tensor holds."""

    saved: bool = True
    group: int = 0


TAGS: Final[WeakKeyDictionary[Cell, Tag]] = WeakKeyDictionary()
"""Every buffer is here, which is what tells it from a plain tensor. A parameter may be."""


@ARGUMENTS.explained
def parameter(tensor: AnyTensor) -> Any:
    """A new trainable variable that starts with `tensor`'s elements."""
    return make_parameter(tensor)


def buffer(tensor: AnyTensor, *, persistent: bool = True) -> Any:
    """A new variable that is cast with its module and, if `persistent`, saved, but not trained."""
    variable = make_constant(tensor)
    TAGS[variable._cell] = Tag(saved=persistent)
    return variable


def is_variable(value: object) -> bool:
    return isinstance(value, Core) and (value._cell.is_parameter or value._cell in TAGS)


def tag_of(variable: Core) -> Tag:
    return TAGS.get(variable._cell) or Tag()


class Branch:
    """Something that holds variables under names: a module or a store."""

    def _children(self) -> Iterable[tuple[str, object]]:
        raise NotImplementedError


def children(node: object) -> Iterable[tuple[str, object]]:
    """What a branch, a list, a tuple or a mapping holds directly."""
    if isinstance(node, Branch):
        return node._children()
    if isinstance(node, list | tuple):
        return ((str(index), item) for index, item in enumerate(node))
    if isinstance(node, Mapping):
        return ((str(key), item) for key, item in node.items())
    return ()


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def walk(
    node: object, path: str = "", *, above: tuple[int, ...] = (), deep: bool = True
) -> Iterator[tuple[str, Branch | AnyTensor]]:
    """The branches and tensors from `node` down, under each of their dotted names.

    A reference back to something further up is not followed. Without `deep`, no branch is entered
    but `node`.
    """
    if id(node) in above:
        return
    if isinstance(node, Branch | Tensor):
        yield path, node
        if above and not deep:
            return
    above = (*above, id(node))
    for name, child in children(node):
        if not isinstance(child, int | float | str | None):
            yield from walk(child, join(path, name), above=above, deep=deep)


def all_variables(node: object) -> list[tuple[str, Variable]]:
    """A tied variable is listed under each of its names."""
    return [(name, found) for name, found in walk(node) if is_variable(found)]


def distinct(variables: Iterable[tuple[str, Variable]]) -> list[tuple[str, Variable]]:
    """Each variable under its first name, which error messages then use for it."""
    first: dict[Cell, tuple[str, Variable]] = {}
    for name, variable in variables:
        if variable._cell not in first:
            first[variable._cell] = name, variable
            leaf = variable._cell.own_leaf
            # A name that ends in this one came from further up, and says more.
            if leaf is not None and not f".{leaf.name}".endswith(f".{name}"):
                leaf.name = name
    return list(first.values())


def by_name(variables: Iterable[tuple[str, Variable]]) -> dict[str, Variable]:
    found: dict[str, Variable] = {}
    for name, variable in variables:
        if name in found and found[name]._cell is not variable._cell:
            raise VarStoreError(f"two variables have the name `{name}`; rename one")
        found[name] = variable
    return found


def saved_variables(node: object) -> dict[str, Variable]:
    """What a checkpoint of `node` holds."""
    return by_name(pair for pair in all_variables(node) if tag_of(pair[1]).saved)

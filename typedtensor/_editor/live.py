"""A kernel's live values, as the engine is told of them: shapes and structure, but no data.

Python's constants and tuples stand for themselves. The records may refer to each other in cycles.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

Thing: TypeAlias = Any
"""A constant, a tuple of things, or one of these records."""


@dataclass(frozen=True)
class Unread:
    """It fits anything."""


@dataclass(frozen=True)
class Named:
    """A module that is not the user's, or what it has under a name."""

    module: str
    name: str | None = None


@dataclass(frozen=True)
class Array:
    """A tensor, or if it has no tape, a NumPy array. `None` is an unknown size or dtype."""

    shape: tuple[int | None, ...]
    tape: str | None
    dtype: str | None


@dataclass(eq=False)
class Call:
    """What this call would give, such as a range."""

    function: Named
    positional: tuple[Thing, ...] = ()
    named: dict[str, Thing] = field(default_factory=dict)


@dataclass(eq=False)
class Loader:
    """The batches of a dataset. Each pass is what the call would give by then."""

    call: Call


@dataclass(eq=False)
class Container:
    """A list, or a dict, whose items are pairs. Of a long one, only what `each` item is."""

    kind: Literal["list", "dict"]
    length: int
    items: tuple[Thing, ...] | None = None
    each: Thing = Unread()


@dataclass(eq=False)
class Namespace:
    """The notebook, or a module of the user's. It has only the names that the cell can reach."""

    module: str
    names: dict[str, Thing] = field(default_factory=dict)


class Origin(NamedTuple):
    """A file or an earlier cell."""

    path: str
    text: str


@dataclass(eq=False)
class Function:
    origin: Origin
    line: int
    name: str
    namespace: Namespace
    is_checked: bool
    closure: dict[str, Thing] = field(default_factory=dict)
    defaults: dict[str, Thing] = field(default_factory=dict)


@dataclass(eq=False)
class Method:
    """A function that a class holds in a wrapper."""

    role: Literal["static", "class", "property"]
    function: Thing


@dataclass(eq=False)
class Bound:
    function: Thing
    receiver: Thing


@dataclass(eq=False)
class Class:
    """`fields` has those of a dataclass or a named tuple, whose defaults are among the members."""

    name: str
    bases: tuple[Thing, ...] = ()
    members: dict[str, Thing] = field(default_factory=dict)
    fields: tuple[str, ...] | None = None
    is_an_enum: bool = False


@dataclass(eq=False)
class Instance:
    """For one of the library's layers, `settings` is the call that would make its like today."""

    cls: Thing = None
    attributes: dict[str, Thing] = field(default_factory=dict)
    settings: Call | None = None
    layers: tuple[Thing, ...] | None = None


class Live(NamedTuple):
    """`names_used` are those that the functions among the values use."""

    notebook: Namespace
    modules: list[Namespace]
    names_used: frozenset[str]

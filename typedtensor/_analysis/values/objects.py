"""The kinds of values. Python's own constants and tuples stand for themselves.

Only a `Mutable` changes. The kinds that a run makes by the thousand are not `frozen` all the same,
since that is slow.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

from ..._shapes.dims import UNKNOWN, Dim, Integer, Polynomial, Symbol, Unknown, symbol
from ..sources import Source
from ..syntax import attributes_of, declared_on_self, is_generator, local_names
from .conditions import Condition
from .tensors import Marker

if TYPE_CHECKING:
    from ..hints.matching import Matcher
    from ..hints.reading import Hint

Value: TypeAlias = Any
"""A `Static`, a size, a Python constant, a `Span`, a tuple of values, or one of these classes."""

MISSING: Final[Value] = object()
"""What a name or an attribute holds before it is assigned."""

DIMS: Final = frozenset((int, Polynomial, Unknown))

CLOCK: Final = count()
"""It orders the making of objects and the points at which paths part."""


@dataclass(slots=True, unsafe_hash=True)
class Opaque:
    """A value that is not followed. `size` is its identity, and what it is if used as a size."""

    kind: Literal["anything", "float", "bool", "str"] = "anything"
    size: Dim = UNKNOWN


@dataclass(slots=True, unsafe_hash=True)
class Foreign(Opaque):
    """Something from a module that is not read, by its full name."""

    name: str = ""


ANYTHING: Final = Opaque()
SOME_FLOAT: Final = Opaque("float")
SOME_BOOL: Final = Opaque("bool")
SOME_STR: Final = Opaque("str")


@dataclass(slots=True, unsafe_hash=True)
class Ratio(Opaque):
    """A float that is one size divided by another, so that `int(d * 1.5)` is a size again."""

    top: Dim = UNKNOWN
    bottom: Dim = 1


@dataclass(slots=True, unsafe_hash=True)
class Tested(Opaque):
    """A comparison of something unknown: a mask, or else true just when the condition holds."""

    condition: Condition | None = None


@lru_cache(maxsize=1024)
def foreign(name: str) -> Foreign:
    return Foreign("anything", symbol(name, Integer(name)), name)


@dataclass(slots=True, unsafe_hash=True)
class Choice:
    """One of two values. The condition is `None` where nothing is known of it."""

    condition: Condition | None
    yes: Value
    no: Value


@dataclass(slots=True, unsafe_hash=True)
class Repeat:
    """Among the items of a sequence: these, a number of times that is not spelt out."""

    items: tuple[Value, ...]
    count: Dim = UNKNOWN


@dataclass(frozen=True)
class DTypeValue:
    """A dtype as a value, such as `x.dtype`."""

    marker: Marker


class Mutable:
    """What a program can change. `Machine.write` does that, so that it can be undone."""

    aliases: Aliases | None = None
    edited = -1
    """When its items last changed other than by growing at their end."""
    is_over = False
    """Nothing can read it any more."""

    def __init__(self, cells: dict[Hashable, Value] | None = None) -> None:
        self.cells = cells or {}
        self.born = next(CLOCK)

    def may_be(self, other: Mutable) -> None:
        small, large = sorted((x.aliases or Aliases(x) for x in (self, other)), key=len)
        if small is not large:
            large.absorb(small)


class Aliases(list[Mutable]):
    """Objects for which one value has stood, so that a change to one may be a change to any."""

    def __init__(self, first: Mutable) -> None:
        super().__init__([first])
        first.aliases, self._born = self, first.born
        self._links = [(first.born, next(CLOCK))]

    def absorb(self, other: Aliases) -> None:
        self += other
        self._links += [*other._links, (max(self._born, other._born), next(CLOCK))]
        self._born = min(self._born, other._born)
        for member in other:
            member.aliases = self

    def have_grown(self, since: int) -> bool:
        """Among the objects that there were at that time."""
        return any(born < since < time for born, time in self._links)


ITEMS: Final = ("items",)
"""The cell of a list's or a dict's items, and of the layers of a `Sequential` or the like."""
SIZES: Final = ("sizes",)
"""The cell of what the rule of a layer's constructor gave."""
HOOKS: Final = ("hooks",)
"""The cell of a layer's hooks."""
IS_OPEN: Final = ("open",)
"""A cell that says that attributes may have been set in a way that was not followed."""


class ListValue(Mutable):
    """A list or an iterator. `declared` is what an annotation allows as an item."""

    is_a_view = False
    """It has what a dict held when `keys()` or the like was called."""

    def __init__(self, items: Value, is_iterator: bool = False) -> None:
        super().__init__({ITEMS: items})
        self.is_iterator = is_iterator
        self.most: Dim | None = None  # the greatest length of a `deque`
        self.is_drained = False  # It has been popped from.
        self.declared: tuple[Hint, Matcher] | None = None


class DictValue(Mutable):
    """Its items are pairs of a key and a value."""

    def __init__(self, pairs: Value) -> None:
        super().__init__({ITEMS: pairs})
        self.declared: tuple[Hint, Matcher] | None = None


class Instance(Mutable):
    """`made` is the call that made it. One that is not exact may be of a subclass."""

    def __init__(self, cls: Class, made: Place | None = None, is_exact: bool = True) -> None:
        super().__init__()
        self.cls, self.made, self.is_exact = cls, made, is_exact


class Scope(Mutable):
    """The names of a module, of a class's body or of one call."""

    def __init__(self, source: Source, node: ast.AST, parent: Scope | None = None) -> None:
        super().__init__()
        self.source, self.node, self.parent = source, node, parent
        self.local_names = local_names(node) if type(node) is ast.FunctionDef else frozenset()
        self.declared: dict[str, ast.expr] = {}
        self.outer_names: dict[str, Scope] = {}  # `global` and `nonlocal`
        self.borrowed: set[str] = set()  # those that are imported
        self.starred: list[Scope] = []  # the modules of `import *`
        self.variables: Matcher | None = parent.variables if parent else None
        self.hints: dict[ast.expr, Hint] = {}
        self.owner: Class | None = None  # the class whose body it is
        self.is_captured = False


@dataclass(slots=True, unsafe_hash=True)
class Place:
    source: Source
    node: ast.expr | ast.stmt


@dataclass(slots=True, unsafe_hash=True)
class Imported:
    """`from module import name`, which is looked up when it is first used."""

    module: str
    name: str | None = None


@dataclass(frozen=True)
class Postponed:
    """A statement of the library's, which is run when its name is first used."""

    statements: tuple[ast.stmt, ...]


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Value] = field(default_factory=dict)
    owner: Class | None = None
    role: Literal["plain", "static", "class", "property", "overload"] = "plain"
    overloads: tuple[Function, ...] = ()
    is_followed: bool = True  # Otherwise its signature says what it does.
    is_checked: bool = False  # by `@tt.checked`
    is_cached: bool = False  # A `cached_property` may be assigned to.
    setter: Function | None = None

    def __post_init__(self) -> None:
        self.name: str = getattr(self.node, "name", "lambda")

    @property
    def title(self) -> str:
        if self.owner is None:
            return self.name
        return self.owner.name if self.name == "__init__" else f"{self.owner.name}.{self.name}"


@dataclass(slots=True, unsafe_hash=True)
class Bound:
    function: Value
    receiver: Value


@dataclass(frozen=True)
class Native:
    """A function that the checker itself carries out. It takes the machine and the arguments."""

    run: Callable[[Any, Arguments], Value]
    takes_open: bool = False


@dataclass(frozen=True)
class Field:
    """`dataclasses.field(...)`."""

    default: Value = MISSING
    factory: Value = MISSING
    is_given: bool = True
    is_named: bool = False


@dataclass(slots=True)
class Arguments:
    """A call's. It is open if `**` passes names that are not known."""

    positional: tuple[Value, ...] = ()
    named: dict[str, Value] = field(default_factory=dict)
    is_open: bool = False

    def after(self, first: Value) -> Arguments:
        return Arguments((first, *self.positional), self.named, self.is_open)

    def get(self, position: int, name: str = "", default: Value = None) -> Value:
        if position < len(self.positional):
            item = self.positional[position]
            return ANYTHING if isinstance(item, Repeat) else item
        return self.named.get(name, default)


@dataclass(eq=False)
class Class:
    """`bases` are as they were written, so some have type arguments and some are foreign."""

    node: ast.ClassDef
    scope: Scope
    bases: tuple[Value, ...]
    parameters: tuple[TypeVariable, ...] = ()
    mro: tuple[Class, ...] = ()
    is_dataclass: bool = False
    methods: list[Function] = field(default_factory=list)
    members: dict[Hashable, Value] = field(default_factory=dict)  # an enum's

    @cached_property
    def library_mro(self) -> tuple[Class, ...]:
        return tuple(cls for cls in self.mro if cls.is_library)

    @cached_property
    def library_attributes(self) -> frozenset[str]:
        """Those that the bodies of its library's classes declare."""
        return frozenset(name for cls in self.library_mro for name in cls.scope.declared)

    @cached_property
    def attributes(self) -> frozenset[str]:
        return attributes_of(self.node)

    @cached_property
    def has_a_generator(self) -> bool:
        return any(is_generator(x.node) for cls in self.mro for x in cls.methods)

    @cached_property
    def private_twins(self) -> frozenset[str]:
        """The names such as `__width` that several of its classes have, each one its own."""
        own = [cls for cls in self.mro if not cls.is_library]
        counts = Counter(name for cls in own if own[1:] for name in cls.attributes)
        return frozenset(x for x, count in counts.items() if count > 1 and x[:2] == "__" != x[-2:])

    @cached_property
    def declarations(self) -> dict[str, tuple[Class, ast.expr]]:
        """The annotations of its attributes, in a class's body or as `self.keys: Tensor = ...`."""
        return {
            name: (cls, node)
            for cls in reversed(self.mro)
            for name, node in (declared_on_self(cls.node) | cls.scope.declared).items()
        }

    def __post_init__(self) -> None:
        self.name, self.is_library = self.node.name, self.scope.source.is_library

    @cached_property
    def ancestors(self) -> frozenset[str]:
        """The names of the library's classes, and the full names of foreign ones, that it is."""
        bases = [getattr(base, "origin", base) for cls in self.mro for base in cls.bases]
        names = [
            base.name if isinstance(base, Foreign) else "?" for base in bases if is_vague(base)
        ]
        return frozenset([*(cls.name for cls in self.library_mro), *names])

    @cached_property
    def own_setter(self) -> Value:
        """The `__setattr__` that the user has given it, if any."""
        hooks = (cls.scope.cells.get("__setattr__") for cls in self.mro if not cls.is_library)
        return next(filter(None, hooks), None)

    @property
    def is_named_tuple(self) -> bool:
        return "typing.NamedTuple" in self.ancestors


def empty_class(name: str, *bases: Value) -> Class:
    source = Source("types", "", f"class {name}: pass")
    node = source.tree.body[0]
    assert isinstance(node, ast.ClassDef)
    cls = Class(node, Scope(source, node), bases)
    cls.mro = (cls,)
    return cls


@dataclass(frozen=True)
class Super:
    after: Class
    receiver: Value


@dataclass(frozen=True)
class Applied:
    """`origin[arguments]`, for a type."""

    origin: Value
    arguments: tuple[Value, ...]


@dataclass(frozen=True)
class TypeVariable:
    symbol: Symbol
    bound: Value = field(default=None, compare=False)
    default: Value = field(default=MISSING, compare=False)
    is_variadic: bool = False


@dataclass(frozen=True)
class NamedSize:
    """`NewType("Seq", int)`."""

    size: Polynomial


def is_dim(value: Value) -> bool:
    return type(value) in DIMS


def is_float(value: Value) -> bool:
    return type(value) is float or (isinstance(value, Opaque) and value.kind == "float")


def is_number(value: Value) -> bool:
    return is_dim(value) or is_float(value) or getattr(value, "kind", type(value)) in ("bool", bool)


def is_vague(value: Value) -> bool:
    """Whether it could be anything at all."""
    return isinstance(value, Opaque) and value.kind == "anything"


def is_layer(value: Value) -> bool:
    return isinstance(value, Instance) and "Module" in value.cls.ancestors


def size_of(value: Value) -> Dim:
    """What it is where a size is needed."""
    if is_vague(value):
        value = value.size
    return int(value) if type(value) is bool else value if is_dim(value) else UNKNOWN


def identity_of(value: Value) -> Dim:
    return value.size if isinstance(value, Opaque) else size_of(value)


def inside(value: Value) -> tuple[Value, ...] | None:
    """The parts of a tuple, a `Repeat` or a `Choice`. `None` for any other value."""
    if type(value) is Choice:
        return value.yes, value.no
    return value.items if type(value) is Repeat else value if type(value) is tuple else None


def options(value: Value) -> list[Value]:
    """All that it may be."""
    return options(value.yes) + options(value.no) if isinstance(value, Choice) else [value]

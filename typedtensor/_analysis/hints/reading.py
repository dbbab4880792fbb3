"""From an annotation, or a type that a program has made, to what it says of a value."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

from ..._shapes import dtypes
from ..._shapes.dims import UNKNOWN, Dim, Symbol, Variable, symbol, symbols_in
from ..running.machine import Frame
from ..values.objects import (
    ANYTHING,
    MISSING,
    Applied,
    Class,
    Foreign,
    NamedSize,
    Scope,
    TypeVariable,
    Value,
    foreign,
)
from ..values.tensors import ANY_AXES, ANY_TENSOR, NO_TAPE, OWNS_TAPE, Axes, Marker, Run, Static

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Kind: TypeAlias = Literal[
    "any",
    "tensor",
    "size",
    "marker",
    "run",
    "float",
    "bool",
    "str",
    "literal",
    "tuple",
    "list",
    "dict",
    "union",
    "callable",
    "instance",
    "variable",
    "self",
    "dtype",
]


@dataclass(frozen=True)
class Hint:
    """`detail` is the tensor, size, marker, run, constant, class or variable that it names."""

    kind: Kind
    detail: Any = None
    parts: tuple[Hint, ...] = ()


ANY: Final = Hint("any")
NONE: Final = Hint("literal", None)
UNION: Final = foreign("typing.Union")
ALIAS: Final = foreign("typing.TypeAliasType")

ARITHMETIC: Final[dict[str, Callable[[Any, Any], Dim]]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: UNKNOWN if b == 0 else a // b,
}
DTYPE_NAMES: Final = dtypes.FLOATS | dtypes.INTEGERS | {dtypes.BOOL}

_PLAIN: Final = {
    "builtins.int": Hint("size", UNKNOWN),
    "builtins.float": Hint("float"),
    "builtins.bool": Hint("bool"),
    "builtins.str": Hint("str"),
    "typing.Self": Hint("self"),
}
_SEQUENCES: Final = [
    "list",
    "List",
    "Sequence",
    "Iterable",
    "Iterator",
    "Collection",
    "Generator",
    "deque",
]
_WRAPPERS: Final = ("Final", "Annotated", "ClassVar", "InitVar", "Required", "NotRequired")
_STANDARD: Final = ("builtins.", "typing.", "collections.", "dataclasses.", "typedtensor.")
_DEEPEST: Final = 12


def is_type(value: Value) -> bool:
    if isinstance(value, Foreign):
        return value.name.startswith(_STANDARD)
    return isinstance(value, Class | Applied | TypeVariable | NamedSize)


def is_tensor_class(cls: Value) -> bool:
    return isinstance(cls, Class) and cls.is_library and "Tensor" in cls.ancestors


def type_variables(value: Value) -> list[TypeVariable]:
    """Those of a type, in the order in which they first appear."""
    if isinstance(value, TypeVariable):
        return [value]
    parts = value.arguments if isinstance(value, Applied) else value if type(value) is tuple else ()
    return list(dict.fromkeys(found for part in parts for found in type_variables(part)))


def subscripted(origin: Value, arguments: tuple[Value, ...]) -> Value:
    """`origin[arguments]`, for a class or an alias."""
    if not isinstance(origin, Applied):
        return Applied(origin, arguments)
    variables, target = origin.arguments if origin.origin == ALIAS else (None, origin)
    variables = variables or type_variables(target)
    given: dict[TypeVariable, tuple[Value, ...]] = {}
    for at, variable in enumerate(variables):
        if not isinstance(variable, TypeVariable):  # It is a `ParamSpec`, or not known.
            arguments = arguments[1:]
            continue
        count = len(arguments) - (len(variables) - at - 1) if variable.is_variadic else 1
        default = ANYTHING if variable.default is MISSING else variable.default
        taken, arguments = arguments[: max(count, 0)], arguments[max(count, 0) :]
        given[variable] = taken if taken or variable.is_variadic else (default,)

    def filled(part: Value) -> tuple[Value, ...]:
        if isinstance(part, Applied):
            inner = tuple(x for argument in part.arguments for x in filled(argument))
            return (Applied(part.origin, inner),)
        return given.get(part, (part,)) if isinstance(part, TypeVariable) else (part,)

    return filled(target)[0]


def annotation(m: Interpreter, node: ast.expr | None, scope: Scope) -> Hint:
    if node is None:
        return ANY
    if (known := scope.hints.get(node)) is None:
        scope.hints[node] = ANY  # It may need itself.
        try:
            known = Reader(m, scope).read(_evaluated(m, node, scope))
        finally:
            del scope.hints[node]  # The library's outlive a run that is broken off.
        if scope.source.is_library:
            scope.hints[node] = known
        else:
            m.keep(scope.hints, node, known)
    return known


def _evaluated(m: Interpreter, node: ast.expr, scope: Scope) -> Value:
    with m.quietly(), m.entering(Frame(scope, node), m.depth):
        return m.evaluate(node.value if isinstance(node, ast.Starred) else node)


class Reader:
    """`scope` has the names that a string in a type may use."""

    def __init__(self, m: Interpreter, scope: Scope) -> None:
        self._machine, self._scope, self._depth = m, scope, 0

    def read(self, value: Value) -> Hint:
        self._depth += 1  # An alias may hold itself.
        try:
            return self._read(value) if self._depth < _DEEPEST else ANY
        finally:
            self._depth -= 1

    def _read(self, value: Value) -> Hint:
        if isinstance(value, str):
            try:
                node = ast.parse(value.strip(), mode="eval").body
            except (SyntaxError, ValueError):
                return ANY
            return self.read(_evaluated(self._machine, node, self._scope))
        if isinstance(value, TypeVariable):
            return self._variable(value)
        if isinstance(value, NamedSize):
            return Hint("size", value.size)
        origin, given = (value.origin, value.arguments) if type(value) is Applied else (value, None)
        if isinstance(origin, Class):
            return self._class(origin, given)
        if isinstance(origin, Foreign) and is_type(origin):
            return _PLAIN.get(origin.name) or self._form(origin.name.rpartition(".")[2], given)
        return NONE if value is None else ANY

    def _variable(self, variable: TypeVariable) -> Hint:
        name = variable.symbol
        bound = ANY if variable.bound is None else self.read(variable.bound)
        if variable.is_variadic or bound.kind == "tuple":
            return Hint("run", Run(name))
        if bound.kind == "size":
            return Hint("size", symbol(name.name, name.key))
        return Hint("marker", name) if bound.kind == "marker" else Hint("variable", name, (bound,))

    def _class(self, cls: Class, given: tuple[Value, ...] | None) -> Hint:
        parts = tuple(map(self.read, given or ()))
        if is_tensor_class(cls):
            return Hint("tensor", _tensor(cls.name, None if given is None else parts))
        if cls.is_library and not cls.ancestors.isdisjoint(("Tape", "DType")):
            is_exact = cls.name in DTYPE_NAMES or cls.name in (NO_TAPE, OWNS_TAPE)
            return Hint("marker", cls.name if is_exact else None)
        if "typing.TypedDict" in cls.ancestors:
            return Hint("dict", cls, (ANY, ANY))
        if given is None and cls.is_library and "Distribution" in cls.ancestors:
            return Hint("instance", cls, (ANY,) * len(cls.parameters))  # As a bare `Tensor` is.
        if not any(variable.is_variadic for variable in cls.parameters):
            for variable in cls.parameters[len(parts) :]:
                earlier = dict(zip(cls.parameters, parts, strict=False))
                default = variable.default
                is_variable = isinstance(default, TypeVariable)
                parts += (earlier.get(default, ANY) if is_variable else self.read(default),)
        return Hint("instance", cls, parts)

    def _form(self, name: str, given: tuple[Value, ...] | None) -> Hint:
        """One of the standard library's generic types, or arithmetic."""
        if name == "Literal":
            return _union([_literal(value) for value in given or ()])
        if name == "TypeAliasType" and given:
            return self.read(given[1])
        if name == "Callable":
            listed = self._machine.items(given[0]) if given and given[0] is not ... else ()
            parts = (*listed, given[-1]) if given else (ANYTHING,)
            return Hint("callable", None, tuple(map(self.read, parts)))
        first, second = (*map(self.read, (given or ())[:2]), ANY, ANY)[:2]
        if name in ("tuple", "Tuple"):
            if given is None or given[1:] == (...,):
                return Hint("tuple", ..., (first,))
            return Hint("tuple", None, tuple(map(self.read, given)))
        if name in ("Union", "Optional"):
            return _union([*map(self.read, given or ()), *[NONE] * (name == "Optional")])
        if name in ARITHMETIC:
            return Hint("size", ARITHMETIC[name](size_in(first), size_in(second)))
        if name == "Unpack":
            return first if first.kind == "run" else Hint("run", ANY_AXES)
        if name in ("type", "Type") and first.kind == "marker":
            return Hint("dtype", first.detail)
        if name in _SEQUENCES:
            return Hint("list", name, (first,))
        if name in ("dict", "Dict", "Mapping", "OrderedDict"):
            return Hint("dict", None, (first, second))
        return first if name in _WRAPPERS else ANY


def _literal(value: Value) -> Hint:
    if type(value) is int:
        return Hint("size", value)
    return Hint("literal", value) if isinstance(value, str | bool | None) else ANY


def _union(members: list[Hint]) -> Hint:
    flat = [x for hint in members for x in (hint.parts if hint.kind == "union" else (hint,))]
    flat = list(dict.fromkeys(flat))
    return Hint("union", None, tuple(flat)) if len(flat) > 1 else flat[0] if flat else ANY


def size_in(hint: Hint) -> Dim:
    size: Dim = hint.detail if hint.kind == "size" else UNKNOWN
    return size


def _axes(parts: tuple[Hint, ...]) -> Axes:
    return tuple(part.detail if part.kind == "run" else size_in(part) for part in parts)


def _tensor(name: str, parts: tuple[Hint, ...] | None) -> Static:
    if name != "Tensor":
        rank = int(name.removeprefix("Tensor").removesuffix("D"))
        shape = (*_axes(parts or ()), *[UNKNOWN] * rank)[:rank]
        rest = (parts or ())[rank:]
    elif not parts:
        return ANY_TENSOR
    else:
        first, rest = parts[0], parts[1:]
        is_listed = first.kind == "tuple" and first.detail is None
        shape = _axes(first.parts) if is_listed else _axes((first,))
        shape = shape if is_listed or first.kind == "run" else (ANY_AXES,)
    markers: list[Marker] = [part.detail if part.kind == "marker" else None for part in rest]
    tape, dtype, *_ = markers + [NO_TAPE, "f32"][len(markers) :]
    return Static(shape, tape, dtype)


def variables_in(hint: Hint) -> Iterator[tuple[Symbol, Value]]:
    """Its size, tape, dtype and shape variables, each with the value that stands for itself."""
    detail = hint.detail
    leaves = [*detail.shape, detail.tape, detail.dtype] if hint.kind == "tensor" else [detail]
    for leaf in leaves if hint.kind in ("tensor", "size", "marker", "run", "dtype") else ():
        if isinstance(leaf, Run) and leaf.symbol:
            yield leaf.symbol, (leaf,)
        elif isinstance(leaf, Symbol):
            yield leaf, leaf
        elif not isinstance(leaf, Run | str | None):
            names = (name for name in symbols_in(leaf) if isinstance(name.key, Variable))
            yield from ((name, symbol(name.name, name.key)) for name in names)
    for part in hint.parts:
        yield from variables_in(part)

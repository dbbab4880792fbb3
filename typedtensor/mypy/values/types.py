"""From mypy's types to sizes and tensors, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any, Final

from mypy.nodes import SymbolTableNode, TypeInfo
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    Overloaded,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeType,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UninhabitedType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from ..._shapes import dtypes
from ..._shapes.dims import UNKNOWN, Atom, Dim, Polynomial, Symbol, Unknown, symbol
from .._compat import erase_typevars
from .static import ANY_AXES, NO_TAPE, OWNS_TAPE, Axes, Marker, Run, Static

TENSOR: Final = "typedtensor._tensor.tensor.Tensor"
RANKS: Final = {f"typedtensor._tensor.ranks.Tensor{rank}D": rank for rank in range(7)}
MODULE: Final = "typedtensor.nn._module.Module"
COMBINATORS: Final = "typedtensor.nn._combinators"
LAYER: Final = "typedtensor.nn._module.Layer"
TAPE: Final = "typedtensor._tensor.core.Tape"
DTYPE: Final = "typedtensor._devices.dtypes.DType"
SYMBOLIC: Final = "typedtensor._tensor.typing.symbolic"

ARITHMETIC: Final[dict[str, Callable[[Any, Any], Dim]]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: UNKNOWN if b == 0 else a // b,
}
DTYPE_NAMES: Final = dtypes.FLOATS | dtypes.INTEGERS | {dtypes.BOOL}

_RANK_NAMES: Final = list(RANKS)
_MARKER_CLASSES: Final = {
    **{name: f"typedtensor._tensor.core.{name}" for name in (NO_TAPE, OWNS_TAPE)},
    **{name: f"typedtensor._devices.dtypes.{name}" for name in DTYPE_NAMES},
}
_MARKERS: Final = {fullname: name for name, fullname in _MARKER_CLASSES.items()}
_named: Final = lru_cache(maxsize=4096)(Symbol)


def unknown() -> AnyType:
    """The `Any` that no strictness flag objects to."""
    return AnyType(TypeOfAny.special_form)


def is_ours(fullname: str) -> bool:
    return fullname.startswith("typedtensor.")


def is_tensor_class(info: TypeInfo) -> bool:
    return info.fullname in RANKS or info.fullname == TENSOR


def is_symbolic(typ: ProperType) -> bool:
    return isinstance(typ, Instance) and typ.type.module_name == SYMBOLIC


def bound_name(variable: Type) -> str | None:
    """The class that bounds a type variable."""
    variable = get_proper_type(variable)
    if not isinstance(variable, TypeVarType):
        return None
    bound = get_proper_type(variable.upper_bound)
    return bound.type.fullname if isinstance(bound, Instance) else None


def is_size_variable(variable: Type) -> bool:
    return bound_name(variable) == "builtins.int"


def members(typ: Type) -> list[ProperType]:
    """The members of a union, or the type alone."""
    typ = get_proper_type(typ)
    if isinstance(typ, UnionType):
        return [member for item in typ.items for member in members(item)]
    return [typ]


def walk(typ: Type) -> Iterator[ProperType]:
    """The type and all that it is made of."""
    pending = [typ]
    while pending:
        item = pending.pop()
        if isinstance(item, TypeAliasType) and item.is_recursive:
            pending += item.args
            continue
        part = get_proper_type(item)
        yield part
        if isinstance(part, Instance):
            pending += part.args
        elif isinstance(part, (TupleType, UnionType, Overloaded)):
            pending += part.items
        elif isinstance(part, CallableType):
            pending += [*part.arg_types, part.ret_type]
        elif isinstance(part, UnpackType):
            pending.append(part.type)
        elif isinstance(part, TypeType):
            pending.append(part.item)


def rebuild(typ: Type, replace: Callable[[ProperType], Type | None]) -> Type:
    """The type with its outermost parts replaced for which `replace` gives something."""
    if isinstance(typ, TypeAliasType) and typ.is_recursive:
        return typ
    part = get_proper_type(typ)
    if (replacement := replace(part)) is not None:
        return replacement
    if isinstance(part, Instance) and part.args:
        return part.copy_modified(args=[rebuild(arg, replace) for arg in part.args])
    if isinstance(part, TupleType):
        return part.copy_modified(items=[rebuild(item, replace) for item in part.items])
    if isinstance(part, UnionType):
        return UnionType([rebuild(item, replace) for item in part.items])
    if isinstance(part, CallableType) and not part.is_type_obj():
        arguments = [rebuild(arg, replace) for arg in part.arg_types]
        return part.copy_modified(arg_types=arguments, ret_type=rebuild(part.ret_type, replace))
    return typ


class Codec:
    """Reads and writes types. It remembers which type each symbol stands for."""

    def __init__(self, lookup: Callable[[str], SymbolTableNode | None]) -> None:
        self.lookup = lookup
        self._origins: dict[Symbol, ProperType] = {}
        self._classes: dict[str, TypeInfo] = {}
        self._sizes: dict[Dim, Type] = {}
        self._written: dict[Static, Instance] = {}
        self._read: dict[int, tuple[Instance, Static]] = {}  # Equal types may differ in names.
        self._formals: dict[tuple[Type, ...], list[Type]] = {}

    def forget(self) -> None:
        """Drop what was made from mypy's classes, which the daemon replaces."""
        for kept in (self._classes, self._sizes, self._written, self._read, self._formals):
            kept.clear()

    @property
    def anything(self) -> Instance:
        return self.instance("builtins.object")

    @property
    def any_tensor(self) -> Instance:
        return self.instance(TENSOR, unknown(), unknown(), unknown())

    def instance(self, fullname: str, *args: Type) -> Instance:
        if fullname not in self._classes:
            found = self.lookup(fullname)
            if found is None or not isinstance(found.node, TypeInfo):
                raise LookupError(fullname)
            self._classes[fullname] = found.node
        return Instance(self._classes[fullname], args)

    def symbol(self, typ: TypeVarLikeType | Instance) -> Symbol:
        if isinstance(typ, Instance):
            found = _named(typ.type.name, typ.type.fullname)
        else:
            found = _named(typ.name, (typ.id.namespace, typ.id.raw_id, typ.id.meta_level))
        self._origins[found] = typ
        return found

    def dim(self, typ: Type) -> Dim:
        typ = get_proper_type(typ)
        if isinstance(typ, LiteralType):
            return typ.value if type(typ.value) is int else UNKNOWN
        if isinstance(typ, TypeVarType):
            if isinstance(narrowed := get_proper_type(typ.upper_bound), LiteralType):
                typ = typ.copy_modified(upper_bound=narrowed.fallback)  # After `if n == 1`.
        elif not isinstance(typ, Instance):
            return UNKNOWN
        elif typ.last_known_value is not None:
            return self.dim(typ.last_known_value)
        elif is_symbolic(typ):
            left, right = typ.args
            return ARITHMETIC[typ.type.name](self.dim(left), self.dim(right))
        elif not typ.type.is_newtype:
            return UNKNOWN
        found = self.symbol(typ)
        return symbol(found.name, found.key)

    def marker(self, typ: Type) -> Marker:
        typ = get_proper_type(typ)
        if isinstance(typ, Instance):
            return _MARKERS.get(typ.type.fullname)
        return self.symbol(typ) if isinstance(typ, TypeVarType) else None

    def axes(self, typ: Type) -> Axes:
        """The axes that a tuple type lists."""
        typ = get_proper_type(typ)
        if isinstance(typ, TypeVarType | TypeVarTupleType):
            return (Run(self.symbol(typ)),)
        if not isinstance(typ, TupleType):
            return (ANY_AXES,)
        axes: list[Dim | Run] = []
        for item in typ.items:
            axes += self.axes(item.type) if isinstance(item, UnpackType) else [self.dim(item)]
        return tuple(axes)

    def tensor(self, typ: Type) -> Static | None:
        """The tensor that the type stands for, if it is one."""
        if (known := self._read.get(id(typ))) is not None:
            return known[1]
        typ = get_proper_type(typ)
        if isinstance(typ, TypeVarType):
            return self.tensor(typ.upper_bound)
        if not isinstance(typ, Instance) or not is_tensor_class(typ.type):
            return None
        *sizes, tape, dtype = typ.args
        shape = self.axes(sizes[0]) if typ.type.fullname == TENSOR else tuple(map(self.dim, sizes))
        x = Static(shape, self.marker(tape), self.marker(dtype))
        self._read[id(typ)] = typ, x
        return x

    def dim_type(self, dim: Dim) -> Type:
        if (typ := self._sizes.get(dim)) is None:
            typ = self._sizes[dim] = self._dim_type(dim)
        return typ

    def _dim_type(self, dim: Dim) -> Type:
        if isinstance(dim, Unknown):
            return unknown()
        if not isinstance(dim, Polynomial):
            return LiteralType(dim, self.instance("builtins.int"))
        total: Type | None = None
        for atoms, count in sorted(dim.terms, key=lambda term: term[1] < 0):
            factor = count if total is None else abs(count)
            factors = [self.dim_type(factor)] if factor != 1 or not atoms else []
            factors += map(self._atom_type, atoms)
            term = reduce(lambda a, b: self.instance(f"{SYMBOLIC}.Mul", a, b), factors)
            name = "Add" if count > 0 else "Sub"
            total = term if total is None else self.instance(f"{SYMBOLIC}.{name}", total, term)
        return total or unknown()

    def _atom_type(self, atom: Atom) -> Type:
        if isinstance(atom, Symbol):
            return self._origins.get(atom) or unknown()
        operands = self.dim_type(atom.numerator), self.dim_type(atom.divisor)
        return self.instance(f"{SYMBOLIC}.Div", *operands)

    def marker_type(self, marker: Marker) -> Type:
        if isinstance(marker, str):
            return self.instance(_MARKER_CLASSES[marker])
        return unknown() if marker is None else self._atom_type(marker)

    def shape_type(self, shape: Axes) -> Type:
        fallback = self.instance("builtins.tuple", unknown())
        items: list[Type] = []
        for axis in shape:
            if not isinstance(axis, Run):
                items.append(self.dim_type(axis))
                continue
            origin = axis.symbol and self._origins.get(axis.symbol)
            if isinstance(origin, TypeVarTupleType):
                items.append(UnpackType(origin))
            elif len(shape) == 1:
                return origin or fallback
            else:
                items.append(UnpackType(fallback))
        return TupleType(items, fallback)

    def tensor_type(self, x: Static) -> Instance:
        if (typ := self._written.get(x)) is None:
            typ = self._written[x] = self._tensor_type(x)
        return typ

    def _tensor_type(self, x: Static) -> Instance:
        rest = self.marker_type(x.tape), self.marker_type(x.dtype)
        sizes = [axis for axis in x.shape if not isinstance(axis, Run)]
        if len(sizes) == len(x.shape) < len(_RANK_NAMES):
            return self.instance(_RANK_NAMES[len(sizes)], *map(self.dim_type, sizes), *rest)
        return self.instance(TENSOR, self.shape_type(x.shape), *rest)

    def tuple_type(self, items: list[Type]) -> TupleType:
        return TupleType(items, self.instance("builtins.tuple", unknown()))

    def normalised(self, typ: Type) -> Type:
        """With sizes worked out, and each tensor in its rank's class."""

        def replace(part: ProperType) -> Type | None:
            if is_symbolic(part):
                return self.dim_type(self.dim(part))
            if isinstance(part, Instance) and (x := self.tensor(part)) is not None:
                return self.tensor_type(x)
            return unknown() if isinstance(part, UninhabitedType) and part.ambiguous else None

        return rebuild(typ, replace)

    def loosened(self, typ: Type) -> Type:
        """With any tensor accepted wherever one is, for arguments that are checked already."""

        def replace(part: ProperType) -> Type | None:
            if isinstance(part, Instance) and is_tensor_class(part.type):
                return self.any_tensor
            return None

        return rebuild(typ, replace)

    def loosened_formals(self, signature: CallableType) -> list[Type]:
        """Its parameters' types, loosened and without variables."""
        key = tuple(signature.arg_types)
        if (formals := self._formals.get(key)) is None:
            formals = self._formals[key] = [
                self.anything if isinstance(x, UnpackType) else erase_typevars(self.loosened(x))
                for x in key
            ]
        return formals

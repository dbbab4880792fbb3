"""The types that mypy is left with. To it every tensor is alike, and so is every size.

Shapes are the business of `_analysis`. mypy still finds a misspelt method or a wrong keyword.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Final

from mypy.nodes import SymbolTableNode, TypeInfo
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    Overloaded,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeVarTupleType,
    TypeVarType,
    UninhabitedType,
    UnionType,
    UnpackType,
    get_proper_type,
)

TENSOR: Final = "typedtensor._tensor.tensor.Tensor"
TENSORS: Final = {TENSOR, *(f"typedtensor._tensor.ranks.Tensor{rank}D" for rank in range(7))}
MODULE: Final = "typedtensor.nn._module.Module"
_ERASED_BOUNDS: Final = (
    "builtins.int",
    "typedtensor._tensor.core.Tape",
    "typedtensor._devices.dtypes.DType",
)


def unknown() -> AnyType:
    """The `Any` that no strictness flag objects to."""
    return AnyType(TypeOfAny.special_form)


def is_ours(fullname: str) -> bool:
    return fullname.startswith("typedtensor.")


def is_standard(fullname: str) -> bool:
    package = fullname.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("_typeshed", "numpy")


def members(typ: Type) -> list[ProperType]:
    """The members of a union, or the type alone."""
    typ = get_proper_type(typ)
    if isinstance(typ, UnionType):
        return [member for item in typ.items for member in members(item)]
    return [typ]


def walk(typ: Type) -> Iterator[ProperType]:
    """The type and all that it is made of."""
    if isinstance(typ, TypeAliasType) and typ.is_recursive:
        return
    yield (part := get_proper_type(typ))
    inner: list[Type] = []
    if isinstance(part, Instance):
        inner = list(part.args)
    elif isinstance(part, (TupleType, UnionType, Overloaded)):
        inner = list(part.items)
    elif isinstance(part, CallableType):
        inner = [*part.arg_types, part.ret_type]
    for item in inner:
        yield from walk(item)


def is_tensor(typ: Type | None) -> bool:
    typ = get_proper_type(typ)
    typ = get_proper_type(typ.upper_bound) if isinstance(typ, TypeVarType) else typ
    return isinstance(typ, Instance) and typ.type.has_base(TENSOR)


def holds_tensors(typ: Type | None) -> bool:
    return typ is not None and any(map(is_tensor, walk(typ)))


def is_erased(variable: Type | None) -> bool:
    """Whether it is a variable for a size, a tape or a dtype."""
    bound = get_proper_type(getattr(variable, "upper_bound", None))
    return isinstance(bound, Instance) and bound.type.fullname in _ERASED_BOUNDS


class Types:
    def __init__(self, lookup: Callable[[str], SymbolTableNode | None]) -> None:
        self._lookup = lookup

    def info(self, fullname: str) -> TypeInfo | None:
        found = self._lookup(fullname)
        return found.node if found and isinstance(found.node, TypeInfo) else None

    def instance(self, fullname: str, *given: Type) -> Type:
        """Without arguments, one of any arguments. `Any` if mypy has not read the class."""
        if (info := self.info(fullname)) is None:
            return unknown()
        return Instance(info, list(given) or list(map(self._any_for, info.defn.type_vars)))

    def _any_for(self, variable: Type) -> Type:
        is_variadic = isinstance(variable, TypeVarTupleType)
        return UnpackType(self.instance("builtins.tuple", unknown())) if is_variadic else unknown()

    @property
    def tensor(self) -> Type:
        return self.instance(TENSOR, unknown(), unknown(), unknown())

    def erased(self, typ: Type) -> Type:
        """A call's result, without what mypy has made of variables that it cannot solve."""
        if isinstance(typ, TypeAliasType) and typ.is_recursive:
            return typ
        part = get_proper_type(typ)
        if isinstance(part, UninhabitedType) and part.ambiguous:
            return unknown()
        if isinstance(part, UnionType):
            return UnionType(list(map(self.erased, part.items)))
        if isinstance(part, TupleType):
            fallback = get_proper_type(self.erased(part.partial_fallback))
            assert isinstance(fallback, Instance)
            return part.copy_modified(items=list(map(self.erased, part.items)), fallback=fallback)
        if not isinstance(part, Instance) or not part.type.type_vars:
            return typ
        info = part.type
        if info.fullname in TENSORS:
            return self.tensor
        if info.has_type_var_tuple_type and is_ours(info.fullname):
            return self.instance(info.fullname)
        if info.has_type_var_tuple_type or info.fullname.startswith("numpy."):
            return typ
        pairs = zip(info.defn.type_vars, part.args, strict=False)
        return part.copy_modified(args=[self._argument(*pair) for pair in pairs])

    def _argument(self, variable: Type, given: Type) -> Type:
        """One that is not solved, as in an empty list's type, is left for mypy to ask about."""
        is_unsolved = isinstance(get_proper_type(given), UninhabitedType)
        return unknown() if is_erased(variable) else given if is_unsolved else self.erased(given)

"""Comparing two types by their tensors and sizes, where mypy sees only that they are unlike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    TypeVarType,
    get_proper_type,
)

from ..._errors import TapeError, TypedTensorError
from .._compat import is_subtype, map_instance_to_supertype
from ..calls.matching import Matcher
from ..values.static import NO_TAPE, Static
from ..values.types import DTYPE, TAPE, Codec, bound_name, is_size_variable, is_symbolic, members

_COLLECTIONS: Final = ("list", "tuple", "Sequence", "Iterable", "Iterator", "Collection")


class Foreign(Exception):
    """The types differ in something other than their tensors and sizes."""


def is_size(typ: ProperType) -> bool:
    """Whether the type stands for one size: a number, a variable, or arithmetic on those."""
    if isinstance(typ, LiteralType):
        return type(typ.value) is int
    if isinstance(typ, Instance) and typ.type.is_newtype:
        return typ.type.has_base("builtins.int")
    return is_symbolic(typ) or is_size_variable(typ)


@dataclass
class Comparer:
    """`is_after_loop` tells whether the value reads a variable that an earlier loop assigns."""

    codec: Codec
    is_after_loop: Callable[[], bool]

    def compare(self, got: Type, needed: Type, where: str) -> None:
        """Return if they fit. Otherwise raise the error about a tensor or a size, or `Foreign`."""
        got, needed = get_proper_type(got), get_proper_type(needed)
        if isinstance(got, AnyType) or is_subtype(got, needed):
            return
        if len(options := members(got)) > 1:
            return self._each(options, needed, where)
        if len(options := members(needed)) > 1:
            failures = [self._failure(got, option, where) for option in options]
            if None not in failures:
                raise next((x for x in failures if isinstance(x, TypedTensorError)), Foreign())
            return
        x, y = self.codec.tensor(got), self.codec.tensor(needed)
        if x is not None and y is not None and not isinstance(needed, TypeVarType):
            return Matcher().tensor(y, x, where)
        if is_size(needed) and is_subtype(got, self.codec.instance("builtins.int")):
            return Matcher().size(self.codec.dim(needed), self.codec.dim(got), where)
        if isinstance(got, TupleType) and isinstance(needed, TupleType):
            return self._items(got, needed, where)
        if isinstance(got, Instance) and isinstance(needed, Instance):
            return self._instances(got, needed, where)
        if isinstance(got, CallableType) and isinstance(needed, CallableType):
            return self._results(got, needed, where)
        raise Foreign

    def _results(self, got: CallableType, needed: CallableType, where: str) -> None:
        if not is_subtype(got.copy_modified(ret_type=needed.ret_type), needed):
            raise Foreign
        self.compare(got.ret_type, needed.ret_type, _part("the result", where))

    def _items(self, got: TupleType, needed: TupleType, where: str) -> None:
        if (record := needed.partial_fallback).type.is_named_tuple:
            return self._instances(got.partial_fallback, record, where)
        is_same_class = is_subtype(got.copy_modified(items=needed.items), needed)
        if len(got.items) != len(needed.items) or not is_same_class:
            raise Foreign
        for index, pair in enumerate(zip(got.items, needed.items, strict=True)):
            self.compare(*pair, _part(f"item {index}", where))

    def _instances(self, got: Instance, needed: Instance, where: str) -> None:
        """An instance of a class where one of that class or of a base is needed."""
        parent = needed.type
        if not got.type.has_base(parent.fullname) or not needed.args:
            raise Foreign
        given = map_instance_to_supertype(got, parent).args
        if len(given) != len(needed.args):
            raise Foreign
        if parent.name in _COLLECTIONS:
            return self.compare(given[0], needed.args[0], _part("each item", where))
        variables: list[Type] = list(parent.defn.type_vars)
        if parent.has_type_var_tuple_type:
            variables = [self.codec.anything] * len(given)
        triples = list(zip(variables, given, needed.args, strict=True))
        sizes = [(ours, theirs) for variable, ours, theirs in triples if is_size_variable(variable)]
        found = tuple(self.codec.dim(ours) for ours, _ in sizes)
        Matcher().sizes(parent.name, tuple(self.codec.dim(x) for _, x in sizes), found, where)
        for index, (variable, ours, theirs) in enumerate(triples):
            pair = self.codec.marker(theirs), self.codec.marker(ours)
            if bound_name(variable) == TAPE:
                Matcher().tensor(Static(tape=pair[0]), Static(tape=pair[1]), where)
            elif bound_name(variable) == DTYPE:
                Matcher().tensor(Static(dtype=pair[0]), Static(dtype=pair[1]), where)
            elif not is_size_variable(variable) and ours != theirs:
                if not self.codec.tensor(ours) and not getattr(ours, "args", None):
                    self._same(ours, theirs)
                self.compare(ours, theirs, _part(f"item {index}", where))

    def _same(self, ours: Type, theirs: Type) -> None:
        """A `dict[bool, X]` is no `dict[int, X]`, though a `bool` is an `int`."""
        if is_subtype(ours, theirs) and not is_subtype(theirs, ours):
            raise Foreign

    def _failure(self, got: Type, needed: Type, where: str) -> Exception | None:
        try:
            self.compare(got, needed, where)
        except (TypedTensorError, Foreign) as error:
            return error
        return None

    def _each(self, options: list[ProperType], needed: Type, where: str) -> None:
        """A variable that a loop assigns also has the type from before the loop. That one may lack
        the tape, or, if the loop changes a size, have another size."""
        failures = [self._failure(option, needed, where) for option in options]
        if any(isinstance(failure, Foreign) for failure in failures):
            raise Foreign
        tensors = list(map(self.codec.tensor, options))
        some_fit = None in failures
        if some_fit and self._may_be_alike([x for x in tensors if x is not None]):
            return
        for x, failure in zip(tensors, failures, strict=True):
            is_untraced = isinstance(failure, TapeError) and x is not None and x.tape == NO_TAPE
            if failure is not None and not (some_fit and is_untraced):
                raise failure

    def _may_be_alike(self, tensors: list[Static]) -> bool:
        if any(x.has_unknown_size for x in tensors):
            return True
        return len({x.shape for x in tensors}) > 1 and self.is_after_loop()


def _part(name: str, where: str) -> str:
    owner, _, what = where.rpartition(": ")
    return f"{owner}{owner and ': '}{name} of {what}"

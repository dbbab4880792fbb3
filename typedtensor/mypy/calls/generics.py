"""Calls of functions and classes whose signatures say what they do: users' own, above all.

mypy would widen `Mlp(32)` to `int`, and can solve neither `Mul[H, D]` nor an unknown rank. So the
variables that stand for sizes, tapes and dtypes are bound here, and mypy is left the others.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy import types
from mypy.types import CallableType, Instance, ProperType, Type, get_proper_type

from ..._shapes.dims import Symbol
from .._compat import expand_type, find_member, map_instance_to_supertype
from ..values.static import ANY_AXES, Static, merged
from ..values.types import (
    DTYPE,
    LAYER,
    MODULE,
    TAPE,
    Codec,
    bound_name,
    is_size_variable,
    is_symbolic,
    is_tensor_class,
    members,
    rebuild,
    unknown,
    walk,
)
from ..values.value import ANYTHING, DTypeValue, Value, is_dim, is_fixed, tensors_in
from .call import Argument, Call
from .matching import Matcher
from .probing import MISTAKES

_SEQUENCES: Final = frozenset(
    ("builtins.list", "builtins.tuple", "typing.Sequence", "typing.Iterable", "typing.Collection")
)

ApplyLayer = Callable[[ProperType, Argument], Type]


class Binder:
    """Binds one call's variables. `apply_layer` gives what a module makes of an input."""

    def __init__(self, call: Call, apply_layer: ApplyLayer) -> None:
        self._call, self._codec, self._apply_layer = call, call.codec, apply_layer
        self._variables = {self._codec.symbol(v): v for v in call.signature.variables}
        self._matcher = Matcher(self._variables)
        self._whole: dict[Symbol, Type] = {}  # variables that stand for a whole tensor
        self._left_to_mypy: set[types.TypeVarId] = set()
        self._layers: list[tuple[CallableType, Instance, str]] = []

    def bind(self, place: Callable[[str], str]) -> None:
        """Raise the error for the first argument that does not fit. `place` names a parameter."""
        signature = self._call.signature
        for index, arguments in enumerate(self._call.arguments):
            for argument in arguments:
                name = argument.name or signature.arg_names[index]
                where = place(f"`{name}`" if name else str(index + 1))
                self._match(signature.arg_types[index], argument, where)
        self._matcher.settle()
        for layer in self._layers:
            self._match_layer(*layer)
        self._matcher.settle()

    def signature(self, failed: bool = False) -> CallableType:
        """The signature for mypy to check the call against. After a failure it binds nothing."""
        signature, known, rest = self._call.signature, {}, []
        for name, variable in self._variables.items():
            if name in self._whole:
                known[variable.id] = self._whole[name]
            elif name in self._matcher.bound and not failed:
                known[variable.id] = self._as_type(variable, self._matcher.bound[name][0])
            elif variable.id not in self._left_to_mypy and self._is_ours(variable):
                known[variable.id] = self._as_type(variable, None)
            else:
                rest.append(variable)
        left = {variable.id for variable in rest}
        expanded = expand_type(signature, known) if known else signature
        formals = [self._formal(formal, left) for formal in expanded.arg_types]
        result = self._codec.normalised(expanded.ret_type)
        return expanded.copy_modified(arg_types=formals, ret_type=result, variables=rest)

    def _is_ours(self, variable: types.TypeVarLikeType) -> bool:
        if is_size_variable(variable):
            return True
        signature = self._call.signature
        return any(
            getattr(part, "id", None) == variable.id
            for formal in signature.arg_types
            for tensor in walk(formal)
            if isinstance(tensor, Instance) and is_tensor_class(tensor.type)
            for part in walk(tensor)
        )

    def _as_type(self, variable: types.TypeVarLikeType, value: object) -> Type:
        codec = self._codec
        if isinstance(variable, types.TypeVarTupleType):
            shape = codec.shape_type(value if isinstance(value, tuple) else (ANY_AXES,))
            return codec.shape_type((ANY_AXES,)) if isinstance(shape, types.TypeVarType) else shape
        if isinstance(value, tuple):
            return codec.shape_type(value)
        if value is None or isinstance(value, str | Symbol):
            return codec.marker_type(value)
        return codec.dim_type(value)  # type: ignore[arg-type]

    def _formal(self, formal: Type, left: set[types.TypeVarId]) -> Type:
        """What is checked here is not checked again, unless mypy must infer something from it."""
        codec = self._codec

        def replace(part: ProperType) -> Type | None:
            if any(getattr(inner, "id", None) in left for inner in walk(part)):
                return codec.normalised(part)
            is_list = isinstance(part, Instance) and part.type.fullname == "builtins.list"
            if is_list and any(map(codec.tensor, walk(part))):
                return codec.instance("builtins.list", unknown())  # A list is invariant.
            if isinstance(part, CallableType) or _is_layer_protocol(part):
                accepted = self._layers and codec.instance(MODULE)
                function = codec.normalised(part)
                return types.UnionType([function, accepted]) if accepted else function
            if isinstance(part, Instance) and part.type.fullname not in _SEQUENCES:
                return codec.loosened(part) if codec.tensor(part) else _without_sizes(codec, part)
            return None

        proper = get_proper_type(formal)
        if _is_size(proper) and not isinstance(proper, types.LiteralType):
            in_left = isinstance(proper, types.TypeVarType) and proper.id in left
            return proper if in_left else codec.instance("builtins.int")
        if isinstance(proper, types.LiteralType) and type(proper.value) is int:
            return proper.fallback
        return rebuild(formal, replace)

    def _match(self, formal: Type, argument: Argument, where: str) -> None:
        formal = get_proper_type(formal)
        needed = self._codec.tensor(formal)
        if needed is not None:
            self._match_tensor(needed, argument.value, where)
            if isinstance(formal, types.TypeVarType):
                self._match_whole(formal, argument)
        elif _is_size(formal):
            if is_dim(argument.value):
                self._matcher.size(self._codec.dim(formal), argument.value, where)
        elif not any(map(self._matters, walk(formal))):
            self._leave(formal)
            if isinstance(formal, types.TypeVarType):
                self._match_whole(formal, argument)
        elif isinstance(formal, types.UnionType):
            self._match_union(formal, argument, where)
        elif isinstance(formal, types.TypeType) and isinstance(argument.value, DTypeValue):
            name = self._codec.marker(formal.item)
            if isinstance(name, Symbol) and name in self._variables and argument.value.marker:
                self._matcher.bound.setdefault(name, (argument.value.marker, where))
        elif isinstance(formal, CallableType) or _is_layer_protocol(formal):
            self._queue_layer(formal, argument, where)
        elif isinstance(formal, types.TupleType | Instance) and argument.value is not ANYTHING:
            self._match_container(formal, argument, where)
        elif not isinstance(formal, types.TupleType | Instance):
            self._leave(formal)

    def _matters(self, part: ProperType) -> bool:
        if isinstance(part, Instance):
            return is_tensor_class(part.type) or part.type.has_base(MODULE) or _is_size(part)
        return _is_size(part) or bound_name(part) in (TAPE, DTYPE)

    def _leave(self, formal: Type) -> None:
        found = (part for part in walk(formal) if isinstance(part, types.TypeVarLikeType))
        self._left_to_mypy.update(variable.id for variable in found)

    def _match_whole(self, formal: types.TypeVarType, argument: Argument) -> None:
        name, signature = self._codec.symbol(formal), self._call.signature
        uses = sum(part == formal for typ in signature.arg_types for part in walk(typ))
        if name in self._variables and uses == 1 and tensors_in(argument.value):
            self._whole[name] = argument.type

    def _match_tensor(self, needed: Static, given: Value, where: str) -> None:
        options = tensors_in(given)
        if len(options) > 1:
            fitting, errors = [], []
            for option in options:
                try:
                    self._matcher.copy().tensor(needed, option, where)
                    fitting.append(option)
                except MISTAKES as error:
                    errors.append(error)
            if errors and (not fitting or given.must_all_fit):
                raise errors[0]
            options = fitting
        if options:
            self._matcher.tensor(needed, merged(options), where)

    def _match_union(self, formal: types.UnionType, argument: Argument, where: str) -> None:
        """The first member that is of the argument's kind and fits it."""
        options = [x for x in members(formal) if not isinstance(x, types.NoneType)]
        if len(options) > 1:
            is_tensor = bool(tensors_in(argument.value))
            if not is_tensor:
                self._leave(formal)
            options = [x for x in options if is_tensor and self._codec.tensor(x)]
        errors = []
        for option in options if argument.value is not None else []:
            before = self._matcher.copy()
            try:
                return self._match(option, argument, where)
            except MISTAKES as error:
                self._matcher = before
                errors.append(error)
        if errors:
            raise errors[0]

    def _match_container(
        self, formal: types.TupleType | Instance, argument: Argument, where: str
    ) -> None:
        actual = argument.type
        if len(present := [x for x in members(actual) if not isinstance(x, types.NoneType)]) == 1:
            actual = present[0]
            if actual is not argument.type:
                argument = Argument(self._call.reader, None, actual)
        if isinstance(formal, types.TupleType):
            if any(isinstance(item, types.UnpackType) for item in formal.items):
                return self._leave(formal)
            if is_fixed(argument.value) and len(argument.value) == len(formal.items):
                for index, pair in enumerate(zip(formal.items, argument.items(), strict=True)):
                    self._match(*pair, f"item {index} of {where}")
        elif formal.type.fullname in _SEQUENCES and isinstance(argument.value, tuple):
            for index, item in enumerate(argument.items()):
                item.value = getattr(item.value, "item", item.value)
                self._match(formal.args[0], item, f"item {index} of {where}")
        elif isinstance(actual, Instance) and actual.type.has_base(formal.type.fullname):
            given = map_instance_to_supertype(actual, formal.type).args
            if formal.type.has_type_var_tuple_type:
                return self._leave(formal)
            self._match_arguments(formal, given, where)
        else:
            self._leave(formal)

    def _match_arguments(self, formal: Instance, given: tuple[Type, ...], where: str) -> None:
        """The type arguments of a generic class."""
        sizes, dim = [], self._codec.dim
        for variable, needed, arg in zip(
            formal.type.defn.type_vars, formal.args, given, strict=True
        ):
            if is_size_variable(variable):
                sizes.append((dim(needed), dim(arg)))
            elif bound_name(needed) in (TAPE, DTYPE):
                self._leave(needed)
            else:
                part = Argument(self._call.reader, None, arg)
                self._match(needed, part, f"{variable.name} of {where}")
        if sizes:
            ours, theirs = zip(*sizes, strict=True)
            self._matcher.sizes(formal.type.name, ours, theirs, where)

    def _queue_layer(self, formal: ProperType, argument: Argument, where: str) -> None:
        """A module that is passed as a function is tried once the other arguments are bound."""
        needed: Type | None = formal
        if isinstance(formal, Instance):
            needed = find_member("__call__", formal, formal)
        needed = get_proper_type(needed)
        is_lambda = argument.value is ANYTHING
        if is_lambda or not isinstance(needed, CallableType) or len(needed.arg_types) != 1:
            return self._leave(formal)
        layer = argument.type
        if isinstance(layer, Instance) and layer.type.has_base(MODULE):
            self._layers.append((needed, layer, where))
        else:
            self._leave(formal)

    def _match_layer(self, needed: CallableType, layer: Instance, where: str) -> None:
        codec = self._codec
        x, y = codec.tensor(needed.arg_types[0]), codec.tensor(needed.ret_type)
        if x is None or y is None:
            return
        own = Matcher([codec.symbol(variable) for variable in needed.variables])
        given = codec.tensor_type(self._matcher.applied(own.applied(x)))
        try:
            result = self._apply_layer(layer, Argument(self._call.reader, None, given))
        except MISTAKES as error:
            raise type(error)(f"{where}: {error}") from None
        if (found := codec.tensor(result)) is not None:
            self._matcher.tensor(own.applied(y), found, f"the result of {where}")


def _without_sizes(codec: Codec, holder: Instance) -> Type:
    """A class with size arguments, once those are matched. A subclass may give them as sums."""
    variables = holder.type.defn.type_vars
    if holder.type.has_type_var_tuple_type or holder.type.is_protocol:
        return codec.normalised(holder)
    pairs = zip(variables, holder.args, strict=True)
    args = [unknown() if is_size_variable(v) else codec.normalised(arg) for v, arg in pairs]
    return holder.copy_modified(args=args) if args else holder


def _is_size(typ: ProperType) -> bool:
    is_number = isinstance(typ, types.LiteralType) and type(typ.value) is int
    return is_number or is_size_variable(typ) or is_symbolic(typ)


def _is_layer_protocol(typ: ProperType) -> bool:
    return isinstance(typ, Instance) and typ.type.fullname == LAYER

"""Making and calling modules: by their rules, by their signatures, or layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final

from mypy.nodes import TypeInfo
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    ProperType,
    Type,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from ..._errors import ShapeError
from ..._shapes import modules as rules
from ..._shapes.dims import UNKNOWN, Dim
from ..._shapes.spec import RULES
from .._compat import erase_typevars, find_member, map_instance_to_supertype
from ..values.reader import Reader
from ..values.static import ANY_AXES, ANY_TENSOR, Run, Static, merged
from ..values.types import COMBINATORS, LAYER, MODULE, Codec, is_ours, unknown, walk
from ..values.value import Many, Value, is_fixed, tensors_in
from .answers import Mistake, answer_type, by_rule
from .call import Argument, Call
from .generics import Binder
from .matching import Matcher
from .probing import MISTAKES, Unfollowed, probe

_OTHER_SIZES: Final = "typedtensor sizes"


def _library_classes(info: TypeInfo, method: str) -> list[TypeInfo]:
    """The library's classes among the bases, unless a user's class overrides the method."""
    definer = info.get_containing_type_info(method)
    if definer is None or not is_ours(definer.fullname):
        return []
    ours = [base for base in info.mro if is_ours(base.fullname)]
    return [base for base in ours if base.get_containing_type_info(method) is definer]


def construct(call: Call, made: Instance) -> Type | None:
    """The layer that a constructor of the library's makes. `None` for any other."""
    for base in _library_classes(made.type, "__init__"):
        if f"{base.name}.__init__" in RULES:
            finish = partial(_sized, call, made, base)
            return _as_wanted(call, by_rule(f"{base.name}.__init__", call, finish=finish))
        if base is made.type and base.has_type_var_tuple_type and call.signature.variables:
            return _as_wanted(call, _holding(call, made))
    return None


def _sized(call: Call, made: Instance, base: TypeInfo, sizes: Value) -> Type:
    """The layer with these sizes. Those beyond its type arguments are kept out of sight, where
    mypy puts no instance's sizes in the place of a class's variables, so only numbers are kept."""
    codec, count = call.codec, len(made.args)
    if base is not made.type or not isinstance(sizes, tuple) or len(sizes) < count:
        return erase_typevars(made, {variable.id for variable in call.signature.variables})
    layer = made.copy_modified(args=list(map(codec.dim_type, sizes[:count])))
    if len(sizes) == count:
        return layer
    others = [codec.dim_type(size if isinstance(size, int) else UNKNOWN) for size in sizes[count:]]
    return layer.copy_with_extra_attr(_OTHER_SIZES, codec.tuple_type(others))


def _sizes_of(codec: Codec, layer: Instance) -> tuple[Dim | Run, ...]:
    others = layer.extra_attrs.attrs.get(_OTHER_SIZES) if layer.extra_attrs else None
    return (*map(codec.dim, layer.args), *(codec.axes(others) if others else ()))


def _as_wanted(call: Call, layer: Type) -> Type:
    """A layer that is made where a `Layer[I, O]` is declared must be one."""
    codec, wanted = call.codec, get_proper_type(call.reader.checker.expected)
    if not isinstance(wanted, Instance) or wanted.type.fullname != LAYER:
        return layer
    if any(isinstance(part, TypeVarType) and part.id.is_meta_var() for part in walk(wanted)):
        return layer
    inputs, outputs = map(codec.dim, wanted.args)
    x = _input(call.reader, codec.tensor_type(Static((ANY_AXES, inputs))))
    try:
        result = codec.tensor(apply_layer(call.reader, get_proper_type(layer), x))
        Matcher().tensor(Static((ANY_AXES, outputs)), result or ANY_TENSOR, "the result")
    except MISTAKES as error:
        named = type(error)(f"as a Layer[{inputs}, {outputs}], {error}")
        raise Mistake(named, wanted) from None
    return layer


def _holding(call: Call, made: Instance) -> Type:
    """A combinator of the arguments. A chain that no input could pass is refused."""
    codec, layers = call.codec, call.arguments[0]
    held: list[Type] = [layer.type for layer in layers]
    repeated = [at for at, layer in enumerate(layers) if isinstance(layer.value, Many)]
    if repeated:
        first, last = repeated[0], repeated[-1]
        run = codec.instance("builtins.tuple", held[first] if first == last else unknown())
        held[first : last + 1] = [UnpackType(run)]
    result = made.copy_modified(args=held)
    if made.type.name == "Sequential" and not _takes_a_usual_rank(call.reader, result):
        try:
            _chain(call.reader, result, _input(call.reader, codec.tensor_type(ANY_TENSOR)))
        except MISTAKES as error:
            anything = UnpackType(codec.instance("builtins.tuple", unknown()))
            error.args = (rules.for_any_input(str(error)),)
            raise Mistake(error, made.copy_modified(args=[anything])) from None
    return result


def _takes_a_usual_rank(reader: Reader, chain: Instance) -> bool:
    """Most chains do, which is quicker to see than what they make of every rank."""
    for rank in (2, 4):
        with suppress(*MISTAKES):
            x = reader.codec.tensor_type(Static((UNKNOWN,) * rank))
            _chain(reader, chain, _input(reader, x))
            return True
    return False


def forward(call: Call, module: Instance) -> Type | None:
    """What a layer of the library's gives. `None` where its signature says that."""
    for base in _library_classes(module.type, "forward"):
        layer = map_instance_to_supertype(module, base)
        if f"{base.name}.forward" in RULES:
            return by_rule(f"{base.name}.forward", call, _sizes_of(call.codec, layer))
        if base.module_name == COMBINATORS and base.name in _FOLDS:
            try:
                return _FOLDS[base.name](call.reader, layer, call.first)
            except MISTAKES as error:
                is_tuple = base.name == "SplitInto"
                result = unknown() if is_tuple else call.codec.tensor_type(ANY_TENSOR)
                raise Mistake(error, result) from None
    return None


def member(call: Call, combinator: Instance) -> Type | None:
    """`layers[i]` or `layers[i:j]`."""
    if not combinator.type.has_type_var_tuple_type or not is_ours(combinator.type.fullname):
        return None
    key, layers = call.first.value, combinator.args
    if any(isinstance(layer, UnpackType) for layer in layers):
        return None
    if type(key) is int and -len(layers) <= key < len(layers):
        return layers[key]
    part = getattr(key, "slice", None)
    if part and all(isinstance(n, int | None) for n in (part.start, part.stop, part.step)):
        return combinator.copy_modified(args=list(layers[part]))
    return None


def apply_layer(reader: Reader, layer: ProperType, x: Argument) -> Type:
    """What a module or a function makes of one argument. It raises the error for a wrong one."""
    module = layer if isinstance(layer, Instance) and layer.type.has_base(MODULE) else None
    function = get_proper_type(find_member("forward", module, module) if module else layer)
    if not isinstance(function, FunctionLike):
        return unknown()
    signature = function.items[-1]
    kinds = signature.arg_kinds
    if not kinds or any(kind.is_required() for kind in kinds[1:]):
        return unknown()
    call = Call(reader, "forward", signature, [[x], *([] for _ in kinds[1:])])
    try:
        result = forward(call, module) if module else None
    except Mistake as mistake:
        raise mistake.error from None
    if result is not None:
        return result
    if not isinstance(function, CallableType):
        return unknown()
    binder = Binder(call, partial(apply_layer, reader))
    binder.bind(lambda _: _name(layer))
    bound = binder.signature()
    return erase_typevars(bound.ret_type, {variable.id for variable in bound.variables})


def _name(layer: ProperType) -> str:
    if isinstance(layer, CallableType):
        return (layer.name or "function").partition(" of ")[0]
    return layer.type.name if isinstance(layer, Instance) else "layer"


def _input(reader: Reader, typ: Type) -> Argument:
    return Argument(reader, None, typ)


def _in_place(reader: Reader, owner: Instance, index: int, layer: Type, x: Argument) -> Type:
    proper = get_proper_type(layer)
    try:
        return apply_layer(reader, proper, x)
    except MISTAKES as error:
        place = rules.in_layer(owner.type.name, index, _name(proper), str(error))
        raise type(error)(place) from None


def _repeat(reader: Reader, owner: Instance, index: int, layer: Type, x: Argument) -> Type:
    """A layer applied once or more. Only `Repeated` surely means more."""
    once = _in_place(reader, owner, index, layer, x)
    try:
        twice = _in_place(reader, owner, index + 1, layer, _input(reader, once))
    except MISTAKES:
        if owner.type.name == "Repeated":
            raise
        return once
    results = [reader.codec.tensor(typ) for typ in (once, twice)]
    if results[0] is None or results[1] is None:
        return once if once == twice else unknown()
    return reader.codec.tensor_type(merged([results[0], results[1]]))


def _chain(reader: Reader, owner: Instance, x: Argument) -> Type:
    for index, layer in enumerate(owner.args):
        if not isinstance(layer, UnpackType):
            x = _input(reader, _in_place(reader, owner, index, layer, x))
            continue
        run = get_proper_type(layer.type)
        item = run.args[0] if isinstance(run, Instance) else unknown()
        x = _input(reader, _repeat(reader, owner, index, item, x))
    return x.type


def _joined(reader: Reader, rule: Callable[..., object], *values: Value) -> Type:
    try:
        return answer_type(reader.codec, probe(rule, values))
    except Unfollowed:
        return reader.codec.tensor_type(ANY_TENSOR)


def _as_tensor(value: Value) -> Value:
    return value if tensors_in(value) else ANY_TENSOR


def _residual(reader: Reader, owner: Instance, x: Argument) -> Type:
    result = reader.of_type(apply_layer(reader, get_proper_type(owner.args[0]), x))
    pair = _as_tensor(x.value), _as_tensor(result)
    if all(isinstance(side, Static) and side.shape[:1] == (ANY_AXES,) for side in pair):
        # Their ranks are unknown, but the same.
        count = max(len(side.shape) for side in pair)
        tails = [(UNKNOWN,) * (count + 1 - len(side.shape)) + side.shape[1:] for side in pair]
        probe(rules.residual, tuple(map(Static, tails)))
    return _joined(reader, rules.residual, *pair)


def _each(reader: Reader, owner: Instance, inputs: Sequence[Argument]) -> list[Type]:
    pairs = enumerate(zip(owner.args, inputs, strict=True))
    return [_in_place(reader, owner, index, layer, x) for index, (layer, x) in pairs]


def _split_into(reader: Reader, owner: Instance, x: Argument) -> Type:
    if any(isinstance(layer, UnpackType) for layer in owner.args):
        return unknown()
    return reader.codec.tuple_type(_each(reader, owner, [x] * len(owner.args)))


def _add_into(reader: Reader, owner: Instance, x: Argument) -> Type:
    if not is_fixed(x.value) or any(isinstance(layer, UnpackType) for layer in owner.args):
        return reader.codec.tensor_type(ANY_TENSOR)
    if len(x.value) != len(owner.args):
        count = len(owner.args)
        raise ShapeError(f"AddInto needs a tuple of {count} inputs but gets {len(x.value)}")
    results = tuple(_as_tensor(reader.of_type(typ)) for typ in _each(reader, owner, x.items()))
    return _joined(reader, rules.add_into, results)


_FOLDS: Final[dict[str, Callable[[Reader, Instance, Argument], Type]]] = {
    "Sequential": _chain,
    "Repeated": lambda reader, owner, x: _repeat(reader, owner, 0, owner.args[0], x),
    "Residual": _residual,
    "SplitInto": _split_into,
    "AddInto": _add_into,
}

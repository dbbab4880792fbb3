"""Variables that hold unlike tensors or layers.

mypy takes a list's type from its first items, and an attribute's from its first assignment. Sizes
are part of those types, so it refuses `[Linear(3, 8)]` a `Linear(8, 2)`. Where it has only inferred
the type, its error is dropped and the type is widened to take both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from mypy import errorcodes as codes
from mypy import nodes
from mypy.nodes import Expression, Var
from mypy.types import (
    AnyType,
    FunctionLike,
    Instance,
    NoneType,
    ProperType,
    TupleType,
    Type,
    UnionType,
    UnpackType,
    get_proper_type,
)

from ..._shapes.dims import UNKNOWN
from .._compat import (
    get_subexpressions,
    remove_instance_last_known_values,
    tuple_fallback,
)
from ..values.definitions import How, Store
from ..values.reader import Reader
from ..values.static import merged
from ..values.types import MODULE, Codec, members, unknown, walk
from .places import Place

_REFUSALS: Final[dict[How, tuple[codes.ErrorCode, ...]]] = {
    "assign": (codes.ASSIGNMENT,),
    "append": (codes.ARG_TYPE,),
    "extend": (codes.ARG_TYPE, codes.LIST_ITEM, codes.MISC),
    "replace an item": (codes.ASSIGNMENT, codes.ARG_TYPE),
    "otherwise": (),
}
"""The codes of mypy's errors for each way of storing."""


def explains(place: Place) -> bool:
    """Whether the error comes only from how mypy types a variable with unlike things in it."""
    reader = place.reader
    if _is_about_objects(place):
        return _reads_a_mixture(reader, place.expressions)
    widened = [
        _widen(reader, variable, store)
        for variable, stores in reader.definitions.stores.items()
        for store in stores[1:]
        if store.path[-1] is place.statement and _is_refusal(place, store)
        if variable.is_inferred and (store.how != "assign" or _may_vary(reader, variable, store))
    ]
    return any(widened)


def _is_refusal(place: Place, store: Store) -> bool:
    """Whether the error refuses what is stored, and not something in the making of it."""
    if place.info.code not in _REFUSALS[store.how] or store.source is None:
        return False
    return place.info.code == codes.ASSIGNMENT or any(map(place.is_on, _stored_parts(store.source)))


def _stored_parts(source: Expression) -> list[Expression]:
    """The expression, and the items that it lists."""
    if isinstance(source, nodes.ListExpr):
        return [source, *source.items]
    if isinstance(source, nodes.OpExpr):
        return [source, *_stored_parts(source.left), *_stored_parts(source.right)]
    loop = source.generator if isinstance(source, nodes.ListComprehension) else source
    return [source, loop.left_expr] if isinstance(loop, nodes.GeneratorExpr) else [source]


def _is_about_objects(place: Place) -> bool:
    """Whether something in the marked code is a mere `object` to mypy, or holds those."""
    reader, marked = place.reader, place.marked(Expression)
    return any(
        not isinstance(typ := reader.stored(expr), FunctionLike)
        and reader.codec.anything in walk(typ)
        for expr in (get_subexpressions(marked) if marked else place.expressions)
    )


def _may_vary(reader: Reader, variable: Var, store: Store) -> bool:
    """Whether an assignment is meant to change the type: in the function that made the variable,
    or for a state that gains a tape or grows along one axis. Parameters and buffers do neither."""
    first = reader.definitions.stores[variable][0]
    function: object = reader.checker.function
    if function in first.path:
        return True
    if variable.info and variable.info.defn not in store.path:
        return False
    old, new = (x.source and reader.codec.tensor(reader.stored(x.source)) for x in (first, store))
    if not old or not new or old.dtype is None or len(old.shape) != len(new.shape):
        return False
    changed = [a for a, b in zip(old.shape, new.shape, strict=True) if a not in (b, 0, UNKNOWN)]
    return len(changed) <= 1 and new.dtype in (old.dtype, None)


def _widen(reader: Reader, variable: Var, store: Store) -> bool:
    codec, source, declared = reader.codec, store.source, variable.type
    if source is None or store.part is not None or declared is None:
        return False
    if not any(codec.tensor(part) or _is_layer(part) for part in walk(declared)):
        return False
    if store.how == "assign":
        # A source without a type comes later in the same statement.
        is_checked, held = reader.checker.type_of(source) is not None, declared
        wider = _either(codec, held, reader.stored(source)) if is_checked else None
    else:
        new = _items(reader, source) if store.how == "extend" else [reader.stored(source)]
        wider = _holding(codec, held := reader.stored(store.target), new)
    if wider is None:
        return False
    others = [option for option in members(declared) if option not in members(held)]
    reader.checker.widen(store.target, variable, UnionType.make_union([*others, wider]), wider)
    return True


def _holding(codec: Codec, held: Type, new: list[ProperType]) -> Type | None:
    """The list or dictionary whose items may be the new ones too."""
    containers = [
        option for option in members(held) if isinstance(option, Instance) and option.args
    ]
    item = _common(codec, [*(x.args[-1] for x in containers), *new]) if containers and new else None
    return item and containers[0].copy_modified(args=[*containers[0].args[:-1], item])


def _items(reader: Reader, items: Expression) -> list[ProperType]:
    """Their own types, where mypy has given the whole the type that it expected."""
    if isinstance(items, (nodes.ListExpr, nodes.TupleExpr)):
        return [x for item in items.items for x in _unstarred(reader, item)]
    if isinstance(items, nodes.DictExpr):
        return [reader.stored(value) for _, value in items.items]
    if isinstance(items, (nodes.ListComprehension, nodes.GeneratorExpr)):
        loop = items.generator if isinstance(items, nodes.ListComprehension) else items
        return [reader.stored(loop.left_expr)]
    if isinstance(items, nodes.OpExpr):
        return _items(reader, items.left) + (_items(reader, items.right) if items.op == "+" else [])
    whole = reader.stored(items)
    if isinstance(whole, TupleType):
        return list(map(get_proper_type, whole.items))
    return [get_proper_type(whole.args[0])] if isinstance(whole, Instance) and whole.args else []


def _unstarred(reader: Reader, item: Expression) -> list[ProperType]:
    return _items(reader, item.expr) if isinstance(item, nodes.StarExpr) else [reader.stored(item)]


def _is_layer(typ: ProperType) -> bool:
    return isinstance(typ, Instance) and typ.type.has_base(MODULE)


def _either(codec: Codec, old: Type, new: ProperType) -> Type | None:
    """A union, but for layers of one class. Those may go with other layers of their own branch."""
    options = members(old)
    if _common(codec, [new, *(x for x in options if not isinstance(x, NoneType))]) is None:
        return None
    info = new.type if isinstance(new, Instance) else None
    alike = [x for x in options if isinstance(x, Instance) and x.type is info and x.args]
    joined = _common(codec, [new, *alike]) or new
    return UnionType.make_union([*(x for x in options if x not in alike), joined])


def _common(codec: Codec, types: Sequence[Type]) -> Type | None:
    """One type for tensors, for layers, or for tuples with them, with their differences unknown."""
    options = [x for typ in types for x in members(remove_instance_last_known_values(typ))]
    if any(isinstance(option, AnyType) for option in options):
        return unknown()
    tensors = [x for option in options if (x := codec.tensor(option)) is not None]
    if len(tensors) == len(options):
        return codec.tensor_type(merged(tensors))
    tuples = [option for option in options if isinstance(option, TupleType)]
    if len(tuples) == len(options) and len({len(x.items) for x in tuples}) == 1:
        columns = zip(*(x.items for x in tuples), strict=True)
        found = [x[0] if len(set(x)) == 1 else _common(codec, x) for x in columns]
        items = [item for item in found if item is not None]
        return tuples[0].copy_modified(items=items) if len(items) == len(found) else None
    layers = [x for x in options if isinstance(x, Instance) and _is_layer(x)]
    if len(layers) < len(options):
        return None
    info = layers[0].type
    if any(layer.type is not info for layer in layers):
        return codec.instance(MODULE)
    if info.has_type_var_tuple_type and len(set(layers)) > 1:
        return Instance(info, [UnpackType(codec.instance("builtins.tuple", unknown()))])
    arguments = zip(*(layer.args for layer in layers), strict=True)
    return Instance(info, [x[0] if len(set(x)) == 1 else unknown() for x in arguments])


def _reads_a_mixture(reader: Reader, expressions: list[Expression]) -> bool:
    """Whether these use the items of a display such as `[Linear(d, 8), Linear(8, d)]`.

    mypy joins a variable and a number to `object`, and then the whole items too.
    """
    pending = list(expressions)
    seen: set[Expression] = set()
    while pending:
        fresh = [expr for expr in get_subexpressions(pending.pop()) if expr not in seen]
        seen.update(fresh)
        for expr in fresh:
            if isinstance(expr, (nodes.ListExpr, nodes.DictExpr, nodes.TupleExpr)):
                items = _items(reader, expr)
                if (
                    len(set(items)) > 1
                    and _is_of_objects(reader, expr)
                    and _common(reader.codec, items)
                ):
                    return True
            elif isinstance(expr, nodes.RefExpr) and (variable := reader.variable(expr)[0]):
                stores = reader.definitions.stores.get(variable, [])
                pending += [store.source for store in stores if store.source]
    return False


def _is_of_objects(reader: Reader, display: Expression) -> bool:
    typ = reader.stored(display)
    parts = walk(tuple_fallback(typ) if isinstance(typ, TupleType) else typ)
    return reader.codec.anything in parts

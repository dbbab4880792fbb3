"""The results of the library's functions, operators and tensor methods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from mypy import nodes
from mypy.nodes import Expression
from mypy.types import FunctionLike, Instance, TupleType, Type, TypeVarType, get_proper_type

from ..._errors import ShapeError
from ..._shapes import dtypes, tape
from ..._shapes.dims import differ
from ..._shapes.spec import RULES
from .._compat import bind_self
from ..values.static import NO_TAPE, OWNS_TAPE, Marker, Run, Static
from ..values.types import Codec, unknown
from ..values.value import Value, is_dim, is_fixed, is_float, length, tensor_of, tensors_in
from . import data
from .answers import Mistake, answer_type, by_rule
from .call import Argument, Call
from .probing import MISTAKES, Unfollowed, probe
from .rules import index_key

_BINARY: Final = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
    "matmul": "matmul",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "floordiv": "floor_divide",
    "mod": "remainder",
}
OPERATORS: Final = {
    **{f"__{side}{method}__": rule for method, rule in _BINARY.items() for side in ("", "r")},
    **{f"__{method}__": "compare" for method in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_UNARY: Final = {"__neg__": "negate", "__invert__": "invert", "__abs__": "abs"}


def operator(call: Call, left: Value, right: Value) -> Type | None:
    name = OPERATORS[call.name]
    operands = [x for value in (left, right) for x in getattr(value, "options", [value])]
    if name not in RULES or not all(map(_is_operand, operands)):
        return None
    if not tensors_in(left) and not tensors_in(right):
        return None

    def finish(answer: Value) -> Type:
        """A variable that stands for a whole tensor stays itself if the op keeps all about it."""
        context = call.context
        for side in (context.left, context.right) if isinstance(context, nodes.OpExpr) else ():
            whole = call.reader.stored(side)
            if isinstance(whole, TypeVarType) and call.codec.tensor(whole) == answer:
                return whole
        return answer_type(call.codec, answer)

    return by_rule(name, call, left, right, finish=finish)


def _is_operand(value: Value) -> bool:
    return isinstance(value, (Static, int)) or is_dim(value) or is_float(value)


def tensor_method(call: Call, x: Value) -> Type | None:
    """`x` is the tensor that the method is called on, or several."""
    if call.name in _METHODS:
        return _METHODS[call.name](call, x)
    name = _UNARY.get(call.name, call.name)
    return by_rule(name, call, x) if name in RULES else None


def function(call: Call, name: str) -> Type | None:
    """`name` is the function's, or `Class.method`."""
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](call)
    return by_rule(name, call) if name in RULES else None


def _marked(call: Call, x: Value, marker: Marker) -> Type:
    return call.codec.tensor_type(replace(tensor_of(x), tape=marker))


def _split_tape(call: Call, x: Value) -> Type:
    marker = call.codec.marker_type(tensor_of(x).tape)
    return call.codec.tuple_type([_marked(call, x, NO_TAPE), marker])


def _need_tape(op: str, x: Value) -> None:
    """A union from a loop that may not run has `NoTape` in it, and passes."""
    markers = [option.tape for option in tensors_in(x)]
    if markers and OWNS_TAPE not in markers and None not in markers:
        raise tape.no_tape(op, str(markers[0]))


def _backward(call: Call, x: Value) -> Type:
    try:
        probe(lambda loss: tape.backward(loss, None), (x,))
        _need_tape("backward", x)
        probe(lambda loss: dtypes.need_float("backward", loss.dtype), (x,))
    except MISTAKES as error:
        raise Mistake(error, call.signature.ret_type) from None
    return call.signature.ret_type


def _grad(call: Call) -> Type:
    (y,), (x,) = call.arguments
    result = _marked(call, x.value, OWNS_TAPE)
    try:
        _need_tape("grad", y.value)
    except MISTAKES as error:
        raise Mistake(error, result) from None
    return result


def _number(codec: Codec, x: Static) -> Type:
    if not isinstance(x.dtype, str):
        return codec.instance("builtins.float")
    kind = "float" if x.dtype in dtypes.FLOATS else "bool" if x.dtype == dtypes.BOOL else "int"
    return codec.instance(f"builtins.{kind}")


def _item(call: Call, x: Value) -> Type:
    return by_rule("item", call, x, finish=lambda _: _number(call.codec, tensor_of(x)))


def _tolist(call: Call, x: Value) -> Type:
    tensor = tensor_of(x)
    if any(isinstance(axis, Run) for axis in tensor.shape):
        return unknown()
    result = _number(call.codec, tensor) if isinstance(tensor.dtype, str) else unknown()
    for _ in tensor.shape:
        result = call.codec.instance("builtins.list", result)
    return result


def _rows(call: Call, x: Value) -> Type:
    def finish(row: Value) -> Type:
        return call.codec.instance("typing.Iterator", answer_type(call.codec, row))

    result = by_rule("__iter__", call, x, finish=finish)
    source, tensor = call.context, tensor_of(x)
    count = call.reader.definitions.unpacked.get(source) if isinstance(source, Expression) else None
    if count is not None and differ(size := length(tensor), count):
        error = ShapeError(
            f"cannot unpack {tensor} into {count} names: it is one tensor, and its first axis "
            f"has size {size}"
        )
        raise Mistake(error, finish(Static()))
    return result


def _index(call: Call, x: Value) -> Type:
    key = call.first

    def is_list(item: Argument) -> bool:
        return isinstance(item.type, Instance) and item.type.type.fullname != "builtins.tuple"

    is_tuple = isinstance(key.value, tuple) and not is_list(key)
    lists = [is_list(item) for item in (key.items() if is_tuple else [key])]
    try:
        return by_rule("index", call, x, index_key(key.value, is_tuple, lists))
    except Unfollowed:
        tensor = tensor_of(x)
        kept = OWNS_TAPE if tensor.tape == OWNS_TAPE else None
        return call.codec.tensor_type(Static(tape=kept, dtype=tensor.dtype))


def _detached_items(call: Call, argument: Argument) -> Type | None:
    """For a list display, a list whose every item has its own type."""
    if tensors_in(argument.value):
        return _marked(call, argument.value, NO_TAPE)
    if not isinstance(argument.expr, nodes.ListExpr | nodes.TupleExpr):
        return None
    if not is_fixed(argument.value):
        return None
    items = [_marked(call, value, NO_TAPE) for value in argument.value]
    return TupleType(items, call.codec.instance("builtins.list", unknown()))


def _compiled_method(call: Call) -> Type | None:
    """A compiled function that is read from an instance has its `self` bound."""
    compiled = call.receiver.type if call.receiver else None
    if not isinstance(compiled, Instance) or call.first.value is None:
        return None
    method = get_proper_type(compiled.args[0])
    if not isinstance(method, FunctionLike):
        return None
    if method.items[0].is_bound:
        return compiled
    return compiled.copy_modified(args=[bind_self(method, call.first.type)])


_METHODS: Final[dict[str, Callable[[Call, Value], Type]]] = {
    **dict.fromkeys(("trace", "traced"), lambda call, x: _marked(call, x, OWNS_TAPE)),
    **dict.fromkeys(("detach", "duplicate", "eval"), lambda call, x: _marked(call, x, NO_TAPE)),
    "tape_like": lambda call, x: _marked(call, x, tensor_of(call.first.value).tape),
    "put_tape": lambda call, x: _marked(call, x, call.codec.marker(call.first.type)),
    "split_tape": _split_tape,
    "backward": _backward,
    "item": _item,
    "given": data.feed,
    "tolist": _tolist,
    "__iter__": _rows,
    "__getitem__": _index,
}

_FUNCTIONS: Final[dict[str, Callable[[Call], Type | None]]] = {
    "tensor": data.from_data,
    "grad": _grad,
    "batches": data.batches,
    "pad_sequences": data.padded,
    "Gradients.__getitem__": lambda call: _marked(call, call.first.value, NO_TAPE),
    "Gradients.norm": lambda call: call.codec.tensor_type(Static((), NO_TAPE, "f32")),
    "Compiled.__get__": _compiled_method,
    "Graph.placeholder": lambda call: by_rule("placeholder", call),
    "Graph.variable": data.from_data,
    "Graph.eval": lambda call: _detached_items(call, call.first),
    "Graph.grad": lambda call: _detached_items(call, call.arguments[1][0]),
}


def is_known(name: str) -> bool:
    return name in _FUNCTIONS or name in RULES


def is_known_method(name: str) -> bool:
    return name in _METHODS or name in OPERATORS or _UNARY.get(name, name) in RULES

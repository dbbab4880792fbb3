"""The attributes of a tensor, and its methods that have no rule: those of the tape, above all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..._shapes import dtypes, tape
from ..._shapes.dims import UNKNOWN, Polynomial, differ, product
from ..._shapes.elementwise import need_one_element
from ..._shapes.spec import Spec
from ..hints.matching import Matcher
from ..hints.reading import Reader
from ..running.names import Program, machine_for, member_of
from ..syntax import written
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    SOME_BOOL,
    SOME_FLOAT,
    Applied,
    Class,
    DTypeValue,
    Instance,
    ListValue,
    Repeat,
    Value,
    is_vague,
    size_of,
)
from ..values.sequences import are_sizes, item_at, mapped, repeated, rows
from ..values.tensors import ANY_TENSOR, NO_TAPE, OWNS_TAPE, Array, Marker, Static, refined
from . import weights
from .calls import HANDLERS, LibraryCall, by_rule, handles
from .obligations import obliging
from .ops import apply
from .probing import probe

if TYPE_CHECKING:
    from ..interpreter import Interpreter

ATTRIBUTES: Final[dict[str, Callable[[Static], Value]]] = {
    "shape": attrgetter("shape"),
    "ndim": lambda x: len(x.shape) if is_fixed(x.shape) else UNKNOWN,
    "dtype": lambda x: DTypeValue(x.dtype),
}
"""Those that the class's own definition does not answer."""

_MARKER = ("marker",)


def tensor_class(m: Interpreter) -> Class:
    return _tensor_class(m.program.interpreter)


@cache
def _tensor_class(interpreter: Callable[..., Interpreter]) -> Class:
    found: Class = Program(lambda _: None, interpreter).library_name("typedtensor", "Tensor")
    return found


@lru_cache(maxsize=1024)
def member(interpreter: Callable[..., Interpreter], name: str) -> Value:
    """What the class of tensors has by this name, or `MISSING`."""
    cls = _tensor_class(interpreter)
    return member_of(machine_for(Program(lambda _: None, interpreter), cls.scope), cls.mro, name)[1]


def require(m: Interpreter, check: Callable[..., object], *tensors: Value) -> bool:
    """Whether the tensors pass a check of `_shapes` that is no rule of its own."""
    count = len(m.records.faults)
    obliging(m, lambda known: probe(check, known(tensors)), tensors, None)
    return len(m.records.faults) == count


def marked(m: Interpreter, x: Value, marker: Marker, takes_part: bool = False) -> Value:
    """If `x` does not take part, the result is only of its shape and dtype."""

    def mark(option: Value) -> Static:
        x = option if type(option) is Static else ANY_TENSOR
        if marker == OWNS_TAPE and takes_part:
            weights.need_uncut(m, x)
        return replace(
            x, tape=marker, role=x.role if takes_part and x.tape == NO_TAPE == marker else None
        )

    return m.each([x], mark)


def _marking(marker: Marker, m: Interpreter, call: LibraryCall) -> Value:
    return marked(m, call.receiver, marker, marker == OWNS_TAPE)


HANDLERS.update(dict.fromkeys(("Tensor.trace", "Tensor.traced"), partial(_marking, OWNS_TAPE)))
HANDLERS.update(dict.fromkeys(("Tensor.duplicate", "Tensor.eval"), partial(_marking, NO_TAPE)))


@handles("Tensor.detach")
def detach(m: Interpreter, call: LibraryCall) -> Value:
    return weights.detached(call.receiver)


@handles("Tensor.tape_like")
def tape_like(m: Interpreter, call: LibraryCall) -> Value:
    return m.each([call[0]], lambda x: marked(m, call.receiver, getattr(x, "tape", None), True))


@handles("Tensor.split_tape")
def split_tape(m: Interpreter, call: LibraryCall) -> Value:
    marker = Instance(m.program.library_name("typedtensor", "Tape"), is_exact=False)
    marker.cells[_MARKER] = call.receiver.tape
    return marked(m, call.receiver, NO_TAPE), marker


@handles("Tensor.put_tape")
def put_tape(m: Interpreter, call: LibraryCall) -> Value:
    marker = call[0].cells.get(_MARKER) if isinstance(call[0], Instance) else None
    return marked(m, call.receiver, marker)


def _need_tape(m: Interpreter, op: str, x: Value) -> bool:
    if isinstance(x, Static) and x.tape not in (OWNS_TAPE, None):
        m.fail(tape.no_tape(op, str(x.tape)))
        return False
    return True


@handles("Tensor.backward")
def backward(m: Interpreter, call: LibraryCall) -> Value:
    x = call.receiver
    if require(m, lambda loss: tape.backward(loss, None), x) and _need_tape(m, "backward", x):
        require(m, lambda loss: dtypes.need_float("backward", loss.dtype), x)
    return Instance(m.program.library_name("typedtensor", "Gradients"))


@handles("grad")
def grad(m: Interpreter, call: LibraryCall) -> Value:
    m.each([call[0]], partial(_need_tape, m, "grad"))
    return _each_marked(m, call[1], OWNS_TAPE)


def _each_marked(m: Interpreter, x: Value, marker: Marker) -> Value:
    """For a tensor or a list of them."""
    if isinstance(x, ListValue | tuple):
        return ListValue(mapped(m.items(x), lambda item: marked(m, item, marker)))
    return ANYTHING if is_vague(x) else marked(m, x, marker)


@handles("Gradients.__getitem__")
def gradient(m: Interpreter, call: LibraryCall) -> Value:
    return marked(m, call[0], NO_TAPE)


@handles("Gradients.norm")
def gradient_norm(m: Interpreter, call: LibraryCall) -> Value:
    return Static((), NO_TAPE, "f32")


@handles("Graph.eval")
def evaluated(m: Interpreter, call: LibraryCall) -> Value:
    return _each_marked(m, call[0], NO_TAPE)


@handles("Graph.grad")
def graph_gradients(m: Interpreter, call: LibraryCall) -> Value:
    return _each_marked(m, call[1], NO_TAPE)


def _number(x: Static) -> Value:
    if x.dtype in dtypes.INTEGERS:
        return UNKNOWN
    return SOME_BOOL if x.dtype == dtypes.BOOL else SOME_FLOAT


def need_scalar(m: Interpreter, action: str, x: Static) -> None:
    require(m, partial(need_one_element, action), x)


@handles("Tensor.assign")
def assign(m: Interpreter, call: LibraryCall) -> Value:
    m.program.overwritten.add(call.receiver.largest)
    return by_rule(m, "assign", call)


@handles("Tensor.item")
def item(m: Interpreter, call: LibraryCall) -> Value:
    apply(m, "item", call.receiver)
    return _number(call.receiver)


@handles("Tensor.tolist")
def tolist(m: Interpreter, call: LibraryCall) -> Value:
    x = call.receiver
    if not is_fixed(x.shape):
        return ANYTHING
    result = _number(x) if isinstance(x.dtype, str) else ANYTHING
    for size in reversed(x.shape):
        result = ListValue(repeated((result,), size))
    return result


@handles("Tensor.numpy")
def as_array(m: Interpreter, call: LibraryCall) -> Value:
    x = call.receiver
    return Array(x.shape, NO_TAPE, None if x.dtype == "bf16" else x.dtype) if x.shape else ANYTHING


@handles("Tensor.chunk")
def chunk(m: Interpreter, call: LibraryCall) -> Value:
    """Its rule makes equal pieces of a symbol. That is an obligation, unless it cannot hold."""
    x, pieces = m.under_facts(call.receiver), by_rule(m, "chunk", call)
    if not is_fixed(pieces) or type(piece := pieces[0]) is not Static:
        return pieces
    for at, (size, whole) in enumerate(zip(piece.shape, x.shape, strict=False)):
        if type(size) is type(whole) is Polynomial and size != whole != size * len(pieces):
            if differ(size * len(pieces), whole):
                shape = (*piece.shape[:at], UNKNOWN, *piece.shape[at + 1 :])
                return (piece.with_shape(shape),) * len(pieces)
            require(m, _need_equal_sizes, Static((size * len(pieces), whole)))
    return pieces


def _need_equal_sizes(pair: Spec) -> None:
    if differ(*pair.shape):
        raise ShapeError(f"chunk cannot cut {pair.shape[1]} into equal pieces")


@handles("Tensor.numel")
def numel(m: Interpreter, call: LibraryCall) -> Value:
    return product(call.receiver.shape) if are_sizes(call.receiver.shape) else UNKNOWN


@handles("Tensor.unbind")
def unbind(m: Interpreter, call: LibraryCall) -> Value:
    """A rule cannot say how many pieces there are, where that is a symbol."""
    found = by_rule(m, "unbind", call)
    if type(found) is not tuple or len(found) != 1 or type(found[0]) is not Repeat:
        return found
    count = item_at(call.receiver.shape, call.given.get("axis", 0))
    return repeated(found[0].items, size_of(count))


def iterated(m: Interpreter, x: Static) -> tuple[Value, ...]:
    if x.shape == ():
        apply(m, "__iter__", x)
    return rows(x)


def declared_tensor(m: Interpreter, cls: Value) -> Static:
    """What `Tensor2D[B, L[3]]` says where it is called. A bare class says only the rank."""
    scope = m.frame.scope
    if type(declared := Reader(m, scope).read(cls).detail) is not Static:
        return ANY_TENSOR
    if not isinstance(cls, Applied):
        return Static(declared.shape)
    return (scope.variables or Matcher()).applied(declared)


@handles("Typed.zeros", "Typed.ones", "Typed.rand", "Typed.randn")
def typed_constructor(m: Interpreter, call: LibraryCall) -> Value:
    return declared_tensor(m, call.receiver)


@handles("Typed.check")
def check(m: Interpreter, call: LibraryCall) -> Value:
    """It is the run time that checks, so the type is believed."""
    m.records.declared.update(getattr(m.frame.node, "args", ()))
    return named_axes(m, _checked(declared_tensor(m, call.receiver), call[0]))


def named_axes(m: Interpreter, x: Static) -> Static:
    """With a symbol for each size that only the data tells, as the `int` in a type that it gets."""
    if not is_fixed(x.shape):
        return x
    given = written([*getattr(m.frame.node, "args", ()), m.frame.node][0])
    sizes = (m.fresh(f"{given}.shape[{at}]") if n is UNKNOWN else n for at, n in enumerate(x.shape))
    return replace(x, shape=tuple(sizes))


def _checked(declared: Static, x: Value) -> Static:
    is_alike = type(x) is Static and len(x.shape) == len(declared.shape)
    if not is_alike or not is_fixed(x.shape) or not is_fixed(declared.shape):
        return declared
    sizes = (
        own if size is UNKNOWN else size for size, own in zip(declared.shape, x.shape, strict=True)
    )
    return refined(replace(declared, shape=tuple(sizes)), Static(tape=x.tape, dtype=x.dtype))

"""The library's functions that take functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..._shapes import control as rules
from ..._shapes.axes import resolve_axis
from ..._shapes.dims import UNKNOWN, Dim
from ..._shapes.spec import Spec
from ..running import loops
from ..running.records import Fault
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    Arguments,
    Class,
    Function,
    ListValue,
    Mutable,
    Native,
    Value,
    is_dim,
    size_of,
)
from ..values.tensors import ANY_AXES, NO_TAPE, OWNS_TAPE, Axes, Marker, Run, Static, joint_tape
from ..values.trees import leaves, may_hide_tensors, tensors_in, with_tensors
from .calls import LibraryCall, handles
from .obligations import obliging
from .probing import Unfollowed, probe

if TYPE_CHECKING:
    from ..interpreter import Interpreter


@handles("compile", "recompute")
def unchanged(m: Interpreter, call: LibraryCall) -> Value:
    """These give a function that does what its argument does."""
    return call[0]


@handles("checked")
def checked(m: Interpreter, call: LibraryCall) -> Value:
    target = call[0]
    for function in target.methods if isinstance(target, Class) else [target]:
        if isinstance(function, Function):
            function.is_checked = True
    return target


@handles("custom_op")
def custom_op(m: Interpreter, call: LibraryCall) -> Value:
    """The signature is the op's rule, and the body never runs."""

    def declare(m: Interpreter, given: Arguments) -> Value:
        if isinstance(function := given.get(0), Function):
            function.is_followed = False
        return function

    return Native(declare)


def _asked(m: Interpreter, rule: Callable[..., Any], *operands: Value) -> Value:
    """The rule's answer. `None` if too little is known, or if it refuses."""

    def attempt(known: Callable[[Value], Value]) -> Value:
        try:
            return probe(rule, known(operands))
        except Unfollowed:
            return None

    answer = obliging(m, attempt, operands, None)
    return None if isinstance(answer, Fault) else answer


def _alike(
    m: Interpreter, rule: Callable[..., Spec], path: str, first: Value, second: Value
) -> Value:
    """What holds of two trees whose tensors must have the same shapes. Each has the later tape."""
    others = leaves(second, path)

    def both(name: str, x: Static) -> Static:
        if type(y := others.get(name)) is not Static:
            return replace(x, tape=None)
        found = _asked(m, partial(rule, name), x, y)
        return replace(found if type(found) is Static else x, tape=y.tape)

    return with_tensors(first, path, both)


def _need_condition(m: Interpreter, op: str, mask: Value) -> None:
    m.each([mask], lambda x: type(x) is Static and _asked(m, partial(rules.condition, op), x))


def _without(x: Static, axis: Value) -> Static:
    if type(axis) is not int or not is_fixed(x.shape[: axis + 1] if axis >= 0 else x.shape[axis:]):
        return replace(x, shape=(ANY_AXES,))
    return replace(x, shape=x.shape[:axis] + x.shape[axis:][1:])


def _with(x: Static, axis: Value, size: Dim) -> Static:
    if type(axis) is not int:
        return replace(x, shape=(ANY_AXES,))
    at = axis if axis >= 0 else len(x.shape) + 1 + axis
    is_known = is_fixed(x.shape[:at] if axis >= 0 else x.shape[at:])
    return replace(x, shape=(*x.shape[:at], size, *x.shape[at:]) if is_known else (ANY_AXES,))


def _sized(tensors: dict[str, Static]) -> dict[str, Static]:
    return {name: x for name, x in tensors.items() if is_fixed(x.shape)}


@handles("scan")
def scan(m: Interpreter, call: LibraryCall) -> Value:
    xs, length = m.resolved(call.given.get("xs")), m.resolved(call.given.get("length"))
    named, count = _sized(tensors_in(xs, "xs")), None if length is None else size_of(length)
    if named:
        count = _asked(
            m,
            lambda xs, count: rules.steps(zip(named, xs, strict=True), count),
            tuple(named.values()),
            count,
        )
    row = with_tensors(xs, "xs", lambda _, x: _without(x, 0))
    state, faults = Mutable({"carry": call[1]}), len(m.records.faults)

    def trip() -> None:
        carry = state.cells["carry"]
        parts = m.items(m.call(call[0], Arguments((carry, row))))
        after, y = parts if is_fixed(parts) and len(parts) == 2 else (ANYTHING, ANYTHING)
        m.write(state, "carry", _alike(m, partial(rules.carried, "scan"), "carry", carry, after))
        m.write(state, "y", y)

    loops.settle(m, trip)
    if len(m.records.faults) > faults:
        return ANYTHING, ANYTHING
    ys = with_tensors(state.cells["y"], "y", lambda _, y: _with(y, 0, size_of(count)))
    return state.cells["carry"], ys


@handles("while_loop")
def while_loop(m: Interpreter, call: LibraryCall) -> Value:
    state = Mutable({"carry": call[2]})

    def trip() -> None:
        carry = state.cells["carry"]
        _need_condition(m, "while_loop", m.call(call[0], Arguments((carry,))))
        after = m.call(call[1], Arguments((carry,)))
        m.write(
            state, "carry", _alike(m, partial(rules.carried, "while_loop"), "carry", carry, after)
        )

    loops.settle(m, trip)
    return state.cells["carry"]


@handles("cond")
def cond(m: Interpreter, call: LibraryCall) -> Value:
    operands, results = Arguments(call.given.get("*", ())), []

    def branch(at: int) -> Value:
        results.append(m.call(call[at], operands))
        return results[-1]

    _need_condition(m, "cond", call[0])
    either = m.fork(
        call[0] if type(call[0]) is bool else None, lambda: branch(1), lambda: branch(2)
    )
    if len(results) < 2:
        return either
    both = _alike(m, rules.branches, "the result", *results)
    tapes = {name: x.tape for name, x in tensors_in(results[0], "").items()}
    return with_tensors(
        both, "", lambda name, x: x if x.tape == tapes.get(name) else replace(x, tape=None)
    )


def _axes_of(m: Interpreter, axes: Value, tree: Value, path: str) -> dict[str, Value]:
    """The axis for each leaf, from one for all or from a tuple with one for each part."""
    if isinstance(axes, tuple | ListValue) and isinstance(tree, tuple | ListValue):
        given, parts = m.items(axes), m.items(tree)
        if is_fixed(given) and is_fixed(parts) and len(given) == len(parts):
            pairs = enumerate(zip(given, parts, strict=True))
            found = (_axes_of(m, axis, part, f"{path}[{at}]") for at, (axis, part) in pairs)
            return {name: axis for part in found for name, axis in part.items()}
    return dict.fromkeys(leaves(tree, path), axes if axes is None or is_dim(axes) else UNKNOWN)


@handles("vmap")
def vmap(m: Interpreter, call: LibraryCall) -> Value:
    def mapped(m: Interpreter, given: Arguments) -> Value:
        if not is_fixed(given.positional):
            return ANYTHING
        faults = len(m.records.faults)
        axes = _axes_of(m, call.given.get("in_axes", 0), given.positional, "args")
        named = {
            x: y
            for x, y in _sized(tensors_in(given.positional, "args")).items()
            if type(axes[x]) is int
        }
        size = named and _asked(
            m,
            lambda specs: rules.mapped((x, y, axes[x]) for x, y in zip(named, specs, strict=True)),
            tuple(named.values()),
        )
        if len(m.records.faults) > faults:
            return ANYTHING

        def sample(at: int, value: Value) -> Value:
            if all(axes[name] is None for name in leaves(value, f"args[{at}]")):
                return value
            return with_tensors(
                value,
                f"args[{at}]",
                lambda name, x: x if axes[name] is None else _without(x, axes[name]),
            )

        samples = tuple(sample(at, value) for at, value in enumerate(given.positional))
        result = m.call(call[0], replace(given, positional=samples))
        places = _axes_of(m, call.given.get("out_axes", 0), result, "")

        def stacked(name: str, y: Static) -> Static:
            if type(axis := places[name]) is int and is_fixed(y.shape):
                _asked(m, lambda x: resolve_axis("vmap", (1, *x.shape), axis), y)
            return _with(y, axis, size_of(size))

        return with_tensors(result, "", stacked)

    return Native(mapped)


def _traced(value: Value) -> Value:
    return with_tensors(value, "", lambda _, x: replace(x, tape=OWNS_TAPE))


def _tape_of(*trees: Value) -> Marker:
    found = leaves(trees, "").values()
    return joint_tape(
        x.tape if type(x) is Static else None if may_hide_tensors(x) else NO_TAPE for x in found
    )


def _joined_axes(*shapes: Axes) -> Axes:
    """A shape has room for one run."""
    axes = tuple(axis for shape in shapes for axis in shape)
    runs = [at for at, axis in enumerate(axes) if isinstance(axis, Run)]
    return axes if len(runs) < 2 else (*axes[: runs[0]], ANY_AXES, *axes[runs[-1] + 1 :])


def _derivative(order: int, function: Value, m: Interpreter, given: Arguments) -> Value:
    if type(x := m.resolved(given.get(0))) is not Static:
        return ANYTHING
    result = m.call(function, replace(given, positional=(_traced(x), *given.positional[1:])))
    if order == 1:
        return with_tensors(
            result, "", lambda _, y: replace(x, shape=_joined_axes(y.shape, x.shape))
        )
    if type(result) is Static and result.shape and is_fixed(result.shape):
        m.fail(rules.not_a_scalar(result))
    return replace(x, shape=_joined_axes(x.shape, x.shape))


@handles("jacobian")
def jacobian(m: Interpreter, call: LibraryCall) -> Value:
    return Native(partial(_derivative, 1, call[0]))


@handles("hessian")
def hessian(m: Interpreter, call: LibraryCall) -> Value:
    return Native(partial(_derivative, 2, call[0]))


@handles("jvp")
def jvp(m: Interpreter, call: LibraryCall) -> Value:
    x, dx = m.resolved(call[1]), m.resolved(call[2])
    _alike(m, rules.moved, "x", x, dx)
    result = m.call(call[0], Arguments((_traced(x),)))
    return (with_tensors(result, "", lambda _, y: replace(y, tape=_tape_of(x, dx))),) * 2

"""`scan`, `while_loop` and `cond`.

In eager code each is the Python that it stands for. In a compiled function, in a lazy graph and
under `vmap`, its functions are recorded, and it is one op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._devices.device import CPU
from ..._errors import ConfigError, DTypeError, GraphError
from ..._graph.control import Cond, Scan, While, unfinished
from ..._graph.node import Constant, Node
from ..._graph.subgraph import Subgraph, row_spec
from ..._ops.base import Concrete, Op, Value, scalar
from ..._shapes import control as rules
from ..._shapes.dtypes import BOOL
from ..cell import CONSTANT, Cell
from ..core import OBSERVERS, Core, as_integer, new
from ..methods.joining import stack
from ..staging.recording import RECORDER
from ..tensor import AnyTensor
from .bodies import Body, Mark, lazy_among
from .trees import Tree

Carry = TypeVar("Carry")
R = TypeVar("R")


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    xs: Any = None,
    *,
    length: int | None = None,
) -> tuple[Carry, Any]:
    """`carry, y = step(carry, x)` for each `x` along the first axis of `xs`.

    The results are the last carry and the stacked `y`s. Without `xs` it takes `length` steps, and
    `x` is `None`. The carry, `xs` and `y` are tensors, or tuples, lists, dicts and dataclasses of
    them; `y` may be `None`. The carry must keep its shapes and dtypes.

    >>> import typedtensor as tt
    >>> total, sums = tt.scan(lambda c, x: (c + x, c + x), tt.tensor(0), tt.arange(4))
    >>> total.item(), sums.tolist()
    (6, [0, 1, 3, 6])
    """
    _need_functions("scan", step)
    if length is not None:
        length = _count("scan", "length", length, 0)
    start, inputs = Tree(carry, "carry"), Tree(xs, "xs").need_tensors("scan")
    count: Any = rules.steps([(path, x._spec) for path, x in inputs.named()], length)
    first: list[Tree] = []

    def advance(carry: Sequence[Any], row: Sequence[Any]) -> list[Any]:
        result = step(start.rebuilt(carry), inputs.rebuilt(row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise DTypeError(
                "scan's function must return a pair, the next carry and what to stack; write "
                "`return carry, None` if there is nothing to stack"
            )
        if not first:
            first.append(Tree(result[1], "y").need_tensors("scan"))
        ys = first[0].matched(result[1], "scan needs a `y` of the same structure at each step")
        for (path, old), y in zip(first[0].named(), ys, strict=True):
            rules.same("scan needs a `y` that keeps its", path, old._spec, y._spec)
        return [*_next_carry("scan", start, result[0]), *ys]

    size = len(start.tensors)
    if _is_staged([*start.tensors, *inputs.tensors]) or count == 0:
        made = _recorded("scan", advance, start.tensors, inputs.tensors)
        op = Scan(made.graph(0), len(made.state) + size, len(inputs.tensors), length)
        operands = [*made.state, *_cells(start.tensors), *_cells(inputs.tensors), *made.shared]
        results = made.body.apply(op, operands, made.marks, made.state)
        return start.rebuilt(results[:size]), first[0].rebuilt(results[size:])
    results, rows = _copies(start.tensors), []
    for at in range(count):
        results = advance(results[:size], [x[at] for x in inputs.tensors])
        rows.append(results[size:])
    return start.rebuilt(results[:size]), first[0].rebuilt(map(stack, zip(*rows, strict=True)))


def while_loop(
    condition: Callable[[Carry], AnyTensor],
    step: Callable[[Carry], Carry],
    carry: Carry,
    *,
    max_steps: int,
) -> Carry:
    """`carry = step(carry)` for as long as `condition(carry)`, a bool scalar, is true.

    It is a `GraphError` if the condition still holds after `max_steps` steps. The carry is as for
    `scan`.

    >>> import typedtensor as tt
    >>> tt.while_loop(lambda x: x < 100, lambda x: x * 2, tt.tensor(1), max_steps=10).item()
    128
    """
    op, start = "while_loop", Tree(carry, "carry")
    _need_functions(op, condition, step)
    max_steps = _count(op, "max_steps", max_steps, 1)

    def advance(carry: Sequence[Any], _: Sequence[Any] = ()) -> list[Any]:
        carry = _next_carry(op, start, step(start.rebuilt(carry)))
        return [*carry, _mask(op, condition(start.rebuilt(carry)), carry)]

    tensors, taken = _copies(start.tensors), 0
    go = _mask(op, condition(carry), tensors)
    while not _is_staged([go, *tensors]) or taken == max_steps:
        if not go:
            return start.rebuilt(tensors)  # type: ignore[no-any-return]
        if taken == max_steps:
            raise GraphError(unfinished(max_steps).message)
        (*tensors, go), taken = advance(tensors), taken + 1
    made = _recorded(op, advance, tensors, [])
    marks = [Mark.of(x).joined(mark) for x, mark in zip(tensors, made.marks, strict=False)]
    operands = [go._cell, *made.state, *_cells(tensors), *made.shared]
    loop = While(made.graph(1), max_steps - taken)
    return start.rebuilt(made.body.apply(loop, operands, marks, made.state))  # type: ignore[no-any-return]


def cond(
    mask: AnyTensor | bool, if_true: Callable[..., R], if_false: Callable[..., R], *operands: Any
) -> R:
    """`if_true(*operands) if mask else if_false(*operands)`, for a bool scalar `mask`.

    Only the chosen function runs. The two must give results of the same shapes and dtypes.

    >>> import typedtensor as tt
    >>> x = tt.tensor([1.0, -3.0])
    >>> tt.cond(x.sum() > 0, lambda x: x.sqrt(), lambda x: -x, x).tolist()
    [-1.0, 3.0]
    """
    _need_functions("cond", if_true, if_false)
    if isinstance(mask, bool | np.bool_) or not _is_staged([_mask("cond", mask, [])]):
        return (if_true if mask else if_false)(*operands)
    body = Body("cond")
    with _unchanged("cond", if_true, if_false), body.active():
        result = Tree(if_true(*operands), "the result")
        ours = [body.read(x._cell) for x in result.tensors]
        our_state, our_results, body.written, body.results = body.written, body.results, {}, []
        others = result.matched(if_false(*operands), "cond needs branches with one structure")
        theirs = [body.read(x._cell) for x in others]
    for path, a, b in zip(result.paths, ours, theirs, strict=True):
        rules.branches(path, a.spec, b.spec)
    state = list(our_state | body.written)

    def branch(outputs: list[Node], written: dict[Cell, Node], results: list[Node]) -> Subgraph:
        return body.graph(
            [], [*(written.get(x) or body.captured[x] for x in state), *outputs], results
        )

    op = Cond(branch(ours, our_state, our_results), branch(theirs, body.written, body.results))
    marks = [Mark.of(a).joined(Mark.of(b)) for a, b in zip(result.tensors, others, strict=True)]
    return result.rebuilt(body.apply(op, [mask._cell, *body.shared()], marks, state))  # type: ignore[no-any-return]


def _unchanged(op: str, *functions: object) -> AbstractContextManager[None]:
    """For recording functions whose Python may run another number of times in the plain call."""
    recorder = RECORDER.get()
    while isinstance(recorder, Body):
        recorder = recorder.outer
    watcher = recorder and recorder.watcher
    return watcher.unchanged(op, *functions) if watcher else nullcontext()


def _copies(carry: Sequence[Any]) -> list[Any]:
    """A step may write to its carry. As when recorded, the caller's tensors do not change."""
    return [x.clone() for x in carry]


class _Step(NamedTuple):
    """A loop's function, recorded. What it assigns to is carried, before the carry itself."""

    body: Body
    outputs: list[Node]
    marks: list[Mark]

    @property
    def state(self) -> list[Cell]:
        return list(self.body.written)

    @property
    def shared(self) -> list[Cell]:
        return self.body.shared(but=self.state)

    def graph(self, leading: int) -> Subgraph:
        """Its last `leading` outputs go to the front."""
        body, cut = self.body, len(self.outputs) - leading
        inputs = [*(body.captured[cell] for cell in self.state), *body.arguments]
        outputs = [*self.outputs[cut:], *body.written.values(), *self.outputs[:cut]]
        return body.graph(inputs, outputs, body.results)


def _recorded(
    op: str, advance: Callable[..., list[Any]], carry: Sequence[Core], xs: Sequence[Core]
) -> _Step:
    """Record steps until the carry's marks have settled. They must all do the same."""
    marks, before = list(map(Mark.of, carry)), None
    while True:
        body = Body(op)
        # What the first step leaves behind is right if the later ones leave the same.
        steady = nullcontext() if before is None else _unchanged(op, advance)
        with steady, body.active(), _Transcript(body) as transcript:
            inner = [body.argument(x, x._spec, mark) for x, mark in zip(carry, marks, strict=True)]
            results = advance(inner, [body.argument(x, row_spec(x._spec)) for x in xs])
            outputs = [body.read(x._cell) for x in results]
            if not (carry or xs or body.captured):  # An op needs an input, to say where it runs.
                device = outputs[0].device if outputs else CPU
                body.read(Cell(scalar(0, "i64", device), CONSTANT))
        now = (
            transcript.lines,
            [transcript.name(x._cell, y) for x, y in zip(results, outputs, strict=True)],
        )
        if before is not None and now != before:
            raise GraphError(
                f"{op}'s function does something else at its second step than at its first, so "
                "it cannot be recorded as a loop. Keep what changes, such as a counter, in the "
                "carry, as a tensor. If the carry has no tape at first and gets one, dropout and "
                "batch norm act differently: start it with `.tape_like(x)`"
            )
        found = list(map(Mark.of, results))
        joined = [mark.joined(new) for mark, new in zip(marks, found, strict=False)]
        if before is not None and joined == marks:
            return _Step(body, outputs, found)
        marks, before = joined, now


class _Transcript:
    """The ops that a function applies, in a form that is equal for two runs that did the same."""

    def __init__(self, body: Body) -> None:
        self._depth = body.scope.depth
        self.lines: list[object] = []
        self._thread = get_ident()

    def __enter__(self) -> _Transcript:
        OBSERVERS.append(self._see)
        return self

    def __exit__(self, *exception: object) -> None:
        OBSERVERS.remove(self._see)

    def _see(
        self, result: Cell, op: Op, operands: Sequence[Cell | Value], values: Sequence[Value]
    ) -> None:
        if get_ident() == self._thread:
            holds_graph = isinstance(getattr(op, "body", None), Subgraph)
            names = [] if holds_graph else list(map(self.name, operands, values))
            self.lines.append((op if op.pure and not holds_graph else type(op), names))

    def name(self, operand: Cell | Value, value: Value) -> object:
        """A constant's elements, the identity of a tensor from outside, or else only a spec."""
        if isinstance(value, Node) and isinstance(value.op, Constant):
            value = value.op.value
        if isinstance(value, Concrete):
            return value.spec, hash(value.device.to_host(value.array).tobytes())
        if isinstance(operand, Value):
            return value.spec
        held = operand.value
        inner = isinstance(held, Node) and held.scope.depth >= self._depth
        return value.spec if inner else operand


def _next_carry(op: str, start: Tree, carry: object) -> list[Any]:
    tensors = start.matched(carry, f"{op} needs a carry that keeps its structure")
    for (path, old), x in zip(start.named(), tensors, strict=True):
        rules.carried(op, path, old._spec, x._spec)
    return tensors


def _mask(op: str, mask: object, beside: Sequence[Core]) -> Any:
    if isinstance(mask, bool | np.bool_):
        device = beside[0]._cell.value.device if beside else CPU
        return new(scalar(bool(mask), BOOL, device), CONSTANT)
    if not isinstance(mask, Core):
        raise DTypeError(f"{op} needs a bool tensor as its condition, not {type(mask).__name__}")
    rules.condition(op, mask._spec)
    return mask


def _is_staged(tensors: Sequence[Core]) -> bool:
    return RECORDER.get() is not None or lazy_among(_cells(tensors)) is not None


def _cells(tensors: Sequence[Core]) -> list[Cell]:
    return [x._cell for x in tensors]


def _need_functions(op: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise DTypeError(f"{op} needs a function but gets {type(function).__name__}")


def _count(op: str, name: str, given: object, least: int) -> int:
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < least:
        shown = "a tensor" if isinstance(given, Core) else repr(given)
        raise ConfigError(f"{op} needs an integer `{name}` of {least} or more but gets {shown}")
    return as_integer(given)

"""From a graph of primitives to kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Final

import numpy as np

from ..._devices.device import CPU
from ..._graph.node import Constant, Node, ancestors
from ..._graph.recomputing import Barrier
from ..._ops import arithmetic, convolution, gathering, layout, maxima, reductions
from ..._ops.base import Concrete, Op, Value
from ..._ops.counting import Count
from ..._ops.joining import Concat
from ..._ops.noise import Noise
from ..._ops.products import MatMul
from ..._ops.tuples import TUPLE, Result, part_specs
from ..._shapes.varying import span
from ..ir.elementwise import code_for, is_costly
from ..ir.expressions import (
    Expression,
    Term,
    coordinate,
    formula,
    integer,
    literal,
    parts,
    position,
    stored,
)
from ..ir.kernels import Check, Combination, Definition, Scan, Store
from ..ir.views import Buffer, NeedsCopy, Sizes, View
from . import contraction, depthwise, selection
from .builder import LARGEST_EXPRESSION, Builder, Pieces
from .whole import kept_whole

_PRODUCTS: Final = (MatMul, convolution.Conv, convolution.ConvInputGrad, convolution.ConvWeightGrad)
_REPEATED_OPS: Final = 4


class Lowering(Builder):
    """Each result gets a row-major buffer of its own, and each source has one.

    Without `literals`, numbers are read from memory, so other numbers make the same C.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        results: Sequence[Node],
        checks: Sequence[Node],
        literals: bool = True,
    ) -> None:
        super().__init__()
        self._literals = literals
        self.sources = {
            node: self.allocate(node.shape, str(node.dtype)).place[0] for node in inputs
        }
        self._taken = set(self.sources.values())
        self._values: dict[Node, Term | Pieces] = {}
        self._tuples: dict[Node, Sequence[Term]] = {}
        order = ancestors([*results, *checks])
        uses = Counter(source for node in order for source in set(node.inputs))
        multiplied = _multiplied(order)
        copies: dict[Node, list[Buffer]] = {node: [] for node in results}
        wanted = Counter(results)
        for node in order:
            if node.dtype == TUPLE:
                self._tuples[node] = self._whole(node)
                continue
            value = self._values[node] = self._lower(node)
            if node in copies:
                copies[node] = [self._result(node) for _ in range(wanted[node])]
            elif isinstance(value, Pieces):
                if uses[node] > 1:
                    self.term(node)
            elif _too_large(value) or (uses[node] > 1 and (node in multiplied or _costly(value))):
                self._values[node] = self.keep(value)
        self.results = [copies[node].pop() for node in results]

    def term(self, node: Node) -> Term:
        value = self._values[node]
        if isinstance(value, Pieces):
            value = self._values[node] = self.join(value, value.order)
        return value

    def _stored(self, node: Node) -> Term:
        term = self._values[node] = self.keep(self.term(node))
        return self.store(term)

    def _result(self, node: Node) -> Buffer:
        term = self._values[node]
        if isinstance(term, Pieces):
            term = self.join(term)
        elif not self._is_whole_temporary(term):
            term = self.copy(term)
        self._values[node] = term
        self._taken.add(term.place[0])
        return term.place[0]

    def _is_whole_temporary(self, term: Term) -> bool:
        if not term.expression.is_load:
            return False
        buffer, view = term.place
        taken = buffer.contents is not None or buffer in self._taken
        return not taken and buffer.count == term.count and view == View.dense(term.shape)

    def _lower(self, node: Node) -> Term | Pieces:
        op, shape, dtype = node.op, node.shape, str(node.dtype)
        if isinstance(op, Constant):
            return _constant(op.value, self._literals)
        if isinstance(op, Count) and 0 not in shape:
            return _counted(op, shape)
        if not isinstance(op, Op):
            return stored(self.sources[node], View.dense(shape))
        if isinstance(op, Result):
            return self._tuples[node.inputs[0]][op.position]
        if op.pure and 0 in shape:
            return Pieces(shape, dtype, [])
        if op.pure and (isinstance(op, Concat) or all(0 not in x.shape for x in node.inputs)):
            value = self._rearranged(node) or self._computed(node, op)
            if value is not None:
                return value
        return self._whole(node)[0]

    def _whole(self, node: Node) -> Sequence[Term]:
        """The results of an op that is one step: a target's kernel, or else its definition."""
        op, specs = node.op, part_specs(node.spec)
        assert isinstance(op, Op)
        inputs = list(map(self._stored, node.inputs))
        if whole := kept_whole(op, node.inputs):
            return whole.lower(self, op, inputs, specs)
        results = [self.allocate(Value(x, node.device).shape, str(x.dtype)) for x in specs]
        self.kernels.append(Definition(op, inputs, results))
        return results

    def _rearranged(self, node: Node) -> Term | Pieces | None:
        shape, dtype, first = node.shape, str(node.dtype), node.inputs[0]
        values = [self._values[source] for source in node.inputs]
        match node.op, values:
            case Barrier(), _:
                return self._stored(first)
            case layout.Reshape(), [Pieces() as value]:
                keeps_order = 0 not in shape and _can_reshape(
                    View.dense(value.shape, value.order), shape
                )
                return self.join(value, value.order if keeps_order else None).reshape(shape)
            case layout.Reshape(), _:
                return self.reshape(self.term(first), shape)
            case layout.Permute(axes), [Pieces(pieces=pieces)]:
                moved = [
                    (tuple(ranges[i] for i in axes), term.moved(lambda view: view.permute(axes)))
                    for ranges, term in pieces
                ]
                return Pieces(shape, dtype, moved)
            case layout.Permute(axes), _:
                return self.term(first).moved(lambda view: view.permute(axes))
            case layout.BroadcastTo(), _:
                return self.broadcast(self.term(first), shape)
            case layout.Slice(ranges), _:
                return self.term(first).moved(lambda view: view.slice(ranges))
            case layout.Unslice(ranges), _:
                return Pieces(shape, dtype, [(ranges, self.term(first))])
            case Concat(axis), _:
                edges = [0, *accumulate(x.shape[axis] for x in node.inputs)]
                spans = zip(map(span, edges, edges[1:]), node.inputs, strict=True)
                pieces = [(layout.along(shape, axis, s), self.term(x)) for s, x in spans if s]
                return Pieces(shape, dtype, pieces)
            case arithmetic.Add(), [Pieces() as a, Pieces() as b] if (
                a.shape == b.shape and a.apart_from(b)
            ):
                return Pieces(shape, dtype, a.pieces + b.pieces)
        return None

    def _computed(self, node: Node, op: Op) -> Term | None:
        shape, dtype = node.shape, str(node.dtype)
        terms = list(map(self.term, node.inputs))
        x = terms[0]
        if (code := code_for(op, terms[-1].dtype)) is not None:
            args = tuple(term.expression for term in self.alike(terms, shape))
            name = op.name.lower()
            return Term(shape, Expression(dtype, code, args, name=name, costly=is_costly(op)))
        if node.device is CPU and (result := depthwise.lowered(self, op, terms, shape)):
            return result
        match op:
            case reductions.Reduction():
                return self._reduced(op, op.axes(node.inputs[0]), x, dtype).reshape(shape)
            case reductions.Cumsum():
                return self._scanned(op, Term(shape, formula(dtype, "{0}", x.expression)))
            case Noise(shape=each):
                keys = self.broadcast(self.reshape(x, (*x.shape, *[1] * len(each))), shape)
                args = keys.expression, position(View.dense(each).broadcast(shape))
                return Term(shape, Expression(dtype, "noise({0}, {1})", args, costly=True))
            case gathering.InRange():
                out = self.allocate(shape, dtype)
                self.kernels.append(Check(shape, [Store(*out.place, x.expression)], op))
                return out
            case gathering.Pick(axis):
                return selection.pick(self, x, terms[1], axis % len(shape))
            case gathering.Unpick(axis):
                return selection.unpick(self, x, terms[1], axis % len(shape), shape)
            case gathering.Take():
                return selection.take(self, x, terms[1], shape)
            case gathering.Untake():
                return selection.untake(self, x, terms[1], shape)
            case maxima.MaxPool(geometry):
                return selection.max_pool(self, geometry, x, shape)
            case maxima.MaxUnpool(geometry):
                return selection.max_unpool(self, geometry, x, terms[1], terms[2])
            case MatMul():
                return contraction.matmul(self, *self._operands(node), shape)
            case convolution.Conv(geometry):
                return contraction.convolve(self, geometry, x, terms[1], shape)
            case convolution.ConvInputGrad(geometry):
                return contraction.input_gradient(self, geometry, *self._operands(node), shape)
            case convolution.ConvWeightGrad(geometry):
                return contraction.weight_gradient(self, geometry, x, terms[1], shape)
        return None

    def _operands(self, node: Node) -> tuple[Term, Term]:
        return self._stored(node.inputs[0]), self._stored(node.inputs[1])

    def _reduced(self, op: Op, axes: tuple[int, ...], x: Term, dtype: str) -> Term:
        combinations: dict[str, Combination] = {
            "max": "max",
            "min": "min",
            "any": "max",
            "all": "min",
        }
        match op:
            case reductions.Position(name=name):
                return selection.extreme_position(self, x, axes, combinations[name[3:]])
            case reductions.Extreme(name=name) | reductions.Quantifier(name=name):
                return self.reduce(x, axes, combinations[name])
        assert isinstance(op, reductions.Sum)
        wide = x if x.dtype == dtype else Term(x.shape, formula(dtype, "{0}", x.expression))
        return self.reduce(wide, axes, "sum")

    def _scanned(self, op: reductions.Cumsum, x: Term) -> Term:
        if not x.shape:
            return x
        axis, rank = op.axis % len(x.shape), len(x.shape)
        ranges = layout.along(x.shape, axis, span(x.shape[axis])[:: -1 if op.reverse else 1])

        def last(view: View) -> View:
            return view.slice(ranges).permute([*range(axis), *range(axis + 1, rank), axis])

        out = self.allocate(x.shape, x.dtype)
        source = x.moved(last)
        self.kernels.append(Scan(source.shape, [Store(*out.moved(last).place, source.expression)]))
        return out


def _can_reshape(view: View, shape: Sizes) -> bool:
    try:
        view.reshape(shape)
    except NeedsCopy:
        return False
    return True


def _counted(op: Count, shape: Sizes) -> Term:
    start = literal(op.start, "i64")
    if not shape:
        return Term(shape, start)
    return Term(
        shape, formula("i64", f"{{0}} + {{1}} * {integer(op.step)}", start, coordinate(shape, 0))
    )


def _constant(value: Concrete, literals: bool) -> Term:
    array: np.ndarray[Any, Any] = np.asarray(value.device.to_host(value.array), order="C")
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    if literals and array.size and (bits == bits[0]).all():
        return Term(value.shape, literal(array.flat[0].item(), str(value.dtype)))
    return stored(Buffer(array.size, str(value.dtype), array), View.dense(value.shape))


def _multiplied(order: Sequence[Node]) -> set[Node]:
    """The nodes that a product will need in memory anyway."""
    found: set[Node] = set()
    for node in reversed(order):
        moves = isinstance(node.op, layout.Reshape | layout.Permute)
        if isinstance(node.op, _PRODUCTS) or (moves and node in found):
            found.update(node.inputs)
    return found


def _too_large(term: Term) -> bool:
    return len(parts([term.expression])) > LARGEST_EXPRESSION // 2


def _costly(term: Term) -> bool:
    """Whether computing it for each of its users would cost more than storing it."""
    ops = [part for part in parts([term.expression]) if part.args]
    large = [view for view in term.loads() if view.distinct == term.count]
    return len(ops) > _REPEATED_OPS or len(large) > 1 or any(op.costly for op in ops)

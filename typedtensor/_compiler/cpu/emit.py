"""The C of a loop nest, specialised to its sizes and strides.

Only numbers and this package's own templates reach the source. Buffers are arguments, so layers
that are alike share one function. So are the variables of sizes that vary.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from ..._shapes.dtypes import BOOL, FLOATS
from ..._shapes.varying import divided, typical, varies
from ..ir.elementwise import COMBINATIONS, spelled
from ..ir.expressions import Expression, integer, parts
from ..ir.kernels import Check, Map, Nest, Reduce, Scan, Scatter
from ..ir.views import Buffer, View
from ..passes.builder import neutral

_SHARED_FROM: Final = 1 << 18
"""The least work, in operations on elements, that is worth sharing among threads."""

_ENOUGH_TASKS: Final = 32
_STRIP: Final = 256
_VARIABLE: Final = re.compile(r"\bn(\d+)\b")
_SIMD: Final = '_Pragma("omp simd")'


class Code(NamedTuple):
    """The body of a kernel function, its arguments (buffer and offset), and its count of tasks.

    If it has `variables`, a last argument points to their values.
    """

    body: str
    arguments: list[tuple[Buffer, int]]
    tasks: int
    variables: tuple[int, ...] = ()
    shared: int = 1
    """Zero if the tasks are too little work to share among threads."""


class Loop(NamedTuple):
    size: int
    axis: int
    """The axis whose stride it steps by: the innermost of those that it covers."""

    @property
    def name(self) -> str:
        return f"i{self.axis}"

    @property
    def header(self) -> str:
        return f"for (i64 {self.name} = 0; {self.name} < {self.size}; {self.name}++)"


def emit(nest: Nest) -> Code:
    writer = Writer(nest)
    match nest:
        case Map():
            lines = writer.map()
        case Reduce():
            lines = writer.reduce(nest)
        case Scatter():
            lines = writer.scatter(nest)
        case Check():
            lines = writer.check(nest)
        case _:
            assert isinstance(nest, Scan)
            lines = writer.scan()
    pointers = [
        f"{buffer.dtype} *p{i} = ({buffer.dtype} *)args[{i}];"
        for i, buffer in enumerate(writer.bases)
    ]
    body, variables = renumbered("\n".join([*writer.fixed, *lines, "return 0;"]))
    table = f"((const i64 *)args[{len(pointers)}])"
    sizes = [f"const i64 n{i} = {table}[{i}];" for i in range(len(variables))]
    shared = writer.work // _SHARED_FROM if varies(writer.work) else 1
    text = "\n".join([*pointers, *sizes, body])
    return Code(text, list(writer.bases.items()), writer.tasks, variables, shared)


def renumbered(text: str) -> tuple[str, tuple[int, ...]]:
    """`text` with its sizes' variables counted from `n0`, and the numbers that they had."""
    found: dict[int, int] = {}
    text = _VARIABLE.sub(lambda name: f"n{found.setdefault(int(name[1]), len(found))}", text)
    return text, tuple(found)


def _block(headers: Sequence[str], body: Sequence[str]) -> list[str]:
    return [*headers, "{", *(f"  {line}" for line in body), "}"]


class Writer:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.parts = nest.expressions()
        self.views = [store.view for store in nest.stores] + [x.view for x in self.parts if x.view]
        self.loops: list[Loop] = []
        self.bases: dict[Buffer, int] = {}
        self.names: dict[Expression, str] = {}
        self.fixed: list[str] = []  # what no loop changes
        self.tasks = 1
        effort = sum(8 if part.costly else 1 for part in self.parts) + len(nest.stores)
        self.work = math.prod(nest.shape) * effort
        self.shared = varies(self.work) or self.work >= _SHARED_FROM

    def add_loops(self, axes: Sequence[int]) -> list[Loop]:
        """Loops over these axes, outermost first. Neighbours that every view joins are one."""
        loops: list[Loop] = []
        for axis in axes:
            size = self.nest.shape[axis]
            if size == 1:
                continue
            if loops and all(
                v.strides[loops[-1].axis] == size * v.strides[axis] for v in self.views
            ):
                size *= loops.pop().size
            loops.append(Loop(size, axis))
        self.loops += loops
        return loops

    def outer(self, loops: Sequence[Loop], body: Sequence[str]) -> list[str]:
        """`body` inside the loops, of which the first few are counted as tasks."""
        count = 0
        while self.shared and count < len(loops) and typical(self.tasks) < _ENOUGH_TASKS:
            self.tasks *= loops[count].size
            count += 1
        inner = _block([loop.header for loop in loops[count:]], body)
        if not count:
            return inner
        indices = []
        for at, loop in enumerate(loops[:count], 1):
            step = math.prod(later.size for later in loops[at:count])
            indices.append(f"const i64 {loop.name} = (__UINT64_TYPE__)task / {step} % {loop.size};")
        if count == 1:
            indices = [f"const i64 {loops[0].name} = task;"]
        return _block(["for (i64 task = begin; task < end; task++)"], [*indices, *inner])

    def strips(self, loop: Loop, length: int) -> tuple[Loop, list[str], str]:
        """`loop` in strips: the loop over them, a strip's bounds, and the header within one."""
        strips = Loop(-(-loop.size // length), len(self.nest.shape))
        stop = f"start + {length}"
        if divided(loop.size, length) is None:
            stop = f"{stop} < {loop.size} ? {stop} : {loop.size}"
        bounds = [f"const i64 start = {strips.name} * {length}, count = ({stop}) - start;"]
        return strips, bounds, f"{_SIMD} for (i64 j = 0; j < count; j++)"

    def place(self, view: View, base: int = 0) -> str:
        steps = [f"{x.name} * {view.strides[x.axis]}" for x in self.loops if view.strides[x.axis]]
        return " + ".join([*steps, str(view.offset - base)])

    def element(self, buffer: Buffer, view: View, *shift: str) -> str:
        base = self.bases.setdefault(buffer, view.offset)
        return f"p{list(self.bases).index(buffer)}[{' + '.join([self.place(view, base), *shift])}]"

    def compute(self) -> list[str]:
        """The statements that name every subexpression. Equal ones share a name."""
        lines: list[str] = []
        known: dict[str, str] = {}
        varying: set[Expression] = set()
        for part in self.parts:
            args = [self.names[arg] for arg in part.args]
            if part.view is None:
                text = spelled(part.code, part.dtype, *args)
            elif part.buffer is None:
                text = self.place(part.view)
            else:
                text = self.element(part.buffer, part.view, *args)
            # As wide as a float, a truth value stays a vector mask instead of being packed.
            kind = "i32" if part.dtype == BOOL else part.dtype
            if (part.view and any(part.view.strides)) or not varying.isdisjoint(part.args):
                varying.add(part)
            if (key := f"{kind} {text}") not in known:
                known[key] = f"v{len(known)}"
                (lines if part in varying else self.fixed).append(
                    f"const {kind} {known[key]} = {text};"
                )
            self.names[part] = known[key]
        return lines

    def stores(self) -> tuple[list[Loop], list[str]]:
        """A map's loops, and what it does for one element."""
        loops = self.add_loops(self.nest.stores[0].view.order)
        body = self.compute()
        for buffer, view, value in self.nest.stores:
            body.append(f"{self.element(buffer, view)} = {self.names[value]};")
        return loops, body

    def reduction_loops(self, nest: Reduce) -> tuple[list[Loop], list[Loop]]:
        """The loops over the results, and those over what goes into one."""
        kept = self.add_loops([axis for axis in nest.order if axis not in nest.axes])
        return kept, self.add_loops([axis for axis in nest.order if axis in nest.axes])

    def map(self) -> list[str]:
        loops, body = self.stores()
        if not loops:
            return body
        *outer, last = loops
        if (
            self.shared
            and typical(math.prod(loop.size for loop in outer)) < _ENOUGH_TASKS
            and (varies(last.size) or last.size > 4 * _STRIP)
        ):
            strips, bounds, header = self.strips(last, 4 * _STRIP)
            inner = _block([header], [f"const i64 {last.name} = start + j;", *body])
            return self.outer([*outer, strips], [*bounds, *inner])
        return self.outer(outer, _block([f"{_SIMD} {last.header}"], body))

    def reduce(self, nest: Reduce) -> list[str]:
        (buffer, view, value), combination = nest.stores[0], nest.combination
        kept, reduced = self.reduction_loops(nest)
        body, element, out = self.compute(), self.names[value], self.element(buffer, view)
        kind = nest.accumulator()
        start, headers = neutral(combination, kind).code, [loop.header for loop in reduced]

        if nest.order[-1] not in nest.axes:  # A strip of results grows side by side.
            strips, bounds, header = self.strips(
                kept[-1], _STRIP if varies(kept[-1].size) else min(_STRIP, kept[-1].size)
            )
            here = f"const i64 {kept[-1].name} = start + j;"
            step = f"total[j] = {spelled(COMBINATIONS[combination], kind, 'total[j]', element)};"
            lines = [*bounds, f"{kind} total[{_STRIP}];", f"{header} total[j] = {start};"]
            lines += _block([*headers, header], [here, *body, step])
            return self.outer(
                [*kept[:-1], strips], lines + _block([header], [here, f"{out} = total[j];"])
            )

        clauses, result = "reduction(+:total)", "total"
        steps = [f"total += {element};"]
        if combination != "sum":
            clauses = f"reduction({combination}:total)"
            beats = ">" if combination == "max" else "<"
            steps = [f"total = {element} {beats} total ? {element} : total;"]
            if kind in FLOATS:
                clauses, result = f"{clauses} reduction(|:nan)", "nan ? NAN : total"
                steps.append(f"nan |= {element} != {element};")
        headers[-1] = f'_Pragma("omp simd {clauses}") {headers[-1]}'
        lines = [f"{kind} total = {start};", "i32 nan = 0;", *_block(headers, body + steps)]
        return self.outer(kept, [*lines, f"{out} = {result};"])

    def scan(self) -> list[str]:
        (buffer, view, value), rank = self.nest.stores[0], len(self.nest.shape)
        outer, inner = self.add_loops(range(rank - 1)), self.add_loops([rank - 1])
        body = [*self.compute(), f"{self.element(buffer, view)} = total += {self.names[value]};"]
        start = f"{'f64' if value.dtype in FLOATS else 'i64'} total = 0;"
        return self.outer(outer, [start, *_block([loop.header for loop in inner], body)])

    def scatter(self, nest: Scatter) -> list[str]:
        (buffer, view, value), rank = nest.stores[0], len(nest.shape)
        first = self.add_loops([0] if nest.first_axis_apart else [])
        rest = self.add_loops(range(nest.first_axis_apart, rank))
        body = self.compute()
        place = self.element(buffer, view, self.names[nest.shift])
        body.append(f"{place} {'+=' if nest.adds else '='} {self.names[value]};")
        headers = [loop.header for loop in rest]
        last = rest[-1].axis if rest else None
        shifts = [part.view for part in parts([nest.shift]) if part.view]
        if last is not None and view.strides[last] and not any(x.strides[last] for x in shifts):
            headers[-1] = f"{_SIMD} {headers[-1]}"
        return self.outer(first, _block(headers, body))

    def check(self, nest: Check) -> list[str]:
        (buffer, view, value), size = nest.stores[0], nest.op.size
        loops = self.add_loops(range(len(nest.shape)))
        body, index = self.compute(), self.names[value]
        culprit = self.element(nest.culprit, View.dense(()).broadcast(nest.shape))
        body += [
            f"if ({index} < {integer(-size if nest.op.wrap else 0)} || {index} >= {integer(size)})",
            f"  return {culprit} = {index}, 1;",
            f"{self.element(buffer, view)} = {index} < 0 ? {index} + {integer(size)} : {index};",
        ]
        return _block([loop.header for loop in loops], body)

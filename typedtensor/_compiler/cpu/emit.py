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
    numbers: tuple[int, ...] = ()
    """What one more argument points to, if the body is shared with kernels of other sizes."""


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


def emit(nest: Nest, lead: int = 0) -> Code:
    """With `lead`, its tasks are the rows that so many first axes make."""
    writer = Writer(nest, lead)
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
    def __init__(self, nest: Nest, lead: int = 0) -> None:
        self.nest, self.lead = nest, lead
        self.parts = nest.expressions()
        self.views = [store.view for store in nest.stores] + [x.view for x in self.parts if x.view]
        self.loops: list[Loop] = []
        self.bases: dict[Buffer, int] = {}
        self.names: dict[Expression, str] = {}
        self.fixed: list[str] = []  # what no loop changes
        self.steady: list[str] = []  # what the innermost loop does not change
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
            alike = bool(loops) and (loops[-1].axis < self.lead) == (axis < self.lead)
            if alike and all(
                v.strides[loops[-1].axis] == size * v.strides[axis] for v in self.views
            ):
                size *= loops.pop().size
            loops.append(Loop(size, axis))
        self.loops += loops
        return loops

    def outer(self, loops: Sequence[Loop], body: Sequence[str]) -> list[str]:
        """`body` inside the loops, of which the first few are counted as tasks."""
        count = sum(loop.axis < self.lead for loop in loops)
        self.tasks = math.prod(loop.size for loop in loops[:count])
        while (
            self.shared
            and not self.lead
            and count < len(loops)
            and typical(self.tasks) < _ENOUGH_TASKS
        ):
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
        header = "for (i64 task = begin; task < end; task++)"
        if self.lead and len(self.loops) == 1:
            header = f"{_SIMD} {header}"
        return _block([header], [*indices, *inner])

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

    def compute(self, inner: Loop | None = None) -> list[str]:
        """The statements that name every subexpression. Equal ones share a name.

        Those that an `inner` loop does not change go to `steady`. The C compiler would not dare to
        move the load of an index out of the loop, and would then move elements one by one.
        """
        lines: list[str] = []
        known: dict[str, str] = {}
        varying: set[Expression] = set()
        inside: set[Expression] = set()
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
                moves = inner is None or (part.view and part.view.strides[inner.axis])
                if moves or not inside.isdisjoint(part.args):
                    inside.add(part)
            if (key := f"{kind} {text}") not in known:
                known[key] = f"v{len(known)}"
                place = lines if part in inside else self.steady if part in varying else self.fixed
                place.append(f"const {kind} {known[key]} = {text};")
            self.names[part] = known[key]
        return lines

    def stores(self, hoists: bool = False) -> tuple[list[Loop], list[str]]:
        """A map's loops, and what it does for one element."""
        loops = self.add_loops(self.nest.stores[0].view.order)
        body = self.compute(loops[-1] if hoists and loops and loops[-1].axis >= self.lead else None)
        for buffer, view, value in self.nest.stores:
            body.append(f"{self.element(buffer, view)} = {self.names[value]};")
        return loops, body

    def reduction_loops(self, nest: Reduce) -> tuple[list[Loop], list[Loop]]:
        """The loops over the results, and those over what goes into one."""
        others = [axis for axis in nest.order if axis >= self.lead and axis not in nest.axes]
        kept = self.add_loops([*range(self.lead), *others])
        return kept, self.add_loops([axis for axis in nest.order if axis in nest.axes])

    def map(self) -> list[str]:
        loops, body = self.stores(hoists=True)
        if not loops:
            return body
        if loops[-1].axis < self.lead:
            return self.outer(loops, body)
        *outer, last = loops
        if (
            self.shared
            and not self.lead
            and typical(math.prod(loop.size for loop in outer)) < _ENOUGH_TASKS
            and (varies(last.size) or last.size > 4 * _STRIP)
        ):
            strips, bounds, header = self.strips(last, 4 * _STRIP)
            inner = _block([header], [f"const i64 {last.name} = start + j;", *body])
            return self.outer([*outer, strips], [*bounds, *self.steady, *inner])
        return self.outer(outer, [*self.steady, *_block([f"{_SIMD} {last.header}"], body)])

    def reduce(self, nest: Reduce) -> list[str]:
        combination, kind = nest.combination, nest.accumulator()
        kept, reduced = self.reduction_loops(nest)
        side_by_side = nest.order[-1] not in nest.axes
        body = self.compute(kept[-1] if side_by_side else reduced[-1])
        sums = [
            (f"total{at}", self.names[value], self.element(buffer, view))
            for at, (buffer, view, value) in enumerate(nest.stores)
        ]
        start, headers = neutral(combination, kind).code, [loop.header for loop in reduced]

        if side_by_side:  # A strip of results grows at once.
            length = _STRIP if varies(kept[-1].size) else min(_STRIP, kept[-1].size)
            strips, lines, header = self.strips(kept[-1], length)
            here, code = f"const i64 {kept[-1].name} = start + j;", COMBINATIONS[combination]
            lines += [f"{kind} {total}[{_STRIP}];" for total, _, _ in sums]
            lines += _block([header], [f"{total}[j] = {start};" for total, _, _ in sums])
            body += [f"{x}[j] = {spelled(code, kind, f'{x}[j]', value)};" for x, value, _ in sums]
            lines += _block(headers, [*self.steady, *_block([header], [here, *body])])
            lines += _block([header], [here, *(f"{out} = {total}[j];" for total, _, out in sums)])
            return self.outer([*kept[:-1], strips], lines)

        clauses, result = f"reduction(+:{', '.join(total for total, _, _ in sums)})", "{}"
        steps = [f"{total} += {value};" for total, value, _ in sums]
        if combination != "sum":
            ((total, value, _),) = sums
            clauses = f"reduction({combination}:{total})"
            beats = ">" if combination == "max" else "<"
            steps = [f"{total} = {value} {beats} {total} ? {value} : {total};"]
            if kind in FLOATS:
                clauses, result = f"{clauses} reduction(|:nan)", "nan ? NAN : {}"
                steps.append(f"nan |= {value} != {value};")
        inner = _block([f'_Pragma("omp simd {clauses}") {headers.pop()}'], body + steps)
        lines = [*(f"{kind} {total} = {start};" for total, _, _ in sums), "i32 nan = 0;"]
        lines += _block(headers, [*self.steady, *inner])
        return self.outer(kept, lines + [f"{out} = {result.format(x)};" for x, _, out in sums])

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
        body = self.compute(rest[-1] if rest else None)
        place = self.element(buffer, view, self.names[nest.shift])
        body.append(f"{place} {'+=' if nest.adds else '='} {self.names[value]};")
        headers = [loop.header for loop in rest]
        last = rest[-1].axis if rest else None
        shifts = [part.view for part in parts([nest.shift]) if part.view]
        if last is not None and view.strides[last] and not any(x.strides[last] for x in shifts):
            headers[-1] = f"{_SIMD} {headers[-1]}"
        return self.outer(first, _block(headers[:-1], [*self.steady, *_block(headers[-1:], body)]))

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

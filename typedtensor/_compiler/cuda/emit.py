"""The CUDA of a loop nest: the host's statements for one element, with a thread for each task.

No kernel has a barrier or shared memory, so its threads may run in any order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from ..._shapes.dtypes import FLOATS
from ..._shapes.varying import varies
from ..cpu.emit import Code, Loop, Writer, renumbered
from ..cpu.toolchain import kernel_source
from ..ir.elementwise import COMBINATIONS, spelled
from ..ir.expressions import integer
from ..ir.kernels import Check, Map, Nest, Reduce, Scan, Scatter
from ..ir.views import View
from ..passes.builder import neutral
from .kernels import Partial

OPTIONS: Final = ("--std=c++17", "--fmad=false")
"""Without contraction an expression rounds alike in each kernel that computes it."""

BLOCK: Final = 256
_ATOMIC: Final = ("f32", "f64", "i32", "i64")


def source(codes: Sequence[str]) -> str:
    """A module with the kernels `k0`, `k1` and so on."""
    prelude = (Path(__file__).parent / "prelude.h").read_text()
    kernels = [f'extern "C" __global__ void k{i}{code}' for i, code in enumerate(codes)]
    # CUDA has the C library's functions under their own names.
    return "\n".join([prelude, kernel_source([]), *kernels]).replace("__builtin_", "")


def emit(nest: Nest) -> list[Code]:
    """The kernels to launch in turn. Each body starts with its list of parameters."""
    writer = _Writer(nest)
    match nest:
        case Map():
            return [writer.finish(writer.map())]
        case Reduce():
            return [writer.finish(writer.reduce(nest))]
        case Scatter():
            return [writer.finish(writer.scatter(nest))]
        case Check():
            reporter = _Writer(nest)
            return [writer.finish(writer.check(nest)), reporter.finish(reporter.report(nest))]
    assert isinstance(nest, Scan)
    return [writer.finish(writer.scan())]


def _size(loops: Sequence[Loop]) -> int:
    return math.prod(loop.size for loop in loops)


def _counter(count: int) -> str:
    """Division is several times faster in 32 bits."""
    return "u32" if not varies(count) and count < 2**31 else "u64"


def _indices(loops: Sequence[Loop], number: str) -> list[str]:
    """The loops' indices at iteration `number`."""
    return [
        f"const i64 {loop.name} = {number} / {_size(loops[at:])} % {loop.size};"
        for at, loop in enumerate(loops, 1)
    ]


def _each(loops: Sequence[Loop], body: Sequence[str], start: str = "0", step: int = 1) -> list[str]:
    count = _size(loops)
    header = f"for ({_counter(count)} at = {start}; at < {count}; at += {step:d}) {{"
    return [header, *(f"  {line}" for line in [*_indices(loops, "at"), *body]), "}"]


class _Writer(Writer):
    def finish(self, lines: Sequence[str]) -> Code:
        kind = _counter(self.tasks)
        body = [
            f"const {kind} task = ({kind})blockIdx.x * {BLOCK} + threadIdx.x;",
            f"if (task >= {self.tasks}) return;",
            *self.fixed,
            *lines,
        ]
        text, variables = renumbered("\n".join(f"  {line}" for line in body))
        parameters = [f"{buffer.dtype} *p{i}" for i, buffer in enumerate(self.bases)]
        parameters += [f"i64 n{i}" for i in range(len(variables))]
        text = f"({', '.join(parameters)}) {{\n{text}\n}}"
        return Code(text, list(self.bases.items()), self.tasks, variables)

    def outer(self, loops: Sequence[Loop], body: Sequence[str]) -> list[str]:
        self.tasks = _size(loops)
        return [*_indices(loops, "task"), *body]

    def map(self) -> list[str]:
        return self.outer(*self.stores())

    def reduce(self, nest: Reduce) -> list[str]:
        (buffer, view, value), combination = nest.stores[0], nest.combination
        kept, reduced = self.reduction_loops(nest)
        lanes, stride = (nest.lanes, nest.lane_stride) if isinstance(nest, Partial) else (1, 0)
        lane = Loop(lanes, len(nest.shape))
        kind = nest.accumulator(lanes)
        body = self.compute()
        body.append(
            f"total = {spelled(COMBINATIONS[combination], kind, 'total', self.names[value])};"
        )
        lines = [
            f"{kind} total = {neutral(combination, kind).code};",
            *_each(reduced, body, lane.name, lanes),
            f"{self.element(buffer, view, f'{lane.name} * {stride}')} = total;",
        ]
        return self.outer([*kept, lane] if stride == 1 else [lane, *kept], lines)

    def scatter(self, nest: Scatter) -> list[str]:
        buffer, view, value = nest.stores[0]
        loops = self.add_loops(range(len(nest.shape)))
        body = self.compute()
        place, share = self.element(buffer, view, self.names[nest.shift]), self.names[value]
        if not nest.adds:
            return self.outer(loops, [*body, f"{place} = {share};"])
        if buffer.dtype in _ATOMIC:
            return self.outer(loops, [*body, f"add_{buffer.dtype}(&{place}, {share});"])
        assert buffer.dtype not in FLOATS
        return _each(loops, [*body, f"{place} += {share};"])

    def _status(self, nest: Check, word: int) -> str:
        """A check's two words: the position of the first bad index, or -1, and that index."""
        return self.element(nest.culprit, View.dense(()).broadcast(nest.shape), str(word))

    def check(self, nest: Check) -> list[str]:
        """A bad index is stored as 0, so that the kernels after this one stay within bounds."""
        (buffer, view, value), size = nest.stores[0], nest.op.size
        loops = self.add_loops(range(len(nest.shape)))
        body, index = self.compute(), self.names[value]
        lowest, wrapped = -size if nest.op.wrap else 0, f"{index} + ({index} < 0) * {integer(size)}"
        body += [
            f"const bool bad = {index} < {integer(lowest)} || {index} >= {integer(size)};",
            f"if (bad) atomicMin((u64 *)&{self._status(nest, 0)}, (u64)task);",
            f"{self.element(buffer, view)} = bad ? 0 : {wrapped};",
        ]
        return self.outer(loops, body)

    def report(self, nest: Check) -> list[str]:
        """Keeps the bad index, since its buffer may be reused before the host looks."""
        loops = self.add_loops(range(len(nest.shape)))
        return [
            f"const i64 first = {self._status(nest, 0)};",
            "if (first < 0) return;",
            *_indices(loops, "first"),
            *self.compute(),
            f"{self._status(nest, 1)} = {self.names[nest.stores[0].value]};",
        ]

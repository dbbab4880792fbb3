"""A program as native code on the host."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any, Final, NamedTuple

import numpy as np

from ..._devices.device import CPU, Array
from ..._devices.dtypes import TO_NUMPY
from ..._ops.base import Concrete, from_host
from ..._ops.tuples import unpack
from ..._shapes.gathering import out_of_range
from ..._shapes.varying import Table, now, typical
from ..executable import Executable, with_shares
from ..ir.expressions import Term, stored
from ..ir.kernels import Check, Definition, Kernel, Nest, Rows
from ..ir.loops import Repeat, flattened, needs_python
from ..ir.views import Buffer, View
from ..passes import memory
from ..passes.narrowing import with_narrow_operands
from ..passes.panels import with_panels
from ..program import Program
from ..workspace import Workspace
from . import toolchain
from .emit import Code, emit
from .routines import call_for
from .sharing import shared_by_all, shared_where_many
from .words import Words

_RUN: Final = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_POINTER_AT: Final = ctypes.c_size_t.from_address
_DATA_FIELD: Final = object.__basicsize__
_ROWS_SHARED_FROM: Final = 1 << 16  # elements


def _address(array: Array) -> int:
    """`PyArray_DATA`: NumPy's ABI puts the pointer first. `array.ctypes` is much slower."""
    assert isinstance(array, np.ndarray)
    return _POINTER_AT(id(array) + _DATA_FIELD).value


def _for_routines(kernels: list[Kernel]) -> list[Kernel]:
    return with_panels(with_narrow_operands(kernels))


def _codes(kernels: Sequence[Kernel], general: bool) -> dict[Nest, Code]:
    codes = {kernel: emit(kernel) for kernel in kernels if isinstance(kernel, Nest)}
    for rows in (kernel for kernel in kernels if isinstance(kernel, Rows)):
        codes |= {nest: emit(nest, rows.lead(nest) or 0) for nest in rows.members}
    own = list(codes.values())
    return dict(
        zip(codes, map(shared_by_all, own) if general else shared_where_many(own), strict=True)
    )


class _Step(NamedTuple):
    kernel: Kernel
    words: list[int]
    """Its part of a program, as runtime.c reads it. What needs Python has none."""
    uses_blas: bool = False
    body: Sequence[_Step] = ()


class Native(Executable):
    """Every buffer is an offset into a slot: an input, an output, a loop's window, a constant or a
    temporary. One more slot holds the address of the slots themselves, for loops to move theirs."""

    def __init__(self, program: Program, workspace: Workspace, general: bool = False) -> None:
        """If `general`, no size is written into the C, so that other sizes need no more."""
        kernels, self._homes = program.scheduled(_for_routines, fuse=True)
        self._workspace, self._variables = workspace, program.variables
        self._output_specs = [(node.shape, TO_NUMPY[node.dtype]) for node in program.outputs]
        self._output_sizes = Table(n for node in program.outputs for n in node.shape)
        self._first_output = len(program.inputs)
        self._table_slot = len(program.inputs) + len(program.outputs)
        self._external = self._table_slot + 1
        self._kernels = list(dict.fromkeys(flattened(kernels)))
        self._first_window: dict[Repeat, int] = {}
        for loop in (kernel for kernel in self._kernels if isinstance(kernel, Repeat)):
            self._first_window[loop] = self._external
            self._homes |= {x: (self._external + at, 0) for x, at in loop.bound.items()}
            self._external += len(loop.windows)
        self._layout = memory.Layout(list(flattened(kernels)), self._homes)
        self._homes |= {x: (at, 0) for at, x in enumerate(self._layout.buffers, self._external)}
        self._words_slot = self._external + len(self._layout.buffers)
        self._constants: list[Array] = []
        self._words = Words()
        self._steps = self._link(kernels, general)
        self._stages = self._staged(self._steps, self._words)
        owned = [self._words.finish(), *self._constants]
        self._slots = (ctypes.c_void_p * (self._words_slot + len(owned)))()
        self._slots[self._words_slot :] = list(map(_address, owned))
        self._slots[self._table_slot] = ctypes.addressof(self._slots)
        self._block_address: int | None = None
        self._size_outputs()

    def _home(self, buffer: Buffer, element: int) -> tuple[int, int]:
        if buffer not in self._homes:
            self._constants.append(buffer.contents)
            self._homes[buffer] = self._words_slot + len(self._constants), 0
        slot, offset = self._homes[buffer]
        return slot, offset + element * buffer.itemsize

    def _numbers(self, numbers: Iterable[int]) -> tuple[int, int]:
        """The home of some integers, which follow the sizes."""
        return self._words_slot, self._words.add(numbers)

    def _link(self, kernels: Sequence[Kernel], general: bool) -> list[_Step]:
        codes = _codes(self._kernels, general)
        calls = {kernel: call for kernel in self._kernels if (call := call_for(kernel))}
        routines = [routine for call in calls.values() for routine in call.routines]
        runtime, functions = toolchain.build([*routines, *(code.body for code in codes.values())])
        self._functions = functions  # Their code stays loaded while they are held.
        self._run = _RUN(toolchain.address(runtime, "tt_run"))
        self._threads = toolchain.thread_count()

        def words(
            function: int, tasks: int, shared: int, homes: list[tuple[int, int]]
        ) -> list[int]:
            return [function, tasks, shared, len(homes), *(n for home in homes for n in home)]

        def step(kernel: Kernel) -> _Step:
            if call := calls.get(kernel):
                routine, *used = (functions[x] for x in call.routines)
                homes = [self._numbers([*used, *call.numbers])]
                homes += [self._home(*x) for x in call.arguments]
                return _Step(kernel, words(routine, 1, 0, homes), call.uses_blas)
            if isinstance(kernel, Nest):
                code = codes[kernel]
                homes = self._arguments(code)
                return _Step(kernel, words(functions[code.body], code.tasks, code.shared, homes))
            if isinstance(kernel, Rows):
                members = [(codes[x], self._arguments(codes[x])) for x in kernel.members]
                largest = max((math.prod(x.shape) for x in kernel.members), key=typical)
                table = [n for code, homes in members for n in (functions[code.body], len(homes))]
                homes = [self._numbers([largest // kernel.count, len(members), *table])]
                homes += [home for _, theirs in members for home in theirs]
                shared = largest * len(members) // _ROWS_SHARED_FROM
                rows = toolchain.address(runtime, "tt_rows")
                return _Step(kernel, words(rows, kernel.count, shared, homes))
            for buffer in kernel.reads():
                self._home(buffer, 0)
            body = list(map(step, kernel.body)) if isinstance(kernel, Repeat) else []
            if not isinstance(kernel, Repeat) or needs_python(kernel):
                return _Step(kernel, [], body=body)
            call_loop = words(toolchain.address(runtime, "tt_loop"), 1, 0, self._loop(kernel, body))
            return _Step(kernel, call_loop, any(x.uses_blas for x in body))

        return list(map(step, kernels))

    def _arguments(self, code: Code) -> list[tuple[int, int]]:
        homes = [self._home(*place) for place in code.arguments]
        if code.variables:
            assert self._variables is not None
            homes.append(self._numbers(map(self._variables.numbered, code.variables)))
        return [*homes, self._numbers(code.numbers)] if code.numbers else homes

    def _loop(self, loop: Repeat, body: Sequence[_Step]) -> list[tuple[int, int]]:
        """The arguments of `tt_loop`. The plan around it keeps BLAS to one thread."""
        strides = [x.stride * x.buffer.itemsize for x in loop.windows]
        return [
            self._numbers([*loop.op.schedule, self._first_window[loop], len(strides), *strides]),
            self._numbers([len(body), False, *(word for step in body for word in step.words)]),
            (self._table_slot, 0),
            self._home(loop.stopped, 0),
            *(self._home(x.buffer, x.offset) for x in loop.windows),
        ]

    def _staged(self, steps: Sequence[_Step], words: Words) -> list[Callable[[], None]]:
        return [
            self._stage(part, words)
            for native, group in groupby(steps, lambda step: bool(step.words))
            for part in ([list(group)] if native else [[step] for step in group])
        ]

    def _stage(self, steps: list[_Step], words: Words) -> Callable[[], None]:
        """What runs one step that needs Python, or several native ones in one call."""
        if isinstance(kernel := steps[0].kernel, Definition):
            return partial(self._define, kernel)
        if isinstance(kernel, Repeat) and not steps[0].words:
            return partial(self._repeat, kernel, self._staged(steps[0].body, words))
        header = [len(steps), any(step.uses_blas for step in steps)]
        start = words.add([*header, *(word for step in steps for word in step.words)])

        def run() -> None:
            if stopped := self._run(words.address + start, self._slots):
                raise self._failure(steps[stopped - 1].kernel) if stopped > 0 else MemoryError

        return run

    def _array(self, term: Term) -> Array:
        """A view of a term's elements, which is good until the run ends."""
        buffer, view = term.place[0], now(term.place[1])
        if 0 in view.shape:
            return np.empty(view.shape, TO_NUMPY[buffer.dtype])
        slot, offset = self._homes[buffer]
        size = buffer.itemsize
        block: Any = (ctypes.c_char * (now(buffer.count) * size)).from_address(
            (self._slots[slot] or 0) + offset
        )
        strides = [stride * size for stride in view.strides]
        bits: Any = np.ndarray(view.shape, f"u{size}", block, view.offset * size, strides)
        return bits.view(TO_NUMPY[buffer.dtype])

    def _define(self, kernel: Definition) -> None:
        # Copies, since a hook may keep what it is shown.
        inputs = [from_host(self._array(term).copy()) for term in kernel.inputs]
        op = kernel.op if self._variables is None else now(kernel.op)
        for term, result in zip(kernel.results, unpack(op(*inputs)), strict=True):
            assert isinstance(result, Concrete)
            self._array(term)[...] = result.array

    def _repeat(self, loop: Repeat, stages: Sequence[Callable[[], None]]) -> None:
        """`tt_loop`, for a body that needs Python."""
        homes = [self._home(x.buffer, now(x.offset)) for x in loop.windows]
        starts = [(self._slots[slot] or 0) + offset for slot, offset in homes]
        strides = [now(x.stride) * x.buffer.itemsize for x in loop.windows]
        moving = slice(first := self._first_window[loop], first + len(starts))
        for row in loop.steps():
            if loop.op.conditional and not ctypes.c_bool.from_address(starts[0]).value:
                break
            self._slots[moving] = [x + row * step for x, step in zip(starts, strides, strict=True)]
            for stage in stages:
                stage()

    def _failure(self, kernel: Kernel) -> Exception:
        while isinstance(kernel, Repeat):
            kernel = kernel.body[int(self._array(stored(kernel.stopped, View.dense(())))) - 1]
        assert isinstance(kernel, Check)
        index = int(self._array(stored(kernel.culprit, View.dense(()))))
        return out_of_range(kernel.op.what, index, now(kernel.op.size))

    def moved(self, index: int, array: Array) -> None:
        self._slots[index] = _address(array)

    def resized(self) -> None:
        self._words.refresh()
        self._size_outputs()
        if self._layout.refit():
            self._block_address = None

    def _size_outputs(self) -> None:
        sizes = iter(self._output_sizes())
        self._outputs = [(tuple(islice(sizes, len(x))), dtype) for x, dtype in self._output_specs]

    def _results(self) -> list[Array]:
        results = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        for slot, array in enumerate(results, self._first_output):
            self._slots[slot] = _address(array)
        return results

    def _temporaries(self) -> Array:
        """A block of the workspace, to which the temporaries' slots now point."""
        block = self._workspace.take(self._layout.size + memory.ALIGNMENT, CPU)
        if (address := _address(block)) != self._block_address:
            self._block_address, start = address, address + -address % memory.ALIGNMENT
            self._slots[self._external : self._words_slot] = [
                start + x for x in self._layout.offsets
            ]
        return block

    def run(self, arrays: list[Array]) -> list[Array]:
        results, block = self._results(), self._temporaries()
        try:
            for stage in self._stages:
                stage()
        finally:
            self._workspace.give_back(block, CPU)
        return results

    def explain(self, arrays: list[Array] | None) -> list[str]:
        defined = sum(isinstance(kernel, Definition) for kernel in self._kernels)
        heading = (
            f"{len(self._kernels) - defined} native kernels and {defined} ops by definition, with "
            f"{self._layout.size / 2**20:.2f} MiB of temporaries and {self._threads} thread(s)"
        )
        lines = [step.kernel.describe() for step in self._steps]
        if arrays is None:
            return [heading, *lines]
        return with_shares(heading, lines, self._time(arrays))

    def _time(self, arrays: list[Array], rounds: int = 7) -> list[float]:
        """Each step's least time, on copies of the inputs."""
        words = Words()
        stages = [self._stage([step], words) for step in self._steps]
        words.finish()
        best = [float("inf")] * len(stages)
        slots: Any = self._slots[: self._external]
        block = self._temporaries()
        try:
            for _ in range(rounds):
                copies = [array.copy() for array in arrays]
                self._slots[: len(copies)] = list(map(_address, copies))
                copies += self._results()
                for index, stage in enumerate(stages):
                    start = time.perf_counter()
                    stage()
                    best[index] = min(best[index], time.perf_counter() - start)
        finally:
            self._slots[: self._external] = slots
            self._workspace.give_back(block, CPU)
        return best

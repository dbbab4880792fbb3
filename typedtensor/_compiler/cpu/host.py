"""A program as native code on the host."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, Final, NamedTuple

import numpy as np

from ..._devices.device import Array
from ..._devices.dtypes import TO_NUMPY
from ..._ops.base import Concrete, from_host
from ..._ops.tuples import unpack
from ..._shapes.gathering import out_of_range
from ..executable import Executable, with_shares
from ..ir.expressions import Term
from ..ir.kernels import Check, Definition, Kernel, Nest
from ..ir.views import Buffer
from ..passes import memory
from ..passes.narrowing import with_narrow_operands
from ..program import Program
from . import toolchain
from .emit import emit
from .routines import call_for

_RUN: Final = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_POINTER_AT: Final = ctypes.c_size_t.from_address
_DATA_FIELD: Final = object.__basicsize__


def _address(array: Array) -> int:
    """`PyArray_DATA`: NumPy's ABI puts the pointer first. `array.ctypes` is much slower."""
    assert isinstance(array, np.ndarray)
    return _POINTER_AT(id(array) + _DATA_FIELD).value


class _Step(NamedTuple):
    kernel: Kernel
    words: list[int]
    """Its part of a program, as runtime.c reads it. A `Definition` has none."""
    uses_blas: bool = False


class Native(Executable):
    """Every buffer is an offset into a slot: an input, an output, a constant or the temporaries."""

    def __init__(self, program: Program) -> None:
        kernels, self._homes = program.scheduled(with_narrow_operands)
        self._outputs = [(node.shape, TO_NUMPY[node.dtype]) for node in program.outputs]
        self._first_output = len(program.inputs)
        self._owned: list[Array] = []
        self._external = len(program.inputs) + len(program.outputs)
        self._temporary_bytes = self._place_temporaries(kernels)
        self._steps = list(self._link(kernels))
        self._slots = (ctypes.c_void_p * (self._external + len(self._owned)))()
        self._slots[self._external :] = list(map(_address, self._owned))
        self._stages = [
            stage
            for native, steps in groupby(self._steps, lambda step: bool(step.words))
            for stage in (
                [self._stage(list(steps))] if native else [self._stage([s]) for s in steps]
            )
        ]

    def _own(self, array: Array) -> int:
        self._owned.append(array)
        return self._external + len(self._owned) - 1

    def _place_temporaries(self, kernels: Sequence[Kernel]) -> int:
        offsets, size = memory.place(kernels, self._homes)
        block = np.empty(size + memory.ALIGNMENT, np.uint8)
        slot = self._own(block[-_address(block) % memory.ALIGNMENT :])
        self._homes.update({buffer: (slot, offset) for buffer, offset in offsets.items()})
        return size

    def _home(self, buffer: Buffer, element: int) -> tuple[int, int]:
        if buffer not in self._homes:
            self._homes[buffer] = self._own(buffer.contents), 0
        slot, offset = self._homes[buffer]
        return slot, offset + element * buffer.itemsize

    def _link(self, kernels: Sequence[Kernel]) -> Iterator[_Step]:
        codes = {kernel: emit(kernel) for kernel in kernels if isinstance(kernel, Nest)}
        calls = {kernel: call for kernel in kernels if (call := call_for(kernel))}
        runtime, functions = toolchain.build(
            [*(call.routine for call in calls.values()), *(code.body for code in codes.values())]
        )
        self._run = _RUN(toolchain.address(runtime, "tt_run"))
        self._threads = toolchain.thread_count()
        descriptions: dict[bytes, int] = {}

        def words(
            function: int, tasks: int, shared: bool, homes: list[tuple[int, int]]
        ) -> list[int]:
            return [function, tasks, shared, len(homes), *(n for home in homes for n in home)]

        for kernel in kernels:
            if call := calls.get(kernel):
                if (key := call.description.tobytes()) not in descriptions:
                    descriptions[key] = self._own(call.description)
                homes = [(descriptions[key], 0), *(self._home(*place) for place in call.arguments)]
                yield _Step(kernel, words(functions[call.routine], 1, False, homes), call.uses_blas)
            elif isinstance(kernel, Nest):
                code = codes[kernel]
                homes = [self._home(*place) for place in code.arguments]
                yield _Step(kernel, words(functions[code.body], code.tasks, True, homes))
            else:
                for buffer in kernel.reads():
                    self._home(buffer, 0)
                yield _Step(kernel, [])

    def _stage(self, steps: list[_Step]) -> Callable[[list[Array]], None]:
        """What runs one step by its definition, or several native ones in one call."""
        if isinstance(kernel := steps[0].kernel, Definition):
            return lambda arrays: self._define(kernel, arrays)
        header = [len(steps), any(step.uses_blas for step in steps)]
        program = np.array([*header, *(word for step in steps for word in step.words)], np.int64)
        start = _address(program)

        def run(arrays: list[Array], keep_alive: object = program) -> None:
            if stopped := self._run(start, self._slots):
                raise (
                    self._failure(steps[stopped - 1].kernel, arrays) if stopped > 0 else MemoryError
                )

        return run

    def _elements(self, buffer: Buffer, arrays: list[Array]) -> Array:
        slot, offset = self._homes[buffer]
        block = arrays[slot] if slot < self._external else self._owned[slot - self._external]
        size = buffer.count * buffer.itemsize
        return block.reshape(-1).view(np.uint8)[offset : offset + size].view(TO_NUMPY[buffer.dtype])

    def _array(self, term: Term, arrays: list[Array]) -> Array:
        buffer, view = term.place
        elements = self._elements(buffer, arrays)
        if not term.count:
            return elements[:0].reshape(term.shape)
        strides = [stride * buffer.itemsize for stride in view.strides]
        bits = elements.view(f"u{buffer.itemsize}")
        strided: Any = np.ndarray(
            view.shape, bits.dtype, bits, view.offset * buffer.itemsize, strides
        )
        return strided.view(elements.dtype)

    def _define(self, kernel: Definition, arrays: list[Array]) -> None:
        # Copies, since a hook may keep what it is shown.
        inputs = [from_host(self._array(term, arrays).copy()) for term in kernel.inputs]
        for term, result in zip(kernel.results, unpack(kernel.op(*inputs)), strict=True):
            assert isinstance(result, Concrete)
            self._array(term, arrays)[...] = result.array

    def _failure(self, kernel: Kernel, arrays: list[Array]) -> Exception:
        assert isinstance(kernel, Check)
        index = int(self._elements(kernel.culprit, arrays)[0])
        return out_of_range(kernel.op.what, index, kernel.op.size)

    def moved(self, index: int, array: Array) -> None:
        self._slots[index] = _address(array)

    def _results(self) -> list[Array]:
        results = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        for slot, array in enumerate(results, self._first_output):
            self._slots[slot] = _address(array)
        return results

    def run(self, arrays: list[Array]) -> list[Array]:
        results = self._results()
        arrays = arrays + results
        for stage in self._stages:
            stage(arrays)
        return results

    def explain(self, arrays: list[Array] | None) -> list[str]:
        defined = sum(not step.words for step in self._steps)
        heading = (
            f"{len(self._steps) - defined} native kernels and {defined} ops by definition, with "
            f"{self._temporary_bytes / 2**20:.2f} MiB of temporaries and {self._threads} thread(s)"
        )
        lines = [step.kernel.describe() for step in self._steps]
        if arrays is None:
            return [heading, *lines]
        return with_shares(heading, lines, self._time(arrays))

    def _time(self, arrays: list[Array], rounds: int = 7) -> list[float]:
        """Each step's least time, on copies of the inputs."""
        stages = [self._stage([step]) for step in self._steps]
        best = [float("inf")] * len(stages)
        slots: Any = self._slots[:]
        try:
            for _ in range(rounds):
                copies = [array.copy() for array in arrays]
                self._slots[: len(copies)] = list(map(_address, copies))
                copies += self._results()
                for index, stage in enumerate(stages):
                    start = time.perf_counter()
                    stage(copies)
                    best[index] = min(best[index], time.perf_counter() - start)
        finally:
            self._slots[:] = slots
        return best

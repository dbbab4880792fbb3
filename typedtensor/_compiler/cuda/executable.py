"""A program on one card: kernels launched in order at first, and then replayed as CUDA graphs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Final

import cupy
import numpy as np

from ..._devices.cuda import Card
from ..._devices.device import Array
from ..._devices.dtypes import TO_NUMPY
from ..._ops.base import Concrete
from ..._ops.tuples import unpack
from ..._shapes.gathering import out_of_range
from ..._shapes.spec import Spec
from ..._shapes.varying import now
from ..cpu.toolchain import NoToolchain
from ..executable import Executable, with_shares
from ..ir.expressions import Term, stored
from ..ir.kernels import Check, Definition, Kernel, Nest
from ..ir.loops import Repeat, flattened
from ..ir.views import Buffer, View
from ..passes import memory
from ..program import Program
from ..workspace import Workspace
from . import cublas
from .emit import BLOCK, OPTIONS, emit, source
from .kernels import Gemm, adapt

_KERNELS_PER_MODULE: Final = 256


@dataclass
class _Stage:
    """Kernels that run without the host, or one that needs it."""

    kernels: list[Kernel]
    graph: cupy.cuda.Graph | None = None

    @property
    def checks(self) -> bool:
        return isinstance(self.kernels[-1], Check)

    @property
    def defined(self) -> bool:
        return _needs_host(self.kernels[0])


class OnCard(Executable):
    """A graph holds addresses. So the first `steady` inputs, the state, are used where they are,
    and the graphs are captured again after one has moved. The other inputs, which may be host
    arrays, are copied to places of their own, and the outputs from theirs. It holds sizes too,
    so it is captured only once they have stayed the same for two calls."""

    def __init__(self, program: Program, card: Card, steady: int, workspace: Workspace) -> None:
        self._card, self._steady, self._shared = card, steady, workspace
        self._variables = program.variables
        self._inputs = len(program.inputs)
        card.run(self._build, program)

    def _build(self, program: Program) -> None:
        outermost, self._homes = program.scheduled(adapt)
        kernels = list(dict.fromkeys(flattened(outermost)))
        self._staged = [*program.inputs[self._steady :], *program.outputs]
        # Of the state it holds only addresses: a reference would make a cell copy its array.
        self._slots: list[Array] = [None] * (self._steady + len(self._staged))
        self._addresses = [0] * len(self._slots)
        self._make_staging()
        self._checks = [kernel for kernel in kernels if isinstance(kernel, Check)]
        self._status = cupy.empty((len(self._checks), 2), np.int64)
        self._status.fill(-1)
        slot = self._own(self._status)
        self._homes |= {check.culprit: (slot, 16 * i) for i, check in enumerate(self._checks)}
        loops = [kernel for kernel in kernels if isinstance(kernel, Repeat)]
        self._homes |= {x: (0, 0) for loop in loops for x in loop.bound}  # Each step moves them.
        self._layout = memory.Layout(list(flattened(outermost)), self._homes)
        self._block = len(self._slots)
        self._slots.append(None)
        self._addresses.append(0)
        self._place_temporaries()
        for buffer in (buffer for kernel in kernels for buffer in kernel.reads()):
            if buffer.contents is not None and buffer not in self._homes:
                self._homes[buffer] = self._own(self._card.from_host(buffer.contents)), 0
        if any(isinstance(kernel, Gemm) for kernel in kernels):
            self._cublas = cublas.handle(self._card)
            self._workspace = cupy.empty(cublas.WORKSPACE_BYTES, np.uint8)
        self._codes = {kernel: emit(kernel) for kernel in kernels if isinstance(kernel, Nest)}
        self._functions = _functions([x.body for codes in self._codes.values() for x in codes])
        self._stages = [_Stage(part) for part in _parts(outermost)]
        self._settled = False

    def _make_staging(self) -> None:
        for slot, node in enumerate(self._staged, self._steady):
            self._slots[slot] = array = cupy.empty(now(node.shape), TO_NUMPY[node.dtype])
            self._addresses[slot] = array.data.ptr
        self._outputs = self._slots[self._inputs : self._steady + len(self._staged)]

    def _place_temporaries(self) -> None:
        places = zip(self._layout.buffers, self._layout.offsets, strict=True)
        self._homes |= {buffer: (self._block, offset) for buffer, offset in places}

    @contextmanager
    def _temporaries(self) -> Iterator[None]:
        self._slots[self._block] = block = self._shared.take(self._layout.size, self._card)
        self._relocate(self._block, block)
        try:
            yield
        finally:
            self._slots[self._block] = None
            self._shared.give_back(block, self._card)

    def _own(self, array: Array) -> int:
        self._slots.append(array)
        self._addresses.append(array.data.ptr)
        return len(self._slots) - 1

    def _address(self, buffer: Buffer, element: int) -> int:
        slot, offset = self._homes[buffer]
        return self._addresses[slot] + offset + now(element) * buffer.itemsize

    def _launch(self, kernel: Kernel, state: list[Array]) -> None:
        if isinstance(kernel, Definition):
            self._define(kernel, state)
        elif isinstance(kernel, Repeat):
            self._repeat(kernel, state)
        elif isinstance(kernel, Gemm):
            stream, workspace = cupy.cuda.get_current_stream().ptr, self._workspace.data.ptr
            self._cublas.multiply(
                kernel, lambda x: self._address(x.buffer, x.offset), stream, workspace
            )
        else:
            assert isinstance(kernel, Nest)
            values = () if self._variables is None else self._variables.values
            for code in self._codes[kernel]:
                pointers = [np.uint64(self._address(*place)) for place in code.arguments]
                sizes = [np.int64(values[number]) for number in code.variables]
                grid = (-(-now(code.tasks) // BLOCK),)
                self._functions[code.body](grid, (BLOCK,), (*pointers, *sizes))

    def _repeat(self, loop: Repeat, state: list[Array]) -> None:
        """Launches the body for each step. It waits for the card only to read a flag or a check."""
        go = stored(loop.windows[0].buffer, View.dense(()))
        for row in loop.steps():
            if loop.op.conditional and not self._array(go, state).get():
                break
            for inner, at in loop.bound.items():
                buffer, offset, stride = loop.windows[at]
                slot, start = self._homes[buffer]
                self._homes[inner] = slot, start + now(offset + row * stride) * buffer.itemsize
            for kernel in loop.body:
                self._launch(kernel, state)
                if isinstance(kernel, Check):
                    self._raise_bad_index()

    def _array(self, term: Term, state: list[Array]) -> Array:
        dtype, shape = TO_NUMPY[term.dtype], now(term.shape)
        if 0 in shape:
            return cupy.empty(shape, dtype)
        slot, offset = self._homes[term.place[0]]
        block = (state if slot < self._steady else self._slots)[slot].reshape(-1).view(np.uint8)
        return block[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    def _define(self, kernel: Definition, state: list[Array]) -> None:
        # Copies, since a hook may keep what it is shown.
        inputs = [
            Concrete(Spec(now(term.shape), term.dtype), self._array(term, state).copy(), self._card)
            for term in kernel.inputs
        ]
        for term, result in zip(kernel.results, unpack(now(kernel.op)(*inputs)), strict=True):
            assert isinstance(result, Concrete)
            self._array(term, state)[...] = result.array

    def _captured(self, kernels: Sequence[Kernel]) -> cupy.cuda.Graph:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for kernel in kernels:
                    self._launch(kernel, [])
            finally:
                graph = stream.end_capture()
        return graph

    def _raise_bad_index(self) -> None:
        """This waits for the card. The kernels that change the state are in later stages."""
        for check, (position, index) in zip(self._checks, self._status.get().tolist(), strict=True):
            if position >= 0:
                self._status.fill(-1)
                raise out_of_range(check.op.what, index, now(check.op.size))

    def moved(self, index: int, array: Array) -> None:
        if index < self._steady:
            self._relocate(index, array)

    def _relocate(self, slot: int, array: Array) -> None:
        if self._addresses[slot] != array.data.ptr:
            self._addresses[slot] = array.data.ptr
            self._drop_graphs()

    def _drop_graphs(self) -> None:
        self._settled = False
        for stage in self._stages:
            stage.graph = None

    def resized(self) -> None:
        self._drop_graphs()
        self._card.run(self._make_staging)
        if self._layout.refit():
            self._place_temporaries()

    def run(self, arrays: list[Array]) -> list[Array]:
        with self._temporaries():
            return self._card.run(self._run, arrays)

    def _stage_inputs(self, arrays: list[Array]) -> None:
        for place, array in zip(self._slots[self._steady :], arrays[self._steady :], strict=False):
            if isinstance(array, np.ndarray):
                place.set(array)
            else:
                place[...] = array

    def _run(self, arrays: list[Array]) -> list[Array]:
        self._stage_inputs(arrays)
        for stage in self._stages:
            if stage.graph is None and self._settled and not stage.defined:
                stage.graph = self._captured(stage.kernels)
            if stage.graph is not None:
                stage.graph.launch()
            else:
                for kernel in stage.kernels:
                    self._launch(kernel, arrays)
            if stage.checks:
                self._raise_bad_index()
        # State that moves at every call is never captured, since that costs more than launching.
        self._settled = True
        return [array.copy() for array in self._outputs]

    def explain(self, arrays: list[Array] | None) -> list[str]:
        kernels = [kernel for stage in self._stages for kernel in stage.kernels]
        inside = set(flattened(kernels))
        defined = sum(isinstance(kernel, Definition) for kernel in inside)
        graphs = sum(not stage.defined for stage in self._stages)
        heading = (
            f"{len(inside) - defined} CUDA kernels in {graphs} graph(s) and "
            f"{defined} ops by definition, with {self._layout.size / 2**20:.2f} MiB of "
            f"temporaries on {self._card.name}"
        )
        lines = [kernel.describe() for kernel in kernels]
        if arrays is None:
            return [heading, *lines]
        with self._temporaries():
            return with_shares(heading, lines, self._card.run(self._time, kernels, arrays))

    def _time(self, kernels: list[Kernel], arrays: list[Array], rounds: int = 7) -> list[float]:
        """Each kernel's least time, launch included, on copies of the state."""
        best, addresses = [math.inf] * len(kernels), self._addresses.copy()
        self._stage_inputs(arrays)
        try:
            for _ in range(rounds):
                copies = [array.copy() for array in arrays[: self._steady]]
                self._addresses[: self._steady] = [array.data.ptr for array in copies]
                self._card.wait()
                for index, kernel in enumerate(kernels):
                    start = time.perf_counter()
                    self._launch(kernel, copies)
                    self._card.wait()
                    best[index] = min(best[index], time.perf_counter() - start)
        finally:
            self._addresses = addresses
            self._status.fill(-1)
        return best


def _functions(bodies: Sequence[str]) -> dict[str, cupy.RawKernel]:
    """CuPy builds each module with NVRTC, and keeps the result in its own cache on disk."""
    distinct = list(dict.fromkeys(bodies))
    found: dict[str, cupy.RawKernel] = {}
    for start in range(0, len(distinct), _KERNELS_PER_MODULE):
        group = distinct[start : start + _KERNELS_PER_MODULE]
        module = cupy.RawModule(code=source(group), options=OPTIONS)
        try:
            found |= {body: module.get_function(f"k{i}") for i, body in enumerate(group)}
        except cupy.cuda.compiler.CompileException as error:
            raise NoToolchain(f"NVRTC failed: {str(error).strip()[:400]}") from error
    return found


def _needs_host(kernel: Kernel) -> bool:
    """Whether no CUDA graph can hold it."""
    if isinstance(kernel, Repeat):
        return kernel.op.conditional or kernel.can_fail or any(map(_needs_host, kernel.body))
    return isinstance(kernel, Definition)


def _parts(kernels: Sequence[Kernel]) -> Iterator[list[Kernel]]:
    """What needs the host stands alone. A run of other kernels is cut after its last check."""
    for defined, group in groupby(kernels, _needs_host):
        run = list(group)
        cut = max((i + 1 for i, kernel in enumerate(run) if isinstance(kernel, Check)), default=0)
        yield from ([kernel] for kernel in run) if defined else filter(None, (run[:cut], run[cut:]))

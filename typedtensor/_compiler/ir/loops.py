"""The step of a plan that repeats other steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._graph.loops import Loop
from ..._shapes.varying import now
from .kernels import Definition, Kernel
from .views import Buffer


class Window(NamedTuple):
    """Where an input or output of a loop's body lies: at step `t`, from `offset + t * stride`."""

    buffer: Buffer
    offset: int
    stride: int


@dataclass(eq=False)
class Repeat(Kernel):
    """Runs `body` for each step of `op`. The body updates the carries in place.

    There is a window for each of the op's inputs, and then for each of its stacked results, and
    then for each buffer that was added by `share`.
    """

    op: Loop
    windows: list[Window]
    body: list[Kernel] = field(default_factory=list)
    bound: dict[Buffer, int] = field(default_factory=dict)
    """The window of each of the body's buffers that has one."""
    stopped: Buffer = field(default_factory=lambda: Buffer(1, "i64"))
    """The number, from 1, of the kernel of the body that has failed."""

    def share(self, buffer: Buffer) -> Buffer:
        """What the body calls a buffer from outside, which it may now read."""
        self.bound[inside := Buffer(buffer.count, buffer.dtype)] = len(self.windows)
        self.windows.append(Window(buffer, 0, 0))
        return inside

    @property
    def _stacks(self) -> slice:
        first = len(self.op.body.inputs)
        return slice(first, first + len(self.op.body.outputs) - self.op.carries)

    def reads(self) -> list[Buffer]:
        read = *self.windows[: self._stacks.start], *self.windows[self._stacks.stop :]
        return [window.buffer for window in read]

    def writes(self) -> list[Buffer]:
        written = *self.windows[: self.op.carries], *self.windows[self._stacks]
        return [*(window.buffer for window in written), self.stopped]

    def steps(self) -> range:
        """In the current call. A conditional loop stops once its first window holds false."""
        return range(now(self.op.length))[:: -1 if self.op.reverse else 1]

    def describe(self) -> str:
        steps = f"loop of {'at most ' * self.op.conditional}{self.op.length} steps"
        heading = "branch" if self.op.conditional and self.op.length == 1 else steps
        lines = (line for kernel in self.body for line in kernel.describe().splitlines())
        return "\n".join([f"{heading}:", *(f"    {line}" for line in lines)])

    @property
    def can_fail(self) -> bool:
        return any(kernel.can_fail for kernel in self.body)


def flattened(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    """With each loop both before and after its body, since its buffers are in use throughout."""
    for kernel in kernels:
        yield kernel
        if isinstance(kernel, Repeat):
            yield from flattened(kernel.body)
            yield kernel


def needs_python(kernel: Kernel) -> bool:
    """Whether it is, or holds, an op that runs through its definition."""
    return any(isinstance(part, Definition) for part in flattened([kernel]))

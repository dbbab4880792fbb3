"""What runs a program, and the plainest such thing: its ops' own definitions."""

from __future__ import annotations

from collections.abc import Sequence

from .._devices.device import CPU, Array
from .._graph.evaluate import evaluate
from .._graph.node import ancestors
from .._ops.base import Concrete, Op
from .._shapes.spec import Spec
from .program import Program


class Executable:
    """Runs on one C-contiguous array for each input, and overwrites those that are updated, all
    or none of them. One thread uses it at a time."""

    def run(self, arrays: list[Array]) -> list[Array]:
        raise NotImplementedError

    def moved(self, index: int, array: Array) -> None:
        """Input number `index` is now `array`. Called before `run` for each one that changed."""

    def resized(self) -> None:
        """The program's variables have other values. Called before `run`."""

    def explain(self, arrays: list[Array] | None) -> list[str]:
        """Lines that describe the plan, with timings on the given inputs if there are any."""
        raise NotImplementedError


class Interpreted(Executable):
    def __init__(self, program: Program, why: str) -> None:
        self._program, self._why = program, why
        self._results = [*program.outputs, *program.updates.values(), *program.others]
        self._updated = [program.inputs.index(node) for node in program.updates]

    def run(self, arrays: list[Array]) -> list[Array]:
        pairs = zip(self._program.inputs, arrays, strict=True)
        feeds = {x: Concrete(Spec(a.shape, x.dtype), a, x.device) for x, a in pairs}
        values = evaluate(self._results, feeds, self._program.variables is not None)
        count = len(self._program.outputs)
        # A result may be a view of state that is about to change.
        copies = [x.device.run(x.array.copy) for x in values[: count + len(self._updated)]]
        for index, array in zip(self._updated, copies[count:], strict=True):
            self._program.inputs[index].device.run(arrays[index].__setitem__, ..., array)
        return copies[:count]

    def explain(self, arrays: list[Array] | None) -> list[str]:
        ops = [node for node in ancestors(self._results) if isinstance(node.op, Op)]
        library = "NumPy" if self._program.devices() <= {CPU} else "CuPy"
        heading = f"{len(ops)} ops, run through their definitions on {library}: {self._why}"
        return [heading, *(f"{type(node.op).__name__} {node.spec}" for node in ops)]


def with_shares(heading: str, lines: Sequence[str], seconds: Sequence[float]) -> list[str]:
    """A plan's description, with each line's share of the time."""
    total = sum(seconds) or 1.0
    shares = [f"{part / total:6.1%}  {line}" for part, line in zip(seconds, lines, strict=True)]
    return [f"{heading}; {total * 1e3:.3f} ms", *shares]

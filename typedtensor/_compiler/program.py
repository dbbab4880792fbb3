"""What a recording computes, and its way from a graph to kernels in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .._devices.device import Device
from .._graph.loops import Loop, split
from .._graph.node import Node, ancestors
from .._graph.pruning import pruned
from .._shapes.varying import Stage, Variables, sizes_in
from .ir.kernels import Kernel
from .ir.loops import Repeat
from .ir.views import Buffer
from .passes.fusion import fused
from .passes.lowering import Lowering
from .passes.schedule import schedule
from .passes.simplify import Simplifier


class Scheduled(NamedTuple):
    kernels: list[Kernel]
    homes: dict[Buffer, tuple[int, int]]
    """The slot and byte offset of each buffer that is an input or, after those, an output."""


class Program(NamedTuple):
    """What to compute. `updates` gives some of the inputs their values for the next run."""

    inputs: Sequence[Node]
    outputs: Sequence[Node]
    updates: Mapping[Node, Node]
    others: Sequence[Node]
    """Results that nothing needs, but whose indices must still be checked."""
    variables: Variables | None = None
    """Of its sizes that vary. Whoever runs it gives them their values first."""

    def nodes(self) -> list[Node]:
        return ancestors([*self.inputs, *self.outputs, *self.updates.values(), *self.others])

    def devices(self) -> set[Device]:
        return {node.device for node in self.nodes()}

    def settle_sizes(self) -> None:
        """Learn the last facts that change what the sizes are: which axes have size 0 or 1."""
        if self.variables is not None:
            nodes = self.nodes()
            for node in nodes:
                if isinstance(node.op, Loop):
                    nodes += [*node.op.body.inputs, *node.op.body.order]
                for size in sizes_in(node.spec):
                    _ = size in (0, 1)
            self.variables.stage = Stage.LOWERING

    def scheduled(
        self, adapt: Callable[[list[Kernel]], list[Kernel]] = list, fuse: bool = False
    ) -> Scheduled:
        """The kernels to run. `adapt` rewrites them for a target before they are merged.

        Only the host can `fuse` reductions.
        """
        literals = self.variables is None or not self.variables.pinned
        results = [*self.outputs, *self.updates.values()]
        lowered = Lowering(self.inputs, results, self.others, literals)
        count = len(self.outputs)
        outputs, inputs = lowered.results[:count], list(lowered.sources.values())
        states = [lowered.sources[node] for node in self.updates]
        updates = dict(zip(lowered.results[count:], states, strict=True))
        for kernel in lowered.kernels:
            if isinstance(kernel, Repeat):
                kernel.body, inner = self._step(kernel.op).scheduled(adapt, fuse)
                kernel.bound = {buffer: slot for buffer, (slot, _) in inner.items()}
        kernels, aliases = schedule(adapt(lowered.kernels), outputs, updates)
        kernels = fused(kernels, {*updates, *states}) if fuse else kernels
        homes = {buffer: (slot, 0) for slot, buffer in enumerate([*inputs, *outputs])}
        return Scheduled(kernels, homes | {new: homes[state] for new, state in aliases.items()})

    def _step(self, loop: Loop) -> Program:
        """One step of a loop, whose state is the carry."""
        body, count = loop.body, loop.carries
        pairs = zip(body.inputs, body.outputs[:count], strict=False)
        updates = {old: new for old, new in pairs if new is not old}
        return Program(body.inputs, body.outputs[count:], updates, body.effects, self.variables)

    def simplified(self) -> Program:
        simplifier = Simplifier()
        copies = simplifier.copy(
            [*self.inputs, *self.outputs, *self.updates.values(), *self.others]
        )
        results = [copies[node] for node in (*self.outputs, *self.updates.values())]
        outputs, news, checks = split(
            pruned([*results, *simplifier.checks]), len(self.outputs), len(self.updates)
        )
        return Program(
            [copies[node] for node in self.inputs],
            outputs,
            {copies[old]: new for old, new in zip(self.updates, news, strict=True)},
            checks,
            self.variables,
        )

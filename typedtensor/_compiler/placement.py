"""Choosing how a program runs, from the devices that it uses."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import cache

from .._devices.cuda import Card
from .._devices.device import CPU, Array
from .._graph.node import Constant, Node, Placeholder, Scope
from .._ops.base import Op, Value
from .._ops.joining import Concat
from .._ops.layout import Slice
from .._ops.transfer import Transfer
from .._shapes.spec import Spec
from .._shapes.varying import span
from .cpu.host import Native
from .cpu.toolchain import NoToolchain
from .executable import Executable, Interpreted
from .program import Program
from .workspace import Workspace


def build(program: Program, steady: int, workspace: Workspace | None = None) -> Executable:
    """The first `steady` inputs are state, which seldom moves. Only those are ever updated."""
    program.settle_sizes()
    executable = _placed(program, steady, workspace or Workspace())
    if program.variables is not None:
        program.variables.finish()
    return executable


def _placed(program: Program, steady: int, workspace: Workspace) -> Executable:
    cards = [device for device in program.devices() if isinstance(device, Card)]
    returns = any(x.device is CPU for x in program.nodes() if isinstance(x.op, Transfer))
    if len(cards) > 1 or returns:
        why = "the function uses several cards" if cards[1:] else "the function copies to the host"
        _warn_once(f"{why}, so it runs at about eager speed; move that `.to` out of it")
        return Interpreted(program, why)
    try:
        return (
            Divided(program, cards[0], steady, workspace) if cards else Native(program, workspace)
        )
    except NoToolchain as error:
        library, cure = "NumPy", "install gcc or clang, or set CC"
        if cards:
            library, cure = "CuPy", "install CUDA's libraries with CuPy's `ctk` extra"
        _warn_once(f"{error}, so compiled functions run on {library}, at about eager speed; {cure}")
        return Interpreted(program, str(error))


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=7)


class Divided(Executable):
    """The host's part of a program, such as step counts and rates, and then the card's.

    What crosses goes as one array for each dtype. The host's state changes last, so that it stays
    as it was if the card finds a bad index.
    """

    def __init__(self, program: Program, card: Card, steady: int, workspace: Workspace) -> None:
        from .cuda.executable import OnCard

        nodes, scope = program.nodes(), Scope()
        copies: dict[Node, Value] = {}
        crossing: dict[str | None, list[Node]] = {}
        for node in nodes:
            if isinstance(node.op, Transfer):
                crossing.setdefault(node.dtype, []).append(node)
        bundles = []
        for dtype, group in crossing.items():
            spec = Spec((sum(map(_count, group)),), dtype)
            bundles.append(scope.source(Placeholder("a transfer"), spec, card))
            start = 0
            for node in group:
                part = span(start, start := start + _count(node))
                copies[node] = Slice((part,))(bundles[-1]).reshape(*node.shape)
        for node in nodes:
            if isinstance(node.op, Constant | Placeholder):
                copies[node] = scope.source(node.op, node.spec, node.device)
            elif isinstance(node.op, Op) and node not in copies:
                inputs = tuple(scope.lift(copies[x]) for x in node.inputs)
                copies[node] = Node(scope, node.op, inputs, node.spec, node.device)
        sent = [
            Concat(0)(*(copies[x.inputs[0]].reshape(_count(x)) for x in group))
            for group in crossing.values()
        ]

        def copied(nodes: Sequence[Node], on_card: bool) -> list[Node]:
            return [scope.lift(copies[x]) for x in nodes if (x.device is card) == on_card]

        olds, news = list(program.updates), list(program.updates.values())
        ours = Program(
            copied(program.inputs, False),
            [*map(scope.lift, sent), *copied(news, False), *copied(program.outputs, False)],
            {},
            copied(program.others, False),
            program.variables,
        )
        theirs = Program(
            [*copied(program.inputs, True), *bundles],
            copied(program.outputs, True),
            dict(zip(copied(olds, True), copied(news, True), strict=True)),
            copied(program.others, True),
            program.variables,
        )
        self._on_card = [node.device is card for node in program.inputs]
        self._outputs_on_card = [node.device is card for node in program.outputs]
        self._indices = [
            [i for i, there in enumerate(self._on_card) if there == side] for side in (False, True)
        ]
        self._renumbered = {old: new for side in self._indices for new, old in enumerate(side)}
        self._updated = [program.inputs.index(node) for node in olds if node.device is CPU]
        self._bundles = len(bundles)
        self._card = OnCard(theirs, card, sum(self._on_card[:steady]), workspace)
        self._host: Executable
        try:
            self._host = (
                Native(ours, workspace) if ours.outputs else Interpreted(ours, "it has no results")
            )
        except NoToolchain as error:
            self._host = Interpreted(ours, str(error))

    def moved(self, index: int, array: Array) -> None:
        part = self._card if self._on_card[index] else self._host
        part.moved(self._renumbered[index], array)

    def resized(self) -> None:
        self._host.resized()
        self._card.resized()

    def run(self, arrays: list[Array]) -> list[Array]:
        ours, theirs = ([arrays[i] for i in side] for side in self._indices)
        results = self._host.run(ours)
        from_card = iter(self._card.run(theirs + results[: self._bundles]))
        from_host = iter(results[self._bundles :])
        for index in self._updated:
            arrays[index][...] = next(from_host)
        return [next(from_card if there else from_host) for there in self._outputs_on_card]

    def explain(self, arrays: list[Array] | None) -> list[str]:
        # The card still has what the host sent for the latest call.
        theirs = None if arrays is None else [arrays[i] for i in self._indices[True]]
        return [*self._card.explain(theirs), f"first, on the host: {self._host.explain(None)[0]}"]


def _count(node: Node) -> int:
    return math.prod(node.shape)

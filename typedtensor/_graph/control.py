"""The ops behind `scan`, `while_loop` and `cond`. Once all sizes are known, each is a `Loop`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import GraphError
from .._ops.base import Concrete, Value, scalar
from .._ops.gathering import forbid
from .._ops.tuples import MultiComposite, Pack, tuple_spec
from .._shapes import control as rules
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from .evaluate import evaluate
from .loops import repeat_while, scan, split
from .pruning import pruned
from .subgraph import Subgraph, row_spec, stacked_spec


class Holder(MultiComposite):
    """An op that holds a graph which was recorded from the user's function."""

    body: Subgraph
    widens = False
    replays = False

    def __post_init__(self) -> None:
        self.name, self.pure = type(self).__name__.lower(), self.body.pure

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        """Nothing will be differentiated, so no loop of the expansion keeps anything for that."""
        graph = Subgraph.traced(lambda *xs: [self.expand(*xs)], inputs)
        return evaluate(pruned(graph.outputs), dict(zip(graph.inputs, inputs, strict=True)))[0]


def _carried(op: str, before: Sequence[Spec], after: Sequence[Spec]) -> list[Spec]:
    return [rules.carried(op, "a part of it", *pair) for pair in zip(before, after, strict=False)]


class Scan(Holder):
    """Its inputs and its results are in the order of a `Loop`'s."""

    carries: int
    sliced: int
    length: int | None

    def _length(self, xs: Sequence[Spec]) -> Any:
        return rules.steps([("a part of xs", x) for x in xs], self.length)

    def infer(self, *inputs: Spec) -> Spec:
        carry, xs, shared = split(inputs, self.carries, self.sliced)
        length = self._length(xs)
        outputs = self.body.output_specs([*carry, *map(row_spec, xs), *shared])
        stacks = [stacked_spec(y, length) for y in outputs[self.carries :]]
        return tuple_spec([*_carried("scan", carry, outputs), *stacks])

    def expand(self, *inputs: Value) -> Value:
        carry, xs, shared = split(inputs, self.carries, self.sliced)
        length, count = self._length([x.spec for x in xs]), len(self.body.outputs)
        return Pack()(*scan(self.body, carry, xs, shared, length, outputs=count))


class While(Holder):
    """Its inputs are whether to start, the carries and the shared tensors. The body takes the last
    two, and gives whether to go on and the next carries."""

    max_steps: int

    def infer(self, go: Spec, *inputs: Spec) -> Spec:
        return tuple_spec(_carried("while_loop", inputs, self.body.output_specs(inputs)[1:]))

    def expand(self, go: Value, *inputs: Value) -> Value:
        def step(count: Value, *inputs: Value) -> Sequence[Value]:
            results = self.body(*inputs)
            stuck = results[0] & count.equals(self.max_steps)
            return *results, forbid(stuck, unfinished(self.max_steps))

        carry, shared = split(inputs, len(self.body.outputs) - 1)
        return Pack()(*repeat_while(step, go, carry, shared, self.max_steps, len(carry)))


def unfinished(max_steps: int) -> Refusal:
    return Refusal(
        GraphError,
        f"while_loop has taken its max_steps={max_steps} steps and the condition still holds; "
        "raise max_steps, or count the steps in the carry and stop there",
    )


class Cond(Holder):
    """Its inputs are the mask, and those of both branches. `body` is the branch for true.

    Each branch is a loop of at most one step, whose carry is the result.
    """

    otherwise: Subgraph

    def __post_init__(self) -> None:
        self.name, self.pure = "cond", self.body.pure and self.otherwise.pure

    def infer(self, mask: Spec, *inputs: Spec) -> Spec:
        pairs = zip(
            self.body.output_specs(inputs), self.otherwise.output_specs(inputs), strict=True
        )
        return tuple_spec(rules.branches("a part of it", *pair) for pair in pairs)

    def expand(self, mask: Value, *inputs: Value) -> Value:
        specs = self.body.output_specs([x.spec for x in inputs])
        shapes = [Value(spec, mask.device) for spec in specs]
        results = _once(mask, self.body, [x.full_like(0) for x in shapes], inputs)
        return Pack()(*_once(~mask, self.otherwise, results, inputs))


def _once(
    mask: Value, branch: Subgraph, otherwise: Sequence[Value], inputs: Sequence[Value]
) -> list[Value]:
    def step(count: Value, *values: Value) -> Sequence[Value]:
        return scalar(False, mask.dtype, mask.device), *branch(*values[len(otherwise) :])

    return repeat_while(step, mask, otherwise, inputs, 1, len(otherwise))

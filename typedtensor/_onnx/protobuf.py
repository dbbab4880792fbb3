"""A graph of operators as ONNX's message, but for the elements of its large tensors."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

import onnx
from onnx import helper

from .._devices.dtypes import TO_NUMPY
from .._graph.node import Constant, Node
from .._ops.base import Concrete
from .._ops.tuples import TUPLE, Result
from .._shapes.varying import varies
from .graph import ABSENT, Body, Operator

OPSET: Final = 20


def element_type(dtype: str | None) -> int:
    return helper.np_dtype_to_tensor_dtype(TO_NUMPY[dtype])


class Writer:
    """`tensors` are the initializers that `model` turns out to need, by name."""

    def __init__(self, names: Mapping[Node, str], weights: Mapping[Node, Concrete]) -> None:
        self.tensors: dict[str, Concrete] = {}
        self._weights, self._wanted = weights, names
        self._names: dict[Node | tuple[Node, int], str] = {}
        self._sizes: dict[str, str] = {}
        """The name of each formula that is the size of an input's axis."""
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._live: set[Node] = set()
        self._used: dict[Node, set[int]] = defaultdict(set)
        """The results that are used, of each operator that has several."""

    def model(
        self, name: str, main: Body, outputs: Sequence[str], axes: Mapping[Node, Sequence[Any]]
    ) -> onnx.ModelProto:
        """`axes` has the names of the inputs' axes."""
        for node, names in axes.items():
            for size, axis in zip(node.shape, names, strict=True):
                self._sizes.setdefault(repr(size), axis)
        inputs = [self._described(self._name(x), x, axes[x]) for x in main.inputs]
        self._taken.update(outputs)
        self._mark(main, main.outputs)
        for node in self._wanted:  # No other node may take a weight's name.
            if node in self._live:
                self._name(node)
        graph = self._graph(name, main, inputs, main.outputs, outputs)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="typedtensor",
        )

    def _mark(self, body: Body, outputs: Iterable[Node]) -> None:
        self._live.update(outputs, body.checks)
        for node in reversed(body.nodes):
            held = _bodies(node)
            if node in self._live or any(map(_has_checks, held)):
                self._live.update([node], node.inputs)
                if isinstance(node.op, Result):
                    self._used[node.inputs[0]].add(node.op.position)
                for inner in held:
                    self._mark(inner, self._outputs(node, inner))

    def _results(self, node: Node) -> Sequence[int]:
        """Which results an operator gives. A loop stacks nothing that is not used."""
        assert isinstance(node.op, Operator)
        kept = len(node.inputs) - 2 if node.op.kind == "Loop" else len(node.spec.shape)
        return [
            at for at in range(len(node.spec.shape)) if at < kept or at in self._used[node]
        ] or [0]

    def _outputs(self, node: Node, body: Body) -> list[Node]:
        extra = len(body.outputs) - len(node.spec.shape)
        return [*body.outputs[:extra], *(body.outputs[extra + at] for at in self._results(node))]

    def _fresh(self, wanted: str, numbered: bool = False) -> str:
        name = wanted
        while name in self._taken or (numbered and name == wanted):
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name

    def _name(self, node: Node) -> str:
        if isinstance(node.op, Result):
            return self._names[node.inputs[0], node.op.position]
        if node.op is ABSENT:
            return ""
        if node not in self._names:
            plain = "constant" if isinstance(node.op, Constant) else "value"
            name = self._fresh(self._wanted.get(node, plain), node not in self._wanted)
            self._names[node] = name
            if isinstance(node.op, Constant):
                self.tensors[name] = node.op.value
            elif node in self._weights:
                self.tensors[name] = self._weights[node]
        return self._names[node]

    def _described(self, name: str, node: Node, axes: Sequence[Any] = ()) -> onnx.ValueInfoProto:
        given = axes or [None] * len(node.shape)
        shape = [
            (axis or self._sizes.get(repr(size), repr(size))) if varies(size) else int(size)
            for size, axis in zip(node.shape, given, strict=True)
        ]
        return helper.make_tensor_value_info(name, element_type(node.dtype), shape)

    def _graph(
        self,
        name: str,
        body: Body,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[Node],
        names: Sequence[str],
    ) -> onnx.GraphProto:
        own = {x for x in body.nodes if x in self._live and isinstance(x.op, Operator)}
        for node, output in zip(outputs, names, strict=True):
            if node in own:
                self._names.setdefault(node, output)
        nodes = [self._node(node) for node in body.nodes if node in own]
        for node, output in zip(outputs, names, strict=True):
            if self._name(node) != output:
                nodes.append(helper.make_node("Identity", [self._name(node)], [output], output))
        return helper.make_graph(nodes, name, inputs, list(map(self._described, names, outputs)))

    def _node(self, node: Node) -> onnx.NodeProto:
        op = node.op
        assert isinstance(op, Operator)
        name = self._fresh(op.kind, numbered=True)
        if node.dtype == TUPLE:
            keys = [(node, at) for at in self._results(node)]
            outputs = [self._names.setdefault(key, self._fresh(f"{name}.{key[1]}")) for key in keys]
        else:
            outputs = [self._names.setdefault(node, name)]
        attributes = {key: self._attribute(node, name, key, value) for key, value in op.attributes}
        inputs = list(map(self._name, node.inputs))
        label = f"{name}: {op.label}" if op.label else name
        return helper.make_node(op.kind, inputs, outputs, label, **attributes)

    def _attribute(self, node: Node, name: str, key: str, value: Any) -> Any:
        if not isinstance(value, Body):
            return element_type(value) if key == "to" else value
        inputs = [self._described(self._name(x), x) for x in value.inputs]
        outputs = self._outputs(node, value)
        names = [self._fresh(f"{name}.{key}", numbered=True) for _ in outputs]
        return self._graph(f"{name}.{key}", value, inputs, outputs, names)


def _bodies(node: Node) -> list[Body]:
    attributes = node.op.attributes if isinstance(node.op, Operator) else ()
    return [value for _, value in attributes if isinstance(value, Body)]


def _has_checks(body: Body) -> bool:
    return bool(body.checks) or any(_has_checks(x) for node in body.nodes for x in _bodies(node))

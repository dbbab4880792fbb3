"""`export_onnx`."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._devices.device import CPU
from .._errors import DTypeError, ShapeError, brief
from .._errors.tracebacks import Brief, shorten
from .._graph.node import Node, Placeholder
from .._ops.base import Concrete
from .._ops.distributions import Validate
from .._ops.gathering import InRange, forbid
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from .._state.variables import need_eager, unwrapped
from .forms import FORMS
from .graph import Graph
from .tracing.arguments import Arguments
from .tracing.general import General
from .tracing.sizes import Assumption
from .tracing.trace import Trace


def export_onnx(
    path: str | os.PathLike[str],
    model_or_function: Callable[..., Any],
    /,
    *examples: Any,
    **keyword_examples: Any,
) -> None:
    """Write what `model_or_function(*examples, **keyword_examples)` computes as an ONNX file.

    An axis that is annotated with a size variable is dynamic, under that name. Inputs are named
    after the parameters, and weights as in `state_dict()`. What the graph cannot do for all sizes
    is a `GraphError`, and then nothing is written. It needs the `onnx` package.
    """
    if not isinstance(path, str | os.PathLike) or not callable(model_or_function):
        raise DTypeError(
            "export_onnx takes a path, then a model or a function, then examples, but gets a "
            f"{type(path).__name__} and a {type(model_or_function).__name__}"
        )
    if find_spec("onnx") is None:
        raise ModuleNotFoundError("export_onnx needs `pip install onnx`", name="onnx")
    need_eager("export a model")
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        kind = IsADirectoryError if Path(path).is_dir() else FileNotFoundError
        raise brief(kind, f"export_onnx needs a file in a folder that exists, but gets {path}")
    try:
        _export(Path(path), model_or_function, examples, keyword_examples)
    except Brief as error:
        shorten(error)
        raise


def _export(path: Path, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
    from . import files, protobuf

    name = getattr(unwrapped(function), "__name__", type(unwrapped(function)).__name__)
    arguments = Arguments(function, args, kwargs)
    general = General(name, function, arguments)
    trace = general.trace
    graph = Graph(FORMS, trace.axes, trace.sites)
    inputs = _inputs(graph, arguments, trace)
    for needed in general.requirements():
        _require(graph, needed)
    names = {node: path for path, node in inputs.items()}
    sources = {cell: inputs[path] for path, cell in trace.cells.items()}
    weights: dict[Node, Concrete] = {}
    weight_names = trace.weight_names()
    for cell in trace.recorder.captured.keys() - sources.keys():
        value = cell.concrete("export_onnx")
        sources[cell] = node = graph.source(Placeholder("a weight"), value.spec, CPU)
        weights[node] = value
    names |= {sources[x]: name for x, name in weight_names.items() if sources.get(x) in weights}
    known = {node: sources[cell] for cell, node in trace.recorder.captured.items()}
    outputs = list(trace.outputs.values())
    graph.body.outputs += graph.copy([*outputs, *_checks(trace)], known)[: len(outputs)]
    writer = protobuf.Writer(names, weights)
    marks = {node: arguments.names(path)[: len(node.shape)] for path, node in inputs.items()}
    model = writer.model(name, graph.body, list(trace.outputs), marks)
    files.write(path, model, writer.tensors)


def _inputs(graph: Graph, arguments: Arguments, trace: Trace) -> dict[str, Node]:
    """An integer is an input only if no axis gives its size."""
    inputs: dict[str, Node] = {}
    numbers = {name: number for number, name in enumerate(trace.axes.names)}
    of_axes = {x for given in arguments.inputs.values() if given.example for x in given.marks}
    for path, (example, _) in arguments.inputs.items():
        names = arguments.names(path)
        if example is not None:
            inputs[path] = graph.input(trace.cells[path].value.spec)
        elif names[0] not in of_axes:
            inputs[path] = graph.input(Spec((), "i64"))
        for axis, name in enumerate(names if path in inputs else ()):
            if name in numbers:
                graph.sources.setdefault(numbers[name], (inputs[path], axis if example else None))
    return inputs


def _require(graph: Graph, needed: Assumption) -> None:
    """At sizes for which the function would raise, the graph must fail too."""
    size = graph.formula(needed.terms)
    broken = {"==": size.differs, "!=": size.equals, ">=": size.__lt__}[needed.relation](0)
    sides = (
        [(x, abs(count)) for x, count in needed.terms if (count > 0) == side] for side in (1, 0)
    )
    text = f" {needed.relation} ".join(graph.axes.formula(tuple(side)) for side in sides)
    forbid(broken, Refusal(ShapeError, f"the model needs {text}"))


def _checks(trace: Trace) -> list[Node]:
    """The results that may raise. Others that are not used may have no form, and need none."""
    return [x for x in trace.recorder.results if isinstance(x.op, InRange | Validate)]

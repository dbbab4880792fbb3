"""The methods of lazy tensors. Hooks and `access_elem` work in eager and compiled code too."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._devices.device import Array
from ..._errors import ConfigError, GraphError, brief
from ..._graph import derivatives
from ..._graph.node import Node, Placeholder
from ..._ops.base import Concrete, Value
from ..._ops.lazy import AccessElement, Hook
from ..._shapes.dims import show
from ..cell import DATA, Cell
from ..conversion import HostArray
from ..core import apply, integers, wrap
from ..staging.graphs import Feed, Feeds, Graph, GraphScope, feed
from .access import Access
from .updating import overwrites


class Lazy(Access):
    __slots__ = ()

    def _node(self, action: str) -> tuple[Node, GraphScope]:
        node = self._cell.value
        if not isinstance(node, Node) or not isinstance(node.scope, GraphScope):
            raise GraphError(
                f"`{action}` needs a lazy tensor, which is one computed from a graph's "
                "`placeholder` or `variable`; this one is not"
            )
        return node, node.scope

    def graph(self) -> Graph:
        """The graph that this lazy tensor belongs to."""
        return self._node("graph")[1].graph

    def given(self, data: Any) -> Feed:
        """This placeholder's value for an `eval`: a tensor, or a copy of an array or of lists."""
        node, _ = self._node("given")
        if not isinstance(node.op, Placeholder):
            raise GraphError(
                "`given` needs a placeholder, and this tensor is a variable or the result of an "
                "op; call it on what `g.placeholder` returned"
            )
        return feed(node, data)

    def eval(self, feeds: Feeds = ()) -> Any:
        """The value, as an eager tensor. `graph().eval` runs several with their nodes shared."""
        lazy = isinstance(self._cell.value, Node)
        return (self._node("eval")[1].graph if lazy else Graph()).eval(self, feeds)

    def access_elem(self, index: int) -> Any:
        """The element at a flat, row-major position. A negative one counts from the end."""
        return apply(AccessElement(*integers("access_elem", (index,), "positions")), self)

    def num_inputs(self) -> int:
        """How many inputs this lazy tensor is computed from."""
        return len(derivatives.forward_inputs(derivatives.producer(self._node("num_inputs")[0])))

    def num_backprop_inputs(self) -> int:
        """How many inputs this lazy tensor hands its gradient to."""
        node = derivatives.producer(self._node("num_backprop_inputs")[0])
        return len(derivatives.backprop_inputs(node))

    def get_backprop_input(self, index: int) -> Any:
        """One of the inputs that this lazy tensor hands its gradient to."""
        node, scope = self._node("get_backprop_input")
        inputs = derivatives.backprop_inputs(derivatives.producer(node))
        if not -len(inputs) <= index < len(inputs):
            absent = f"there is no backprop input {index}; this tensor has {len(inputs)}"
            raise brief(IndexError, absent)
        return wrap(scope.cells.get(inputs[index]) or Cell(inputs[index], DATA))

    def raw_hook(self, callback: Callable[[HostArray], object]) -> Self:
        """An equal tensor. Whenever it is computed, `callback` gets a copy of the elements."""
        if not callable(callback):
            raise ConfigError(f"raw_hook needs a function but gets {type(callback).__name__}")
        return self._hooked("raw_hook", lambda array: callback(array.copy()))

    def show(self) -> Self:
        """An equal tensor. Whenever it is computed, its elements go to standard error."""
        return self._printing("show", _elements)

    def show_with(self, text: str) -> Self:
        """`show`, after a line of text."""
        return self._printing("show_with", lambda array: f"{text}\n {_elements(array)}")

    def show_shape(self) -> Self:
        """An equal tensor. Whenever it is computed, its shape goes to standard error."""
        return self._printing("show_shape", lambda array: show(array.shape))

    def show_shape_with(self, text: str) -> Self:
        """`show_shape`, after a line of text."""
        return self._printing("show_shape_with", lambda array: f"{text}\n{show(array.shape)}")

    def print(self, text: str) -> Self:
        """An equal tensor. Whenever it is computed, `text` goes to standard error."""
        return self._printing("print", lambda _: text)

    def _printing(self, name: str, describe: Callable[[HostArray], str]) -> Self:
        return self._hooked(name, lambda array: sys.stderr.write(f"{describe(array)}\n\n"))

    def _hooked(self, name: str, callback: Callable[[HostArray], object]) -> Self:
        device = self._cell.value.device

        def on_host(array: Array) -> None:
            callback(device.to_host(array))

        result: Self = apply(Hook(name, on_host), self)
        return result

    def _storage(self) -> Any:
        """The eager tensor behind a graph's variable, if this is one."""
        node = self._cell.value
        if isinstance(node, Node) and isinstance(node.scope, GraphScope):
            cell = node.scope.variables.get(node)
            return cell and wrap(cell)
        return None

    @overwrites
    def mut_data(self) -> HostArray:
        """A writable view. Writing is not recorded, and leaves recorded ops their old values."""
        storage = self._storage()
        return Access.mut_data(self if storage is None else storage)

    def _concrete(self, action: str) -> Concrete:
        storage = self._storage()
        return Access._concrete(self if storage is None else storage, action)

    def _overwrite(self, value: Value) -> None:
        storage = self._storage()
        Access._overwrite(self if storage is None else storage, value)


def _elements(array: HostArray) -> str:
    strides = show(stride // array.itemsize for stride in array.strides)
    layout = "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else "custom"
    numbers = array.astype(np.float32) if array.dtype.kind == "V" else array
    body = np.array2string(numbers, separator=", ")
    return f"{body}, shape={show(array.shape)}, strides={strides}, layout={layout}"

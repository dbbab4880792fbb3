"""One recording of the function, at some sizes of its dynamic axes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._compiler.frontend.locks import RECORDING
from ..._compiler.frontend.objects import Habits
from ..._compiler.frontend.places import Site, users_site
from ..._compiler.frontend.recording import Recording
from ..._devices.device import CPU
from ..._errors import DTypeError, GraphError
from ..._graph.node import Node
from ..._ops.base import Op, Value
from ..._shapes.spec import Spec
from ..._state.saved import Saved
from ..._state.walk import Branch, contents, join
from ..._tensor.cell import Cell
from ..._tensor.core import OBSERVERS, Core
from ..._tensor.staging.recording import RECORDER, read
from .arguments import Arguments, leaves, parts
from .sizes import Axes, Lessons


class Trace(Recording):
    """The compiler's recording, which takes back whatever the function changes.

    If the function raises, that is the `failure`, and `axes` still tells which sizes would too.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: Arguments,
        sizes: Mapping[str, int],
        lessons: Lessons,
    ) -> None:
        super().__init__(name, function, Habits(takes_stand_ins=False, has_symbols=True))
        self.axes = self.recorder.sizes = Axes(sizes, lessons)
        self.outputs: dict[str, Node] = {}
        self.sites: dict[Value, Site] = {}
        """The user's line that gave each result."""
        self.failure: Exception | None = None
        args, kwargs, self.cells = arguments.made(self.axes.sizes)
        with RECORDING:
            OBSERVERS.append(self._see)
            try:
                self.run(tuple(args), kwargs)
            except Exception as error:
                self.failure = error
            finally:
                OBSERVERS.remove(self._see)

    def _see(self, result: Cell, op: Op, operands: object, values: Sequence[Value]) -> None:
        if RECORDER.get() is not None:
            self.sites[result.value] = users_site(sys._getframe())

    def _conclude(self, result: object) -> None:
        changed = [(x[0].label, x[0].site) for x in self._checked_changes()]
        if self.recorder.written:
            names = self.weight_names() | {cell: path for path, cell in self.cells.items()}
            for cell, node in self.recorder.written.items():
                changed.append((names.get(cell, "a tensor"), self.sites.get(node, self._site)))
        if changed:
            label, site = changed[0]
            label = label.replace(f"{self.name}.__self__", "self")
            raise GraphError(
                f"{self.name} changes `{label}` ({site}), but an ONNX graph has "
                "no state; take the old value as an argument, and return the new one"
            )
        if self.axes.sizes and (site := self.observer.asks_if_int):
            raise GraphError(
                f"{self.name} calls `type` in a function that names `int` ({site}), but the type "
                "of a dynamic size is not `int`; write `isinstance(size, int)`"
            )
        named = parts(result) is not None and all(type(k) is str for k, _ in parts(result) or ())
        for path, leaf in leaves(result, "" if named else "output"):
            if leaf is not None:
                while path in self.cells or path in self.outputs:
                    path = join("output", path)
                self.outputs[path] = self.recorder.scope.lift(self._value(path, leaf))
        if not self.outputs:
            raise GraphError(f"{self.name} returns no tensor, so there is nothing to export")

    def _value(self, path: str, leaf: object) -> Value:
        if isinstance(leaf, Core):
            return read(leaf._cell)
        for kind, dtype in ((bool, "bool_"), (int, "i64"), (float, "f64")):
            if isinstance(leaf, kind):
                return Value(Spec((), dtype), CPU).like(leaf)
        raise DTypeError(
            f"{self.name} returns a {type(leaf).__name__} as `{path}`, but ONNX gives only "
            "tensors; return them alone, or in a dataclass, a tuple, a list or a dict"
        )

    def weight_names(self) -> dict[Cell, str]:
        """Their names in `state_dict()`. If there are several models, each has its own prefix."""
        found = self._objects.all()
        inside: set[int] = set()
        models: list[Any] = []
        for known in found:
            if isinstance(known.value, Branch) and id(known.value) not in inside:
                inside |= {id(x.item) for x in contents(known.value) if x.item is not known.value}
                models.append(known)
        models = [known for known in models if id(known.value) not in inside]
        saved = [(known.label, Saved(known.value)) for known in models]
        saved = [pair for pair in saved if self._uses(pair[1])]
        names: dict[Cell, str] = {}
        for label, model in saved:
            others = [(x.name, x.item) for x in model.everything if isinstance(x.item, Core)]
            for name, tensor in [*model.variables.items(), *others]:
                names.setdefault(tensor._cell, join(label if saved[1:] else "", name))
        for known in found:
            if isinstance(known.value, Core):
                names.setdefault(known.value._cell, known.label)
        return names

    def _uses(self, model: Saved) -> bool:
        cells = (x.item._cell for x in model.everything if isinstance(x.item, Core))
        return any(cell in self.recorder.captured for cell in cells)

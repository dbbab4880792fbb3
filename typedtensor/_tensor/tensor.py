"""`Tensor`: the families of methods, joined and given types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeAlias, overload

import numpy as np
from typing_extensions import TypeVar

from .._devices.device import CPU
from .._devices.dtypes import BY_NAME, DType, f32
from .._graph.node import Node
from .._shapes.axes import Axes
from .._shapes.dims import UNKNOWN
from .core import NoTape, OwnsTape, Tape
from .html import tensor_html
from .methods.lazy import Lazy
from .methods.operators import Operators
from .methods.reducing import Reducing
from .methods.shaping import Shaping
from .methods.special import Special
from .methods.taping import Taping
from .staging.recording import RECORDER, shown
from .typing.hints import Typed

if TYPE_CHECKING:
    from .autodiff.gradients import Gradients
    from .ranks import Tensor0D

S = TypeVar("S", bound=tuple[Any, ...], covariant=True, default=tuple[Any, ...])
Tp = TypeVar("Tp", bound=Tape, default=NoTape)
DT = TypeVar("DT", bound=DType, default=f32)


class Tensor(
    Lazy,
    Taping,
    Operators,
    Special,
    Reducing,
    Shaping,
    Typed,
    Generic[S, Tp, DT],
):
    """An array whose type holds its shape (a tuple type), its tape marker and its dtype."""

    __slots__ = ()

    @property
    def shape(self) -> S:
        """The sizes. A lazy axis whose size is not known yet shows as -1."""
        shape: Any = self._spec.shape
        if UNKNOWN in shape:
            shape = tuple(-1 if dim is UNKNOWN else dim for dim in shape)
        return shape if RECORDER.get() is None else shown(shape)  # type: ignore[return-value]

    @property
    def dtype(self) -> type[DT]:
        """The type of the elements, such as `f32`."""
        return BY_NAME[self._spec.dtype]  # type: ignore[return-value]

    if TYPE_CHECKING:  # What a checker can say without the plugin. `ranks` has more.

        def backward(
            self: Tensor[tuple[()], OwnsTape, Any], *, keep: bool = False
        ) -> Gradients: ...

        @overload
        def sum(self) -> Tensor0D[Tp, Any]: ...
        @overload
        def sum(self, axis: Axes = None, keepdims: bool = False) -> Any: ...
        def sum(self, axis: Axes = None, keepdims: bool = False) -> Any: ...

        @overload
        def mean(self) -> Tensor0D[Tp, DT]: ...
        @overload
        def mean(self, axis: Axes = None, keepdims: bool = False) -> Any: ...
        def mean(self, axis: Axes = None, keepdims: bool = False) -> Any: ...

    def __repr__(self) -> str:
        tape = "OwnsTape" if self._owns_tape else "NoTape"
        kind = ", ".join([*map(str, self.shape), tape, str(self._spec.dtype)])
        head = f"{type(self).__name__}[{kind}]"
        value = self._cell.read()
        if isinstance(value, Node):
            return f"{head}(lazy)"
        array = value.device.to_host(self._cell.concrete("repr").array)
        if self._spec.dtype == "bf16":
            array = array.astype(np.float32)
        body = np.array2string(array, precision=4, separator=", ")
        if value.device is not CPU:
            body += f', device="{value.device.name}"'
        return f"{head}(\n{body})" if "\n" in body else f"{head}({body})"

    def _repr_html_(self) -> str:
        return tensor_html(self)


AnyTensor: TypeAlias = Tensor[Any, Any, Any]

"""The methods that read and write a tensor's elements."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, Final, Self, cast

import numpy as np

from ..._devices.device import CPU
from ..._devices.dtypes import name_of
from ..._devices.naming import get_device
from ..._devices.random import stream
from ..._errors import ConfigError, DeviceError, GraphError, ShapeError, TapeError
from ..._errors.advice import ATTRIBUTES
from ..._errors.explaining import explains_attributes
from ..._graph.node import Node
from ..._ops.arithmetic import Cast
from ..._ops.base import Concrete, Value, from_host, mixed_devices
from ..._ops.transfer import Transfer
from ..._shapes import elementwise as rules
from ..._shapes.dims import product
from ..._shapes.dtypes import need_integer
from ..._shapes.varying import now
from .. import dlpack
from ..autodiff.history import Leaf, Step
from ..cell import Cell, Row, Snapshot, unreadable
from ..conversion import HostArray
from ..core import Core, apply, wrap
from ..distributions import Distribution
from ..spellings import explain_data, explains_keywords, methods_explain_keywords
from ..staging.recording import RECORDER, live, read, shown, write
from .numbers import need_fill
from .updating import need_reader, overwrites

_ON_ARRAYS: Final = frozenset(
    """all amax amin any max mean min prod std sum var
    argmax argmin around choose clip nonzero round searchsorted take""".split()  # noqa: SIM905
)
"""NumPy's functions that would call the method of their name, with arguments that it lacks."""

_FOR_SHOWING: Final = frozenset(
    """around round clip copy histogram histogram2d atleast_1d atleast_2d atleast_3d broadcast_to
    broadcast_arrays expand_dims squeeze ravel reshape transpose moveaxis swapaxes flip meshgrid
    take concatenate stack column_stack hstack vstack dstack empty_like zeros_like ones_like
    full_like""".split()  # noqa: SIM905
)
"""Those that only arrange elements, as for a plot. Like `np.asarray`, they take any history."""


@explains_attributes("a tensor", ATTRIBUTES)
@methods_explain_keywords
class Access(Core):
    __slots__ = ()

    @property
    def id(self) -> int:
        """What `assign`, `duplicate` and `put_tape` keep, and every op's result has anew."""
        return self._cell.serial

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    def numel(self) -> int:
        """The number of elements.

        >>> import typedtensor as tt
        >>> tt.zeros(3, 4).numel()
        12
        """
        count = product(self._spec.shape)
        if not isinstance(count, int):
            raise GraphError("the size of a `-1` axis is not known until `eval`")
        return cast(int, shown((count,), wrappers=1)[0])

    @property
    def device(self) -> str:
        """The name of the device that holds the elements."""
        return self._cell.value.device.name

    def to(self, device: str) -> Self:
        """This tensor on `device`: itself if it is there, or a copy that gradients flow through."""
        if isinstance(device, type):
            raise DeviceError(f"`to` takes a device; for a dtype write `.astype({device!r})`")
        if isinstance(device, Core):
            raise DeviceError("`to` takes a device; write `.to(other.device).astype(other.dtype)`")
        target = get_device(device)
        return self if target is self._cell.value.device else apply(Transfer(target), self)

    def astype(self, dtype: Any) -> Any:
        """The elements converted. Floats become integers by dropping their fractions."""
        return apply(Cast(name_of(dtype)), self)

    def _concrete(self, action: str) -> Concrete:
        value = read(self._cell)
        if not isinstance(value, Concrete):
            raise unreadable(action, value)
        return value

    def _host(self, action: str) -> HostArray:
        value = self._concrete(action)
        return value.device.to_host(value.array)

    def data(self) -> HostArray:
        """The elements as they are now, read-only. Only those on a GPU are copied."""
        view = self._host("`data()`").view()
        view.flags.writeable = False
        return view

    @overwrites
    def mut_data(self) -> HostArray:
        """A writable view. Writing is not recorded, and leaves recorded ops their old values.

        On a GPU it is a CuPy array.
        """
        self._concrete("`mut_data()`")
        view: HostArray = self._cell.expose("`mut_data()`")
        return view

    def numpy(self) -> HostArray:
        """A copy of the elements in NumPy."""
        need_reader(sys._getframe(2))  # One frame is that of `methods_explain_keywords`.
        return self._host("`numpy()`").copy()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._host("`tolist()`").tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only("`item()`")

    def _only(self, action: str) -> Any:
        array = self._host(action)
        rules.need_one_element(action, self._spec)
        return array.item()

    @overwrites
    def assign(self, value: Any) -> None:
        """Overwrite the elements with a tensor of the same shape and dtype, or with one number.

        The tensor keeps its identity, and nothing is recorded.
        """
        source = need_fill("assign", value, self)
        if isinstance(source, Core):
            rules.assign(self._spec, source._spec)
            source = read(source._cell)
        if source.device is not self._cell.value.device:
            raise mixed_devices("assign", self._cell.value.device, source.device)
        self._overwrite(source.broadcast_to(*self._cell.value.shape))

    @overwrites
    @explains_keywords
    def randomize(self, dist: Distribution, rng: np.random.Generator | None = None) -> None:
        """Overwrite the elements with draws from `dist`."""
        if not isinstance(dist, Distribution):
            raise ConfigError(f"randomize needs a `tt.Distribution` first but gets {dist!r}")
        held, source = self._cell.value, stream(rng)
        spec, shape, device = held.spec, held.shape, held.device
        dist._check(spec.dtype)
        draw = live(
            lambda: from_host(dist._draw(source, now(shape), spec.dtype), device), spec, device
        )
        self._overwrite(draw)

    def _overwrite(self, value: Value) -> None:
        lazy = isinstance(value, Node) or isinstance(self._cell.value, Node)
        if lazy and RECORDER.get() is None:
            raise GraphError("a lazy tensor cannot be assigned, or assigned to; `eval` it first")
        write(self._cell, value)

    def __bool__(self) -> bool:
        return bool(self._only("a truth value"))

    def __float__(self) -> float:
        return float(self._only("`float()`"))

    def __int__(self) -> int:
        return int(self._only("`int()`"))

    def __index__(self) -> int:
        need_integer("an index", self._spec.dtype, "an integer")
        return int(self._only("an index"))

    def __format__(self, spec: str) -> str:
        return format(self._only("formatting"), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self._spec.shape:
            raise ShapeError("a scalar has no length")
        size = self._spec.shape[0]
        if not isinstance(size, int):
            raise GraphError("the length of a `-1` axis is not known until `eval`")
        return size

    def _need_no_tape(self, receiver: str) -> None:
        if self._owns_tape:
            raise TapeError(
                f"{receiver} would take this tensor's elements and lose its tape; use "
                "typedtensor's own op, or `.detach()` if you mean to drop the gradient"
            )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        self._need_no_tape("NumPy")
        if self._cell.value.device is not CPU:
            raise DeviceError(
                f"NumPy would copy this tensor from {self.device} to the host; "
                'call `.numpy()` or `.to("cpu")` if you mean that'
            )
        return np.array(self.data(), dtype, copy=copy)

    def __array_wrap__(self, array: HostArray, context: Any = None, scalar: bool = False) -> Any:
        if context is not None:  # It is a ufunc's result.
            _need_no_loss(context[0].__name__, context[1], array)
        return array[()] if scalar else array

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name, given = function.__name__, (args, tuple(kwargs.values()))
        if name in _ON_ARRAYS and args and args[0] is self:
            args = np.asarray(self), *args[1:]
        result = getattr(function, "__wrapped__", function)(*args, **kwargs)
        if name not in _FOR_SHOWING:
            _need_no_loss(name, given, result)
        return result

    def __dlpack__(self, **options: Any) -> Any:
        self._need_no_tape("DLPack")
        # Whoever receives the memory may write to it, which must not reach a recorded result.
        device = self._cell.value.device
        if isinstance(self._cell.origin, Step) or isinstance(self._cell, Row | Snapshot):
            array = device.run(self._concrete("DLPack").array.copy)
        else:
            array = self.mut_data()
        return device.run(dlpack.export, array, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        found: tuple[int, int] = self._concrete("DLPack").array.__dlpack_device__()
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles have their own identity; a parameter's is a new parameter."""
        cell = self._cell
        if isinstance(cell.origin, Step):
            raise TapeError(
                "a copy or pickle of this tensor would lose its history; "
                "use `.clone()` to keep it, or `.detach()` first to drop it"
            )
        leaf = cell.own_leaf
        kind = None if leaf is None else (leaf.is_parameter, leaf.name)
        array = self._host("copying")
        return _restore, (array, self.device, cell.role, kind, self._owns_tape)


explain_data(Access)


def _need_no_loss(function: str, arguments: object, result: object) -> None:
    """A float that NumPy has computed could pass for a term of a loss, such as a weight penalty."""
    kinds = (getattr(getattr(x, "dtype", None), "kind", None) for x in _items(result))
    if "f" in kinds and any(isinstance(x, Core) and x._cell.history for x in _items(arguments)):
        raise TapeError(
            f"NumPy's {function} would lose this tensor's gradient; use typedtensor's own op, or "
            "`.detach()` or `.numpy()` if you mean to drop the gradient"
        )


def _items(nested: object) -> Iterator[object]:
    if isinstance(nested, tuple | list):
        for item in nested:
            yield from _items(item)
    else:
        yield nested


def _restore(
    array: HostArray, device: str, role: int, kind: tuple[bool, str | None] | None, owns_tape: bool
) -> Any:
    cell = Cell(from_host(array, get_device(device)), role)
    if kind is not None:
        cell.origin = leaf = Leaf(cell, kind[0])
        leaf.name = kind[1]
    return wrap(cell, owns_tape)

"""What an op is, and the values that ops are applied to.

`Exp()(x)` works on every kind of `Value`: it computes on a `Concrete` array, adds a node to a lazy
graph, or extends a gradient history. Derivatives and composite ops are written on values, so one
definition serves all of them and can itself be differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np

from .._devices.device import CPU, Array, Backend, Device
from .._devices.dtypes import FROM_NUMPY, TO_NUMPY
from .._errors import DeviceError
from .._shapes.dtypes import HALVES
from .._shapes.spec import Spec

Pull: TypeAlias = Callable[[int, Array], Array]
"""From an input's number and the result's gradient, that input's gradient."""


@dataclass_transform()
class Op:
    """One operation. A subclass's annotated fields are its parameters, and make it equal or not.

    Parameters must not depend on sizes that a lazy graph may not know yet, unless the op is only
    used inside derivatives and `Composite.expand`, where every size is known. A number that may
    change between compiled steps (a bound, a rate) is an input of rank 0, not a parameter.
    """

    widens: ClassVar[bool] = True
    """Whether half-precision inputs are computed in f32. Ops that only move data say no."""

    reads_inputs: ClassVar[bool] = True
    reads_output: ClassVar[bool] = False
    """What `backward` needs the elements of. The tape keeps only the spec of the rest."""

    transparent: ClassVar[bool] = False
    """Whether the op has no `backward`, and is differentiated through its expansion."""

    pure: ClassVar[bool] = True
    """Whether the result depends on the inputs alone, with no effect, so that it can be folded."""

    shortcut: ClassVar[Any] = None
    """A host kernel for both directions, for the few ops in which dispatch is most of the cost.

    `shortcut(xp, *arrays)` takes f32 or f64, and gives the result and a `Pull`, or `None` to
    decline. Like any kernel it is tested against the definition.
    """

    def __init_subclass__(cls) -> None:
        if cls.__annotations__:
            dataclass(cls, eq=False, repr=False)

    def infer(self, *args: Any, **kwargs: Any) -> Spec:
        """The result's spec, from the inputs' specs. It calls a rule of `_shapes`."""
        raise NotImplementedError

    def forward(self, xp: Backend, *args: Any, **kwargs: Any) -> Array:
        """The result, from the inputs' arrays. It may be a view, and must not change them."""
        raise NotImplementedError

    def backward(self, *args: Any, **kwargs: Any) -> Value | None:
        """`backward(which, grad, out, *inputs)`: the gradient of float input number `which`.

        It may keep the shape that the input was broadcast to. `None` means that the input is
        only a setting or a mask, through which no gradient is meant to flow.
        """
        raise NotImplementedError

    def __call__(self, *inputs: Value) -> Value:
        top, specs, half = inputs[0], [], False
        for value in inputs:
            specs.append(value.spec)
            if value.level > top.level:
                top = value
            if value.spec.dtype in HALVES:
                half = True
            if value.device is not top.device:
                raise mixed_devices(self, top.device, value.device)
        spec = self.infer(*specs)
        if half and self.widens:
            return self(*map(_widened, inputs)).astype(spec.dtype)
        return top.interpret(self, spec, inputs)

    def result_shape(self, *inputs: Value) -> tuple[int, ...]:
        """For an expansion, in which every size is known."""
        return Value(self.infer(*[x.spec for x in inputs]), inputs[0].device).shape

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        """The result for `Concrete` inputs."""
        device = inputs[0].device
        array = device.run(self.forward, device.xp, *[x.array for x in inputs])
        # NumPy gives scalars at rank 0, and a value always holds an array.
        return Concrete(
            spec, array if spec.shape or device is not CPU else np.asarray(array), device
        )

    def pull(self, which: int, grad: Value, out: Value, inputs: Sequence[Value]) -> Value | None:
        """`backward`, summed over the axes along which the input was broadcast."""
        if self.widens and grad.spec.dtype in HALVES:
            wide_inputs = list(map(_widened, inputs)) if self.reads_inputs else inputs
            wide_out = _widened(out) if self.reads_output else out
            wide = self.pull(which, _widened(grad), wide_out, wide_inputs)
            return None if wide is None else wide.astype(inputs[which].dtype)
        result = self.backward(which, grad, out, *inputs)
        shape = inputs[which].shape
        if result is None or result.shape == shape:
            return result
        lead = len(result.shape) - len(shape)
        axes = [i for i, n in enumerate(result.shape) if i < lead or n != shape[i - lead]]
        return result.sum(tuple(axes)).reshape(*shape)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


class Composite(Op):
    """An op defined in terms of others, which is all that the compiler needs to fuse it.

    It may add a `backward` that is more exact or cheaper than its expansion's, and a `forward`
    for the host that is faster than its expansion and tested against it.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.transparent = cls.backward is Op.backward

    def expand(self, *args: Any, **kwargs: Any) -> Value:
        """The result, from the input values."""
        raise NotImplementedError

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        if type(self).forward is not Op.forward and inputs[0].device is CPU:
            return Op.compute(self, spec, inputs)
        result = self.expand(*inputs)
        assert isinstance(result, Concrete)
        return result


class Value:
    """An immutable array-like. A bare `Value` has a spec but no elements."""

    __slots__ = ("device", "spec")

    level: ClassVar[int] = 0
    """Among an op's inputs, the kind of value with the highest level interprets the op."""

    def __init__(self, spec: Spec, device: Device) -> None:
        self.spec = spec
        self.device = device

    def interpret(self, op: Op, spec: Spec, inputs: Sequence[Value]) -> Value:
        """The result of `op`, whose rule has been checked."""
        return op.compute(spec, inputs)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, for code that runs only once they are all known."""
        return self.spec.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> str | None:
        return self.spec.dtype

    def like(self, other: Operand) -> Value:
        """`other` as a value: a number takes this value's dtype and device."""
        if isinstance(other, Value):
            return other
        if isinstance(other, live.LiveFloat):
            return other.value.astype(self.spec.dtype).to(self.device)
        return scalar(other, self.spec.dtype, self.device)

    def full_like(self, number: float) -> Value:
        return self.like(number).broadcast_to(*self.shape)

    def astype(self, dtype: str | None) -> Value:
        return self if dtype == self.spec.dtype else arithmetic.Cast(dtype)(self)

    def to(self, device: Device) -> Value:
        return self if device is self.device else transfer.Transfer(device)(self)

    def reshape(self, *sizes: int) -> Value:
        return self if sizes == self.spec.shape else layout.Reshape(sizes)(self)

    def broadcast_to(self, *sizes: int) -> Value:
        return self if sizes == self.spec.shape else layout.BroadcastTo(sizes)(self)

    def permute(self, *axes: int) -> Value:
        return layout.Permute(axes)(self)

    @property
    def mT(self) -> Value:
        rank = len(self.spec.shape)
        return self.permute(*range(rank - 2), rank - 1, rank - 2)

    def sum(self, axes: tuple[int, ...] | None = None, keepdims: bool = False) -> Value:
        return reductions.Sum(axes, keepdims)(self)

    def where(self, mask: Value) -> Value:
        """These elements where `mask` holds and zero elsewhere, even in place of inf or NaN."""
        return arithmetic.Mask()(self, mask)

    def or_one(self) -> Value:
        """These elements with 1 in place of 0, to divide by or take the logarithm of."""
        return arithmetic.Where()(self.equals(0), self.like(1), self)

    def equals(self, other: Operand) -> Value:
        return arithmetic.Compare("==")(self, self.like(other))

    def differs(self, other: Operand) -> Value:
        return arithmetic.Compare("!=")(self, self.like(other))

    def __lt__(self, other: Operand) -> Value:
        return arithmetic.Compare("<")(self, self.like(other))

    def __le__(self, other: Operand) -> Value:
        return arithmetic.Compare("<=")(self, self.like(other))

    def __gt__(self, other: Operand) -> Value:
        return arithmetic.Compare(">")(self, self.like(other))

    def __ge__(self, other: Operand) -> Value:
        return arithmetic.Compare(">=")(self, self.like(other))

    def __and__(self, other: Value) -> Value:
        return arithmetic.Logical("and")(self, other)

    def __or__(self, other: Value) -> Value:
        return arithmetic.Logical("or")(self, other)

    def __invert__(self) -> Value:
        return arithmetic.Invert()(self)

    def __neg__(self) -> Value:
        return arithmetic.Negate()(self)

    def __add__(self, other: Operand) -> Value:
        return arithmetic.Add()(self, self.like(other))

    def __sub__(self, other: Operand) -> Value:
        return arithmetic.Subtract()(self, self.like(other))

    def __mul__(self, other: Operand) -> Value:
        return arithmetic.Multiply()(self, self.like(other))

    def __truediv__(self, other: Operand) -> Value:
        return arithmetic.Divide()(self, self.like(other))

    def __pow__(self, other: Operand) -> Value:
        if isinstance(other, Value | live.LiveFloat):
            return arithmetic.Power()(self, self.like(other))
        return arithmetic.ConstantPower(other)(self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __matmul__(self, other: Value) -> Value:
        return products.MatMul()(self, other)


Operand: TypeAlias = Value | float


class Concrete(Value):
    """A value whose elements are in an array, which nobody changes while the value is in use."""

    __slots__ = ("array",)

    def __init__(self, spec: Spec, array: Array, device: Device) -> None:
        self.spec = spec
        self.array = array
        self.device = device


def from_host(array: np.ndarray[Any, Any], device: Device = CPU) -> Concrete:
    """A value that takes over a NumPy array of a supported dtype."""
    return Concrete(Spec(array.shape, FROM_NUMPY[array.dtype]), device.from_host(array), device)


def scalar(number: float, dtype: str | None, device: Device) -> Concrete:
    """A constant of rank 0."""
    return _scalar(number, str(number) if number == 0 else "", dtype, device)


@lru_cache(maxsize=512, typed=True)
def _scalar(number: float, zero_sign: str, dtype: str | None, device: Device) -> Concrete:
    return from_host(CPU.run(np.array, number, TO_NUMPY[dtype]), device)


def _widened(x: Value) -> Value:
    return x.astype("f32") if x.spec.dtype in HALVES else x


def mixed_devices(op: Op | str, first: Device, second: Device) -> DeviceError:
    name = op if isinstance(op, str) else getattr(op, "name", type(op).__name__)
    card = (second if first is CPU else first).name
    return DeviceError(
        f"{name} cannot mix {first.name} with {second.name}; move the tensor or the module with "
        f'`.to("{card}")`, or make it with `device="{card}"`'
    )


# Values are written with these ops, and these ops with values.
from . import arithmetic, layout, live, products, reductions, transfer  # noqa: E402

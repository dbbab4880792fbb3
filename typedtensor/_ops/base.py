"""What an op is, and the values that ops are applied to.

`Exp()(x)` works on every kind of `Value`: it computes on a `Concrete` array, adds a node to a lazy
graph, or extends a gradient history. Derivatives and composite ops are written on values, so one
definition serves all of them and can itself be differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar, Final, TypeAlias, cast, dataclass_transform

import numpy as np

from .. import _native
from .._devices.device import CPU, Array, Backend, Device, quiet
from .._devices.dtypes import FROM_NUMPY, TO_NUMPY
from .._errors import DeviceError
from .._shapes.dtypes import HALVES
from .._shapes.spec import Spec
from .._shapes.varying import Size, identical
from .monitoring import MONITORS

LARGE: Final = 1 << 16
"""The elements from which native code repays the cost of calling it."""

_ARRAY: Final = attrgetter("array")

VJP: TypeAlias = Callable[[Sequence[int], Any], Sequence[Array]]
"""A vector-Jacobian product on arrays: from the positions of some inputs and the gradient of the
result, the gradients of those inputs."""


class _ClassName:
    """An op's default name. It is absent on the class, so a `name` field gets no default."""

    def __get__(self, op: object, owner: type) -> str:
        if op is None:
            raise AttributeError("name")
        return owner.__name__


@dataclass_transform()
class Op:
    """One operation. A subclass's annotated fields are its parameters, and make it equal or not.

    Parameters must not depend on sizes that a lazy graph may not know yet, unless the op is only
    used inside derivatives and `Composite.expand`, where every size is known. A number that may
    change between compiled steps (a bound, a rate) is an input of rank 0, not a parameter.
    """

    name: str = cast(str, _ClassName())
    """What messages call the op."""

    widens: ClassVar[bool] = True
    """Whether half-precision inputs are computed in f32. Ops that only move data say no."""

    reads_inputs: ClassVar[bool] = True
    reads_output: ClassVar[bool] = False
    """What `backward` needs the elements of. The tape keeps only the spec of the rest."""

    transparent: ClassVar[bool] = False
    """Whether the op has no `backward`, and is differentiated through its expansion."""

    joint: ClassVar[bool] = False
    """Whether the op has a `vjp` of its own, which is then asked once for all its inputs."""

    pure: bool = True
    """Whether the result depends on the inputs alone, with no effect, so that it can be folded."""

    must_run: bool = False
    """Whether a plan runs the op even if nothing uses its result, as it does a check."""

    native_from: ClassVar[int] = 0
    """If not 0, eager code runs the op as native code once an input has this many elements."""

    native_whole: ClassVar[bool] = False
    """Whether a large transparent op is one step of the tape, with one plan for its gradients."""

    expands: ClassVar[bool] = False
    """Whether the host computes the op through its expansion."""

    replays: ClassVar[bool] = True
    """Whether a recipe may stand for the op: `compute` gives what `forward` or the expansion does,
    and neither that nor the derivative runs the user's code."""

    shortcut: ClassVar[Any] = None
    """A host kernel for both directions, for the few ops in which dispatch is most of the cost.

    `shortcut(xp, *arrays)` takes f32 or f64, and gives the result and a `VJP`, or `None` to
    decline. Like any kernel it is tested against the definition.
    """

    def __init_subclass__(cls) -> None:
        if cls.__annotations__:
            dataclass(cls, eq=False, repr=False)
        cls.joint = cls.vjp is not Op.vjp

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

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        """The gradients of the inputs at the `wanted` positions, in that order.

        An op whose inputs' gradients share work defines this in place of `backward`.
        """
        return [self.backward(which, grad, out, *inputs) for which in wanted]

    def forward_inputs(self, count: int) -> Sequence[int]:
        """Which of its `count` inputs the result is computed from."""
        return range(count)

    def backprop_inputs(self, count: int) -> Sequence[int]:
        """Which of its `count` inputs the op hands a gradient to."""
        return range(count)

    def __call__(self, *inputs: Value) -> Value:
        if MONITORS and MONITORS[0].idle:
            return cast(Value, MONITORS[0].run_op(self, inputs))
        top, specs, half = inputs[0], [], False
        level, device = top.level, top.device
        for value in inputs:
            specs.append(spec := value.spec)
            if value.level > level:
                top, level = value, value.level
            if spec.dtype in HALVES:
                half = True
            if value.device is not device:
                raise mixed_devices(self, device, value.device)
        spec = self.infer(*specs)
        if not level and device is CPU:
            result: Value | None = None
            if self.native_from and self.is_large(inputs):
                result = _native.kernels().run(self, spec, inputs)
            elif self.expands or (half and self.widens):
                result = BASIC.by_recipe(self, specs, inputs)
            if result is not None:
                return result
        if half and self.widens:
            return self.narrowed(self(*map(widened, inputs)), spec)
        return top.interpret(self, spec, inputs) if level else self.compute(spec, inputs)

    def fixed_sizes(self, inputs: Sequence[Value]) -> Collection[int]:
        """The sizes by which its native kernels are chosen. One plan serves any of the others."""
        return ()

    def is_large(self, inputs: Sequence[Any]) -> bool:
        """Whether these values, concrete or hollow, are worth native code."""
        for x in inputs:
            if type(x) is Concrete and x.array.size >= self.native_from:
                return x.device is CPU
        return False

    def narrowed(self, result: Value, spec: Spec) -> Value:
        """A result that was computed in f32, in the dtype of `spec`."""
        return _rounded(result, spec.dtype)

    def result_shape(self, *inputs: Value) -> tuple[int, ...]:
        """For an expansion, in which every size is known."""
        return Value(self.infer(*[x.spec for x in inputs]), inputs[0].device).shape

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        """The result for `Concrete` inputs."""
        device, arrays = inputs[0].device, map(_ARRAY, inputs)
        if device is not CPU:
            return Concrete(spec, device.run(self.forward, device.xp, *arrays), device)
        array = quiet().run(self.forward, np, *arrays)
        # NumPy gives scalars at rank 0, and a value always holds an array.
        return Concrete(spec, array if spec.shape else np.asarray(array), CPU)

    def input_gradients(
        self, wanted: Sequence[int], grad: Value, out: Value, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        """What a backward pass calls: `vjp`, with each gradient in its input's shape and dtype."""
        if self.widens and grad.spec.dtype in HALVES:
            wide_inputs = list(map(widened, inputs)) if self.reads_inputs else inputs
            wide_out = widened(out) if self.reads_output else out
            shares = self.vjp(wanted, widened(grad), wide_out, wide_inputs)
        elif len(wanted) == 1 and not self.joint:  # the usual case, sooner
            share, x = self.backward(wanted[0], grad, out, *inputs), inputs[wanted[0]]
            return (fitted(share, x),)
        else:
            shares = self.vjp(wanted, grad, out, inputs)
        return [fitted(share, inputs[which]) for which, share in zip(wanted, shares, strict=True)]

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
        cls.transparent = cls.backward is Op.backward and not cls.joint
        cls.expands = cls.forward is Op.forward

    def expand(self, *args: Any, **kwargs: Any) -> Value:
        """The result, from the input values."""
        raise NotImplementedError

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        if not self.expands and inputs[0].device is CPU:
            return Op.compute(self, spec, inputs)
        result = self.expand(*inputs)
        assert isinstance(result, Concrete)
        return result


class _Basic:
    """The ops behind the operators of `Value`. `operators` fills it when the package loads."""

    add: Op
    subtract: Op
    multiply: Op
    divide: Op
    power: Op
    negate: Op
    invert: Op
    where: Op
    mask: Op
    matmul: Op
    constant_power: Callable[[float], Op]
    compare: Callable[[str], Op]
    logical: Callable[[str], Op]
    cast: Callable[[str | None], Op]
    transfer: Callable[[Device], Op]
    reshape: Callable[[tuple[int, ...]], Op]
    permute: Callable[[tuple[int, ...]], Op]
    broadcast_to: Callable[[tuple[int, ...]], Op]
    sum: Callable[[tuple[int, ...] | None, bool], Op]
    size: Callable[[int, Device], Value]
    unbound: Callable[[Value], Value]
    """A constant as a node that any graph takes in, so that ops on it are recorded, not run."""
    by_recipe: Callable[[Op, list[Spec], Sequence[Value]], Value | None]


BASIC: Final = _Basic()


class LiveNumber:
    """Stands in for a Python number whose value is known only when a compiled step runs."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value  # of rank 0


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
    def plain(self) -> Value:
        """This value without a history."""
        return self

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
        if isinstance(other, LiveNumber):
            return other.value.astype(self.spec.dtype).to(self.device)
        if isinstance(other, Size):
            return BASIC.size(other, self.device).astype(self.spec.dtype)
        return scalar(other, self.spec.dtype, self.device)

    def full_like(self, number: float) -> Value:
        return self.like(number).broadcast_to(*self.shape)

    def astype(self, dtype: str | None) -> Value:
        return self if dtype == self.spec.dtype else BASIC.cast(dtype)(self)

    def to(self, device: Device) -> Value:
        return self if device is self.device else BASIC.transfer(device)(self)

    def reshape(self, *sizes: int) -> Value:
        return self if identical(sizes, self.spec.shape) else BASIC.reshape(sizes)(self)

    def broadcast_to(self, *sizes: int) -> Value:
        return self if identical(sizes, self.spec.shape) else BASIC.broadcast_to(sizes)(self)

    def permute(self, *axes: int) -> Value:
        return BASIC.permute(axes)(self)

    @property
    def mT(self) -> Value:
        rank = len(self.spec.shape)
        return self.permute(*range(rank - 2), rank - 1, rank - 2)

    def sum(self, axes: tuple[int, ...] | None = None, keepdims: bool = False) -> Value:
        return BASIC.sum(axes, keepdims)(self)

    def where(self, mask: Value) -> Value:
        """These elements where `mask` holds and zero elsewhere, even in place of inf or NaN."""
        return BASIC.mask(self, mask)

    def or_one(self) -> Value:
        """These elements with 1 in place of 0, to divide by or take the logarithm of."""
        return BASIC.where(self.equals(0), self.like(1), self)

    def equals(self, other: Operand) -> Value:
        return BASIC.compare("==")(self, self.like(other))

    def differs(self, other: Operand) -> Value:
        return BASIC.compare("!=")(self, self.like(other))

    def __lt__(self, other: Operand) -> Value:
        return BASIC.compare("<")(self, self.like(other))

    def __le__(self, other: Operand) -> Value:
        return BASIC.compare("<=")(self, self.like(other))

    def __gt__(self, other: Operand) -> Value:
        return BASIC.compare(">")(self, self.like(other))

    def __ge__(self, other: Operand) -> Value:
        return BASIC.compare(">=")(self, self.like(other))

    def __and__(self, other: Value) -> Value:
        return BASIC.logical("and")(self, other)

    def __or__(self, other: Value) -> Value:
        return BASIC.logical("or")(self, other)

    def __invert__(self) -> Value:
        return BASIC.invert(self)

    def __neg__(self) -> Value:
        return BASIC.negate(self)

    def __add__(self, other: Operand) -> Value:
        return BASIC.add(self, self.like(other))

    def __sub__(self, other: Operand) -> Value:
        return BASIC.subtract(self, self.like(other))

    def __mul__(self, other: Operand) -> Value:
        return BASIC.multiply(self, self.like(other))

    def __truediv__(self, other: Operand) -> Value:
        return BASIC.divide(self, self.like(other))

    def __pow__(self, other: Operand) -> Value:
        if isinstance(other, Value | LiveNumber):
            return BASIC.power(self, self.like(other))
        return BASIC.constant_power(other)(self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __matmul__(self, other: Value) -> Value:
        return BASIC.matmul(self, other)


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


def widened(x: Value) -> Value:
    """`x` in f32, if it is in half precision."""
    return _rounded(x, "f32") if x.spec.dtype in HALVES else x


def _rounded(x: Value, dtype: str | None) -> Value:
    """`astype` to or from half precision. For a small array, an op costs more than the work."""
    if type(x) is not Concrete or x.device is not CPU or x.array.size >= LARGE or MONITORS:
        return x.astype(dtype)
    if dtype == "f32":
        return Concrete(Spec(x.spec.shape, dtype), x.array.astype(np.float32), CPU)
    if dtype not in HALVES or x.spec.dtype != "f32":
        return x.astype(dtype)
    return Concrete(Spec(x.spec.shape, dtype), CPU.run(x.array.astype, TO_NUMPY[dtype]), CPU)


def fitted(grad: Value | None, x: Value) -> Value | None:
    """A gradient for `x`, summed over the axes along which `x` was broadcast, and in its dtype."""
    if grad is None:
        return None
    lead = len(grad.spec.shape) - len(x.spec.shape)
    if not lead and grad.spec == x.spec:
        return grad
    axes = [i for i, n in enumerate(grad.shape) if i < lead or n != x.shape[i - lead]]
    return (grad.sum(tuple(axes)).reshape(*x.shape) if axes else grad).astype(x.dtype)


def mixed_devices(op: Op | str, first: Device, second: Device) -> DeviceError:
    name = op if isinstance(op, str) else op.name
    card = (second if first is CPU else first).name
    return DeviceError(
        f"{name} cannot mix {first.name} with {second.name}; move the tensor or the module with "
        f'`.to("{card}")`, or make it with `device="{card}"`'
    )

"""Operators, comparisons, selection and casts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Final

from .._devices.device import CPU, Array, Backend
from .._devices.dtypes import FROM_NUMPY, TO_NUMPY
from .._errors import DTypeError
from .._shapes import elementwise as rules
from .._shapes.dtypes import FLOATS, HALVES, INTEGERS
from .._shapes.spec import Spec
from . import functions
from .base import LARGE, Composite, Op, Value


class Arithmetic(Op):
    native_from = LARGE

    def is_large(self, inputs: Sequence[Any]) -> bool:
        """NumPy is as fast, except in half precision and where it repeats an operand along axes."""
        a, b = inputs[0].spec, inputs[1].spec
        if a.dtype not in HALVES:
            if a.shape == b.shape or not a.shape or not b.shape:
                return False
            if inputs[2:] and not self.reads_inputs:  # A plan would copy the gradient of a sum.
                return False
        return super().is_large(inputs)


class Add(Arithmetic):
    reads_inputs = False

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("add", a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return a + b

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return grad


class Subtract(Arithmetic):
    reads_inputs = False

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("subtract", a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return a - b

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return -grad if which else grad


class Multiply(Arithmetic):
    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("multiply", a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return a * b

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return grad * (a if which else b)


class Divide(Arithmetic):
    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.divide(a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return a / b

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return -grad * (a / b / b) if which else grad / b


class Power(Op):
    reads_output = True

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.power(a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        if b.dtype.kind == "i" and (b < 0).any():
            raise DTypeError(rules.NEGATIVE_POWER)
        return xp.power(a, b)

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        # x ** 0 and 0 ** y are flat, where the usual formulas give 0 * inf.
        if which == 0:
            return grad * b * a ** (b - 1).where(b.differs(0))
        return grad * out * functions.Log()(Where()(a.equals(0) & (b >= 0), a.like(1), a))


class ConstantPower(Composite):
    """A power by multiplication or a root, for the exponents that are common."""

    exponent: float
    native_from, native_whole = LARGE, True

    def infer(self, x: Spec) -> Spec:
        return rules.power(x, self.exponent)

    def is_large(self, inputs: Sequence[Any]) -> bool:
        """Any other power is one op, and its exponent may differ at each call."""
        return self.exponent in (2, 3, 4) and super().is_large(inputs)

    def expand(self, x: Value) -> Value:
        if self.exponent == 1:
            return Identity()(x)
        if self.exponent == -1:
            return 1 / x
        if self.exponent == 2:
            return x * x
        if self.exponent == 3:
            return x * x * x
        if self.exponent == 4:
            square = x * x
            return square * square
        if self.exponent == 0.5:
            return functions.Sqrt()(x)
        return Power()(x, x.like(self.exponent))


class Negate(Op):
    reads_inputs = False

    def infer(self, x: Spec) -> Spec:
        return rules.numeric("negate", x)

    def forward(self, xp: Backend, x: Array) -> Array:
        return -x

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return -grad


class Extremum(Op):
    """The larger or smaller of two. NaN passes through, and a tie shares the gradient."""

    name: str  # "maximum" or "minimum"

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic(self.name, a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return getattr(xp, self.name)(a, b)

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        ours, theirs = (b, a) if which else (a, b)
        loses = ours < theirs if self.name == "maximum" else ours > theirs
        return Where()(a.equals(b), grad * 0.5, grad).where(~loses)


_COMPARISONS: Final = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Compare(Op):
    symbol: str

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.compare(a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return _COMPARISONS[self.symbol](a, b)


class Logical(Op):
    name: str  # "and", "or" or "xor"

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.logical(self.name, a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return getattr(xp, f"bitwise_{self.name}")(a, b)


class Invert(Op):
    def infer(self, x: Spec) -> Spec:
        return rules.invert(x)

    def forward(self, xp: Backend, x: Array) -> Array:
        return ~x


class Where(Op):
    reads_inputs = False
    native_from = LARGE

    def infer(self, condition: Spec, a: Spec, b: Spec) -> Spec:
        return rules.where(condition, a, b)

    def forward(self, xp: Backend, condition: Array, a: Array, b: Array) -> Array:
        if xp is CPU.xp and condition.size < 1024:
            return xp.where(condition, a, b)
        bits = f"u{a.itemsize}"
        if xp is not CPU.xp:  # CuPy's `where` has no loop for bf16.
            return xp.where(condition, a.view(bits), b.view(bits)).view(a.dtype)
        # `where` branches on each element, which an irregular mask makes several times slower.
        chosen = (a.view(bits) ^ b.view(bits)) * condition
        chosen ^= b.view(bits)
        return chosen.view(a.dtype)

    def backward(self, which: int, grad: Value, out: Value, condition: Value, *_: Value) -> Value:
        return grad.where(condition if which == 1 else ~condition)


class Mask(Op):
    """`where(mask, x, 0)`."""

    reads_inputs = False

    def infer(self, x: Spec, mask: Spec) -> Spec:
        return rules.where(mask, x, Spec((), x.dtype))

    def forward(self, xp: Backend, x: Array, mask: Array) -> Array:
        # Multiplying the bits has no branch to mispredict, and leaves no NaN behind.
        bits = x.view(f"u{x.itemsize}")
        return (bits * mask).view(x.dtype)

    def backward(self, which: int, grad: Value, out: Value, x: Value, mask: Value) -> Value:
        return grad.where(mask)


class Cast(Op):
    """Hardware disagrees on floats that no integer can hold, so this fixes one answer.

    NaN and whatever is out of range give the lowest i32 or i64, and u8 is the low byte of the i32.
    Half precision is reached through f32. `native/elements.h` does the same.
    """

    dtype: str | None
    widens = False
    reads_inputs = False
    native_from = LARGE

    def infer(self, x: Spec) -> Spec:
        return rules.astype(x, self.dtype)

    def forward(self, xp: Backend, x: Array) -> Array:
        source = FROM_NUMPY[x.dtype]
        if source in FLOATS and self.dtype in INTEGERS:
            x = x.astype(xp.float32) if source in HALVES else x
            whole, limit = (xp.int64, 2.0**63) if self.dtype == "i64" else (xp.int32, 2.0**31)
            x = xp.where(xp.abs(x) < limit, x, x.dtype.type(-limit)).astype(whole)
        elif self.dtype in HALVES:
            x = x.astype(xp.float32, copy=False)
        return x.astype(TO_NUMPY[self.dtype])

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value | None:
        return grad.astype(x.dtype)

    def is_large(self, inputs: Sequence[Any]) -> bool:
        """NumPy is slow only to and from half precision."""
        return (self.dtype in HALVES or inputs[0].dtype in HALVES) and super().is_large(inputs)


class Reconciled(Composite):
    """An f32 master copy, but for the elements that someone has since overwritten in `rounded`."""

    widens = False
    native_from = LARGE

    def infer(self, master: Spec, rounded: Spec) -> Spec:
        return master

    def expand(self, master: Value, rounded: Value) -> Value:
        return Where()(master.astype(rounded.dtype).equals(rounded), master, rounded.astype("f32"))


class Identity(Op):
    widens = False
    reads_inputs = False

    def infer(self, x: Spec) -> Spec:
        return x

    def forward(self, xp: Backend, x: Array) -> Array:
        return x

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value | None:
        return grad


class StopGradient(Identity):
    def backprop_inputs(self, count: int) -> Sequence[int]:
        return ()

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> None:
        return None


class Anchor(Composite):
    """A derivative, tied to its variable, so that the next one is zero where it would be absent."""

    widens = False
    reads_inputs = False

    def infer(self, slope: Spec, x: Spec) -> Spec:
        return slope

    def expand(self, slope: Value, x: Value) -> Value:
        return slope

    def backward(self, which: int, grad: Value, out: Value, slope: Value, x: Value) -> Value:
        return x.full_like(0) if which else grad

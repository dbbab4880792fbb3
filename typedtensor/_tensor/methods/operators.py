"""Python's operators on tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from ..._errors import DTypeError
from ..._ops import arithmetic as ops
from ..._ops.base import Op
from ..._ops.division import FloorDivide, Remainder
from ..._ops.live import is_live
from ..._ops.products import Product
from ..core import Core, apply, operand
from ..spellings import methods_explain_keywords
from .numbers import in_single_precision, is_half_with_number
from .updating import augmented


@methods_explain_keywords
class Operators(Core):
    __slots__ = ()
    __array_priority__ = 1e6  # A NumPy value on the left defers to these methods.

    def _binary(self, name: str, op: Op, other: object, reflected: bool = False) -> Any:
        if isinstance(other, Core):
            return apply(op, other, self) if reflected else apply(op, self, other)
        # A comparison rounds the number, so that a tensor made from 0.1 equals 0.1.
        widens = not (name == "compare" or type(op) is ops.Logical)
        if widens and is_half_with_number(self, other):
            return in_single_precision(self, lambda x: x._binary(name, op, other, reflected))
        theirs = operand(name, other, self)
        if theirs is None:
            if isinstance(other, list):  # Python would compare identities, or repeat the list.
                raise DTypeError(f"cannot {name} a tensor with a list; convert it with `tt.tensor`")
            return NotImplemented
        return apply(op, theirs, self) if reflected else apply(op, self, theirs)

    def __add__(self, other: Any) -> Any:
        return self._binary("add", ops.Add(), other)

    def __radd__(self, other: Any) -> Any:
        return self._binary("add", ops.Add(), other, reflected=True)

    def __sub__(self, other: Any) -> Any:
        return self._binary("subtract", ops.Subtract(), other)

    def __rsub__(self, other: Any) -> Any:
        return self._binary("subtract", ops.Subtract(), other, reflected=True)

    if not TYPE_CHECKING:
        __iadd__, __isub__, __imul__ = augmented("+"), augmented("-"), augmented("*")
        __itruediv__, __ifloordiv__, __imod__ = augmented("/"), augmented("//"), augmented("%")
        __ipow__, __imatmul__ = augmented("**"), augmented("@")
        __iand__, __ior__, __ixor__ = augmented("&"), augmented("|"), augmented("^")

    def __mul__(self, other: Any) -> Any:
        return self._binary("multiply", ops.Multiply(), other)

    def __rmul__(self, other: Any) -> Any:
        return self._binary("multiply", ops.Multiply(), other, reflected=True)

    def __truediv__(self, other: Any) -> Any:
        return self._binary("divide", ops.Divide(), other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._binary("divide", ops.Divide(), other, reflected=True)

    def __floordiv__(self, other: Any) -> Any:
        """The quotient, rounded down as in Python.

        >>> import typedtensor as tt
        >>> x = tt.tensor([7, -7])
        >>> (x // 2).tolist(), (x % 2).tolist()
        ([3, -4], [1, 1])
        """
        return self._binary("floor_divide", FloorDivide(), other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._binary("floor_divide", FloorDivide(), other, reflected=True)

    def __mod__(self, other: Any) -> Any:
        """What `//` leaves over. It has the divisor's sign."""
        return self._binary("remainder", Remainder(), other)

    def __rmod__(self, other: Any) -> Any:
        return self._binary("remainder", Remainder(), other, reflected=True)

    def __pow__(self, other: Any) -> Any:
        if isinstance(other, int | float) and not is_live(other):
            return apply(ops.ConstantPower(other), self)
        return self._binary("power", ops.Power(), other)

    def __rpow__(self, other: Any) -> Any:
        return self._binary("power", ops.Power(), other, reflected=True)

    def __matmul__(self, other: Any) -> Any:
        return self._binary("matmul", Product(), other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._binary("matmul", Product(), other, reflected=True)

    def __neg__(self) -> Self:
        result: Self = apply(ops.Negate(), self)
        return result

    def __pos__(self) -> Self:
        return self

    def __eq__(self, other: object) -> Any:
        return self._binary("compare", ops.Compare("=="), other)

    def __ne__(self, other: object) -> Any:
        return self._binary("compare", ops.Compare("!="), other)

    __hash__ = object.__hash__

    def __lt__(self, other: Any) -> Any:
        return self._binary("compare", ops.Compare("<"), other)

    def __le__(self, other: Any) -> Any:
        return self._binary("compare", ops.Compare("<="), other)

    def __gt__(self, other: Any) -> Any:
        return self._binary("compare", ops.Compare(">"), other)

    def __ge__(self, other: Any) -> Any:
        return self._binary("compare", ops.Compare(">="), other)

    def __and__(self, other: Any) -> Any:
        return self._binary("logical-and", ops.Logical("and"), other)

    def __rand__(self, other: Any) -> Any:
        return self._binary("logical-and", ops.Logical("and"), other, reflected=True)

    def __or__(self, other: Any) -> Any:
        return self._binary("logical-or", ops.Logical("or"), other)

    def __ror__(self, other: Any) -> Any:
        return self._binary("logical-or", ops.Logical("or"), other, reflected=True)

    def __xor__(self, other: Any) -> Any:
        return self._binary("logical-xor", ops.Logical("xor"), other)

    def __rxor__(self, other: Any) -> Any:
        return self._binary("logical-xor", ops.Logical("xor"), other, reflected=True)

    def __invert__(self) -> Self:
        result: Self = apply(ops.Invert(), self)
        return result

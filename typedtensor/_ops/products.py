"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from .. import _native
from .._devices.device import Array, Backend
from .._shapes import products as rules
from .._shapes.spec import Spec
from . import along
from .base import LARGE, Composite, Op, Value
from .joining import Roll

_QUICK: Final = 1 << 13  # elements
_ON_ONE_THREAD: Final = 1 << 18  # multiplications, in OpenBLAS


class MatMul(Op):
    """The product of matrices, or of stacks of them whose leading axes broadcast."""

    native_from = LARGE

    def is_large(self, inputs: Sequence[Any]) -> bool:
        return super().is_large(inputs) and _beats_blas(
            inputs[0], inputs[0].shape[-2:-1], inputs[1].shape[-1]
        )

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.matmul(a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        # BLAS cannot read a broadcast matrix, such as the gradient of a sum.
        return (a.copy() if 0 in a.strides[-2:] else a) @ (b.copy() if 0 in b.strides[-2:] else b)

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return a.mT @ grad if which else grad @ b.mT


class Product(Composite):
    """`@` at any rank."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.matmul(a, b)

    def expand(self, a: Value, b: Value) -> Value:
        shape = self.result_shape(a, b)
        if len(b.shape) == 1:
            b = b.reshape(*b.shape, 1)
        if len(b.shape) == 2 or len(a.shape) == 1:
            a = rows(a)  # One large product is faster than a stack of small ones.
        return (a @ b).reshape(*shape)


class Linear(Composite):
    """`x @ weight.T + bias`, where the bias is optional."""

    native_from = LARGE

    def is_large(self, inputs: Sequence[Any]) -> bool:
        return super().is_large(inputs) and _beats_blas(
            inputs[0], inputs[0].shape[:-1], inputs[1].shape[0]
        )

    def infer(self, x: Spec, weight: Spec, *bias: Spec) -> Spec:
        return rules.linear(x, weight, *bias)

    def expand(self, x: Value, weight: Value, *bias: Value) -> Value:
        result = rows(x) @ weight.mT
        return (result + bias[0] if bias else result).reshape(*x.shape[:-1], weight.shape[0])

    def forward(self, xp: Backend, x: Array, weight: Array, *bias: Array) -> Array:
        result = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) @ weight.T
        if bias:
            result += bias[0]
        return result.reshape(*x.shape[:-1], weight.shape[0])

    def backward(self, which: int, grad: Value, out: Value, x: Value, *layer: Value) -> Value:
        if which == 0:
            return (rows(grad) @ layer[0]).reshape(*x.shape)
        return rows(grad).mT @ rows(x) if which == 1 else rows(grad).sum((0,))

    def shortcut(self, xp: Backend, x: Array, weight: Array, *bias: Array) -> Any:
        matrix = x if x.ndim == 2 and x.flags.forc else _matrix(x)
        # `dot` is quicker to call, but clears its result first.
        product = xp.ndarray.dot if x.size + weight.size <= _QUICK else xp.matmul
        result = product(matrix, weight.T)
        if bias:
            result += bias[0]

        def vjp(wanted: Sequence[int], grad: Array) -> list[Array]:
            if grad.ndim != 2 or 0 in grad.strides:
                grad = _matrix(grad)
            shares = []
            if 0 in wanted:
                share = product(grad, weight)
                shares.append(share if x.ndim == 2 else share.reshape(x.shape))
            if 1 in wanted:
                shares.append(product(grad.T, matrix))
            if 2 in wanted:
                shares.append(along.column_sums(grad))
            return shares

        return result if x.ndim == 2 else result.reshape(*x.shape[:-1], len(weight)), vjp


def _beats_blas(a: Value, rows: Sequence[int], columns: int) -> bool:
    """NumPy is faster for a vector, a narrow matrix or little work, in the dtypes that BLAS has.

    But once BLAS has started its threads, they and those of native code take each other's cores.
    """
    if a.dtype not in ("f32", "f64"):
        return True
    sizes = sorted((math.prod(rows), columns, a.shape[-1]))
    work = math.prod(sizes)
    if sizes[0] > 1 and sizes[1] >= 32 and a.shape[-1] >= 8 and work >= 1 << 20:
        return True
    return work > _ON_ONE_THREAD and _native.kernels().thread_count() > 1


def _matrix(x: Array) -> Array:
    """`rows` for an array, in a layout that BLAS can read."""
    if x.ndim != 2:
        x = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return x.copy() if 0 in x.strides else x


class Outer(Composite):
    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.outer(a, b)

    def expand(self, a: Value, b: Value) -> Value:
        return a.reshape(*a.shape, 1) * b.reshape(1, *b.shape)


class TensorDot(Composite):
    axes: rules.Contraction

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.tensordot(a, b, self.axes)

    def expand(self, a: Value, b: Value) -> Value:
        ours, theirs = rules.summed_axes(a.spec, b.spec, self.axes)
        return (as_rows(a, ours) @ as_rows(b, theirs).mT).reshape(*self.result_shape(a, b))


class Cross(Composite):
    axis: int

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.cross(a, b, axis=self.axis)

    def expand(self, a: Value, b: Value) -> Value:
        following = Roll(-1, self.axis)
        return following(a * following(b) - following(a) * b)


class AddedProduct(Composite):
    """`beta * x + alpha * (a @ b)`. With a `beta` of zero, `x` may hold anything."""

    name: str  # "addmm" or "baddbmm"

    def infer(self, x: Spec, a: Spec, b: Spec, beta: Spec, alpha: Spec) -> Spec:
        return rules.added_product(self.name, x, a, b)

    def expand(self, x: Value, a: Value, b: Value, beta: Value, alpha: Value) -> Value:
        return x.where(beta.differs(0)) * beta.astype(x.dtype) + (a @ b) * alpha.astype(x.dtype)


def as_rows(x: Value, axes: Sequence[int]) -> Value:
    """`x` as a matrix, each of whose rows runs over the given axes."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    sizes = (math.prod([x.shape[axis] for axis in group]) for group in (others, axes))
    return x.permute(*others, *axes).reshape(*sizes)


def rows(x: Value) -> Value:
    """`x` as a matrix, with its leading axes merged."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])

"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._devices.device import Array, Backend
from .._shapes import products as rules
from .._shapes.spec import Spec
from . import along
from .base import Composite, Op, Value


class MatMul(Op):
    """The product of matrices, or of stacks of them whose leading axes broadcast."""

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
        result = _product(matrix, weight.T)
        if bias:
            result += bias[0]

        def vjp(wanted: Sequence[int], grad: Array) -> list[Array]:
            if grad.ndim != 2 or 0 in grad.strides:
                grad = _matrix(grad)
            shares = [_product(grad, weight).reshape(x.shape)] if 0 in wanted else []
            if 1 in wanted:
                shares.append(_product(grad.T, matrix))
            if 2 in wanted:
                shares.append(along.column_sums(grad))
            return shares

        return result if x.ndim == 2 else result.reshape(*x.shape[:-1], len(weight)), vjp


def _product(a: Array, b: Array) -> Array:
    # `dot` is quicker to call, but clears its result first.
    return a.dot(b) if len(a) * b.shape[1] <= 4096 else a @ b


def _matrix(x: Array) -> Array:
    """`rows` for an array, in a layout that BLAS can read."""
    if x.ndim != 2:
        x = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return x.copy() if 0 in x.strides else x


def rows(x: Value) -> Value:
    """`x` as a matrix, with its leading axes merged."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])

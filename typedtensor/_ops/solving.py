"""Linear systems, inverses, determinants and the matrix exponential."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Final

from .._devices.device import Array, Backend
from .._devices.scientific import scipy_linalg
from .._shapes import linalg as rules
from .._shapes.spec import Spec
from .._shapes.varying import span
from .base import Composite, Value
from .diagonals import identity
from .joining import Concat, Triangle
from .lapack import SINGULAR, OnMatrices, one_by_one
from .layout import moved, part
from .tuples import MultiOp, tuple_spec

_NO_DIGIT_LEFT: Final = 1e15
"""The factor by which a system may magnify rounding before f64 has no right digit left."""

_SMALL: Final = 24
"""Up to this size, one call of a general solver for a batch beats a triangular one for each."""


def lower(x: Value, diagonal: int = 0) -> Value:
    return Triangle("tril", diagonal)(x)


def upper(x: Value, diagonal: int = 0) -> Value:
    return Triangle("triu", diagonal)(x)


def per_matrix(x: Value) -> Value:
    """One number for each matrix, ready to broadcast over it."""
    return x.reshape(*x.shape, 1, 1)


class Solve(OnMatrices):
    """The matrix `x` of `a @ x = b`."""

    name: str
    reads_output = True

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.solution(self.name, a, b, False)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        if not b.size:
            return b
        x = self.each(xp, xp.linalg.solve, SINGULAR, a, b)
        # LAPACK objects only to a pivot of exactly zero, which rounding mostly hides. Then the
        # terms of `a @ x` are so large that `b` is less than their rounding.
        weights, sizes = xp.abs(a), xp.abs(x)
        scale = weights.max(axis=-1, keepdims=True)
        limit = (xp.abs(b) / scale).max(axis=(-2, -1)) * _NO_DIGIT_LEFT
        if (sizes.max(axis=(-2, -1)) * a.shape[-1] > limit).any():
            self.refuse(((weights / scale) @ sizes).max(axis=(-2, -1)) > limit, SINGULAR)
        return x

    def vjp(
        self, wanted: Sequence[int], grad: Value, out: Value, inputs: Sequence[Value]
    ) -> Sequence[Value]:
        of_b = self.transposed(inputs[0], grad)
        return [of_b if which else self.used(-(of_b @ out.mT)) for which in wanted]

    def transposed(self, a: Value, b: Value) -> Value:
        return self(a.mT, b)

    def used(self, a: Value) -> Value:
        """The part of `a` that the op reads."""
        return a


class SolveTriangular(Solve):
    """It reads one triangle of `a`. With `unit` it takes the diagonal to be ones."""

    is_upper: bool
    unit: bool = False

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        if not self.unit:
            zeros = (a.diagonal(0, -2, -1) == 0).any(axis=-1)
            self.refuse(zeros, "is singular: it has a zero on its diagonal")
        size = a.shape[-1]
        if b.size and size <= _SMALL and a.ndim > 2:
            # An upper triangle needs no pivoting, so this is plain substitution.
            step = 1 if self.is_upper else -1
            a = xp.triu(a[..., ::step, ::step], int(self.unit))
            a = a + xp.eye(size, dtype=a.dtype) if self.unit else a
            return xp.linalg.solve(a, b[..., ::step, :])[..., ::step, :]
        options = {"lower": not self.is_upper, "unit_diagonal": self.unit, "check_finite": False}
        return one_by_one(xp, partial(scipy_linalg(xp).solve_triangular, **options), a, b)

    def transposed(self, a: Value, b: Value) -> Value:
        return SolveTriangular(self.name, not self.is_upper, self.unit)(a.mT, b)

    def used(self, a: Value) -> Value:
        return upper(a, int(self.unit)) if self.is_upper else lower(a, -int(self.unit))


class System(Composite):
    """A solver for leading axes that broadcast, and for a right-hand side of `vectors`.

    Without `left` it solves `x @ a = b`, and `solver` gets the transpose of `a`.
    """

    solver: Solve
    vectors: bool = False
    left: bool = True

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.solution(self.solver.name, a, b, self.vectors, self.left)

    def expand(self, a: Value, b: Value) -> Value:
        if not self.left:
            flipped = System(self.solver, self.vectors)
            return flipped(a.mT, b) if self.vectors else flipped(a.mT, b.mT).mT
        shape = self.result_shape(a, b)
        b = b.broadcast_to(*shape)
        b = b.reshape(*shape, 1) if self.vectors else b
        *batch, size, columns = b.shape
        own = len(a.shape) - 2
        extra, shared = batch[: len(batch) - own], batch[len(batch) - own :]
        a = a.broadcast_to(*shared, size, size)
        if not extra:
            return self.solver(a, b).reshape(*shape)
        # Right-hand sides that share a matrix become more columns, so that it is factored once.
        count = math.prod(extra)
        b = moved(b.reshape(count, *shared, size, columns), 0, -2)
        x = self.solver(a, b.reshape(*shared, size, count * columns))
        return moved(x.reshape(*shared, size, count, columns), -2, 0).reshape(*shape)


class CholeskySolve(Composite):
    is_upper: bool

    def infer(self, b: Spec, factor: Spec) -> Spec:
        return rules.cholesky_solve(b, factor)

    def expand(self, b: Value, factor: Value) -> Value:
        factor, shape = factor.mT if self.is_upper else factor, self.result_shape(b, factor)
        x = b.reshape(*b.shape, 1) if len(b.shape) == 1 else b
        x = System(SolveTriangular("cholesky_solve", False))(factor, x)
        return System(SolveTriangular("cholesky_solve", True))(factor.mT, x).reshape(*shape)


class Inverse(Composite):
    name: str
    reads_inputs, reads_output = False, True

    def infer(self, x: Spec) -> Spec:
        return rules.same_squares(self.name, x)

    def expand(self, x: Value) -> Value:
        return Solve(self.name)(x, identity(x.shape[-1], x).broadcast_to(*x.shape))

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return -(out.mT @ grad @ out.mT)


class Determinant(OnMatrices):
    name = "det"
    must_run = False

    def infer(self, x: Spec) -> Spec:
        return rules.det(x)

    def forward(self, xp: Backend, x: Array) -> Array:
        return xp.linalg.det(x)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return per_matrix(grad) * Cofactors()(x)


class Cofactors(OnMatrices):
    """The slope of the determinant, which a singular matrix has too."""

    name = "the gradient of det"
    reads_output = True

    def infer(self, x: Spec) -> Spec:
        return x

    def forward(self, xp: Backend, x: Array) -> Array:
        volume = xp.linalg.det(x)
        if not (volume == 0).any():
            return volume[..., None, None] * xp.linalg.inv(x).swapaxes(-2, -1)
        self.need_finite(xp, x)
        u, s, vh = xp.linalg.svd(x)
        one = xp.eye(x.shape[-1], dtype=x.dtype)
        others = xp.where(one == 1, one, s[..., None, :]).prod(axis=-1)
        signs = xp.linalg.det(u) * xp.linalg.det(vh)
        return (u * (signs[..., None] * others)[..., None, :]) @ vh

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        inverse = Inverse("the second derivative of det")(x).mT
        return (grad * out).sum((-2, -1), True) * inverse - inverse @ grad.mT @ out


class SignedLogDeterminant(MultiOp, OnMatrices):
    name = "slogdet"
    must_run = False

    def infer(self, x: Spec) -> Spec:
        return tuple_spec(rules.slogdet(x))

    def forward(self, xp: Backend, x: Array) -> Sequence[Array]:
        return tuple(xp.linalg.slogdet(x))

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value]:
        [x] = inputs
        if grad[1] is None:
            return [x.full_like(0)]
        return [per_matrix(grad[1]) * Inverse("the gradient of slogdet")(x).mT]


class MatrixExp(OnMatrices):
    name = "matrix_exp"

    def infer(self, x: Spec) -> Spec:
        return rules.matrix_exp(x)

    def forward(self, xp: Backend, x: Array) -> Array:
        self.need_finite(xp, x)
        return one_by_one(xp, scipy_linalg(xp).expm, x.astype(xp.float64)).astype(x.dtype)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        """exp([[A, E], [0, A]]) has the derivative of exp at A along E in its upper right block."""
        size = x.shape[-1]
        rows = Concat(-1)(x.mT, grad), Concat(-1)(x.full_like(0), x.mT)
        return part(part(self(Concat(-2)(*rows)), -2, span(size)), -1, span(size, 2 * size))


class MatrixPower(Composite):
    """By repeated squaring."""

    exponent: int

    def infer(self, x: Spec) -> Spec:
        return rules.matrix_power(x)

    def expand(self, x: Value) -> Value:
        if not self.exponent:
            return x.where(x.differs(x) & x.equals(x)) + identity(x.shape[-1], x)
        result = base = Inverse("matrix_power")(x) if self.exponent < 0 else x
        for bit in f"{abs(self.exponent):b}"[1:]:
            result = result @ result @ base if bit == "1" else result @ result
        return result

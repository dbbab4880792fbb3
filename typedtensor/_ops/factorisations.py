"""Cholesky, QR, eigenvalue and singular value decompositions, and what is read from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from .._devices.device import Array, Backend
from .._shapes import linalg as rules
from .._shapes.spec import Spec
from .arithmetic import Where
from .base import Composite, Value
from .diagonals import DiagonalMatrix, identity, on_diagonal
from .joining import Concat
from .lapack import INDEFINITE, OnMatrices
from .layout import part
from .solving import SolveTriangular, lower, upper
from .tuples import MultiOp, tuple_spec

_DIVERGES: Final = "makes the algorithm fail to converge"


def _row(x: Value) -> Value:
    return x.reshape(*x.shape[:-1], 1, x.shape[-1])


def _symmetric(x: Value) -> Value:
    return (x + x.mT) * 0.5


def _mirrored(x: Value) -> Value:
    """The symmetric matrix that has the lower triangle of `x`."""
    return lower(x) + lower(x, -1).mT


def _over_gaps(x: Value, values: Value) -> Value:
    """`x[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    diagonal = on_diagonal(values.shape[-1], x)
    gaps = _row(values) - _row(values).mT
    return (x / Where()(diagonal, gaps.like(1), gaps)).where(~diagonal)


def _thin(basis: Value, grad: Value | None, count: int) -> tuple[Value, Value | None]:
    """The first `count` columns of an orthogonal matrix, and the gradient that stands for all.

    The other columns are one basis, of many, of what is left. They are taken to turn only as far
    as they must, which is exact for any result that does not depend on the choice.
    """
    first, rest = range(count), range(count, basis.shape[-1])
    if not rest:
        return basis, grad
    kept = part(basis, -1, first)
    if grad is None:
        return kept, None
    return kept, part(grad, -1, first) - part(basis, -1, rest) @ (part(grad, -1, rest).mT @ kept)


class Cholesky(OnMatrices):
    """It reads the lower triangle. The gradient is that for a symmetric change of the matrix."""

    name: str
    reads_inputs, reads_output = False, True

    def infer(self, x: Spec) -> Spec:
        return rules.same_squares(self.name, x)

    def forward(self, xp: Backend, x: Array) -> Array:
        factor = self.each(xp, xp.linalg.cholesky, INDEFINITE, x)
        self.need_finite(xp, factor)
        return factor

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        solve = SolveTriangular(f"the gradient of {self.name}", True)
        middle = _mirrored(out.mT @ lower(grad)) * 0.5
        return solve(out.mT, solve(out.mT, middle).mT)


class CholeskyOfInverse(Composite):
    """With the rows and columns in reverse order, it is the inverse of the factor's transpose."""

    name: str

    def infer(self, x: Spec) -> Spec:
        return rules.same_squares(self.name, x)

    def expand(self, x: Value) -> Value:
        backwards = range(x.shape[-1])[::-1]

        def turned(x: Value) -> Value:
            return part(part(x, -1, backwards), -2, backwards)

        one = identity(x.shape[-1], x).broadcast_to(*x.shape)
        return SolveTriangular(self.name, False)(turned(Cholesky(self.name)(turned(x))).mT, one)


class QR(MultiOp, OnMatrices):
    mode: str
    name = "qr"
    must_run = False
    reads_output = True

    def infer(self, x: Spec) -> Spec:
        return tuple_spec(rules.qr(x, self.mode))

    def forward(self, xp: Backend, x: Array) -> Sequence[Array]:
        return tuple(xp.linalg.qr(x, self.mode))

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value]:
        [x] = inputs
        count = min(x.shape[-2:])
        first, rest = range(count), range(count, x.shape[-1])
        q, of_q = _thin(out[0], grad[0], count)
        of_q = q.full_like(0) if of_q is None else of_q
        of_r = part(out[1].full_like(0) if grad[1] is None else upper(grad[1]), -2, first)
        if rest:  # A wide matrix is a square one, and columns that are only turned by Q.
            of_q = of_q + part(x, -1, rest) @ part(of_r, -1, rest).mT
        r = part(part(out[1], -2, first), -1, first)
        middle = _mirrored(r @ part(of_r, -1, first).mT - of_q.mT @ q)
        share = SolveTriangular("the gradient of qr", True)(r, (of_q + q @ middle).mT).mT
        return [Concat(-1)(share, q @ part(of_r, -1, rest)) if rest else share]


class Eigh(MultiOp, OnMatrices):
    """It reads the lower triangle. The gradient is that for a symmetric change of the matrix."""

    name: str
    reads_inputs, reads_output = False, True

    def infer(self, x: Spec) -> Spec:
        return tuple_spec(rules.eigh(x))

    def forward(self, xp: Backend, x: Array) -> Sequence[Array]:
        self.need_finite(xp, xp.tril(x))
        return tuple(self.each(xp, xp.linalg.eigh, _DIVERGES, x))

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value]:
        (values, vectors), (of_values, of_vectors) = out, grad
        if of_vectors is None:
            return [(vectors * _row(of_values)) @ vectors.mT]
        middle = _symmetric(_over_gaps(vectors.mT @ of_vectors, values))
        middle = middle if of_values is None else middle + DiagonalMatrix()(of_values)
        return [vectors @ middle @ vectors.mT]


class Eigenvalues(OnMatrices):
    name = "eigvalsh"

    def infer(self, x: Spec) -> Spec:
        return rules.eigvalsh(x)

    def forward(self, xp: Backend, x: Array) -> Array:
        self.need_finite(xp, xp.tril(x))
        return self.each(xp, xp.linalg.eigvalsh, _DIVERGES, x)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        vectors = Eigh(self.name).results(x)[1]
        return (vectors * _row(grad)) @ vectors.mT


class SVD(MultiOp, OnMatrices):
    name: str
    full: bool = False
    reads_inputs, reads_output = False, True

    def infer(self, x: Spec) -> Spec:
        return tuple_spec(rules.svd(x, self.full))

    def forward(self, xp: Backend, x: Array) -> Sequence[Array]:
        self.need_finite(xp, x)
        return tuple(self.each(xp, lambda x: xp.linalg.svd(x, self.full), _DIVERGES, x))

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value]:
        values, count = out[1], out[1].shape[-1]
        u, of_u = _thin(out[0], grad[0], count)
        v, of_v = _thin(out[2].mT, None if grad[2] is None else grad[2].mT, count)
        share = (u * _row(values.full_like(0) if grad[1] is None else grad[1])) @ v.mT
        if of_u is not None:
            share = share + self._turning(u, of_u, values) @ v.mT
        if of_v is not None:
            share = share + u @ self._turning(v, of_v, values).mT
        return [share]

    def _turning(self, basis: Value, grad: Value, values: Value) -> Value:
        """The share of one side's singular vectors, in the other side's coordinates."""
        within = basis.mT @ grad
        share = basis @ (_over_gaps(within - within.mT, values * values) * _row(values))
        if basis.shape[-2] == basis.shape[-1]:
            return share
        return share + (grad - basis @ within) / _row(values)


class SingularValues(OnMatrices):
    name: str

    def infer(self, x: Spec) -> Spec:
        return rules.svdvals(x)

    def forward(self, xp: Backend, x: Array) -> Array:
        self.need_finite(xp, x)
        return self.each(xp, lambda x: xp.linalg.svd(x, compute_uv=False), _DIVERGES, x)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        u, _, vh = SVD(self.name).results(x)
        return (u * _row(grad)) @ vh


def _significant(values: Value, x: Value, rtol: Sequence[Value]) -> Value:
    """The mask of the singular values above `rtol` times the largest."""
    epsilon = 2.0**-52 if x.dtype == "f64" else 2.0**-23
    ratio = rtol[0] if rtol else values.like(max(x.shape[-2:])) * epsilon
    return values > part(values, -1, range(min(values.shape[-1], 1))) * ratio


class PseudoInverse(Composite):
    """Its setting, if it has one, is the relative size below which a singular value is zero."""

    reads_output = True

    def infer(self, x: Spec, *rtol: Spec) -> Spec:
        return rules.pinv(x)

    def expand(self, x: Value, *rtol: Value) -> Value:
        u, values, vh = SVD("pinv").results(x)
        inverses = (1 / values.or_one()).where(_significant(values, x, rtol))
        return (vh.mT * _row(inverses)) @ u.mT

    def backward(self, which: int, grad: Value, out: Value, x: Value, *rtol: Value) -> Value | None:
        """For a change that keeps the rank. Unlike the expansion's, it allows equal values."""
        if which:
            return None
        left, right = grad.mT @ out @ out.mT, out.mT @ out @ grad.mT
        return left - x @ (out @ left) + right - (right @ out) @ x - out.mT @ (grad @ out.mT)


class Rank(Composite):
    def infer(self, x: Spec, *rtol: Spec) -> Spec:
        return rules.matrix_rank(x)

    def expand(self, x: Value, *rtol: Value) -> Value:
        return _significant(SingularValues("matrix_rank")(x), x, rtol).sum((-1,))

"""Linear algebra. The last two axes of a tensor hold a matrix, and any others a batch of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

from numpy.linalg import LinAlgError
from typing_extensions import TypeVar

from ._errors import ConfigError
from ._ops import diagonals, factorisations, solving
from ._ops.base import Value
from ._ops.products import Cross
from ._shapes import linalg as rules
from ._tensor.core import Core, apply, apply_all, integers, need_operand, need_tensor
from ._tensor.staging.recording import require
from ._tensor.tensor import AnyTensor

__all__ = [
    "EighResult",
    "LinAlgError",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matrix_exp",
    "matrix_power",
    "matrix_rank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "trace",
]

_A = TypeVar("_A", default=Any)
_B = TypeVar("_B", default=Any)
_C = TypeVar("_C", default=Any)


class SlogdetResult(NamedTuple, Generic[_A, _B]):
    """What `slogdet` gives."""

    sign: _A
    logabsdet: _B


class QRResult(NamedTuple, Generic[_A, _B]):
    """What `qr` gives."""

    Q: _A
    R: _B


class EighResult(NamedTuple, Generic[_A, _B]):
    """What `eigh` gives."""

    eigenvalues: _A
    eigenvectors: _B


class SVDResult(NamedTuple, Generic[_A, _B, _C]):
    """What `svd` gives."""

    U: _A
    S: _B
    Vh: _C


def cholesky(x: AnyTensor, *, upper: bool = False) -> Any:
    """The lower triangular `L` with `L @ L.mT == x`, or with `upper` its transpose.

    It reads only that triangle of `x`, which must be positive definite.

    >>> import typedtensor as tt
    >>> tt.linalg.cholesky(tt.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    rules.cholesky(need_tensor("cholesky", x)._spec)
    op = factorisations.Cholesky("cholesky")
    return apply(op, x.mT).mT if upper else apply(op, x)


def solve(a: AnyTensor, b: AnyTensor) -> Any:
    """The `x` with `a @ x == b`.

    `b` holds matrices, unless it is one vector or has the shape `a.shape[:-1]`: a vector for each.

    >>> import typedtensor as tt
    >>> tt.linalg.solve(tt.tensor([[2.0, 0.0], [1.0, 1.0]]), tt.tensor([2.0, 4.0])).tolist()
    [1.0, 3.0]
    """
    specs = need_tensor("solve", a)._spec, need_tensor("solve", b)._spec
    return apply(solving.System(solving.Solve("solve"), rules.holds_vectors(*specs)), a, b)


def solve_triangular(
    a: AnyTensor, b: AnyTensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    """The `x` with `a @ x == b`, or without `left` with `x @ a == b`. `b` may be one vector.

    It reads only the `upper` or the lower triangle of `a`. With `unitriangular` it takes the
    diagonal to be ones.
    """
    op = "solve_triangular"
    vector = len(need_tensor(op, b)._spec.shape) == 1
    solver = solving.SolveTriangular(op, bool(upper) == bool(left), bool(unitriangular))
    return apply(solving.System(solver, vector, bool(left)), need_tensor(op, a), b)


def cholesky_solve(b: AnyTensor, factor: AnyTensor, *, upper: bool = False) -> Any:
    """The `x` with `a @ x == b`, given `factor = cholesky(a, upper=upper)`. `b` may be a vector."""
    op = "cholesky_solve"
    return apply(solving.CholeskySolve(bool(upper)), need_tensor(op, b), need_tensor(op, factor))


def inv(x: AnyTensor) -> Any:
    """The inverse. To multiply by it, `solve` is faster and more exact."""
    return apply(solving.Inverse("inv"), need_tensor("inv", x))


def det(x: AnyTensor) -> Any:
    """The determinant. It soon overflows, which `slogdet` does not."""
    return apply(solving.Determinant(), need_tensor("det", x))


def slogdet(x: AnyTensor) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size: 0 and -inf for a singular matrix."""
    return SlogdetResult(*apply_all(solving.SignedLogDeterminant(), need_tensor("slogdet", x)))


def qr(x: AnyTensor, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`Q` with orthonormal columns and upper triangular `R`, with `Q @ R == x`.

    For `[M, N]`, `Q` has `min(M, N)` columns, or with `"complete"` `M`.
    """
    return QRResult(*apply_all(factorisations.QR(mode), need_tensor("qr", x)))


def svd(x: AnyTensor, full_matrices: bool = True) -> SVDResult:
    """The singular values `S` in falling order, and their left and right vectors.

    `U` and `Vh` are square. Without `full_matrices` they hold one vector for each value, so that
    `U * S[..., None, :] @ Vh == x`.
    """
    op = factorisations.SVD("svd", bool(full_matrices))
    return SVDResult(*apply_all(op, need_tensor("svd", x)))


def svdvals(x: AnyTensor) -> Any:
    """The singular values, in falling order."""
    return apply(factorisations.SingularValues("svdvals"), need_tensor("svdvals", x))


def _lower(op: str, x: AnyTensor, triangle: str) -> Core:
    if triangle not in ("L", "U"):
        raise ConfigError(f'{op} takes UPLO="L" or "U", not {triangle!r}')
    rules.squares(op, need_tensor(op, x)._spec)
    lower: Core = x if triangle == "L" else x.mT
    return lower


def eigh(x: AnyTensor, UPLO: Literal["L", "U"] = "L") -> EighResult:
    """The eigenvalues of a symmetric matrix in rising order, and its eigenvectors as columns.

    It reads only the lower triangle, or with `"U"` the upper one.
    """
    return EighResult(*apply_all(factorisations.Eigh("eigh"), _lower("eigh", x, UPLO)))


def eigvalsh(x: AnyTensor, UPLO: Literal["L", "U"] = "L") -> Any:
    """The eigenvalues of `eigh`, without the vectors."""
    return apply(factorisations.Eigenvalues(), _lower("eigvalsh", x, UPLO))


def _tolerance(op: str, x: AnyTensor, rtol: float | None) -> list[Core | Value]:
    (rules.pinv if op == "pinv" else rules.matrix_rank)(need_tensor(op, x)._spec)
    if rtol is None:
        return []
    require(f"{op} needs `rtol` of zero or more", lambda rtol: rtol >= 0, rtol)
    return [need_operand(op, rtol, x)]


def pinv(x: AnyTensor, *, rtol: float | None = None) -> Any:
    """The pseudo-inverse, so that `pinv(a) @ b` is the least-squares solution of `a @ x == b`.

    A singular value counts as zero unless it exceeds `rtol` times the largest. By default that is
    `max(M, N)` times the epsilon of f64 for an f64 tensor, and of f32 for any other.
    """
    return apply(factorisations.PseudoInverse(), x, *_tolerance("pinv", x, rtol))


def matrix_rank(x: AnyTensor, *, rtol: float | None = None) -> Any:
    """How many singular values `pinv` would keep."""
    return apply(factorisations.Rank(), x, *_tolerance("matrix_rank", x, rtol))


def matrix_exp(x: AnyTensor) -> Any:
    """`I + x + x @ x / 2 + ...`, which is not `exp` of each element."""
    return apply(solving.MatrixExp(), need_tensor("matrix_exp", x))


def matrix_power(x: AnyTensor, n: int) -> Any:
    """The product of `n` copies of `x`, or for a negative `n` of its inverse."""
    [n] = integers("matrix_power", (n,), "powers")
    return apply(solving.MatrixPower(n), need_tensor("matrix_power", x))


def cross(a: AnyTensor, b: AnyTensor, *, axis: int = -1) -> Any:
    """The cross product of the vectors of three elements along `axis`."""
    op = Cross(*integers("cross", (axis,), "axes"))
    return apply(op, need_tensor("cross", a), need_tensor("cross", b))


def diagonal(x: AnyTensor, *, offset: int = 0) -> Any:
    """The main diagonal, or the one `offset` places above it."""
    [offset] = integers("diagonal", (offset,), "offsets")
    return apply(diagonals.Diagonal(offset), need_tensor("diagonal", x))


def trace(x: AnyTensor, *, offset: int = 0) -> Any:
    """The sum of `diagonal(x, offset=offset)`. The method `x.trace()` starts a tape instead.

    >>> import typedtensor as tt
    >>> tt.linalg.trace(tt.eye(3)).item()
    3.0
    """
    [offset] = integers("trace", (offset,), "offsets")
    return apply(diagonals.Trace(offset), need_tensor("trace", x))


if not TYPE_CHECKING:
    from ._tensor.spellings import missing_from as _missing_from

    def __getattr__(name: str) -> None:
        _missing_from(__name__, name)

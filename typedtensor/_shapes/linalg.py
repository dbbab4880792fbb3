"""Rules of linear algebra. The last two axes hold a matrix, and any others a batch of them."""

from .._errors import ConfigError, ShapeError
from . import dtypes
from .dims import UNKNOWN, Dim, Shape, better_known, differ, show
from .elementwise import alike, broadcast
from .spec import Spec, rule
from .varying import clamped


def _matrices(op: str, x: Spec) -> tuple[Shape, Dim, Dim]:
    """The batch's shape, the rows and the columns."""
    if len(x.shape) < 2:
        raise ShapeError(f"{op} needs a matrix, or a batch of them, but gets {x}")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _of_floats(op: str, x: Spec) -> tuple[Shape, Dim, Dim]:
    dtypes.need_float(op, x.dtype)
    return _matrices(op, x)


def squares(op: str, x: Spec) -> tuple[Shape, Dim]:
    """The batch's shape, and the size of its square matrices."""
    batch, rows, columns = _of_floats(op, x)
    if differ(rows, columns):
        raise ShapeError(f"{op} needs square matrices but gets {x}: {rows} is not {columns}")
    return batch, better_known(rows, columns)


def same_squares(op: str, x: Spec) -> Spec:
    batch, size = squares(op, x)
    return Spec((*batch, size, size), x.dtype)


def _lesser(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a - clamped(a - b)
    return a if a == b else UNKNOWN


def batches(op: str, a: Shape, b: Shape) -> Shape:
    try:
        return broadcast(op, a, b)
    except ShapeError:
        raise ShapeError(
            f"{op}: the leading axes {show(a)} and {show(b)} do not broadcast"
        ) from None


@rule("linalg.cholesky")
def cholesky(x: Spec) -> Spec:
    return same_squares("cholesky", x)


@rule("linalg.inv")
def inv(x: Spec) -> Spec:
    return same_squares("inv", x)


@rule("linalg.matrix_exp")
def matrix_exp(x: Spec) -> Spec:
    return same_squares("matrix_exp", x)


@rule("linalg.matrix_power")
def matrix_power(x: Spec) -> Spec:
    return same_squares("matrix_power", x)


@rule("linalg.det")
def det(x: Spec) -> Spec:
    return Spec(squares("det", x)[0], x.dtype)


@rule("linalg.slogdet")
def slogdet(x: Spec) -> tuple[Spec, Spec]:
    each = Spec(squares("slogdet", x)[0], x.dtype)
    return each, each


def holds_vectors(a: Spec, b: Spec) -> bool:
    """Whether the right-hand side of a system is one vector, or one for each matrix."""
    return len(b.shape) == 1 or alike(b.shape, a.shape[:-1])


def solution(op: str, a: Spec, b: Spec, vectors: bool, left: bool = True) -> Spec:
    """Of `a @ x = b`, or without `left` of `x @ a = b`."""
    batch, size = squares(op, a)
    if not b.shape:
        raise ShapeError(f"{op} needs a vector or a matrix on the right but gets a scalar")
    at = -2 if left and not vectors else -1
    if differ(size, b.shape[at]):
        cure = ""
        if not vectors and size == b.shape[-3 - at]:
            cure = "; `.mT` on the right-hand side would fit"
        raise ShapeError(f"cannot {op} {a} for {b}: {size} is not {b.shape[at]}{cure}")
    own = list(b.shape[-1 if vectors else -2 :])
    own[at] = better_known(size, own[at])
    return Spec((*batches(op, batch, b.shape[: -len(own)]), *own), dtypes.common(op, a, b))


@rule("linalg.solve")
def solve(a: Spec, b: Spec) -> Spec:
    return solution("solve", a, b, holds_vectors(a, b))


@rule("linalg.solve_triangular")
def solve_triangular(a: Spec, b: Spec, *, left: bool = True) -> Spec:
    return solution("solve_triangular", a, b, len(b.shape) == 1, left)


@rule("linalg.cholesky_solve")
def cholesky_solve(b: Spec, factor: Spec) -> Spec:
    return solution("cholesky_solve", factor, b, len(b.shape) == 1)


@rule("linalg.qr")
def qr(x: Spec, mode: str = "reduced") -> tuple[Spec, Spec]:
    batch, rows, columns = _of_floats("qr", x)
    if mode not in ("reduced", "complete"):
        raise ConfigError(f'qr takes mode="reduced" or "complete", not {mode!r}')
    inner = rows if mode == "complete" else _lesser(rows, columns)
    return Spec((*batch, rows, inner), x.dtype), Spec((*batch, inner, columns), x.dtype)


@rule("linalg.svd")
def svd(x: Spec, full_matrices: bool = True) -> tuple[Spec, Spec, Spec]:
    batch, rows, columns = _of_floats("svd", x)
    count = _lesser(rows, columns)
    return (
        Spec((*batch, rows, rows if full_matrices else count), x.dtype),
        Spec((*batch, count), x.dtype),
        Spec((*batch, columns if full_matrices else count, columns), x.dtype),
    )


@rule("linalg.svdvals")
def svdvals(x: Spec) -> Spec:
    batch, rows, columns = _of_floats("svdvals", x)
    return Spec((*batch, _lesser(rows, columns)), x.dtype)


@rule("linalg.eigh")
def eigh(x: Spec) -> tuple[Spec, Spec]:
    batch, size = squares("eigh", x)
    return Spec((*batch, size), x.dtype), Spec((*batch, size, size), x.dtype)


@rule("linalg.eigvalsh")
def eigvalsh(x: Spec) -> Spec:
    batch, size = squares("eigvalsh", x)
    return Spec((*batch, size), x.dtype)


@rule("linalg.pinv")
def pinv(x: Spec) -> Spec:
    batch, rows, columns = _of_floats("pinv", x)
    return Spec((*batch, columns, rows), x.dtype)


@rule("linalg.matrix_rank")
def matrix_rank(x: Spec) -> Spec:
    return Spec(_of_floats("matrix_rank", x)[0], "i64")


@rule("linalg.diagonal")
def diagonal(x: Spec, *, offset: int = 0) -> Spec:
    batch, rows, columns = _matrices("diagonal", x)
    if not offset:
        return Spec((*batch, _lesser(rows, columns)), x.dtype)
    if isinstance(rows, int) and isinstance(columns, int):
        height, width = rows + min(offset, 0), columns - max(offset, 0)
        return Spec((*batch, clamped(height - clamped(height - width))), x.dtype)
    return Spec((*batch, UNKNOWN), x.dtype)


@rule("linalg.trace")
def trace(x: Spec) -> Spec:
    dtypes.need_number("trace", x.dtype)
    return Spec(_matrices("trace", x)[0], "i64" if x.dtype in dtypes.INTEGERS else x.dtype)


def diagonal_matrix(x: Spec, offset: int = 0) -> Spec:
    if not x.shape:
        raise ShapeError("a diagonal matrix needs a vector but gets a scalar")
    size = x.shape[-1] + abs(offset)
    return Spec((*x.shape[:-1], size, size), x.dtype)

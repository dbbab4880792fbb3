"""The table of op cases for linear algebra and the special functions."""

import numpy as np

import typedtensor as tt
from support.op_case import Case

_RNG = np.random.default_rng(7)


def conditioned(*shape):
    """Matrices whose singular values are well apart, and far from zero."""
    u, values, vh = np.linalg.svd(_RNG.normal(size=shape), full_matrices=False)
    return (u * np.linspace(2.5, 1, values.shape[-1])) @ vh


def positive(*shape):
    x = conditioned(*shape)
    return x @ x.swapaxes(-1, -2)


def symmetric(x):
    return (x + x.mT) / 2


def both(name, call, *inputs):
    """`call` takes `tt.linalg` or `torch.linalg`, and then the tensors."""
    return Case(name, lambda *xs: call(tt.linalg, *xs), inputs, lambda t, *xs: call(t.linalg, *xs))


def of_svd(linalg, x, full):
    """What does not depend on the vectors' signs."""
    u, values, vh = linalg.svd(x, full_matrices=full)
    count = values.shape[-1]
    u, vh = u[..., :count], vh[..., :count, :]
    return u * u, values, vh * vh, u @ vh


def of_eigh(linalg, x, triangle):
    values, vectors = linalg.eigh(symmetric(x), triangle)
    return values, vectors * vectors[..., :1, :]


def complement(basis, count):
    return basis[..., count:] @ basis[..., count:].mT


def triangular(**options):
    return lambda linalg, a, b: linalg.solve_triangular(a, b, **options)


SQUARE, SQUARES = conditioned(3, 3), conditioned(2, 3, 3)
FORMS = {"tall": conditioned(4, 2), "wide": conditioned(2, 2, 3), "square": SQUARE}
ABOVE_ZERO = np.array([0.3, 0.9, 1.7, 4.2])

CASES = [
    both("cholesky", lambda linalg, x: linalg.cholesky(symmetric(x)), positive(2, 3, 3)),
    both("cholesky upper", lambda la, x: la.cholesky(symmetric(x), upper=True), positive(3, 3)),
    *(
        both(f"solve {a.shape} {b}", lambda linalg, a, b: linalg.solve(a, b), a, b)
        for a, b in [
            (SQUARE, (3,)),
            (SQUARE, (2, 3, 2)),
            (SQUARES, (2, 3)),
            (SQUARES, (3,)),
            (SQUARES, (3, 1)),
            (SQUARES[:1], (2, 3, 1)),
            (SQUARES, (2, 2, 3, 1)),
        ]
    ),
    both("solve_triangular", triangular(upper=False), positive(3, 3), (2, 3, 2)),
    both("solve_triangular batch", triangular(upper=False), positive(2, 3, 3), (2, 3, 1)),
    both("solve_triangular right", triangular(upper=False, left=False), positive(2, 3, 3), (1, 3)),
    both("solve_triangular unit", triangular(upper=True, unitriangular=True), SQUARES, (3, 1)),
    Case(
        "cholesky_solve",
        lambda b, x: (
            tt.linalg.cholesky_solve(b, x.tril()),
            tt.linalg.cholesky_solve(b[:, 0], x.triu(), upper=True),
        ),
        ((3, 2), positive(3, 3)),
        lambda t, b, x: (
            t.cholesky_solve(b, x.tril()),
            t.cholesky_solve(b[:, :1], x.triu(), upper=True)[:, 0],
        ),
    ),
    both("inv", lambda linalg, x: linalg.inv(x), SQUARES),
    both("det", lambda linalg, x: linalg.det(x), SQUARES),
    both("slogdet", lambda linalg, x: tuple(linalg.slogdet(x)), SQUARES),
    both("matrix_exp", lambda linalg, x: linalg.matrix_exp(x), SQUARES / 2),
    both("matrix_power", lambda la, x: [la.matrix_power(x, n) for n in (1, 5, -2)], SQUARE / 2),
    both("matrix_power 0", lambda linalg, x: linalg.matrix_power(x, 0) + x, SQUARES),
    both("eigh", lambda linalg, x: of_eigh(linalg, x, "L"), positive(2, 3, 3)),
    both("eigh upper", lambda linalg, x: of_eigh(linalg, x, "U"), positive(2, 2)),
    both("eigh values", lambda la, x: la.eigh(symmetric(x)).eigenvalues, positive(2, 2)),
    both("eigvalsh", lambda linalg, x: linalg.eigvalsh(symmetric(x)), positive(2, 3, 3)),
    *(
        case
        for form, x in FORMS.items()
        for case in [
            both(f"qr {form}", lambda linalg, x: tuple(linalg.qr(x)), x),
            both(f"svd {form}", lambda linalg, x: of_svd(linalg, x, False), x),
            both(f"svd full {form}", lambda linalg, x: of_svd(linalg, x, True), x),
            both(f"pinv {form}", lambda linalg, x: linalg.pinv(x), x),
        ]
    ),
    both("svdvals", lambda linalg, x: linalg.svdvals(x), FORMS["wide"]),
    both("matrix_rank", lambda la, x: (la.matrix_rank(x), la.matrix_rank(x, rtol=0.5)), SQUARES),
    # PyTorch has no gradient for the columns that complete a basis.
    Case("qr complete", lambda x: complement(tt.linalg.qr(x, "complete").Q, 2), [FORMS["tall"]]),
    Case("null space", lambda x: complement(tt.linalg.svd(x).Vh.mT, 2), [FORMS["wide"]]),
    both(
        "linalg.diagonal",
        lambda linalg, x: [linalg.diagonal(x, offset=k) for k in (0, 2, -1, 5)],
        (2, 3, 4),
    ),
    Case(
        "linalg.trace",
        lambda x: (tt.linalg.trace(x), tt.linalg.trace(x[0], offset=-1)),
        [(2, 3, 3)],
        lambda t, x: (x.diagonal(0, -2, -1).sum(-1), x[0].diagonal(-1).sum()),
    ),
    Case(
        "gamma functions",
        lambda x: (x.lgamma(), x.digamma(), x.polygamma(2)),
        [ABOVE_ZERO + 0.5],
        lambda t, x: (x.lgamma(), x.digamma(), x.polygamma(2)),
    ),
    Case("erfinv", lambda x: x.erfinv(), [np.array([-0.8, 0.1, 0.6])], lambda t, x: x.erfinv()),
]

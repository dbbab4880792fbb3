"""Linear algebra at its edges: matrices that must be refused, and those that must not."""

import subprocess
import sys

import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import linalg, nn, optim

COUNTING = np.arange(1.0, 10).reshape(3, 3)  # Singular, though no pivot comes out as zero.
ONES = np.ones((3, 3))
NAN = np.where(np.eye(3) > 0, np.nan, 0)


def among_good(bad, dtype=tt.f32):
    batch = np.tile(np.eye(3), (2, 3, 1, 1))
    batch[1, 2] = bad
    return tt.tensor(batch, dtype=dtype)


REFUSED = [
    ("cholesky", linalg.cholesky, -np.eye(3), "not positive definite"),
    ("cholesky", linalg.cholesky, ONES, "not positive definite"),
    ("cholesky", linalg.cholesky, NAN, "NaN"),
    ("inv", linalg.inv, ONES, "singular"),
    ("inv", linalg.inv, COUNTING, "singular"),
    ("inv", linalg.inv, COUNTING / 8, "singular"),
    ("solve", lambda x: linalg.solve(x, x[0, 0, 0]), COUNTING, "singular"),
    ("matrix_power", lambda x: linalg.matrix_power(x, -2), ONES, "singular"),
    ("solve_triangular", lambda x: linalg.solve_triangular(x, x, upper=True), 1 - ONES, "zero"),
    ("svd", lambda x: linalg.svd(x).S, NAN, "NaN"),
    ("eigh", lambda x: linalg.eigh(x).eigenvalues, NAN, "NaN"),
    ("eigvalsh", linalg.eigvalsh, NAN, "NaN"),
    ("pinv", linalg.pinv, NAN, "NaN"),
    ("matrix_exp", linalg.matrix_exp, NAN, "NaN"),
]


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64, tt.bf16])
@pytest.mark.parametrize(("name", "call", "bad", "fault"), REFUSED)
def test_a_bad_matrix_is_named(name, call, bad, fault, dtype):
    message = rf"^{name}: the matrix at batch index \(1, 2\) .*{fault}"
    with pytest.raises(linalg.LinAlgError, match=message) as caught:
        call(among_good(bad, dtype))
    assert isinstance(caught.value, tt.TypedTensorError)


@pytest.mark.parametrize("used", [True, False])
def test_a_compiled_step_that_meets_one_changes_nothing(used):
    model = nn.Linear(3, 3)
    opt, calls = optim.Adam(model), tt.zeros(1)

    @tt.compile
    def step(x):
        calls.assign(calls + 1)
        y = model(x.trace())
        opt.step((y.sum() + linalg.cholesky(x).sum() if used else y.sum()).backward())
        linalg.cholesky(x * 2)

    for _ in range(3):
        step(among_good(np.eye(3))[1])
    before = model.weight.tolist()
    with pytest.raises(linalg.LinAlgError, match="cholesky: the matrix at batch index 2 is not"):
        step(among_good(ONES)[1])
    assert (model.weight.tolist(), calls.item()) == (before, 3)
    step(among_good(np.eye(3))[1])
    assert model.weight.tolist() != before


@pytest.mark.parametrize(
    "matrix", [[[1e-20, 0], [0, 1]], [[1e20, 1e20], [1, 2]], [[1, 1e-20], [1, 2e-20]]]
)
def test_bad_scaling_is_not_singularity(matrix):
    found = linalg.inv(tt.tensor(matrix, dtype=tt.f64))
    np.testing.assert_allclose(found.numpy(), np.linalg.inv(matrix))


def test_the_determinant_of_a_singular_matrix_has_a_gradient():
    x = tt.tensor([[[1.0, 2.0], [2.0, 4.0]], [[1.0, 2.0], [3.0, 4.0]]], dtype=tt.f64).trace()
    assert_close(linalg.det(x).sum().backward()[x], [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]], 1e-12)
    assert [part[0].item() for part in linalg.slogdet(x)] == [0, -np.inf]


def test_equal_values_leave_finite_gradients():
    x = tt.eye(3).trace()
    for loss, slope in [(linalg.eigvalsh(x), 1), (linalg.svd(x).S, 1), (linalg.pinv(x).tril(), -1)]:
        assert_close(linalg.diagonal(loss.sum().backward(keep=True)[x]), [slope] * 3, 1e-6)


def test_pinv_drops_what_rounding_left_of_a_zero():
    x = tt.tensor(COUNTING / 10, dtype=tt.f32)
    assert linalg.matrix_rank(x).item() == 2
    assert_close(linalg.pinv(x), np.linalg.pinv(COUNTING / 10), 1e-4)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("size", [4, 40])
def test_a_triangular_solve_reads_one_triangle(upper, unit, size):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, size, size)) / size + 2 * np.eye(size), rng.normal(size=(size, 2))
    kept = np.triu(a, unit) if upper else np.tril(a, -unit)
    given = tt.tensor(np.where(kept == 0, np.nan, a))
    found = linalg.solve_triangular(given, tt.tensor(b), upper=upper, unitriangular=unit)
    assert_close(found, np.linalg.solve(kept + unit * np.eye(size), b), 1e-12)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
def test_empty_batches_and_matrices(shape):
    x = tt.zeros(*shape).trace()
    for name in ("cholesky", "inv", "det", "matrix_exp", "pinv", "eigvalsh", "svdvals", "trace"):
        result = getattr(linalg, name)(x)
        assert result.shape == shape[: len(result.shape)]
        assert result.sum().backward(keep=True)[x].shape == shape
    assert linalg.solve(x, x).shape == linalg.qr(x).Q.shape == linalg.svd(x).U.shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(tt.ones(2, 3)), r"inv needs square matrices but gets \[2, 3\]"),
        (lambda: linalg.svd(tt.ones(3)), "svd needs a matrix"),
        (lambda: linalg.solve(tt.eye(3), tt.ones(2, 3)), "3 is not 2; `.mT` on the right"),
        (lambda: linalg.solve(tt.ones(2, 3, 3), tt.ones(4, 3, 1)), "do not broadcast"),
        (lambda: linalg.det(tt.eye(2, dtype=tt.i64)), "needs a float tensor"),
        (lambda: linalg.solve(tt.eye(2), tt.eye(2, dtype=tt.f64)), "cannot mix"),
        (lambda: linalg.qr(tt.eye(2), "r"), "takes mode="),
        (lambda: linalg.det(np.eye(2)), "needs a tensor"),
    ],
)
def test_messages(call, message):
    with pytest.raises(tt.TypedTensorError, match=message):
        call()


def test_scipy_loads_at_first_use():
    program = "import sys, typedtensor as tt; tt.linalg.inv; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"

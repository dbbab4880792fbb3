"""`tt.detect_nans`."""

import inspect
import math
import pickle

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim


@pytest.fixture
def detecting():
    with tt.detect_nans():
        yield


def here(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}\n"


@pytest.mark.parametrize("dtype", [tt.f16, tt.bf16, tt.f32, tt.f64])
@pytest.mark.parametrize("traced", [False, True])
def test_it_names_the_first_op_its_input_and_the_line(detecting, dtype, traced):
    x = tt.tensor([2.0, -1.0, -3.0]).astype(dtype)
    x = x.trace() if traced else x
    with pytest.raises(FloatingPointError) as caught:
        (x * 2).log().exp()
    said = str(caught.value)
    assert said.startswith(f"log produced 2 NaN in its result {dtype.__name__}[3]")
    assert "from -6 to 4" in said and here(-3) in said and "(x * 2).log().exp()" in said


def test_a_nan_in_the_data_is_told_from_one_that_an_op_made(detecting):
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU())
    x = tt.tensor([[1.0, math.nan]])
    with pytest.raises(FloatingPointError, match=r"in Linear\(2, 3\) passed on 3 NaN") as caught:
        model(x.trace())
    assert "with 1 NaN" in str(caught.value)
    model(x.nans_to(0.0).trace())


@pytest.mark.parametrize("how", ["parameter", "traced leaf", "tt.grad"])
def test_a_gradient_is_blamed_on_the_line_of_its_forward_op(detecting, how):
    w = nn.parameter(tt.zeros(2)) if how == "parameter" else tt.zeros(2)
    w = w.trace()
    root = w.sqrt()
    line = here(-1)
    loss = (root * 0).sum()
    with pytest.raises(FloatingPointError, match="the gradient of sqrt produced 2 NaN") as caught:
        tt.grad(loss, w) if how == "tt.grad" else loss.backward()[w]
    assert line in str(caught.value)


def test_infinities_that_cancel_where_gradients_add_are_found(detecting):
    w = nn.parameter(tt.zeros(1)).trace()
    with pytest.raises(FloatingPointError, match="the gradient of sqrt"):
        (w.sqrt() - w.sqrt()).sum().backward()


def test_a_history_from_before_the_switch_is_checked_too():
    loss = (nn.parameter(tt.zeros(1)).trace().sqrt() * 0).sum()
    with tt.detect_nans(), pytest.raises(FloatingPointError, match="sqrt, recorded before"):
        loss.backward()


def test_an_optimizer_step_is_checked(detecting):
    w = nn.parameter(tt.zeros(1))
    grads = w.trace().sqrt().sum().backward()
    with pytest.raises(FloatingPointError, match=r"Adam.step left 1 NaN in the parameter `w`"):
        optim.Adam({"w": w}).step(grads)


def test_what_an_op_masks_inside_itself_is_no_alarm(detecting):
    scores = nn.parameter(tt.tensor([[-math.inf, -math.inf], [0.0, -math.inf]]))
    scores.trace().softmax(-1).square().sum().backward()
    q = nn.parameter(tt.randn(1, 2, 4)).trace()
    nn.attention(q, q, q, mask=tt.tensor([[False, False], [True, False]])).sum().backward()


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "norm", "std", "max"])
def test_the_gradient_of_a_flat_row_is_no_alarm(detecting, name):
    getattr(nn.parameter(tt.zeros(2, 3)).trace(), name)(axis=-1).sum().backward()


def test_a_compiled_function_runs_eagerly_and_is_compiled_again_afterwards():
    @tt.compile
    def root(x):
        return x.sqrt()

    x = tt.tensor([-1.0])
    assert math.isnan(root(x).item())
    with tt.detect_nans(), pytest.raises(FloatingPointError, match=r"return x\.sqrt\(\)"):
        root(x)
    assert math.isnan(root(x).item()) and root._recordings == 1


def test_a_lazy_graph_is_checked_when_it_runs(detecting):
    with tt.graph() as g:
        x = g.placeholder(1)
        y = x.log()
        with pytest.raises(FloatingPointError, match="log produced"):
            g.eval([y], [x.given(tt.tensor([-1.0]))])


def test_training_gives_the_same_numbers():
    def train():
        tt.seed(1)
        model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3))
        opt, x, y = optim.Adam(model), tt.randn(5, 4), tt.tensor([0, 1, 2, 0, 1])
        for _ in range(3):
            opt.step(nn.cross_entropy(model(x.trace()), y).backward())
        return model(x).numpy()

    with tt.detect_nans():
        checked = train()
    np.testing.assert_allclose(checked, train(), rtol=1e-4, atol=1e-6)


def test_the_switch_nests_and_can_be_left_on():
    tt.detect_nans()
    try:
        with tt.detect_nans(False):
            assert math.isnan((tt.tensor(0.0) / 0).item())
        with tt.detect_nans():
            pass
        with pytest.raises(FloatingPointError) as caught:
            tt.tensor(0.0) / 0
    finally:
        tt.detect_nans(False)
    assert math.isnan((tt.tensor(0.0) / 0).item())
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), FloatingPointError)
    with pytest.raises(tt.ConfigError, match="True or False"):
        tt.detect_nans("off")

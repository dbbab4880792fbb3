"""Advice for other libraries' names must leave those names absent."""

import inspect
import re

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor._errors.advice import ATTRIBUTES, FUNCTIONS
from typedtensor.testing import assert_rejected


def test_an_advised_name_is_no_attribute():
    x = tt.zeros(2)
    assert not [name for name in ATTRIBUTES if hasattr(x, name) or name in dir(x)]
    assert not [name for name in FUNCTIONS if hasattr(tt, name)]
    assert "reshape" in dict(inspect.getmembers(x.reshape(1, 2)))


@pytest.mark.parametrize(
    ("name", "advice"),
    [("cat", "tt.concat"), ("float32", "tt.f32"), ("exp", r"x\.exp"), ("nope", "'nope'$")],
)
def test_missing_functions(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(tt, name)


def test_signatures_and_other_errors_are_untouched():
    assert list(inspect.signature(tt.zeros(2).sum).parameters) == ["axis", "keepdims"]
    with pytest.raises(TypeError, match="unexpected keyword argument 'axsi'"):
        tt.zeros(2).sum(axsi=0)


def test_a_type_checker_still_reports_them_with_the_cure():
    pytest.importorskip("mypy")
    source = "import typedtensor as tt\ntt.zeros(2).view(2)"
    assert_rejected(source, "attr-defined", match='no attribute "view"; use `.reshape`')


@pytest.mark.parametrize(
    ("code", "error", "advice"),
    [
        ("opt.zero_grad()", AttributeError, "leave it out"),
        ("opt.step()", TypeError, "step needs `grads`; write `opt.step(loss.backward())`"),
        ("optim.lr_scheduler", AttributeError, "a function of the step as `lr=`"),
        ("optim.Adam([{'params': []}])", tt.ConfigError, "`opt.group("),
        ("optim.AdamW(model, fused=True)", TypeError, "AdamW has no `fused=`; `@tt.compile`"),
        ("nn.init.normal_", AttributeError, "`fill = nn.init.Normal(mean, std)`"),
        ("tt.data.DataLoader", AttributeError, "`tt.data.batches(x, y, size=64, shuffle=True)`"),
        ("tt.load('model.npz')", TypeError, "`tt.load_tensors(path)` gives a dict"),
        ("tt.save(model, 'model.npz')", tt.CheckpointError, "needs a path first"),
        ("nn.softmax", AttributeError, "it is a method, as in `x.softmax(...)`"),
        ("nn.ReLU(inplace=True)", TypeError, "ReLU has no `inplace=`; leave it out"),
        ("nn.LeakyReLU(0.2, True)", TypeError, "its arguments are `(negative_slope=0.01)`"),
        ("nn.MultiheadAttention(2, 1)(x, key_padding_mask=x)", TypeError, "`key_mask=`, in which"),
        ("model.training", AttributeError, "`self.is_training(x)`"),
        ("model.train(False)", TypeError, "write `.train()` or `.eval()`"),
        ("w.data.normal_(std=1)", AttributeError, "use `.randomize("),
        ("w.data = w * 2", AttributeError, "`x.assign(value)` overwrites"),
        ("w.data -= 0.1 * w", TypeError, "leave out `.data`"),
        ("w.data[0] = 0", TypeError, "`x[i] = value`"),
        ("grads['0.weight']", tt.DTypeError, "`grads.of(model)['0.weight']`"),
        ("grads.items()", AttributeError, "`grads.of(model)`"),
        ("tt.randint(0, 9, (3,))", TypeError, "write `tt.randint(3, 4, low=0, high=10)`"),
        ("x.max(dim=1)[0]", TypeError, "write `axis=`, and no `[0]`"),
        ("x.std(dim=1)", TypeError, "`correction=1`"),
        ("x.max(x)", tt.ShapeError, "gets a tensor; `tt.maximum(a, b)`"),
        ("model((x, x))", tt.DTypeError, "gets tuple; it holds tensors"),
        ("np.ones(2) * x", tt.DTypeError, "convert one with `.astype(f32)`"),
        ("model.double()(x)", tt.DTypeError, "convert one with `.astype(f64)`"),
        ("np.sqrt(x.trace())", tt.TapeError, "use typedtensor's own op"),
        ("np.square(w)", tt.TapeError, "would lose this tensor's gradient"),
        ("np.sum(w)", tt.TapeError, "would lose this tensor's gradient"),
    ],
)
def test_a_habit_from_pytorch_gets_its_cure(code, error, advice):
    model, x = nn.Sequential(nn.Linear(2, 2)), tt.ones(3, 2)
    names = {"model": model, "x": x, "w": model[0].weight, "opt": optim.SGD(model)}
    with pytest.raises(error, match=re.escape(advice)):
        exec(code, {**globals(), **names, "grads": model(x.trace()).sum().backward()})


def test_numpy_computes_on_plain_data_and_defers_in_operators():
    x = tt.tensor([1.0, 4.0])
    assert np.sqrt(x).tolist() == [1, 2] and type(np.sqrt(x)) is np.ndarray
    assert (np.mean(x), np.max(x), np.sqrt(x[1])) == (2.5, 4, 2)
    assert [type(np.argmax(x)), type(np.take(x, 0)), type(np.nonzero(x))] == [
        np.intp,
        np.float32,
        tuple,
    ]
    for left in (np.float64(2), np.full(2, 2, np.float32)):
        assert (left * x.trace()).sum().backward() is not None
        assert (left < x).tolist() == [False, True] and (left**x).dtype is tt.f32


def test_a_parameter_may_still_start_a_sum():
    model = nn.Linear(2, 2)
    for x in (tt.ones(2), tt.ones(2).trace()):
        total = model.bias
        total += model(x)
        assert total.tolist() == (model.bias + model(x)).tolist()


def test_a_users_own_names_and_errors_come_first():
    class Placed:
        device = "mine"

    class Net(nn.Module, Placed):
        def forward(self, x):
            self.training = True
            return len(x)

    net = Net()
    assert net([]) == 0 and net.training and net.device == Net.device == "mine"
    with pytest.raises(TypeError, match=r"Net.forward\(\) got an unexpected keyword"):
        net([], is_causal=True)
    with pytest.raises(TypeError, match=r"^object of type 'int' has no len"):
        net(3)


@pytest.mark.parametrize(
    "compute",
    [
        np.square,
        np.sum,
        np.linalg.det,
        np.linalg.slogdet,
        np.linalg.norm,
        lambda w: np.dot(tt.ones(2), w),
        lambda w: np.einsum("ij->", w),
        lambda w: np.hypot(tt.ones(2), w),
        lambda w: np.linalg.multi_dot([np.eye(2), w.T]),
    ],
)
def test_numpy_computes_no_float_from_a_tensor_with_history(compute):
    w = nn.parameter(tt.eye(2))
    with pytest.raises(tt.TapeError, match="would lose this tensor's gradient"):
        compute(w)
    compute(w.detach())


def test_numpy_may_read_and_arrange_a_tensor_with_history():
    w = nn.parameter(tt.eye(2))
    assert np.asarray(w * 2).tolist() == np.transpose(w + w).tolist() == [[2, 0], [0, 2]]
    assert np.argmax(w) == 0 and np.isfinite(w).all() and np.allclose(w, np.eye(2))

import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn, optim


class Valley(nn.Module):
    """Rosenbrock's function, whose minimum is at ones."""

    def __init__(self):
        self.x = nn.parameter(tt.tensor([0.2, -1.0, 2.5], dtype=tt.f64))
        self.last = nn.parameter(tt.tensor([0.0], dtype=tt.f64))

    def forward(self):
        x = tt.concat([self.x.trace(), self.last])
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.parametrize("compiled", [False, True])
def test_it_finds_the_bottom_of_the_valley(compiled):
    model = Valley()

    @tt.compile
    def both():
        loss = model()
        return loss.detach(), loss.backward()

    before = model().item()
    assert optim.LBFGS(model, max_iter=200).step(
        both if compiled else model
    ).item() == pytest.approx(before)
    assert_close(model.x, [1, 1, 1], 1e-4)


def test_without_a_line_search_it_moves_as_pytorch_does():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(9, 6)), rng.normal(size=9)
    ours, theirs = nn.parameter(tt.zeros(6, dtype=tt.f64)), torch.zeros(6).double().requires_grad_()
    options = {"lr": 0.5, "max_iter": 5, "history_size": 3}
    opt = optim.LBFGS({"w": ours}, line_search_fn=None, **options)
    opt.step(lambda: (tt.tensor(a) @ ours.trace() - tt.tensor(b)).square().sum())

    def closure():
        theirs.grad = None
        (loss := (torch.tensor(a) @ theirs - torch.tensor(b)).square().sum()).backward()
        return loss

    torch.optim.LBFGS([theirs], max_eval=100, **options).step(closure)
    assert_close(ours, theirs.detach().numpy(), 1e-10)


def test_a_resumed_run_is_the_unbroken_one(tmp_path):
    model, resumed = Valley(), Valley()
    opt, other = optim.LBFGS(model, max_iter=4), optim.LBFGS(resumed)
    opt.step(model)
    tt.save(tmp_path / "run.safetensors", model, opt)
    tt.load(tmp_path / "run.safetensors", resumed, other)
    opt.step(model)
    other.step(resumed)
    assert resumed.x.tolist() == model.x.tolist()


@pytest.mark.parametrize("edge", [lambda x: x.log(), lambda x: tt.linalg.cholesky(x).log() * 2])
def test_it_backs_away_from_where_the_loss_has_no_value(edge):
    x = nn.parameter(tt.full(1, 1, value=0.5))
    optim.LBFGS({"x": x}, lr=50.0).step(lambda: (10 * x.trace() - edge(x.trace())).sum())
    assert x.item() == pytest.approx(0.1, 1e-3)


def test_weight_decay_is_part_of_the_loss():
    x = nn.parameter(tt.zeros(1))
    optim.LBFGS({"x": x}, weight_decay=2.0).step(lambda: (x.trace() - 3).square().sum())
    assert x.item() == pytest.approx(1.5)


def test_an_error_in_the_closure_leaves_the_parameters():
    model, calls = Valley(), iter(range(4))
    with pytest.raises(StopIteration):
        optim.LBFGS(model).step(lambda: model() + next(calls))
    assert model.x.tolist() == Valley().x.tolist()


def test_mistakes():
    model = Valley()
    opt = optim.LBFGS(model)
    with pytest.raises(tt.TapeError, match="needs a function"):
        opt.step(model().backward())
    with pytest.raises(tt.TapeError, match="no gradient for `last`"):
        opt.step(lambda: model.x.trace().sum())
    with pytest.raises(tt.ConfigError, match="NaN or inf"):
        opt.step(lambda: model() / 0)
    with pytest.raises(tt.GraphError, match="compile the closure"):
        tt.compile(lambda: opt.step(model))()

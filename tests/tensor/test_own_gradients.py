"""Gradients that the user makes or changes, on their way to an optimizer."""

import copy

import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.testing import assert_close

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, tt.compile], ids=["eager", "compiled"])


def loss_of(model, x, label):
    return nn.cross_entropy(model(x[None].trace()), label[None])


@WRAPS
def test_clipped_gradients_of_each_sample_train_as_a_loop_does(wrap):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    twin = copy.deepcopy(model)
    opt, twin_opt = optim.SGD(model, lr=0.5), optim.SGD(twin, lr=0.5)

    @wrap
    def step(xs, labels):
        each = tt.vmap(lambda *a: loss_of(model, *a).backward().clip_norm(0.5).of(model))
        named = each(xs, labels)
        opt.step(tt.Gradients({p: named[name].mean(0) for name, p in model.named_parameters()}))

    for _ in range(2):
        xs, labels = tt.randn(5, 3), tt.randint(5, high=2)
        step(xs, labels)
        pairs = zip(xs, labels, strict=True)
        twin_opt.step(sum(loss_of(twin, *a).backward().clip_norm(0.5) for a in pairs) / 5)
    assert_close(model.state_dict(), twin.state_dict())


@WRAPS
@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16])
def test_map_changes_each_parameters_gradient(wrap, dtype):
    w = nn.parameter(tt.tensor([0.25, -3.0], dtype=dtype))
    opt = optim.SGD({"w": w}, lr=1.0)
    wrap(
        lambda: opt.step((2 * w.trace().square().sum().backward()).map(lambda g: g.clamp(-2, 2)))
    )()
    assert w.tolist() == [-0.75, -1]


def test_pairs_may_come_from_grad_and_add_to_others():
    model = nn.Linear(2, 1)
    loss, parameters = model(tt.ones(2).trace()).sum(), model.parameters()
    total = tt.Gradients(zip(parameters, tt.grad(loss, parameters), strict=True)) + loss.backward()
    assert total[model.weight].tolist() == [[2, 2]]


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda w: tt.Gradients({"w": w}), tt.DTypeError, "from a dict by name"),
        (lambda w: tt.Gradients([w]), tt.DTypeError, "from parameters to gradients"),
        (lambda w: tt.Gradients({w.detach(): w}), tt.TapeError, "parameters as its keys"),
        (lambda w: tt.Gradients([(w, w), (w, w)]), tt.TapeError, "twice"),
        (lambda w: tt.Gradients({w: tt.ones(1)}), tt.ShapeError, r"\[2\] but gets \[1\]"),
        (lambda w: tt.Gradients({w: w.astype(tt.f64)}), tt.DTypeError, "in f32 but gets f64"),
        (lambda w: tt.Gradients({w: w}).map(lambda g: g.sum()), tt.ShapeError, "map needs"),
    ],
)
def test_a_gradient_must_fit_its_parameter(make, error, text):
    with pytest.raises(error, match=text):
        make(nn.parameter(tt.ones(2)))

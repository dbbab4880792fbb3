"""`vmap`: its axes, gradients inside it, loops and draws under it, and what it refuses."""

import numpy as np
import pytest
from support.closeness import assert_close
from support.compiler import check_compiled, check_lazy
from support.transforms import check_vmap
from transforms.test_control import JOBS, floats

import typedtensor as tt
from typedtensor import nn


def test_axes_and_structures():
    a, b, c = floats((2, 5, 3), (3,), (5, 4))

    def function(a, pair, *, scale):
        return {"product": a @ pair[0] * scale}, pair[1].sum(), None

    mapped = tt.vmap(function, in_axes=(-2, (None, 0)), out_axes=(1, 0, None))
    first, second, nothing = mapped(a, (b, c), scale=2.0)
    assert_close(first["product"], a @ b * 2)
    assert_close(second, c.sum(1))
    assert nothing is None


def test_nested_maps_give_a_table():
    def table(xs, ys):
        return [tt.vmap(lambda x: tt.vmap(lambda y: (x - y).norm().softplus())(ys))(xs)]

    xs, ys = floats((4, 3), (5, 3))
    assert_close(table(xs, ys)[0], (xs[:, None] - ys[None]).norm(axis=-1).softplus())
    check_compiled([("table", table, [xs, ys])])
    check_lazy("table", table, [xs, ys])


@pytest.mark.parametrize("size", [0, 1])
def test_batches_of_few(size):
    conv = nn.Conv2d(1, 2, 2)
    grads = tt.vmap(lambda x: conv(x[None].trace()).sum().backward()[conv.weight])
    assert grads(tt.ones(size, 1, 3, 3)).tolist() == np.full((size, 2, 1, 2, 2), 4).tolist()


def test_a_lazy_batch_of_any_size():
    with tt.graph() as g:
        xs = g.placeholder(-1, 2)
        ys = tt.vmap(lambda x: x[0] * x + 0 * tt.rand())(xs)
    assert g.eval(ys, xs.given([[1, 2], [3, 4]])).tolist() == [[1, 2], [9, 12]]


@pytest.mark.parametrize("wrap", [lambda f: f, tt.compile], ids=["eager", "compiled"])
def test_per_sample_gradients_with_the_draws_of_a_loop(wrap):
    tt.seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2),
        nn.Dropout(0.3), nn.Flatten(), nn.Linear(16, 8), nn.Dropout(0.2), nn.Linear(8, 3),
    )  # fmt: skip
    images, labels = tt.randn(5, 2, 4, 4), tt.randint(5, low=0, high=3)

    def gradients(image, label):
        return nn.cross_entropy(model(image[None].trace()), label[None]).backward().of(model)

    mapped = wrap(tt.vmap(gradients))
    for seed in 1, 2:
        tt.seed(seed)
        found = mapped(images, labels)
        tt.seed(seed)
        for at in range(5):
            for name, expected in gradients(images[at], labels[at]).items():
                assert_close(found[name][at].detach(), expected.detach(), label=name)


def test_it_is_no_loop():
    def plan(size):
        layer = nn.Linear(3, 4)
        run = tt.compile(tt.vmap(lambda x: layer(x.trace()).tanh().sum().backward().of(layer)))
        run(tt.ones(size, 3))
        return run.explain().split(": ", 1)[1]

    assert "loop" not in plan(8).lower()
    assert len(plan(8).splitlines()) == len(plan(64).splitlines())


def test_an_ensemble_trains():
    weights, x = nn.parameter(tt.randn(3, 4)), tt.randn(4)
    loss = tt.vmap(lambda w: (w * x.trace()).sum().square())(weights).sum()
    expected = 2 * (weights.detach() @ x)[:, None] * x[None]
    assert_close(loss.backward()[weights].detach(), expected)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job[0])
def test_control_flow(job):
    check_vmap(*job)


def test_samples_take_their_own_branches_and_steps():
    table = tt.tensor([1.0, 10.0, 100.0], dtype=tt.f64)

    def function(x, count):
        def step(carry):
            return carry[0] * x + table[carry[1]], carry[1] + 1

        total, _ = tt.while_loop(lambda c: c[1] < count, step, (x, tt.tensor(0)), max_steps=3)
        return [total, tt.cond(x > 0, lambda: x.sqrt(), lambda: x * x)]

    xs, counts = tt.tensor([4.0, -2.0, 1.0], dtype=tt.f64).trace(), tt.tensor([0, 3, 1])
    totals, roots = tt.vmap(function)(xs, counts)
    assert (totals.tolist(), roots.tolist()) == ([4, 100, 2], [2, 4, 1])
    assert [tt.grad(y, xs).tolist() for y in (totals, roots)] == [[1, -26, 2], [0.25, -4, 0.5]]
    check_compiled([("uneven", tt.vmap(function), [xs.detach(), counts])])


def test_draws_in_a_loop_differ_between_samples_and_calls():
    walk = tt.vmap(
        lambda x: x + tt.scan(lambda h, _: (h + tt.rand(), None), tt.zeros(), length=2)[0]
    )
    for run in walk, tt.compile(walk):
        assert len({*run(tt.zeros(3)).tolist(), *run(tt.zeros(3)).tolist()}) == 6


def test_a_custom_op_sees_one_sample_at_a_time():
    @tt.custom_op(
        forward=np.cumsum, backward=lambda g, out, x: g.flip(0).cumsum(0).flip(0), shape=lambda x: x
    )
    def running(x: tt.Tensor) -> tt.Tensor:
        raise NotImplementedError

    check_vmap("custom", lambda x: [running(x).square()], [tt.randn(4)])
    check_compiled([("custom", tt.vmap(running), [tt.randn(2, 4)])])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: tt.vmap(tt.maximum)(x, x.mT), tt.ShapeError, r"args\[1\] of shape \[3, 2\]"),
        (lambda x: tt.vmap(abs)(x.sum()), tt.ShapeError, "`None` in `in_axes`"),
        (lambda x: tt.vmap(abs, 2)(x), tt.ShapeError, "axis 2"),
        (lambda x: tt.vmap(abs, None)(x), tt.ConfigError, "a tensor argument"),
        (lambda x: tt.vmap(abs, (0, 0))(x), tt.ConfigError, "one for each argument"),
        (lambda x: tt.vmap(abs, 0, None)(x), tt.ConfigError, "out_axes"),
        (lambda x: tt.vmap(lambda r: r[r > 0])(x), tt.GraphError, "needs a value|depends"),
        (lambda x: tt.vmap(lambda r: r[0].item())(x), tt.GraphError, "needs a value"),
        (lambda x: tt.vmap(lambda r: r.trace().sum().backward())(x), tt.DTypeError, "grads.of"),
        (lambda x: tt.vmap(lambda r: x.assign(x * r))(x), tt.GraphError, "all the samples share"),
        (lambda x: tt.vmap(nn.BatchNorm1d(1))(x[..., None].trace()), tt.GraphError, "eval"),
        (lambda x: tt.vmap(lambda r, i: r[i])(x, tt.tensor([0, 3])), IndexError, "index 3"),
    ],
)
def test_misuse(call, kind, message):
    x = tt.ones(2, 3)
    with pytest.raises(kind, match=message):
        call(x)
    assert x.sum().item() == 6

"""`scan`, `while_loop` and `cond` do what their Python does: eager, lazy and compiled."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pytest
from support.closeness import assert_close
from support.compiler import check_compiled, check_lazy, no_compiler

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.testing import gradcheck

N, Tp = TypeVar("N", bound=int), TypeVar("Tp", bound=tt.Tape)


def floats(*shapes):
    rng = np.random.default_rng(0)
    return [tt.tensor(rng.normal(size=shape)) for shape in shapes]


def recurrence(h, xs, w):
    def step(h, x):
        h = (h @ w + x).tanh()
        return h, {"h": h, "size": h.square().sum()}

    last, ys = tt.scan(step, h, xs)
    return last, ys["h"], ys["size"]


def nested(h, xs, w):
    def outer(h, x):
        h, sums = tt.scan(lambda g, row: ((g @ w).sin() + row, g.sum()), h, x)
        return tt.cond(h.sum() > 0, lambda: h * x, lambda: (h @ w.mT).tanh()), sums

    return tt.scan(outer, h, xs)


def shrinking(h, xs, w):
    def step(carry):
        x, count = carry
        return (x @ w).tanh() * 0.4 * x + xs[count] * 0.01, count + 1

    return tt.while_loop(lambda c: c[0].norm() > 0.1, step, (h, tt.tensor(0)), max_steps=6)


def loop_in_branch(h, xs, w):
    def long(h):
        return tt.scan(lambda h, x: (shrinking(h + x, xs, w)[0], None), h, xs[:2])[0]

    return [tt.cond(sign * h.sum() > 0, long, lambda h: h * w[0], h) for sign in (1, -1)]


def swapped(h, xs, w):
    (a, b, c), ys = tt.scan(lambda c, x: ((c[1], c[0] * x, c[2]), (x, c[0], w)), (h, -h, w), xs)
    return a, b, c, *ys


def no_steps(h, xs, w):
    never = tt.while_loop(lambda h: h.sum() > 1e9, lambda h: h @ w, h, max_steps=2)
    return never, *recurrence(h, xs[:0], w)


def recomputed(h, xs, w):
    block = tt.recompute(lambda h, x: (h @ w + x).gelu())
    return tt.recompute(lambda h: tt.scan(lambda h, x: (block(h, x), h), h, xs))(h)


PROGRAMS = [recurrence, nested, shrinking, loop_in_branch, swapped, no_steps, recomputed]
SHAPES = (2, 5), (6, 2, 5), (5, 5)
JOBS = [(program.__name__, program, floats(*SHAPES)) for program in PROGRAMS]


def test_scan_is_its_python_loop():
    h, xs, w = floats(*SHAPES)
    last, states, sizes = recurrence(h, xs, w)
    for at, x in enumerate(xs.numpy()):
        h = tt.tensor(np.tanh(h.numpy() @ w.numpy() + x))
        assert_close(states[at], h)
        assert_close(sizes[at], h.square().sum())
    assert_close(last, h)


def test_compiled():
    plan = check_compiled(JOBS).explain()
    assert "loop of 6 steps" in plan
    assert "loop of at most 6 steps" in plan
    assert "Loop" not in plan  # as an op that runs by its definition


def test_without_a_compiler():
    with no_compiler():
        check_compiled(JOBS)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job[0])
def test_lazy(job):
    check_lazy(*job)


def test_second_derivatives_of_recorded_loops():
    def curvature(program):
        def run(*inputs):
            loss = sum(y.square().sum() for y in program(*inputs) if y.dtype is tt.f64)
            return tt.grad(loss, list(inputs))

        return run

    with no_compiler():
        check_compiled([(name, curvature(program), inputs) for name, program, inputs in JOBS])
    gradcheck(recomputed, *floats((1, 2), (2, 1, 2), (2, 2)), order=2)


def test_a_lazy_loop_takes_any_length_and_batch():
    def program(xs, w):
        start = tt.zeros_like(xs.sum(0))
        h, ys = tt.scan(lambda h, x: ((h @ w + x).tanh() + tt.zeros_like(h), h), start, xs)
        return tt.cond(h.sum() > 0, lambda: h.sum() + ys.sum(), lambda: ys.square().sum())

    with tt.graph() as g:
        hole, w = g.placeholder(-1, -1, 5, dtype=tt.f64), floats((5, 5))[0]
        loss = program(hole, w)
        [slope] = g.grad(loss, [hole])
    for shape in (3, 2, 5), (7, 1, 5):
        xs = floats(shape)[0].trace()
        expected = program(xs, w)
        found = g.eval([loss, slope], hole.given(xs.detach()))
        assert_close(found[0], expected.detach())
        assert_close(found[1], expected.backward()[xs])


@dataclass(frozen=True)
class State:
    h: tt.Tensor
    parts: dict
    name: str = "kept"


class Net(nn.Module):
    def __init__(self):
        self.cell, self.norm, self.spare = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)

    def forward(self, xs):
        def step(state, x):
            h = self.norm(self.cell(state.h) + x).dropout(0.25) + 0.1 * tt.randn(3, 4)
            h = tt.cond(tt.rand() < 0.5, lambda: self.norm(h).dropout(0.5), lambda: h.tanh())
            return State(h, {"total": state.parts["total"] + h.sum()}), h

        first = tt.rand(3, 4).tape_like(xs)
        state, ys = tt.scan(step, State(first, {"total": tt.zeros()}), xs)
        return (ys.square().mean() + state.parts["total"] * 0.01) * tt.rand()


def test_parameters_buffers_and_draws_are_as_in_eager_code():
    def trained(wrap):
        tt.seed(0)
        model, xs = Net(), tt.randn(5, 3, 4)
        opt = optim.SGD(model.cell, lr=0.1)

        def step(xs):
            loss = model(xs.trace())
            grads = loss.backward()
            assert model.spare.weight not in grads
            opt.step(grads)
            return loss.detach()

        step = wrap(step)
        losses = [step(xs) for _ in range(3)]
        return [*losses, model.cell.weight.detach(), model.norm.running_var, tt.rand()]

    for pair in zip(trained(tt.compile), trained(lambda step: step), strict=True):
        assert_close(*pair, 1e-4)


def test_a_training_loop_inside_a_scan():
    def trained(wrap):
        tt.seed(0)
        model, xs = nn.Linear(3, 1), tt.randn(6, 4, 3)
        opt = optim.Adam(model, lr=0.1)

        def step(_, x):
            loss = model(x.trace()).square().mean()
            opt.step(loss.backward())
            return None, loss.detach()

        return wrap(lambda xs: tt.scan(step, None, xs)[1])(xs), model.weight.detach()

    for pair in zip(trained(tt.compile), trained(lambda f: f), strict=True):
        assert_close(*pair, 1e-5)


def test_a_custom_op_in_a_compiled_loop():
    scale = tt.tensor(2.0, dtype=tt.f64)

    @tt.custom_op(forward=lambda x: x**2, backward=lambda grad, out, x: scale * x * grad)
    def square(x: tt.Tensor1D[N, Tp, tt.f64]) -> tt.Tensor1D[N, Tp, tt.f64]:
        raise NotImplementedError

    def program(h, xs):
        return tt.scan(lambda h, x: (square(h).tanh() + x, None), h, xs)[0]

    check_compiled([("custom", program, floats((3,), (4, 3)))])


def test_the_plan_does_not_grow_with_the_length():
    def plan(length):
        def slope(x):
            x = x.trace()
            return (
                tt.scan(lambda h, _: ((h * x).sin(), None), x, length=length)[0].sum().backward()[x]
            )

        compiled = tt.compile(slope)
        assert_close(compiled(tt.full(3, value=1.5)), slope(tt.full(3, value=1.5)), 1e-4)
        return compiled.explain().splitlines()

    assert len(plan(2000)) == len(plan(20))


def test_only_the_chosen_branch_runs():
    table = tt.tensor([1.0, 2.0])
    pick = tt.compile(lambda at: tt.cond(at < 2, lambda: table[at], lambda: tt.tensor(-1.0)))
    assert [pick(tt.tensor(at)).item() for at in (1, 5, 0)] == [2, -1, 1]
    with pytest.raises(IndexError, match="-7"):
        pick(tt.tensor(-7))


def lazily(function):
    def run(x):
        g = tt.graph()
        hole = g.placeholder(*x.shape)
        return g.eval(function(hole), hole.given(x))

    return run


MODES = pytest.mark.parametrize(
    "mode", [lambda f: f, tt.compile, lazily], ids=["eager", "compiled", "lazy"]
)


@MODES
def test_max_steps(mode):
    run = mode(lambda x: tt.while_loop(lambda x: x < 8, lambda x: x + 1, x, max_steps=5))
    assert run(tt.tensor(3.0)).item() == 8
    with pytest.raises(tt.GraphError, match="max_steps=5"):
        run(tt.tensor(2.0))
    assert run(tt.tensor(9.0)).item() == 9


def test_a_loop_that_fails_changes_no_state():
    count = tt.tensor(0)

    @tt.compile
    def run(x):
        def step(x):
            count.assign(count + 1)
            return x + 1

        return tt.while_loop(lambda x: x < 8, step, x, max_steps=5)

    run(tt.tensor(5))
    with pytest.raises(tt.GraphError):
        run(tt.tensor(0))
    assert count.item() == 3


def keep(carry, x):
    return carry, None


REFUSED = [
    (lambda x: tt.scan(lambda c, _: ((c[0], c[1][:1]), None), (x, x), length=2), tt.ShapeError,
     r"carry\[1\] is \[3\] before a step and then \[1\]"),
    (lambda x: tt.scan(lambda c, _: (c > 0, None), x, x), tt.DTypeError, "f32 before a step"),
    (lambda x: tt.scan(lambda c, _: ((c, c), None), x, x), tt.ShapeError, "keeps its structure"),
    (lambda x: tt.scan(lambda c, _: (c + 1, None), 0, x), tt.DTypeError, "0 and then 1; use"),
    (lambda x: tt.scan(lambda c, _: c, x, x), tt.DTypeError, "must return a pair"),
    (lambda x: tt.scan(keep, x, (x, x[:2])), tt.ShapeError, r"xs\[1\] of shape \[2\] gives 2"),
    (lambda x: tt.scan(keep, x, x, length=4), tt.ShapeError, "`length` gives 4"),
    (lambda x: tt.scan(keep, x, x.sum()), tt.ShapeError, "is a scalar"),
    (lambda x: tt.scan(keep, x, [1, 2]), tt.DTypeError, r"xs\[0\] is 1"),
    (lambda x: tt.scan(keep, x), tt.ConfigError, "or a `length`"),
    (lambda x: tt.scan(keep, x, length=-1), tt.ConfigError, "0 or more"),
    (lambda x: tt.while_loop(lambda c: c > 0, abs, x, max_steps=2), tt.ShapeError, r"`.any\(\)`"),
    (lambda x: tt.while_loop(lambda c: c.sum(), abs, x, max_steps=2), tt.DTypeError, "bool"),
    (lambda x: tt.cond(x[0] > 0, x, x), tt.DTypeError, "needs a function"),
]  # fmt: skip


@MODES
@pytest.mark.parametrize(("program", "kind", "message"), REFUSED)
def test_misuse(mode, program, kind, message):
    with pytest.raises(kind, match=message):
        mode(program)(tt.ones(3))


def counting(x):
    count = 0

    def step(h, _):
        nonlocal count
        count += 1
        return h * count, None

    return tt.scan(step, x, length=3)[0]


def leaking(x):
    seen = []
    tt.scan(lambda h, _: (seen.append(h + 1) or h, None), x, length=3)
    return seen[-1] * 2


def late_tape(x):
    x = x.trace()
    return tt.scan(lambda h, _: (h.dropout() + x, None), tt.ones(3), length=3)[0].detach()


def through_the_carry(x):
    w = x.trace()
    return tt.scan(lambda h, _: (h * w, tt.grad(h * w, w)), w * 2, length=3)[1].detach()


@pytest.mark.parametrize(
    ("program", "kind", "message"),
    [
        (counting, tt.GraphError, "changes `\\w+` in a function"),
        (late_tape, tt.GraphError, "tape_like"),
        (leaking, tt.GraphError, "changes `\\w+` in a function"),
        (through_the_carry, tt.GraphError, "cannot go back through"),
        (lambda x: tt.cond(x[0] > 0, lambda: x, lambda: x[1:]), tt.ShapeError, r"\[3\] or \[2\]"),
        (lambda x: tt.scan(lambda h, v: (h * v.item(), None), x, x), tt.GraphError, "tt.cond"),
    ],
)
def test_what_cannot_be_recorded_is_refused(program, kind, message):
    program(tt.ones(3))
    with pytest.raises(kind, match=message):
        tt.compile(program)(tt.ones(3))


def test_a_lazy_lstm_takes_any_length():
    layer = nn.LSTM(3, 4, bidirectional=True)
    with tt.graph() as g:
        hole = g.placeholder(2, -1, 3)
        outputs = layer(hole)[0]
    for x in tt.randn(2, 1, 3), tt.randn(2, 5, 3):
        assert_close(g.eval(outputs, hole.given(x)), layer(x)[0])

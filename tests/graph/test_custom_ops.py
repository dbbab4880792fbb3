from typing import Any
from typing import Literal as L

import numpy as np
import pytest
from support.checking import DT, B, D, Lead, N, Tp

import typedtensor as tt
from typedtensor import Add, Tensor, Tensor0D, Tensor1D, Tensor2D, nn


def power_backward(grad, out, x, scale, n):
    return grad * n * power(x, scale, n - 1)


@tt.custom_op(forward=lambda x, scale, n: scale * x**n, backward=power_backward)
def power(
    x: Tensor[tuple[*Lead], Tp, DT], scale: float = 1.0, n: int = 3
) -> Tensor[tuple[*Lead], Tp, DT]:
    raise NotImplementedError


RUNS = []


def summary_forward(x):
    RUNS.append(x.shape)
    return (x > 0).sum(dtype=np.uint8), np.exp(x), (x * x).sum()


@tt.custom_op(
    forward=summary_forward, backward=lambda grads, outs, x: grads[1] * outs[1] + grads[2] * 2 * x
)
def summary(x: Tensor1D[N, Tp]) -> tuple[Tensor0D[Tp, tt.u8], Tensor1D[N, Tp], Tensor0D[Tp]]:
    raise NotImplementedError


def eager(function, data):
    x = data.trace()
    y = function(x).sum()
    dx = tt.grad(y, x)
    return y.detach(), y.backward(keep=True)[x], tt.grad(dx, x).detach()


def lazy(function, data):
    g = tt.graph()
    x = g.placeholder(*[-1] * data.ndim, dtype=data.dtype)
    y = function(x).sum()
    [dx] = g.grad(y, [x])
    return g.eval([y, dx, *g.grad(dx, [x])], x.given(data))


def compiled(function, data):
    step = tt.compile(lambda x: eager(function, x))
    step(data * 0)
    return step(data)


MODES = pytest.mark.parametrize("run", [eager, lazy, compiled])


@MODES
@pytest.mark.parametrize("dtype", [tt.f32, tt.f64, tt.f16])
def test_one_definition_gives_the_value_and_two_derivatives(run, dtype):
    found = run(lambda x: power(x, scale=2.0), tt.tensor([[1.0, 2.0]], dtype=dtype))
    assert [x.tolist() for x in found] == [18, [[6, 24]], [[12, 24]]]
    assert {x.dtype for x in found} == {dtype}


@MODES
def test_several_results(run):
    def ours(x):
        count, exp, total = summary(x)
        return exp * total * count.astype(tt.f32)

    data = tt.tensor([0.5, -1.0, 1.0])
    expected = eager(lambda x: x.exp() * (x * x).sum() * 2, data)
    for found, wanted in zip(run(ours, data), expected, strict=True):
        np.testing.assert_allclose(found.data(), wanted.data(), rtol=1e-5)


def test_backward_runs_once_for_all_results_and_inputs():
    calls = []

    def backward(grad, out, a, b):
        calls.append(None)
        return grad[0] + grad[1] * b, grad[0] + grad[1] * a

    @tt.custom_op(forward=lambda a, b: (a + b, a * b), backward=backward)
    def both(a: tt.Tensor0D[Tp], b: tt.Tensor0D[Tp]) -> tuple[tt.Tensor0D[Tp], tt.Tensor0D[Tp]]:
        raise NotImplementedError

    a, b = nn.parameter(tt.tensor(2.0)), tt.tensor(3.0).trace()
    total, product = both(a.trace(), b)
    grads = (10 * total + product).backward()
    assert (grads[a].item(), grads[b].item(), len(calls)) == (13, 12, 1)


def test_forward_runs_once_for_all_results():
    RUNS.clear()
    x = tt.graph().placeholder(-1)
    results = summary(x)
    assert [y.shape for y in results] == [(), (-1,), ()] and results[1].num_inputs() == 1
    x.graph().eval(results, x.given([1, 2]))
    summary(tt.ones(3).trace())[2].backward()
    assert RUNS == [(2,), (3,)]


def test_an_op_on_parameters_alone_follows_them_in_a_graph():
    w, g = nn.parameter(tt.tensor([1.0, 2.0])), tt.graph()
    y = g.variable(1.0) * summary(w)[2]
    [dw] = g.grad(y, [w])
    w.assign(3)
    assert [x.tolist() for x in g.eval([y, dw])] == [18, [6, 6]]


def test_a_float_argument_stays_live_when_compiled():
    @tt.compile
    def slope(x, scale):
        x = x.trace()
        y = power(x, scale)
        return y.detach(), y.backward()[x]

    found = [[y.item() for y in slope(tt.tensor(2.0), scale)] for scale in (1.0, 0.5)]
    assert found == [[8, 12], [4, 6]]


def test_backprop_inputs_may_differ_from_the_forward_ones():
    @tt.custom_op(
        forward=lambda hard: hard,
        backward=lambda grad, out, hard, soft: grad,
        inputs=["hard"],
        backprop_inputs=["soft"],
    )
    def straight_through(hard: Tensor1D[N, Tp], soft: Tensor1D[N, Tp]) -> Tensor1D[N, Tp]:
        raise NotImplementedError

    for run in (eager, lazy):
        found = run(lambda x: straight_through(x * 5, x * x), tt.tensor([3.0]))
        assert [x.item() for x in found] == [15, 6, 2]
    g = tt.graph()
    hard, soft = g.placeholder(1), g.placeholder(1)
    y = straight_through(hard, soft)
    assert (y.num_inputs(), y.num_backprop_inputs(), y.get_backprop_input(0).id) == (1, 1, soft.id)
    assert y.eval(hard.given([2])).item() == 2


def test_backward_runs_once_for_all_inputs_and_an_input_may_be_optional():
    calls = []

    def backward(grad, out, a, b, bias):
        calls.append(None)
        return grad * b, grad * a, grad

    @tt.custom_op(forward=lambda a, b, c: a * b + (0 if c is None else c), backward=backward)
    def fma(a: Tensor0D[Tp], b: Tensor0D[Tp], bias: Tensor0D[Tp] | None = None) -> Tensor0D[Tp]:
        raise NotImplementedError

    a, b = nn.parameter(tt.tensor(2.0)), nn.parameter(tt.tensor(3.0))
    grads = fma(a.trace(), b).backward()
    assert (grads[a].item(), grads[b].item(), len(calls)) == (3, 2, 1)
    assert fma(a.trace(), a, b).backward()[a].item() == 4


def test_the_signature_is_the_shape_rule():
    @tt.custom_op(forward=lambda x, n: np.pad(x, ((0, 0), (0, n))))
    def widen(x: Tensor2D[B, D], n: N) -> Tensor2D[B, Add[D, N]]:
        raise NotImplementedError

    assert widen(tt.ones(1, 2), 1).tolist() == [[1, 1, 0]]
    assert widen(tt.graph().placeholder(-1, 2), n=3).shape == (-1, 5)
    with pytest.raises(tt.ShapeError, match=r"widen: argument `x` needs shape \[B, D\]"):
        widen(tt.ones(2), 1)
    with pytest.raises(tt.DTypeError, match="needs f32 but gets f64"):
        widen(tt.ones(1, 2, dtype=tt.f64), 1)
    with pytest.raises(tt.TapeError, match="widen has no derivative"):
        x = tt.ones(1, 2).trace()
        widen(x, 1).sum().backward()[x]


def test_a_shape_function_says_what_the_signature_cannot():
    def every(x: Tensor1D[N], step: int) -> Tensor1D[Any]:
        raise NotImplementedError

    def forward(x, step):
        return x[::step]

    op = tt.custom_op(forward=forward, shape=lambda x, step: [(x[0] + step - 1) // step])(every)
    x = tt.graph().placeholder(-1)
    assert op(x, 2).eval(x.given([1, 2, 3])).tolist() == [1, 3]
    with pytest.raises(tt.ConfigError, match="do not decide its result's shape"):
        tt.custom_op(forward=forward)(every)(tt.ones(3), 2)


def declared(x: Tensor1D[L[2], Tp]) -> Tensor1D[L[2], Tp]:
    raise NotImplementedError


@MODES
@pytest.mark.parametrize(
    ("forward", "backward", "error", "words"),
    [
        (lambda x: x[:1], None, tt.ShapeError, r"returns shape \[1\] where its signature says"),
        (lambda x: x.astype(float), None, tt.DTypeError, "returns float64"),
        (lambda x: [1, 2], None, tt.DTypeError, "must return an array"),
        (lambda x: np.negative(x, out=x), None, ValueError, "read-only"),
        (abs, lambda grad, out, x: grad.sum(), tt.ShapeError, r"shape \[2\] for `x`"),
        (abs, lambda grad, out, x: grad.astype(tt.f64), tt.DTypeError, "of f32 for `x`"),
        (abs, lambda grad, out, x: np.ones(2), tt.DTypeError, "is a tensor, not ndarray"),
        (abs, lambda grad, out, x: (grad, grad), tt.TapeError, "but returns 2"),
    ],
)
def test_a_faulty_definition_is_an_error(run, forward, backward, error, words):
    op = tt.custom_op(forward=forward, backward=backward or (lambda grad, *_: grad))(declared)
    data = tt.ones(2)
    with pytest.raises(error, match=words):
        run(op, data)
    assert data.tolist() == [1, 1]


def test_a_result_does_not_share_the_users_array():
    kept = np.ones(2, np.float32)
    y = tt.custom_op(forward=lambda x: kept)(declared)(tt.ones(2))
    kept[...] = 0
    assert y.tolist() == [1, 1]


def test_a_faulty_declaration_is_an_error():
    with pytest.raises(tt.ConfigError, match="must list names"):
        tt.custom_op(forward=abs, backprop_inputs=["y"])(declared)
    with pytest.raises(tt.ConfigError, match="must name each argument"):
        tt.custom_op(forward=abs)(lambda *xs: None)
    with pytest.raises(tt.DTypeError, match="not annotated as one"):
        tt.custom_op(forward=abs)(lambda x: None)(tt.ones(1))

"""`jacobian`, `hessian`, `jvp`, and `grad` of several tensors."""

import pytest
from support.closeness import assert_close
from support.compiler import check_compiled, check_lazy
from support.transforms import check_jvp, check_vmap
from transforms.test_control import JOBS, floats

import typedtensor as tt
from typedtensor import nn
from typedtensor.testing import gradcheck


def everything(x, w):
    def function(x):
        return (w @ x).tanh().softmax(0)

    return [
        tt.jacobian(function)(x),
        tt.hessian(lambda x, scale: function(x)[0] * scale)(x, 2.0),
        *tt.jvp(function, x, w[0]),
    ]


def test_against_pytorch():
    torch = pytest.importorskip("torch")
    x, w = floats((3,), (2, 3))
    theirs, weight = torch.tensor(x.numpy()), torch.tensor(w.numpy())

    def function(x):
        return (weight @ x).tanh().softmax(0)

    functional = torch.autograd.functional
    expected = [
        functional.jacobian(function, theirs),
        functional.hessian(lambda x: function(x)[0] * 2, theirs),
        *functional.jvp(function, theirs, weight[0]),
    ]
    for pair in zip(everything(x, w), expected, strict=True):
        assert_close(*pair)


def test_they_can_be_differentiated_mapped_and_recorded():
    def traced(x, w):
        return everything(x.tape_like(w), w)

    inputs = floats((3,), (2, 3))
    gradcheck(traced, *inputs)
    check_vmap("derivatives", traced, inputs)
    check_compiled([("derivatives", traced, inputs)])
    check_lazy("derivatives", traced, inputs)


@pytest.mark.parametrize("job", JOBS[:3], ids=lambda job: job[0])
def test_through_control_flow(job):
    check_jvp(*job)


def test_a_jacobian_inside_a_compiled_loop():
    def program(x, w):
        scaled = w.sin()

        def step(x, _):
            return x + tt.jacobian(lambda x: (scaled @ x).tanh())(x).sum(0), None

        return tt.scan(step, x, length=3)[0]

    check_compiled([("flow", program, floats((3,), (2, 3)))])


def test_only_uses_of_the_argument_count():
    x = tt.tensor([2.0, 3.0]).trace()
    assert tt.jacobian(lambda v: v * x)(x).tolist() == [[2, 0], [0, 3]]
    assert tt.jacobian(lambda v: x)(x).tolist() == [[0, 0], [0, 0]]
    assert tt.hessian(lambda v: v.sum())(x).tolist() == [[0, 0], [0, 0]]
    assert tt.jvp(lambda v: v.detach(), x, x)[1].tolist() == [0, 0]


def test_the_function_runs_once_so_all_rows_share_its_draws():
    matrix = tt.jacobian(lambda x: x.sum().dropout(0.5) * tt.ones(50))(tt.ones(1))
    assert len({row[0] for row in matrix.tolist()}) == 1


def test_without_a_tape_a_parameters_gradient_is_not_lost_silently():
    layer, x = nn.Linear(2, 2), tt.ones(2)
    assert_close(tt.jacobian(layer)(x).detach(), layer.weight.detach())
    for result in tt.jacobian(layer)(x), tt.jvp(layer, x, x)[1]:
        with pytest.raises(tt.TapeError, match="without a tape"):
            result * x.trace()
    penalty = tt.jacobian(layer)(x.trace()).square().sum()
    assert_close(penalty.backward()[layer.weight].detach(), 2 * layer.weight.detach())
    assert (tt.jacobian(abs)(x) * x.trace()).sum().item() == 2


def test_jvp_of_structures():
    a, b = tt.tensor(2.0), tt.tensor(3.0)
    y, dy = tt.jvp(lambda p: (p["a"] * p["b"], -p["b"]), {"a": a, "b": b}, {"b": a, "a": b})
    assert [x.item() for x in (*y, *dy)] == [6, -3, 13, -2]


def test_grad_of_a_list():
    x = tt.tensor(2.0).trace()
    square = x * x
    assert [slope.item() for slope in tt.grad(square * x, [x, square])] == [12, 2]
    assert tt.grad(x, []) == []
    with pytest.raises(tt.TapeError, match=r"does not depend on x\[1\]"):
        tt.grad(square, [x, tt.ones().trace()])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: tt.hessian(abs)(x), tt.ShapeError, "gives a scalar"),
        (lambda x: tt.jacobian(abs)(x.astype(tt.i64)), tt.DTypeError, "jacobian"),
        (lambda x: tt.jacobian(lambda x: x > 0)(x), tt.DTypeError, "jacobian"),
        (lambda x: tt.jacobian(x), tt.DTypeError, "needs a function"),
        (lambda x: tt.jvp(abs, x, x[:1]), tt.ShapeError, r"x is \[3\] and \[1\]"),
        (lambda x: tt.jvp(abs, (x,), x), tt.ShapeError, "structure"),
    ],
)
def test_misuse(call, kind, message):
    with pytest.raises(kind, match=message):
        call(tt.ones(3))

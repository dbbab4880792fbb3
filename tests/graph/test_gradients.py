import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn


def test_any_order():
    g = tt.graph()
    x = g.placeholder()
    derivatives = [x**3]
    for _ in range(5):
        derivatives += g.grad(derivatives[-1], [x])
    assert [value.item() for value in g.eval(derivatives, x.given(2))] == [8, 12, 12, 6, 0, 0]


def test_partial_derivatives_need_only_the_feeds_that_they_use():
    """The numbers are those of rust-autograd's `test_hook`."""
    g = tt.graph()
    x, y = g.placeholder(), g.placeholder()
    dx, dy = g.grad(2 * x * x + 3 * y + 1, [x, y])
    assert (dy.eval().item(), dx.eval(x.given(2)).item()) == (3, 8)
    assert g.grad(dx, [x])[0].eval().item() == 4


def test_several_outputs_and_their_gradients():
    g = tt.graph()
    x, weight = g.placeholder(-1), g.placeholder(-1)
    ys, feeds = [x * x, x.sum()], [x.given([1, 2]), weight.given([10, 100])]
    assert g.grad(ys, [x])[0].eval(feeds).tolist() == [3, 5]
    [dx] = g.grad(ys, [x], [weight, 0.5])
    assert dx.eval(feeds).tolist() == [20.5, 400.5]
    assert g.grad(dx, [weight])[0].eval(feeds).tolist() == [2, 4]
    with pytest.raises(tt.ShapeError, match="output gradient"):
        dx.eval([feeds[0], weight.given([1])])


@pytest.mark.parametrize("weights", [tt.tensor([1.0, 2.0]), np.array([1, 2], np.float32)])
def test_an_output_gradient_must_have_the_outputs_shape(weights):
    g = tt.graph()
    x = g.variable([1.0, 1.0])
    assert g.grad(x * 3, [x], weights)[0].eval().tolist() == [3, 6]
    with pytest.raises(tt.ShapeError, match="output gradient"):
        g.grad(x.unsqueeze(0), [x], weights)


def test_shared_values_and_intermediate_targets():
    g = tt.graph()
    y = x = g.variable([2.0])
    h = 3 * x
    assert [d.item() for d in g.eval(g.grad(h * h + 5 * h, [x, h, x]))] == [51, 17, 51]
    same = x.flatten()
    assert [d.item() for d in g.eval(g.grad(same + x, [same, x]))] == [1, 2]
    for _ in range(40):
        y = y + y
    assert g.grad(y, [x])[0].eval().item() == 2**40


def test_one_gradient_is_told_from_another_that_equals_it():
    g = tt.graph()
    a, b = g.variable(1.0), g.variable(2.0)
    da, db = g.grad((a + b) ** 2, [a, b])
    assert g.grad(da + 3 * db, [da])[0].eval().item() == 1


def test_a_broadcast_that_only_the_feed_reveals_is_summed_back():
    g = tt.graph()
    a, b = g.placeholder(-1), g.placeholder(-1)
    [da] = g.grad(a * b, [a])
    assert da.eval([a.given([1]), b.given([1, 2, 3])]).tolist() == [6]
    assert da.eval([a.given([1, 1, 1]), b.given([1, 2, 3])]).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax().var(0),
        lambda x: (x @ x.T).logsumexp(),
        lambda x: x.max(0) * x.mean() + x.norm(),
        lambda x: x[1:, ::2].gelu().cumsum(0),
        lambda x: tt.concat([x, x * x]).flatten().tanh(),
        lambda x: tt.where(x > 0, x, x.exp()) * x.detach(),
        lambda x: tt.einsum("ij,kj->ik", x, x).tril(),
        lambda x: x.sort(0)[0] * x.flip(0).roll(1, 0),
        lambda x: nn.attention(x, x, x, causal=True),
        lambda x: nn.cross_entropy(x, x.argmax(-1)),
        lambda x: (x.astype(tt.f16) * 2).astype(tt.f32).square(),
    ],
)
def test_first_and_second_derivatives_equal_the_tapes(function):
    g = tt.graph()
    x = g.placeholder(-1, 3)
    y = function(x).square().sum()
    [dx] = g.grad(y, [x])
    [ddx] = g.grad(dx.square(), [x])
    for rows in (2, 5):
        data = tt.randn(rows, 3, rng=np.random.default_rng(rows))
        leaf = data.trace()
        loss = function(leaf).square().sum()
        slope = tt.grad(loss, leaf)
        expected = [loss, slope, tt.grad(slope.square(), leaf)]
        for ours, theirs in zip(g.eval([y, dx, ddx], x.given(data)), expected, strict=True):
            assert_close(ours, theirs, 2e-5)


class Tied(nn.Module):
    def __init__(self):
        self.conv = nn.Conv2d(1, 2, 3, padding=1)
        self.norm = nn.LayerNorm(8)
        self.weight = nn.parameter(tt.randn(4, 8))

    def forward(self, x):
        x = self.norm(nn.max_pool2d(self.conv(x), 2).flatten(1))
        return (x @ self.weight.T @ self.weight.tanh()).mean() + self.weight.square().sum()


def test_parameter_gradients_include_ops_that_had_no_lazy_operand():
    model, g = Tied(), tt.graph()
    x, data = g.placeholder(-1, 1, 4, 4), tt.randn(3, 1, 4, 4)
    parameters = list(model.parameters())
    lazy = g.grad(model(x), parameters)
    for _ in range(2):
        expected = model(data.trace()).backward()
        for parameter, found in zip(parameters, g.eval(lazy, x.given(data)), strict=True):
            assert_close(found, expected[parameter], 2e-5)
            parameter.assign(parameter - 0.1 * found)


def test_a_parameter_as_a_variable_keeps_its_masks_live():
    w, g = nn.parameter(tt.tensor([1.0, -1.0])), tt.graph()
    v = g.variable(w)
    y = tt.where(v > 0, v, 0.0)
    [dw] = g.grad(y, [w])
    w.assign(tt.tensor([-1.0, 3.0]))
    assert [value.tolist() for value in g.eval([y, dw])] == [[0, 3], [0, 1]]


def test_a_gradient_is_never_silently_partial():
    w, g = nn.parameter(tt.ones(2)), tt.graph()
    x = g.placeholder(2)
    cut, released = w * tt.tensor([1.0, 2.0]), w.square().sum()
    released.trace().backward()
    for hidden in (cut, released):
        with pytest.raises(tt.TapeError, match="where the graph could not see it"):
            x * w + hidden
    assert g.grad(x * w + cut.detach(), [w])[0].eval(x.given([3, 4])).tolist() == [3, 4]
    data = tt.tensor([1.0, 2.0])
    with pytest.raises(tt.TapeError, match="cannot see all its uses"):
        g.grad(x * data + data.exp(), [data])


def test_a_parameter_that_meets_data_inside_the_block_is_followed():
    w = nn.parameter(tt.ones(2))
    with tt.graph() as g:
        x = g.placeholder(2)
        y = x + (w * tt.tensor([1.0, 2.0])).relu()
    w.assign(5.0)
    results = g.eval([y, *g.grad(y, [w])], [x.given([0.0, 0.0])])
    assert [result.tolist() for result in results] == [[5, 10], [1, 2]]


def test_what_has_no_gradient_is_refused():
    g = tt.graph()
    x, other, ids = g.placeholder(2), g.placeholder(2), g.placeholder(2, dtype=tt.i64)
    for y in (other, x.detach(), (x > 0).astype(tt.f32)):
        with pytest.raises(tt.GraphError, match=r"do not depend on xs\[0\]"):
            g.grad(y, [x])
    with pytest.raises(tt.DTypeError, match="float"):
        g.grad(ids, [ids])
    with pytest.raises(tt.GraphError, match="takes a list"):
        g.grad(x, x)


def test_the_tape_works_on_lazy_tensors_of_known_size():
    x = tt.graph().placeholder(2)
    traced = x.trace()
    assert traced.square().sum().backward()[traced].eval(x.given([1, 2])).tolist() == [2, 4]

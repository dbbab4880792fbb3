"""The eager shortcuts of the ops in every training step agree with those ops' definitions."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor._graph.recurrence import Sweep
from typedtensor._ops.functions import Relu
from typedtensor._ops.losses import LabelCrossEntropy
from typedtensor._ops.products import Linear

INF, NAN = np.inf, np.nan
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape)


def labelled(*labels, dtype=tt.i64, **options):
    return lambda x: nn.cross_entropy(x, tt.tensor(np.array(labels), dtype=dtype), **options)


def recurrent(kind, **options):
    def run(x, *state):
        layer = kind(4, 3, bidirectional=True, rng=np.random.default_rng(0)).to(x.dtype)
        output, last = layer(x, state if state[1:] else state[0], **options)
        return tt.concat([part.flatten() for part in (output, *last)])

    return run


CASES = {
    "linear": (nn.linear, normal(5, 4), normal(3, 4), normal(3)),
    "linear, no bias": (nn.linear, normal(5, 4), normal(3, 4)),
    "linear, vector": (nn.linear, normal(4), normal(3, 4), normal(3)),
    "linear, many rows": (nn.linear, normal(3, 100, 4), normal(20, 4), normal(20)),
    "linear, no rows": (nn.linear, normal(0, 4), normal(3, 4), normal(3)),
    "linear, no inputs": (nn.linear, normal(2, 0), normal(3, 0), normal(3)),
    "linear, transposed": (lambda x, w: nn.linear(x.T, w.T).T, normal(4, 5), normal(4, 3)),
    "linear, summed": (lambda *all: nn.linear(*all).sum(), normal(5, 4), normal(3, 4), normal(3)),
    "LSTM": (
        recurrent(nn.LSTM, lengths=[2, 0, 5]),
        normal(3, 5, 4),
        normal(2, 3, 3),
        normal(2, 3, 3),
    ),
    "LSTM, one state twice": (lambda x, h: recurrent(nn.LSTM)(x, h, h), normal(5, 4), normal(2, 3)),
    "GRU": (recurrent(nn.GRU, lengths=[2, 0, 5]), normal(3, 5, 4), normal(2, 3, 3)),
    "GRU, no rows": (recurrent(nn.GRU), normal(0, 5, 4), normal(2, 0, 3)),
    "GRU, second derivative": (
        lambda x, h: tt.grad(recurrent(nn.GRU)(x, h).square(), x),
        normal(2, 3, 4),
        normal(2, 2, 3),
    ),
    "relu": (lambda x: x.relu(), np.array([[-1, -0.0, 0, 2, NAN, INF, -INF]])),
    "relu, scalar": (lambda x: x.relu(), np.array(2.0)),
    "relu, infinite gradient": (lambda x: x.relu().sqrt(), np.array([-1.0, 4.0])),
    "labels": (labelled(0, 2, 1), normal(3, 4)),
    "labels, u8": (labelled(0, 2, 1, dtype=tt.u8), normal(3, 4)),
    "labels, leading axes": (labelled([0, 2], [1, 1]), normal(2, 2, 3)),
    "labels, transposed": (lambda x: labelled(0, 2, 1)(x.T), normal(4, 3)),
    "labels, ignored": (labelled(0, -100, 1), normal(3, 4)),
    "labels, a class ignored": (labelled(0, 2, 1, ignore_index=2), normal(3, 4)),
    "labels, masked": (labelled(0, 1), np.array([[0, 0, -INF], [800, 800, 0]])),
    "labels, all masked": (labelled(0, 1), np.array([[-INF, -INF], [1, 2]])),
}


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64])
@pytest.mark.parametrize("name", CASES)
def test_a_shortcut_changes_no_result(name, dtype, monkeypatch):
    function, *arrays = CASES[name]

    def run():
        inputs = [nn.parameter(tt.tensor(array, dtype=dtype)) for array in arrays]
        out = function(inputs[0].trace(), *inputs[1:])
        loss = (out * tt.rand(*out.shape, dtype=dtype, rng=np.random.default_rng(1))).sum()
        loss.backward(keep=True)  # It must leave what the shortcut has kept as it was.
        grads = loss.backward()
        return [x.numpy() for x in (out, *(grads[x] for x in inputs))]

    fast = run()
    for op in (Linear, Relu, LabelCrossEntropy, Sweep):
        monkeypatch.setattr(op, "shortcut", None)
    tolerance = 1e-5 if dtype is tt.f32 else 1e-12
    for ours, theirs in zip(fast, run(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("op", [Linear, Relu, LabelCrossEntropy])
def test_a_training_step_takes_the_shortcuts(op, monkeypatch):
    for method in ("compute", "backward"):
        monkeypatch.setattr(op, method, None)
    layer = nn.Linear(4, 3)
    assert layer.weight in labelled(0, 2)(layer(tt.randn(2, 4).trace()).relu()).backward()


def test_a_later_write_does_not_reach_what_a_shortcut_has_kept():
    layer, x = nn.Linear(2, 1, weight_init=nn.init.Ones(), bias=False), tt.ones(1, 2).trace()
    hidden = layer(x).relu()
    loss = hidden.sum()
    for tensor in (layer.weight, x, hidden):
        tensor.mut_data()[...] = 0
    grads = loss.backward()
    assert grads[layer.weight].tolist() == grads[x].tolist() == [[1, 1]]

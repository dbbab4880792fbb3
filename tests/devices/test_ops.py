"""The op table and the layers give the host's results on a card, and leave their data there."""

import copy

import numpy as np
import pytest
from support.closeness import assert_same_state
from support.compiler import with_gradients
from support.devices import assert_all_same, made_on
from support.op_cases import CASES

import typedtensor as tt
from typedtensor import nn
from typedtensor._ops.arithmetic import Power
from typedtensor._ops.base import Op
from typedtensor._ops.gathering import InRange
from typedtensor._ops.indexing import NonZero
from typedtensor._ops.lapack import OnMatrices

SHOWS_ITS_INPUT = ("raw_hook",)


@pytest.fixture
def waits(log, monkeypatch):
    """The kinds of op that have read a number from the card, but for those that must."""
    found, compute = set(), Op.compute

    def watched(op, spec, inputs):
        before = log["read"]
        result = compute(op, spec, inputs)
        must = isinstance(op, InRange | NonZero | OnMatrices) or (
            isinstance(op, Power) and "i" in spec.dtype
        )
        if log["read"] > before and not must:
            found.add(type(op).__name__)
        return result

    if log is not None:
        monkeypatch.setattr(Op, "compute", watched)
    return found


def _may_download(label):
    """The length of `bincount` is its largest value."""
    return label in SHOWS_ITS_INPUT or "bincount" in label


def check(device, log, function, inputs, label=""):
    expected = with_gradients(function)(*inputs)
    moved = [x.to(device) for x in inputs]
    before = log and log["download"]
    with made_on(device):
        found = with_gradients(function)(*moved)
    assert log is None or log["download"] == (before or 0) or _may_download(label), label
    assert_all_same(found, expected, device, label)


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64, tt.f16, tt.bf16])
@pytest.mark.parametrize("part", range(4))
def test_the_op_cases(device, log, waits, dtype, part):
    for case in CASES[part::4]:
        check(device, log, case.outputs, case.tensors(dtype), case.name)
    assert not waits


EDGES = {
    "scalar": lambda x, n: [
        getattr(x[0, 0], name)(-1) for name in ("softmax", "cumsum", "logsumexp")
    ],
    "scalar reductions": lambda x, n: [
        getattr(x[0, 0], name)() for name in ("sum", "max", "argmax", "mean")
    ],
    "no axes": lambda x, n: [x.sum(()), x.max(()), n.sum(()), (x > 0).any(())],
    "empty": lambda x, n: [x[:0].sum(0), x[:0] @ x.T, x[:, :0] @ x[:, :0].T, x[n[0, :0]]],
    "integers": lambda x, n: [n @ n.T, n**2, n.cumsum(1), n.astype(tt.u8).sum(), n.relu()],
    "integer scatter": lambda x, n: [
        (m := n.astype(dtype)).scatter_add(n.abs(), m * 100, axis=1)
        for dtype in (tt.i64, tt.i32, tt.u8)
    ],
    "wide pooling": lambda x, n: [
        pool(x.reshape(1, 1, 1, 15).broadcast_to(2, 3, 15, 15) * x[0, 0], 15)
        for pool in (nn.max_pool2d, nn.avg_pool2d)
    ],
    "large": lambda x, n: [
        (big := x.broadcast_to(900, 3, 5).cumsum(0) / 300).gelu().softmax(0),
        tt.where(big > 0, big, big.softplus()).max(0),
        big.sort(0)[0],
    ],
}


@pytest.mark.parametrize("name", EDGES)
def test_edge_cases(device, log, waits, name):
    check(device, log, EDGES[name], [tt.randn(3, 5), tt.randint(3, 5, low=-2, high=3)], name)
    assert not waits


IMAGES, SEQUENCES = (3, 4, 7, 6), (3, 5, 8)
LAYERS = [
    ("Linear", (8, 3), [SEQUENCES]),
    ("Conv1d", (5, 4, 3), [SEQUENCES]),
    ("Conv2d", (4, 6, 3, 2, 1), [IMAGES]),
    ("ConvTranspose2d", (4, 2, 3, 2), [IMAGES]),
    ("MaxPool2d", (3, 2, 1), [IMAGES]),
    ("AvgPool2d", (2,), [IMAGES]),
    ("AdaptiveAvgPool2d", (3,), [IMAGES]),
    ("BatchNorm2d", (4,), [IMAGES]),
    ("GroupNorm", (2, 4), [IMAGES]),
    ("LayerNorm", (8,), [SEQUENCES]),
    ("RMSNorm", (8,), [SEQUENCES]),
    ("PReLU", (4,), [IMAGES]),
    ("Dropout", (0.5,), [IMAGES]),
    ("Embedding", (7, 4), [np.array([[0, 6, 6], [1, 0, 2]])]),
    ("LSTM", (8, 4, 2), [SEQUENCES]),
    ("GRU", (8, 4), [SEQUENCES]),
    ("LSTMCell", (8, 4), [(3, 8)]),
    ("GRUCell", (8, 4), [(3, 8)]),
    ("MultiheadAttention", (8, 2), [SEQUENCES] * 3),
    ("TransformerEncoderLayer", (8, 2, 16), [SEQUENCES]),
    ("TransformerDecoderLayer", (8, 2, 16), [SEQUENCES, (3, 4, 8)]),
]


@pytest.mark.parametrize(("name", "arguments", "inputs"), LAYERS, ids=[row[0] for row in LAYERS])
def test_layers(device, log, waits, name, arguments, inputs):
    def run(layer, where):
        tt.seed(1)
        given = [
            tt.randn(*x, device=where) if isinstance(x, tuple) else tt.tensor(x, device=where)
            for x in inputs
        ]
        y = layer(*(x.trace() for x in given))
        y = y[0] if isinstance(y, tuple) else y
        grads = y.sin().sum().backward()
        return [y.detach(), *grads.of(layer).values()]

    tt.seed(2)
    host = getattr(nn, name)(*arguments)
    layers = [copy.deepcopy(host).to(device)]
    if host.parameters():
        tt.seed(2)
        layers.append(getattr(nn, name)(*arguments, device=device))
    expected, found = run(host, "cpu"), [run(layer, device) for layer in layers]
    assert not waits and (log is None or not log["download"])
    for layer, results in zip(layers, found, strict=True):
        assert_all_same(results, expected, device)
        assert_same_state(layer, host, 2e-4)


BAD_INDICES = {
    "embedding": lambda x, ids: nn.embedding(ids, x),
    "indexing": lambda x, ids: x[ids * -2],
    "scalar": lambda x, ids: x[ids[1]],
    "gather": lambda x, ids: x.gather(ids.reshape(3, 1), axis=1),
    "label": lambda x, ids: nn.cross_entropy(x, ids),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_an_index_out_of_range_raises_as_on_the_host(device, name):
    x, ids = tt.randn(3, 4), tt.tensor([1, 7, 9])
    with pytest.raises(IndexError) as on_host:
        BAD_INDICES[name](x, ids)
    with pytest.raises(IndexError) as on_card:
        BAD_INDICES[name](x.to(device), ids.to(device))
    assert str(on_card.value) == str(on_host.value)

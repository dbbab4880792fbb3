"""Each layer trains as PyTorch's does, starts as it does, and trades checkpoints with it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
from support.closeness import assert_close, assert_same_state

import typedtensor as tt
from typedtensor import nn, optim

torch = pytest.importorskip("torch")
torch.set_num_threads(1)
safetensors = pytest.importorskip("safetensors.torch")

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

IMAGES, SIGNALS, SEQUENCES = (3, 4, 7, 6), (3, 4, 9), (3, 5, 8)
VOLUMES = (3, 2, 4, 5, 6)
LENGTHS = [5, 2, 3]
KEYS = np.arange(5) < np.array(LENGTHS)[:, None]
MEMORY_KEYS = np.arange(4) < np.array([[4], [1], [3]])
PAIRS = (np.random.default_rng(0).random((5, 5)) < 0.6) | (np.arange(5) == 0)
LATER = ~torch.ones(5, 5, dtype=torch.bool).tril()


def call(layer, *inputs):
    return layer(*inputs)


@dataclass
class Twins:
    name: str
    arguments: tuple
    inputs: list
    options: dict = field(default_factory=dict)
    ours: Callable = call
    theirs: Callable = call

    def build(self):
        first = (
            self.name in ("LSTM", "GRU", "RNN", "MultiheadAttention") or "Transformer" in self.name
        )
        options = {**self.options, "batch_first": True} if first else self.options
        return [
            getattr(library, self.name)(*self.arguments, **options) for library in (nn, torch.nn)
        ]

    def __str__(self):
        return "-".join([self.name, *self.options])


def packed(layer, x, *state):
    rnn = torch.nn.utils.rnn
    output, last = layer(rnn.pack_padded_sequence(x, LENGTHS, True, enforce_sorted=False), *state)
    return rnn.pad_packed_sequence(output, batch_first=True)[0], last


def paired(layer, x, h, c):
    return layer(x, (h, c))


TWINS = [
    Twins("Embedding", (6, 4), [np.array([[0, 5, 2], [2, 2, 1]])]),
    Twins("Embedding", (6, 4), [np.array([0, 5, 2])], {"padding_idx": 2}),
    Twins("Conv1d", (4, 6, 3), [SIGNALS], {"stride": 2, "padding": 1}),
    Twins("Conv1d", (4, 2, 4), [SIGNALS], {"padding": "same", "padding_mode": "circular"}),
    Twins("Conv2d", (4, 5, 3), [IMAGES]),
    Twins("Conv3d", (2, 3, (2, 3, 1)), [VOLUMES], {"padding": 1, "padding_mode": "reflect"}),
    Twins("ConvTranspose3d", (2, 3, 2, 2), [VOLUMES[1:]]),
    Twins("MaxPool3d", ((1, 2, 2),), [VOLUMES]),
    Twins("AvgPool3d", (2,), [VOLUMES]),
    Twins("AdaptiveAvgPool3d", (1,), [VOLUMES]),
    Twins("AdaptiveMaxPool3d", ((2, None, 3),), [VOLUMES]),
    Twins("BatchNorm3d", (2,), [VOLUMES]),
    Twins("Conv2d", (4, 5, 3), [IMAGES[1:]], {"bias": False}),
    Twins("Conv2d", (4, 6, (2, 3)), [IMAGES], {"groups": 2, "dilation": 2, "padding": "same"}),
    Twins("Conv2d", (4, 2, 3), [IMAGES], {"padding": (2, 1), "padding_mode": "reflect"}),
    Twins("Conv2d", (4, 2, 3, 2), [IMAGES], {"padding_mode": "replicate", "padding": 1}),
    Twins("ConvTranspose1d", (4, 2, 3, 2), [SIGNALS]),
    Twins("ConvTranspose2d", (4, 6, 3, 2, 1, 1), [IMAGES], {"groups": 2}),
    Twins("MaxPool1d", (3, 2, 1), [SIGNALS]),
    Twins("MaxPool2d", (2,), [IMAGES], {"ceil_mode": True}),
    Twins("AvgPool1d", (2,), [SIGNALS]),
    Twins("AvgPool2d", (3, 2, 1), [IMAGES], {"count_include_pad": False}),
    Twins("AdaptiveAvgPool1d", (4,), [SIGNALS]),
    Twins("AdaptiveAvgPool2d", ((None, 2),), [IMAGES]),
    Twins("AdaptiveMaxPool1d", (1,), [SIGNALS]),
    Twins("AdaptiveMaxPool2d", (3,), [IMAGES]),
    Twins("Upsample", (), [IMAGES], {"scale_factor": 2}),
    Twins("Upsample", ((9, 4),), [IMAGES], {"mode": "bilinear", "align_corners": True}),
    Twins("BatchNorm1d", (4,), [(6, 4)]),
    Twins("BatchNorm1d", (4,), [SIGNALS], {"momentum": None}),
    Twins("BatchNorm2d", (4,), [IMAGES]),
    Twins("BatchNorm2d", (4,), [IMAGES], {"affine": False}),
    Twins("BatchNorm2d", (4,), [IMAGES], {"track_running_stats": False}),
    Twins("LayerNorm", (8,), [SEQUENCES]),
    Twins("LayerNorm", ([5, 8],), [SEQUENCES], {"bias": False}),
    Twins("RMSNorm", (8,), [SEQUENCES]),
    Twins("GroupNorm", (2, 4), [IMAGES]),
    Twins(
        "MultiheadAttention",
        (8, 2),
        [SEQUENCES],
        ours=lambda m, x: m(x, causal=True, key_mask=tt.tensor(KEYS), need_weights=True),
        theirs=lambda m, x: m(x, x, x, torch.tensor(~KEYS), True, LATER, False),
    ),
    Twins(
        "MultiheadAttention",
        (8, 4),
        [SEQUENCES, (3, 4, 6), (3, 4, 2)],
        {"kdim": 6, "vdim": 2},
        theirs=lambda m, *x: m(*x)[0],
    ),
    Twins(
        "MultiheadAttention",
        (8, 2),
        [(5, 8), (4, 8)],
        {"bias": False},
        theirs=lambda m, x, y: m(x, y, y)[0],
    ),
    Twins(
        "TransformerEncoderLayer",
        (8, 2, 12, 0.0),
        [SEQUENCES],
        ours=lambda m, x: m(x, mask=tt.tensor(PAIRS), key_mask=tt.tensor(KEYS)),
        theirs=lambda m, x: m(x, torch.tensor(~PAIRS), torch.tensor(~KEYS)),
    ),
    Twins("TransformerEncoderLayer", (8, 2, 12, 0.0, "gelu"), [SEQUENCES], {"norm_first": True}),
    Twins(
        "TransformerDecoderLayer",
        (8, 2, 12, 0.0),
        [SEQUENCES, (3, 4, 8)],
        ours=lambda m, *x: m(*x, causal=True, memory_key_mask=tt.tensor(MEMORY_KEYS)),
        theirs=lambda m, *x: m(*x, LATER, memory_key_padding_mask=torch.tensor(~MEMORY_KEYS)),
    ),
    Twins(
        "TransformerDecoderLayer",
        (8, 2, 12, 0.0),
        [SEQUENCES] * 2,
        {"norm_first": True, "bias": False},
    ),
    Twins("LSTM", (8, 3), [SEQUENCES]),
    Twins("LSTM", (8, 3), [(7, 8)], {"bias": False}),
    Twins(
        "LSTM",
        (8, 2, 2),
        [SEQUENCES, (4, 3, 2), (4, 3, 2)],
        {"bidirectional": True},
        paired,
        paired,
    ),
    Twins(
        "LSTM",
        (8, 3),
        [SEQUENCES],
        {"num_layers": 2, "bidirectional": True},
        lambda m, x: m(x, lengths=LENGTHS),
        packed,
    ),
    Twins("GRU", (8, 3, 2), [SEQUENCES]),
    Twins(
        "GRU",
        (8, 4),
        [SEQUENCES, (2, 3, 4)],
        {"bidirectional": True},
        lambda m, *x: m(*x, lengths=tt.tensor(LENGTHS)),
        packed,
    ),
    Twins("RNN", (8, 3, 2, "relu", False), [SEQUENCES]),
    Twins(
        "RNN",
        (8, 3),
        [SEQUENCES],
        {"bidirectional": True},
        lambda m, x: m(x, lengths=LENGTHS),
        packed,
    ),
    Twins("RNNCell", (8, 3, True, "relu"), [(2, 8), (2, 3)]),
    Twins("LSTMCell", (8, 3), [(2, 8), (2, 3), (2, 3)], {}, paired, paired),
    Twins("LSTMCell", (8, 3), [(8,)], {"bias": False}),
    Twins("GRUCell", (8, 3), [(2, 8), (2, 3)]),
]


def flat(result):
    return [x for part in result for x in flat(part)] if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("twins", TWINS, ids=str)
def test_five_steps_match_and_checkpoints_pass_both_ways(twins, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "layer.safetensors"
    ours, theirs = (layer.double() for layer in twins.build())
    safetensors.save_file(theirs.state_dict(), path)
    tt.load(path, ours)
    trains = bool(ours.parameters())
    our_opt = optim.SGD(ours, lr=0.05, momentum=0.9) if trains else None
    their_opt = torch.optim.SGD(theirs.parameters(), 0.05, 0.9) if trains else None

    for _ in range(5):
        arrays = [rng.standard_normal(x) if isinstance(x, tuple) else x for x in twins.inputs]
        mine = [tt.tensor(x).trace() for x in arrays]
        other = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        loss = expected_loss = 0
        results = flat(twins.ours(ours, *mine)), flat(twins.theirs(theirs, *other))
        for result, expected in zip(*results, strict=True):
            assert_close(result, expected, 1e-8)
            target = rng.standard_normal(result.shape)
            loss = loss + nn.mse_loss(result, tt.tensor(target))
            expected_loss += torch.nn.functional.mse_loss(expected, torch.tensor(target))
        grads = loss.backward()
        theirs.zero_grad()
        expected_loss.backward()
        for x, y in zip(mine, other, strict=True):
            if y.requires_grad:
                assert_close(grads[x], y.grad, 1e-8)
        if trains:
            our_opt.step(grads)
            their_opt.step()
    assert_same_state(ours, theirs, 1e-8)

    tt.save(path, ours)
    fresh = twins.build()[1].double().eval()
    fresh.load_state_dict(safetensors.load_file(path))
    results = twins.ours(ours, *map(tt.tensor, arrays)), twins.theirs(fresh, *other)
    for result, expected in zip(*map(flat, results), strict=True):
        assert_close(result, expected, 1e-8)


@pytest.mark.parametrize(
    "twins",
    [
        Twins("Embedding", (200, 50), []),
        Twins("Conv2d", (32, 600, 3), [], {"groups": 4}),
        Twins("ConvTranspose2d", (8, 600, 2), [], {"groups": 2}),
        Twins("BatchNorm2d", (4,), []),
        Twins("MultiheadAttention", (64, 2), [], {"kdim": 20}),
        Twins("TransformerDecoderLayer", (512, 2, 600), []),
        Twins("LSTM", (10, 150), [], {"bidirectional": True}),
        Twins("GRUCell", (10, 200), []),
    ],
    ids=str,
)
def test_default_initialisation_has_pytorchs_spread(twins):
    tt.seed(0)
    torch.manual_seed(0)
    ours, theirs = (layer.state_dict() for layer in twins.build())
    for name, variable in ours.items():
        quantiles = [np.quantile(x.numpy(), [0.02, 0.98]) for x in (variable, theirs[name])]
        np.testing.assert_allclose(*quantiles, rtol=0.1, err_msg=name)

"""When layers train, what they leave alone, and that they run in every mode."""

import copy

import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor._ops.pointwise import TanhGelu


def state(layer):
    return {name: x.tolist() for name, x in layer.state_dict().items()}


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_trains_only_with_a_tape(affine):
    layer, x = nn.BatchNorm1d(2, affine=affine), tt.randn(8, 2) + 3
    before = state(layer)
    for result in layer(x), layer.eval()(x.trace()), layer.train().freeze()(x.trace()):
        assert_close(result, x, 1e-4)
        assert state(layer) == before
    assert_close(layer.unfreeze()(x.trace()).mean(axis=0), tt.zeros(2), 1e-5)
    assert_close(layer.running_mean, x.mean(axis=0) * 0.1, 1e-5)
    assert_close(layer.train(always=True)(x).mean(axis=0), tt.zeros(2), 1e-5)
    assert layer.num_batches_tracked.item() == 2


@pytest.mark.parametrize("wrap", [lambda step: step, tt.compile])
def test_batch_norm_refuses_one_value_a_channel(wrap):
    layer = nn.BatchNorm1d(1)
    before = state(layer)
    with pytest.raises(tt.ShapeError, match="more than one value a channel"):
        wrap(lambda x: layer(x.trace()).detach())(tt.ones(1, 1))
    assert state(layer) == before
    assert layer(tt.ones(1, 1)).shape == (1, 1)


def test_batch_norm_keeps_its_statistics_when_it_refuses_an_input():
    layer = nn.BatchNorm1d(2).train(always=True)
    before = state(layer)
    with pytest.raises(tt.DTypeError):
        layer(tt.randn(4, 2, dtype=tt.f64))
    assert state(layer) == before


def test_running_statistics_hold_no_history():
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    for _ in range(2):
        net(tt.randn(4, 2).trace()).sum().backward()
    net.eval()(tt.randn(4, 2).trace()).sum().backward()


def test_fans_respect_groups():
    bound = 18**-0.5
    assert 0.98 * bound < np.abs(nn.Conv2d(8, 16, 3, groups=4).weight.numpy()).max() <= bound
    for kind in nn.Conv2d, nn.ConvTranspose2d:
        weight = kind(8, 16, 3, groups=4, weight_init=nn.init.XavierUniform()).weight.numpy()
        assert np.abs(weight).max() == pytest.approx((6 / (18 + 36)) ** 0.5, rel=0.02)


IMAGES, SEQUENCES = (2, 4, 6, 6), (2, 3, 4)
LAYERS = {
    "Conv1d": ((3, 2, 2), SEQUENCES),
    "Conv2d": ((4, 2, 3), IMAGES),
    "ConvTranspose2d": ((4, 2, 3, 2), IMAGES),
    "BatchNorm2d": ((4,), IMAGES),
    "GroupNorm": ((2, 4), IMAGES),
    "LayerNorm": ((4,), SEQUENCES),
    "MultiheadAttention": ((4, 2, 0.2), SEQUENCES),
    "TransformerEncoderLayer": ((4, 2, 8), SEQUENCES),
    "LSTM": ((4, 2, 2, True, True, 0.2), SEQUENCES),
    "GRU": ((4, 2), SEQUENCES),
    "LSTMCell": ((4, 2), SEQUENCES),
    "GRUCell": ((4, 2), SEQUENCES),
    "RNN": ((4, 2), SEQUENCES),
    "RNNCell": ((4, 2), SEQUENCES),
}


@pytest.fixture(params=LAYERS)
def kind(request):
    arguments, shape = LAYERS[request.param]
    return lambda **options: getattr(nn, request.param)(*arguments, **options), shape


def test_initializers_are_used(kind):
    layer = kind[0](weight_init=nn.init.Constant(0.25), bias_init=nn.init.Constant(0.5))
    for name, parameter in layer.named_parameters():
        if "norm" not in name:
            assert set(parameter.numpy().flat) == {0.5 if "bias" in name else 0.25}, name
    kind[0](weight_init=nn.init.KaimingNormal(), bias_init=nn.init.XavierUniform())


def test_an_own_generator_decides_the_weights(kind):
    made = [kind[0](rng=np.random.default_rng(1), weight_init=nn.init.Normal(0, 1)) for _ in "ab"]
    assert state(made[0]) == state(made[1])


@pytest.mark.parametrize("cast", ["half", "bfloat16"])
def test_half_precision(kind, cast):
    layer, x = kind[0]().eval(), tt.randn(*kind[1])
    expected = first(layer(x))
    dtype = getattr(layer, cast)().parameters()[0].dtype
    assert_close(first(layer(x.astype(dtype))).astype(tt.f32), expected, 0.06)
    grads = first(layer.train()(x.astype(dtype).trace())).sum().backward()
    assert {grads[parameter].dtype for parameter in layer.parameters()} == {dtype}


def test_an_empty_batch(kind):
    layer = kind[0]()
    result = first(layer(tt.zeros(0, *kind[1][1:]).trace()))
    assert result.shape[0] == 0
    assert result.sum().backward().norm().item() == 0


def test_a_lazy_batch_of_any_size(kind):
    layer, x = kind[0](), tt.randn(*kind[1])
    with tt.graph() as graph:
        hole = graph.placeholder(-1, *kind[1][1:])
        [result] = graph.eval([first(layer(hole))], [hole.given(x.numpy())])
    assert_close(result, first(layer(x)), 1e-5)


def assert_compiles(model, *inputs):
    results = []
    for twin, wrap in (copy.deepcopy(model), lambda step: step), (model, tt.compile):
        opt = optim.SGD(twin, lr=0.1)

        def step(x, *rest, twin=twin, opt=opt):
            loss = first(twin(x.trace(), *rest)).sin().mean()
            opt.step(loss.backward())
            return loss.detach()

        tt.seed(1)
        run = wrap(step)
        results.append([*(run(*inputs) for _ in range(3)), *twin.state_dict().values()])
    for pair in zip(*results, strict=True):
        assert_close(*pair, 1e-4)


def test_compiled_image_layers_train_as_eager_ones():
    model = nn.Sequential(
        *(nn.Conv2d(4, 4, 3, padding="same", padding_mode="reflect"), nn.BatchNorm2d(4)),
        *(nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2, 2), nn.BatchNorm2d(2, momentum=None)),
        *(nn.AvgPool2d(3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear"), nn.GroupNorm(1, 2)),
    )
    assert_compiles(model, tt.randn(*IMAGES))


def test_compiled_decoder_trains_as_the_eager_one():
    assert_compiles(nn.TransformerDecoderLayer(4, 2, 8), tt.randn(*SEQUENCES), tt.randn(2, 5, 4))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_compiled_recurrences_train_as_eager_ones(kind):
    class Net(nn.Module):
        def __init__(self):
            self.rnn = kind(4, 2, bidirectional=True)

        def forward(self, x, lengths):
            return self.rnn(x, lengths=lengths)

    assert_compiles(Net(), tt.randn(*SEQUENCES), tt.tensor([3, 1]))


def test_float_settings_stay_live_in_a_compiled_function():
    def total(x, labels, number):
        mixed = nn.attention(x, x, x, scale=number)
        loss = nn.cross_entropy(nn.layer_norm(mixed, 3, eps=number), labels, label_smoothing=number)
        return (
            loss + nn.huber_loss(x, mixed, delta=number) + nn.smooth_l1_loss(x, mixed, beta=number)
        )

    compiled, inputs = tt.compile(total), (tt.randn(2, 3), tt.tensor([0, 2]))
    for number in 0.1, 0.7:
        assert_close(compiled(*inputs, number), total(*inputs, number), 1e-5)


@pytest.mark.parametrize("traced", [0, 1])
def test_one_traced_operand_trains_the_whole_layer(traced):
    calls = [
        (nn.TransformerDecoderLayer(4, 2, 8), lambda m, x, y: m(x, y), (2, 5, 4)),
        (nn.MultiheadAttention(4, 2), lambda m, x, y: m(x, y), (2, 5, 4)),
        (nn.LSTM(4, 2), lambda m, x, y: m(x, (y, y))[0], (1, 2, 2)),
        (nn.GRU(4, 2), lambda m, x, y: m(x, y)[0], (1, 2, 2)),
        (nn.GRUCell(4, 2), lambda m, x, y: m(x, y), (2, 3, 2)),
    ]
    for layer, call, shape in calls:
        inputs = [tt.randn(*SEQUENCES), tt.randn(*shape)]
        inputs[traced] = inputs[traced].trace()
        grads = call(layer, *inputs).square().sum().backward()
        assert all(x in grads for x in [inputs[traced], *layer.parameters()])


def test_a_memory_computed_without_a_tape_is_refused():
    memory = nn.Linear(4, 4)(tt.randn(2, 5, 4))
    with pytest.raises(tt.TapeError, match="computed without a tape"):
        nn.TransformerDecoderLayer(4, 2, 8)(tt.randn(*SEQUENCES).trace(), memory)


@pytest.mark.parametrize("name", ["MultiheadAttention", "TransformerEncoderLayer", "LSTM"])
def test_dropout_acts_only_in_training(name):
    layer, x = getattr(nn, name)(*LAYERS[name][0]), tt.randn(8, 6, 4)
    plain = first(layer(x))
    assert first(layer(x.trace())).tolist() != first(layer(x.trace())).tolist()
    assert_close(first(layer.eval()(x.trace())), plain, 1e-5)


def test_attention_dropout_acts_only_with_a_tape():
    q, v = tt.zeros(50, 1), tt.eye(50)
    assert_close(nn.attention(q, q, v, dropout_p=0.5), tt.full(50, 50, value=0.02), 1e-5)
    dropped = nn.attention(q, q, v.trace(), dropout_p=0.5).numpy()
    assert set(dropped.astype(float).round(4).flat) == {0, 0.04}


def test_a_mask_for_each_sample_serves_all_heads():
    layer, x = nn.MultiheadAttention(4, 2), tt.randn(*SEQUENCES)
    mask = tt.rand(2, 3, 3) < 0.6
    assert_close(layer(x, mask=mask), tt.stack([layer(x[i], mask=mask[i]) for i in range(2)]), 1e-5)
    assert_close(
        layer(x, mask=mask), layer(x, mask=mask.unsqueeze(1).broadcast_to(2, 2, 3, 3)), 1e-5
    )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_what_lies_past_a_length_is_never_read(kind):
    layer, x = kind(4, 2, bidirectional=True), tt.randn(*SEQUENCES).numpy().copy()
    x[0, 2:], x[1] = np.nan, np.nan
    output, _ = layer(tt.tensor(x).trace(), lengths=[2, 0])
    assert_close(output[0, :2], layer(tt.tensor(x[0, :2]))[0], 1e-5)
    assert not output.numpy()[np.isnan(x)].any()
    assert np.isfinite(output.sum().backward().norm().item())


def test_convolution_takes_any_leading_axes():
    layer, video = nn.Conv2d(4, 2, 3), tt.randn(3, *IMAGES)
    assert_close(layer(video), tt.stack([layer(clip) for clip in video]), 1e-5)


def test_inputs_of_any_memory_layout():
    x = tt.randn(6, 6, 4, 2).permute(3, 2, 1, 0).trace()
    same = tt.tensor(np.ascontiguousarray(x.numpy())).trace()
    for layer in (
        nn.Conv2d(4, 4, 3, padding=1),
        nn.MaxPool2d(2),
        nn.AvgPool2d(3),
        nn.GroupNorm(2, 4),
    ):
        losses = [layer(y).permute(3, 2, 1, 0).cumsum(0).sin().sum() for y in (x, same)]
        assert_close(losses[0].backward()[x], losses[1].backward()[same], 1e-4)


def test_sizes_may_be_lists_or_numpy_integers():
    layer = nn.Conv2d(np.int64(4), 2, [3, np.int32(1)], stride=[1, 2])
    assert layer(tt.zeros(*IMAGES)).shape == (2, 2, 4, 3)


@pytest.mark.parametrize(
    "text",
    [
        "Conv2d(1, 8, kernel_size=3)",
        "Conv2d(4, 8, kernel_size=(3, 5), stride=2, padding=1, groups=2, bias=False)",
        "ConvTranspose2d(4, 8, kernel_size=3, stride=2, output_padding=1)",
        "MaxPool2d(2)",
        "MaxPool2d(3, stride=2, padding=1)",
        "AdaptiveAvgPool2d((None, 2))",
        "Upsample(scale_factor=2, mode='bilinear')",
        "BatchNorm2d(8, momentum=None)",
        "LayerNorm([2, 3], eps=0.1)",
        "RMSNorm(8)",
        "GroupNorm(2, 8)",
        "Embedding(10, 4, padding_idx=0)",
        "MultiheadAttention(8, 2, kdim=3)",
        "TransformerEncoderLayer(8, 2, norm_first=True)",
        "LSTM(4, 8, num_layers=2, bidirectional=True)",
    ],
)
def test_a_layer_prints_as_it_was_made(text):
    assert str(eval(text, vars(nn).copy())).splitlines()[0].split("  ")[0] == text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gelu_of_a_wide_layer_agrees_with_its_definition(monkeypatch, dtype):
    array = np.random.default_rng(0).standard_normal((300, 250)).astype(dtype) * 4
    array[0, :9] = 0, 30, -30, 1e15, -1e15, 1e30, np.inf, -np.inf, np.nan

    def run():
        x = tt.tensor(array).trace()
        y = x.T.gelu(approximate="tanh")
        return y, (y * tt.tensor(array[::-1].T)).sum().backward()[x]

    fast = run()
    monkeypatch.setattr(TanhGelu, "shortcut", None)
    for pair in zip(fast, run(), strict=True):
        assert_close(*pair, 1e-5)

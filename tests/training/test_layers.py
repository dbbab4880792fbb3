"""Linear, the activations, dropout and the combinators."""

import itertools
import re

import numpy as np
import pytest
from support.closeness import assert_same_state
from support.training import batch, mlp

import typedtensor as tt
from typedtensor import nn, optim

ACTIVATIONS = [
    *[(name, ()) for name in ("ReLU", "ReLU6", "GELU", "SiLU", "Mish")],
    *[(name, ()) for name in ("Sigmoid", "Tanh", "Softplus", "Identity")],
    *[("LeakyReLU", (0.2,)), ("ELU", (0.7,)), ("GELU", ("tanh",)), ("Flatten", (0, 1))],
    *[("Softmax", (0,)), ("LogSoftmax", (-1,)), ("PReLU", ()), ("PReLU", (5, 0.1))],
]


@pytest.mark.parametrize(("name", "arguments"), ACTIVATIONS)
def test_five_steps_match_pytorch(name, arguments):
    torch = pytest.importorskip("torch")

    def build(library):
        middle = getattr(library, name)(*arguments)
        return library.Sequential(library.Linear(4, 6), middle, library.Linear(6, 3, bias=False))

    ours, theirs = build(nn), build(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    opt, their_opt = optim.SGD(ours, lr=0.01), torch.optim.SGD(theirs.parameters(), lr=0.01)
    for _ in range(5):
        x = tt.randn(2, 5, 4) * 6
        opt.step((ours(x.trace()) - 1).square().mean().backward())
        their_opt.zero_grad()
        (theirs(torch.from_numpy(x.numpy())) - 1).square().mean().backward()
        their_opt.step()
    assert_same_state(ours, theirs, 1e-4)
    theirs.load_state_dict({k: torch.from_numpy(x.numpy()) for k, x in ours.state_dict().items()})


@pytest.mark.parametrize("layer", [nn.ELU(0.7), nn.PReLU(3).double(), nn.Mish(), nn.ReLU6()])
def test_slopes_match_finite_differences(layer):
    x = tt.tensor(np.array([[-2.0, -0.3, 0.4], [1.5, 7.0, -1e-3]])).trace()
    expected = (layer(x.detach() + 1e-6).numpy() - layer(x.detach() - 1e-6).numpy()) / 2e-6
    np.testing.assert_allclose(layer(x).sum().backward()[x].numpy(), expected, atol=1e-8)


def test_elu_is_exact_near_zero_and_finite_far_from_it():
    x = tt.tensor([-1e-10, 0.0, -np.inf, 1000.0]).trace()
    y = nn.ELU()(x)
    np.testing.assert_allclose(y.numpy(), [-1e-10, 0, -1, 1000], rtol=1e-6)
    assert y.sum().backward()[x].tolist() == [1, 1, 0, 1]


def test_linear_gives_the_answer_of_dfdx():
    layer = nn.Linear(5, 2)
    weight = [
        [-0.3458893, -0.30371523, -0.37120569, 0.14303583, -0.0268966],
        [0.11733949, 0.14059687, -0.10670426, -0.09373143, 0.18974298],
    ]
    layer.load_state_dict({"weight": weight, "bias": [0.37653649, -0.29071701]})
    x = tt.tensor([-0.88080013, 2.41853333, 2.24783349, 0.0565211, 2.03129911])
    y, expected = layer(x.trace()), [-0.93430865, 0.08624211]
    grads = y.square().mean().backward()
    np.testing.assert_allclose(y.numpy(), expected, rtol=1e-5)
    np.testing.assert_allclose(grads[layer.bias].numpy(), expected, rtol=1e-5)
    np.testing.assert_allclose(grads[layer.weight].numpy(), np.outer(expected, x), rtol=1e-5)


def test_linear_starts_as_pytorchs_does():
    layer = nn.Linear(100, 2000)
    for values in (layer.weight.numpy(), layer.bias.numpy()):
        assert 0.099 < np.abs(values).max() <= 0.1
    first, second = (nn.Linear(2, 2, rng=np.random.default_rng(1)) for _ in range(2))
    assert_same_state(first, second, 0)
    assert nn.Linear(0, 2)(tt.ones(3, 0)).tolist() == [[0, 0]] * 3


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: nn.Linear(-1, 2), tt.ShapeError, "zero or more"),
        (lambda: nn.Linear(2.0, 2), tt.ShapeError, "integer"),
        (lambda: nn.Linear(2, 2, 3), tt.ConfigError, "bias"),
        (lambda: nn.Linear(2, 2, weight_init=nn.init.Ones), tt.ConfigError, "initializer"),
        (lambda: nn.Linear(2, 2)(np.ones(2)), tt.DTypeError, "tt.tensor"),
        (lambda: nn.Linear(2, 2)(tt.ones(2, dtype=tt.f64)), tt.DTypeError, "f64 with f32"),
        (lambda: nn.PReLU(3)(tt.ones(3, 2)), tt.ShapeError, "3 channels on axis 1"),
        (lambda: nn.Dropout(1.5), tt.ConfigError, "[0, 1]"),
        (lambda: nn.Dropout(float("nan")), tt.ConfigError, "finite"),
        (lambda: nn.GELU("fast"), tt.ConfigError, "tanh"),
        (lambda: nn.Sequential(nn.ReLU), tt.ConfigError, "ReLU(...)"),
        (lambda: nn.Sequential([nn.ReLU()]), tt.ConfigError, "unpack"),
        (lambda: nn.Repeated(nn.Linear(2, 2), 2), tt.ConfigError, "lambda"),
        (lambda: nn.Repeated(lambda: nn.Linear(2, 3), 2), tt.ShapeError, "layer 1 of Repeated"),
        (lambda: nn.Residual(nn.Linear(2, 1))(tt.ones(3, 2)), tt.ShapeError, "[3, 2] but gets"),
        (lambda: nn.AddInto(nn.ReLU())(tt.ones(1)), tt.ShapeError, "tuple of 1"),
        (
            lambda: nn.AddInto(nn.ReLU(), nn.ReLU())((tt.ones(2), tt.ones(1))),
            tt.ShapeError,
            "layer 1",
        ),
        (lambda: nn.ModuleList, AttributeError, "plain list"),
        (lambda: nn.utils, AttributeError, "clip_norm"),
        (lambda: nn.ReLU().register_buffer, AttributeError, "nn.buffer"),
        (lambda: nn.ReLU().requires_grad_, AttributeError, "freeze"),
        (lambda: mlp()[3], IndexError, "3 layers"),
    ],
)
def test_bad_input(action, error, words):
    with pytest.raises(error, match=re.escape(words)):
        action()


def test_sequential_names_the_layer_that_does_not_fit():
    model = nn.Sequential(nn.Linear(784, 128), lambda x: x.relu(), nn.Linear(64, 10))
    with pytest.raises(tt.ShapeError) as caught:
        model(tt.zeros(32, 784))
    message = "layer 2 of Sequential, Linear(64, 10), needs last axis 64 but gets [32, 128]"
    assert str(caught.value) == message


@pytest.mark.parametrize(
    "between", [nn.ReLU(), nn.Dropout(), nn.Sequential(nn.Tanh()), nn.Residual(lambda x: x)]
)
def test_a_chain_that_cannot_fit_is_refused_when_it_is_made(between):
    with pytest.raises(tt.ShapeError, match=r"layer 2 of Sequential, Linear\(64, 10\), needs"):
        nn.Sequential(nn.Linear(784, 128), between, nn.Linear(64, 10))


def test_a_chain_that_some_input_fits_is_accepted():
    class Doubling(nn.ReLU):
        def forward(self, x):
            return tt.concat([x, x], axis=-1)

    for between, x in [(nn.Flatten(), tt.ones(1, 2, 3)), (Doubling(), tt.ones(1, 3))]:
        assert nn.Sequential(nn.Linear(3, 4), between, nn.Linear(8, 2))(x).shape == (1, 2)


def test_a_pair_of_layers_is_refused_only_if_no_input_passes():
    layers = [
        *(nn.Linear(4, 4), nn.Linear(4, 6), nn.Linear(6, 4), nn.Flatten(), nn.PReLU(4)),
        *(nn.Conv1d(4, 6, 1), nn.Conv2d(4, 6, 3), nn.Conv2d(6, 4, 1), nn.MaxPool2d(2)),
        *(nn.BatchNorm1d(6), nn.BatchNorm2d(4), nn.LayerNorm(4), nn.AdaptiveAvgPool2d(1)),
        *(nn.GroupNorm(2, 6), nn.TransformerEncoderLayer(4, 2, 8), nn.GRUCell(4, 6)),
    ]
    shapes = [shape for rank in range(4) for shape in itertools.product((4, 6), repeat=rank)]
    refused = []
    for first, second in itertools.product(layers, repeat=2):
        try:
            nn.Sequential(first, second)
        except tt.ShapeError:
            refused.append((first, second))
            for shape in shapes:
                with pytest.raises(tt.ShapeError):
                    second(first(tt.ones(4, *shape)))
    assert (layers[6], layers[6]) in refused


def test_sequential_is_a_sequence():
    model = mlp()
    assert len(model) == 3
    assert list(model) == list(model.layers) == [model[0], model[1], model[-1]]
    assert model[:2][0] is model[0]
    model[-1] = nn.Linear(6, 9)
    assert model(batch(0)).shape == (5, 9)
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]


def test_combinators():
    def times(factor):
        return nn.Linear(1, 1, bias=False, weight_init=nn.init.Constant(factor))

    x = tt.ones(1).trace()
    assert nn.Residual(times(2))(x).item() == 3
    repeated = nn.Repeated(lambda: times(2), 3)
    assert (repeated(x).item(), len(repeated.parameters())) == (8, 3)
    both = nn.Sequential(nn.SplitInto(times(2), times(3)), nn.AddInto(times(5), times(7)))
    assert [y.item() for y in both[0](x)] == [2, 3]
    assert both(x).sum().backward()[x].item() == 31


def test_dropout_follows_the_tape_and_the_mode():
    model, x = nn.Sequential(nn.Dropout()), tt.ones(64)

    def drops(x):
        return set(model(x).tolist()) == {0, 2}

    assert drops(x.trace()) and not drops(x)
    model.eval()
    assert not drops(x.trace())
    model.train(always=True)
    assert drops(x)
    model.train()
    assert drops(x.trace()) and not drops(x)


def test_dropout_draws_a_new_mask_and_uses_it_for_the_gradient():
    layer, x = nn.Dropout(0.5), tt.ones(64).trace()
    first, second = layer(x), layer(x)
    assert first.tolist() != second.tolist()
    assert first.sum().backward()[x].tolist() == first.tolist()


def test_a_module_may_use_the_name_of_a_pytorch_method():
    model = nn.Module()
    assert "apply" not in dir(model)
    model.apply = nn.Linear(2, 3, bias=False)
    assert "apply" in dir(model)
    assert model.apply.weight is dict(model.named_parameters())["apply.weight"]

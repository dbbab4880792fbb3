"""A model loses nothing that it computes with, however it holds it."""

import copy
import dataclasses
import functools
import inspect
import itertools
import pickle
from collections import OrderedDict, defaultdict, deque, namedtuple
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim

Pair = namedtuple("Pair", "first second")
SHARED = nn.Linear(2, 2)


class Net(nn.Module):
    def __init__(self, run=None, **attributes):
        self.run = run
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.run(self, x)


class Helper:
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        return self.layer(x)

    def apply(self, x):
        return self.layer(x)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    layer: object


def calls(held):
    return Net(lambda m, x: m.held(x), held=held)


def in_class_body(layer):
    class Model(nn.Module):
        layers = (layer,)

        def forward(self, x):
            return self.layers[0](x)

    return Model()


def added_later(layer):
    model = Net(lambda m, x: m.config.heads[0](x), config=SimpleNamespace(heads=[]))
    model.config.heads.append(layer)
    return model


def as_hook(layer):
    model = nn.Sequential(nn.Identity())
    model.register_forward_hook(lambda module, args, result: layer(result))
    return model


WAYS = {
    "compiled": lambda layer: calls(tt.compile(layer)),
    "compiled twice": lambda layer: calls(tt.compile(tt.compile(layer))),
    "compiled lambda": lambda layer: nn.Sequential(tt.compile(lambda x: layer(x))),
    "closure": lambda layer: nn.Residual(lambda x: layer(x)),
    "closure of a weight": lambda layer: calls(lambda x: x @ layer.weight + layer.bias),
    "default": lambda layer: calls(lambda x, f=layer: f(x)),
    "partial": lambda layer: calls(functools.partial(nn.linear, weight=layer.weight)),
    "bound forward": lambda layer: calls(layer.forward),
    "bound method": lambda layer: calls(Helper(layer).apply),
    "callable object": lambda layer: calls(Helper(layer)),
    "checked": lambda layer: calls(tt.checked(lambda x: layer(x))),
    "slots": lambda layer: Net(lambda m, x: m.a.layer(x), a=Slotted(layer)),
    "made dataclass": lambda layer: Net(
        lambda m, x: m.a.b(x), a=dataclasses.make_dataclass("Heads", ["b"])(layer)
    ),
    "namespace": added_later,
    "named tuple": lambda layer: Net(lambda m, x: m.a.second(x), a=Pair(1, layer)),
    "deque": lambda layer: Net(lambda m, x: m.a[0](x), a=deque([layer])),
    "dicts": lambda layer: Net(
        lambda m, x: m.a[1, 2][3][0](x), a=OrderedDict({(1, 2): defaultdict(list, {3: [layer]})})
    ),
    "object array": lambda layer: Net(lambda m, x: m.a[0](x), a=np.array([layer], object)),
    "class body": in_class_body,
    "hook": as_hook,
}


def result(model, dtype=tt.f32):
    return model(tt.ones(2, dtype=dtype)).tolist()


@pytest.mark.parametrize("hold", WAYS.values(), ids=WAYS)
def test_a_layer_is_trained_saved_copied_and_cast(hold, tmp_path):
    layer = nn.Linear(2, 2)
    model, other = hold(layer), hold(nn.Linear(2, 2))
    assert any(p is layer.weight for p in model.parameters())

    twin, before = copy.deepcopy(model), result(model)
    grads = sum(p.trace().sum().backward() for p in model.parameters())
    optim.SGD(model, lr=0.1).step(grads)
    assert result(twin) == before != result(model)

    tt.save(tmp_path / "a.safetensors", model)
    tt.load(tmp_path / "a.safetensors", other)
    assert result(other) == result(model)
    assert layer.weight.dtype is tt.f32 and model.double() and layer.weight.dtype is tt.f64


def test_a_global_layer_is_the_models_too_and_cannot_be_copied():
    class Model(nn.Module):
        def forward(self, x):
            return self.head(x)

        def head(self, x):
            return SHARED(x)

    assert Model().parameters()[0] is SHARED.weight
    with pytest.raises(tt.VarStoreError, match=r"SHARED\.weight"):
        copy.deepcopy(Model())


def test_what_only_points_back_at_the_model_adds_no_names():
    layer = nn.Linear(2, 2)
    model = Net(layer=layer, fast=tt.compile(layer), call=lambda x: layer(x))
    model.trainer = SimpleNamespace(model=model, teacher=nn.Linear(2, 2))
    model.opt, model.view = optim.Adam(model), MappingProxyType({})
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]


@pytest.mark.parametrize("hold", [set, dict.fromkeys, iter, itertools.cycle, enumerate])
def test_layers_that_have_no_names_are_refused(hold):
    layer = nn.Linear(2, 2)
    with pytest.raises(tt.VarStoreError, match="`heads` has parameters in a set"):
        Net(heads=hold([layer])).parameters()
    assert len(Net(named=layer, heads=hold([layer])).parameters()) == 2


def test_a_dicts_view_holds_its_layers():
    assert list(Net(a={"b": nn.Linear(1, 1, False)}.values()).state_dict()) == ["a.0.weight"]


def test_a_hook_may_keep_results_by_layer_for_several_models():
    layers, seen = [nn.Linear(2, 2), nn.Linear(2, 2)], {}
    for layer in layers:
        layer.register_forward_hook(lambda module, args, result: seen.update({module: result}))
        layer(tt.ones(2))
    assert list(layers[0].state_dict()) == ["weight", "bias"]


def test_a_hook_that_only_stores_its_result_brings_no_layers():
    class Tap:
        student = nn.Linear(2, 2)

        def keep(self, module, args, result):
            self.result = result

    teacher = nn.Linear(2, 2)
    teacher.register_forward_hook(Tap().keep)
    assert list(teacher.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize(
    "use", [lambda x: nn.Linear(2, 2)(x), lambda x: x * nn.parameter(tt.ones(2))]
)
def test_a_parameter_that_forward_makes_and_drops_is_refused(use):
    model = Net(lambda m, x: use(m.layer(x)), layer=nn.Linear(2, 2))
    with pytest.raises(tt.TapeError, match="did not keep it"):
        optim.SGD(model).step(model(tt.ones(2).trace()).sum().backward())
    optim.SGD(model).step(use(model.layer(tt.ones(2).trace())).sum().backward())


def test_an_array_that_forward_reads_is_saved(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            self.features, self.log = np.random.default_rng().random((2, 2), np.float32)

        def forward(self, x):
            return self.project(x)

        def project(self, x):
            return x * self.features

    saved, loaded = Model(), Model()
    tt.save(tmp_path / "a.npz", saved)
    tt.load(tmp_path / "a.npz", loaded)
    assert result(loaded) == result(saved) and loaded.log.tolist() != saved.log.tolist()


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_plain_tensors_are_saved_only_if_the_code_cannot_build_them_again(tmp_path, suffix):
    def make():
        parts = {"drawn": [tt.randn(2)], "read": tt.tensor(np.random.default_rng().random(2))}
        return Net(layer=nn.Linear(2, 2), mask=tt.ones(2, 2).tril(), count=tt.zeros(1), **parts)

    saved, loaded, path = make(), make(), tmp_path / f"a{suffix}"
    saved.run = lambda m, x: setattr(m, "seen", x) or setattr(m, "count", m.count + 1)
    saved(tt.randn(5))
    tt.save(path, saved)
    plain = {x.removeprefix("__tensor__.") for x in tt.load_tensors(path) if x.startswith("__")}
    assert plain == {"drawn.0", "read", "count"}
    tt.load(path, loaded)
    assert loaded.drawn[0].tolist() == saved.drawn[0].tolist() and loaded.count.item() == 1
    assert loaded.read.tolist() == saved.read.tolist()

    published, kept = make(), loaded.read.tolist()
    tt.save_tensors(path, dict(published.state_dict()))
    assert tt.load(path, loaded) == nn.LoadReport([], []) and loaded.read.tolist() == kept
    loaded.load_state_dict(published.state_dict())
    assert loaded.read.tolist() == published.read.tolist()


def test_a_variable_that_is_replaced_inside_a_container_is_not_lost():
    model = Net(stats={"mean": nn.buffer(tt.ones(2))}, gains=[nn.parameter(tt.ones(2))])
    model.stats["mean"] = model.stats["mean"] * 0.5
    assert model.state_dict()["stats.mean"].tolist() == [0.5, 0.5]
    model.gains[0] = tt.zeros(2)
    with pytest.raises(tt.TapeError, match=r"`gains\.0` is a parameter"):
        model.state_dict()


@pytest.mark.parametrize("spoil", [lambda p: p * 0.5, lambda p: p.T, lambda p: p.astype(tt.f64)])
def test_a_tensor_computed_from_a_parameter_in_the_constructor_is_refused(spoil):
    class Model(nn.Module):
        def __init__(self):
            self.gains = [spoil(nn.parameter(tt.ones(2, 2)))]

    with pytest.raises(tt.TapeError, match=r"`Model\.gains\.0` was computed from a parameter"):
        Model()


def test_a_transposed_tie_is_refused_since_it_would_go_stale():
    class Model(nn.Module):
        def __init__(self):
            self.table = nn.Embedding(3, 2)
            self.head = self.table.weight.T

    with pytest.raises(tt.TapeError, match=r"Model\.head"):
        Model()


@pytest.mark.parametrize(
    ("layer", "name", "value", "cure"),
    [
        (nn.Dropout(), "training", False, "eval"),
        (Net(), "training", False, "eval"),
        (nn.Linear(1, 1), "requires_grad", False, "freeze"),
        (nn.Linear(1, 1), "weights", tt.ones(1, 1), "`weight`"),
        (nn.Conv2d(1, 1, 1), "strides", (2, 2), "`stride`"),
        (nn.Dropout(), "rate", 0.1, "`p`"),
        (nn.BatchNorm1d(1), "momentun", 0.1, "`momentum`"),
        (nn.BatchNorm1d(1), "track_running_stats", False, "eval"),
    ],
)
def test_a_setting_that_nothing_reads_is_refused(layer, name, value, cure):
    with pytest.raises(AttributeError, match=cure):
        setattr(layer, name, value)


def test_a_layer_may_carry_a_label_and_a_class_its_own_flag():
    class Own(nn.Module):
        def forward(self, x):
            return x * self.training

    layer, own = nn.Linear(1, 1), Own()
    layer.weight_g = layer.bias2 = layer.old_weight = tt.ones(1)
    layer.SCALE_INIT, own.training = 1, False
    assert own(tt.ones(1)).item() == 0


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dropout(0.5),
        nn.BatchNorm1d(3),
        nn.MultiheadAttention(4, 2, dropout=0.5),
        nn.Sequential(nn.GRU(4, 4, num_layers=2, dropout=0.5), lambda pair: pair[0]),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_result_that_skipped_training_cannot_join_a_step(layer):
    table, x = nn.Embedding(3, 4), tt.zeros(2, 3, 4)
    ids = tt.arange(6).reshape(2, 3) % 3
    assert (x + layer(table(ids))).shape == (2, 3, 4)
    with pytest.raises(tt.TapeError, match="trains only on an input with a tape"):
        x.trace() + layer(table(ids))
    for fine in (layer(table(ids).tape_like(x.trace())), layer.eval()(table(ids))):
        assert (x.trace() + fine).square().sum().backward()[table.weight].abs().sum().item() > 0


def test_hooks_see_and_replace_arguments_and_results():
    model, seen = nn.Sequential(nn.ReLU()), []
    model[0].register_forward_pre_hook(lambda module, args: -args[0])
    handle = model[0].register_forward_hook(lambda module, args, result: result + 1)
    model[0].register_forward_hook(lambda m, args, y: seen.append(y.tolist()), prepend=True)
    x = tt.tensor([-3.0, 2.0])
    assert model(x).tolist() == [4, 1] and seen == [[3, 0]]
    assert "ReLU" in model.summary(x) and len(seen) == 2
    handle.remove(), handle.remove()
    assert model(x).tolist() == [3, 0]


def test_hooks_with_keywords_pass_gradients_and_reach_compiled_calls():
    layer, x = nn.Linear(2, 1, bias=False), tt.ones(2)
    compiled = tt.compile(lambda x: layer(x=x.trace()).sum().backward()[layer.weight])
    assert compiled(x).tolist() == [[1, 1]]

    def doubled(module, args, kwargs):
        return args, {"x": kwargs["x"] * 2}

    with (
        layer.register_forward_pre_hook(doubled, with_kwargs=True),
        layer.register_forward_hook(lambda m, args, kwargs, y: y * 3, with_kwargs=True),
    ):
        assert compiled(x).tolist() == [[6, 6]]
    assert compiled(x).tolist() == [[1, 1]]


def layers_with_a_device():
    found = (getattr(nn, name) for name in nn.__all__)
    modules = [x for x in found if isinstance(x, type) and issubclass(x, nn.Module)]
    return [x for x in modules if "device" in inspect.signature(x.__init__).parameters]


@pytest.mark.parametrize("cls", layers_with_a_device(), ids=lambda cls: cls.__name__)
def test_a_layer_is_made_in_any_float_dtype(cls):
    given = list(inspect.signature(cls.__init__).parameters.values())[1:]
    sizes = [2 for x in given if x.default is x.empty]
    for dtype in (tt.bf16, tt.f64):
        assert {p.dtype for p in cls(*sizes, dtype=dtype).parameters()} <= {dtype}
    if cls(*sizes).parameters():
        with pytest.raises(tt.DTypeError):
            cls(*sizes, dtype=tt.i64)


def test_a_buffer_can_keep_its_dtype_in_copies_too():
    model = Net(angles=nn.buffer(tt.ones(2), keep_dtype=True), other=nn.buffer(tt.ones(2)))
    for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        each.bfloat16()
        assert (each.angles.dtype, each.other.dtype) == (tt.f32, tt.bf16)


def test_a_cast_that_overflows_changes_nothing():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    model[1].bias.assign(1e6)
    with pytest.raises(tt.DTypeError, match=r"`1\.bias`"):
        model.half()
    assert {p.dtype for p in model.parameters()} == {tt.f32}


def test_half_precision_running_statistics_reach_the_mean():
    layer, x = nn.BatchNorm1d(1, momentum=0.01).bfloat16(), tt.tensor([[9], [11]], dtype=tt.bf16)
    mean, variance = tt.zeros(1, dtype=tt.bf16), tt.ones(1, dtype=tt.bf16)
    for _ in range(500):
        layer(x.trace())
        nn.batch_norm(x, mean, variance, training=True, momentum=0.01)
    assert [layer.running_mean.item(), mean.item()] == pytest.approx([9.93, 9.93], abs=0.04)
    assert layer(x).dtype is tt.bf16

import copy
import gc
import pickle
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from support.training import batch, loss_of, mlp, values

import typedtensor as tt
from typedtensor import nn, optim


class Everything(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2, bias=False)
        self.blocks = [nn.Linear(2, 2, bias=False), (nn.parameter(tt.ones(1)), "note")]
        self.heads = {"a": nn.Linear(2, 2, bias=False)}
        self.count = nn.buffer(tt.zeros(dtype=tt.i64))
        self.mean = nn.buffer(tt.zeros(2))
        self.mask = nn.buffer(tt.ones(2), persistent=False)
        self.plain = tt.ones(2)
        self.heads["a"].owner = self


class Tied(nn.Module):
    def __init__(self):
        self.encode, self.decode = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
        self.decode.weight = self.encode.weight
        self.encode.weight.assign(3.0)

    def forward(self, x):
        return self.decode(self.encode(x))


PARAMETERS = ["first.weight", "blocks.0.weight", "blocks.1.0", "heads.a.weight"]
COPIERS = [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]


def test_variables_are_found_in_attributes_lists_tuples_and_dicts():
    model = Everything()
    assert [name for name, _ in model.named_parameters()] == PARAMETERS
    assert [name for name, _ in model.named_buffers()] == ["count", "mean", "mask"]
    assert [name for name, _ in model.named_modules()] == ["", "first", "blocks.0", "heads.a"]
    assert list(model.state_dict()) == [*PARAMETERS, "count", "mean"]


def test_a_dataclass_is_a_module_too():
    @dataclass(repr=False)
    class Pair(nn.Module):
        left: nn.Linear
        scale: float = 2.0

        def forward(self, x, *, shift=0.0):
            return self.left(x) * self.scale + shift

    pair = Pair(nn.Linear(1, 1, weight_init=nn.init.Ones(), bias_init=nn.init.Zeros()))
    assert pair(tt.ones(1), shift=1.0).tolist() == [3.0]
    assert list(copy.deepcopy(pair).state_dict()) == ["left.weight", "left.bias"]


def test_a_module_without_forward_says_so():
    with pytest.raises(NotImplementedError, match="Everything needs a `forward`"):
        Everything()(tt.ones(2))


def test_two_variables_cannot_share_a_name():
    model = nn.Module()
    model.parts = {"a.weight": nn.parameter(tt.ones(1)), "a": nn.Linear(1, 1)}
    with pytest.raises(tt.VarStoreError, match=r"parts\.a\.weight"):
        model.state_dict()


def test_a_parameter_is_a_float_tensor():
    with pytest.raises(tt.DTypeError, match="float"):
        nn.parameter(tt.arange(3))
    with pytest.raises(tt.DTypeError, match=r"tt\.tensor"):
        nn.parameter(np.ones(3))


def test_errors_name_a_parameter_by_its_whole_path():
    model = nn.Module()
    model.body = mlp()
    model.body[0].parameters()
    with pytest.raises(tt.TapeError, match=r"`body\.0\.weight`"):
        model.body[0](batch(0)).trace()


def test_a_tied_weight_is_one_parameter_with_one_update():
    model = Tied()
    assert len(model.parameters()) == 1
    optim.SGD(model, lr=0.25).step(model(tt.ones(1).trace()).sum().backward())
    assert values(model) == {"encode.weight": [[1.5]], "decode.weight": [[1.5]]}


def test_a_tied_weight_loads_from_either_name_and_stays_tied():
    model = Tied()
    report = model.load_state_dict({"decode.weight": tt.tensor([[7.0]])})
    assert report.missing == []
    assert model.encode.weight is model.decode.weight
    with pytest.raises(tt.CheckpointError, match="tied"):
        model.load_state_dict({"encode.weight": tt.ones(1, 1), "decode.weight": tt.zeros(1, 1)})
    assert model.encode.weight.item() == 7


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_has_new_parameters_and_keeps_ties(copier):
    model = Tied()
    twin = copier(model)
    optim.SGD(twin, lr=0.25).step(twin(tt.ones(1).trace()).sum().backward())
    assert twin.encode.weight is twin.decode.weight
    assert (model.encode.weight.item(), twin.encode.weight.item()) == (3, 1.5)


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_keeps_buffers_modes_and_freezing(copier):
    model = Everything().eval()
    model.first.freeze()
    twin = copier(model)
    assert values(twin) == values(model)
    assert repr(twin) == repr(model)
    assert twin.heads["a"].owner is twin
    assert not twin.first.is_training(tt.ones(1).trace())


def test_a_dropped_model_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        model = nn.Sequential(mlp(), nn.Dropout())
        opt = optim.Adam(model)
        opt.step(loss_of(model, batch(0)).backward())
        cell = weakref.ref(model[0][0].weight._cell)
        del model, opt
        assert cell() is None
    finally:
        gc.enable()


def test_a_state_dict_is_a_snapshot():
    model = mlp()
    opt = optim.SGD(model, lr=0.1)
    opt.step(loss_of(model, batch(0)).backward())
    best, before = model.state_dict(), values(model)
    opt.step(loss_of(model, batch(0)).backward())
    assert values(model) != before
    model.load_state_dict(best)
    assert values(model) == before


def test_a_load_lists_every_problem_and_changes_nothing():
    model = Everything()
    before = values(model)
    state = {name: tt.ones_like(x) for name, x in model.state_dict().items()}
    del state["mean"]
    state |= {"first.weight": tt.ones(2), "count": tt.ones(), "blocks.1.0": "text", "odd": 1}
    with pytest.raises(tt.CheckpointError) as caught:
        model.load_state_dict(state)
    for problem in (
        "`first.weight`: needs shape [2, 2] but gets [2]",
        "`count`: needs i64 but gets f32",
        "`blocks.1.0`",
        "`mean` is missing",
        "`odd` is unexpected",
    ):
        assert problem in str(caught.value)
    assert values(model) == before


def test_a_lenient_load_reports_names_but_still_refuses_shapes():
    layer = nn.Linear(3, 2)
    report = layer.load_state_dict({"bias": np.array([1.0, 2.0]), "odd": 0}, strict=False)
    assert (report.missing, report.unexpected) == (["weight"], ["odd"])
    assert (layer.bias.tolist(), layer.bias.dtype) == ([1, 2], tt.f32)
    with pytest.raises(tt.CheckpointError, match="transpose"):
        layer.load_state_dict({"weight": tt.ones(3, 2)}, strict=False)


def test_a_load_copies_arrays_and_refuses_overflow():
    layer, array = nn.Linear(1, 1, bias=False), np.ones((1, 1), np.float32)
    layer.load_state_dict({"weight": array})
    array[...] = 1e6
    assert layer.weight.item() == 1
    with pytest.raises(tt.CheckpointError, match="range of f16"):
        layer.half().load_state_dict({"weight": array})


def test_a_state_must_be_a_mapping():
    with pytest.raises(tt.CheckpointError, match=r"tt\.load"):
        mlp().load_state_dict("model.safetensors")


@pytest.mark.parametrize(
    ("cast", "dtype"), [("half", tt.f16), ("bfloat16", tt.bf16), ("double", tt.f64)]
)
def test_casts_change_float_variables_in_place(cast, dtype):
    model = Everything()
    weight, identity = model.first.weight, model.first.weight.id
    assert getattr(model, cast)() is model
    assert [x.dtype for x in (weight, model.mean, model.mask)] == [dtype] * 3
    assert (model.count.dtype, model.plain.dtype, weight.id) == (tt.i64, tt.f32, identity)
    assert model.float().first.weight.dtype is tt.f32


def test_to_refuses_integers_and_unknown_devices():
    with pytest.raises(tt.DTypeError):
        mlp().to(tt.i64)
    with pytest.raises(tt.DeviceError):
        mlp().to("tpu")


def test_frozen_parameters_have_no_gradient_and_are_not_stepped():
    model = mlp()
    opt, before = optim.AdamW(model), values(model[0])
    model[0].freeze()
    grads = loss_of(model, batch(0)).backward()
    assert list(grads.of(model)) == ["2.weight", "2.bias"]
    opt.step(grads)
    assert values(model[0]) == before
    opt.step(loss_of(model.unfreeze(), batch(0)).backward())
    assert values(model[0]) != before


def test_a_plain_tensor_cannot_take_a_parameters_place():
    layer = nn.Linear(2, 2)
    with pytest.raises(tt.TapeError, match=r"Linear\.weight.*assign"):
        layer.weight = layer.weight * 0.5
    layer.bias = None
    assert list(layer.state_dict()) == ["weight"]


def test_a_buffer_that_is_rebound_is_still_a_buffer():
    model = Everything()
    model.count += 1
    model.mask = model.mask * 2
    assert values(model)["count"] == 1
    assert "mask" in dict(model.named_buffers()) and "mask" not in model.state_dict()
    with pytest.raises(tt.TapeError, match="detach"):
        model.mean = model.first(tt.ones(2).trace())


def test_print_shows_layers_shapes_and_counts():
    model = nn.Sequential(Tied(), nn.LeakyReLU(0.5), nn.Linear(1, 1000).half().freeze())
    assert repr(model).splitlines() == [
        "Sequential()  2,001 parameters",
        "  0: Tied()  1 parameter",
        "    encode: Linear(1, 1, bias=False)  weight [1, 1]  1 parameter",
        "    decode: Linear(1, 1, bias=False)  "
        "weight [1, 1] (tied to 0.encode.weight)  1 parameter",
        "  1: LeakyReLU(negative_slope=0.5)",
        "  2: Linear(1, 1000)  "
        "weight [1000, 1] (f16, frozen), bias [1000] (f16, frozen)  2,000 parameters",
    ]


def test_a_summary_shows_each_call_and_changes_nothing():
    rng = np.random.default_rng(0)
    model = nn.Sequential(nn.Linear(4, 6).freeze(), nn.Dropout(rng=rng), nn.Linear(6, 3))
    state = rng.bit_generator.state
    assert model.train(always=True).summary(batch(0)).splitlines() == [
        "Layer                Input   Output  Parameters",
        "Sequential()         [5, 4]  [5, 3]          51",
        "  0: Linear(4, 6)    [5, 4]  [5, 6]          30",
        "  1: Dropout(p=0.5)  [5, 6]  [5, 6]           0",
        "  2: Linear(6, 3)    [5, 6]  [5, 3]          21",
        "51 parameters, 21 trainable",
    ]
    with pytest.raises(tt.ShapeError):
        model.summary(tt.ones(3))
    assert rng.bit_generator.state == state
    assert model[1].is_training(batch(0))

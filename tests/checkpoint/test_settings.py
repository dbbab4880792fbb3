"""A resumed run is the unbroken run, whatever its script leaves out or changes on the way."""

import copy
import json
import random
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn, optim

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def network():
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))


def train(model, opt, steps=3):
    for _ in range(steps):
        opt.step(model(tt.ones(2).trace()).square().sum().backward())
    return [p.tolist() for p in model.parameters()]


def biases(name, parameter):
    return parameter.ndim == 1


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (optim.AdamW, {"betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.3}),
        (optim.RMSprop, {"alpha": 0.5, "momentum": 0.5, "centered": True}),
    ],
)
@pytest.mark.parametrize("how", ["left out", "given again", "state_dict", "its own file"])
def test_settings_and_groups_come_back(path, kind, settings, how):
    def start(model):
        opt = kind(model, lr=0.05, **settings)
        opt.group(biases, lr_scale=0.5, weight_decay=0)
        return opt

    model, twin = network(), network()
    train(model, opt := start(model))
    opt.weight_decay = 0.2
    opt.group(biases, lr_scale=0.25)
    resumed = start(twin) if how == "given again" else kind(twin)
    if how == "state_dict":
        twin.load_state_dict(model.state_dict())
        resumed.load_state_dict(copy.deepcopy(opt.state_dict()))
    elif how == "its own file":
        twin.load_state_dict(model.state_dict())
        tt.save_tensors(path, opt.state_dict())
        resumed.load_state_dict(tt.load_tensors(path))
    else:
        tt.save(path, model, opt)
        tt.load(path, twin, resumed)
    assert train(twin, resumed) == train(model, opt)


def test_a_setting_that_is_given_differently_is_refused_and_can_be_meant(path):
    model = network()
    train(model, opt := optim.AdamW(model, weight_decay=0.3))
    tt.save(path, model, opt)
    # The constructor's own default counts as given, once it is written out.
    with pytest.raises(tt.CheckpointError, match=r"is 0\.01 here but 0\.3.*after the load"):
        tt.load(path, model, optim.AdamW(model, weight_decay=0.01))
    (grouped := optim.AdamW(model)).group(biases, weight_decay=0)
    with pytest.raises(tt.CheckpointError, match=r"group gives `0\.bias` and 1 more"):
        tt.load(path, model, grouped)
    assert grouped.steps == 0
    tt.load(path, model, opt := optim.AdamW(model, lr=7.0))
    opt.weight_decay = 0.01
    assert (opt.lr, opt.weight_decay, opt.steps) == (1e-3, 0.01, 3)


def test_a_schedule_must_be_given_again_and_keeps_its_factor(path):
    model, twin, schedule = network(), network(), optim.cosine(0.1, 10)
    train(model, opt := optim.SGD(model, lr=schedule))
    opt.lr *= 0.5
    opt.lr = np.float64(0.5) * opt.lr
    assert opt.lr == schedule(3) / 4
    tt.save(path, model, opt)
    tt.load(path, twin, resumed := optim.SGD(twin))
    for use in (lambda: resumed.lr, lambda: train(twin, resumed)):
        with pytest.raises(tt.ConfigError, match="had a schedule"):
            use()
    resumed.lr = schedule
    assert train(twin, resumed) == train(model, opt)
    with pytest.raises(tt.ConfigError, match="not added to"):
        opt.lr -= 0.001
    opt.lr = float(opt.lr)
    rate = opt.lr
    assert train(model, opt) and opt.lr == rate


def test_a_saved_rate_that_replaced_a_schedule_replaces_it_again(path):
    model, twin = network(), network()
    opt, resumed = (optim.SGD(x, lr=optim.warmup(0.1, 2)) for x in (model, twin))
    train(model, opt)
    opt.lr = 0.003
    tt.save(path, model, opt)
    tt.load(path, twin, resumed)
    assert resumed.lr == 0.003 and train(twin, resumed) == train(model, opt)


def test_several_optimizers_are_told_apart(path):
    models = {"a": network(), "b": network()}
    opts = [optim.Adam(models["a"]), optim.SGD(models["b"], momentum=0.5)]
    train(models["b"], opts[1])
    tt.save(path, models, opts)
    fresh = [optim.Adam(models["a"]), optim.SGD(models["b"])]
    for wrong in (fresh[::-1], fresh[0]):
        with pytest.raises(tt.CheckpointError, match="Adam's state under `0` and SGD's"):
            tt.load(path, models, wrong)
    tt.load(path, models, fresh)
    assert [x.steps for x in fresh] == [0, 3] and fresh[1].momentum == 0.5


def test_a_half_precision_average_resumes_with_its_master_copy(path):
    source, unbroken, resumed = (
        {"w": nn.parameter(tt.full(1, value=value, dtype=tt.bf16))} for value in (2.0, 1.0, 1.0)
    )
    for _ in range(20):
        optim.ema_update(unbroken, source), optim.ema_update(resumed, source)
        tt.save(path, resumed)
        tt.load(path, resumed := {"w": nn.parameter(tt.zeros(1, dtype=tt.bf16))})
    assert resumed["w"].item() == unbroken["w"].item() > 1


def test_every_kind_of_generator_that_a_model_holds_resumes(path):
    def make():
        model = network()
        model.streams = {"a": [np.random.default_rng(), np.random.RandomState(), random.Random()]}
        return model

    saved, loaded = make(), make()
    tt.save(path, saved, optim.SGD(saved))
    tt.load(path, loaded, optim.SGD(loaded))
    assert [x.random() for x in loaded.streams["a"]] == [x.random() for x in saved.streams["a"]]


def test_a_run_of_format_1_resumes_with_the_same_draws():
    """Release 0.1.0 ran one such pass and saved. `extra` has what its next pass then gave."""
    own = nn.Dropout(0.2, rng=np.random.default_rng())
    model = nn.Sequential(nn.Linear(1, 6), nn.Dropout(0.5), own, nn.Linear(6, 1))
    opt = optim.AdamW(model, lr=optim.cosine(0.1, 20), weight_decay=0.3)
    expected, rows, losses = tt.load(FIXTURES / "version1-run.npz", model, opt).extra, [], []
    for x in tt.data.batches(tt.linspace(0, 1, 9).reshape(9, 1), size=3, shuffle=True):
        loss = nn.mse_loss(model(x.trace()), x)
        rows.append(x.tolist()), losses.append(loss.item())
        opt.step(loss.backward())
    assert rows == expected["rows"]
    assert_close(losses, expected["losses"], 1e-5)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_load_into_bf16_holds_no_f32_copy(tmp_path, suffix):
    path, wide = tmp_path / f"a{suffix}", nn.Linear(2048, 2048)
    tt.save(path, wide)
    narrow = nn.Linear(2048, 2048, dtype=tt.bf16)
    tracemalloc.start()
    try:
        tt.load(path, narrow)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.8 * 4 * 2048**2
    assert (narrow.weight == wide.weight.astype(tt.bf16)).all().item()


def test_which_file_of_a_folder_is_read(tmp_path):
    def write(name, value):
        safetensors.numpy.save_file({"w": np.full(1, value, "f4")}, tmp_path / name)

    write("model-00001-of-00002.safetensors", 1)
    (tmp_path / "._other.safetensors").write_bytes(b"\0\5\x16\7")
    with pytest.raises(tt.CheckpointError, match="one shard of 2"):
        tt.load_tensors(tmp_path)
    index = {"weight_map": {"w": "model-00001-of-00002.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    write("model.fp16.safetensors", 2)
    assert tt.load_tensors(tmp_path)["w"].item() == 1
    write("model.safetensors", 3)
    assert tt.load_tensors(tmp_path)["w"].item() == 3


def test_a_files_names_cannot_steer_the_terminal(path):
    safetensors.numpy.save_file({"a\x1b[2J": np.ones(1, "f4")}, path)
    with pytest.raises(tt.CheckpointError, match=r"a\\x1b\[2J"):
        tt.load(path, nn.Linear(1, 1))


def test_updates_that_would_change_nothing_are_refused():
    model = network()
    opt = optim.AdamW(model)
    for name, meant in {"learning_rate": "lr", "weigth_decay": "weight_decay"}.items():
        with pytest.raises(AttributeError, match=f"it has `{meant}`"):
            setattr(opt, name, 0.1)
    with pytest.raises(tt.VarStoreError, match="snapshot"):
        optim.ema_update(dict(network().state_dict()), model)
    with pytest.raises(tt.VarStoreError, match="same variables"):
        optim.ema_update(copy.copy(model), model)
    with pytest.raises(AttributeError, match="it has `lr`"):
        type("Mine", (optim.SGD,), {})(model).learning_rate = 0.1
    with pytest.raises(tt.TapeError, match="every parameter of AdamW is frozen"):
        train(model.freeze(), opt)
    assert opt.steps == 0


def test_a_layer_that_joins_a_mapping_after_use_is_trained():
    models, late = {"a": nn.Linear(2, 2)}, nn.Linear(2, 2)
    opt, both = optim.SGD(models, lr=0.1), nn.Sequential(models["a"], late)
    before = train(both, opt)[2:]
    models["late"] = late
    assert train(both, opt)[2:] != before


def test_ctrl_c_waits_for_the_end_of_an_eager_step():
    class Interrupted(optim.SGD):
        def _formula(self, *arguments):
            signal.raise_signal(signal.SIGINT) if not fired else None
            fired.append(True)
            return super()._formula(*arguments)

    weights, fired = {name: nn.parameter(tt.zeros(10_000)) for name in "abc"}, []
    opt = Interrupted(weights, lr=1.0)
    with pytest.raises(KeyboardInterrupt):
        opt.step(sum(w.trace().sum().backward() for w in weights.values()))
    assert [w.max().item() for w in weights.values()] == [-1] * 3 and opt.steps == 1

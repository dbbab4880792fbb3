"""Each version of the format is promised for ever. Add fixtures for new versions; change none.

`version1.*` is `model_and_optimizer()` after one `step`, and `version2.*` is `Run()` after one.
Both were saved with `EXTRA` after `tt.seed(1)`.
"""

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
from support.closeness import assert_same_state

import typedtensor as tt
from typedtensor import nn, optim

FIXTURES = Path(__file__).parent / "fixtures"
EXTRA = {"epoch": 3, "note": "größe"}


class Model(nn.Module):
    def __init__(self):
        self.weight = self.tied = nn.parameter(tt.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]))
        self.short = nn.parameter(tt.tensor([1.0, -2.0], dtype=tt.bf16))
        self.count = nn.buffer(tt.tensor(0))
        self.drop = nn.Dropout(rng=np.random.default_rng(2))


def model_and_optimizer():
    model = Model()
    return model, optim.Adam(model, lr=0.1)


def step(model, opt):
    loss = model.weight.square().sum() + model.short.astype(tt.f32).square().sum()
    opt.step(loss.trace().backward())
    model.count.assign(model.count + 1)


@pytest.mark.parametrize("name", ["version1.safetensors", "version1.npz"])
def test_version_1_loads_and_training_goes_on(name):
    model = Model()
    opt = optim.Adam(model, lr=5.0)
    model.drop.rng.random()
    assert tt.load(FIXTURES / name, model, opt) == nn.LoadReport([], [], EXTRA)
    np.testing.assert_allclose(model.tied.numpy(), [[0.9, 1.9, 2.9], [3.9, 4.9, 5.9]], 1e-6)
    assert model.short.tolist() == [0.8984375, -1.8984375] and model.count.item() == 1
    assert (opt.steps, opt.lr) == (1, 0.1)
    assert tt.rand(2).tolist() == tt.rand(2, rng=np.random.default_rng(1)).tolist()
    assert model.drop.rng.random() == np.random.default_rng(2).random()

    unbroken, its_opt = model_and_optimizer()
    for pair in ((unbroken, its_opt), (unbroken, its_opt), (model, opt)):
        step(*pair)
    for key, expected in its_opt.state_dict().items():
        np.testing.assert_allclose(opt.state_dict()[key].numpy(), expected.numpy(), 1e-5)


def layout(path):
    """All but the tensors' values, read as docs/checkpoints.md says and without our reader."""
    if path.suffix == ".npz":
        with np.load(path) as file, zipfile.ZipFile(path) as zipped:
            arrays, version = dict(file), zipped.comment
        state = arrays.pop("__typedtensor__").tobytes()
    else:
        with safetensors.safe_open(path, "numpy") as file:
            names, metadata = file.keys(), file.metadata()
            arrays = {name: file.get_tensor(name) for name in names}
        version, state = metadata["typedtensor.version"], metadata["typedtensor.state"].encode()
        sums = {name: zlib.crc32(array.tobytes()) for name, array in arrays.items()}
        assert json.loads(metadata["typedtensor.crc32"]) == sums | {
            "__metadata__": zlib.crc32(state)
        }
    return version, json.loads(state), {name: (x.dtype, x.shape) for name, x in arrays.items()}


class Run:
    """It has one of each thing that version 2 added."""

    def __init__(self, seed=0):
        rng = np.random.default_rng(seed)
        self.model, self.average, self.critic = Model(), Model(), nn.Linear(1, 1, rng=rng)
        self.critic.features, self.critic.rngs = tt.randn(2, rng=rng), [rng]
        self.models = {"model": self.model, "average": self.average, "critic": self.critic}
        self.optimizers = {"model": optim.AdamW(self.model), "critic": optim.SGD(self.critic)}

    def start(self):
        opt = self.optimizers["model"]
        opt.lr, opt.weight_decay = optim.cosine(0.1, 10), 0.3
        opt.lr *= 0.5
        opt.group(lambda name, p: p.ndim == 1, lr_scale=2.0)
        self.step()
        return self

    def step(self):
        step(self.model, self.optimizers["model"])
        self.optimizers["critic"].step(self.critic(tt.ones(1).trace()).sum().backward())
        optim.ema_update(self.average, self.model, decay=0.99)


@pytest.mark.parametrize("name", ["version2.safetensors", "version2.npz"])
def test_version_2_loads_and_training_goes_on(name):
    unbroken, resumed = Run().start(), Run(seed=5)
    resumed.optimizers["model"].lr = optim.cosine(0.1, 10)
    report = tt.load(FIXTURES / name, resumed.models, resumed.optimizers)
    assert report == nn.LoadReport([], [], EXTRA)
    assert resumed.critic.features.tolist() == unbroken.critic.features.tolist()
    assert resumed.critic.rngs[0].random() == unbroken.critic.rngs[0].random()
    for _ in range(5):
        unbroken.step(), resumed.step()
    for key, model in unbroken.models.items():
        assert_same_state(resumed.models[key], model)


@pytest.mark.parametrize("name", ["version2.safetensors", "version2.npz"])
def test_what_is_written_today_is_version_2(tmp_path, name):
    run = Run().start()
    tt.seed(1)
    tt.save(tmp_path / name, run.models, run.optimizers, EXTRA)
    assert layout(tmp_path / name) == layout(FIXTURES / name)

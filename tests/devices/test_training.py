"""Optimizers, stores, batches and checkpoints on a card, in eager and in compiled steps."""

import copy
from functools import partial

import numpy as np
import pytest
from strict_cupy import LOG
from support.closeness import assert_same_state

import typedtensor as tt
from typedtensor import nn, optim

OPTIMIZERS = {
    "SGD": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    "Adam": partial(optim.Adam, lr=lambda step: 0.02 / (1 + step), eps=1e-3),
    "AdamW": partial(optim.AdamW, lr=0.01, eps=1e-3),
    "RMSprop": partial(optim.RMSprop, lr=0.001, momentum=0.5, centered=True, eps=1e-2),
}


class Run:
    """The same model, data and random draws on any device."""

    def __init__(self, device, optimizer="Adam", dtype=tt.f32):
        tt.seed(0)
        self.model = nn.Sequential(
            nn.Linear(6, 96),
            nn.BatchNorm1d(96, momentum=None),
            nn.GELU(),
            nn.Dropout(0.25, rng=np.random.default_rng(1)),
            nn.Linear(96, 96),
            nn.Linear(96, 5),
        )
        self.model.to(dtype).to(device)
        self.average = copy.deepcopy(self.model)
        self.opt = OPTIMIZERS[optimizer](self.model)
        self.x = tt.randn(16, 6, dtype=dtype, device=device)
        self.y = tt.randint(16, high=5, device=device)
        self.compiled = tt.compile(self.eager)

    def eager(self, x, y, scale):
        loss = nn.cross_entropy(self.model(x.trace()) * scale, y)
        self.opt.step(loss.backward().clip_norm(scale))
        optim.ema_update(self.average, self.model, decay=scale / 2)
        return loss.detach()

    def steps(self, *kinds):
        return [getattr(self, kind)(self.x, self.y, 1 + i / 8) for i, kind in enumerate(kinds)]

    def assert_like(self, other, tolerance=2e-4):
        for part in ("model", "average", "opt"):
            assert_same_state(getattr(self, part), getattr(other, part), tolerance)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_eager_and_compiled_steps_alternate(device, log, optimizer):
    host, card = Run("cpu", optimizer), Run(device, optimizer)
    kinds = ["compiled"] * 3 + ["eager"] * 2 + ["compiled"] * 3
    expected, found = host.steps(*["eager"] * len(kinds)), card.steps(*kinds)
    assert [x.item() for x in found] == pytest.approx([x.item() for x in expected], 2e-4)
    card.assert_like(host)


@pytest.mark.parametrize("kind", ["eager", "compiled"])
@pytest.mark.parametrize("dtype", [tt.bf16, tt.f16])
def test_half_precision_keeps_master_weights(device, log, kind, dtype):
    host, card = Run("cpu", dtype=dtype), Run(device, dtype=dtype)
    host.steps(*["eager"] * 3)
    card.steps(*[kind] * 3)
    card.assert_like(host, 2e-2)
    master = card.opt.state_dict()["0.weight.master"]
    assert (master.dtype, master.device) == (tt.f32, device)
    if kind == "compiled":
        products = [line for line in card.compiled.explain().splitlines() if "cuBLAS" in line]
        assert len(products) == 8 and all(f"of {dtype} in" in line for line in products)


def test_an_eager_step_reads_only_whether_the_labels_fit(strict):
    card = Run(strict)
    LOG.clear()
    card.steps("eager")
    assert not LOG["download"] and LOG["read"] <= 2


def test_a_settled_step_is_one_replay_on_each_side_of_its_check(strict):
    card = Run(strict)
    card.steps("compiled", "compiled")
    LOG.clear()
    card.steps("compiled")
    assert {name: count for name, count in LOG.items() if count} == {
        "replay": 2,
        "upload": 3,  # f32 rates, f64 settings and the key of the dropout
        "download": 1,  # the check's status
    }


@pytest.mark.parametrize("before", [0, 3], ids=["launched", "replayed"])
def test_a_bad_label_changes_nothing(device, before):
    card, twin = Run(device), Run(device)
    for run in card, twin:
        run.steps("eager", *["compiled"] * before)
    labels = card.y.numpy()
    labels[[3, 9]] = 10**12, -1
    with pytest.raises(IndexError, match="label 1000000000000 is out of range"):
        card.compiled(card.x, tt.tensor(labels, device=device), 1.0)
    card.assert_like(twin, 0)
    assert card.steps("compiled")[0].item() < 3 and card.opt.steps == before + 2


def test_an_optimizer_follows_its_model(device):
    host, mover = Run("cpu"), Run("cpu")
    for where in (device, "cpu", device):
        mover.steps("eager", "compiled")
        mover.model.to(where), mover.average.to(where)
        mover.x, mover.y = mover.x.to(where), mover.y.to(where)
        host.steps("eager", "eager")
    mover.assert_like(host)


def test_gradients_from_before_a_move_are_refused(device):
    model = nn.Linear(2, 2)
    grads = model(tt.ones(2).trace()).sum().backward()
    with pytest.raises(tt.DeviceError, match=f"on {device} but its gradient is on cpu"):
        optim.SGD(model.to(device), lr=0.1).step(grads)


def test_a_model_on_two_devices(device):
    first, second = nn.Linear(2, 3), nn.Linear(3, 1, device=device)
    opt = optim.Adam({"first": first, "second": second}, lr=0.1)
    losses = []
    for _ in range(5):
        loss = second(first(tt.ones(2).trace()).to(device)).sum()
        opt.step(loss.backward().clip_norm(1.0))
        losses.append(loss.item())
    assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_a_checkpoint_resumes_on_another_device(device, tmp_path, suffix):
    path, card, host = tmp_path / f"run.{suffix}", Run(device), Run("cpu")
    card.steps(*["compiled"] * 3)
    tt.save(path, card.model, card.opt)
    tt.load(path, host.model, host.opt)
    host.steps("eager")
    tt.save(path, host.model, host.opt)
    tt.load(path, card.model, card.opt)
    card.steps(*["compiled"] * 3)
    host.steps(*["eager"] * 3)
    assert_same_state(card.model, host.model, 2e-4)
    assert {x.device for x in card.model.parameters()} == {device}
    assert {x.device for x in tt.load_tensors(path, device=device).values()} == {device}


def test_a_store_makes_its_variables_on_its_device(device):
    store = nn.VarStore(device)
    root = store.root()
    made = [root.zeros("a", 2), root.var_copy("b", tt.ones(2)), root.ones_no_train("c", 2)]
    assert {x.device for x in made} == {store.device} == {device}
    assert [name for name, _ in store.named_parameters()] == ["a", "b"]
    store.to("cpu")
    assert {x.device for x in made} == {store.device} == {"cpu"}


def test_batches(device, log):
    rows, labels = np.arange(10.0).reshape(5, 2), tt.arange(5, device=device)
    found = list(tt.data.batches(rows, labels, size=2, shuffle=True, device=device))
    assert log is None or not log["download"]
    assert sorted(label for _, y in found for label in y.tolist()) == [0, 1, 2, 3, 4]
    for x, y in found:
        assert x.device == y.device == device and x.tolist() == rows[y.numpy()].tolist()

"""Compiled steps follow every change to a module or an optimizer that eager steps would."""

import copy

import numpy as np
import pytest
from support.closeness import assert_same_state
from support.training import batch, loss_of, mlp, values

import typedtensor as tt
from typedtensor import nn, optim


class Twins:
    """One model and optimizer that are stepped by compiled code, and a copy that is eager."""

    def __init__(self, make, model=None, body=None, dtype=tt.f32):
        self.models = [model or mlp().to(dtype)]
        self.models.append(copy.deepcopy(self.models[0]))
        self.opts = [make(model) for model in self.models]
        self.body, self.dtype = body or step, dtype
        self.calls = 0

        def recorded(x, *rest):
            return self.body(self.models[0], self.opts[0], x, *rest)

        self.compiled = tt.compile(recorded)

    @property
    def recordings(self):
        return self.compiled._recordings

    def change(self, action):
        for model, opt in zip(self.models, self.opts, strict=True):
            tt.seed(0)
            action(model, opt)

    def step(self, *rest, times=2):
        for _ in range(times):
            self.calls += 1
            x = batch(self.calls, dtype=self.dtype)
            tt.seed(self.calls)
            self.compiled(x, *rest)
            tt.seed(self.calls)
            self.body(self.models[1], self.opts[1], x, *rest)
        tolerance = 0.05 if self.dtype in (tt.f16, tt.bf16) else 1e-4
        assert_same_state(*self.models, tolerance)
        assert_same_state(*self.opts, tolerance)


def step(model, opt, x):
    opt.step(loss_of(model, x).backward())


def adam(model):
    return optim.Adam(model, lr=0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: optim.SGD(m, lr=0.1),
        lambda m: optim.SGD(m, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        lambda m: optim.Adam(m, lr=0.01, weight_decay=0.1),
        lambda m: optim.AdamW(m, lr=optim.warmup(optim.cosine(0.05, 6), 3), weight_decay=0.5),
        lambda m: optim.RMSprop(m, momentum=0.5, centered=True),
    ],
)
def test_compiled_and_eager_steps_alternate_in_one_recording(make):
    twins = Twins(make)
    for _ in range(3):
        twins.step()
        twins.change(lambda model, opt: step(model, opt, batch(0)))
    assert twins.recordings == 1


def test_a_new_rate_or_state_needs_no_recording():
    twins = Twins(adam)
    start = twins.opts[0].state_dict()
    twins.step()
    twins.change(lambda _, opt: setattr(opt, "lr", 0.1))
    twins.step()
    twins.change(lambda model, opt: (model[0].bias.assign(1.0), opt.load_state_dict(start)))
    twins.step()
    assert (twins.recordings, twins.opts[0].steps, twins.opts[0].lr) == (1, 2, 0.01)


def test_the_rate_can_be_set_inside():
    def body(model, opt, x, lr):
        opt.lr = lr
        opt.lr *= 0.5
        step(model, opt, x)

    twins = Twins(adam, body=body)
    twins.step(0.1)
    twins.step(0.02)
    assert (twins.recordings, twins.opts[0].lr) == (1, 0.01)


def test_two_steps_in_one_recording_get_their_own_rates():
    def body(model, opt, x):
        for _ in range(2):
            step(model, opt, x)

    twins = Twins(lambda m: optim.Adam(m, lr=optim.step_decay(0.1, 1, 0.5)), body=body)
    twins.step(times=3)
    assert (twins.recordings, twins.opts[0].steps) == (1, 6)


def test_clipping_accumulation_and_ema():
    def body(model, opt, x):
        grads = (loss_of(model[0], x).backward() + loss_of(model[0], -x).backward()) / 2
        opt.step(grads.clip_norm(0.1))
        optim.ema_update(model[1], model[0], decay=0.75)

    twins = Twins(lambda m: adam(m[0]), nn.SplitInto(mlp(), mlp()), body)
    twins.step(times=3)
    assert twins.recordings == 1


@pytest.mark.parametrize(
    "action",
    [
        lambda model, opt: setattr(opt, "lr", optim.step_decay(0.1, 1, 0.5)),
        lambda model, opt: setattr(opt, "betas", (0.5, 0.5)),
        lambda model, opt: opt.group(lambda name, _: "bias" in name, lr_scale=5.0),
        lambda model, opt: model[0].freeze(),
        lambda model, opt: model.eval(),
        lambda model, opt: setattr(model[1], "p", 0.9),
        lambda model, opt: setattr(model[0], "bias", None),
        lambda model, opt: model.__setitem__(0, mlp(4, 2, 4)),
    ],
)
def test_a_change_that_a_plan_relied_on_is_followed(action):
    twins = Twins(adam, nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.25), nn.Linear(4, 2)))
    twins.step()
    twins.change(action)
    twins.step()
    assert twins.recordings == 2


def test_going_back_to_a_mode_reuses_its_plan():
    twins = Twins(adam, nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.25), nn.Linear(4, 2)))
    for _ in range(3):
        for mode in ("eval", "train"):
            twins.change(lambda model, _, mode=mode: getattr(model, mode)())
            twins.step(times=1)
    assert twins.recordings == 2


def test_an_attribute_that_a_plan_never_read_may_change():
    twins = Twins(adam)
    for epoch in range(3):
        twins.change(lambda model, _, epoch=epoch: setattr(model, "epoch", epoch))
        twins.step(times=1)
    assert twins.recordings == 1


def test_layers_that_are_made_inside_are_recorded_once():
    def body(model, opt, x):
        step(nn.Sequential(model, nn.Dropout().eval(), nn.Softmax(0))[:2], opt, x)

    twins = Twins(adam, body=body)
    twins.step(times=3)
    assert twins.recordings == 1


def test_a_function_that_sets_the_mode_leaves_it_set():
    model, x = nn.Dropout(), tt.ones(8)
    run = tt.compile(lambda x: model.eval()(x.trace()).detach())
    for _ in range(2):
        model.train()
        assert run(x).tolist() == run(x).tolist() == model(x.trace()).tolist() == x.tolist()


def test_a_function_that_switches_the_mode_and_back_settles_on_one_plan():
    def body(model, opt, x):
        step(model.eval(), opt, x)
        model.train()

    twins = Twins(adam, nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.25)), body)
    twins.step(times=3)
    assert twins.recordings == 2  # The first call finds that no mode was ever set.


@pytest.mark.parametrize("change", ["layer", "parameter", "number", "list"])
def test_a_method_other_than_forward_follows_changes(change):
    class Coder(nn.Module):
        def __init__(self):
            self.first, self.scale = nn.Linear(4, 2), 1.0
            self.shift, self.rest = nn.parameter(tt.zeros(2)), []

        def encode(self, x):
            x = self.first(x) * self.scale + self.shift
            return nn.Sequential(*self.rest)(x)

    model, x = Coder(), batch(0)
    encode = tt.compile(lambda x: model.encode(x))
    encode(x)
    if change == "layer":
        model.first = nn.Linear(4, 2)
    elif change == "parameter":
        model.shift = nn.parameter(tt.ones(2))
    elif change == "number":
        model.scale = 3.0
    else:
        model.rest.append(nn.Linear(2, 2))
    np.testing.assert_allclose(encode(x).numpy(), model.encode(x).numpy(), rtol=1e-5)


def test_half_precision_masters_follow_a_load():
    twins = Twins(adam, dtype=tt.bf16)
    twins.step()
    twins.change(lambda model, _: model.load_state_dict(mlp().state_dict()))
    twins.step()
    assert twins.recordings == 1


def test_a_cast_between_calls():
    twins = Twins(adam)
    for twins.dtype in (tt.f32, tt.f64, tt.f32):
        twins.change(lambda model, _: model.to(twins.dtype))
        twins.step()


def test_a_failed_step_changes_nothing():
    model = mlp()
    opt = optim.Adam(model, lr=lambda step: 0.1 if step < 2 else -1)
    run = tt.compile(lambda x, y: opt.step(nn.cross_entropy(model(x.trace()), y).backward()))
    good, bad = tt.tensor([0, 1, 2, 0, 1]), tt.tensor([0, 1, 2, 0, 3])
    for labels, error in ((bad, IndexError), (good, tt.ConfigError)):
        run(batch(0), good)
        before = values(model), values(opt)
        with pytest.raises(error):
            run(batch(0), labels)
        assert (values(model), values(opt)) == before


def test_what_a_plan_could_not_repeat_is_refused():
    model = mlp()
    state = model.state_dict()
    for action in (
        model.half,
        model.freeze,
        lambda: model.load_state_dict(state),
    ):
        with pytest.raises(tt.GraphError, match="compiled function"):
            tt.compile(action)()


def test_float_arguments_are_checked_at_each_call_before_anything_changes():
    model = nn.Linear(2, 2)
    average, opt = nn.Linear(2, 2), optim.SGD(model, lr=0.1)
    good = {"p": 0.5, "low": -1.0, "delta": 1.0, "limit": 1.0, "lr": 0.1, "decay": 0.9}

    @tt.compile
    def step(x, p, low, delta, limit, lr, decay):
        loss = nn.huber_loss(model(x.trace()).dropout(p).clamp(low, 1.0), x, delta=delta)
        opt.lr = lr
        opt.step(loss.backward().clip_norm(limit))
        optim.ema_update(average, model, decay=decay)

    step(tt.ones(4, 2), **good)
    before = model.weight.tolist()
    for name, bad, needs in [
        ("p", 1.5, "dropout needs a probability"),
        ("p", float("nan"), "dropout needs a probability"),
        ("low", 2.0, "clamp needs min <= max"),
        ("delta", 0.0, "`delta` above zero"),
        ("limit", -1.0, "a limit above zero"),
        ("lr", float("inf"), "a finite `lr`"),
        ("decay", 1.5, "a finite `decay`"),
    ]:
        with pytest.raises(tt.ConfigError, match=needs):
            step(tt.ones(4, 2), **{**good, name: bad})
    assert (model.weight.tolist(), opt.steps) == (before, 1)

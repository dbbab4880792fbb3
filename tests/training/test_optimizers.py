import copy
import pickle
import re

import numpy as np
import pytest
from support.closeness import assert_same_state
from support.training import batch, gradient, loss_of, mlp, train, values

import typedtensor as tt
from typedtensor import nn, optim

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-2, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.05}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 1e-3, "momentum": 0.7, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
]
each_optimizer = pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)


def one(value=1.0, dtype=tt.f32):
    return nn.parameter(tt.full(1, value=value, dtype=dtype))


@each_optimizer
@pytest.mark.parametrize("width", [4, 12_000], ids=["packed", "in blocks"])
def test_five_steps_match_pytorch(name, settings, width):
    torch = pytest.importorskip("torch")
    theirs = torch.nn.Sequential(torch.nn.Linear(width, 6), torch.nn.Tanh(), torch.nn.Linear(6, 3))
    ours, theirs = mlp(width, 6, 3).double(), theirs.double()
    ours.load_state_dict(theirs.state_dict())
    opt = getattr(optim, name)(ours, **settings)
    their_opt = getattr(torch.optim, name)(theirs.parameters(), **settings)
    for seed in range(5):
        x = batch(seed, width, tt.f64) / width**0.5
        opt.step(loss_of(ours, x).backward())
        their_opt.zero_grad()
        (theirs(torch.from_numpy(x.numpy())) - 1).square().mean().backward()
        their_opt.step()
    assert_same_state(ours, theirs, 1e-8)
    for key, value in their_opt.state[theirs[2].bias].items():
        np.testing.assert_allclose(opt.state_dict()[f"2.bias.{key}"], value, rtol=1e-7)


RATES = [0.1, 1, 2, 10, 100]


@pytest.mark.parametrize(
    ("make", "loss", "third"),
    [
        (
            lambda p: optim.SGD(p, lr=0.01, momentum=0.5),
            lambda p: (p * tt.tensor(RATES)).mean(),
            [0.99915004, 0.99150002, 0.98299998, 0.91500002, 0.15000001],
        ),
        (
            lambda p: optim.SGD(p, lr=0.01, momentum=0.5, nesterov=True),
            lambda p: (p * tt.tensor(RATES)).mean(),
            [0.99897504, 0.98974997, 0.9795, 0.89749998, -0.024999946],
        ),
        (
            optim.Adam,
            lambda p: (p * tt.tensor([1e-6, 1e-5, 1e-4, 1e-3, 1e-2])).square().mean(),
            [0.99999982, 0.99998802, 0.999143, 0.99707329, 0.99700081],
        ),
        (  # PyTorch's answer: dfdx starts the mean square at 1.
            lambda p: optim.RMSprop(p, alpha=0.9),
            lambda p: (p * tt.tensor(RATES)).square().sum(),
            [0.92705321, 0.92705309, 0.92705309, 0.92705309, 0.92705309],
        ),
    ],
)
def test_the_examples_of_dfdx(make, loss, third):
    p = nn.parameter(tt.ones(5))
    opt = make({"p": p})
    for _ in range(3):
        opt.step(loss(p.trace()).backward())
    np.testing.assert_allclose(p.numpy(), third, rtol=0, atol=3e-7)


def test_adamw_decays_the_weight_before_its_update():
    w = one()
    optim.AdamW({"w": w}, lr=0.1, weight_decay=0.5).step(gradient(w=(w, 0.5)))
    assert w.item() == pytest.approx(0.85)


def test_a_missing_gradient_is_named_and_changes_nothing():
    model = nn.SplitInto(nn.Linear(4, 1), nn.Linear(4, 1))
    opt = optim.Adam(model)
    before = values(model), values(opt)
    with pytest.raises(tt.TapeError, match=r"`1\.weight`, `1\.bias`.*allow_unused"):
        opt.step(loss_of(model[0], batch(0)).backward())
    assert (values(model), values(opt)) == before


@pytest.mark.parametrize("where", ["constructor", "step"])
def test_an_absent_gradient_is_not_a_zero(where):
    w = one()
    opt = optim.SGD({"w": w}, lr=0.1, momentum=0.9, allow_unused=where == "constructor")
    opt.step(gradient(w=(w, 1)))
    opt.step(tt.Gradients(), **({"allow_unused": True} if where == "step" else {}))
    assert w.item() == pytest.approx(0.9)


def test_each_parameter_counts_its_own_steps():
    early, late = one(), one()
    opt = optim.Adam({"early": early, "late": late}, lr=0.1, allow_unused=True)
    for _ in range(3):
        opt.step(gradient(early=(early, 1)))
    opt.step(gradient(early=(early, 1), late=(late, 1)))
    assert (early.item(), late.item()) == pytest.approx((0.6, 0.9))


@pytest.mark.parametrize("dtype", [tt.f16, tt.bf16])
def test_half_precision_keeps_small_steps_and_follows_an_assignment(dtype):
    w, still = one(dtype=dtype), one(dtype=dtype)
    opt = optim.Adam({"w": w, "still": still}, lr=1e-4)
    for _ in range(200):
        opt.step(gradient(w=(w, 1), still=(still, 0)))
    assert (w.dtype, still.item()) == (dtype, 1)
    assert w.item() == pytest.approx(0.98, abs=0.003)
    w.assign(4.0)
    opt.step(gradient(w=(w, 1), still=(still, 0)))
    assert w.item() == 4


def test_state_follows_a_cast():
    model = mlp()
    twin = copy.deepcopy(model)
    opt, twin_opt = optim.Adam(model), optim.Adam(twin)
    for dtype in (tt.f32, tt.f64, tt.f32):
        train(model.to(dtype), opt, [0, 1], dtype=dtype)
        assert opt.state_dict()["0.bias.exp_avg"].dtype is dtype
    train(twin, twin_opt, [0, 1] * 3)
    assert_same_state(model, twin)
    grads = loss_of(model, batch(0)).backward()
    model.double()
    with pytest.raises(tt.DTypeError, match="before the forward pass"):
        opt.step(grads)


@each_optimizer
def test_state_never_becomes_subnormal_and_zero_stays_zero(name, settings):
    w = nn.parameter(tt.zeros(2))
    opt = getattr(optim, name)({"w": w}, **settings | {"weight_decay": 0})
    opt.step(gradient(w=(w, tt.tensor([1e-12, 0.0]))))
    none = gradient(w=(w, 0))
    for _ in range(700):
        opt.step(none)
    for x in opt.state_dict().values():
        assert all(value == 0 or abs(value) > 1.2e-38 for value in x.numpy().ravel())
    assert w.tolist()[1] == 0


def test_centered_rmsprop_survives_a_steady_gradient():
    w = nn.parameter(tt.zeros(64))
    opt, grads = optim.RMSprop({"w": w}, alpha=0.5, centered=True), gradient(w=(w, tt.randn(64)))
    for _ in range(60):
        opt.step(grads)
    assert np.isfinite(w.numpy()).all()


@pytest.mark.parametrize(
    "look", [lambda w: w.detach(), lambda w: w.data(), lambda w: w.T.detach(), copy.copy]
)
@pytest.mark.parametrize("width", [4, 3000])
def test_a_step_leaves_earlier_views_of_a_parameter_alone(look, width):
    model = mlp(width, 6, 3)
    opt = optim.SGD(model, lr=0.1)
    train(model, opt, [0, 1], width=width)
    view = look(model[0].weight)
    before = view.tolist()
    train(model, opt, [2], width=width)
    assert view.tolist() == before


def test_a_step_leaves_another_losss_history_alone():
    a, b = one(2.0), one(3.0)
    opt = optim.SGD({"a": a, "b": b}, lr=1.0)
    opt.step(gradient(a=(a, 0), b=(b, 0)))
    loss = (a.trace() * b).sum()
    opt.step(gradient(a=(a, 1), b=(b, 1)))
    assert loss.backward()[a].item() == 3


def test_steps_and_writes_see_each_other():
    a, b = one(), one()
    opt, grads = optim.SGD({"a": a, "b": b}, lr=1.0), gradient(a=(a, 1), b=(b, 1))
    opt.step(grads)
    a.assign(10.0)
    opt.step(grads)
    view = b.mut_data()
    view[0] = 20
    opt.step(grads)
    assert (a.item(), b.item(), view[0]) == (8, 19, 19)


def test_groups():
    model = {"weight": one(), "bias": one(), "head": one()}
    opt = optim.SGD(model, lr=0.5, weight_decay=1.0)
    assert opt.group(lambda name, _: name != "weight", weight_decay=0, lr_scale=0.5) == [
        "bias",
        "head",
    ]
    opt.group(lambda name, _: name == "head", lr_scale=2.0, momentum=0.5)
    for _ in range(2):
        opt.step(gradient(**{name: (w, 1) for name, w in model.items()}))
    assert [w.item() for w in model.values()] == [-0.5, 0.5, -1.5]


def test_settings_can_be_changed_between_steps():
    w = one(0.0)
    opt, grads = optim.SGD({"w": w}, lr=1.0), gradient(w=(w, 1))
    opt.step(grads)
    opt.lr *= 0.5
    opt.step(grads)
    opt.lr, opt.weight_decay = (lambda step: step), 1.0
    assert (opt.lr, opt.steps) == (2, 2)
    opt.step(grads)
    assert w.item() == -1.5 - 2 * (1 - 1.5)


def test_layers_that_are_added_or_replaced_join():
    model = nn.Module()
    model.layers = [nn.Linear(4, 4)]
    opt = optim.Adam(model)
    train(model.layers[0], opt, [0])
    for change in (model.layers.append, lambda layer: model.layers.__setitem__(0, layer)):
        change(layer := nn.Linear(4, 4))
        before = values(layer)
        train(lambda x: model.layers[1](model.layers[0](x)), opt, [0])
        assert values(layer) != before


def test_accumulated_gradients_step_like_one_batch():
    model = mlp()
    twin, halves = copy.deepcopy(model), [batch(0), batch(1)]
    grads = sum(loss_of(model, x).backward() for x in halves) / 2
    optim.SGD(model, lr=1.0).step(grads.clip_norm(0.1))
    optim.SGD(twin, lr=1.0).step(loss_of(twin, tt.concat(halves)).backward().clip_norm(0.1))
    assert_same_state(model, twin)


@each_optimizer
@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16])
def test_a_loaded_state_continues_identically(name, settings, dtype):
    model, twin = mlp().to(dtype), mlp().to(dtype)
    opt, twin_opt = (getattr(optim, name)(each, **settings) for each in (model, twin))
    train(model, opt, range(3), dtype=dtype)
    opt.lr *= 0.5
    twin.load_state_dict(model.state_dict())
    twin_opt.load_state_dict(opt.state_dict())
    third, third_opt = pickle.loads(pickle.dumps((model, opt)))
    for pair in ((model, opt), (twin, twin_opt), (third, third_opt)):
        train(*pair, range(3, 12), dtype=dtype)
    assert values(model) == values(twin) == values(third)
    assert values(opt) == values(twin_opt) == values(third_opt)


def test_state_is_keyed_by_name_and_can_be_rolled_back_to_the_start():
    a, b = one(), one()
    opt = optim.SGD({"a": a, "b": b}, lr=1.0, momentum=0.5)
    start = opt.state_dict()
    opt.step(gradient(a=(a, 2), b=(b, 4)))
    swapped = optim.SGD({"b": b, "a": a}, momentum=0.5)
    swapped.load_state_dict(opt.state_dict())
    assert values(swapped)["b.momentum_buffer"] == [4]
    opt.load_state_dict(start)
    opt.step(gradient(a=(a, 0), b=(b, 0)))
    assert (a.item(), b.item()) == (-1, -3)


def test_a_state_that_does_not_fit_is_refused_whole():
    model = mlp()
    opt = optim.Adam(model)
    train(model, opt, [0])
    state = opt.state_dict() | {"0.bias.exp_avg": tt.ones(1), "2.bias.step": -1.0, "lr": np.nan}
    del state["0.weight.exp_avg_sq"]
    train(model, opt, [1])
    before = values(opt)
    with pytest.raises(tt.CheckpointError) as caught:
        opt.load_state_dict(state | {"odd": 0})
    for key in ("0.bias.exp_avg", "2.bias.step", "lr", "0.weight.exp_avg_sq", "odd"):
        assert f"`{key}`" in str(caught.value)
    assert values(opt) == before


def test_a_schedule_that_fails_changes_nothing():
    model = mlp()
    opt = optim.Adam(model, lr=lambda step: 0.1 - step)
    train(model, opt, [0])
    before = values(model), values(opt)
    with pytest.raises(tt.ConfigError, match="at step 1"):
        train(model, opt, [1])
    assert (values(model), values(opt)) == before


def test_schedules_match_pytorchs():
    torch = pytest.importorskip("torch")
    rival = torch.optim.lr_scheduler
    for ours, make in [
        (optim.cosine(0.5, 9, final=0.1), lambda opt: rival.CosineAnnealingLR(opt, 9, 0.1)),
        (optim.step_decay(0.5, 3, 0.2), lambda opt: rival.StepLR(opt, 3, 0.2)),
        (optim.warmup(0.5, 4), lambda opt: rival.LinearLR(opt, 1 / 4, total_iters=3)),
    ]:
        theirs = make(torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.5))
        for step in range(10):
            assert ours(step) == pytest.approx(theirs.get_last_lr()[0])
            theirs.optimizer.step()
            theirs.step()
    assert optim.cosine(0.5, 9, final=0.1)(50) == 0.1


def test_ema_averages_floats_copies_counts_and_keeps_small_steps():
    def model(value):
        made = nn.Module()
        made.w, made.mean = one(value), nn.buffer(tt.tensor([value, -np.inf]))
        made.half_w, made.count = one(value, tt.bf16), nn.buffer(tt.tensor(int(value)))
        return made

    average, source = model(1.0), model(2.0)
    for _ in range(100):
        optim.ema_update(average, source, decay=0.999)
    expected = 2 - 0.999**100
    assert average.w.item() == pytest.approx(expected, rel=1e-5)
    assert average.half_w.item() == pytest.approx(expected, rel=0.01)
    assert (average.mean.tolist(), average.count.item()) == ([average.w.item(), -np.inf], 2)
    assert values(source) == values(model(2.0))
    optim.ema_update(average, source, decay=0)
    assert values(average) == values(source)


def test_ema_checks_everything_first():
    average = mlp()
    before = values(average)
    with pytest.raises(tt.ShapeError, match=r"2\.weight"):
        optim.ema_update(average, mlp(4, 6, 2))
    with pytest.raises(tt.VarStoreError, match=r"2\.bias"):
        optim.ema_update(average, mlp()[:2])
    assert values(average) == before


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda m: optim.SGD(m.parameters()), tt.ConfigError, "the model itself"),
        (lambda m: optim.SGD(m.state_dict()), tt.ConfigError, "`0.weight`, which is not a"),
        (lambda m: optim.SGD(m, lr=-1), tt.ConfigError, "`lr`"),
        (lambda m: optim.SGD(m, lr="1e-3"), tt.ConfigError, "`lr`"),
        (lambda m: optim.SGD(m, nesterov=True), tt.ConfigError, "momentum"),
        (lambda m: optim.Adam(m, betas=(0.9, 1)), tt.ConfigError, "[0, 1)"),
        (lambda m: optim.Adam(m, betas=0.9), tt.ConfigError, "two numbers"),
        (lambda m: setattr(optim.Adam(m), "eps", np.nan), tt.ConfigError, "`eps`"),
        (lambda m: optim.Adam(m).group("0.weight"), tt.ConfigError, "`where`"),
        (lambda m: optim.Adam(m).group(0, lr_scale=-1), tt.ConfigError, "`lr_scale`"),
        (lambda m: optim.Adam(m).step(loss_of(m, batch(0))), tt.TapeError, "backward()"),
        (lambda m: optim.Adam(m[1]).step(tt.Gradients()), tt.ConfigError, "no parameters"),
        (lambda m: optim.ema_update(m, m, decay=1.5), tt.ConfigError, "`decay`"),
        (lambda m: optim.cosine(0.1, 0), tt.ConfigError, "`steps`"),
    ],
)
def test_bad_input(action, error, words):
    with pytest.raises(error, match=re.escape(words)):
        action(mlp())


def test_gradients_are_named_for_any_mapping_that_an_optimizer_takes():
    net, w = nn.Linear(2, 1), nn.parameter(tt.ones(2))
    grads = net(w.trace()).sum().backward()
    assert list(grads.of({"net": net, "extra": [w]})) == ["net.weight", "net.bias", "extra.0"]

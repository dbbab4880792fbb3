import copy
import math

import numpy as np
import pytest
from support.training import batch, gradient, mlp, values

import typedtensor as tt
from typedtensor import nn, optim

MAKERS = {
    "var": {"init": nn.init.Orthogonal()},
    **{name: {} for name in ("zeros", "ones", "randn_standard", "kaiming_uniform")},
    **{name: {} for name in ("zeros_no_train", "ones_no_train")},
    "randn": {"mean": 5.0, "stdev": 0.1},
    "uniform": {"lo": 2.0, "up": 3.0},
}


def filled():
    store = nn.VarStore()
    root = store.root()
    (root / "layer1").randn_standard("w", 2, 3)
    (root / "layer10").randn_standard("w", 3)
    (root / "layer1" / 0).ones_no_train("mean", 3)
    return store


def test_paths_name_variables():
    store = filled()
    assert list(store.variables()) == ["layer1.w", "layer10.w", "layer1.0.mean"]
    assert (len(store), len(store.trainable_variables()), store.device) == (3, 2, "cpu")
    path = store.root().sub("layer1") / 0
    assert (path.components(), path.device) == (("layer1", "0"), "cpu")
    assert path.get("mean") is store.variables()["layer1.0.mean"]
    assert path.get("mea") is store.root().get("layer1") is store.root().get("w") is None


def test_fills():
    root = nn.VarStore().root()
    drawn = {name: getattr(root, name)(name, 100, 60, **MAKERS[name]).numpy() for name in MAKERS}
    bound = math.sqrt(6 / 60)
    for name, mean, std in [
        *[("zeros", 0, 0), ("ones", 1, 0), ("zeros_no_train", 0, 0), ("ones_no_train", 1, 0)],
        *[("randn_standard", 0, 1), ("randn", 5, 0.1), ("uniform", 2.5, 12**-0.5)],
        *[("kaiming_uniform", 0, bound / 3**0.5), ("var", 0, 0.1)],
    ]:
        assert drawn[name].mean() == pytest.approx(mean, abs=std / 15)
        assert drawn[name].std() == pytest.approx(std, rel=0.05)
    assert 0.99 * bound < np.abs(drawn["kaiming_uniform"]).max() <= bound


@pytest.mark.parametrize("maker", MAKERS)
def test_an_entry_makes_its_variable_once_and_then_draws_nothing(maker):
    ours, theirs = nn.VarStore(), nn.VarStore()
    get = getattr(ours.root().entry("w"), f"or_{maker}")
    tt.seed(1)
    first, _ = get(2, 3, **MAKERS[maker]), get(2, 3, **MAKERS[maker])
    after = tt.rand().item()
    tt.seed(1)
    getattr(theirs.root(), maker)("w", 2, 3, **MAKERS[maker])
    assert (values(ours), after) == (values(theirs), tt.rand().item())
    assert get(2, 3, **MAKERS[maker]) is first
    assert len(ours.parameters()) == (0 if "no_train" in maker else 1)
    with pytest.raises(tt.ShapeError, match=r"`w` exists with shape \[2, 3\], not \[3, 2\]"):
        get(3, 2, **MAKERS[maker])


def test_a_copied_variable_is_independent_and_is_not_overwritten_on_a_hit():
    root, source = nn.VarStore().root(), tt.ones(2)
    w = root.entry("w").or_var_copy(source)
    source.assign(5.0)
    assert root.entry("w").or_var_copy(source) is w
    assert w.tolist() == [1, 1]


@pytest.mark.parametrize(
    "action",
    [
        lambda root: (root / "layer1").zeros("w", 1),
        lambda root: root.zeros("a.b", 1),
        lambda root: root.zeros("", 1),
        lambda root: root / "a.b",
        lambda root: root / 0.5,
        lambda root: root.get("layer1.w"),
        lambda root: root.entry("a.b"),
        lambda root: root.add("plain", tt.ones(1)),
    ],
)
def test_a_bad_name_is_refused_and_adds_nothing(action):
    store = filled()
    with pytest.raises(tt.VarStoreError):
        action(store.root())
    assert len(store) == 3


def test_any_word_can_be_a_name():
    store = nn.VarStore()
    for name in ("forward", "float", "_members", "layer"):
        store.root().zeros(name, 1)
    (store.root() / "layer").zeros("w", 1)
    assert len(store.half().state_dict()) == 5


def test_a_cast_takes_whole_components_and_reaches_handles():
    store = filled()
    handles = list(store.variables().values())
    (store.root() / "layer1").half()
    assert [x.dtype for x in handles] == [tt.f16, tt.f32, tt.f16]
    (store.root() / "layer1" / 0).set_kind(tt.i64)
    store.double()
    assert [x.dtype for x in handles] == [tt.f64, tt.f64, tt.i64]
    with pytest.raises(tt.DTypeError):
        store.set_kind(tt.i32)
    assert [x.dtype for x in handles] == [tt.f64, tt.f64, tt.i64]


def test_groups_are_inherited_and_later_variables_join():
    store = nn.VarStore()
    opt, root = optim.SGD(store, lr=1.0), store.root()
    slow = root.set_group(1)
    opt.group(1, lr_scale=0.25)
    a, b = root.zeros("a", 1), (slow / "sub").zeros("b", 1)
    opt.step(gradient(a=(a, 1), b=(b, 1)))
    c = slow.add("c", nn.Linear(1, 1, False, weight_init=nn.init.Zeros())).weight
    opt.step(gradient(a=(a, 1), b=(b, 1), c=(c, 1)))
    assert [x.item() for x in (a, b, c)] == [-2, -0.5, -0.25]
    assert optim.SGD(copy.deepcopy(store)).group(1) == ["sub.b", "c.weight"]


def test_frozen_variables_stay_listed():
    store = filled().freeze()
    w = store.trainable_variables()[0]
    assert w not in gradient(w=(w, 1))
    store.unfreeze()
    assert w in gradient(w=(w, 1))


def test_a_store_and_its_module_see_each_other():
    model = mlp()
    root = nn.VarStore.of(model).root()
    assert (root / 0).get("weight") is model[0].weight
    with pytest.raises(tt.VarStoreError, match=r"`0\.bias` is taken"):
        (root / 0).zeros("bias", 6)
    gain = (root / 0).ones("gain", 6)
    root.zeros("shift", 1)
    assert dict(model[0].named_parameters())["gain"] is gain
    assert "shift" in model.state_dict()
    assert model(batch(0)).shape == (5, 3)
    model[2] = nn.Linear(6, 1)
    (root / 2).half()
    assert (model[0].weight.dtype, model[2].weight.dtype) == (tt.f32, tt.f16)


def test_a_module_may_hold_a_store():
    model = nn.Module()
    model.store = filled()
    assert "store.layer1.w" in model.state_dict()
    assert "layer1.w [2, 3]" in repr(model)


def test_loading_ignores_extras_and_is_all_or_nothing(tmp_path):
    source, path = filled(), tmp_path / "store.safetensors"
    source.save(path)
    store = nn.VarStore()
    w = (store.root() / "layer1").zeros("w", 2, 3)
    store.load(path)
    assert w.tolist() == values(source)["layer1.w"]
    w.assign(0.0)
    store.root().zeros("new", 1)
    with pytest.raises(tt.CheckpointError, match="`new`"):
        store.load(path)
    assert not w.numpy().any()
    assert store.load_partial(path) == ["new"]
    assert w.tolist() == values(source)["layer1.w"]


def test_a_load_does_not_broadcast(tmp_path):
    filled().save(tmp_path / "store.npz")
    store = nn.VarStore()
    (store.root() / "layer10").zeros("w", 2, 3)
    with pytest.raises(tt.CheckpointError, match=r"\[2, 3\] but gets \[3\]"):
        store.load_partial(tmp_path / "store.npz")


def test_copy_checks_every_name_first():
    source, store = filled(), filled()
    store.root().zeros("new", 1)
    before = values(store)
    with pytest.raises(tt.VarStoreError, match="new"):
        store.copy(source)
    assert values(store) == before
    source.copy(store)
    assert values(source) | {"new": [0]} == before

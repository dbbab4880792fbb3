"""`x[key] = value` and `x[key] += value`."""

import os
import tracemalloc

import numpy as np
import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn

SHAPE = (3, 4, 5)


def random_key(rng):
    """Any index that reading takes, for an array of `SHAPE`."""
    key, axis, count = [], 0, int(rng.integers(1, 4))
    while axis < len(SHAPE) and rng.random() < 0.85:
        size, kind = SHAPE[axis], rng.integers(8)
        used = 0 if kind in (2, 7) else min(2, len(SHAPE) - axis) if kind == 5 else 1
        start, stop = (int(n) for n in rng.integers(-size, size + 1, 2))
        choices = [
            int(rng.integers(-size, size)),
            slice(start, stop, int(rng.choice([1, 2, -1]))),
            None,
            rng.integers(-size, size, count),
            rng.integers(-size, size, (2, 1)),
            rng.random(SHAPE[axis : axis + used]) < 0.5,
            slice(None),
            np.array(rng.random() < 0.7),
        ]
        key.append(choices[kind])
        axis += used
    return (*key, ...) if axis < len(SHAPE) and rng.random() < 0.2 else tuple(key)


def random_writes(seed, count):
    rng = np.random.default_rng(seed)
    while count:
        key, x = random_key(rng), rng.normal(size=SHAPE)
        try:
            place = x[key].shape
        except IndexError:
            continue
        shape = [
            size if rng.random() < 0.7 else 1 for size in place[rng.integers(len(place) + 1) :]
        ]
        yield x, key, rng.normal(size=shape)
        count -= 1


def expected(x, key, value, weights):
    """The result, and both gradients of its weighted sum, from where each element comes from."""
    numbers = np.arange(x.size).reshape(x.shape)
    numbers[key] = x.size + np.arange(value.size).reshape(value.shape)
    grads = np.bincount(numbers.ravel(), weights.ravel(), x.size + value.size)
    result = np.concatenate([x.ravel(), value.ravel()])[numbers]
    return result, grads[: x.size].reshape(x.shape), grads[x.size :].reshape(value.shape)


def written(x, key, value, weights):
    x, value = x.trace(), value.trace()
    y = x * 1
    y[key] = value
    grads = (y * weights).sum().backward()
    return y.detach(), grads[x], grads[value] if value in grads else tt.zeros_like(value)


def as_tensors(key):
    return tuple(tt.tensor(item) if isinstance(item, np.ndarray) else item for item in key)


WEIGHTS = np.random.default_rng(0).normal(size=SHAPE)


def test_any_key_writes_as_in_numpy():
    for x, key, value in random_writes(0, 400):
        found = written(tt.tensor(x), as_tensors(key), tt.tensor(value), tt.tensor(WEIGHTS))
        for ours, theirs in zip(found, expected(x, key, value, WEIGHTS), strict=True):
            assert_close(ours.numpy(), theirs, 1e-12, str(key))
        ours = tt.tensor(x)
        ours[key] += tt.tensor(value) if value.size == 1 and not value.ndim else 2.0
        x[key] += value if value.size == 1 and not value.ndim else 2.0
        assert ours.tolist() == x.tolist(), key


def is_lazy(key):
    """A graph takes a mask only as the key's one tensor."""
    arrays = [item for item in key if isinstance(item, np.ndarray)]
    return len(arrays) < 2 or all(item.dtype != bool for item in arrays)


def test_any_key_writes_in_a_graph():
    for x, key, value in random_writes(1, 200):
        if not is_lazy(key):
            continue
        with tt.graph() as g:
            start, source = g.variable(x), g.variable(value)
            y = start * 1
            y[tuple(g.variable(i) if isinstance(i, np.ndarray) else i for i in key)] = source
            grads = g.grad((y * tt.tensor(WEIGHTS)).sum() + source.sum() * 0, [start, source])
        for ours, theirs in zip(g.eval([y, *grads]), expected(x, key, value, WEIGHTS), strict=True):
            assert_close(ours.numpy(), theirs, 1e-12, str(key))


def test_any_key_writes_in_a_compiled_function():
    writes = [
        write
        for write in random_writes(2, int(os.environ.get("RANDOM_WRITES", "30")))
        if is_lazy(write[1])
    ]
    keys = [as_tensors(key) for _, key, _ in writes]

    @tt.compile
    def all_of_them(pairs, weights):
        return [written(x, key, v, weights) for (x, v), key in zip(pairs, keys, strict=True)]

    results = all_of_them([(tt.tensor(x), tt.tensor(v)) for x, _, v in writes], tt.tensor(WEIGHTS))
    for found, write in zip(results, writes, strict=True):
        for ours, theirs in zip(found, expected(*write, WEIGHTS), strict=True):
            assert_close(ours.numpy(), theirs, 1e-12, str(write[1]))


@pytest.mark.parametrize("wrap", [lambda f: f, tt.compile])
def test_a_cache_fills_across_calls(wrap):
    cache, given = tt.zeros(2, 4), tt.zeros(4)

    @wrap
    def step(value, position, argument):
        cache[:, position] = value
        argument[position] += 1
        return cache.sum()

    totals = [step(tt.ones(2) * i, tt.tensor(i), given).item() for i in range(4)]
    assert totals == [0, 2, 6, 12] and cache.tolist() == [[0, 1, 2, 3]] * 2
    with pytest.raises(IndexError, match="index 4 is out of range"):
        step(tt.ones(2), tt.tensor(4), given)
    assert cache.tolist() == [[0, 1, 2, 3]] * 2 and given.tolist() == [1] * 4


def test_a_compiled_slice_with_a_tensor_for_a_bound_gets_its_cure():
    x = tt.zeros(4)
    with pytest.raises(tt.GraphError, match=r"x\[start \+ tt.arange\(n\)\]"):
        tt.compile(lambda start: x[start : start + 2])(tt.tensor(1))


def test_a_compiled_mask_needs_as_many_values_as_it_has_true_elements():
    @tt.compile
    def merged(x, values):
        y = x.clone()
        y[x < 0] = values
        return y

    assert merged(tt.tensor([-1, 5, -1]), tt.tensor([7, 8])).tolist() == [7, 5, 8]
    with pytest.raises(tt.ShapeError, match="a value for each true element"):
        merged(tt.tensor([-1, -1, -1]), tt.tensor([7, 8]))


@pytest.mark.parametrize("size", [3, 3000])
def test_no_other_tensor_changes(size):
    x = tt.arange(16 * size).reshape(16, size)
    others = [x[0], x[:12], x.T, x.clone(), x.detach(), x.data()]
    before = [other.tolist() for other in others]
    wanted, identity = x.numpy(), x.id
    for target in x, wanted:
        target[0] = -1
        target[1:] = target[:-1]
        target[::-1] = target
    assert [other.tolist() for other in others] == before
    others[0][1] = 99
    assert (x.tolist(), x.id) == (wanted.tolist(), identity)


def test_the_tape_keeps_the_values_that_it_saw():
    x = tt.tensor([1.0, 2.0]).trace()
    y = x.exp()
    loss = (y * y).sum()
    y[0] = 0.0
    assert_close(loss.backward()[x].numpy(), 2 * np.exp([2.0, 4.0]), 1e-5)


def test_the_tensor_takes_the_values_tape_and_history():
    w, out = nn.parameter(tt.tensor([2.0, 3.0])), tt.zeros(3, 2)
    for i in range(3):
        out[i] = w * tt.full(2, value=i + 1.0).trace()
    assert out.sum().backward()[w].tolist() == [6, 6]
    inferred = tt.zeros(2, 2)
    inferred[0] = w * tt.randn(2)
    with pytest.raises(tt.TapeError, match="would be lost"):
        inferred[1] = w.trace()
    assert inferred[1].tolist() == [0, 0]


def test_a_gradient_that_is_shared_is_not_cleared():
    x = tt.ones(3).trace()
    y = x * 1
    y[0] = 0.0
    kept = y + 0
    y[1] = x[2] * 5
    y[2] = y[1] * 2
    total = (y + kept + x).sum()
    for _ in range(2):
        assert total.backward(keep=True)[x].tolist() == [1, 2, 17]


def test_variables_stay_what_they_are():
    layer = nn.BatchNorm1d(2)
    layer.weight[0] += 2.0
    layer.running_mean[1] = tt.tensor(4.0)
    assert (layer.weight.tolist(), layer.running_mean.tolist()) == ([3, 1], [0, 4])
    assert layer.weight in layer(tt.randn(4, 2).trace()).sum().backward()
    for variable in layer.weight, layer.running_mean:
        with pytest.raises(tt.TapeError, match="keeps no history"):
            variable[0] = tt.ones().trace()
    variable = tt.Graph().variable([1.0, 2.0])
    doubled = variable * 2
    variable[0] = 5.0
    assert doubled.eval().tolist() == [10, 4]


def test_a_write_to_a_copy_is_refused():
    x, weight = tt.zeros(2, 2), nn.Linear(2, 2).weight
    with pytest.raises(TypeError, match="nothing keeps"):
        x[0][1] = 1.0
    with pytest.raises(TypeError, match="nothing keeps"):
        x.T[0] += 1.0
    for plain in weight.detach(), weight.trace().sum().backward()[weight]:
        with pytest.raises(TypeError, match="a copy of a parameter or of its gradient"):
            plain[:1] = 1.0
    with pytest.raises(TypeError, match="gives a copy"):
        x.numpy()[0, 1] = 1.0
    with pytest.raises(TypeError, match="gives a copy"):
        x.numpy()[:1] += 1.0
    with pytest.raises(TypeError, match="never change"):
        tt.Gradients()[weight] = x
    table, copy = np.zeros((2, 2, 2)), x.numpy()
    table[0] = table[1][:] = x.numpy()
    table[0] += x.numpy()
    table[x.astype(tt.i64).numpy()] = copy[0] = 1
    table[0, 0], table[0, 1] = x.numpy()
    row = weight[0]
    with pytest.raises(TypeError, match="a part or a view of"):
        row[0] = 1.0
    held = {"a": [tt.zeros(2)]}
    held["a"][0][1] = 1.0
    held["a"][0].__setitem__(0, 2.0)
    assert held["a"][0].tolist() == [2, 1]


def test_a_write_that_is_meant_for_a_model_or_a_whole_tensor_is_refused():
    model, x = nn.Linear(2, 2), tt.zeros(2, 2)
    state = model.state_dict()
    with pytest.raises(TypeError, match="is a snapshot"):
        state["bias"].assign(1.0)
    with pytest.raises(TypeError, match="is a snapshot"):
        state["bias"][0] = 1.0
    state["bias"] = state["bias"].clone()
    state["bias"][:] = 1.0
    model.load_state_dict(state)
    assert model.bias.tolist() == [1, 1]
    for row in x:
        with pytest.raises(TypeError, match="a row from a loop"):
            row[0] = 1.0
        with pytest.raises(TypeError, match="a row from a loop"):
            row.assign(1.0)
    assert np.from_dlpack(row).tolist() == [0, 0]
    assert np.from_dlpack(state["weight"]).tolist() == model.weight.tolist()


@pytest.mark.parametrize(
    ("key", "value", "error", "text"),
    [
        (0, tt.ones(2), tt.ShapeError, r"broadcasts to \[3\] but gets \[2\]"),
        (0, tt.ones(2, 3), tt.ShapeError, r"broadcasts to \[3\] but gets \[2, 3\]"),
        (0, tt.arange(3), tt.DTypeError, "cannot mix f32 with i64"),
        (0, [1, 2, 3], tt.DTypeError, "needs a tensor or a number"),
        (2, 1.0, IndexError, "out of range"),
        ([0, 2], 1.0, IndexError, "out of range"),
    ],
)
def test_a_bad_write_changes_nothing(key, value, error, text):
    x = tt.zeros(2, 3)
    with pytest.raises(error, match=text):
        x[key] = value
    assert not x.numpy().any()


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("tape", [False, True])
def test_a_write_needs_memory_for_the_value_alone(tape):
    x, v = tt.zeros(2000, 500), tt.ones(500).trace() if tape else tt.ones(500)
    rows = [x[0]]

    def work():
        for i in range(1, 9):
            x[i] = rows[-1] + v
            x[[i, 100]] += 1.0
            rows.append(x[i])

    assert peak_bytes(work) < x.numel() * 4 / 20
    assert x[8, 0].item() == 16 and rows[0].sum().item() == 0


def test_a_graph_writes_in_place_unless_the_old_elements_are_needed():
    with tt.graph() as g:
        start = g.variable(np.zeros((500, 500), np.float32))
        x = start + 0
        for i in range(1, 9):
            x[i] = x[i - 1] + 1
        kept, view = x + 0, x.T
        x[0] = kept[1] = 9.0
        y = start * 1
        for i in range(8):
            y[i] = y[i + 1] + 1
    assert peak_bytes(y.eval) < 1.5 * start.numel() * 4
    found = [result[:2, :2].tolist() for result in g.eval([x, kept, view])]
    assert found == [[[9, 9], [1, 1]], [[0, 0], [9, 9]], [[0, 1], [0, 1]]]


@pytest.mark.parametrize("wrap", [lambda f: f, tt.compile])
def test_a_loop_writes_to_its_carry(wrap):
    def step(table, position):
        table[position] = table[position - 1] * 2
        return table, position

    @wrap
    def doubled(start):
        start = start.trace()
        table, _ = tt.scan(step, start, tt.arange(1, 4))
        return start.detach(), table.detach(), table.sum().backward()[start]

    assert [x.tolist() for x in doubled(tt.ones(4))] == [[1] * 4, [1, 2, 4, 8], [15, 0, 0, 0]]

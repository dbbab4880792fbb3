"""What `tt.compile` promises about arguments, results, state and errors."""

import copy
import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support.closeness import assert_close
from support.compiler import no_compiler

import typedtensor as tt
from typedtensor import nn, optim


@pytest.fixture(autouse=True, params=["native", "numpy"])
def _backend(request):
    with no_compiler() if request.param == "numpy" else nullcontext():
        yield


def small_model():
    return nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.25), nn.Linear(8, 3)
    )


def trainer(model, opt):
    def step(x, y):
        loss = nn.cross_entropy(model(x.trace()), y)
        opt.step(loss.backward())
        return loss.detach()

    return step


def batch(size=10):
    return tt.randn(size, 6), tt.randint(size, high=3)


def snapshot(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def counted(function):
    """The compiled function, and a function that says how often it has been recorded."""
    compiled = tt.compile(function)
    return compiled, lambda: compiled._recordings


@pytest.mark.parametrize("pattern", ["cccccccc", "ceceecce"])
def test_training_agrees_with_eager_step_by_step(pattern):
    ours, batches = small_model(), [batch(10 - i % 2) for i in range(len(pattern))]
    theirs = copy.deepcopy(ours)
    opts = [optim.SGD(model, lr=0.1, momentum=0.9) for model in (ours, theirs)]
    eager, reference = trainer(ours, opts[0]), trainer(theirs, opts[1])
    steps = {"e": eager, "c": tt.compile(eager)}
    for index, (kind, data) in enumerate(zip(pattern, batches, strict=True)):
        losses = []
        for step, opt in zip((steps[kind], reference), opts, strict=True):
            tt.seed(index)
            opt.lr = 0.1 / (1 + index // 3)
            losses.append(step(*data))
        assert_close(*losses)
    for name, tensor in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], tensor, label=name)


@pytest.mark.parametrize("label", [3, -1, 2**40])
def test_a_failed_step_raises_as_eager_code_does_and_changes_nothing(label):
    model = small_model()
    opt = optim.Adam(model)
    step, (x, y) = tt.compile(trainer(model, opt)), batch()
    step(x, y)
    before, bad = snapshot(model), tt.tensor([0] * 9 + [label])
    with pytest.raises(IndexError) as compiled:
        step(x, bad)
    assert snapshot(model) == before
    with pytest.raises(IndexError) as eager:
        trainer(model, opt)(x, bad)
    assert str(compiled.value) == str(eager.value)
    assert math.isfinite(step(x, y).item())


def test_a_later_failure_undoes_an_earlier_step_of_the_same_call():
    model = small_model()
    step = trainer(model, optim.Adam(model))
    twice, (x, y) = tt.compile(lambda x, y, z: step(x, y) + step(x, z)), batch()
    before = snapshot(model)
    with pytest.raises(IndexError):
        twice(x, y, y + 3)
    assert snapshot(model) == before


def test_an_unused_result_still_has_its_indices_checked():
    @tt.compile
    def function(x, index):
        x[index]
        return x

    with pytest.raises(IndexError, match="7 is out of range"):
        function(tt.randn(3), tt.tensor([7]))


def test_a_shape_error_is_the_eager_one():
    with pytest.raises(tt.ShapeError, match=r"cannot matmul \[2, 3\] with \[2, 3\]"):
        tt.compile(lambda x: x @ x)(tt.randn(2, 3))


def test_floats_are_live_and_other_settings_are_keys():
    function, recordings = counted(lambda x, rate, power=1: (x * (1 - rate) ** power, 2 * rate))
    x = tt.tensor([8.0])
    assert [function(x, rate)[0].item() for rate in (0.5, 0.75, np.float32(0))] == [4, 2, 8]
    assert function(x, 0.25)[1] == 0.5
    assert recordings() == 1
    assert function(x, 0.5, power=2)[0].item() == 2
    assert function(x.astype(tt.f64), 0.5)[0].dtype is tt.f64
    assert recordings() == 3


def test_true_and_one_are_different_settings():
    function = tt.compile(lambda x, flag: x if flag is True else -x)
    assert [function(tt.ones(), flag).item() for flag in (True, 1)] == [1, -1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: x.sum().item(),
        lambda x, rate: x if x.sum() > 0 else -x,
        lambda x, rate: x.numpy(),
        lambda x, rate: x.trace() * 2,
        lambda x, rate: x[x > 0],
    ],
)
def test_reading_a_value_or_returning_a_tape_is_refused(function):
    with pytest.raises(tt.GraphError):
        tt.compile(function)(tt.randn(3), 0.5)


def test_a_tensor_that_leaks_from_a_recording_is_refused():
    def fail(x):
        raise ValueError(x * 2)

    with pytest.raises(ValueError, match="lazy") as caught:
        tt.compile(fail)(tt.ones(2))
    for use in (lambda x: x + 1, lambda x: x.tolist()):
        with pytest.raises(tt.GraphError, match="while a compiled function was recorded"):
            use(caught.value.args[0])


def test_an_array_argument_is_refused_with_the_cure():
    with pytest.raises(tt.GraphError, match=r"gets ndarray; convert arrays with `tt\.tensor`"):
        tt.compile(lambda x: x)(np.ones(3))


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Sample:
    x: object
    name: str


def test_structures_pass_in_and_out():
    @tt.compile
    def function(sample, *, more):
        return {"pair": Pair(sample.x + more["y"][0], None), "sample": Sample(-sample.x, "out")}

    for number in (1.0, 2.0):
        x = tt.tensor([number])
        result = function(Sample(x, "in"), more={"y": [x * 10]})
        assert result["pair"].left.item() == 11 * number and result["pair"].right is None
        assert (result["sample"].x.item(), result["sample"].name) == (-number, "out")


def test_results_and_earlier_reads_of_state_are_never_overwritten():
    total = nn.buffer(tt.zeros(3))

    @tt.compile
    def add(x):
        total.assign(total + x)
        return total, x

    x = tt.ones(3)
    first, same = add(x)
    seen, view = total.data(), total.reshape(3, 1)
    add(x)
    x.assign(5)
    assert first.tolist() == seen.tolist() == same.tolist() == view[:, 0].tolist() == [1, 1, 1]
    assert total.tolist() == [2, 2, 2]


def test_a_compiled_step_between_forward_and_backward_leaves_the_gradient_right():
    w = nn.parameter(tt.tensor([3.0]))
    bump = tt.compile(lambda: w.assign(w.detach() + 1))
    bump()
    x = tt.ones(1).trace()
    loss = (x * w).sum()
    bump()
    assert (loss.backward()[x].item(), w.item()) == (4, 5)


def test_a_view_from_mut_data_stays_live_both_ways():
    total = nn.buffer(tt.zeros(2))
    double, view = tt.compile(lambda: total.assign(total * 2)), total.mut_data()
    for start in (1, 5):
        view[:] = start
        double()
        assert view.tolist() == total.tolist() == [2 * start] * 2


def test_updates_read_the_old_values():
    a, b = nn.buffer(tt.tensor([[1.0, 2.0], [3.0, 4.0]])), nn.buffer(tt.zeros(2, 2))

    @tt.compile
    def shuffle():
        old = a.clone()
        a.assign(a.T + b)
        b.assign(old)

    shuffle()
    shuffle()
    assert (a.tolist(), b.tolist()) == ([[2, 4], [6, 8]], [[1, 3], [2, 4]])


def test_arguments_can_be_assigned_even_when_they_are_aliases():
    shared = tt.tensor([1.0])

    @tt.compile
    def function(a, b):
        a.assign(a + 1)
        return a + 10 * b + 100 * shared

    a = tt.tensor([1.0])
    assert function(shared, a).item() == 212
    assert function(a, tt.tensor([5.0])).item() == 252
    assert function(a, a).item() == 233
    assert (a.item(), shared.item()) == (3, 2)


def test_a_tensor_made_inside_starts_anew_and_draws_are_fresh():
    @tt.compile
    def function(x):
        total = tt.zeros(4)
        total.assign(total + x)
        return total, tt.randn(4)

    results = [function(tt.ones(4)) for _ in range(2)]
    assert [total.tolist() for total, _ in results] == [[1] * 4] * 2
    tt.seed(0)
    assert [draw.tolist() for _, draw in results] == [tt.randn(4).tolist() for _ in range(2)]


def test_gradients_pass_out_and_in():
    model = nn.Linear(6, 3)
    twin = copy.deepcopy(model)

    def gradients(model, x, y):
        return nn.cross_entropy(model(x), y).backward()

    (compute, recordings), opts = counted(gradients), [optim.SGD(m, lr=0.5) for m in (model, twin)]
    apply = tt.compile(lambda grads: opts[0].step(grads.clip_norm(0.1)))
    for _ in range(3):
        x, y = batch()
        x = x.trace()
        found, expected = compute(model, x, y), gradients(twin, x, y)
        assert_close(found[x], expected[x])
        assert_close(tt.compile(lambda grads, x: grads[x])(found, x), expected[x])
        apply(found + found)
        opts[1].step((expected * 2).clip_norm(0.1))
        assert_close(model.weight, twin.weight)
    assert recordings() == 1


def test_a_result_that_depends_on_a_parameter_is_cut():
    model = nn.Linear(2, 2)
    with pytest.raises(tt.TapeError, match="weight"):
        tt.compile(model)(tt.randn(2)).trace()
    assert tt.compile(lambda x: model(x).detach())(tt.randn(2)).trace().shape == (2,)


def test_a_gradient_cannot_leave_through_an_argument():
    w = nn.parameter(tt.ones(2))
    with pytest.raises(tt.GraphError, match="ran before the compiled function"):
        tt.compile(lambda h: h.trace().sum().backward())(w * 2)


def test_train_and_frozen_flags_and_dtypes_choose_the_plan():
    model = small_model()
    function, recordings = counted(lambda x: model(x.trace()).sum().backward())
    x = tt.randn(5, 6)
    for _ in range(2):
        model.train()
        assert len(function(x).of(model)) == 6
        model.eval()
        before = snapshot(model)
        function(x)
        assert snapshot(model) == before
    model[0].freeze()
    assert len(function(x).of(model)) == 4
    model.unfreeze()
    assert len(function(x).of(model)) == 6
    assert recordings() == 3
    model.double()
    with pytest.raises(tt.DTypeError):
        function(x)


def test_rebinding_a_variable_or_a_layer_is_seen():
    class Net(nn.Module):
        def __init__(self):
            self.layer = nn.Identity()

        def forward(self, x):
            return self.layer(x)

    model, scale, x = Net(), 2, tt.tensor([-1.0])
    function = tt.compile(lambda x: model(x) * scale)
    assert function(x).item() == -2
    scale = 3
    assert function(x).item() == -3
    model.layer = nn.ReLU()
    assert function(x).item() == 0


def test_repeated_recompiling_warns_and_says_why():
    function = tt.compile(lambda x: x * float(x.shape[0]))
    with pytest.warns(RuntimeWarning, match=r"`x.shape\[0\]` changed, and Python had used"):
        for size in range(8):
            function(tt.zeros(size))


def test_methods_and_nested_functions():
    inner = tt.compile(lambda x: x * 2)

    class Net(nn.Module):
        def __init__(self, shift):
            self.shift = nn.buffer(tt.tensor(shift))

        @tt.compile
        def forward(self, x):
            """Doubles and shifts."""
            return inner(x) + self.shift

    assert [Net(shift)(tt.ones()).item() for shift in (1.0, 5.0)] == [3, 7]
    assert Net.forward.__doc__ == "Doubles and shifts."


def test_calls_from_several_threads():
    count, w = nn.buffer(tt.zeros()), tt.randn(128, 128)

    @tt.compile
    def counting(x):
        count.assign(count + 1)
        return (x @ w).tanh()

    functions, xs = (
        [counting, tt.compile(lambda x: (x @ w).tanh())],
        [tt.randn(64, 128) for _ in range(8)],
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: functions[i % 2](xs[i % 8]), range(200)))
    for index, result in enumerate(results):
        assert_close(result, (xs[index % 8] @ w).tanh())
    assert count.item() == 100


def test_parameters_outlive_the_function_and_do_not_keep_it():
    model = nn.Linear(6, 3)
    step = tt.compile(trainer(model, optim.Adam(model)))
    step(*batch())
    plan = weakref.ref(step._latest)
    del step
    gc.collect()
    assert plan() is None
    assert np.isfinite(model.weight.numpy()).all()

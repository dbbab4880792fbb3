"""Changing a tensor between forward and reading a gradient never gives a wrong number."""

import copy
import pickle

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import TapeError, nn, optim


def by_assign(x):
    return lambda: x.assign(7.0)


def by_randomize(x):
    return lambda: x.randomize(tt.Distribution.Uniform(7, 8))


def by_new_view(x):
    return lambda: x.mut_data().fill(7)


def by_held_view(x):
    view = x.mut_data()
    return lambda: view.fill(7)


def by_part_of_a_held_view(x):
    part = x.mut_data()[::-1][:]
    return lambda: part.fill(7)


def by_memoryview(x):
    memory = memoryview(x.mut_data())
    return lambda: np.asarray(memory).fill(7)


def by_dlpack(x):
    torch = pytest.importorskip("torch")
    theirs = torch.from_dlpack(x.duplicate())
    return lambda: theirs.fill_(7)


WAYS = [
    *(by_assign, by_randomize, by_new_view, by_held_view, by_part_of_a_held_view),
    *(by_memoryview, by_dlpack),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("victim", ["parameter", "leaf", "data"])
@pytest.mark.parametrize("moment", ["before backward", "before reading"])
def test_gradients_are_of_the_values_that_forward_saw(way, victim, moment):
    w, x, data = nn.parameter(tt.tensor([2.0])), tt.tensor([3.0]).trace(), tt.tensor([5.0])
    target = {"parameter": w, "leaf": x, "data": data}[victim]
    change = way(target)
    loss = (w[:] * x.reshape(1, 1) * data * x * w).sum()
    if moment == "before backward":
        change()
    grads = loss.backward()
    change()
    assert target.item() >= 7
    assert (grads[w].item(), grads[x].item()) == (180, 120)


@pytest.mark.parametrize("way", WAYS[:-1])
def test_an_overwritten_result_keeps_earlier_uses_right_and_refuses_later_ones(way):
    x = tt.tensor([0.0]).trace()
    hidden = x.exp()
    loss = hidden.square().sum()
    way(hidden)()
    with pytest.raises(TapeError):
        hidden * 2
    assert loss.backward()[x].item() == 2


def test_an_overwritten_loss_is_refused():
    loss = tt.ones(2).trace().sum()
    loss.assign(0.0)
    with pytest.raises(TapeError, match="overwritten"):
        loss.backward()


def test_dlpack_of_a_result_leaves_its_history_alone():
    x = tt.tensor([0.0]).trace()
    hidden = x.exp()
    by_dlpack(hidden)()
    assert hidden.square().sum().backward()[x].item() == 2


def test_the_source_array_can_change():
    array = np.array([4.0])
    x = tt.tensor(array).trace()
    y = x.square().sum()
    array[0] = 7
    assert y.backward()[x].item() == 8


def test_indices_and_masks_can_change():
    x, ids, keep = tt.ones(3).trace(), tt.tensor([0, 0]), tt.tensor([True, False, False])
    array, listed = np.array([1]), [2]
    loss = x[ids].sum() + tt.where(keep, x, 0).sum() + x[array].sum() + x[listed].sum()
    ids.mut_data()[:], keep.mut_data()[:], array[0], listed[0] = 2, True, 0, 0
    assert loss.backward()[x].tolist() == [3, 1, 1]


def test_a_step_between_backward_and_reading_a_deferred_gradient():
    w, x = nn.parameter(tt.tensor([2.0])), tt.tensor([3.0]).trace()
    loss = (w * x).sum()
    grads = loss.backward(keep=True)
    optim.SGD({"w": w}, lr=1.0).step(grads)
    assert (w.item(), grads[x].item(), tt.grad(loss, x).item()) == (-1, 2, 2)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "derive",
    [
        *(lambda x: x.clone(), lambda x: x.detach(), lambda x: x.trace(), lambda x: x[:]),
        *(lambda x: x.T, lambda x: x.broadcast_to(1, 1), lambda x: x.astype(tt.f32), tt.tensor),
        *(copy.copy, copy.deepcopy, nn.parameter, nn.buffer),
    ],
)
def test_tensors_do_not_alias(way, derive):
    x = tt.tensor([1.0])
    change = way(x)
    y, snapshot = derive(x), x.data()
    change()
    assert (y.item(), snapshot[0]) == (1, 1)
    x = tt.tensor([1.0])
    way(derive(x))()
    assert x.item() == 1


def test_a_held_view_stays_in_step_with_its_tensor():
    x = tt.zeros(2)
    view, identity = x.mut_data(), x.id
    view[0] = 1
    assert (x + 1).tolist() == [2, 1]
    view[1] = 2
    assert x.duplicate().tolist() == [1, 2]
    x.assign(x.flip())
    assert (view.tolist(), x.id) == ([2, 1], identity)


def test_writing_to_a_filled_tensor_changes_one_element_of_one_tensor():
    x, scalar = tt.zeros(2, 2), tt.zeros()
    x.assign(3.0)
    scalar.assign(3.0)
    x.mut_data()[0, 0] = 1
    scalar.mut_data()[...] = 1
    assert (x.tolist(), (tt.zeros() + 3.0).item()) == ([[1, 3], [3, 3]], 3)


def test_data_is_read_only_and_numpy_is_a_copy():
    x = tt.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        x.data()[0] = 1
    copy = x.numpy()
    copy[0] = np.array(x)[1] = 1
    assert x.tolist() == [0, 0]


def pickled(protocol):
    return lambda x: pickle.loads(pickle.dumps(x, protocol))


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, pickled(2), pickled(5)])
class TestCopies:
    @pytest.mark.parametrize("dtype", [tt.bf16, tt.f32, tt.u8, tt.bool_])
    def test_values_and_type(self, twin, dtype):
        for x in (tt.eye(2, 3, dtype=dtype).T, tt.ones(dtype=dtype), tt.ones(0, 2, dtype=dtype)):
            y = twin(x)
            assert (type(y), y.shape, y.dtype, y.tolist()) == (type(x), x.shape, dtype, x.tolist())
            y.mut_data()[...] = 0
            assert y.id != x.id

    def test_a_parameters_copy_is_a_new_parameter(self, twin):
        w = nn.parameter(tt.ones(1))
        other = twin(w)
        grads = (2 * w + 3 * other).trace().sum().backward()
        assert (grads[w].item(), grads[other].item()) == (2, 3)

    def test_history_is_not_dropped_in_silence(self, twin):
        w = nn.parameter(tt.ones(1))
        with pytest.raises(TapeError, match="detach"):
            twin(w * 2)
        with pytest.raises(TapeError, match="detach"):
            twin(w * tt.rand(1)).trace()

"""The rules of the tape, in the order of docs/tape.md."""

import copy
import gc
import math
import pickle
import threading
import weakref

import pytest

import typedtensor as tt
from typedtensor import NoTape, OwnsTape, TapeError, nn
from typedtensor._ops.layout import Unslice
from typedtensor._tensor.autodiff import backward


def owns_tape(x):
    return isinstance(x.split_tape()[1], OwnsTape)


def vector(*numbers):
    return tt.tensor(numbers, dtype=tt.f32)


class Scale(nn.Module):
    def __init__(self):
        self.weight = nn.parameter(vector(2, 3))

    def forward(self, x):
        return x * self.weight


@pytest.fixture
def w():
    return nn.parameter(vector(2, 3))


@pytest.fixture
def data():
    return vector(5, 7)


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


class TestMarker:
    @pytest.mark.parametrize("name", ["trace", "traced"])
    def test_tracing_data_makes_a_new_leaf(self, data, name):
        x = getattr(data, name)()
        assert (owns_tape(x), owns_tape(data), x.tolist()) == (True, False, [5, 7])
        assert x.id != data.id
        grads = (x * data).sum().backward()
        assert grads[x].tolist() == [5, 7]
        assert data not in grads

    def test_each_trace_is_its_own_leaf(self, data):
        a, b = data.trace(), data.trace()
        grads = (2 * a + 3 * b).sum().backward()
        assert (grads[a].tolist(), grads[b].tolist()) == ([2, 2], [3, 3])

    def test_tracing_a_parameter_or_history_only_marks_it(self, w, data):
        x = data.trace()
        for tensor in (w, x, w * 2, (x * 2).duplicate()):
            assert tensor.trace().id == tensor.id
        assert (w * 2).trace().sum().backward()[w].tolist() == [2, 2]

    def test_integers_carry_a_tape(self, w):
        ids = tt.tensor([1, 1]).trace()
        assert owns_tape(ids + 1)
        grads = w[ids].sum().backward()
        assert grads[w].tolist() == [0, 2]
        with pytest.raises(TapeError, match="traced float leaves"):
            grads[ids]

    def test_a_result_owns_a_tape_when_any_operand_does(self, data):
        x = data.trace()
        marks = [owns_tape(a * b) for a in (data, x) for b in (data, x)]
        assert marks == [False, True, True, True]
        assert owns_tape(tt.concat([data, data, x]))
        assert owns_tape(tt.where(x > 0, data, 0))

    @pytest.mark.parametrize("total", [lambda h: h * h + 5 * h, lambda h: 5 * h + h * h])
    def test_operand_order_does_not_matter(self, total):
        x = tt.tensor(2.0).trace()
        assert total(3 * x).backward()[x].item() == 51

    def test_a_shared_value_is_walked_once(self):
        y = x = tt.tensor(1.0).trace()
        for _ in range(40):
            y = y + y
        assert y.backward()[x].item() == 2**40

    def test_inputs_do_not_share_a_gradient_buffer(self):
        x, y = tt.tensor(1.0).trace(), tt.tensor(1.0).trace()
        grads = ((x + y) + 5 * x).backward()
        mine = grads[y]
        mine.mut_data()[...] = 9
        assert (grads[x].item(), grads[y].item()) == (6, 1)

    def test_there_is_no_global_tape(self, w, data):
        first, second = (w * data.trace()).sum(), (w * w * data.trace()).sum()
        results = []
        thread = threading.Thread(target=lambda: results.append(second.backward()[w].tolist()))
        thread.start()
        thread.join()
        assert (first.backward()[w].tolist(), *results) == ([5, 7], [20, 42])

    def test_tape_like_copies_the_marker_and_makes_no_leaf(self, w, data):
        marked = data.tape_like(data.trace())
        assert (owns_tape(marked), marked.id) == (True, data.id)
        assert not owns_tape(marked.tape_like(data))
        grads = (marked * w).sum().backward()
        assert grads[w].tolist() == [5, 7]
        assert marked not in grads


class TestBackward:
    def test_needs_a_float_scalar_with_a_tape(self, w, data):
        with pytest.raises(TapeError, match="NoTape"):
            w.sum().backward()
        with pytest.raises(tt.ShapeError, match="scalar"):
            data.trace()[:1].backward()
        with pytest.raises(tt.DTypeError, match="float"):
            data.trace().argmax().backward()

    def test_releases_the_history_unless_kept(self, data):
        x = data.trace()
        hidden = x * x
        assert hidden.sum().backward(keep=True)[x].tolist() == [10, 14]
        assert (2 * hidden).sum().backward()[x].tolist() == [20, 28]
        with pytest.raises(TapeError, match="keep=True"):
            hidden.sum().backward()
        assert (3 * x).sum().backward()[x].tolist() == [3, 3]

    def test_a_refused_backward_releases_nothing(self, data):
        x = data.trace()
        spent, intact = (x * 2).sum(), (x * 3).sum()
        spent.backward()
        with pytest.raises(TapeError):
            (spent + intact).backward()
        assert intact.backward()[x].tolist() == [3, 3]

    def test_a_leaf_is_its_own_loss(self):
        x = tt.tensor(4.0).trace()
        assert x.backward()[x].item() == 1

    def test_a_branch_that_misses_the_loss_is_ignored(self, w, data):
        x = data.trace()
        unused = x * w
        grads = x.sum().backward()
        assert (grads[x].tolist(), w in grads) == ([1, 1], False)
        assert unused.sum().backward()[w].tolist() == [5, 7]

    @pytest.mark.parametrize("dtype", [tt.f16, tt.bf16, tt.f32, tt.f64])
    def test_a_gradient_has_its_leafs_shape_and_dtype(self, dtype):
        x = tt.ones(2, 1, dtype=dtype).trace()
        found = (x.astype(tt.f32) * tt.ones(2, 3)).sum().backward()[x]
        assert (found.tolist(), found.dtype, owns_tape(found)) == ([[3], [3]], dtype, False)

    def test_what_has_no_gradient_says_why(self, w, data):
        frozen, x = Scale(), data.trace()
        frozen.freeze()
        hidden = frozen(x)
        grads = hidden.sum().backward()
        for tensor, why in [
            (data, "write `x = x.trace()`"),
            (hidden, "is the result of an op"),
            (frozen.weight, "is frozen"),
            (w, "the loss does not depend on it"),
        ]:
            with pytest.raises(TapeError) as caught:
                grads[tensor]
            assert why in str(caught.value)

    @pytest.mark.parametrize(
        "nothing",
        [
            lambda x: x.flatten(),
            lambda x: x.roll(0),
            lambda x: x.pad((0, 0)),
            lambda x: tt.einsum("i->i", x),
            lambda x: x**1,
        ],
    )
    def test_an_op_with_nothing_to_do_still_gives_a_new_tensor(self, data, nothing):
        x = data.trace()
        y = nothing(x)
        loss = (2 * y + 3 * x).sum()
        assert tt.grad(loss, y).tolist() == [2, 2]
        assert y not in loss.backward()

    def test_a_traced_leafs_gradient_is_computed_once_when_first_read(self, w, data, monkeypatch):
        calls, derive = [], backward.propagate
        monkeypatch.setattr(backward, "propagate", lambda *all: calls.append(1) or derive(*all))
        x = data.trace()
        grads = (x.sin() * w).sum().backward()
        assert grads.norm().item() > 0
        assert len(calls) == 2
        assert grads[x].tolist() == pytest.approx([2 * math.cos(5), 3 * math.cos(7)])
        assert len(calls) == 4
        assert grads[x].shape == (2,)
        assert len(calls) == 4


class TestGradients:
    def test_add_and_scale(self, w, data):
        x, other = data.trace(), nn.parameter(vector(1, 1))
        a, b = (w * x).sum().backward(), (w * other * x).sum().backward()
        for grads, factor in [(a + b, 2), (sum([a, b, a]), 3), (a * 4 - b, 3), (-(a + b) / 2, -1)]:
            assert grads[w].tolist() == [5 * factor, 7 * factor]
            assert grads[x].tolist() == [2 * factor, 3 * factor]
        assert (a + b)[other].tolist() == [10, 21]
        assert a[w].tolist() == [5, 7]

    def test_of_norm_and_clip_norm_cover_parameters_only(self):
        model, x = Scale(), vector(3, 4).trace()
        grads = model(x).sum().backward()
        assert {name: g.tolist() for name, g in grads.of(model).items()} == {"weight": [3, 4]}
        assert grads.norm().item() == 5
        clipped = grads.clip_norm(1.0)
        assert clipped[model.weight].tolist() == pytest.approx([0.6, 0.8])
        assert (clipped[x].tolist(), grads.norm().item()) == ([2, 3], 5)
        assert grads.clip_norm(10.0)[model.weight].tolist() == [3, 4]

    @pytest.mark.parametrize(("dtype", "size"), [(tt.f32, 1e30), (tt.f16, 6e4), (tt.f32, 0.0)])
    def test_clipping_extreme_gradients(self, dtype, size):
        w = nn.parameter(tt.zeros(4, dtype=dtype))
        clipped = (w.trace() * size).sum().backward().clip_norm(1e-3)
        assert clipped[w].tolist() == pytest.approx([5e-4 if size else 0] * 4, rel=1e-3)

    def test_a_loss_scale_need_not_fit_half_precision(self):
        w = nn.parameter(tt.zeros(1, dtype=tt.f16))
        assert ((w.trace() / 1024).sum().backward() * 2.0**20)[w].tolist() == [1024]

    def test_copies_keep_their_keys_and_pickling_is_refused(self, w):
        grads = w.trace().sum().backward()
        assert copy.deepcopy(grads)[w].tolist() == copy.copy(grads)[w].tolist() == [1, 1]
        with pytest.raises(TapeError, match=r"grads\.of\(model\)"):
            pickle.dumps(grads)


class TestGrad:
    def test_a_gradient_penalty_trains_the_parameter(self, w, data):
        x = data.trace()
        slope = tt.grad((w * x * x).sum(), x)
        assert (slope.tolist(), owns_tape(slope)) == ([20, 42], True)
        assert slope.square().sum().backward()[w].tolist() == [400, 1176]

    def test_derivatives_of_every_order_end_in_zero(self):
        x = tt.tensor(2.0).trace()
        found, y = [], x**3
        for _ in range(5):
            y = tt.grad(y, x)
            found.append(y.item())
        assert found == [12, 12, 6, 0, 0]

    def test_at_an_intermediate_and_with_the_history_kept(self, data):
        x = data.trace()
        hidden = 2 * x
        loss = hidden.square().sum()
        assert tt.grad(loss, hidden).tolist() == [20, 28]
        assert loss.backward()[x].tolist() == [40, 56]

    def test_refusals(self, data):
        x = data.trace()
        with pytest.raises(TapeError, match="needs an `x` with history"):
            tt.grad(x.sum(), data)
        with pytest.raises(TapeError, match="does not depend"):
            tt.grad(x.sum(), data.trace())
        with pytest.raises(TapeError, match="NoTape"):
            tt.grad(data.sum(), x)


class TestRecording:
    @pytest.mark.parametrize(
        "constant",
        [
            lambda: tt.ones(2),
            lambda: tt.zeros(2) + 1,
            lambda: tt.full(2, value=1.0),
            lambda: (tt.arange(2) >= 0).astype(tt.f32),
            lambda: tt.eye(2).sum(0),
            lambda: tt.ones_like(vector(0, 0)),
            lambda: nn.buffer(vector(1, 1)),
            lambda: Scale().freeze().weight ** 0,
        ],
    )
    def test_history_with_constants_is_recorded_without_a_tape(self, w, data, constant):
        derived = w.square() * constant()
        assert not owns_tape(derived)
        assert (derived * data.trace()).sum().backward()[w].tolist() == [20, 42]

    @pytest.mark.parametrize(
        "make",
        [
            lambda: vector(1, 1),
            lambda: tt.rand(2),
            lambda: tt.ones(2) * vector(1, 1),
            lambda: nn.parameter(tt.ones(2)).detach(),
        ],
    )
    def test_history_with_data_is_cut(self, w, make):
        with pytest.raises(TapeError):
            (w * make()).trace()

    def test_a_cut_names_the_parameter_and_both_cures_however_far_it_travels(self, data):
        model = Scale()
        dict(model.named_parameters())
        cut = (model(data).exp() + data).reshape(2, 1)[:, 0]
        x = data.trace()
        for use in (cut.trace, lambda: cut * x, lambda: x + cut, lambda: cut.tape_like(x)):
            with pytest.raises(TapeError, match=r"`weight`.*tape_like.*detach"):
                use()

    def test_both_cures_work(self, w, data):
        x = data.trace()
        assert ((w * data.tape_like(x)) * x).sum().backward()[w].tolist() == [25, 49]
        grads = ((w * data).detach() * x).sum().backward()
        assert (grads[x].tolist(), w in grads) == ([10, 21], False)

    def test_a_gradient_is_cut(self, w):
        grads = w.square().sum().trace().backward()
        for derived in (grads[w], grads.norm(), grads.of({"w": w})["w"]):
            with pytest.raises(TapeError, match="detach"):
                derived * w.trace()
        assert (grads[w].detach() * w.trace()).sum().backward()[w].tolist() == [4, 6]

    def test_integer_and_boolean_results_keep_the_marker_and_never_raise(self, w, data):
        cut, x = w * data, data.trace()
        assert owns_tape(cut > x)
        assert not owns_tape(cut.argmax())
        assert (x * cut.astype(tt.i64).astype(tt.f32)).sum().backward()[x].tolist() == [10, 21]

    def test_clone_is_an_op(self, data):
        x = data.trace()
        y = x.clone()
        assert y.id != x.id
        assert (y * x).sum().backward()[x].tolist() == [10, 14]

    def test_duplicate_and_split_tape_keep_id_and_history(self, data):
        x = data.trace()
        hidden = x * x
        bare, tape = hidden.split_tape()
        assert (bare.id, hidden.duplicate().id, bare.put_tape(tape).id) == (hidden.id,) * 3
        assert not owns_tape(bare)
        assert not owns_tape(bare.put_tape(NoTape()))
        grads = (bare.put_tape(tape) + hidden.duplicate() * 2).sum().backward()
        assert grads[x.duplicate()].tolist() == [30, 42]

    def test_assign_keeps_identity_and_records_nothing(self, w, data):
        x, identity = data.trace(), w.id
        w.assign(x * 2)
        grads = (w * w).trace().sum().backward()
        assert (w.id, grads[w].tolist(), x in grads) == (identity, [20, 28], False)


@pytest.mark.usefixtures("no_cycle_collector")
class TestMemory:
    @staticmethod
    def memory_of(x):
        return weakref.ref(x.data().base)

    def test_inference_keeps_no_activations(self, w, data):
        hidden = w * data
        memory, result = self.memory_of(hidden), hidden.sin()
        del hidden
        assert (memory(), result.shape) == (None, (2,))

    @pytest.mark.parametrize("ending", ["drop", "backward", "grad"])
    def test_history_is_freed_at_once(self, w, data, ending):
        hidden = (w * data.trace()).exp()
        memory, loss = self.memory_of(hidden), hidden.sin().sum()
        del hidden
        assert memory() is not None
        if ending == "backward":
            grads = loss.backward()
            assert w in grads
        else:
            loss = tt.grad(loss, w) if ending == "grad" else loss
            del loss
        assert memory() is None

    def test_gradients_let_go_of_what_a_traced_leaf_needed(self, data):
        x = data.trace()
        hidden = x.exp()
        memory, grads = self.memory_of(hidden), hidden.sin().sum().backward()
        del hidden
        assert memory() is not None
        assert x in grads
        assert memory() is None

    @pytest.mark.parametrize("is_parameter", [True, False])
    def test_a_chain_of_100_000_ops(self, is_parameter):
        x = (nn.parameter(tt.zeros()) if is_parameter else tt.zeros()).trace()
        y = x.exp()
        first = self.memory_of(y)
        for _ in range(100_000):
            y = -y
        assert y.backward(keep=True)[x].item() == 1
        assert first() is not None
        del y
        assert first() is None


@pytest.mark.parametrize("leaf", [tt.Tensor.trace, nn.parameter])
def test_slices_add_up_without_touching_a_gradient_that_is_shared(leaf):
    x, y = leaf(tt.zeros(2, 3)), leaf(tt.zeros(2, 3))
    rows = x[0] * 2 + x[1] * 3 + x[0, ::-1] * tt.arange(3, dtype=tt.f32) + x[1, 2]
    loss = rows.sum() + (x + y).square().sum() + ((x + y) * tt.ones(2, 3)).sum()
    grads = loss.trace().backward()
    assert grads[x].tolist() == [[5, 4, 3], [4, 4, 7]]
    assert grads[y].tolist() == [[1, 1, 1], [1, 1, 1]]


def test_a_loop_over_slices_makes_one_whole_gradient(monkeypatch):
    made, forward = [], Unslice.forward
    monkeypatch.setattr(Unslice, "forward", lambda *args: made.append(1) or forward(*args))
    x = tt.zeros(2, 100).trace()
    assert tt.stack([x[:, t] * t for t in range(100)]).sum().backward()[x][1].tolist() == [
        *range(100)
    ]
    assert len(made) == 1

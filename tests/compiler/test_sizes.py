"""Once a size has varied, one plan serves all others, and gives what eager code gives."""

import collections
import copy
import functools
import math
import threading
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pytest
from support.closeness import assert_close
from support.compiler import no_compiler, nothing_built, with_gradients

import typedtensor as tt
from typedtensor import Tensor2D, nn, optim
from typedtensor._compiler.workspace import Workspace

B = TypeVar("B", bound=int)
D = TypeVar("D", bound=int)
LENGTHS = [5, 7, 3, 4, 8, 16, 33, 64, 6, 300]


def check(function, calls, recordings=2):
    compiled = tt.compile(function)
    for args in calls:
        found, expected = compiled(*args), function(*args)
        for pair in zip(
            *(x if isinstance(x, list) else [x] for x in (found, expected)), strict=True
        ):
            assert_close(*pair, label=str([getattr(x, "shape", x) for x in args]))
    assert compiled._recordings == recordings
    return compiled


def sequence_ops(x):
    """Of `[4, T, 8]`."""
    batch, length, width = x.shape
    heads = x.reshape(batch, length, 2, width // 2).swapaxes(1, 2)
    scores = (heads @ heads.mT).masked_fill(tt.ones(length, length).triu(1) > 0, -math.inf)
    mixed = (scores.softmax(-1) @ heads).swapaxes(1, 2).reshape(batch, length, -1)
    return [
        mixed + tt.arange(length, dtype=tt.f32)[:, None] / length,
        nn.attention(heads, heads, heads, causal=True),
        tt.concat([x, x[:, :1], x.flip(1)], axis=1).cumsum(1)[:, 1:],
        x.pad((2, 1), axis=1, mode="replicate").std(1) * length**-0.5,
        x[:, -1] + x.max(1) + x.roll(1, 1)[:, length // 2],
        tt.eye(length) * tt.linspace(-1, 1, length) * x[0, :, 0],
        x.sort(1).values[:, [0, -1]],
    ]


def test_lengths():
    compiled = check(with_gradients(sequence_ops), [[tt.randn(4, n, 8)] for n in LENGTHS])
    text = compiled.explain(timed=True)
    assert "native kernels" in text and "for any n0 = args[0].shape[1]" in text


def test_lengths_without_a_compiler():
    with no_compiler():
        check(with_gradients(sequence_ops), [[tt.randn(4, n, 8)] for n in LENGTHS[:5]])


def trained_alike(model, batches, recordings=2):
    def step_of(model):
        opt = optim.SGD(model, lr=0.01, momentum=0.9)

        def step(x, y):
            loss = nn.cross_entropy(model(x.trace()), y)
            opt.step(loss.backward())
            return loss.detach()

        return step

    twin = copy.deepcopy(model)
    compiled, eager = tt.compile(step_of(model)), step_of(twin)
    for at, batch in enumerate(batches):
        tt.seed(at)
        found = compiled(*batch)
        tt.seed(at)
        assert_close(found, eager(*batch), label=str(batch[0].shape))
    for name, expected in twin.state_dict().items():
        assert_close(model.state_dict()[name], expected, label=name)
    assert compiled._recordings == recordings


def test_batches_and_images_of_any_size():
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.Tanh(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(4, 6, 1, 2), nn.Upsample(scale_factor=2), nn.AvgPool2d(3, 2, 1)),
        *(nn.AdaptiveAvgPool2d((1, 3)), nn.Flatten(), nn.Dropout(0.2), nn.Linear(18, 3)),
    ).to(tt.f64)
    sizes = [(3, 20, 24), (4, 22, 19), (2, 17, 32), (6, 33, 18), (3, 24, 24), (18, 27, 21)]
    batches = [(tt.randn(n, 2, h, w, dtype=tt.f64), tt.randint(n, high=3)) for n, h, w in sizes]
    trained_alike(model, batches)


class Tagger(nn.Module):
    def __init__(self):
        self.words, self.memory = nn.Embedding(9, 8), nn.LSTM(8, 4, bidirectional=True)
        self.layer, self.head = nn.TransformerEncoderLayer(8, 2, 16), nn.Linear(8, 3)

    def forward(self, ids):
        return self.head(self.layer(self.memory(self.words(ids))[0], key_mask=ids >= 0))


def test_recurrent_and_transformer_layers():
    sizes = [(3, 5), (5, 7), (2, 2), (8, 4), (4, 8), (16, 16)]
    batches = [(tt.randint(*size, high=9), tt.randint(*size, high=3)) for size in sizes]
    trained_alike(Tagger().to(tt.f64), batches)


def test_a_skip_connection_that_is_padded_to_fit():
    weight = tt.randn(2, 2, 2, 2)

    def down_and_up(x):
        up = nn.conv_transpose2d(nn.max_pool2d(x, 2), weight, stride=2)
        rows, columns = x.shape[2] - up.shape[2], x.shape[3] - up.shape[3]
        margins = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
        return tt.concat([x, up.pad(margins)], axis=1)

    sizes = [(6, 6), (8, 10), (7, 8), (8, 9), (11, 5)]
    check(with_gradients(down_and_up), [[tt.randn(1, 2, *size)] for size in sizes])


def test_windows_of_an_image():
    def in_windows(x):
        height, width = x.shape
        windows = x.reshape(height // 2, 2, width // 3, 3).swapaxes(1, 2).reshape(-1, 6)
        mixed = windows.softmax(-1).reshape(height // 2, width // 3, 2, 3)
        patches = tt.rearrange(x, "(h p) (w q) -> (h w) (p q)", p=2, q=3)
        return [mixed.swapaxes(1, 2).reshape(height, width), patches / x.numel() ** 0.5]

    sizes = [(4, 6), (6, 9), (8, 6), (12, 12), (4, 30)]
    compiled = check(with_gradients(in_windows), [[tt.randn(*size)] for size in sizes])
    with pytest.raises(tt.ShapeError, match="reshape"):
        compiled(tt.randn(5, 6))


def test_a_tuple_of_sizes():
    def resized(x, size):
        return nn.interpolate(x, size=size, mode="bilinear")

    with no_compiler():
        check(resized, [(tt.randn(1, 1, 4, 4), (n, 2 * n)) for n in (3, 5, 4, 9)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, z: nn.conv2d(x, x[:, :, :a, :2], stride=a, padding=z),
        lambda x, a, z: nn.conv_transpose2d(x, x[:, :, :3, :3], stride=3, output_padding=z),
        lambda x, a, z: [nn.max_pool2d(x, 4, a, z), nn.avg_pool2d(x, a, 2), x.unfold(2, a, 2)],
        lambda x, a, z: [x.pad((z - 1, a)), x.roll(z - 1, 2), x.tril(z - 1), x[..., z::a]],
    ],
)
def test_settings_that_change(function):
    def both_ways(x, a, z):
        return with_gradients(lambda x: function(x, a, z))(x)

    compiled, x = tt.compile(both_ways), tt.randn(2, 2, 9, 10)
    for settings in [(1, 0), (3, 2), (2, 1), (2, 0)]:
        for pair in zip(compiled(x, *settings), both_ways(x, *settings), strict=True):
            assert_close(*pair, label=str(settings))


def test_a_size_left_to_reshape_beside_another_input_s_batch():
    def attend(x, memory):
        keys = memory.reshape(x.shape[0], -1, 4)
        return (x @ keys.mT).softmax() @ keys

    sizes = [(2, 2, 3), (3, 3, 5), (4, 4, 9), (7, 7, 2), (5, 5, 6)]
    calls = [(tt.randn(a, 2, 4), tt.randn(b, length, 4)) for a, b, length in sizes]
    compiled = check(attend, calls)
    unlike = tt.randn(2, 2, 4), tt.randn(4, 3, 4)
    assert_close(compiled(*unlike), attend(*unlike))


def test_nodes_and_edges():
    def passing(x, sources, targets):
        index = targets[:, None].broadcast_to(targets.shape[0], x.shape[1])
        degree = tt.zeros(x.shape[0]).scatter_add(targets, tt.ones(*targets.shape))
        return tt.zeros_like(x).scatter_add(index, x[sources].tanh(), 0) / (degree[:, None] + 1)

    graphs = [
        (tt.randn(nodes, 4), tt.randint(edges, high=nodes), tt.randint(edges, high=nodes))
        for nodes, edges in [(5, 9), (6, 11), (4, 4), (30, 2), (2, 50)]
    ]
    compiled = check(with_gradients(passing), graphs)
    with pytest.raises(IndexError, match="index 7 is out of range for size 7"):
        compiled(tt.randn(7, 4), tt.tensor([0, 7]), tt.tensor([0, 1]))


@dataclass
class Cache:
    keys: tt.Tensor
    length: int = 0


def test_a_cache_that_grows():
    table = tt.randn(40, 4)

    def attend(x, cache):
        cache.keys = tt.concat([cache.keys, x + table[cache.length]], axis=1)
        cache.length = cache.keys.shape[1]
        return nn.attention(x, cache.keys, cache.keys, causal=True)

    compiled, ours, theirs = tt.compile(attend), Cache(tt.randn(2, 3, 4)), Cache(None)
    theirs.keys = ours.keys
    for _ in range(30):
        x = tt.randn(2, 1, 4)
        assert_close(compiled(x, ours), attend(x, theirs))
    assert_close(ours.keys, theirs.keys)
    assert type(ours.length) is int and ours.length == 33 and compiled._recordings == 2


def test_an_integer_argument():
    def at(x, position):
        window = x[position : position + 2] + tt.arange(position, position + 2, dtype=tt.f32)
        moved = x.with_slice(window, start=position) * position
        return [moved, x[position], tt.tensor([position, 3])]

    x = tt.randn(12)
    compiled = check(at, [(x, position) for position in [3, 4, *range(11)]])
    with pytest.raises(tt.ShapeError, match=r"cannot add \[0\] with \[2\]"):
        compiled(x, 12)


def test_a_branch_on_a_size_is_a_guard():
    def branching(x):
        length = x.shape[0]
        x = x[-6:] if length > 6 else x * 2
        return x + (1 if length % 2 else 0)

    check(branching, [[tt.randn(n)] for n in [3, 5, 3, 7, 9, 8, 10, 4, 2, 6, 21]], recordings=5)


@pytest.mark.parametrize(
    "scale",
    [
        lambda x: {3: 10.0, 5: 20.0}.get(x.shape[0], 1.0),
        lambda x: len(f"{x.shape[0]}"),
        lambda x: sum(range(x.shape[0])),
        lambda x: float(np.sqrt(x.numel())),
        lambda x: 2.0 if type(x.shape[0]) is int else 3.0,
        lambda x: x.shape[0] in {4, 5},
        lambda x: len(list(x)),
    ],
)
def test_python_that_needs_the_number_gets_each_call_s(scale):
    with no_compiler():
        compiled = tt.compile(lambda x: x * float(scale(x)))
        for size in [2, 4, 3, 5, 12]:
            assert_close(compiled(x := tt.randn(size)), x * float(scale(x)))


class Rows:
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return self.x.shape[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.reshape(len(x), -1) + tt.zeros(len(x), 1))[tt.arange(len(x))] / len(x),
        lambda x: x[: len(Rows(x)) - 1] * len([x, x]) * len(x[0]),
        lambda x: x[: math.ceil(x.shape[0] / 2)].sum(0) + x[: round(len(x) * 0.7)].sum(0),
        lambda x: x[: divmod(x.shape[0], 2)[0]] / math.sqrt(len(x)),
        lambda x: tt.full(*x.shape, value=len(x)),
        lambda x: tt.linalg.matrix_exp(x @ x.T / 100),
    ],
)
def test_len_and_rounding_serve_any_size(function):
    with no_compiler():
        check(function, [[tt.randn(n, 4)] for n in (5, 6, 7, 9, 30)])
    assert "len" not in globals()


def test_len_of_a_container_is_still_guarded():
    names = collections.UserList(["a"])
    with no_compiler():
        compiled = check(lambda x: x * len(names), [[tt.ones(n)] for n in (2, 3, 4)])
        names.append("b")
        assert compiled(tt.ones(5)).tolist() == [2] * 5


def test_a_plain_number_records_again_and_builds_nothing():
    def masked_mean(x):
        kept = int(x.shape[0] * 0.75)
        total = (x[tt.arange(kept)] * x[:kept]).sum(0) / float(x.shape[0])
        for step in range(x.shape[0]):
            total = (total @ x[step]).tanh()
        return total

    compiled = check(masked_mean, [[tt.randn(n, 4, 4)] for n in (3, 7)])
    with nothing_built():
        for size in [8, 9, 12]:
            assert_close(compiled(x := tt.randn(size, 4, 4)), masked_mean(x))


def test_sizes_0_and_1_get_plans_of_their_own():
    def centred(x, y):
        return [x - x.sum(0), x + y]

    sizes = [(3, 3), (4, 4), (1, 1), (0, 0), (5, 1), (1, 6), (9, 9), (7, 1), (1, 2)]
    compiled = check(centred, [(tt.randn(a, 2), tt.randn(b, 2)) for a, b in sizes], recordings=6)
    with pytest.raises(tt.ShapeError, match=r"cannot add \[3, 2\] with \[4, 2\]: 3 is not 4"):
        compiled(tt.randn(3, 2), tt.randn(4, 2))


def test_checked_annotations_hold_at_each_size():
    @tt.checked
    def dot(a: Tensor2D[B, D], b: Tensor2D[B, D], rows: B) -> Tensor2D[B, D]:
        return a * b

    calls = [(tt.randn(n, 3), tt.randn(n, 3), n) for n in LENGTHS]
    compiled = check(dot, calls)
    with pytest.raises(tt.ShapeError, match="B is 4"):
        compiled(tt.randn(4, 3), tt.randn(1, 3), 4)
    with pytest.raises(tt.ShapeError, match="B is 4"):
        compiled(tt.randn(4, 3), tt.randn(4, 3), 5)


def test_draws_of_any_size_are_those_of_eager_code():
    def noisy(x):
        return (x + tt.randn_like(x) + tt.rand(x.shape[0], 1))[tt.randperm(x.shape[0])]

    compiled = tt.compile(noisy)
    for size in LENGTHS:
        x = tt.randn(size, 3)
        tt.seed(size)
        found = compiled(x)
        tt.seed(size)
        assert_close(found, noisy(x))
    assert compiled._recordings == 2


def test_a_fixed_size_keeps_its_own_plan():
    compiled = check(lambda x: x.exp().sum(1), [[tt.randn(n, 40)] for n in (8, 9, 10)])
    assert "sum [n0, 40] exp" in compiled.explain()
    compiled(tt.randn(8, 40))
    assert "sum [8, 40] exp" in compiled.explain()


def test_closures_with_other_sizes_under_one_name_stay_fixed():
    def stage(table, step):
        return lambda x: x[::step] @ table

    stages = [stage(tt.randn(4, 6), 1), stage(tt.randn(6, 3), 2)]
    with no_compiler():
        compiled = check(lambda x: stages[1](stages[0](x)), [[tt.randn(8, 4)]], recordings=1)
    assert "for any" not in compiled.explain()


def test_plans_share_their_temporaries(monkeypatch):
    blocks, take = [], Workspace.take
    monkeypatch.setattr(Workspace, "take", lambda *args: blocks.append(take(*args)) or blocks[-1])
    w, compiled = tt.randn(16, 16), tt.compile(lambda x, flag: (x @ w).tanh() @ w)
    for size, flag in [(500, True), (500, False), (20, True), (300, False)]:
        compiled(tt.randn(size, 16), flag)
    assert compiled._recordings == 4 and len(set(map(id, blocks))) == 1


def test_another_thread_sees_plain_sizes_while_a_function_is_recorded():
    seen, x = [], tt.ones(4)

    def look():
        seen.append((x.shape, (x + 1).shape))

    @functools.lru_cache(maxsize=0)  # A recording lets it do what a plan could not repeat.
    def meanwhile():
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()

    def function(y):
        meanwhile()
        return y * 2

    compiled = tt.compile(function)
    compiled(tt.ones(3))
    compiled(x)
    assert all(type(size) is int for pair in seen for shape in pair for size in shape) and seen

"""Which axes are dynamic, and that none is frozen."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypedDict
from typing import Literal as L

import pytest
from jaxtyping import Float
from support.exporting import Exported

import typedtensor as tt
from typedtensor import Add, NoTape, Tensor, Tensor1D, Tensor2D, Tensor3D, Tensor4D, nn
from typedtensor.sizes import B, C, D, H, Lead, N, P, T, W


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


def branch(x: Tensor2D[B, T]):
    if x.shape[1] > 1000:  # here
        return x * 2
    return x


def one_step(x: Tensor2D[B, T]):
    return x if x.shape[1] == 1 else x.cumsum(1) / 2  # here


def no_past(x: Tensor2D[B, T]):
    return x + 1 if x.shape[1] else x  # here


def one_size(x: Tensor2D[B, T]):
    return x * 2 if x.shape[1] == 777 else x  # here


def multiple(x: Tensor2D[B, T]):
    return x if x.shape[1] % 500 else -x  # here


def equal_sizes(x: Tensor2D[B, T]):
    return x.T if x.shape[0] == x.shape[1] else x  # here


def both(x: Tensor2D[B, T]):
    return -x if x.shape[0] > 40 and x.shape[1] > 90 else x  # here


def smaller(x: Tensor2D[B, T]):
    return x * min(x.shape[1], 8)  # here


def reads_a_value(x: Tensor2D[B, T]):
    return x * x.sum().item() if x.shape[1] > 50 else x  # here


def length(x: Tensor2D[B, T]):
    return x.reshape(int(x.shape[0]), -1)  # here


def rows(x: Tensor2D[B, T]):
    return tt.stack([x[at] for at in range(len(x))])  # here


def many(x: Tensor2D[B, T]):
    return x / len(x) if len(x) != 17 else x  # here


def root(x: Tensor2D[B, T]):
    return x / math.sqrt(x.shape[1])  # here


def loop(x: Tensor2D[B, T]):
    return sum(x[:, at] for at in range(x.shape[1]))  # here


def rounded(x: Tensor2D[B, T]):
    return x[:, : int(x.shape[1] * 0.5)]  # here


def looked_up(x: Tensor2D[B, T]):
    return x * {64: 2.0}.get(x.shape[1], 1.0)  # here


def listed(x: Tensor2D[B, T]):
    return x * tt.tensor([1.0] * x.shape[1])  # here


FROZEN = [branch, one_step, no_past, one_size, multiple, equal_sizes, both, smaller, reads_a_value]
FROZEN += [many]


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 5)], ids=str)
@pytest.mark.parametrize(
    "function", [*FROZEN, length, rows, root, loop, rounded, looked_up, listed]
)
def test_a_graph_for_only_some_sizes_is_refused_with_the_line(function, shape, tmp_path):
    says = "depends on" if function in FROZEN else "makes a plain number of"
    with pytest.raises(tt.GraphError, match=f"{says} the dynamic size [BT]") as error:
        tt.export_onnx(tmp_path / "model.onnx", function, tt.randn(*shape))
    assert f"test_sizes.py, line {line_of(function, '# here')})" in str(error.value)
    assert not list(tmp_path.iterdir())


TABLE = tt.arange(40, dtype=tt.f32)


def arithmetic(x: Tensor2D[B, T]):
    b, t = x.shape
    scaled = x * t**-0.5 + (b - t) // 2 + (b - t) % 3 - t / b + 1 / (2.0 * t) + t**3
    return scaled / x.numel(), tt.arange(t) + b, tt.linspace(2, 3, t), tt.ones(b, 2 * t).tril()


def logging(x: Tensor2D[B, T]):
    if x.shape[1] == 1 or x.shape[0] > 4:
        print("unusual:", x.shape)
    return x.softmax(-1)


def windows(x: Tensor2D[B, T]):
    return x[:, -4:], x[:, :3].mean(1), x[:, 2:] - x[:, :-2], x[::-1, 1::2], x[:, -1], x.roll(3, 1)


def table(x: Tensor2D[B, T]):
    return x + TABLE[: x.shape[1]]


def flat(x: Tensor2D[B, T]):
    return x.reshape(-1), x.reshape(len(x), -1, len([1])), x.T @ x, tt.eye(len(x.T))


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 5)], ids=str)
@pytest.mark.parametrize("function", [arithmetic, logging, windows, table, flat])
def test_the_examples_sizes_leave_no_trace(function, shape, tmp_path):
    model = Exported(tmp_path, function, tt.randn(*shape))
    assert model.inputs == {"x": ["B", "T"]} and "len" not in globals()
    for other in (1, 1), (1, 2), (4, 4), (7, 1), (2, 13):
        model.agrees(tt.randn(*other))


def test_sizes_that_the_function_refuses_fail_in_the_runtime_too(tmp_path):
    def function(x: Tensor2D[B, T]):
        assert x.shape[1] >= 3 and x.shape[1] % 2 == 0
        return x.chunk(2, 1)[1]

    model = Exported(tmp_path, function, tt.randn(2, 4))
    model.agrees(tt.randn(1, 10))
    with pytest.raises(Exception, match="the model needs T >= 3"):
        model(tt.randn(2, 2))
    with pytest.raises(Exception, match=r"the model needs .*T//2"):
        model(tt.randn(2, 5))


def test_weights_fix_an_axis_even_at_size_one(tmp_path):
    conv, head = nn.Conv2d(1, 2, 3), nn.Linear(2, 3)

    def function(x: Tensor4D[B, C, H, W]):
        return head(conv(x).mean((2, 3))) / math.sqrt(x.shape[1])

    model = Exported(tmp_path, function, tt.randn(1, 1, 3, 3))
    assert model.inputs == {"x": ["B", 1, "H", "W"]}
    model.agrees(tt.randn(2, 1, 5, 4))


def test_a_reshape_to_rows_of_features_leaves_the_batch_dynamic(tmp_path):
    conv, head = nn.Conv2d(1, 2, 3), nn.Linear(8, 3)

    def function(x: Tensor4D[B, C, H, W]):
        return head(nn.max_pool2d(conv(x), 2).reshape(-1, 8))

    Exported(tmp_path, function, tt.randn(2, 1, 6, 6)).agrees(tt.randn(5, 1, 6, 6))


def test_a_batch_size_in_the_code_is_refused(tmp_path):
    def function(x: Tensor2D[B, L[6]]):
        return x.reshape(4, 2, 3)

    with pytest.raises(tt.GraphError, match=f"only B = 4 .*line {line_of(function, 'return')}"):
        Exported(tmp_path, function, tt.randn(4, 6))


def test_an_input_without_annotation_follows_the_axes_that_it_must_match(tmp_path):
    def function(x: Tensor3D[B, T, L[4]], mask, gain):
        return x * mask[..., None] * gain

    model = Exported(tmp_path, function, tt.randn(2, 3, 4), tt.randn(2, 3), tt.randn(4))
    assert model.inputs == {"x": ["B", "T", 4], "mask": ["B", "T"], "gain": [4]}
    model.agrees(tt.randn(5, 2, 4), tt.randn(5, 2), tt.randn(4))


def test_nothing_is_dynamic_without_annotations(tmp_path):
    assert Exported(tmp_path, lambda x: x * len(x), tt.randn(2, 3)).inputs == {"x": [2, 3]}


def test_the_librarys_layers_take_any_sizes(tmp_path):
    assert Exported(tmp_path, nn.Linear(3, 2), tt.randn(1, 3)).inputs == {"x": ["A", 3]}
    layers = nn.Sequential(nn.Flatten(), nn.Linear(6, 2))
    Exported(tmp_path, layers, tt.randn(1, 2, 3)).agrees(tt.randn(4, 2, 3))


def test_each_spelling_of_an_axis(tmp_path):
    def function(
        a: Tensor[tuple[*Lead, D]],
        b: "Tensor2D[B, L[2]] | None",
        c: Float[Tensor, "*rows width 2"],  # noqa: F722
        d: Tensor2D[int, Add[P, T]],
        e: 'Tensor2D["tokens", tt.Batch]',  # noqa: F821
        *rest: Tensor1D[N],
        scale: "Missing" = 2.0,  # noqa: F821
    ) -> "Missing":  # noqa: F821
        return [x * scale for x in (a, b, c, d, e, *rest)]

    def examples(n):
        shapes = (n, 2, n), (n, 2), (n, n, 2), (n, n), (n, n), (n,)
        return [tt.randn(*shape) for shape in shapes]

    model = Exported(tmp_path, function, *examples(2), scale=3.0)
    assert model.inputs == {
        "a": ["Lead_0", "Lead_1", "D"],
        "b": ["B", 2],
        "c": ["rows", "width", 2],
        "d": ["d_0", "P + T"],
        "e": ["tokens", "Batch"],
        "rest.0": ["N"],
    }
    model.agrees(*examples(3), scale=3.0)


@dataclass(frozen=True)
class Cache(Generic[N, D]):
    keys: Tensor2D[N, D]
    steps: int = 0


class Pair(NamedTuple):
    first: Tensor1D[B]
    second: "Tensor2D[B, T]"


class Batch(TypedDict):
    ids: Tensor1D[B, NoTape, Any]


def test_containers(tmp_path):
    def function(
        caches: Sequence[Cache[P, L[2]]],
        pair: Pair,
        batch: Batch,
        named: dict[str, tuple[Tensor1D[T], Tensor1D[B]]],
    ):
        keys = tt.concat([caches[0].keys, tt.ones(pair.second.shape[1], 2)])
        return {"cache": Cache(keys, None), "pair": Pair(batch["ids"], named["a"][0]), "no": None}

    def examples(b, t, p):
        pair, named = Pair(tt.randn(b), tt.randn(b, t)), {"a": (tt.randn(t), tt.randn(b))}
        return [Cache(tt.randn(p, 2))], pair, {"ids": tt.randn(b)}, named

    model = Exported(tmp_path, function, *examples(2, 2, 0))
    assert model.inputs == {
        "caches.0.keys": ["P", 2],
        "pair.first": ["B"],
        "pair.second": ["B", "T"],
        "batch.ids": ["B"],
        "named.a.0": ["T"],
        "named.a.1": ["B"],
    }
    assert model.outputs == {
        "cache.keys": ["P + T", 2],
        "output.pair.first": ["B"],
        "output.pair.second": ["T"],
    }
    model.agrees(*examples(3, 4, 5))


def test_an_integer_with_a_size_variable_is_an_input(tmp_path):
    def function(x: Tensor1D[T], start: P):
        return x + TABLE[start : start + x.shape[0]], start + x.shape[0]

    model = Exported(tmp_path, function, tt.randn(3), 0)
    assert model.inputs == {"x": ["T"], "start": []}
    y, end = model(tt.zeros(2), tt.tensor(7))
    assert (y.tolist(), end.item()) == ([7, 8], 9)


def test_examples_must_fit_their_annotations(tmp_path):
    def function(x: Tensor2D[B, L[3]], y: Tensor1D[B]):
        return x.sum() + y.sum()

    with pytest.raises(tt.ShapeError, match="B is 2 at axis 0 of `x`, but 4 at axis 0 of `y`"):
        Exported(tmp_path, function, tt.randn(2, 3), tt.randn(4))
    with pytest.raises(tt.ShapeError, match=r"`x` has shape \[2, 4\], which does not fit"):
        Exported(tmp_path, function, tt.randn(2, 4), tt.randn(2))


def test_an_annotation_that_cannot_be_read_is_no_reason_to_freeze(tmp_path):
    def function(x: "Images"):  # noqa: F821
        return x

    with pytest.raises(tt.ConfigError, match="cannot read the annotation of `x`"):
        Exported(tmp_path, function, tt.randn(2, 3))

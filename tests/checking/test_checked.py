import asyncio
import inspect
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any, NewType, ParamSpec, Self, Tuple, TypeVar  # noqa: UP035
from typing import Literal as L

import numpy as np
import pytest
from support.checking import DT, B, D, H, Lead, N, Seq, Tp
from typing_extensions import TypeAliasType

import typedtensor as tt
from typedtensor import Add, Mul, NoTape, Tensor, Tensor0D, Tensor1D, Tensor2D, nn


@tt.checked
def add(a: Tensor1D[N, Tp, DT], b: Tensor1D[N, Tp, DT]) -> Tensor1D[N, Tp, DT]:
    """The sum."""
    return a + b


def message(error, function, *args, **kwargs):
    with pytest.raises(error) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def test_variables_bind_across_arguments():
    x = tt.ones(3)
    assert add(x, b=x).tolist() == [2, 2, 2]
    assert add(tt.ones(1), tt.ones(1)).shape == (1,)
    assert message(tt.ShapeError, add, x, b=tt.ones(1)) == (
        "add: argument `b` needs shape [N] but gets [1]: N is 3 in argument `a`"
    )
    assert message(tt.TapeError, add, x.trace(), x) == (
        "add: argument `b` needs OwnsTape, which Tp is in argument `a`, but gets NoTape; "
        "`.trace()` the input"
    )
    assert message(tt.DTypeError, add, x, x.astype(tt.f64)).startswith(
        "add: argument `b` needs f32, which DT is in argument `a`, but gets f64"
    )
    assert "gets ndarray; convert it" in message(tt.DTypeError, add, x, np.ones(3))


def test_the_function_keeps_its_face():
    assert (add.__name__, add.__doc__) == ("add", "The sum.")
    assert list(inspect.signature(add).parameters) == ["a", "b"]
    assert "missing 1 required" in message(TypeError, add, tt.ones(1))
    assert "needs a function or a class" in message(tt.ConfigError, tt.checked, 3)


def test_the_result_is_checked():
    @tt.checked
    def grow(x: Tensor1D[N], by: int) -> Tensor1D[Add[N, L[1]]]:
        return tt.zeros(len(x) + by)

    assert grow(tt.ones(2), 1).shape == (3,)
    assert message(tt.ShapeError, grow, tt.ones(2), 2) == (
        "grow: the result needs shape [N + 1] but gets [4]: "
        "N + 1 is 3, since N is 2 in argument `x`"
    )

    @tt.checked
    def loss(x: Tensor1D[N, Tp]) -> Tensor0D:
        return x.sum()

    assert "needs NoTape but gets OwnsTape" in message(tt.TapeError, loss, tt.ones(2).trace())


def test_arithmetic_waits_for_its_variables_and_solves_for_them():
    @tt.checked
    def split(x: Tensor1D[Mul[H, D]], heads: H, width: int) -> Tensor2D[H, D]:
        return tt.zeros(heads, width)

    assert split(tt.ones(6), 2, 3).shape == (2, 3)
    assert "D is 3 in argument `x`" in message(tt.ShapeError, split, tt.ones(6), 2, 4)
    assert "which no size D gives, since H is 4" in message(tt.ShapeError, split, tt.ones(6), 4, 1)


def test_plain_arguments_and_their_defaults_bind():
    @tt.checked
    def make(rows: int, n: N = 2, *, dtype: type[DT] = tt.f32) -> Tensor1D[N, NoTape, DT]:
        return tt.zeros(rows)

    assert make(2).shape == (2,)
    assert make(3, np.int64(3)).shape == (3,)
    assert "N is 2 in the default of argument `n`" in message(tt.ShapeError, make, 3)
    assert "needs f64" in message(tt.DTypeError, make, 2, dtype=tt.f64)
    assert "needs int but gets 2.5" in message(tt.DTypeError, make, 2, 2.5)


def test_leading_axes_bind():
    @tt.checked
    def project(x: Tensor[tuple[*Lead, D]], *lead: *Lead) -> Tensor[tuple[*Lead]]:
        return x.sum(-1 if x.shape[-1] > 1 else 0)

    assert project(tt.ones(2, 3, 4), 2, 3).shape == (2, 3)
    assert "*Lead is [2, 3] in argument `x`" in message(tt.ShapeError, project, tt.ones(2, 3, 4), 2)
    assert "the result" in message(tt.ShapeError, project, tt.ones(2, 3, 1), 2, 3)


def test_a_named_axis_binds_but_may_differ_among_items():
    UserId = NewType("UserId", int)

    @tt.checked
    def f(a: Tensor1D[Seq], n: Seq, rest: list[Tensor2D[Seq, D]], i: UserId, j: UserId): ...

    f(tt.ones(2), 2, [tt.ones(4, 3), tt.ones(1, 3)], 1, 2)
    assert "Seq is 2" in message(tt.ShapeError, f, tt.ones(2), 3, [], 1, 2)
    assert "D is 3" in message(
        tt.ShapeError, f, tt.ones(2), 2, [tt.ones(4, 3), tt.ones(4, 2)], 1, 2
    )


@pytest.mark.parametrize(
    ("hint", "pack"),
    [
        (list[Tensor1D[N]], list),
        (Sequence[Tensor1D[N]], tuple),
        (Iterable[Tensor1D[N]], list),
        (tuple[Tensor1D[N], ...], tuple),
        (tuple[Tensor1D[N], *tuple[Tensor1D[N], ...], Tensor1D[N]], tuple),
        (dict[int, Tensor1D[N]], lambda xs: dict(enumerate(xs))),
        (Mapping[str, list[Tensor1D[N] | None]], lambda xs: {"a": [None, *xs]}),
        (Annotated[list[Tensor1D[N]], "note"] | None, list),
        (TypeAliasType("Rows", list[Tensor1D[B]], type_params=(B,))[N], list),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(value),
)
def test_every_item_is_checked(hint, pack):
    @tt.checked
    def f(first: Tensor1D[N], items: hint): ...

    good = [tt.ones(2)] * 30
    f(good[0], pack(good))
    for at in range(30):
        bad = pack([*good[:at], tt.ones(3), *good[at + 1 :]])
        assert "N is 2 in argument `first`" in message(tt.ShapeError, f, good[0], bad)
    assert "but gets 3" in message(tt.DTypeError, f, good[0], 3)


def test_fixed_tuples_and_starred_arguments():
    @tt.checked
    def f(pair: tuple[Tensor1D[N], int], *more: Tensor1D[N], **named: Tensor1D[N]): ...

    x, y = tt.ones(2), tt.ones(3)
    f((x, 1), x, x, w=x)
    assert "tuple of 2 but gets one of 1" in message(tt.DTypeError, f, (x,))
    assert "item 1 of argument `pair` needs int" in message(tt.DTypeError, f, (x, "1"))
    assert "item 1 of `*more`" in message(tt.ShapeError, f, (x, 1), x, y)
    assert "item 'w' of `**named`" in message(tt.ShapeError, f, (x, 1), w=y)


def test_a_failed_member_of_a_union_binds_nothing():
    @tt.checked
    def f(x: Tensor2D[N, L[1]] | Tensor2D[L[5], N] | float, y: Tensor1D[N]): ...

    f(tt.ones(5, 2), tt.ones(2))
    f(1, tt.ones(2))
    assert "do not fit either" in message(tt.ShapeError, f, tt.ones(4, 2), tt.ones(2))
    assert "but gets 'a'" in message(tt.DTypeError, f, "a", tt.ones(2))


P = ParamSpec("P")
T = TypeVar("T")


def test_other_annotations_are_checked_too():
    @tt.checked
    def f(
        rate: float = 0.0,
        mode: L["a", "b"] = "a",
        sizes: Sequence[int] = (),
        act: Callable[[Any], Any] = abs,
        layer: nn.Layer[L[2], L[2]] | None = None,
        array: np.typing.NDArray[np.float32] | None = None,
        anything: T = None,
    ) -> None: ...

    f(1, "b", [1], abs, nn.ReLU(), np.ones(1, np.float32), 3)
    for wrong in [{"rate": "1"}, {"mode": "c"}, {"sizes": [1] * 50 + [None]}, {"act": 3}]:
        assert f"argument `{next(iter(wrong))}`" in message(tt.DTypeError, f, **wrong)
    message(tt.DTypeError, f, layer=3)
    message(tt.DTypeError, f, array=[1.0])

    @tt.checked
    def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    assert call(round, 1.26, ndigits=1) == 1.3


def test_an_iterator_is_not_used_up():
    @tt.checked
    def total(items: Iterable[Tensor0D]) -> float:
        return sum(x.item() for x in items)

    assert total(tt.tensor(1.0) for _ in range(3)) == 3


def test_generators_and_coroutines():
    @tt.checked
    def rows(n: N) -> Iterator[Tensor1D[N]]:
        size = n
        while True:
            try:
                size = yield tt.ones(size)
            except KeyError:
                return "done"

    stream = rows(2)
    assert next(stream).shape == stream.send(2).shape == (2,)
    assert "a yielded value" in message(tt.ShapeError, stream.send, 3)
    stream = rows(2)
    next(stream)
    assert message(StopIteration, stream.throw, KeyError()) == "done"

    @tt.checked
    async def later(n: N, size: int) -> Tensor1D[N]:
        return tt.ones(size)

    assert asyncio.run(later(2, 2)).shape == (2,)
    message(tt.ShapeError, asyncio.run, later(2, 3))


def test_calls_in_threads_and_recursive_calls_have_their_own_variables():
    @tt.checked
    def shrink(x: Tensor1D[N]) -> Tensor1D[N]:
        if len(x) > 1:
            shrink(tt.ones(len(x) - 1))
        return x

    def work(size):
        message(tt.ShapeError, add, tt.ones(size), tt.ones(1))
        return len(shrink(tt.ones(size)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(2, 40))) == list(range(2, 40))


def test_the_switch_leaves_op_checks_on():
    assert tt.set_checks(False) is True
    try:
        assert add(tt.ones(3), tt.ones(1)).shape == (3,)
        assert "cannot add" in message(tt.ShapeError, add, tt.ones(3), tt.ones(2))
    finally:
        assert tt.set_checks(True) is False
    message(tt.ShapeError, add, tt.ones(3), tt.ones(1))


def test_the_environment_sets_the_switch_and_the_checkers_load_late():
    code = (
        "import sys, typedtensor as tt\n"
        "print(tt.set_checks(True), {'beartype', 'jaxtyping'} & set(sys.modules))"
    )
    environment = {**os.environ, "TYPEDTENSOR_CHECKS": "0"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == "False set()\n"


def test_lazy_tensors_are_checked_as_far_as_they_are_known():
    g = tt.graph()
    assert add(g.placeholder(-1), g.placeholder(3)).shape == (3,)
    message(tt.ShapeError, add, g.placeholder(3), g.placeholder(1))


@pytest.mark.parametrize("order", ["inside", "outside"])
def test_compile_composes_in_either_order(order):
    def both(function):
        if order == "inside":
            return tt.compile(tt.checked(function))
        return tt.checked(tt.compile(function))

    @both
    def scaled(a: Tensor1D[N], b: Tensor1D[N], by: float | None) -> Tensor1D[N]:
        return (a + b) * by

    class Owner:
        @both
        def double(self, x: Tensor1D[L[2]]) -> Tensor1D[L[2]]:
            return x * 2

    x = tt.ones(2)
    assert [scaled(x, x, by).tolist() for by in (1.0, 2.0)] == [[2, 2], [4, 4]]
    assert isinstance(scaled.explain(), str)
    assert "N is 2" in message(tt.ShapeError, scaled, x, tt.ones(1), 1.0)
    owner = Owner()
    assert owner.double(x).tolist() == [2, 2]
    assert isinstance(owner.double.explain(), str)
    message(tt.ShapeError, owner.double, tt.ones(3))


def test_a_remembered_verdict_covers_only_the_same_call():
    results = []

    @tt.checked
    def f(x: Tensor1D[N], n: N = 2, flag: bool = False, rate: float = 0.0) -> Tensor1D[N]:
        return results.pop() if results else x

    x = tt.ones(2)
    for _ in range(2):
        f(x, 2, True, 0.5), f(x, n=2), f(x)
    for arguments in [(x.trace(),), (x.astype(tt.f64),), (tt.ones(3),), (x, 3), (x, 2, 1, 0.5)]:
        message(tt.TypedTensorError, f, *arguments)
    message(tt.DTypeError, f, x, flag=2)
    for wrong in (tt.ones(3), x.trace(), x.astype(tt.f64), "x"):
        results.append(wrong)
        assert "the result" in message(tt.TypedTensorError, f, x)


def test_correct_code_with_awkward_annotations_passes():
    @tt.checked
    class Awkward:
        @contextmanager
        def scope(self, n: int) -> Iterator[int]:
            yield n

        def kinds(self, items: Tuple) -> tuple[type[Self], Iterator[Self]]:  # noqa: UP006
            return Awkward, iter([self])

        def __add__(self, other: object) -> Tensor0D:
            return NotImplemented

    with Awkward().scope(1) as n:
        assert Awkward().kinds((n, n))[0] is Awkward
    assert Awkward().__add__(1) is NotImplemented
    message(tt.DTypeError, Awkward().scope, "1")

"""Every annotation here is postponed."""

from __future__ import annotations

import copy
import pickle
import sys
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, Self, TypedDict, TypeVar
from typing import Literal as L

import pytest
from support.checking import DT, B, D, N, Tp

import typedtensor as tt
from typedtensor import Mul, NoTape, Tensor1D, Tensor2D, nn

if TYPE_CHECKING:
    from decimal import Decimal


@tt.checked
class Scale(nn.Module, Generic[D]):
    def __init__(self, width: D = 4) -> None:
        self.width = width

    def forward(self, x: Tensor2D[B, D, Tp]) -> Tensor2D[B, D, Tp]:
        return x * 2

    def twin(self) -> Scale[D]:
        return Scale(self.width)

    @property
    def row(self) -> Tensor1D[D]:
        return tt.ones(self.width)

    @cached_property
    def wrong(self) -> Tensor1D[D]:
        return tt.ones(self.width + 1)

    @staticmethod
    def pair(a: Tensor1D[N], b: Tensor1D[N]) -> None: ...

    @classmethod
    def like(cls, x: Tensor1D[N]) -> Self:
        return cls(len(x))


def test_the_constructor_binds_each_instances_dimensions():
    small, default = Scale(2), Scale()
    assert small(tt.ones(5, 2).trace()).shape == (5, 2)
    assert default(tt.ones(5, 4)).shape == (5, 4)
    assert small.twin().row.shape == (2,)
    assert small.state_dict() == {}
    for model in (small, copy.deepcopy(small), pickle.loads(pickle.dumps(small))):
        with pytest.raises(tt.ShapeError) as caught:
            model(tt.ones(5, 4))
        assert str(caught.value) == (
            "Scale.forward: argument `x` needs shape [B, D] but gets [5, 4]: D is 2 in this Scale"
        )


def test_every_kind_of_member_is_checked():
    assert Scale.like(tt.ones(3)).width == 3
    for fault in (
        lambda: Scale(2).wrong,
        lambda: Scale.pair(tt.ones(1), tt.ones(2)),
        lambda: Scale.like(tt.ones(1, 1)),
    ):
        with pytest.raises(tt.ShapeError):
            fault()


class Loose(Generic[D]):
    @tt.checked
    def take(self, x: Tensor1D[D]) -> None: ...


class Fixed(Loose[L[3]]): ...


@tt.checked
class Double(Loose[Mul[L[2], N]], Generic[N]):
    def __init__(self, half: N) -> None: ...


class Gain(nn.Module, Generic[D]):
    gain: Tensor1D[D]

    def __init__(self, size):
        self.gain = nn.parameter(tt.ones(size))

    @tt.checked
    def take(self, x: Tensor1D[D]) -> None: ...


class Head(nn.Module, Generic[D]):
    layer: nn.Linear[D, L[10]]

    def __init__(self, size):
        self.layer = nn.Linear(size, 10)

    @tt.checked
    def take(self, x: Tensor1D[D]) -> None: ...


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (Loose[L[3]], 3),
        (Fixed, 3),
        (lambda: Double(3), 6),
        (lambda: Gain(3), 3),
        (lambda: Gain(3).half(), 3),
        (lambda: Head(3), 3),
    ],
)
def test_dimensions_come_from_subscripts_bases_and_attributes(make, size):
    make().take(tt.ones(size))
    with pytest.raises(tt.ShapeError, match=f"D is {size} in"):
        make().take(tt.ones(size + 1))


def test_a_generic_argument_binds_its_variables():
    @tt.checked
    def run(first: nn.Linear[N, D], second: Scale[D], x: Tensor1D[N]) -> None: ...

    run(nn.Linear(2, 3), Scale(3), tt.ones(2))
    with pytest.raises(tt.ShapeError, match=r"needs Scale\[D\] but its D is 4, while D is 3 in"):
        run(nn.Linear(2, 3), Scale(4), tt.ones(2))
    with pytest.raises(tt.ShapeError, match="N is 2 in argument `first`"):
        run(nn.Linear(2, 3), Scale(3), tt.ones(3))


def test_annotated_attributes_are_checked_after_the_constructor():
    @tt.checked
    class Bias(nn.Module, Generic[D, DT]):
        bias: Tensor1D[D, NoTape, DT]

        def __init__(self, width: D, dtype: type[DT], made: int) -> None:
            self.bias = nn.parameter(tt.zeros(made))

    Bias(2, tt.f32, 2)
    with pytest.raises(tt.ShapeError, match=r"field `bias` needs shape \[D\] but gets \[3\]"):
        Bias(2, tt.f32, 3)
    with pytest.raises(tt.DTypeError, match="field `bias` needs f64"):
        Bias(2, tt.f64, 2)


@pytest.mark.parametrize("options", [{}, {"frozen": True, "slots": True}])
@pytest.mark.parametrize("checked_first", [False, True])
def test_dataclasses(options, checked_first):
    decorators = [dataclass(**options), tt.checked]
    inner, outer = decorators[::-1] if checked_first else decorators

    @outer
    @inner
    class Batch(Generic[B]):
        kind: ClassVar[str] = "batch"
        x: Tensor2D[B, L[2]]
        y: Tensor1D[B]
        extra: list[Tensor1D[B]] = field(default_factory=list)
        seed: InitVar[int] = 0

        def weigh(self, weights: Tensor1D[B]) -> None: ...

    batch = Batch(tt.ones(3, 2), tt.ones(3))
    batch.weigh(tt.ones(3))
    with pytest.raises(tt.ShapeError, match=r"Batch: field `y` .* B is 3 in"):
        Batch(tt.ones(3, 2), y=tt.ones(4))
    with pytest.raises(tt.ShapeError, match="item 0 of field `extra`"):
        replace(batch, extra=[tt.ones(1)], seed=1)
    with pytest.raises(tt.ShapeError, match="B is 3 in"):
        batch.weigh(tt.ones(4))


@dataclass
class Pair(Generic[B]):
    x: Tensor1D[B]
    y: Tensor1D[B]


class Named(NamedTuple, Generic[B]):
    x: Tensor1D[B]
    y: Tensor1D[B]


class Keyed(TypedDict, Generic[B]):
    x: Tensor1D[B]
    y: Tensor1D[B]


@pytest.mark.parametrize("record", [Pair, Named, Keyed])
def test_the_fields_of_an_argument_are_checked(record):
    @tt.checked
    def f(item: record[N], z: Tensor1D[N]) -> None: ...

    two, three = tt.ones(2), tt.ones(3)
    f(record(x=two, y=two), two)
    with pytest.raises(tt.ShapeError, match="field `y` of argument `item`"):
        f(record(x=two, y=three), two)
    with pytest.raises(tt.ShapeError, match="N is 2 in argument `item`"):
        f(record(x=two, y=two), three)


def test_a_named_tuple_and_a_dataclass_with_inherited_fields():
    @tt.checked
    class Row(NamedTuple):
        x: Tensor1D[L[2]]

    @tt.checked
    @dataclass
    class Triple(Pair[N]):
        z: Tensor1D[N]

    two, three = tt.ones(2), tt.ones(3)
    assert Row(two).x is Triple(two, two, two).z
    for fault in (
        lambda: Row(three),
        lambda: Triple(two, three, two),
        lambda: Triple(two, two, three),
    ):
        with pytest.raises(tt.ShapeError):
            fault()


def make_local():
    Width = TypeVar("Width", bound=int)

    @tt.checked
    class Local(Generic[Width]):
        def __init__(self, width: Width) -> None: ...

        def join(self, other: Local[Width]) -> Later:
            return Later()

    return Local


class Later: ...


def test_local_and_later_names_are_found():
    local = make_local()
    assert isinstance(local(2).join(local(2)), Later)
    with pytest.raises(tt.ShapeError, match="Width is 2"):
        local(2).join(local(3))


def test_a_name_that_does_not_exist_is_an_error_not_a_silent_pass():
    @tt.checked
    def f(x: Decimal) -> None: ...

    with pytest.raises(tt.ConfigError, match=r"annotation of `x` .* 'Decimal' is not defined"):
        f(1)


NEW_SYNTAX = """
type Rows[W: int, R: int] = list[Tensor2D[R, W]]
type Tree = Tensor1D[L[2]] | list[Tree]

@tt.checked
def f[M: int, T: tt.Tape](a: Tensor1D[M, T], b: Rows[L[1], M], tree: Tree = ()) -> Tensor1D[M, T]:
    return a

@tt.checked
class Box[W: int]:
    def __init__(self, width: W) -> None: ...
    def take[R: int](self, x: Tensor2D[R, W]) -> None: ...
"""


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
@pytest.mark.parametrize("postponed", [False, True])
def test_type_parameter_syntax(postponed):
    names = dict(globals())
    exec(compile(NEW_SYNTAX, "<test>", "exec", dont_inherit=not postponed), names)
    f, box, x = names["f"], names["Box"](2), tt.ones(2)
    f(x, [tt.ones(2, 1)], [x, [[x]]])
    box.take(tt.ones(3, 2))
    for fault in (
        lambda: f(x, [tt.ones(1, 2)]),
        lambda: f(x, [], [x, [[tt.ones(3)]]]),
        lambda: box.take(tt.ones(2, 3)),
    ):
        with pytest.raises(tt.ShapeError):
            fault()

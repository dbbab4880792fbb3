"""`@checked` where several members of a union fit, and over other decorators."""

import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import pytest

import typedtensor as tt
from typedtensor import Tensor1D, Tensor2D

N, M = TypeVar("N", bound=int), TypeVar("M", bound=int)
Table = Tensor2D[N, M] | Tensor2D[M, N]


@pytest.mark.parametrize(("size", "fits"), [(2, True), (3, True), (4, False)])
def test_a_later_value_tells_which_member_is_meant(size, fits):
    @tt.checked
    def argument(table: Tensor2D[N, M] | Tensor2D[M, N], v: Tensor1D[N]) -> None: ...

    @tt.checked
    def in_a_list(tables: list[Table[N, M]], *, v: Tensor1D[N]) -> None: ...

    @tt.checked
    def result(table: Table[N, M], v: object) -> Tensor1D[N]:
        return v

    @tt.checked
    def items(table: Table[N, M], v: object) -> Iterator[Tensor1D[N]]:
        yield from (v, v)

    @tt.checked
    @dataclass
    class Fields(Generic[N, M]):
        table: Tensor2D[N, M] | Tensor2D[M, N]
        v: Tensor1D[N]

    table, v = tt.ones(2, 3), tt.ones(size)
    calls = [functools.partial(f, table, v) for f in (argument, result, Fields)]
    calls += [lambda: in_a_list([table, table.T] * 50, v=v), lambda: list(items(table, v))]
    for call in calls * 2:
        if fits:
            call()
        else:
            with pytest.raises(tt.ShapeError, match=r"\[4\]"):
                call()


def test_the_members_must_agree_with_each_other():
    @tt.checked
    def f(table: Table[N, M], a: Tensor1D[N], b: Tensor1D[M]) -> None: ...

    f(tt.ones(2, 3), tt.ones(3), tt.ones(2))
    with pytest.raises(tt.ShapeError):
        f(tt.ones(2, 3), tt.ones(3), tt.ones(3))


@pytest.mark.parametrize("wrap", [tt.compile, functools.cache, functools.lru_cache(2)])
def test_it_checks_over_a_wrapper_that_is_no_function(wrap):
    def add(a: Tensor1D[N], b: Tensor1D[N]) -> Tensor1D[N]:
        return a + b

    @tt.checked
    class Adder:
        @wrap
        def add(self, a: Tensor1D[N], b: Tensor1D[N]) -> Tensor1D[N]:
            return a + b

    for checked in tt.checked(wrap(add)), Adder().add:
        with pytest.raises(tt.ShapeError, match="argument `b`"):
            checked(tt.ones(3), tt.ones(1))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="the syntax is new in Python 3.14")
def test_an_unquoted_name_may_be_defined_later():
    @tt.checked
    class Link:
        rest: Link | None = None  # noqa: F821

        def joined(self, other: Link, x: Tensor1D[Later]) -> Link:  # noqa: F821
            return other

        @tt.checked
        def same(self) -> Link:  # noqa: F821
            return self

    Later = TypeVar("Later", bound=int)  # noqa: F841
    assert isinstance(Link().same().joined(Link(), tt.ones(2)), Link)
    with pytest.raises(tt.DTypeError, match="argument `other`"):
        Link().joined(3, tt.ones(2))

    @tt.checked
    def broken(x: Absent) -> None: ...  # noqa: F821

    with pytest.raises(tt.ConfigError, match="Absent"):
        broken(1)

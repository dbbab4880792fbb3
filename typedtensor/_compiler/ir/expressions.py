"""What one element of a result is, in terms of elements of buffers.

A value stays an expression for as long as it can. That is all that fusion is: whichever kernel
finally needs the value computes the whole expression in its own loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..._shapes.varying import typical, varies
from .views import Buffer, Sizes, View


@dataclass(eq=False)
class Expression:
    """With a `view`, the element of `buffer` there, moved on by `args[0]` if there is one; or,
    without a buffer, the number of that element. Otherwise `code`, C with a `{}` for each arg."""

    dtype: str
    code: str = ""
    args: tuple[Expression, ...] = ()
    view: View | None = None
    buffer: Buffer | None = None
    name: str = ""  # of the op, for `explain`
    costly: bool = False

    @property
    def is_load(self) -> bool:
        return self.buffer is not None and not self.args

    def changed(self, args: tuple[Expression, ...], view: View | None) -> Expression:
        """Expressions are shared, so none is changed in place."""
        return Expression(self.dtype, self.code, args, view, self.buffer, self.name, self.costly)


def load(buffer: Buffer, view: View) -> Expression:
    return Expression(buffer.dtype, view=view, buffer=buffer)


def position(view: View) -> Expression:
    """The number of each element of a view whose strides are not negative."""
    last = view.offset + sum((n - 1) * s for n, s in zip(view.shape, view.strides, strict=True))
    return Expression("i32" if last < 2**31 - 1 else "i64", view=view)


def formula(dtype: str, code: str, *args: Expression) -> Expression:
    return Expression(dtype, code, args)


def integer(number: int) -> str:
    """The C for an i64. A size that varies is a formula in variables that the kernel declares."""
    if varies(number):
        return str(number)
    return f"({number + 1:d}LL - 1)" if number == -(2**63) else f"{number:d}LL"


def literal(number: float, dtype: str) -> Expression:
    if isinstance(number, int):
        code = integer(number)
    elif math.isfinite(number):
        code = number.hex()
    else:
        code = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return Expression(dtype, f"to_{dtype}({code})" if dtype in ("f16", "bf16") else code)


def parts(roots: Iterable[Expression]) -> list[Expression]:
    """Each distinct subexpression once, after its args."""
    found: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        for arg in expression.args:
            if arg not in found:
                visit(arg)
        found[expression] = None

    for root in roots:
        visit(root)
    return list(found)


def rewrite(root: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """`root` with `change` applied to each part that has a view."""
    done: dict[Expression, Expression] = {}
    for part in parts([root]):
        args = tuple([done[arg] for arg in part.args])
        rebuilt = part if args == part.args else part.changed(args, part.view)
        done[part] = rebuilt if part.view is None else change(rebuilt)
    return done[root]


@dataclass(eq=False)
class Term:
    """An expression over a shape. Every view in it has that shape."""

    shape: Sizes
    expression: Expression

    @property
    def dtype(self) -> str:
        return self.expression.dtype

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> tuple[Buffer, View]:
        """Where a term that is just a load has its elements."""
        buffer, view = self.expression.buffer, self.expression.view
        assert self.expression.is_load and buffer is not None and view is not None
        return buffer, view

    def loads(self) -> list[View]:
        return [part.view for part in parts([self.expression]) if part.buffer and part.view]

    @property
    def order(self) -> list[int]:
        """The order of axes in which its largest operand lies in memory."""
        return max(
            self.loads(), key=lambda v: typical(v.distinct), default=View.dense(self.shape)
        ).order

    def moved(self, move: Callable[[View], View]) -> Term:
        """The term whose views have all been moved, which moves its elements the same way."""

        def change(part: Expression) -> Expression:
            assert part.view is not None
            return part.changed(part.args, move(part.view))

        shape = move(View(self.shape, (0,) * len(self.shape))).shape
        return Term(shape, rewrite(self.expression, change))

    def broadcast(self, shape: Sizes) -> Term:
        return self if shape == self.shape else self.moved(lambda view: view.broadcast(shape))

    def reshape(self, shape: Sizes) -> Term:
        return self if shape == self.shape else self.moved(lambda view: view.reshape(shape))


def stored(buffer: Buffer, view: View) -> Term:
    return Term(view.shape, load(buffer, view))


def coordinate(shape: Sizes, axis: int) -> Expression:
    """Each element's index along one axis."""
    return position(View.of(shape, [int(i == axis) for i in range(len(shape))]))

"""`einsum` and `rearrange`, as reshapes, permutations and matrix products."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

from .._shapes import patterns as rules
from .._shapes.patterns import Names
from .._shapes.spec import Spec
from .._shapes.varying import Range, typical
from .base import Composite, Value
from .layout import Movement, part


class Rearrange(Movement, Composite):
    pattern: str
    sizes: tuple[tuple[str, int], ...]

    def infer(self, x: Spec) -> Spec:
        return rules.rearrange(x, self.pattern, **dict(self.sizes))

    def expand(self, x: Value) -> Value:
        split, order, merged = rules.rearrangement(x.spec, self.pattern, **dict(self.sizes))
        before, after = (Value(Spec(shape, x.dtype), x.device).shape for shape in (split, merged))
        return x.reshape(*before).permute(*order).reshape(*after)


class Einsum(Composite):
    """Operands are multiplied in pairs, always the pair whose product is smallest."""

    pattern: str

    def infer(self, *operands: Spec) -> Spec:
        return rules.einsum(self.pattern, *operands)

    def expand(self, *operands: Value) -> Value:
        specs = [x.spec for x in operands]
        inputs, output = rules.contraction(self.pattern, *specs)
        terms = [_Term(x, names).simplified() for x, names in zip(operands, inputs, strict=True)]
        while len(terms) > 1:
            pairs = combinations(range(len(terms)), 2)
            i, j = min(pairs, key=lambda pair: _product_size(terms, pair, output))
            product = terms[i].times(terms[j], _needed(terms, (i, j), output))
            terms = [product, *(term for k, term in enumerate(terms) if k not in (i, j))]
        result = terms[0].summed_to(output)
        shape = self.result_shape(*operands)
        return result.grouped([name for name in output if name in result.names]).reshape(*shape)


class _Term(NamedTuple):
    value: Value
    names: Names

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.names, self.value.shape, strict=True))

    def simplified(self) -> _Term:
        """Without axes of size 1, which broadcast, and with the diagonal of each repeated name."""
        x = self.value.reshape(*[size for size in self.value.shape if size != 1])
        names = [name for name in self.names if self.sizes[name] != 1]
        while repeated := [i for i, name in enumerate(names) if name in names[:i]]:
            name = names[repeated[0]]
            pair = (names.index(name), repeated[0])
            rest = [i for i in range(len(names)) if i not in pair]
            size = self.sizes[name]
            square = x.permute(*rest, *pair).reshape(*[x.shape[i] for i in rest], size * size)
            x = part(square, -1, Range.of(0, size, size + 1))
            names = [*(names[i] for i in rest), name]
        return _Term(x, tuple(names))

    def summed_to(self, kept: Collection[str]) -> _Term:
        axes = tuple(i for i, name in enumerate(self.names) if name not in kept)
        if not axes:
            return self
        total = self.value.sum(axes).astype(self.value.dtype)
        return _Term(total, tuple(name for name in self.names if name in kept))

    def grouped(self, *groups: Sequence[str]) -> Value:
        """The value with one axis for each group of names. A lone group keeps its axes."""
        order = [self.names.index(name) for group in groups for name in group]
        x = self.value if order == sorted(order) else self.value.permute(*order)
        if len(groups) == 1:
            return x
        return x.reshape(*[math.prod(self.sizes[name] for name in group) for group in groups])

    def times(self, other: _Term, kept: set[str]) -> _Term:
        a, b = self.summed_to({*kept, *other.names}), other.summed_to({*kept, *self.names})
        batch = [name for name in a.names if name in b.names and name in kept]
        inner = [name for name in a.names if name in b.names and name not in kept]
        rows = [name for name in a.names if name not in b.names]
        columns = [name for name in b.names if name not in a.names]
        lead = [batch] if batch else []
        left, right = a.grouped(*lead, rows, inner), b.grouped(*lead, inner, columns)
        names, sizes = (*batch, *rows, *columns), a.sizes | b.sizes
        product = left @ right if inner else left * right
        return _Term(product.reshape(*[sizes[name] for name in names]), names)


def _needed(terms: Sequence[_Term], pair: tuple[int, int], output: Names) -> set[str]:
    """The names that must outlive the product of a pair."""
    return set(output).union(*(term.names for k, term in enumerate(terms) if k not in pair))


def _product_size(terms: Sequence[_Term], pair: tuple[int, int], output: Names) -> int:
    sizes, needed = terms[pair[0]].sizes | terms[pair[1]].sizes, _needed(terms, pair, output)
    return typical(math.prod(size for name, size in sizes.items() if name in needed))

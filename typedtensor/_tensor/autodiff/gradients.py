"""`Gradients`: what `backward` returns."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Final, NoReturn, Protocol

from ..._devices.device import CPU
from ..._errors import DTypeError, TapeError, brief
from ..._errors.advice import GRADIENTS
from ..._errors.explaining import explains_attributes
from ..._ops.arithmetic import Extremum
from ..._ops.base import Value, mixed_devices, scalar
from ..._ops.functions import Sqrt
from ..._ops.live import as_float, is_live
from ..._shapes.dtypes import HALVES
from ..._shapes.elementwise import need_same
from ..cell import CUT, HISTORY, Cell, Detached
from ..core import Core, need_tensor, wrap
from ..staging.recording import RECORDER, fresh, read, require
from .backward import Deferred, Totals
from .history import Leaf

_PAIRS: Final = (
    "Gradients takes a dict from parameters to gradients; from a dict by name, make "
    "`{p: named[name] for name, p in model.named_parameters()}`"
)


class HasParameters(Protocol):
    def named_parameters(self) -> Any: ...


def _named(owner: object, path: str = "") -> Iterator[tuple[str, Core]]:
    """The tensors of whatever an optimizer takes, under the names that it gives them."""
    inside: Iterable[tuple[object, object]] = ()
    if isinstance(owner, Core):
        yield path, owner
    elif hasattr(owner, "named_parameters"):
        inside = owner.named_parameters()
    elif isinstance(owner, Mapping | list | tuple):
        inside = owner.items() if isinstance(owner, Mapping) else enumerate(owner)
    elif not path:
        raise DTypeError(f"`of` needs a module, a store or a mapping, not {type(owner).__name__}")
    for name, item in inside:
        yield from _named(item, f"{path}.{name}" if path else str(name))


@explains_attributes("`Gradients`", GRADIENTS)
class Gradients:
    """The gradients of one loss, by trainable parameter or traced leaf. It never changes.

    >>> import typedtensor as tt
    >>> w = tt.tensor([1.0, 2.0]).trace()
    >>> grads = w.square().sum().backward()
    >>> grads[w].tolist(), (0.5 * grads + grads)[w].tolist()
    ([2.0, 4.0], [3.0, 6.0])
    """

    __slots__ = ("_deferred", "_parameters")
    __array_ufunc__ = None

    # Cells, like a tensor's, so that a compiled function can read gradients made outside it.
    # For a half-precision parameter, a cell may hold f32.
    _parameters: dict[Leaf, Cell]
    _deferred: list[tuple[float, Deferred]]  # a weighted sum

    def __init__(self, given: Mapping[Any, Core] | Iterable[tuple[Core, Core]] = ()) -> None:
        """Your own gradients for an optimizer: a dict from parameters to them, or such pairs.

        Without any, it is where a sum starts.

        >>> import typedtensor as tt
        >>> w = tt.nn.parameter(tt.zeros(2))
        >>> tt.optim.SGD({"w": w}, lr=0.5).step(tt.Gradients({w: tt.ones(2)}))
        >>> w.tolist()
        [-0.5, -0.5]
        """
        self._parameters, self._deferred = {}, []
        if isinstance(given, Core):
            raise DTypeError(_PAIRS)
        for pair in given.items() if isinstance(given, Mapping) else given:
            leaf, value = _checked(pair)
            if leaf in self._parameters:
                raise TapeError(f"Gradients gets {leaf} twice; add its gradients first")
            self._parameters[leaf] = Cell(fresh(value), CUT, leaf)

    @classmethod
    def _of(cls, totals: Mapping[Any, Value], deferred: list[tuple[float, Deferred]]) -> Gradients:
        grads = object.__new__(cls)
        if RECORDER.get() is not None:
            totals = {leaf: fresh(value) for leaf, value in totals.items()}
        grads._parameters = {leaf: Cell(value, CUT, leaf) for leaf, value in totals.items()}
        grads._deferred = deferred and [pair for pair in deferred if pair[1].wanted]
        return grads

    def _values(self) -> dict[Leaf, Value]:
        return {leaf: read(cell) for leaf, cell in self._parameters.items()}

    def _rounded(self) -> dict[Leaf, Value]:
        """The parameters' gradients in their own dtypes, however they were added up."""
        return {leaf: _narrow(value, leaf) for leaf, value in self._values().items()}

    def _find(self, leaf: Leaf | None) -> Value | None:
        if leaf is None or leaf.is_parameter:
            return read(self._parameters[leaf]) if leaf in self._parameters else None
        total = None
        for weight, later in self._deferred:
            if leaf in later.leaves and (share := later.resolve().get(leaf)) is not None:
                share = share if not is_live(weight) and weight == 1 else _wide(share) * weight
                total = share if total is None else _wide(total) + _wide(share)
        return total

    def _traced(self) -> Totals:
        """The gradients of the traced leaves that are still held."""
        leaves = {leaf: None for _, later in self._deferred for leaf in later.leaves if leaf.cell()}
        return {leaf: value for leaf in leaves if (value := self._find(leaf)) is not None}

    def __getitem__(self, tensor: Core) -> Any:
        """The gradient of a trainable parameter or a traced leaf, of its shape and dtype."""
        if isinstance(tensor, str):
            raise DTypeError(f"gradients go by tensor; write `grads.of(model)[{tensor!r}]`")
        cell = need_tensor("looking up a gradient", tensor)._cell
        value = self._find(cell.own_leaf)
        if value is None:
            raise TapeError(_why_absent(cell))
        kind = Detached if cell.is_parameter else Cell
        return wrap(kind(fresh(_narrow(value, cell.own_leaf)), CUT, cell.own_leaf))

    def __contains__(self, tensor: object) -> bool:
        return isinstance(tensor, Core) and self._find(tensor._cell.own_leaf) is not None

    if not TYPE_CHECKING:

        def __setitem__(self, tensor: object, gradient: object) -> NoReturn:
            raise brief(
                TypeError,
                "`Gradients` never change; `grads.map(function)` and `grads.clip_norm(limit)` give "
                "new ones, and `tt.Gradients({parameter: gradient})` makes them from tensors",
            )

    __iter__ = None  # Without this, iterating would look up the gradient of 0.

    def of(self, model: HasParameters | Mapping[str, Any]) -> dict[str, Any]:
        """The gradients of the model's parameters, by name. Those without one are left out."""
        return {name: self[p] for name, p in _named(model) if p._cell.own_leaf in self._parameters}

    def norm(self) -> Any:
        """The Euclidean norm of all the parameters' gradients together, as an f32 scalar."""
        leaf = next(iter(self._parameters), None)
        return wrap(Cell(fresh(self._norm().astype("f32")), CUT, leaf))

    def _norm(self) -> Value:
        # In f64: the gradients that need clipping most are those whose squares overflow f32.
        wide = [value.astype("f64") for value in self._values().values()]
        squares = [(value * value).sum() for value in wide] or [scalar(0.0, "f64", CPU)]
        first, *rest = squares
        return Sqrt()(sum((square.to(first.device) for square in rest), first))

    def clip_norm(self, limit: float) -> Gradients:
        """New gradients, with the parameters' scaled down so that `norm()` is at most `limit`."""
        require("clip_norm needs a limit above zero", lambda limit: limit > 0, limit)
        norm = self._norm()
        factor = Extremum("minimum")(norm.like(limit) / norm, norm.like(1))
        scaled = {leaf: _wide(x) * as_float(factor) for leaf, x in self._values().items()}
        return self._of(scaled, self._deferred)

    def map(self, function: Callable[[Any], Any]) -> Gradients:
        """New gradients, with `function` applied to each parameter's.

        >>> import typedtensor as tt
        >>> w = tt.nn.parameter(tt.tensor([0.25, 3.0]))
        >>> w.trace().square().sum().backward().map(lambda g: g.clamp(-1, 1))[w].tolist()
        [0.5, 1.0]
        """
        totals = {}
        for leaf, value in self._rounded().items():
            result = function(wrap(Cell(fresh(value), CUT, leaf)))
            totals[leaf] = _fitting("map", leaf, value, result)
        return self._of(totals, self._deferred)

    def __add__(self, other: Gradients) -> Gradients:
        if not isinstance(other, Gradients):
            return NotImplemented
        totals = self._values()
        for leaf, value in other._values().items():
            totals[leaf] = _wide(totals[leaf]) + _wide(value) if leaf in totals else value
        return self._of(totals, self._deferred + other._deferred)

    def __radd__(self, other: int) -> Gradients:
        """So that `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, factor: float) -> Gradients:
        if not isinstance(factor, numbers.Real) and not is_live(factor):
            return NotImplemented
        scaled = {leaf: _wide(value) * factor for leaf, value in self._values().items()}
        return self._of(scaled, [(weight * factor, later) for weight, later in self._deferred])

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Gradients:
        return self * (1 / divisor)

    def __neg__(self) -> Gradients:
        return self * -1

    def __sub__(self, other: Gradients) -> Gradients:
        return self + -other

    def __copy__(self) -> Gradients:
        return self

    def __deepcopy__(self, memo: object) -> Gradients:
        return self

    def __reduce__(self) -> NoReturn:
        raise TapeError(
            "Gradients are keyed by the tensors of this process and cannot be pickled; "
            "`grads.of(model)` gives them by name"
        )

    def __repr__(self) -> str:
        return f"<Gradients of {len(self._parameters)} parameters>"


def _checked(pair: object) -> tuple[Leaf, Value]:
    if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], Core)):
        raise DTypeError(_PAIRS)
    cell = pair[0]._cell
    leaf = cell.own_leaf
    if leaf is None or not leaf.is_parameter:
        raise TapeError("Gradients needs parameters as its keys, such as those of `parameters()`")
    if cell.role != HISTORY:
        raise TapeError(f"{leaf} is frozen, so it can have no gradient; leave it out")
    return leaf, _fitting("Gradients", leaf, cell.value, pair[1])


def _fitting(op: str, leaf: Leaf, like: Value, gradient: object) -> Value:
    value = read(need_tensor(op, gradient)._cell)
    need_same(op, f"for {leaf} a gradient", value.spec.shape, like.spec.shape)
    if value.dtype != like.dtype and not is_wide_sum(value, like):
        raise DTypeError(
            f"{op} needs for {leaf} a gradient in {like.dtype} but gets {value.dtype}; "
            f"convert it with `.astype({like.dtype})`"
        )
    if value.device is not like.device:
        raise mixed_devices(op, like.device, value.device)
    return value


def _wide(value: Value) -> Value:
    """Sums and multiples stay in f32: a bf16 total stops growing at 256 times its terms, and a
    loss scale might not fit in f16."""
    return value.astype("f32") if value.dtype in HALVES else value


def is_wide_sum(gradient: Value, parameter: Value) -> bool:
    """Whether the gradient differs from its parameter only in having been added up in f32."""
    widened = gradient.dtype == "f32" and parameter.dtype in HALVES
    return widened and gradient.shape == parameter.shape


def _narrow(value: Value, leaf: Leaf | None) -> Value:
    """A gradient in the dtype of its half-precision leaf."""
    cell = leaf.cell() if leaf else None
    return value.astype(cell.value.dtype) if cell and cell.value.dtype in HALVES else value


def _why_absent(cell: Cell) -> str:
    leaf = cell.own_leaf
    if leaf is not None and cell.role != HISTORY:
        return f"{leaf} is frozen, so it has no gradient; `unfreeze()` it before the forward pass"
    if leaf is not None:
        return f"{leaf} has no gradient: the loss does not depend on it"
    if cell.role == HISTORY:
        return (
            "only trainable parameters and traced leaves have gradients, and this tensor is the "
            "result of an op; use `tt.grad(loss, tensor)` before `backward`"
        )
    return (
        "only trainable parameters and traced float leaves have gradients; `.trace()` gives a new "
        "tensor, so write `x = x.trace()`, compute with that, and look that up"
    )

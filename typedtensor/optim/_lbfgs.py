"""L-BFGS, which calls the loss again as often as it needs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np

from .._devices.dtypes import f32, f64
from .._errors import ConfigError, DTypeError, TapeError
from .._ops.base import Value
from .._shapes.spec import Spec
from .._state.loading import Staged
from .._state.variables import Model, Variable, need_eager
from .._tensor.autodiff.gradients import Gradients
from .._tensor.cell import DATA, HISTORY, Cell
from .._tensor.core import Core, new
from .._tensor.interrupts import Uninterrupted
from .._tensor.methods.joining import concat, stack
from .._tensor.tensor import AnyTensor
from ..nn._settings import need_count
from ._optimizer import Optimizer, constructor
from ._rate import Rate
from ._settings import Setting, non_negative
from ._slot import Settings

Closure: TypeAlias = Callable[[], AnyTensor | tuple[AnyTensor, Gradients]]
Pair: TypeAlias = tuple[Any, Any]
"""A move of the parameters, and the change of the gradient that came with it."""

_HISTORY: Final = "history"


class _Point(NamedTuple):
    """All trainable parameters as one vector, and what the closure gave for them."""

    position: Any
    loss: Any
    height: float
    slope: Any


def _dot(a: Any, b: Any) -> float:
    return float((a @ b).item())


def _count(owner: str, name: str, value: object) -> int:
    return need_count(owner, name, value, 1)


def _search_name(owner: str, name: str, value: object) -> object:
    if value not in ("strong_wolfe", None):
        raise ConfigError(f'{owner} takes {name}="strong_wolfe" or None, not {value!r}')
    return value


def _direction(slope: Any, history: Sequence[Pair]) -> Any:
    """Minus the gradient, times the inverse Hessian that the history suggests."""
    direction, shares = -slope, []
    for move, change in reversed(history):
        curvature = move @ change
        share = move @ direction / curvature
        direction = direction - change * share
        shares.append((share, curvature))
    if history:
        direction = direction * (shares[0][1] / (history[-1][1] @ history[-1][1]))
    for (move, change), (share, curvature) in zip(history, reversed(shares), strict=True):
        direction = direction + move * (share - change @ direction / curvature)
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method, for a loss that is the same at each call and has few parameters.

    `step` takes a function that gives the loss, and makes up to `max_iter` moves. It stops sooner
    when the gradient's largest element is within `tolerance_grad`, or a move changes the loss or
    the parameters by less than `tolerance_change`. Each move starts at length `lr`, and unless
    `line_search_fn` is `None` it is then fitted by SciPy's search for the strong Wolfe conditions.

    >>> import typedtensor as tt
    >>> w = tt.nn.parameter(tt.zeros(2))
    >>> _ = LBFGS({"w": w}).step(lambda: (w.trace() - 3).square().sum())
    >>> w.round().tolist()
    [3.0, 3.0]
    """

    max_iter = Setting(_count)
    history_size = Setting(_count)
    tolerance_grad = Setting(non_negative)
    tolerance_change = Setting(non_negative)
    line_search_fn = Setting(_search_name)

    @constructor
    def __init__(
        self,
        model: Model,
        lr: Rate = 1.0,
        max_iter: int = 20,
        *,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = "strong_wolfe",
        weight_decay: float = 0.0,
        allow_unused: bool = False,
    ) -> None:
        super().__init__(model, lr, weight_decay, allow_unused)
        self.max_iter, self.history_size = max_iter, history_size
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.line_search_fn = line_search_fn
        self._history: list[Pair] = []
        self._history_of: object = None

    def _state_names(self, settings: Settings) -> tuple[str, ...]:
        return ()

    def _group_settings(
        self,
        lr_scale: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
    ) -> Settings:
        if lr_scale is not None or momentum is not None:
            raise ConfigError("LBFGS moves all parameters as one; a group sets only `weight_decay`")
        return super()._group_settings(weight_decay=weight_decay)

    def _trainable(self) -> dict[str, Variable]:
        return {x.name: x.parameter for x in self._list() if x.parameter._cell.role == HISTORY}

    def _layout_now(self) -> object:
        return [(name, x._spec, x.device) for name, x in self._trainable().items()]

    def _dtype(self) -> Any:
        return f64 if any(x.dtype is f64 for x in self._trainable().values()) else f32

    def step(self, closure: Closure) -> Any:  # type: ignore[override]
        """Minimise the loss that `closure` gives, and return what it was before.

        The closure returns a loss that owns a tape, or, so that it can be compiled,
        `loss.detach(), loss.backward()`. If it raises, the parameters are as they were.
        """
        need_eager("take a step of LBFGS (compile the closure instead)")
        if not callable(closure):
            raise TapeError(
                "LBFGS calls the loss several times, so `step` needs a function: "
                "`opt.step(lambda: loss_of(model(x.trace())))`"
            )
        parameters = list(self._trainable().values())
        if halves := [x for x in parameters if x.dtype not in (f32, f64)]:
            raise DTypeError(f"LBFGS needs f32 or f64 parameters but gets {halves[0]._spec.dtype}")
        history = list(self._history) if self._history_of == self._layout_now() else []
        start = self._evaluate(closure, None)
        if not parameters:
            return start.loss
        try:
            end = self._descend(closure, start, history)
        except BaseException:
            self._put(start.position)
            raise
        with Uninterrupted():
            self._put(end.position)
            self._history, self._history_of = history, self._layout_now()
            self._steps.set(self._steps.get() + 1)
        return start.loss

    def _put(self, position: Any) -> None:
        parameters = list(self._trainable().values())
        parts = position.split([math.prod(x.shape) for x in parameters])
        with Uninterrupted():
            for x, values in zip(parameters, parts, strict=True):
                x.assign(values.reshape(*x.shape).astype(x.dtype))

    def _evaluate(self, closure: Closure, position: Any) -> _Point:
        if position is not None:
            self._put(position)
        found: Any = closure()
        if isinstance(found, Core):
            found = found, found.backward()  # type: ignore[attr-defined]
        if not (isinstance(found, tuple) and len(found) == 2 and isinstance(found[1], Gradients)):
            raise TapeError(
                "the closure of LBFGS must return the loss, or `loss.detach(), loss.backward()`"
            )
        loss, dtype = found[0].detach(), self._dtype()
        height, grads = float(loss.item()), self._pair(found[1], self._allow_unused)
        weights, slopes = [], []
        for slot in (x for x in self._slots if x.parameter._cell.role == HISTORY):
            flat = slot.parameter.detach().reshape(-1).astype(dtype)
            decay = slot.settings["weight_decay"]
            grad = new(grads[slot], DATA).reshape(-1).astype(dtype) if slot in grads else flat * 0
            height += decay / 2 * _dot(flat, flat) if decay else 0
            weights.append(flat)
            slopes.append(grad + flat * decay if decay else grad)
        if not weights:
            return _Point(None, loss, height, None)
        return _Point(concat(weights), loss, height, concat(slopes))

    def _descend(self, closure: Closure, here: _Point, history: list[Pair]) -> _Point:
        if not (math.isfinite(here.height) and here.slope.isfinite().all()):
            raise ConfigError("LBFGS cannot start where the loss or its gradient is NaN or inf")
        for _ in range(self.max_iter):
            if not (here.slope.abs() > self.tolerance_grad).any():
                break
            first = 1.0 if history else min(1.0, 1 / here.slope.abs().sum().item())
            direction = _direction(here.slope, history) * (self.lr * first)
            if self.line_search_fn is None:
                there = self._evaluate(closure, here.position + direction)
            else:
                there = self._search(closure, here, direction)
            move, change = there.position - here.position, there.slope - here.slope
            if _dot(move, change) > 1e-10 * math.sqrt(_dot(move, move) * _dot(change, change)):
                history[:] = [*history, (move, change)][-self.history_size :]
            elif there is here and history:  # The history misleads, so follow the gradient.
                history.clear()
                continue
            gain, here = abs(here.height - there.height), there
            if not min(gain, move.abs().max().item()) > self.tolerance_change:
                break
        return here

    def _search(self, closure: Closure, start: _Point, direction: Any) -> _Point:
        """The point along `direction` that the line search accepts, or else the lowest it saw."""
        line_search = import_module("scipy.optimize").line_search  # It is slow to import.
        seen = {0.0: start}

        def at(length: Any) -> _Point:
            if (key := float(length[0])) not in seen:
                try:
                    point = self._evaluate(closure, start.position + direction * key)
                except np.linalg.LinAlgError:  # A trial went too far, as one that overflows did.
                    point = start._replace(height=math.inf)
                finite = math.isfinite(point.height) and point.slope.isfinite().all()
                seen[key] = point if finite else start._replace(height=math.inf)
            return seen[key]

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The line search|Rounding errors", RuntimeWarning)
            length = line_search(
                lambda t: at(t).height,
                lambda t: np.array([_dot(at(t).slope, direction)]),
                np.zeros(1),
                np.ones(1),
                maxiter=25,
            )[0]
        return min(seen.values(), key=lambda x: x.height) if length is None else at([length])

    def state_dict(self) -> dict[str, Variable]:
        """The step count, a learning rate that is a number, and the history of moves."""
        state = super().state_dict()
        if self._history and self._history_of == self._layout_now():
            state[_HISTORY] = stack([stack(pair) for pair in self._history])
        return state

    def _stage(
        self, state: Mapping[str, Any], description: Any, fresh: Collection[Cell] = ()
    ) -> Staged:
        staged = super()._stage(
            {k: x for k, x in state.items() if k != _HISTORY}, description, fresh
        )
        parameters, history = list(self._trainable().values()), []
        if _HISTORY in state and parameters:
            width = sum(math.prod(x.shape) for x in parameters)
            spec = Spec((*np.shape(state[_HISTORY])[:1], 2, width), self._dtype().__name__)
            like = Value(spec, parameters[0]._cell.value.device)
            if (loaded := staged.convert(_HISTORY, state[_HISTORY], like)) is not None:
                history = [tuple(pair) for pair in new(loaded, DATA)]
        staged.changes.append(partial(self._take_history, history))
        return staged

    def _take_history(self, history: list[Pair]) -> None:
        self._history, self._history_of = history, self._layout_now()

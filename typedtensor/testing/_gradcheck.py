"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._devices.dtypes import f64
from .._devices.random import DEFAULT_STREAM
from .._errors import ConfigError, DTypeError
from .._shapes.dtypes import FLOATS
from .._tensor.conversion import HostArray
from .._tensor.creation import tensor
from .._tensor.methods.taping import grad
from .._tensor.tensor import AnyTensor, Tensor
from ._closeness import mismatch


def gradcheck(
    function: Callable[..., Any],
    *inputs: Any,
    order: Literal[1, 2] = 1,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> bool:
    """Raise `AssertionError` unless `function`'s gradients match central differences in f64.

    `function(*inputs)` gives a tensor or a sequence of them. Every float tensor among the inputs is
    checked, element by element, as a traced f64 copy. A parameter must be f64 already: it is
    changed in place and restored, so `function` may reach it through its module. With `order=2`
    the gradients of the gradients are checked too. The default random stream is rewound for each
    call, so dropout draws one mask.

    >>> import typedtensor as tt
    >>> gradcheck(lambda a, b: (a @ b).tanh(), tt.randn(2, 3), tt.randn(3), order=2)
    True
    """
    __tracebackhide__ = True
    if order not in (1, 2):
        raise ConfigError(f"gradcheck takes order=1 or order=2, not {order!r}")
    if len(inputs) == 1 and isinstance(inputs[0], tuple | list):
        inputs = tuple(inputs[0])
    arguments = [_variable(x) if _is_float(x) else x for x in inputs]
    variables = {f"input {i}": x for i, x in enumerate(arguments) if _is_float(x)}
    if not variables:
        raise ConfigError("gradcheck needs a float tensor among the inputs")
    state = DEFAULT_STREAM.bit_generator.state

    def outputs() -> list[AnyTensor]:
        DEFAULT_STREAM.bit_generator.state = state
        result = function(*arguments)
        floats = [
            y for y in (result if isinstance(result, tuple | list) else [result]) if _is_float(y)
        ]
        if not floats:
            raise ConfigError("gradcheck needs a function that returns a float tensor")
        return floats

    checker = _Checker(eps, rtol, atol, np.random.default_rng(0))
    checker.check("gradient", outputs, variables)
    if order == 2:
        checker.check_second(outputs, variables)
    return True


@dataclass
class _Checker:
    """It weights the outputs at random, so that errors in the Jacobian cannot cancel in a sum."""

    eps: float
    rtol: float
    atol: float
    rng: np.random.Generator

    def check(
        self, what: str, outputs: Callable[[], list[AnyTensor]], variables: dict[str, AnyTensor]
    ) -> None:
        __tracebackhide__ = True
        results = outputs()
        if not np.array_equal(_flat(results), _flat(outputs()), equal_nan=True):
            raise AssertionError("the function gives another result at each call; seed its `rng=`")
        weights = self._weights(results)
        grads = _loss(results, weights, variables).backward(keep=True) if results else None
        for name, x in variables.items():
            found = grads[x].numpy() if grads is not None and x in grads else np.zeros(x.shape)
            estimate = self._differences(outputs, x, _flat(weights))
            if fault := mismatch(found, estimate, self.rtol, self.atol, equal_nan=False):
                raise AssertionError(f"the {what} of {name} is not its finite difference: {fault}")

    def check_second(
        self, outputs: Callable[[], list[AnyTensor]], variables: dict[str, AnyTensor]
    ) -> None:
        __tracebackhide__ = True
        results = outputs()
        weights, drifts = self._weights(results), self._weights(results)
        loss = _loss(results, weights, variables)
        reached = loss.backward(keep=True)
        for name, x in variables.items():
            if x in reached:
                pair = grad(loss, x).data(), reached[x].data()
                if fault := mismatch(*pair, self.rtol, self.atol, equal_nan=False):
                    raise AssertionError(f"`tt.grad` and `backward` differ on {name}: {fault}")
        # A derivative must be differentiable in the gradient that it is handed, too.
        shift = tensor(0.0, dtype=f64).trace()

        def slopes() -> list[AnyTensor]:
            moving = [weight + shift * drift for weight, drift in zip(weights, drifts, strict=True)]
            loss = _loss(outputs(), moving, variables)
            return [grad(loss, x) for x in variables.values() if x in reached]

        self.check("second derivative", slopes, {**variables, "the incoming gradient": shift})

    def _weights(self, results: Sequence[AnyTensor]) -> list[AnyTensor]:
        signs = (-1.0, 1.0)
        draws = (
            self.rng.uniform(0.5, 1.5, y.shape) * self.rng.choice(signs, y.shape) for y in results
        )
        return [tensor(draw, dtype=f64) for draw in draws]

    def _differences(
        self, outputs: Callable[[], list[AnyTensor]], x: AnyTensor, weights: HostArray
    ) -> HostArray:
        centre = x.numpy()
        estimate = np.zeros(centre.shape)
        try:
            for position in np.ndindex(centre.shape):
                sides = []
                for step in (self.eps, -self.eps):
                    moved = centre.copy()
                    moved[position] += step
                    x.assign(moved)
                    sides.append(_flat(outputs()))
                # An output that stays infinite, as a masked logit does, has not moved.
                changed = sides[0] != sides[1]
                rise = weights[changed] @ (sides[0][changed] - sides[1][changed])
                estimate[position] = rise / (2 * self.eps)
        finally:
            x.assign(centre)
        return estimate


def _loss(
    results: Sequence[AnyTensor], weights: Sequence[AnyTensor], variables: dict[str, AnyTensor]
) -> Any:
    traced = next(iter(variables.values()))
    pairs = zip(results, weights, strict=True)
    return sum((y.tape_like(traced).astype(f64) * weight).sum() for y, weight in pairs)


def _flat(tensors: Sequence[AnyTensor]) -> HostArray:
    return np.concatenate([np.zeros(0), *(x.data().astype(np.float64).ravel() for x in tensors)])


def _is_float(x: object) -> bool:
    return isinstance(x, Tensor) and x._spec.dtype in FLOATS


def _variable(x: AnyTensor) -> Any:
    if not x._cell.is_parameter:
        return x.detach().astype(f64).trace()
    if x.dtype is not f64:
        raise DTypeError(
            f"gradcheck needs f64 parameters but gets {x.dtype}; call `model.double()`"
        )
    return x.trace()

"""Layers made of other layers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Final, Generic, TypeVar, TypeVarTuple

from .._errors import ConfigError, DTypeError, ShapeError, brief
from .._shapes import modules as rules
from .._shapes.dims import UNKNOWN
from .._shapes.spec import Spec
from .._tensor.core import need_tensor
from ._display import CALLS
from ._module import Module
from ._settings import need_count

Layers = TypeVarTuple("Layers")
Inner = TypeVar("Inner", bound=Module | Callable[..., Any])  # pyright calls no module callable.

_ANY_INPUT: Final = [Spec((UNKNOWN,) * rank, None) for rank in (2, 4, 3, 5, 1, 6, 0)]
"""The likeliest rank is first, since an error shows the first that got that far."""


def _need_layer(owner: str, layer: object) -> None:
    if isinstance(layer, type):
        raise ConfigError(f"{owner} needs a layer but gets a class; write `{layer.__name__}(...)`")
    if not callable(layer):
        cure = "; unpack it with `*`" if isinstance(layer, list | tuple | Iterator) else ""
        if isinstance(layer, Mapping):
            cure = "; layers are numbered here, so name them as attributes of your own `nn.Module`"
        raise ConfigError(f"{owner} needs a layer but gets a {type(layer).__name__}{cure}")


class Numbered(Module):
    """A module whose layers are named 0, 1, 2 and so on. A layer may be a plain function."""

    _members: dict[str, Any]
    _count: int

    def _hold(self, layers: Sequence[object]) -> None:
        for layer in layers:
            _need_layer(type(self).__name__, layer)
        self._members = {str(index): layer for index, layer in enumerate(layers)}
        self._count = len(layers)

    def _layers(self) -> list[Any]:
        return list(self._members.values())[: self._count]  # A store may have added variables.

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers())

    def __getitem__(self, index: int) -> Any:
        if not -len(self) <= index < len(self):
            absent = f"{type(self).__name__} has {len(self)} layers, so none is {index}"
            raise brief(IndexError, absent)
        return self._layers()[index]

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        _need_layer(type(self).__name__, layer)
        Numbered.__getitem__(self, index)
        self._members = self._members | {str(index % len(self)): layer}

    def _place(self, error: Exception, index: int) -> None:
        """Say in `error` which layer raised it."""
        layer = self._layers()[index]
        name = getattr(layer, "__name__", type(layer).__name__)
        error.args = (rules.in_layer(type(self).__name__, index, name, str(error)),)

    def _each(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        results: list[Any] = []
        try:
            for layer, x in zip(self._layers(), inputs, strict=True):
                results.append(layer(x))
        except (ShapeError, DTypeError) as error:
            self._place(error, len(results))
            raise
        return tuple(results)


class Chain(Numbered):
    """Layers that are applied in turn."""

    def forward(self, x: Any) -> Any:
        observed = CALLS.get() is not None
        for index, layer in enumerate(self._layers()):
            try:
                # Small layers take little longer than the call through `Module` does.
                direct = not observed and type(layer).__call__ is Module.__call__
                x = layer.forward(x) if direct and not layer._hooks else layer(x)
            except (ShapeError, DTypeError) as error:
                self._place(error, index)
                raise
        return x

    def _hold(self, layers: Sequence[object]) -> None:
        super()._hold(layers)
        if type(self).forward is Chain.forward:
            self._need_fit()

    def _need_fit(self) -> None:
        """Refuse layers that no input of any rank could pass."""
        inputs = _ANY_INPUT
        for index, layer in enumerate(self._layers()):
            results, errors = [], []
            for x in inputs:
                try:
                    results.append(_infer(layer, x))
                except ShapeError as error:
                    errors.append(error)
            if not results and inputs != _ANY_INPUT:
                errors[0].args = (rules.for_any_input(str(errors[0])),)
                self._place(errors[0], index)
                raise errors[0]
            known = [result for result in results if result is not None]
            inputs = known if known and len(known) == len(results) else _ANY_INPUT

    def _infer(self, x: Spec) -> Spec | None:
        result = x if type(self).forward is Chain.forward else None
        for index, layer in enumerate(self._layers()):
            try:
                result = result and _infer(layer, result)
            except ShapeError as error:
                self._place(error, index)
                raise
        return result


def _infer(layer: object, x: Spec) -> Spec | None:
    return layer._infer(x) if isinstance(layer, Module) and not layer._hooks else None


class Sequential(Chain, Generic[*Layers]):
    """Its layers, applied in turn. A chain that no input could pass is refused at once.

    >>> from typedtensor import nn
    >>> nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))[-1].weight.shape
    (2, 8)
    """

    def __init__(self, *layers: *Layers) -> None:
        self._hold(layers)

    @property
    def layers(self) -> tuple[*Layers]:
        """The layers, each with its own type."""
        layers: Any = tuple(self._layers())
        return layers  # type: ignore[no-any-return]

    def __getitem__(self, index: int | slice) -> Any:
        """A layer, or for a slice a `Sequential` of the very same layers."""
        if isinstance(index, slice):
            return Sequential(*self._layers()[index])
        return super().__getitem__(index)


class Repeated(Chain, Generic[Inner]):
    """`count` layers, applied in turn. `make` is called for each, so that each has its own weights.

    >>> from typedtensor import nn
    >>> len(nn.Repeated(lambda: nn.Linear(4, 4), 3).parameters())
    6
    """

    def __init__(self, make: Callable[[], Inner], count: int) -> None:
        if isinstance(make, Module) or not callable(make):
            raise ConfigError(
                "Repeated needs a function that makes a layer, as in `lambda: nn.Linear(4, 4)`; "
                "to share one layer's weights, write `nn.Sequential(*[layer] * count)`"
            )
        self._hold([make() for _ in range(need_count("Repeated", "count", count))])

    def __iter__(self) -> Iterator[Inner]:
        return super().__iter__()

    def __getitem__(self, index: int) -> Inner:
        layer: Inner = super().__getitem__(index)
        return layer


class Residual(Module, Generic[Inner]):
    """`x + layer(x)`, where the layer keeps its input's shape."""

    def __init__(self, layer: Inner) -> None:
        _need_layer("Residual", layer)
        self.layer = layer

    def forward(self, x: Any) -> Any:
        result = self.layer(need_tensor("Residual", x))
        rules.residual(x._spec, need_tensor("Residual", result)._spec)
        return x + result

    def _infer(self, x: Spec) -> Spec | None:
        if type(self).forward is not Residual.forward:
            return None
        return rules.residual(x, _infer(self.layer, x) or x)


class SplitInto(Numbered, Generic[*Layers]):
    """The tuple of what each layer makes of one input."""

    def __init__(self, *layers: *Layers) -> None:
        self._hold(layers)

    def forward(self, x: Any) -> Any:
        return self._each([x] * len(self))


class AddInto(Numbered, Generic[*Layers]):
    """The sum of what each layer makes of its own input, from a tuple of inputs."""

    def __init__(self, *layers: *Layers) -> None:
        if not layers:
            raise ConfigError("AddInto needs at least one layer")
        self._hold(layers)

    def forward(self, x: Sequence[Any]) -> Any:
        if not isinstance(x, tuple | list) or len(x) != len(self):
            found = len(x) if isinstance(x, tuple | list) else f"a {type(x).__name__}"
            raise ShapeError(f"AddInto needs a tuple of {len(self)} inputs but gets {found}")
        results = self._each(x)
        rules.add_into(tuple(need_tensor("AddInto", result)._spec for result in results))
        return reduce(operator.add, results)

"""Subscripted tensor classes at run time: `Tensor2D[L[3], L[4]]` makes and recognises tensors.

The subscript is an alias of `typing`'s own kind, so unions, substitution and introspection work as
for any generic class. Its origin is a subclass made for it, whose `isinstance` checks the sizes,
tape and dtype: beartype and jaxtyping look at the origin alone. No tensor has that class.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import (  # type: ignore[attr-defined]
    TYPE_CHECKING,
    Any,
    ForwardRef,
    Literal,
    Self,
    _GenericAlias,
)

import numpy as np

from ..._devices.dtypes import BY_NAME
from ..._errors import DTypeError, ShapeError, TapeError
from .. import creation
from ..core import Core
from .patterns import Pattern, ShapePattern, read_axis, type_name


class Checker(type):
    """The class of a hint's origin."""

    _general: type
    _pattern: Pattern

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Core) and cls._pattern.mismatch_alone(x, "it") is None

    def __instancecheck_str__(cls, x: object) -> str:
        """beartype asks this for its message."""
        return str(cls._pattern.mismatch_alone(x, "it") or "")


class Hint(_GenericAlias, _root=True):  # type: ignore[misc, call-arg]
    """A tensor class with all its arguments, the defaults included."""

    def copy_with(self, args: tuple[Any, ...]) -> Any:
        return self._general[args]

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, self.__origin__)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return (self._general,)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Hint):
            return NotImplemented
        return self._general is other._general and self.__args__ == other.__args__

    def __hash__(self) -> int:
        return hash((self._general, self.__args__))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._general, self.__args__)

    def __repr__(self) -> str:
        return f"{self._general.__name__}[{', '.join(map(type_name, self.__args__))}]"


@lru_cache(maxsize=4096)
def _subscript(cls: Any, given: tuple[Any, ...]) -> Hint:
    parameters = cls.__parameters__
    takes_tuple, rank = Typed in cls.__bases__, len(parameters) - 2
    if not (takes_tuple or len(given) >= rank) or len(given) > len(parameters):
        needed = "a tuple type" if takes_tuple else f"{rank} sizes" if rank != 1 else "1 size"
        raise ShapeError(
            f"{cls.__name__} takes {needed}, then a tape and a dtype if they are not NoTape and "
            f"f32, but gets {len(given)} arguments"
        )
    args = (*map(_as_type, given), *(p.__default__ for p in parameters[len(given) :]))
    *axes, tape, dtype = args
    shape = ShapePattern.read(*axes) if takes_tuple else ShapePattern(tuple(map(read_axis, axes)))
    members = {"_general": cls, "_pattern": Pattern.read(shape, tape, dtype), "__slots__": ()}
    origin: Any = Checker(cls.__name__, (cls,), {**members, "__module__": cls.__module__})
    origin.__parameters__ = parameters
    return Hint(origin, args)


def _as_type(argument: Any) -> Any:
    if isinstance(argument, str):
        return ForwardRef(argument)
    return Literal[argument] if isinstance(argument, int) else argument


def is_tensor_type(hint: object) -> bool:
    return isinstance(hint, Hint) or (isinstance(hint, type) and issubclass(hint, Typed))


def pattern_of(cls: Any) -> Pattern:
    """What a hint, its origin or a bare tensor class demands. As to mypy, a bare rank class has
    the default tape and dtype, and a bare `Tensor` is any tensor."""
    if not hasattr(cls, "_pattern"):
        cls = cls[(Any,) * (3 if Typed in cls.__bases__ else len(cls.__parameters__) - 2)]
    pattern: Pattern = cls._pattern
    return pattern


class Typed(Core):
    """What a tensor type can do."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __class_getitem__(cls, given: Any) -> Hint:
            given = given if isinstance(given, tuple) else (given,)
            try:
                hash(given)
            except TypeError:
                return _subscript.__wrapped__(cls, given)
            return _subscript(cls, given)

    def __new__(cls, data: Any, *, device: str | None = None) -> Self:
        """A copy of `data`, which must have this type's sizes. Floats take this type's precision.

        >>> from typing import Literal as L
        >>> from typedtensor import Tensor1D
        >>> Tensor1D[L[2]](np.array([1.0, 2.0]))
        Tensor1D[2, NoTape, f32]([1., 2.])
        """
        dtypes = pattern_of(cls).dtype.allowed
        dtype = BY_NAME[dtypes[0]] if len(dtypes) == 1 else None
        made: Self = _finished(cls, creation.tensor(data, dtype=dtype, device=device))
        return made

    @classmethod
    def check(cls, x: object) -> Self:
        """`x` itself, once it is seen to have this type's sizes, tape and dtype."""
        if (error := pattern_of(cls).mismatch_alone(x, f"{cls.__name__}.check")) is not None:
            raise error
        return x  # type: ignore[return-value]

    @classmethod
    def zeros(cls, *, device: str | None = None) -> Self:
        """Zeros of this type, whose sizes must be literals."""
        made: Self = _made(cls, creation.zeros, device=device)
        return made

    @classmethod
    def ones(cls, *, device: str | None = None) -> Self:
        """Ones of this type, whose sizes must be literals."""
        made: Self = _made(cls, creation.ones, device=device)
        return made

    @classmethod
    def rand(cls, *, device: str | None = None, rng: np.random.Generator | None = None) -> Self:
        """Draws of this type from the uniform distribution on [0, 1)."""
        made: Self = _made(cls, creation.rand, device=device, rng=rng)
        return made

    @classmethod
    def randn(cls, *, device: str | None = None, rng: np.random.Generator | None = None) -> Self:
        """Draws of this type from the standard normal distribution."""
        made: Self = _made(cls, creation.randn, device=device, rng=rng)
        return made


def _made(cls: type, make: Callable[..., Any], **options: Any) -> Any:
    pattern, name = pattern_of(cls), make.__name__
    if pattern.shape.rest or not all(isinstance(axis, int) for axis in pattern.shape.head):
        raise ShapeError(
            f"{cls.__name__}.{name} needs literal sizes but the type has {pattern.shape}; "
            f"pass the sizes as arguments, with `tt.{name}(...)`"
        )
    dtypes = pattern.dtype.allowed
    if len(dtypes) > 1 and (pattern.dtype.variable or "f32" not in dtypes):
        raise DTypeError(
            f"{cls.__name__}.{name} needs one dtype in the type; "
            f"pass it as an argument, with `tt.{name}(..., dtype=x.dtype)`"
        )
    dtype = BY_NAME[dtypes[0] if len(dtypes) == 1 else "f32"]
    return _finished(cls, make(*pattern.shape.head, dtype=dtype, **options))


def _finished(cls: type, tensor: Any) -> Any:
    """A new tensor, checked, with the tape that its type names."""
    pattern = pattern_of(cls)
    if pattern.tape.variable is not None:
        raise TapeError(
            f"{cls.__name__} cannot tell which tape {pattern.tape.variable} stands for; "
            "leave it out of the type, and call `.tape_like(x)` on the result"
        )
    tensor = tensor if "NoTape" in pattern.tape.allowed else tensor.trace()
    if (error := pattern.mismatch_alone(tensor, cls.__name__)) is not None:
        raise error
    return tensor

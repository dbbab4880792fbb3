"""The dtypes. Each is a class, so that it can stand in a type as well as in an argument."""

from typing import Any, ClassVar, Final

import numpy as np

from .._errors import DTypeError


class _Named(type):
    # With these `f32 | f64` prints its members by `repr`, as beartype insists that it does.
    __origin__, __args__ = None, ()

    @property
    def type(cls) -> Any:
        """NumPy's scalar type, by whose name jaxtyping tells dtypes apart."""
        return cls._numpy.type  # type: ignore[attr-defined]

    def __repr__(cls) -> str:
        return cls.__name__


class DType(metaclass=_Named):
    """The base of the dtypes, and the bound of a type variable that stands for one."""

    _numpy: ClassVar[np.dtype[Any]]


class f16(DType):
    """IEEE half precision. Arithmetic on it is done in `f32` and rounded once."""

    _numpy = np.dtype(np.float16)


class _Bfloat16:
    """NumPy's dtype for bf16, fetched on first use: ml_dtypes is slow to import."""

    def __get__(self, instance: object, owner: object) -> np.dtype[Any]:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype


class bf16(DType):
    """Half precision with the range of `f32`. Arithmetic on it is done in `f32`."""

    _numpy: ClassVar[Any] = _Bfloat16()


class f32(DType):
    """Single precision, the default."""

    _numpy = np.dtype(np.float32)


class f64(DType):
    """Double precision."""

    _numpy = np.dtype(np.float64)


class i32(DType):
    """32-bit signed integers."""

    _numpy = np.dtype(np.int32)


class i64(DType):
    """64-bit signed integers, the default for labels and indices."""

    _numpy = np.dtype(np.int64)


class u8(DType):
    """8-bit unsigned integers."""

    _numpy = np.dtype(np.uint8)


class bool_(DType):
    """Truth values, for masks."""

    _numpy = np.dtype(np.bool_)


# Below the public classes a dtype goes by its name, as it does in the rules.
BY_NAME: Final[dict[str | None, type[DType]]] = {
    dtype.__name__: dtype for dtype in (f16, bf16, f32, f64, i32, i64, u8, bool_)
}


class _ToNumpy(dict[str | None, np.dtype[Any]]):
    def __missing__(self, name: str | None) -> np.dtype[Any]:
        return self.setdefault(name, BY_NAME[name]._numpy)


class _FromNumpy(dict[np.dtype[Any], str]):
    def __contains__(self, dtype: Any) -> bool:
        known = super().__contains__(dtype)
        return known or (getattr(dtype, "name", None) == "bfloat16" and dtype == bf16._numpy)

    def __missing__(self, dtype: np.dtype[Any]) -> str:
        if dtype not in self:
            raise KeyError(dtype)
        return self.setdefault(dtype, bf16.__name__)

    def get(self, dtype: Any, default: Any = None, /) -> Any:
        return self[dtype] if dtype in self else default  # noqa: SIM401


# Look things up in these two, and iterate over `BY_NAME`: an entry may be added on first use.
TO_NUMPY: Final = _ToNumpy()
FROM_NUMPY: Final = _FromNumpy({x._numpy: x.__name__ for x in BY_NAME.values() if x is not bf16})


def name_of(dtype: object) -> str:
    """The name of what a user gave as `dtype=`."""
    if isinstance(dtype, _Named) and dtype.__name__ in BY_NAME:
        return dtype.__name__
    names = ", ".join(map(str, BY_NAME))
    raise DTypeError(f"{dtype!r} is not a dtype of typedtensor; use one of its {names}")


WIDENED: Final[dict[np.dtype[Any], np.dtype[Any]]] = {
    np.dtype(np.int8): np.dtype(np.int32),
    np.dtype(np.int16): np.dtype(np.int32),
    np.dtype(np.uint16): np.dtype(np.int32),
    np.dtype(np.uint32): np.dtype(np.int64),
}
"""How integers that tensors lack are read from files and datasets."""

"""From whatever a user has to a NumPy array that is ours alone."""

from typing import Any

import numpy as np

from .._devices.dtypes import FROM_NUMPY, TO_NUMPY
from .._errors import DTypeError, ShapeError, TypedTensorError
from .._shapes.dtypes import BOOL, FLOATS, INTEGER_RANGES, OVERFLOWS, need_finite_fit
from . import dlpack

HostArray = np.ndarray[Any, Any]


def to_array(data: object, dtype: str | None) -> HostArray:
    """A C-contiguous copy in native byte order. Without a dtype, Python floats give f32, Python
    ints give i64, and arrays keep their own."""
    array, is_python = _as_array(data)
    found = FROM_NUMPY.get(
        array.dtype.newbyteorder("=") if array.dtype.kind != "V" else array.dtype
    )
    if found is None and array.dtype.kind not in "iuf":
        raise DTypeError(
            f"a tensor holds real numbers or truth values, not {array.dtype}; "
            "convert the data first, as with `numpy.asarray(data, dtype=float)`"
        )
    is_float = found in FLOATS or array.dtype.kind == "f"
    if is_python and is_float and dtype not in FLOATS:
        _refuse_huge_integers(data, array)
    if dtype is None:
        dtype = "f32" if is_python and is_float else found
    if dtype is None:
        target = "f64" if is_float else "i64"
        raise DTypeError(f"typedtensor has no {array.dtype}; pass `dtype=tt.{target}` to convert")
    if dtype not in FLOATS and array.size:
        if is_float:
            raise DTypeError(
                f"cannot make {dtype} from floats without losing their fractions; "
                f"make a float tensor and call `.astype({dtype})` if you mean that"
            )
        for extreme in (int(array.min()), int(array.max())):
            if extreme not in INTEGER_RANGES[dtype]:
                cure = "; make a mask with `!= 0`" if dtype == BOOL else ""
                raise DTypeError(f"{extreme} does not fit {dtype}{cure}")
    with np.errstate(all="ignore"):
        result = np.array(array, TO_NUMPY[dtype], order="C")
    if dtype in OVERFLOWS and found != dtype and (infinite := np.isinf(result)).any():
        given = np.abs(array[infinite].astype(np.float64))
        need_finite_fit("a tensor", dtype, given.min())
    return result


def _refuse_huge_integers(data: object, array: HostArray) -> None:
    """NumPy turns a list of integers into floats when no one of its integer dtypes holds all."""
    if array.size and np.abs(array).max() >= 2.0**63:
        items = np.array(data, dtype=object).ravel()
        if all(isinstance(item, int) for item in items):
            huge = max(items, key=abs)
            raise DTypeError(f"{huge} does not fit i64; pass `dtype=tt.f64` to round it")


def _as_array(data: Any) -> tuple[HostArray, bool]:
    """The data as an array, and whether it was made of Python numbers, which have no dtype."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise DTypeError("a tensor has no mask; choose what stands in with `array.filled(value)`")
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return dlpack.receive(data), False
    try:
        array = np.asarray(data)
    except TypedTensorError:
        raise
    except TypeError:
        if not hasattr(data, "__dlpack__"):
            raise
        return dlpack.receive(data), False  # PyTorch gives NumPy no bf16.
    except ValueError as error:
        raise ShapeError(f"the rows of this data differ in length; pad them ({error})") from None
    if array.dtype == object and not isinstance(data, np.ndarray) and hasattr(data, "__array__"):
        return _as_array(array.tolist())[0], False  # A data frame whose columns differ in dtype.
    return array, _has_python_numbers_only(data)


def _has_python_numbers_only(data: object) -> bool:
    while isinstance(data, list | tuple | range) and data:
        data = data[0]
    return isinstance(data, int | float | list | tuple | range) and not isinstance(data, np.generic)

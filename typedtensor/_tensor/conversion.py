"""From whatever a user has to a NumPy array that is ours alone."""

from typing import Any

import numpy as np

from .._devices.dtypes import FROM_NUMPY, TO_NUMPY
from .._errors import DTypeError, ShapeError, TypedTensorError
from .._shapes.dtypes import BOOL, FLOATS, INTEGER_RANGES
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
        return np.array(array, TO_NUMPY[dtype], order="C")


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

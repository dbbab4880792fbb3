"""CuPy's arrays and functions, with CuPy's signatures, over NumPy arrays that are kept hidden."""

from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .runtime import LOG, Device, current_card, need_no_capture, register

_SCALARS = (bool, int, float, np.generic)
_ATOMIC = ("int32", "uint32", "uint64", "float16", "float32", "float64")


def _moved(x):
    """The elements of an array that is about to be read or written."""
    if not isinstance(x, ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    if x._card != current_card():
        raise ValueError(f"the array is on card {x._card} but card {current_card()} is current")
    need_no_capture()
    return x._host


def _computed(x):
    host = x if isinstance(x, _SCALARS) else _moved(x)
    if not isinstance(host, int | float) and host.dtype.name == "bfloat16":
        raise TypeError("CuPy computes in bf16 only in part; widen it")
    return host


def _new(host):
    need_no_capture()
    return ndarray(np.asarray(host), None, current_card())


def _quietly(function, *args, **kwargs):
    with np.errstate(all="ignore"):
        return function(*args, **kwargs)


def _indexing(function, *args):
    try:
        return function(*args)
    except IndexError as error:
        raise AssertionError(f"CuPy would wrap this index: {error}") from None


def _key(key):
    """The key for NumPy, and whether it gives a view."""
    parts = key if isinstance(key, tuple) else (key,)
    plain = [x is None or x is ... or isinstance(x, int | np.integer | slice) for x in parts]
    parts = tuple(x if simple else _moved(x) for x, simple in zip(parts, plain, strict=True))
    LOG["read"] += any(getattr(x, "dtype", None) == np.bool_ for x in parts)  # for the count
    if all(plain) and not any(x is ... for x in parts):
        parts += (...,)
    return parts, all(plain)


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *args, out=None):
        if out is None:
            return _new(_quietly(self._function, *map(_computed, args)))
        _quietly(self._function, *map(_computed, args), out=_computed(out))
        return out

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        if self._function is not np.add:
            raise NotImplementedError(f"`{self._function.__name__}.reduce` is not supported yet")
        return array.sum(axis, dtype, out, keepdims)

    def at(self, a, indices, b):
        if self._function is not np.add or a.dtype.name not in _ATOMIC:
            raise TypeError(f"there is no atomic {self._function.__name__} for {a.dtype}")
        _indexing(_quietly, np.add.at, _computed(a), _key(indices)[0], _computed(b))


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, base, card):
        self._host, self.base, self._card = host, base, card
        self.shape, self.dtype, self.strides = host.shape, host.dtype, host.strides
        self.ndim, self.size, self.itemsize = host.ndim, host.size, host.itemsize
        self.nbytes, self.device = host.nbytes, Device(card)

    @property
    def flags(self):
        return SimpleNamespace(
            c_contiguous=self._host.flags.c_contiguous, owndata=self.base is None
        )

    @property
    def data(self):
        owner = self if self.base is None else self.base
        owner._span = range(*byte_bounds(owner._host))
        register(owner)
        return SimpleNamespace(ptr=self._host.ctypes.data)

    def _view(self, host):
        return ndarray(host, self if self.base is None else self.base, self._card)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def get(self):
        LOG["download"] += 1
        return _moved(self).copy()

    def tobytes(self):
        with self.device:
            return self.get().tobytes()

    def set(self, arr):
        assert isinstance(arr, np.ndarray) and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        LOG["upload"] += 1
        _moved(self)[...] = arr

    def _number(self):
        assert self.size == 1
        LOG["read"] += 1
        return self._host.item()

    def __bool__(self):
        return bool(self._number())

    def __int__(self):
        return int(self._number())

    def __float__(self):
        return float(self._number())

    def __dlpack__(self, *, stream=None, **options):
        return _Exported.of(self).__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, self._card

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        parts, is_view = _key(key)
        if is_view:
            return self._view(self._host[parts])
        return _new(np.array(_indexing(_moved(self).__getitem__, parts)))

    def __setitem__(self, key, value):
        host = value if isinstance(value, _SCALARS) else _moved(value)
        _indexing(_moved(self).__setitem__, _key(key)[0], host)

    def fill(self, value):
        self[...] = value

    def copy(self, order="C"):
        """It lands on the current card, so it is also the way from one card to another."""
        LOG["peer"] += self._card != current_card()
        return _new(self._host.copy(order))

    def astype(self, dtype, order="K", copy=True):
        if not copy and self.dtype == dtype:
            return self
        return _new(_quietly(_moved(self).astype, dtype, order))

    def view(self, dtype=None):
        return self._view(self._host.view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape):
        host = self._host.reshape(*shape)
        if host.size and not np.may_share_memory(host, self._host):
            _moved(self)
            return _new(host)
        return self._view(host)

    def ravel(self):
        return (self if self._host.flags.c_contiguous else _new(_moved(self).copy())).reshape(-1)

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def swapaxes(self, first, second):
        return self._view(self._host.swapaxes(first, second))

    def diagonal(self, offset=0, axis1=0, axis2=1):
        return self._view(self._host.diagonal(offset, axis1, axis2))

    def take(self, indices, axis=None):
        return _new(_indexing(_moved(self).take, _moved(indices), axis))

    def _along(self, name, axis, **options):
        if axis == () or (axis is not None and not self.ndim):
            raise np.exceptions.AxisError(f"axis {axis} of an array of rank {self.ndim}")
        return _new(_quietly(getattr(_computed(self), name), axis=axis, **options))

    def sum(self, axis=None, dtype=None, out=None, keepdims=False):
        assert out is None
        return self._along("sum", axis, dtype=dtype, keepdims=keepdims)

    def cumsum(self, axis=None, dtype=None):
        return self._along("cumsum", axis, dtype=dtype)

    def __matmul__(self, other):
        return _new(_quietly(np.matmul, _computed(self), _computed(other)))


def _reduction(name):
    return lambda self, axis=None, *, keepdims=False: self._along(name, axis, keepdims=keepdims)


for _name in ("max", "min", "prod", "argmax", "argmin", "any", "all"):
    setattr(ndarray, _name, _reduction(_name))


def _last_of_several_nans(name):
    """CuPy's reduction does not prefer the first NaN, as it does the first of a tie."""
    plain = getattr(ndarray, name)

    def position(self, axis=None, *, keepdims=False):
        host = _computed(self)
        if host.dtype.kind == "f":
            later = np.flip(np.flip(np.isnan(host)).cumsum(axis).reshape(host.shape)) > 1
            self = _new(np.where(later & np.isnan(host), host.dtype.type(0), host))
        return plain(self, axis, keepdims=keepdims)

    return position


for _name in ("argmax", "argmin"):
    setattr(ndarray, _name, _last_of_several_nans(_name))


def _operators(short, function):
    call = ufunc(function)
    setattr(ndarray, f"__{short}__", lambda *args: call(*args))
    setattr(ndarray, f"__r{short}__", lambda self, other: call(other, self))
    setattr(ndarray, f"__i{short}__", lambda self, other: call(self, other, out=self))


_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "rshift": "right_shift",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "neg": "negative",
    "invert": "invert",
    "abs": "abs",
}
for _short, _name in _OPERATORS.items():
    _operators(_short, getattr(np, _name))


class _Exported(np.ndarray):
    """As in CuPy, a capsule keeps the array that it came from alive."""

    @classmethod
    def of(cls, array):
        exported = _moved(array).view(cls)
        exported.source = array
        return exported


def from_dlpack(array):
    assert array.__dlpack_device__() == (2, current_card())
    return _new(np.from_dlpack(array))


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        _moved(a)
        return a
    LOG["upload"] += 1
    host = np.array(a, dtype, order=order or "K")
    if not host.ndim and host == 0:  # CuPy clears a scalar's bytes, and so the sign of -0.0.
        host[...] = 0
    return _new(host)


def empty(shape, dtype=float):
    """Every bit is set, which is NaN or -1, so that reading it shows."""
    host = np.empty(shape, dtype)
    if host.nbytes < 1 << 24:
        host.reshape(-1).view(np.uint8).fill(255)
    return _new(host)


def concatenate(tup, axis=0):
    return _new(np.concatenate(list(map(_moved, tup)), axis))


def argsort(a, axis=-1, kind=None):
    assert kind in (None, "stable")
    return a._along("argsort", axis, kind="stable")


def nonzero(a):
    LOG["read"] += 1
    return tuple(map(_new, np.nonzero(_computed(a))))


def ravel_multi_index(multi_index, dims):
    return _new(np.ravel_multi_index(tuple(map(_moved, multi_index)), dims))


_UFUNCS = """exp expm1 log log1p tanh sin cos sqrt maximum minimum isnan
floor ceil rint fmod floor_divide log2 log10 tan sinh cosh
arcsin arccos arctan arcsinh arccosh arctanh arctan2"""
_FUNCTIONS = from_dlpack, asarray, empty, concatenate, argsort, nonzero, ravel_multi_index
NAMES = {
    "ndarray": ndarray,
    **{name: ufunc(getattr(np, name)) for name in [*_UFUNCS.split(), *_OPERATORS.values()]},
    **{
        name: getattr(np, name)
        for name in ("float32", "float64", "int32", "int64", "uint32", "uint64")
    },
    **{function.__name__: function for function in _FUNCTIONS},
    "where": ufunc(np.where),
    "array": lambda obj, order="K": _new(_moved(obj).copy(order)),
    "zeros": lambda shape, dtype=float: _new(np.zeros(shape, dtype)),
    "ones": lambda shape, dtype=float: _new(np.ones(shape, dtype)),
    "full": lambda shape, fill_value, dtype=None: _new(np.full(shape, fill_value, dtype)),
    "arange": lambda start, dtype=None: _new(np.arange(start, dtype=dtype)),
    "stack": lambda tup, axis=0: _new(np.stack(list(map(_moved, tup)), axis)),
    "diff": lambda a: _new(np.diff(_computed(a))),
    "flip": lambda a, axis=None: a._view(np.flip(a._host, axis)),
    "broadcast_to": lambda array, shape: array._view(np.broadcast_to(array._host, shape)),
}

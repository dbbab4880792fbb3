"""The rule of `x[key] = value`."""

from itertools import dropwhile

from .elementwise import Operand, combine, need_fit
from .indexing import Key, index
from .spec import Spec, rule


@rule()
def with_index(x: Spec, key: Key, value: Operand) -> Spec:
    """The value broadcasts to `x[key]`. As in NumPy, it may have more leading axes of size 1."""
    place = index(x, key)
    if isinstance(value, Spec):
        shape = value.shape
        if len(tuple(dropwhile(lambda size: size == 1, shape))) <= len(place.shape):
            shape = shape[max(len(shape) - len(place.shape), 0) :]
        need_fit("`x[...] = value`", "a value", shape, place.shape)
        value = Spec((), value.dtype)
    return combine("`x[...] = value`", x, value)

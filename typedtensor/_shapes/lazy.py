"""Rules of the lazy graph's own functions."""

from .._errors import ShapeError
from .dims import UNKNOWN, Dim, show
from .spec import Spec, rule


@rule()
def placeholder(*sizes: Dim, dtype: str | None = "f32") -> Spec:
    if any(isinstance(size, int) and size < -1 for size in sizes):
        raise ShapeError(
            f"placeholder needs sizes of zero or more, or -1 for any, but gets {show(sizes)}"
        )
    return Spec(tuple(UNKNOWN if size == -1 else size for size in sizes), dtype)


@rule()
def access_elem(x: Spec) -> Spec:
    return Spec((), x.dtype)

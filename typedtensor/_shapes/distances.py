"""Rules of distances and angles between vectors."""

from .._errors import ShapeError
from . import dtypes
from .axes import Axes, resolve_axis
from .dims import differ
from .elementwise import broadcast, of_floats
from .reductions import reduced, statistic
from .spec import Spec, rule


@rule()
def cdist(a: Spec, b: Spec) -> Spec:
    if len(a.shape) < 2 or len(b.shape) < 2:
        raise ShapeError(f"cdist needs a point in each row of two matrices but gets {a} and {b}")
    if differ(a.shape[-1], b.shape[-1]):
        raise ShapeError(f"cdist needs points of one width but gets {a} and {b}")
    dtype = dtypes.common("cdist", a, b)
    dtypes.need_float("cdist", dtype)
    return Spec((*broadcast("cdist", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]), dtype)


@rule()
def normalize(input: Spec, axis: Axes = 1) -> Spec:
    statistic("normalize", input, axis)
    return input


@rule()
def cosine_similarity(x1: Spec, x2: Spec, axis: int = 1) -> Spec:
    both = of_floats("cosine_similarity", x1, x2)
    return Spec(reduced("cosine_similarity", both, axis, False), both.dtype)


@rule()
def pairwise_distance(x1: Spec, x2: Spec, keepdims: bool = False) -> Spec:
    both = of_floats("pairwise_distance", x1, x2)
    resolve_axis("pairwise_distance", both.shape, -1)
    return Spec(reduced("pairwise_distance", both, -1, keepdims), both.dtype)

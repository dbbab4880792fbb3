"""Rules of the functions that prepare data."""

from .._errors import ShapeError
from . import dtypes
from .dims import UNKNOWN, Dim, better_known, differ
from .spec import Spec, rule


def sample_count(*sources: Spec) -> Dim:
    """The size of the first axis, which the sources of `batches` share."""
    if not sources:
        raise ShapeError("batches needs at least one tensor or array")
    count: Dim = UNKNOWN
    for source in sources:
        if not source.shape:
            raise ShapeError("batches needs samples along a first axis but gets a scalar")
        if differ(count, source.shape[0]):
            raise ShapeError(
                f"batches needs the same number of samples in each source but gets "
                f"{' and '.join(map(str, sources))}: {count} is not {source.shape[0]}"
            )
        count = better_known(count, source.shape[0])
    return count


@rule()
def batches(*sources: Spec, size: Dim, drop_last: bool = False) -> tuple[Spec, ...]:
    """One batch of each source. Its first axis is unknown where the last batch may be short."""
    sample_count(*sources)
    if isinstance(size, int) and size < 1:
        raise ShapeError(f"batches needs a size of 1 or more but gets {size}")
    first = size if drop_last else UNKNOWN
    return tuple(Spec((first, *source.shape[1:]), source.dtype) for source in sources)


@rule()
def one_hot(labels: Spec, classes: Dim, dtype: str | None = "f32") -> Spec:
    dtypes.need_integer("one_hot", labels.dtype, "integer labels")
    if isinstance(classes, int) and classes < 1:
        raise ShapeError(f"one_hot needs 1 class or more but gets {classes}")
    return Spec((*labels.shape, classes), dtype)


def common_step(*sequences: Spec) -> Spec:
    """What the sequences of `pad_sequences` hold at each position of their first axis."""
    if not sequences:
        raise ShapeError("pad_sequences needs at least one sequence")
    first = sequences[0]
    for sequence in sequences:
        if not sequence.shape:
            raise ShapeError("pad_sequences needs a list of sequences but gets a scalar in it")
        if sequence.shape[1:] != first.shape[1:]:
            raise ShapeError(
                f"pad_sequences needs sequences that differ only in their first axis "
                f"but gets {first} and {sequence}"
            )
    return Spec(first.shape[1:], dtypes.common("pad_sequences", *sequences))

"""Rules of the ops on batches of sequences of different lengths."""

from typing import Final

from .._errors import ConfigError, ShapeError
from . import dtypes
from .attention import embedding
from .dims import UNKNOWN, Dim, Shape, better_known, differ
from .elementwise import need_same
from .losses import reduced
from .settings import need_size
from .spec import Spec, rule

BAG_MODES: Final = ("sum", "mean", "max")


def need_mode(op: str, mode: str) -> str:
    if mode not in BAG_MODES:
        raise ConfigError(f'{op} takes mode="sum", "mean" or "max", not {mode!r}')
    return mode


@rule()
def embedding_bag(
    input: Spec,
    weight: Spec,
    offsets: Spec | None = None,
    per_sample_weights: Spec | None = None,
    include_last_offset: bool = False,
) -> Spec:
    op, rows = "embedding_bag", embedding(input, weight)
    if len(input.shape) != (2 if offsets is None else 1):
        raise ShapeError(
            f"{op} needs ids of shape [bags, length], or a vector of them with `offsets`, "
            f"but gets {input} {'without' if offsets is None else 'with'} offsets"
        )
    bags = input.shape[0]
    if offsets is not None:
        dtypes.need_integer(op, offsets.dtype, "integer offsets")
        if len(offsets.shape) != 1 or (include_last_offset and offsets.shape == (0,)):
            raise ShapeError(f"{op} needs a vector of offsets but gets {offsets}")
        bags = offsets.shape[0] - 1 if include_last_offset else offsets.shape[0]
    if per_sample_weights is None:
        return Spec((bags, rows.shape[-1]), rows.dtype)
    need_same(op, "`per_sample_weights`", per_sample_weights.shape, input.shape)
    return Spec((bags, rows.shape[-1]), dtypes.common(op, per_sample_weights, weight))


@rule("EmbeddingBag.__init__")
def bag_sizes(num_embeddings: Dim, embedding_dim: Dim, include_last_offset: bool = False) -> Shape:
    return (
        need_size("EmbeddingBag", "num_embeddings", num_embeddings, 0),
        need_size("EmbeddingBag", "embedding_dim", embedding_dim, 0),
        int(include_last_offset),
    )


@rule("EmbeddingBag.forward")
def bagged(
    sizes: Shape, ids: Spec, offsets: Spec | None = None, per_sample_weights: Spec | None = None
) -> Spec:
    result = embedding_bag(ids, Spec(sizes[:2], None), offsets, per_sample_weights)
    if offsets is None:
        return result
    return Spec((result.shape[0] - (sizes[2] if sizes[2:] else UNKNOWN), sizes[1]), result.dtype)


@rule()
def ctc_loss(
    log_probs: Spec,
    targets: Spec,
    input_lengths: Spec | Shape,
    target_lengths: Spec | Shape,
    reduction: str = "mean",
) -> Spec:
    op = "ctc_loss"
    if len(log_probs.shape) != 3:
        raise ShapeError(f"{op} needs `log_probs` of [batch, time, classes] but gets {log_probs}")
    dtypes.need_float(op, log_probs.dtype, "float `log_probs`")
    dtypes.need_integer(op, targets.dtype, "integer targets")
    if len(targets.shape) != 2:
        raise ShapeError(
            f"{op} needs targets of [batch, length] but gets {targets}; `tt.data.pad_sequences` "
            "makes them"
        )
    batch = log_probs.shape[0]
    if differ(batch, targets.shape[0]):
        swapped = log_probs.shape[1] == targets.shape[0]
        cure = "; the batch axis comes first, so use `.swapaxes(0, 1)`" if swapped else ""
        raise ShapeError(
            f"{op} needs one row of targets for each sample of {log_probs} but gets {targets}{cure}"
        )
    shape: Shape = (better_known(batch, targets.shape[0]),)
    for name, lengths in ("`input_lengths`", input_lengths), ("`target_lengths`", target_lengths):
        lengths = lengths if isinstance(lengths, Spec) else Spec((len(lengths),), None)
        dtypes.need_integer(op, lengths.dtype, f"integer {name}")
        shape = need_same(op, name, lengths.shape, shape)
    return Spec(reduced(op, shape, reduction), log_probs.dtype)

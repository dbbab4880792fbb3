"""Rules of the losses. A loss never broadcasts its target."""

from typing import Final

from .._errors import ConfigError, DTypeError, ShapeError
from . import dtypes
from .axes import resolve_axis
from .dims import Shape, better_known, show
from .elementwise import alike, need_fit, need_same
from .spec import Spec, rule, rule_family

REDUCTIONS: Final = ("mean", "sum", "none")


def reduced(op: str, shape: Shape, reduction: str, known: tuple[str, ...] = REDUCTIONS) -> Shape:
    if reduction not in known:
        choices = ", ".join(f'"{name}"' for name in known)
        raise ConfigError(f"{op} takes a reduction out of {choices} but gets {reduction!r}")
    return shape if reduction == "none" else ()


def _paired(op: str, input: Spec, target: Spec, *others: Spec | None) -> Spec:
    """The spec of the losses of an input and a target that match element for element."""
    cure = "; losses never broadcast"
    for name, long, short in ("input", input, target), ("target", target, input):
        for axis, size in enumerate(long.shape):
            if size == 1 and alike(long.shape[:axis] + long.shape[axis + 1 :], short.shape):
                cure = f"; losses never broadcast, so use `.squeeze({axis})` on the {name}"
    shape = need_same(op, "a target", target.shape, input.shape, cure)
    dtypes.need_float(op, input.dtype, "a float input")
    dtypes.need_float(op, target.dtype, "a float target")
    return Spec(shape, dtypes.common(op, input, target, *filter(None, others)))


@rule_family("mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss")
def distance(op: str, input: Spec, target: Spec, reduction: str = "mean") -> Spec:
    losses = _paired(op, input, target)
    return Spec(reduced(op, losses.shape, reduction), losses.dtype)


@rule()
def rmse_loss(input: Spec, target: Spec) -> Spec:
    return distance("rmse_loss", input, target)


@rule()
def binary_cross_entropy_with_logits(
    input: Spec,
    target: Spec,
    weight: Spec | None = None,
    reduction: str = "mean",
    pos_weight: Spec | None = None,
) -> Spec:
    op = "binary_cross_entropy_with_logits"
    losses = _paired(op, input, target, weight, pos_weight)
    for what, factor in ("a weight", weight), ("a pos_weight", pos_weight):
        if factor is not None:
            need_fit(op, what, factor.shape, losses.shape)
    return Spec(reduced(op, losses.shape, reduction), losses.dtype)


@rule()
def kl_div(input: Spec, target: Spec, reduction: str = "mean") -> Spec:
    losses = _paired("kl_div", input, target)
    return Spec(
        reduced("kl_div", losses.shape, reduction, (*REDUCTIONS, "batchmean")), losses.dtype
    )


def _class_dtype(op: str, input: Spec, weight: Spec | None) -> str | None:
    if not input.shape:
        raise ShapeError(f"{op} needs the classes on the last axis but gets {input}")
    dtypes.need_float(op, input.dtype, "a float input")
    if weight is None:
        return input.dtype
    need_same(op, "a weight", weight.shape, input.shape[-1:], "; give one for each class")
    return dtypes.common(op, input, weight)


def _labelled(op: str, input: Spec, target: Spec) -> Shape:
    """The shape of the losses: the input's without its last axis."""
    lead = input.shape[:-1]
    if alike(target.shape, lead):
        dtypes.need_integer(op, target.dtype, "integer labels")
        return tuple(map(better_known, lead, target.shape))
    cure = ""
    if alike(target.shape, (*lead, 1)):
        cure = "; use `.squeeze(-1)` on the labels"
    elif alike(target.shape, input.shape):
        cure = "; turn one-hot rows into labels with `.argmax(axis=-1)`"
    elif any(target.shape == input.shape[:at] + input.shape[at + 1 :] for at in range(len(lead))):
        cure = "; the classes go on the last axis, so `permute` the input"
    raise ShapeError(
        f"{op} needs labels of shape {show(lead)} for the input {input} but gets {target}{cure}"
    )


@rule()
def nll_loss(
    input: Spec, target: Spec, weight: Spec | None = None, reduction: str = "mean"
) -> Spec:
    dtype = _class_dtype("nll_loss", input, weight)
    return Spec(reduced("nll_loss", _labelled("nll_loss", input, target), reduction), dtype)


@rule()
def cross_entropy(
    input: Spec, target: Spec, weight: Spec | None = None, reduction: str = "mean"
) -> Spec:
    """A float target of the input's rank holds probabilities; any other holds labels."""
    op = "cross_entropy"
    dtype = _class_dtype(op, input, weight)
    if len(target.shape) != len(input.shape) or target.dtype in dtypes.INTEGERS:
        return Spec(reduced(op, _labelled(op, input, target), reduction), dtype)
    if target.dtype == dtypes.BOOL:
        raise DTypeError(f"{op} needs float probabilities but gets bool_; use `.astype(f32)`")
    shape = need_same(op, "probabilities", target.shape, input.shape, "; losses never broadcast")
    return Spec(reduced(op, shape[:-1], reduction), dtypes.common(op, Spec((), dtype), target))


@rule()
def binary_cross_entropy(
    input: Spec, target: Spec, weight: Spec | None = None, reduction: str = "mean"
) -> Spec:
    op = "binary_cross_entropy"
    losses = _paired(op, input, target, weight)
    if weight is not None:
        need_fit(op, "a weight", weight.shape, losses.shape)
    return Spec(reduced(op, losses.shape, reduction), losses.dtype)


@rule()
def gaussian_nll_loss(
    input: Spec, target: Spec, var: Spec | float, reduction: str = "mean"
) -> Spec:
    op = "gaussian_nll_loss"
    losses = _paired(op, input, target, var if isinstance(var, Spec) else None)
    if isinstance(var, Spec) and var.shape:
        # As in PyTorch, a variance that lacks an axis lacks the last one.
        lacks_last = len(var.shape) == len(losses.shape) - 1
        need_fit(op, "a variance", (*var.shape, 1) if lacks_last else var.shape, losses.shape)
    return Spec(reduced(op, losses.shape, reduction), losses.dtype)


@rule()
def margin_ranking_loss(input1: Spec, input2: Spec, target: Spec, reduction: str = "mean") -> Spec:
    op = "margin_ranking_loss"
    shape = need_same(op, "a second input", input2.shape, input1.shape, "; losses never broadcast")
    losses = _paired(op, Spec(shape, input1.dtype), target, input2)
    return Spec(reduced(op, losses.shape, reduction), losses.dtype)


@rule()
def triplet_margin_loss(
    anchor: Spec, positive: Spec, negative: Spec, reduction: str = "mean"
) -> Spec:
    op, shape = "triplet_margin_loss", anchor.shape
    for what, other in ("a positive", positive), ("a negative", negative):
        shape = need_same(op, what, other.shape, shape, "; losses never broadcast")
    resolve_axis(op, shape, -1)
    dtypes.need_float(op, anchor.dtype)
    return Spec(reduced(op, shape[:-1], reduction), dtypes.common(op, anchor, positive, negative))

"""The table of op cases for the losses and the neural-network ops."""

import numpy as np

import typedtensor as tt
from support.op_case import Case
from typedtensor import nn
from typedtensor._graph.recurrence import GruSweep, LstmSweep, ReluSweep, TanhSweep
from typedtensor._ops.attention import Attend, AttentionWeights, Hide, MergeHeads, SplitHeads
from typedtensor._ops.normalisation import RunningAverage
from typedtensor._tensor.core import apply, apply_all

LABELS = np.array([2, 0, -100, 1])
ODDS = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
CLASS_WEIGHT = [0.5, 2.0, 1.0]
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool)


def spaced(*shape):
    """Shuffled values so far apart that no rounding makes a tie."""
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) / 16 - 1


def same(name, inputs, note="", **options):
    """A function that PyTorch has under the same name and arguments."""
    return Case(
        f"{name} {note}".strip(),
        lambda *x: getattr(nn, name)(*x, **options),
        inputs,
        lambda torch, *x: getattr(torch.nn.functional, name)(*x, **options),
    )


def class_weighted(name, inputs, note, **options):
    return Case(
        f"{name} {note}",
        lambda x, y: getattr(nn, name)(x, y, tt.tensor(CLASS_WEIGHT, dtype=x.dtype), **options),
        inputs,
        lambda torch, x, y: getattr(torch.nn.functional, name)(
            x, y, torch.tensor(CLASS_WEIGHT, dtype=x.dtype), **options
        ),
    )


def last_axes(name, inputs, shape, **options):
    return Case(
        f"{name} over {shape} with {len(inputs) - 1} variables",
        lambda x, *rest: getattr(nn, name)(x, shape, *rest, **options),
        inputs,
        lambda torch, x, *rest: getattr(torch.nn.functional, name)(x, shape, *rest, **options),
    )


def trained_batch_norm(x, weight, bias):
    mean, variance = tt.zeros(2, dtype=x.dtype), tt.ones(2, dtype=x.dtype)
    return nn.batch_norm(x, mean, variance, weight, bias, training=True)


def heads(x):
    return apply(MergeHeads(), apply(SplitHeads(2), x).flip(1))


CASES = [
    *(
        same(name, [(2, 3), (2, 3)], reduction, reduction=reduction)
        for name in ("mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss")
        for reduction in ("mean", "none")
    ),
    same("huber_loss", [(5,), (5,)], "delta", delta=0.7, reduction="sum"),
    Case(
        "rmse_loss", nn.rmse_loss, [(2, 3), (2, 3)], lambda _, x, y: (x - y).square().mean().sqrt()
    ),
    same("binary_cross_entropy_with_logits", [(2, 3), ODDS]),
    same("kl_div", [(2, 3), ODDS], reduction="batchmean"),
    same("kl_div", [(2, 3), np.log(ODDS)], "of logs", reduction="sum", log_target=True),
    *(same("cross_entropy", [(4, 3), LABELS], r, reduction=r) for r in ("mean", "sum", "none")),
    same("cross_entropy", [(2, 3), ODDS], "on probabilities", label_smoothing=0.2),
    class_weighted("cross_entropy", [(4, 3), LABELS], "weighted", label_smoothing=0.1),
    class_weighted("nll_loss", [(4, 3), LABELS], "weighted"),
    same("conv1d", [(2, 2, 6), (3, 2, 3), (3,)], stride=2, padding=1),
    same("conv2d", [(2, 2, 4, 4), (3, 2, 3, 3), (3,)], padding=1),
    same(
        "conv2d", [(1, 4, 5, 4), (2, 2, 2, 3)], "grouped", stride=(2, 1), padding=(0, 2), groups=2
    ),
    same("conv2d", [(1, 2, 5, 5), (2, 1, 2, 2)], "depthwise", dilation=2, groups=2),
    same("conv2d", [(2, 3, 2, 3), (2, 3, 1, 1)], "pointwise"),
    same("conv3d", [(1, 2, 3, 2, 3), (2, 1, 2, 2, 2), (2,)], padding=(1, 0, 0), groups=2),
    same("conv_transpose3d", [(2, 1, 2, 2, 1), (1, 2, 3, 1, 2)], stride=2, padding=(1, 0, 0)),
    same("max_pool3d", [spaced(1, 1, 3, 4, 2)], kernel_size=2, stride=(1, 2, 2)),
    same("avg_pool3d", [(1, 1, 3, 4, 2)], kernel_size=2, stride=(1, 2, 2), padding=(1, 0, 0)),
    same("conv_transpose1d", [(2, 2, 3), (2, 3, 3), (3,)], stride=2),
    same(
        "conv_transpose2d",
        [(1, 2, 3, 2), (2, 1, 3, 3)],
        stride=2,
        padding=1,
        output_padding=1,
        groups=2,
    ),
    same("max_pool1d", [spaced(2, 2, 7)], kernel_size=3, stride=2, ceil_mode=True),
    same("max_pool2d", [spaced(2, 2, 4, 4)], kernel_size=2),
    same("max_pool2d", [spaced(1, 2, 5, 4)], "overlapping", kernel_size=3, stride=2, padding=1),
    same("avg_pool1d", [(2, 2, 6)], kernel_size=3, stride=2, padding=1, count_include_pad=False),
    same("avg_pool2d", [(1, 2, 4, 6)], kernel_size=2),
    same(
        "avg_pool2d",
        [(1, 2, 5, 4)],
        "overlapping",
        kernel_size=3,
        stride=2,
        padding=1,
        ceil_mode=True,
    ),
    same("adaptive_avg_pool2d", [(2, 2, 3, 3)], "global", output_size=1),
    same("adaptive_avg_pool2d", [(1, 2, 5, 4)], output_size=(3, 3)),
    same("adaptive_max_pool2d", [spaced(1, 2, 5, 4)], output_size=(3, 2)),
    same("interpolate", [(1, 2, 2, 3)], "doubling", scale_factor=2),
    same("interpolate", [(1, 2, 3, 3)], "nearest", size=(4, 2)),
    same("interpolate", [(1, 2, 3, 3)], "bilinear", size=(5, 4), mode="bilinear"),
    same("embedding", [np.array([[1, 3], [1, 0]]), (4, 3)]),
    last_axes("layer_norm", [(3, 8), (8,), (8,)], (8,)),
    last_axes("layer_norm", [(2, 2, 3)], (2, 3)),
    last_axes("rms_norm", [(3, 8), (8,)], (8,), eps=1e-6),
    Case(
        "group_norm",
        lambda x, w, b: nn.group_norm(x, 2, w, b),
        [(2, 4, 5), (4,), (4,)],
        lambda torch, x, w, b: torch.nn.functional.group_norm(x, 2, w, b),
    ),
    Case(
        "batch_norm in training",
        trained_batch_norm,
        [(2, 2, 3, 3), (2,), (2,)],
        lambda torch, x, w, b: torch.nn.functional.batch_norm(x, None, None, w, b, training=True),
    ),
    Case(
        "batch_norm by running statistics",
        nn.batch_norm,
        [(3, 2), (2,), np.array([0.5, 2.0]), (2,), (2,)],
    ),
    Case(
        "attention",
        nn.attention,
        [(2, 3, 2), (2, 4, 2), (2, 4, 3), MASK],
        lambda torch, *x: torch.nn.functional.scaled_dot_product_attention(*x),
    ),
    Case(
        "attention, causal",
        lambda q, k, v: nn.attention(q, k, v, causal=True, scale=0.5),
        [(2, 3, 2)] * 3,
        lambda torch, *x: torch.nn.functional.scaled_dot_product_attention(
            *x, is_causal=True, scale=0.5
        ),
    ),
    Case(
        "attention with a bias and shared keys",
        lambda q, k, v, bias: nn.attention(q, k, v, bias=bias),
        [(2, 3, 2), (1, 4, 2), (1, 4, 2), (3, 4)],
        lambda torch, *x: torch.nn.functional.scaled_dot_product_attention(*x),
    ),
    Case(
        "attention in blocks",
        lambda *x: apply_all(Attend(AttentionWeights(True, ("bias", "mask"))), *x)[0],
        [(2, 3, 2), (1, 4, 2), (1, 4, 3), (3, 4), MASK],
    ),
    Case(
        "attention with groups of heads",
        lambda *x: nn.attention(*x, enable_gqa=True),
        [(4, 2, 2), (2, 3, 2), (2, 3, 1)],
        lambda torch, *x: torch.nn.functional.scaled_dot_product_attention(*x, enable_gqa=True),
    ),
    Case("relu6", lambda x: nn.ReLU6()(x * 5), [(3, 4)]),
    Case("masked scores", lambda x, mask: apply(Hide(), x, mask).exp(), [(2, 3, 4), MASK]),
    Case("running average", lambda *x: apply(RunningAverage(), *x), [(2,), (), (2,)]),
    Case(
        "LSTM sweep, in reverse and padded",
        lambda *x: apply_all(LstmSweep("LSTM", True, True, True), *x),
        [(3, 2, 4), (4, 1), (4,), MASK[:, :2, None], (2, 1), (2, 1)],
    ),
    Case(
        "GRU sweep",
        lambda *x: apply_all(GruSweep("GRU", False, False, False), *x),
        [(2, 6), (6, 2), (2,)],
    ),
    *(
        Case(
            sweep.__name__,
            lambda *x, sweep=sweep: apply_all(sweep("RNN", False, True, False), *x),
            [(3, 2), (2, 2), (2,), (2,)],
        )
        for sweep in (TanhSweep, ReluSweep)
    ),
    Case("heads split and merged", heads, [(2, 3, 4)]),
]

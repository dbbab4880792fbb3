"""Losses, normalisations, embedding and attention on random shapes and arguments."""

from functools import partial

import numpy as np
import pytest
from support.closeness import assert_close
from support.layers import agree, choose

import typedtensor as tt
from typedtensor import nn

torch = pytest.importorskip("torch")
torch.set_num_threads(1)
F = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
REDUCTIONS = "mean", "sum", "none"


def shape(rng, low=0, high=3, least=0):
    return tuple(int(n) for n in rng.integers(least, 5, rng.integers(low, high + 1)))


def both(name, *arrays, **options):
    agree(
        torch, partial(getattr(nn, name), **options), partial(getattr(F, name), **options), *arrays
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mse_loss", {}),
        ("l1_loss", {}),
        ("huber_loss", {"delta": 0.6}),
        ("smooth_l1_loss", {"beta": 1.7}),
        ("smooth_l1_loss", {"beta": 0.0}),
        ("binary_cross_entropy_with_logits", {}),
        ("kl_div", {}),
        ("kl_div", {"log_target": True}),
    ],
)
def test_elementwise_losses(name, options):
    rng = np.random.default_rng(0)
    for _ in range(25):
        sizes, reduction = shape(rng), choose(rng, *REDUCTIONS)
        both(name, rng.standard_normal(sizes), rng.random(sizes), reduction=reduction, **options)


def test_binary_cross_entropy_with_weights():
    rng = np.random.default_rng(0)
    weight, positive = rng.random((4, 1)), rng.random(3) * 3
    agree(
        torch,
        lambda x, y: nn.binary_cross_entropy_with_logits(
            x, y, tt.tensor(weight), pos_weight=tt.tensor(positive)
        ),
        lambda x, y: F.binary_cross_entropy_with_logits(
            x, y, torch.tensor(weight), pos_weight=torch.tensor(positive)
        ),
        rng.standard_normal((4, 3)),
        rng.random((4, 3)),
    )


@pytest.mark.parametrize("kind", ["labels", "probabilities", "nll_loss"])
def test_class_losses(kind):
    rng = np.random.default_rng(0)
    name = kind if kind == "nll_loss" else "cross_entropy"
    for _ in range(80):
        reduction, classes = choose(rng, *REDUCTIONS), int(rng.integers(1, 6))
        lead = shape(rng, least=reduction == "mean" or kind == "probabilities")
        weight = choose(rng, None, rng.random(classes) + 0.1)
        options = {"reduction": reduction}
        if kind != "nll_loss":
            options["label_smoothing"] = choose(rng, 0.0, 0.0, 0.3)
        if kind == "probabilities":
            target = rng.dirichlet(np.ones(classes), lead)
        else:
            options["ignore_index"] = ignored = choose(rng, -100, 7, -1)
            target = np.where(rng.random(lead) < 0.3, ignored, rng.integers(0, classes, lead))
            target.flat[:1] = 0

        def ours(x, y, weight=weight, options=options):
            return getattr(nn, name)(
                x, y, weight if weight is None else tt.tensor(weight), **options
            )

        def theirs(x, y, weight=weight, options=options):
            rows = x.reshape(-1, x.shape[-1])
            y = y.reshape(rows.shape if y.is_floating_point() else -1)
            weight = weight if weight is None else torch.tensor(weight)
            losses = getattr(F, name)(rows, y, weight, **options)
            return losses.reshape(x.shape[:-1]) if losses.ndim else losses

        agree(torch, ours, theirs, rng.standard_normal((*lead, classes)), target)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_normalising_the_last_axes(name):
    rng = np.random.default_rng(0)
    for _ in range(40):
        last = choose(rng, shape(rng, 1, 2, least=1), (33,))
        variables = [rng.standard_normal(last) for _ in range(rng.integers(2 + (name[0] == "l")))]
        agree(
            torch,
            lambda x, *rest, last=last: getattr(nn, name)(x, last, *rest),
            lambda x, *rest, last=last: getattr(F, name)(x, last, *rest),
            rng.standard_normal((*shape(rng, 0, 2), *last)),
            *variables,
            tolerance=1e-6,
        )


def test_group_norm():
    rng = np.random.default_rng(0)
    for _ in range(40):
        groups, each = (int(n) for n in rng.integers(1, 4, 2))
        agree(
            torch,
            lambda x, *rest, groups=groups: nn.group_norm(x, groups, *rest),
            lambda x, *rest, groups=groups: F.group_norm(x, groups, *rest),
            rng.standard_normal((choose(rng, 2, 3), groups * each, *shape(rng, 0, 2, least=1))),
            *rng.standard_normal((choose(rng, 0, 2), groups * each)),
            tolerance=1e-7,
        )


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(training):
    rng = np.random.default_rng(0)
    for _ in range(30):
        channels = int(rng.integers(1, 4))
        statistics = rng.random((2, channels))
        ours, theirs = list(map(tt.tensor, statistics)), list(map(torch.tensor, statistics))
        options = {"training": training, "momentum": 0.3, "eps": 1e-3}
        agree(
            torch,
            lambda x, *rest, held=ours, options=options: nn.batch_norm(x, *held, *rest, **options),
            lambda x, *rest, held=theirs, options=options: F.batch_norm(x, *held, *rest, **options),
            rng.standard_normal((choose(rng, 0, 2, 3), channels, *shape(rng, 0, 2, least=1))),
            *rng.standard_normal((rng.integers(3), channels)),
        )
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, 1e-9)


def test_embedding():
    rng = np.random.default_rng(0)
    for _ in range(30):
        ids, table = rng.integers(0, 4, shape(rng)), rng.standard_normal((4, rng.integers(1, 4)))
        both("embedding", np.asarray(ids), table, padding_idx=choose(rng, None, 0, -1))


def test_attention():
    rng = np.random.default_rng(0)
    for _ in range(60):
        lead, (queries, keys, width, out) = shape(rng, 0, 2), rng.integers(1, 5, 4)
        mask = rng.random(choose(rng, (keys,), (queries, keys), (*lead, 1, keys))) < 0.7
        masked, causal = rng.random(2) < 0.5
        allowed = (mask | ~masked) & (np.tri(queries, keys, keys - queries, bool) | ~causal)
        agree(
            torch,
            partial(nn.attention, mask=tt.tensor(mask) if masked else None, causal=causal),
            partial(F.scaled_dot_product_attention, attn_mask=torch.tensor(allowed)),
            rng.standard_normal((*lead, queries, width)),
            rng.standard_normal((*lead, keys, width)),
            rng.standard_normal((*lead, keys, out)),
        )

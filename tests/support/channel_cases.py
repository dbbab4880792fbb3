"""The table of op cases for the layers of channels, and for those of ragged batches."""

import numpy as np

import typedtensor as tt
from support.op_case import Case
from typedtensor import nn

TABLE = np.random.default_rng(0).permutation(10).reshape(5, 2) / 4 - 1
BAGS, IDS = np.array([[1, 4, 0], [2, 2, 2], [3, 0, 2]]), np.array([1, 2, 4, 0, 3, 2])
OFFSETS = np.array([0, 0, 3, 4, 6])


def offsets_beside(x):
    return tt.tensor(OFFSETS, device=x.device)


def bags(note, inputs, **options):
    def ours(ids, table):
        return nn.embedding_bag(
            ids, table, None if ids.ndim > 1 else offsets_beside(ids), **options
        )

    def theirs(torch, ids, table):
        offsets = None if ids.ndim > 1 else torch.tensor(OFFSETS)
        return torch.nn.functional.embedding_bag(ids, table, offsets, **options)

    return Case(f"embedding_bag {note}", ours, inputs, theirs)


def aligned(reduction):
    """The last target repeats a class, and has too few steps for the blank between."""
    targets, steps, lengths = (
        [[1, 1, 2], [2, 9, 9], [9, 9, 9], [2, 2, 0]],
        [5, 3, 2, 2],
        [3, 1, 0, 2],
    )
    rest = steps, lengths, 0, reduction, True

    def ours(x):
        return nn.ctc_loss(x.log_softmax(), tt.tensor(targets, device=x.device), *rest)

    def theirs(torch, x):
        log_probs = x.log_softmax(-1).swapaxes(0, 1)
        return torch.nn.functional.ctc_loss(log_probs, torch.tensor(targets), *rest)

    return Case(f"ctc_loss {reduction}", ours, [(4, 5, 3)], theirs)


def weighted(module, offsets, ids, table, weights):
    options = {"mode": "sum", "include_last_offset": True, "per_sample_weights": weights}
    return module.embedding_bag(ids, table, offsets, **options)


CASES = [
    Case(
        "dropout2d", lambda x: nn.dropout2d(x.trace(), rng=np.random.default_rng(0)), [(2, 3, 1, 2)]
    ),
    Case(
        "instance_norm",
        lambda x, weight, bias: nn.instance_norm(x, weight=weight, bias=bias),
        [(2, 2, 4), (2,), (2,)],
        lambda t, x, weight, bias: t.nn.functional.instance_norm(x, weight=weight, bias=bias),
    ),
    *(
        case
        for mode in ("sum", "mean", "max")
        for case in [
            bags(f"{mode} of rows", [BAGS, TABLE], mode=mode, padding_idx=2),
            bags(f"{mode} at offsets", [IDS, TABLE], mode=mode),
        ]
    ),
    Case(
        "embedding_bag weighted",
        lambda *xs: weighted(nn, offsets_beside(xs[0]), *xs),
        [IDS, TABLE, (6,)],
        lambda torch, *xs: weighted(torch.nn.functional, torch.tensor(OFFSETS), *xs),
    ),
    aligned("mean"),
    aligned("none"),
]

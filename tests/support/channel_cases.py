"""The table of op cases for the layers of channels, and for those of ragged batches."""

import numpy as np

from support.op_case import Case
from typedtensor import nn

TABLE = np.random.default_rng(0).permutation(10).reshape(5, 2) / 4 - 1
BAGS, IDS = np.array([[1, 4, 0], [2, 2, 2], [3, 0, 2]]), np.array([1, 2, 4, 0, 3, 2])
OFFSETS = np.array([0, 0, 3, 4, 6])


def bags(note, inputs, **options):
    return Case(
        f"embedding_bag {note}",
        lambda *xs: nn.embedding_bag(*xs, **options),
        inputs,
        lambda torch, *xs: torch.nn.functional.embedding_bag(*xs, **options),
    )


def weighted(module, ids, table, offsets, weights):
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
            bags(f"{mode} at offsets", [IDS, TABLE, OFFSETS], mode=mode),
        ]
    ),
    Case(
        "embedding_bag weighted",
        lambda *xs: weighted(nn, *xs),
        [IDS, TABLE, OFFSETS, (6,)],
        lambda torch, *xs: weighted(torch.nn.functional, *xs),
    ),
]

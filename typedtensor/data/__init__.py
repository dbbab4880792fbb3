"""Getting data into tensors: batches, padding, one-hot labels and IDX files."""

from typing import TYPE_CHECKING

from ._batches import Batches, batches
from ._encoding import one_hot, pad_sequences
from ._idx import read_idx

if not TYPE_CHECKING:  # A checker that saw it would let any misspelt name pass.
    from .._tensor.spellings import missing_from as _missing_from

    def __getattr__(name: str) -> None:
        _missing_from(__name__, name)


__all__ = ["Batches", "batches", "one_hot", "pad_sequences", "read_idx"]

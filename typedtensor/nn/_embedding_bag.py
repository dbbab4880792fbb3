"""One vector for each bag of ids."""

from __future__ import annotations

from typing import Any, Generic, Literal, TypeAlias

from .._devices.dtypes import DType, f32
from .._errors import ConfigError
from .._ops import bags
from .._shapes import sequences as rules
from .._tensor.core import NoTape, apply
from .._tensor.creation import Rng
from .._tensor.ranks import Tensor2D
from .._tensor.tensor import AnyTensor
from ._arguments import known, label, plain, specs, tensors
from ._embedding import Ids, Width, padding_row
from ._initializers import Initializer, Normal, chosen
from ._module import Module
from ._settings import need_flag

Mode: TypeAlias = Literal["sum", "mean", "max"]


def embedding_bag(
    input: AnyTensor,
    weight: AnyTensor,
    offsets: AnyTensor | None = None,
    *,
    mode: Mode = "mean",
    per_sample_weights: AnyTensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """The sum, mean or maximum of the rows of `weight` for each bag of ids. An empty one gives 0.

    Each row of `input` is a bag. Or `input` is a vector, and `offsets` says where each bag starts,
    and with `include_last_offset` also where the last one ends. The id `padding_idx` is left out.
    """
    op, last = "embedding_bag", bool(include_last_offset)
    given: list[Any] = [*specs(op, input, weight, offsets, per_sample_weights), last]
    rules.embedding_bag(*given)
    if rules.need_mode(op, mode) != "sum" and per_sample_weights is not None:
        raise ConfigError(f'{op} takes `per_sample_weights` only with mode="sum"')
    padding = padding_row(op, padding_idx, weight.shape[0])
    bagging = bags.EmbeddingBag(mode, padding, offsets is not None, last)
    return apply(bagging, input, weight, *tensors(op, offsets, per_sample_weights))


class EmbeddingBag(Module, Generic[Ids, Width]):
    """A learnt vector for each id, reduced over each bag as in `embedding_bag`.

    >>> import typedtensor as tt
    >>> EmbeddingBag(256, 16)(tt.tensor([3, 7, 3, 9]), tt.tensor([0, 1])).shape
    (2, 16)
    """

    weight: Tensor2D[Ids, Width, NoTape, Any]

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        weight_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        kind = "EmbeddingBag"
        rules.need_mode(kind, mode)
        self.mode = mode
        self.include_last_offset = need_flag(kind, "include_last_offset", include_last_offset)
        sizes = plain(num_embeddings), plain(embedding_dim)
        self._sizes = known(rules.bag_sizes(*sizes, include_last_offset))
        self.padding_idx = padding_row(kind, padding_idx, sizes[0])
        init = chosen(weight_init, Normal(0, 1))
        self.weight = init.init(*sizes, dtype=dtype, device=device, rng=rng)
        if self.padding_idx is not None:
            self.weight.mut_data()[self.padding_idx] = 0

    def forward(
        self,
        ids: AnyTensor,
        offsets: AnyTensor | None = None,
        per_sample_weights: AnyTensor | None = None,
    ) -> Any:
        return embedding_bag(
            ids,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

    def _label(self) -> str:
        usual = {"mode": "mean", "include_last_offset": False, "padding_idx": None}
        return label(self, *self.weight.shape, **usual)

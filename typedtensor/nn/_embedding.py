"""Looking up vectors by id."""

from __future__ import annotations

from typing import Any, Generic

from typing_extensions import TypeVar

from .._devices.dtypes import DType, f32
from .._errors import ConfigError
from .._ops.attention import Embed
from .._shapes import attention as rules
from .._tensor.core import NoTape, apply, need_tensor
from .._tensor.creation import Rng
from .._tensor.ranks import Tensor2D
from .._tensor.tensor import AnyTensor
from ._arguments import known, label, plain
from ._initializers import Initializer, Normal, chosen
from ._module import Module

Ids = TypeVar("Ids", bound=int, default=Any)
Width = TypeVar("Width", bound=int, default=Any)


def padding_row(op: str, padding_idx: int | None, rows: int) -> int | None:
    row = plain(padding_idx)
    if row is not None and (type(row) is not int or not -rows <= row < rows):
        raise ConfigError(f"{op} needs `padding_idx` to be one of its {rows} ids but gets {row!r}")
    return None if row is None else row % rows


def embedding(input: AnyTensor, weight: AnyTensor, padding_idx: int | None = None) -> Any:
    """The row of `weight` for each id. An id out of range is an `IndexError`, a negative one too.

    The row at `padding_idx` gets no gradient.
    """
    ids, table = need_tensor("embedding", input), need_tensor("embedding", weight)
    rules.embedding(ids._spec, table._spec)
    return apply(Embed(padding_row("embedding", padding_idx, weight.shape[0])), ids, table)


class Embedding(Module, Generic[Ids, Width]):
    """A learnt vector for each id. The one at `padding_idx` starts at zero and is not trained.

    >>> import typedtensor as tt
    >>> Embedding(256, 16)(tt.tensor([[3, 7, 3]])).shape
    (1, 3, 16)
    """

    weight: Tensor2D[Ids, Width, NoTape, Any]

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        weight_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        self._sizes = known(rules.embedding_sizes(plain(num_embeddings), plain(embedding_dim)))
        self.padding_idx = padding_row("Embedding", padding_idx, self._sizes[0])
        init = chosen(weight_init, Normal(0, 1))
        self.weight = init.init(*self._sizes, dtype=dtype, device=device, rng=rng)
        if self.padding_idx is not None:
            self.weight.mut_data()[self.padding_idx] = 0

    @property
    def num_embeddings(self) -> Ids:
        return self.weight.shape[0]

    @property
    def embedding_dim(self) -> Width:
        return self.weight.shape[1]

    def forward(self, ids: AnyTensor) -> Any:
        return embedding(ids, self.weight, self.padding_idx)

    def _label(self) -> str:
        return label(self, *self.weight.shape, padding_idx=None)

"""The layers of a transformer's encoder and decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Literal, TypeAlias

from .._devices.dtypes import DType, f32
from .._errors import ConfigError
from .._shapes import attention as rules
from .._tensor.core import need_tensor
from .._tensor.creation import Rng
from .._tensor.ranks import A
from .._tensor.tensor import DT, AnyTensor, Tensor, Tp
from ._arguments import label, need_batch_first, plain, specs, together
from ._attention import Heads, MultiheadAttention, Width
from ._initializers import Initializer
from ._linear import Linear
from ._module import Module
from ._normalisation_layers import LayerNorm
from ._settings import need_flag, need_number
from ._simple import Dropout
from ._types import Lead

Activation: TypeAlias = Literal["relu", "gelu"] | Callable[[Any], Any] | Module


class _TransformerLayer(Module, Generic[Width, Heads]):
    _kind: str

    self_attn: MultiheadAttention[Width, Heads]
    linear1: Linear[Width, Any]
    linear2: Linear[Any, Width]
    norm1: LayerNorm[Width]
    norm2: LayerNorm[Width]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: Literal[True] = True,
        norm_first: bool = False,
        bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        kind, decodes = self._kind, "Decoder" in self._kind
        self._sizes = rules.transformer_sizes(kind, *plain((d_model, nhead, dim_feedforward)))
        need_batch_first(kind, batch_first)
        need_number(kind, "dropout", dropout, 0, 1)
        need_number(kind, "layer_norm_eps", layer_norm_eps, 0)
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ConfigError(
                f'{kind} takes as activation "relu", "gelu" or a function, not {activation!r}'
            )
        options: dict[str, Any] = {
            "bias": need_flag(kind, "bias", bias),
            "dtype": dtype,
            "device": device,
        }
        drawn = {**options, "weight_init": weight_init, "bias_init": bias_init, "rng": rng}

        self.self_attn = MultiheadAttention(d_model, nhead, dropout, **drawn)
        if decodes:
            self.multihead_attn = MultiheadAttention(d_model, nhead, dropout, **drawn)
        self.linear1 = Linear(d_model, dim_feedforward, **drawn)
        self.dropout = Dropout(dropout, rng=rng)
        self.linear2 = Linear(dim_feedforward, d_model, **drawn)
        for block in range(1, 4 if decodes else 3):
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **options))
            setattr(self, f"dropout{block}", Dropout(dropout, rng=rng))
        self.activation: Any = activation
        self.norm_first = need_flag(kind, "norm_first", norm_first)

    def _block(self, number: int, x: Any, branch: Callable[[Any], Any]) -> Any:
        norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
        return x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))

    def _feed_forward(self, x: Any) -> Any:
        hidden, activation = self.linear1(x), self.activation
        hidden = activation(hidden) if callable(activation) else getattr(hidden, activation)()
        return self.linear2(self.dropout(hidden))

    def _label(self) -> str:
        named = {"activation": "relu"} if isinstance(self.activation, str) else {}
        return label(self, *self._sizes, **named, norm_first=False)


class TransformerEncoderLayer(_TransformerLayer[Width, Heads]):
    """Self-attention, then a feed-forward network, each with dropout, a residual and a layer norm.

    >>> import typedtensor as tt
    >>> TransformerEncoderLayer(32, 4, 64)(tt.zeros(2, 10, 32), causal=True).shape
    (2, 10, 32)
    """

    _kind = "TransformerEncoderLayer"

    def forward(
        self,
        x: Tensor[tuple[*Lead, A, Width], Tp, DT],
        *,
        mask: AnyTensor | None = None,
        key_mask: AnyTensor | None = None,
        causal: bool = False,
    ) -> Any:
        """The masks are those of `MultiheadAttention`: `True` means attend."""
        rules.encoded(self._sizes, *specs(self._kind, need_tensor(self._kind, x), mask, key_mask))
        masks: dict[str, Any] = {"mask": mask, "key_mask": key_mask, "causal": causal}
        h = self._block(1, together(x, mask, key_mask)[0], lambda h: self.self_attn(h, **masks))
        return self._block(2, h, self._feed_forward)


class TransformerDecoderLayer(_TransformerLayer[Width, Heads]):
    """Self-attention, attention to the encoder's `memory`, then a feed-forward network."""

    _kind = "TransformerDecoderLayer"

    multihead_attn: MultiheadAttention[Width, Heads]
    norm3: LayerNorm[Width]

    def forward(
        self,
        x: Tensor[tuple[*Lead, A, Width], Tp, DT],
        memory: AnyTensor,
        *,
        mask: AnyTensor | None = None,
        memory_mask: AnyTensor | None = None,
        key_mask: AnyTensor | None = None,
        memory_key_mask: AnyTensor | None = None,
        causal: bool = False,
    ) -> Any:
        """`mask`, `key_mask` and `causal` are for the self-attention. `True` means attend."""
        inputs = need_tensor(self._kind, x), need_tensor(self._kind, memory)
        masks = mask, memory_mask, key_mask, memory_key_mask
        rules.decoded(self._sizes, *specs(self._kind, *inputs, *masks))
        h, source = together(*inputs, *masks)[:2]
        own: dict[str, Any] = {"mask": mask, "key_mask": key_mask, "causal": causal}
        cross: dict[str, Any] = {"mask": memory_mask, "key_mask": memory_key_mask}
        h = self._block(1, h, lambda h: self.self_attn(h, **own))
        h = self._block(2, h, lambda h: self.multihead_attn(h, source, **cross))
        return self._block(3, h, self._feed_forward)

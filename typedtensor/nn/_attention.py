"""Scaled dot-product attention, as a function and as a layer."""

from __future__ import annotations

import math
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from .._devices.dtypes import DType, f32
from .._devices.random import stream
from .._ops import attention as ops
from .._ops.live import is_live
from .._shapes import attention as rules
from .._tensor.autodiff.untrained import untrained
from .._tensor.core import Core, NoTape, apply, need_tensor
from .._tensor.creation import Rng
from .._tensor.methods.elementwise import need_probability, noise_key
from .._tensor.ranks import A, Tensor2D
from .._tensor.tensor import DT, AnyTensor, Tensor, Tp
from ._arguments import known, label, need_batch_first, need_range, plain, setting, specs, together
from ._initializers import Initializer, XavierUniform, Zeros, chosen
from ._linear import Linear, linear
from ._module import Module
from ._settings import need_flag, need_number
from ._spellings import ARGUMENTS
from ._types import Lead

Width = TypeVar("Width", bound=int, default=Any)
Heads = TypeVar("Heads", bound=int, default=Any)
KeyWidth = TypeVar("KeyWidth", bound=int, default=Width)
ValueWidth = TypeVar("ValueWidth", bound=int, default=Width)


@ARGUMENTS.explained
def attention(
    q: AnyTensor,
    k: AnyTensor,
    v: AnyTensor,
    mask: AnyTensor | None = None,
    *,
    causal: bool = False,
    bias: AnyTensor | None = None,
    scale: float | None = None,
    dropout_p: float = 0.0,
    enable_gqa: bool = False,
    rng: Rng = None,
) -> Any:
    """`softmax(q @ k.mT * scale + bias) @ v`, where `scale` defaults to `1 / sqrt(width)`.

    The inputs are `[..., length, width]`, and their leading axes broadcast. In `mask`, `True`
    means attend. `causal` aligns the last query with the last key, as a cache of keys needs.
    A query that may attend to nothing gives zeros. Dropout acts when an input owns a tape.
    With `enable_gqa` the keys and values may have fewer heads (axis -3) than the queries.

    >>> import typedtensor as tt
    >>> zero, v = tt.zeros(2, 1), tt.tensor([[2.0], [4.0]])
    >>> attention(zero, zero, v, causal=True).tolist()
    [[2.0], [3.0]]
    """
    name = "attention"
    operands = need_tensor(name, q), need_tensor(name, k), need_tensor(name, v)
    of_q, of_k, of_v, of_mask, of_bias = specs(name, q, k, v, mask, bias)
    rules.attention(of_q, of_k, of_v, of_mask, of_bias, bool(enable_gqa))
    need_probability(name, dropout_p)
    options: dict[str, Any] = {"mask": mask, "bias": bias, "scale": _scale(scale, q)}
    options = {key: value for key, value in options.items() if value is not None}
    if is_live(dropout_p) or dropout_p != 0:
        source = stream(rng)
        if any(x is not None and x._owns_tape for x in (q, k, v, mask, bias)):
            options |= _dropout(dropout_p, source, q)
    weigh = ops.AttentionWeights(bool(causal), tuple(options))
    op = ops.GroupedAttention(weigh) if enable_gqa else ops.Attention(weigh)
    return apply(op, *operands, *options.values())


def _dropout(p: float, rng: Rng, beside: Core) -> dict[str, Any]:
    return {"rate": setting(p, beside), "key": noise_key(beside, rng)}


def _scale(scale: float | None, beside: Core) -> Any:
    if scale is None:
        return None
    return setting(need_range("attention", "scale", scale, low=-math.inf), beside)


class MultiheadAttention(Module, Generic[Width, Heads, KeyWidth, ValueWidth]):
    """Attention with several heads, between projections, over `[batch, length, width]`.

    With `num_kv_heads` the keys and values have only so many heads, which the queries' share.

    >>> import typedtensor as tt
    >>> MultiheadAttention(64, 8)(tt.zeros(4, 10, 64), causal=True).shape
    (4, 10, 64)
    """

    in_proj_weight: Tensor2D[Any, Width, NoTape, Any] | Any
    out_proj: Linear[Width, Width]

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        num_kv_heads: int | None = None,
        batch_first: Literal[True] = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        layer = "MultiheadAttention"
        self._sizes = known(
            rules.multihead_sizes(*plain((embed_dim, num_heads, kdim, vdim, num_kv_heads)))
        )
        need_batch_first(layer, batch_first)
        self.embed_dim: Width = self._sizes[0]
        self.num_heads: Heads = self._sizes[1]
        self.num_kv_heads: int = self.num_heads if num_kv_heads is None else plain(num_kv_heads)
        self.kdim: KeyWidth = self._sizes[2]
        self.vdim: ValueWidth = self._sizes[3]
        self.dropout = need_number(layer, "dropout", dropout, 0, 1)
        self.rng = None if rng is None else stream(rng)

        width = self._sizes[0]
        place: dict[str, Any] = {"dtype": dtype, "device": device, "rng": rng}
        weights, biases = chosen(weight_init, XavierUniform()), chosen(bias_init, Zeros())
        narrow = width // self.num_heads * self.num_kv_heads
        packed = self._sizes[2:] == (width, width) and narrow == width
        self.in_proj_weight = weights.init(3 * width, width, **place) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else weights.init(*shape, **place)
            for shape in ((width, width), (narrow, self.kdim), (narrow, self.vdim))
        )
        self.in_proj_bias: Any = None
        if need_flag(layer, "bias", bias):
            self.in_proj_bias = biases.init_with(
                width + 2 * narrow, fan_in=width, fan_out=width, **place
            )
        out: Any = Linear(width, width, bias, weight_init=weight_init, bias_init=biases, **place)
        self.out_proj = out

    def forward(
        self,
        query: Tensor[tuple[*Lead, A, Width], Tp, DT],
        key: AnyTensor | None = None,
        value: AnyTensor | None = None,
        *,
        mask: AnyTensor | None = None,
        key_mask: AnyTensor | None = None,
        causal: bool = False,
        need_weights: bool = False,
    ) -> Any:
        """The result, of the query's shape. The key defaults to the query, the value to the key.

        In both masks `True` means attend. `mask` is `[queries, keys]`, `[batch, queries, keys]` or
        `[batch, heads, queries, keys]`; `key_mask` is `[batch, keys]`. With `need_weights` the
        result is a pair, whose second holds each head's weights.
        """
        layer = "MultiheadAttention"
        given = specs(layer, need_tensor(layer, query), key, value, mask, key_mask)
        rules.attended(self._sizes, *given)
        key = query if key is None else key
        value = key if value is None else value
        shared = query is key is value
        inputs = together(query, key, value, mask, key_mask)[:3]
        heads: list[int] = [self.num_heads, self.num_kv_heads, self.num_kv_heads]
        q, k, v = map(apply, map(ops.SplitHeads, heads), self._project(*inputs, shared=shared))
        options = _per_head(len(query.shape), mask, key_mask)
        if self.dropout and self.is_training(q):
            options |= _dropout(self.dropout, self.rng, q)
        elif self.dropout and self._mode != "eval":
            q = untrained(q, layer)
        weigh, sharing = ops.AttentionWeights(bool(causal), tuple(options)), heads[0] // heads[1]
        if need_weights:
            k, v = (x.repeat_interleave(sharing, axis=-3) if sharing > 1 else x for x in (k, v))
            weights = apply(weigh, q, k, *options.values())
            return self.out_proj(apply(ops.MergeHeads(), weights @ v)), weights
        op = ops.GroupedAttention(weigh) if sharing > 1 else ops.Attention(weigh)
        return self.out_proj(apply(ops.MergeHeads(), apply(op, q, k, v, *options.values())))

    def _project(self, *inputs: Any, shared: bool) -> Any:
        packed: Any = self.in_proj_weight
        if shared and packed is not None:
            return linear(inputs[0], packed, self.in_proj_bias).chunk(3, axis=-1)
        separate: Any = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        narrow, bias = self.embed_dim // self.num_heads * self.num_kv_heads, self.in_proj_bias
        biases = [None] * 3 if bias is None else bias.split([self.embed_dim, narrow, narrow])
        return map(linear, inputs, separate if packed is None else packed.chunk(3), biases)

    def _label(self) -> str:
        width = self.embed_dim
        defaults = {"kdim": width, "vdim": width, "num_kv_heads": self.num_heads}
        return label(self, *self._sizes[:2], dropout=0, **defaults)


def _per_head(rank: int, mask: Any, key_mask: Any) -> dict[str, Any]:
    """The one mask, if any, that broadcasts to `[..., heads, queries, keys]`."""

    def ranked(x: Any, wanted: int) -> Any:
        return x[(None,) * (wanted - len(x.shape))]

    masks = []
    if mask is not None:
        masks.append(mask if len(mask.shape) > rank else ranked(mask, rank).unsqueeze(-3))
    if key_mask is not None:
        masks.append(ranked(key_mask, rank - 1)[..., None, None, :])
    return {"mask": masks[0] & masks[1] if masks[1:] else masks[0]} if masks else {}

"""Rules of embeddings, attention and the transformer layers."""

from .._errors import DTypeError, ShapeError
from . import dtypes
from .dims import Dim, Shape, better_known, differ, show
from .elementwise import alike, broadcast, need_fit
from .settings import layer_of, need_multiple, need_size
from .spec import Spec, cached, rule, rule_family


@rule("Embedding.__init__")
def embedding_sizes(num_embeddings: Dim, embedding_dim: Dim) -> Shape:
    return (
        need_size("Embedding", "num_embeddings", num_embeddings, 0),
        need_size("Embedding", "embedding_dim", embedding_dim, 0),
    )


@rule("Embedding.forward")
def embedded(sizes: Shape, ids: Spec) -> Spec:
    dtypes.need_integer(f"Embedding({sizes[0]}, {sizes[1]})", ids.dtype, "integer ids")
    return Spec((*ids.shape, sizes[1]), None)


@rule()
def embedding(input: Spec, weight: Spec) -> Spec:
    if len(weight.shape) != 2:
        raise ShapeError(f"embedding needs a weight of shape [ids, width] but gets {weight}")
    return Spec(embedded(weight.shape, input).shape, weight.dtype)


def _leading(op: str, what: str, given: Shape, other: Spec) -> Shape:
    try:
        return broadcast(op, given, other.shape[:-2])
    except ShapeError:
        heads, groups = given[-1], other.shape[-3]
        fewer = isinstance(heads, int) and isinstance(groups, int) and 1 < groups < heads
        cure = "; to share them, pass `enable_gqa=True`" if fewer and len(given) > 1 else ""
        raise ShapeError(
            f"{op} needs {what} whose leading axes broadcast with {show(given)} but gets {other}"
            + cure
        ) from None


def _need_mask(op: str, mask: Spec, scores: Shape, what: str = "a mask") -> None:
    if mask.dtype not in (None, dtypes.BOOL):
        raise DTypeError(
            f"{op} needs {what} of bool_, in which True means attend, but gets {mask.dtype}; "
            "use `== 1` on ones and zeros, or `== 0` on a mask made to be added"
        )
    need_fit(op, what, mask.shape, scores)


@cached
def attention_weights(q: Spec, k: Spec, mask: Spec | None = None, bias: Spec | None = None) -> Spec:
    op = "attention"
    for name, x in ("queries", q), ("keys", k):
        if len(x.shape) < 2:
            raise ShapeError(f"{op} needs {name} of shape [..., length, width] but gets {x}")
    if differ(q.shape[-1], k.shape[-1]):
        cure = "; pass the keys without `.mT`" if k.shape[-2] == q.shape[-1] else ""
        raise ShapeError(f"{op} needs keys as wide as the queries {q} but gets {k}{cure}")
    scores = (*_leading(op, "keys", q.shape[:-2], k), q.shape[-2], k.shape[-2])
    dtypes.need_float(op, q.dtype)
    if mask is not None:
        _need_mask(op, mask, scores)
    if bias is None:
        return Spec(scores, dtypes.common(op, q, k))
    need_fit(op, "a bias", bias.shape, scores)
    return Spec(scores, dtypes.common(op, q, k, bias))


def _for_each_head(q: Spec, k: Spec, v: Spec) -> tuple[Spec, Spec]:
    """The keys and the values, as if repeated for each head of the queries that shares them."""
    op = "attention with enable_gqa=True"
    for name, x in ("queries", q), ("keys", k), ("values", v):
        if len(x.shape) < 3:
            raise ShapeError(f"{op} needs {name} of shape [..., heads, length, width] but gets {x}")
    if differ(k.shape[-3], v.shape[-3]):
        raise ShapeError(f"{op} needs values with as many heads as the keys {k} but gets {v}")
    need_size(op, "heads of keys", k.shape[-3])
    need_multiple(op, q.shape[-3], "heads of queries", k.shape[-3], "heads of keys")
    k, v = (Spec((*x.shape[:-3], q.shape[-3], *x.shape[-2:]), x.dtype) for x in (k, v))
    return k, v


@rule()
def attention(
    q: Spec,
    k: Spec,
    v: Spec,
    mask: Spec | None = None,
    bias: Spec | None = None,
    enable_gqa: bool = False,
) -> Spec:
    if enable_gqa:
        k, v = _for_each_head(q, k, v)
    op, weights = "attention", attention_weights(q, k, mask, bias)
    if len(v.shape) < 2 or differ(v.shape[-2], k.shape[-2]):
        raise ShapeError(f"{op} needs one row of values for each of the keys {k} but gets {v}")
    lead = _leading(op, "values", weights.shape[:-2], v)
    return Spec((*lead, q.shape[-2], v.shape[-1]), dtypes.common(op, weights, v))


def _heads(op: str, width: Dim, width_name: str, heads: Dim, heads_name: str) -> Shape:
    sizes = need_size(op, width_name, width), need_size(op, heads_name, heads)
    need_multiple(op, width, "features", heads, "heads")
    return sizes


@rule("MultiheadAttention.__init__")
def multihead_sizes(
    embed_dim: Dim,
    num_heads: Dim,
    kdim: Dim | None = None,
    vdim: Dim | None = None,
    num_kv_heads: Dim | None = None,
) -> Shape:
    op = "MultiheadAttention"
    if num_kv_heads is not None:
        groups = need_size(op, "num_kv_heads", num_kv_heads)
        need_multiple(op, need_size(op, "num_heads", num_heads), "heads", groups, "heads of keys")
    return (
        *_heads(op, embed_dim, "embed_dim", num_heads, "num_heads"),
        embed_dim if kdim is None else need_size(op, "kdim", kdim),
        embed_dim if vdim is None else need_size(op, "vdim", vdim),
    )


def _sequence(layer: str, what: str, x: Spec, width: Dim, lead: Shape | None = None) -> Spec:
    """A sequence of this width, and with these leading axes if they are given."""
    if len(x.shape) < 2 or differ(x.shape[-1], width):
        raise ShapeError(f"{layer} needs {what} of shape [..., length, {width}] but gets {x}")
    if lead is not None and not alike(lead, x.shape[:-2]):
        wanted = ", ".join([*map(str, lead), "length", str(width)])
        raise ShapeError(
            f"{layer} needs {what} of shape [{wanted}] but gets {x}; the batch axis comes first"
        )
    dtypes.need_float(layer, x.dtype)
    return Spec((*x.shape[:-1], better_known(x.shape[-1], width)), x.dtype)


def _need_masks(
    layer: str, heads: Dim, query: Spec, key: Spec, masks: tuple[Spec | None, ...], prefix: str = ""
) -> None:
    """A mask of the input's rank or less serves all heads. One of a higher rank has their axis."""
    lead, pairs = query.shape[:-2], (query.shape[-2], key.shape[-2])
    mask, key_mask = masks
    if mask is not None:
        scores = (*lead, heads, *pairs) if len(mask.shape) > len(query.shape) else (*lead, *pairs)
        _need_mask(layer, mask, scores, f"a {prefix}mask")
    if key_mask is not None:
        _need_mask(layer, key_mask, (*lead, pairs[1]), f"a {prefix}key_mask")


@rule("MultiheadAttention.forward")
def attended(
    sizes: Shape,
    query: Spec,
    key: Spec | None = None,
    value: Spec | None = None,
    mask: Spec | None = None,
    key_mask: Spec | None = None,
    need_weights: bool = False,
) -> Spec | tuple[Spec, Spec]:
    width, heads, key_width, value_width = sizes
    layer = f"MultiheadAttention({width}, {heads})"
    query = _sequence(layer, "a query", query, width)
    keys = _sequence(layer, "a key", key or query, key_width, query.shape[:-2])
    values = _sequence(layer, "a value", value or key or query, value_width, query.shape[:-2])
    if differ(keys.shape[-2], values.shape[-2]):
        raise ShapeError(f"{layer} needs a value as long as the key {keys} but gets {values}")
    _need_masks(layer, heads, query, keys, (mask, key_mask))
    result = Spec(query.shape, dtypes.common(layer, query, keys, values))
    if not need_weights:
        return result
    return result, Spec((*query.shape[:-2], heads, query.shape[-2], keys.shape[-2]), result.dtype)


@rule_family("TransformerEncoderLayer.__init__", "TransformerDecoderLayer.__init__")
def transformer_sizes(name: str, d_model: Dim, nhead: Dim, dim_feedforward: Dim = 2048) -> Shape:
    op = layer_of(name)
    need_size(op, "dim_feedforward", dim_feedforward)
    return _heads(op, d_model, "d_model", nhead, "nhead")


@rule("TransformerEncoderLayer.forward")
def encoded(sizes: Shape, x: Spec, mask: Spec | None = None, key_mask: Spec | None = None) -> Spec:
    layer = f"TransformerEncoderLayer({sizes[0]}, {sizes[1]})"
    x = _sequence(layer, "an input", x, sizes[0])
    _need_masks(layer, sizes[1], x, x, (mask, key_mask))
    return x


@rule("TransformerDecoderLayer.forward")
def decoded(
    sizes: Shape,
    x: Spec,
    memory: Spec,
    mask: Spec | None = None,
    memory_mask: Spec | None = None,
    key_mask: Spec | None = None,
    memory_key_mask: Spec | None = None,
) -> Spec:
    layer = f"TransformerDecoderLayer({sizes[0]}, {sizes[1]})"
    x = _sequence(layer, "an input", x, sizes[0])
    _sequence(layer, "a memory", memory, sizes[0], x.shape[:-2])
    _need_masks(layer, sizes[1], x, x, (mask, key_mask))
    _need_masks(layer, sizes[1], x, memory, (memory_mask, memory_key_mask), "memory_")
    return Spec(x.shape, dtypes.common(layer, x, memory))

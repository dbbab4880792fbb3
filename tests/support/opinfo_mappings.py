"""PyTorch's ops in our spelling, by their names in its `op_db`, with `/variant` where it matters.

Each takes PyTorch's arguments. It translates names and orders, and does none of the op's work.
`None` stands for a result that the library does not give.
"""

import operator

import typedtensor as tt
from support.opinfo import only_if
from typedtensor import linalg, nn

MAPPINGS = {}


def add(mappings, prefix=""):
    for names, function in mappings.items():
        MAPPINGS.update({prefix + name: function for name in names.split()})


def each(names, make):
    return {name: make(name) for name in names.split()}


def axes(dim):
    """To PyTorch's reductions, no axes are all of them."""
    return tuple(dim) or None if isinstance(dim, list | tuple) else dim


def listed(sizes):
    return tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes


def converted(x, dtype):
    return x.astype(dtype) if dtype else x


def unary(name):
    return lambda x: getattr(x, name)()


def binary(function, swap=False):
    def call(a, b):
        only_if(isinstance(a, tt.Tensor) or isinstance(b, tt.Tensor))
        return function(b, a) if swap else function(a, b)

    return call


def reduction(name):
    def call(x, dim=None, keepdim=False, dtype=None):
        return getattr(converted(x, dtype), name)(axis=axes(dim), keepdims=keepdim)

    return call


def spread(name):
    def call(x, dim=None, unbiased=True, keepdim=False, correction=None):
        dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
        correction = int(unbiased) if correction is None else correction
        found = getattr(x, name[:3])(axes(dim), keepdims=keepdim, correction=correction)
        return (found, x.mean(axes(dim), keepdim)) if name.endswith("mean") else found

    return call


def with_position(name):
    return lambda x, dim, keepdim=False: [getattr(x, n)(dim, keepdim) for n in (name, f"arg{name}")]


def on_axis(dim, x, item):
    only_if(x.ndim)
    return (*[slice(None)] * (dim % x.ndim), item)


def written(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def norm(x, p=2, dim=None, keepdim=False, *, ord=None):
    only_if(p != "nuc")
    order = ord if ord is not None else 2 if p in ("fro", None) else p
    return x.norm(ord=order, axis=axes(dim), keepdims=keepdim)


def median(x, dim=None, keepdim=False):
    return x.median() if dim is None else (x.median(axis=dim, keepdims=keepdim), None)


def unique(x, sorted=True, return_inverse=False, return_counts=False, dim=None):
    return x.unique(axis=dim, return_inverse=return_inverse, return_counts=return_counts)


def diff(x, n=1, dim=-1, prepend=None, append=None):
    only_if(n)
    return tt.concat([part for part in (prepend, x, append) if part is not None], dim).diff(n, dim)


def searchsorted(sequence, values, out_int32=False, right=False, side=None, sorter=None):
    only_if(not out_int32 and sorter is None)
    return tt.searchsorted(sequence, values, side=side or ("right" if right else "left"))


def divide(a, b, rounding_mode=None):
    return binary(operator.floordiv if rounding_mode else operator.truediv)(a, b)


UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfinv exp exp2 expm1
    floor isfinite isinf isnan lgamma log log10 log1p log2 rsqrt sigmoid sign sin sinh sqrt square
    tan tanh trunc item"""
OPERATORS = {
    "mul": operator.mul,
    "true_divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "matmul mm bmm mv dot": operator.matmul,
    "bitwise_and logical_and": operator.and_,
    "bitwise_or logical_or": operator.or_,
    "bitwise_xor logical_xor": operator.xor,
    "maximum max/binary": tt.maximum,
    "minimum min/binary": tt.minimum,
    **each("add sub eq ne lt le gt ge", lambda name: getattr(operator, name)),
    **each("atan2 equal fmod isin logaddexp outer xlogy", lambda name: getattr(tt, name)),
}
REFLECTED = {"__rdiv__": "truediv", "__rand__": "and_", "__ror__": "or_", "rsub": "sub"}
REFLECTED |= {f"__r{name}__": name for name in ("add", "sub", "mul", "mod", "pow", "matmul", "xor")}
CASTS = {"half": tt.f16, "bfloat16": tt.bf16, "float": tt.f32, "double": tt.f64}
CASTS |= {"int": tt.i32, "long": tt.i64, "byte": tt.u8, "bool": tt.bool_}

add(each(UNARY, unary))
add({names: binary(function) for names, function in OPERATORS.items()})
add({name: binary(getattr(operator, ours), swap=True) for name, ours in REFLECTED.items()})
add({name: lambda x, to=dtype: x.astype(to) for name, dtype in CASTS.items()})
add(
    {
        "div/no_rounding_mode div/floor_rounding": divide,
        "round/": unary("round"),
        "neg": lambda x: -x,
        "positive": lambda x: +x,
        "reciprocal": lambda x: 1 / x,
        "bitwise_not logical_not": lambda x: ~x,
        "clone contiguous": unary("clone"),
        "polygamma/polygamma_n_1 special.polygamma": lambda x, n: x.polygamma(n),
        "logit": lambda x, eps=None: x.logit(eps),
        "nan_to_num": lambda x, nan=0.0, posinf=None, neginf=None: x.nan_to_num(
            nan, posinf, neginf
        ),
        "clamp": lambda x, min=None, max=None: x.clamp(min, max),
        "clamp_min": binary(lambda x, low: x.clamp(min=low)),
        "clamp_max": binary(lambda x, high: x.clamp(max=high)),
        "where": lambda a, condition, b: tt.where(condition, a, b),
        "masked_fill": lambda x, mask, value: x.masked_fill(mask, value),
        **each("lerp isclose allclose addmm baddbmm", lambda name: getattr(tt, name)),
    }
)

# Along axes.
add(each("sum mean prod argmax argmin logsumexp nansum nanmean count_nonzero", reduction))
add(each("var std var_mean std_mean", spread))
add(
    {
        "amax max/reduction_no_dim": reduction("max"),
        "amin min/reduction_no_dim": reduction("min"),
        "max/reduction_with_dim": with_position("max"),
        "min/reduction_with_dim": with_position("min"),
        "all": lambda x, dim=None, keepdim=False: x.all(dim, keepdim),
        "any": lambda x, dim=None, keepdim=False: x.any(dim, keepdim),
        "norm/ norm/fro linalg.vector_norm": norm,
        "median": median,
        "quantile": lambda x, q, dim=None, keepdim=False, interpolation="linear": x.quantile(
            q, dim, keepdim, interpolation=interpolation
        ),
        "diff": diff,
        "sort": lambda x, dim=-1, descending=False, stable=False: x.sort(dim, descending),
        "msort": lambda x: x.sort(0).values,
        "argsort": lambda x, dim=-1, descending=False, stable=False: x.argsort(dim, descending),
        "topk": lambda x, k, dim=-1, largest=True, sorted=True: x.topk(k, dim, largest),
        **each(
            "softmax log_softmax cumsum cumprod cummax cummin logcumsumexp",
            lambda name: lambda x, dim, dtype=None: getattr(converted(x, dtype), name)(dim),
        ),
    }
)

# Reading and writing by index.
add(
    {
        "__getitem__": operator.getitem,
        "select index_select": lambda x, dim, index: x[on_axis(dim, x, index)],
        "masked_select": lambda x, mask: only_if(x.shape == mask.shape) or x[mask],
        "take": lambda x, index: x.flatten()[index],
        "gather": lambda x, dim, index: x.gather(index, dim),
        "take_along_dim": lambda x, index, dim: x.gather(index, dim),
        "scatter": lambda x, dim, index, source: x.scatter(index, source, dim),
        "scatter_add": lambda x, dim, index, source: x.scatter_add(index, source, dim),
        "scatter_reduce": lambda x, dim, index, source, reduce, include_self=True: x.scatter_reduce(
            index, source, reduce, dim, include_self=include_self
        ),
        "index_add": lambda x, dim, index, source, alpha=1: x.index_add(index, source * alpha, dim),
        "index_put": lambda x, indices, values, accumulate: x.index_put(
            indices, values, accumulate
        ),
        "masked_scatter": lambda x, mask, source: x.masked_scatter(mask, source),
        "index_copy index_fill": lambda x, dim, i, value: written(x, on_axis(dim, x, i), value),
        "select_scatter": lambda x, value, dim, i: written(x, on_axis(dim, x, i), value),
        "slice_scatter": lambda x, value, dim, *s: written(x, on_axis(dim, x, slice(*s)), value),
        "nonzero argwhere": lambda x, as_tuple=False: x.nonzero(as_tuple=as_tuple),
        "unique": unique,
        "bincount": lambda x, weights=None, minlength=0: x.bincount(weights, minlength),
        "searchsorted": searchsorted,
        "bucketize": lambda x, boundaries, **options: searchsorted(boundaries, x, **options),
    }
)

# Shapes.
add(
    {
        "reshape view": lambda x, *sizes: x.reshape(*listed(sizes)),
        "reshape_as view_as": lambda x, other: x.reshape(*other.shape),
        "expand broadcast_to": lambda x, *sizes: x.broadcast_to(*listed(sizes)),
        "expand_as": lambda x, other: x.broadcast_to(*other.shape),
        "flatten ravel": lambda x, start_dim=0, end_dim=-1: x.flatten(start_dim, end_dim),
        "permute": lambda x, *order: x.permute(*listed(order)),
        "transpose": lambda x, a, b: x.swapaxes(a, b),
        "movedim": lambda x, source, destination: x.moveaxis(source, destination),
        "t T": lambda x: x.T,
        "mT": lambda x: x.mT,
        "squeeze": lambda x, dim: x.squeeze(dim),
        "unsqueeze": lambda x, dim: x.unsqueeze(dim),
        "cat": lambda tensors, dim=0: tt.concat(tensors, dim),
        "stack": lambda tensors, dim=0: tt.stack(tensors, dim),
        "split split_with_sizes": lambda x, size, dim=0: x.split(size, dim),
        "chunk": lambda x, count, dim=0: x.chunk(count, dim),
        "unbind": lambda x, dim=0: x.unbind(dim),
        "repeat tile": lambda x, counts: x.tile(*counts),
        "repeat_interleave": lambda x, repeats, dim=None: x.repeat_interleave(repeats, dim),
        "flip": lambda x, dims: x.flip(dims),
        "fliplr": lambda x: x.flip(1),
        "flipud": lambda x: x.flip(0),
        "roll": lambda x, shifts, dims=None: x.roll(shifts, axes(dims)),
        "rot90": lambda x, k=1, dims=(0, 1): x.rot90(k, dims),
        "constant_pad_nd": lambda x, widths, value=0: x.pad(widths, value=value),
        "diagonal": lambda x, offset=0, dim1=0, dim2=1: x.diagonal(offset, dim1, dim2),
        "diag_embed": lambda x, offset=0: x.diag_embed(offset),
        "diagflat": lambda x, offset=0: x.flatten().diag(offset),
        "meshgrid/variadic_tensors": tt.meshgrid,
        **each("tril triu diag", lambda n: lambda x, diagonal=0: getattr(x, n)(diagonal)),
        **each("narrow unfold unflatten", lambda n: lambda x, *rest: getattr(x, n)(*rest)),
    }
)

# Making tensors.
add(
    {
        "zeros": lambda *sizes, dtype: tt.zeros(*listed(sizes), dtype=dtype),
        "ones": lambda *sizes, dtype: tt.ones(*listed(sizes), dtype=dtype),
        "full": lambda sizes, value, dtype: tt.full(*sizes, value=value, dtype=dtype),
        "linspace/": tt.linspace,
        "arange": lambda start, end=None, step=1, *, dtype: tt.arange(
            start, end, step, dtype=dtype
        ),
        **each("zeros_like ones_like full_like eye", lambda name: getattr(tt, name)),
    }
)

# Products and linear algebra. The signs of eigenvectors and singular vectors are arbitrary.
add(
    {
        "einsum": lambda operands, pattern: tt.einsum(pattern, *operands),
        "tensordot": lambda a, b, dims: tt.tensordot(a, b, dims),
        "cdist": lambda a, b, p=2.0, compute_mode=None: tt.cdist(a, b, p),
        "cross linalg.cross": lambda a, b, dim=-1: linalg.cross(a, b, axis=dim),
        "trace": linalg.trace,
        "matrix_exp": linalg.matrix_exp,
        "linalg.pinv/": lambda x, rtol=None: linalg.pinv(x, rtol=rtol),
        "linalg.diagonal": linalg.diagonal,
        **{
            f"linalg.{name}": getattr(linalg, name)
            for name in [
                "cholesky",
                "det",
                "inv",
                "matrix_power",
                "qr",
                "slogdet",
                "solve",
                "solve_triangular",
            ]
        },
        "linalg.svdvals": linalg.svdvals,
        "linalg.eigvalsh": linalg.eigvalsh,
    }
)


def classes_last(loss):
    def call(x, target, weight=None, **options):
        if x.ndim > 2:
            target = target.moveaxis(1, -1) if target.ndim == x.ndim else target
            x = x.moveaxis(1, -1)
        return loss(x, target, weight, **options)

    return call


def attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
    only_if(not dropout_p and (not is_causal or q.shape[-2] == k.shape[-2]))
    is_mask = attn_mask is not None and attn_mask.dtype is tt.bool_
    masks = {"mask" if is_mask else "bias": attn_mask}
    return nn.attention(q, k, v, causal=is_causal, **masks, **options)


def without_indices(pool):
    def call(*arguments, return_indices=False, **options):
        if arguments[-1] is True or arguments[-1] is False:
            *arguments, return_indices = arguments
        found = pool(*arguments, **options)
        return (found, None) if return_indices else found

    return call


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None, **options):
    only_if(not any(options.values()))
    return nn.interpolate(x, size, scale_factor, mode, align_corners)


def embedding_bag(weight, ids, **options):
    only_if(options.keys().isdisjoint(["max_norm", "scale_grad_by_freq", "sparse"]))
    return nn.embedding_bag(ids, weight, **options)


def ctc_loss(log_probs, *rest, **options):
    """PyTorch's gradient is that of the logits, as if it had made the log-probabilities itself."""
    only_if(log_probs.ndim == 3)
    return nn.ctc_loss(log_probs.log_softmax().swapaxes(0, 1), *rest, **options)


AS_IN_TORCH = """batch_norm/ binary_cross_entropy binary_cross_entropy_with_logits gaussian_nll_loss
    grid_sample group_norm huber_loss instance_norm kl_div l1_loss layer_norm linear
    margin_ranking_loss mse_loss pixel_shuffle pixel_unshuffle rms_norm smooth_l1_loss
    triplet_margin_loss unfold"""
for rank in "123":
    AS_IN_TORCH += f" conv{rank}d conv_transpose{rank}d avg_pool{rank}d adaptive_avg_pool{rank}d"
    pools = f"max_pool{rank}d adaptive_max_pool{rank}d"
    add(each(pools, lambda name: without_indices(getattr(nn, name))), "nn.functional.")
add(
    {
        **each(AS_IN_TORCH, lambda name: getattr(nn, name.rstrip("/"))),
        **each("relu silu/ selu", lambda name: unary(name.rstrip("/"))),
        **each("logsigmoid hardsigmoid hardswish", unary),
        "relu6": nn.ReLU6().forward,
        "mish": nn.Mish().forward,
        "elu": lambda x, alpha=1.0: nn.ELU(alpha)(x),
        "gelu": lambda x, approximate="none": x.gelu(approximate),
        "leaky_relu": lambda x, negative_slope=0.01: x.leaky_relu(negative_slope),
        "glu": lambda x, dim=-1: x.glu(dim),
        "softmin": lambda x, dim, dtype=None: (-converted(x, dtype)).softmax(dim),
        "normalize": lambda x, p=2.0, dim=1, eps=1e-12: nn.normalize(x, p, dim, eps),
        "cosine_similarity": lambda a, b, dim=1, eps=1e-8: nn.cosine_similarity(a, b, dim, eps),
        "pairwise_distance": lambda a, b, p=2.0, eps=1e-6, keepdim=False: nn.pairwise_distance(
            a, b, p, eps, keepdim
        ),
        "cross_entropy": classes_last(nn.cross_entropy),
        "nll_loss": classes_last(nn.nll_loss),
        "embedding": lambda weight, ids, padding_idx=None: nn.embedding(ids, weight, padding_idx),
        "embedding_bag": embedding_bag,
        "ctc_loss": ctc_loss,
        "one_hot": lambda x, num_classes: tt.data.one_hot(x, num_classes, dtype=tt.i64),
        "pad": lambda x, widths, mode="constant", value=0: x.pad(widths, mode=mode, value=value),
        "interpolate/nearest interpolate/linear interpolate/bilinear upsample_nearest": interpolate,
        "upsample_bilinear": lambda x, **to: interpolate(
            x, mode="bilinear", align_corners=True, **to
        ),
        "scaled_dot_product_attention": attention,
    },
    "nn.functional.",
)

"""What to write in place of PyTorch's or NumPy's names for things on tensors.

It is here so that the run time and the mypy plugin can both give it.
"""

from collections.abc import Mapping
from typing import Final, TypeAlias

Advice: TypeAlias = Mapping[str, str]


def for_each_name(advice: Advice) -> dict[str, str]:
    """A table whose keys list several names, with an entry for each name."""
    return {name: text for names, text in advice.items() for name in names.split()}


_TRACE: Final = "`x = x.trace()` asks for a gradient, and `nn.parameter(x)` makes a parameter"
_FREEZE: Final = "`layer.freeze()` stops a layer's training"
_TRAINABLE: Final = "`nn.VarStore.of(model).trainable_variables()` lists what is not frozen"
_LINALG: Final = "cholesky cholesky_solve det matrix_exp matrix_power qr slogdet svd"
_NUMPY: Final = "use NumPy's on `x.numpy()`, or a `tt.custom_op` if it needs a gradient"
_HAVE_INVERSES: Final = "sin", "cos", "tan", "sinh", "cosh", "tanh"
_FUNCTIONS_ONLY: Final = """where minimum maximum addmm allclose atan2 baddbmm equal fmod isclose
    lerp logaddexp outer xlogy"""
_IN_PLACE: Final = """abs clamp cumsum detach exp floor index_add log masked_fill masked_scatter
    nan_to_num relu round scatter scatter_add scatter_reduce sigmoid sqrt squeeze tanh tril triu
    unsqueeze"""
_DTYPES: Final = {
    "float": "f32",
    "double": "f64",
    "half": "f16",
    "bfloat16": "bf16",
    "long": "i64",
    "int": "i32",
    "byte": "u8",
    "bool": "bool_",
}

KEYWORDS: Final = for_each_name(
    {
        "dim dims axes": "write `axis=`",
        **{
            f"{name}.dim": f"write `axis=`, and no `[0]`: it gives the values alone{more}"
            for name, more in [
                ("max", ", and `argmax` the indices"),
                ("min", ", and `argmin` the indices"),
                ("median", ""),
            ]
        },
        "var.dim std.dim": "write `axis=`, and `correction=1` to divide by n - 1 as PyTorch does",
        "keepdim": "write `keepdims=`",
        "start_dim end_dim": "write `start=` and `end=`",
        "unbiased ddof": "write `correction=1` to divide by n - 1",
        "p": "write `ord=`",
        "dim1 dim2": "write `axis1=` and `axis2=`",
        "right": 'write `side="right"`',
        "prepend append": "join them first with `tt.concat`",
        "shifts": "write `shift=`",
        "generator key": "pass `rng=numpy.random.default_rng(seed)`",
        "requires_grad": _TRACE,
        "retain_graph": "write `keep=True`",
        "create_graph": "`tt.grad(y, x)`, with no `[0]`, can be differentiated again",
        "gradient grad_outputs": "multiply the result by those weights and `.sum()` it first",
        "size shape": "each size is an argument, as in `tt.zeros(3, 4)`",
        "fill_value": "write `value=`",
        "dtype": "convert the tensor with `.astype(dtype)`",
        "stable sorted": "leave it out, since the result is in order and ties keep theirs",
        "non_blocking pin_memory memory_format layout": "leave it out",
        "training": "it drops elements exactly when the tensor owns a tape",
        "out inplace": "every op gives a new tensor, and `x.assign(result)` overwrites one",
    }
)

USAGE: Final = {
    "backward": "to weigh a result's elements, multiply it by the weights and `.sum()` it first",
    "full": "write `tt.full(3, 4, value=1.0)`",
    "norm": "it takes `ord=`, `axis=` and `keepdims=` by name",
    "median": "it takes `axis=` by name, and gives the values alone",
    "meshgrid": 'write `indexing="ij"` for PyTorch\'s default, or `"xy"` for NumPy\'s',
    "std": "write `keepdims=True`, or `correction=1` for PyTorch's `unbiased`",
    "var": "write `keepdims=True`, or `correction=1` for PyTorch's `unbiased`",
    "randint": "write `tt.randint(3, 4, low=0, high=10)`",
    "round": "for two decimals write `(x * 100).round() / 100`",
    "squeeze": "name the axis, so that a batch of one keeps its rank",
    "to": "it takes one device, and `.astype(dtype)` converts",
    "where": "it takes `(mask, a, b)`; `mask.nonzero(as_tuple=True)` gives the true positions",
}

ATTRIBUTES: Final = for_each_name(
    {
        "view view_as reshape_as": "use `.reshape`",
        "ravel": "use `.flatten()`",
        "movedim": "use `.moveaxis(source, destination)`",
        "transpose t swapdims": "use `.swapaxes(a, b)`, `.permute(...)`, `.T` or `.mT`",
        "size nelement": "use `.shape`, `.shape[axis]` or `.numel()`",
        "dim": "use `.ndim`",
        "grad grad_fn": "gradients are a value: `grads = loss.backward()`, then `grads[x]`",
        "register_hook": "`tt.grad(loss, x)` gives the gradient at any tensor on the way",
        "requires_grad": f"{_TRACE}; {_FREEZE}, and {_TRAINABLE}",
        "requires_grad_": f"{_TRACE}; {_FREEZE}",
        "retain_grad": "`tt.grad(loss, x)` gives the gradient at any tensor on the way",
        "freeze": f"{_FREEZE}, and an optimizer also takes a mapping of the parameters to train",
        "contiguous": "leave it out, since `reshape` takes any layout",
        "expand expand_as": "use `.broadcast_to(*sizes)`, with the size itself in place of -1",
        "repeat": "PyTorch's is `.tile(*counts)`, and NumPy's `.repeat_interleave(count, axis)`",
        "type type_as": "use `.astype(dtype)`",
        "cpu": 'use `.to("cpu")`, which `.numpy()`, `.item()` and `.tolist()` do not need',
        "cuda": 'use `.to("cuda")`',
        "is_cuda": 'use `x.device != "cpu"`',
        "new_zeros new_ones new_full new_empty new_tensor": (
            "pass `dtype=x.dtype, device=x.device` to `tt.zeros` and its kin"
        ),
        "is_floating_point": "use `x.dtype in (tt.f16, tt.bf16, tt.f32, tt.f64)`",
        "pow pow_": "use `**`",
        "addcmul addcmul_ addcdiv addcdiv_ lerp_": "write its formula, and `.assign` the result",
        "hypot": "use `tt.stack([a, b]).norm(axis=0)`",
        "dist": "use `(a - b).norm()`",
        "aminmax var_mean std_mean": "call the two methods",
        "fill_diagonal_": "with `i = tt.arange(n)`, write `x[i, i] = value`",
        "kron": 'use `tt.einsum("ij,kl->ikjl", a, b)`, and reshape the result',
        "fliplr flipud": "use `.flip(axis)`",
        "tensor_split split_with_sizes hsplit vsplit": "use `.split(sizes, axis)`",
        "histc histogram": "use `tt.searchsorted(edges, x).bincount()`",
        "diagflat": "use `.flatten().diag()`",
        "exponential_": "use `-tt.rand_like(x).log()`",
        "cholesky_inverse": "use `tt.linalg.cholesky_solve(tt.eye(n), factor)`",
        "matmul mm bmm mv dot": "use `@`",
        "add sub mul div neg reciprocal": "use the operators `+ - * /`",
        "floor_divide remainder": "use `//` and `%`, which round down as in Python",
        "eq ne lt le gt ge": "use the comparison operators",
        "logical_and logical_or logical_xor logical_not": "use `& | ^ ~` on masks",
        "bitwise_and bitwise_or bitwise_xor bitwise_not": "use `& | ^ ~`, which take masks only",
        "clip clamp_min clamp_max": "use `.clamp(min=, max=)`",
        "amax amin": "use `.max(axis)` or `.min(axis)`",
        "values indices": "`.max(axis)` gives the values alone, and `.argmax(axis)` the indices",
        "kthvalue msort": "index the result of `.sort(axis).values`",
        "index_select select masked_select take": "index with `x[...]`",
        "take_along_dim": "use `.gather(index, axis)`",
        "argwhere": "use `.nonzero()`",
        "bucketize": 'use `tt.searchsorted(boundaries, x)`, with `side="right"` for `right=True`',
        "unique_values unique_counts unique_inverse": (
            "use `.unique()`, with `return_counts=True` or `return_inverse=True`"
        ),
        "cross": "use `tt.linalg.cross(a, b, axis=)`",
        "fix": "use `.trunc()`",
        "absolute": "use `.abs()`",
        "arctan2": "use `tt.atan2(y, x)`",
        **{f"arc{name}": f"use `.a{name}()`" for name in _HAVE_INVERSES},
        "index_copy index_copy_ index_fill index_fill_ index_put_": "write `x[index] = value`",
        "multinomial": (
            "`tt.categorical(p.log())` draws a class, `tt.distributions.Categorical(p).sample(n)` "
            "draws n, and `(p / -tt.rand_like(p).log()).topk(n).indices` draws n different ones"
        ),
        "bernoulli bernoulli_": "use `tt.rand_like(p) < p`",
        **{name: f"it is a function: use `tt.{name}`" for name in _FUNCTIONS_ONLY.split()},
        "copy": "use `.clone()`",
        "copy_ fill_ zero_ add_ sub_ mul_ div_": "`.assign(value)` overwrites a tensor in place",
        "normal_ uniform_": "use `.randomize(tt.Distribution.Normal(mean, std))` or `Uniform`",
        "inverse": "use `tt.linalg.inv(x)`",
        "pinverse": "use `tt.linalg.pinv(x)`",
        "logdet": "use `tt.linalg.slogdet(x).logabsdet`",
        "triangular_solve": "use `tt.linalg.solve_triangular(a, b, upper=)`",
        **{name: f"use `tt.linalg.{name}`" for name in _LINALG.split()},
        **{
            f"{name}_": f"`x = x.{name}(...)` gives a new tensor, and `.assign` overwrites one"
            for name in _IN_PLACE.split()
        },
        **{name: f"use `.astype(tt.{dtype})`" for name, dtype in _DTYPES.items()},
    }
)

FUNCTIONS: Final = for_each_name(
    {
        "cat concatenate hstack vstack": "use `tt.concat(tensors, axis=)`",
        "no_grad inference_mode enable_grad set_grad_enabled": (
            "nothing is recorded unless an input owns a tape; leave it out"
        ),
        "manual_seed": "use `tt.seed(n)`",
        "Generator": "pass `rng=numpy.random.default_rng(seed)` to whatever draws",
        "from_numpy from_dlpack as_tensor asarray array FloatTensor LongTensor": (
            "use `tt.tensor(data, dtype=)`"
        ),
        "empty empty_like": "use `tt.zeros` or `tt.zeros_like`",
        "normal": "use `mean + std * tt.randn(*sizes)`",
        "fft stft istft": _NUMPY,
        "logspace": "use `10 ** tt.linspace(start, stop, steps)`",
        "randint_like": "use `tt.randint(*x.shape, high=)`",
        "tril_indices triu_indices": "use `tt.ones(n, n).tril().nonzero().T`, or `triu`",
        "column_stack dstack": "use `tt.stack(tensors, axis=)`",
        "conv1d conv2d conv3d cosine_similarity pairwise_distance": "it is a function of `tt.nn`",
        "func": "the transforms are `tt.vmap`, `tt.jacobian`, `tt.hessian` and `tt.jvp`",
        "special": "such functions are methods, as in `x.lgamma()`",
        "is_tensor": "use `isinstance(x, tt.Tensor)`",
        "Size": "a shape is a tuple",
        "pi inf nan e": "use the `math` module's",
        "autograd": "use `loss.backward()` or `tt.grad(y, x)`",
        "amp autocast": "convert the model with `.bfloat16()`; its optimizer keeps f32 weights",
        "jit": "put `@tt.compile` on the whole step",
        "device cpu": 'a device is its name, as in `device="cpu"` and `.to("cuda:0")`',
        "cuda": '`.to("cuda")` moves a tensor or a module, or raises `tt.DeviceError`',
        "utils": "`tt.data.batches(x, y, size=64, shuffle=True)` stands for `DataLoader`",
        "one_hot": "use `tt.data.one_hot(labels, classes)`",
        **{f"float{bits}": f"use `tt.f{bits}`" for bits in (16, 32, 64)},
        **{f"int{bits}": f"use `tt.i{bits}`" for bits in (32, 64)},
        "uint8": "use `tt.u8`",
        **{name: f"use `tt.{dtype}`" for name, dtype in _DTYPES.items()},
    }
)

LINALG: Final = for_each_name(
    {
        "norm vector_norm": "use `x.norm(ord=, axis=)`",
        "matrix_norm": "use `x.norm(axis=(-2, -1))`, or `svdvals(x)` for the spectral norm",
        "lstsq": "use `pinv(a) @ b`",
        "matmul multi_dot": "use `@`",
        "vecdot": "use `(a * b).sum(axis=-1)`",
        "cond": "divide the first of `svdvals(x)` by the last",
        "cholesky_ex inv_ex solve_ex": "leave out `_ex`, and catch `linalg.LinAlgError`",
        "eig eigvals": f"for a symmetric matrix there are `eigh` and `eigvalsh`; else {_NUMPY}",
        "lu lu_factor lu_solve": "use `solve(a, b)`, with a column of `b` for each system",
    }
)

GRADIENTS: Final = for_each_name(
    {
        "items keys values": "`grads.of(model)` gives them by name",
        "clip_value clamp clip": "use `grads.map(lambda g: g.clamp(-limit, limit))`",
    }
)


def for_keyword(table: Advice, function: str, keyword: str) -> str | None:
    """An entry `function.keyword` comes before the one for that keyword in any function."""
    return table.get(f"{function}.{keyword}") or table.get(keyword)


def for_function(name: str, is_method: bool) -> str | None:
    """What to write for `torch.name(x)` or `F.name(x)`, given whether tensors have that name."""
    if is_method and name not in FUNCTIONS and not name.startswith("_"):
        return f"it is a method, as in `x.{name}(...)`"
    return FUNCTIONS.get(name) or ATTRIBUTES.get(name)

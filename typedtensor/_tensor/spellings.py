"""What to say to someone who writes PyTorch's or NumPy's name for something.

All of it is attached at run time, so that type checkers still report these names as mistakes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any, Final, NoReturn, TypeVar, cast

from .core import CLASSES

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_TRACE: Final = "`x = x.trace()` asks for a gradient, and `nn.parameter(x)` makes a parameter"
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


def _by_name(advice: dict[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


KEYWORDS: Final = _by_name(
    {
        "dim dims axes": "write `axis=`",
        "keepdim": "write `keepdims=`",
        "start_dim end_dim": "write `start=` and `end=`",
        "unbiased ddof": "write `correction=1` to divide by n - 1",
        "shifts": "write `shift=`",
        "generator key": "pass `rng=numpy.random.default_rng(seed)`",
        "requires_grad": _TRACE,
        "retain_graph": "write `keep=True`",
        "create_graph": "`tt.grad(y, x)` gives a gradient that can be differentiated again",
        "gradient grad_outputs": "multiply the result by those weights and `.sum()` it first",
        "size shape": "each size is an argument, as in `tt.zeros(3, 4)`",
        "fill_value": "write `value=`",
        "training": "it drops elements exactly when the tensor owns a tape",
        "out inplace": "every op gives a new tensor, and `x.assign(result)` overwrites one",
    }
)

ATTRIBUTES: Final = _by_name(
    {
        "view view_as reshape_as unflatten": "use `.reshape`",
        "ravel": "use `.flatten()`",
        "transpose t movedim moveaxis": "use `.swapaxes(a, b)`, `.permute(...)`, `.T` or `.mT`",
        "size nelement": "use `.shape`, `.shape[axis]` or `.numel()`",
        "dim": "use `.ndim`",
        "grad": "gradients are a value: `grads = loss.backward()`, then `grads[x]`",
        "requires_grad requires_grad_ retain_grad": _TRACE,
        "contiguous": "leave it out, since `reshape` takes any layout",
        "expand expand_as": "use `.broadcast_to(*sizes)`",
        "repeat": "PyTorch's is `.tile(*counts)`, and NumPy's `.repeat_interleave(count, axis)`",
        "type type_as": "use `.astype(dtype)`",
        "cpu cuda": "use `.to(device)`",
        "pow": "use `**`",
        "matmul mm bmm dot": "use `@`",
        "add sub mul div neg reciprocal": "use the operators `+ - * /`",
        "eq ne lt le gt ge": "use the comparison operators",
        "clip clamp_min clamp_max clamp_": "use `.clamp(min=, max=)`",
        "amax amin": "use `.max(axis)` or `.min(axis)`",
        "index_select narrow select masked_select take": "index with `x[...]`",
        "scatter scatter_ scatter_add_": "`.scatter_add(index, source, axis)` gives a new tensor",
        "masked_fill_": "`.masked_fill(mask, value)` gives a new tensor",
        "nan_to_num": "use `.nans_to(value)`",
        "multinomial": "use `tt.categorical(logits)`",
        "where minimum maximum": "it is a function, as in `tt.maximum(a, b)`",
        "copy": "use `.clone()`",
        "copy_ fill_ zero_ add_ sub_ mul_ div_": "`.assign(value)` overwrites a tensor in place",
        "normal_ uniform_": "use `.randomize(tt.Distribution.Normal(mean, std))` or `Uniform`",
        **{name: f"use `.astype(tt.{dtype})`" for name, dtype in _DTYPES.items()},
    }
)

FUNCTIONS: Final = _by_name(
    {
        "cat concatenate hstack vstack": "use `tt.concat(tensors, axis=)`",
        "no_grad inference_mode": "nothing is recorded unless an input owns a tape; leave it out",
        "manual_seed": "use `tt.seed(n)`",
        "from_numpy from_dlpack as_tensor asarray array": "use `tt.tensor(data)`",
        "empty": "use `tt.zeros`",
        "allclose equal": "use `typedtensor.testing.assert_close`, or `(a == b).all()`",
        "autograd": "use `loss.backward()` or `tt.grad(y, x)`",
        **{f"float{bits}": f"use `tt.f{bits}`" for bits in (16, 32, 64)},
        **{f"int{bits}": f"use `tt.i{bits}`" for bits in (32, 64)},
        "uint8": "use `tt.u8`",
        **{name: f"use `tt.{dtype}`" for name, dtype in _DTYPES.items()},
    }
)


def explains_keywords(function: F) -> F:
    """Add our spelling to Python's error for a keyword that is another library's."""

    @wraps(function)
    def explained(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            for key in kwargs:
                if key in KEYWORDS and f"unexpected keyword argument '{key}'" in str(error):
                    message = f"{function.__name__} has no `{key}=`; {KEYWORDS[key]}"
                    raise TypeError(message) from None
            raise

    return cast(F, explained)


def methods_explain_keywords(cls: C) -> C:
    """`explains_keywords` on each public method that has an optional argument."""
    for name, method in list(vars(cls).items()):
        public = isfunction(method) and not name.startswith("_")
        if public and (method.__defaults__ or method.__kwdefaults__ or "squeeze" in name):
            setattr(cls, name, explains_keywords(method))
    return cls


class _Missing:
    """An attribute that is not there. A `__getattr__` would slow down all those that are."""

    def __init__(self, name: str) -> None:
        self.message = f"a tensor has no `{name}`; {ATTRIBUTES[name]}"

    def __get__(self, instance: object, other: object = None) -> NoReturn:
        raise AttributeError(self.message)

    __set__ = __get__


def explains_attributes(cls: C) -> C:
    """Make the error for each of `ATTRIBUTES` say what to write in its place."""

    def without_missing(self: object) -> list[str]:
        return [name for name in object.__dir__(self) if name not in ATTRIBUTES]

    for name in ATTRIBUTES:
        setattr(cls, name, _Missing(name))
    setattr(cls, "__dir__", without_missing)  # noqa: B010
    return cls


def missing_function(name: str) -> NoReturn:
    """The package's `__getattr__`."""
    advice = FUNCTIONS.get(name) or ATTRIBUTES.get(name)
    if advice is None and not name.startswith("_") and hasattr(CLASSES[None], name):
        advice = f"it is a method, as in `x.{name}(...)`"
    missing = f"module 'typedtensor' has no attribute {name!r}"
    raise AttributeError(f"{missing}; {advice}" if advice else missing)

"""Rules of the basic layers, of the combinators, and of the methods that make variables."""

from .._errors import ShapeError
from . import dtypes, layout, products, reductions
from .creation import filled
from .dims import Dim, differ
from .elementwise import floating, need_same, numeric
from .settings import layer_of
from .spec import Spec, rule, rule_family

_MAKERS = (
    *("var", "zeros", "ones", "randn", "randn_standard", "uniform", "kaiming_uniform"),
    *("zeros_no_train", "ones_no_train"),
)
_ON_FLOATS = {
    **{layer: layer.lower() for layer in ("GELU", "SiLU", "Sigmoid", "Tanh", "Softplus")},
    **{layer: layer for layer in ("ELU", "Dropout")},
    "LeakyReLU": "leaky_relu",
    "Mish": "softplus",
}
"""Layers that keep their input's type, and the op under whose name each speaks."""


@rule("parameter", "Entry.or_var_copy")
def parameter(tensor: Spec) -> Spec:
    """A variable's dtype is unknown statically, since `half()` changes it in place."""
    dtypes.need_float("a parameter", tensor.dtype)
    return Spec(tensor.shape, None)


@rule()
def buffer(tensor: Spec) -> Spec:
    return Spec(tensor.shape, None if tensor.dtype in dtypes.FLOATS else tensor.dtype)


@rule_family("Initializer.init", "Initializer.init_with")
def initialized(op: str, *sizes: Dim) -> Spec:
    return filled(op, *sizes, dtype=None)


@rule_family(*(f"Path.{maker}" for maker in _MAKERS))
def named_variable(op: str, name: object, *sizes: Dim) -> Spec:
    return filled(op, *sizes, dtype=None)


@rule_family(*(f"Entry.or_{maker}" for maker in _MAKERS))
def entry_variable(op: str, *sizes: Dim) -> Spec:
    return filled(op, *sizes, dtype=None)


@rule("Path.var_copy")
def copied_variable(name: object, tensor: Spec) -> Spec:
    return parameter(tensor)


@rule("Linear.__init__")
def linear_sizes(in_features: Dim, out_features: Dim) -> tuple[Dim, ...]:
    layout.need_sizes("Linear", (in_features, out_features))
    return in_features, out_features


@rule("Linear.forward")
def linear_layer(sizes: tuple[Dim, ...], x: Spec) -> Spec:
    return products.linear(x, Spec(sizes[::-1], None))


@rule("Flatten.__init__")
def flatten_sizes(start_dim: Dim = 1, end_dim: Dim = -1) -> tuple[Dim, ...]:
    return start_dim, end_dim


@rule("Flatten.forward")
def flatten_layer(sizes: tuple[int, ...], x: Spec) -> Spec:
    return layout.flatten(x, *sizes)


@rule("PReLU.__init__")
def prelu_sizes(num_parameters: Dim = 1) -> tuple[Dim, ...]:
    layout.need_sizes("PReLU", (num_parameters,))
    return (num_parameters,)


@rule("PReLU.forward")
def prelu_layer(sizes: tuple[Dim, ...], x: Spec) -> Spec:
    (slopes,) = sizes
    dtypes.need_float(f"PReLU({slopes})", x.dtype)
    if differ(slopes, 1) and (len(x.shape) < 2 or differ(x.shape[1], slopes)):
        raise ShapeError(f"PReLU({slopes}) needs {slopes} channels on axis 1 but gets {x}")
    return x


@rule("Softmax.__init__", "LogSoftmax.__init__")
def softmax_axis(dim: Dim = -1) -> tuple[Dim, ...]:
    return (dim,)


@rule_family("Softmax.forward", "LogSoftmax.forward")
def softmax_layer(name: str, sizes: tuple[Dim, ...], x: Spec) -> Spec:
    """The axis is no type argument, so a type checker does not always know it."""
    axis = next((axis for axis in sizes if isinstance(axis, int)), -1)
    return reductions.normalised("log_softmax" if "Log" in name else "softmax", x, axis)


@rule_family(*(f"{layer}.forward" for layer in _ON_FLOATS))
def float_layer(name: str, sizes: tuple[Dim, ...], x: Spec) -> Spec:
    return floating(_ON_FLOATS[layer_of(name)], x)


@rule("ReLU.forward", "ReLU6.forward")
def relu_layer(sizes: tuple[Dim, ...], x: Spec) -> Spec:
    return numeric("relu", x)


def residual(x: Spec, result: Spec) -> Spec:
    """`x` plus what a layer made of it. Broadcasting here would hide a wrong width."""
    cure = "; the layer must keep its input's shape"
    shape = need_same("Residual", "its layer to give a result", result.shape, x.shape, cure)
    return Spec(shape, dtypes.common("Residual", x, result))


def add_into(results: tuple[Spec, ...]) -> Spec:
    """The sum of the layers' results, which have one shape."""
    shape = results[0].shape
    for index, result in enumerate(results):
        what = f"layer {index}, like layer 0, to give a result"
        shape = need_same("AddInto", what, result.shape, shape)
    return Spec(shape, dtypes.common("AddInto", *results))


def for_any_input(message: str) -> str:
    """A message about a chain that has had no input yet, with a name for the batch axis."""
    return message.replace("[?, ", "[B, ")


def in_layer(owner: str, index: int, layer: str, message: str) -> str:
    """`message`, placed at layer number `index` of `owner`. `layer` is that layer's class name.

    >>> in_layer("Sequential", 2, "Linear", "Linear(64, 10) needs last axis 64 but gets [B, 128]")
    'layer 2 of Sequential, Linear(64, 10), needs last axis 64 but gets [B, 128]'
    """
    place = f"layer {index} of {owner}"
    if message.startswith((f"{layer}(", f"{layer} ")):
        depth = 0
        for at, character in enumerate(message):
            depth += (character == "(") - (character == ")")
            if not depth and character in " :":
                return f"{place}, {message[:at]}{',' if character == ' ' else ''}{message[at:]}"
    return f"{place}, {layer}: {message}"

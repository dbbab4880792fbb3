"""Rules of the layers that treat each channel of each sample by itself."""

from .._errors import ConfigError, ShapeError
from . import dtypes
from .dims import Dim, Shape, product
from .normalisation import batch_norm, batch_sizes, with_channels, with_variables
from .settings import layer_of
from .spec import Spec, rule, rule_family
from .windows import LAYOUTS, of_each_rank, rank_of


def _need_layout(layer: str, rank: int, x: Spec) -> None:
    if len(x.shape) != rank + 2:
        raise ShapeError(f"{layer} needs {LAYOUTS[rank]} but gets {x}")


@rule_family(*of_each_rank("dropout{}d"))
def channel_dropout(op: str, input: Spec) -> Spec:
    _need_layout(op, rank_of(op), input)
    dtypes.need_float(op, input.dtype)
    return input


@rule_family(*of_each_rank("Dropout{}d.forward"))
def channel_dropout_layer(name: str, sizes: Shape, x: Spec) -> Spec:
    return channel_dropout(layer_of(name), x)


@rule_family(*of_each_rank("InstanceNorm{}d.__init__"))
def instance_sizes(name: str, num_features: Dim) -> Shape:
    return batch_sizes(name, num_features)


@rule_family(*of_each_rank("InstanceNorm{}d.forward"))
def instance_normalised(name: str, sizes: Shape, x: Spec) -> Spec:
    layer = f"{layer_of(name)}({sizes[0]})"
    _need_layout(layer, rank_of(layer_of(name)), x)
    return with_channels(layer, x, sizes[0])


@rule()
def instance_norm(
    input: Spec,
    running_mean: Spec | None = None,
    running_var: Spec | None = None,
    weight: Spec | None = None,
    bias: Spec | None = None,
    use_input_stats: bool = True,
) -> Spec:
    op = "instance_norm"
    if len(input.shape) < 3:
        raise ShapeError(f"{op} needs [batch, channels, length, ...] but gets {input}")
    if use_input_stats is True and product(input.shape[2:]) == 1:
        raise ShapeError(f"{op} needs more than one value a channel but gets {input}")
    if running_mean is not None or running_var is not None:
        return batch_norm(input, running_mean, running_var, weight, bias)
    if use_input_stats is False:
        raise ConfigError(f"{op} needs running statistics, or `use_input_stats=True`")
    return with_variables(op, input, input.shape[1:2], weight=weight, bias=bias)

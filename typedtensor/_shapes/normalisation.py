"""Rules of the normalisations, as functions and as layers."""

from .._errors import ConfigError, ShapeError
from . import dtypes
from .dims import Dim, Shape, better_known, differ, product, show
from .elementwise import need_same
from .settings import count_of_channels, layer_of, need_multiple, need_size
from .spec import Spec, rule, rule_family
from .windows import LAYOUTS, PerAxis, of_each_rank, rank_of


def with_variables(layer: str, x: Spec, shape: Shape, **variables: Spec | None) -> Spec:
    given = {name: spec for name, spec in variables.items() if spec is not None}
    for name, spec in given.items():
        need_same(layer, f"a {name}", spec.shape, shape)
    return Spec(x.shape, dtypes.common(layer, x, *given.values()))


def normalised_shape(op: str, normalized_shape: PerAxis) -> Shape:
    sizes = normalized_shape if isinstance(normalized_shape, tuple) else (normalized_shape,)
    if not sizes:
        raise ConfigError(f"{op} needs at least one size in `normalized_shape`")
    return tuple(need_size(op, "normalized_shape", size, 0) for size in sizes)


@rule_family("LayerNorm.__init__", "RMSNorm.__init__")
def layer_sizes(name: str, normalized_shape: PerAxis) -> Shape:
    """From the last size, which is the one type argument, to the first."""
    return normalised_shape(layer_of(name), normalized_shape)[::-1]


def _label(name: str, shape: Shape) -> str:
    kind = "RMSNorm" if name.lower().startswith("rms") else "LayerNorm"
    return f"{kind}({shape[0] if len(shape) == 1 else show(shape)})"


@rule_family("LayerNorm.forward", "RMSNorm.forward")
def normalised_by_layer(name: str, sizes: Shape, x: Spec) -> Spec:
    return layer_normalised(name, sizes[::-1], x)


def layer_normalised(name: str, sizes: Shape, x: Spec) -> Spec:
    layer, lead = _label(name, sizes), len(x.shape) - len(sizes)
    if lead < 0 or any(map(differ, x.shape[lead:], sizes)):
        needed = f"axis {sizes[0]}" if len(sizes) == 1 else f"axes {show(sizes)}"
        raise ShapeError(f"{layer} needs last {needed} but gets {x}")
    dtypes.need_float(layer, x.dtype)
    return Spec((*x.shape[:lead], *map(better_known, x.shape[lead:], sizes)), x.dtype)


@rule_family("layer_norm", "rms_norm")
def layer_norm(
    op: str,
    input: Spec,
    normalized_shape: PerAxis,
    weight: Spec | None = None,
    bias: Spec | None = None,
) -> Spec:
    shape = normalised_shape(op, normalized_shape)
    result = layer_normalised(op, shape, input)
    return with_variables(_label(op, shape), result, shape, weight=weight, bias=bias)


def with_channels(layer: str, x: Spec, channels: Dim) -> Spec:
    if len(x.shape) < 2:
        raise ShapeError(
            f"{layer} needs [batch, channels, ...] but gets {x}; `.unsqueeze(0)` adds a batch axis"
        )
    if differ(x.shape[1], channels):
        cure = "; `permute` it to put them there" if x.shape[-1] == channels else ""
        count = count_of_channels(channels)
        raise ShapeError(f"{layer} needs {count} on axis 1 but gets {x}{cure}")
    dtypes.need_float(layer, x.dtype)
    return Spec((x.shape[0], better_known(x.shape[1], channels), *x.shape[2:]), x.dtype)


def _own_channels(op: str, x: Spec) -> Spec:
    return with_channels(op, x, x.shape[1] if len(x.shape) > 1 else 0)


@rule("GroupNorm.__init__")
def group_sizes(num_groups: Dim, num_channels: Dim) -> Shape:
    need_size("GroupNorm", "num_groups", num_groups)
    need_size("GroupNorm", "num_channels", num_channels)
    need_multiple("GroupNorm", num_channels, "channels", num_groups, "groups")
    return num_groups, num_channels


@rule("GroupNorm.forward")
def group_normalised(sizes: Shape, x: Spec) -> Spec:
    return with_channels(f"GroupNorm({sizes[0]}, {sizes[1]})", x, sizes[1])


@rule()
def group_norm(
    input: Spec, num_groups: Dim, weight: Spec | None = None, bias: Spec | None = None
) -> Spec:
    op, channels = "group_norm", input.shape[1:2]
    _own_channels(op, input)
    need_multiple(op, channels[0], "channels", need_size(op, "num_groups", num_groups), "groups")
    return with_variables(op, input, channels, weight=weight, bias=bias)


@rule_family(*of_each_rank("BatchNorm{}d.__init__"))
def batch_sizes(name: str, num_features: Dim) -> Shape:
    return (need_size(layer_of(name), "num_features", num_features),)


@rule_family(*of_each_rank("BatchNorm{}d.forward"))
def batch_normalised(name: str, sizes: Shape, x: Spec) -> Spec:
    kind = layer_of(name)
    rank = rank_of(kind)
    if len(x.shape) - 2 != rank and (len(x.shape), rank) != (2, 1):
        layout = f"[batch, channels] or {LAYOUTS[1]}" if rank == 1 else LAYOUTS[rank]
        raise ShapeError(f"{kind}({sizes[0]}) needs {layout} but gets {x}")
    return with_channels(f"{kind}({sizes[0]})", x, sizes[0])


def need_population(op: str, x: Spec) -> None:
    """A batch's statistics need a spread."""
    if product((x.shape[0], *x.shape[2:])) == 1:
        raise ShapeError(
            f"{op} needs more than one value a channel to train but gets {x}; "
            "use a larger batch, `drop_last=True`, or `eval()`"
        )


@rule()
def batch_norm(
    input: Spec,
    running_mean: Spec | None,
    running_var: Spec | None,
    weight: Spec | None = None,
    bias: Spec | None = None,
    training: bool = False,
) -> Spec:
    op = "batch_norm"
    _own_channels(op, input)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ConfigError(f"{op} needs both running statistics, or neither and `training=True`")
    if training is True:
        need_population(op, input)
    statistics = {"running_mean": running_mean, "running_var": running_var}
    if input.dtype in dtypes.HALVES and all(x and x.dtype == "f32" for x in statistics.values()):
        statistics = {name: x and Spec(x.shape, input.dtype) for name, x in statistics.items()}
    return with_variables(op, input, input.shape[1:2], weight=weight, bias=bias, **statistics)

"""Rules of the recurrent layers and their cells."""

from typing import TypeAlias

from .._errors import DTypeError, ShapeError
from . import dtypes
from .dims import UNKNOWN, Dim, Shape, differ
from .elementwise import need_same
from .settings import layer_of, need_size
from .spec import Spec, cached, rule_family

Specs: TypeAlias = tuple[Spec, ...]
State: TypeAlias = Spec | Specs
"""An LSTM's is the pair `(h, c)`, and any other's `h`."""


@rule_family("LSTMCell.__init__", "GRUCell.__init__", "RNNCell.__init__")
def cell_sizes(name: str, input_size: Dim, hidden_size: Dim) -> Shape:
    op = layer_of(name)
    return need_size(op, "input_size", input_size), need_size(op, "hidden_size", hidden_size)


@rule_family("LSTM.__init__", "GRU.__init__", "RNN.__init__")
def recurrent_sizes(
    name: str, input_size: Dim, hidden_size: Dim, num_layers: Dim = 1, bidirectional: bool = False
) -> Shape:
    layers = need_size(layer_of(name), "num_layers", num_layers)
    directions = 1 + bidirectional if isinstance(bidirectional, bool) else UNKNOWN
    return *cell_sizes(name, input_size, hidden_size), layers, directions


def _label(name: str, sizes: Shape) -> str:
    return f"{layer_of(name)}({sizes[0]}, {sizes[1]})"


def _state(layer: str, x: Spec, shape: Shape, given: State | None, cure: str = "") -> State:
    dtypes.need_float(layer, x.dtype)
    paired = layer.startswith("LSTM")
    parts = () if given is None else (given,) if isinstance(given, Spec) else given
    if given is not None and (isinstance(given, Spec) == paired or len(parts) != 1 + paired):
        wanted = "the pair `(h, c)`" if paired else "one tensor"
        raise DTypeError(f"{layer} needs {wanted} as its state")
    for part in parts:
        shape = need_same(layer, "a state", part.shape, shape, cure)
    state = Spec(shape, dtypes.common(layer, x, *parts))
    return (state, state) if paired else state


@rule_family("LSTMCell.forward", "GRUCell.forward", "RNNCell.forward")
def stepped(name: str, sizes: Shape, x: Spec, state: State | None = None) -> State:
    layer = _label(name, sizes)
    if not x.shape or differ(x.shape[-1], sizes[0]):
        raise ShapeError(f"{layer} needs last axis {sizes[0]} but gets {x}")
    return _state(layer, x, (*x.shape[:-1], sizes[1]), state)


@rule_family("LSTM.forward", "GRU.forward", "RNN.forward")
def unrolled(
    name: str, sizes: Shape, x: Spec, state: State | None = None, lengths: object = None
) -> tuple[Spec, State]:
    layer, (inputs, hidden, layers, directions) = _label(name, sizes), sizes
    if len(x.shape) < 2 or differ(x.shape[-1], inputs):
        raise ShapeError(f"{layer} needs [batch, length, {inputs}] but gets {x}")
    if x.shape[-2] == 0:
        raise ShapeError(f"{layer} needs at least one step but gets {x}")
    if isinstance(lengths, Spec):
        dtypes.need_integer(layer, lengths.dtype, "integer lengths")
        need_same(layer, "lengths", lengths.shape, x.shape[:-2], "; give one for each sequence")
    cure = "; it is [layers * directions, batch, hidden]"
    last = _state(layer, x, (layers * directions, *x.shape[:-2], hidden), state, cure)
    return Spec((*x.shape[:-1], directions * hidden), x.dtype), last


@cached
def swept(layer: str, projected: Spec, weight: Spec, bias: Specs, state: Specs) -> Specs:
    """`h` at each step, and the parts of the last state."""
    length, *lead, gates = projected.shape
    hidden = state[0].shape[-1]
    need_same(layer, "a weight", weight.shape, (gates, hidden))
    for given in bias:
        need_same(layer, "a bias", given.shape, (gates,))
    dtype = dtypes.common(layer, projected, *state, weight, *bias)
    return Spec((length, *lead, hidden), dtype), *[Spec((*lead, hidden), dtype)] * len(state)

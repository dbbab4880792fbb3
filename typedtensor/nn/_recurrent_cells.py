"""One step of an LSTM, a GRU or a plain RNN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple

from typing_extensions import TypeVar

from .._devices.dtypes import DType, f32
from .._errors import ConfigError
from .._graph.recurrence import GruSweep, LstmSweep, ReluSweep, Sweep, TanhSweep
from .._shapes import recurrence as rules
from .._tensor.core import NoTape, apply_all, need_tensor
from .._tensor.creation import Rng, zeros_like
from .._tensor.ranks import Tensor2D
from .._tensor.tensor import DT, AnyTensor, Tensor, Tp
from ._arguments import known, label, plain, specs, tensors, together
from ._initializers import Initializer, Uniform, chosen
from ._linear import linear
from ._module import Module
from ._settings import need_flag
from ._types import In, Lead

Hidden = TypeVar("Hidden", bound=int, default=Any)


class Recipe(NamedTuple):
    gates: int
    parts: int  # of the state, whose first is `h`
    sweep: type[Sweep]


LSTM_RECIPE, GRU_RECIPE = Recipe(4, 2, LstmSweep), Recipe(3, 1, GruSweep)


def plain_recipe(kind: str, nonlinearity: object) -> Recipe:
    if nonlinearity not in ("tanh", "relu"):
        raise ConfigError(
            f'{kind} needs "tanh" or "relu" for `nonlinearity` but gets {nonlinearity!r}'
        )
    return Recipe(1, 1, TanhSweep if nonlinearity == "tanh" else ReluSweep)


class Recurrent(Module, Generic[In, Hidden]):
    """What the cells and the layers share."""

    _kind: str
    _recipe: Recipe

    @property
    def input_size(self) -> In:
        size: In = self._sizes[0]
        return size

    @property
    def hidden_size(self) -> Hidden:
        size: Hidden = self._sizes[1]
        return size

    def _add_parameters(
        self,
        suffix: str,
        inputs: int,
        bias: bool,
        inits: tuple[Initializer | None, Initializer | None],
        **place: Any,
    ) -> None:
        hidden = self._sizes[1]
        rows, default = self._recipe.gates * hidden, Uniform(-(hidden**-0.5), hidden**-0.5)
        weights, biases = (chosen(given, default) for given in inits)
        for name, columns in ("ih", inputs), ("hh", hidden):
            setattr(self, f"weight_{name}{suffix}", weights.init(rows, columns, **place))
        for name, columns in ("ih", inputs), ("hh", hidden):
            made = biases.init_with(rows, fan_in=columns, fan_out=rows, **place) if bias else None
            setattr(self, f"bias_{name}{suffix}", made)

    def _sweep(self, suffix: str, x: Any, state: Sequence[Any], mask: Any = None) -> list[Any]:
        """The `Sweep` of one layer in one direction, over `[length, ..., width]`."""
        weights, biases = (
            [getattr(self, f"{kind}_{name}{suffix}") for name in ("ih", "hh")]
            for kind in ("weight", "bias")
        )
        projected = linear(x, weights[0], biases[0])
        state = state or [zeros_like(projected[0, ..., : self._sizes[1]])] * self._recipe.parts
        flags = suffix.endswith("reverse"), biases[1] is not None, mask is not None
        given = tensors(self._kind, weights[1], biases[1], mask, *state)
        return apply_all(self._recipe.sweep(self._kind, *flags), projected, *given)

    def _state_spec(self, state: object) -> Any:
        if isinstance(state, tuple | list):
            return tuple(need_tensor(self._kind, part)._spec for part in state)
        return specs(self._kind, state)[0]


def parts_of(state: Any) -> Sequence[Any]:
    return () if state is None else state if isinstance(state, tuple | list) else (state,)


class _Cell(Recurrent[In, Hidden]):
    weight_ih: Tensor2D[Any, In, NoTape, Any]
    weight_hh: Tensor2D[Any, Hidden, NoTape, Any]
    bias_ih: Any
    bias_hh: Any

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        self._sizes = known(rules.cell_sizes(self._kind, plain(input_size), plain(hidden_size)))
        self.bias = need_flag(self._kind, "bias", bias)
        inits = weight_init, bias_init
        self._add_parameters("", self._sizes[0], bias, inits, dtype=dtype, device=device, rng=rng)

    def _step(self, x: Any, state: Any) -> Sequence[Any]:
        given = need_tensor(self._kind, x)._spec, self._state_spec(state)
        rules.stepped(self._kind, self._sizes, *given)
        x, *parts = together(x, *parts_of(state))
        return self._sweep("", x[None], parts)[1:]

    def _label(self) -> str:
        return label(self, *self._sizes, bias=True)


class LSTMCell(_Cell[In, Hidden]):
    """One step of an `LSTM`: from `x` and `(h, c)`, by default zeros, to the next `(h, c)`."""

    _kind, _recipe = "LSTMCell", LSTM_RECIPE

    def forward(
        self, x: Tensor[tuple[*Lead, In], Tp, DT], state: tuple[AnyTensor, AnyTensor] | None = None
    ) -> tuple[Any, Any]:
        h, c = self._step(x, state)
        return h, c


class GRUCell(_Cell[In, Hidden]):
    """One step of a `GRU`: from `x` and `h`, by default zeros, to the next `h`."""

    _kind, _recipe = "GRUCell", GRU_RECIPE

    def forward(self, x: Tensor[tuple[*Lead, In], Tp, DT], state: AnyTensor | None = None) -> Any:
        return self._step(x, state)[0]


class RNNCell(_Cell[In, Hidden]):
    """One step of an `RNN`: from `x` and `h`, by default zeros, to the next `h`."""

    _kind = "RNNCell"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        self.nonlinearity, self._recipe = nonlinearity, plain_recipe(self._kind, nonlinearity)
        inits: Any = {"weight_init": weight_init, "bias_init": bias_init}
        sizes = input_size, hidden_size
        super().__init__(*sizes, bias, **inits, dtype=dtype, device=device, rng=rng)

    def forward(self, x: Tensor[tuple[*Lead, In], Tp, DT], state: AnyTensor | None = None) -> Any:
        return self._step(x, state)[0]

    def _label(self) -> str:
        return label(self, *self._sizes, bias=True, nonlinearity="tanh")

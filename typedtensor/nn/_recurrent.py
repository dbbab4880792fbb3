"""LSTMs, GRUs and plain RNNs over whole sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from .._devices.dtypes import DType, f32
from .._devices.random import stream
from .._errors import GraphError
from .._ops.gathering import InRange
from .._shapes import recurrence as rules
from .._tensor.core import Core, apply, need_tensor
from .._tensor.creation import Rng, arange, tensor
from .._tensor.methods.elementwise import where
from .._tensor.methods.joining import concat, stack
from .._tensor.ranks import A
from .._tensor.tensor import DT, AnyTensor, Tensor, Tp
from ._arguments import known, label, need_batch_first, plain, specs, together
from ._initializers import Initializer
from ._recurrent_cells import GRU_RECIPE, LSTM_RECIPE, Hidden, Recurrent, parts_of, plain_recipe
from ._settings import need_flag, need_number
from ._simple import dropped
from ._types import In, Lead

Layers = TypeVar("Layers", bound=int, default=Any)
Directions = TypeVar("Directions", bound=int, default=Any)


class _Sequence(Recurrent[In, Hidden]):
    weight_ih_l0: Any
    weight_hh_l0: Any
    bias_ih_l0: Any
    bias_hh_l0: Any

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        kind = self._kind
        self.bidirectional = need_flag(kind, "bidirectional", bidirectional)
        given = plain((input_size, hidden_size, num_layers, bidirectional))
        self._sizes = known(rules.recurrent_sizes(kind, *given))
        need_batch_first(kind, batch_first)
        inputs, hidden, layers, directions = self._sizes
        self.num_layers: int = layers
        self.bias = need_flag(kind, "bias", bias)
        self.dropout = need_number(kind, "dropout", dropout, 0, 1)
        self.rng = None if rng is None else stream(rng)
        inits = weight_init, bias_init
        for layer in range(layers):
            for suffix in self._suffixes(layer):
                width = directions * hidden if layer else inputs
                self._add_parameters(
                    suffix, width, bias, inits, dtype=dtype, device=device, rng=rng
                )

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: self._sizes[3]]

    def _run(self, x: Any, state: Any, lengths: Any) -> tuple[Any, list[Any]]:
        spec = need_tensor(self._kind, x)._spec
        if lengths is not None and not isinstance(lengths, Core):
            lengths = tensor(lengths, device=x.device)
        given = spec, self._state_spec(state), *specs(self._kind, lengths)
        rules.unrolled(self._kind, self._sizes, *given)
        if x.shape[-2] < 0 and lengths is not None:
            raise GraphError(f"{self._kind} needs to know its length to check `lengths`")
        x, lengths, *first = together(x, lengths, *parts_of(state))

        lead, length = len(spec.shape) - 2, x.shape[-2]
        x, active = x.permute(lead, *range(lead), lead + 1), None
        if lengths is not None:
            what = f"{self._kind} over {length} steps: length"
            limits = apply(InRange(length + 1, what), lengths)
            times = arange(length, device=x.device).reshape(-1, *[1] * (lead + 1))
            active = times < limits[None, ..., None]
            x = where(active, x, 0)

        last: list[Sequence[Any]] = []
        for layer in range(self.num_layers):
            if layer:
                x = dropped(self, x, self.dropout, self.rng)
            outputs = []
            for suffix in self._suffixes(layer):
                output, *end = self._sweep(suffix, x, [part[len(last)] for part in first], active)
                outputs.append(output if active is None else where(active, output, 0))
                last.append(end)
            x = concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        ends = [stack(parts) for parts in zip(*last, strict=True)]
        return x.permute(*range(1, lead + 1), 0, lead + 1), ends

    def _label(self, **more: object) -> str:
        usual = {"num_layers": 1, "bias": True, "dropout": 0, "bidirectional": False}
        return label(self, *self._sizes[:2], **usual, **more)


class LSTM(_Sequence[In, Hidden], Generic[In, Hidden, Layers, Directions]):
    """A long short-term memory over `[batch, length, input_size]`.

    >>> import typedtensor as tt
    >>> output, (h, c) = LSTM(8, 16, num_layers=2)(tt.zeros(4, 10, 8))
    >>> output.shape, h.shape
    ((4, 10, 16), (2, 4, 16))
    """

    _kind, _recipe = "LSTM", LSTM_RECIPE

    def forward(
        self,
        x: Tensor[tuple[*Lead, A, In], Tp, DT],
        state: tuple[AnyTensor, AnyTensor] | None = None,
        *,
        lengths: AnyTensor | Sequence[int] | None = None,
    ) -> tuple[Any, tuple[Any, Any]]:
        """The last layer's `h` at each step, and `(h, c)` after the last step.

        States are `[layers * directions, batch, hidden]`, and start at zero by default. With
        `lengths`, each sequence stops at its own: later outputs are zero, and its state stays.
        """
        output, (h, c) = self._run(x, state, lengths)
        return output, (h, c)


class GRU(_Sequence[In, Hidden], Generic[In, Hidden, Layers, Directions]):
    """A gated recurrent unit over `[batch, length, input_size]`."""

    _kind, _recipe = "GRU", GRU_RECIPE

    def forward(
        self,
        x: Tensor[tuple[*Lead, A, In], Tp, DT],
        state: AnyTensor | None = None,
        *,
        lengths: AnyTensor | Sequence[int] | None = None,
    ) -> tuple[Any, Any]:
        """As for `LSTM`, but the state is `h` alone."""
        output, (h,) = self._run(x, state, lengths)
        return output, h


class RNN(_Sequence[In, Hidden], Generic[In, Hidden, Layers, Directions]):
    """Elman's network over `[batch, length, input_size]`: `h = tanh(ih(x) + hh(h))`."""

    _kind = "RNN"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        self.nonlinearity, self._recipe = nonlinearity, plain_recipe(self._kind, nonlinearity)
        inits: Any = {"weight_init": weight_init, "bias_init": bias_init}
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(*settings, **inits, dtype=dtype, device=device, rng=rng)

    def forward(
        self,
        x: Tensor[tuple[*Lead, A, In], Tp, DT],
        state: AnyTensor | None = None,
        *,
        lengths: AnyTensor | Sequence[int] | None = None,
    ) -> tuple[Any, Any]:
        """As for `GRU`."""
        output, (h,) = self._run(x, state, lengths)
        return output, h

    def _label(self, **more: object) -> str:
        return super()._label(nonlinearity="tanh")

"""The fully connected layer."""

from __future__ import annotations

from typing import Any, Final, Generic, overload

from .._devices.dtypes import DType, f32
from .._ops import products
from .._shapes import modules as rules
from .._tensor.core import NoTape, apply, integers, need_tensor
from .._tensor.creation import Rng
from .._tensor.ranks import A, B, C, Tensor1D, Tensor2D, Tensor3D, Tensor4D
from .._tensor.tensor import DT, AnyTensor, Tensor, Tp
from ._initializers import LAYER_DEFAULT, Initializer, chosen
from ._module import Module
from ._settings import need_flag
from ._types import In, Lead, Out

_LINEAR: Final = products.Linear()


def linear(x: AnyTensor, weight: AnyTensor, bias: AnyTensor | None = None) -> Any:
    """`x @ weight.T + bias`, over any leading axes."""
    operands = (x, weight) if bias is None else (x, weight, bias)
    return apply(_LINEAR, *[need_tensor("linear", operand) for operand in operands])


class Linear(Module, Generic[In, Out]):
    """`x @ weight.T + bias`, over any leading axes.

    >>> import typedtensor as tt
    >>> Linear(8, 3)(tt.zeros(5, 2, 8)).shape
    (5, 2, 3)
    """

    weight: Tensor2D[Out, In, NoTape, Any]
    bias: Tensor1D[Out, NoTape, Any] | Any

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        inputs, outputs = integers("Linear", (in_features, out_features))
        self._sizes = rules.linear_sizes(inputs, outputs)

        def make(given: Initializer | None, *sizes: int) -> Any:
            init = chosen(given, LAYER_DEFAULT)
            return init.init_with(
                *sizes, fan_in=inputs, fan_out=outputs, dtype=dtype, device=device, rng=rng
            )

        self.weight = make(weight_init, outputs, inputs)
        self.bias = make(bias_init, outputs) if need_flag("Linear", "bias", bias) else None

    @property
    def in_features(self) -> In:
        return self.weight.shape[1]

    @property
    def out_features(self) -> Out:
        return self.weight.shape[0]

    @overload
    def forward(self, x: Tensor1D[In, Tp, DT]) -> Tensor1D[Out, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor2D[A, In, Tp, DT]) -> Tensor2D[A, Out, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor3D[A, B, In, Tp, DT]) -> Tensor3D[A, B, Out, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor4D[A, B, C, In, Tp, DT]) -> Tensor4D[A, B, C, Out, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor[tuple[*Lead, In], Tp, DT]) -> Tensor[tuple[*Lead, Out], Tp, DT]: ...
    def forward(self, x: Any) -> Any:
        if (bias := self.bias) is None:
            return apply(_LINEAR, need_tensor("Linear", x), self.weight)
        return apply(_LINEAR, need_tensor("Linear", x), self.weight, bias)

    def _label(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{type(self).__name__}({self.in_features}, {self.out_features}{bias})"

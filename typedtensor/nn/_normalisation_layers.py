"""The normalisation layers."""

from __future__ import annotations

from typing import Any, Generic, overload

from typing_extensions import TypeVar

from .._devices.dtypes import DType, f32, f64, i64
from .._ops.live import as_float
from .._shapes import normalisation as rules
from .._state.tags import Tag
from .._tensor.autodiff.untrained import untrained
from .._tensor.core import NoTape, need_tensor
from .._tensor.creation import Rng, ones, zeros
from .._tensor.ranks import A, B, C, D, Tensor0D, Tensor1D, Tensor2D, Tensor3D, Tensor4D, Tensor5D
from .._tensor.staging.recording import read
from .._tensor.tensor import DT, Tensor, Tp
from .._tensor.variables import is_trainable
from ._arguments import known, label, plain
from ._initializers import Initializer, Ones, Zeros, chosen
from ._module import Module
from ._normalisation import batch_norm, group_norm, layer_norm, rms_norm
from ._settings import need_flag, need_number
from ._types import Lead, Size, X
from ._variables import buffer, tagged

N = TypeVar("N", bound=int, default=Any)
Groups = TypeVar("Groups", bound=int, default=Any)


class _Norm(Module, Generic[N]):
    weight: Tensor1D[N, NoTape, Any] | Any

    def _build(
        self,
        shape: tuple[int, ...],
        wanted: tuple[bool, ...],
        inits: tuple[Initializer | None, ...],
        **place: Any,
    ) -> None:
        """Make the weight and, for a layer that can have one, the bias."""
        defaults = {"weight": Ones(), "bias": Zeros()}
        for name, is_wanted, given in zip(defaults, wanted, inits, strict=False):
            made = None
            if is_wanted and wanted[0]:
                made = chosen(given, defaults[name]).init_with(*shape, fan_in=1, fan_out=1, **place)
            setattr(self, name, made)


class _LastAxesNorm(_Norm[N]):
    normalized_shape: Any

    def _configure(self, kind: str, normalized_shape: Size) -> None:
        self.normalized_shape = rules.normalised_shape(kind, plain(normalized_shape))
        self._sizes = known(rules.layer_sizes(kind, self.normalized_shape))

    @overload
    def forward(self, x: Tensor1D[N, Tp, DT]) -> Tensor1D[N, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor2D[A, N, Tp, DT]) -> Tensor2D[A, N, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor3D[A, B, N, Tp, DT]) -> Tensor3D[A, B, N, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor4D[A, B, C, N, Tp, DT]) -> Tensor4D[A, B, C, N, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor[tuple[*Lead, N], Tp, DT]) -> Tensor[tuple[*Lead, N], Tp, DT]: ...
    def forward(self, x: Any) -> Any:
        return self._apply(x)

    def _apply(self, x: Any) -> Any:
        raise NotImplementedError

    def _describe(self, **defaults: object) -> str:
        shape = self.normalized_shape
        return label(self, list(shape) if shape[1:] else shape, elementwise_affine=True, **defaults)


class LayerNorm(_LastAxesNorm[N]):
    """Give the last axes mean 0 and variance 1, then scale and shift each element.

    >>> import typedtensor as tt
    >>> LayerNorm(2, eps=0.0)(tt.tensor([[1.0, 5.0]])).tolist()
    [[-1.0, 1.0]]
    """

    bias: Tensor1D[N, NoTape, Any] | Any

    def __init__(
        self,
        normalized_shape: Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        self._configure("LayerNorm", normalized_shape)
        self.eps = need_number("LayerNorm", "eps", eps, 0)
        self.elementwise_affine = need_flag("LayerNorm", "elementwise_affine", elementwise_affine)
        wanted = elementwise_affine, need_flag("LayerNorm", "bias", bias)
        self._build(
            self.normalized_shape,
            wanted,
            (weight_init, bias_init),
            dtype=dtype,
            device=device,
            rng=rng,
        )

    def _apply(self, x: Any) -> Any:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    def _label(self) -> str:
        return self._describe(eps=1e-5)


class RMSNorm(_LastAxesNorm[N]):
    """Divide by the root of the mean square of the last axes, then scale each element."""

    def __init__(
        self,
        normalized_shape: Size,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        weight_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        self._configure("RMSNorm", normalized_shape)
        self.eps = None if eps is None else need_number("RMSNorm", "eps", eps, 0)
        self.elementwise_affine = need_flag("RMSNorm", "elementwise_affine", elementwise_affine)
        wanted = (elementwise_affine,)
        self._build(
            self.normalized_shape, wanted, (weight_init,), dtype=dtype, device=device, rng=rng
        )

    def _apply(self, x: Any) -> Any:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def _label(self) -> str:
        return self._describe(eps=None)


class GroupNorm(_Norm[N], Generic[Groups, N]):
    """Normalise each group of channels of each sample, then scale and shift each channel."""

    bias: Tensor1D[N, NoTape, Any] | Any

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        self._sizes = known(rules.group_sizes(plain(num_groups), plain(num_channels)))
        self.num_groups: Groups = self._sizes[0]
        self.num_channels: N = self._sizes[1]
        self.eps = need_number("GroupNorm", "eps", eps, 0)
        self.affine = need_flag("GroupNorm", "affine", affine)
        self._build(
            self._sizes[1:],
            (affine, True),
            (weight_init, bias_init),
            dtype=dtype,
            device=device,
            rng=rng,
        )

    def forward(self, x: X) -> X:
        rules.group_normalised(self._sizes, need_tensor("GroupNorm", x)._spec)
        result: X = group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
        return result

    def _label(self) -> str:
        return label(self, *self._sizes, eps=1e-5, affine=True)


class RunningNorm(_Norm[N]):
    """The variables and running statistics of batch and instance normalisation."""

    _kind: str

    bias: Tensor1D[N, NoTape, Any] | Any
    running_mean: Tensor1D[N, NoTape, Any] | Any
    running_var: Tensor1D[N, NoTape, Any] | Any
    num_batches_tracked: Tensor0D[NoTape, i64] | Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        kind = self._kind
        self._sizes = known(rules.batch_sizes(kind, plain(num_features)))
        self.num_features: N = self._sizes[0]
        self.eps = need_number(kind, "eps", eps, 0)
        self.momentum = None if momentum is None else need_number(kind, "momentum", momentum, 0, 1)
        self.affine = need_flag(kind, "affine", affine)
        self.track_running_stats = need_flag(kind, "track_running_stats", track_running_stats)
        self._build(
            self._sizes,
            (affine, True),
            (weight_init, bias_init),
            dtype=dtype,
            device=device,
            rng=rng,
        )
        self.running_mean = self.running_var = self.num_batches_tracked = None
        if track_running_stats:
            wide, tag = f64 if dtype is f64 else f32, Tag(accumulates=True)
            self.running_mean = tagged(zeros(*self._sizes, dtype=wide, device=device), tag)
            self.running_var = tagged(ones(*self._sizes, dtype=wide, device=device), tag)
            self.num_batches_tracked = buffer(zeros(dtype=i64, device=device))

    def _is_frozen(self) -> bool:
        variables = [x for x in (self.weight, self.bias) if x is not None]
        return not any(map(is_trainable, variables)) if variables else self._frozen


class _BatchNorm(RunningNorm[N]):
    def _apply(self, x: Any) -> Any:
        rules.batch_normalised(self._kind, self._sizes, need_tensor(self._kind, x)._spec)
        variables = self.running_mean, self.running_var, self.weight, self.bias
        tracks = self.running_mean is not None
        if tracks and (not self.is_training(x) or self._is_frozen()):
            result = batch_norm(x, *variables, eps=self.eps)
            is_meant = self._mode == "eval" or self._is_frozen()
            return result if is_meant else untrained(result, self._kind)
        rules.need_population(f"{self._kind}({self.num_features})", x._spec)
        if not tracks:
            return batch_norm(x, *variables, training=True, eps=self.eps)
        seen, momentum = self.num_batches_tracked + 1, self.momentum
        if momentum is None:
            momentum = as_float(1 / read(seen._cell).astype("f64"))
        result = batch_norm(x, *variables, True, momentum, self.eps)
        self.num_batches_tracked.assign(seen)
        return result

    def _label(self) -> str:
        usual = {"eps": 1e-5, "momentum": 0.1, "affine": True, "track_running_stats": True}
        return label(self, *self._sizes, **usual)


class BatchNorm1d(_BatchNorm[N]):
    """`BatchNorm2d` for `[batch, channels]` or `[batch, channels, length]`."""

    _kind = "BatchNorm1d"

    @overload
    def forward(self, x: Tensor2D[A, N, Tp, DT]) -> Tensor2D[A, N, Tp, DT]: ...
    @overload
    def forward(self, x: Tensor3D[A, N, B, Tp, DT]) -> Tensor3D[A, N, B, Tp, DT]: ...
    def forward(self, x: Any) -> Any:
        return self._apply(x)


class BatchNorm2d(_BatchNorm[N]):
    """Normalise each channel of `[batch, channels, height, width]`, then scale and shift it.

    When the input owns a tape it uses the batch's statistics, and moves its running ones towards
    them by `momentum` (with `None`, they are the average of all batches). Without a tape, after
    `eval()` or when frozen, it uses the running ones and keeps them.
    """

    _kind = "BatchNorm2d"

    def forward(self, x: Tensor4D[A, N, B, C, Tp, DT]) -> Tensor4D[A, N, B, C, Tp, DT]:
        result: Tensor4D[A, N, B, C, Tp, DT] = self._apply(x)
        return result


class BatchNorm3d(_BatchNorm[N]):
    """`BatchNorm2d` for `[batch, channels, depth, height, width]`."""

    _kind = "BatchNorm3d"

    def forward(self, x: Tensor5D[A, N, B, C, D, Tp, DT]) -> Tensor5D[A, N, B, C, D, Tp, DT]:
        result: Tensor5D[A, N, B, C, D, Tp, DT] = self._apply(x)
        return result

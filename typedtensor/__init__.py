"""Tensors that carry their shape, dtype and gradient tape in their type."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import data, distributed, nn, optim
    from ._checking.decorator import checked, set_checks
    from ._checkpoint import load, load_tensors, save, save_tensors
    from ._compiler.frontend.function import compile
    from ._debugging import detect_nans
    from ._devices.dtypes import DType, bf16, bool_, f16, f32, f64, i32, i64, u8
    from ._devices.random import seed
    from ._errors import (
        CheckpointError,
        ConfigError,
        DeviceError,
        DTypeError,
        GraphError,
        ShapeError,
        TapeError,
        TypedTensorError,
        VarStoreError,
    )
    from ._tensor.autodiff.custom import custom_op
    from ._tensor.autodiff.gradients import Gradients
    from ._tensor.core import NoTape, OwnsTape, Tape
    from ._tensor.creation import (
        arange,
        eye,
        full,
        full_like,
        linspace,
        ones,
        ones_like,
        rand,
        rand_like,
        randint,
        randn,
        randn_like,
        randperm,
        tensor,
        zeros,
        zeros_like,
    )
    from ._tensor.distributions import Distribution
    from ._tensor.methods.elementwise import maximum, minimum, where
    from ._tensor.methods.indexing import categorical
    from ._tensor.methods.joining import concat, stack
    from ._tensor.methods.notation import einsum, rearrange
    from ._tensor.methods.taping import grad
    from ._tensor.ranks import Tensor0D, Tensor1D, Tensor2D, Tensor3D, Tensor4D, Tensor5D, Tensor6D
    from ._tensor.staging.graphs import Feed, Graph, graph
    from ._tensor.tensor import Tensor
    from ._tensor.typing.algebra import Add, Batch, Div, Mul, Sub
else:  # Hidden from type checkers, which must go on reporting misspelt names.
    from ._deferred import attribute as __getattr__  # noqa: F401
    from ._deferred import names as __dir__  # noqa: F401

__all__ = [
    "Add",
    "Batch",
    "CheckpointError",
    "ConfigError",
    "DType",
    "DTypeError",
    "DeviceError",
    "Distribution",
    "Div",
    "Feed",
    "Gradients",
    "Graph",
    "GraphError",
    "Mul",
    "NoTape",
    "OwnsTape",
    "ShapeError",
    "Sub",
    "Tape",
    "TapeError",
    "Tensor",
    "Tensor0D",
    "Tensor1D",
    "Tensor2D",
    "Tensor3D",
    "Tensor4D",
    "Tensor5D",
    "Tensor6D",
    "TypedTensorError",
    "VarStoreError",
    "arange",
    "bf16",
    "bool_",
    "categorical",
    "checked",
    "compile",
    "concat",
    "custom_op",
    "data",
    "detect_nans",
    "distributed",
    "einsum",
    "eye",
    "f16",
    "f32",
    "f64",
    "full",
    "full_like",
    "grad",
    "graph",
    "i32",
    "i64",
    "linspace",
    "load",
    "load_tensors",
    "maximum",
    "minimum",
    "nn",
    "ones",
    "ones_like",
    "optim",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "rearrange",
    "save",
    "save_tensors",
    "seed",
    "set_checks",
    "stack",
    "tensor",
    "u8",
    "where",
    "zeros",
    "zeros_like",
]

"""The package's names, each imported when it is first used.

So a program pays only for the parts that it uses, and mypy loads the plugin without NumPy.
"""

import os
import sys
from importlib import import_module
from typing import Any, Final

_PACKAGE: Final = sys.modules["typedtensor"]
_SUBPACKAGES: Final = ("data", "distributed", "nn", "optim", "testing")
_NAMES: Final = {
    "_checking.decorator": "checked set_checks",
    "_checkpoint": "load load_tensors save save_tensors",
    "_compiler.frontend.function": "compile",
    "_debugging": "detect_nans",
    "_devices.dtypes": "DType bf16 bool_ f16 f32 f64 i32 i64 u8",
    "_devices.random": "seed",
    "_errors": (
        "CheckpointError ConfigError DeviceError DTypeError GraphError ShapeError TapeError "
        "TypedTensorError VarStoreError"
    ),
    "_tensor.typing.algebra": "Add Batch Div Mul Sub",
    "_tensor.core": "NoTape OwnsTape Tape",
    "_tensor.creation": (
        "arange eye full full_like linspace ones ones_like rand rand_like randint randn "
        "randn_like randperm tensor zeros zeros_like"
    ),
    "_tensor.autodiff.custom": "custom_op",
    "_tensor.distributions": "Distribution",
    "_tensor.methods.elementwise": "maximum minimum where",
    "_tensor.autodiff.gradients": "Gradients",
    "_tensor.staging.graphs": "Feed Graph graph",
    "_tensor.methods.indexing": "categorical",
    "_tensor.methods.joining": "concat stack",
    "_tensor.methods.notation": "einsum rearrange",
    "_tensor.ranks": "Tensor0D Tensor1D Tensor2D Tensor3D Tensor4D Tensor5D Tensor6D",
    "_tensor.methods.taping": "grad",
    "_tensor.tensor": "Tensor",
}
_HOMES: Final = {name: module for module, names in _NAMES.items() for name in names.split()}


def attribute(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f".{name}", _PACKAGE.__name__)
    if name.startswith("_"):  # Python and its tools probe for such names.
        raise AttributeError(f"module {_PACKAGE.__name__!r} has no attribute {name!r}")
    if name not in _HOMES:
        from ._tensor.spellings import missing_function

        missing_function(name)
    found = getattr(import_module(f".{_HOMES[name]}", _PACKAGE.__name__), name)
    setattr(_PACKAGE, name, found)
    return found


def names() -> list[str]:
    return sorted(_PACKAGE.__all__)


if "PMI_FD" in os.environ:  # Under `mpiexec`, even a rank that fails before `init` ends the job.
    attribute("distributed")

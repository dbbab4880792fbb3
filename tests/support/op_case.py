"""One row of the table of op cases, which `op_cases` gathers."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import typedtensor as tt


@dataclass(frozen=True)
class Case:
    """`call` takes one tensor for each of `inputs` and returns a tensor or a tuple of them.

    An input is a shape, which stands for standard normal floats, or an array. Every float input is
    differentiated, so keep it away from kinks and ties. `call` must give the same result each time
    (seed its own `rng=`) and work in any float dtype. `torch` is the same function in PyTorch: it
    takes the `torch` module, then the tensors.
    """

    name: str
    call: Callable
    inputs: Sequence
    torch: Callable | None = None

    def arrays(self):
        """The inputs, the same at every call. Floats are float64."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        arrays = [rng.normal(size=x) if isinstance(x, tuple) else x for x in self.inputs]
        return [np.array(x, np.float64 if _is_float(x) else None) for x in arrays]

    def tensors(self, dtype=tt.f64):
        return [tt.tensor(x, dtype=dtype if _is_float(x) else None) for x in self.arrays()]

    def outputs(self, *tensors):
        """The results, always as a tuple."""
        result = self.call(*tensors)
        return tuple(result) if isinstance(result, tuple | list) else (result,)

    def __str__(self):
        return self.name


def _is_float(array):
    return np.asarray(array).dtype.kind == "f"

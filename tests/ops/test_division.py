"""`//` and `%` are Python's, on awkward numbers too."""

import math
from itertools import product

import numpy as np
import pytest

import typedtensor as tt

FLOATS = [0.0, 1.0, -1.0, 0.1, -0.1, 7.5, -3.0, 1e20, 1e-20, math.inf, -math.inf, math.nan]


def both(a, b):
    return a // b, a % b


@pytest.mark.parametrize("run", [both, tt.compile(both)], ids=["eager", "compiled"])
class TestEagerAndCompiled:
    @pytest.mark.parametrize(
        ("dtype", "numbers"),
        [
            (np.float64, FLOATS),
            (np.int64, [7, -7, 2, -2, -1, 2**63 - 1, -(2**63)]),
            (np.uint8, [1, 7, 255]),
        ],
    )
    def test_every_pair_gives_what_numpy_gives(self, run, dtype, numbers):
        a, b = np.array(list(product(numbers, numbers)), dtype).T
        with np.errstate(all="ignore"):
            wanted = both(a, b)
        for found, expected in zip(run(tt.tensor(a), tt.tensor(b)), wanted, strict=True):
            np.testing.assert_array_equal(found.numpy(), expected, strict=True)

    def test_integers_are_not_divided_by_zero(self, run):
        with pytest.raises(ZeroDivisionError, match="integers by zero"):
            run(tt.ones(3, dtype=tt.u8), tt.arange(3, dtype=tt.u8))

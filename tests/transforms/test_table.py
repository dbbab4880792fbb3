"""For every case of the op table, `vmap` equals a loop and `jvp` agrees with the Jacobian."""

import numpy as np
import pytest
from support.compiler import with_gradients
from support.op_cases import CASES
from support.transforms import check_jvp, check_vmap

import typedtensor as tt


def is_repeatable(case):
    """Not if its size depends on its elements, or if it seeds a stream of its own and draws."""
    try:
        rows = tt.vmap(lambda _: with_gradients(case.outputs)(*case.tensors()))(tt.zeros(2))
    except tt.GraphError:
        with pytest.raises(tt.GraphError):
            tt.compile(case.outputs)(*case.tensors())
        return False
    return all(np.array_equal(*x.numpy(), equal_nan=True) for x in rows)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_vmap_and_jvp(case):
    check_jvp(case.name, case.outputs, case.tensors())
    if is_repeatable(case):
        check_vmap(case.name, case.outputs, case.tensors())

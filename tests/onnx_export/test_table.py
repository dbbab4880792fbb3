"""Every case of the op table, in ONNX Runtime: each dtype, other sizes, and NaN, ties and signs.

All run in f32. Another dtype gets a quarter of them, or all with `TYPEDTENSOR_ALL_DTYPES=1`.
"""

import os
import re
import zlib
from typing import Any, Literal, TypeVar

import numpy as np
import pytest
from support.exporting import NOT_IMPLEMENTED, Exported, assert_same
from support.op_cases import CASES
from support.ops import TOLERANCE

import typedtensor as tt

NO_FORM = re.compile(
    r"(a random draw|lgamma|erfinv|MaxUnpool|MultivariateNormal|Gamma|Beta|Dirichlet|cholesky|"
    r"(cholesky_)?solve|solve_triangular|p?inv|slogdet|matrix_(exp|power|rank)|eigh|eigvalsh|qr|"
    r"svd|svdvals)(, which)? has no ONNX form[ ;](?!while)|depends on the mask's elements"
)

# What is refused while these axes are dynamic, and what the error says.
NEED_FIXED_SIZES = {
    "split": "depends on the dynamic size",
    "chunk": "depends on the dynamic size",
    "unbind": "makes a plain number",
    "iteration": "makes a plain number",
    "GRU sweep": "does not fit all sizes",
    "heads split and merged": "does not fit all sizes",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("table")


def exported(folder, function, *examples):
    """`None` for an op that has no ONNX form."""
    try:
        return Exported(folder, function, *examples)
    except tt.GraphError as error:
        if NO_FORM.search(str(error)):
            return None
        raise


def eager(case, tensors):
    """`None` for inputs that the op refuses."""
    try:
        return case.outputs(*tensors)
    except (tt.TypedTensorError, ValueError):
        return None


def cases_for(dtype):
    if os.environ.get("TYPEDTENSOR_ALL_DTYPES"):
        return CASES
    return [case for case in CASES if not zlib.crc32(f"{dtype}{case}".encode()) % 4]


@pytest.mark.parametrize("dtype", [tt.f64, tt.f16, tt.bf16], ids=str)
def test_other_float_dtypes(dtype, folder):
    count = 0
    for case in cases_for(dtype):
        tensors = case.tensors(dtype)
        try:
            model = exported(folder, case.outputs, *tensors)
        except NOT_IMPLEMENTED:
            assert dtype is tt.f64, case  # ONNX Runtime has no Conv, Erf or Tan for it.
            continue
        if model is not None:
            assert_same(model(tensors), case.outputs(*tensors), TOLERANCE[dtype], case.name)
            count += 1
    assert count > len(cases_for(dtype)) * 0.7


def with_odd_values(case, tensors):
    """Where an op mixes elements, it is open which results NaN or inf reaches."""
    rng, kinds = np.random.default_rng(0), [(0.9, [0, -0.0, 1, -1, 0.5, 2.5]), (0.3, [100, -100])]
    if "bilinear" not in case.name:
        kinds.append((0.2, [np.nan]))
    if not re.search("bilinear|grid_sample|det|batch_norm|cdist", case.name):
        kinds.append((0.5, [-np.inf]))
    for share, values in kinds:
        yield [
            tt.where(
                tt.tensor(rng.random(x.shape) < share),
                tt.tensor(rng.choice(values, x.shape), dtype=tt.f32),
                x,
            )
            if x.dtype is tt.f32
            else x
            for x in tensors
        ]


@pytest.mark.parametrize("dtype", [tt.i64, tt.i32, tt.u8, tt.bool_], ids=str)
def test_each_case_that_takes_integers_or_masks(dtype, folder):
    count = 0
    for case in cases_for(dtype):
        tensors = [(x * 3).astype(dtype) if x.dtype is tt.f64 else x for x in case.tensors()]
        if "sweep" in case.name.lower() or (wanted := eager(case, tensors)) is None:
            continue
        if (model := exported(folder, case.outputs, *tensors)) is not None:
            assert_same(model(tensors), wanted, 1e-4, case.name)
            count += 1
    assert count > len(cases_for(dtype)) * 0.15


def annotated(case, tensors, fixed):
    """Axes of one size share a variable, which is named after that size."""

    def function(inputs):
        return case.outputs(*inputs)

    def axis(size):
        return Literal[size] if size < 2 or size in fixed else TypeVar(f"N{size}", bound=int)

    hints = (tt.Tensor[tuple[tuple(map(axis, x.shape))], Any, Any] for x in tensors)
    function.__annotations__["inputs"] = tuple[tuple(hints)]
    return function


def resized(x, old, new):
    array = x.data()
    for axis in np.flatnonzero(np.array(x.shape) == old):
        array = array.take(np.arange(new) * old // new, axis)
    return tt.tensor(array, dtype=x.dtype)


# ONNX Runtime stops with an error: these pool no channels, pick from nothing, or broadcast a
# dynamic axis because it happens to be 1.
FAIL_AT = {
    0: ("_pool", "embedding_bag max", "isin", "write a slice", "write at two indices"),
    1: ("write a slice", "write through a mask"),
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_other_sizes_and_odd_values(case, folder):
    tensors = tuple(case.tensors(tt.f32))
    if case.name in NEED_FIXED_SIZES:
        with pytest.raises(tt.GraphError, match=NEED_FIXED_SIZES[case.name]):
            Exported(folder, annotated(case, tensors, ()), tensors)
        Exported(folder, case.outputs, *tensors).agrees(*tensors)
        return
    try:
        model = exported(folder, annotated(case, tensors, ()), tensors)
    except tt.GraphError as error:
        if exported(folder, case.outputs, *tensors) is None:
            return
        assert "takes only" in str(error)
        model = Exported(folder, annotated(case, tensors, tensors[0].shape[:1]), tensors)
    if model is None:
        return
    model.agrees(tensors)
    for odd in with_odd_values(case, tensors):
        if (wanted := eager(case, odd)) is not None:
            assert_same(model(odd), wanted, 1e-4, "with NaN, -inf, ties or large numbers")
    dynamic = {int(x[1:]) for shape in model.inputs.values() for x in shape if type(x) is str}
    for old, new in [(n, other) for n in dynamic for other in (2 * n + 1, 2, 1, 0)]:
        others = [resized(x, old, new) for x in tensors]
        may_fail = any(word in case.name for word in FAIL_AT.get(new, ()))
        if not may_fail and (wanted := eager(case, others)) is not None:
            assert_same(model(others), wanted, 1e-4, f"{old} to {new}")


def test_integers_are_exact_at_any_size_and_sign(folder):
    def function(a, b):
        return (
            a // b,
            a % b,
            tt.fmod(a, b),
            a.sum(),
            b.prod(),
            b**3,
            a.max(),
            a.sort(),
            b[b % 4 - 4],
        )

    a = tt.tensor([-(2**63), -7, 7, -7, 2**62 + 1, 2**32 + 5, -(2**31) - 9, 2**62])
    b = tt.tensor([-1, 2, -2, -2, 3, 2**20 + 1, 5, 1])
    model = Exported(folder, function, a, b)
    model.agrees(a, b)
    with pytest.raises(Exception, match="of integers by zero"):
        model(a, b * 0)

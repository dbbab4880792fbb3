"""Every case of the table: finite differences, PyTorch, dtypes and expansions."""

from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import pytest
from support.closeness import assert_close
from support.op_cases import CASES
from support.ops import (
    FLOATS,
    TOLERANCE,
    assert_agrees_with_torch,
    library_ops,
    value_and_gradients,
    wide,
)

import typedtensor as tt
from typedtensor import _ops
from typedtensor._ops.base import Composite, Concrete, Op
from typedtensor._ops.tuples import TUPLE, MultiOp
from typedtensor.testing import gradcheck


def is_differentiable(case):
    tensors = case.tensors()
    floats = any(x.dtype in FLOATS for x in tensors)
    return floats and any(y.dtype in FLOATS for y in case.outputs(*tensors))


DIFFERENTIABLE = [case for case in CASES if is_differentiable(case)]


def test_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=str)
def test_first_and_second_derivatives(case):
    gradcheck(case.call, *case.tensors(), order=2, atol=1e-6)


def unchecked(ops, cases, monkeypatch):
    """The ops with a derivative that the first and second derivatives of the cases do not use."""
    derived, expanded = set(), set()
    call = Op.__call__

    def watching(input_gradients):
        def watched(op, *args):
            derived.add(type(op))
            return input_gradients(op, *args)

        return watched

    def watched_call(op, *inputs):
        if op.transparent and any(hasattr(x, "history") for x in inputs):
            expanded.add(type(op))
        return call(op, *inputs)

    for kind in Op, MultiOp:
        monkeypatch.setattr(kind, "input_gradients", watching(kind.input_gradients))
    monkeypatch.setattr(Op, "__call__", watched_call)
    for case in cases:
        tensors = [x.trace() if x.dtype in FLOATS else x for x in case.tensors()]
        loss = sum(y.square().sum() for y in case.outputs(*tensors) if y.dtype in FLOATS)
        reached = loss.backward(keep=True)
        for x in tensors:
            if x in reached:
                tt.grad(loss, x).sum().backward(keep=True)[x]
    return {
        op.__name__
        for op in ops
        if op not in (expanded if op.transparent else derived)
        and (op.transparent or op.joint or op.backward is not Op.backward)
        and not is_abstract(op)
    }


def is_abstract(op):
    if issubclass(op, Composite):
        return op.expand is Composite.expand or op.infer is Op.infer
    return op.forward is Op.forward or op.infer is Op.infer


NOTHING_TO_CHECK = {
    "Blank": "it gives a mask",
    "Categorical": "it gives integers",
    "DrawLike": "it reads only a shape",
    "FillLike": "it reads only a shape",
    "IsFinite": "it gives a mask",
    "IsInf": "it gives a mask",
    "IsIn": "it gives a mask",
    "IsClose": "it gives a mask",
    "CountNonZero": "it gives integers",
    "RunningPosition": "it gives integers",
    "SearchSorted": "it gives integers",
    "IsNan": "it gives a mask",
    "NeedSymmetric": "it is a check",
    "Rank": "it gives integers",
    "RunningAverage": "its result is assigned to a buffer",
    "Reconciled": "its result is assigned to a master copy",
    "Stepwise": "it is the base of Sign and the roundings",
    "Sweep": "it is the base of LstmSweep and GruSweep",
    "UserOp": "its derivative is the user's",
    "UserMultiOp": "its derivative is the user's",
    "Validate": "it is a check",
}


def test_every_op_with_a_derivative_has_a_case(monkeypatch):
    for module in iter_modules(_ops.__path__):
        import_module(f"{_ops.__name__}.{module.name}")
    missing = unchecked(library_ops(), DIFFERENTIABLE, monkeypatch) - NOTHING_TO_CHECK.keys()
    assert not missing, "add a row to tests/support/op_cases.py for each"


def test_an_op_without_a_case_is_noticed(monkeypatch):
    ops = [op for op in library_ops() if op.__name__ in ("Sin", "Exp", "Roll")]
    cases = [case for case in CASES if case.name == "exp"]
    assert unchecked(ops, cases, monkeypatch) == {"Sin", "Roll"}


@pytest.mark.parametrize("case", [case for case in CASES if case.torch], ids=str)
def test_value_and_gradient_agree_with_pytorch(case, torch):
    def theirs(*tensors):
        return case.torch(torch, *tensors)

    assert_agrees_with_torch(torch, case.call, theirs, case.tensors(), 1e-9)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=str)
def test_narrow_dtypes_agree_with_f64(case):
    for dtype in (tt.f32, tt.f16, tt.bf16):
        narrow = case.tensors(dtype)
        exact = [x.astype(tt.f64) if x.dtype is dtype else x for x in narrow]
        values, grads = value_and_gradients(case.call, narrow)
        wanted_values, wanted_grads = value_and_gradients(case.call, exact)
        for found, wanted in zip([*values, *grads], [*wanted_values, *wanted_grads], strict=True):
            assert_close(wide(found), wide(wanted), TOLERANCE[dtype], str(dtype), scaled=True)
            assert found.dtype is (dtype if wanted.dtype is tt.f64 else wanted.dtype) or (
                case.name == "astype"
            )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_own_forward_is_its_expansion_and_changes_no_input(case, monkeypatch):
    call = Op.__call__

    def compared(op, *inputs):
        if not all(isinstance(x, Concrete) and x.dtype != TUPLE for x in inputs):
            return call(op, *inputs)
        before = [x.array.copy() for x in inputs]
        result = call(op, *inputs)
        for x, array in zip(inputs, before, strict=True):
            np.testing.assert_array_equal(x.array, array, err_msg=f"{op} changed an input")
        if has_own_forward(type(op)):
            expansion = op.expand(*inputs)
            assert expansion.spec == result.spec, op
            tolerance, pairs = 2e-5 if dtype is tt.f32 else 1e-11, [(result.array, expansion.array)]
            if isinstance(op, MultiOp):
                pairs = zip(result.array, expansion.array, strict=True)
            for pair in pairs:
                assert_close(*pair, tolerance, str(op), scaled=True)
        return result

    monkeypatch.setattr(Op, "__call__", compared)
    for dtype in (tt.f32, tt.f64):
        case.outputs(*case.tensors(dtype))
        value_and_gradients(case.call, case.tensors(dtype))


def has_own_forward(op):
    own = issubclass(op, Composite) and op.compute is not Composite.compute
    return own or (issubclass(op, Composite) and op.forward is not Op.forward)

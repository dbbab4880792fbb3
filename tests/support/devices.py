"""Running a test's own code on another device, and comparing the results with the host's."""

from contextlib import contextmanager
from functools import partial

import pytest

import typedtensor as tt
from support.closeness import assert_close
from support.compiler import with_gradients

_MAKERS = ("tensor", "zeros", "ones", "full", "arange", "eye", "rand", "randn", "randint")


@contextmanager
def made_on(device):
    """`tt.zeros` and the like default to `device`. The library's own calls are not affected."""
    with pytest.MonkeyPatch.context() as patch:
        for name in _MAKERS:
            patch.setattr(tt, name, partial(getattr(tt, name), device=device))
        yield


def assert_all_same(found, expected, device, label=""):
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours.device == device, label
        assert_close(ours, theirs, label=f"{label}, result {index}")


def check_compiled_on(device, jobs):
    """As `check_compiled`, with the plan on `device` and the eager results from the host."""
    functions = [with_gradients(function) for _, function, _ in jobs]

    def run_all(all_inputs):
        return [run(*inputs) for run, inputs in zip(functions, all_inputs, strict=True)]

    expected = run_all([inputs for _, _, inputs in jobs])
    moved = [[x.to(device) for x in inputs] for _, _, inputs in jobs]
    compiled = tt.compile(run_all)
    with made_on(device):
        launched, replayed = compiled(moved), compiled(moved)
    assert "CUDA kernels" in compiled.explain()
    for (label, _, _), *found, wanted in zip(jobs, launched, replayed, expected, strict=True):
        draws = any(
            x in label for x in ("dropout", "categorical", "draws")
        )  # anew at the second call
        for results in found[: 2 - draws]:
            assert_all_same(results, wanted, device, label)
    return compiled

"""One eager op as a plan of its own."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

import numpy as np

from ..._devices.device import CPU
from ..._graph.node import Placeholder, Scope
from ..._ops.base import Concrete, Op
from ..._ops.tuples import TUPLE, unpack
from ..._shapes.spec import Spec
from ..program import Program
from ..workspace import Workspace
from .host import Native
from .toolchain import NoToolchain

_WORKSPACE: Final = Workspace()


class _Plan:
    def __init__(self, op: Op, specs: Sequence[Spec]) -> None:
        scope = Scope()
        inputs = [scope.source(Placeholder("an input"), spec, CPU) for spec in specs]
        outputs = list(map(scope.lift, unpack(op(*inputs))))
        self.native = Native(Program(inputs, outputs, {}, []).simplified(), _WORKSPACE)


@lru_cache(maxsize=256)
def _plan(thread: int, op: Op, specs: tuple[Spec, ...]) -> _Plan | None:
    try:
        return _Plan(op, specs)
    except NoToolchain:
        return None


def run(op: Op, spec: Spec, inputs: Sequence[Concrete]) -> Concrete | None:
    plan = _plan(threading.get_ident(), op, tuple([x.spec for x in inputs]))
    if plan is None:
        return None
    arrays = [np.asarray(x.array, order="C") for x in inputs]
    for index, array in enumerate(arrays):
        plan.native.moved(index, array)
    results = plan.native.run(arrays)
    return Concrete(spec, tuple(results) if spec.dtype == TUPLE else results[0], CPU)

"""What follows from a model's parameters: their dtype, and the gradients that are lost.

A call anywhere may cast or freeze a model in place. So these mistakes are reported only where the
whole program is at hand, and has no such call.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Final

from ..._errors import DTypeError
from ..._shapes import dtypes, tape
from ..._shapes.spec import Spec
from ..hints.reading import DTYPE_NAMES
from ..running.parameters import parameters_of
from ..values.objects import Class, DTypeValue, Function, Instance, Value, is_vague
from ..values.tensors import CONSTANT, CUT, DATA, HISTORY, NO_TAPE, OWNS_TAPE, Role, Static

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_WEIGHTS: Final = ("weights",)
"""The cell of a layer that has parameters of its own, with the dtype that they were made in."""
_FLAGS: Final = ("affine", "elementwise_affine")
_ROLES: Final[dict[str, Role | None]] = {
    **dict.fromkeys(("zeros", "ones", "full", "arange", "linspace", "eye", "buffer"), CONSTANT),
    **dict.fromkeys(("zeros_like", "ones_like", "full_like"), CONSTANT),
    **dict.fromkeys(("rand", "randn", "randint", "randperm", "rand_like", "randn_like"), DATA),
    "parameter": HISTORY,
    **dict.fromkeys(("randomize", "meshgrid", "batch_norm", "instance_norm"), None),
}
_CASTS: Final = re.compile(
    r"""\.(half|bfloat16|float|double|set_kind)\b|\.to\((?!["']|[\w.]*(device|DEVICE)\))"""
)
_CHANGES_WHAT_IS_RECORDED: Final = re.compile(
    r"\bfreeze\b|\b(scan|while_loop|cond|vmap|jacobian|hessian|jvp|graph|Graph)\("
)


def _is_without(m: Interpreter, calls: re.Pattern[str]) -> bool:
    if m.program.is_at_any_time or not m.program.has_every_line:
        return False
    return not any(calls.search(x.source.text) for x in m.program.modules.values() if x)


def keep(m: Interpreter, layer: Instance, maker: Function, given: dict[str, Value]) -> None:
    """`maker` is the `__init__` of one of the library's layers."""
    declared = {p.name: p for p in parameters_of(maker)}
    flags = (
        given.get(x, getattr(declared[x].default, "value", None)) for x in _FLAGS if x in declared
    )
    if "weight_init" not in declared or "**" in given or not all(x is True for x in flags):
        return
    dtype = given.get("dtype", DTypeValue("f32"))
    is_named = isinstance(dtype, Class) and dtype.is_library and dtype.name in DTYPE_NAMES
    m.write(layer, _WEIGHTS, dtype.name if is_named else getattr(dtype, "marker", None))


def _has_its_weights(layer: Instance) -> bool:
    weight = layer.cells.get("weight")
    is_replaced = is_vague(weight) or getattr(weight, "role", None) is not None
    return _WEIGHTS in layer.cells and not is_replaced


def roles_of(layer: Instance) -> tuple[Role | None, ...]:
    """That of its own weights, if it has any."""
    return (HISTORY if _has_its_weights(layer) else None,) if _WEIGHTS in layer.cells else ()


def need_dtype(m: Interpreter, layer: Instance, given: dict[str, Value]) -> None:
    x, own = given.get("x", given.get("query")), layer.cells.get(_WEIGHTS)
    if type(x) is not Static or x.dtype == own or not {x.dtype, own} <= dtypes.FLOATS:
        return
    if _has_its_weights(layer) and _is_without(m, _CASTS):
        try:
            dtypes.common(layer.cls.name, Spec((), str(x.dtype)), Spec((), own))
        except DTypeError as error:
            fault = m.fail(error)
            fault.layer, fault.operands = layer, (x,)


def with_role(
    m: Interpreter, name: str, tensors: list[Static], result: Static, own: Iterable[Role | None]
) -> Static:
    """The result of an op, with the role that the run time would give it, where that is sure."""
    if name in _ROLES:
        return result.with_role(_ROLES[name])
    roles = {x.role for x in tensors}
    is_float = result.dtype is None or result.dtype in dtypes.FLOATS
    if result.tape == OWNS_TAPE:
        if CUT in roles and is_float:
            need_uncut(m, next(x for x in tensors if x.role == CUT))
        return result
    if result.tape != NO_TAPE or roles <= {None} or tape.starts_afresh(name):
        return result
    roles.update(own)
    if not is_float:
        return result.with_role(None if roles.isdisjoint((DATA, HISTORY, CUT)) else DATA)
    if CUT in roles or {DATA, HISTORY} <= roles:
        return result.with_role(CUT)
    if None in roles:
        return result
    return result.with_role(HISTORY if HISTORY in roles else DATA if DATA in roles else CONSTANT)


def need_uncut(m: Interpreter, x: Static) -> None:
    if x.role == CUT and x.tape == NO_TAPE and _is_without(m, _CHANGES_WHAT_IS_RECORDED):
        m.fail(tape.cut_error(None, f"this {x}"))


def detached(x: Static) -> Static:
    is_data = x.role in (DATA, HISTORY, CUT) or (x.tape == OWNS_TAPE and x.dtype in dtypes.FLOATS)
    return replace(x, tape=NO_TAPE, role=DATA if is_data else None)

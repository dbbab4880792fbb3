"""A model's variables, which are its parameters and buffers, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from inspect import unwrap
from typing import Any, TypeAlias

from .._errors import ConfigError, GraphError, VarStoreError
from .._errors.training_advice import GROUPS
from .._tensor.cell import Cell
from .._tensor.core import Core
from .._tensor.staging.recording import RECORDER
from .places import succeeds_a_variable
from .tags import is_variable
from .walk import Branch, Found, contents

Variable: TypeAlias = Any
"""A tensor that was found by name, so that nothing is known statically of its type."""

Model: TypeAlias = Branch | Callable[..., Any] | Mapping[str, Any]


def need_eager(action: str) -> None:
    if RECORDER.get() is not None:
        raise GraphError(f"a compiled function cannot {action}; do that before the call")


def unwrapped(model: Any) -> Any:
    """The module itself for `tt.compile(module)`."""
    return unwrap(model, stop=lambda wrapper: isinstance(wrapper, Branch | Mapping))


def need_model(op: str, model: object) -> None:
    if not isinstance(unwrapped(model), Branch | Mapping):
        grouped = isinstance(model, list) and any(isinstance(item, Mapping) for item in model)
        several = GROUPS if grouped else 'a mapping such as `{"net": net, "w": w}` joins several'
        raise ConfigError(
            f"{op} needs a module, a store or a mapping of names to parameters but gets a "
            f"{type(model).__name__}; pass the model itself, not its `parameters()`; {several}"
        )


def variables_in(everything: Iterable[Found]) -> list[Found]:
    tensors = (found for found in everything if isinstance(found.item, Core))
    return [found for found in tensors if is_variable(found.item) or succeeds_a_variable(found)]


def all_variables(node: object) -> list[tuple[str, Variable]]:
    """A tied variable is listed under each of its names."""
    return [(found.name, found.item) for found in variables_in(contents(node))]


def distinct(variables: Iterable[tuple[str, Variable]]) -> list[tuple[str, Variable]]:
    """Each variable under its first name, which error messages then use for it."""
    first: dict[Cell, tuple[str, Variable]] = {}
    for name, variable in variables:
        if variable._cell not in first:
            first[variable._cell] = name, variable
            leaf = variable._cell.own_leaf
            # A name that ends in this one came from further up, and says more.
            if leaf is not None and not f".{leaf.name}".endswith(f".{name}"):
                leaf.name = name
    return list(first.values())


def by_name(variables: Iterable[tuple[str, Variable]]) -> dict[str, Variable]:
    found: dict[str, Variable] = {}
    for name, variable in variables:
        if name in found and found[name]._cell is not variable._cell:
            raise VarStoreError(f"two variables have the name `{name}`; rename one")
        found[name] = variable
    return found

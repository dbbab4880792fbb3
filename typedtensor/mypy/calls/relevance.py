"""Which names concern the plugin. Calls of all others are left to mypy and to other plugins."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Final

from mypy import nodes
from mypy.nodes import SymbolNode, TypeInfo
from mypy.types import Instance, ProperType, Type

from ..values.types import (
    MODULE,
    TENSOR,
    is_ours,
    is_size_variable,
    is_symbolic,
    is_tensor_class,
    walk,
)
from . import functions as functions
from .functions import OPERATORS

_PUBLIC: Final = ("typedtensor", "typedtensor.nn", "typedtensor.data")


def is_standard(fullname: str) -> bool:
    package, dot, _ = fullname.partition(".")
    return bool(dot) and (package in sys.stdlib_module_names or package == "_typeshed")


class Relevance:
    def __init__(
        self,
        lookup: Callable[[str], nodes.SymbolTableNode | None],
        modules: Callable[[], Mapping[str, nodes.MypyFile]],
    ) -> None:
        self._lookup, self._modules = lookup, modules
        self._known: dict[str, bool] = {}
        self._rule_names: dict[str, str | None] = {}
        self._users: dict[str, bool] = {}
        self._has_tensors = False

    def forget(self) -> None:
        self._known.clear()
        self._users.clear()
        self._rule_names.clear()
        self._has_tensors = False

    @property
    def has_tensors(self) -> bool:
        """Whether the program imports the library, and mypy has read its tensor classes."""
        self._has_tensors = self._has_tensors or self.node(TENSOR) is not None
        return self._has_tensors

    def node(self, fullname: str) -> SymbolNode | None:
        found = self._lookup(fullname)
        return found.node if found else None

    def uses_library(self, module: str) -> bool:
        if (known := self._users.get(module)) is None:
            tree = self._modules().get(module)
            names = (f"{symbol.fullname}." for symbol in tree.names.values()) if tree else ()
            known = self._users[module] = any(map(is_ours, names))
        return known

    def _is_relevant_part(self, part: ProperType) -> bool:
        if not isinstance(part, Instance):
            return False
        info = part.type
        if is_tensor_class(info) or is_symbolic(part) or info.has_base(MODULE):
            return True
        sized = any(map(is_size_variable, info.defn.type_vars))
        return sized and (is_ours(info.fullname) or self.uses_library(info.module_name))

    def mentions_tensors(self, typ: Type | None) -> bool:
        if isinstance(typ, Instance) and self._is_relevant_part(typ):
            return True
        return typ is not None and any(map(self._is_relevant_part, walk(typ)))

    def concerns(self, fullname: str) -> bool:
        """Whether calls of this function, class or method are worth a look."""
        if (known := self._known.get(fullname)) is None:
            known = self._known[fullname] = self._looks_relevant(fullname)
        return known

    def _looks_relevant(self, fullname: str) -> bool:
        if is_standard(fullname):
            return False
        owner_name, _, name = fullname.rpartition(".")
        owner, node = self.node(owner_name), self.node(fullname)
        if isinstance(owner, TypeInfo):
            if owner.has_base(TENSOR):
                return functions.is_known_method(name)
            if owner.has_base(MODULE) or self.rule_name(fullname):
                return True
            if name == "__call__" and is_ours(owner_name):
                return True
            if owner.has_base("numpy.generic") or owner.has_base("numpy.ndarray"):
                return name in OPERATORS and self.has_tensors
            node = getattr(owner.get(name), "node", None)
        if node is None:  # It is local to a function.
            return self.has_tensors
        if isinstance(node, TypeInfo):
            if self._is_relevant_part(Instance(node, [])):
                return True
            node = getattr(node.get("__init__"), "node", None)
        declared = getattr(node, "type", None) or getattr(getattr(node, "func", None), "type", None)
        if declared is None and isinstance(node, nodes.Var):
            return self.has_tensors  # It is yet to be inferred.
        return bool(self.rule_name(fullname)) or self.mentions_tensors(declared)

    def rule_name(self, fullname: str) -> str | None:
        """The name under which a public function of the library's, or a method, is known."""
        if fullname not in self._rule_names:
            self._rule_names[fullname] = self._find_rule_name(fullname)
        return self._rule_names[fullname]

    def _find_rule_name(self, fullname: str) -> str | None:
        owner_name, _, name = fullname.rpartition(".")
        owner = self.node(owner_name)
        if isinstance(owner, TypeInfo):
            definer = owner.get_containing_type_info(name)
            if definer is None or not is_ours(definer.fullname) or name == "forward":
                return None
            names = (f"{base.name}.{name}" for base in owner.mro if is_ours(base.fullname))
            return next(filter(functions.is_known, names), None)
        if is_ours(fullname) and functions.is_known(name):
            exported = (self._lookup(f"{package}.{name}") for package in _PUBLIC)
            return name if any(x and x.fullname == fullname for x in exported) else None
        return None

    def is_overloaded(self, fullname: str) -> bool:
        owner_name, _, name = fullname.rpartition(".")
        node, owner = self.node(fullname), self.node(owner_name)
        if isinstance(owner, TypeInfo):
            name = "forward" if name == "__call__" and owner.has_base(MODULE) else name
            node = getattr(owner.get(name), "node", None)
        if isinstance(node, TypeInfo):
            node = getattr(node.get("__init__"), "node", None)
        return isinstance(node, nodes.OverloadedFuncDef)

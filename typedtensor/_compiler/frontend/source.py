"""Writing a Python function line by line, for what a plan does at every call."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


class Source:
    """Every object, key and name enters as a constant, so the text holds nothing of the user's."""

    def __init__(self, *parameters: str) -> None:
        self.lines = [f"def function({', '.join(parameters)}):"]
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._variables = 0

    def constant(self, value: object) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = name = f"c{len(self._names)}"
            self._constants[name] = value
        return self._names[id(value)]

    def add(self, line: str) -> None:
        self.lines.append(f" {line}")

    def variable(self, expression: str) -> str:
        self._variables += 1
        self.add(f"v{self._variables} = {expression}")
        return f"v{self._variables}"

    def call(self, function: object, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def function(self) -> Callable[..., Any]:
        """It holds only the constants that it uses."""
        module = compile("\n".join(self.lines), f"{__file__} (generated)", "exec")
        code = next(x for x in module.co_consts if isinstance(x, CodeType))
        used = {name: self._constants[name] for name in code.co_names if name in self._constants}
        return FunctionType(code, used | {"__name__": __name__, "__builtins__": builtins})


def listed(items: list[str]) -> str:
    """The inside of a tuple or a list, or what one is unpacked to."""
    return "".join(f"{item}, " for item in items)

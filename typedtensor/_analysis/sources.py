"""The files that are read, and what each tells as a whole."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Final

from .syntax import (
    BLOCKS,
    Changes,
    attributes_used,
    bindings,
    mutated_by,
    statements_in,
    statements_under,
    targets_of,
)

LIBRARY: Final = "typedtensor"

_HOME: Final = Path(__file__).parents[2]
MAKERS: Final = ("__init__", "__post_init__")
_IMPORT: Final = re.compile(r"(?:\bfrom[ \t]+([\w.]+)[ \t]+|\b)import\b[ \t]*(\([^)]*|.*)")
_IGNORE: Final = re.compile(r"#\s*type:\s*ignore\b(?:\[([^]]*)])?")


@dataclass(eq=False)
class Source:
    """A module's file."""

    module: str
    path: str
    text: str

    def __post_init__(self) -> None:
        self.is_library = self.module.partition(".")[0] == LIBRARY

    @cached_property
    def tree(self) -> ast.Module:
        """It raises `SyntaxError` for a file that this Python cannot read."""
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(self.text, self.path)

    @property
    def is_readable(self) -> bool:
        try:
            return self.tree is not None
        except (SyntaxError, ValueError):
            return False

    @cached_property
    def lines(self) -> list[str]:
        """As Python counts them, which `str.splitlines` does not."""
        return self.text.split("\n")

    def blocks_at(self, line: int) -> list[ast.stmt]:
        """The compound statements around the line, from the outermost on."""
        return self._blocks.get(line, [])

    @cached_property
    def _blocks(self) -> dict[int, list[ast.stmt]]:
        found: dict[int, list[ast.stmt]] = {}
        for block in (x for x in statements_under(self.tree) if type(x) in BLOCKS):
            for line in range(block.lineno, (block.end_lineno or 0) + 1):
                found.setdefault(line, []).append(block)
        return found

    def ignores(self, node: ast.expr | ast.stmt, code: str) -> bool:
        """Whether a `type: ignore` for this code is on one of the node's lines."""
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        found = (match for line in lines if (match := _IGNORE.search(line)))
        return any(x[1] is None or code in re.findall(r"[\w-]+", x[1]) for x in found)

    def absolute(self, statement: ast.ImportFrom) -> str:
        """The full name of the module that the statement imports from."""
        if not statement.level:
            return statement.module or ""
        parts = self.module.split(".") + ["__init__"] * (Path(self.path).stem == "__init__")
        return ".".join(filter(None, [*parts[: -statement.level], statement.module]))

    @cached_property
    def imports(self) -> set[str]:
        """The names that may be those of modules that it imports. The file is not parsed."""
        names: list[str] = []
        for origin, listed in _IMPORT.findall(self.text.replace("\\\n", " ")):
            given = re.findall(r"[\w.]+", listed)
            if origin:
                module = origin.lstrip(".")
                start = self.absolute(ast.ImportFrom(module, [], len(origin) - len(module)))
                given = [start, *(f"{start}.{name}" for name in given)]
            names += given
        return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}

    @cached_property
    def _statements(self) -> list[tuple[ast.stmt, str]]:
        return list(_statements_by_function(self.tree, ""))

    @cached_property
    def outline(self) -> tuple[object, ...]:
        """All that the run of one definition may ask about the rest of the file."""
        overridden = {name: found for name in self._children if (found := self.overridden(name))}
        changes = self.attributes_later, self.attributes_while_making
        makers = {function for _, function in self._statements if function in self._makers}
        return self.module, self.path, makers, changes, overridden

    def is_a_maker(self, method: str) -> bool:
        """Whether only constructors call it."""
        return method != "forward" and method in self._makers

    @cached_property
    def _makers(self) -> frozenset[str]:
        callers: dict[str, set[str]] = {}
        for statement, function in self._statements:
            for name in attributes_used(statement):
                callers.setdefault(name, set()).add(function)
        found = set(MAKERS)
        while more := {x for x in callers if x not in found and callers[x] <= found}:
            found |= more
        return frozenset(found - {"forward"})

    @cached_property
    def attributes_later(self) -> Changes:
        """Those that it changes on objects that are already made."""
        changes = self.attributes_while_making
        return self._attributes(self._makers) if changes.all else changes

    @cached_property
    def attributes_while_making(self) -> Changes:
        return self._attributes(frozenset(MAKERS))

    @property
    def changing_attributes(self) -> frozenset[str]:
        return self.attributes_later.assigned

    def _attributes(self, but: frozenset[str]) -> Changes:
        later = [x for x, function in self._statements if function not in but]
        assigned, mutated = (
            frozenset(x.attr for each in later for x in find(each) if isinstance(x, ast.Attribute))
            for find in (targets_of, mutated_by)
        )
        return Changes(assigned, mutated)

    def overridden(self, name: str) -> set[str]:
        """What the subclasses in this file define, of the class with this name."""
        found: set[str] = set()
        for child in self._children.get(name, ()):
            found |= {
                *bindings(child),
                *(self.overridden(child.name) if child.name != name else ()),
            }
        return found

    @cached_property
    def _children(self) -> dict[str, list[ast.ClassDef]]:
        """A base must come before its subclass, so the names form no circle."""
        found: dict[str, list[ast.ClassDef]] = {}
        seen: set[str] = set()
        for statement in statements_under(self.tree):
            if isinstance(statement, ast.ClassDef) and statement.name not in seen:
                for base in statement.bases:
                    name = getattr(
                        base.value if isinstance(base, ast.Subscript) else base, "id", ""
                    )
                    found.setdefault(name, []).extend([statement] * (name in seen))
                seen.add(statement.name)
        return found


@cache
def library_source(module: str) -> Source | None:
    base = os.path.join(_HOME, *module.split("."))
    parent, name = os.path.split(base)
    for folder, file in (base, "__init__.pyi"), (base, "__init__.py"), (parent, f"{name}.py"):
        if file in _file_names(folder):
            with open(path := os.path.join(folder, file), encoding="utf-8") as stream:
                return Source(module, path, stream.read())
    return None


@lru_cache(maxsize=256)
def _file_names(folder: str) -> list[str]:
    """`Tensor` is not the module `tensor`, whatever the file system says."""
    return os.listdir(folder) if os.path.isdir(folder) else []


def _statements_by_function(node: ast.AST, function: str) -> Iterator[tuple[ast.stmt, str]]:
    for statement in statements_in(node):
        yield statement, function
        inside = statement.name if isinstance(statement, ast.FunctionDef) else function
        if type(statement) in BLOCKS:
            yield from _statements_by_function(statement, inside)

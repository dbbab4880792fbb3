"""The files that are read, and what their syntax alone tells."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Final, TypeVar

Node = TypeVar("Node", bound=ast.AST)
Found = TypeVar("Found")

LIBRARY: Final = "typedtensor"

_HOME: Final = Path(__file__).parents[2]
_MUTATORS: Final = frozenset(
    [
        "append",
        "appendleft",
        "extend",
        "insert",
        "pop",
        "popleft",
        "remove",
        "clear",
        "update",
        "setdefault",
        "reverse",
        "sort",
    ]
)
MAKERS: Final = ("__init__", "__post_init__")
_IMPORT: Final = re.compile(r"(?:\bfrom[ \t]+([\w.]+)[ \t]+|\b)import\b[ \t]*(\([^)]*|.*)")
_IGNORE: Final = re.compile(r"#\s*type:\s*ignore\b(?:\[([^]]*)])?")
_NOT_YET: Final[Any] = object()
_LONGEST_TEXT: Final = 60
_WITHOUT_PARTS: Final = frozenset((ast.Name, ast.Attribute, ast.Call, ast.Constant, ast.BinOp))
_SCOPES: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_KINDS: Final = [x for x in vars(ast).values() if isinstance(x, type) and issubclass(x, ast.AST)]
_BLOCKS: Final = {
    kind: [x for x in ("body", "handlers", "cases", "orelse", "finalbody") if x in kind._fields]
    for kind in _KINDS
    if not issubclass(kind, ast.expr) and not {"body", "cases"}.isdisjoint(kind._fields)
}
_WORDS: Final = {"ctx", "op", "ops", "id", "attr", "arg", "type_comment"}
_CHILDREN: Final = {
    kind: [] if kind is ast.Constant else [x for x in kind._fields if x not in _WORDS]
    for kind in _KINDS
}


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
        for block in (x for x in statements_under(self.tree) if type(x) in _BLOCKS):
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
            for name in _attributes_used(statement):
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
            for find in (_targets, _mutated)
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


@dataclass(frozen=True)
class Changes:
    """Names that get other values, names whose containers change, and those of outer scopes."""

    assigned: frozenset[str]
    mutated: frozenset[str]
    shared: frozenset[str] = frozenset()

    @cached_property
    def all(self) -> frozenset[str]:
        return self.assigned | self.mutated


def per_node(find: Callable[[Node], Found]) -> Callable[[Node], Found]:
    """Keep the answer on the node, so that it lasts just as long.

    An editor moves a node to other lines and into other versions of its file, so the answer must
    rest on the node's own code alone.
    """
    key = f"_{find.__name__}"

    def kept(node: Node) -> Found:
        found: Found = getattr(node, key, _NOT_YET)
        if found is _NOT_YET:
            setattr(node, key, found := find(node))
        return found

    return kept


@per_node
def written(node: ast.AST) -> str:
    """The code, for a message or for the name of a symbol."""
    text = getattr(node, "name", None) or getattr(node, "id", None) or ast.unparse(node)
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."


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


def statements_in(node: ast.AST) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    for part in _BLOCKS.get(type(node), ()):
        block = getattr(node, part)
        is_of_clauses = part in ("handlers", "cases")
        found += [x for clause in block for x in clause.body] if is_of_clauses else block
    return found


def statements_under(node: ast.AST, but: tuple[type, ...] = ()) -> list[ast.stmt]:
    """Not those inside statements of the kinds `but`."""
    found = []
    for statement in statements_in(node):
        found.append(statement)
        if type(statement) in _BLOCKS and type(statement) not in but:
            found += statements_under(statement, but)
    return found


def own_statements(node: ast.AST) -> list[ast.stmt]:
    """Those of one scope."""
    return statements_under(node, _SCOPES)


def nodes_under(*roots: ast.AST) -> list[ast.AST]:
    """As `ast.walk` gives them, but for operators and contexts. It is much faster."""
    found = list(roots)
    for node in found:
        for name in _CHILDREN.get(type(node), ()):
            if type(part := getattr(node, name, None)) is list:
                found += part
            else:
                found.append(part)  # type: ignore[arg-type]
    return [node for node in found if type(node) in _CHILDREN]


def own_expressions(statement: ast.stmt) -> list[ast.AST]:
    if type(statement) not in _BLOCKS:
        return nodes_under(statement)
    parts = ast.iter_child_nodes(statement)
    return nodes_under(*[x for x in parts if isinstance(x, (ast.expr, ast.withitem))])


@per_node
def _attributes_used(statement: ast.stmt) -> list[str]:
    return [x.attr for x in own_expressions(statement) if type(x) is ast.Attribute]


@per_node
def attributes_of(cls: ast.ClassDef) -> frozenset[str]:
    """The names that its body defines, or that its methods assign to."""
    used = [x for x in nodes_under(cls) if type(x) is ast.Attribute]
    return frozenset([*bindings(cls), *(x.attr for x in used if type(x.ctx) is ast.Store)])


@per_node
def attributes_set_in(block: ast.stmt) -> list[str]:
    targets = (x for statement in statements_under(block) for x in _targets(statement))
    return [x.attr for x in targets if isinstance(x, ast.Attribute)]


@per_node
def declared_on_self(cls: ast.ClassDef) -> dict[str, ast.expr]:
    declared = (x for x in statements_under(cls) if isinstance(x, ast.AnnAssign))
    return {
        x.target.attr: x.annotation
        for x in declared
        if isinstance(x.target, ast.Attribute) and getattr(x.target.value, "id", "") == "self"
    }


@per_node
def is_generator(function: ast.AST) -> bool:
    values = (getattr(statement, "value", None) for statement in own_statements(function))
    return any(isinstance(value, ast.Yield | ast.YieldFrom) for value in values)


def may_give_a_value(function: ast.AST) -> bool:
    """A lambda that only calls a method such as `append` gives none."""
    if isinstance(function, ast.Lambda):
        callee = getattr(function.body, "func", None)
        name = getattr(callee, "attr", None) or getattr(callee, "id", None)
        return name not in (*_MUTATORS, "print", "setattr", "__setitem__")
    results = (x.value for x in own_statements(function) if isinstance(x, ast.Return))
    return any(x is not None and getattr(x, "value", x) is not None for x in results)


@per_node
def is_stub(function: ast.AST) -> bool:
    """Whether its body only stands in for one, as that of an abstract method does."""
    if isinstance(function, ast.Lambda):
        return False
    body = [
        x
        for x in statements_in(function)
        if type(getattr(x, "value", 0)) is not ast.Constant or type(x) is not ast.Expr
    ]
    return all(isinstance(statement, ast.Pass | ast.Raise) for statement in body) and not any(
        word in written(getattr(function, "returns", None) or ast.Pass())
        for word in ("NoReturn", "Never")
    )


def bindings(scope: ast.AST) -> dict[str, list[ast.stmt]]:
    """The statements that give each name of a module or a class its value, to a type checker."""
    found: dict[str, list[ast.stmt]] = {}
    pending = statements_in(scope)[::-1]
    while pending:
        statement = pending.pop()
        if isinstance(statement, ast.If):
            is_hidden = written(statement.test) == "not TYPE_CHECKING"
            pending += (statement.orelse if is_hidden else statement.body)[::-1]
            continue
        names = [target.id for target in _targets(statement) if isinstance(target, ast.Name)]
        if isinstance(statement, ast.Import | ast.ImportFrom):
            names = [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        for name in (
            [statement.name] if isinstance(statement, ast.FunctionDef | ast.ClassDef) else names
        ):
            found.setdefault(name, []).append(statement)
    return found


@per_node
def local_names(function: ast.AST) -> frozenset[str]:
    own = own_statements(function)
    shared = {name for x in own if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
    return frozenset(x.id for each in own for x in _targets(each) if type(x) is ast.Name) - shared


@per_node
def changes_in(code: ast.AST) -> Changes:
    """The names of a scope that hold different things at different points of this code."""
    is_part = not isinstance(code, (ast.Module, *_SCOPES))
    stores = Counter(_stores(code, 1 + is_part))
    stores.update(
        x.arg for x in nodes_under(getattr(code, "args", ast.Pass())) if type(x) is ast.arg
    )
    inner = [ast.Expr(code.body)] if isinstance(code, ast.Lambda) else statements_under(code)
    shared = {name for x in inner if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
    mutated = {x.id for statement in inner for x in _mutated(statement) if type(x) is ast.Name}
    assigned = {name for name, count in stores.items() if count > 1}
    return Changes(frozenset(assigned | shared), frozenset(mutated), frozenset(shared))


def _stores(code: ast.AST, times: int) -> Iterator[str]:
    """Each name, once for each assignment. One in a loop counts twice."""
    for statement in statements_in(code):
        inside = 2 if isinstance(statement, ast.For | ast.While) else times
        yield from [x.id for x in _targets(statement) if type(x) is ast.Name] * inside
        if type(statement) in _BLOCKS and type(statement) not in _SCOPES:
            yield from _stores(statement, inside)


def _statements_by_function(node: ast.AST, function: str) -> Iterator[tuple[ast.stmt, str]]:
    for statement in statements_in(node):
        yield statement, function
        inside = statement.name if isinstance(statement, ast.FunctionDef) else function
        if type(statement) in _BLOCKS:
            yield from _statements_by_function(statement, inside)


@per_node
def _targets(statement: ast.stmt) -> list[ast.expr]:
    found, pending = [], [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    while pending:
        target = pending.pop()
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts
        elif target is not None:
            found.append(target.value if isinstance(target, ast.Starred) else target)
    return found


@per_node
def _mutated(statement: ast.stmt) -> list[ast.expr]:
    """The containers that the statement changes in place."""
    changed: list[ast.expr] = [
        target for target in _targets(statement) if type(target) is ast.Subscript
    ]
    callee = getattr(getattr(statement, "value", None), "func", None)
    if type(callee) is ast.Attribute and callee.attr in _MUTATORS:
        changed.append(callee.value)
    return list(map(_without_subscripts, changed))


def _without_subscripts(node: ast.expr) -> ast.expr:
    return _without_subscripts(node.value) if isinstance(node, ast.Subscript) else node


def parts_of(node: ast.expr) -> list[ast.expr]:
    """The expression, and those whose values it holds."""
    inner: list[ast.expr] = []
    if type(node) in _WITHOUT_PARTS:
        return [node]
    if isinstance(node, ast.List | ast.Tuple):
        inner = node.elts
    elif isinstance(node, ast.ListComp | ast.GeneratorExp):
        inner = [node.elt]
    elif isinstance(node, ast.Dict):
        inner = [*filter(None, node.keys), *node.values]
    elif isinstance(node, ast.IfExp):
        inner = [node.body, node.orelse]
    elif isinstance(node, ast.DictComp | ast.Starred):
        inner = [node.value]
    elif isinstance(node, ast.Lambda):
        inner = [node.body]
    return [node, *(part for x in inner for part in parts_of(x))]

"""What the syntax of a statement or an expression alone tells."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, TypeVar

Node = TypeVar("Node", bound=ast.AST)
Found = TypeVar("Found")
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
_NOT_YET: Final[Any] = object()
_LONGEST_TEXT: Final = 60
_WITHOUT_PARTS: Final = frozenset((ast.Name, ast.Attribute, ast.Call, ast.Constant, ast.BinOp))
_SCOPES: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_KINDS: Final = [x for x in vars(ast).values() if isinstance(x, type) and issubclass(x, ast.AST)]
BLOCKS: Final = {
    kind: [x for x in ("body", "handlers", "cases", "orelse", "finalbody") if x in kind._fields]
    for kind in _KINDS
    if not issubclass(kind, ast.expr) and not {"body", "cases"}.isdisjoint(kind._fields)
}
_WORDS: Final = {"ctx", "op", "ops", "id", "attr", "arg", "type_comment"}
_CHILDREN: Final = {
    kind: [] if kind is ast.Constant else [x for x in kind._fields if x not in _WORDS]
    for kind in _KINDS
}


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


def statements_in(node: ast.AST) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    for part in BLOCKS.get(type(node), ()):
        block = getattr(node, part)
        is_of_clauses = part in ("handlers", "cases")
        found += [x for clause in block for x in clause.body] if is_of_clauses else block
    return found


def statements_under(node: ast.AST, but: tuple[type, ...] = ()) -> list[ast.stmt]:
    """Not those inside statements of the kinds `but`."""
    found = []
    for statement in statements_in(node):
        found.append(statement)
        if type(statement) in BLOCKS and type(statement) not in but:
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
    if type(statement) not in BLOCKS:
        return nodes_under(statement)
    parts = ast.iter_child_nodes(statement)
    return nodes_under(*[x for x in parts if isinstance(x, (ast.expr, ast.withitem))])


@per_node
def attributes_used(statement: ast.stmt) -> list[str]:
    return [x.attr for x in own_expressions(statement) if type(x) is ast.Attribute]


@per_node
def attributes_of(cls: ast.ClassDef) -> frozenset[str]:
    """The names that its body defines, or that its methods assign to."""
    used = [x for x in nodes_under(cls) if type(x) is ast.Attribute]
    return frozenset([*bindings(cls), *(x.attr for x in used if type(x.ctx) is ast.Store)])


@per_node
def attributes_set_in(block: ast.stmt) -> list[str]:
    targets = (x for statement in statements_under(block) for x in targets_of(statement))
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
        names = [target.id for target in targets_of(statement) if isinstance(target, ast.Name)]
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
    return frozenset(x.id for each in own for x in targets_of(each) if type(x) is ast.Name) - shared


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
    mutated = {x.id for statement in inner for x in mutated_by(statement) if type(x) is ast.Name}
    assigned = {name for name, count in stores.items() if count > 1}
    return Changes(frozenset(assigned | shared), frozenset(mutated), frozenset(shared))


def _stores(code: ast.AST, times: int) -> Iterator[str]:
    """Each name, once for each assignment. One in a loop counts twice."""
    for statement in statements_in(code):
        inside = 2 if isinstance(statement, ast.For | ast.While) else times
        yield from [x.id for x in targets_of(statement) if type(x) is ast.Name] * inside
        if type(statement) in BLOCKS and type(statement) not in _SCOPES:
            yield from _stores(statement, inside)


@per_node
def targets_of(statement: ast.stmt) -> list[ast.expr]:
    found, pending = [], [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    while pending:
        target = pending.pop()
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts
        elif target is not None:
            found.append(target.value if isinstance(target, ast.Starred) else target)
    return found


@per_node
def mutated_by(statement: ast.stmt) -> list[ast.expr]:
    """The containers that the statement changes in place."""
    changed: list[ast.expr] = [
        target for target in targets_of(statement) if type(target) is ast.Subscript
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

"""What a file puts in each name and attribute, and so which of them can be followed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Final, Literal, NamedTuple, TypeAlias

from mypy import nodes
from mypy.nodes import Expression, MemberExpr, NameExpr, Statement, TypeInfo, Var
from mypy.types import Instance, get_proper_type, is_named_instance

from .._compat import get_subexpressions

How: TypeAlias = Literal["assign", "append", "extend", "replace an item", "otherwise"]
Path: TypeAlias = tuple[Statement, ...]

_ADDING: Final[dict[str, How]] = {
    "append": "append",
    "extend": "extend",
    "insert": "replace an item",
}
_CHANGEABLE: Final = ("builtins.list", "typing.Generator")
_READERS: Final = ("typedtensor.", "builtins.", "math.", "numpy.")


class Store(NamedTuple):
    """A statement that changes a variable. `path` leads from the top of the file to it.

    `part` is the part of `source` that was unpacked into `target`.
    """

    target: Expression
    how: How
    source: Expression | None
    path: Path
    part: int | slice | None = None


def statements_in(statement: Statement) -> list[Statement]:
    """Those directly inside it."""
    blocks: list[nodes.Block | None] = []
    if isinstance(statement, nodes.Decorator):
        return [statement.func]
    if isinstance(statement, nodes.OverloadedFuncDef):
        return [*statement.items, *filter(None, [statement.impl])]
    if isinstance(statement, nodes.ClassDef):
        blocks = [statement.defs]
    elif isinstance(statement, (nodes.FuncDef, nodes.WithStmt)):
        blocks = [statement.body]
    elif isinstance(statement, (nodes.WhileStmt, nodes.ForStmt)):
        blocks = [statement.body, statement.else_body]
    elif isinstance(statement, nodes.IfStmt):
        blocks = [*statement.body, statement.else_body]
    elif isinstance(statement, nodes.TryStmt):
        blocks = [statement.body, *statement.handlers, statement.else_body, statement.finally_body]
    elif isinstance(statement, nodes.MatchStmt):
        blocks = [*statement.bodies]
    return [inner for block in blocks if block for inner in block.body]


def statements_under(statements: list[Statement]) -> Iterator[Statement]:
    """These and all that they hold, as they are written."""
    for statement in statements:
        yield statement
        yield from statements_under(statements_in(statement))


def spans(context: nodes.Context, line: int) -> bool:
    return context.line <= line <= (context.end_line or context.line)


class Definitions:
    """One file's. Other files are not read, since mypy's cache does not keep their code."""

    def __init__(self, tree: nodes.MypyFile) -> None:
        self._tree = tree
        self.stores: dict[Var, list[Store]] = {}
        self.unpacked: dict[Expression, int] = {}
        """How many names each expression is unpacked into."""
        self._assigned_from_outside: set[str] = set()
        for statement in tree.defs:
            self._scan((statement,), None)

    def of(self, variable: Var) -> list[Store]:
        """Its one assignment, and what is then added to its end. Nothing if there is more to it."""
        if variable.is_argument or (variable.info and variable.name in self._assigned_from_outside):
            return []
        stores = self.stores.get(variable, [])
        if not stores or stores[0].how != "assign":
            return []
        if any(store.how not in ("append", "extend") for store in stores[1:]):
            return []
        declared = get_proper_type(variable.type)
        if not isinstance(declared, Instance) or declared.type.fullname not in _CHANGEABLE:
            return stores
        key = variable.name if variable.info else variable
        changed, lent = self._exposed
        # Whoever is lent a list of sizes only reads it.
        holds_sizes = is_named_instance(declared.args[0], "builtins.int")
        return [] if key in changed or (key in lent and not holds_sizes) else stores

    def follows_a_loop(self, name: Expression) -> bool:
        """Whether a loop that assigns this name is over by here. mypy allows it to run no round."""
        variable = name.node if isinstance(name, NameExpr) else None
        return any(
            isinstance(around, (nodes.ForStmt, nodes.WhileStmt))
            and (around.end_line or 0) < name.line
            for store in (self.stores.get(variable, ()) if isinstance(variable, Var) else ())
            for around in store.path[:-1]
        )

    @cached_property
    def _exposed(self) -> tuple[set[object], set[object]]:
        """The variables, and the attributes by name, that may change where no store shows it:
        by some other method or under another name, or in a function that they are passed to."""
        recorded = {store.target for stores in self.stores.values() for store in stores}
        used: list[Expression] = []
        passed: list[Expression] = []
        for expr in get_subexpressions(self._tree):
            if isinstance(expr, MemberExpr) and expr.expr not in recorded:
                used.append(expr.expr)
            elif isinstance(expr, nodes.CallExpr) and not _only_reads(expr.callee):
                pairs = zip(expr.args, expr.arg_kinds, strict=True)
                passed += [arg for arg, kind in pairs if not kind.is_star()]
        changed = _keys(used)
        for stores in self.stores.values():
            if len(stores) > 1 or _keys([stores[0].target]) & changed:
                used += [x.source for x in stores if x.how == "assign" and x.source]
        return _keys(used), _keys(passed)

    def _scan(self, path: Path, owner: TypeInfo | None) -> None:
        statement = path[-1]
        if isinstance(statement, nodes.AssignmentStmt):
            # An annotated class attribute may be a field, whose value is only a default.
            is_field = statement.unanalyzed_type is not None and _is_in_class_body(path)
            how: How = "otherwise" if is_field else "assign"
            for target in statement.lvalues:
                self._record(Store(target, how, statement.rvalue, path), owner)
        elif isinstance(statement, nodes.ExpressionStmt):
            call = statement.expr
            if isinstance(call, nodes.CallExpr) and isinstance(method := call.callee, MemberExpr):
                adds = _ADDING.get(method.name) if call.arg_kinds[-1:] == [nodes.ARG_POS] else None
                if adds is not None:
                    self._record(Store(method.expr, adds, call.args[-1], path), owner)
        elif isinstance(statement, nodes.OperatorAssignmentStmt):
            how = "extend" if statement.op == "+" else "otherwise"
            self._record(Store(statement.lvalue, how, statement.rvalue, path), owner)
        else:
            for target, source in _bound_by(statement):
                self._record(Store(target, "otherwise", source, path), owner)
            owner = statement.info if isinstance(statement, nodes.ClassDef) else owner
            for inner in statements_in(statement):
                self._scan((*path, inner), owner)

    def _record(self, store: Store, owner: TypeInfo | None) -> None:
        target, variable = store.target, None
        if isinstance(target, NameExpr):
            variable = target.node
        elif isinstance(target, MemberExpr):
            holder = target.expr.node if isinstance(target.expr, NameExpr) else None
            if isinstance(holder, Var) and holder.is_self and owner is not None:
                variable = getattr(owner.get(target.name), "node", None)
            else:
                self._assigned_from_outside.add(target.name)
        elif isinstance(target, nodes.IndexExpr):
            how: How = "replace an item" if store.how == "assign" else "otherwise"
            self._record(store._replace(target=target.base, how=how), owner)
        elif isinstance(target, (nodes.TupleExpr, nodes.ListExpr)):
            for part in self._parts(store, target.items):
                self._record(part, owner)
        if isinstance(variable, Var):
            self.stores.setdefault(variable, []).append(store)

    def _parts(self, whole: Store, items: list[Expression]) -> list[Store]:
        """A store for each name that something is unpacked into."""
        count, source = len(items), whole.source
        targets = [item.expr if isinstance(item, nodes.StarExpr) else item for item in items]
        star = next((i for i, item in enumerate(items) if isinstance(item, nodes.StarExpr)), count)
        if whole.how != "assign" or whole.part is not None or source is None:
            return [whole._replace(target=target, how="otherwise") for target in targets]
        if star == count:
            self.unpacked[source] = count
            given = source.items if isinstance(source, nodes.TupleExpr) else []
            if len(given) == count and not any(isinstance(x, nodes.StarExpr) for x in given):
                pairs = zip(targets, given, strict=True)
                return [Store(target, "assign", item, whole.path) for target, item in pairs]
        rest = slice(star, star + 1 - count or None)
        return [
            whole._replace(target=target, part=i if i < star else rest if i == star else i - count)
            for i, target in enumerate(targets)
        ]


def _only_reads(function: Expression) -> bool:
    name = function.fullname if isinstance(function, nodes.RefExpr) else ""
    return name.startswith(_READERS) and name != "builtins.next"


def _keys(names: list[Expression]) -> set[object]:
    return {x.name if isinstance(x, MemberExpr) else getattr(x, "node", None) for x in names}


def _is_in_class_body(path: Path) -> bool:
    scopes = [x for x in path if isinstance(x, (nodes.ClassDef, nodes.FuncDef))]
    return bool(scopes) and isinstance(scopes[-1], nodes.ClassDef)


def _bound_by(statement: Statement) -> list[tuple[Expression, Expression | None]]:
    """The targets of a statement that is no assignment, and where their values come from."""
    if isinstance(statement, nodes.ForStmt):
        return [(statement.index, statement.expr)]
    if isinstance(statement, nodes.WithStmt):
        return [(target, None) for target in statement.target if target]
    return [(statement.expr, None)] if isinstance(statement, nodes.DelStmt) else []

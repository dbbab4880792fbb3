"""What was inferred for a checked file: each line's shapes, and where sizes became unknown."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Final

from mypy import nodes
from mypy.nodes import Expression, Statement
from mypy.types import AnyType, Instance, ProperType, TupleType, Type, get_proper_type

from ..._shapes.dims import UNKNOWN
from .._compat import get_subexpressions
from ..values.definitions import statements_under
from ..values.static import NO_TAPE, Static
from ..values.types import MODULE, Codec, is_size_variable, members, unknown, walk

UNKNOWN_SIZE: Final = "unknown-size"
_WIDEST_COLUMN: Final = 88


class Survey:
    def __init__(self, tree: nodes.MypyFile, types: Mapping[Expression, Type]) -> None:
        self._tree, self._types, self._codec = tree, types, Codec(lambda _: None)

    def _type(self, expr: Expression) -> ProperType:
        return get_proper_type(self._types.get(expr) or unknown())

    def _statements(self) -> Iterator[Statement]:
        return statements_under(self._tree.defs)

    def annotated(self, source: str) -> list[str]:
        """The source's lines, with a comment beside each that gives a tensor or a layer."""
        notes: dict[int, list[str]] = {}
        for statement in self._statements():
            notes.setdefault(statement.line, []).extend(self._notes(statement))
        lines = source.removesuffix("\n").split("\n")
        widths = [len(line) for number, line in enumerate(lines, 1) if notes.get(number)]
        column = max((width for width in widths if width <= _WIDEST_COLUMN), default=0)
        return [
            f"{line:{column}}  # {'; '.join(notes[number])}" if notes.get(number) else line
            for number, line in enumerate(lines, 1)
        ]

    def _notes(self, statement: Statement) -> list[str]:
        named: list[tuple[str, Type]] = []
        if isinstance(statement, nodes.AssignmentStmt):
            named = self._unpacked(statement.lvalues[0], self._type(statement.rvalue))
        elif isinstance(statement, nodes.OperatorAssignmentStmt):
            named = self._unpacked(statement.lvalue, self._type(statement.lvalue))
        elif isinstance(statement, nodes.ForStmt):
            named = self._unpacked(statement.index, statement.inferred_item_type or unknown())
        elif isinstance(statement, nodes.ReturnStmt | nodes.ExpressionStmt) and statement.expr:
            named = [("", self._type(statement.expr))]
        shown = [(name, self._shown(typ)) for name, typ in named]
        return [f"{name}: {text}" if len(named) > 1 else text for name, text in shown if text]

    def _unpacked(self, target: Expression, typ: Type) -> list[tuple[str, Type]]:
        typ = get_proper_type(typ)
        if not isinstance(target, nodes.TupleExpr | nodes.ListExpr):
            return [(getattr(target, "name", "_"), typ)]
        items = [self._type(item) for item in target.items]
        given = typ.items if isinstance(typ, TupleType) and len(typ.items) == len(items) else items
        return [x for pair in zip(target.items, given, strict=True) for x in self._unpacked(*pair)]

    def _shown(self, typ: Type) -> str:
        options = members(typ)
        if len(options) > 1:
            return " or ".join(dict.fromkeys(filter(None, map(self._shown, options))))
        (only,) = options
        if (x := self._codec.tensor(only)) is not None:
            return _described(x)
        if isinstance(only, TupleType) and any(parts := list(map(self._shown, only.items))):
            return f"({', '.join(part or '_' for part in parts)})"
        if not isinstance(only, Instance):
            return ""
        if only.type.fullname in ("builtins.list", "builtins.tuple"):
            item = self._shown(only.args[0])
            return item and f"{only.type.name} of {item}"
        sizes = self._sizes(only)
        return f"{only.type.name}[{', '.join(map(str, sizes))}]" if sizes else ""

    def _sizes(self, layer: Instance) -> list[object]:
        variables = layer.type.defn.type_vars
        if not layer.type.has_base(MODULE) or not all(map(is_size_variable, variables)):
            return []
        return list(map(self._codec.dim, layer.args))

    def losses(self) -> list[tuple[int, str]]:
        """The line and the message for each place where a size that was known becomes unknown."""
        discarded = {s.expr for s in self._statements() if isinstance(s, nodes.ExpressionStmt)}
        found: dict[tuple[int, str], None] = {}
        expressions = get_subexpressions(self._tree)
        meant = set(self._meant(expressions))
        for expr in expressions:
            operands = None if expr in meant else _operands(expr)
            if operands is None or expr not in self._types or self._is_ignored(expr.line):
                continue
            if any(self._lost(self._type(operand)) for operand in operands):
                continue
            result = self._type(expr)
            lost = next(filter(None, map(self._lost, members(result))), None)
            if isinstance(result, AnyType) and expr not in discarded and not self._is_foreign(expr):
                has_tensor = any(self._codec.tensor(self._type(operand)) for operand in operands)
                lost = "Any" if has_tensor else None
            if lost:
                cure = "annotate it, or narrow it with `Tensor2D[...].check(x)`"
                if not lost.startswith(("[", "Any")):
                    cure = "give its sizes as literals, size variables or names assigned once"
                found[expr.line, f"a size becomes unknown: {_name(expr)} gives {lost}; {cure}"] = (
                    None
                )
        return sorted(found, key=lambda entry: entry[0])

    def _meant(self, expressions: list[Expression]) -> Iterator[Expression]:
        """Those whose value is declared on the spot, or whose unknown size is gone at once."""
        given: list[Expression] = []
        for statement in self._statements():
            if isinstance(statement, nodes.AssignmentStmt) and statement.unanalyzed_type:
                yield from _flattened([statement.rvalue])
            elif isinstance(statement, nodes.ReturnStmt) and statement.expr:
                given.append(statement.expr)
        for call in expressions:
            if not isinstance(call, nodes.CallExpr):
                continue
            callee, result = call.callee, self._type(call)
            name = getattr(callee, "name", None)
            if name == "pad_sequences" and self._is_foreign(call):
                yield call  # To call it is to declare that the data decides the sizes.
            if isinstance(result, AnyType) or self._lost(result):
                continue
            if name in ("check", "batches") or isinstance(callee, nodes.IndexExpr):
                yield from call.args
            elif not self._is_foreign(call):
                given += call.args
            if isinstance(callee, nodes.MemberExpr):
                yield callee.expr
        # Data that comes in under a declared type had no known size to lose.
        yield from (x for x in _flattened(given) if _name(x) == "`tensor`")

    def _is_foreign(self, expr: Expression) -> bool:
        """Whether it calls a function or method from another module, the library's included."""
        if not isinstance(expr, nodes.CallExpr) or isinstance(self._type(expr.callee), Instance):
            return False
        if isinstance(expr.callee, nodes.MemberExpr) and expr.callee.kind is None:
            holder = self._type(expr.callee.expr)
            return (
                not isinstance(holder, Instance) or holder.type.module_name != self._tree.fullname
            )
        module = getattr(expr.callee, "fullname", "").rpartition(".")[0]
        return module not in ("", self._tree.fullname)

    def _is_ignored(self, line: int) -> bool:
        codes = self._tree.ignored_lines.get(line)
        return codes is not None and (not codes or UNKNOWN_SIZE in codes)

    def _lost(self, typ: Type) -> str | None:
        """What in it has an unknown size, if that holds for every member of a union."""
        found = []
        for option in members(typ):
            parts = walk(option) if isinstance(option, Instance | TupleType) else ()
            found.append(next(filter(None, map(self._lost_part, parts)), None))
        return found[0] if found and all(found) else None

    def _lost_part(self, part: ProperType) -> str | None:
        if (x := self._codec.tensor(part)) is not None:
            return str(x) if x.has_unknown_size else None
        is_lost = isinstance(part, Instance) and UNKNOWN in self._sizes(part)
        return self._shown(part) if is_lost else None


def _described(x: Static) -> str:
    """The dtype and the tape are left out where they are the defaults."""
    dtype = "" if x.dtype in ("f32", None) else f" {x.dtype}"
    return f"{x}{dtype}{'' if x.tape in (NO_TAPE, None) else f' {x.tape}'}"


def _operands(expr: Expression) -> list[Expression] | None:
    """What an expression computes from. `None` if it computes nothing."""
    if isinstance(expr, nodes.CallExpr) and not expr.analyzed:
        holder = [expr.callee.expr] if isinstance(expr.callee, nodes.MemberExpr) else []
        return [expr.callee, *holder, *_flattened(expr.args)]
    if isinstance(expr, nodes.OpExpr) and expr.op not in ("and", "or"):
        return [expr.left, expr.right]
    if isinstance(expr, nodes.ComparisonExpr):
        return expr.operands
    if isinstance(expr, nodes.IndexExpr) and not expr.analyzed:
        return [expr.base, *_flattened([expr.index])]
    return None


def _flattened(items: list[Expression]) -> Iterator[Expression]:
    for item in items:
        if isinstance(item, nodes.ListExpr | nodes.TupleExpr):
            yield from _flattened(item.items)
        else:
            yield item


def _name(expr: Expression) -> str:
    if isinstance(expr, nodes.CallExpr):
        name = getattr(expr.callee, "name", None)
        return f"`{name}`" if name else "this call"
    if isinstance(expr, nodes.OpExpr):
        return f"`{expr.op}`"
    return "this index" if isinstance(expr, nodes.IndexExpr) else "this comparison"

"""Small mechanical changes to a program, of the kinds that people make by mistake."""

import ast
import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

# Where the axes start among the positional arguments.
AXES_FROM = {
    **dict.fromkeys(["sum", "mean", "max", "min", "std", "var", "prod", "argmax", "argsort"], 0),
    **dict.fromkeys(["squeeze", "unsqueeze", "flatten", "swapaxes", "unbind", "cumprod"], 0),
    **dict.fromkeys(["concat", "stack", "chunk", "split", "topk"], 1),
}
TAKE_SIZES = {"reshape", "tile", "broadcast_to", "zeros", "ones", "full", "rand", "randn", "arange"}
REARRANGE = {"swapaxes", "permute", "unsqueeze", "squeeze", "flatten", "reshape"}

Change = tuple[str, ast.expr, ast.expr]


class Mutant(NamedTuple):
    kind: str
    line: int
    change: str
    source: str


def mutants(source: str, tensors: set[tuple[int, int, int, int]]) -> list[Mutant]:
    """All of them. `tensors` has the spans of the expressions that gave a tensor in a run."""
    tree, found = ast.parse(source), {}
    for scope in _scopes(tree):
        nodes = [x for x in ast.walk(scope) if isinstance(x, ast.expr)]
        changes = _axes(nodes), _sizes(nodes, tensors), _operands(nodes, tensors), _drops(nodes)
        for kind, old, new in itertools.chain(*changes):
            before, after = ast.unparse(old), ast.unparse(new)
            if before != after:
                text = _replaced(source, old, after)
                found[text] = Mutant(kind, old.lineno, f"{before} -> {after}", text)
    return list(found.values())


def span(node: ast.expr) -> tuple[int, int, int, int]:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _scopes(tree: ast.Module) -> Iterator[ast.stmt]:
    for statement in tree.body:
        parts = statement.body if isinstance(statement, ast.ClassDef) else [statement]
        yield from (x for x in parts if isinstance(x, ast.FunctionDef | ast.If))


def _replaced(source: str, node: ast.expr, text: str) -> str:
    """The other lines keep their numbers."""
    lines = source.splitlines(keepends=True)
    start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
    end = sum(map(len, lines[: node.end_lineno - 1])) + node.end_col_offset
    breaks = "\n" * (node.end_lineno - node.lineno)
    return f"{source[:start]}({text}{breaks}){source[end:]}"


def _name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _integer(node: ast.expr) -> int | None:
    text = ast.unparse(node)
    return int(text) if text.lstrip("-").isdigit() else None


def _with(node: ast.expr, **fields: object) -> ast.expr:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _swaps(call: ast.Call, among: list[ast.expr]) -> Iterator[ast.expr]:
    for at, (a, b) in enumerate(itertools.pairwise(call.args)):
        if a in among and b in among:
            yield _with(call, args=[*call.args[:at], b, a, *call.args[at + 2 :]])


def _axes(nodes: list[ast.expr]) -> Iterator[Change]:
    for node in nodes:
        axes = []
        if isinstance(node, ast.Call):
            axes = [x.value for x in node.keywords if x.arg == "axis"]
            axes += node.args[AXES_FROM.get(_name(node), len(node.args)) :]
            if _name(node) == "permute":
                yield from (("axis", node, swapped) for swapped in _swaps(node, node.args))
        elif isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape":
            axes = [node.slice]
        for axis in axes:
            if (number := _integer(axis)) is not None:
                yield from (("axis", axis, ast.Constant(number + step)) for step in (-1, 1))


def _sizes(nodes: list[ast.expr], tensors: set) -> Iterator[Change]:
    """Those of layers, fills and reshapes: two change places, or one becomes another."""
    every = []
    for call in nodes:
        if isinstance(call, ast.Call) and (_name(call) in TAKE_SIZES or _name(call)[:1].isupper()):
            sizes = [x for x in call.args if _may_be_size(x) and span(x) not in tensors]
            yield from (("size", call, swapped) for swapped in _swaps(call, sizes))
            every += sizes
    for at, size in enumerate(every):
        others = (x for x in every[at:] + every[:at] if ast.unparse(x) != ast.unparse(size))
        yield from (("size", size, other) for other in itertools.islice(others, 1, 2))
        if isinstance(size, ast.BinOp):
            yield from (("size", size, part) for part in (size.left, size.right))


def _may_be_size(node: ast.expr) -> bool:
    forms = ast.Name | ast.Attribute | ast.BinOp | ast.Subscript
    return isinstance(node, forms) or _integer(node) is not None


def _operands(nodes: list[ast.expr], tensors: set) -> Iterator[Change]:
    """Two tensors change places, or a name becomes the one that was used last before it."""
    given = [x for x in nodes if span(x) in tensors]
    for node in nodes:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            yield "operand", node, _with(node, left=node.right, right=node.left)
        elif isinstance(node, ast.Call):
            yield from (("operand", node, swapped) for swapped in _swaps(node, given))
    names = sorted((x for x in given if isinstance(x, ast.Name)), key=span)
    for at, name in enumerate(names):
        earlier = (x for x in reversed(names[:at]) if x.id != name.id)
        yield from (("operand", name, other) for other in itertools.islice(earlier, 1))


def _drops(nodes: list[ast.expr]) -> Iterator[Change]:
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
            yield "drop", node, node.value
        elif isinstance(node, ast.Call):
            if _name(node) in REARRANGE and isinstance(node.func, ast.Attribute):
                yield "drop", node, node.func.value
            kept = [x for x in node.keywords if x.arg not in ("keepdims", "padding", "stride")]
            yield "drop", node, _with(node, keywords=kept)
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
            kept = [x for x in node.slice.elts if ast.unparse(x) != "None"]
            yield "drop", node, _with(node, slice=_with(node.slice, elts=kept))

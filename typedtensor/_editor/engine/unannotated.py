"""A file as Python runs it: with only the annotations that something checks at run time."""

from __future__ import annotations

import ast
import re
from functools import cached_property
from typing import Final

from ..._analysis import Source
from ..text import parse

_CHECKERS: Final = re.compile(r"\b(checked|custom_op)\b")
_CHANGE_A_FIELD: Final = re.compile(r"\b(ClassVar|InitVar|KW_ONLY)\b")


class Unannotated(Source):
    @cached_property
    def tree(self) -> ast.Module:
        _strip(tree := parse(self.text))
        return tree


def _strip(node: ast.AST) -> None:
    if any(_CHECKERS.search(ast.unparse(x)) for x in getattr(node, "decorator_list", ())):
        return
    if isinstance(node, ast.arg):
        node.annotation = None
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        node.returns = None
    elif isinstance(node, ast.AnnAssign) and not _CHANGE_A_FIELD.search(
        ast.unparse(node.annotation)
    ):
        node.annotation = ast.copy_location(ast.Name("object", ast.Load()), node.annotation)
    for child in ast.iter_child_nodes(node):
        _strip(child)

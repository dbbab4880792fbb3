"""What a program does when it runs, beside what the checker says of it."""

import ast
import contextlib
import io
import random
import signal
import sys
import types
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import typedtensor as tt
from typedtensor._analysis import Project, Source, Survey
from typedtensor._analysis.values.objects import is_vague, options
from typedtensor._analysis.values.tensors import Static, parts_of

from .mutating import span

SECONDS = 20  # A mutant may loop for ever.


class Run(NamedTuple):
    """`shapes` has those of each expression that gave a tensor, by its span."""

    error: Exception | None
    shapes: dict[tuple[int, int, int, int], set[tuple[int, ...]]]


class _Watching(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.pattern | ast.arg | ast.JoinedStr):
            return node
        self.generic_visit(node)
        forms = ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare
        is_read = isinstance(getattr(node, "ctx", None), ast.Load)
        if not isinstance(node, forms) and not (is_read and not isinstance(node, ast.Starred)):
            return node
        if isinstance(node, ast.Tuple | ast.List):
            return node
        call = ast.Call(ast.Name("_watch", ast.Load()), [ast.Constant(span(node)), node], [])
        return ast.copy_location(call, node)


def run(source: str, seed: int = 0) -> Run:
    """Run it as a script, with every random stream seeded."""
    shapes = defaultdict(set)

    def watch(place: tuple[int, int, int, int], value: Any) -> Any:
        if isinstance(value, tt.Tensor):
            shapes[place].add(tuple(value.shape))
        return value

    tree = ast.fix_missing_locations(_Watching().visit(ast.parse(source)))
    module = types.ModuleType("__main__")
    module._watch = watch
    for start in tt.seed, np.random.seed, random.seed:
        start(seed)
    try:
        with (
            _time_limit(),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            mock.patch.object(sys, "argv", ["model.py"]),
        ):
            exec(compile(tree, "model.py", "exec"), vars(module))
    except Exception as error:
        return Run(error, shapes)
    return Run(None, shapes)


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def check(source: str) -> Survey:
    return Project(lambda _: None).survey(Source("model", "model.py", source))


def tensor_expressions(survey: Survey, ran: Run) -> list[ast.expr]:
    """Those that gave a tensor in the run, other than plain names."""
    nodes = (x for x in ast.walk(survey.source.tree) if isinstance(x, ast.expr))
    return [x for x in nodes if span(x) in ran.shapes and not isinstance(x, ast.Name)]


def is_known(survey: Survey, node: ast.expr) -> bool:
    """Whether the checker takes it for a tensor, and has a number or a symbol for each axis."""
    values = [x for value in survey.values(node) for x in options(value) if x is not None]
    return bool(values) and all(type(x) is Static and not x.has_unknown_size for x in values)


def contradictions(survey: Survey, ran: Run, names: dict[str, Any] | None = None) -> list[str]:
    """The shapes of the run that fit nothing that the checker says of their expressions.

    A symbolic size is worked out if `names` has all that it mentions, and otherwise fits any.
    """

    def is_size(size: object, number: int) -> bool:
        try:
            return eval(str(size), dict(names or {})) == number
        except (NameError, SyntaxError, TypeError):
            return True

    def fits(value: Any, shape: tuple[int, ...]) -> bool:
        if type(value) is not Static:
            return is_vague(value)
        head, between, tail = parts_of(value.shape)
        spare = len(shape) - len(head) - len(tail)
        numbers = shape[: len(head)] + shape[len(head) + spare :]
        return (spare >= 0 if between else spare == 0) and all(map(is_size, head + tail, numbers))

    found = []
    for node in (x for x in ast.walk(survey.source.tree) if isinstance(x, ast.expr)):
        values = [x for value in survey.values(node) for x in options(value)]
        for shape in ran.shapes.get(span(node), ()) if values else ():
            if not any(fits(value, shape) for value in values):
                said = survey.shown(node) or values
                found.append(f"line {node.lineno}: {ast.unparse(node)} is {shape}, not {said}")
    return found

"""Every use of mypy's internals, so that a new mypy can break only this module.

The rest of the plugin imports only mypy's plugin interface, its syntax tree, its types and its
error codes. Each name here has a test in `tests/plugin/test_compat.py`.
"""

from __future__ import annotations

import ast
import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, TextIO, cast

from mypy import nodes
from mypy.argmap import map_actuals_to_formals
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.errorcodes import ErrorCode
from mypy.errors import ErrorInfo, Errors, ErrorWatcher
from mypy.fscache import FileSystemCache
from mypy.messages import format_type
from mypy.modulefinder import BuildSource, compute_search_paths, matches_gitignore
from mypy.nodes import Expression
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, CheckerPluginInterface
from mypy.semanal_shared import has_placeholder
from mypy.server.subexpr import get_subexpressions
from mypy.subtypes import find_member
from mypy.typeanal import TypeAnalyser
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    ProperType,
    Type,
    TypeOfAny,
    get_proper_type,
)

__all__ = [
    "Analyser",
    "BuildSource",
    "Checker",
    "ErrorInfo",
    "ErrorLog",
    "actuals_by_formal",
    "find_member",
    "get_subexpressions",
    "is_ignored_by_git",
    "parse_command",
    "search_folders",
    "summary",
    "text_given",
]

_MARK: Final = "__shapes__"


def text_given(module: str) -> str | None:
    """The program of `mypy -c`, which no hook is shown."""
    sources = (x for x in gc.get_objects() if type(x) is BuildSource and x.module == module)
    return next((source.text for source in sources if source.text is not None), None)


def actuals_by_formal(call: nodes.CallExpr, signature: CallableType) -> list[list[int]]:
    """For each parameter, the places of the arguments that fill it."""
    return map_actuals_to_formals(
        call.arg_kinds,
        call.arg_names,
        signature.arg_kinds,
        signature.arg_names,
        lambda _: AnyType(TypeOfAny.special_form),
    )


@dataclass(frozen=True)
class ErrorLog:
    """The errors of one run of mypy."""

    _errors: Errors

    def report(
        self,
        at: ast.expr | ast.stmt,
        message: str,
        code: ErrorCode,
        notes: Iterable[tuple[ast.expr | ast.stmt, str]] = (),
    ) -> None:
        """An error in the current file. A `type: ignore` may be on any line of the code."""
        errors, lines = self._errors, range(at.lineno, (at.end_lineno or at.lineno) + 1)
        for node, text, severity in (at, message, "error"), *((*x, "note") for x in notes):
            info = errors.report(
                node.lineno,
                node.col_offset,
                text,
                code,
                severity=severity,
                origin_span=lines,
                end_line=node.end_lineno,
                end_column=node.end_col_offset,
            )
            if node.lineno != at.lineno:  # mypy sorts by line within one context of imports.
                info.import_ctx = [*info.import_ctx, (errors.file, at.lineno)]

    def watch(self, drops: Callable[[str, ErrorInfo], bool]) -> None:
        """Show each error to `drops` last, just before it is recorded. It may change the error.

        mypy keeps a stack of watchers, and ours stays at its bottom. The daemon empties the stack
        at each update, so call this again then: a `drops` that is there already is not added.
        """
        watchers = self._errors._watchers
        if not watchers or watchers[0]._filter != drops:
            watchers.insert(0, ErrorWatcher(self._errors, filter_errors=drops))

    def fail_the_run(self, message: str, line: int, *, is_daemon: bool) -> None:
        """Record an error that no watcher, `type: ignore` or setting can hide.

        It stops the run, so that no file is cached as clean. The daemon cannot be stopped in the
        midst of an update, and keeps an ordinary error until the code is checked again.
        """
        errors, watchers = self._errors, self._errors._watchers
        errors._watchers = []
        try:
            if is_daemon and errors.file not in errors.ignored_files:
                errors.report_simple_error(errors.file, line, message, code=None)
            elif not errors.is_blockers():
                errors.report(line, None, message, blocker=True)
        finally:
            errors._watchers = watchers


class Analyser:
    """mypy's reader of annotations, as a hook for one annotation sees it."""

    def __init__(self, ctx: AnalyzeTypeContext) -> None:
        self._analyser, self._given = cast(TypeAnalyser, ctx.api), ctx.type

    @property
    def tree(self) -> nodes.MypyFile:
        return self._analyser.cur_mod_node

    @property
    def is_marked(self) -> bool:
        """The daemon drops the mark before it analyses the module's top level again."""
        return _MARK in self.tree.names

    def mark(self, text: str, imports: Iterable[str] = ()) -> None:
        """Give the module a hidden constant. The daemon analyses the module again when that of
        one of these imports changes, which is all that it notices of a change inside a function."""
        tree, string = self.tree, self._analyser.api.lookup_fully_qualified("builtins.str").node
        assert isinstance(string, nodes.TypeInfo)
        constant = nodes.Var(_MARK, LiteralType(text, Instance(string, [])))
        constant._fullname = f"{tree.fullname}.{_MARK}"
        tree.names[_MARK] = nodes.SymbolTableNode(
            nodes.GDEF, constant, module_public=False, module_hidden=True, no_serialize=not text
        )
        for name in imports:
            tree.plugin_deps.setdefault(f"<{name}.{_MARK}>", set()).add(tree.fullname)

    @staticmethod
    def is_ready(typ: Type) -> bool:
        """Whether all in it is defined, which in a circle of imports takes mypy several passes."""
        return not has_placeholder(typ)

    @property
    def is_in_alias(self) -> bool:
        return self._analyser.defining_alias

    @property
    def log(self) -> ErrorLog | None:
        """`None` where the annotation is read during checking, as in `Tensor2D[B, D].check`."""
        errors = getattr(self._analyser.api, "errors", None)
        return ErrorLog(errors) if isinstance(errors, Errors) else None

    def without_plugin(self, info: nodes.TypeInfo) -> Type:
        """What mypy itself would make of the annotation, whose class is `info`."""
        given = self._given
        return self._analyser.analyze_type_with_type_info(
            info, given.args, given, given.empty_tuple_index
        )


class Checker:
    """mypy's checker of one file."""

    def __init__(self, api: CheckerPluginInterface) -> None:
        self._checker = cast(TypeChecker, api)
        self.log = ErrorLog(self._checker.errors)

    @staticmethod
    def at_work() -> CheckerPluginInterface | None:
        """The checker that is running, for code that no hook has handed one."""
        return cast("CheckerPluginInterface | None", checker_state.type_checker)

    @property
    def tree(self) -> nodes.MypyFile:
        return self._checker.tree

    @property
    def modules(self) -> Mapping[str, nodes.MypyFile]:
        return self._checker.modules

    @property
    def expected_result(self) -> Type | None:
        """What the current function is declared to give."""
        return self._checker.return_types[-1] if self._checker.return_types else None

    def type_of(self, expr: Expression) -> ProperType:
        """That of an expression that mypy has checked, and `Any` for another."""
        found = self._checker.lookup_type_or_none(expr)
        return get_proper_type(found or AnyType(TypeOfAny.special_form))

    @contextmanager
    def types_within(self, expr: Expression) -> Iterator[None]:
        """Let `type_of` answer for the parts of an expression that mypy is not done with."""
        checker = self._checker
        with checker.local_type_map:
            with (
                checker.binder.frame_context(can_skip=False, discard=True),
                checker.msg.filter_errors(save_filtered_errors=True, filter_deprecated=True),
            ):
                checker.get_expression_type(expr)
            yield

    def quoted(self, typ: Type) -> str:
        """The type as mypy's messages show it."""
        return format_type(typ, self._checker.options)

    def ignores(self, info: ErrorInfo) -> bool:
        """Whether a `type: ignore` names the error's code, and so would be unused without it."""
        named = self.tree.ignored_lines.get(info.line, ())
        return info.code is not None and info.code.code in named


# Running mypy. Its command line and its build are imported on first use: a plugin needs neither.


def parse_command(
    arguments: Sequence[str], output: TextIO, complaints: TextIO
) -> tuple[list[BuildSource], Options]:
    """The files and the options that mypy's arguments name. A wrong one raises `SystemExit`."""
    from mypy.main import process_options

    return process_options(list(arguments), stdout=output, stderr=complaints)


def is_ignored_by_git(path: str) -> bool:
    return matches_gitignore(path, FileSystemCache(), verbose=False)


def search_folders(sources: list[BuildSource], options: Options) -> list[str]:
    """Where mypy looks for an import that is not of the standard library, in its order."""
    from mypy.build import default_data_dir

    paths = compute_search_paths(sources, options, default_data_dir())
    return [*paths.mypy_path, *paths.python_path, *paths.package_path]


def summary(messages: list[str], checked: int, output: TextIO) -> tuple[str, int]:
    """mypy's last line for these messages about `checked` files, and how many are errors."""
    from mypy import util

    errors, _, files = util.count_stats(messages)
    formatter = util.FancyFormatter(output, output, hide_error_codes=False)
    if errors:
        return formatter.format_error(errors, files, checked, use_color=False), errors
    return formatter.format_success(checked, use_color=False), 0

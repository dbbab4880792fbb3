"""Every use of mypy's internals, so that a new mypy can break only this module.

The rest of the plugin imports only mypy's plugin interface, its syntax tree, its types and its
error codes. Each name here has a test in `tests/plugin/test_compat.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TextIO, cast

from mypy import nodes
from mypy.argmap import map_actuals_to_formals
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.erasetype import erase_typevars, remove_instance_last_known_values
from mypy.errorcodes import ErrorCode
from mypy.errors import CompileError, ErrorInfo, Errors, ErrorWatcher
from mypy.expandtype import expand_type, expand_type_by_instance
from mypy.literals import literal_hash
from mypy.maptype import map_instance_to_supertype
from mypy.messages import format_type
from mypy.modulefinder import BuildSource, compute_search_paths
from mypy.nodes import Context, Expression
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, CheckerPluginInterface
from mypy.semanal_shared import has_placeholder
from mypy.server.subexpr import get_subexpressions
from mypy.subtypes import find_member, is_subtype
from mypy.typeanal import TypeAnalyser
from mypy.typeops import bind_self, tuple_fallback
from mypy.types import AnyType, CallableType, Type, TypeOfAny
from mypy.typevars import fill_typevars

__all__ = [
    "Analyser",
    "BuildSource",
    "Built",
    "Checker",
    "CompileError",
    "ErrorInfo",
    "ErrorLog",
    "actuals_by_formal",
    "bind_self",
    "build",
    "erase_typevars",
    "expand_type",
    "expand_type_by_instance",
    "fill_typevars",
    "find_member",
    "get_subexpressions",
    "has_placeholder",
    "is_subtype",
    "map_instance_to_supertype",
    "parse_command",
    "remove_instance_last_known_values",
    "search_folders",
    "summary",
    "tuple_fallback",
]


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

    def recorded(self, file: str) -> Sequence[ErrorInfo]:
        return self._errors.error_info_map.get(file, ())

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
    def module(self) -> str:
        return self._analyser.cur_mod_node.fullname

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

    def wraps(self, api: CheckerPluginInterface) -> bool:
        return self._checker is api

    # Where it is

    @property
    def tree(self) -> nodes.MypyFile:
        return self._checker.tree

    @property
    def modules(self) -> Mapping[str, nodes.MypyFile]:
        return self._checker.modules

    @property
    def function(self) -> nodes.FuncItem | None:
        """The innermost function or lambda that is being checked."""
        return self._checker.scope.current_function()

    @property
    def outermost_function(self) -> nodes.FuncItem | None:
        return self._checker.scope.top_level_function()

    @property
    def is_checking(self) -> bool:
        """False in a function that mypy skips, or has put off until it knows some name's type."""
        return not self._checker.current_node_deferred and self._checker.in_checked_function()

    @property
    def is_trying(self) -> bool:
        """Whether it is trying types on for size: in a lambda, or for one member of a union."""
        expressions = self._checker.expr_checker
        return bool(expressions.in_lambda_expr or expressions.type_overrides)

    @property
    def knowledge(self) -> Hashable:
        """A value that changes whenever what mypy knows of the variables does."""
        return self._checker.binder, self._checker.binder.version

    # What it expects

    @property
    def expected(self) -> Type | None:
        """The type that the place of the expression being checked asks for."""
        return self._checker.expr_checker.type_context[-1]

    @property
    def expected_result(self) -> Type | None:
        """What a `return` in the current function must give."""
        checker, function = self._checker, self.function
        if function is None or not checker.return_types:
            return None
        declared = checker.return_types[-1]
        if function.is_generator:
            return checker.get_generator_return_type(declared, function.is_coroutine)
        return checker.get_coroutine_return_type(declared) if function.is_coroutine else declared

    @property
    def expected_yield(self) -> Type:
        """What a `yield` in the current function must give."""
        return self._checker.get_generator_yield_type(self._checker.return_types[-1], False)

    # Types of expressions

    def type_of(self, expr: Expression) -> Type | None:
        """That of an expression that mypy has checked."""
        return self._checker.lookup_type_or_none(expr)

    def infer(self, expr: Expression, expected: Type | None = None) -> Type:
        """Check an expression before mypy does, and keep quiet about its errors."""
        with self._checker.msg.filter_errors(save_filtered_errors=True, filter_deprecated=True):
            return self._checker.get_expression_type(expr, expected)

    def reuse(self, expr: Expression, *expected: Type) -> None:
        """Spare mypy a second look at what was just inferred, when it expects one of these."""
        remembered = self._checker.expr_checker.expr_cache
        if (entry := remembered.get((expr, None))) is not None:
            remembered.update({(expr, typ): entry for typ in expected})

    @contextmanager
    def types_within(self, expr: Expression, expected: Type | None) -> Iterator[None]:
        """Let `type_of` answer for the parts of an expression that mypy is not done with.

        For the value of a `return` or an assignment, it reports errors before it stores types.
        """
        checker = self._checker
        with checker.local_type_map:
            with checker.binder.frame_context(can_skip=False, discard=True):
                self.infer(expr, expected)
            yield

    def widen(self, target: Expression, variable: nodes.Var, declared: Type, now: Type) -> None:
        """Give a variable another declared type, and the type `now` from here on."""
        variable.type = declared
        self._checker.binder.put(target, now)
        if (key := literal_hash(target)) is not None:
            self._checker.binder.declarations[key] = declared

    # Errors

    def quoted(self, typ: Type) -> str:
        """The type as mypy's messages show it."""
        return format_type(typ, self._checker.options)

    def fail(self, message: str, at: Context, code: ErrorCode, *, in_operator: bool) -> None:
        """An error inside an operator's method makes mypy try the reflected one, and then forget
        the result's type. So that error is reported past the watcher that waits for it."""
        watchers = self._checker.errors._watchers
        waiting = watchers.pop() if in_operator and len(watchers) > 1 else None
        try:
            self._checker.fail(message, at, code=code)
        finally:
            if waiting is not None:
                watchers.append(waiting)


# Running mypy. Its command line and its build are imported on first use: a plugin needs neither.


def parse_command(
    arguments: Sequence[str], output: TextIO, complaints: TextIO
) -> tuple[list[BuildSource], Options]:
    """The files and the options that mypy's arguments name. A wrong one raises `SystemExit`."""
    from mypy.main import process_options

    return process_options(list(arguments), stdout=output, stderr=complaints)


def search_folders(sources: list[BuildSource], options: Options) -> list[str]:
    """Where mypy looks for an import that is not of the standard library, in its order."""
    from mypy.build import default_data_dir

    paths = compute_search_paths(sources, options, default_data_dir())
    return [*paths.mypy_path, *paths.python_path, *paths.package_path]


class Built(NamedTuple):
    """What a build found. `shown_path` gives a file's name as the messages have it."""

    messages: list[str]
    trees: Mapping[str, nodes.MypyFile]
    types: Mapping[Expression, Type]
    shown_path: Callable[[str], str]


def build(
    sources: list[BuildSource], options: Options, output: TextIO, complaints: TextIO
) -> Built:
    """Check in this process, and keep the syntax trees and each expression's type.

    What stops the check raises `CompileError`.
    """
    from mypy.build import build

    options.export_types = options.preserve_asts = True
    # Keeping the trees is enough. A module's own setting would also have its stubs' bodies checked.
    options.per_module_options["*.*"] = {"preserve_asts": False}
    options.build_per_module_cache()
    options.num_workers = 0
    result = build(sources, options, stdout=output, stderr=complaints)
    return Built(result.errors, result.files, result.types, result.manager.errors.simplify_path)


def summary(messages: list[str], checked: int, output: TextIO) -> tuple[str, int]:
    """mypy's last line for these messages about `checked` files, and how many are errors."""
    from mypy import util

    errors, _, files = util.count_stats(messages)
    formatter = util.FancyFormatter(output, output, hide_error_codes=False)
    if errors:
        return formatter.format_error(errors, files, checked, use_color=False), errors
    return formatter.format_success(checked, use_color=False), 0

"""Which of mypy's hooks are taken, and for which names."""

from __future__ import annotations

import ast
import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast

from mypy import nodes, plugin
from mypy.errorcodes import ASSERT_TYPE, ErrorCode
from mypy.options import Options
from mypy.types import AnyType, FunctionLike, Instance, Type, UnionType, get_proper_type

from .._analysis.finding import fingerprint, stamp
from . import _faults
from ._compat import Analyser, Checker, ErrorInfo, ErrorLog
from ._types import TENSORS, Types, is_ours, is_standard, is_tensor, members

if TYPE_CHECKING:
    from ._findings import Findings
    from ._projects import Projects
    from ._rewording import Rewording

T = TypeVar("T")
Analysing = Callable[[plugin.AnalyzeTypeContext], Type]
ResultContext = plugin.FunctionContext | plugin.MethodContext

CODES: Final = {
    "shape": ErrorCode("shape", "Check the sizes, ranks and axes of tensors", "typedtensor"),
    "dtype": ErrorCode("dtype", "Check the dtypes of tensors", "typedtensor"),
    "tape": ErrorCode("tape", "Check that gradients are recorded", "typedtensor"),
    "assert-type": ASSERT_TYPE,
}

_IN_EVERY_MODULE: Final = "builtins.str"
"""mypy has no hook for a module. But it reads this annotation in each, for `__name__`."""
_OF_LAYERS: Final = {
    f"typedtensor.nn._combinators.{name}" for name in ("Sequential", "SplitInto", "AddInto")
}
_ARITHMETIC: Final = {
    f"__{side}{name}__"
    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
    ]
    for side in ("", "r")
}
_ORDERS: Final = {"__lt__", "__le__", "__gt__", "__ge__"}
_GIVE_TENSORS: Final = _ARITHMETIC | _ORDERS | {"__eq__", "__ne__", "__getitem__"}


@cache
def _own_fingerprint() -> str:
    """mypy's cache must not outlive a change to the checker, to a rule or to a signature."""
    stamps = []
    for folder, inner, names in os.walk(Path(__file__).parents[1]):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        stamps += [
            (x, stamp(os.path.join(folder, x)))
            for x in sorted(names)
            if x.endswith((".py", ".pyi"))
        ]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


@cache
def _types_fingerprint() -> str:
    """The types that mypy is left with depend only on the plugin itself."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _is_users(module: str, path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    return not is_installed and not is_ours(f"{module}.") and not path.endswith(".pyi")


class TensorPlugin(plugin.Plugin):
    is_lenient = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._types = Types(self.lookup_fully_qualified)
        self._log: ErrorLog | None = None
        self._is_daemon = options.fine_grained_incremental
        self._findings: dict[str, Findings | None] = {}

    # The plugin's own faults

    def _guarded(self, default: str, work: Callable[..., T], *arguments: Any) -> T:
        """Do a hook's work. The last argument is mypy's context, and `default` names its answer."""
        try:
            return work(*arguments)
        except Exception as fault:
            self._fail(fault, arguments[-1].context.line)
            return cast(T, getattr(arguments[-1], default))

    def _fail(self, fault: Exception, line: int) -> None:
        message = _faults.described(fault)
        if self._log is None:
            raise SystemExit(message)
        self._log.fail_the_run(message, line, is_daemon=self._is_daemon)

    # Modules

    @cached_property
    def _projects(self) -> Projects:
        from ._projects import Projects

        return Projects(self.options)

    def _forget(self) -> None:
        vars(self).pop("_projects", None)
        self._findings.clear()

    def report_config_data(self, ctx: plugin.ReportConfigContext) -> str | None:
        """A module is checked again when any line changes in a file that it imports."""
        if not _is_users(ctx.id, ctx.path):
            return None if is_standard(ctx.id) else _types_fingerprint()
        source = self._projects.source(ctx.id, ctx.path)
        if source is None or not self._projects.uses_tensors(source):
            return _types_fingerprint()
        return _own_fingerprint() + fingerprint(self._projects.inputs(source))

    def get_additional_deps(self, file: nodes.MypyFile) -> list[tuple[int, str, int]]:
        if self._is_daemon:  # It has read a file that is new or has changed.
            self._forget()
        return []

    def _findings_in(self, tree: nodes.MypyFile) -> Findings | None:
        name = tree.fullname
        if name not in self._findings:
            source = _is_users(name, tree.path) and self._projects.source(name, tree.path)
            self._findings[name] = self._projects.findings(source) if source else None
        return self._findings[name]

    def _module(self, info: nodes.TypeInfo, ctx: plugin.AnalyzeTypeContext) -> Type:
        """Report the module's problems, once each time that mypy analyses its top level."""
        analyser = Analyser(ctx)
        tree, log = analyser.tree, analyser.log
        if log is not None and not analyser.is_marked:
            self._watch(log)
            analyser.mark("")
            if _is_users(tree.fullname, tree.path):
                self._report(analyser, log)
        return analyser.without_plugin(info)

    def _report(self, analyser: Analyser, log: ErrorLog) -> None:
        tree = analyser.tree
        if self._is_daemon and self._projects.disk.has_changed:
            self._forget()
        if (source := self._projects.source(tree.fullname, tree.path)) is None:
            return
        if self._is_daemon or self.options.cache_fine_grained:
            analyser.mark(fingerprint(self._projects.inputs(source)), source.imports)
        if self.options.clone_for_module(tree.fullname).ignore_errors:
            return
        if not source.is_readable and self._projects.uses_tensors(source):
            version = ".".join(map(str, sys.version_info[:2]))
            message = f"shapes are not checked, since Python {version} cannot read this file"
            log.report(
                ast.Pass(lineno=1, col_offset=0),
                f"{message}; run mypy with a newer Python",
                CODES["shape"],
            )
        findings = self._findings_in(tree)
        for problem in findings.survey.problems if findings else ():
            from .._analysis.problems import line_of
            from .._analysis.values.objects import Place

            notes = []
            for note in problem.notes:
                is_here, where = note.source is source, line_of(Place(*note[:2]), source)
                notes.append(
                    (
                        note.node if is_here else problem.node,
                        f"{where}: " * (not is_here) + note.text,
                    )
                )
            log.report(problem.node, problem.message, CODES[problem.code], notes)

    # mypy's errors

    def _watch(self, log: ErrorLog) -> None:
        self._log = log
        log.watch(self._drops)

    def _drops(self, file: str, info: ErrorInfo) -> bool:
        try:
            if (api := Checker.at_work()) is None:
                return False
            checker = Checker(api)
            return self._rewording.drops(checker, self._findings_in(checker.tree), file, info)
        except Exception as fault:
            self._fail(fault, info.line)
            return False

    @cached_property
    def _rewording(self) -> Rewording:
        from ._rewording import Rewording  # A run without errors is spared its import.

        return Rewording(self.is_lenient and not self.options.disallow_untyped_defs)

    def _findings_at(self, api: plugin.CheckerPluginInterface) -> Findings | None:
        checker = Checker(api)
        self._watch(checker.log)
        return self._findings_in(checker.tree)

    # Annotations

    def get_type_analyze_hook(self, fullname: str) -> Analysing | None:
        is_erased = fullname in TENSORS or fullname in _OF_LAYERS
        info = self._types.info(fullname) if is_erased or fullname == _IN_EVERY_MODULE else None
        if info is None:
            return None
        return partial(self._guarded, "type", self._erased if is_erased else self._module, info)

    def _erased(self, info: nodes.TypeInfo, ctx: plugin.AnalyzeTypeContext) -> Type:
        """A tensor type is any tensor, and a bare `Sequential` holds any layers."""
        analyser, given = Analyser(ctx), ctx.type
        if (log := analyser.log) is not None:
            self._watch(log)
        if info.fullname in _OF_LAYERS:
            is_bare = not given.args and not given.empty_tuple_index and not analyser.is_in_alias
            return self._types.instance(info.fullname) if is_bare else analyser.without_plugin(info)
        if given.args and not analyser.is_ready(result := analyser.without_plugin(info)):
            return result
        if not given.args and analyser.is_in_alias:
            return analyser.without_plugin(info)
        return self._types.tensor

    # Calls

    def get_method_signature_hook(
        self, fullname: str
    ) -> Callable[[plugin.MethodSigContext], FunctionLike] | None:
        owner, _, name = fullname.rpartition(".")
        if owner in TENSORS and (name in _ARITHMETIC or name in _ORDERS):
            return partial(self._guarded, "default_signature", self._operator)
        return None

    def _operator(self, ctx: plugin.MethodSigContext) -> FunctionLike:
        if self._findings_at(ctx.api) is None:
            return ctx.default_signature
        types = self._types
        others = map(types.instance, ("builtins.float", "numpy.ndarray", "numpy.generic"))
        return ctx.default_signature.copy_modified([UnionType([types.tensor, *others])])

    def get_function_hook(self, fullname: str) -> Callable[[ResultContext], Type] | None:
        if fullname == "builtins.sum":
            return partial(self._guarded, "default_return_type", self._total)
        if is_standard(fullname):
            return None
        return partial(self._guarded, "default_return_type", self._result, fullname)

    def get_method_hook(self, fullname: str) -> Callable[[plugin.MethodContext], Type] | None:
        return self.get_function_hook(fullname)

    def _result(self, fullname: str, ctx: ResultContext) -> Type:
        """The library declares `Any` for most results, which would hide a misspelt method."""
        result, types, at = ctx.default_return_type, self._types, ctx.context
        if (findings := self._findings_at(ctx.api)) is None:
            return types.erased(result) if is_ours(Checker(ctx.api).tree.fullname) else result
        owner, _, name = fullname.rpartition(".")
        if owner in TENSORS and name in _GIVE_TENSORS:
            return types.tensor
        if owner in TENSORS and name == "__iter__":
            return types.instance("typing.Iterator", types.tensor)
        is_vague = isinstance(get_proper_type(result), AnyType) or name == "batches"
        is_written = (
            isinstance(at, nodes.IndexExpr)
            if name == "__getitem__"
            else (
                isinstance(at, nodes.CallExpr) and (name == "__call__" or not name.startswith("__"))
            )
        )
        if is_vague and is_written and (is_ours(fullname) or name == "__call__"):
            return findings.type_at(at, types) or result
        return types.erased(result)

    def _total(self, ctx: ResultContext) -> Type:
        """A `sum` of tensors or gradients is taken not to be the 0 of an empty list."""
        options = members(ctx.default_return_type) if self._findings_at(ctx.api) else []
        ours = [
            x
            for x in options
            if isinstance(x, AnyType) or (isinstance(x, Instance) and is_ours(x.type.fullname))
        ]
        return ours[0] if len(ours) == 1 == len(options) - 1 else ctx.default_return_type

    def get_attribute_hook(self, fullname: str) -> Callable[[plugin.AttributeContext], Type] | None:
        owner, _, name = fullname.rpartition(".")
        if name in ("shape", "T", "mT") and owner.startswith("typedtensor._tensor."):
            return partial(self._guarded, "default_attr_type", self._attribute, name)
        return None

    def _attribute(self, name: str, ctx: plugin.AttributeContext) -> Type:
        if not is_tensor(ctx.type):
            return ctx.default_attr_type
        types = self._types
        return (
            types.instance("builtins.tuple", types.instance("builtins.int"))
            if name == "shape"
            else types.tensor
        )

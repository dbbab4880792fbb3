"""Which of mypy's hooks are taken, and for which names."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast

from mypy import plugin
from mypy.nodes import TypeInfo
from mypy.options import Options
from mypy.types import (
    AnyType,
    FunctionLike,
    Type,
    get_proper_type,
)

from .._shapes.spec import RULES
from . import _annotations, _faults
from ._compat import Analyser, Checker, ErrorInfo, ErrorLog
from .calls import results
from .calls.dispatch import Outcome, by_library, unhooked_call
from .calls.functions import OPERATORS
from .calls.relevance import Relevance, is_standard
from .calls.signatures import SigContext, Signatures
from .diagnostics.messages import report
from .values.reader import Reader
from .values.types import (
    ARITHMETIC,
    COMBINATORS,
    MODULE,
    RANKS,
    TENSOR,
    Codec,
    is_ours,
    is_symbolic,
    rebuild,
    walk,
)

if TYPE_CHECKING:
    from .diagnostics.rewording import Rewording

T = TypeVar("T")
AttributeHook = Callable[[plugin.AttributeContext], Type]
ResultContext = plugin.FunctionContext | plugin.MethodContext

_ALGEBRA: Final = {f"typedtensor._tensor.typing.algebra.{name}": name for name in ARITHMETIC}
_OF_LAYERS: Final = {f"{COMBINATORS}.{name}" for name in ("Sequential", "SplitInto", "AddInto")}
_POWERS: Final = ("builtins.float.__pow__", "builtins.float.__rpow__")


@cache
def _fingerprint() -> str:
    """mypy's cache must not outlive a change to the plugin or to a rule."""
    package = Path(__file__).parents[1]
    folders = "mypy", "_shapes", "_errors"
    sources = sorted(path for name in folders for path in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class TensorPlugin(plugin.Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._codec = Codec(self.lookup_fully_qualified)
        self._log: ErrorLog | None = None
        self._for_signature = partial(partial, self._guarded, "default_signature")
        self._for_result = partial(partial, self._guarded, "default_return_type")
        self._for_attribute = partial(partial, self._guarded, "default_attr_type")
        # These hold for the code as it is now. The daemon analyses annotations when it changes.
        self._last_reader: Reader | None = None
        self._names = Relevance(self.lookup_fully_qualified, lambda: self._modules or {})
        self._attribute_hooks: dict[str, AttributeHook | None] = {}
        self._signatures = Signatures(self._codec, self._names, self._reader)

    def report_config_data(self, ctx: plugin.ReportConfigContext) -> str | None:
        return None if is_standard(f"{ctx.id}.") else _fingerprint()

    # The plugin's own faults

    def _guarded(self, default: str, work: Callable[..., T], *arguments: Any) -> T:
        """Do a hook's work. The last argument is mypy's context, and `default` names its answer."""
        try:
            return work(*arguments)
        except Exception as fault:
            self._fail(fault, arguments[-1].context.line)
            return cast(T, getattr(arguments[-1], default))

    def _hook(self, choose: Callable[[str], T | None], fullname: str) -> T | None:
        try:
            return choose(fullname)
        except Exception as fault:
            self._fail(fault, -1)
            return None

    def _fail(self, fault: Exception, line: int) -> None:
        message = _faults.described(fault)
        if self._log is None:
            raise SystemExit(message)
        self._log.fail_the_run(message, line, is_daemon=self.options.fine_grained_incremental)

    # mypy's errors

    def _watch(self, log: ErrorLog) -> None:
        self._log = log
        log.watch(self._drops)

    def _drops(self, file: str, info: ErrorInfo) -> bool:
        try:
            if (api := Checker.at_work()) is None:
                return False
            return self._rewording.drops(self._reader(api), file, info)
        except Exception as fault:
            self._fail(fault, info.line)
            return False

    @cached_property
    def _rewording(self) -> Rewording:
        from .diagnostics.rewording import Rewording  # A run without errors is spared its import.

        return Rewording(self._names)

    def _reader(self, api: plugin.CheckerPluginInterface) -> Reader:
        if self._last_reader is None or not self._last_reader.checker.wraps(api):
            self._last_reader = Reader(Checker(api), self._codec)
        self._watch(self._last_reader.checker.log)
        return self._last_reader

    # Annotations and classes

    def get_type_analyze_hook(
        self, fullname: str
    ) -> Callable[[plugin.AnalyzeTypeContext], Type] | None:
        self._names.forget()
        self._codec.forget()
        self._attribute_hooks.clear()
        self._last_reader = None
        work = self._hook(self._annotation_hook, fullname)
        return None if work is None else partial(self._guarded, "type", work)

    def _annotation_hook(self, fullname: str) -> Callable[[plugin.AnalyzeTypeContext], Type] | None:
        if fullname in _ALGEBRA:
            return partial(_annotations.arithmetic, self._codec, _ALGEBRA[fullname])
        if fullname in RANKS or fullname == TENSOR:
            info = self._names.node(fullname)
            return partial(self._tensor_annotation, info) if isinstance(info, TypeInfo) else None
        if fullname in _OF_LAYERS:
            info = self._names.node(fullname)
            return (
                partial(_annotations.combinator, self._codec, info)
                if isinstance(info, TypeInfo)
                else None
            )
        return None

    def _tensor_annotation(self, info: TypeInfo, ctx: plugin.AnalyzeTypeContext) -> Type:
        if (log := Analyser(ctx).log) is not None:
            self._watch(log)
        return _annotations.tensor(self._codec, info, ctx)

    def get_base_class_hook(self, fullname: str) -> Callable[[plugin.ClassDefContext], None] | None:
        base = None if is_standard(fullname) else self._names.node(fullname)
        if isinstance(base, TypeInfo) and (base.has_base(MODULE) or base.has_base(TENSOR)):
            return _annotations.make_covariant
        return None

    # Calls

    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[plugin.FunctionSigContext], FunctionLike] | None:
        return self._hook(self._signature_hook, fullname)

    def get_method_signature_hook(
        self, fullname: str
    ) -> Callable[[plugin.MethodSigContext], FunctionLike] | None:
        return self._hook(self._signature_hook, fullname)

    def _signature_hook(self, fullname: str) -> Callable[[SigContext], FunctionLike] | None:
        if not self._names.concerns(fullname):
            return None
        return self._for_signature(self._signatures.of, fullname)

    def get_function_hook(self, fullname: str) -> Callable[[ResultContext], Type] | None:
        return self._hook(self._result_hook, fullname)

    def _result_hook(self, fullname: str) -> Callable[[ResultContext], Type] | None:
        if (work := results.BY_NAME.get(fullname)) is not None:
            return self._for_result(self._with_reader, work) if self._names.has_tensors else None
        if is_ours(fullname) or not self._names.concerns(fullname):
            return None
        return self._for_result(self._result, fullname)

    def get_method_hook(self, fullname: str) -> Callable[[plugin.MethodContext], Type] | None:
        is_ufunc = fullname.startswith("numpy.") and "ufunc" in fullname.lower()
        if fullname in _POWERS or (is_ufunc and fullname.endswith(".__call__")):
            return self._for_result(self._with_reader, results.real_number)
        return None if fullname.startswith("numpy.") else self.get_function_hook(fullname)

    def _with_reader(self, work: Callable[[Reader, Any], Type], ctx: ResultContext) -> Type:
        """Code that does not use the library is left alone."""
        module = self._reader(ctx.api).checker.tree.fullname
        if is_ours(module) or not self._names.uses_library(module):
            return ctx.default_return_type
        return work(self._reader(ctx.api), ctx)

    def _result(self, fullname: str, ctx: ResultContext) -> Type:
        """mypy asks for no signature where the receiver is `super()` or a type variable, and
        leaves undone the arithmetic on the variables that it has solved itself."""
        result, (name, is_method, _) = ctx.default_return_type, fullname.partition(" of ")
        if is_method:
            reader = self._reader(ctx.api)
            call = unhooked_call(reader, name, ctx)
            outcome = Outcome() if call is None else by_library(call, None)
            if outcome.error is not None:
                report(reader.checker, outcome.error, ctx.context, in_operator=name in OPERATORS)
            result = outcome.result or result
        return self._codec.normalised(result) if self._names.mentions_tensors(result) else result

    # Attributes

    def get_attribute_hook(self, fullname: str) -> AttributeHook | None:
        if fullname in self._attribute_hooks:
            return self._attribute_hooks[fullname]
        hook = self._hook(self._attribute_hook, fullname)
        if is_ours(fullname):  # The type of a user's attribute may be yet to be inferred.
            self._attribute_hooks[fullname] = hook
        return hook

    def _attribute_hook(self, fullname: str) -> AttributeHook | None:
        if is_standard(fullname):
            return None
        name = fullname.rpartition(".")[2]
        if fullname == f"{TENSOR}.shape":
            return self._for_attribute(self._shape)
        if fullname.startswith("typedtensor._tensor."):
            is_property = (
                name in RULES and getattr(self._names.node(fullname), "var", None) is not None
            )
            return self._for_attribute(self._property, name) if is_property else None
        declared = getattr(self._names.node(fullname), "type", None)
        if declared is not None and any(map(is_symbolic, walk(declared))):
            return self._for_attribute(self._normalised_attribute)
        return None

    def _normalised_attribute(self, ctx: plugin.AttributeContext) -> Type:
        return self._codec.normalised(ctx.default_attr_type)

    def _shape(self, ctx: plugin.AttributeContext) -> Type:
        """An unknown size is an `int`, so that arithmetic with it does not become `Any`."""
        x, number = self._codec.tensor(ctx.type), self._codec.instance("builtins.int")
        if x is None or isinstance(get_proper_type(ctx.default_attr_type), AnyType):
            return (
                ctx.default_attr_type
                if x is None
                else self._codec.instance("builtins.tuple", number)
            )
        return rebuild(
            self._codec.shape_type(x.shape), lambda p: number if isinstance(p, AnyType) else None
        )

    def _property(self, name: str, ctx: plugin.AttributeContext) -> Type:
        if self._codec.tensor(ctx.type) is None or isinstance(ctx.default_attr_type, FunctionLike):
            return ctx.default_attr_type
        return results.unary(self._reader(ctx.api), name, ctx.type, ctx.context)

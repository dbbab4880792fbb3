"""The signature that mypy is given for a call.

mypy asks once for each overload, and again for each context in which it tries the call. So the
answers are kept for as long as what it knows of the variables stays the same.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from mypy import nodes, plugin
from mypy.types import CallableType, Type

from ..diagnostics.messages import report
from ..values.reader import Reader
from ..values.types import Codec, is_ours
from .call import Argument, Call, matched, written_call
from .dispatch import Outcome, resolve
from .functions import OPERATORS
from .relevance import Relevance

SigContext = plugin.FunctionSigContext | plugin.MethodSigContext


class Signatures:
    def __init__(
        self,
        codec: Codec,
        names: Relevance,
        reader: Callable[[plugin.CheckerPluginInterface], Reader],
    ) -> None:
        self._codec, self._names, self._reader = codec, names, reader
        self._state: Hashable = None
        self._outcomes: dict[Hashable, Outcome] = {}
        self._last: tuple[tuple[object, ...], CallableType] | None = None

    def of(self, fullname: str, ctx: SigContext) -> CallableType:
        signature, context = ctx.default_signature, ctx.context
        reader = self._reader(ctx.api)
        checker = reader.checker
        holder = ctx.type if isinstance(ctx, plugin.MethodSigContext) else None
        state = checker.knowledge
        if state != self._state:
            self._state, self._outcomes, self._last = state, {}, None
        question = context, fullname, holder, ctx.args, signature.arg_kinds, signature.arg_names
        if self._last is not None and self._last[0] == question:
            return self._last[1]  # It is the next overload, and differs only in its types.
        if not self._is_for_us(reader, fullname, ctx, holder):
            return signature
        name = fullname.rpartition(".")[2]
        written = written_call(context, name if holder else None)
        arguments = matched(reader, signature, ctx.args, written)
        if arguments is None:
            return signature
        receiver = None if holder is None else Argument(reader, None, holder)
        call = Call(reader, name, signature, arguments, receiver, context)
        outcome, is_kept = self._outcome(call, fullname)
        if outcome.error is not None:
            report(checker, outcome.error, context, name in OPERATORS and written is None)
        if outcome.result is None:
            if name in OPERATORS and name not in str(signature.name):
                return signature.with_name(f"{name} of {fullname.split('.')[-2]}")
            return outcome.signature or signature
        if outcome.error is None and not _is_checked(call):
            return self._with_result(call, outcome.result)
        anything = [self._codec.anything] * len(signature.arg_types)
        signature = signature.copy_modified(anything, ret_type=outcome.result, variables=[])
        if is_kept and outcome.error is None:
            self._last = question, signature
        return signature

    def _is_for_us(
        self, reader: Reader, fullname: str, ctx: SigContext, holder: Type | None
    ) -> bool:
        checker, names = reader.checker, self._names
        if not checker.is_checking:
            return False
        if checker.tree.fullname.startswith("typedtensor._tensor.") or not names.has_tensors:
            return False  # The library's own code, from before it has its tensor classes.
        if fullname.startswith("numpy."):
            return any(self._codec.tensor(reader.stored(x)) for xs in ctx.args for x in xs)
        return (
            names.mentions_tensors(holder)
            or names.rule_name(fullname) is not None
            or names.mentions_tensors(ctx.default_signature)
        )

    def _outcome(self, call: Call, fullname: str) -> tuple[Outcome, bool]:
        """Also whether it will hold when mypy asks again."""
        checker, outcomes = call.reader.checker, self._outcomes
        holder = call.receiver.type if call.receiver else None
        given = [
            x.expr.type if isinstance(x.expr, nodes.TempNode) else x.expr
            for arguments in call.arguments
            for x in arguments
        ]
        key = call.context, fullname, holder, frozenset(given)
        if (known := outcomes.get(key)) is not None:
            return known, True
        is_method_of_tensor = holder is not None and self._codec.tensor(holder) is not None
        rule_name = None if is_method_of_tensor else self._rule_name(call, fullname)
        outcome = resolve(call, rule_name, lambda: self._names.is_overloaded(fullname))
        if outcome.result is None or checker.is_trying or not checker.is_checking:
            return outcome, False
        outcomes[key] = outcome
        return outcome, outcomes is self._outcomes

    def _rule_name(self, call: Call, fullname: str) -> str | None:
        """That of the library's function that is called, under its own name or another."""
        definition: Any = call.signature.definition
        callee = getattr(call.context, "callee", None)
        is_function = isinstance(definition, nodes.FuncDef) and not definition.info
        if is_function and callee and is_ours(definition.fullname) and not is_ours(fullname):
            fullname = call.reader.original(callee)
        return self._names.rule_name(fullname)

    def _with_result(self, call: Call, result: Type) -> CallableType:
        """The signature with this result, for arguments whose tensors are checked already."""
        signature, formals = call.signature, self._codec.loosened_formals(call.signature)
        if nodes.ARG_STAR in getattr(call.context, "arg_kinds", ()):
            # After `*lead, d = x.shape`, mypy takes `lead` for a list of objects.
            pairs = zip(formals, signature.arg_kinds, strict=True)
            formals = [self._codec.anything if kind is nodes.ARG_STAR else x for x, kind in pairs]
        return signature.copy_modified(arg_types=formals, ret_type=result, variables=[])


def _is_checked(call: Call) -> bool:
    """Whether every argument is checked already, so that mypy has nothing to add."""
    if call.name not in ("__call__", "forward"):
        return call.name in OPERATORS
    return all(call.codec.tensor(x.type) for arguments in call.arguments for x in arguments)

"""Probability distributions. A tensor like its mean stands for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Final

from ..._shapes import distributions as rules
from ..._shapes.dims import UNKNOWN
from ..._shapes.spec import Spec
from ..hints.generics import arguments_of
from ..running.records import Fault
from ..values.objects import Class, Instance, Value, is_dim, is_float, size_of
from ..values.tensors import ANY_AXES, ANY_TENSOR, NO_TAPE, Run, Static
from .calls import HANDLERS, LibraryCall, handles
from .obligations import obliging
from .operands import for_each_option, frozen
from .probing import Unfollowed, probe

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_STATISTICS: Final = """entropy mean variance stddev loc scale low high rate probs logits
concentration concentration0 concentration1 scale_tril covariance_matrix""".split()  # noqa: SIM905


def _family_of(value: Value) -> Class | None:
    classes = value.cls.mro if isinstance(value, Instance) else ()
    return next((x for x in classes if x.is_library and x.name in rules.FAMILIES), None)


def _stand_in(m: Interpreter, distribution: Instance, cls: Class) -> Static:
    batch, *own, tape, dtype = arguments_of(m, distribution, cls)
    axes = batch if type(batch) is tuple else (ANY_AXES,)
    return Static((*axes, *(x if is_dim(x) else UNKNOWN for x in own)), tape, dtype)


def _tensor(value: Value) -> Static:
    """A number is a scalar of whichever dtype it meets."""
    if isinstance(value, Static):
        return Static(value.shape, value.tape, value.dtype)
    is_number = is_dim(value) or is_float(value) or isinstance(value, bool)
    return Static((), NO_TAPE, None) if is_number else ANY_TENSOR


def _asked(m: Interpreter, rule: Callable[..., Spec], *tensors: Static) -> Static:
    def attempt(known: Callable[[Value], Value]) -> Value:
        try:
            return probe(rule, known(tensors))
        except Unfollowed:
            return ANY_TENSOR

    result = obliging(m, attempt, tensors, None)
    return ANY_TENSOR if isinstance(result, Fault) else result


def _construct(m: Interpreter, call: LibraryCall) -> None:
    cls = _family_of(call.receiver)
    assert cls is not None
    given = [x for name, x in call.given.items() if name != "validate_args"]

    def rule(*parameters: Spec) -> Spec:
        return rules.moment(rules.family(cls.name, parameters))

    def arguments(values: tuple[Value, ...]) -> Value:
        tensors = [_tensor(x) for x in values if x is not None]
        mean = _asked(m, rule, *tensors) if len(tensors) == rules.FAMILIES[cls.name] else ANY_TENSOR
        if cls.name not in rules.OWN_AXES:
            return mean.shape, mean.tape, mean.dtype
        *batch, last = mean.shape
        if isinstance(last, Run):
            return (ANY_AXES,), UNKNOWN, mean.tape, mean.dtype
        return tuple(batch), last, mean.tape, mean.dtype

    m.write(call.receiver, cls, for_each_option(m, frozen(m, tuple(given)), arguments))


def _ask_of(m: Interpreter, of: Value, rule: Callable[..., Spec], *others: Static) -> Static:
    if (cls := _family_of(of)) is None:
        return ANY_TENSOR

    def on_mean(mean: Spec, *specs: Spec) -> Spec:
        return rule(rules.like(cls.name, mean), *specs)

    return _asked(m, on_mean, _stand_in(m, of, cls), *others)


def _statistic(m: Interpreter, call: LibraryCall) -> Value:
    return _ask_of(m, call.receiver, partial(rules.statistic, which=call.function.name))


HANDLERS.update({f"{name}.__init__": _construct for name in rules.FAMILIES})
HANDLERS.update({f"{name}.{x}": _statistic for name in rules.FAMILIES for x in _STATISTICS})


@handles("Distribution.batch_shape")
def batch_shape(m: Interpreter, call: LibraryCall) -> Value:
    return _ask_of(m, call.receiver, partial(rules.statistic, which="entropy")).shape


@handles("Distribution.event_shape")
def event_shape(m: Interpreter, call: LibraryCall) -> Value:
    return _ask_of(m, call.receiver, lambda family: Spec(family.event, None)).shape


@handles("Distribution.sample", "Distribution.rsample")
def sample(m: Interpreter, call: LibraryCall) -> Value:
    def drawn(given: tuple[Value, ...]) -> Value:
        first, more = given
        sizes = (*(first if type(first) is tuple else [first]), *more)
        is_known = all(map(is_dim, sizes))
        lead = Static(tuple(map(size_of, sizes)) if is_known else (ANY_AXES,), NO_TAPE)
        result = _ask_of(m, call.receiver, lambda of, x: rules.sample(of, x.shape), lead)
        return replace(result, tape=NO_TAPE) if call.function.name == "sample" else result

    given = call.given.get("sample_shape", ()), call.given.get("*", ())
    return for_each_option(m, frozen(m, given), drawn)


@handles("Distribution.log_prob", "Categorical.log_prob")
def log_prob(m: Interpreter, call: LibraryCall) -> Value:
    return m.each([call[0]], lambda x: _ask_of(m, call.receiver, rules.log_prob, _tensor(x)))


@handles("kl_divergence")
def kl_divergence(m: Interpreter, call: LibraryCall) -> Value:
    def between(p: Value, q: Value) -> Value:
        if (cls := _family_of(q)) is None:
            return ANY_TENSOR

        def rule(ours: rules.Family, mean: Spec) -> Spec:
            return rules.kl_divergence(ours, rules.like(cls.name, mean))

        return _ask_of(m, p, rule, _stand_in(m, q, cls))

    return m.each([call[0], call[1]], between)

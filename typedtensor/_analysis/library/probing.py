"""Calling a rule with arguments that are only partly known.

A rule sees fixed ranks and single values. So it is called for several lengths of each run of axes
and with stand-ins for what is not known, and what its answers share is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from typing import Any, Final, TypeAlias

from ..._errors import ShapeError
from ..._shapes.dims import UNKNOWN, Dim, Polynomial, Symbol, substitute, symbol
from ..._shapes.spec import Spec
from ..running.records import MISTAKES
from ..values.objects import DTypeValue, Value, is_dim
from ..values.tensors import Axes, Run, Static, joint_tape, merged

Rule: TypeAlias = Callable[..., Any]

_MOST_CHOICES: Final = 32
_STAND_INS: Final = (("f64", "bf16"), ("i32", "u8"))


class Unfollowed(Exception):
    """Too little is known to ask the rule."""


@dataclass(frozen=True)
class Either:
    """Stand-ins for an argument that is not known. The rule must take one of them."""

    options: tuple[Value, ...]


def probe(rule: Rule, arguments: tuple[Value, ...]) -> Value:
    """The rule's answer, with a `Static` for each `Spec`. It raises the rule's error."""
    if _is_plain(arguments):
        return _ask(rule, arguments)
    choices = list(islice(_choices(arguments), _MOST_CHOICES + 1))
    if len(choices) > _MOST_CHOICES:
        raise Unfollowed
    answers, errors = [], []
    for choice in choices:
        try:
            answers.append(_over_runs(rule, choice))
        except MISTAKES as error:
            errors.append(error.with_traceback(None))
    if not answers:
        raise errors[0]
    return merged_answers(answers)


def merged_answers(answers: Sequence[Value]) -> Value:
    first = answers[0]
    if all(answer == first for answer in answers):
        return first
    if all(isinstance(answer, Static) for answer in answers):
        return merged(answers)
    if all(map(is_dim, answers)):
        return UNKNOWN
    if all(isinstance(answer, tuple) for answer in answers):
        if len({(len(answer), ... in answer) for answer in answers}) == 1:
            return tuple(map(merged_answers, zip(*answers, strict=True)))
        return merged_answers([x for answer in answers for x in answer if x is not ...]), ...
    raise Unfollowed


def _is_plain(value: Value) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    if type(value) is Static:
        return Run not in map(type, value.shape)
    return type(value) not in (Either, Run)


def _leaves(value: Value) -> list[Value]:
    if not isinstance(value, tuple):
        return [value]
    found: list[Value] = []
    for item in value:
        found += _leaves(item) if isinstance(item, tuple) else (item,)
    return found


def _choices(value: Value) -> Iterator[Value]:
    if isinstance(value, Either):
        for option in value.options:
            yield from _choices(option)
    elif isinstance(value, tuple):
        yield from product(*(list(islice(_choices(item), _MOST_CHOICES + 1)) for item in value))
    else:
        yield value


def _ask(rule: Rule, arguments: tuple[Value, ...]) -> Value:
    """The answer for fixed ranks. A dtype variable is unknown to the rule; where that leaves the
    answer's unknown, real dtypes stand in for the variables, to see which of them comes out."""
    leaves = [x for x in _leaves(arguments) if type(x) in (Static, DTypeValue)]
    tape = joint_tape(x.tape for x in leaves if isinstance(x, Static))
    answer = _statics(rule(*_specs(arguments, {})), tape, {})
    markers = (x.dtype if isinstance(x, Static) else x.marker for x in leaves)
    variables = list(dict.fromkeys(marker for marker in markers if isinstance(marker, Symbol)))
    if variables and any(isinstance(x, Static) and x.dtype is None for x in _leaves(answer)):
        for names in _STAND_INS:
            stand_ins = dict(zip(variables, names, strict=False))
            try:
                found = rule(*_specs(arguments, stand_ins))
            except MISTAKES:
                continue
            return _statics(found, tape, {name: found for found, name in stand_ins.items()})
    return answer


def _specs(value: Value, stand_ins: Mapping[Symbol, str]) -> Any:
    if type(value) is tuple:
        return tuple([_specs(item, stand_ins) for item in value])
    if type(value) is Static or type(value) is DTypeValue:
        marker = value.dtype if isinstance(value, Static) else value.marker
        name = stand_ins.get(marker) if isinstance(marker, Symbol) else marker
        shape: Any = getattr(value, "shape", None)
        return name if shape is None else Spec(shape, name)
    return value


def _statics(answer: Any, tape: Any, variables: Mapping[Any, Symbol]) -> Value:
    if isinstance(answer, Spec):
        return Static(answer.shape, tape, variables.get(answer.dtype, answer.dtype))
    if isinstance(answer, tuple):
        return tuple(_statics(item, tape, variables) for item in answer)
    return answer


def _over_runs(rule: Rule, arguments: tuple[Value, ...]) -> Value:
    leaves = _leaves(arguments)
    runs = [a for x in leaves for a in getattr(x, "shape", (x,)) if isinstance(a, Run)]
    if not runs:
        return _ask(rule, arguments)
    named = {run for run in runs if run.symbol}
    unnamed = sum(run.symbol is None for run in runs)
    independent = len(named) + unnamed
    lengths: list[tuple[int, ...]]
    if independent == 2 and unnamed:
        lengths = list(product((1, 2, 3, 4, 0), repeat=2))
    else:
        most = max(6, *(len(getattr(x, "shape", ())) + 1 for x in leaves)) if unnamed else 3
        lengths = [(k,) * independent for k in (*range(1, most + 1), 0)]
    answers, errors = [], []
    for counts in lengths:
        fresh = {run: _fresh(run, count) for run, count in zip(named, counts, strict=False)}
        try:
            answers.append(
                (fresh, _ask(rule, _expanded(arguments, fresh, [*counts[len(named) :]])))
            )
        except MISTAKES as error:
            errors.append(error.with_traceback(None))
    # Code that is generic in its leading axes is wrong if it works only when there are none.
    if not answers or (independent == len(named) == 1 and not any(*answers[0][0].values())):
        error = next((e for e in errors if not isinstance(e, ShapeError | IndexError)), errors[0])
        if independent > 1 and unnamed and isinstance(error, ShapeError | IndexError):
            raise Unfollowed  # Not every pair of ranks was tried.
        raise error
    if unnamed and independent > 2 and len(answers) < 3:
        raise Unfollowed  # The ranks must differ, and only equal ones were tried.
    return _collapsed(answers)


@cache
def _fresh(run: Run, count: int) -> tuple[Dim, ...]:
    return tuple(symbol(str(run), (run, index)) for index in range(count))


def _expanded(value: Value, fresh: Mapping[Run, tuple[Dim, ...]], counts: list[int]) -> Value:
    if isinstance(value, Static):
        return value.with_shape(_expanded(value.shape, fresh, counts))
    if not isinstance(value, tuple):
        return value
    items: list[Value] = []
    for item in value:
        if isinstance(item, Run):
            items += fresh[item] if item.symbol else [UNKNOWN] * counts.pop()
        else:
            items.append(_expanded(item, fresh, counts))
    return tuple(items)


def _collapsed(answers: list[tuple[dict[Run, tuple[Dim, ...]], Value]]) -> Value:
    """The answer with its runs put back, if that gives every other answer too."""
    longest, answer = max(answers, key=lambda pair: sum(map(len, pair[0].values())))
    if longest:
        general = _each_shape(answer, lambda shape: _with_runs(shape, longest))
        if all(_expanded(general, fresh, []) == found for fresh, found in answers):
            return general
    return merged_answers([_each_shape(found, _without_fresh) for _, found in answers])


def _each_shape(answer: Value, change: Callable[[Axes], Axes]) -> Value:
    if isinstance(answer, tuple):
        return tuple(_each_shape(item, change) for item in answer)
    return answer.with_shape(change(answer.shape)) if isinstance(answer, Static) else answer


def _with_runs(shape: Axes, fresh: Mapping[Run, tuple[Dim, ...]]) -> Axes:
    for run, sizes in fresh.items():
        for at in range(len(shape)):
            if sizes and shape[at : at + len(sizes)] == sizes:
                return _without_fresh((*shape[:at], run, *shape[at + len(sizes) :]))
    return _without_fresh(shape)


def _without_fresh(shape: Axes) -> Axes:
    def size(name: Symbol) -> Dim:
        return UNKNOWN if name.name.startswith("*") else symbol(name.name, name.key)

    return tuple(substitute(axis, size) if isinstance(axis, Polynomial) else axis for axis in shape)

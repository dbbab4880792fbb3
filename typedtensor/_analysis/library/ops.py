"""Applying a rule to values, and what the checker knows beyond it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..._shapes import dtypes, tape
from ..._shapes.dims import (
    UNKNOWN,
    Dim,
    Integer,
    Polynomial,
    Unknown,
    Variable,
    as_symbol,
    symbol,
    symbols_in,
)
from ..._shapes.indexing import Span
from ..hints.reading import DTYPE_NAMES
from ..running.records import Fault
from ..sources import written
from ..values.conditions import Condition, is_zero
from ..values.effort import EFFORT
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    ITEMS,
    Choice,
    Class,
    DTypeValue,
    Instance,
    ListValue,
    Opaque,
    Repeat,
    Value,
    inside,
    size_of,
)
from ..values.tensors import ANY_TENSOR, NO_TAPE, Array, Run, Static
from . import weights
from .obligations import Known, Outcome, obliging, outright, owes_nothing, sizes_in, under
from .ordering import ordered
from .probing import Either
from .ranges import need_in_range, with_largest
from .rules import ask, by_rule_names, fallback, kinds_of, tensors_among

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_BATCH: Final = symbol("B", Variable("typedtensor.sizes"))
_ALONG_AN_AXIS: Final = {
    **dict.fromkeys(("softmax", "Softmax.forward"), "softmax"),
    **dict.fromkeys(("log_softmax", "LogSoftmax.forward"), "log_softmax"),
    "cumsum": "cumsum",
}
_COUNTED_AT_RUN_TIME: Final = ("nonzero", "unique")
WINDOW: Final = "window"
"""The identity of the length of `x[i : i + n]`."""
_BROADCAST: Final = ("add", "subtract", "multiply", "divide")
_LOOK_UP: Final = ("embedding", "Embedding.forward")
_AS_THEY_ARE: Final = frozenset(
    (
        Static,
        int,
        Polynomial,
        Unknown,
        bool,
        float,
        str,
        type(None),
        DTypeValue,
        Span,
        Run,
        Either,
        type(...),
    )
)


def frozen(m: Interpreter, value: Value, depth: int = 0) -> Value:
    """The value as a rule takes it: with a tuple for each list, and nothing that can change."""
    if depth > 8:
        return ANYTHING
    if type(value) in _AS_THEY_ARE or type(value := m.resolved(value)) in _AS_THEY_ARE:
        return value
    if type(value) is tuple and _AS_THEY_ARE.issuperset(map(type, value)):
        return value
    if isinstance(value, ListValue):
        return frozen(m, m.read(value, ITEMS, ()), depth + 1)
    if isinstance(value, Instance) and value.cls.is_named_tuple:
        return frozen(m, m.items(value), depth + 1)
    if isinstance(value, tuple):
        return tuple([frozen(m, item, depth + 1) for item in value])
    if isinstance(value, Repeat):
        return Repeat(frozen(m, value.items, depth), value.count)
    if isinstance(value, Choice):
        return Choice(value.condition, frozen(m, value.yes, depth), frozen(m, value.no, depth))
    if isinstance(value, Array):
        return Static(value.shape, NO_TAPE, value.dtype)
    if isinstance(value, Class) and value.is_library and value.name in DTYPE_NAMES:
        return DTypeValue(value.name)
    if isinstance(value, Opaque) and value.kind == "bool":
        is_false = is_zero(value.size)
        if isinstance(is_false, Condition):
            return m.resolved(Choice(is_false, False, True))
    return value if isinstance(value, Opaque) else ANYTHING


def for_each_option(m: Interpreter, values: Value, work: Callable[[Value], Value]) -> Value:
    """`work(values)` for each way of taking the choices in a frozen value."""
    if (choice := _first_choice(values)) is None:
        return work(values)
    return m.each([choice], lambda x: for_each_option(m, _with(values, choice, x), work))


def _first_choice(value: Value) -> Choice | None:
    if type(value) is Choice:
        return value
    for part in inside(value) or ():
        if type(part) not in _AS_THEY_ARE and (choice := _first_choice(part)) is not None:
            return choice
    return None


def _with(value: Value, choice: Choice, option: Value) -> Value:
    if type(value) is tuple:
        return tuple(_with(item, choice, option) for item in value)
    if type(value) is Repeat:
        return Repeat(_with(value.items, choice, option), value.count)
    return option if value is choice else value


def apply(m: Interpreter, name: str, *operands: Value) -> Value:
    """The result of an op whose operands are all positional."""
    return apply_named(m, name, by_rule_names(name, operands, {}))


def apply_named(
    m: Interpreter, name: str, given: dict[str, Value], layer: Instance | None = None
) -> Value:
    EFFORT.renew()
    for value in given.values():
        if not _AS_THEY_ARE.issuperset(map(type, value if type(value) is tuple else (value,))):
            return _apply_to_options(m, name, given, layer)
    return _applied(m, name, given, layer)


def _apply_to_options(
    m: Interpreter, name: str, given: dict[str, Value], layer: Instance | None
) -> Value:
    def once(values: tuple[Value, ...]) -> Value:
        return _applied(m, name, dict(zip(given, values, strict=True)), layer)

    given = {key: frozen(m, value) for key, value in given.items()}
    if "tensors" in given:
        given["tensors"] = _not_empty(given["tensors"])
    return for_each_option(m, tuple(given.values()), once)


def _not_empty(lists: Value) -> Value:
    """Of the lists that a join may get, those that it can take."""
    if type(lists) is not Choice:
        return lists
    yes, no = _not_empty(lists.yes), _not_empty(lists.no)
    return yes if no == () else no if yes == () else Choice(lists.condition, yes, no)


def _attempt(name: str, given: dict[str, Value], known: Known) -> Value:
    return ask(name, {key: known(value) for key, value in given.items()})


@lru_cache(maxsize=8192)
def _outright(name: str, keys: tuple[str, ...], values: Value, kinds: object) -> Outcome | None:
    return outright(partial(_attempt, name, dict(zip(keys, values, strict=True))))


def _applied(m: Interpreter, name: str, given: dict[str, Value], layer: Instance | None) -> Value:
    operands = tuple(given.values())
    if given.get("tensors") == () and "[]" not in written(m.frame.node):
        return _value(fallback(name))  # A hook or a callback may have filled the list.
    known = m.under_facts(operands)
    if (outcome := _outright(name, tuple(given), known, kinds_of(known))) is not None:
        owes_nothing(m)
        answer = outcome.result
        if m.depth and not m.program.is_at_any_time and m.frame.node not in m.records.proven:
            _note_numbers(m, operands, answer)
    else:
        answer = obliging(m, partial(_attempt, name, given), operands, layer)
    if isinstance(answer, Fault) or answer is None:
        answer = fallback(name, () if answer else operands)
    elif isinstance(answer, Static):
        if name == "matmul" and not m.depth and _lacks_a_transpose(m, *operands):
            return ANY_TENSOR
        if name in _BROADCAST and _lacks_an_axis(m, name, *operands):
            return ANY_TENSOR
        if name == "compare" and _picks_a_sample(m, *operands):
            return ANY_TENSOR
        if name == "concat":
            answer = _without_windows(answer, given["tensors"])
        if name in _LOOK_UP:
            _need_rows(m, given, layer)
        answer = with_largest(name, given, answer)
        if name in _ALONG_AN_AXIS:
            _need_no_mixing(m, name, given)
        answer = _with_origins(m, name, given, layer, answer)
    elif type(answer) is tuple and name not in _COUNTED_AT_RUN_TIME:
        answer = _with_origins(m, name, given, layer, answer)
    if layer is not None:
        weights.need_dtype(m, layer, given)
    if name in _COUNTED_AT_RUN_TIME and not getattr(operands[0], "has_unknown_size", True):
        answer = _counted(answer, _count(m, name, operands[0]))
    if isinstance(answer, Static) and tape.starts_afresh(name):
        return replace(answer, tape=NO_TAPE)
    return _value(answer)


def _note_numbers(m: Interpreter, operands: tuple[Value, ...], answer: Value) -> None:
    tensors = [x for x in (*operands, answer) if type(x) is Static]
    is_known = all(type(size) is int for size in sizes_in(operands))
    if answer is not None and is_known and all(is_fixed(x.shape) for x in tensors):
        m.records.proven.add(m.frame.node)


def _with_origins(
    m: Interpreter, name: str, given: dict[str, Value], layer: Instance | None, answer: Value
) -> Value:
    """With what its operands hand on to it, which no rule knows of."""
    if type(answer) is not Static:
        each = partial(_with_origins, m, name, given, layer)
        return tuple(map(each, answer)) if type(answer) is tuple else answer
    tensors = tensors_among(given)
    answer = ordered(m, name, given, tensors, answer, given["sizes"] if layer else ())
    return weights.with_role(m, name, tensors, answer, layer)


def selection(mask: str, whole: Dim) -> Dim:
    """How many of so many elements the mask with this text selects."""
    return symbol(f"count({mask})", Integer((mask, whole), unlike=whole))


def _count(m: Interpreter, name: str, x: Static) -> Dim:
    mask = getattr(getattr(m.frame.node, "func", None), "value", None)
    if name == "nonzero" and mask is not None and len(x.shape) == 1 and not m.summarising:
        return selection(written(mask), size_of(x.shape[0]))
    return m.fresh(f"count({written(m.frame.node)})")


def _counted(answer: Value, count: Dim) -> Value:
    """With a symbol for the size that the elements decide."""
    if type(answer) is Static:
        return replace(answer, shape=tuple(count if n is UNKNOWN else n for n in answer.shape))
    return tuple(_counted(x, count) for x in answer) if type(answer) is tuple else answer


def _value(answer: Value) -> Value:
    if type(answer) is not tuple:
        return answer
    items = tuple(_value(item) for item in answer if item is not ...)
    return (Repeat(items),) if ... in answer else items


def _lacks_a_transpose(m: Interpreter, a: Value, b: Value) -> bool:
    """`q @ k` would fit only for the one length that happens to be the size of a head."""
    if type(a) is not Static or type(b) is not Static or len(a.shape) < 3:
        return False
    a, b = (under(m.facts.needed)(m.under_facts(x)) for x in (a, b))
    (rows, width), length = a.shape[-2:], as_symbol(a.shape[-2])
    if a.shape[-2:] != b.shape[-2:] or length is None or length in m.settings:
        return False
    if type(length.key) is not Variable or not isinstance(width, Polynomial):
        return False
    if length in symbols_in(width) or not any(name in m.settings for name in symbols_in(width)):
        return False
    m.fail(
        ShapeError(
            f"cannot matmul {a} with {b}: {width} is not {rows}; `.mT` on the right would fit"
        )
    )
    return True


def _picks_a_sample(m: Interpreter, *operands: Value) -> bool:
    """`logits.argmax(axis=0) == labels` would fit only as many samples as there are classes."""
    node = m.frame.node
    if m.depth or not isinstance(node, ast.Compare):
        return False
    for side, (picks, labels) in (node.left, operands), (node.comparators[-1], operands[::-1]):
        method = getattr(side, "func", None)
        if isinstance(method, ast.Attribute) and method.attr in ("argmax", "argmin"):
            shapes: list[Value] = [getattr(x, "shape", ()) for x in (picks, labels)]
            scores = m.records.seen.get(method.value, [None])[-1]
            if set(map(len, shapes)) != {1} or getattr(scores, "shape", 0) != shapes[1] + shapes[0]:
                continue
            classes, samples = shapes[0] + shapes[1]
            if type(classes) is int and classes > 1 and type(samples) is Polynomial:
                cure = f"take the {method.attr} of {scores} along axis 1"
                m.fail(ShapeError(f"cannot compare {picks} with {labels}; {cure}"))
                return True
    return False


def _lacks_an_axis(m: Interpreter, name: str, *operands: Value) -> bool:
    """`[n] * [n, 4]` would fit only for data that happens to select four rows."""
    if len(operands) != 2 or not type(operands[0]) is type(operands[1]) is Static:
        return False
    short, long = sorted((operands[0].shape, operands[1].shape), key=len)
    if not 0 < len(short) < len(long) or long[: len(short)] != short or short[-1] == long[-1]:
        return False
    count = as_symbol(short[-1])
    if count is None or not count.name.startswith("count(") or long[-1] in (1, UNKNOWN):
        return False
    message = f"cannot {name} {operands[0]} with {operands[1]}: {count} is not {long[-1]}"
    m.fail(ShapeError(f"{message}; give {Static(short)} a last axis, with `.unsqueeze(-1)`"))
    return True


def holds_a_window(size: Value) -> bool:
    return any(getattr(name.key, "identity", None) == WINDOW for name in symbols_in(size))


def _without_windows(result: Static, parts: Value) -> Static:
    """The lengths of several `x[i : i + n]` have no known sum, since the last may be short."""
    if not any(map(holds_a_window, result.shape)):
        return result
    own = set(sizes_in(parts))
    sizes = (UNKNOWN if holds_a_window(n) and n not in own else n for n in result.shape)
    return replace(result, shape=tuple(sizes))


def _need_rows(m: Interpreter, given: dict[str, Value], layer: Instance | None) -> None:
    first, second = [*given.values()][:2]
    ids, sizes = (second, first) if layer else (first, getattr(second, "shape", ()))
    need_in_range(m, "embedding: id", ids, sizes[0] if sizes else None, layer)


def _need_no_mixing(m: Interpreter, name: str, given: dict[str, Value]) -> None:
    x, axis = given["x"], given.get("axis", (*given.get("sizes", ()), -1)[0])
    if not isinstance(x, Static) or x.shape.count(_BATCH) != 1:
        return
    if name == "cumsum" and x.dtype not in dtypes.FLOATS:
        return
    at = x.shape.index(_BATCH)
    places = [at] * (not any(isinstance(a, Run) for a in x.shape[:at]))
    places += [at - len(x.shape)] * (not any(isinstance(a, Run) for a in x.shape[at:]))
    if any(place in places for place in (axis if type(axis) is tuple else [axis])):
        m.fail(
            ShapeError(
                f"{_ALONG_AN_AXIS[name]} along axis {axis} of {x} mixes the samples of the batch "
                "B; use another axis, or another variable if they are meant to mix"
            )
        ).runs = True

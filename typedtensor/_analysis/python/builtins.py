"""Python's built-in functions."""

from __future__ import annotations

import ast
from functools import partial, reduce
from typing import TYPE_CHECKING

from ..._shapes.dims import UNKNOWN, Dim, Integer, symbol
from ..._shapes.indexing import Span
from ..library import tensors
from ..library.ops import apply, holds_a_window
from ..running import assigning, attributes, expressions, loops, unsettling
from ..running.machine import PathEnds
from ..running.names import look_up, member_of, module_of
from ..values.conditions import Truth, all_of, any_of, is_positive
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    ANYTHING,
    IS_OPEN,
    ITEMS,
    MISSING,
    SOME_BOOL,
    SOME_STR,
    Arguments,
    Bound,
    Choice,
    Class,
    DictValue,
    Function,
    Instance,
    ListValue,
    Mutable,
    Native,
    Opaque,
    Ratio,
    Repeat,
    Super,
    Value,
    foreign,
    identity_of,
    is_dim,
    is_float,
    is_layer,
    is_number,
    is_vague,
    size_of,
)
from ..values.sequences import (
    ANY_PAIRS,
    Items,
    backwards,
    counting,
    first_and_rest,
    item_at,
    length,
    mapped,
    sliced,
    without_runs,
    zipped,
)
from ..values.tensors import Static
from . import containers, dicts, methods, operators, truths
from .natives import Work, native

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def iterator(items: Items) -> ListValue:
    return ListValue(items, is_iterator=True)


def for_each_option(work: Work) -> Work:
    """It is called on each option of the arguments that are choices."""

    def each(m: Interpreter, given: Arguments) -> Value:
        values = [m.present(value) for value in given.positional]
        return m.each(values, lambda *options: work(m, Arguments(options, given.named)))

    return each


native("print", "breakpoint", takes_open=True)(lambda m, given: None)
native("repr", "format", "input")(lambda m, given: SOME_STR)
native("hash", "id")(lambda m, given: UNKNOWN)
native("ord")(lambda m, x: ord(c) if type(c := x.get(0)) is str and len(c) == 1 else UNKNOWN)
native("len")(for_each_option(lambda m, given: containers.count_of(m, given.get(0))))
native("bool")(lambda m, given: truths.as_value(truths.truth(m, given.get(0))))
native("isinstance")(lambda m, x: truths.as_value(truths.is_instance(m, x.get(0), x.get(1))))
native("tuple")(for_each_option(lambda m, given: m.items(given.get(0, default=()))))
native("list")(for_each_option(lambda m, given: ListValue(m.items(given.get(0, default=())))))
native("iter")(lambda m, given: iterator(m.items(given.get(0))))
native("reversed")(for_each_option(lambda m, given: iterator(backwards(m.items(given.get(0))))))
native("pow")(lambda m, given: operators.binary(m, ast.Pow, given.get(0), given.get(1)))


@native("exit", "quit", "sys.exit", "os._exit")
def leave(m: Interpreter, given: Arguments) -> Value:
    raise PathEnds


@native("str")
def text(m: Interpreter, given: Arguments) -> Value:
    return str(given.get(0)) if type(given.get(0)) in (int, str) else SOME_STR


@native("int")
@for_each_option
def integer(m: Interpreter, given: Arguments) -> Value:
    x = given.get(0, default=0)
    if isinstance(x, Static):
        if type(x) is Static:
            tensors.need_scalar(m, "`int()`", x)
        return UNKNOWN
    if isinstance(x, int) or (type(x) is float and abs(x) < 2**62):
        return int(x)
    if type(x) is str and x.isdecimal() and len(x) < 18 and len(given.positional) == 1:
        return int(x)
    if type(x) is Ratio:
        return x.top // x.bottom
    if is_dim(x) or (isinstance(x, Opaque) and x.kind == "bool"):
        return identity_of(x)
    return operators.derived(m, "int", x)


@native("float")
@for_each_option
def real(m: Interpreter, given: Arguments) -> Value:
    x = given.get(0, default=0.0)
    if type(x) is Static:
        tensors.need_scalar(m, "`float()`", x)
    if x in ("inf", "-inf") or isinstance(x, int | float):
        return float(x)
    if type(x) is str and x.replace(".", "", 1).isdecimal():
        return float(x)
    if is_float(x):
        return x
    return (
        Ratio("float", x, x, 1) if is_dim(x) else Opaque("float", operators.derived(m, "float", x))
    )


@native("round")
@for_each_option
def rounded(m: Interpreter, given: Arguments) -> Value:
    x = given.get(0)
    if len(given.positional) + len(given.named) > 1:
        return x if is_dim(x) else Opaque("float") if is_float(x) else ANYTHING
    if is_dim(x) or (type(x) is float and abs(x) < 2**62):
        return x if is_dim(x) else round(x)
    return x.top if type(x) is Ratio and x.bottom == 1 else operators.derived(m, "round", x)


@native("abs")
@for_each_option
def magnitude(m: Interpreter, given: Arguments) -> Value:
    x = given.get(0)
    if type(x) is Static:
        return apply(m, "abs", x)
    if isinstance(x, int | float):
        return abs(x)
    return (
        operators.derived(m, "abs", x)
        if is_dim(x)
        else Opaque("float")
        if is_float(x)
        else ANYTHING
    )


@native("divmod")
def quotient_and_rest(m: Interpreter, given: Arguments) -> Value:
    return tuple(
        operators.binary(m, op, given.get(0), given.get(1)) for op in (ast.FloorDiv, ast.Mod)
    )


def _extreme(name: str, m: Interpreter, given: Arguments) -> Value:
    values = given.positional if len(given.positional) > 1 else m.items(given.get(0))
    if set(given.named) == {"key"} and is_fixed(values) and values:
        options = {**given.named, "reverse": name == "max"}
        return item_at(methods.in_order(m, values, options), 0)
    if given.named or not is_fixed(values) or not values or any(type(x) is Choice for x in values):
        return ANYTHING if "default" in given.named else any_one(values)
    if all(isinstance(x, int | float) for x in values):
        return min(values) if name == "min" else max(values)
    if not all(is_dim(x) or is_vague(x) for x in values):
        is_real = all(map(is_number, values))
        return Opaque("float", operators.derived(m, name, *values)) if is_real else any_one(values)
    sizes = tuple(dict.fromkeys(map(size_of, values)))
    if len(sizes) == 2 and isinstance(
        is_more := m.facts.decide(is_positive(sizes[0] - sizes[1])), bool
    ):
        return values[0] if is_more == (name == "max") else values[-1]
    if len(sizes) == 1 or UNKNOWN in sizes:
        return any_one(values)
    size = symbol(f"{name}({', '.join(map(str, sizes))})", Integer(name, sizes))  # type: ignore[arg-type]
    return size if all(map(is_dim, values)) else Opaque("anything", size)


for _name in "min", "max":
    native(_name)(for_each_option(partial(_extreme, _name)))


def folded(m: Interpreter, op: type, start: Value, source: Value) -> Value:
    items = m.items(source)
    if op is ast.Add and is_dim(start) and all(is_dim(any_one([x])) for x in items):
        return start + _total(items)
    state = Mutable({"total": start})

    def step(item: Value) -> None:
        m.write(state, "total", operators.binary(m, op, state.cells["total"], item))

    loops.run_over(m, items, step)
    return state.cells["total"]


def _total(sizes: Items) -> Dim:
    total: Dim = 0
    for size in without_runs(sizes):
        total += _total(size.items) * size.count if type(size) is Repeat else size_of(size)
    return UNKNOWN if holds_a_window(total) else total


@native("sum")
def total(m: Interpreter, given: Arguments) -> Value:
    return folded(m, ast.Add, given.get(1, "start", 0), given.get(0))


def _quantified(is_all: bool, m: Interpreter, given: Arguments) -> Value:
    items = m.items(given.get(0))
    if not is_fixed(items):
        return SOME_BOOL
    found = [truths.truth(m, item) for item in items]
    return truths.as_value(all_of(found) if is_all else any_of(found))


native("all")(partial(_quantified, True))
native("any")(partial(_quantified, False))


@native("range", "tqdm.trange", "tqdm.auto.trange")
@for_each_option
def numbers(m: Interpreter, given: Arguments) -> Value:
    sizes = [size_of(given.get(at)) for at in range(len(given.positional))]
    start, stop, step = (0, *sizes, 1) if len(sizes) == 1 else (*sizes, 1, 1, 1)[:3]
    if step == 0:
        return ANYTHING
    if isinstance(step, int) and step < 0:
        return counting(start, (start - stop - step - 1) // -step, step)
    return counting(start, (stop - start + step - 1) // step, step)


@native("zip")
@for_each_option
def together(m: Interpreter, given: Arguments) -> Value:
    if not is_fixed(given.positional):
        return _transposed(m, given.positional)
    sources = [x for x in given.positional if getattr(x, "is_iterator", False)]
    if len(set(sources)) == len(sources):
        return iterator(zipped([m.items(x) for x in given.positional]))
    if set(given.positional) != {sources[0]}:
        return ANYTHING
    items, count = m.items(sources[0]), len(sources)  # They take turns at one iterator.
    return iterator(zipped([sliced(items, Span(at, None, count)) for at in range(count)]))


def _transposed(m: Interpreter, rows: Items) -> Value:
    """`zip(*rows)`, for any number of rows."""
    row = m.items(any_one(rows))
    if not is_fixed(row):
        return ANYTHING
    return iterator(tuple((Repeat((item,), length(rows)),) for item in row))


@native("enumerate")
@for_each_option
def numbered(m: Interpreter, given: Arguments) -> Value:
    at = size_of(given.get(1, "start", 0))
    pairs: list[Value] = []
    for item in without_runs(m.items(given.get(0))):
        pairs += mapped((item,), lambda x: (UNKNOWN, x)) if type(item) is Repeat else [(at, item)]
        at += length((item,))
    return iterator(tuple(pairs))


native("sorted")(lambda m, x: ListValue(methods.in_order(m, x.get(0), x.named)))


@native("map")
def each_result(m: Interpreter, given: Arguments) -> Value:
    result = iterator(())

    def step(item: Value) -> None:
        containers.extend(m, result, (m.call(given.get(0), Arguments(m.items(item))),))

    loops.run_over(m, zipped([m.items(x) for x in given.positional[1:]]), step)
    return result


@native("filter")
def some(m: Interpreter, given: Arguments) -> Value:
    result, test = iterator(()), given.get(0)

    def step(item: Value) -> None:
        verdict = item if test is None else m.call(test, Arguments((item,)))
        kept = partial(containers.extend, m, result, (m.present(item),))
        m.fork(truths.truth(m, verdict), kept, lambda: None)

    loops.run_over(m, m.items(given.get(1)), step, lambda target, _: target is result)
    return result


@native("next")
def following(m: Interpreter, given: Arguments) -> Value:
    source = given.get(0)
    if type(source) is Instance and member_of(m, source.cls.mro, "__next__")[0]:
        return m.call(m.bound_attribute(source, "__next__"), Arguments())
    if type(source) is not ListValue:
        return ANYTHING
    items, default = m.contents(source), given.get(1, default=MISSING)
    first, rest = first_and_rest(items)
    m.write(source, ITEMS, rest)
    if default is MISSING or (items and is_fixed(items[:1])):
        return first
    return any_one([first, default]) if items else default


@native("dict", "collections.OrderedDict", takes_open=True)
def mapping(m: Interpreter, given: Arguments) -> Value:
    result = DictValue(())
    methods.update(result, m, given)
    return result


@native("slice")
def span(m: Interpreter, given: Arguments) -> Value:
    bounds = (None, *given.positional) if len(given.positional) == 1 else given.positional[:3]
    return m.each(bounds, expressions.span_of)


@native("type")
def class_of(m: Interpreter, given: Arguments) -> Value:
    x = given.get(0)
    if type(x) is tuple or (type(x) is ListValue and not x.is_iterator):
        return foreign("builtins.tuple" if type(x) is tuple else "builtins.list")
    if type(x) in (int, float, bool, str):
        return foreign(f"builtins.{type(x).__name__}")
    return x.cls if type(x) is Instance and x.is_exact else ANYTHING


@native("super")
def base(m: Interpreter, given: Arguments) -> Value:
    if type(given.get(0)) is Class:
        return Super(given.get(0), given.get(1))
    owner = m.frame.function and m.frame.function.owner
    return Super(owner, m.frame.receiver) if owner else ANYTHING


@native("callable")
def is_callable(m: Interpreter, given: Arguments) -> Value:
    x = given.get(0)
    if isinstance(x, Function | Bound | Class | Native) or is_layer(x):
        return True
    return False if isinstance(x, Static | str | int | float | tuple | None) else SOME_BOOL


def _has(m: Interpreter, holder: Value, name: Value) -> Truth:
    if type(holder) is not Instance or type(name) is not str:
        return None
    own = m.resolved(m.read(holder, name, MISSING))
    if member_of(m, holder.cls.mro, name)[0] is not None or own is not MISSING:
        is_inherited = member_of(m, holder.cls.mro, name)[0] is not None
        return is_inherited or truths.of_each(m, own, lambda x: x is not MISSING)
    is_whole = holder.is_exact and IS_OPEN not in holder.cells and not m.program.is_at_any_time
    bases = m.program.library_name("typedtensor.nn", "Module").mro
    is_own = all(not cls.is_library or cls in bases for cls in holder.cls.mro)
    has_fallback = member_of(m, holder.cls.mro, "__getattr__")[0] is not None
    return False if is_whole and is_own and not has_fallback else None


@native("hasattr")
def has_attribute(m: Interpreter, given: Arguments) -> Value:
    return truths.as_value(_has(m, given.get(0), given.get(1)))


@native("getattr")
@for_each_option
def get_attribute(m: Interpreter, given: Arguments) -> Value:
    holder, name = given.get(0), given.get(1)
    has = _has(m, holder, name) if len(given.positional) > 2 else True
    if has is None or type(name) is not str:
        return ANYTHING
    return m.fork(has, lambda: attributes.attribute(m, holder, name), lambda: given.get(2))


def set_attribute(m: Interpreter, given: Arguments, is_plain: bool = False) -> None:
    holder, name, value = given.get(0), given.get(1), given.get(2)
    if type(name) is str:
        assigning.set_attribute(m, holder, name, value, is_plain=is_plain)
    elif type(holder) is Instance and is_layer(value):
        m.write(holder, IS_OPEN, True)
        is_new = holder is m.frame.receiver  # Otherwise it takes the place of one of its layers.
        for key in [] if is_new else [x for x, old in holder.cells.items() if is_layer(old)]:
            m.write(holder, key, ANYTHING)
    elif type(holder) is Instance:
        unsettling.open_up(m, holder)


native("setattr")(set_attribute)
native("builtins.object.__setattr__")(partial(set_attribute, is_plain=True))


@native("delattr")
def delete_attribute(m: Interpreter, given: Arguments) -> None:
    if type(holder := given.get(0)) is Instance and type(name := given.get(1)) is str:
        m.write(holder, name, MISSING)


@native("vars")
def namespace(m: Interpreter, given: Arguments) -> Value:
    if type(holder := given.get(0)) is Class and not holder.is_library:
        return DictValue(tuple(holder.scope.cells.items()))
    return methods.namespace_of(m, holder) if type(holder) is Instance else ANYTHING


@native("globals")
def module_names(m: Interpreter, given: Arguments) -> Value:
    """Its classes and functions, as a table of layers looks them up by name."""
    module = module_of(m.frame.scope)
    known = [(name, x) for name, x in module.cells.items() if isinstance(x, Class | Function)]
    table = DictValue((*ANY_PAIRS, *known))
    table.cells[dicts.MODULE] = module
    return table


@native("eval")
def named(m: Interpreter, given: Arguments) -> Value:
    """Only a name is followed, such as "nn.Conv2d"."""
    text = given.get(0)
    parts = text.split(".") if type(text) is str and len(given.positional) == 1 else [""]
    if not all(part.isidentifier() for part in parts):
        return ANYTHING
    return reduce(partial(attributes.attribute, m), parts[1:], look_up(m, parts[0]))

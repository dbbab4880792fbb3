"""The standard library's functions that make sizes, types, records and sequences."""

from __future__ import annotations

import ast
import itertools
import math
from functools import partial
from typing import TYPE_CHECKING, Final

from ..._shapes.dims import Symbol, Variable, symbol
from ..._shapes.indexing import Span
from ..hints.examples import example
from ..hints.matching import Matcher
from ..hints.reading import ALIAS, ARITHMETIC, Reader
from ..running import attributes, classes, loops
from ..running.names import module_of
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    ANYTHING,
    MISSING,
    Applied,
    Arguments,
    Class,
    DictValue,
    Field,
    Instance,
    ListValue,
    Mutable,
    NamedSize,
    Native,
    Opaque,
    Ratio,
    Repeat,
    TypeVariable,
    Value,
    empty_class,
    foreign,
    is_dim,
    is_layer,
    is_number,
    is_vague,
    size_of,
)
from ..values.sequences import ANY_ITEMS, LONGEST, are_sizes, repeated, sliced, zipped
from ..values.trees import copied, tensors_in, with_tensors
from . import arrays, operators
from .builtins import folded, for_each_option, iterator
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_REAL: Final = ["sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh"]


def _real(name: str, m: Interpreter, given: Arguments) -> Value:
    values = given.positional
    if all(isinstance(x, int | float) for x in values):
        try:
            return float(getattr(math, name)(*values))
        except (ArithmeticError, TypeError, ValueError):
            return ANYTHING
    return Opaque("float", operators.derived(m, name, *values))


def _real_or_array(name: str, m: Interpreter, given: Arguments) -> Value:
    if all(map(is_number, given.positional)):
        return _real(name, m, given)
    return arrays.elementwise(m, given)


def _whole(name: str, m: Interpreter, given: Arguments) -> Value:
    x = given.get(0)
    if isinstance(x, int | float) and 0 <= x < 2**62 and (name != "isqrt" or type(x) is int):
        return getattr(math, name)(x)
    if type(x) is Ratio and name != "isqrt":
        return (x.top + (x.bottom - 1) * (name == "ceil")) // x.bottom
    return x if is_dim(x) and name != "isqrt" else operators.derived(m, name, x)


for _name in _REAL:
    native(f"math.{_name}")(for_each_option(partial(_real, _name)))
    native(f"numpy.{_name}")(for_each_option(partial(_real_or_array, _name)))
for _name in "floor", "ceil", "isqrt":
    native(f"math.{_name}")(for_each_option(partial(_whole, _name)))
native("math.pow")(for_each_option(partial(_real, "pow")))
native("time.time", "time.perf_counter", "random.random", "random.uniform")(
    lambda m, _: Opaque("float")
)


@native("math.gcd")
def common_divisor(m: Interpreter, given: Arguments) -> Value:
    values = given.positional
    return (
        math.gcd(*values)
        if all(type(x) is int for x in values)
        else operators.derived(m, "gcd", *values)
    )


@native("math.prod", "numpy.prod")
def product(m: Interpreter, given: Arguments) -> Value:
    source = given.get(0)
    if len(given.positional) + len(given.named) > 1 or not isinstance(source, tuple | ListValue):
        return ANYTHING
    return folded(m, ast.Mult, 1, source)


for _name, _op in ("add", ast.Add), ("mul", ast.Mult):
    native(f"operator.{_name}")(lambda m, x, op=_op: operators.binary(m, op, x.get(0), x.get(1)))  # type: ignore[misc]


# Types


def _variable(is_variadic: bool, m: Interpreter, given: Arguments) -> Value:
    if type(name := given.get(0)) is not str:
        return ANYTHING
    key = Variable(module_of(m.frame.scope).source.module)
    named = given.named
    return TypeVariable(
        Symbol(name, key), named.get("bound"), named.get("default", MISSING), is_variadic
    )


native("typing.TypeVar")(partial(_variable, False))
native("typing.TypeVarTuple")(partial(_variable, True))


@native("typing.NewType")
def named_size(m: Interpreter, given: Arguments) -> Value:
    name, base = given.get(0), given.get(1)
    if type(name) is str and (base == foreign("builtins.int") or type(base) is NamedSize):
        return NamedSize(symbol(name, m.frame.scope.source.module))
    return ANYTHING


@native("typing.TypeAliasType")
def alias(m: Interpreter, given: Arguments) -> Value:
    if m.frame.scope.source.is_library and given.get(0) in ARITHMETIC:
        return foreign(f"typedtensor.{given.get(0)}")
    return Applied(ALIAS, (given.named.get("type_params", ()), given.get(1, "value")))


@native("typing.cast")
def cast(m: Interpreter, given: Arguments) -> Value:
    """A tensor's type is believed. Anything else stays what it is known to be."""
    scope, value = m.frame.scope, given.get(1)
    hint = Reader(m, scope).read(given.get(0))
    m.records.declared.update(getattr(m.frame.node, "args", ()))
    if hint.kind == "any" and given.get(0) == foreign("typing.Any"):
        return ANYTHING
    if hint.kind == "tensor" or is_vague(value) or (hint.kind == "size" and is_dim(value)):
        return example(m, hint, scope.variables or Matcher(), "the cast")
    return value


def _first(m: Interpreter, given: Arguments) -> Value:
    return given.get(0, "iterable", ANYTHING)


native("typing.final", "typing.override", "typing.runtime_checkable", "abc.abstractmethod")(_first)
native("reveal_type", "typing.reveal_type", "functools.cache", "functools.total_ordering")(_first)
native("tqdm.tqdm", "tqdm.auto.tqdm", "rich.progress.track", "enum.unique")(_first)
native("functools.wraps")(lambda m, given: Native(_first))


@native("functools.lru_cache")
def cached(m: Interpreter, given: Arguments) -> Value:
    return Native(_first) if isinstance(given.get(0), int | None) else given.get(0)


# Records


@native("dataclasses.dataclass")
def dataclass(m: Interpreter, given: Arguments) -> Value:
    if not given.positional:
        return Native(dataclass)
    if type(cls := given.get(0)) is Class:
        cls.is_dataclass = True
    return cls


@native("dataclasses.field", "pydantic.Field")
def field(m: Interpreter, given: Arguments) -> Value:
    named = given.named
    default = given.get(0, "default", MISSING)
    return Field(
        MISSING if default is ... else default,
        named.get("default_factory", MISSING),
        named.get("init") is not False,
        named.get("kw_only") is True,
    )


def _fields(m: Interpreter, record: Instance) -> dict[str, Value]:
    fields = classes.fields_of(m, record.cls)
    return {
        p.name: attributes.bound_attribute(m, record, p.name) for p, _, x in fields if x.is_given
    }


@native("dataclasses.replace")
def replaced(m: Interpreter, given: Arguments) -> Value:
    if type(record := given.get(0)) is not Instance or not record.cls.is_dataclass:
        return ANYTHING
    return m.call(record.cls, Arguments((), _fields(m, record) | given.named))


@native("dataclasses.fields")
def described(m: Interpreter, given: Arguments) -> Value:
    cls = getattr(given.get(0), "cls", given.get(0))
    if type(cls) is not Class or not cls.is_dataclass:
        return ANYTHING
    names = (p.name for p, _, _ in classes.fields_of(m, cls))
    return tuple(namespace(m, Arguments((), {"name": name})) for name in names)


@native("dataclasses.asdict")
def as_dict(m: Interpreter, given: Arguments) -> Value:
    if type(record := given.get(0)) is not Instance:
        return ANYTHING
    pairs = _fields(m, record).items()
    return DictValue(tuple((name, ANYTHING if isinstance(x, Mutable) else x) for name, x in pairs))


_NAMESPACE: Final = empty_class("SimpleNamespace")


@native("types.SimpleNamespace", "argparse.Namespace")
def namespace(m: Interpreter, given: Arguments) -> Value:
    record = Instance(_NAMESPACE)
    record.cells.update(given.named.items())
    return record


def _copy(is_deep: bool, m: Interpreter, given: Arguments) -> Value:
    copies: dict[Mutable, Mutable] = {}
    result = copied(given.get(0, default=ANYTHING), copies, is_deep)
    m.layers_made += bool(copies)
    for original in copies:
        for key in original.cells:
            m.read(original, key, MISSING)
    if any(x.role for x in tensors_in(result, "").values()) and not is_layer(result):
        return with_tensors(result, "", lambda _, x: x.with_role(None))  # A copy has no history.
    return result


native("copy.copy")(partial(_copy, False))
native("copy.deepcopy")(partial(_copy, True))


# Functions and sequences


@native("functools.partial", takes_open=True)
def with_arguments(m: Interpreter, first: Arguments) -> Value:
    def call(m: Interpreter, later: Arguments) -> Value:
        positional = first.positional[1:] + later.positional
        named, is_open = first.named | later.named, first.is_open or later.is_open
        return m.call(first.get(0), Arguments(positional, named, is_open))

    return Native(call)


@native("functools.reduce")
def reduced(m: Interpreter, given: Arguments) -> Value:
    state = Mutable({"total": given.get(2, default=MISSING)})

    def step(item: Value) -> None:
        if (total := state.cells["total"]) is not MISSING:
            item = m.call(given.get(0), Arguments((total, item)))
        m.write(state, "total", item)

    if state.cells["total"] is MISSING:
        items = m.items(given.get(1))
        state.cells["total"] = any_one(sliced(items, Span(stop=1)))
        loops.run_over(m, sliced(items, Span(1)), step)
    else:
        loops.run_through(m, given.get(1), step)
    return state.cells["total"]


@native("itertools.pairwise")
def pairs(m: Interpreter, given: Arguments) -> Value:
    items = m.items(given.get(0))
    return iterator(zipped([sliced(items, Span(stop=-1)), sliced(items, Span(1))]))


@native("itertools.accumulate")
def running_totals(m: Interpreter, given: Arguments) -> Value:
    source = given.get(0)
    items = m.items(source) if isinstance(source, tuple | ListValue) else ANY_ITEMS
    if not are_sizes(items) or given.positional[1:] or set(given.named) - {"initial"}:
        return ANYTHING
    first = given.named.get("initial")
    first = None if first is None else size_of(first)
    return iterator(tuple(itertools.accumulate(items, initial=first)))


@native("itertools.chain")
def chained(m: Interpreter, given: Arguments) -> Value:
    if not is_fixed(given.positional):
        return ANYTHING
    return iterator(tuple(item for part in given.positional for item in m.items(part)))


native("itertools.chain.from_iterable")(lambda m, x: chained(m, Arguments(m.items(x.get(0)))))
native("itertools.repeat")(lambda m, x: iterator(repeated((x.get(0),), size_of(x.get(1, "times")))))


@native("itertools.cycle", "itertools.islice")
def some_of(m: Interpreter, given: Arguments) -> Value:
    return iterator((Repeat((any_one(m.items(given.get(0))),)),))


@native("itertools.product")
def combinations(m: Interpreter, given: Arguments) -> Value:
    if given.named or not is_fixed(given.positional):
        return ANYTHING
    lists = [m.items(part) for part in given.positional]
    if all(map(is_fixed, lists)) and math.prod(map(len, lists)) <= LONGEST:
        return iterator(tuple(itertools.product(*lists)))
    return iterator((Repeat((tuple(map(any_one, lists)),)),))

"""The standard library's functions that make sizes, types, records and sequences."""

from __future__ import annotations

import ast
import json
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import TYPE_CHECKING, Final

from ..._shapes.dims import Symbol, Variable, symbol
from ..._shapes.indexing import Span
from ..hints.examples import example
from ..hints.matching import Matcher
from ..hints.reading import ALIAS, ARITHMETIC, Reader
from ..running import attributes, classes, loops
from ..running.names import module_of
from ..values.joining import any_one, changeable_in, is_fixed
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
    TypeVariable,
    Value,
    empty_class,
    foreign,
    is_dim,
    is_layer,
    is_number,
    is_vague,
)
from ..values.sequences import sliced
from ..values.trees import copied, tensors_in, with_tensors
from . import arrays, containers, operators
from .builtins import folded, for_each_option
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


def _of_integers(name: str, m: Interpreter, given: Arguments) -> Value:
    values = given.positional
    if all(type(x) is int and 0 <= x < (2**12 if name == "comb" else 2**62) for x in values):
        with suppress(TypeError):
            return getattr(math, name)(*values)
    return operators.derived(m, name, *values)


for _name in "gcd", "lcm", "comb":
    native(f"math.{_name}")(partial(_of_integers, _name))


def _rounded(name: str, m: Interpreter, given: Arguments) -> Value:
    """NumPy's rounding gives a float."""
    if len(given.positional) > 1 or given.named or not is_number(given.get(0)):
        return arrays.elementwise(m, Arguments(given.positional[:1]))
    whole = m.call(foreign("builtins.round" if name == "round" else f"math.{name}"), given)
    return m.call(foreign("builtins.float"), Arguments((whole,)))


for _name in "floor", "ceil", "round":
    native(f"numpy.{_name}")(partial(_rounded, _name))


def _operated(op: type, m: Interpreter, given: Arguments) -> Value:
    return operators.binary(m, op, given.get(0), given.get(1))


def _attribute_at(m: Interpreter, holder: Value, path: Value) -> Value:
    names = path.split(".") if type(path) is str else ()
    return reduce(partial(attributes.attribute, m), names, holder) if names else ANYTHING


def _getter(get: Callable[..., Value], m: Interpreter, keys: Arguments) -> Value:
    def parts(m: Interpreter, given: Arguments) -> Value:
        found = tuple(get(m, given.get(0), key) for key in keys.positional)
        return found[0] if len(found) == 1 else found

    return Native(parts) if is_fixed(keys.positional) else ANYTHING


@native("math.prod", "numpy.prod")
def product(m: Interpreter, given: Arguments) -> Value:
    source = given.get(0)
    if len(given.positional) + len(given.named) > 1 or not isinstance(source, tuple | ListValue):
        return ANYTHING
    return folded(m, ast.Mult, 1, source)


for _op, _operator in operators.BINARY.items():
    for _name in _operator.method, f"{_operator.method}_":
        native(f"operator.{_name}")(partial(_operated, _op))
native("operator.attrgetter")(partial(_getter, _attribute_at))
native("operator.itemgetter")(partial(_getter, containers.item))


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
native("enum.auto")(lambda m, given: classes.AUTO)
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
    def plain(x: Value) -> Value:
        if type(x) is Instance and x.cls.is_dataclass and not x.cls.is_named_tuple:
            return as_dict(m, Arguments((x,)))
        is_flat = isinstance(x, ListValue) and not changeable_in(m.contents(x))
        return ListValue(m.contents(x)) if is_flat else ANYTHING if isinstance(x, Mutable) else x

    if type(record := given.get(0)) is not Instance:
        return ANYTHING
    return DictValue(tuple((name, plain(x)) for name, x in _fields(m, record).items()))


@native("dataclasses.astuple")
def as_tuple(m: Interpreter, given: Arguments) -> Value:
    pairs = as_dict(m, given)
    values = [x for _, x in m.contents(pairs)] if type(pairs) is DictValue else None
    return ANYTHING if values is None or DictValue in map(type, values) else tuple(values)


@native("json.loads")
def parsed(m: Interpreter, given: Arguments) -> Value:
    def followed(x: Value) -> Value:
        if type(x) is dict:
            return DictValue(tuple((key, followed(item)) for key, item in x.items()))
        return ListValue(tuple(map(followed, x))) if type(x) is list else x

    text = given.get(0)
    with suppress(ValueError):
        if type(text) is str and len(text) < 4096 and not given.named:
            return followed(json.loads(text))
    return ANYTHING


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

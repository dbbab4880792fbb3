"""Whether a value fits an annotation, and what the annotation adds to what is known of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..._shapes.dims import UNKNOWN
from ..library.kinds import refuses
from ..library.obligations import holds
from ..running.records import MISTAKES
from ..values.joining import any_one, is_fixed, same
from ..values.objects import (
    ITEMS,
    Arguments,
    Choice,
    Class,
    DictValue,
    DTypeValue,
    Function,
    Instance,
    ListValue,
    Opaque,
    Repeat,
    Value,
    is_dim,
    is_float,
    is_layer,
    is_vague,
    options,
    size_of,
)
from ..values.sequences import mapped
from ..values.tensors import ANY_AXES, Static, refined
from .examples import example
from .generics import arguments_of
from .matching import Matcher
from .reading import Hint, annotation

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def accepts(value: Value, hint: Hint) -> bool:
    """Whether it is surely the kind of thing that the annotation names, whatever its sizes."""
    if isinstance(value, Choice | Repeat):
        parts = options(value) if isinstance(value, Choice) else value.items
        has_tensor = any(type(part) is Static for part in parts)  # A sum may start as a number.
        return all(accepts(x, hint) or (has_tensor and (is_float(x) or x == 0)) for x in parts)
    match hint.kind:
        case "any":
            return True
        case "tensor":
            return type(value) is Static
        case "size":
            return is_dim(value)
        case "float":
            return is_float(value) or is_dim(value)
        case "bool" | "str":
            return getattr(value, "kind", type(value).__name__) == hint.kind
        case "literal":
            return same(value, hint.detail)
        case "union":
            return any(accepts(value, part) for part in hint.parts)
        case "callable":
            return is_layer(value)
        case "instance":
            is_layer_hint = hint.detail.is_library and hint.detail.name == "Layer"
            is_instance = isinstance(value, Instance) and hint.detail in value.cls.mro
            return is_instance or (is_layer_hint and is_layer(value))
        case "tuple" if hint.detail is None:
            is_as_long = is_fixed(value) and len(value) == len(hint.parts)
            return is_as_long and all(map(accepts, value, hint.parts))
        case "dict":
            pairs = value.cells[ITEMS] if isinstance(value, DictValue) else None
            return pairs is not None and accepts(
                pairs, Hint("tuple", ..., (Hint("tuple", None, hint.parts),))
            )
        case "tuple" | "list":
            is_tuple = type(value) is tuple and hint.detail not in ("list", "List")
            is_list = isinstance(value, ListValue) and hint.kind == "list"
            items = value if is_tuple else value.cells[ITEMS] if is_list else None
            lists = options(items)
            return items is not None and all(accepts(x, hint.parts[0]) for xs in lists for x in xs)
    return False


def need(m: Interpreter, value: Value, hint: Hint, variables: Matcher, where: str) -> bool:
    """Report it if the value does not fit. This binds the variables that have no value yet."""
    if hint.kind == "any":
        return True
    count, given, value = len(m.records.faults), value, m.resolved(value)
    if isinstance(value, Choice):
        m.each([value], lambda option: need(m, option, hint, variables.copy(), where))
        if len(m.records.faults) == count:
            with m.quietly():
                present = [option for option in options(value) if option is not None]
                need(m, any_one(present), hint, variables, where)
    else:
        _match(m, value, hint, variables, where)
    if not m.depth and _is_sure(value, hint):
        m.frame.accepted += [given, value]
    return len(m.records.faults) == count


def _is_sure(value: Value, hint: Hint) -> bool:
    """Whether no checker of types need object. One of sizes has judged the rest."""
    if hint.kind == "size" and hint.detail is not UNKNOWN and is_vague(value):
        return True
    return _is_spelt_out(hint) and accepts(value, hint)


def _is_spelt_out(hint: Hint) -> bool:
    is_whole = hint.kind in ("instance", "callable") or all(map(_is_spelt_out, hint.parts))
    return hint.kind != "any" and is_whole


def need_result(m: Interpreter, value: Value, hint: Hint, variables: Matcher, where: str) -> bool:
    """The same for a value that comes after the variables are bound, and is told in their sizes."""
    return need(m, value, filled_in(hint, variables), Matcher(binds=False), where)


def filled_in(hint: Hint, variables: Matcher) -> Hint:
    if hint.kind == "tensor":
        return Hint("tensor", variables.applied(hint.detail))
    if hint.kind == "size":
        return Hint("size", variables.evaluated(hint.detail))
    if hint.kind == "marker" and variables.is_free(hint.detail):
        return Hint("marker", variables.value(hint.detail))
    return replace(hint, parts=tuple(filled_in(part, variables) for part in hint.parts))


def _match(m: Interpreter, value: Value, hint: Hint, variables: Matcher, where: str) -> None:
    match hint.kind:
        case "tensor" if type(value) is Static:
            _check(m, variables, Matcher.tensor, hint.detail, value, where)
        case "tensor":
            refuses(m, value, where)
            variables.forget_tape(hint.detail.tape, where)
        case "size" if is_dim(value) or is_vague(value):
            _check(m, variables, Matcher.size, hint.detail, size_of(value), where)
        case "dtype" if isinstance(value, DTypeValue | Class):
            given = value.name if isinstance(value, Class) else value.marker
            _check(
                m, variables, Matcher.tensor, Static(dtype=hint.detail), Static(dtype=given), where
            )
        case "variable":
            variables.bound.setdefault(hint.detail, (value, where))
            _match(m, value, hint.parts[0], variables, where)
        case "callable" if not variables.binds and isinstance(value, Function | Instance):
            _match_function(m, value, hint, variables, where)
        case "union":
            _match_union(m, value, hint, variables, where)
        case "tuple" | "list" | "dict":
            _match_items(m, value, hint, variables, where)
        case "instance" if accepts(value, hint) and hint.detail in value.cls.mro:
            _match_instance(m, value, hint, variables, where)
        case "instance" if accepts(value, hint):
            _match_layer(m, value, hint, variables, where)


def _check(
    m: Interpreter,
    variables: Matcher,
    method: Callable[[Matcher, Value, Value, str], None],
    needed: Value,
    given: Value,
    where: str,
) -> None:
    is_first = True

    def attempt(known: Callable[[Value], Value]) -> None:
        """Later attempts are under further assumptions, which must bind nothing."""
        nonlocal is_first
        own = variables
        if not is_first:
            own = variables.copy()
            own.bound = {name: (known(x), place) for name, (x, place) in own.bound.items()}
        is_first = False
        method(own, needed if own.binds else known(needed), known(given), where)

    holds(m, attempt)


def _match_union(m: Interpreter, value: Value, hint: Hint, variables: Matcher, where: str) -> None:
    """The first member that is of the value's kind and fits it."""
    if any(part.kind == "any" for part in hint.parts):
        return
    members = [part for part in hint.parts if accepts(value, part)]
    others = [part for part in hint.parts if part.kind != "literal"]
    if not members and (
        len(others) == 1
        or type(value) is Static
        or others[:1] != [x for x in others if x.kind == "tensor"][:1]
    ):
        members = others[:1]
    for member in members if len(members) > 1 else ():
        with m.quietly():
            if need(m, value, member, variables.copy(), where):
                members = [member]
                break
    for member in members[:1]:
        _match(m, value, member, variables, where)


def _within(what: str, where: str) -> str:
    owner, _, place = where.rpartition(": ")
    return f"{owner}{owner and ': '}{what} of {place}"


def _match_items(m: Interpreter, value: Value, hint: Hint, variables: Matcher, where: str) -> None:
    if not isinstance(value, DictValue if hint.kind == "dict" else (tuple, ListValue)):
        return
    items = value if isinstance(value, tuple) else m.contents(value)
    if hint.kind == "tuple" and hint.detail is None:
        if any(part.kind == "run" for part in hint.parts):
            return
        if is_fixed(items) and len(items) == len(hint.parts):
            for index, (item, part) in enumerate(zip(items, hint.parts, strict=True)):
                need(m, item, part, variables, _within(f"item {index}", where))
        return
    for index, item in enumerate(items):
        part, item = hint.parts[-1], any_one([item]) if isinstance(item, Repeat) else item
        place = f"item {index}"
        if hint.kind == "dict" and type(item) is tuple:
            key, item = item
            place = f"item {key!r}" if isinstance(key, str | int) else "an item"
            if isinstance(cls := hint.detail, Class):
                part = annotation(m, cls.scope.declared.get(key), cls.scope)
        if not need(m, item, part, variables, _within(place, where)):
            return


def _match_instance(
    m: Interpreter, value: Instance, hint: Hint, variables: Matcher, where: str
) -> None:
    cls: Class = hint.detail
    if any(variable.is_variadic for variable in cls.parameters):
        return
    pairs = list(zip(hint.parts, arguments_of(m, value, cls), strict=False))
    if sizes := [(part.detail, size_of(given)) for part, given in pairs if part.kind == "size"]:
        needed, given = zip(*sizes, strict=True)
        _check(m, variables, lambda x, *rest: x.sizes(cls.name, *rest), needed, given, where)
    for variable, (part, marker) in zip(cls.parameters, pairs, strict=False):
        if part.kind == "tuple" and part.detail is None and type(marker) is tuple:  # a shape
            axes = (x.detail if x.kind in ("size", "run") else UNKNOWN for x in part.parts)
            _check(m, variables, Matcher.tensor, Static(tuple(axes)), Static(marker), where)
        if part.kind == "marker" and not isinstance(marker, Choice | Opaque):
            field = "tape" if getattr(variable.bound, "name", "") == "Tape" else "dtype"
            ours, theirs = (Static(**{field: x}) for x in (part.detail, marker))
            _check(m, variables, Matcher.tensor, ours, theirs, where)


def _match_function(
    m: Interpreter, value: Value, hint: Hint, variables: Matcher, where: str
) -> None:
    """It is tried on what the annotation says that it takes."""
    *taken, given = hint.parts
    result = None
    with m.on_trial(), m.quietly():
        found = m.call(value, Arguments(tuple(example(m, x, variables, "x") for x in taken)))
        result = None if m.records.faults else found
    if result is not None:
        need(m, result, given, variables, _within("the result", where))


def _match_layer(m: Interpreter, layer: Value, hint: Hint, variables: Matcher, where: str) -> None:
    """Where a `Layer[I, O]` is declared, the module is tried on a last axis of that size."""
    inputs, outputs = (part.detail if part.kind == "size" else UNKNOWN for part in hint.parts[:2])
    x, result = Static((ANY_AXES, variables.evaluated(inputs))), None
    with m.on_trial(), m.quietly():
        found = m.call(layer, Arguments((x,)))
        faults = m.records.faults
        result = None if faults else found
    name = f"as a Layer[{inputs}, {outputs}]"
    if result is None and x.shape[-1] is not UNKNOWN and faults and not faults[0].is_of_annotation:
        m.fail(type(faults[0].error)(f"{name}, {faults[0].error}"))
    elif type(result) is Static:
        needed = Static((ANY_AXES, outputs))
        _check(m, variables, Matcher.tensor, needed, result, f"{name}, the result")


def settle(m: Interpreter, variables: Matcher, title: str) -> bool:
    """Check the arithmetic that was waiting for its variables."""
    try:
        variables.settle()
    except MISTAKES as error:
        m.fail(type(error)(f"{title}: {error}")).is_of_annotation = True
        return False
    return True


def refine(m: Interpreter, value: Value, hint: Hint, variables: Matcher, name: str) -> Value:
    """The value, with what is not known of it taken from the annotation."""
    if hint.kind in ("any", "variable", "self"):
        return value
    if isinstance(value, Choice):
        yes, no = (
            x if x is None else refine(m, x, hint, variables, name) for x in (value.yes, value.no)
        )
        return Choice(value.condition, yes, no)
    if is_vague(value) and (hint.kind != "size" or value.size is UNKNOWN):
        return value if hint.kind == "callable" else example(m, hint, variables, name)
    match hint.kind:
        case "tensor":
            declared = variables.applied(hint.detail)
            return refined(value, declared) if type(value) is Static else declared
        case "size" if value is UNKNOWN or is_vague(value):
            return example(m, hint, variables, name) if value is UNKNOWN else value.size
        case "union" if value is not None:
            members = [part for part in hint.parts if part.kind != "literal"]
            return refine(m, value, members[0], variables, name) if len(members) == 1 else value
        case "tuple" if hint.detail is None and is_fixed(value) and len(value) == len(hint.parts):
            if all(part.kind != "run" for part in hint.parts):
                pairs = zip(value, hint.parts, strict=True)
                return tuple(refine(m, item, part, variables, name) for item, part in pairs)
        case "list" if isinstance(value, ListValue) and hint.parts[0].kind in ("tensor", "size"):
            if type(items := value.cells[ITEMS]) is tuple:
                m.summarising += 1
                better = mapped(
                    items, partial(refine, m, hint=hint.parts[0], variables=variables, name=name)
                )
                m.summarising -= 1
                if better != items:
                    m.write(value, ITEMS, better)
    return value

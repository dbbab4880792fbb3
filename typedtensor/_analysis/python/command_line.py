"""A script's options. Each may be anything, and so is a symbol; a second run gives them their
defaults, since the script must work with those too."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final

from ..running.machine import MOST_STEPS
from ..running.parameters import parameters_of
from ..syntax import may_give_a_value
from ..values.objects import (
    ANYTHING,
    Arguments,
    Class,
    DictValue,
    Instance,
    Native,
    Opaque,
    Value,
    empty_class,
    foreign,
)
from . import dicts
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_PARSER: Final = empty_class("ArgumentParser")
_NAMESPACE: Final = empty_class("Namespace")
_OF_FLAGS: Final = {"store_true": False, "store_false": True}


def _takes_defaults(m: Interpreter) -> bool:
    m.program.has_options = True
    if m.program.is_at_any_time:
        return False
    main = m.frames[1].function if m.depth else None
    is_main = main is not None and not parameters_of(main) and not may_give_a_value(main.node)
    if is_main and m.frames[1].scope.source is m.records.source and not m.program.takes_defaults:
        m.steps += MOST_STEPS  # It is checked by itself with these same symbols, so stop here.
    return m.program.takes_defaults


@native("argparse.ArgumentParser")
def parser(m: Interpreter, given: Arguments) -> Value:
    if not _takes_defaults(m) or "parents" in given.named:
        return ANYTHING
    made, defaults = Instance(_PARSER), DictValue(())
    made.cells.update(
        add_argument=Native(partial(_add, defaults)),
        add_argument_group=Native(lambda m, _: made),
        add_mutually_exclusive_group=Native(lambda m, _: made),
        add_subparsers=Native(partial(_forget, defaults)),
        set_defaults=Native(partial(_set, defaults)),
        parse_args=Native(partial(_parse, defaults)),
        parse_known_args=Native(lambda m, given: (_parse(defaults, m, given), ANYTHING)),
    )
    return made


def _forget(defaults: DictValue, m: Interpreter, given: Arguments) -> Value:
    dicts.update(m, defaults, ANYTHING)
    return ANYTHING


def _add(defaults: DictValue, m: Interpreter, given: Arguments) -> Value:
    names, named = given.positional, given.named
    if given.is_open or not names or not all(type(x) is str for x in names):
        return _forget(defaults, m, given)
    first = next((x for x in names if x.startswith("--")), names[0])
    name = named.get("dest", first.lstrip("-").replace("-", "_"))
    value = named.get("default", _OF_FLAGS.get(str(named.get("action"))))
    is_converted = type(value) is str and named.get("type") not in (None, foreign("builtins.str"))
    is_asked = not first.startswith("-") or named.get("required", False) is not False
    is_known = value is not None and not is_converted and not is_asked
    if dicts.look_up(m, defaults, name, None) is None:  # The first of several for one name counts.
        dicts.store(m, defaults, name, value if is_known else Opaque("anything", m.fresh(name)))
    return ANYTHING


def _set(defaults: DictValue, m: Interpreter, given: Arguments) -> Value:
    dicts.update(m, defaults, tuple(given.named.items()))
    return _forget(defaults, m, given) if given.is_open else None


def _parse(defaults: DictValue, m: Interpreter, given: Arguments) -> Value:
    words, pairs = given.get(0, "args"), m.contents(defaults)
    if (words is not None and m.items(words)) or given.get(1, "namespace") is not None:
        return ANYTHING
    if not dicts.has_known_keys(pairs):
        return ANYTHING
    options = Instance(_NAMESPACE)
    options.cells.update(pairs)
    return options


@native("tyro.cli")
def from_dataclass(m: Interpreter, given: Arguments) -> Value:
    cls = given.get(0)
    is_plain = type(cls) is Class and cls.is_dataclass and not given.named
    return m.call(cls, Arguments()) if is_plain and _takes_defaults(m) else ANYTHING

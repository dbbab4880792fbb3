"""Trying a model that the file never calls: on its default sizes, and on inputs of each rank.

The model is wrong if no input gets through it. So what cannot be told of an input, or of a size
without a default, can only hide a mistake.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..hints.examples import example
from ..hints.matching import Matcher
from ..library.inputs import made_up
from ..library.tensors import tensor_class
from ..syntax import nodes_under
from ..values.objects import SIZES, Arguments, Class, DictValue, Function, Instance, Value
from ..values.tensors import ANY_AXES, ANY_TENSOR, Static
from . import classes, functions, unsettling
from .machine import Frame, Settings
from .names import member_of
from .parameters import Parameter, parameters_of
from .records import Fault, Records

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_RANKS: Final = (3, 4, 2, 5, 1, 6, 0)
_MOST_INPUTS: Final = 3
_MOST_REFUSALS: Final = 40
_TAKE_SEQUENCES: Final = ("zip", "enumerate", "reversed", "list", "tuple", "map", "iter", "sum")


def try_defaults(m: Interpreter) -> None:
    """A model that the file never makes with numbers must fit with its default sizes."""
    for defined in reversed(m.records.definitions):
        is_model = isinstance(defined, Class) and "Module" in defined.ancestors
        if (is_model and defined not in m.program.made) or _is_a_factory(m, defined):
            faults, m.records.layers = m.records.faults, {}
            count, outer = len(faults), m.settings
            with (
                m.on_trial(),
                m.in_place_of(Frame(m.frame.scope, defined.node)),
                m.from_the_start(),
            ):
                _make_and_try(m, defined)
            m.settings = outer
            faults[count:] = [
                replace(fault, is_certain=False, is_by_default=True)
                for fault in faults[count:]
                if fault.input or (fault.clashes and _is_about_real_sizes(fault))
            ]


def _make_and_try(m: Interpreter, maker: Class | Function) -> None:
    first, is_new = len(m.program.integers), maker not in m.program.built
    given = _defaults(m, maker) if isinstance(maker, Class) else Arguments()
    if given is not None and (is_new or len(m.program.integers) == first):
        m.call(maker, given)
        m.settings = Settings(integers=m.program.integers.since(first))
        try_unused(m, invents=is_new)


def _is_a_factory(m: Interpreter, function: Class | Function) -> bool:
    """Whether it needs no argument and returns a model of a class that has had no numbers yet."""
    if not isinstance(function, Function) or not isinstance(function.node, ast.FunctionDef):
        return False
    if any(p.default is None and p.kind not in ("*", "**") for p in parameters_of(function)):
        return False
    values = [getattr(x, "value", None) for x in function.node.body]
    names = (getattr(x.func, "id", None) for x in values if isinstance(x, ast.Call))
    made = [cls for name in names if isinstance(cls := m.frame.scope.cells.get(name), Class)]
    is_new = any("Module" in cls.ancestors and cls not in m.program.made for cls in made)
    return is_new and isinstance(function.node.body[-1], ast.Return) and len(values) < 6


def _is_about_real_sizes(fault: Fault) -> bool:
    """A size below 1 stands in for one, and one that is a symbol may never take a branch."""
    are_numbers = all(type(size) is int for size in fault.clashes[0])
    return not _is_void(fault.clashes[0]) and (are_numbers or fault.is_certain)


def _defaults(m: Interpreter, cls: Class) -> Arguments | None:
    """Each argument that has a default is left out. A config has its own, and the rest are free."""
    owner, method = member_of(m, cls.mro, "__init__")
    if owner is None or owner.is_library or not isinstance(method, Function):
        return None
    named = {}
    for p in parameters_of(method)[1:]:
        if p.default is None and p.kind not in ("*", "**"):
            hint = functions.hint_of(m, method, p.annotation)
            config = hint.detail if p.annotation else _config_for(m, method, p.name)
            is_config = isinstance(config, Class) and config.is_dataclass
            with m.quietly():
                if is_config:
                    named[p.name] = _config(m, config, p.name)
                elif config is None or p.annotation:
                    named[p.name] = example(m, hint, Matcher(), p.name)
                else:
                    named[p.name] = config
    return Arguments((), named)


def _config(m: Interpreter, cls: Class, name: str) -> Value:
    """A size whose default is `None` or below zero only waits for its number."""
    named = {}
    for p, hint, field in classes.fields_of(m, cls):
        is_unset = field.default is None or (type(field.default) is int and field.default < 0)
        if field.is_given and (p.default is None or (hint.kind == "size" and is_unset)):
            named[p.name] = example(m, hint, Matcher(), f"{name}.{p.name}")
    return m.call(cls, Arguments((), named))


def _config_for(m: Interpreter, method: Function, name: str) -> Value:
    """The one dataclass or dict in sight that has all that is read of an unannotated argument."""
    uses = [x for x in nodes_under(method.node) if isinstance(x, ast.Attribute | ast.Subscript)]
    uses = [x for x in uses if getattr(x.value, "id", None) == name]
    keys = {x.attr if isinstance(x, ast.Attribute) else getattr(x.slice, "value", 0) for x in uses}
    forms = set(map(type, uses))

    def fits(value: Value) -> bool:
        if isinstance(value, Class) and value.is_dataclass and forms == {ast.Attribute}:
            return all(any(key in base.attributes for base in value.mro) for key in keys)
        is_a_table = isinstance(value, DictValue) and forms == {ast.Subscript}
        return is_a_table and keys <= {x for x in m.items(value) if type(x) is str}

    found = set(filter(fits, m.frame.scope.cells.values()))
    return found.pop() if len(found) == 1 else None


def try_unused(m: Interpreter, invents: bool = True) -> None:
    """A model that is made and never called must still be able to take an input."""
    for layer, place in list(m.records.layers.items()):
        forward = member_of(m, layer.cls.mro, "forward")[1]
        if not isinstance(forward, Function) or forward.scope.source.is_library:
            continue
        if place.source is not m.frame.scope.source:
            continue
        with m.in_place_of(Frame(m.frame.scope, place.node)):
            count = len(m.records.faults)
            _with_and_without_options(m, forward, partial(_try_forward, m, layer, invents))
            for method in layer.cls.methods if invents and len(m.records.faults) == count else ():
                if method is not forward and method.role == "plain" and method.name[0] != "_":
                    _with_and_without_options(m, method, partial(_takes_some_input, m, layer))


def _try_forward(m: Interpreter, layer: Instance, invents: bool, forward: Function) -> None:
    count = len(m.records.faults)
    if not invents or not _takes_some_input(m, layer, forward):
        found, m.records.faults[count:] = m.records.faults[count:], []
        _call(m, layer, forward, {})  # What holds for any input is told first.
        m.records.faults += found


def _with_and_without_options(
    m: Interpreter, method: Function, attempt: Callable[[Function], object]
) -> None:
    """The model's sizes may call for an input that is optional, as a condition often is."""
    count = len(m.records.faults)
    attempt(method)
    options = {name: ANY_TENSOR for name, x in method.defaults.items() if x is None}
    if options and len(m.records.faults) > count:
        with m.quietly():
            attempt(replace(method, defaults=method.defaults | options))
            is_wrong = bool(m.records.faults)
        if not is_wrong:
            del m.records.faults[count:]


def _call(m: Interpreter, layer: Instance, method: Function, named: dict[str, Static]) -> None:
    with m.on_trial(), m.from_the_start():
        if named:
            unsettling.unsettle_all(m, [("self", layer)])
        entry = m.any_call(method, layer, "", rigid=False)
        given = {p.name: entry.bound[p.name] for p in parameters_of(method) if p.default is None}
        bound = entry.bound | method.defaults | given | named
        functions.run_body(m, entry._replace(bound=bound), 1)


class _Refused(Exception):
    pass


class _SureFaults(list[Fault]):
    """Those in a branch are left out, since an input that is not known may never take it."""

    def __init__(self, m: Interpreter, stops: bool) -> None:
        super().__init__()
        self._machine, self._stops = m, stops
        self.first: Fault | None = None

    def append(self, fault: Fault) -> None:
        super().append(fault)
        is_sure = not (self._machine.path or fault.is_caught or any(map(_is_void, fault.clashes)))
        if is_sure and isinstance(fault.error, ShapeError | IndexError):
            if self._stops:
                raise _Refused
            self.first = self.first or fault


def _is_void(clash: tuple[Value, Value]) -> bool:
    return any(type(size) is int and size < 1 for size in clash)


def _takes_some_input(m: Interpreter, layer: Instance, method: Function) -> bool:
    """Whether one is found. If there is surely none, the one that gets furthest is reported."""
    if not (names := _open_inputs(m, method)):
        return False
    refused: list[tuple[tuple[int, ...], dict[str, Static]]] = []

    def fit(given: dict[str, Static]) -> bool:
        """The inputs after these are left unknown at first, and then get each rank in turn."""
        if len(refused) >= _MOST_REFUSALS:
            return False
        records = Records(None, _SureFaults(m, stops=True))
        try:
            with m.recording(records):
                if given:
                    _call(m, layer, method, given)
        except _Refused:
            progress = len(given), m.steps, len(records.settled) + len(records.asked)
            refused.append(((*progress, *(-len(x.shape) for x in given.values())), given))
            return False
        rest = names[len(given) :]
        return not rest or any(fit(given | {rest[0]: made_up(rest[0], n)}) for n in _RANKS)

    if (is_found := fit({})) or len(refused) >= _MOST_REFUSALS:
        return is_found
    given, faults = max(refused, key=lambda pair: pair[0])[1], _SureFaults(m, stops=False)
    with m.recording(records := Records(method.scope.source, faults)):
        _call(m, layer, method, given)
    if faults.first is None or not all(_is_surely_a_tensor(m, x, records) for x in given.values()):
        return False
    ranks = (f"`{name}` of rank {len(x.shape)}" for name, x in given.items())
    faults.first.input = f"{method.title}; with {' and '.join(ranks)} it"
    m.records.faults.append(faults.first)
    return False


def _open_inputs(m: Interpreter, method: Function) -> list[str]:
    """The first parameters, as far as each may be a tensor of any rank."""

    def is_open(p: Parameter) -> bool:
        hint = functions.hint_of(m, method, p.annotation)
        is_any = hint.detail.shape == (ANY_AXES,) if hint.kind == "tensor" else not p.annotation
        return is_any and p.default is None and p.kind == "either"

    return [p.name for p in takewhile(is_open, parameters_of(method)[1 : 1 + _MOST_INPUTS])]


def _is_surely_a_tensor(m: Interpreter, x: Static, records: Records) -> bool:
    """A list of tensors may also be indexed or unpacked, and a pair may be a layer's state."""

    def is_input(node: ast.AST) -> bool:
        return any(value is x for value in records.ran.get(node, ()))

    assert records.source is not None
    nodes = nodes_under(records.source.tree)
    if read := [y.attr for y in nodes if isinstance(y, ast.Attribute) and is_input(y.value)]:
        return all(any(name in cls.attributes for cls in tensor_class(m).mro) for name in read)
    if any(isinstance(y, ast.BinOp) and (is_input(y.left) or is_input(y.right)) for y in nodes):
        return True
    calls = (y for y in nodes if isinstance(y, ast.Call) and y.args and is_input(y.args[0]))
    if any(_takes_a_tensor(callee) for y in calls for callee in records.ran.get(y.func, ())):
        return True
    has_left = any(place.source is not records.source for place in records.faults[0].places)
    return not has_left and not any(is_input(z) for y in nodes for z in _sequences_of(y, records))


def _takes_a_tensor(callee: Value) -> bool:
    return isinstance(callee, Instance) and callee.cls.is_library and SIZES in callee.cells


def _is_the_users(callee: Value) -> bool:
    return isinstance(callee, Instance) and not callee.cls.is_library


def _sequences_of(node: ast.AST, records: Records) -> list[ast.expr]:
    match node:
        case ast.For(iter=whole) | ast.comprehension(iter=whole) | ast.Starred(value=whole):
            return [whole]
        case ast.Subscript(value=whole, slice=key) if not isinstance(key, ast.Tuple):
            return [whole]
        case ast.Assign(targets=[ast.Tuple() | ast.List()], value=whole):
            return [whole]
        case ast.Call(func=ast.Name(id=name)) if name in _TAKE_SEQUENCES:
            return node.args
        case ast.Call(func=callee) if not any(map(_is_the_users, records.ran.get(callee, [None]))):
            return [*node.args[1:], *(keyword.value for keyword in node.keywords)]
    return []

"""Layers made of other layers, which are run one by one."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..._shapes import modules as rules
from ..._shapes.dims import UNKNOWN, Dim
from ..._shapes.indexing import Span
from ..._shapes.spec import RULES
from ..._shapes.windows import of_each_rank
from ..hints.generics import arguments_of
from ..running import loops
from ..running.records import Fault
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    IS_OPEN,
    ITEMS,
    SIZES,
    SOME_STR,
    Arguments,
    Class,
    DictValue,
    Function,
    Instance,
    ListValue,
    Mutable,
    Value,
    is_layer,
    is_number,
    size_of,
)
from ..values.sequences import (
    ANY_ITEMS,
    LONGEST,
    Items,
    are_sizes,
    item_at,
    length,
    repeated,
    sliced,
)
from ..values.tensors import ANY_AXES, ANY_TENSOR, NO_TAPE, Axes, Static
from .calls import LibraryCall, by_rule, handles
from .obligations import obliging
from .operands import frozen
from .probing import Unfollowed, probe

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_WITH_LAYERS_OF_THEIR_OWN: Final = ("Transformer", "Multihead", "Repeated")


def sizes_of(m: Interpreter, layer: Instance, name: str) -> Value:
    """What its rule takes first. `name` is that of the class that has the rule."""
    if (sizes := m.read(layer, SIZES, None)) is not None:
        return sizes
    cls = next(cls for cls in layer.cls.mro if cls.is_library and cls.name == name)
    return tuple(map(size_of, arguments_of(m, layer, cls)))


@handles(*of_each_rank("Conv{}d.__init__"), *of_each_rank("ConvTranspose{}d.__init__"))
def convolution(m: Interpreter, call: LibraryCall) -> Value:
    """Its type has the kernel's extent and no groups, so the weight's shape is kept here."""
    layer, given = call.receiver, call.given
    name = next(x.name for x in layer.cls.mro if x.is_library and f"{x.name}.__init__" in RULES)
    count, rank = len(m.records.faults), int(name[-2])
    by_rule(m, f"{name}.__init__", call)
    sizes = frozen(m, (call[0], call[1], given.get("groups", 1), call[2]))
    *channels, groups, kernel = sizes
    kernel = kernel if type(kernel) is tuple else (kernel,) * rank
    if len(m.records.faults) == count and len(kernel) == rank and are_sizes((*sizes[:3], *kernel)):
        whole, split = channels if "Transpose" in name else channels[::-1]
        m.write(layer, "weight", Static((whole, split // (groups or 1), *kernel), NO_TAPE))
        m.write(layer, "kernel_size", kernel)
        for key in "stride", "dilation":
            steps = frozen(m, given.get(key, 1))
            if are_sizes(steps := steps if type(steps) is tuple else (steps,) * rank):
                m.write(layer, key, steps)
    return None


@handles("Module.named_modules", "Module.modules")
def modules(m: Interpreter, call: LibraryCall) -> Value:
    found: dict[Instance, str] = {}
    if not _find_modules(m, call.receiver, "", found):
        return m.call_declared(call.function, Arguments((call.receiver,)))
    is_named = call.function.name == "named_modules"
    return ListValue(tuple((name, layer) if is_named else layer for layer, name in found.items()))


def _find_modules(m: Interpreter, value: Value, path: str, found: dict[Instance, str]) -> bool:
    """Whether all the layers that it holds are known. A closure or an unknown may hold more."""
    parts: list[tuple[Value, Value]] = []
    if is_layer(value) and value not in found:
        found[value], cells = path, value.cells
        if not value.is_exact or IS_OPEN in cells or len(found) > LONGEST:
            return False
        if value.cls.is_library and value.cls.name.startswith(_WITH_LAYERS_OF_THEIR_OWN):
            return False
        parts = [(key, m.read(value, key, None)) for key in cells if type(key) is str]
        parts += enumerate(m.contents(value))
    elif isinstance(value, tuple | ListValue | DictValue) and path.count(".") < 16:
        items = value if isinstance(value, tuple) else m.contents(value)
        if not is_fixed(items):
            return False
        parts = list(items if type(value) is DictValue else enumerate(items))
    else:
        is_a_record = type(value) is Instance and not m.holds_ours(tuple(value.cells.values()))
        is_plain = value is None or is_number(value) or isinstance(value, str | Static | Class)
        is_an_op = type(value) is Function and value.scope.source.is_library
        return is_plain or is_a_record or is_an_op or is_layer(value)
    names = ((f"{path}.{key}".lstrip(".") if type(key) in (str, int) else None) for key, _ in parts)
    return all(
        name is not None and _find_modules(m, x, name, found)
        for name, (_, x) in zip(names, parts, strict=True)
    )


def _layers(m: Interpreter, owner: Instance) -> Items:
    return m.contents(owner) if ITEMS in owner.cells else ANY_ITEMS


def _hold(m: Interpreter, owner: Instance, layers: Items) -> None:
    m.write(owner, ITEMS, layers)
    for layer in layers:
        if isinstance(layer, Instance) and owner in m.records.layers:
            m.records.layers.pop(layer, None)


@handles("Module.summary")
def summary(m: Interpreter, call: LibraryCall) -> Value:
    named = {key[2:]: value for key, value in call.given.items() if key.startswith("**")}
    is_open = named.pop("", None) is not None
    m.call(call.receiver, Arguments(call.given.get("*", ()), named, is_open))
    return SOME_STR


@handles("SplitInto.__init__", "AddInto.__init__")
def hold(m: Interpreter, call: LibraryCall) -> None:
    _hold(m, call.receiver, call.given.get("*", ()))


@handles("Residual.__init__")
def hold_one(m: Interpreter, call: LibraryCall) -> None:
    m.write(call.receiver, "layer", call[0])


@handles("Repeated.__init__")
def hold_repeated(m: Interpreter, call: LibraryCall) -> None:
    _hold(m, call.receiver, repeated((m.call(call[0], Arguments()),), size_of(call[1])))


@handles("Sequential.__init__")
def hold_chain(m: Interpreter, call: LibraryCall) -> None:
    """As at run time, a chain of the library's layers that no input could pass is refused."""
    owner = call.receiver
    _hold(m, owner, call.given.get("*", ()))
    if not owner.cls.is_library:
        return
    layers = [x.cls.name for x in m.contents(owner) if type(x) is Instance]
    ranks = (4, 2) if any(name.endswith("2d") for name in layers) else (2, 4)
    shapes: list[Axes] = [(UNKNOWN,) * rank for rank in ranks]
    found: list[Fault] = []
    for shape in *shapes, (ANY_AXES,):
        with m.on_trial(), m.quietly():
            found = m.records.faults
            _chain(m, owner, Static(shape), is_trial=True)
        if not found:
            return
    fault = m.fail(type(found[0].error)(rules.for_any_input(str(found[0].error))), found[0].clashes)
    fault.layer, fault.operands = found[0].layer, found[0].operands
    m.write(owner, ITEMS, ANY_ITEMS)


def _in_place(m: Interpreter, owner: Instance, index: Dim, layer: Value, x: Value) -> Value:
    """What the layer gives. An error of its own says which layer it is."""
    count = len(m.records.faults)
    result = m.call(layer, Arguments((x,)))
    name = layer.cls.name if isinstance(layer, Instance) else getattr(layer, "name", "layer")
    for fault in m.records.faults[count:]:
        if len(fault.places) == m.depth + 1:
            message = str(fault.error).removeprefix(f"{name}.forward: ").removeprefix(f"{name}: ")
            if message.startswith("argument ") and " needs " in message:
                message = f"{name} needs {message.partition(' needs ')[2]}"
            placed = rules.in_layer(owner.cls.name, index, name, message)  # type: ignore[arg-type]
            fault.error = type(fault.error)(placed)
    return result


def _is_the_librarys(m: Interpreter, layer: Value) -> bool:
    if not is_layer(layer) or not layer.cls.is_library:
        return False
    inner = (*m.contents(layer), *filter(None, [layer.cells.get("layer")]))
    return all(_is_the_librarys(m, x) for x in inner)


def _chain(m: Interpreter, owner: Instance, x: Value, is_trial: bool = False) -> Value:
    """On trial, only the library's own layers are run, and the others give any tensor."""
    state = Mutable({"x": x, "index": 0})

    def step(layer: Value) -> None:
        x, index = state.cells["x"], state.cells["index"]
        if is_trial and not _is_the_librarys(m, layer):
            m.write(state, "x", ANY_TENSOR)
        else:
            m.write(state, "x", _in_place(m, owner, index, layer, x))
        m.write(state, "index", index + 1)

    m.each([m.read(owner, ITEMS, ANY_ITEMS)], lambda layers: loops.run_over(m, layers, step))
    return state.cells["x"]


@handles("Chain.forward")
def chain(m: Interpreter, call: LibraryCall) -> Value:
    return _chain(m, call.receiver, call[0])


def _joined(m: Interpreter, rule: partial[Value], *values: Value) -> Value:
    def attempt(known: Value) -> Value:
        try:
            return probe(rule, known(values))
        except Unfollowed:
            return ANY_TENSOR

    result = obliging(m, attempt, values, None)
    return ANY_TENSOR if isinstance(result, Fault | None) else result


def _as_tensor(value: Value) -> Static:
    return value if type(value) is Static else ANY_TENSOR


@handles("Residual.forward")
def residual(m: Interpreter, call: LibraryCall) -> Value:
    def add(*values: Value) -> Value:
        pair = tuple(map(_as_tensor, values))
        if all(side.shape[:1] == (ANY_AXES,) for side in pair):  # Their ranks are the same.
            count = max(len(side.shape) for side in pair)
            tails = [(UNKNOWN,) * (count + 1 - len(side.shape)) + side.shape[1:] for side in pair]
            _joined(m, partial(rules.residual), *map(Static, tails))
        return _joined(m, partial(rules.residual), *pair)

    layer = call.receiver.cells.get("layer", ANYTHING)
    return m.each([call[0], m.call(layer, Arguments((call[0],)))], add)


@handles("SplitInto.forward")
def split_into(m: Interpreter, call: LibraryCall) -> Value:
    owner = call.receiver
    if not is_fixed(layers := _layers(m, owner)):
        return ANYTHING
    return tuple(_in_place(m, owner, index, layer, call[0]) for index, layer in enumerate(layers))


@handles("AddInto.forward")
def add_into(m: Interpreter, call: LibraryCall) -> Value:
    owner, inputs = call.receiver, m.items(call[0])
    if not is_fixed(layers := _layers(m, owner)) or not is_fixed(inputs) or not layers:
        return ANY_TENSOR
    if len(inputs) != len(layers):
        m.fail(ShapeError(f"AddInto needs a tuple of {len(layers)} inputs but gets {len(inputs)}"))
        return ANY_TENSOR
    pairs = enumerate(zip(layers, inputs, strict=True))
    results = tuple(_as_tensor(_in_place(m, owner, at, layer, x)) for at, (layer, x) in pairs)
    return _joined(m, partial(rules.add_into), results)


@handles("Numbered.__len__")
def count(m: Interpreter, call: LibraryCall) -> Value:
    return length(_layers(m, call.receiver))


@handles("Numbered.__iter__", "Repeated.__iter__", "Sequential.layers")
def layers_of(m: Interpreter, call: LibraryCall) -> Value:
    return _layers(m, call.receiver)


@handles("Numbered.__getitem__", "Sequential.__getitem__", "Repeated.__getitem__")
def member(m: Interpreter, call: LibraryCall) -> Value:
    layers, key = _layers(m, call.receiver), call[0]
    if not isinstance(key, Span):
        return item_at(layers, key)
    part = Instance(m.program.library_name("typedtensor.nn", "Sequential"))
    part.cells[ITEMS] = sliced(layers, key)
    return part


@handles("Numbered.__setitem__")
def replace_member(m: Interpreter, call: LibraryCall) -> None:
    m.store_item(call.receiver, call[0], call[1])

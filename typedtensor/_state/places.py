"""What a module was built with.

A list or a dict does not tell its module when an item is replaced, and a plain tensor does not say
whether it is part of the model or an activation that `forward` put aside. So a module notes the
place of each such tensor while it is built.
"""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterable
from types import FrameType
from typing import Final, NamedTuple, TypeVar

from .._errors import TapeError
from .._graph.node import Node
from .._shapes.spec import Spec
from .._tensor.autodiff.history import Leaf
from .._tensor.cell import CONSTANT, HISTORY
from .._tensor.core import Core
from .._tensor.staging.recording import RECORDER
from .tags import TAGS, Tag, is_variable, tag_of
from .walk import Branch, Found, Route, contents

Parameter = TypeVar("Parameter", bound=Core)

_RUNNING: Final = ("forward", "hooked_call")


class Place(NamedTuple):
    shape: tuple[object, ...]
    is_parameter: bool = False
    tag: Tag | None = None
    """Of a variable. A plain tensor has none."""
    checksum: int | None = None
    """Of a plain tensor that the code alone decides, such as a mask: it is not worth saving."""


def is_building() -> bool:
    """Whether an assignment that is made now builds a model, rather than being part of its run."""
    return not _is_in_forward() and RECORDER.get() is None


def _is_in_forward() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name not in _RUNNING:
        frame = frame.f_back
    return frame is not None


def note(module: Branch, tensors: Iterable[Found]) -> None:
    """Note where `module` has these. A variable that is an attribute itself needs no note."""
    places = dict(module._places)
    for name, item, route, *_ in tensors:
        if not isinstance(item, Core) or route is Route.SHARED or _is_lazy(item):
            continue
        shape, known = item._spec.shape, places.get(name)
        if is_variable(item):
            if vars(module).get(name) is not item:
                places[name] = Place(shape, item._cell.is_parameter, tag_of(item))
        elif known is None or known.shape != shape:
            is_fixed = item._cell.role == CONSTANT and not item._cell.was_overwritten
            places[name] = Place(shape, checksum=_checksum(item) if is_fixed else None)
    if places:
        vars(module)["_places"] = places


def finish_building(module: Branch) -> None:
    """Note all that a constructor has left, and refuse what would silently never be trained."""
    inside = contents(module, deep=False)
    note(module, inside)
    for found in inside:
        if (source := _source(found)) is None:
            continue
        is_own = found.item._cell.role == HISTORY and any(
            isinstance(x.item, Core) and x.item._cell is source.cell() for x in contents(module)
        )
        if is_own or source.cell() is None:
            raise _not_trained(f"{type(module).__name__}.{found.name}")


def need_trained(everything: list[Found]) -> None:
    """Refuse a model that was built with a tensor computed from a parameter that it lacks."""
    cells = {found.item._cell for found in everything if isinstance(found.item, Core)}
    for found in everything:
        source = _source(found)
        if source is not None and found.item._cell.role == HISTORY and source.cell() not in cells:
            raise _not_trained(found.name)


def note_if_transient(parameter: Parameter) -> Parameter:
    """Mark a new parameter if `forward` is making it."""
    if (leaf := parameter._cell.own_leaf) is not None:
        leaf.made_in_forward = _is_in_forward()
    return parameter


def need_kept(leaves: Iterable[Leaf]) -> None:
    """Refuse a gradient of a parameter that `forward` made and dropped."""
    for leaf in leaves:
        if leaf.made_in_forward and leaf.cell() is None:
            raise TapeError(
                f"`forward` made {leaf} and did not keep it, so each call draws a new one and it "
                "is never trained; make the layer in `__init__`, or `freeze()` it if you mean that"
            )


def _source(found: Found) -> Leaf | None:
    """The parameter that a plain tensor in a noted place was computed from."""
    item = found.item
    if not isinstance(item, Core) or item._cell.origin is None or item._owns_tape:
        return None
    source = item._cell.origin.source
    return source if source.is_parameter and not is_variable(item) and place_of(found) else None


def _not_trained(name: str) -> TapeError:
    return TapeError(
        f"`{name}` was computed from a parameter but is not one, so training would never change "
        "it; write `nn.parameter(x * 0.5)` and not `nn.parameter(x) * 0.5`, compute it in "
        "`forward`, or `.detach()` it to keep it fixed"
    )


def place_of(found: Found) -> Place | None:
    """The note of where a tensor lies, unless that was for one of another shape."""
    place = None if found.owner is None else found.owner._places.get(found.local)
    return place if place is not None and place.shape == found.item._spec.shape else None


def succeeds_a_variable(found: Found) -> bool:
    """Make a plain tensor a buffer if it has replaced one. It may not replace a parameter."""
    place = place_of(found)
    if place is None or place.tag is None:
        return False
    if place.is_parameter:
        raise replaced_parameter(found.name)
    TAGS[found.item._cell] = place.tag
    return True


def replaced_parameter(name: str) -> TapeError:
    return TapeError(
        f"`{name}` is a parameter, and a plain tensor in its place would not be trained; "
        "overwrite it with `.assign(value)`, or wrap the value in `nn.parameter`"
    )


class Plain(NamedTuple):
    """A plain tensor that is part of a model."""

    tensor: Core
    checksum: int | None

    @property
    def spec(self) -> Spec:
        return self.tensor._spec

    @property
    def is_drawn(self) -> bool:
        """Whether building the model again might give it other elements."""
        return self.checksum is None

    def needs_saving(self) -> bool:
        return self.is_drawn or self.checksum != _checksum(self.tensor)


def plain_tensors(everything: Iterable[Found]) -> dict[str, Plain]:
    """Those that the model was built with, or that have since taken the place of one."""
    plain = {}
    for found in everything:
        item = found.item
        if not isinstance(item, Core) or is_variable(item) or _is_lazy(item):
            continue
        if (place := place_of(found)) is not None:
            plain[found.name] = Plain(item, place.checksum)
        elif found.route is Route.CLASS and item._cell.role != CONSTANT:
            plain[found.name] = Plain(item, None)
    return plain


def _is_lazy(tensor: Core) -> bool:
    return isinstance(tensor._cell.value, Node)


def _checksum(tensor: Core) -> int:
    value = tensor._cell.concrete("saving")
    return zlib.crc32(value.device.to_host(value.array).tobytes())

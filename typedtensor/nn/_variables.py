"""Making variables: parameters and buffers."""

from __future__ import annotations

from typing import Any

from .._state.places import note_if_transient
from .._state.tags import TAGS, Tag
from .._tensor.tensor import AnyTensor
from .._tensor.variables import make_constant, make_parameter
from ._spellings import ARGUMENTS


@ARGUMENTS.explained
def parameter(tensor: AnyTensor) -> Any:
    """A new trainable variable that starts with `tensor`'s elements."""
    return note_if_transient(make_parameter(tensor))


def buffer(tensor: AnyTensor, *, persistent: bool = True, keep_dtype: bool = False) -> Any:
    """A new variable that is not trained.

    It moves with its module. It is saved if `persistent`, and cast unless `keep_dtype`.
    """
    return tagged(tensor, Tag(saved=persistent, keeps_dtype=keep_dtype))


def tagged(tensor: AnyTensor, tag: Tag) -> Any:
    """A new buffer."""
    variable = make_constant(tensor)
    TAGS[variable._cell] = tag
    return variable

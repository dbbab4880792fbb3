"""From what a rule answers to the type of a call's result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from mypy.types import TupleType, Type, TypeVarType, get_proper_type

from ..._shapes import tape
from ..values.static import NO_TAPE, Static
from ..values.types import Codec, unknown
from ..values.value import ANYTHING, Value
from .call import Call
from .probing import MISTAKES, Unfollowed
from .rules import ask, bind, fallback


class Mistake(Exception):
    """A rule's error, and the type to go on with."""

    def __init__(self, error: Exception, result: Type) -> None:
        self.error, self.result = error, result


def answer_type(codec: Codec, answer: Value) -> Type:
    if isinstance(answer, Static):
        return codec.tensor_type(answer)
    if not isinstance(answer, tuple):
        return unknown()
    if ... in answer:
        return codec.instance("builtins.tuple", answer_type(codec, answer[0]))
    return codec.tuple_type([answer_type(codec, item) for item in answer])


def by_rule(
    name: str,
    call: Call,
    *leading: Value,
    finish: Callable[[Value], Type] | None = None,
    given: dict[str, Value] | None = None,
) -> Type:
    """The type of what the rule answers. `finish` makes it, where it is not just tensors."""
    finish = finish or (lambda answer: _declared_form(call, answer))
    given = bind(name, call, *leading) if given is None else given
    try:
        answer = ask(name, given)
    except Unfollowed:
        answer = fallback(name, list(given.values()))
    except MISTAKES as error:
        raise Mistake(error, finish(fallback(name, [ANYTHING]))) from None
    if isinstance(answer, Static) and tape.starts_afresh(name):
        answer = replace(answer, tape=NO_TAPE)
    return finish(answer)


def _declared_form(call: Call, answer: Value) -> Type:
    codec, declared = call.codec, get_proper_type(call.signature.ret_type)
    if not isinstance(answer, Static | tuple):
        return declared
    # A variable that stands for a whole tensor stays itself if the op keeps all about it.
    x = call.first if isinstance(declared, TypeVarType) and any(call.arguments) else call.receiver
    if x and isinstance(x.type, TypeVarType) and answer == x.value:
        return x.type
    result = answer_type(codec, answer)
    if isinstance(declared, TupleType) and isinstance(result, TupleType):
        named = declared.partial_fallback
        if named.type.is_named_tuple and len(named.args) == len(result.items):
            return result.copy_modified(fallback=named.copy_modified(args=result.items))
    return result

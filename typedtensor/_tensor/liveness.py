"""Whether what a statement writes, as in `x -= step` or `x.numpy()[0] = 1`, is ever read.

Tensors never alias, so the first only gives the name a new tensor. If nothing reads the name
afterwards, its author meant to change the old tensor, and nothing would happen.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Final

_ENDS: Final = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPS: Final = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


@lru_cache(maxsize=1024)
def unread_target(code: CodeType, offset: int) -> str | None:
    """The name that the operator at `offset` assigns to, if no path then reads that name."""
    if {"locals", "vars", "eval"}.intersection(code.co_names):
        return None  # These read names without an instruction.
    flow = _Flow(code)
    operator = max(at for at, step in enumerate(flow.steps) if step.offset <= offset)
    store = flow.steps[operator + 1]
    if flow.steps[operator].opname != "BINARY_OP":
        return None
    if not store.opname.startswith(("STORE_FAST", "STORE_NAME")):
        return None  # An item, an attribute or a shared name can be read from elsewhere.
    (_, name), *rest = _uses(store)
    if ("LOAD", name) in rest:
        return None
    next_uses = list(flow.next_uses(operator + 1, name))
    if any(verb != "STORE" for verb, _ in next_uses):
        return None
    # Other code can read a script's names. There, only a loop that overwrites the name is sure.
    overwritten = any(at < operator for _, at in next_uses)
    return name if overwritten or store.opname != "STORE_NAME" else None


@lru_cache(maxsize=1024)
def is_only_written(code: CodeType, offset: int) -> bool:
    """Whether the result of the call at `offset` has no name, and an item of it is assigned."""
    steps = _Flow(code).steps
    call = max(at for at, step in enumerate(steps) if step.offset <= offset)
    depth = 1  # of the stack, from the result up
    for step in steps[call + 1 + (steps[call].opname == "PRECALL") :]:
        is_augmented = step.opname == "COPY" and step.arg == depth > 1
        if is_augmented or (step.opname, depth) in (("STORE_SUBSCR", 2), ("STORE_SLICE", 3)):
            return True
        depth += dis.stack_effect(step.opcode, step.arg, jump=False)
        if depth < 1 or step.opcode in dis.hasjrel or step.opname.startswith(("STORE", *_ENDS)):
            break
    return False


class _Flow:
    """A function's instructions, and which can follow which."""

    def __init__(self, code: CodeType) -> None:
        listing = dis.Bytecode(code)
        self.steps = [step for step in listing if step.opname != "EXTENDED_ARG"]
        self._handlers = listing.exception_entries  # type: ignore[attr-defined]

    def next_uses(self, start: int, name: str) -> Iterator[tuple[str, int]]:
        """On each path from `start`, what is first done with `name`, and by which instruction."""
        seen: set[int] = set()
        pending = list(self._after(start))
        while pending:
            at = pending.pop()
            if at in seen:
                continue
            seen.add(at)
            if verbs := [verb for verb, used in _uses(self.steps[at]) if used == name]:
                yield verbs[0], at
            else:
                pending += self._after(at)

    def _after(self, at: int) -> Iterator[int]:
        step = self.steps[at]
        if step.opname not in _ENDS and step.opname not in _ALWAYS_JUMPS:
            yield at + 1
        if step.opcode in dis.hasjrel:
            yield self._index(step.argval)
        for handler in self._handlers:
            if handler.start <= step.offset < handler.end:
                yield self._index(handler.target)

    def _index(self, offset: int) -> int:
        return next(at for at, step in enumerate(self.steps) if step.offset >= offset)


def _uses(step: dis.Instruction) -> list[tuple[str, str]]:
    """Such as `[("STORE", "x"), ("LOAD", "y")]`: from Python 3.13, one instruction may do both."""
    if "_FAST" not in step.opname and not step.opname.endswith("_NAME"):
        return []
    verbs = [word for word in step.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return list(zip(verbs, names, strict=False))

"""What a code object can read and write, told from its instructions.

`self.config.rate` is a *chain*: a variable, and steps from it. An attribute of anything else, such
as a call's result, is a *loose* name, which could belong to any object that the code has handled.
An instruction that is not known here ends a chain, which only makes the answer wider.
"""

from __future__ import annotations

import dis
import inspect
import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from types import CodeType
from typing import Any, Final, NamedTuple

_KINDS: Final = {
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], "load"),
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], "load"),
    **dict.fromkeys(["STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"], "store"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD"], "attribute"),
    **dict.fromkeys(["STORE_ATTR", "DELETE_ATTR"], "store attribute"),
    **dict.fromkeys(["LOAD_SUPER_ATTR", "IMPORT_FROM"], "name"),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT"], "constant"),
    **dict.fromkeys(["STORE_SUBSCR", "DELETE_SUBSCR"], "store item"),
    "BINARY_SUBSCR": "item",
}
_SKIPPED: Final = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "NOT_TAKEN"}
_BY_NAME: Final = {"getattr", "hasattr", "setattr", "delattr"}
_BY_NAME_METHODS: Final = {"__getattribute__", "__setattr__", "__delattr__"}
_REFLECTION: Final = {"vars", "__dict__", "__reduce_ex__", "attrgetter", "methodcaller"}
_CAUGHT: Final = {"BaseException", "Exception", "LookupError", "IndexError", "ValueError"} | {
    "RuntimeError",
    "TypedTensorError",
    "GraphError",
    "ConfigError",
}
_EVALUATING: Final = {"eval", "exec", "locals"}
_LOGGING: Final = {"print", "debug", "info", "warning", "warn", "error", "write"}


class End(Enum):
    """What is done with the value at the end of a chain."""

    USE = auto()  # anything: it may be passed on, iterated or changed
    STORE = auto()  # it is replaced without being read
    LOOK = auto()  # only `is`
    SIZE = auto()  # only its length or its truth
    VALUE = auto()  # it is compared or made into text, which may read all its attributes
    OPEN = auto()  # any of its attributes, by a computed name


class Step(NamedTuple):
    kind: str  # "attribute", "item", or "any" for an item under a computed key
    key: Any


class Chain(NamedTuple):
    scope: str  # "local", "free" or "global"
    root: str
    steps: tuple[Step, ...]
    end: End
    line: int
    argument: Any = None
    """The constant that the chain is called with, as in `table.get("key")`."""


class _Op(NamedTuple):
    kind: str
    value: Any
    source: dis.Instruction
    joins: bool = False
    """Whether a jump lands here, so that its operands need not come from the ops before it."""

    @property
    def start(self) -> tuple[int | None, int | None]:
        at = self.source.positions
        return (at.lineno, at.col_offset) if at else (None, None)


def _ops(code: CodeType) -> Iterator[_Op]:
    """The instructions, in terms that are the same in each version of Python."""
    joins = False
    for step in dis.get_instructions(code):
        name, joins = step.opname, joins or step.is_jump_target
        if name in _SKIPPED:
            continue
        if "_FAST" in name:  # Some load or store two variables at once.
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE", "DELETE")]
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            for verb, variable in zip(verbs, names, strict=True):
                kind = "load" if verb == "LOAD" else "store"
                if variable in code.co_cellvars + code.co_freevars and verb == "LOAD":
                    kind = "closure"
                yield _Op(kind, variable, step, joins)
                joins = False
        else:
            is_item = name == "BINARY_OP" and step.argrepr == "[]"
            yield _Op("item" if is_item else _KINDS.get(name, name), step.argval, step, joins)
        joins = False


class Uses:
    """The chains and loose names of one code object, without those of the code nested in it."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # only while it is read, so that a cache of these keeps no code alive
        arguments = inspect.getargs(code)
        self.parameters = [*arguments.args, *filter(None, [arguments.varargs, arguments.varkw])]
        self.chains: list[Chain] = []
        self.loose: dict[str, int] = {}
        """Each name, with its line."""
        self.stored: set[Any] = set()
        """The attributes, constant keys, globals and closure variables that it assigns."""
        self.probed: set[Any] = set()
        """The attributes that it deletes, or asks for although they may be missing."""
        self.imports: list[str] = []
        self.sees_variables = not _EVALUATING.isdisjoint(code.co_names)
        self.reflects = "format" in code.co_names and any(
            isinstance(x, str) and re.search(r"\{\w*[.\[]", x) for x in code.co_consts
        )
        """Whether it computes the name of an attribute of something that is not a chain."""
        self.asks_type = False
        self.typed: set[str] = set()
        """The parameters that it gives to `type`. For anything else, `asks_type` is set."""
        self.printing: list[tuple[range, Chain]] = []
        """The offsets of the instructions that compute the arguments of what may print."""
        self._ops = [*_ops(code)]
        self._explained: set[int] = set()  # the ops that a chain accounts for
        self._named: set[int] = set()  # those that load a `getattr` whose object is a chain
        self.rebound = Counter(op.value for op in self._ops if op.kind == "store")
        self.catches = next(filter(None, map(self._catching, range(len(self._ops)))), 0)
        """The line of a handler that could catch one of our errors, or zero."""
        self._aliases: dict[str, Chain] = {}
        for at, op in enumerate(self._ops):
            if op.kind == "load":
                self._read_chain(at)
        for at, op in enumerate(self._ops):
            self._read_rest(at, op)
        self.chains = list(dict.fromkeys(map(self._unaliased, self.chains)))
        del self._ops, self.code

    def _are(self, at: int, *kinds: str) -> bool:
        ops = self._ops[at : at + len(kinds)]
        return tuple(op.kind for op in ops) == kinds and not any(op.joins for op in ops)

    def _line(self, at: int) -> int:
        return self._ops[at].start[0] or self.code.co_firstlineno

    def _catching(self, at: int) -> int:
        op = self._ops[at]
        if op.kind == "PUSH_EXC_INFO" and self._are(at + 1, "POP_TOP"):  # a bare `except`
            return self._line(at + 1)
        if op.kind in ("load", "attribute") and op.value in _CAUGHT:
            following = self._ops[at + 1 : at + 12]
            if "suppress" in self.code.co_names or any(
                later.kind in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
                and later.start[0] == op.start[0]
                for later in following
            ):
                return self._line(at)
        return 0

    def _scope(self, op: _Op) -> str:
        if "_FAST" in op.source.opname or "DEREF" in op.source.opname:
            return "free" if op.value in self.code.co_freevars else "local"
        return "global"

    def _after_simple(self, at: int) -> int | None:
        """Where a constant, or a variable with attributes, ends if one starts here."""
        if not (self._are(at, "load") or self._are(at, "constant")):
            return None
        at += 1
        while self._are(at, "attribute"):
            at += 1
        return at

    def _constant_argument(self, at: int, before: int) -> Any:
        """The string that is a call's whole next argument, if at most a simple one follows it."""
        if self._are(at, "constant") and isinstance(self._ops[at].value, str):
            for count, end in enumerate([at + 1, self._after_simple(at + 1)], before + 1):
                if end and self._are(end, "CALL") and self._ops[end].value == count:
                    return self._ops[at].value
        return None

    def _steps(self, at: int) -> tuple[list[Step], End, int]:
        steps: list[Step] = []
        while True:
            if self._are(at, "attribute") or self._are(at, "store attribute"):
                self._explained.add(at)
                steps.append(Step("attribute", self._ops[at].value))
                at += 1
            elif self._are(at, "COPY", "attribute"):  # `x.name += ...`
                self._explained.add(at + 1)
                return [*steps, Step("attribute", self._ops[at + 1].value)], End.USE, at
            elif self._are(at, "constant") and type(key := self._ops[at].value) in (str, int):
                augmented = self._are(at + 1, "COPY", "COPY", "item")
                if augmented or self._are(at + 1, "store item"):
                    self.stored.add(key)
                    if self._ops[at + 1].source.opname == "DELETE_SUBSCR":
                        self.probed.add(key)
                elif not self._are(at + 1, "item"):
                    return steps, End.USE, at
                steps.append(Step("item", key))
                if augmented:
                    return steps, End.USE, at
                at += 2
            elif (end := self._after_simple(at)) and self._are(end, "item"):
                steps.append(Step("any", None))
                at = end + 1
            else:
                return steps, End.USE, at
            if self._ops[at - 1].kind.startswith("store"):
                return steps, End.STORE, at

    def _read_chain(self, first: int) -> None:
        root = self._ops[first]
        steps, end, at = self._steps(first + 1)
        chain = Chain(self._scope(root), root.value, tuple(steps), end, self._line(first))
        if end is End.USE:
            chain = self._ended(chain, first, at)
        self.chains.append(chain)
        if (steps[-1].key if steps else root.value) in _LOGGING:
            later = (op for op in self._ops[at:] if op.kind.startswith("CALL"))
            if call := next((op for op in later if op.start == root.start), None):
                self.printing.append((range(root.source.offset, call.source.offset), chain))

    def _ended(self, chain: Chain, first: int, at: int) -> Chain:
        """The chain, with what the ops around it say of its use."""
        before, after = self._ops[first - 1], self._ops[at]
        if after.joins or self._ops[first].joins:
            return chain
        builtin = before.value if before.kind == "load" and self._scope(before) == "global" else ""
        called = after.kind == "CALL" and after.value == 1
        if builtin == "type" and called and self._are(at + 1, "attribute"):
            self._explained.add(first - 1)
        elif builtin == "type" and called and self._is_parameter(chain):
            self._explained.add(first - 1)
            self.typed.add(chain.root)
        elif builtin == "len" and called:
            return chain._replace(end=End.SIZE)
        elif builtin == "vars" and called:
            self._explained.add(first - 1)
            return chain._replace(end=End.OPEN)
        elif builtin in _BY_NAME or (
            before.kind == "attribute" and before.value in _BY_NAME_METHODS
        ):
            return self._by_name(chain, first, at)
        elif after.kind == "IS_OP" or after.kind.endswith("_NONE"):
            return chain._replace(end=End.LOOK)
        elif after.kind.startswith("POP_JUMP") or after.kind == "TO_BOOL":
            return chain._replace(end=End.SIZE)
        elif (builtin in ("repr", "str") and called) or self._takes_value(at):
            return chain._replace(end=End.VALUE)
        elif after.kind == "store" and self._is_alias(after):
            self._aliases[after.value] = self._unaliased(chain)
            return chain._replace(end=End.LOOK)
        return chain._replace(argument=self._constant_argument(at, 0))

    def _takes_value(self, at: int) -> bool:
        is_text = self._ops[at].kind.startswith(("FORMAT_", "CONVERT_VALUE"))
        ends = (at, self._after_simple(at) or at)
        return is_text or any(self._are(end, "COMPARE_OP") for end in ends)

    def _is_parameter(self, chain: Chain) -> bool:
        is_variable = chain.scope == "local" and not chain.steps
        return is_variable and chain.root in self.parameters and not self.rebound[chain.root]

    def _by_name(self, chain: Chain, first: int, at: int) -> Chain:
        """For a chain that starts the arguments of `getattr` or the like."""
        start = self._ops[first].start
        larger = any(op.start == start and op.kind != "load" for op in self._ops[at:])
        if larger or self._after_simple(at) is None:  # It is only a part of the first argument.
            return chain
        self._named.add(first - 1)
        if (name := self._constant_argument(at, 1)) is None:
            return chain._replace(end=End.OPEN)
        if "setattr" not in (function := self._ops[first - 1].value):
            self.probed.add(name)
        if "setattr" in function or "delattr" in function:
            self.stored.add(name)
        return chain._replace(steps=(*chain.steps, Step("attribute", name)))

    def _is_alias(self, store: _Op) -> bool:
        """Whether this is the only assignment to a plain local variable."""
        plain = "_FAST" in store.source.opname and store.value not in self.code.co_cellvars
        return plain and self.rebound[store.value] == 1 and store.value not in self.parameters

    def _unaliased(self, chain: Chain) -> Chain:
        if chain.scope != "local" or (base := self._aliases.get(chain.root)) is None:
            return chain
        return chain._replace(scope=base.scope, root=base.root, steps=base.steps + chain.steps)

    def _read_rest(self, at: int, op: _Op) -> None:
        is_builtin = op.kind == "load" and self._scope(op) == "global"
        is_attribute = op.kind in ("attribute", "store attribute", "name")
        if is_attribute and at not in self._explained:
            self.loose.setdefault(op.value, self._line(at))
        if is_builtin or is_attribute:
            unexplained = at not in self._explained
            if op.value in (_BY_NAME if is_builtin else _BY_NAME_METHODS):
                self.reflects |= at not in self._named
            elif op.value in _REFLECTION:
                self.reflects |= unexplained or op.value not in ("vars", "__dict__")
            elif op.value == "type" and is_builtin:
                self.asks_type |= unexplained
        if op.kind == "store attribute" or (op.kind == "store" and "_FAST" not in op.source.opname):
            self.stored.add(op.value)
        if op.source.opname in ("DELETE_ATTR", "DELETE_GLOBAL", "DELETE_DEREF"):
            self.probed.add(op.value)
        if op.kind == "store" and self._scope(op) != "local":
            self.chains.append(Chain(self._scope(op), op.value, (), End.STORE, self._line(at)))
        elif op.kind == "IMPORT_NAME":
            self.imports.append(op.value)
        elif op.kind == "MATCH_CLASS":
            self.reflects = True

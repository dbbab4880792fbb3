"""What a code object can read and write, told from its instructions.

`self.config.rate` is a *chain*: a variable, and steps from it. An attribute of anything else, such
as a call's result, is a *loose* name, which could belong to any object that the code has handled.
An instruction that is not known here ends a chain, which only makes the answer wider.
"""

from __future__ import annotations

import inspect
import re
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from types import CodeType
from typing import Any, Final, NamedTuple

from ..authors import GENERATED, Author, author_of
from .instructions import Op, consumer, ops_of

_BY_NAME: Final = {"getattr", "hasattr", "setattr", "delattr"}
_BY_NAME_METHODS: Final = {"__getattribute__", "__setattr__", "__delattr__"}
_REFLECTION: Final = {
    "vars",
    "__dict__",
    "__reduce_ex__",
    "attrgetter",
    "methodcaller",
    "dir",
    "getmembers",
}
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
    CALLED = auto()
    GROWN = auto()  # `+=`, which does not read a list
    PASSED = auto()  # it is an argument of a function whose own chains are followed
    OPEN = auto()  # any of its attributes, by a computed name


class Step(NamedTuple):
    kind: str  # "attribute", "item", "unpacked", or "any" for an item under a computed key
    key: Any


class Chain(NamedTuple):
    scope: str  # "local", "free" or "global"
    root: str
    steps: tuple[Step, ...]
    end: End
    line: int
    argument: Any = None
    """The constant that the chain is called with, as in `table.get("key")`."""
    callee: Chain | None = None
    """The chain whose call has this one as an argument."""


def names_in(steps: Sequence[Step]) -> list[str]:
    return [step.key for step in steps if step.kind == "attribute"]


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
        self._shows_names = (
            code.co_filename != GENERATED and author_of(code.co_filename) is Author.USER
        )
        """Whether it will call our own `getattr`, which tells each name that it is given."""
        self.sees_variables = not _EVALUATING.isdisjoint(code.co_names)
        self.reflects = "format" in code.co_names and any(
            isinstance(x, str) and re.search(r"\{\w*[.\[]", x) for x in code.co_consts
        )
        """Whether it computes the name of an attribute of something that is not a chain."""
        self.asks_type = False
        self.typed: set[str] = set()
        """The parameters that it gives to `type`. For anything else, `asks_type` is set."""
        self.asks_identity = False
        self.identified: set[str] = set()
        """The variables that it gives to `id`. For anything else, `asks_identity` is set."""
        self.printing: list[tuple[range, Chain]] = []
        """The offsets of the instructions that compute the arguments of what may print."""
        self._ops = [*ops_of(code)]
        self._explained: set[int] = set()  # the ops that a chain accounts for
        self._named: set[int] = set()  # those that load a `getattr` whose object is a chain
        self.rebound = Counter(op.value for op in self._ops if op.kind == "store")
        self.catches = next(filter(None, map(self._catching, range(len(self._ops)))), 0)
        """The line of a handler that could catch one of our errors, or zero."""
        self._aliases: dict[str, Chain] = {}
        self._calls: dict[int, list[tuple[int, Op]]] = defaultdict(list)
        for at, op in enumerate(self._ops):
            if op.kind == "load":
                self._read_chain(at)
        for at, operands in self._calls.items():
            self._read_call(self._ops[at], operands)
        for at, op in enumerate(self._ops):
            self._read_rest(at, op)
        self.chains = list(dict.fromkeys(map(self._unaliased, self.chains)))
        del self._ops, self._calls, self.code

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

    def _scope(self, op: Op) -> str:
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
                steps.append(Step("attribute", self._ops[at + 1].value))
                return steps, End.USE, at + 2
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
                    return steps, End.USE, at + 4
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
        if self._names_a_global(first):
            (key, *steps), end, at = self._steps(first + 2)
            self.chains.append(Chain("global", key.key, tuple(steps), end, self._line(first)))
            return
        steps, end, at = self._steps(first + 1)
        chain = Chain(self._scope(root), root.value, tuple(steps), end, self._line(first))
        if end is End.USE:
            chain = self._ended(chain, first, at)
        if chain == chain._replace(steps=tuple(steps), end=End.USE):
            chain = self._consumed(chain, first, at)
        self.chains.append(chain)
        if (steps[-1].key if steps else root.value) in _LOGGING:
            later = (op for op in self._ops[at:] if op.kind.startswith("CALL"))
            if call := next((op for op in later if op.start == root.start), None):
                self.printing.append((range(root.source.offset, call.source.offset), chain))

    def _names_a_global(self, at: int) -> bool:
        """Whether `globals()["name"]` starts here."""
        is_call = self._ops[at].value == "globals" and self._are(at + 1, "CALL", "constant")
        is_item = self._are(at + 3, "item") or self._are(at + 3, "store item")
        is_item = is_item or self._are(at + 3, "COPY", "COPY", "item")
        return is_call and is_item and type(self._ops[at + 2].value) is str

    def _consumed(self, chain: Chain, first: int, after: int) -> Chain:
        """The chain, with what the op that takes its value says of its use."""
        if (at := consumer(self._ops, first, after)) is None:
            return chain
        op, root = self._ops[at], self._ops[first]
        if op.source.argrepr == "+=" and op.start == root.start:
            return chain._replace(end=End.GROWN)
        if op.kind in ("CALL", "CALL_KW"):
            is_callee = op.start == root.start and chain.steps[-1:] == (_SET_DEFAULT,)
            if is_callee and self._are(at + 1, "attribute") and self._ops[at + 1].value == "append":
                self.loose.setdefault("setdefault", chain.line)
                steps = *chain.steps[:-1], Step("any", None), Step("attribute", "append")
                return chain._replace(steps=steps, argument=None)
            key = self._ops[after]
            is_key = key.kind == "constant" and consumer(self._ops, after, after + 1) == at
            if op.start == root.start and is_key and isinstance(key.value, str):
                chain = chain._replace(argument=key.value)
            self._calls[at].append((len(self.chains), root))
        return chain

    def _read_call(self, call: Op, operands: list[tuple[int, Op]]) -> None:
        (first, root), *arguments = operands
        if root.start == call.start and all(op.start != call.start for _, op in arguments):
            self.chains[first] = self.chains[first]._replace(end=End.CALLED)
            callee = self._unaliased(self.chains[first])
            for at, _ in arguments:
                self.chains[at] = self.chains[at]._replace(callee=callee)

    def _unpacked(self, chain: Chain, stores: list[Op]) -> Chain:
        """For `a, b = chain`."""
        loaded = {op.value for op in self._ops if op.kind == "load"}
        for index, store in enumerate(stores):
            item = chain._replace(steps=(*chain.steps, Step("unpacked", index)))
            if store.kind == "POP_TOP":
                continue
            if self._is_alias(store):
                self._aliases[store.value] = self._unaliased(item)
            elif store.value in loaded or not self._is_plain(store):
                self.chains.append(item)
        return chain._replace(end=End.SIZE)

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
        elif builtin == "id" and called and chain.scope != "global" and not chain.steps:
            self._explained.add(first - 1)
            self.identified.add(chain.root)
        elif after.kind == "UNPACK_SEQUENCE":
            stores = self._ops[at + 1 : at + 1 + after.value]
            if all(op.kind in ("store", "POP_TOP") and not op.joins for op in stores):
                return self._unpacked(chain, stores)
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
        is_text |= self._ops[at].source.argrepr == "%"
        return is_text or any(
            self._are(x, "COMPARE_OP") or self._are(x, "CONTAINS_OP") for x in ends
        )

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
            is_shown = self._shows_names and self._ops[first - 1].kind == "load"
            return chain if is_shown else chain._replace(end=End.OPEN)
        if "setattr" not in (function := self._ops[first - 1].value):
            self.probed.add(name)
        if "setattr" in function or "delattr" in function:
            self.stored.add(name)
        return chain._replace(steps=(*chain.steps, Step("attribute", name)))

    def _is_alias(self, store: Op) -> bool:
        """Whether this is the only assignment to a plain local variable."""
        is_only = self.rebound[store.value] == 1 and store.value not in self.parameters
        return is_only and self._is_plain(store)

    def _is_plain(self, store: Op) -> bool:
        is_shared = store.value in self.code.co_cellvars or self.sees_variables
        return "_FAST" in store.source.opname and not is_shared

    def _unaliased(self, chain: Chain) -> Chain:
        if chain.scope != "local" or (base := self._aliases.get(chain.root)) is None:
            return chain
        return chain._replace(scope=base.scope, root=base.root, steps=base.steps + chain.steps)

    def _read_rest(self, at: int, op: Op) -> None:
        is_builtin = op.kind == "load" and self._scope(op) == "global"
        is_attribute = op.kind in ("attribute", "store attribute", "name")
        if is_attribute and at not in self._explained:
            self.loose.setdefault(op.value, self._line(at))
        if is_builtin or is_attribute:
            unexplained = at not in self._explained
            if op.value in (_BY_NAME if is_builtin else _BY_NAME_METHODS):
                self.reflects |= at not in self._named and not (is_builtin and self._shows_names)
            elif op.value in _REFLECTION:
                self.reflects |= unexplained or op.value not in ("vars", "__dict__")
            elif op.value == "type" and is_builtin:
                self.asks_type |= unexplained
            elif op.value == "id" and is_builtin:
                self.asks_identity |= unexplained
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


_SET_DEFAULT: Final = Step("attribute", "setdefault")
_uses: Final[weakref.WeakKeyDictionary[CodeType, Uses]] = weakref.WeakKeyDictionary()


def uses_of(code: CodeType) -> Uses:
    if code not in _uses:
        _uses[code] = Uses(code)
    return _uses[code]

"""Comparing two types as mypy has printed them in an error, which is all that it tells of them."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import TypeInfo
from mypy.types import Instance

from ..._errors import TapeError, TypedTensorError
from ..._shapes.dims import UNKNOWN, Dim, Symbol, substitute, symbol
from ..calls.matching import Matcher
from ..values.static import ANY_AXES, NO_TAPE, OWNS_TAPE, Marker, Run, Static
from ..values.types import ARITHMETIC, DTYPE, DTYPE_NAMES, TAPE, Codec, bound_name, is_size_variable

_TENSOR: Final = re.compile(r"Tensor(\dD)?")
_SEQUENCES: Final = ("list", "Sequence", "Iterable", "Iterator", "Collection")


class Foreign(Exception):
    """The types differ in something other than their tensors and sizes."""


@dataclass
class Comparer:
    """`find` gives the class of this name, if it is a module or has sizes as type arguments.

    `is_after_loop` tells whether the line reads a variable that an earlier loop assigns.
    """

    codec: Codec
    find: Callable[[str], TypeInfo | None]
    is_after_loop: Callable[[], bool]

    def compare(self, got: str, needed: str, where: str) -> None:
        """Return if they fit. Otherwise raise the error about a tensor or a size, or `Foreign`."""
        try:
            first, second = (ast.parse(text, mode="eval").body for text in (got, needed))
        except SyntaxError:
            raise Foreign from None
        self._compare(first, second, where)

    def size(self, got: Dim, needed: str, where: str) -> None:
        """The same for a size that is worked out. A printed variable has only its name."""
        printed = substitute(got, lambda variable: symbol(variable.name))
        Matcher().size(_dim(ast.parse(needed, mode="eval").body), printed, where)

    def _compare(self, got: ast.expr, needed: ast.expr, where: str) -> None:
        if ast.dump(got) == ast.dump(needed) or "Any" in (_head(got), _head(needed)):
            return
        if len(options := _options(got)) > 1:
            return self._each(options, needed, where)
        if len(options := _options(needed)) > 1:
            failures = [self._failure(got, option, where) for option in options]
            if None not in failures:
                raise next((x for x in failures if isinstance(x, TypedTensorError)), Foreign())
            return
        x, y = _tensor(got), _tensor(needed)
        if x is not None and y is not None:
            return Matcher().tensor(y, x, where)
        heads, ours, theirs = (_head(got), _head(needed)), _arguments(got), _arguments(needed)
        if any(head in ARITHMETIC for head in heads) or heads == ("int", "Literal"):
            return Matcher().size(_dim(needed), _dim(got), where)
        if heads[1] in _SEQUENCES and heads[0] in (heads[1], "list", "Generator") and ours:
            return self._compare(ours[0], theirs[0], f"each item of {where}")
        child, parent = map(self.find, heads)
        if child and parent and not child.has_type_var_tuple_type:
            return self._instances(child, ours, parent, theirs, where)
        if heads[0] != heads[1] or len(ours) != len(theirs) or not ours or heads[0] == "Literal":
            raise Foreign
        owner, _, what = where.rpartition(": ")
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            self._compare(*pair, f"{owner}{owner and ': '}item {index} of {what}")

    def _instances(
        self,
        child: TypeInfo,
        ours: list[ast.expr],
        parent: TypeInfo,
        theirs: list[ast.expr],
        where: str,
    ) -> None:
        """An instance of `child` where one of `parent` is needed, with their type arguments."""
        variables, wanted = child.defn.type_vars, parent.defn.type_vars
        if not child.has_base(parent.fullname) or (len(ours), len(theirs)) != (
            len(variables),
            len(wanted),
        ):
            raise Foreign
        given = dict(zip(map(self.codec.symbol, variables), ours, strict=True))

        def size(name: Symbol) -> Dim:
            return _dim(given[name]) if name in given else symbol(name.name)

        inherited = map_instance_to_supertype(Instance(child, list(variables)), parent).args
        triples = list(zip(wanted, inherited, theirs, strict=True))
        sizes = [(arg, needed) for variable, arg, needed in triples if is_size_variable(variable)]
        found = tuple(substitute(self.codec.dim(arg), size) for arg, _ in sizes)
        Matcher().sizes(parent.name, tuple(_dim(needed) for _, needed in sizes), found, where)
        for variable, arg, needed in triples:
            if is_size_variable(variable):
                continue
            if not isinstance(name := self.codec.marker(arg), Symbol):
                raise Foreign
            pair = _marker(needed), _marker(given[name])
            if bound_name(variable) == TAPE:
                Matcher().tensor(Static(tape=pair[0]), Static(tape=pair[1]), where)
            elif bound_name(variable) == DTYPE:
                Matcher().tensor(Static(dtype=pair[0]), Static(dtype=pair[1]), where)
            else:
                self._compare(given[name], needed, where)

    def _failure(self, got: ast.expr, needed: ast.expr, where: str) -> Exception | None:
        try:
            self._compare(got, needed, where)
        except (TypedTensorError, Foreign) as error:
            return error
        return None

    def _each(self, options: list[ast.expr], needed: ast.expr, where: str) -> None:
        """A variable that a loop assigns also has the type from before the loop. That one may lack
        the tape, or, if the loop changes a size, have another size."""
        failures = [self._failure(option, needed, where) for option in options]
        errors = [failure for failure in failures if failure is not None]
        tensors = [x for option in options if (x := _tensor(option)) is not None]
        if any(isinstance(error, Foreign) for error in errors):
            raise Foreign
        if None in failures:
            if any(x.has_unknown_size for x in tensors) or self._differ_by_loop(tensors):
                return
            errors = [
                e for e in errors if not isinstance(e, TapeError) or "gets NoTape" not in str(e)
            ]
        if errors:
            raise errors[0]

    def _differ_by_loop(self, tensors: list[Static]) -> bool:
        return len({x.shape for x in tensors}) > 1 and self.is_after_loop()


def _options(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return _options(node.left) + _options(node.right)
    return [node]


def _head(node: ast.expr) -> str:
    """The last part of a type's name. mypy writes names in full where two would look alike."""
    node = node.value if isinstance(node, ast.Subscript) else node
    return node.attr if isinstance(node, ast.Attribute) else ast.unparse(node)


def _arguments(node: ast.expr) -> list[ast.expr]:
    if not isinstance(node, ast.Subscript):
        return []
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _symbol(node: ast.expr) -> Symbol:
    return Symbol(ast.unparse(node).replace(" @ ", "@"))


def _dim(node: ast.expr) -> Dim:
    head, arguments = _head(node), _arguments(node)
    if head in ARITHMETIC and len(arguments) == 2:
        return ARITHMETIC[head](*map(_dim, arguments))
    if head == "Literal" and len(arguments) == 1:
        text = ast.unparse(arguments[0])
        return int(text) if text.lstrip("-").isdigit() else UNKNOWN
    if head in ("Any", "int", "object", "Never") or arguments or len(_options(node)) > 1:
        return UNKNOWN
    return symbol(_symbol(node).name)


def _marker(node: ast.expr) -> Marker:
    head = _head(node)
    if head in DTYPE_NAMES or head in (NO_TAPE, OWNS_TAPE):
        return head
    unknown = head in ("Any", "Never", "Tape", "DType") or len(_options(node)) > 1
    return None if unknown else _symbol(node)


def _run(node: ast.expr) -> Run:
    return ANY_AXES if _head(node) in ("tuple", "Any", "Never") else Run(_symbol(node))


def _tensor(node: ast.expr) -> Static | None:
    head, arguments = _head(node), _arguments(node)
    if not _TENSOR.fullmatch(head) or len(arguments) != (
        3 if head == "Tensor" else int(head[6]) + 2
    ):
        return None
    *axes, tape, dtype = arguments
    if head == "Tensor":
        (shape,), axes = axes, _arguments(axes[0])
        if _head(shape) != "tuple" or any(ast.unparse(axis) == "..." for axis in axes):
            return Static((_run(shape),), _marker(tape), _marker(dtype))
    sizes = (_run(axis.value) if isinstance(axis, ast.Starred) else _dim(axis) for axis in axes)
    return Static(tuple(sizes), _marker(tape), _marker(dtype))

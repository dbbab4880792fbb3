"""Reading annotations and class definitions."""

from __future__ import annotations

from mypy.nodes import COVARIANT, TypeInfo
from mypy.plugin import AnalyzeTypeContext, ClassDefContext
from mypy.types import AnyType, Instance, Type, TypeAliasType, TypeOfAny, TypeVarType, UnpackType

from ._compat import Analyser, has_placeholder
from .diagnostics.messages import SHAPE
from .values.types import DTYPE, SYMBOLIC, TAPE, TENSOR, Codec, bound_name, is_ours, unknown

_UNKNOWN = ("builtins.int", TAPE, DTYPE)
_OWN_SIGNATURES = "typedtensor._tensor."


def _is_ready(typ: Type) -> bool:
    """Whether everything in it is defined, which in an import cycle takes mypy several passes."""
    if isinstance(typ, TypeAliasType):
        return typ.alias is not None and not has_placeholder(typ.alias.target)
    return not has_placeholder(typ)


def arithmetic(codec: Codec, name: str, ctx: AnalyzeTypeContext) -> Type:
    """`Add[X, Y]` and the like, in normal form."""
    if len(ctx.type.args) != 2:
        ctx.api.fail(f"{name} takes two sizes, as in `{name}[D, L[2]]`", ctx.context, code=SHAPE)
        return AnyType(TypeOfAny.from_error)
    operands = [ctx.api.analyze_type(arg) for arg in ctx.type.args]
    try:
        result = codec.instance(f"{SYMBOLIC}.{name}", *operands)
    except LookupError:
        return unknown()
    return codec.dim_type(codec.dim(result)) if all(map(_is_ready, operands)) else result


def tensor(codec: Codec, info: TypeInfo, ctx: AnalyzeTypeContext) -> Type:
    """A tensor type in normal form. `int`, `Tape` and `DType` are unknown, as all of a bare
    `Tensor` is, and `Tensor[tuple[B, D]]` is `Tensor2D[B, D]`."""
    given = ctx.type
    analyser = Analyser(ctx)
    result = analyser.without_plugin(info)
    if not isinstance(result, Instance) or len(result.args) != len(info.type_vars):
        return result
    if not given.args:
        any_tensor = info.fullname == TENSOR and not analyser.is_in_alias
        return result.copy_modified(args=[unknown()] * 3) if any_tensor else result
    if not all(map(_is_ready, result.args)):
        return result
    args = [unknown() if _is_vague(arg) else arg for arg in result.args]
    if info.fullname == TENSOR and not analyser.module.startswith(_OWN_SIGNATURES):
        shape = codec.axes(args[0])
        if len(shape) < 7 and all(not hasattr(axis, "symbol") for axis in shape):
            try:
                ranked = f"typedtensor._tensor.ranks.Tensor{len(shape)}D"
                return codec.instance(ranked, *map(codec.dim_type, shape), *args[1:])  # type: ignore[arg-type]
            except LookupError:
                pass
    return result.copy_modified(args=args)


def combinator(codec: Codec, info: TypeInfo, ctx: AnalyzeTypeContext) -> Type:
    """A bare `Sequential` holds any layers, as a bare `Tensor` has any shape."""
    given, analyser = ctx.type, Analyser(ctx)
    if given.args or given.empty_tuple_index or analyser.is_in_alias:
        return analyser.without_plugin(info)
    return Instance(info, [UnpackType(codec.instance("builtins.tuple", unknown()))], given.line)


def _is_vague(typ: Type) -> bool:
    return isinstance(typ, Instance) and typ.type.fullname in _UNKNOWN


def make_covariant(ctx: ClassDefContext) -> None:
    """Let a list of unlike layers or tensors have a type, in which their differences are unknown.

    With invariant variables mypy would make it a list of `object`. Nothing is lost, since calls
    are matched by the plugin, not by subtyping.
    """
    definition = ctx.cls
    everything = is_ours(definition.fullname) and not definition.info.is_protocol
    for at, variable in enumerate(definition.type_vars):
        if isinstance(variable, TypeVarType) and (everything or bound_name(variable) in _UNKNOWN):
            covariant = variable.copy_modified()
            covariant.variance = COVARIANT
            definition.type_vars[at] = covariant

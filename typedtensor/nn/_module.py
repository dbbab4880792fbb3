"""`Module`: a tree of layers and variables, with a `forward`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Final, Literal, Protocol, Self, TypeVar

from .._errors import TapeError
from .._errors.explaining import explains_attributes, is_unfit_call
from .._errors.tracebacks import Brief, shorten
from .._errors.training_advice import NN_METHODS
from .._shapes.spec import RULES, Spec
from .._state import copying, places
from .._state.reach import is_ours
from .._state.tags import is_variable, tag_of
from .._state.variables import distinct
from .._state.walk import contents, held_directly
from .._tensor.cell import CUT, HISTORY
from .._tensor.core import Core, need_tensor
from .._tensor.staging.recording import Guard
from .._tensor.tensor import DT, AnyTensor, Tensor, Tp
from ._assignments import need_effect
from ._display import CALLS, default_label, describe, observed_call, summarize
from ._holder import Holder
from ._hooks import Hook, HookHandle, hooked_call, register
from ._html import tree_html
from ._spellings import ARGUMENTS
from ._types import Lead
from ._variables import tagged

Forward = TypeVar("Forward", covariant=True)
In = TypeVar("In", bound=int, contravariant=True)
Out = TypeVar("Out", bound=int, covariant=True)

_attribute = object.__getattribute__


class HasForward(Protocol[Forward]):
    @property
    def forward(self) -> Forward: ...


if TYPE_CHECKING:
    MYPY: Final = False  # mypy takes it as true.

    class AsForward:
        """Gives calls the signature of `forward`. pyright takes no property for a callable."""

        def __get__(self, module: HasForward[Forward], owner: object = None) -> Forward: ...
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...


class Layer(Protocol[In, Out]):
    """Whatever maps a last axis of size `In` to one of size `Out`, over any leading axes."""

    def __call__(
        self, x: Tensor[tuple[*Lead, In], Tp, DT], /
    ) -> Tensor[tuple[*Lead, Out], Tp, DT]: ...


@explains_attributes("a module", NN_METHODS)
class Module(Holder):
    """Subclass it, assign layers and variables to attributes, and write `forward`.

    Containers and closures of them count too. There is no `super().__init__()` to call.

    >>> import typedtensor as tt
    >>> class Gain(Module):
    ...     def __init__(self, size):
    ...         self.gain = tt.nn.parameter(tt.ones(size))
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> Gain(2)(tt.tensor([3.0, 4.0])).tolist(), list(Gain(2).state_dict())
    ([3.0, 4.0], ['gain'])
    """

    _mode: Literal["eval", "tape", "always"] = "tape"
    _hooks: tuple[Hook, ...] = ()
    _keeps_shape: ClassVar[bool] = False
    _sizes: tuple[Any, ...]  # what the rule of the library's own layer gave for its arguments

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} needs a `forward` method to be called")

    if TYPE_CHECKING:
        if MYPY:

            @property
            def __call__(self: HasForward[Forward]) -> Forward: ...

        else:
            __call__: AsForward

    else:  # A checker that saw these would let any misspelt attribute pass.

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            try:
                if CALLS.get() is not None:
                    return observed_call(self, args, kwargs)
                if self._hooks:
                    return hooked_call(self, args, kwargs)
                return self.forward(*args, **kwargs)
            except Brief as error:
                shorten(error)
                raise
            except TypeError as error:
                if not is_unfit_call(error) or not is_ours(self.forward):
                    raise
                raise ARGUMENTS.refusal(type(self).__name__, self.forward, error) from None

        def __init_subclass__(cls, **options: Any) -> None:
            super().__init_subclass__(**options)
            if is_ours(cls) and "__init__" in vars(cls):
                cls.__init__ = ARGUMENTS.explained(cls.__init__)
            for name in vars(cls).keys() & {"__init__", "__post_init__"}:
                setattr(cls, name, _constructor(vars(cls)[name]))

        def __setattr__(self, name: str, value: object) -> None:
            object.__setattr__(self, name, self._admit(name, value))

        def __delattr__(self, name: str) -> None:
            self._admit(name, None)
            object.__delattr__(self, name)

    def _admit(self, name: str, value: object) -> object:
        """What to store for an assignment, whose effects on names and plans are seen to here."""
        old = _attribute(self, "__dict__").get(name)
        if old is value and value is not None:
            return value
        need_effect(self, name, value)
        if value is not None and not isinstance(value, int | float):
            if isinstance(value, Core) and isinstance(old, Core) and is_variable(old):
                value = _successor(f"{type(self).__name__}.{name}", old, value)
            self._take_in("" if name == "_members" else name, value)
        Guard.disturb()
        return value

    def _take_in(self, path: str, value: object) -> None:
        inside = held_directly(value, path, above=self)
        distinct((found.name, found.item) for found in inside if is_variable(found.item))
        own = [found for found in inside if found.owner is None and isinstance(found.item, Core)]
        if own and not is_variable(value) and places.is_building():
            places.note(self, own)

    def _children(self) -> Iterator[tuple[str, object]]:
        for name, value in vars(self).items():
            if name == "_members":  # named without an attribute in between: "0.weight"
                yield from value.items()
            elif name not in ("_places", "_sizes"):
                yield name, value

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the empty name, and each module inside it once."""
        first: dict[int, tuple[str, Module]] = {}
        for name, found, *_ in contents(self):
            if isinstance(found, Module):
                first.setdefault(id(found), (name, found))
        return list(first.values())

    def modules(self) -> list[Module]:
        """This module, and each module inside it once."""
        return [module for _, module in self.named_modules()]

    @ARGUMENTS.explained
    def train(self, *, always: bool = False) -> Self:
        """Let dropout and batch norm train when their input owns a tape, or `always`."""
        return self._set_mode("always" if always else "tape")

    def eval(self) -> Self:
        """Keep dropout and batch norm from training, even when their input owns a tape."""
        return self._set_mode("eval")

    def _set_mode(self, mode: Literal["eval", "tape", "always"]) -> Self:
        for module in self.modules():
            module._mode = mode
        return self

    def is_training(self, x: AnyTensor) -> bool:
        """Whether a layer that behaves differently in training should do so for the input `x`."""
        owns_tape = need_tensor(type(self).__name__, x)._owns_tape
        return self._mode == "always" or (owns_tape and self._mode == "tape")

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args, result)` after `forward`. It may return another result.

        With `with_kwargs` it is `hook(module, args, kwargs, result)`.

        >>> import typedtensor as tt
        >>> layer = tt.nn.ReLU()
        >>> with layer.register_forward_hook(lambda module, args, result: result + 1):
        ...     layer(tt.tensor([-3.0, 2.0])).tolist()
        [1.0, 3.0]
        """
        return register(self, Hook(hook, False, with_kwargs), prepend)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return the pair of them.
        """
        return register(self, Hook(hook, True, with_kwargs), prepend)

    def summary(self, *inputs: Any, **options: Any) -> str:
        """A table of the layers that `forward(*inputs)` calls: their shapes and parameter counts.

        The module runs once, as after `eval()`.
        """
        modes = [(module, module._mode) for module in self.modules()]
        try:
            return summarize(self.eval(), inputs, options)
        finally:
            for module, mode in modes:
                module._mode = mode

    def _label(self) -> str:
        return default_label(self)

    def _infer(self, x: Spec) -> Spec | None:
        """What `forward` would give for `x`, where a rule can tell without running it."""
        author = next(cls for cls in type(self).__mro__ if "forward" in vars(cls))
        if not is_ours(author):
            return None
        names = [f"{cls.__name__}.forward" for cls in type(self).__mro__ if is_ours(cls)]
        rule = next((RULES[name] for name in names if name in RULES), None)
        if rule is None or not hasattr(self, "_sizes"):
            return x if self._keeps_shape else None
        try:
            result = rule(self._sizes, x)
        except TypeError:  # It takes further inputs.
            return None
        return result if isinstance(result, Spec) else None

    def __repr__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str:
        return tree_html(repr(self))

    def __getstate__(self) -> dict[str, Any]:
        return copying.state_of(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        copying.restore_state(self, state)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        twin: Self = copying.deep_copy(self, memo)
        return twin


def _constructor(init: Callable[..., None]) -> Callable[..., None]:
    """`init`, after which the module notes what it was built with."""

    @wraps(init)
    def construct(self: Module, /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if is_ours(init):
            vars(self)["_is_built"] = type(self).__init__ is construct
        if (not is_ours(init) or "_members" in vars(self)) and places.is_building():
            places.finish_building(self)

    return construct


def _successor(name: str, old: Core, new: Any) -> object:
    """What takes a variable's place, so that it does not silently stop being trained or saved."""
    if is_variable(new):
        return new
    if old._cell.is_parameter:
        raise places.replaced_parameter(name)
    if new._owns_tape or new._cell.role in (HISTORY, CUT):
        raise TapeError(f"`{name}` is a buffer and passes no gradient on; `.detach()` the value")
    return tagged(new, tag_of(old))

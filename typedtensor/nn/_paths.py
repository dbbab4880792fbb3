"""`Path` and `Entry`: places in a store, through which variables are made."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .._devices.dtypes import DType, f32, name_of
from .._errors import ShapeError, VarStoreError
from .._shapes import modules as rules
from .._shapes.dims import show
from .._shapes.dtypes import need_float
from .._state.reach import is_ours
from .._state.tags import TAGS, is_variable, tag_of
from .._state.variables import Variable, all_variables, distinct, need_eager
from .._state.walk import children, join
from .._tensor import creation
from .._tensor.core import integers, need_tensor
from .._tensor.creation import Rng
from .._tensor.staging.recording import Guard, recording
from .._tensor.tensor import AnyTensor
from ._holder import Castable, convert
from ._initializers import Initializer, KaimingUniform, Normal, Ones, Uniform, Zeros, chosen
from ._module import Module
from ._settings import need_count
from ._variables import buffer, parameter

if TYPE_CHECKING:
    from ._store import VarStore

Added = TypeVar("Added", bound=Module | AnyTensor)


def _component(given: object) -> str:
    name = str(given)
    if not name or "." in name:
        cure = f"; write `path / {' / '.join(map(repr, name.split('.')))}`" if name else ""
        raise VarStoreError(f"a name has no `.` and is not empty, but this one is {name!r}{cure}")
    return name


def _along(node: object, name: str) -> Iterator[tuple[str, object]]:
    """What lies on the way from `node` to the dotted `name`, each with the rest of the name."""
    yield name, node
    for key, child in children(node):
        if name.startswith(key) and (not key or name[len(key) : len(key) + 1] in ("", ".")):
            yield from _along(child, name[len(key) :].removeprefix("."))


@dataclass(frozen=True, repr=False)
class Path(Castable):
    """A place in a store, and the optimizer group of the variables that are made through it."""

    _store: VarStore
    _components: tuple[str, ...] = ()
    _group: int = 0

    def sub(self, component: object) -> Path:
        """The path extended by `str(component)`. `path / component` is the same."""
        return replace(self, _components=(*self._components, _component(component)))

    __truediv__ = sub

    def components(self) -> tuple[str, ...]:
        """The parts of the path."""
        return self._components

    @property
    def device(self) -> str:
        """The store's device."""
        return self._store.device

    def set_group(self, group: int) -> Path:
        """The same place, with another group for the variables that are made through it."""
        return replace(self, _group=need_count("set_group", "group", group))

    def set_kind(self, dtype: type[DType]) -> Self:
        """Convert every variable under this path in place, integer buffers too."""
        variables, kind = self._tree(), name_of(dtype)
        if any(variable._cell.is_parameter for _, variable in variables):
            need_float("a parameter", kind, "a float dtype")
        convert([(name, variable, kind) for name, variable in variables])
        return self

    def _tree(self) -> list[tuple[str, Variable]]:
        depth = len(self._components)
        named = all_variables(self._store)
        return [x for x in named if tuple(x[0].split(".")[:depth]) == self._components]

    def _full_name(self, name: object) -> str:
        return ".".join([*self._components, _component(name)])

    def get(self, name: str) -> Variable | None:
        """The variable with exactly this name under this path, if there is one."""
        full = self._full_name(name)
        on_the_way = list(_along(self._store, full))
        found = next((node for rest, node in on_the_way if not rest and is_variable(node)), None)
        # One that is held in another way, as by a closure, takes the whole walk to find.
        if found is None and not all(is_ours(type(x)) for _, x in on_the_way if x is not None):
            return dict(all_variables(self._store)).get(full)
        return found

    def entry(self, name: str) -> Entry:
        """A name whose variable may or may not exist yet."""
        return Entry(self, _component(name))

    def add(self, name: str, item: Added) -> Added:
        """Put a layer, a parameter or a buffer in the store as it is, and return it."""
        if not isinstance(item, Module) and not is_variable(item):
            raise VarStoreError(
                f"add needs a layer, a parameter or a buffer but gets a {type(item).__name__}; "
                "`var_copy` makes a parameter from a tensor"
            )
        full = self._full_name(name)
        self._need_free(full)
        named = [(join(full, inner), variable) for inner, variable in all_variables(item)]
        for inner, _ in named:
            self._need_free(inner)
        owners = [(rest, x) for rest, x in _along(self._store, full) if isinstance(x, Module)]
        key, owner = min((pair for pair in owners if pair[0]), key=lambda pair: len(pair[0]))
        vars(owner).setdefault("_members", {})[key] = item
        for _, variable in distinct(named):
            if self._group:
                TAGS[variable._cell] = tag_of(variable)._replace(group=self._group)
        Guard.disturb()
        return item

    def _need_free(self, full: str) -> None:
        for rest, node in _along(self._store, full):
            if not rest and (is_variable(node) or isinstance(node, Module)):
                raise VarStoreError(
                    f"the name `{full}` is taken; choose another, or share the variable through "
                    "`get` or `entry`"
                )

    def _make(self, name: str, make: Callable[[], Any]) -> Any:
        self._need_free(self._full_name(name))  # before anything is drawn
        with recording(None):
            return self.add(name, make())

    def var(
        self, name: str, *sizes: int, init: Initializer, dtype: type[DType] = f32, rng: Rng = None
    ) -> Any:
        """A new parameter."""
        fill, shape = chosen(init, Initializer()), integers("a variable", sizes)
        return self._make(name, lambda: fill.init(*shape, dtype=dtype, device=self.device, rng=rng))

    def var_copy(self, name: str, tensor: AnyTensor) -> Any:
        """A new parameter that starts with `tensor`'s elements."""
        need_eager("copy a tensor into a new variable")
        return self._make(name, lambda: parameter(parameter(tensor).to(self.device)))

    def zeros(self, name: str, *sizes: int) -> Any:
        """A new parameter of zeros."""
        return self.var(name, *sizes, init=Zeros())

    def ones(self, name: str, *sizes: int) -> Any:
        """A new parameter of ones."""
        return self.var(name, *sizes, init=Ones())

    def randn(
        self, name: str, *sizes: int, mean: float = 0.0, stdev: float = 1.0, rng: Rng = None
    ) -> Any:
        """A new parameter, normally distributed."""
        return self.var(name, *sizes, init=Normal(mean, stdev), rng=rng)

    def randn_standard(self, name: str, *sizes: int, rng: Rng = None) -> Any:
        """A new parameter from the standard normal distribution."""
        return self.randn(name, *sizes, rng=rng)

    def uniform(
        self, name: str, *sizes: int, lo: float = 0.0, up: float = 1.0, rng: Rng = None
    ) -> Any:
        """A new parameter, evenly on [lo, up)."""
        return self.var(name, *sizes, init=Uniform(lo, up), rng=rng)

    def kaiming_uniform(self, name: str, *sizes: int, rng: Rng = None) -> Any:
        """A new parameter, evenly within `±sqrt(6 / fan)` for the product of the later sizes."""
        shape, fill = integers("kaiming_uniform", sizes), KaimingUniform(gain=math.sqrt(2))
        rules.named_variable("kaiming_uniform", None, *shape)
        fan = math.prod(shape[1:])
        return self._make(
            name, lambda: fill.init_with(*shape, fan_in=fan, device=self.device, rng=rng)
        )

    def zeros_no_train(self, name: str, *sizes: int) -> Any:
        """A new buffer of zeros: saved, but never optimized."""
        return self._make(name, lambda: buffer(creation.zeros(*sizes, device=self.device)))

    def ones_no_train(self, name: str, *sizes: int) -> Any:
        """A new buffer of ones: saved, but never optimized."""
        return self._make(name, lambda: buffer(creation.ones(*sizes, device=self.device)))

    def __repr__(self) -> str:
        return f"Path({'.'.join(self._components)!r}, group={self._group})"


@dataclass(frozen=True)
class Entry:
    """Each method gives the variable of this name, or makes it as `Path`'s method would.

    One that exists must have the shape asked for. It is left as it is, and nothing is drawn.
    """

    _path: Path
    _name: str

    def _or(self, make: Callable[..., Any], sizes: tuple[int, ...], **options: Any) -> Any:
        found = self._existing(integers("an entry", sizes))
        return make(self._name, *sizes, **options) if found is None else found

    def _existing(self, shape: tuple[int, ...]) -> Variable | None:
        found = self._path.get(self._name)
        if found is not None and found.shape != shape:
            raise ShapeError(
                f"`{self._path._full_name(self._name)}` exists with shape {found._spec}, "
                f"not {show(shape)}; ask for that shape, or use another name"
            )
        return found

    def or_var(
        self, *sizes: int, init: Initializer, dtype: type[DType] = f32, rng: Rng = None
    ) -> Any:
        """The variable, or `var`."""
        return self._or(self._path.var, sizes, init=init, dtype=dtype, rng=rng)

    def or_var_copy(self, tensor: AnyTensor) -> Any:
        """The variable, or `var_copy`."""
        found = self._existing(need_tensor("or_var_copy", tensor)._cell.value.shape)
        return self._path.var_copy(self._name, tensor) if found is None else found

    def or_zeros(self, *sizes: int) -> Any:
        """The variable, or `zeros`."""
        return self._or(self._path.zeros, sizes)

    def or_ones(self, *sizes: int) -> Any:
        """The variable, or `ones`."""
        return self._or(self._path.ones, sizes)

    def or_randn(self, *sizes: int, mean: float = 0.0, stdev: float = 1.0, rng: Rng = None) -> Any:
        """The variable, or `randn`."""
        return self._or(self._path.randn, sizes, mean=mean, stdev=stdev, rng=rng)

    def or_randn_standard(self, *sizes: int, rng: Rng = None) -> Any:
        """The variable, or `randn_standard`."""
        return self._or(self._path.randn_standard, sizes, rng=rng)

    def or_uniform(self, *sizes: int, lo: float = 0.0, up: float = 1.0, rng: Rng = None) -> Any:
        """The variable, or `uniform`."""
        return self._or(self._path.uniform, sizes, lo=lo, up=up, rng=rng)

    def or_kaiming_uniform(self, *sizes: int, rng: Rng = None) -> Any:
        """The variable, or `kaiming_uniform`."""
        return self._or(self._path.kaiming_uniform, sizes, rng=rng)

    def or_zeros_no_train(self, *sizes: int) -> Any:
        """The variable, or `zeros_no_train`."""
        return self._or(self._path.zeros_no_train, sizes)

    def or_ones_no_train(self, *sizes: int) -> Any:
        """The variable, or `ones_no_train`."""
        return self._or(self._path.ones_no_train, sizes)

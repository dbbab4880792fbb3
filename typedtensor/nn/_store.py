"""`VarStore`: a module's variables, by name."""

from __future__ import annotations

import os
from typing import Self

from .._checkpoint.models import load_into, save
from .._devices.dtypes import DType
from .._devices.naming import get_device
from .._errors import VarStoreError
from .._state.saved import Saved
from .._state.variables import Variable, all_variables, by_name, need_eager
from ._holder import Holder
from ._module import Module
from ._paths import Path


class VarStore(Holder):
    """Named variables, for code that builds a model from functions and paths.

    >>> store = VarStore()
    >>> w = (store.root() / "enc").zeros("w", 3, 4)
    >>> list(store.variables()), store.root().sub("enc").get("w") is w
    (['enc.w'], True)
    """

    def __init__(self, device: str | None = None) -> None:
        self._device = get_device(device).name
        self._module = Module()

    @classmethod
    def of(cls, module: Module) -> Self:
        """A view of `module`'s variables. Each sees what is added to or changed in the other."""
        if not isinstance(module, Module):
            raise VarStoreError(f"VarStore.of needs a module but gets a {type(module).__name__}")
        store = cls(next((variable.device for _, variable in all_variables(module)), None))
        store._module = module
        return store

    def _children(self) -> list[tuple[str, object]]:
        return [("", self._module)]

    @property
    def device(self) -> str:
        """Where new variables are made."""
        return self._device

    def to(self, target: str | type[DType], /) -> Self:
        """Move the variables to a device, or convert those that are floats to a float dtype."""
        super().to(target)
        if isinstance(target, str):
            self._device = get_device(target).name
        return self

    def root(self) -> Path:
        """The path with no components, in group 0."""
        return Path(self)

    def variables(self) -> dict[str, Variable]:
        """The parameters and buffers themselves, by dotted name."""
        return by_name(all_variables(self))

    def trainable_variables(self) -> list[Variable]:
        """Another name for `parameters`. Frozen ones stay listed."""
        return self.parameters()

    def __len__(self) -> int:
        return len(self.variables())

    def set_kind(self, dtype: type[DType]) -> Self:
        """Convert every variable in place, integer buffers too."""
        self.root().set_kind(dtype)
        return self

    def copy(self, source: Holder) -> None:
        """Take each variable's value from `source`, which may have more: all of them, or none."""
        if not isinstance(source, Holder):
            raise VarStoreError(f"copy needs a store or a module, not a {type(source).__name__}")
        need_eager("load a state")
        staged = Saved(self).stage(source.state_dict())
        if staged.missing:
            raise VarStoreError(
                f"the source has no {', '.join(staged.missing)}, so nothing was copied; "
                "`load_state_dict(source.state_dict(), strict=False)` copies what it has"
            )
        staged.finish("the source's values")

    def save(self, path: str | os.PathLike[str]) -> None:
        """`tt.save(path, store)`."""
        save(path, self)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Fill every variable from a checkpoint, which may hold more: all of them, or none."""
        self._load(path, partial=False)

    def load_partial(self, path: str | os.PathLike[str]) -> list[str]:
        """Fill the variables that a checkpoint holds, and return the names of the others."""
        return self._load(path, partial=True)

    def _load(self, path: str | os.PathLike[str], partial: bool) -> list[str]:
        staged = load_into(path, self)
        if not partial:
            staged.problems += [
                f"`{name}` is absent; see `load_partial`" for name in staged.needed()
            ]
        return staged.finish(os.fspath(path)).missing

    def __repr__(self) -> str:
        lines = [f"{name} {x._spec} {x.dtype!r}" for name, x in self.variables().items()]
        return "\n  ".join([f"VarStore({self._device!r})", *lines])

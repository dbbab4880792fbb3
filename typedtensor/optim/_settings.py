"""An optimizer's settings and groups, and how those of a saved run are taken over."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Generic, TypeAlias, TypeVar, cast

from .._state.tags import tag_of
from .._state.variables import Variable, need_eager
from .._tensor.staging.recording import Guard
from ..nn._settings import need_number
from ._slot import Settings, Slot

Where: TypeAlias = int | Callable[[str, Variable], bool]
Groups: TypeAlias = dict[tuple[Where, str], float]
ByName: TypeAlias = dict[str, Settings]
"""The settings that each parameter has from groups. The optimizer's own are under `ALL`."""
Kind = TypeVar("Kind")

ALL: Final = ""


def non_negative(owner: str, name: str, value: object) -> float:
    return need_number(owner, name, value, low=0)


class Setting(Generic[Kind]):
    """A writable attribute that is checked, and that compiled steps follow."""

    def __init__(self, check: Callable[[str, str, Any], Kind]) -> None:
        self.check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Any, owner: type) -> Kind:
        if optimizer is not None:
            optimizer._recorded_steps()  # A plan that has read it must see it change.
        return cast(Kind, self if optimizer is None else optimizer._choices.own[self.name])

    def __set__(self, optimizer: Any, value: Kind) -> None:
        need_eager(f"set an optimizer's `{self.name}`")
        checked = self.check(type(optimizer).__name__, self.name, value)
        optimizer._choices.own[self.name] = checked
        optimizer._chose([ALL], {self.name: checked})
        Guard.disturb()


@dataclass
class Choices:
    """A run may change a setting as it goes. Its script, run again, still starts with the first
    value, and so that value is saved too."""

    own: Settings = field(default_factory=lambda: {"lr_scale": 1.0})
    groups: Groups = field(default_factory=dict)
    loaded: ByName = field(default_factory=dict)
    """For the parameters of a loaded run. They replace `earlier_groups`."""
    earlier_groups: Groups = field(default_factory=dict)
    given: ByName = field(default_factory=dict)
    """What this program asked for before its first step."""
    initial: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    """Each value that the run had before its first step."""

    def note_initial(self, names: Iterable[str], settings: Settings) -> None:
        for name in names:
            self.given.setdefault(name, {}).update(settings)
            for setting, value in settings.items():
                values = self.initial.setdefault(name, {}).setdefault(setting, [])
                values += [value] * (value not in values)

    def grouped(self, slot: Slot) -> Settings:
        """The settings that a parameter has from groups."""

        def chosen_by(groups: Groups) -> Settings:
            return {name: value for (where, name), value in groups.items() if selects(where, slot)}

        known = self.loaded.get(slot.name)
        return (chosen_by(self.earlier_groups) if known is None else known) | chosen_by(self.groups)

    def description(self, slots: Iterable[Slot]) -> dict[str, Any]:
        groups = {slot.name: own for slot in slots if (own := self.grouped(slot))}
        initial = {name: {k: list(x) for k, x in own.items()} for name, own in self.initial.items()}
        return {"settings": dict(self.own), "groups": groups, "initial": initial}

    def conflicts(self, saved: Choices) -> list[str]:
        """What was asked for here, and is neither what the saved run began with nor what it has."""
        found: dict[tuple[str, Any, Any, bool], list[str]] = {}
        for name, settings in self.given.items():
            if name != ALL and name not in saved.loaded:
                continue
            theirs = saved.own | saved.loaded.get(name, {})
            for setting, value in settings.items():
                began = saved.initial.get(name, {}).get(setting, [])
                if value != theirs.get(setting) and value not in began:
                    key = setting, value, theirs.get(setting), name == ALL
                    found.setdefault(key, []).append(name)
        return [_conflict(*key, names) for key, names in found.items()]


def _conflict(setting: str, ours: object, theirs: object, is_own: bool, names: list[str]) -> str:
    saved = "not set" if theirs is None else f"{theirs}"
    if is_own:
        return (
            f"`{setting}` is {ours} here but {saved} in the saved run; leave it out to take the "
            f"saved value, and to change it write `opt.{setting} = {ours}` after the load"
        )
    more = f" and {len(names) - 1} more" if names[1:] else ""
    return (
        f"a group gives `{names[0]}`{more} `{setting}` {ours} here but {saved} in the saved run; "
        "leave it out to take the saved groups, and to change them call `group` after the load"
    )


def read_choices(
    described: Mapping[str, Any],
    names: Iterable[str],
    check_own: Callable[[Settings], Settings],
    check_group: Callable[..., Settings],
) -> Choices:
    """The inverse of `description`, for the parameters with these `names`."""

    def values(listed: list[Any]) -> list[Any]:
        return [tuple(value) if isinstance(value, list) else value for value in listed]

    return Choices(
        own=check_own(described["settings"]),
        loaded={name: check_group(**described["groups"].get(name, {})) for name in names},
        initial={
            name: {setting: values(listed) for setting, listed in own.items()}
            for name, own in described["initial"].items()
        },
    )


def selects(where: Where, slot: Slot) -> bool:
    if callable(where):
        return bool(where(slot.name, slot.parameter))
    return tag_of(slot.parameter).group == where

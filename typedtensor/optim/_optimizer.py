"""What the optimizers share: parameters, groups, the learning rate and the state."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import partial, wraps
from inspect import signature
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast

from .._errors import ConfigError, DeviceError, DTypeError, TapeError, brief
from .._errors.explaining import explains_attributes
from .._errors.training_advice import OPTIM_METHODS
from .._ops.base import Value
from .._ops.monitoring import MONITORS
from .._state.loading import LoadReport, Resumable, Staged, need_state
from .._state.places import need_kept, need_trained
from .._state.reach import is_ours, mentions
from .._state.saved import StateDict, split_description
from .._state.tags import is_variable
from .._state.variables import (
    Model,
    Variable,
    by_name,
    distinct,
    need_eager,
    need_model,
    unwrapped,
    variables_in,
)
from .._state.walk import Route, contents
from .._tensor.autodiff.gradients import Gradients, is_wide_sum
from .._tensor.cell import DATA, HISTORY, Cell
from .._tensor.core import Core, new
from .._tensor.interrupts import Uninterrupted
from .._tensor.staging.recording import RECORDER, Guard, Recorder, Register, read
from .._tensor.variables import Formula
from ..nn._settings import need_count
from ._packing import Pack, plan
from ._rate import LearningRate, Rate
from ._settings import ALL, Choices, Setting, Where, non_negative, read_choices, selects
from ._slot import SCALAR, Settings, Slot, stage_count
from ._spellings import ARGUMENTS

Init = TypeVar("Init", bound=Callable[..., None])

_OTHER_NAMES: Final = {"learning_rate": "lr", "rate": "lr", "wd": "weight_decay", "epsilon": "eps"}


def constructor(init: Init) -> Init:
    """An `__init__` that notes which settings it was given. A load supplies the others."""
    explained, parameters = ARGUMENTS.explained(init), signature(init)

    @wraps(init)
    def construct(self: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        explained(self, *args, **kwargs)
        given, choices = parameters.bind(self, *args, **kwargs).arguments, self._choices
        choices.given[ALL] = {name: x for name, x in choices.own.items() if name in given}

    return cast(Init, construct)


@explains_attributes("an optimizer", OPTIM_METHODS)
class Optimizer(Resumable):
    """The base of the optimizers. Parameters that the model gains later join at the next step."""

    weight_decay = Setting(non_negative)

    def __init__(self, model: Model, lr: Rate, weight_decay: float, allow_unused: bool) -> None:
        need_model(type(self).__name__, model)
        need_eager("make an optimizer")
        self._model = unwrapped(model)
        self._choices = Choices()
        self._slots: list[Slot] = []
        self._steps = Register(0)
        self._rate = LearningRate(type(self).__name__, self._steps)
        self._has_loaded = False
        self._listed_at = -1
        self._layout: object = None  # what the eager plan was made for
        self._plan: tuple[list[Slot], list[Slot], list[Pack]] | None = None
        self._leaves: set[object] = set()
        self._allow_unused = allow_unused
        self.lr = lr
        self.weight_decay = weight_decay
        self._parameters()

    if not TYPE_CHECKING:  # A checker that saw it would let any misspelt name pass.

        def __setattr__(self, name: str, value: object) -> None:
            if name[0] != "_" and name not in vars(self) and not hasattr(type(self), name):
                self._need_new_attribute(name)
            object.__setattr__(self, name, value)

    def _need_new_attribute(self, name: str) -> None:
        """Only a subclass's own code could read it."""
        if mentions(type(self), name):
            return
        known = ["lr", *self._choices.own.keys() - {"lr_scale"}]
        close = [x for x in (_OTHER_NAMES.get(name), *get_close_matches(name, known)) if x in known]
        if close or is_ours(type(self)):
            meant = f"`{close[0]}`" if close else ", ".join(sorted(known))
            raise brief(AttributeError, f"{type(self).__name__} has no `{name}`; it has {meant}")

    def _chose(self, names: Iterable[str], settings: Settings) -> None:
        if not self._has_loaded and RECORDER.get() is None and not self._steps.peek():
            self._choices.note_initial(names, settings)

    def _state_names(self, settings: Settings) -> tuple[str, ...]:
        """The tensors that the formula keeps for a parameter."""
        raise NotImplementedError

    def _formula(self, settings: Settings, dtype: str | None, lr: float, n: float) -> Formula:
        """A parameter's step number `n`, as a function of its weights, state and gradient."""
        raise NotImplementedError

    def _momentum_setting(self, momentum: float) -> Settings:
        return {"momentum": non_negative("group", "momentum", momentum)}

    @property
    def lr(self) -> float:
        """The next step's learning rate. Assign a number, or a function of the step.

        `opt.lr *= 0.5` halves a schedule from here on.
        """
        return self._rate.shown(self._recorded_steps())

    @lr.setter
    def lr(self, lr: Rate) -> None:
        self._rate.set(lr)

    @property
    def steps(self) -> int:
        """How many steps have been taken, which is what a schedule is given."""
        return cast(int, self._steps.shown("opt.steps", int))

    def group(
        self,
        where: Where,
        *,
        lr_scale: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
    ) -> list[str]:
        """Give some parameters their own settings, and return their names.

        `where` is a predicate on name and tensor, or the number of a `Path`'s group. Where groups
        overlap, the later call wins. Adam's momentum is the first of its `betas`.
        """
        need_eager("change an optimizer's groups")
        if not callable(where):
            where = need_count("group", "where", where)
        settings = self._group_settings(lr_scale, weight_decay, momentum)
        names = [slot.name for slot in self._list() if selects(where, slot)]
        # Those given go last, so that they win.
        for name, value in settings.items():
            self._choices.groups.pop((where, name), None)
            self._choices.groups[where, name] = value
        self._chose(names, settings)
        Guard.disturb()
        return names

    def _group_settings(
        self,
        lr_scale: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
    ) -> Settings:
        given = {"lr_scale": lr_scale, "weight_decay": weight_decay}
        settings = {k: non_negative("group", k, v) for k, v in given.items() if v is not None}
        return settings if momentum is None else settings | self._momentum_setting(momentum)

    @ARGUMENTS.explained
    def step(self, grads: Gradients, *, allow_unused: bool | None = None) -> None:
        """Update the trainable parameters.

        One without a gradient raises `TapeError` before anything changes. With `allow_unused`,
        here or in the constructor, it and its state are left as they are.
        """
        if not isinstance(grads, Gradients):
            raise TapeError(
                f"step needs the result of `loss.backward()` but gets a {type(grads).__name__}; "
                "`tt.Gradients({parameter: gradient})` makes one from tensors"
            )
        if MONITORS and MONITORS[0].idle:
            MONITORS[0].run_update(self, grads, lambda: self.step(grads, allow_unused=allow_unused))
            return
        work = self._pair(grads, self._allow_unused if allow_unused is None else allow_unused)
        lr = self._rate.get(self._recorded_steps())
        alone = list(work)
        packs: list[Pack] = []
        if (recorder := RECORDER.get()) is not None:
            recorder.notes[self] += 1
        else:
            if self._plan is None or self._plan[0] != alone:
                self._plan = alone, *plan(alone)
            _, alone, packs = self._plan
        with Uninterrupted():
            for slot in alone:
                slot.step(self._formula, work[slot], lr)
            for pack in packs:
                pack.step(self._formula, work, lr)
            self._steps.count()

    def _pair(self, grads: Gradients, allow_unused: bool) -> dict[Slot, Value]:
        """Each parameter that is to change, with its gradient."""
        found = grads._parameters
        # A list or a dict does not say when it gains or loses a layer, but the gradients show it.
        if self._listed_at != Guard.epoch or found.keys() != self._leaves:
            self._list()
            need_kept(found)
        work: dict[Slot, Value] = {}
        unused = []
        recorder = RECORDER.get()
        for slot in self._slots:
            cell = slot.parameter._cell
            if cell.role != HISTORY:
                continue
            if (held := found.get(cell.origin)) is None:
                unused.append(slot.name)
                continue
            grad, value = held.value, cell.value
            if grad.spec != value.spec and not is_wide_sum(grad, value):
                raise DTypeError(
                    f"`{slot.name}` is {value.dtype} but its gradient is {grad.dtype}; "
                    "convert the model before the forward pass"
                )
            if grad.device is not value.device:
                raise DeviceError(
                    f"`{slot.name}` is on {value.device.name} but its gradient is on "
                    f"{grad.device.name}; move the model before the forward pass"
                )
            if recorder is not None:
                work[slot] = recorder.read(held)
            else:
                work[slot] = held.concrete("a step") if grad.level else grad
        if unused and not allow_unused:
            raise TapeError(_no_gradient(unused))
        if not self._slots:
            raise ConfigError(
                f"{type(self).__name__} has no parameters to update; make them with `nn.parameter` "
                "and keep them in attributes, lists, tuples or dicts"
            )
        if not work and not allow_unused:
            raise TapeError(
                f"every parameter of {type(self).__name__} is frozen, so a step would change "
                "nothing; `unfreeze()` some, or pass `allow_unused=True`"
            )
        return work

    def _parameters(self) -> dict[str, Variable]:
        everything = contents(self._model)
        variables = variables_in(everything)
        need_trained(everything)
        for name, item, route, owner, _ in everything:
            is_listed = owner is None and route is Route.DIRECT
            if is_listed and isinstance(item, Core) and not is_variable(item):
                raise ConfigError(
                    f"{type(self).__name__} cannot train `{name}`, which is not a parameter; "
                    "make it with `nn.parameter`"
                )
        return by_name(distinct((x.name, x.item) for x in variables if x.item._cell.is_parameter))

    def _list(self) -> list[Slot]:
        """The model's parameters as they are now. Those seen before keep their state."""
        known = {slot.parameter._cell: slot for slot in self._slots}
        slots = []
        for name, parameter in self._parameters().items():
            slot = known.get(parameter._cell) or Slot(parameter)
            slot.name = name
            slot.settings = self._choices.own | self._choices.grouped(slot)
            slot.state_names = self._state_names(slot.settings)
            slots.append(slot)
        cells = [slot.parameter._cell for slot in slots]
        self._leaves = {cell.origin for cell in cells if cell.role == HISTORY}
        self._slots, self._listed_at = slots, Guard.epoch
        layout = [(x, x.settings, x.parameter._spec, x.parameter.device) for x in slots]
        if layout != self._layout:
            self._layout, self._plan = layout, None
        return slots

    def _recorded_steps(self) -> int:
        recorder = RECORDER.get()
        return 0 if recorder is None else self._watch(recorder)

    def _watch(self, recorder: Recorder) -> int:
        """Guard what a recorded step relies on, and say how many the recording has so far."""

        def look() -> object:
            slots = [(slot, slot.settings, slot.parameter._cell.role) for slot in self._list()]
            return slots, self._rate.schedule, self._rate.awaits_schedule

        if self not in recorder.notes:
            seen, what = look(), f"a setting or a parameter of {type(self).__name__} changed"
            recorder.guards.append(Guard(what, lambda: look() == seen))
        earlier: int = recorder.notes.setdefault(self, 0)
        return earlier

    def state_dict(self) -> dict[str, Variable]:
        """The step counts, a learning rate that is a number, and each parameter's state."""
        cells = {"step": self._steps._cell}
        if self._rate.schedule is None and not self._rate.awaits_schedule:
            cells["lr"] = self._rate.number._cell
        for slot in self._list():
            cells |= slot.cells()
        state = StateDict({name: new(read(cell), DATA) for name, cell in cells.items()})
        state.description = self._description()
        return state

    def _description(self) -> dict[str, Any]:
        ended = {"ended_schedule": True} if self._rate.ended_schedule else {}
        return self._choices.description(self._list()) | {"lr_factor": self._rate.factor} | ended

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> LoadReport:
        """Take over a `state_dict()`, with its settings: all of it, or on any problem none."""
        need_state(state)
        staged = self._stage(*split_description(state))
        return staged.finish(f"this state into {type(self).__name__}", strict)

    def _stage(
        self, state: Mapping[str, Any], description: Any, fresh: Collection[Cell] = ()
    ) -> Staged:
        staged, left, slots = Staged(), dict(state), self._list()
        choices, factor, ended = self._choices, 1.0, False
        if description is not None:
            names = [slot.name for slot in slots if f"{slot.name}.step" in left]
            try:
                saved = read_choices(description, names, self._checked, self._group_settings)
                factor = non_negative("a schedule", "lr_factor", description["lr_factor"])
                ended = description.get("ended_schedule") is True
                staged.problems += choices.conflicts(saved)
                saved.earlier_groups = choices.earlier_groups | choices.groups
                choices = saved
            except (ConfigError, LookupError, TypeError, AttributeError) as error:
                staged.problems.append(f"its settings are corrupt, or another kind's ({error})")
        self._stage_rate(staged, left, factor, ended)
        for slot in slots:
            if slot.parameter._cell in fresh:
                left.setdefault(f"{slot.name}.step", 0.0)
            slot.stage(staged, left, self._state_names(choices.own | choices.grouped(slot)))
        staged.unexpected = list(left)
        staged.changes.append(partial(self._take_choices, choices))
        return staged

    def _checked(self, saved: Settings) -> Settings:
        kind, names = type(self), self._choices.own.keys() - {"lr_scale"}
        checked = {x: getattr(kind, x).check(kind.__name__, x, saved[x]) for x in names}
        return self._choices.own | checked

    def _take_choices(self, choices: Choices) -> None:
        self._choices, self._has_loaded = choices, True
        Guard.disturb()

    def _stage_rate(self, staged: Staged, left: dict[str, Any], factor: float, ended: bool) -> None:
        steps = stage_count(staged, left, "step", self._steps)
        if "lr" not in left:
            staged.changes += [partial(self._rate.resume, None, factor)] * (steps is not None)
        elif (lr := staged.convert("lr", left.pop("lr"), SCALAR)) is not None:
            if 0 <= lr.array < math.inf:
                staged.changes.append(partial(self._rate.resume, float(lr.array), factor, ended))
            else:
                staged.problems.append(f"`lr`: needs a rate of 0 or more but gets {lr.array}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_listed_at": -1, "_leaves": set(), "_plan": None}

    def __repr__(self) -> str:
        settings = {"lr": self._rate.schedule or self._rate.number.peek(), **self._choices.own}
        del settings["lr_scale"]
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})"


def _no_gradient(names: list[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names[:12])
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return (
        f"there is no gradient for {listed}{more}, so nothing was changed; make the loss depend on "
        "every trainable parameter, `freeze()` the others, or pass `allow_unused=True`"
    )

"""What the optimizers share: parameters, groups, the learning rate and the state."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar, cast

from .._errors import ConfigError, DeviceError, DTypeError, TapeError
from .._errors.explaining import explains_attributes
from .._errors.training_advice import GROUPS, OPTIM_METHODS
from .._ops.base import Value
from .._ops.monitoring import MONITORS
from .._tensor.autodiff.gradients import Gradients, is_wide_sum
from .._tensor.cell import DATA, HISTORY
from .._tensor.core import Core, new
from .._tensor.staging.recording import RECORDER, Guard, Recorder, Register, live_float, read
from .._tensor.variables import Formula
from ..nn._arguments import need_range
from ..nn._holder import Holder
from ..nn._module import Layer
from ..nn._settings import need_count, need_number
from ..nn._state import LoadReport, Staged, need_state
from ..nn._variables import Variable, all_variables, by_name, distinct, is_variable, tag_of, walk
from ..nn._watching import Same
from ._packing import Pack, plan
from ._slot import SCALAR, Settings, Slot, stage_count
from ._spellings import ARGUMENTS

Model: TypeAlias = Holder | Layer[Any, Any] | Mapping[str, Any]
Rate: TypeAlias = float | Callable[[int], float]
Where: TypeAlias = int | Callable[[str, Variable], bool]
Kind = TypeVar("Kind")


def non_negative(owner: str, name: str, value: object) -> float:
    return need_number(owner, name, value, low=0)


class Setting(Generic[Kind]):
    """A writable attribute that is checked, and that compiled steps follow."""

    def __init__(self, check: Callable[[str, str, Any], Kind]) -> None:
        self.check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Optimizer, owner: type) -> Kind:
        return cast(Kind, self if optimizer is None else optimizer._settings[self.name])

    def __set__(self, optimizer: Optimizer, value: Kind) -> None:
        optimizer._settings[self.name] = self.check(type(optimizer).__name__, self.name, value)
        Guard.disturb()


def need_model(op: str, model: object) -> None:
    if not isinstance(model, Holder | Mapping):
        grouped = isinstance(model, list) and any(isinstance(item, Mapping) for item in model)
        several = GROUPS if grouped else 'a mapping such as `{"net": net, "w": w}` joins several'
        raise ConfigError(
            f"{op} needs a module, a store or a mapping of names to parameters but gets a "
            f"{type(model).__name__}; pass the model itself, not its `parameters()`; {several}"
        )


@explains_attributes("an optimizer", OPTIM_METHODS)
class Optimizer:
    """The base of the optimizers. Parameters that the model gains later join at the next step."""

    weight_decay = Setting(non_negative)

    def __init__(self, model: Model, lr: Rate, weight_decay: float, allow_unused: bool) -> None:
        need_model(type(self).__name__, model)
        if isinstance(model, Mapping):
            _need_variables(type(self).__name__, model)
        self._model = model
        self._settings: Settings = {"lr_scale": 1.0}
        self._groups: dict[tuple[Where, str], float] = {}
        self._slots: list[Slot] = []
        self._steps, self._rate = Register(0), Register(0)
        self._schedule: Callable[[int], float] | None = None
        self._listed_at = -1
        self._layout: object = None  # what the eager plan was made for
        self._plan: tuple[list[Slot], list[Slot], list[Pack]] | None = None
        self._met: set[object] = set()  # the parameters of any model whose gradients came here
        self._allow_unused = allow_unused
        self.lr = lr
        self.weight_decay = weight_decay
        distinct(all_variables(model))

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
        """The next step's learning rate. Assign a number, or a function of the step."""
        recorder, schedule = RECORDER.get(), self._schedule
        earlier = 0 if recorder is None else self._watch(recorder)
        if schedule is None:
            return self._rate.get()

        def scheduled() -> float:
            step = int(self._steps.peek()) + earlier
            return non_negative(f"{type(self).__name__} at step {step}", "lr", schedule(step))

        return live_float(scheduled)

    @lr.setter
    def lr(self, lr: Rate) -> None:
        if not callable(lr):
            self._rate.set(need_range(type(self).__name__, "lr", lr))
        if self._schedule is not (schedule := lr if callable(lr) else None):
            self._schedule = schedule
            Guard.disturb()

    @property
    def steps(self) -> int:
        """How many steps have been taken, which is what a schedule is given."""
        return int(self._steps.get())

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
        if not callable(where):
            where = need_count("group", "where", where)
        given = {"lr_scale": lr_scale, "weight_decay": weight_decay}
        settings = {k: non_negative("group", k, v) for k, v in given.items() if v is not None}
        if momentum is not None:
            settings |= self._momentum_setting(momentum)
        names = [slot.name for slot in self._list() if _selects(where, slot)]
        # Those given go last, so that they win.
        for name, value in settings.items():
            self._groups.pop((where, name), None)
            self._groups[where, name] = value
        Guard.disturb()
        return names

    @ARGUMENTS.explained
    def step(self, grads: Gradients, *, allow_unused: bool | None = None) -> None:
        """Update the trainable parameters.

        One without a gradient raises `TapeError` before anything changes. With `allow_unused`,
        here or in the constructor, it and its state are left as they are.
        """
        if not isinstance(grads, Gradients):
            raise TapeError(
                f"step needs the result of `loss.backward()` but gets a {type(grads).__name__}"
            )
        if MONITORS and MONITORS[0].idle:
            MONITORS[0].run_update(self, grads, lambda: self.step(grads, allow_unused=allow_unused))
            return
        work = self._pair(grads, self._allow_unused if allow_unused is None else allow_unused)
        lr = self.lr
        alone = list(work)
        packs: list[Pack] = []
        if (recorder := RECORDER.get()) is not None:
            recorder.notes[self] += 1
        else:
            if self._plan is None or self._plan[0] != alone:
                self._plan = alone, *plan(alone)
            _, alone, packs = self._plan
        for slot in alone:
            slot.step(self._formula, work[slot], lr)
        for pack in packs:
            pack.step(self._formula, work, lr)
        self._steps.set(self._steps.get() + 1)

    def _pair(self, grads: Gradients, allow_unused: bool) -> dict[Slot, Value]:
        """Each parameter that is to change, with its gradient."""
        found = grads._parameters
        if self._listed_at != Guard.epoch or not self._met.issuperset(found):
            self._list()
            self._met.update(found)
        work: dict[Slot, Value] = {}
        unused = []
        recorder = RECORDER.get()
        for slot in self._slots:
            cell = slot.parameter._cell
            if cell.role != HISTORY:
                continue
            if (held := found.get(cell.origin)) is None:
                unused.append(slot.name)
            elif held.value.spec != cell.value.spec and not is_wide_sum(held.value, cell.value):
                raise DTypeError(
                    f"`{slot.name}` is {cell.value.dtype} but its gradient is {held.value.dtype}; "
                    "convert the model before the forward pass"
                )
            elif held.value.device is not cell.value.device:
                raise DeviceError(
                    f"`{slot.name}` is on {cell.value.device.name} but its gradient is on "
                    f"{held.value.device.name}; move the model before the forward pass"
                )
            elif recorder is not None:
                work[slot] = recorder.read(held)
            else:
                work[slot] = held.concrete("a step") if held.value.level else held.value
        if unused and not allow_unused:
            raise TapeError(_no_gradient(unused))
        if not self._slots:
            raise ConfigError(
                f"{type(self).__name__} has no parameters to update; make them with `nn.parameter` "
                "and keep them in attributes, lists, tuples or dicts"
            )
        return work

    def _list(self) -> list[Slot]:
        """The model's parameters as they are now. Those seen before keep their state."""
        known = {slot.parameter._cell: slot for slot in self._slots}
        parameters = distinct(x for x in all_variables(self._model) if x[1]._cell.is_parameter)
        slots = []
        for name, parameter in by_name(parameters).items():
            slot = known.get(parameter._cell) or Slot(parameter)
            slot.name, settings = name, dict(self._settings)
            for (where, setting), value in self._groups.items():
                if _selects(where, slot):
                    settings[setting] = value
            slot.settings, slot.state_names = settings, self._state_names(settings)
            slots.append(slot)
        self._slots, self._listed_at, self._met = slots, Guard.epoch, set()
        layout = [(x, x.settings, x.parameter._spec, x.parameter.device) for x in slots]
        if layout != self._layout:
            self._layout, self._plan = layout, None
        return slots

    def _watch(self, recorder: Recorder) -> int:
        """Guard what a recorded step relies on, and say how many the recording has so far."""

        def look() -> object:
            slots = [(slot, slot.settings, slot.parameter._cell.role) for slot in self._list()]
            return slots, Same(self._schedule)

        if self not in recorder.notes:
            seen, what = look(), f"a setting or a parameter of {type(self).__name__} changed"
            recorder.guards.append(Guard(what, lambda: look() == seen))
        earlier: int = recorder.notes.setdefault(self, 0)
        return earlier

    def state_dict(self) -> dict[str, Variable]:
        """The step counts, a learning rate that is a number, and each parameter's state."""
        cells = {"step": self._steps._cell}
        if self._schedule is None:
            cells["lr"] = self._rate._cell
        for slot in self._list():
            cells |= slot.cells()
        return {name: new(read(cell), DATA) for name, cell in cells.items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> LoadReport:
        """Take over a `state_dict()`: all of it, or on any problem none. Settings are not in it."""
        return self._stage(state, strict).finish(f"this state into {type(self).__name__}")

    def _stage(self, state: Mapping[str, Any], strict: bool) -> Staged:
        need_state(state)
        staged, left = Staged(), dict(state)
        stage_count(staged, left, "step", self._steps)
        # A schedule may take over from a number, and a number from a schedule.
        if "lr" in left and (lr := staged.convert("lr", left.pop("lr"), SCALAR)) is not None:
            if 0 <= lr.array < math.inf:
                staged.changes.append(partial(self._rate.set, float(lr.array)))
            else:
                staged.problems.append(f"`lr`: needs a rate of 0 or more but gets {lr.array}")
        for slot in self._list():
            slot.stage(staged, left)
        staged.unexpected = list(left)
        if strict:
            staged.need_all()
        return staged

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_listed_at": -1, "_met": set(), "_plan": None}

    def __repr__(self) -> str:
        settings = {"lr": self._schedule or self._rate.peek(), **self._settings}
        del settings["lr_scale"]
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})"


def _selects(where: Where, slot: Slot) -> bool:
    if callable(where):
        return bool(where(slot.name, slot.parameter))
    return tag_of(slot.parameter).group == where


def _need_variables(owner: str, model: Mapping[str, Any]) -> None:
    for key, value in model.items():
        for name, found in walk(value, str(key), above=(id(model),), deep=False):
            if isinstance(found, Core) and not is_variable(found):
                raise ConfigError(
                    f"{owner} cannot train `{name}`, which is not a parameter; "
                    "make it with `nn.parameter`"
                )


def _no_gradient(names: list[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names[:12])
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return (
        f"there is no gradient for {listed}{more}, so nothing was changed; make the loss depend on "
        "every trainable parameter, `freeze()` the others, or pass `allow_unused=True`"
    )

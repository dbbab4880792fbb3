"""`World`: what the ranks of a job do together."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any, NoReturn, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from .._checkpoint.archive import MAX_BYTES, FilePath
from .._checkpoint.models import Optimizers
from .._devices.device import Device
from .._errors import ConfigError, DTypeError, ShapeError, TapeError
from .._ops.base import Concrete, Value, from_host
from .._ops.live import LiveFloat
from .._shapes.dtypes import need_float
from .._state.loading import LoadReport
from .._state.saved import Saved
from .._state.variables import Model, all_variables, distinct, need_eager, need_model, unwrapped
from .._tensor.autodiff.gradients import Gradients
from .._tensor.autodiff.history import Leaf
from .._tensor.cell import CUT, DATA, HISTORY, Cell
from .._tensor.core import Core, wrap
from .._tensor.staging.recording import FLOAT, fresh, live, read
from .._tensor.tensor import AnyTensor, Tensor
from .._tensor.variables import is_trainable
from ..data import Batches
from ..nn._settings import need_number
from . import _saving
from ._averaging import average, describe
from ._group import Group, Purpose
from ._launch import join
from ._replicas import Replicas
from ._shards import Shards
from ._shares import Shares

Averaged = TypeVar("Averaged", bound=Gradients | AnyTensor)
Item = TypeVar("Item")


class World:
    """The processes that train together, as `init` returns them.

    Every rank must call the same methods in the same order. Ranks that do not get a `ConfigError`.
    """

    def __init__(self, group: Group) -> None:
        self._group = group
        self._shares, self._replicas = Shares(), Replicas()
        # A name and a number that mean one parameter on every rank, in whatever order it is met.
        self._places: WeakKeyDictionary[Cell, tuple[str, int]] = WeakKeyDictionary()
        self._counter = count()

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._group.rank

    @property
    def size(self) -> int:
        """The number of processes."""
        return self._group.size

    @property
    def local_rank(self) -> int:
        """This process's number among those on its machine, as in `f"cuda:{world.local_rank}"`."""
        return self._group.local_rank

    def broadcast(self, model: Model) -> None:
        """Give every rank rank 0's parameters, buffers and drawn plain tensors, in place.

        If names, shapes, dtypes, ties or frozen flags differ, every rank raises a `ConfigError`
        that lists the differences, and nothing changes.
        """
        need_model("broadcast", model)
        need_eager("broadcast a model")
        cells = self._compare("`world.broadcast`", model)
        for cell in cells if self.size > 1 else ():
            value = cell.concrete("a broadcast")
            array = np.array(value.device.to_host(value.array), order="C")
            self._group.broadcast(array)
            if self.rank > 0:
                cell.write(Concrete(value.spec, value.device.from_host(array), value.device))

    def _compare(self, action: str, model: Model) -> list[Cell]:
        """The model's variables, once they are known to be alike on every rank."""
        drawn = [(k, x.tensor) for k, x in Saved(unwrapped(model)).plain.items() if x.is_drawn]
        variables = all_variables(unwrapped(model)) + drawn
        first = {x._cell: name for name, x in distinct(variables)}
        if not first:
            raise ConfigError(f"{action} finds no parameters or buffers; pass the model itself")
        things = [
            (f"`{name}`", _kind(x) if first[x._cell] == name else f"tied to `{first[x._cell]}`")
            for name, x in variables
        ]
        trouble, cure = "the ranks' models differ", "build the same model on every rank"
        self._group.meet(Purpose(action, things, trouble, cure))
        self._places.update({cell: (name, next(self._counter)) for cell, name in first.items()})
        return list(first)

    def average(self, value: Averaged, *, weight: float | AnyTensor | None = None) -> Averaged:
        """The mean over the ranks of gradients, or of a float tensor such as a loss.

        `weight` is how many samples or tokens this rank's mean loss was taken over, and may be 0.
        In a loop over `shard` it is by default the size of this rank's batch, and elsewhere 1.
        Where batches were read ahead, so that the default could be wrong, it must be given.
        Gradients of traced inputs stay this rank's own. It works inside `tt.compile`.
        """
        weigh = self._weigher(weight, isinstance(value, Gradients))
        if isinstance(value, Gradients):
            return cast(Averaged, self._average_gradients(value, weigh))
        if not isinstance(value, Core):
            raise DTypeError(
                f"average needs gradients or a tensor but gets {type(value).__name__}; pass "
                "`loss.backward()`, or convert a number with `tt.tensor`"
            )
        need_float("average", value._spec.dtype)
        if value._owns_tape:
            raise TapeError(
                "no gradient flows between ranks, so average cannot take a tensor that owns a "
                "tape; average `loss.backward()` to train, and `loss.detach()` to report"
            )
        cell = value._cell
        mean = read(cell)
        if self.size > 1:
            [mean] = self._average([("the tensor", mean)], weigh, [])
        lost = cell.origin.source if cell.origin and cell.role in (HISTORY, CUT) else None
        return cast(Averaged, wrap(Cell(fresh(mean), CUT if lost else DATA, lost)))

    def _average_gradients(self, grads: Gradients, weigh: Callable[[Device], Value]) -> Gradients:
        if self.size == 1:
            return grads
        values = grads._rounded()
        if not values:
            raise TapeError(
                "average gets no parameter's gradient; a rank with an empty batch runs the model "
                "and `backward` on it like the others"
            )
        leaves = sorted(values, key=self._place)
        named = [(f"the gradient of `{self._place(x)[0]}`", values[x]) for x in leaves]
        means = self._average(named, weigh, leaves)
        return Gradients._of(dict(zip(leaves, means, strict=True)), grads._deferred)

    def _average(
        self, named: list[tuple[str, Value]], weigh: Callable[[Device], Value], leaves: list[Leaf]
    ) -> list[Value]:
        def checksum(device: Device) -> Concrete:
            self._shares.note_average(of_gradients=bool(leaves))
            return from_host(np.array(self._replicas.checksum(leaves), np.float64), device)

        def numbers(device: Device) -> tuple[Value, Value]:
            return weigh(device), live(partial(checksum, device), FLOAT, device)

        return average(self._group, self._replicas, named, numbers)

    def _place(self, leaf: Leaf) -> tuple[str, int]:
        cell = leaf.cell()
        known = None if cell is None else self._places.get(cell)
        return known or (leaf.name or "?", -1)

    def _weigher(self, weight: object, of_gradients: bool) -> Callable[[Device], Value]:
        if isinstance(weight, Tensor):
            if weight._spec.shape:
                raise ShapeError(f"average needs a scalar `weight` but gets {weight._spec}")
            return lambda device: read(weight.detach().to(device.name)._cell).astype("f64")
        if isinstance(weight, LiveFloat):
            return lambda device: Value(FLOAT, device).like(cast(float, weight))
        given = None if weight is None else need_number("average", "weight", weight, low=0)

        def now(device: Device) -> Concrete:
            number = self._shares.weight(of_gradients) if given is None else given
            return from_host(np.array(number, np.float64), device)

        return lambda device: live(partial(now, device), FLOAT, device)

    def shard(self, batches: Batches[Item]) -> Batches[Item]:
        """This rank's part of `tt.data.batches(...)`, which every rank makes of the whole data.

        Each rank gets `size` samples a step and the same number of steps, and no sample is
        repeated. The last step divides what is left, so a rank's batch may be short or empty.
        """
        if not isinstance(batches, Batches) or isinstance(batches, Shards):
            found = "sharded ones" if isinstance(batches, Shards) else type(batches).__name__
            raise ConfigError(f"shard needs what `tt.data.batches` returns but gets {found}")
        need_eager("shard batches")
        return Shards(batches, self._group, self._shares)

    def save(
        self, path: FilePath, model: Model, optimizer: Optimizers = None, extra: Any = None
    ) -> None:
        """`tt.save` from rank 0, with every rank's random streams. All wait until it is written."""
        need_eager("save a checkpoint")
        _saving.save(self._group, path, model, optimizer, extra)

    def load(
        self,
        path: FilePath,
        model: Model,
        optimizer: Optimizers = None,
        strict: bool = True,
        *,
        max_bytes: int = MAX_BYTES,
    ) -> LoadReport:
        """`tt.load` on every rank, each with its own random streams, and then `broadcast`."""
        need_model("load", model)
        need_eager("load a checkpoint")
        self._compare("`world.load`", model)
        report = _saving.load(self._group, path, model, optimizer, strict, max_bytes)
        self.broadcast(model)  # for what the file did not hold
        return report

    def barrier(self) -> None:
        """Wait until every rank has come here."""
        need_eager("wait at a barrier")
        self._group.meet(Purpose("`world.barrier`"))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise ConfigError("a World cannot be pickled; call `tt.distributed.init()` where needed")

    def __repr__(self) -> str:
        return f"<World: rank {self.rank} of {self.size}>"


def _kind(variable: Core) -> str:
    cell = variable._cell
    role = (
        "a parameter" if is_trainable(variable) else "frozen" if cell.is_parameter else "a buffer"
    )
    return f"{role} {describe(cell.value.spec, cell.value.device)}"


@cache
def init() -> World:
    """Join the processes that `mpiexec` started. Without `mpiexec`, this one is a world of one.

    From here on an uncaught exception on one rank ends them all, and ranks on one machine divide
    its cores. Later calls return the same world.

    >>> import typedtensor as tt
    >>> world = tt.distributed.init()
    >>> world.rank, world.size, world.average(tt.tensor([2.0])).tolist()
    (0, 1, [2.0])
    """
    return World(join())

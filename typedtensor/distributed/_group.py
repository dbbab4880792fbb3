"""The processes of a job, and what passes between them.

MPI hangs or mixes up data when ranks make different calls. So every exchange starts with `meet`,
the one call that is always the same, in which the ranks compare what they are about to do.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, Final, TypeAlias, TypeVar

import numpy as np

from .._devices.device import CPU, Array, Device
from .._errors import ConfigError
from .._tensor.conversion import HostArray
from ._nccl import Nccl

Item = TypeVar("Item")
Pair: TypeAlias = tuple[float, float]

_LONGEST_MESSAGE: Final = 1 << 28
"""In elements, since many MPI libraries count in 32 bits."""
_SPIN_SECONDS: Final = 0.02
_MOST_DIFFERENCES: Final = 8


class Purpose:
    """What a rank has come to do: an action, on named things that must be alike on all ranks."""

    def __init__(
        self, action: str, things: Iterable[tuple[str, str]] = (), trouble: str = "", cure: str = ""
    ) -> None:
        self.action, self.things, self.trouble, self.cure = action, list(things), trouble, cure
        digest = hashlib.blake2b(repr((action, self.things)).encode(), digest_size=6).digest()
        self.code = float(int.from_bytes(digest))  # 48 bits, which a float holds exactly


class Group:
    """A group of one, which needs no MPI."""

    rank, size, local_rank = 0, 1, 0

    def meet(self, purpose: Purpose, numbers: Pair = (0.0, 0.0)) -> list[Pair]:
        """Each rank's `numbers`, once all have come. All raise if their purposes differ."""
        return [numbers]

    def gather(self, item: Item) -> list[Item]:
        """Each rank's small Python object."""
        return [item]

    def broadcast(self, array: HostArray) -> None:
        """Overwrite a contiguous array with rank 0's."""

    def add_up(self, array: Array, device: Device) -> Array:
        """The sum of the ranks' flat f32 or f64 arrays. It may overwrite `array`."""
        return array


class MpiGroup(Group):
    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._comm = mpi.COMM_WORLD.Dup()  # The user's own messages cannot meet ours.
        self.rank, self.size = self._comm.Get_rank(), self._comm.Get_size()
        self._machine = self._comm.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank = self._machine.Get_rank()
        self._nccl: dict[Device, Nccl | None] = {}

    def meet(self, purpose: Purpose, numbers: Pair = (0.0, 0.0)) -> list[Pair]:
        mine, everyone = np.array([purpose.code, *numbers]), np.empty((self.size, 3))
        request = self._comm.Iallgather(mine, everyone)
        # MPI's own wait would hold a core, and ignore Ctrl-C, for as long as another rank is busy.
        patience = time.perf_counter() + _SPIN_SECONDS
        while not request.Test():
            if time.perf_counter() > patience:
                time.sleep(2e-4)
            elif hasattr(os, "sched_yield"):
                os.sched_yield()  # There may be more ranks than cores.
        codes, first, second = everyone.T.tolist()
        if len(set(codes)) > 1:
            raise ConfigError(_disagreement(self.gather(purpose)))
        return list(zip(first, second, strict=True))

    def gather(self, item: Item) -> list[Item]:
        return list(self._comm.allgather(item))

    def gather_locally(self, item: Item) -> list[Item]:
        """The objects of the ranks on this machine."""
        return list(self._machine.allgather(item))

    def broadcast(self, array: HostArray) -> None:
        for piece in _pieces(array.reshape(-1).view(np.uint8)):
            self._comm.Bcast(piece, root=0)

    def add_up(self, array: Array, device: Device) -> Array:
        if device is not CPU:
            if device not in self._nccl:
                self._nccl[device] = Nccl.connect(array, self.rank, self.gather)
            if (nccl := self._nccl[device]) is not None:
                nccl.add_up(array)
                return array
        host = device.to_host(array)
        for piece in _pieces(host):
            self._comm.Allreduce(self._mpi.IN_PLACE, piece, op=self._mpi.SUM)
        return device.from_host(host)


def _pieces(flat: HostArray) -> list[HostArray]:
    return [flat[at : at + _LONGEST_MESSAGE] for at in range(0, flat.size, _LONGEST_MESSAGE)]


def _disagreement(purposes: Sequence[Purpose]) -> str:
    first = purposes[0]
    rank, other = next((r, p) for r, p in enumerate(purposes) if p.code != first.code)
    if other.action != first.action:
        return (
            f"the ranks are out of step: rank 0 is at {first.action} but rank {rank} is at "
            f"{other.action}; every rank must make the same calls on `world` in the same order, "
            "and `world.shard` gives each the same number of steps"
        )
    ours, theirs = dict(first.things), dict(other.things)
    lines = [
        f"{name} is {ours.get(name, 'absent')} on rank 0 but "
        f"{theirs.get(name, 'absent')} on rank {rank}"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ] or [f"rank 0 and rank {rank} hold them in different orders"]
    if len(lines) > _MOST_DIFFERENCES:
        lines[_MOST_DIFFERENCES:] = [f"and {len(lines) - _MOST_DIFFERENCES} more"]
    return "\n  ".join([f"{first.action}: {first.trouble}; {first.cure}", *lines])

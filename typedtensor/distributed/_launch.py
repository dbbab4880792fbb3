"""Joining the job that started this process, and seeing to it that the job ends as a whole."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import select
import stat
import sys
import time
import traceback
from collections.abc import Sequence
from fractions import Fraction
from importlib import import_module
from types import TracebackType
from typing import Any, Final

from .._compiler.cpu import blas, toolchain
from .._errors import ConfigError
from ._group import Group, MpiGroup, Purpose

# What MPICH and its relatives, Open MPI and Slurm tell a process that they start.
_SIZES: Final = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS: Final = ("PMI_RANK", "PMI_ID", "PMIX_RANK")
_END: Final = Purpose("the end of the program")
_OUTPUT_SECONDS: Final = 0.2
"""A launcher that ends a job drops the output that it has not passed on yet."""


def join() -> Group:
    """The group that a launcher put this process in, or else a group of one."""
    sizes = [os.environ.get(name, "") for name in _SIZES]
    launched = next((int(size) for size in sizes if size.isdecimal()), None)
    if launched == 1 or (launched is None and os.environ.keys().isdisjoint(_RANKS)):
        return Group()
    mpi = _load_mpi()
    found = mpi.COMM_WORLD.Get_size()
    if launched is not None and found == 1:
        raise ConfigError(
            f"{launched} processes were started but MPI sees this one alone, so the launcher "
            "belongs to another MPI than mpi4py uses; run the `mpiexec` of this Python environment"
        )
    if found == 1:
        return Group()
    group = MpiGroup(mpi)
    _end_together(group, mpi)
    _share_cores(group)
    return group


def _load_mpi() -> Any:
    try:
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # The second is for a missing MPI library.
        raise ConfigError(
            f"this process is one of several started by mpiexec, but mpi4py cannot be loaded "
            f"({error}); install it and an MPI library with `pip install mpi4py mpich`"
        ) from error


def _end_together(group: Group, mpi: Any) -> None:
    process, show = os.getpid(), sys.excepthook

    def abort(error: BaseException) -> None:
        try:
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            what = "".join(traceback.format_exception_only(error))
            sys.stderr.write(f"rank {group.rank} of {group.size} ends the job: {what}")
            sys.stderr.flush()
            time.sleep(_OUTPUT_SECONDS)
        finally:
            mpi.COMM_WORLD.Abort(1)

    def active() -> bool:
        return os.getpid() == process and not mpi.Is_finalized()

    def on_error(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            if show is sys.__excepthook__:  # In one write, or the ranks' lines would mingle.
                sys.stderr.write("".join(traceback.format_exception(kind, error, trace)))
            else:
                show(kind, error, trace)
        finally:
            if active():
                abort(error)

    def on_exit() -> None:
        """`sys.exit` and an early return pass no hook, and would leave the others waiting."""
        if active():
            try:
                group.meet(_END)
            except (ConfigError, KeyboardInterrupt) as error:
                abort(error)

    sys.excepthook = on_error
    atexit.register(on_exit)


def _fail_before_joining(channel: int, opened: os.stat_result) -> None:
    """MPICH's launcher overlooks a rank that fails before MPI has started, and leaves the others
    waiting in `init` for ever. So send it, in the PMI protocol, a greeting and an abort."""
    if hasattr(sys, "last_value") and "mpi4py.MPI" not in sys.modules:  # an uncaught exception
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(channel), opened):
                time.sleep(_OUTPUT_SECONDS)
                os.write(channel, b"cmd=init pmi_version=1 pmi_subversion=1\n")
                if select.select([channel], [], [], 5)[0]:
                    os.read(channel, 1024)
                os.write(channel, b"cmd=abort exitcode=1\n")


def _watch_the_start() -> None:
    if os.environ.get("PMI_SIZE", "1") != "1" and os.environ.get("PMI_FD", "").isdecimal():
        channel = int(os.environ["PMI_FD"])
        with contextlib.suppress(OSError):  # A rank's child has the variable but not the channel.
            if stat.S_ISSOCK((opened := os.fstat(channel)).st_mode):
                atexit.register(_fail_before_joining, channel, opened)


_watch_the_start()


def fair_share(mine: set[int], everyone: Sequence[set[int]]) -> int:
    """A rank's threads, when each core is divided among the ranks that may run on it."""
    return max(1, int(sum(Fraction(1, sum(core in cores for cores in everyone)) for core in mine)))


def _share_cores(group: MpiGroup) -> None:
    affinity = getattr(os, "sched_getaffinity", None)
    mine = set(affinity(0) if affinity else range(os.cpu_count() or 1))
    threads = fair_share(mine, group.gather_locally(mine))
    if os.environ.get("OMP_NUM_THREADS", "").strip():
        return
    toolchain.limit_threads(threads)
    found = blas.find()
    if found is not None and found.get_threads and found.set_threads:
        before = ctypes.CFUNCTYPE(ctypes.c_int)(found.get_threads)()
        ctypes.CFUNCTYPE(None, ctypes.c_int)(found.set_threads)(min(before, threads))

"""Building C with the system's compiler, and loading the result."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple
from weakref import WeakValueDictionary, finalize

from ..._ops.functions import ERF_LIMIT, ERF_SERIES
from ..._ops.noise import NOISE_MULTIPLIERS
from . import blas
from . import cache as library_cache

# None of these lets the compiler change a result: NaN, inf and rounding stay as they are written.
_FLAGS: Final = (
    "-O2",
    "-shared",
    "-fPIC",
    "-fwrapv",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-w",
    *("-fno-gcse", "-fno-schedule-insns2", "-fno-tree-vrp"),  # These take time and gain nothing.
)
KERNEL_FLAGS: Final = ("-fopenmp-simd", "-ffp-contract=off", "-fno-strict-aliasing")
RUNTIME_FLAGS: Final = ("-fopenmp-simd", "-ffp-contract=fast", "-fno-strict-aliasing", "-pthread")
_FEWEST_KERNELS, _MOST_KERNELS = 12, 96
"""Of a library. A run of the compiler costs as much as four kernels, but has a core to itself."""

_loaded: Final[WeakValueDictionary[str, ctypes.CDLL]] = WeakValueDictionary()
_lasting: Final[set[ctypes.CDLL]] = set()
"""The runtime and the routines. A library of kernels is unloaded with the last plan that has it."""


class NoToolchain(Exception):
    """C cannot be built here. The message says why."""


class Routine(NamedTuple):
    """`tt_NAME` of `native/NAME.c`, built with these macros."""

    name: str
    macros: tuple[str, ...]

    def source(self) -> str:
        macros = [f"#define {macro}" for macro in self.macros]
        return "\n".join([*macros, _elements(), _native(f"{self.name}.c")])


class _Job(NamedTuple):
    source: str
    flags: tuple[str, ...]


def thread_count() -> int:
    """The cores that this process may use, or fewer if `OMP_NUM_THREADS` says so."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(asked) if asked.isdecimal() and int(asked) else 16, cores, 64)


def limit_threads(threads: int) -> None:
    """For a process that shares its cores with others. It holds for plans built earlier too."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    for library in [x for x in _lasting if hasattr(x, "tt_limit")]:
        library.tt_limit(threads)


@cache
def _native(name: str) -> str:
    """A file of C, with those of ours that it includes."""
    text = (Path(__file__).parent / "native" / name).read_text()
    return re.sub(r'#include "(.+)"', lambda match: _native(match[1]), text)


def _elements() -> str:
    constants = [
        f"#define ERF_LIMIT {ERF_LIMIT!r}f",
        f"#define ERF_SERIES {{{', '.join(map(repr, ERF_SERIES))}}}",
        f"#define NOISE_MULTIPLIERS {{{', '.join(f'{n}u' for n in NOISE_MULTIPLIERS)}}}",
    ]
    return "\n".join([*constants, _native("elements.h")])


def runtime_source() -> str:
    return _native("runtime.c")


def kernel_source(bodies: Sequence[str]) -> str:
    """A library with the functions `k0`, `k1` and so on."""
    functions = [
        f"int k{i}(char *const *args, i64 begin, i64 end) {{\n{body}\n}}"
        for i, body in enumerate(bodies)
    ]
    return "\n".join([_elements(), *functions])


@dataclass
class _Kernel:
    library: ctypes.CDLL
    address: int


_kernels: Final[WeakValueDictionary[tuple[str, ...], _Kernel]] = WeakValueDictionary()
"""Those that some plan has, by their compiler and body. No other plan builds them again."""


class Addresses(dict[str | Routine, int]):
    """That of the function for each routine and each body of a kernel, valid while this lives."""

    kernels: list[_Kernel]


def build(codes: Sequence[str | Routine]) -> tuple[ctypes.CDLL, Addresses]:
    """The runtime, and the functions for these codes."""
    command = _compiler()
    routines = [code for code in dict.fromkeys(codes) if isinstance(code, Routine)]
    bodies = [code for code in dict.fromkeys(codes) if isinstance(code, str)]
    kernels = {body: found for body in bodies if (found := _kernels.get((*command, body)))}
    bodies = [body for body in bodies if body not in kernels]
    size = min(max(-(-len(bodies) // thread_count()), _FEWEST_KERNELS), _MOST_KERNELS)
    groups = [bodies[start : start + size] for start in range(0, len(bodies), size)]
    jobs = [_Job(x, RUNTIME_FLAGS) for x in [runtime_source(), *map(Routine.source, routines)]]
    jobs += [_Job(kernel_source(group), KERNEL_FLAGS) for group in groups]
    runtime, *libraries = _libraries(command, jobs)
    widths = {ctypes.c_int.in_dll(x, "tt_vector_bytes").value for x in libraries[: len(routines)]}
    if len(widths) > 1:
        raise NoToolchain(f"{command[0]} can build only some of the code for this processor")
    found = blas.find()
    controls = (found.get_threads, found.set_threads) if found else (0, 0)
    ctypes.PYFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
        address(runtime, "tt_start")
    )(thread_count(), *controls)
    _lasting.update([runtime, *libraries[: len(routines)]])
    addresses = Addresses()
    for routine, library in zip(routines, libraries, strict=False):
        ctypes.c_void_p.in_dll(library, "tt_runtime").value = address(runtime, "tt_services")
        addresses[routine] = address(library, f"tt_{routine.name}")
    for group, library in zip(groups, libraries[len(routines) :], strict=True):
        for i, body in enumerate(group):
            kernels[body] = _kernels[(*command, body)] = _Kernel(library, address(library, f"k{i}"))
    addresses |= {body: kernel.address for body, kernel in kernels.items()}
    addresses.kernels = list(kernels.values())
    return runtime, addresses


def address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def _compiler() -> list[str]:
    if os.name != "posix":
        raise NoToolchain("native code is built on Linux and macOS only")
    chosen = os.environ.get("CC")
    for name, *options in (
        [shlex.split(chosen)] if chosen and chosen.strip() else [["cc"], ["gcc"], ["clang"]]
    ):
        if path := shutil.which(name):
            return [path, *options]
    raise NoToolchain(
        f"CC names {chosen!r}, which was not found" if chosen else "no C compiler was found"
    )


@cache
def _processor() -> str:
    """What decides the code that `-march=native` gives."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            lines = file.read(1 << 14).split("\n\n")[0].splitlines()
    except OSError:
        return platform.machine() + platform.node()
    wanted = ("model", "flags", "Features", "CPU", "isa")
    return platform.machine() + "".join(line for line in lines if line.startswith(wanted))


def _libraries(command: list[str], jobs: Sequence[_Job]) -> list[ctypes.CDLL]:
    program = os.stat(command[0])
    identity = repr((command, program.st_size, program.st_mtime_ns, _processor(), _FLAGS))
    keys = [
        hashlib.sha256(f"{identity}{x.flags}{x.source}".encode()).hexdigest()[:32] for x in jobs
    ]
    found = {key: library for key in keys if (library := _loaded.get(key))}
    if missing := {key: job for key, job in zip(keys, jobs, strict=True) if key not in found}:
        try:
            where = library_cache.folder()
            with tempfile.TemporaryDirectory(prefix="build-", dir=where) as temporary:
                found |= _load(command, missing, where, Path(temporary))
        except OSError as error:
            raise NoToolchain(f"built code could not be stored or loaded: {error}") from error
    return [found[key] for key in keys]


def _load(
    command: list[str], jobs: dict[str, _Job], where: Path, folder: Path
) -> dict[str, ctypes.CDLL]:
    """Takes each library from the cache, or else builds it, with a compiler for each core."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    tuning = "-march=native" if x86 else "-mcpu=native"
    running: dict[str, subprocess.Popen[str]] = {}
    found: dict[str, ctypes.CDLL] = {}

    def start(key: str, *more: str) -> None:
        source, flags = jobs[key]
        running[key] = _compile([*command, *_FLAGS, *flags, *more], source, folder / key)

    def load(key: str, library: bytes) -> None:
        # The process maps a copy of its own, which nothing done to the cache can harm.
        (folder / f"{key}.so").write_bytes(library)
        loaded = ctypes.CDLL(str(folder / f"{key}.so"))
        finalize(loaded, _ctypes.dlclose, loaded._handle).atexit = False
        found[key] = _loaded.setdefault(key, loaded)

    def finish(key: str) -> None:
        errors = running[key].communicate()[1]
        if running[key].returncode > 0:  # The tools may not know this processor.
            start(key)
            errors = running[key].communicate()[1]
        if status := running.pop(key).returncode:
            raise NoToolchain(f"{command[0]} failed: {errors.strip()[:400] or status}")
        load(key, (built := folder / key / "built.so").read_bytes())
        library_cache.keep(where, key, built)

    try:
        for key in jobs:
            if (library := library_cache.fetch(where, key)) is not None:
                load(key, library)
                continue
            if len(running) >= thread_count():
                finish(next(iter(running)))
            start(key, tuning)
        for key in list(running):
            finish(key)
    finally:
        for process in running.values():
            with process, contextlib.suppress(OSError):
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)
    return found


def _compile(command: list[str], source: str, folder: Path) -> subprocess.Popen[str]:
    """It has a session of its own, so a Ctrl-C that the program handles does not end it."""
    folder.mkdir(exist_ok=True)
    (folder / "source.c").write_text(source)
    return subprocess.Popen(
        [*command, "source.c", "-o", "built.so", "-lm"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    )

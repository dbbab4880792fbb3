"""Building C with the system's compiler, and loading the result."""

from __future__ import annotations

import _ctypes
import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
)
KERNEL_FLAGS: Final = ("-fopenmp-simd", "-ffp-contract=off", "-fno-strict-aliasing")
RUNTIME_FLAGS: Final = ("-fopenmp-simd", "-ffp-contract=fast", "-fno-strict-aliasing", "-pthread")
_KERNELS_PER_LIBRARY: Final = 24

_loaded: Final[WeakValueDictionary[str, ctypes.CDLL]] = WeakValueDictionary()
_lasting: Final[set[ctypes.CDLL]] = set()
"""The runtime and the routines. A library of kernels is unloaded with the last plan that has it."""


class NoToolchain(Exception):
    """C cannot be built here. The message says why."""


class Routine(NamedTuple):
    """The function `tt_NAME` of `native/NAME.c`, built with these macros."""

    name: str
    macros: tuple[str, ...]

    def source(self) -> str:
        macros = [f"#define {macro}" for macro in self.macros]
        return "\n".join([*macros, _elements(), _native(f"{self.name}.c")])


def thread_count() -> int:
    """The cores that this process may use, or fewer if `OMP_NUM_THREADS` says so."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(asked) if asked.isdecimal() and int(asked) else 16, cores, 64)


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
    command, where = _compiler(), library_cache.folder()
    routines = [code for code in dict.fromkeys(codes) if isinstance(code, Routine)]
    bodies = [code for code in dict.fromkeys(codes) if isinstance(code, str)]
    kernels = {body: found for body in bodies if (found := _kernels.get((*command, body)))}
    bodies = [body for body in bodies if body not in kernels]
    size = _KERNELS_PER_LIBRARY
    groups = [bodies[start : start + size] for start in range(0, len(bodies), size)]
    jobs = [
        (source, RUNTIME_FLAGS) for source in [runtime_source(), *map(Routine.source, routines)]
    ]
    jobs += [(kernel_source(group), KERNEL_FLAGS) for group in groups]
    with ThreadPoolExecutor(thread_count()) as pool:
        runtime, *libraries = pool.map(lambda job: _library(command, where, *job), jobs)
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


def _library(command: list[str], where: Path, source: str, flags: Sequence[str]) -> ctypes.CDLL:
    program = os.stat(command[0])
    identity = command, program.st_size, program.st_mtime_ns, _processor(), _FLAGS, flags, source
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    if (loaded := _loaded.get(key)) is None:
        try:
            with tempfile.TemporaryDirectory(prefix="build-", dir=where) as temporary:
                library = library_cache.fetch(where, key)
                if library is None:
                    built = _compile([*command, *_FLAGS, *flags], source, Path(temporary))
                    library = built.read_bytes()
                    library_cache.keep(where, key, built)
                # The process maps a copy of its own, which nothing done to the cache can harm.
                private = Path(temporary) / f"{key}.so"
                private.write_bytes(library)
                loaded = ctypes.CDLL(str(private))
        except OSError as error:
            raise NoToolchain(f"built code could not be stored or loaded: {error}") from error
        finalize(loaded, _ctypes.dlclose, loaded._handle).atexit = False
    return _loaded.setdefault(key, loaded)


def _compile(command: list[str], source: str, folder: Path) -> Path:
    (folder / "source.c").write_text(source)
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    for tuning in (["-march=native" if x86 else "-mcpu=native"], []):
        arguments = [*command, *tuning, "source.c", "-o", "built.so", "-lm"]
        done = subprocess.run(
            arguments, cwd=folder, capture_output=True, text=True, errors="replace"
        )
        if done.returncode == 0:
            return folder / "built.so"
    raise NoToolchain(f"{command[0]} failed: {done.stderr.strip()[:400] or done.returncode}")

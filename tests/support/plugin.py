"""Programs with faulty twins, and mypy runs that check many files at once.

In `plugin/cases/*.txt`, `=== name` starts a program, which follows `PRELUDE`. `# bug: CODE` gives a
twin in which CODE takes that line's place, and `#! TEXT` below it is the one error it must get.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "plugin" / "cases"
PRELUDE = """\
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic, NamedTuple, NewType, TypeVar, TypeVarTuple, assert_type
from typing import Literal as L
import math

import numpy as np

import typedtensor as tt
from typedtensor import Add, Div, DType, Mul, NoTape, OwnsTape, Sub, Tape, nn, optim
from typedtensor import bool_, f16, f32, f64, i64, u8
from typedtensor import Tensor, Tensor0D, Tensor1D, Tensor2D, Tensor3D, Tensor4D

B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
K = TypeVar("K", bound=int)
N = TypeVar("N", bound=int)
S = TypeVar("S", bound=int)
T = TypeVar("T", bound=int)
V = TypeVar("V", bound=int)
W = TypeVar("W", bound=int)
Lead = TypeVarTuple("Lead")
Tp = TypeVar("Tp", bound=Tape)
DT = TypeVar("DT", bound=DType)
"""
SETTINGS = "[mypy]\nstrict = True\nallow_redefinition = True\nplugins = typedtensor.mypy\n"

_BUG = re.compile(r"^( *)(.*?)  # bug: (.*)(?:\n *#! (.*))?$", re.MULTILINE)


class Program(NamedTuple):
    name: str
    source: str
    error: str | None = None  # "" for a faulty program whose message is not pinned yet


def programs(path):
    """Each correct program of a cases file, followed by its twins."""
    _, *parts = re.split(r"^=== (\w+)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        name = f"{path.stem}_{name}"
        yield Program(name, PRELUDE + _BUG.sub(r"\1\2", body))
        for number, bug in enumerate(_BUG.finditer(body), 1):
            twin = body[: bug.start()] + bug[1] + bug[3] + body[bug.end() :]
            yield Program(f"{name}_bug{number}", PRELUDE + _BUG.sub(r"\1\2", twin), bug[4] or "")


class Mypy:
    """Runs mypy in a folder of its own. Runs that share a cache read the library once."""

    def __init__(self, folder, cache=None):
        self.folder, self.python = folder, sys.executable
        self.cache = str(cache or folder / "cache")
        self.environment = {**os.environ, "TYPEDTENSOR_PLUGIN_DEBUG": "1"}
        self.environment["MYPY_CACHE_DIR"] = self.cache
        (folder / "mypy.ini").write_text(SETTINGS)

    def write(self, sources):
        for name, source in sources.items():
            (self.folder / f"{name}.py").write_text(source, encoding="utf-8")
        return [f"{name}.py" for name in sources]

    def command(self, module, *arguments):
        return subprocess.run(
            [self.python, "-m", module, *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
        )

    def check(self, sources, *options):
        """For each module, its (line, text) of errors and notes."""
        arguments = "--show-traceback", *options, *self.write(sources)
        done = self.command("mypy", *arguments)
        assert done.returncode in (0, 1), done.stdout + done.stderr
        return reported(done.stdout)


def reported(output):
    found = defaultdict(list)
    for name, line, text in re.findall(r"^(\w+)\.py:(\d+): (?:error|note): (.*)$", output, re.M):
        found[name].append((int(line), text))
    return found


def run(program):
    """Run it as a module of its own."""
    module = sys.modules[program.name] = type(sys)(program.name)
    try:
        exec(compile(program.source, program.name, "exec"), vars(module))
    finally:
        del sys.modules[program.name]

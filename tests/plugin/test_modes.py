"""The plugin under mypy's cache, daemon and workers, and beside code that has no tensors."""

import sys

import pytest
from support.plugin import PRELUDE, SETTINGS, Mypy, reported

LIBRARY = (
    PRELUDE
    + """
WIDTH: Final = 4 * 2
Seq = NewType("Seq", int)
class Widen(nn.Module, Generic[D]):
    def __init__(self, d: D) -> None:
        self.hidden = 4 * d
        self.up = nn.Linear(d, self.hidden)
    def forward(self, x: Tensor2D[B, D, Tp]) -> Tensor2D[B, Mul[L[4], D], Tp]:
        return self.up(x).reshape(len(x), self.hidden)
class Net(nn.Module):
    def __init__(self) -> None:
        self.body = nn.Sequential(Widen(WIDTH), nn.ReLU(), nn.Linear(32, 3))
def longer(x: Tensor1D[Seq]) -> Tensor1D[Add[Seq, L[1]]]:
    return x.pad((1, 0))
"""
)
USER = """\
import typedtensor as tt
from library import WIDTH, Net, Seq, Widen, longer
def main() -> None:
    size = 2
    Net().body(tt.ones(size, WIDTH)) + tt.ones(4)
    Widen(3).up.weight @ tt.ones(size)
    longer(tt.ones(Seq(5))) + tt.ones(Seq(5))
"""
EXPECTED = [
    "cannot add [2, 3] with [4]: 3 is not 4",
    "cannot matmul [12, 3] with [2]: 3 is not 2",
    "cannot add [Seq + 1] with [Seq]: Seq + 1 is not Seq",
]


BLOCKS = """\
from dataclasses import dataclass
from typing import Final
import typedtensor as tt
from typedtensor import Tensor, nn
WIDTH: Final[int] = 4
@dataclass
class Config:
    dim: int = WIDTH
    hidden: int = 4
class Gate(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.up = nn.Linear(cfg.dim, cfg.hidden)
    def forward(self, x: Tensor) -> Tensor:
        return x * self.up(x)
class Base:
    def __init__(self) -> None:
        self.width = 4
"""
SCRIPT = """\
import typedtensor as tt
from blocks import WIDTH, Base, Config, Gate
class Wide(Base):
    def __init__(self) -> None:
        self.width = 9
tt.ones(Base().width) + tt.ones(4)
tt.ones(Wide().width) + tt.ones(9)
tt.ones(WIDTH) + tt.ones(4)
Gate(Config(hidden=4))(tt.ones(2, WIDTH))
"""


def follow_edits(check):
    """`check(**files)` writes them, and gives the lines of the script that have errors."""
    assert check(blocks=BLOCKS, script=SCRIPT) == []
    assert check(script=SCRIPT.replace("hidden=4", "hidden= 6")) == [9]
    assert check(script=SCRIPT) == []
    assert check(blocks=BLOCKS.replace("[int] = 4", "[int] =  5")) == [8, 9]
    assert check(blocks=BLOCKS.replace("self.width = 4", "self.width =   3")) == [6]
    assert check(blocks=BLOCKS.replace("cfg.hidden)", "cfg.hidden + 1)")) == [9]
    assert check(blocks=BLOCKS) == []


def wrong_lines(done):
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return sorted({line for line, _ in reported(done.stdout)["script"]})


def test_obligations_cross_files_under_the_cache(mypy):
    def check(**sources):
        mypy.write(sources)
        return wrong_lines(mypy.command("mypy", "script.py"))

    follow_edits(check)


def headlines(said):
    return [text.partition(";")[0] for name in sorted(said) for _, text in said[name]]


def test_cached_modules_give_the_same_errors(mypy):
    assert headlines(mypy.check({"library": LIBRARY, "user": USER})) == EXPECTED
    assert headlines(mypy.check({"user": USER + "# edited\n"})) == EXPECTED
    assert headlines(mypy.check({"user": USER + "# edited\n"})) == EXPECTED


def test_workers_give_the_same_errors(mypy):
    wrong_result = PRELUDE + "def f(x: Tensor2D[B, D]) -> Tensor2D[D, B]:\n    return x\n"
    said = mypy.check({"library": LIBRARY, "user": USER, "result": wrong_result}, "-n", "2")
    assert [text for _, text in said.pop("result")] == [
        "f: the result needs shape [D, B] but gets [B, D]: B is not D  [shape]"
    ]
    assert headlines(said) == EXPECTED


def test_the_daemon_follows_edits(tmp_path):
    pytest.importorskip("mypy")
    mypy = Mypy(tmp_path)

    def run(**sources):
        mypy.write(sources)
        return mypy.command("mypy.dmypy", "run", "--timeout", "120", "--", ".")

    def check(**sources):
        done = run(**sources)
        assert done.returncode in (0, 1), done.stdout + done.stderr
        return headlines(reported(done.stdout))

    try:
        assert check(library=LIBRARY, user=USER) == EXPECTED
        wider = LIBRARY.replace("Linear(32, 3)", "Linear(32,  4)")
        assert check(library=wider) == EXPECTED[1:]
        assert check(user=USER.replace("size = 2", "size =  3")) == EXPECTED[2:]
        assert check(library=wider.replace("= 4 * d", "= 5 *  d")) == [
            "Widen.forward: the result needs shape [B, 4 * D] but gets [B, 5 * D]: "
            "5 * D is not 4 * D  [shape]",
            *EXPECTED[2:],
        ]
        follow_edits(lambda **sources: wrong_lines(run(**sources)))
    finally:
        mypy.command("mypy.dmypy", "stop")


def test_the_syntax_for_type_parameters(mypy):
    source = """\
from typing import Literal as L, assert_type
import typedtensor as tt
from typedtensor import Mul, Tape, Tensor, Tensor2D, Tensor3D, nn
type Wide[B: int, D: int] = Tensor2D[B, Mul[L[2], D]]
class Mlp[D: int](nn.Module):
    def __init__(self, d: D) -> None:
        self.up = nn.Linear(d, 2 * d)
    def resize(self, d: D) -> None: ...
    def forward[*Lead, Tp: Tape](
        self, x: Tensor[tuple[*Lead, D], Tp]
    ) -> Tensor[tuple[*Lead, Mul[D, L[2]]], Tp]:
        return self.up(x)
def twice[B: int, D: int](x: Tensor2D[B, D]) -> Wide[B, D]:
    return Mlp(x.shape[1])(x)
assert_type(Mlp(4)(tt.ones(2, 3, 4)), Tensor3D[L[2], L[3], L[8]])
assert_type(twice(tt.ones(2, 3)), Tensor2D[L[2], L[6]])
def wrong[B: int, D: int](x: Tensor2D[B, D]) -> Tensor2D[B, D]:
    return x @ x
"""
    said = mypy.check({"modern": source}, "--python-version", "3.12", "--native-parser")
    if sys.version_info < (3, 12):
        assert headlines(said) == [
            "shapes are not checked, since Python 3.11 cannot read this file"
        ]
    else:
        assert headlines(said) == ["cannot matmul [B, D] with [B, D]: D is not B"]


def test_other_code_is_left_alone(mypy):
    source = """\
import dataclasses, functools
from typing import Any, Generic, Literal, TypeVar
import numpy as np
N = TypeVar("N", bound=int)
class Tensor(Generic[N]):
    def __init__(self, size: N) -> None: ...
@dataclasses.dataclass
class Point:
    x: int
def same(n: N) -> N:
    reveal_type(n * 2)
    return n
def wrong(x: Any, n: int) -> list[Literal[3]]:
    reveal_type((Tensor(3), same(3), n ** 0.5, np.sqrt(n), np.ones(3) * 2))
    dataclasses.replace(Point(1), x="1")
    functools.partial(same, "3")
    return x if n else [n]
def unsure(x: Any) -> Tensor[int]:
    return x
"""
    with_plugin = mypy.check({"other": source, "beside": "import typedtensor\n"})["other"]
    (mypy.folder / "mypy.ini").write_text(SETTINGS.replace("plugins = typedtensor.mypy", ""))
    mypy.environment["MYPY_CACHE_DIR"] = f"{mypy.cache}-plain"
    assert with_plugin == mypy.check({"other": source})["other"]
    assert len(with_plugin) >= 6


def test_nonsense_is_reported_or_unknown_but_never_a_crash(mypy):
    lines = [
        "a: Tensor2D[L[2]]",
        "b: Tensor1D[Mul[L[2]]]",
        "c: Tensor1D[Div[L[2], L[0]]] = tt.ones(3)",
        "d: Tensor[int, str, L['x']] = x",
        "e: Tensor1D[Add[str, 'Missing']] = x[0]",
        "x.reshape('2', None, [3], 2.0)",
        "x.reshape((3, 2))",
        "x.sum(axis='a', dim=1)",
        "x.sum(axis=[0], keepdims=1)",
        "x[1.5], x['a'], x[[]], x[[[0]]], x[()], x[::0], x[True], x[x.shape], x[lambda: 0]",
        "x + 'a', None * x, x @ 2, x + [1], 0 < x < 1, x // 2, x in [x]",
        "tt.concat([]), tt.concat(x), tt.stack([x, 1]), tt.concat(*[[x]])",
        "tt.einsum('', x), tt.einsum('ij->k', x), tt.einsum(x), tt.rearrange(x, '(')",
        "tt.zeros(2 // 0, 2**-1, -1), tt.zeros(*x), tt.zeros(dtype=int), tt.zeros(*range(3))",
        "tt.tensor([[1], [2, 3]]), tt.tensor('a'), tt.tensor({1: 2}), tt.tensor(None)",
        "nn.Linear(), nn.Linear('a', None), nn.Linear(*x.shape)(x, x), nn.Linear(2, 3)(3)",
        "nn.Sequential()(x), nn.Sequential(3, nn.ReLU)(x), nn.Sequential(*[], *[])[5]",
        "nn.AddInto(nn.ReLU())(x), nn.Residual(print)(x), nn.Conv2d(1, 1, (), 0)",
        "tt.data.batches(size=0), tt.data.batches(3, size=x), tt.grad(1, 2)",
        "x.split(0), x.chunk(-1), x.pad(1), x.tape_like(1), x.put_tape(x), x.astype(None)",
        "Tensor2D.relu(x), Tensor2D.zeros(), Tensor(1), type(x)(1), Tensor2D.T",
        "loop = [loop]; tt.stack(loop)",
    ]
    source = PRELUDE + "x = tt.ones(2, 3)\n" + "\n".join(lines) + "\nx @ x\n"
    last_line, last = mypy.check({"nonsense": source})["nonsense"][-1]
    assert (last_line, last[:13]) == (source.count("\n"), "cannot matmul")

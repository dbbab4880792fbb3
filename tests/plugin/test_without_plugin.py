"""What the signatures alone catch, in pyright and in plain mypy."""

import json

import pytest
from support.examples import EXAMPLES
from support.plugin import CASES, PRELUDE, SETTINGS, programs

BASICS = (
    PRELUDE
    + """
def basics(
    x: Tensor2D[B, D], w: Tensor2D[N, D], stack: Tensor3D[B, N, D, Tp],
    a: Tensor2D[L[3], L[4]], wider: Tensor2D[L[3], L[5]], row: Tensor1D[L[4]], side: Tensor1D[L[3]],
    tall: Tensor2D[L[3], L[1]], flat: Tensor2D[L[1], L[4]], cube: Tensor3D[L[2], L[3], L[4]],
    traced: Tensor2D[L[3], L[4], OwnsTape], exact: Tensor2D[L[3], L[4], NoTape, f64],
    linear: nn.Linear[L[4], L[2]], conv: nn.Conv2d[L[3], L[8]],
    images: Tensor4D[B, L[4], L[8], L[8]], loss: Tensor0D,
) -> None:
    print(x @ w.T, a @ row, side @ a, stack @ stack.mT, stack @ w.T, a.T @ cube)
    print(a + row, row + a, a - tall, tall * a, tall + flat, cube + a, a + cube, loss + a)
    print(a / 2, 2 * a, a + np.ones(4), a * np.float32(2), stack + stack, a > row, linear(a))
    (a + traced).sum().backward()
    (a.trace() @ a.detach().T).mean().backward()
    print(x @ w)  # wrong
    print(a @ wider)  # wrong
    print(stack @ stack)  # wrong
    print(row @ side)  # wrong
    print(Tensor2D[L[4], L[5]].zeros() @ a)  # wrong
    print(a + wider)  # wrong
    print(a + side)  # wrong
    print(side + a)  # wrong
    print(x + w)  # wrong
    print(tall - side)  # wrong
    print(a * exact)  # wrong
    linear(wider)  # wrong
    conv(images)  # wrong
    loss.backward()  # wrong
    traced.backward()  # wrong
    (x @ w.T).square().mean().backward()  # wrong
"""
)
WRONG = [number for number, line in enumerate(BASICS.split("\n"), 1) if line.endswith("# wrong")]


def test_plain_mypy_refuses_the_basic_mistakes(mypy):
    (mypy.folder / "mypy.ini").write_text(SETTINGS.replace("plugins = typedtensor.mypy", ""))
    mypy.environment["MYPY_CACHE_DIR"] = f"{mypy.cache}-plain"
    assert sorted({line for line, _ in mypy.check({"basics": BASICS})["basics"]}) == WRONG


def test_pyright_refuses_them_too_and_accepts_correct_programs_and_the_examples(mypy):
    pytest.importorskip("pyright")
    correct = {p.name: p.source for p in programs(CASES / "fixed.txt") if p.error is None}
    correct |= {p.name: p.source for p in programs(CASES / "plain.txt") if p.error is None}
    correct |= {path.stem: path.read_text("utf-8") for path in EXAMPLES.glob("*.py")}
    files = mypy.write({"basics": BASICS, **correct})
    mypy.environment["PYRIGHT_PYTHON_IGNORE_WARNINGS"] = "1"
    done = mypy.command("pyright", "--outputjson", "--pythonpath", mypy.python, *files)
    errors = [
        (found["file"].rpartition("/")[2], found["range"]["start"]["line"] + 1)
        for found in json.loads(done.stdout)["generalDiagnostics"]
        if found["severity"] == "error"
    ]
    assert sorted(set(errors)) == [("basics.py", line) for line in WRONG]

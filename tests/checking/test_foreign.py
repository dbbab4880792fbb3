# ruff: noqa: F722
import subprocess
import sys
from typing import Annotated
from typing import Literal as L

import numpy as np
import pytest
from beartype import beartype
from beartype.roar import BeartypeCallHintViolation
from beartype.vale import Is
from jaxtyping import Bool, Float, Float32, Int, Shaped, TypeCheckError, jaxtyped
from support.checking import B, Lead, Seq, Tp

import typedtensor as tt
from typedtensor import Add, Tensor, Tensor1D, Tensor2D


@pytest.mark.parametrize(
    "hint",
    [
        Tensor2D[L[3], L[4]],
        Tensor2D[Seq, L[4]] | None,
        Tensor2D[B, Add[B, L[1]]],
        Tensor[tuple[*Lead, L[4]]],
    ],
    ids=str,
)
def test_plain_beartype_checks_sizes_tape_and_dtype(hint):
    @beartype
    def f(x: hint, xs: list[hint]) -> None: ...

    x = tt.zeros(3, 4)
    f(x, [x])
    for wrong, words in [
        (tt.zeros(3, 5), r"but gets \[3, 5\]"),
        (x.trace(), "needs NoTape but gets OwnsTape"),
        (x.astype(tt.f64), "needs f32 but gets f64"),
    ]:
        for arguments in ((wrong, [x]), (x, [wrong])):
            with pytest.raises(BeartypeCallHintViolation, match=words):
                f(*arguments)


def test_the_import_hook_checks_a_whole_package(tmp_path):
    (tmp_path / "net").mkdir()
    (tmp_path / "net/__init__.py").write_text(
        "from beartype.claw import beartype_this_package\nbeartype_this_package()\n"
    )
    (tmp_path / "net/model.py").write_text(
        "from __future__ import annotations\n"
        "from typing import Literal as L\n"
        "import typedtensor as tt\n"
        "def f(n: int) -> tt.Tensor1D[L[3]]:\n"
        "    x: tt.Tensor1D[L[3, 4]] = tt.zeros(n)\n"
        "    return x\n"
    )
    code = (
        "from net.model import f\n"
        "for n in (3, 4, 5):\n"
        "    try: print(f(n).shape)\n"
        "    except Exception as error: print(type(error).__name__)\n"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == [
        "(3,)",
        "BeartypeCallHintReturnViolation",
        "BeartypeDoorHintViolation",
    ]


def test_jaxtyping_knows_our_dtypes():
    x = tt.zeros(2)
    for dtype in (tt.f16, tt.bf16, tt.f32, tt.f64):
        assert isinstance(x.astype(dtype), Float[Tensor, "n"])
        assert isinstance(x.astype(dtype), Float32[Tensor, "n"]) == (dtype is tt.f32)
    assert isinstance(x.astype(tt.i32), Int[Tensor, "2"])
    assert isinstance(x > 0, Bool[Tensor, "n"])
    assert not isinstance(x, Int[Tensor, "n"])


@pytest.mark.parametrize(
    ("decorator", "error"),
    [(jaxtyped(typechecker=beartype), TypeCheckError), (tt.checked, tt.ShapeError)],
)
def test_jaxtyping_hints_on_tensors(decorator, error):
    @decorator
    def f(x: Float[Tensor, "*b d"], w: Float[Tensor, "#d"], n: int) -> Float[Tensor, "*b d+{n}"]:
        return x * w

    assert f(tt.ones(2, 3).trace(), tt.ones(1), 0).shape == (2, 3)
    for arguments in ((tt.ones(2), 0), (tt.ones(3), 1)):
        with pytest.raises(error):
            f(tt.ones(2, 3), *arguments)


def test_arrays_share_names_with_type_variables():
    @tt.checked
    def convert(images: Float[np.ndarray, "B 4"], y: Tensor1D[B, Tp]) -> Shaped[np.ndarray, "B"]:
        return np.zeros(3)

    assert convert(np.ones((3, 4)), tt.ones(3)).shape == (3,)
    with pytest.raises(tt.ShapeError, match="B is 3 in argument `images`"):
        convert(np.ones((3, 4)), tt.ones(2))
    with pytest.raises(tt.ShapeError, match=r"the result needs .* B comes from argument `images`"):
        convert(np.ones((2, 4)), tt.ones(2))
    with pytest.raises(tt.DTypeError, match="gets int64"):
        convert(np.ones((3, 4), np.int64), tt.ones(3))

    @tt.checked
    def mask(x: Tensor[tuple[*Lead, B]], keep: list[Bool[np.ndarray, "*Lead"]]) -> None: ...

    mask(tt.ones(2, 3, 4), [np.ones((2, 3), bool)])
    with pytest.raises(tt.ShapeError, match=r"\*Lead comes from argument `x`"):
        mask(tt.ones(2, 3, 4), [np.ones((2, 3), bool), np.ones((2, 4), bool)])


def test_beartype_validators_work_inside_checked():
    @tt.checked
    def f(x: Annotated[Tensor1D[B], Is[lambda x: bool((x > 0).all())]], y: Tensor1D[B]): ...

    f(tt.ones(2), tt.ones(2))
    with pytest.raises(tt.DTypeError):
        f(tt.zeros(2), tt.ones(2))
    with pytest.raises(tt.ShapeError):
        f(tt.ones(2), tt.ones(3))

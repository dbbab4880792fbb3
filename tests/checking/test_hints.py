import copy
import pickle
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints
from typing import Literal as L

import numpy as np
import pytest
from support.checking import DT, B, D, H, Lead, N, Seq, Tp
from typing_extensions import TypeAliasType

import typedtensor as tt
from typedtensor import Add, Div, Mul, NoTape, OwnsTape, Sub, Tensor, Tensor0D, Tensor1D, Tensor2D

Matrix = Tensor2D[L[3], L[4]]
Float = TypeVar("Float", tt.f32, tt.f64)
Three = TypeAliasType("Three", L[3])


def test_fills_take_sizes_dtype_and_tape_from_the_type():
    assert Matrix.zeros().tolist() == [[0.0] * 4] * 3
    assert type(Matrix.ones()) is Tensor2D
    assert Tensor1D[L[2], NoTape, tt.i32].ones().dtype is tt.i32
    assert Tensor[tuple[Mul[L[2], L[3]], Add[L[1], L[1]]]].ones().shape == (6, 2)
    assert Tensor0D.ones().item() == 1
    x = Tensor1D[L[2], OwnsTape].ones()
    assert (x * x).sum().backward()[x].tolist() == [2, 2]


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_draws_use_the_given_stream(name):
    ours = getattr(Matrix, name)(rng=np.random.default_rng(1), device="cpu")
    assert ours.tolist() == getattr(tt, name)(3, 4, rng=np.random.default_rng(1)).tolist()


def test_fills_refuse_a_type_that_leaves_something_open():
    with pytest.raises(tt.ShapeError, match=r"needs literal sizes but the type has \[B, 4\]"):
        Tensor2D[B, L[4]].zeros()
    with pytest.raises(tt.ShapeError, match="literal sizes"):
        Tensor2D.zeros()
    with pytest.raises(tt.DTypeError, match="one dtype"):
        Tensor1D[L[2], NoTape, DT].zeros()
    with pytest.raises(tt.TapeError, match="tape_like"):
        Tensor1D[L[2], Tp].zeros()


def test_the_constructor_copies_converts_and_validates():
    array = np.ones((3, 4), np.float32)
    x = Matrix(array)
    array[...] = 7
    assert x.sum().item() == 12
    assert Matrix(np.ones((3, 4))).dtype is tt.f32
    assert Tensor2D[B, L[1]]([[1], [2]]).shape == (2, 1)
    assert Tensor1D[N, NoTape, Any](np.ones(2)).dtype is tt.f64
    assert Tensor0D(2).item() == 2.0
    with pytest.raises(tt.ShapeError, match=r"Tensor2D needs shape \[3, 4\] but gets \[4, 3\]"):
        Matrix(np.ones((4, 3)))
    with pytest.raises(tt.ShapeError, match="1 axis, not 2"):
        Tensor2D([1.0])
    with pytest.raises(tt.DTypeError, match="fractions"):
        Tensor1D[L[1], NoTape, tt.i64]([1.5])
    with pytest.raises(tt.TapeError, match="lose its gradient"):
        Matrix(x.trace())


def test_check_returns_the_same_tensor_or_says_what_is_wrong():
    x = tt.zeros(3, 4)
    assert Matrix.check(x) is x
    for wrong, error in [
        (x.T, tt.ShapeError),
        (x.trace(), tt.TapeError),
        (x.astype(tt.f64), tt.DTypeError),
        (x.numpy(), tt.DTypeError),
    ]:
        with pytest.raises(error, match=r"^Tensor2D\.check needs"):
            Matrix.check(wrong)


@pytest.mark.parametrize(
    ("hint", "fits", "misfits"),
    [
        (Tensor2D[N, N], [(2, 2), (0, 0)], [(2, 3), (2,)]),
        (Tensor2D[Seq, Seq], [(2, 2)], [(2, 3)]),
        (Tensor2D[Any, int], [(2, 3)], [(2, 3, 1)]),
        (Tensor1D[L[2, 3]], [(2,), (3,)], [(4,)]),
        (Tensor1D[L[2] | L[3]], [(2,), (3,)], [(4,)]),
        (Tensor1D[Three], [(3,)], [(4,)]),
        (Tensor1D[Annotated[L[3], "channels"]], [(3,)], [(4,)]),
        (Tensor2D[Add[N, L[1]], N], [(4, 3)], [(3, 3)]),
        (Tensor2D[N, Sub[N, L[1]]], [(4, 3)], [(3, 3)]),
        (Tensor2D[N, Div[N, L[2]]], [(5, 2)], [(5, 3)]),
        (Tensor1D[Mul[L[2], N]], [(4,), (0,)], [(5,)]),
        (Tensor1D[Add[N, L[2]]], [(2,)], [(1,)]),
        (Tensor2D[Mul[H, D], Mul[D, H]], [(6, 6)], [(6, 4)]),
        (tt.Tensor3D[Mul[H, D], H, D], [(6, 2, 3)], [(6, 2, 2)]),
        (Tensor[tuple[*Lead, L[4]]], [(4,), (1, 2, 3, 1, 1, 1, 4)], [(), (4, 1)]),
        (Tensor[tuple[N, *tuple[Any, ...], N]], [(2, 2), (2, 5, 2)], [(2,), (2, 5)]),
        (Tensor[tuple[()]], [()], [(1,)]),
        (Tensor[tuple[int, ...]], [(), (1, 2)], []),
    ],
    ids=str,
)
def test_isinstance_checks_shapes(hint, fits, misfits):
    assert all(isinstance(tt.zeros(*shape), hint) for shape in fits)
    assert not any(isinstance(tt.zeros(*shape), hint) for shape in misfits)
    assert not isinstance(np.zeros(fits[0], np.float32), hint)


def test_isinstance_checks_tape_and_dtype():
    x = tt.zeros(2)
    assert not isinstance(x.trace(), Tensor1D[N])
    assert not isinstance(x, Tensor1D[N, OwnsTape])
    assert all(isinstance(x.trace(), Tensor1D[N, tape]) for tape in (OwnsTape, Tp, Any, tt.Tape))
    for dtype in (Float, tt.f32 | tt.f64):
        assert isinstance(x.astype(tt.f64), Tensor1D[N, NoTape, dtype])
        assert not isinstance(x.astype(tt.i64), Tensor1D[N, NoTape, dtype])


def test_an_unknown_axis_fits_any_size():
    x = tt.graph().placeholder(-1, 4)
    assert isinstance(x, Matrix)
    assert not isinstance(x, Tensor2D[L[3], L[5]])


def test_a_hint_is_an_ordinary_generic_alias():
    assert Matrix is Tensor2D[L[3], L[4]]
    assert Matrix == Tensor2D[L[3], L[4], NoTape, tt.f32] != Tensor2D[L[3], L[5]]
    assert repr(Tensor2D[B, Add[B, L[1]]]) == "Tensor2D[B, Add[B, Literal[1]], NoTape, f32]"
    assert get_args(Matrix) == (L[3], L[4], NoTape, tt.f32)
    assert issubclass(get_origin(Matrix), Tensor2D)
    assert get_args(Matrix | None) == (Matrix, type(None))
    assert Tensor2D[B, Add[B, L[1]]][L[3]].zeros().shape == (3, 4)
    assert list[Tensor2D[B, L[4]]][L[3]] == list[Matrix]
    assert Tensor[tuple[*Lead, D]][L[1], L[2], L[3]].zeros().shape == (1, 2, 3)
    for hint in (Matrix, Tensor[tuple[*Lead, Mul[H, Seq]], Tp]):
        assert pickle.loads(pickle.dumps(hint)) == hint == copy.deepcopy(hint)

    def function(x: Tensor2D["Three", L[4]]) -> "Tensor2D[L[3], L[4]]": ...

    assert get_type_hints(function) == {"x": Tensor2D[Three, L[4]], "return": Matrix}


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Tensor2D[L[3]], tt.ShapeError, "takes 2 sizes"),
        (lambda: Tensor1D[L[3], L[4]], tt.TapeError, r"Literal\[4\] is not a tape"),
        (lambda: Tensor1D[L[3], tt.f64], tt.TapeError, "f64 is not a tape"),
        (lambda: Tensor1D[L[3], NoTape, float], tt.DTypeError, "float is not a dtype"),
        (lambda: Tensor2D[L[3], OwnsTape], tt.ShapeError, "OwnsTape is not a size"),
        (lambda: Tensor1D[L[-1]], tt.ShapeError, "not a size"),
        (lambda: Tensor1D[[1]], tt.ShapeError, "not a size"),
        (lambda: Tensor[L[3]], tt.ShapeError, "is a tuple type"),
    ],
)
def test_a_malformed_type_is_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()

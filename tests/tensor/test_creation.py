"""Making tensors, and handing them to other libraries."""

import array
import math

import ml_dtypes
import numpy as np
import pytest

import typedtensor as tt

DTYPES = {
    np.float16: tt.f16,
    ml_dtypes.bfloat16: tt.bf16,
    np.float32: tt.f32,
    np.float64: tt.f64,
    np.int32: tt.i32,
    np.int64: tt.i64,
    np.longlong: tt.i64,
    np.uint8: tt.u8,
    np.bool_: tt.bool_,
}


def described(x):
    return x.tolist(), x.dtype


@pytest.mark.parametrize(
    ("data", "shape", "dtype"),
    [
        (1.5, (), tt.f32),
        (1, (), tt.i64),
        (True, (), tt.bool_),
        ([[1, 2.5]], (1, 2), tt.f32),
        (((1,), (2,)), (2, 1), tt.i64),
        (range(3), (3,), tt.i64),
        ([[], []], (2, 0), tt.f32),
        (np.float64(1), (), tt.f64),
        ([np.zeros(2, np.float16)], (1, 2), tt.f16),
        ([tt.ones(dtype=tt.i32)] * 2, (2,), tt.i32),
        ([tt.ones(3, dtype=tt.bf16)] * 2, (2, 3), tt.bf16),
        (array.array("d", [1, 2]), (2,), tt.f64),
    ],
)
def test_the_dtype_that_data_gives(data, shape, dtype):
    x = tt.tensor(data)
    assert (x.shape, x.dtype) == (shape, dtype)


def unaligned(a):
    return np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize(
    "layout",
    [
        *(np.asarray, np.asfortranarray, np.transpose, unaligned, np.ma.masked_array),
        *(lambda a: a[::-1, ::2], lambda a: np.broadcast_to(a, (2, *a.shape)), lambda a: a[:0]),
        lambda a: a if a.dtype.kind == "V" else a.astype(a.dtype.newbyteorder()),
    ],
)
def test_arrays_of_any_layout_and_byte_order(kind, layout):
    source = layout(np.arange(12).reshape(3, 4).astype(kind))
    x = tt.tensor(source)
    assert described(x) == (source.tolist(), DTYPES[kind])
    assert type(x.data()) is np.ndarray
    assert x.data().dtype.isnative
    assert x.data().flags.c_contiguous
    assert not np.shares_memory(x.data(), source)


def test_conversions_that_lose_nothing():
    assert described(tt.tensor(np.array([1, 2], np.uint16), dtype=tt.i32)) == ([1, 2], tt.i32)
    assert described(tt.tensor([True, False], dtype=tt.f32)) == ([1, 0], tt.f32)
    assert tt.tensor(0.1, dtype=tt.f64).item() == 0.1
    assert tt.tensor([2**62 + 1]).tolist() == [2**62 + 1]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([256], tt.u8),
        ([-1], tt.u8),
        ([2], tt.bool_),
        ([2.0], tt.i64),
        (np.array([2**63], np.uint64), tt.i64),
        ([2**70], None),
        ([1j], None),
        ([None], None),
        ({1, 2}, None),
        (np.array(["2020-01-01"], "M8[D]"), None),
        (np.ma.masked_array([1.0], [True]), None),
    ],
)
def test_conversions_that_would_lose_something(data, dtype):
    with pytest.raises(tt.DTypeError):
        tt.tensor(data, dtype=dtype)


def test_ragged_rows():
    with pytest.raises(tt.ShapeError, match="differ in length"):
        tt.tensor([[1, 2], [3]])


def test_pandas():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"n": [1, 2], "x": [0.5, 1.5], "flag": [True, False]}, index=[7, 3])
    assert described(tt.tensor(frame)) == ([[1, 0.5, 1], [2, 1.5, 0]], tt.f64)
    assert described(tt.tensor(frame["n"])) == ([1, 2], tt.i64)
    assert described(tt.tensor(frame[["x"]], dtype=tt.f32)) == ([[0.5], [1.5]], tt.f32)
    assert described(tt.tensor(frame.convert_dtypes()[["n", "x"]])) == (
        [[1, 0.5], [2, 1.5]],
        tt.f64,
    )
    assert described(tt.tensor(frame.index)) == ([7, 3], tt.i64)
    assert math.isnan(tt.tensor(pd.Series([1.0, None])).tolist()[1])
    with pytest.raises(tt.DTypeError):
        tt.tensor(frame.assign(name=["a", "b"]))


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


@pytest.mark.parametrize("dtype", dict.fromkeys(DTYPES.values()))
def test_dlpack_between_tensors(dtype):
    x = tt.eye(2, 3, dtype=dtype).T
    assert described(tt.tensor(OnlyDLPack(x))) == described(x)


@pytest.mark.parametrize("dtype", dict.fromkeys(DTYPES.values()))
def test_dlpack_with_pytorch(dtype):
    torch = pytest.importorskip("torch")
    x = tt.eye(2, 3, dtype=dtype)
    theirs = torch.from_dlpack(x)
    assert (theirs.tolist(), str(theirs.dtype)) == (x.tolist(), f"torch.{x.data().dtype}")
    for source in (theirs.T, OnlyDLPack(theirs.T)):
        assert described(tt.tensor(source)) == described(x.T)
    theirs[0, 1] = 1
    assert x[0, 1].item() == 1


def test_fills():
    assert described(tt.zeros(1, 2)) == ([[0, 0]], tt.f32)
    assert described(tt.ones(np.int64(1), dtype=tt.bool_)) == ([True], tt.bool_)
    assert described(tt.full(2, value=3)) == ([3, 3], tt.i64)
    assert described(tt.full(value=np.float64(0.5))) == (0.5, tt.f32)
    assert described(tt.full_like(tt.arange(2), 4, dtype=tt.f16)) == ([4, 4], tt.f16)
    assert described(tt.ones_like(tt.zeros(1, dtype=tt.u8))) == ([1], tt.u8)
    assert described(tt.eye(2, 3)) == ([[1, 0, 0], [0, 1, 0]], tt.f32)
    assert described(tt.linspace(0, 1, 3)) == ([0, 0.5, 1], tt.f32)


@pytest.mark.parametrize("bounds", [(4,), (0,), (-2,), (2, 9, 3), (5, 0, -2), (3, 1), (1, 3, -1)])
def test_arange_is_range(bounds):
    assert described(tt.arange(*bounds)) == (list(range(*bounds)), tt.i64)


def test_likes_of_a_lazy_tensor_follow_its_size():
    with tt.graph() as g:
        x = g.placeholder(-1, 2)
        ones, noise = g.eval([tt.ones_like(x), tt.rand_like(x)], [x.given(tt.zeros(3, 2))])
    assert (ones.tolist(), noise.shape) == ([[1, 1]] * 3, (3, 2))


def test_python_numbers_and_text():
    x = tt.tensor([2.5])
    assert (float(x), int(x), bool(x), f"{x:.2f}", len(x)) == (2.5, 2, True, "2.50", 1)
    assert repr(x.trace()) == "Tensor1D[1, OwnsTape, f32]([2.5])"
    assert tt.tensor([-1.7, 1.7]).astype(tt.i64).tolist() == [-1, 1]


def test_randperm_is_a_new_order_at_each_call_of_a_compiled_function():
    draw = tt.compile(lambda: tt.randperm(50, dtype=tt.i32))
    first, second = draw(), draw()
    assert first.dtype is tt.i32 and first.tolist() != second.tolist()
    assert sorted(first.tolist()) == sorted(second.tolist()) == [*range(50)]
    with pytest.raises(tt.DTypeError, match="299 does not fit u8"):
        tt.randperm(300, dtype=tt.u8)

"""Making, moving and exchanging tensors, and what is said when that cannot be done."""

import copy
import pickle
import subprocess
import sys
from typing import Literal as L

import numpy as np
import pytest
import strict_cupy
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn

MAKERS = {
    "zeros": lambda **where: tt.zeros(2, 3, dtype=tt.bf16, **where),
    "full": lambda **where: tt.full(2, 0, value=7, **where),
    "randn": lambda **where: tt.randn(2, 3, **where),
    "randint": lambda **where: tt.randint(4, high=9, **where),
    "eye": lambda **where: tt.eye(3, **where),
    "tensor": lambda **where: tt.tensor([[True], [False]], **where),
    "typed": lambda **where: tt.Tensor1D[L[2]].rand(**where),
    "like": lambda **where: tt.rand_like(tt.ones(3, **where)),
    "init": lambda **where: nn.init.Orthogonal().init(3, 3, **where),
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_seed_means_the_same_on_every_device(device, name):
    expected = MAKERS[name]()
    tt.seed(0)
    found = MAKERS[name](device=device)
    assert found.device == device
    assert_close(found, expected)


def test_gradients_flow_through_to(device):
    x = tt.tensor([1.0, 2.0]).trace()
    there = x.to(device)
    assert there.to(device) is there
    loss = (there**3).sum().to("cpu")
    assert tt.grad(loss, x).sum().backward(keep=True)[x].tolist() == [6, 12]
    slope = loss.backward()[x]
    assert (slope.device, slope.tolist()) == ("cpu", [3, 12])


def test_a_lazy_graph_can_span_devices(device):
    with tt.graph() as g:
        x = g.placeholder(-1)
        y = x.to(device).square().sum()
        value, slope = g.eval([y, *g.grad(y, [x])], [x.given(np.float32([1, 2]))])
    assert (y.device, value.device, slope.device) == (device, device, "cpu")
    assert (value.item(), slope.tolist()) == (5, [2, 4])


def test_from_one_card_to_another(strict):
    x = tt.arange(6, device="cuda").reshape(2, 3).T
    moved = x.to(strict)
    assert (x.device, moved.device, strict_cupy.LOG["download"]) == ("cuda:0", strict, 0)
    assert moved.tolist() == x.tolist()
    with pytest.raises(tt.DeviceError, match="cannot mix cuda:0 with cuda:1"):
        x + moved


def test_mixing_devices_names_both_and_the_cure(device):
    here, there = tt.ones(2, 2), tt.ones(2, 2, device=device)
    for mistake in (
        lambda: here + there,
        lambda: there @ here,
        lambda: tt.concat([here, there]),
        lambda: there[tt.tensor([0])],
        lambda: here.assign(there),
        lambda: nn.Linear(2, 2)(there.trace()),
        lambda: nn.Linear(2, 2, device=device)(here.trace()),
        lambda: tt.optim.ema_update({"w": here}, {"w": there}),
        lambda: tt.compile(lambda a, b: a * b)(here, there),
    ):
        with pytest.raises(tt.DeviceError, match=rf'cpu.*`\.to\("{device}"\)`'):
            mistake()
    with pytest.raises(tt.DeviceError, match=r"`\.numpy\(\)`"):
        np.asarray(there)


def test_reading_and_copying(device):
    x = nn.parameter(tt.tensor([1.5, 2.0], device=device))
    assert repr(x) == f'Tensor1D[2, NoTape, f32]([1.5, 2. ], device="{device}")'
    assert x.data().tolist() == x.numpy().tolist() == [1.5, 2] and x[0].item() == 1.5
    for other in copy.deepcopy(x), pickle.loads(pickle.dumps(x)), tt.tensor(x.detach()):
        assert (other.device, other.tolist()) == (device, [1.5, 2])


def test_writing_in_place_spares_the_tape(device):
    x = nn.parameter(tt.tensor([1.0, 2.0], device=device))
    loss, view = x.trace().square().sum(), x.mut_data()
    with view.device:
        view[0] = 5
    assert x.tolist() == [5, 2] and loss.backward()[x].tolist() == [2, 4]
    x.assign(3)
    with view.device:
        assert view.get().tolist() == [3, 3]


class Foreign:
    """Another library's tensor, of which only the protocol is known."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16, tt.i64])
def test_dlpack_stays_on_the_card(device, log, dtype):
    x = tt.arange(4, device=device).astype(dtype)
    assert x.__dlpack_device__() == (2, int(device[-1]))
    copied, widened = tt.tensor(Foreign(x)), tt.tensor(Foreign(x), dtype=tt.f64)
    assert log is None or not log["download"]
    x.assign(0)
    assert (copied.device, copied.dtype, widened.dtype) == (device, dtype, tt.f64)
    assert copied.tolist() == widened.tolist() == [0, 1, 2, 3]
    assert tt.tensor(Foreign(copied), device="cpu").device == "cpu"
    with pytest.raises(tt.DTypeError, match="losing their fractions"):
        tt.tensor(Foreign(widened), dtype=tt.i32)


def test_dlpack_with_pytorch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a card, and a PyTorch with CUDA")
    x = tt.tensor(torch.arange(3, device=gpu, dtype=torch.bfloat16))
    assert (x.device, x.dtype) == (gpu, tt.bf16)
    torch.from_dlpack(x).add_(1)
    assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", 0])
def test_an_unknown_device(name):
    with pytest.raises(tt.DeviceError, match='use "cpu", "cuda" or a card'):
        tt.zeros(device=name)


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(tt.DeviceError, match=r"CuPy, which is not installed.*pip install .cupy"):
        tt.zeros(device="cuda")


def test_with_an_old_cupy(strict, monkeypatch):
    monkeypatch.setattr(strict_cupy.cupy, "__version__", "13.6.0")
    with pytest.raises(tt.DeviceError, match=r"needs CuPy 14 or newer but finds 13\.6"):
        tt.zeros(device="cuda")


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [
        (35, 0, "needs an NVIDIA driver, and none is loaded"),
        (35, 12040, r"for CUDA 12\.4.*cupy-cuda12x"),
        (100, 13000, "the driver shows no card"),
    ],
)
def test_without_a_driver_or_a_card(strict, monkeypatch, status, driver, message):
    runtime = strict_cupy.cupy.cuda.runtime

    def count():
        raise runtime.CUDARuntimeError(status)

    monkeypatch.setattr(runtime, "getDeviceCount", count)
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
    with pytest.raises(tt.DeviceError, match=message):
        tt.zeros(device="cuda")


def test_a_card_that_is_not_there(strict):
    with pytest.raises(tt.DeviceError, match="no cuda:2: the driver shows cuda:0, cuda:1"):
        nn.Linear(2, 2).to("cuda:2")


def test_the_stand_in_is_strict(strict):
    cupy = strict_cupy.cupy
    x, elsewhere = cupy.ones(3), tt.ones(3, device=strict)
    for error, mistake in [
        (TypeError, lambda: x + np.ones(3)),
        (TypeError, lambda: np.asarray(x)),
        (TypeError, lambda: x[[0]]),
        (TypeError, lambda: cupy.add(x, x, where=x > 0)),
        (NotImplementedError, lambda: cupy.maximum.reduce(x)),
        (AssertionError, lambda: x[cupy.arange(5)]),
        (ValueError, lambda: elsewhere.mut_data() + 1),
    ]:
        with pytest.raises(error):
            mistake()


def test_the_stand_in_has_nothing_that_cupy_lacks():
    cupy, fake = pytest.importorskip("cupy"), strict_cupy.cupy
    pairs = [(fake, cupy), (fake.cuda, cupy.cuda), (fake.cuda.runtime, cupy.cuda.runtime)]
    pairs += [(fake.ndarray, cupy.ndarray), (type(fake.add), cupy.ufunc)]
    for ours, theirs in pairs:
        assert [name for name in vars(ours) if name[0] != "_" and not hasattr(theirs, name)] == []


def test_cupy_and_ml_dtypes_are_imported_on_first_use(tmp_path):
    path = str(tmp_path / "half.safetensors")
    tt.save_tensors(path, {"x": tt.ones(2, dtype=tt.bf16)})
    script = f"""
import sys, typedtensor as tt
tt.optim.SGD({{"w": (w := tt.nn.parameter(tt.ones(2)))}}, lr=1).step(w.trace().sum().backward())
assert not {{"cupy", "ml_dtypes"}} & sys.modules.keys()
x = tt.load_tensors({path!r})["x"]
assert x.dtype is tt.bf16 and (x + x).tolist() == [2, 2]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_card_that_cuda_13_has_dropped(strict, monkeypatch):
    monkeypatch.setattr(strict_cupy.cupy.cuda.Device, "compute_capability", "70")
    with pytest.raises(tt.DeviceError, match=r"an sm_70 card.*cupy-cuda12x"):
        tt.zeros(device=strict)
    monkeypatch.setattr(strict_cupy.cupy.cuda.nvrtc, "getVersion", lambda: (12, 9))
    assert tt.zeros(device=strict).device == strict


def test_the_first_of_several_nans_is_the_extreme(device):
    x = tt.tensor([[1, np.nan, np.nan, 0], [1, 3, 2, 0]], device=device)
    assert (x.argmax(axis=1).tolist(), x.argmin(axis=1).tolist()) == ([1, 1], [1, 3])
    assert x.argmax().item() == 1


def test_a_scalar_zero_keeps_its_sign(device):
    for zero in (tt.tensor(-0.0, device=device), tt.full(2, value=-0.0, device=device)):
        assert np.signbit(zero.numpy()).all()


def test_floats_become_the_hosts_integers(device):
    x = tt.tensor([-1.5, 300.0, 2.0**40, np.inf, np.nan])
    for dtype in (tt.u8, tt.i32, tt.i64):
        assert x.to(device).astype(dtype).tolist() == x.astype(dtype).tolist()

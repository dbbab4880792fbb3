"""Each test that takes `device` runs on the strict stand-in, and on a GPU where there is one."""

import os

import pytest
import strict_cupy

import typedtensor as tt


@pytest.fixture
def strict():
    """The card that is not the current one, so that work outside `Device.run` is refused."""
    with strict_cupy.installed():
        yield "cuda:1"


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "0")
    try:
        return tt.zeros(device="cuda").device
    except tt.DeviceError as error:
        give_up = pytest.fail if os.environ.get("TYPEDTENSOR_NEED_GPU") else pytest.skip
        give_up(f"needs a card: {error}")


@pytest.fixture(params=["strict", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def log(request, device):
    """What the stand-in has counted. On a GPU nothing is counted, and this is `None`."""
    return strict_cupy.LOG if request.node.callspec.params["device"] == "strict" else None

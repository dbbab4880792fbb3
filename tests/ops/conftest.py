import pytest
from support.ops import checking_specs

from typedtensor._ops.base import Op


@pytest.fixture(autouse=True)
def arrays_match_their_specs(monkeypatch):
    monkeypatch.setattr(Op, "__call__", checking_specs(Op.__call__))


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")

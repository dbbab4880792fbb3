import pytest
from support.plugin import Mypy


@pytest.fixture(scope="session")
def mypy_cache(tmp_path_factory):
    pytest.importorskip("mypy")
    return tmp_path_factory.mktemp("mypy-cache")


@pytest.fixture
def mypy(tmp_path, mypy_cache):
    return Mypy(tmp_path, mypy_cache)

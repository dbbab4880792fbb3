"""What every test starts from, docstring examples included."""

import pytest

import typedtensor as tt

# Looking for docstring examples imports each module, and this one needs CuPy.
collect_ignore = ["typedtensor/_compiler/cuda/executable.py"]

# The files that run mypy. One worker takes them all, so that they share its caches.
_RUN_MYPY = "plugin/", "cli/test_demo", "/test_types", "/test_typed", "tensor/test_spellings"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep the tests of a file on one worker, where they share fixtures and compiled code."""
    if not config.pluginmanager.hasplugin("xdist"):
        return
    for item in items:
        file = item.nodeid.partition("::")[0]
        runs_mypy = any(part in file for part in _RUN_MYPY)
        item.add_marker(pytest.mark.xdist_group("mypy" if runs_mypy else file))


@pytest.fixture(scope="session", autouse=True)
def _compiler_cache(tmp_path_factory):
    """Keep compiled code out of the user's cache, in the processes that tests start as well."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TYPEDTENSOR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _seeded():
    tt.seed(0)


def pytest_configure(config):
    config.addinivalue_line("markers", "pretrained: downloads published weights; see --pretrained")


def pytest_addoption(parser):
    parser.addoption(
        "--pretrained", action="store_true", help="also run the tests that download weights"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("pretrained") and not item.config.getoption("--pretrained"):
        pytest.skip("downloads published weights; run `make test-pretrained`")

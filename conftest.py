"""What every test starts from, docstring examples included."""

import pytest

import typedtensor as tt

# Looking for docstring examples imports each module, and these need CuPy, onnx or PyTorch.
collect_ignore_glob = [
    "typedtensor/_compiler/cuda/executable.py",
    "typedtensor/_onnx/files.py",
    "typedtensor/_onnx/protobuf.py",
    "tests/support/opinfo*.py",
]

# The files that run mypy. One worker takes them all, so that they share its caches.
_RUN_MYPY = "plugin/", "cli/test_demo", "/test_types", "/test_typed", "tensor/test_spellings"

# Parts of the reasons for the only skips that `--no-skips` allows. CI cannot supply these.
_NOT_IN_CI = "needs a card", "needs nvcc", "downloads published weights", "is new in Python"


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
    parser.addoption(
        "--no-skips", action="store_true", help="fail a test that lacks something that CI installs"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("pretrained") and not item.config.getoption("--pretrained"):
        pytest.skip("downloads published weights; run `make test-pretrained`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refusing_skips((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refusing_skips((yield), collector.config)


def _refusing_skips(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--no-skips"):
        reason = report.longrepr[2]
        if not any(excuse in reason for excuse in _NOT_IN_CI):
            report.outcome, report.longrepr = "failed", f"{reason}, and `--no-skips` is set"
    return report

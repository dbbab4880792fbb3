"""Testing that a mistake is caught before the program runs."""

import re
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

_ERROR = re.compile(r"^.*snippet\.py:\d+: error: (.*)  \[([\w-]+)\]$", re.MULTILINE)


def assert_rejected(source: str, code: str = "shape", *, match: str | None = None) -> str:
    """Fail unless mypy, with the plugin, reports an error with this code in `source`.

    `source` is a whole program, imports included, and is not run. `code` is `"shape"`, `"dtype"`,
    `"tape"` or one of mypy's own, and `match` is a regular expression to look for in the message.
    An error with another code fails too, since it may be what caused the one that is expected.
    The message is returned.
    """
    __tracebackhide__ = True
    if find_spec("mypy") is None:
        raise ModuleNotFoundError("assert_rejected needs `pip install mypy`", name="mypy")
    from ..mypy._running import run

    with TemporaryDirectory() as folder:
        snippet = Path(folder, "snippet.py")
        snippet.write_text(dedent(source), encoding="utf-8")
        report = run([str(snippet), "--no-error-summary"])
    errors: list[tuple[str, str]] = _ERROR.findall(report.output)
    said = re.sub(r"(?m)^.*snippet\.py:", "line ", report.output + report.complaints)
    if not report.status:
        raise AssertionError(f"expected a [{code}] error, but mypy accepts this code")
    if {found for _, found in errors} != {code}:
        raise AssertionError(f"expected only [{code}] errors, but mypy says:\n{said}")
    for message, _ in errors:
        if match is None or re.search(match, message):
            return message
    raise AssertionError(f"expected an error that matches {match!r}, but mypy says:\n{said}")

"""`typedtensor check`: mypy with the plugin, and no configuration."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Final

STRICT: Final = "--strict-shapes"
SHOW: Final = "--show-shapes"
FOLLOW: Final = "--follow-libraries"


def check(arguments: Sequence[str]) -> int:
    """Print the report on some files and give the exit status. Other options are mypy's."""
    before = ["", *arguments]
    notebooks = [x for at, x in enumerate(arguments) if _is_notebook(x, before[at])]
    if not notebooks:
        return _check_sources(arguments)
    from .notebooks import check_notebooks

    rest = [argument for argument in arguments if argument not in notebooks]
    status = _check_sources(rest) if any(map(_names_sources, rest)) else 0
    return max(status, check_notebooks(notebooks, strict=STRICT in rest, show=SHOW in rest))


def _is_notebook(argument: str, previous: str) -> bool:
    is_file = not argument.startswith("-") and previous != "--exclude"
    return is_file and argument.lower().endswith(".ipynb")


def _names_sources(argument: str) -> bool:
    is_option = argument in ("-m", "--module", "-p", "--package", "-c", "--command")
    return is_option or argument.endswith((".py", ".pyi")) or os.path.isdir(argument)


def _check_sources(arguments: Sequence[str]) -> int:
    if find_spec("mypy") is None:
        print(
            "typedtensor: checking needs mypy, which is not installed; "
            "get it with `pip install mypy`",
            file=sys.stderr,
        )
        return 2
    from ..mypy._running import run

    rest = [argument for argument in arguments if argument not in (STRICT, SHOW, FOLLOW)]
    report = run(
        rest,
        strict=STRICT in arguments,
        show=SHOW in arguments,
        follow_libraries=FOLLOW in arguments,
    )
    sys.stdout.write(report.output)
    sys.stderr.write(report.complaints)
    return report.status

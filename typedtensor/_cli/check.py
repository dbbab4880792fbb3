"""`typedtensor check`: mypy with the plugin, and no configuration."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Final

STRICT: Final = "--strict-shapes"
SHOW: Final = "--show-shapes"
FOLLOW: Final = "--follow-libraries"


def check(arguments: Sequence[str]) -> int:
    """Print the report on some files and give the exit status. Other options are mypy's."""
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
